//! Takes over the CAs and leaves of a cluster that already runs.

mod finds;
mod matching;

use std::collections::HashSet;
use std::fmt;

use time::OffsetDateTime;
use zeroize::Zeroizing;

use self::finds::{Find, Finds};
use super::session::{Access, Session};
use super::{Project, ProjectError, Refusal};
use crate::input::Inputs;
use crate::keyset::{Keyset, KeysetError, check_signer};
use crate::plan::{Action, Inherited, Leaf, Material, Note, Plan, Reason};
use crate::spec::Layout;
use crate::spec::wanted::{KeysetRef, LeafRef};
use crate::verify::{Code, Severity, Verifier};
use crate::x509::write::Subject;
use crate::x509::{Certificate, Fingerprint, Identity};

/// How [`Project::import`] reads its inputs.
#[derive(Default)]
pub struct ImportOptions {
    keyset: Option<String>,
    passphrase: Option<Zeroizing<Vec<u8>>>,
    dry_run: bool,
}

impl ImportOptions {
    /// Imports into this keyset alone. It is needed where no leaf shows what a CA is for.
    #[must_use]
    pub fn keyset(mut self, name: &str) -> Self {
        self.keyset = Some(name.to_owned());
        self
    }

    /// Opens encrypted keys with this. They are stored decrypted.
    #[must_use]
    pub fn passphrase(mut self, passphrase: &[u8]) -> Self {
        self.passphrase = Some(Zeroizing::new(passphrase.to_vec()));
        self
    }

    /// Shows what would be taken, but writes nothing.
    #[must_use]
    pub fn dry_run(mut self, yes: bool) -> Self {
        self.dry_run = yes;
        self
    }
}

impl fmt::Debug for ImportOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ImportOptions")
            .field("keyset", &self.keyset)
            .finish_non_exhaustive()
    }
}

impl Project {
    /// Adopts the leaves among `inputs` that the spec describes, and the CAs that signed them.
    ///
    /// It writes the store and `pki.lock` but no output, so that the plan's notices can be acted
    /// on before [`apply`](Self::apply). It never replaces a primary or a stored leaf.
    pub fn import(
        &self,
        inputs: &Inputs,
        options: &ImportOptions,
        now: OffsetDateTime,
    ) -> Result<Plan, ProjectError> {
        let only = options
            .keyset
            .as_deref()
            .map(|name| self.find_keyset(name))
            .transpose()?;
        let finds = Finds::new(inputs, options.passphrase.as_ref().map(|bytes| &bytes[..]))?;
        let access = if options.dry_run {
            Access::Preview
        } else {
            Access::Write
        };
        self.visit(access, |session| {
            let importer = Importer {
                project: self,
                finds: &finds,
                leaves: matching::assign(&self.wanted, &finds),
                only,
                session,
                plan: Plan::default(),
                taken: HashSet::new(),
                now,
            };
            importer.run()
        })
    }
}

struct Importer<'a> {
    project: &'a Project,
    finds: &'a Finds<'a>,
    /// The find that stands for each leaf of the spec, where one does.
    leaves: Vec<(LeafRef, &'a Find<'a>)>,
    only: Option<KeysetRef>,
    session: Session<'a>,
    plan: Plan,
    /// The certificates that are accounted for.
    taken: HashSet<Fingerprint>,
    now: OffsetDateTime,
}

