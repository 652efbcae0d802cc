//! What a user should know beside the steps of a plan, and what to do next.

use std::fmt;

use serde::{Serialize, Serializer};
use strum::IntoStaticStr;

use crate::error::Remedy;
use crate::text::{Page, printable};

/// Something that the user should know about a [`Plan`](crate::Plan) or a derived spec.
///
/// What to do about a CA is not said here but once, in the plan's next steps, so that no two notices
/// give different advice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Notice {
    /// What kind of notice it is.
    #[serde(rename = "code")]
    pub kind: NoticeKind,
    /// Its text, and what to do about it.
    #[serde(rename = "message")]
    pub advice: Advice,
    /// Whether a leaf or a CRL needs signing, and its CA cannot do that.
    #[serde(skip)]
    pub(crate) leaves_work_undone: bool,
}

impl Notice {
    pub(crate) fn new(kind: NoticeKind, text: impl Into<String>) -> Self {
        Self {
            kind,
            advice: Advice::new(text, None),
            leaves_work_undone: matches!(kind, NoticeKind::Stalled | NoticeKind::Postponed),
        }
    }

    /// The kind's word in the command's JSON.
    pub fn code(&self) -> &'static str {
        self.kind.into()
    }

    /// Whether it says why an operation fell short.
    pub(crate) fn is_shortfall(&self) -> bool {
        use NoticeKind::{CrlUndelivered, LeftEdited, NoCrl, NodeFailed, NotIssued};
        self.leaves_work_undone
            || [CrlUndelivered, LeftEdited, NoCrl, NodeFailed, NotIssued].contains(&self.kind)
    }

    pub(crate) fn suggest(&mut self, remedy: impl Into<Option<Remedy>>) {
        self.advice.remedy = remedy.into();
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.advice.fmt(f)
    }
}

