use serde::{Deserialize, Serialize};

use super::leaf_id::LeafId;
use super::name::Name;
use super::party::Party;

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
    /// Deploy again, and add this cluster to those that the store deploys to.
    NewCluster,
    /// Deploy again, and replace the Secrets that a later state of the store wrote.
    ReplaceNewer,
    /// Deploy again, and take over the Secrets that other tools own.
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
    /// Apply the spec with [`ApplyOptions::overwrite`](crate::ApplyOptions::overwrite).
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
