use std::fmt::{self, Display};
use std::path::{Path, PathBuf};

use super::objection::Objection;
use super::pki_error::keyset_remedies;
use crate::keyset::{KeysetError, Phase};
use crate::state::MissedEdit;
use crate::text::{Page, group_by, list_some, printable};
use crate::value::{LeafId, Name, Remedy};
use crate::x509::DistinguishedName;

/// Why an operation would not go on. Nothing was changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The store is behind `pki.lock`, or has lost a keyset.
    #[error(
        "{} is behind pki.lock, and deploying from it could take the cluster down:{}\n\
         Restore the current store, or check `store:` in the spec. If it is gone for good, import the CAs from a node. \
         Starting a keyset over with a new CA is the last resort, since that replaces every certificate",
        shown(.store),
        list(.keysets.iter().map(|(keyset, gap)| format!("{keyset}: {gap}")))
    )]
    StoreBehind {
        /// The store's folder.
        store: PathBuf,
        /// Each keyset at fault, and what it lacks.
        keysets: Vec<(Name, String)>,
    },

    /// The spec would undo edits that the store has, and that `pki.lock` has not seen.
    #[error(
        "the spec is out of date, and following it would undo these edits:{}\n\
         Bring pki.yaml and pki.lock up to date",
        list(.edits.iter())
    )]
    #[non_exhaustive]
    StaleSpec {
        /// Each edit, in words.
        edits: Vec<String>,
    },

    /// The store belongs to a spec with another name.
    #[error(
        "{} belongs to the spec `{owner}`; give each cluster a store of its own",
        shown(.store)
    )]
    #[non_exhaustive]
    ForeignSpec {
        /// The store.
        store: PathBuf,
        /// The name of its spec.
        owner: Name,
    },

    /// The store was migrated, and its copy is in use.
    #[error(
        "{} was copied to {}, which is now in use; make that the `store` in the spec",
        shown(.store),
        printable(.copy)
    )]
    #[non_exhaustive]
    Moved {
        /// The store.
        store: PathBuf,
        /// Its copy.
        copy: String,
    },

    /// The store is a copy, and the original has changed since it was made.
    #[error(
        "{} is a copy of {}, which has changed since; go on with the original, or delete the copy and make it again",
        shown(.store),
        printable(.original)
    )]
    #[non_exhaustive]
    CopyBehind {
        /// The store.
        store: PathBuf,
        /// Its original.
        original: String,
    },

    /// No identity at hand would open the store once it is encrypted as the spec says.
    #[error(
        "no age identity at hand would open {} once it is encrypted to the spec's recipients; check them, and give the identity of one. To change recipients, put the old identity and the new one in one file",
        shown(.store)
    )]
    #[non_exhaustive]
    LockedOut {
        /// The store.
        store: PathBuf,
    },

    /// The Secrets have been deployed before, and never to this cluster.
    #[error(
        "the Secrets of this store belong in {}, and {} is another cluster; check the kubeconfig's context",
        printable(&list_some(.known)),
        printable(.server)
    )]
    #[non_exhaustive]
    OtherCluster {
        /// The API server that was reached.
        server: String,
        /// Those that the store has deployed to.
        known: Vec<String>,
    },

    /// Secrets in the cluster come from a commit that the store does not have.
    #[error(
        "these Secrets hold work that {} lacks, from a later state of it or from a copy, so none was deployed:{}\n\
         Check `store:` in the spec, or restore the current store",
        shown(.store),
        list(.secrets.iter())
    )]
    #[non_exhaustive]
    NewerSecrets {
        /// The store.
        store: PathBuf,
        /// Each Secret as `namespace/name`.
        secrets: Vec<String>,
    },

    /// Another rotation run holds the store's lease.
    #[error("another rotation run is at work on {}; wait until it has ended", shown(.store))]
    #[non_exhaustive]
    RunInProgress {
        /// The store.
        store: PathBuf,
    },

    /// Outputs hold something that this store never wrote.
    #[error(
        "these outputs hold something that etcd-pki did not write from this store:{}\n\
         If the store is lost, restore it. Otherwise move them away, or have them saved in the store and replaced",
        list(.paths.iter().map(|path| shown(path)))
    )]
    Edited {
        /// The files.
        paths: Vec<PathBuf>,
    },

    /// A CA would have to be made, and this call makes none.
    #[error(
        "the store has no CA for {keyset}, and this command makes none; restore the store, or first import the CA or apply the spec"
    )]
    NoCa {
        /// The keyset.
        keyset: Name,
    },

    /// The rotation step cannot be taken from where the keyset stands.
    #[error("{keyset}: {cause}")]
    Rotation {
        /// The keyset.
        keyset: Name,
        /// Why not.
        #[source]
        cause: KeysetError,
    },

    /// A rollback was asked for to a phase that does not lie behind the keyset.
    #[error(
        "{keyset} has no earlier {phase} phase to go back to; the status shows where it stands"
    )]
    NoWayBack {
        /// The keyset.
        keyset: Name,
        /// The phase asked for.
        phase: Phase,
    },

    /// The rotation step is not known to be safe.
    #[error(fmt = write_objections)]
    Guards {
        /// Every guard that failed.
        objections: Vec<Objection>,
    },

    /// The key of a request was revoked.
    #[error("the request is for a key that was revoked; make a new key and a new request")]
    RevokedKey,

    /// An import would replace a keyset's primary.
    #[error(
        "{keyset} already has another primary, so {subject} is not imported. To move to it safely, stage it; if nothing uses the present CA, import into an empty store, without its pki.lock and outputs"
    )]
    PrimaryExists {
        /// The keyset.
        keyset: Name,
        /// The CA that was offered.
        subject: DistinguishedName,
    },

    /// The store is encrypted, and the spec has no `encryption`.
    #[error(
        "{} is encrypted, and the spec has no `encryption`, so going on would put its keys in the clear; bring the spec up to date",
        shown(.store)
    )]
    #[non_exhaustive]
    Encrypted {
        /// The store.
        store: PathBuf,
    },

    /// A store that is to be copied is not yet encrypted as its spec says.
    #[error(
        "{} is not yet encrypted as the spec says, and neither would its copy be; apply the spec first",
        shown(.store)
    )]
    #[non_exhaustive]
    NotEncrypted {
        /// The store.
        store: PathBuf,
    },

    /// The destination of a copy holds another store, or another state of this one.
    #[error(
        "the destination has something else in:{}\n\
         Choose an empty place. If that is an earlier copy which nothing has run on, delete it first",
        list(.paths.iter().map(|path| shown(path)))
    )]
    #[non_exhaustive]
    StoreExists {
        /// The blobs that differ.
        paths: Vec<PathBuf>,
    },

    /// Other tools own Secrets that were to be deployed.
    #[error(
        "these Secrets have other owners, so none was deployed:{}\n\
         Check the cluster and the names. To take them over, first stop their owners from writing our entries",
        list(.secrets.iter().map(|(secret, owner)| format!("{secret}: {}", printable(owner))))
    )]
    #[non_exhaustive]
    Owned {
        /// Each Secret as `namespace/name`, and its owner.
        secrets: Vec<(String, String)>,
    },

    /// An import found several certificates that fit a leaf equally well.
    #[error(
        "it is not clear which certificate is meant:{}\n\
         Add the manifests or units that name them, name each leaf's file under `outputs` in the spec, or give only the right files. \
         If members have certificates of their own, the spec must not have them share one",
        list(.leaves.iter().map(|(leaf, choices)| format!("{leaf}: {}", choices.join(" or "))))
    )]
    #[non_exhaustive]
    TwoReadings {
        /// Each such leaf, and the file and subject of each certificate.
        leaves: Vec<(LeafId, Vec<String>)>,
    },

    /// An import found no CA to take.
    #[error("found no CA to import; give the CA's certificate and key, with leaves that it signed or with the name of its keyset{}", list(.skipped.iter()))]
    NothingToImport {
        /// What was passed over, and why.
        skipped: Vec<String>,
    },

    /// A rotation run cannot begin or go on safely. What it did before stands.
    #[error("{}", printable(.reason))]
    #[non_exhaustive]
    NotReady {
        /// Why not, and what to do.
        reason: String,
    },

    /// A rotation run has asked for CAs' certificates, and goes on once they are imported.
    #[error("have the request of {} signed, import the certificate with its chain, and run the rotation again; each request is among the outputs, in requests/", list_some(.keysets))]
    #[non_exhaustive]
    AwaitsCertificate {
        /// The keysets.
        keysets: Vec<Name>,
    },

    /// The short rotation cannot work for a keyset.
    #[error("{keyset} cannot be cross-signed: {reason}. Take the long rotation")]
    #[non_exhaustive]
    NoCrossSigning {
        /// The keyset.
        keyset: Name,
        /// Why not.
        reason: String,
    },

    /// A keyset awaits a certificate, and what was imported does not answer its request.
    #[error("{keyset} awaits the certificate for its request, and {reason}")]
    #[non_exhaustive]
    WrongAnswer {
        /// The keyset.
        keyset: Name,
        /// What is wrong, and what to do.
        reason: String,
    },
}

