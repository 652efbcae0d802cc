//! Why a call failed or was refused, and what the caller can do about it.
//!
//! A message is written where its cause is found. What a program can match on is the kind, and the
//! remedies.

use std::any::Any;
use std::cmp::Ordering;
use std::error::Error;
use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::text::{Page, group_by, hide_secrets, is_near, nearest, printable};
use crate::value::{LeafId, Name, Party};

/// An [`Engine`](crate::Engine) or a [`Project`](crate::Project) could not do its job, or would not.
///
/// ```
/// use etcd_pki::{ApplyOptions, Engine, ErrorKind, MemoryStore, ProjectError, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let engine = Engine::new(&spec, MemoryStore::new())?;
///
/// // A locked run makes no CA, and the store has none yet.
/// let error = engine.apply(&ApplyOptions::default().locked(true), now).unwrap_err();
/// assert!(matches!(error, ProjectError::Refused(_)));
/// assert!(error.kind() == ErrorKind::NoCa && !error.kind().is_passing());
/// println!("{error}; try {:?}", error.remedies());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ProjectError {
    /// Going on would do harm, so nothing was changed. The command exits with 1.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The job could not be done. The command exits with 2.
    #[error(transparent)]
    Failed(ErrorDetails),
    /// A part of the job was done and stored, and the rest cannot be, as when a CA has expired.
    /// [`outcome`](Self::outcome) has that part. The command exits with 1.
    #[error(transparent)]
    Unfinished(ErrorDetails),
}

/// Why an operation would not go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// The rotation step is not known to be safe.
    #[error(fmt = write_objections)]
    Guards {
        /// Every guard that failed.
        objections: Vec<Objection>,
    },
    /// Any other cause.
    #[error(transparent)]
    Other(ErrorDetails),
}

/// The inside of a [`ProjectError`], whose methods read it.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ErrorDetails {
    kind: ErrorKind,
    message: String,
    remedies: Vec<Remedy>,
    source: Option<Box<dyn Error + Send + Sync>>,
    /// What an unfinished call did. Its type is known only to the engine, which stands on this module.
    work: Option<Box<dyn Any + Send + Sync>>,
}

/// What kind of [`ProjectError`] it is. It shows itself as its word in the command's JSON.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, strum::Display,
)]
#[strum(serialize_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// The store is behind `pki.lock` or the engine's checkpoint, or has lost a keyset.
    StoreBehind,
    /// The spec would undo edits that the store has, and that `pki.lock` has not seen.
    StaleSpec,
    /// The store belongs to a spec with another name.
    ForeignSpec,
    /// The store was migrated, and its copy is in use.
    StoreMoved,
    /// The store is a copy, and the original has changed since it was made.
    CopyBehind,
    /// The destination of a copy holds another store, or another state of this one.
    StoreExists,
    /// The store is encrypted, and the spec has no `encryption`.
    Encrypted,
    /// A store that is to be copied is not yet encrypted as its spec says.
    NotEncrypted,
    /// No identity at hand would open the store once it is encrypted as the spec says.
    LockedOut,
    /// Outputs, or files on a node, hold something that this store never wrote.
    Edited,
    /// Other tools own Secrets that were to be deployed, or another store has installed a node's files.
    Owned,
    /// The Secrets have been deployed before, and never to this cluster.
    OtherCluster,
    /// Secrets in the cluster come from a commit that the store does not have.
    NewerSecrets,
    /// Files on a node come from a commit that the store does not have.
    NewerFiles,
    /// The machine that was reached does not seem to be the member's node.
    OtherNode,
    /// A CA would have to be made, and this call makes none.
    NoCa,
    /// The key of a request was revoked, or undoing an installation would let it in again.
    RevokedKey,
    /// The key of a request is weak, or another certificate has it.
    UnfitKey,
    /// A connection that works would fail with the new outputs, or while they are rolled out.
    BreaksConnection,
    /// The rotation step cannot be taken from where the keyset stands.
    Rotation,
    /// A rollback was asked for to a phase that does not lie behind the keyset.
    NoWayBack,
    /// The short rotation cannot work for a keyset.
    NoCrossSigning,
    /// The rotation step is not known to be safe. [`Refusal::Guards`] says why.
    Guards,
    /// A rotation run cannot begin or go on safely. What it did before stands.
    NotReady,
    /// Another rotation run holds the store's lease.
    RunInProgress,
    /// A rotation run has asked for CAs' certificates, and goes on once they are imported.
    AwaitsCertificate,
    /// An import would replace a keyset's primary.
    PrimaryExists,
    /// An import found several certificates that fit a leaf equally well.
    TwoReadings,
    /// An import found no CA to take.
    NothingToImport,
    /// A keyset awaits a certificate, and what was imported does not answer its request.
    WrongAnswer,

    // Those above are refusals.
    /// Only a part of the job could be done: see [`ProjectError::Unfinished`].
    Unfinished,

    // From here on, the job could not be done.
    /// The spec is missing or not valid, or lies where it would do harm.
    Spec,
    /// The call names something that does not exist or will not do, or leaves open what it means.
    Argument,
    /// The spec or the call needs a Cargo feature that this build lacks.
    NoFeature,
    /// The call needs the keys of an encrypted store, and has no identity that opens it.
    Identity,
    /// A file or a store could not be read.
    Read,
    /// A file or a store could not be written.
    Write,
    /// A Kubernetes API server refused a request.
    Cluster,
    /// A server did not answer, or said that it cannot serve now.
    Unavailable,
    /// Other runs kept the store busy for longer than this one would wait.
    Busy,
    /// A file of the store, or `pki.lock`, is there but cannot be understood.
    Damaged,
    /// The store or `pki.lock` was written by a later release.
    NewerFormat,
    /// A key, a certificate or a Secret cannot be made.
    Issuing,
    /// The CAs among the inputs cannot be taken as they are.
    Import,
    /// A step of a rotation run failed. Running it again goes on from there.
    RunStopped,
}

