//! Takes the certificates that answer the keysets' requests, and the keys that are on their tokens.

use super::{Importer, unusable};
use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::keyset::{Generation, Keyset, KeysetError, check_path_length, check_valid_ca, has_twin};
use crate::notice::NoticeKind;
use crate::ops::{ExternalKeyStore, cas_ever_trusted, check_foreign_ca, parents};
use crate::scan::Found;
use crate::spec::{KeysetRef, SignedBy};
use crate::state::chain_above;
use crate::x509::{Certificate, KeyError};

impl<'a> Importer<'a> {
    /// Returns whether the inputs were meant as an answer, so that there is nothing else to import.
    pub(crate) fn answer_requests(&mut self) -> Result<bool, ProjectError> {
        let wanted = self.cx.wanted;
        let is_meant = |keyset: &KeysetRef| self.only.is_none_or(|only| only == *keyset);
        let keysets = Vec::from_iter(wanted.keyset_refs().filter(is_meant));
        let has_keys =
            self.cas_with_keys().next().is_some() || !self.index.inputs().keysets().is_empty();

        let (mut is_answer, mut unanswered) = (false, None);
        for keyset in keysets {
            let name = &wanted[keyset].name;
            if let Some(found) = self.answer_to(keyset) {
                self.cx.check_keysets(&self.state, [keyset].into_iter())?;
                self.take_answer(keyset, found)?;
                is_answer = true;
                continue;
            }
            if !has_keys && self.matches.is_empty() {
                is_answer |= self.repeat_answer(keyset);
            }
            if self.state.ledger(name).request().is_some() && !has_keys {
                unanswered.get_or_insert(keyset);
            }
        }
        match unanswered {
            Some(keyset) if !is_answer && self.matches.is_empty() => {
                Err(self.not_the_answer(keyset))
            }
            _ => Ok(is_answer),
        }
    }

    pub(crate) fn not_the_answer(&self, keyset: KeysetRef) -> ProjectError {
        let name = &self.cx.wanted[keyset].name;
        self.wrong_answer(keyset, format!("no new certificate among these files is for its key; have requests/{name}.csr signed"))
    }

    fn wrong_answer(&self, keyset: KeysetRef, reason: String) -> ProjectError {
        let keyset = self.cx.wanted[keyset].name.clone();
        let message = format!("{keyset} awaits the certificate for its request, and {reason}");
        ErrorKind::WrongAnswer
            .error(message)
            .suggest([Remedy::AnswerRequest])
    }

    fn holds(&self, keyset: KeysetRef, ca: &Certificate) -> bool {
        let name = &self.cx.wanted[keyset].name;
        self.state.held_cas(name).any(|held| held == ca)
    }

    /// The certificate for the requested key. Of several, a CA's that lasts longest.
    fn answer_to(&self, keyset: KeysetRef) -> Option<&'a Found<'a>> {
        let ledger = self.state.ledger(&self.cx.wanted[keyset].name);
        let key = ledger.request()?.public_key();
        let answers = self.in_files().filter(|found| {
            found.certificate.public_key() == key && !self.holds(keyset, found.certificate)
        });
        answers.max_by_key(|found| (found.certificate.is_ca(), found.certificate.not_after()))
    }

    fn issuers_of(&self, ca: &Certificate) -> Vec<Certificate> {
        let candidates = self.in_files().map(|found| found.certificate);
        chain_above(ca, &Vec::from_iter(candidates))
    }

    /// An answer that was taken before may bring the chain that it lacked then.
    fn repeat_answer(&mut self, keyset: KeysetRef) -> bool {
        let wanted = &self.cx.wanted[keyset];
        let held = self
            .in_files()
            .find(|found| self.holds(keyset, found.certificate));
        let (Some(found), SignedBy::Request) = (held, &wanted.signed_by) else {
            return false;
        };
        let issuers = self.issuers_of(found.certificate);
        if self.state.ledger_mut(&wanted.name).add_issuers(&issuers) {
            self.describe_import(&wanted.name, format!("the chain of {}", found.name()));
        }
        true
    }