impl Refusal {
    pub(crate) fn stale_spec(missed: &[MissedEdit]) -> Self {
        let edits = missed.iter().map(ToString::to_string).collect();
        Self::StaleSpec { edits }
    }

    /// A stable word for the kind of refusal, as in the command's JSON.
    pub fn code(&self) -> &'static str {
        match self {
            Self::StoreBehind { .. } => "store-behind",
            Self::StaleSpec { .. } => "stale-spec",
            Self::ForeignSpec { .. } => "foreign-spec",
            Self::Moved { .. } => "store-moved",
            Self::CopyBehind { .. } => "copy-behind",
            Self::LockedOut { .. } => "locked-out",
            Self::OtherCluster { .. } => "other-cluster",
            Self::NewerSecrets { .. } => "newer-secrets",
            Self::RunInProgress { .. } => "run-in-progress",
            Self::Edited { .. } => "edited",
            Self::NoCa { .. } => "no-ca",
            Self::Rotation { .. } => "rotation",
            Self::NoWayBack { .. } => "no-way-back",
            Self::Guards { .. } => "guards",
            Self::RevokedKey => "revoked-key",
            Self::Encrypted { .. } => "encrypted",
            Self::NotEncrypted { .. } => "not-encrypted",
            Self::StoreExists { .. } => "store-exists",
            Self::Owned { .. } => "owned",
            Self::PrimaryExists { .. } => "primary-exists",
            Self::TwoReadings { .. } => "two-readings",
            Self::NothingToImport { .. } => "nothing-to-import",
            Self::NotReady { .. } => "not-ready",
            Self::AwaitsCertificate { .. } => "awaits-certificate",
            Self::NoCrossSigning { .. } => "no-cross-signing",
            Self::WrongAnswer { .. } => "wrong-answer",
        }
    }

    /// What the caller can do about it, where that is something that this library can do.
    pub fn remedies(&self) -> Vec<Remedy> {
        match self {
            Self::StoreBehind { .. } => vec![Remedy::Import],
            Self::Edited { .. } => vec![Remedy::Overwrite],
            Self::Encrypted { .. } => vec![Remedy::Decrypt],
            Self::NotEncrypted { .. } => vec![Remedy::Apply],
            Self::StaleSpec { .. } | Self::ForeignSpec { .. } => vec![Remedy::UseThisSpec],
            Self::Moved { .. } | Self::CopyBehind { .. } => vec![Remedy::UseThisStore],
            Self::LockedOut { .. } => vec![Remedy::AgeIdentity, Remedy::HandOver],
            Self::OtherCluster { .. } => vec![Remedy::NewCluster],
            Self::NewerSecrets { .. } => vec![Remedy::ReplaceNewer],
            Self::StoreExists { .. } | Self::RunInProgress { .. } => Vec::new(),
            Self::Owned { .. } => vec![Remedy::TakeOver],
            Self::NoCa { .. } => vec![Remedy::Import, Remedy::Apply],
            Self::Rotation { keyset, cause } => keyset_remedies(keyset, cause),
            Self::NoWayBack { .. } => vec![Remedy::Status],
            Self::Guards { objections } => Objection::remedies(objections),
            Self::RevokedKey | Self::TwoReadings { .. } => Vec::new(),
            Self::PrimaryExists { keyset, .. } => vec![Remedy::StageExisting {
                keyset: keyset.clone(),
            }],
            Self::NothingToImport { .. } => vec![Remedy::NameKeyset],
            Self::NoCrossSigning { keyset, .. } => vec![Remedy::Stage {
                keysets: vec![keyset.clone()],
            }],
            Self::NotReady { .. } => vec![Remedy::Probe],
            Self::WrongAnswer { .. } | Self::AwaitsCertificate { .. } => {
                vec![Remedy::AnswerRequest]
            }
        }
    }
}

/// A line for each objection. Where a width asks for [text](crate#text) for a person, a fault that
/// several ports share is told once.
fn write_objections(objections: &[Objection], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    const HEADING: &str = "this step could cut a member or client off:";
    if f.width().is_none() {
        return write!(f, "{HEADING}{}", list(objections.iter()));
    }
    let mut page = Page::new(f);
    page.say(HEADING)?;
    for alike in group_by(objections, |objection| objection.fault.to_string()) {
        match &alike[..] {
            [first, _, ..] => {
                let places = page.list(alike.iter().map(|objection| &objection.place));
                page.say(format_args!("  each of {places} {}", first.fault))?;
            }
            _ => alike
                .iter()
                .try_for_each(|only| page.say(format_args!("  {only}")))?,
        }
    }
    Ok(())
}

fn list(items: impl ExactSizeIterator<Item: Display>) -> String {
    const MOST: usize = 50;
    let rest = items.len().saturating_sub(MOST);
    let lines = items.take(MOST).map(|item| format!("\n  {item}"));
    lines
        .chain((rest > 0).then(|| format!("\n  and {rest} more")))
        .collect()
}

pub(super) fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}
