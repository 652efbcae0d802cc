use std::fmt;
use std::path::PathBuf;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};
use time::OffsetDateTime;

use super::advice::Advice;
use crate::keyset::{KeysetError, Phase};
use crate::state::Inherited;
use crate::text::list_some;
use crate::value::{LeafId, Name, Remedy, show_date};
use crate::x509::{DistinguishedName, PublicKey};

/// Something that the user should know about a [`Plan`](crate::Plan), though it is not a step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    code: &'static str,
    leaves_work_undone: bool,
    pub(super) advice: Advice,
}

impl Notice {
    /// A stable word for the kind of notice, as in the JSON: `docs/formats.md` lists them.
    pub fn code(&self) -> &'static str {
        self.code
    }

    /// What to do about it, if that is something that this library can do.
    pub fn remedy(&self) -> Option<&Remedy> {
        self.advice.remedy()
    }

    pub(crate) fn advice(&self) -> &Advice {
        &self.advice
    }

    pub(crate) fn leaves_work_undone(&self) -> bool {
        self.leaves_work_undone
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.advice.fmt(f)
    }
}

impl Serialize for Notice {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Notice", 2)?;
        fields.serialize_field("code", self.code)?;
        fields.serialize_field("message", &self.advice)?;
        fields.end()
    }
}

/// The facts behind each kind of notice. What to do about a CA is not said here but once, in the
/// plan's next steps, so that no two notices give different advice.
#[derive(Debug)]
pub(crate) enum Note {
    NewCa,
    Shortened {
        keyset: Name,
        leaves: usize,
        not_after: OffsetDateTime,
    },
    Stalled {
        leaves: Vec<LeafId>,
        not_after: OffsetDateTime,
    },
    Postponed {
        leaves: Vec<LeafId>,
        cause: KeysetError,
    },
    StillValid {
        leaf: LeafId,
        not_after: OffsetDateTime,
    },
    AwaitsCsr {
        leaf: LeafId,
    },
    WeakKey {
        leaf: LeafId,
        key: PublicKey,
    },
    Inherited {
        leaf: LeafId,
        inherited: Inherited,
    },
    ClockBehind,
    LockLeft,
    StaleSpec {
        edits: Vec<String>,
    },
    OriginalUnreached {
        original: String,
        cause: String,
    },
    OldCopies,
    IdentityLockedOut,
    NotEncrypted {
        keysets: Vec<Name>,
    },
    #[cfg(feature = "kubernetes")]
    NotIssued {
        leaves: Vec<LeafId>,
    },
    #[cfg(feature = "kubernetes")]
    NotPruned {
        secrets: Vec<String>,
        are_shared: bool,
    },
    #[cfg(feature = "kubernetes")]
    NotPatched {
        secret: String,
        patch: String,
    },
    MidRotation {
        keyset: Name,
    },
    NoCaYet {
        keyset: Name,
    },
    NoCaKey {
        keyset: Name,
        subject: DistinguishedName,
    },
    /// `is_overdue` if something has been revoked that no CRL lists.
    NoCrl {
        keyset: Name,
        is_overdue: bool,
    },
    CrlForgets {
        keysets: Vec<Name>,
    },
    RevocationLimits,
    LeftEdited {
        paths: Vec<PathBuf>,
    },
    Forced {
        objection: String,
    },
    Skipped {
        member: String,
    },
    MembershipUnseen,
    Unmoved {
        keyset: Name,
        phase: Phase,
    },
    NotImported {
        source: String,
        why: String,
    },
    SharedCa {
        keyset: Name,
        subject: DistinguishedName,
        evidence: String,
        /// Whether the spec's `outputs` replace a trust file that Kubernetes may read too.
        replaces_trust_file: bool,
    },
    /// A leaf was imported from a certificate that another member has too.
    SharedKey {
        leaf: LeafId,
        source: String,
    },
    /// In the imported copy of a keyset, a newer CA signs than in the store.
    PromotedElsewhere {
        file: String,
        theirs: DistinguishedName,
        ours: DistinguishedName,
    },
    AwaitsCa {
        keyset: Name,
    },
    SelfSignedSuccessor {
        keyset: Name,
        issuer: DistinguishedName,
    },
    NoIssuer {
        subject: DistinguishedName,
        issuer: DistinguishedName,
    },
    KeyStillInStore {
        keyset: Name,
    },
    KeyReturnsToStore {
        keyset: Name,
    },
    FromLayout {
        code: &'static str,
        message: String,
    },
}

