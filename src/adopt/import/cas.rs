//! Which CAs a keyset takes, and whether they will do.

use time::OffsetDateTime;

use super::{Importer, unusable};
use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::keyset::{CaKey, Generation, Keyset, KeysetError, check_certificate, check_signer};
use crate::notice::NoticeKind;
use crate::ops::{Action, Reason, Target, check_foreign_ca};
use crate::scan::{Entry, Found, is_kubernetes};
use crate::spec::{Content, KeysetRef};
use crate::text::list_some;
use crate::value::Name;
use crate::x509::{Certificate, Fingerprint, KeyError, PrivateKey, Serial};

impl<'a> Importer<'a> {
    /// Takes the keyset's CAs. Returns whether the inputs have any.
    pub(crate) fn keyset(&mut self, keyset: KeysetRef) -> Result<bool, ProjectError> {
        let name = &self.cx.wanted[keyset].name;
        let whole = self.kops_keyset(name)?;
        let (cas, primary) = self.cas_for(keyset)?;
        let (source, offered) = match (whole, cas.get(primary)) {
            (Some((file, whole)), _) => (file, whole.ca().map_err(|cause| unusable(file, cause))?),
            (None, Some(ca)) => {
                let own_file = ca.entries.iter().find(|file| file.is_trust_file());
                (
                    own_file.map_or(ca.name(), |file| &file.name),
                    ca.certificate,
                )
            }
            (None, None) => return Ok(false),
        };

        match whole {
            Some(whole) => self.take_up_keyset(name, whole)?,
            None => self.take_up_staged(keyset, &cas)?,
        }
        match self.state.keyset(name) {
            Some(held) if held.certificates().all(|ca| ca != offered) => {
                let (keyset, subject) = (name.clone(), offered.subject().clone());
                let message = format!(
                    "{keyset} already has another primary, so {subject} is not imported. To move to it safely, stage it; if nothing uses the present CA, import into an empty store, without its pki.lock and outputs"
                );
                return Err(ErrorKind::PrimaryExists
                    .error(message)
                    .suggest([Remedy::StageExisting { keyset }]));
            }
            Some(_) => {
                self.supply_keys(name, whole)?;
                self.supply_signers(keyset)?;
            }
            None if self.state.ledger(name).request().is_some() => {
                return Err(self.not_the_answer(keyset));
            }
            None => {
                let mut adopted = match whole {
                    Some((_, whole)) => whole.duplicate().renamed(name.clone()),
                    None => {
                        let earlier = self.earlier_beside(keyset, &cas);
                        let all = [&earlier[..], &cas].concat();
                        self.assemble(name, &all, earlier.len() + primary)?
                    }
                };
                self.attach_signers(keyset, &mut adopted)?;
                self.adopt(keyset, adopted, source)?;
                if whole.is_none() {
                    self.take_up_staged(keyset, &cas)?;
                }
                if cas.len() > 1 {
                    let text = format!(
                        "the leaves of {name} have several CAs, as in a rotation. Applying the spec reissues them under the primary. The status shows which that is, and the next step"
                    );
                    self.plan
                        .note(NoticeKind::MidRotation, text)
                        .suggest(Remedy::Status);
                }
            }
        }

        let stored = self.cx.stored_keyset(&self.state, keyset)?;
        let held = Vec::from_iter(stored.certificates().cloned());
        self.taken.extend(held.iter().map(Certificate::fingerprint));
        self.take_issuers(name, &held);
        self.remember_neighbours(name, &held);
        self.take_revocations(name, &held);
        Ok(true)
    }

