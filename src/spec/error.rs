//! Why a spec is not valid.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::secret::checks::SecretError;
use crate::text::TextError;
use crate::text::yaml::Line;
use crate::value::ValueError;

/// A spec is not valid, or cannot be made from the given manifests.
///
/// The message is complete. Where another error is the cause, [`source`](Error::source) gives it.
///
/// ```
/// use std::error::Error;
/// use etcd_pki::{Remedy, Spec, ValueError};
///
/// let error = Spec::parse("version: 1\nlayout: etcd\nname: demo").unwrap_err();
/// assert_eq!(error.remedies(), [Remedy::NameMembers]);
///
/// let error = Spec::parse("version: 1\nlayout: etcd\nname: a/b").unwrap_err();
/// assert_eq!(error.line(), Some(3));
/// assert!(error.source().is_some_and(|cause| cause.is::<ValueError>()));
/// ```
#[derive(Clone, Debug)]
pub struct SpecError {
    pub(crate) line: Option<usize>,
    pub(crate) reason: String,
    remedy: Option<Remedy>,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl SpecError {
    pub(crate) fn new(reason: impl ToString) -> Self {
        Self {
            line: None,
            reason: reason.to_string(),
            remedy: None,
            source: None,
        }
    }

    /// Blames this line, unless the error has one.
    pub(crate) fn at(mut self, line: Line) -> Self {
        self.line = self.line.or(line.0);
        self
    }

    pub(crate) fn suggest(mut self, remedy: Remedy) -> Self {
        self.remedy = Some(remedy);
        self
    }

    /// The error `cause`, in the file, the leaf or the keyset that `place` names.
    pub(crate) fn within(
        place: impl fmt::Display,
        cause: impl Error + Send + Sync + 'static,
    ) -> Self {
        Self::new(format!("{place}: {cause}")).caused_by(cause)
    }

    fn caused_by(mut self, cause: impl Error + Send + Sync + 'static) -> Self {
        self.source = Some(Arc::new(cause));
        self
    }

    /// The line at fault, counted from 1, if the spec was parsed and one line is.
    pub fn line(&self) -> Option<usize> {
        self.line
    }

    /// What the caller can do, other than correct the line at fault.
    pub fn remedies(&self) -> Vec<Remedy> {
        Vec::from_iter(self.remedy.clone())
    }
}

impl From<TextError> for SpecError {
    fn from(cause: TextError) -> Self {
        let error = Self::new(&cause.reason).at(Line(cause.line));
        if cause.is_of_value {
            error.caused_by(ValueError(cause.reason))
        } else {
            error.caused_by(cause)
        }
    }
}

impl From<ValueError> for SpecError {
    fn from(cause: ValueError) -> Self {
        Self::new(&cause).caused_by(cause)
    }
}

impl From<SecretError> for SpecError {
    fn from(cause: SecretError) -> Self {
        Self::new(&cause).caused_by(cause)
    }
}

impl From<SpecError> for ProjectError {
    fn from(cause: SpecError) -> Self {
        ErrorKind::Spec
            .error(&cause)
            .suggest(cause.remedies())
            .caused_by(cause)
    }
}

impl PartialEq for SpecError {
    fn eq(&self, other: &Self) -> bool {
        (self.line, &self.reason) == (other.line, &other.reason)
    }
}

impl Eq for SpecError {}

impl fmt::Display for SpecError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TextError::new(self.line, &self.reason).fmt(f)
    }
}

impl Error for SpecError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}