impl Note {
    fn code(&self) -> &'static str {
        match self {
            Self::NewCa => "new-ca",
            Self::Shortened { .. } => "shortened",
            Self::Stalled { .. } => "stalled",
            Self::Postponed { .. } => "postponed",
            Self::StillValid { .. } => "still-valid",
            Self::AwaitsCsr { .. } => "awaits-csr",
            Self::WeakKey { .. } => "weak-key",
            Self::Inherited { .. } => "unlisted",
            Self::ClockBehind => "clock-behind",
            Self::LockLeft => "lock-left",
            Self::StaleSpec { .. } => "stale-spec",
            Self::OriginalUnreached { .. } => "original-unreached",
            Self::OldCopies => "old-copies",
            Self::IdentityLockedOut => "identity-locked-out",
            Self::NotEncrypted { .. } => "not-encrypted",
            #[cfg(feature = "kubernetes")]
            Self::NotIssued { .. } => "not-issued",
            #[cfg(feature = "kubernetes")]
            Self::NotPruned { .. } => "not-pruned",
            #[cfg(feature = "kubernetes")]
            Self::NotPatched { .. } => "not-patched",
            Self::MidRotation { .. } => "mid-rotation",
            Self::NoCaYet { .. } => "no-ca-yet",
            Self::NoCaKey { .. } => "no-ca-key",
            Self::NoCrl { .. } => "no-crl",
            Self::CrlForgets { .. } => "crl-forgets",
            Self::RevocationLimits => "revocation-limits",
            Self::LeftEdited { .. } => "left-edited",
            Self::Forced { .. } => "forced",
            Self::Skipped { .. } => "skipped-member",
            Self::MembershipUnseen => "membership-unseen",
            Self::Unmoved { .. } => "unmoved",
            Self::NotImported { .. } => "not-imported",
            Self::SharedCa { .. } => "shared-ca",
            Self::SharedKey { .. } => "shared-key",
            Self::PromotedElsewhere { .. } => "promoted-elsewhere",
            Self::AwaitsCa { .. } => "awaits-ca",
            Self::SelfSignedSuccessor { .. } => "self-signed-successor",
            Self::NoIssuer { .. } => "no-issuer",
            Self::KeyStillInStore { .. } => "key-still-in-store",
            Self::KeyReturnsToStore { .. } => "key-returns-to-store",
            Self::FromLayout { code, .. } => code,
        }
    }

    fn remedy(&self) -> Option<Remedy> {
        Some(match self {
            Self::NewCa => Remedy::Import,
            Self::StillValid { leaf, .. } => Remedy::Revoke { leaf: leaf.clone() },
            Self::AwaitsCsr { leaf } => Remedy::Sign { leaf: leaf.clone() },
            Self::Inherited { .. } => Remedy::DropUnlisted,
            Self::LockLeft => Remedy::Apply,
            #[cfg(feature = "kubernetes")]
            Self::NotIssued { .. } => Remedy::Apply,
            #[cfg(feature = "kubernetes")]
            Self::NotPruned {
                are_shared: false, ..
            } => Remedy::Prune,
            Self::MidRotation { .. } => Remedy::Status,
            Self::NoCaYet { keyset } | Self::NoCaKey { keyset, .. } => Remedy::ImportCa {
                keyset: keyset.clone(),
            },
            Self::LeftEdited { .. } => Remedy::Overwrite,
            Self::SharedCa {
                keyset,
                replaces_trust_file: false,
                ..
            }
            | Self::KeyStillInStore { keyset } => Remedy::Stage {
                keysets: vec![keyset.clone()],
            },
            _ => return None,
        })
    }

    fn message(&self) -> String {
        match self {
            Self::NewCa => "no running cluster trusts a new CA. If yours already runs, deploy none of this. Import its files first, into an empty store".to_owned(),
            Self::Shortened { keyset, leaves, not_after } => format!(
                "{leaves} of the leaves of {keyset} are shortened to end with their CA on {}",
                show_date(*not_after)
            ),
            Self::Stalled { leaves, not_after } => format!(
                "due and not renewed: {}. The CA ends on {}, so a renewal would gain no time",
                list_some(leaves),
                show_date(*not_after)
            ),
            Self::Postponed { leaves, cause } => {
                let why = match cause {
                    KeysetError::NoKey => "the key of the CA is lost".to_owned(),
                    KeysetError::Expired { subject, .. } => format!("{subject} has expired"),
                    other => other.to_string(),
                };
                format!("not issued yet: {}, because {why}", list_some(leaves))
            }
            Self::StillValid { leaf, not_after } => format!(
                "the certificate of {leaf} stays valid until {}. To shut its holder out, revoke it",
                show_date(*not_after)
            ),
            Self::AwaitsCsr { leaf } => format!("{leaf} needs a new key. Have its holder send a request, and sign that"),
            Self::WeakKey { leaf, key } => format!("the key of {leaf} is {key}, which is weak. Have its holder make one of 2048 bits or more"),
            Self::Inherited { leaf, inherited } => {
                let subject = inherited.subject.iter().map(|subject| format!("the subject {subject}"));
                let names: Vec<String> = inherited.hosts.iter().map(ToString::to_string).chain(subject).collect();
                format!(
                    "{leaf} was imported with {}, which the spec lacks and renewals keep. Add that to the spec, or drop it",
                    names.join(", ")
                )
            }
            Self::ClockBehind => "this clock is more than 30 days behind earlier runs, so leaves that seem to start in the future were left alone. Set the clock".to_owned(),
            Self::LockLeft => "the store is ahead of pki.lock, which a locked run leaves alone. Apply without the lock, and commit the file".to_owned(),
            Self::StaleSpec { edits } => format!(
                "the spec is out of date, though this run undoes nothing: {}. Bring pki.yaml and pki.lock up to date",
                list_some(edits)
            ),
            Self::OriginalUnreached { original, cause } => format!(
                "this store is a copy of {original}, which could not be told that it is replaced ({cause}). Delete it, or apply from a place that reaches both"
            ),
            Self::OldCopies => "whoever could read the keys before still can in backups, in a bucket's older versions and in copies of their own. To shut them out, rotate the CAs and give the leaves new keys".to_owned(),
            Self::IdentityLockedOut => "the identity of this run is not among the new recipients, and no longer opens the store".to_owned(),
            Self::NotEncrypted { keysets } => format!(
                "the store also has {}, which the spec has never named, and whose keys are left as they are",
                list_some(keysets)
            ),
            #[cfg(feature = "kubernetes")]
            Self::NotIssued { leaves } => format!("not issued yet, and so not deployed: {}", list_some(leaves)),
            #[cfg(feature = "kubernetes")]
            Self::NotPruned { secrets, are_shared: false } => format!(
                "deployed earlier, no longer in the spec, and left in place: {}",
                list_some(secrets)
            ),
            #[cfg(feature = "kubernetes")]
            Self::NotPruned { secrets, are_shared: true } => format!(
                "no longer in the spec, but another tool has a part in them, so remove our entries yourself: {}",
                list_some(secrets)
            ),
            #[cfg(feature = "kubernetes")]
            Self::NotPatched { secret, patch } => format!(
                "{secret} belongs to the deployment's operator, and is not deployed. Patch it with the output {patch}"
            ),
            Self::MidRotation { keyset } => format!(
                "the leaves of {keyset} have several CAs, as in a rotation. Applying the spec reissues them under the primary. The status shows which that is, and the next step"
            ),
            Self::NoCaYet { keyset } => format!(
                "{keyset} has no CA yet, and applying the spec would make a new one. If the cluster has one, import it"
            ),
            Self::NoCaKey { keyset, subject } => format!(
                "the key of {subject} was not found. Its leaves keep working, but {keyset} can renew none until a rotation has brought a new CA. If you do have the key, import it"
            ),
            Self::NoCrl { keyset, is_overdue: false } => format!(
                "{keyset} has no CA key to sign a CRL with, so it has none until a new CA is staged"
            ),
            Self::NoCrl { keyset, is_overdue: true } => format!(
                "{keyset} has no CA key to sign a CRL with. Its revocations are recorded, and take effect once a new CA is staged"
            ),
            Self::CrlForgets { keysets } => format!(
                "the CRLs of {} are empty, because a keyset does not record revocations. Deploying them lets back in whoever was revoked. To keep revocations, use an Engine with a store",
                list_some(keysets)
            ),
            Self::RevocationLimits => "a revocation does nothing unless etcd runs with --client-crl-file and --peer-crl-file. It ends no connection that is already open; restarting the members does".to_owned(),
            Self::LeftEdited { paths } => {
                let paths: Vec<_> = paths.iter().map(|path| path.display()).collect();
                format!(
                    "not brought up to date, because someone else's work is there: {}. Move that away and apply the spec, or have it saved in the store and replaced",
                    list_some(&paths)
                )
            }
            Self::Forced { objection } => format!("a guard was overridden: {objection}"),
            Self::Skipped { member } => format!(
                "{member} was not checked. Before it starts again it needs all of its current files, leaves and trust bundles alike, or the other members may refuse it"
            ),
            Self::MembershipUnseen => "the cluster's membership could not be seen, so a member that the spec lacks was not checked. Compare the spec with `etcdctl member list` before you deploy".to_owned(),
            Self::Unmoved { keyset, phase } => format!("{keyset} stays {phase}"),
            Self::NotImported { source, why } => format!("skipped {source}: {why}"),
            Self::SharedCa { subject, evidence, replaces_trust_file, .. } => {
                let advice = if *replaces_trust_file {
                    "Kubernetes may read the files that `outputs` replace, so give etcd files of its own before you rotate"
                } else {
                    "Rotate to give etcd its own CA"
                };
                format!("{subject} also signs for Kubernetes ({evidence}), so every certificate of that cluster opens etcd. {advice}")
            }
            Self::SharedKey { leaf, source } => format!(
                "{leaf} takes {source} and its key, as another member does: it has this member's hosts, and lies at this member's path. If the member has a certificate of its own, import that node's files too, into an empty store"
            ),
            Self::PromotedElsewhere { file, theirs, ours } => format!(
                "{theirs} signs in {file}, and {ours} still signs here, since an import never changes the primary. Promote it before you deploy any leaf"
            ),
            Self::AwaitsCa { keyset } => format!("{keyset} awaits a CA's certificate, and has no leaves until then"),
            Self::SelfSignedSuccessor { keyset, issuer } => format!(
                "the CA of {keyset} is an intermediate of {issuer}, and its successor is self-signed, so whoever trusts only that root will refuse its leaves. To stay under the root, go back and give the keyset `parent: csr`"
            ),
            Self::NoIssuer { subject, issuer } => format!(
                "{issuer} was not among the files, so its signature on {subject} was not checked. Members trust the new CA alone and do not need it. To keep the chain, import both files"
            ),
            Self::KeyStillInStore { keyset } => format!(
                "the key of {keyset}'s CA is still in the store. A rotation makes the next one with its signer"
            ),
            Self::KeyReturnsToStore { keyset } => format!(
                "the key of {keyset}'s CA is not in the store, and its successor's is. To keep it out, go back and give the keyset a `signer`"
            ),
            Self::FromLayout { message, .. } => message.clone(),
        }
    }
}

impl From<Note> for Notice {
    fn from(note: Note) -> Self {
        Self {
            code: note.code(),
            leaves_work_undone: matches!(
                note,
                Note::Stalled { .. }
                    | Note::Postponed { .. }
                    | Note::NoCrl {
                        is_overdue: true,
                        ..
                    }
            ),
            advice: Advice::new(note.message(), note.remedy()),
        }
    }
}
