//! What a keyset gains from CAs that were added to it elsewhere, and from the CAs above it.

use super::importer::{Importer, unusable};
use super::kubernetes::is_kubernetes;
use crate::error::ProjectError;
use crate::input::Found;
use crate::keyset::{Keyset, check_certificate};
use crate::layout::KeysetRef;
use crate::notice::NoticeKind;
use crate::plan::{Action, Reason, Target};
use crate::value::Name;
use crate::x509::{Certificate, KeyError};

impl<'a> Importer<'a> {
    /// Takes the generations that another copy of a stored keyset has gained.
    pub(super) fn take_up_keyset(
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
            self.note_generation(name, &ca, file);
        }
        Ok(())
    }

    /// Takes the newer CAs that share a trust file with the keyset's, if they are meant for it.
    ///
    /// `signers` are those of the keyset's leaves among the inputs.
    pub(super) fn take_up_staged(
        &mut self,
        keyset: KeysetRef,
        signers: &[&Found<'a>],
    ) -> Result<(), ProjectError> {
        let name = &self.cx.wanted[keyset].name;
        for found in self.staged_beside(keyset, signers) {
            let key = self.key_of(found)?.ok().map(|key| key.duplicate());
            if let Some(held) = self.state.keyset_mut(name) {
                held.take_up_ca(found.certificate.clone(), key, self.cx.now)
                    .map_err(|cause| unusable(found.name(), cause))?;
                self.note_generation(name, found.certificate, found.name());
            }
        }
        Ok(())
    }

    fn staged_beside(&self, keyset: KeysetRef, signers: &[&Found<'a>]) -> Vec<&'a Found<'a>> {
        let name = &self.cx.wanted[keyset].name;
        let Some((held, Ok(primary))) = self.state.keyset(name).map(|held| (held, held.ca()))
        else {
            return Vec::new();
        };
        let files = self
            .index
            .get(primary.fingerprint())
            .into_iter()
            .flat_map(|found| &found.entries);
        let beside = files
            .filter(|file| file.is_trust_file())
            .flat_map(|file| &file.content.certificates);

        let is_meant = |ca: &Certificate| {
            let has_key = self.index.private_key(ca).is_some();
            signers.iter().any(|signer| signer.certificate == ca)
                || ca
                    .subject()
                    .common_name()
                    .is_some_and(|own| primary.subject().common_name() == Some(own))
                || (has_key && self.only.is_some() && !is_kubernetes(ca))
        };
        let is_known = |ca: &Certificate| {
            let mut stored = self
                .state
                .keysets()
                .flat_map(|(_, other)| other.certificates());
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
        let mut staged: Vec<_> = beside
            .filter(|ca| held.certificates().all(|own| own != *ca))
            .collect();
        staged.sort_by_key(|ca| (ca.not_before(), ca.fingerprint()));
        staged.dedup();
        staged.retain(|ca| {
            let is_successor = ca.not_before() >= primary.not_before() && !primary.is_signed_by(ca);
            is_successor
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

    fn note_generation(&mut self, name: &Name, ca: &Certificate, file: &str) {
        let source = format!("{file} ({})", ca.subject());
        self.plan.step(
            Action::Import,
            Target::Keyset(name.clone()),
            vec![Reason::Found { source }],
        );
    }

    /// Keeps the CAs above the keyset's own, so that renewed leaves carry their whole chain.
    pub(super) fn take_issuers(&mut self, name: &Name, held: &[Certificate]) {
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