impl ErrorKind {
    /// Whether the same call may succeed later with no change on the caller's side, so that it is
    /// worth trying again.
    pub fn is_passing(self) -> bool {
        matches!(
            self,
            Self::Unavailable
                | Self::Busy
                | Self::RunInProgress
                | Self::Guards
                | Self::NotReady
                | Self::RunStopped
        )
    }

    pub(crate) fn error(self, message: impl Display) -> ProjectError {
        let details = ErrorDetails {
            kind: self,
            message: hide_secrets(&message.to_string()).into_owned(),
            remedies: Vec::new(),
            source: None,
            work: None,
        };
        match self.cmp(&Self::Unfinished) {
            Ordering::Less => Refusal::Other(details).into(),
            Ordering::Equal => ProjectError::Unfinished(details),
            Ordering::Greater => ProjectError::Failed(details),
        }
    }

    /// An error of this kind for a request that failed, unless the server was only unavailable.
    pub(crate) fn of_request(self, message: impl Display, cause: io::Error) -> ProjectError {
        let kind = match cause.kind() {
            io::ErrorKind::TimedOut | io::ErrorKind::NotConnected => Self::Unavailable,
            _ => self,
        };
        kind.error(message).caused_by(cause)
    }
}

impl ProjectError {
    /// What kind of error it is.
    pub fn kind(&self) -> ErrorKind {
        self.details().map_or(ErrorKind::Guards, |own| own.kind)
    }

    /// What the caller can do about it, where that is something that this library can do.
    pub fn remedies(&self) -> Vec<Remedy> {
        match self {
            Self::Refused(Refusal::Guards { objections }) => remedies_for(objections),
            Self::Refused(Refusal::Other(details))
            | Self::Failed(details)
            | Self::Unfinished(details) => details.remedies.clone(),
        }
    }

    pub(crate) fn suggest(self, remedies: impl IntoIterator<Item = Remedy>) -> Self {
        self.amended(|details| details.remedies.extend(remedies))
    }

    pub(crate) fn caused_by(self, cause: impl Error + Send + Sync + 'static) -> Self {
        self.amended(|details| details.source = Some(Box::new(cause)))
    }

    pub(crate) fn with_work(self, work: impl Any + Send + Sync) -> Self {
        self.amended(|details| details.work = Some(Box::new(work)))
    }

    pub(crate) fn work<T: Any>(&self) -> Option<&T> {
        self.details()?.work.as_ref()?.downcast_ref()
    }