impl<'a> Importer<'a> {
    fn run(mut self) -> Result<Plan, ProjectError> {
        let wanted = &self.project.wanted;
        let only = self.only;
        let mut served = false;
        for keyset in wanted
            .keyset_refs()
            .filter(|keyset| only.is_none_or(|only| only == *keyset))
        {
            served |= self.keyset(keyset)?;
        }
        if !served {
            // A key that will not open is the likeliest reason for finding no CA.
            if let Some((entry, fault)) = self.finds.key_faults.first() {
                return Err(unfit(&entry.name, fault.clone().into()));
            }
            return Err(match self.finds.usable_cas().next() {
                Some(ca) if only.is_none() && wanted.keysets.len() > 1 => {
                    self.project.which_keyset(ca)
                }
                _ => Refusal::NothingToImport {
                    skipped: self
                        .skipped()
                        .map(|(find, why)| format!("{find}: {why}"))
                        .collect(),
                }
                .into(),
            });
        }
        let absent: HashSet<KeysetRef> = wanted
            .keyset_refs()
            .filter(|&k| self.session.keyset(k).is_err())
            .collect();
        self.session.check(&absent)?;

        for (leaf, find) in std::mem::take(&mut self.leaves) {
            if only.is_none_or(|only| only == wanted[leaf].keyset) {
                self.leaf(leaf, find)?;
            }
        }
        let skipped = self.skipped().map(|(find, why)| Note::NotImported {
            source: find.to_string(),
            why: why.to_owned(),
        });
        let skipped: Vec<Note> = skipped.chain(self.finds.unread()).collect();
        skipped.into_iter().for_each(|note| self.plan.note(note));
        for keyset in wanted
            .keyset_refs()
            .filter(|keyset| absent.contains(keyset))
        {
            self.plan.note(Note::NoCaYet {
                keyset: wanted[keyset].name.clone(),
            });
        }
        self.plan.next.push("`etcd-pki plan` shows what the spec would change, and `etcd-pki apply` writes the outputs".to_owned());
        self.session.save(&mut self.plan, self.now)?;
        Ok(self.plan)
    }

    /// Takes the keyset's CAs. Returns whether the inputs have any.
    fn keyset(&mut self, keyset: KeysetRef) -> Result<bool, ProjectError> {
        let name = &self.project.wanted[keyset].name;
        let whole = self.finds.kops_keyset(name, self.only.is_some())?;
        let (cas, primary) = self.cas_for(keyset)?;
        let (source, offered) = match (&whole, cas.get(primary)) {
            (Some((file, whole)), _) => (
                *file,
                whole.ca().map_err(|cause| unfit(file, cause))?.clone(),
            ),
            (None, Some(ca)) => (&*ca.entry.name, ca.certificate.clone()),
            (None, None) => return Ok(false),
        };

        if let Ok(held) = self.session.keyset(keyset) {
            if held.certificates().all(|ca| *ca != offered) {
                let (keyset, subject) = (name.clone(), offered.subject().clone());
                return Err(Refusal::PrimaryExists { keyset, subject }.into());
            }
        } else {
            let adopted = match whole {
                Some((_, whole)) => whole,
                None => self.assemble(keyset, &cas, primary)?,
            };
            let fit = check_signer(&offered, adopted.ca_key().ok(), self.now);
            match fit {
                // An expired CA must come in before it can be rotated out.
                Ok(()) | Err(KeysetError::Expired { .. }) => {}
                Err(cause) => return Err(unfit(source, cause)),
            }
            self.project.vet_ca(keyset, &offered, &mut self.plan)?;
            self.plan.step(
                Action::Import,
                name,
                vec![Reason::Found {
                    source: source.to_owned(),
                }],
            );
            self.session
                .state_mut()
                .keysets
                .insert(name.clone(), adopted);
            self.warn_if_shared(&offered);
        }

        let held: Vec<Certificate> = self
            .session
            .keyset(keyset)?
            .certificates()
            .cloned()
            .collect();
        self.taken.extend(held.iter().map(Certificate::fingerprint));
        // Our CRL takes the place of theirs, so it must not let anyone back in.
        let ledger = self.session.state_mut().ledger_mut(name);
        for (source, serial) in self.finds.revoked_by(&held) {
            if ledger.revoke(serial, None, self.now) {
                ledger.revision += u64::from(ledger.standing.is_some());
                self.plan.step(
                    Action::Revoke,
                    serial,
                    vec![Reason::Found {
                        source: source.to_owned(),
                    }],
                );
            }
        }
        Ok(true)
    }