    fn adopt(
        &mut self,
        keyset: KeysetRef,
        adopted: Keyset,
        source: &str,
    ) -> Result<(), ProjectError> {
        let name = &self.cx.wanted[keyset].name;
        let ca = adopted.ca().map_err(|cause| unusable(source, cause))?;
        let key = adopted.primary().key();
        // A CA that has expired or has lost its key must come in before it can be mended.
        let checked = match check_signer(ca, key, self.cx.now) {
            Err(KeysetError::Expired { .. } | KeysetError::NoKey) => check_certificate(ca),
            Err(KeysetError::NotACa { .. }) if ca.is_own_ca() && self.stands_for_leaf(ca) => Ok(()),
            checked => checked,
        };
        checked.map_err(|cause| unusable(source, cause))?;
        if adopted.generation_with_bad_key().is_some() {
            return Err(unusable(source, KeyError::Mismatch.into()));
        }
        check_foreign_ca(self.cx, keyset, ca, &mut self.plan)?;

        self.describe_import(name, source.to_owned());
        let stage = || Remedy::Stage {
            keysets: vec![name.clone()],
        };
        let evidence = self.kubernetes_use(ca);
        if let Some(evidence) =
            evidence.or(self.cx.spec.profile().why_ca_is_shared.map(str::to_owned))
        {
            let shared = &mut self.state.ledger_mut(name).shared_keys;
            shared.insert(ca.public_key().fingerprint(), evidence.clone());
            let (advice, remedy) = if self.writes_bundle_in_place(keyset) {
                (
                    "Kubernetes may read the files that `outputs` replace, so give etcd files of its own before you rotate",
                    None,
                )
            } else {
                ("Rotate to give etcd its own CA", Some(stage()))
            };
            let text = format!(
                "{} also signs for Kubernetes ({evidence}), so every certificate of that cluster opens etcd. {advice}",
                ca.subject()
            );
            self.plan.note(NoticeKind::SharedCa, text).suggest(remedy);
        }
        if ca.is_own_ca() {
            let text = format!(
                "{} is a leaf that has signed itself, and is trusted as it is. Nothing can renew it, so give {name} a real CA before it ends",
                ca.subject()
            );
            self.plan
                .note(NoticeKind::SelfSigned, text)
                .suggest(stage());
        } else if key.is_none() {
            let text = format!(
                "the key of {} was not found. Its leaves keep working, but {name} can renew none until a rotation has brought a new CA. If you do have the key, import it",
                ca.subject()
            );
            self.plan
                .note(NoticeKind::NoCaKey, text)
                .suggest(Remedy::ImportCa {
                    keyset: name.clone(),
                });
            for (file, fault) in self.index.key_faults() {
                self.plan.note_skipped(file, fault);
            }
        }
        self.state.put_keyset(name.clone(), adopted);
        Ok(())
    }

    fn stands_for_leaf(&self, certificate: &Certificate) -> bool {
        self.matches
            .iter()
            .any(|each| each.found.certificate == certificate)
    }

    fn writes_bundle_in_place(&self, keyset: KeysetRef) -> bool {
        let mut stated = self.cx.wanted.stated_outputs();
        stated.any(|output| output.shape.contents().contains(&Content::Bundle(keyset)))
    }

    /// Takes the keys that a stored keyset lacks, now that they have turned up.
    fn supply_keys(
        &mut self,
        name: &Name,
        whole: Option<(&'a str, &'a Keyset)>,
    ) -> Result<(), ProjectError> {
        let stored = self.state.keyset(name);
        let generations = stored.into_iter().flat_map(Keyset::generations);
        let lacking = generations
            .filter(|generation| !generation.has_private_key())
            .filter_map(Generation::certificate)
            .filter(|ca| !ca.is_own_ca());
        let mut keys: Vec<(&str, &PrivateKey)> = Vec::new();
        for found in lacking.filter_map(|ca| self.index.get(ca.fingerprint())) {
            match self.key_of(found)? {
                Ok(key) => keys.push((found.name(), key)),
                Err((_, KeysetError::NoKey)) => {}
                Err((file, cause)) => return Err(unusable(file, cause)),
            }
        }
        if let Some((file, whole)) = whole {
            let generations = whole.generations().iter();
            keys.extend(generations.filter_map(|each| Some((file, each.private_key()?))));
        }

        for (source, key) in keys {
            let stored = self.state.keyset_mut(name);
            if stored.is_some_and(|stored| stored.supply_key(key)) {
                key.check_numbers()
                    .map_err(|cause| unusable(source, cause.into()))?;
                self.describe_import(name, format!("the key of {source}"));
            }
        }
        Ok(())
    }

    /// Members have loaded whatever shares a trust file with the keyset's CAs, so a later CA with
    /// one of those subjects could not be told from it.
    fn remember_neighbours(&mut self, name: &Name, held: &[Certificate]) {
        for own in held {
            for ca in self.trusted_beside(own).filter(|ca| !held.contains(ca)) {
                self.state.ledger_mut(name).remember_anchor(ca);
            }
        }
    }