    fn details(&self) -> Option<&ErrorDetails> {
        match self {
            Self::Refused(Refusal::Guards { .. }) => None,
            Self::Refused(Refusal::Other(own)) | Self::Failed(own) | Self::Unfinished(own) => {
                Some(own)
            }
        }
    }

    fn amended(mut self, change: impl FnOnce(&mut ErrorDetails)) -> Self {
        if let Self::Refused(Refusal::Other(details))
        | Self::Failed(details)
        | Self::Unfinished(details) = &mut self
        {
            change(details);
        }
        self
    }

    /// The error's cause, if it has this type.
    pub(crate) fn cause_as<E: Error + 'static>(&self) -> Option<&E> {
        self.source()?.downcast_ref()
    }

    pub(crate) fn read(path: &Path, cause: io::Error) -> Self {
        ErrorKind::Read.of_request(format!("cannot read {}: {cause}", shown(path)), cause)
    }

    pub(crate) fn write(path: &Path, cause: io::Error) -> Self {
        let message = format!(
            "cannot write {}: {cause}; put that right and run the command again, which finishes the job",
            shown(path)
        );
        ErrorKind::Write.of_request(message, cause)
    }

    pub(crate) fn damaged(path: &Path, reason: impl Display) -> Self {
        ErrorKind::Damaged.error(format_args!(
            "{} is damaged: {}. Nothing was changed; restore it from a backup",
            shown(path),
            printable(&reason.to_string())
        ))
    }

    pub(crate) fn newer_format(path: &Path, version: u64) -> Self {
        ErrorKind::NewerFormat.error(format_args!(
            "{} has format version {version}, which is newer than this release; upgrade etcd-pki",
            shown(path)
        ))
    }

    /// The error for a call that needs a Cargo feature which this build lacks.
    pub fn no_feature(feature: &str) -> Self {
        ErrorKind::NoFeature.error(format_args!(
            "this build of etcd-pki lacks the Cargo feature `{feature}`; build it with that, or with `full`"
        ))
    }

    /// The spec has no keyset, leaf or member of this name.
    pub(crate) fn unknown(
        what: &str,
        name: &str,
        known: impl IntoIterator<Item: AsRef<str>>,
    ) -> Self {
        let nearest = nearest(name, known);
        let nearest = nearest.as_ref().map_or("", AsRef::as_ref);
        let hint = suggestion("the nearest is", name, nearest);
        ErrorKind::Argument.error(format_args!(
            "the spec has no {what} `{}`; {hint}",
            printable(name)
        ))
    }
}

/// Names `nearest` if it, or a part of it such as a client's name, is spelt much like `given`.
pub(crate) fn suggestion(words: &str, given: &str, nearest: &str) -> String {
    let mut parts = nearest.split('/').chain([nearest]);
    if parts.any(|part| is_near(given, part)) {
        format!("{words} `{nearest}`")
    } else {
        "the status lists the names".to_owned()
    }
}

/// A path for a message.
pub(crate) fn shown(path: &Path) -> String {
    printable(&path.to_string_lossy()).into_owned()
}

/// Each item on an indented line of its own. Of very many, the rest are counted.
pub(crate) fn lines(items: impl IntoIterator<Item: Display>) -> String {
    const MOST: usize = 50;
    let mut items = items.into_iter();
    let line = |item: String| format!("\n  {}", printable(&item));
    let shown = items.by_ref().take(MOST);
    let text: String = shown.map(|item| line(item.to_string())).collect();
    match items.count() {
        0 => text,
        rest => text + &line(format!("and {rest} more")),
    }
}

/// One reason why a rotation step is not known to be safe.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Objection {
    /// The guard that failed.
    pub kind: ObjectionKind,
    /// The member at fault, if it is one.
    pub member: Option<String>,
    /// The keyset, port or member that it is about.
    pub(crate) place: String,
    /// The rest of a sentence that starts with the place.
    problem: String,
    pub(crate) remedy: Option<Remedy>,
}

