//! What a user must know about the derived `outputs`.

use crate::notice::{Notice, NoticeKind};

/// The ways in which the outputs may differ from what is deployed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Remark {
    NotWritten,
    OtherCas,
    OtherKeys,
    NoNamespace,
    RunsAs,
}

impl Remark {
    pub(super) fn notice(self, subjects: &str) -> Notice {
        let (code, message) = match self {
            Self::NotWritten => (
                NoticeKind::NotWritten,
                format!(
                    "no output replaces {subjects}: the place is unknown or is neither a node nor a Secret, or the CA is not one of the spec's. Add an entry under `outputs` where you need one"
                ),
            ),
            Self::OtherCas => (
                NoticeKind::OtherCas,
                format!(
                    "the trust bundles will have only the CAs that sign the spec's leaves, and so not {subjects}. If etcd must go on trusting it, list it under the keyset's `alsoTrust`"
                ),
            ),
            Self::OtherKeys => (
                NoticeKind::OtherKeys,
                format!(
                    "the outputs have only etcd's keys of {subjects}. Deploy them with `kubectl apply --server-side --force-conflicts`, which keeps the other keys, and never with `kubectl replace`"
                ),
            ),
            Self::NoNamespace => (
                NoticeKind::NoNamespace,
                format!(
                    "the manifests do not say which namespace has {subjects}; set `namespace` in the spec"
                ),
            ),
            Self::RunsAs => (
                NoticeKind::RunsAs,
                format!(
                    "a new key can be read by its owner alone, and programs here run as {subjects}. Give the keys an `owner` or a `mode` under `outputs`, or set those when you deploy"
                ),
            ),
        };
        Notice::new(code, message)
    }
}
