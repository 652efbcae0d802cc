//! A release of etcd.

use std::fmt;
use std::str::FromStr;

use super::word::{ValueError, serde_as_text};

/// A release of etcd 3, such as `3.5.16`. `3.5` stands for the newest release of that series.
///
/// The default is the newest series that this crate knows.
///
/// ```
/// use etcd_pki::{EtcdVersion, Survey};
///
/// let version: EtcdVersion = "v3.5.16".parse()?;
/// assert_eq!(version.to_string(), "3.5.16");
/// let survey = Survey::new(etcd_pki::parse_time("2027-01-31")?).etcd_version(version);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EtcdVersion {
    minor: u16,
    patch: Option<u16>,
}

impl EtcdVersion {
    /// The release in the tag of an image of etcd, such as `bitnami/etcd:3.5.16-debian-12-r2`.
    pub(crate) fn of_image(image: &str) -> Option<Self> {
        let name = image.split('@').next()?.rsplit('/').next()?;
        let (name, tag) = name.split_once(':')?;
        // etcd-manager, operators and backup tools have versions of their own.
        let is_etcd = name.ends_with("etcd") || name.starts_with("etcd-a");
        is_etcd.then(|| tag.parse().ok())?
    }

    /// Whether it is older than `3.minor.patch`.
    pub(crate) fn is_before(self, minor: u16, patch: u16) -> bool {
        (self.minor, self.patch.unwrap_or(u16::MAX)) < (minor, patch)
    }

    /// Whether it is this release, or a later one.
    pub(crate) fn includes(self, other: Self) -> bool {
        !self.is_before(other.minor, other.patch.unwrap_or(0))
    }

    /// The first release of the series `3.minor`.
    pub(crate) const fn first_of(minor: u16) -> Self {
        Self {
            minor,
            patch: Some(0),
        }
    }

    /// Whether it has a change that came in `3.4.in_3_4` and in `3.5.in_3_5`.
    pub(crate) fn has_backport(self, in_3_4: u16, in_3_5: u16) -> bool {
        !self.is_before(5, in_3_5) || (self.minor == 4 && !self.is_before(4, in_3_4))
    }
}

impl Default for EtcdVersion {
    fn default() -> Self {
        Self {
            minor: 7,
            patch: None,
        }
    }
}

impl FromStr for EtcdVersion {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let release = text.trim().trim_start_matches(['v', 'V']);
        let release = release.split(['-', '+', '_']).next().unwrap_or(release);
        let numbers: Result<Vec<u16>, _> = release.split('.').map(str::parse).collect();
        let (minor, patch) = match numbers.as_deref() {
            Ok(&[3, minor]) => (minor, None),
            Ok(&[3, minor, patch]) => (minor, Some(patch)),
            _ => {
                let reason = "write a release of etcd 3, such as 3.5 or 3.5.16";
                return Err(ValueError::new("etcd version", text, reason));
            }
        };
        Ok(Self { minor, patch })
    }
}

impl fmt::Display for EtcdVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "3.{}", self.minor)?;
        self.patch.map_or(Ok(()), |patch| write!(f, ".{patch}"))
    }
}

serde_as_text!(EtcdVersion);