/// The guard behind an [`Objection`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoStaticStr, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ObjectionKind {
    /// A member has not loaded the CA that would sign.
    NotLoaded,
    /// A member serves a leaf of a CA that would not be trusted.
    OldLeaf,
    /// A port could not be seen, or what was seen there proves nothing.
    NoEvidence,
    /// The evidence lacks a port.
    EvidenceIncomplete,
    /// The evidence is too old.
    EvidenceStale,
    /// Two CAs have one subject, so no probe can tell which is loaded.
    Twin,
    /// The CA that would sign was once distrusted.
    Retired,
    /// Nobody has vouched for those whom no probe can see.
    Unconfirmed,
    /// The cluster has a member that the spec lacks.
    MemberNotInSpec,
    /// No port told which members the cluster has.
    MembershipUnseen,
}

impl ObjectionKind {
    /// An objection that has yet to be [given its place](Objection::about).
    pub(crate) fn because(self, problem: impl Into<String>) -> Objection {
        Objection {
            kind: self,
            member: None,
            place: String::new(),
            problem: problem.into(),
            remedy: None,
        }
    }
}

impl Objection {
    /// The kind's word in the command's JSON.
    pub fn code(&self) -> &'static str {
        self.kind.into()
    }

    pub(crate) fn about(mut self, place: impl ToString) -> Self {
        self.place = place.to_string();
        self
    }

    pub(crate) fn suggest(mut self, remedy: Remedy) -> Self {
        self.remedy = Some(remedy);
        self
    }
}

impl Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", printable(&self.place), self.problem)
    }
}

impl Serialize for Objection {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let message = self.to_string();
        serde_json::json!({ "code": self.kind, "member": self.member, "message": message })
            .serialize(serializer)
    }
}

/// What would answer these objections, each remedy once.
fn remedies_for(objections: &[Objection]) -> Vec<Remedy> {
    let (mut keysets, mut parties, mut members) = (Vec::new(), Vec::new(), Vec::new());
    let mut remedies = Vec::new();
    for remedy in objections.iter().filter_map(|each| each.remedy.clone()) {
        match remedy {
            Remedy::RenewCa { keysets: more } => keysets.extend(more),
            Remedy::Confirm { parties: more } => parties.extend(more),
            Remedy::SkipMembers { members: more } => members.extend(more),
            remedy => remedies.push(remedy),
        }
    }
    if !keysets.is_empty() {
        return vec![Remedy::RenewCa { keysets }];
    }
    remedies.dedup();
    members.dedup();
    remedies.extend((!parties.is_empty()).then_some(Remedy::Confirm { parties }));
    // Several members that are down point to the URLs or the network, and not to a death.
    remedies.extend((members.len() == 1).then_some(Remedy::SkipMembers { members }));
    remedies
}

/// A line for each objection. Where a width asks for [text](crate#text) for a person, a problem that
/// several ports share is told once.
fn write_objections(objections: &[Objection], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    const HEADING: &str = "this step could cut a member or client off:";
    if f.width().is_none() {
        return write!(f, "{HEADING}{}", lines(objections));
    }
    let mut page = Page::new(f);
    page.say(HEADING)?;
    for alike in group_by(objections, |objection| &objection.problem) {
        if let [only] = &alike[..] {
            page.say(format_args!("  {only}"))?;
        } else {
            let places = page.list(alike.iter().map(|objection| &objection.place));
            page.say(format_args!("  each of {places} {}", alike[0].problem))?;
        }
    }
    Ok(())
}

