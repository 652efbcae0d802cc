//! Whether a leaf is sound, and what it brings that the spec lacks.

use super::matching::Match;
use super::{Importer, unfit};
use crate::keyset::{Keyset, KeysetError};
use crate::plan::{Action, Inherited, Leaf, Material, Note, Reason};
use crate::project::ProjectError;
use crate::verify::{Code, Severity, Verifier};
use crate::x509::Identity;
use crate::x509::write::Subject;

impl Importer<'_> {
    pub(super) fn leaf(&mut self, found: Match<'_>) -> Result<(), ProjectError> {
        let Match {
            leaf,
            find,
            is_borrowed,
        } = found;
        let wanted = &self.project.wanted[leaf];
        let keyset = &self.project.wanted[wanted.keyset].name;
        let cas = self
            .session
            .keyset(wanted.keyset)
            .into_iter()
            .flat_map(Keyset::certificates);
        let Some(signer) = cas
            .into_iter()
            .find(|ca| find.certificate.is_signed_by(ca))
            .cloned()
        else {
            return Ok(());
        };
        if is_borrowed && wanted.is_from_csr() {
            return Ok(());
        }
        self.taken.insert(find.certificate.fingerprint());

        let state = self.session.state();
        let report = Verifier::new([signer.clone()].into_iter().collect(), self.now).check_chain(
            &find.entry.name,
            find.chain(),
            wanted.request.role,
        );
        // Renewal mends an expired leaf, and keeps its key and names.
        let fault = report
            .findings()
            .iter()
            .find(|f| f.severity() == Severity::Error && f.code() != Code::Expired);
        let is_listed = state
            .ledgers
            .get(keyset)
            .is_some_and(|l| l.revoked.contains_key(find.certificate.serial()));
        let why = match state.leaves.get(&wanted.id) {
            Some(stored) if stored.certificate() == find.certificate => return Ok(()),
            Some(_) if is_borrowed => return Ok(()),
            // One that waits for a new key may give way to the real thing.
            Some(stored) if stored.identity().is_some() || wanted.is_from_csr() => {
                Some(format!("the store already has {}", wanted.id))
            }
            _ if is_listed || state.is_revoked(find.certificate.public_key()) => {
                Some("it is revoked".to_owned())
            }
            _ => fault.map(|finding| format!("etcd would refuse it: {}", finding.message())),
        };
        if let Some(why) = why {
            self.plan.note(Note::NotImported {
                source: find.to_string(),
                why,
            });
            return Ok(());
        }

        let chain = find.chain().to_vec();
        let material = match self.finds.key_of(find) {
            _ if wanted.is_from_csr() => Material::Requested(chain),
            _ if is_borrowed => {
                let why = format!(
                    "{} is another member's too. `apply` makes a new one, with the same names",
                    find
                );
                self.plan.note(Note::NotImported {
                    source: format!("the key of {}", wanted.id),
                    why,
                });
                Material::Requested(chain)
            }
            Ok(key) => Material::Held(
                Identity::new(chain, key).map_err(|cause| unfit(&find.entry.name, cause.into()))?,
            ),
            Err((file, cause)) => {
                let cause = if cause == KeysetError::NoKey {
                    "none was found".to_owned()
                } else {
                    cause.to_string()
                };
                let (source, why) = (
                    format!("the key of {} ({file})", wanted.id),
                    format!("{cause}. `apply` makes a new one"),
                );
                self.plan.note(Note::NotImported { source, why });
                Material::Requested(chain)
            }
        };
        let inherited = Inherited {
            subject: Some(Subject::of(find.certificate.subject())),
            hosts: find.certificate.hosts(),
        };
        let inherited = inherited.beyond(wanted);
        if !inherited.is_empty() {
            self.plan.note(Note::Inherited {
                leaf: wanted.id.clone(),
                inherited: inherited.clone(),
            });
        }
        self.plan.step(
            Action::Import,
            &wanted.id,
            vec![Reason::Found {
                source: find.entry.name.clone(),
            }],
        );
        let leaf = Leaf {
            keyset: keyset.clone(),
            signer: signer.fingerprint(),
            role: wanted.request.role,
            material,
            inherited,
        };
        self.session.state_mut().insert(wanted.id.clone(), leaf);
        Ok(())
    }
}
