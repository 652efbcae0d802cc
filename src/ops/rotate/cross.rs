//! Where the short rotation cannot work.

use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::keyset::{Keyset, KeysetError, check_parent};
use crate::layout::KeysetRef;
use crate::ops::context::Context;
use crate::ops::parents;

/// Checks that the primary can vouch for a new CA and its leaves.
pub(super) fn check(
    cx: &Context<'_>,
    keyset: KeysetRef,
    stored: &Keyset,
) -> Result<(), ProjectError> {
    let name = &cx.wanted[keyset].name;
    let refuse = |reason: String| {
        let message = format!("{name} cannot be cross-signed: {reason}. Take the long rotation");
        let keysets = vec![name.clone()];
        ErrorKind::NoCrossSigning
            .error(message)
            .suggest([Remedy::Stage { keysets }])
    };
    if let Some(reason) = cx.spec.profile().why_no_cross_signing {
        return Err(refuse(reason.to_owned()));
    }
    let old = stored.ca().map_err(|cause| refuse(cause.to_string()))?;
    check_parent(old, stored.primary().key(), cx.now).map_err(|cause| match cause {
        KeysetError::NoKey => refuse(format!("the key of {} is lost", old.subject())),
        KeysetError::PathLength { .. } => refuse(cause.to_string()),
        cause => ProjectError::rotating(name, cause),
    })?;
    parents::check_leaves_under(cx, keyset, old).map_err(|cause| refuse(cause.to_string()))
}
