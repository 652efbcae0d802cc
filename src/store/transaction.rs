//! One run's reads and writes of a store.
//!
//! Each keyset has a blob of its own, in kOps's format, and `state.json` has everything else. No
//! store can write two blobs at once, so the one commit point is the write of `state.json`:
//!
//! 1. A keyset that is new is written first. On its own it changes nothing that exists.
//! 2. `state.json` is written, with a copy of each keyset that has changed in its journal.
//! 3. Those keysets are written, and then `state.json` again without the journal.
//!
//! A reader takes a keyset from the journal while its blob is still the one that the journal
//! replaces. So after a crash or a lost race, a rotation step has been taken whole or not at all.
//!
//! No write repeats what a blob held before, since S3's versions are digests of the content, and a
//! write that was held up would then find the version that it expects. `state.json` has its commit's
//! token, and a changed keyset ends in a comment with a random number.
//!
//! A change of recipients is such a commit, of every keyset and leaf. The [`Archive`] is outside
//! it, so that is first encrypted to the new recipients and the run's own identity, and to the new
//! ones alone once the commit has landed. What opens the state can then always finish the job.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use zeroize::Zeroizing;

use super::blobs::{Blobs, Interrupted, STATE, keyset_blob, keyset_in};
use super::encryption::LeafKeys;
use super::encryption::{Archive, Cipher};
use super::format::{self, Encryption, Journal, JournalEntry, Storage};
use super::interface::{Blob, Store, Version};
use crate::error::{ErrorKind, ProjectError, Remedy, shown};
use crate::keyset::Keyset;
use crate::notice::NoticeKind;
use crate::ops::{Action, Overrides, Plan, Reason, Target};
use crate::spec::Recipients;
use crate::state::State;
use crate::text::list_some;
use crate::value::Name;
use crate::x509::{Certificate, Fingerprint, random_id};

static NO_RECIPIENTS: Recipients = Recipients::new();

pub(crate) struct Loaded<'a> {
    pub(crate) transaction: Transaction<'a>,
    pub(crate) state: State,
    /// Why each keyset that the state lacks, though its blob is there, could not be read.
    pub(crate) unreadable: Vec<ProjectError>,
}

pub(crate) struct Transaction<'a> {
    blobs: Blobs<'a>,
    cipher: Cipher<'a>,
    /// Of `state.json` as it is in the store.
    version: Option<Version>,
    /// Of the state as it was read.
    checksum: Option<Fingerprint>,
    /// Whether another run has committed on top of this one, and so has taken over what is left.
    is_overtaken: bool,
    is_exposed: bool,
    storage: Storage,
    keysets: BTreeMap<Name, Blob>,
    /// The digest of each keyset that was read, as we would write it in the clear. kOps writes it
    /// differently.
    as_read: BTreeMap<Name, Fingerprint>,
    /// The keysets whose keys are not encrypted as the spec says.
    to_encrypt: BTreeSet<Name>,
    has_encrypted_keyset: bool,
}

