//! Whether a leaf is sound, and what it brings that the spec lacks.

use super::importer::{Importer, unusable};
use super::matching::{Match, Tenure};
use crate::error::{ErrorKind, ProjectError, lines};
use crate::input::Found;
use crate::keyset::KeysetError;
use crate::layout::WantedLeaf;
use crate::notice::NoticeKind;
use crate::plan::{Action, Reason, Target};
use crate::state::{Inherited, Leaf, Material};
use crate::value::LeafId;
use crate::verify::{Code, Severity, Verifier};
use crate::x509::write::Subject;
use crate::x509::{Certificate, Identity};

impl<'a> Importer<'a> {
    /// Refuses to choose between certificates that fit a leaf equally well.
    ///
    /// Of clients with one name and one issuer any will do, so the newest is taken, with a notice.
    pub(super) fn refuse_two_readings(&mut self) -> Result<(), ProjectError> {
        let mut leaves = Vec::new();
        for each in self.matches.iter().filter(|each| !each.rivals.is_empty()) {
            let (wanted, taken) = (&self.cx.wanted[each.leaf], each.found.certificate);
            let is_stored = self.state.leaf(wanted.id.as_str()).is_some();
            if is_stored || self.only.is_some_and(|only| only != wanted.keyset) {
                continue;
            }
            let is_twin = |rival: &&Found<'_>| {
                (rival.certificate.subject(), rival.certificate.issuer())
                    == (taken.subject(), taken.issuer())
            };
            if wanted.request.role.rules().is_dialled() || !each.rivals.iter().all(is_twin) {
                let choices = [&each.found].into_iter().chain(&each.rivals);
                leaves.push((
                    wanted.id.clone(),
                    choices.map(ToString::to_string).collect(),
                ));
                continue;
            }
            for rival in &each.rivals {
                self.taken.insert(rival.certificate.fingerprint());
                let why = format!(
                    "{} has one key, and {} was taken for it. To keep this key too, list another client for it",
                    wanted.id,
                    each.found.name()
                );
                self.plan.note_skipped(rival, why);
            }
        }
        if leaves.is_empty() {
            Ok(())
        } else {
            let choice = |(leaf, choices): &(LeafId, Vec<String>)| {
                format!("{leaf}: {}", choices.join(" or "))
            };
            Err(ErrorKind::TwoReadings.error(format_args!(
    "it is not clear which certificate is meant:{}\n\
                 Add the manifests or units that name them, name each leaf's file under `outputs` in the spec, or give only the right files. \
                 If members have certificates of their own, the spec must not have them share one",
    lines(leaves.iter().map(choice))
)))
        }
    }

    pub(super) fn leaf(
        &mut self,
        &Match {
            leaf,
            found,
            tenure,
            ..
        }: &Match<'a>,
    ) -> Result<(), ProjectError> {
        let is_borrowed = tenure == Tenure::Borrowed;
        let wanted = &self.cx.wanted[leaf];
        let keyset = &self.cx.wanted[wanted.keyset].name;
        let signer = self.state.keyset(keyset).and_then(|held| {
            let mut cas = held.certificates();
            cas.find(|ca| found.certificate.is_signed_by(ca)).cloned()
        });
        let Some(signer) = signer else {
            return Ok(());
        };
        if is_borrowed && wanted.is_from_csr() {
            return Ok(());
        }
        self.taken.insert(found.certificate.fingerprint());

        let stored = self.state.leaf(wanted.id.as_str());
        if stored.is_some_and(|stored| {
            tenure != Tenure::Own || stored.certificate() == found.certificate
        }) {
            return Ok(());
        }
        if let Some(why) = self.why_not(wanted, found, &signer) {
            self.plan.note_skipped(found, why);
            return Ok(());
        }

        if tenure == Tenure::Shared {
            let text = format!(
                "{} takes {found} and its key, as another member does: it has this member's hosts, and lies at this member's path. If the member has a certificate of its own, import that node's files too, into an empty store",
                wanted.id
            );
            self.plan.note(NoticeKind::SharedKey, text);
        }
        let material = self.material(wanted, found, is_borrowed)?;
        let inherited = Inherited {
            subject: Some(Subject::of(found.certificate.subject())),
            hosts: found.certificate.hosts(),
        };
        let inherited = inherited.beyond(wanted);
        if !inherited.is_empty() {
            self.plan.note_unlisted(&wanted.id, &inherited);
        }
        let reason = Reason::Found {
            source: found.name().to_owned(),
        };
        self.plan.step(
            Action::Import,
            Target::Leaf(wanted.id.clone()),
            vec![reason],
        );
        let leaf = Leaf {
            keyset: keyset.clone(),
            signer: signer.fingerprint(),
            role: wanted.request.role,
            material,
            inherited,
        };
        self.state.put_leaf(wanted.id.clone(), leaf);
        Ok(())
    }

    fn why_not(
        &self,
        wanted: &WantedLeaf,
        found: &Found<'_>,
        signer: &Certificate,
    ) -> Option<String> {
        // A stored leaf that waits for a new key may give way to the real thing.
        let stored = self.state.leaf(wanted.id.as_str());
        if stored.is_some_and(|stored| stored.has_key() || wanted.is_from_csr()) {
            return Some(format!("the store already has {}", wanted.id));
        }
        let ledger = self.state.ledger(&self.cx.wanted[wanted.keyset].name);
        if ledger.has_revoked(found.certificate.serial())
            || self.state.is_revoked(found.certificate.public_key())
        {
            return Some("it is revoked".to_owned());
        }

        let verifier = Verifier::new([signer.clone()].into_iter().collect(), self.cx.now);
        let report = verifier.check_chain(found.name(), found.chain(), wanted.request.role);
        // Renewal mends an expired leaf and adds usages, and keeps its key and names.
        let is_mended = |code| [Code::Expired, Code::UsageMissing].contains(&code);
        let mut findings = report.findings().iter();
        let fault = findings
            .find(|finding| finding.severity() == Severity::Error && !is_mended(finding.code()))?;
        Some(format!("etcd would refuse it: {}", fault.message()))
    }

    /// The chain, with its key if the store may hold that.
    fn material(
        &mut self,
        wanted: &WantedLeaf,
        found: &Found<'a>,
        is_borrowed: bool,
    ) -> Result<Material, ProjectError> {
        let chain = found.chain().to_vec();
        if wanted.is_from_csr() {
            return Ok(Material::WithoutKey(chain));
        }

        let (source, why) = match self.key_of(found)? {
            _ if is_borrowed => (
                format!("the key of {}", wanted.id),
                format!(
                    "{found} is another member's too. Applying the spec makes a new one, with the same names"
                ),
            ),
            Ok(key) => {
                let identity = Identity::new(chain, key.duplicate());
                return identity
                    .map(Material::WithKey)
                    .map_err(|cause| unusable(found.name(), cause.into()));
            }
            Err((file, cause)) => {
                let cause = if cause == KeysetError::NoKey {
                    "none was found".to_owned()
                } else {
                    cause.to_string()
                };
                (
                    format!("the key of {} ({file})", wanted.id),
                    format!("{cause}. Applying the spec makes a new one"),
                )
            }
        };
        self.plan.note_skipped(source, why);
        Ok(Material::WithoutKey(chain))
    }
}