    /// The certificates of every trust file that has `ca`.
    fn trusted_beside(&self, ca: &Certificate) -> impl Iterator<Item = &'a Certificate> + use<'a> {
        let found = self.index.get(ca.fingerprint()).into_iter();
        let files = found.flat_map(|found| &found.entries);
        files
            .filter(|file| file.is_trust_file())
            .flat_map(|file| &file.content.certificates)
    }

    /// Our CRL takes the place of theirs, so it must not let anyone back in.
    fn take_revocations(&mut self, name: &Name, held: &[Certificate]) {
        let stored = self.state.keyset(name);
        let can_sign = stored.is_some_and(|stored| stored.signers().next().is_some());
        let leaves = self.in_files().map(|found| found.certificate);
        let ledger = self.state.ledger_mut(name);
        let mut describe = |serials: Vec<Serial>, source: &str| {
            for serial in serials {
                let source = source.to_owned();
                let reasons = vec![Reason::Found { source }];
                self.plan
                    .step(Action::Revoke, Target::Serial(serial), reasons);
            }
        };
        for (entry, crl) in self.index.crls_signed_by(held) {
            let added = ledger.revoke_serials(crl.serials(), self.cx.now);
            describe(added, &entry.name);
            // Without a key to sign another, theirs has to serve.
            if !can_sign
                && crl.serials().len() == ledger.revoked_count()
                && ledger
                    .crl()
                    .is_none_or(|kept| kept.revoked < ledger.revoked_count())
                && let Some(signer) = held.iter().find(|ca| crl.is_signed_by(ca))
            {
                ledger.set_crl(crl.der().to_vec(), signer, self.cx.now);
            }
        }
        // A store that is being rebuilt takes from `pki.lock` what no CRL at hand lists.
        if let Some(pin) = self.cx.pins.get(name) {
            let added = ledger.revoke_serials(&pin.serials, self.cx.now);
            describe(added, self.cx.lock_name());
        }
        for leaf in leaves {
            if ledger.has_revoked(leaf.serial()) && held.iter().any(|ca| leaf.is_signed_by(ca)) {
                ledger.ban_key(leaf.public_key().fingerprint());
            }
        }
    }

    /// The kOps keyset of that name or, if the caller named the keyset, the only one there is.
    fn kops_keyset(&self, name: &Name) -> Result<Option<(&'a str, &'a Keyset)>, ProjectError> {
        let files = self.index.inputs().keysets();
        let named = files.iter().find(|file| {
            file.keyset
                .as_ref()
                .is_ok_and(|keyset| keyset.name() == name)
        });
        let file = match (named, files) {
            (Some(file), _) => file,
            (None, [only]) if self.only.is_some() => only,
            _ => return Ok(None),
        };
        match &file.keyset {
            Ok(keyset) => Ok(Some((&file.name, keyset))),
            Err(cause) => Err(unusable(&file.name, cause.clone())),
        }
    }

    /// The CAs that belong in the keyset, oldest first, and which of them signs.
    fn cas_for(&self, keyset: KeysetRef) -> Result<(Vec<&'a Found<'a>>, usize), ProjectError> {
        let name = &self.cx.wanted[keyset].name;
        if let Some(pinned) = self.cx.pins.get(name).map(|pin| &pin.cas) {
            let cas: Vec<_> = pinned
                .trusted()
                .filter_map(|ca| self.index.get(ca))
                .collect();
            if let Some(primary) = cas
                .iter()
                .position(|ca| Some(ca.certificate.fingerprint()) == pinned.primary())
            {
                return Ok((cas, primary));
            }
        }

        let matches = self
            .matches
            .iter()
            .filter(|found| self.cx.wanted[found.leaf].keyset == keyset);
        let signers = matches.filter_map(|found| self.index.signer_of(found.found.certificate));
        let mut cas: Vec<_> = signers.filter(|ca| !ca.entries.is_empty()).collect();
        if cas.is_empty() {
            cas = self.cas_without_leaves(name)?;
        }
        cas.sort_by_key(|ca| age_of(ca.certificate));
        cas.dedup_by_key(|ca| ca.certificate.fingerprint());

        let holds_all = |entry: &Entry| {
            cas.iter()
                .all(|ca| entry.content.certificates.contains(ca.certificate))
        };
        let is_split = cas
            .first()
            .is_some_and(|ca| !ca.entries.iter().any(|entry| holds_all(entry)));
        if is_split && self.state.keyset(name).is_none() {
            let signers = Vec::from_iter(cas.iter().map(ToString::to_string));
            return Err(ErrorKind::Import.error(format_args!("the leaves of {name} are signed by {}, and no trust file holds those together. Give each CA its own keyset, with `keyset` on its clients and `alsoTrust` both ways; or if this is a rotation, add the trust file that the members load", signers.join(" and "))));
        }
        // Everyone trusts the oldest, and moving on from it is then a guarded promotion.
        let primary = cas
            .iter()
            .position(|ca| self.index.private_key(ca.certificate).is_some());
        Ok((cas, primary.unwrap_or(0)))
    }

