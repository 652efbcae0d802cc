//! The CAs that a keyset trusts beside its own, from `alsoTrust`.

use std::path::Path;

use crate::error::{ErrorKind, ProjectError, shown};
use crate::layout::Wanted;
use crate::x509::Certificate;

/// Refuses a spec whose `alsoTrust` files nobody has read.
pub(crate) fn require_anchors(wanted: &Wanted) -> Result<(), ProjectError> {
    let mut keysets = wanted.keysets.iter();
    match keysets.find(|keyset| !keyset.also_trust.is_empty()) {
        Some(keyset) => Err(ErrorKind::Spec.error(format_args!("keyset {} has `alsoTrust` files, which only a Project reads; open the spec as one, or give their CAs to Engine::also_trust", keyset.name))),
        None => Ok(()),
    }
}

/// Checks that CAs from `source` can go into a trust bundle.
pub(crate) fn check_anchors(source: &Path, cas: &[Certificate]) -> Result<(), ProjectError> {
    match cas.iter().find_map(Certificate::defect) {
        Some(defect) => Err(ErrorKind::Spec.error(format_args!(
            "{} (alsoTrust): etcd would not start with it: {defect}; leave it out",
            shown(source)
        ))),
        None => Ok(()),
    }
}