// Reading.
impl<'a> Transaction<'a> {
    /// Reads the state, and of the keysets only those in `names`.
    pub(crate) fn begin<'n>(
        store: &'a dyn Store,
        cipher: Cipher<'a>,
        mut names: impl Iterator<Item = &'n Name> + Clone,
    ) -> Result<Loaded<'a>, Interrupted> {
        cipher.check_feature()?;
        let mut this = Self {
            blobs: Blobs(store),
            cipher,
            version: None,
            checksum: None,
            is_overtaken: false,
            is_exposed: false,
            storage: Storage::default(),
            keysets: BTreeMap::new(),
            as_read: BTreeMap::new(),
            to_encrypt: BTreeSet::new(),
            has_encrypted_keyset: false,
        };
        let mut state = State::default();
        if let Some(blob) = this.blobs.read(STATE)? {
            let decoded = format::decode(&store.location(STATE), &blob.bytes, cipher)?;
            (state, this.storage) = (decoded.state, decoded.storage);
            this.checksum = Some(decoded.checksum);
            (this.version, this.is_exposed) = (Some(blob.version), blob.is_exposed);
        }
        for name in this.storage.journal.keys() {
            let blob = this.blobs.read(&keyset_blob(name))?;
            this.keysets.extend(blob.map(|blob| (name.clone(), blob)));
        }

        let mut unreadable = Vec::new();
        for name in names.clone() {
            match this.load_keyset(name, &state) {
                Ok(Some(keyset)) => state.load_keyset(name.clone(), keyset),
                Ok(None) => {}
                // Waiting for each further keyset would only make the run slow to fail.
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(error.into()),
                Err(error) => unreadable.push(error),
            }
        }
        // A keyset that is ahead of the state was changed by kOps, or by a run that committed while
        // we were reading.
        if names.any(|name| state.has_unrecorded_step(name)) {
            this.check_is_current()?;
        }
        Ok(Loaded {
            transaction: this,
            state,
            unreadable,
        })
    }

    /// Reads the state alone, and leaves its keys encrypted.
    pub(super) fn begin_without_keys(store: &'a dyn Store) -> Result<Loaded<'a>, Interrupted> {
        let cipher = Cipher {
            recipients: &NO_RECIPIENTS,
            identity: None,
            needs_keys: false,
            leaf_keys: LeafKeys::Unused,
        };
        Self::begin(store, cipher, std::iter::empty())
    }

    /// A digest of the state as it was read, unless the store had none.
    pub(super) fn checksum(&self) -> Option<Fingerprint> {
        self.checksum
    }

    /// It is a lost race if another run has committed since this one began.
    pub(crate) fn check_is_current(&self) -> Result<(), Interrupted> {
        if self.blobs.read(STATE)?.map(|blob| blob.version) != self.version {
            return Err(Interrupted::LostRace);
        }
        Ok(())
    }

    fn load_keyset(&mut self, name: &Name, state: &State) -> Result<Option<Keyset>, ProjectError> {
        let blob_name = keyset_blob(name);
        if !self.storage.journal.contains_key(name) {
            let blob = self.blobs.read(&blob_name)?;
            self.keysets.extend(blob.map(|blob| (name.clone(), blob)));
        }
        let Some(blob) = self.keysets.get(name) else {
            return Ok(None);
        };
        let bytes = match self.storage.journal.get(name) {
            Some(entry) if entry.replaces == Fingerprint::of(&blob.bytes) => entry.yaml.as_bytes(),
            _ => &blob.bytes,
        };

        let path = self.blobs.location(&blob_name);
        let (mut keyset, is_primary_guessed) =
            Keyset::read_kops_yaml(bytes).map_err(|error| ProjectError::damaged(&path, error))?;
        let is_encrypted = keyset.has_encrypted_key();
        let wants_encryption = !self.cipher.recipients.is_empty();
        let is_out_of_line = (is_encrypted && (self.changes_recipients() || !wants_encryption))
            || (wants_encryption && keyset.has_clear_key());
        keyset.decrypt_keys(|encrypted| self.cipher.decrypt_key(&path, encrypted))?;

        let primary = keyset.ca().ok().map(Certificate::fingerprint);
        if is_primary_guessed
            && state
                .deployed_primary(name)
                .is_some_and(|deployed| Some(deployed) != primary)
        {
            let reason =
                "it names no primary, and taking the newest CA for it would be a promotion";
            return Err(ProjectError::damaged(&path, reason));
        }
        if let Some(generation) = keyset.generation_with_bad_key() {
            let reason = format!(
                "the key of entry {} does not fit its certificate (if no backup has the key, delete that entry's privateMaterial and treat the key as lost)",
                generation.id()
            );
            return Err(ProjectError::damaged(&path, reason));
        }
        self.has_encrypted_keyset |= is_encrypted;
        self.to_encrypt.extend(is_out_of_line.then(|| name.clone()));
        self.as_read.insert(name.clone(), digest(&keyset));
        Ok(Some(keyset))
    }
}

