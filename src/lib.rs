//! Issue, verify and rotate the certificates of an etcd cluster.
//!
//! | To | Start with |
//! |---|---|
//! | Make one CA and its leaves | [`Keyset`], [`Request`], [`Secret`], [`rustls_0_23`] |
//! | Issue, renew, import, rotate and revoke a whole deployment's PKI | [`Spec`], [`Engine`], [`Store`] |
//! | The same with `pki.yaml`, `pki.lock` and an `out` folder | [`Project`] |
//! | The same for every `pki.yaml` below a folder | [`Fleet`] |
//! | The same in a controller | [`Checkpoint`], [`Engine::advance_rotation`] |
//! | Take a cluster over, and put files on its nodes | [`Project::adopt`], [`Engine::install`], [`Nodes`] |
//! | Issue a PKI once, for a test or a build | [`Pki`], [`PkiFolder`] |
//! | Learn what etcd will make of one identity | [`Verifier`] |
//! | The same for folders, Secrets and manifests | [`Inputs`], [`Survey`], [`Inspection`] |
//! | Ask a running member | [`Probe`] |
//! | Examine the etcd that runs on this machine | [`Doctor`] |
//!
//! ```
//! use etcd_pki::{KeyAlgorithm, Keyset, Request, Role, Secret, Verifier};
//!
//! let now = etcd_pki::parse_time("2027-01-31")?;
//! let ca = Keyset::generate("etcd-peers-ca", KeyAlgorithm::EcdsaP256, now)?;
//! let peer = ca.issue(&Request::peer("a").host("192.0.2.1".parse()?), now)?;
//! let yaml = Secret::tls("a-peer", &peer, &ca.trust_bundle())?.to_yaml();
//!
//! let report = Verifier::new(ca.trust_bundle(), now).check(&peer, Role::Peer);
//! assert!(report.is_ok());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # The model
//!
//! A **keyset** is a named CA with generations, as in kOps. One is primary and signs, and all that
//! are not distrusted form its **trust bundle**. A **leaf** is a key and a certificate with a
//! [`Role`]. A **spec** states a topology, and its [`Layout`] turns that into the keysets, leaves
//! and files that a deployment needs. A [`Plan`] gives each change with its reason, and a
//! [`Finding`] says what etcd will refuse, where, why, and what to do.
//!
//! **Every call blocks**, and one that makes RSA keys or dials a member can take seconds. In
//! asynchronous code, make it in `spawn_blocking`.
//!
//! The library never reads the clock for a verdict or a certificate: `now` is an argument. Only
//! [`Project`], [`FolderStore`], [`Inputs`], [`Survey`] and [`Doctor`] touch files, and only a
//! [`Probe`], a [`Doctor`], a store in S3 or Kubernetes, installing and deploying open a socket. No private key appears in an error or in
//! `Debug`; a method that hands one out says so. No message names a flag of the command: what can
//! be done about it is a [`Remedy`].
//!
//! # Text
//!
//! [`Report`], [`ProbeReport`], [`Inspection`], [`Plan`], [`Status`] and [`Overview`] show themselves
//! as text for a person, with the verdict on the last line. The formatter's flags choose its form, and can be
//! combined, as in `{:+#80}`:
//!
//! | Format | Text |
//! |---|---|
//! | `{}` | Each message and each row is one line, however long |
//! | `{:80}` | Fits 80 columns, except for commands to paste, which are never wrapped |
//! | `{:#}` | Shows every item and column, where copies and many alike are otherwise counted |
//! | `{:+}` | Has ANSI colour |
//!
//! The text may change in any release. Programs should use the methods or the JSON.
//!
//! # Features
//!
//! `cli`, the default, builds the `etcd-pki` command, and turns on `schemars` for it.
//!
//! | Feature | Adds |
//! |---|---|
//! | `s3` | `S3Store` |
//! | `kubernetes` | `KubernetesStore`, `deploy` on an [`Engine`] or a [`Project`], and conversions of a [`Secret`]. Also choose a version feature of k8s-openapi |
//! | `age` | The spec's `encryption`, opened by an [`AgeIdentity`] |
//! | `pkcs11` | CA keys on a PKCS#11 token |
//! | `vault` | CA keys in Vault's transit engine, and CAs that its PKI engine signs |
//! | `schemars` | `JsonSchema` for [`Spec`], and for the values that are one string, such as a [`Checkpoint`] |
//! | `full` | Every feature |

