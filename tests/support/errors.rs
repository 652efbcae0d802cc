//! Checks of the library's errors.

use std::fmt::Debug;

use etcd_pki::{ErrorKind, ProjectError};

/// Asserts that a call failed with this kind of error, and that the message has these words.
#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T, ProjectError>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(
        error.to_string().contains(words),
        "no {words:?} in: {error}"
    );
}