// Steps that the store adds to the plan: permissions and encryption.
impl Transaction<'_> {
    /// Adds those steps to `plan`. Decrypting the store, or shutting the caller out of it, is refused
    /// unless that is meant.
    pub(crate) fn describe(
        &self,
        state: &State,
        overrides: Overrides,
        plan: &mut Plan,
    ) -> Result<(), ProjectError> {
        let exposed = self.keysets.iter().filter(|(_, blob)| blob.is_exposed);
        let exposed = exposed.map(|(name, _)| keyset_blob(name));
        for name in exposed.chain(self.is_exposed.then(|| STATE.to_owned())) {
            let file = Target::File(self.blobs.location(&name));
            plan.step(Action::Write, file, vec![Reason::Exposed]);
        }
        if !self.changes_encryption() {
            return Ok(());
        }

        let store = self.blobs.location("");
        if self.cipher.recipients.is_empty() {
            if !overrides.decrypt {
                let message = format!(
                    "{} is encrypted, and the spec has no `encryption`, so going on would put its keys in the clear; bring the spec up to date",
                    shown(&store)
                );
                return Err(ErrorKind::Encrypted
                    .error(message)
                    .suggest([Remedy::Decrypt]));
            }
            plan.step(
                Action::Decrypt,
                Target::File(store),
                vec![Reason::Requested],
            );
            return Ok(());
        }
        let was_encrypted = self.storage.encryption.is_some() || self.has_encrypted_keyset;
        if self.cipher.locks_identity_out() {
            if !overrides.hand_over {
                let message = format!(
                    "no age identity at hand would open {} once it is encrypted to the spec's recipients; check them, and give the identity of one. To change recipients, put the old identity and the new one in one file",
                    shown(&store)
                );
                return Err(ErrorKind::LockedOut
                    .error(message)
                    .suggest([Remedy::AgeIdentity, Remedy::HandOver]));
            }
            let text = "the identity of this run is not among the new recipients, and no longer opens the store";
            plan.note(NoticeKind::IdentityLockedOut, text);
        }
        let had_clear_keys = !was_encrypted && !self.as_read.is_empty();
        if had_clear_keys || !self.stored_recipients().is_subset(self.cipher.recipients) {
            let text = "whoever could read the keys before still can in backups, in a bucket's older versions and in copies of their own. To shut them out, rotate the CAs and give the leaves new keys";
            plan.note(NoticeKind::OldCopies, text);
        }
        let keysets = self.unknown_keysets(state)?;
        if !keysets.is_empty() {
            let text = format!(
                "the store also has {}, which the spec has never named, and whose keys are left as they are",
                list_some(&keysets)
            );
            plan.note(NoticeKind::NotEncrypted, text);
        }
        let reason = if self.changes_recipients() {
            Reason::RecipientsChanged
        } else {
            Reason::Exposed
        };
        plan.step(Action::Encrypt, Target::File(store), vec![reason]);
        Ok(())
    }

    /// Whether any key is not yet encrypted as the spec says.
    pub(crate) fn changes_encryption(&self) -> bool {
        let is_unfinished = |encryption: &Encryption| encryption.is_unfinished;
        self.changes_recipients()
            || !self.to_encrypt.is_empty()
            || self.storage.encryption.as_ref().is_some_and(is_unfinished)
    }

    pub(crate) fn changes_recipients(&self) -> bool {
        self.stored_recipients() != self.cipher.recipients
    }

    fn stored_recipients(&self) -> &Recipients {
        let encryption = self.storage.encryption.as_ref();
        encryption.map_or(&NO_RECIPIENTS, |encryption| &encryption.recipients)
    }

    /// The keysets that no spec has ever named, which are someone else's and never touched.
    fn unknown_keysets(&self, state: &State) -> Result<Vec<Name>, ProjectError> {
        let blobs = self.blobs.list_if_able()?;
        let keysets = blobs.iter().filter_map(|blob| keyset_in(blob));
        let is_ours = |name: &Name| state.has_ledger(name) || self.keysets.contains_key(name);
        Ok(keysets.filter(|name| !is_ours(name)).collect())
    }
}