    /// The CAs that are meant where no leaf shows it: those of the keyset's name, or the only one.
    fn cas_without_leaves(&self, name: &Name) -> Result<Vec<&'a Found<'a>>, ProjectError> {
        let has_name =
            |ca: &&Found<'_>| ca.certificate.subject().common_name() == Some(name.as_str());
        let named: Vec<_> = self.cas_with_keys().filter(has_name).collect();
        if !named.is_empty() || (self.only.is_none() && self.cx.wanted.keysets.len() > 1) {
            return Ok(named);
        }

        // Only the user can say that Kubernetes' CA is etcd's too.
        let may_be_etcds =
            |ca: &&Found<'_>| self.only.is_some() || self.kubernetes_use(ca.certificate).is_none();
        let cas: Vec<_> = self.cas_with_keys().filter(may_be_etcds).collect();
        match (&cas[..], self.index.certificates()) {
            ([_, _, ..], _) => Err(ErrorKind::Import.error(format_args!(
                "it is not clear which CA to import: {}; give only that one's certificate and key",
                list_some(&cas)
            ))),
            // The user must have meant this one. If it will not do, they learn why.
            ([], [only]) if !only.entries.is_empty() && !is_kubernetes(only.certificate) => {
                Ok(vec![only])
            }
            _ => Ok(cas),
        }
    }

    fn assemble(
        &self,
        name: &Name,
        cas: &[&Found<'a>],
        primary: usize,
    ) -> Result<Keyset, ProjectError> {
        let mut generations = Vec::new();
        for (position, ca) in cas.iter().enumerate() {
            let key = match self.key_of(ca)? {
                _ if ca.certificate.is_own_ca() => None,
                Ok(key) => Some(key.duplicate()),
                Err((file, cause)) if position == primary && cause != KeysetError::NoKey => {
                    return Err(unusable(file, cause));
                }
                Err(_) => None,
            };
            generations.push((ca.certificate.clone(), key));
        }
        Keyset::assemble(name.clone(), generations, primary, self.cx.now)
            .map_err(|cause| unusable(name.as_str(), cause))
    }
}

// What a keyset gains from CAs that were added to it elsewhere, and from the CAs above it.

impl<'a> Importer<'a> {
    /// Takes the generations that another copy of a stored keyset has gained.
    pub(crate) fn take_up_keyset(
        &mut self,
        name: &Name,
        (file, other): (&str, &Keyset),
    ) -> Result<(), ProjectError> {
        let Some(held) = self.state.keyset_mut(name) else {
            return Ok(());
        };
        if !other
            .certificates()
            .any(|ca| held.certificates().any(|own| own == ca))
        {
            return Ok(());
        }
        if other.generation_with_bad_key().is_some() {
            return Err(unusable(file, KeyError::Mismatch.into()));
        }

        let added = held
            .take_up(other, self.cx.now)
            .map_err(|cause| unusable(file, cause))?;
        if let (Ok(theirs), Ok(ours)) = (other.ca(), held.ca())
            && held.newer().any(|ca| ca == theirs)
        {
            let text = format!(
                "{} signs in {file}, and {} still signs here, since an import never changes the primary. Promote it before you deploy any leaf",
                theirs.subject(),
                ours.subject()
            );
            self.plan.note(NoticeKind::PromotedElsewhere, text);
        }
        for ca in added {
            self.describe_import(name, format!("{file} ({})", ca.subject()));
        }
        Ok(())
    }