/// What a [`Notice`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr, Serialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum NoticeKind {
    /// No running cluster trusts a CA that was just made.
    NewCa,
    /// A CA is near its end, so a rotation is due.
    CaDue,
    /// Leaves end early, with their CA.
    Shortened,
    /// Leaves are due, and their CA ends so soon that a renewal would gain no time.
    Stalled,
    /// Leaves cannot be issued until their CA can sign.
    Postponed,
    /// A leaf has left the spec, and its certificate still works.
    StillValid,
    /// A leaf whose holder keeps its key needs a new request.
    AwaitsCsr,
    /// A keyset has no leaves until its CA's certificate is imported.
    AwaitsCa,
    /// A leaf has names, or a trust bundle has CAs, that the spec lacks and that are kept.
    Unlisted,
    /// The clock is far behind that of earlier runs.
    ClockBehind,
    /// The store is ahead of `pki.lock`, which a locked run leaves alone.
    LockLeft,
    /// The spec is out of date, though this run undoes nothing.
    StaleSpec,
    /// The spec has a new name, and the CAs of the old one.
    Renamed,
    /// The store is a copy, and its original could not be told.
    OriginalUnreached,
    /// Whoever could read the keys before still can in old copies.
    OldCopies,
    /// The identity of this run no longer opens the store.
    IdentityLockedOut,
    /// Keysets that the spec has never named are left as they are.
    NotEncrypted,
    /// Leaves could not be deployed, since they are not issued yet.
    NotIssued,
    /// A node could not be reached, or its files could not be written.
    NodeFailed,
    /// Files are for a machine that is no member's, so the spec does not say how to reach it.
    NotInstalled,
    /// The store could not record what was delivered.
    NotRecorded,
    /// Secrets that have left the spec are still in the cluster.
    NotPruned,
    /// A Secret belongs to an operator, and must be patched.
    NotPatched,
    /// Outputs hold someone else's work, and were left alone.
    LeftEdited,
    /// A keyset has no key to sign a CRL with.
    NoCrl,
    /// A keyset has no CRL, since no store records its revocations.
    CrlUnknown,
    /// No output brings a member the CRL.
    CrlUndelivered,
    /// Connections will fail, as the call asked for.
    CutsOff,
    /// What a revocation does not do.
    RevocationLimits,
    /// A guard was overridden.
    Forced,
    /// A member was not checked.
    SkippedMember,
    /// A keyset did not take the rotation step.
    Unmoved,
    /// A keyset has a signer, and its CA's key is still in the store.
    KeyStillInStore,
    /// A certificate or a key was passed over.
    NotImported,
    /// Imported leaves have several CAs.
    MidRotation,
    /// No CA was imported for a keyset.
    NoCaYet,
    /// A CA was imported without its key.
    NoCaKey,
    /// An intermediate CA was imported without its issuer.
    NoIssuer,
    /// A CA also signs for something other than etcd.
    SharedCa,
    /// A leaf was imported from a certificate that another member has too.
    SharedKey,
    /// In the imported copy of a keyset, a newer CA signs than in the store.
    PromotedElsewhere,
    /// kOps would replace a CA's certificate.
    KopsWillReissue,
    /// The `alsoTrust` CAs never reach the nodes.
    AlsoTrustUnused,
    /// The deployment's operator undoes a setting.
    OperatorOverwrites,
    /// The installer may replace the outputs.
    InstallerReissues,
    /// A leaf is its own CA.
    SelfSigned,
    /// etcd would refuse some of the files that were adopted.
    AlreadyFaulty,
    /// Only one member was found.
    OneMember,
    /// The settings of some members were not found.
    UnseenMembers,
    /// A spec was derived from certificates alone.
    Inferred,
    /// Some inputs could not be read.
    Unreadable,
    /// A derived spec leaves a certificate out.
    LeftOut,
    /// No output replaces a file that a program reads.
    NotWritten,
    /// A Secret has entries that the outputs lack.
    OtherKeys,
    /// The manifests name no namespace.
    NoNamespace,
    /// Programs run as a user who could not read a new key.
    RunsAs,
    /// The members' names cannot be derived.
    MemberNamesUnknown,
    /// A member has no address at which to probe it.
    NoAddress,
}

/// One thing to do next. It shows itself, and serializes, as one line of text.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Advice {
    /// What to do, in words. It is empty if the command says it all.
    pub text: String,
    /// The same as a value, if it is something that this library can do.
    pub remedy: Option<Remedy>,
    /// A command to paste: that of another program, such as kOps, or your own words for the remedy.
    pub command: Option<String>,
}

impl Advice {
    pub(crate) fn new(text: impl Into<String>, remedy: Option<Remedy>) -> Self {
        Self {
            text: text.into(),
            remedy,
            command: None,
        }
    }

    /// A shell command of another program, which works as it stands.
    pub(crate) fn run(command: String) -> Self {
        Self {
            command: Some(command),
            ..Self::new("", None)
        }
    }

    pub(crate) fn add_command(&mut self, command_for: impl Fn(&Remedy) -> String) {
        if let Some(remedy) = &self.remedy {
            self.command = Some(command_for(remedy));
        }
    }

    pub(crate) fn write(&self, page: &mut Page<'_, '_>, label: &str) -> fmt::Result {
        match (self.text.as_str(), self.command.as_deref()) {
            ("", Some(command)) if page.width().is_none() => {
                page.say(format_args!("{label}: {command}"))
            }
            ("", command) => page.advise(format_args!("{label}: run"), command),
            (text, command) => page.advise(format_args!("{label}: {text}"), command),
        }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (
            printable(&self.text),
            self.command.as_deref().map(printable),
        ) {
            (text, None) => write!(f, "{text}"),
            (text, Some(command)) if text.is_empty() => write!(f, "{command}"),
            (text, Some(command)) => write!(f, "{text}: `{command}`"),
        }
    }
}

impl Serialize for Advice {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