    /// The CAs that belong in the keyset, oldest first, and which of them signs.
    fn cas_for(&self, keyset: KeysetRef) -> Result<(Vec<&'a Find<'a>>, usize), ProjectError> {
        let wanted = &self.project.wanted;
        let name = &wanted[keyset].name;
        if let Some(locked) = self.session.locked(name).map(|locked| &locked.cas) {
            let cas: Vec<&Find<'_>> = locked
                .0
                .iter()
                .filter(|ca| locked.trusts(ca.sha256))
                .filter_map(|ca| self.finds.get(ca.sha256))
                .collect();
            if let Some(primary) = cas
                .iter()
                .position(|ca| Some(ca.certificate.fingerprint()) == locked.primary())
            {
                return Ok((cas, primary));
            }
        }

        let leaves = self
            .leaves
            .iter()
            .filter(|(leaf, _)| wanted[*leaf].keyset == keyset);
        let mut cas: Vec<&Find<'_>> = leaves
            .filter_map(|(_, find)| self.finds.signer_of(find))
            .collect();
        if cas.is_empty() {
            let is_named =
                |ca: &&Find<'_>| ca.certificate.subject().common_name() == Some(name.as_str());
            cas = self.finds.usable_cas().filter(is_named).collect();
        }
        if cas.is_empty() && (self.only.is_some() || wanted.keysets.len() == 1) {
            cas = self.finds.usable_cas().collect();
            // Only the user can say that Kubernetes' CA is etcd's too.
            cas.retain(|ca| {
                self.only.is_some() || self.finds.kubernetes_use(ca.certificate).is_none()
            });
            if cas.len() > 1 {
                return Err(ProjectError::WhichCa {
                    choices: cas.iter().map(ToString::to_string).collect(),
                });
            }
            cas.extend(cas.is_empty().then(|| self.finds.sole_ca()).flatten());
        }
        cas.sort_by_key(|ca| (ca.certificate.not_before(), ca.certificate.fingerprint()));
        cas.dedup_by_key(|ca| ca.certificate.fingerprint());
        let with_key = cas.iter().rposition(|ca| self.finds.key_of(ca).is_ok());
        let primary = with_key.unwrap_or(cas.len().saturating_sub(1));
        Ok((cas, primary))
    }

    fn assemble(
        &self,
        keyset: KeysetRef,
        cas: &[&Find<'_>],
        primary: usize,
    ) -> Result<Keyset, ProjectError> {
        let mut generations = Vec::new();
        for (position, ca) in cas.iter().enumerate() {
            let key = match self.finds.key_of(ca) {
                Err((file, cause)) if position == primary => return Err(unfit(file, cause)),
                key => key.ok(),
            };
            generations.push((ca.certificate.clone(), key));
        }
        let name = &self.project.wanted[keyset].name;
        Keyset::assemble(name.clone(), generations, primary, self.now)
            .map_err(|cause| unfit(name.as_str(), cause))
    }

    fn warn_if_shared(&mut self, ca: &Certificate) {
        let by_design = (self.project.spec.layout == Layout::Caas)
            .then(|| "caas has one CA for the whole platform".to_owned());
        if let Some(evidence) = self.finds.kubernetes_use(ca).or(by_design) {
            self.plan.note(Note::SharedCa {
                subject: ca.subject().clone(),
                evidence,
            });
        }
    }

    fn leaf(&mut self, leaf: LeafRef, find: &Find<'_>) -> Result<(), ProjectError> {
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
            Some(_) => Some(format!("the store already has {}", wanted.id)),
            None if is_listed || state.is_revoked(find.certificate.public_key()) => {
                Some("it is revoked".to_owned())
            }
            None => fault.map(|finding| format!("etcd would refuse it: {}", finding.message())),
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

    fn skipped(&self) -> impl Iterator<Item = (&'a Find<'a>, &'static str)> {
        let rest = self
            .finds
            .all()
            .iter()
            .filter(|find| !self.taken.contains(&find.certificate.fingerprint()));
        rest.map(|find| {
            let is_ours = |other: &Certificate| self.taken.contains(&other.fingerprint());
            let signer = self.finds.signer_of(find);
            let why = if find.is_ca() && find.entry.content.certificates.iter().any(is_ours) {
                "it signed none of the spec's leaves. If etcd must go on trusting it, list it under the keyset's `alsoTrust`"
            } else if find.is_ca() {
                "it signed none of the spec's leaves"
            } else if signer.is_some_and(|signer| is_ours(signer.certificate)) {
                "no leaf of the spec matches it. It stays valid, but nothing will renew it"
            } else if signer.is_some() {
                "no leaf of the spec matches it, and its CA is not imported"
            } else {
                "its CA is not among the files"
            };
            (find, why)
        })
    }
}

fn unfit(file: &str, cause: KeysetError) -> ProjectError {
    let file = file.to_owned();
    ProjectError::Import { file, cause }
}