// Writing.
impl Transaction<'_> {
    /// Stores whatever has changed. Once this returns, [`finish`](Self::finish) only tidies up.
    pub(crate) fn commit(&mut self, state: &mut State) -> Result<(), Interrupted> {
        let has_work_left = !self.storage.journal.is_empty() || self.needs_finish(state);
        self.write_journal()?;
        // If the commit never lands, a new keyset must still open with the rest of the store.
        let first_recipients = self.interim_recipients();
        if self.changes_recipients() {
            self.change_recipients(state)?;
        }
        for (name, keyset) in state.keysets() {
            let path = self.keyset_location(name);
            let has_changed = match self.keysets.get(name) {
                None => {
                    let cipher = self.archive(&first_recipients).cipher;
                    self.write_keyset(name, cipher.keyset_yaml(&path, keyset)?.as_bytes())?;
                    first_recipients != *self.cipher.recipients
                }
                Some(_) => self.has_changed(name, keyset),
            };
            let blob = &self.keysets[name];
            if has_changed {
                let mut yaml = self.cipher.keyset_yaml(&path, keyset)?;
                *yaml += &format!("# write {:08x}\n", self.token()?);
                let replaces = Fingerprint::of(&blob.bytes);
                let entry = JournalEntry { replaces, yaml };
                self.storage.journal.insert(name.clone(), entry);
            } else if blob.is_exposed {
                self.write_keyset(name, &blob.bytes.clone())?;
            }
        }
        if has_work_left || self.is_exposed || !state.is_as_stored() {
            self.write_state(state)?;
        }

        match self.follow_up(state) {
            // To start again would repeat the operation, and undo what the later run has done.
            Err(Interrupted::LostRace) if self.check_is_current().is_err() => {
                self.is_overtaken = true;
                Ok(())
            }
            done => done,
        }
    }

    /// Brings the keysets and the archive into line with a state that is committed.
    fn follow_up(&mut self, state: &State) -> Result<(), Interrupted> {
        if self.is_overtaken {
            return Ok(());
        }
        self.write_journal()?;
        let archive = Archive {
            blobs: self.blobs,
            cipher: self.cipher,
        };
        if let Some(encryption) = &mut self.storage.encryption
            && encryption.is_unfinished
        {
            archive.rewrite(state)?;
            encryption.is_unfinished = false;
        }
        Ok(())
    }

    /// Writes the state once more, without the journal. A run that has committed since has done
    /// that already, so a lost race does not matter.
    pub(crate) fn finish(&mut self, state: &mut State) -> Result<(), ProjectError> {
        if self.is_overtaken {
            return Ok(());
        }
        match self.write_state(state) {
            Ok(()) | Err(Interrupted::LostRace) => Ok(()),
            Err(Interrupted::Failed(error)) => Err(error),
        }
    }

    /// Whether [`commit`](Self::commit) would leave something for [`finish`](Self::finish).
    pub(crate) fn needs_finish(&self, state: &State) -> bool {
        let mut stored = state
            .keysets()
            .filter(|(name, _)| self.as_read.contains_key(*name));
        self.changes_encryption() || stored.any(|(name, keyset)| self.has_changed(name, keyset))
    }

    /// Keeps a copy of something that is about to be replaced.
    pub(crate) fn save(&self, name: &str, bytes: &[u8]) -> Result<(), Interrupted> {
        self.archive(&self.interim_recipients()).save(name, bytes)
    }

    fn has_changed(&self, name: &Name, keyset: &Keyset) -> bool {
        self.to_encrypt.contains(name) || self.as_read.get(name) != Some(&digest(keyset))
    }

    fn change_recipients(&mut self, state: &State) -> Result<(), Interrupted> {
        if self.storage.encryption.is_some() {
            self.archive(&self.interim_recipients()).rewrite(state)?;
        }
        let recipients = self.cipher.recipients.clone();
        self.storage.leaf_keys.clear();
        self.storage.encryption = (!recipients.is_empty()).then_some(Encryption {
            recipients,
            is_unfinished: true,
        });
        Ok(())
    }

    /// The spec's recipients, and while they change, the identity that makes the change. The old
    /// recipients as the store lists them will not do, since anyone may have added to that list.
    fn interim_recipients(&self) -> Recipients {
        let mut recipients = self.cipher.recipients.clone();
        if let Some(new) = self.cipher.recipients.first()
            && self.changes_recipients()
            && self.storage.encryption.is_some()
        {
            let own = self.cipher.own_recipients();
            // One age file cannot have recipients of both kinds.
            if own.iter().all(|own| !own.goes_with(new)) {
                return own;
            }
            recipients.extend(own.into_iter().filter(|own| own.goes_with(new)));
        }
        recipients
    }

    fn archive<'r>(&'r self, recipients: &'r Recipients) -> Archive<'r> {
        Archive {
            blobs: self.blobs,
            cipher: Cipher {
                recipients,
                ..self.cipher
            },
        }
    }

    /// Moves each keyset in the journal to its own blob.
    fn write_journal(&mut self) -> Result<(), Interrupted> {
        let journal: Journal = std::mem::take(&mut self.storage.journal);
        for (name, JournalEntry { replaces, yaml }) in journal {
            match self.keysets.get(&name) {
                Some(blob) if *blob.bytes == yaml.as_bytes() => {}
                Some(blob) if Fingerprint::of(&blob.bytes) == replaces => {
                    self.write_keyset(&name, yaml.as_bytes())?
                }
                // Someone else, such as kOps, has written the blob since. Theirs stands, and ours
                // may hold a CA key that theirs lacks. A saved copy is encrypted whole.
                _ => {
                    let (none, path) = (Recipients::new(), self.keyset_location(&name));
                    let clear = self.archive(&none).keyset(&path, yaml.as_bytes())?;
                    self.save(&keyset_blob(&name), &clear)?;
                }
            }
        }
        Ok(())
    }

    fn write_keyset(&mut self, name: &Name, bytes: &[u8]) -> Result<(), Interrupted> {
        let expected = self.keysets.get(name).map(Blob::version);
        let version = self.blobs.write(&keyset_blob(name), bytes, expected)?;
        self.keysets
            .insert(name.clone(), Blob::new(bytes.to_vec(), version));
        Ok(())
    }

    /// Commits `state.json` alone. The keysets and the encryption stay as they are.
    pub(crate) fn write_state(&mut self, state: &mut State) -> Result<(), Interrupted> {
        let (path, before) = (self.blobs.location(STATE), state.lineage().cloned());
        if let Some(lineage) = &mut state.records_mut().lineage {
            lineage.add_commit(self.token()?);
        }
        let bytes = format::encode(&path, state, &mut self.storage, self.cipher)?;
        match self.blobs.write(STATE, &bytes, self.version.as_ref()) {
            Ok(version) => (self.version, self.is_exposed) = (Some(version), false),
            Err(Interrupted::LostRace) if self.has_landed(state)? => self.is_overtaken = true,
            Err(interrupted) => {
                state.records_mut().lineage = before;
                return Err(interrupted);
            }
        }
        Ok(())
    }

    /// Whether a write that seemed to lose a race did land, and only its answer was lost.
    fn has_landed(&self, state: &State) -> Result<bool, Interrupted> {
        let stored = Self::begin_without_keys(self.blobs.0)?.state;
        let both = state.lineage().zip(stored.lineage());
        Ok(both.is_some_and(|(own, stored)| own.id == stored.id && stored.includes(own.commit())))
    }

    fn token(&self) -> Result<u32, ProjectError> {
        let random =
            random_id().map_err(|error| ProjectError::write(&self.blobs.location(""), error));
        Ok(random? as u32)
    }

    fn keyset_location(&self, name: &Name) -> PathBuf {
        self.blobs.location(&keyset_blob(name))
    }
}

fn digest(keyset: &Keyset) -> Fingerprint {
    Fingerprint::of(Zeroizing::new(keyset.to_kops_yaml()).as_bytes())
}