    /// Takes the newer CAs that share a trust file with the keyset's, if they are meant for it.
    ///
    /// `signers` are those of the keyset's leaves among the inputs.
    pub(crate) fn take_up_staged(
        &mut self,
        keyset: KeysetRef,
        signers: &[&Found<'a>],
    ) -> Result<(), ProjectError> {
        let name = &self.cx.wanted[keyset].name;
        for found in self.staged_beside(keyset, signers) {
            let (ca, file) = (found.certificate, found.name());
            let key = self.key_of(found)?.ok();
            let key = key.map(|key| CaKey::InMemory(key.duplicate()));
            if let Some(held) = self.state.keyset_mut(name) {
                held.add_existing(ca.clone(), key, self.cx.now)
                    .map_err(|cause| unusable(file, cause))?;
                self.describe_import(name, format!("{file} ({})", ca.subject()));
            }
        }
        Ok(())
    }

    fn staged_beside(&self, keyset: KeysetRef, signers: &[&Found<'a>]) -> Vec<&'a Found<'a>> {
        let Some(primary) = self.state.signing_ca(&self.cx.wanted[keyset].name) else {
            return Vec::new();
        };
        let mut staged = self.generations_beside(keyset, primary, signers);
        staged.retain(|ca| ca.certificate.not_before() >= primary.not_before());
        staged
    }

    /// The CAs from before a promotion. They sign no leaf here, and other nodes may still have theirs.
    fn earlier_beside(&self, keyset: KeysetRef, signers: &[&Found<'a>]) -> Vec<&'a Found<'a>> {
        let Some(first) = signers.first().map(|first| first.certificate) else {
            return Vec::new();
        };
        let mut earlier = self.generations_beside(keyset, first, signers);
        earlier.retain(|ca| {
            age_of(ca.certificate) < age_of(first) && ca.certificate.not_after() > self.cx.now
        });
        earlier
    }

    /// The CAs that share a trust file with `primary`, are meant for its keyset, and are not yet in
    /// the store. The oldest comes first.
    fn generations_beside(
        &self,
        keyset: KeysetRef,
        primary: &Certificate,
        signers: &[&Found<'a>],
    ) -> Vec<&'a Found<'a>> {
        let name = &self.cx.wanted[keyset].name;

        let is_meant = |ca: &Certificate| {
            let has_key = self.index.private_key(ca).is_some();
            signers.iter().any(|signer| signer.certificate == ca)
                || ca.is_generation_of(primary)
                // kOps makes each trust file from one keyset.
                || self.cx.spec.how_members_reissue().is_some()
                || (has_key && self.only.is_some() && !is_kubernetes(ca))
        };
        let is_known = |ca: &Certificate| {
            let keysets = self.state.keysets();
            let mut stored = keysets.flat_map(|(_, other)| other.certificates());
            stored.any(|other| other == ca) || self.state.was_retired(name, ca)
        };
        let signs_for_another = |ca: &Certificate| {
            let mut others = self
                .matches
                .iter()
                .filter(|other| self.cx.wanted[other.leaf].keyset != keyset);
            signers.iter().all(|signer| signer.certificate != ca)
                && others.any(|other| other.found.certificate.is_signed_by(ca))
        };
        let mut staged = Vec::from_iter(self.trusted_beside(primary));
        staged.sort_by_key(|ca| age_of(ca));
        staged.dedup();
        staged.retain(|ca| {
            *ca != primary
                && !primary.is_signed_by(ca)
                && is_meant(ca)
                && check_certificate(ca).is_ok()
                && !is_known(ca)
                && !signs_for_another(ca)
        });
        staged
            .iter()
            .filter_map(|ca| self.index.get(ca.fingerprint()))
            .collect()
    }

    /// Keeps the CAs above the keyset's own, so that renewed leaves carry their whole chain.
    pub(crate) fn take_issuers(&mut self, name: &Name, held: &[Certificate]) {
        for ca in held {
            let mut above = Vec::new();
            let mut below = ca;
            while !below.is_self_issued()
                && let Some(issuer) = self.index.signer_of(below).map(|found| found.certificate)
                && !above.contains(&issuer)
            {
                above.push(issuer);
                below = issuer;
            }
            let intermediates = above.iter().filter(|ca| !ca.is_self_issued());
            self.taken.extend(intermediates.map(|ca| ca.fingerprint()));
            self.state.ledger_mut(name).add_issuers(above);
        }
    }
}

/// Sorts older CAs first. kOps's serials grow with the time, and settle it within one second.
fn age_of(ca: &Certificate) -> (OffsetDateTime, usize, Vec<u8>, Fingerprint) {
    let serial = ca.serial().bytes();
    (ca.not_before(), serial.len(), serial, ca.fingerprint())
}