    fn take_answer(&mut self, keyset: KeysetRef, found: &Found<'_>) -> Result<(), ProjectError> {
        let (cx, ca) = (self.cx, found.certificate);
        let name = &cx.wanted[keyset].name;
        let subject = || ca.subject().clone();
        let in_file = |cause| unusable(found.name(), cause);
        if !ca.is_ca() {
            let reason = format!(
                "{} is not a CA's certificate; have the request signed again, with CA:TRUE and keyCertSign",
                found.name()
            );
            return Err(self.wrong_answer(keyset, reason));
        }
        check_valid_ca(ca, cx.now).map_err(in_file)?;
        if has_twin(cas_ever_trusted(&self.state, name), ca) {
            return Err(in_file(KeysetError::Twin { subject: subject() }));
        }
        check_foreign_ca(cx, keyset, ca, &mut self.plan)?;

        let issuers = self.issuers_of(ca);
        self.state.ledger_mut(name).add_issuers(&issuers);
        self.check_chain(keyset, found)?;

        let is_new_key = parents::awaits_new_ca(cx, &self.state, keyset);
        let stored = self.state.keyset_mut(name).ok_or(KeysetError::NoPrimary);
        let taken = stored.and_then(|stored| {
            if is_new_key {
                stored.answer(ca.clone(), cx.now)
            } else {
                stored.renew_with(ca.clone(), cx.now)
            }
        });
        taken.map_err(in_file)?;
        self.state.ledger_mut(name).set_request(None);
        self.describe_import(name, found.name().to_owned());
        Ok(())
    }

    /// Members trust the new CA alone, but a client may trust its root, so the whole path must do.
    fn check_chain(&mut self, keyset: KeysetRef, found: &Found<'_>) -> Result<(), ProjectError> {
        let (cx, ca) = (self.cx, found.certificate);
        let chain = self.state.ledger(&cx.wanted[keyset].name).chain_above(ca);
        for (issuer, below) in chain.iter().zip(1..) {
            let own = self.index.get(issuer.fingerprint());
            let source = own.map_or(found.name(), Found::name);
            let checked =
                check_valid_ca(issuer, cx.now).and_then(|()| check_path_length(issuer, below));
            checked.map_err(|cause| unusable(source, cause))?;
            parents::check_leaves_under(cx, keyset, issuer)?;
        }
        if !chain.is_empty() {
            return Ok(());
        }

        if let Some(algorithm) = ca.refused_algorithm() {
            let reason = format!(
                "{} is signed with {algorithm}, which Go refuses; have it signed with SHA-256",
                found.name()
            );
            return Err(self.wrong_answer(keyset, reason));
        }
        let is_root = |other: &&Found<'_>| other.certificate.is_self_issued();
        if let Some(other) = self.in_files().find(is_root) {
            let reason = format!(
                "{} is not signed by {other}; give the whole chain of its issuer, {}",
                found.name(),
                ca.issuer()
            );
            return Err(self.wrong_answer(keyset, reason));
        }
        let text = format!(
            "{} was not among the files, so its signature on {} was not checked. Members trust the new CA alone and do not need it. To keep the chain, import both files",
            ca.issuer(),
            ca.subject()
        );
        self.plan.note(NoticeKind::NoIssuer, text);
        Ok(())
    }

    /// Gives `cas` the keys that the keyset's token has for them. Returns whether it has any.
    pub(crate) fn attach_signers(
        &mut self,
        keyset: KeysetRef,
        cas: &mut Keyset,
    ) -> Result<bool, ProjectError> {
        let name = &self.cx.wanted[keyset].name;
        let Some(key_store) = ExternalKeyStore::of(self.cx.wanted, keyset) else {
            return Ok(false);
        };
        let mut has_any = false;
        for key in cas.keys_lacking(Generation::is_trusted) {
            let found = key_store.provider.find(&key).map_err(KeyError::signer);
            if let Some(signer) = found.map_err(|cause| ProjectError::keyset(name, cause.into()))? {
                has_any |= cas.attach_signer(signer);
                self.state
                    .ledger_mut(name)
                    .add_external_key(&key, key_store.token.clone());
            }
        }
        Ok(has_any)
    }

    /// The same for a stored keyset, whose keys may have reached the token since it was imported.
    pub(crate) fn supply_signers(&mut self, keyset: KeysetRef) -> Result<(), ProjectError> {
        let name = &self.cx.wanted[keyset].name;
        if let Some(mut stored) = self.state.take_keyset(name) {
            if self.attach_signers(keyset, &mut stored)? {
                self.describe_import(name, "the keyset's signer".to_owned());
            }
            self.state.put_keyset(name.clone(), stored);
        }
        Ok(())
    }
}