#![cfg_attr(docsrs, feature(doc_cfg))]

mod adopt;
mod doctor;
mod engine;
mod error;
mod keyset;
#[cfg(any(feature = "kubernetes", feature = "s3", feature = "vault"))]
mod network;
mod notice;
mod ops;
mod output;
mod report;
mod scan;
mod secret;
mod signer;
pub mod spec;
mod state;
mod store;
mod survey;
mod text;
mod tls;
mod value;
mod verify;
mod x509;

pub use adopt::{Derivation, ImportOptions};
pub use doctor::Doctor;
pub use engine::{Engine, Fleet, NextAction, Outcome, Project, Wait, WaitsFor};
pub use error::{ErrorKind, Objection, ObjectionKind, ProjectError, Refusal, Remedy};
pub use keyset::{CaProfile, Keyset, KeysetError, Phase, Request};
pub use notice::{Notice, NoticeKind};
#[cfg(feature = "kubernetes")]
pub use ops::DeployOptions;
pub use ops::{
    Action, ApplyOptions, InstallOptions, LeafState, Overview, Plan, ProbeReport, Progress, Reason,
    Revocation, Rotation, RotationRun, RunStep, Status, Step, Target,
};
pub use output::{Nodes, Output, Pki, PkiFolder};
pub use report::{Code, Finding, Report, Severity};
pub use scan::Inputs;
pub use secret::{Secret, SecretError};
pub use signer::{Pkcs11, Vault};
#[doc(inline)]
pub use spec::{Layout, Spec, SpecError};
pub use state::{Checkpoint, Commit, Stamp};
#[cfg(feature = "s3")]
pub use store::S3Store;
pub use store::{Access, AgeIdentity, Blob, FolderStore, MemoryStore, Store, Version};
#[cfg(feature = "kubernetes")]
pub use store::{KubernetesClient, KubernetesStore};
pub use survey::{Inspection, Survey};
pub use tls::{ClusterMember, Observation, Probe, ProbeFailure, rustls_0_23};
pub use value::{
    EtcdVersion, Host, LeafId, LeafKind, Lifetime, Name, Party, Url, ValueError, parse_time,
};
pub use verify::{RawFile, Verifier};
pub use x509::{
    Certificate, CertificateRequest, Identity, KeyAlgorithm, KeyEncoding, KeyProvider,
    NameConstraint, PrivateKey, PublicKey, Role, Serial, Signer, SubjectPart, TrustBundle,
};

/// The errors of reading one kind of value. `?` turns each into a `Box<dyn Error>`.
pub mod errors {
    pub use crate::error::ErrorDetails;
    pub use crate::scan::InputError;
    pub use crate::secret::ManifestError;
    pub use crate::store::AgeIdentityError;
    pub use crate::text::TextError;
    pub use crate::tls::TlsError;
    pub use crate::x509::{CertificateError, ContainerError, CsrError, KeyError};
}

/// What the main types are made of. A program reads these, and seldom needs to name one.
pub mod parts {
    pub use crate::engine::{Delivery, InMemory, OnDisk};
    pub use crate::keyset::{CaState, Generation};
    pub use crate::notice::Advice;
    pub use crate::ops::{
        CaStatus, ClusterResult, KeysetStatus, LeafStatus, OneStep, Undelivered, UnmanagedLeaf,
        WholeRun,
    };
    pub use crate::output::TlsFiles;
    pub use crate::report::{
        CertificateFacts, CheckedCertificate, FileNote, PeerConnection, PeerMatrix, PeerVerdict,
    };
    pub use crate::x509::{DistinguishedName, Fingerprint, UriName};
}

/// What the `etcd-pki` command needs in order to quote and lay out text as the library does. It is
/// no part of the API.
#[doc(hidden)]
pub mod terminal {
    pub use crate::text::{HIDDEN_KEY, MIN_WIDTH, hide_secrets, message, printable, variable};
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct LibraryManual;