/// What the caller can do about an error, a notice or a finding.
///
/// Messages say the fix in plain words and name no command-line flag. A remedy is the same fix as
/// a value, for a program to act on or to put in its own terms. The `etcd-pki` command turns each
/// into a command that can be pasted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "code", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Remedy {
    /// Write a spec.
    Init,
    /// Say which layout and name a new spec has.
    NameLayout,
    /// Say which members a new spec has.
    NameMembers,
    /// Say which hosts a certificate is dialled at.
    NameHosts,
    /// Say which folder holds a copy of a node's files.
    NameRoot,
    /// Examine etcd where it runs, as a [`Doctor`](crate::Doctor) does.
    Doctor,
    /// Give the passphrase of an encrypted file.
    Passphrase,
    /// Give the passphrase for PKCS#12 outputs.
    OutputPassphrase,
    /// Give the age identity that opens an encrypted store.
    AgeIdentity,
    /// Apply the spec with [`ApplyOptions::decrypt`](crate::ApplyOptions::decrypt).
    Decrypt,
    /// Apply the spec with [`ApplyOptions::hand_over`](crate::ApplyOptions::hand_over).
    HandOver,
    /// Apply the spec with [`ApplyOptions::use_this_spec`](crate::ApplyOptions::use_this_spec).
    UseThisSpec,
    /// Apply the spec with [`ApplyOptions::use_this_store`](crate::ApplyOptions::use_this_store).
    UseThisStore,
    /// Apply the spec, install its files or take the rotation step, although it can cut someone off.
    Force,
    /// Apply the spec with [`ApplyOptions::new_ca`](crate::ApplyOptions::new_ca).
    #[non_exhaustive]
    NewCa {
        /// The keysets.
        keysets: Vec<Name>,
    },
    /// Deploy again, and add this cluster to those that the store deploys to.
    NewCluster,
    /// Deploy or install again, and replace what a later state of the store wrote.
    ReplaceNewer,
    /// Deploy or install again, and take over what other tools or stores own.
    TakeOver,
    /// Deploy again, and delete the Secrets that have left the spec.
    Prune,
    /// Probe the running members.
    Probe,
    /// Probe the running members, and keep the report as evidence for a rotation step.
    GatherEvidence,
    /// Say where the spec is.
    NameSpec,
    /// Say which keyset is meant.
    NameKeyset,
    /// Verify the outputs.
    Verify,
    /// Look at the store's status.
    Status,
    /// Look at what applying the spec would change.
    Plan,
    /// Apply the spec.
    Apply,
    /// Install the files on the nodes.
    Install,
    /// Record that the outputs were handed out in another way, as [`Engine::mark_delivered`](crate::Engine::mark_delivered) does.
    MarkDelivered,
    /// Deploy the Secrets.
    Deploy,
    /// Apply the spec, or install its files, with [`overwrite`](crate::ApplyOptions::overwrite).
    Overwrite,
    /// Apply the spec with [`ApplyOptions::drop_unlisted`](crate::ApplyOptions::drop_unlisted).
    DropUnlisted,
    /// Import the files of a cluster that already runs.
    Import,
    /// Import a keyset's CA from its certificate and key.
    #[non_exhaustive]
    ImportCa {
        /// The keyset.
        keyset: Name,
    },
    /// Stage new CAs.
    #[non_exhaustive]
    Stage {
        /// The keysets.
        keysets: Vec<Name>,
    },
    /// Stage a CA that exists already, from its certificate and key.
    #[non_exhaustive]
    StageExisting {
        /// The keyset.
        keyset: Name,
    },
    /// Promote the staged CAs.
    #[non_exhaustive]
    Promote {
        /// The keysets.
        keysets: Vec<Name>,
        /// Those whom the caller must vouch for.
        confirm: Vec<Party>,
    },
    /// Retire the old CAs.
    #[non_exhaustive]
    Retire {
        /// The keysets.
        keysets: Vec<Name>,
        /// Those whom the caller must vouch for.
        confirm: Vec<Party>,
    },
    /// End a short rotation.
    #[non_exhaustive]
    Finish {
        /// The keysets.
        keysets: Vec<Name>,
        /// Those whom the caller must vouch for.
        confirm: Vec<Party>,
    },
    /// Import the certificate that answers a keyset's request, with the CAs above it.
    AnswerRequest,
    /// Sign the primary CAs again, on their own keys and subjects.
    #[non_exhaustive]
    RenewCa {
        /// The keysets.
        keysets: Vec<Name>,
    },
    /// Renew a primary CA with a certificate that its issuer has signed again.
    #[non_exhaustive]
    RenewCaWith {
        /// The keyset.
        keyset: Name,
    },
    /// Take the same rotation step again, and vouch for those whom no probe can see.
    #[non_exhaustive]
    Confirm {
        /// Who they are.
        parties: Vec<Party>,
    },
    /// Take the same rotation step again, and waive the guards for members that are down.
    #[non_exhaustive]
    SkipMembers {
        /// Their names.
        members: Vec<String>,
    },
    /// Revoke a leaf.
    #[non_exhaustive]
    Revoke {
        /// Its id.
        leaf: LeafId,
    },
    /// Sign a request for a leaf whose key stays with its holder.
    #[non_exhaustive]
    Sign {
        /// The leaf's id.
        leaf: LeafId,
    },
}
