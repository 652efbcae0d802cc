//! What a store must do, and one that does it in memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use data_encoding::BASE64;
use serde::Deserialize;
use zeroize::Zeroizing;

use super::blobs::malformed;
use crate::error::ProjectError;
use crate::text::Wiped;

/// Keeps named blobs of bytes, and writes one only if it is as the writer last saw it.
///
/// That is all that an [`Engine`](crate::Engine) needs to keep a PKI whole through crashes and
/// races. It never needs two writes to land together, and starts again when it loses a race.
///
/// Names are relative paths with `/` between their parts, such as `etcd-pki/state.json`. The blobs
/// hold private keys.
///
/// ```
/// use std::collections::HashMap;
/// use std::io;
/// use std::sync::Mutex;
///
/// use etcd_pki::{Blob, Store, Version};
///
/// #[derive(Default)]
/// struct Table(Mutex<HashMap<String, (Vec<u8>, u64)>>);
///
/// impl Store for Table {
///     fn read(&self, name: &str) -> io::Result<Option<Blob>> {
///         let rows = self.0.lock().unwrap();
///         Ok(rows.get(name).map(|(bytes, count)| Blob::new(bytes.clone(), Version::new(count))))
///     }
///
///     fn write(&self, name: &str, bytes: &[u8], expected: Option<&Version>) -> io::Result<Option<Version>> {
///         let mut rows = self.0.lock().unwrap();
///         let count = rows.get(name).map(|(_, count)| *count);
///         if count.map(Version::new).as_ref() != expected {
///             return Ok(None);
///         }
///         let count = count.unwrap_or(0) + 1;
///         rows.insert(name.to_owned(), (bytes.to_vec(), count));
///         Ok(Some(Version::new(count)))
///     }
/// }
/// ```
pub trait Store: Send + Sync {
    /// The blob of this name, or `None` if there surely is none.
    ///
    /// If you cannot tell, as in an outage or after a refusal, return an error. `None` leads to new
    /// CAs being made.
    fn read(&self, name: &str) -> io::Result<Option<Blob>>;

    /// Replaces a blob whole, if its version is `expected`. For `None`, the blob must not exist.
    ///
    /// Returns the new version once the write is durable, or `None` if the blob was not as
    /// expected. It is no fault to say `None` of a write that did land.
    fn write(
        &self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>>;

    /// The name of every blob, in any order.
    ///
    /// By default it fails with [`Unsupported`](io::ErrorKind::Unsupported). Such a store cannot be
    /// [migrated](crate::Engine::migrate) from, and a change of its encryption does not reach its
    /// saved copies or the keysets that have left the spec.
    fn list(&self) -> io::Result<Vec<String>> {
        let message = "this kind of store cannot list what it holds";
        Err(io::Error::new(io::ErrorKind::Unsupported, message))
    }

    /// Where a blob is, for messages. The empty name stands for the store itself.
    fn location(&self, name: &str) -> PathBuf {
        PathBuf::from(if name.is_empty() { "the store" } else { name })
    }

    /// Keeps other runs out until the value returned is dropped. If one has the lock now, fail with
    /// [`WouldBlock`](io::ErrorKind::WouldBlock), and the engine will try again.
    ///
    /// Conditional writes make a lock needless, so by default there is none.
    fn try_lock(&self, access: Access) -> io::Result<Box<dyn Send>> {
        let _ = access;
        Ok(Box::new(()))
    }
}

impl<S: Store + ?Sized> Store for Arc<S> {
    fn read(&self, name: &str) -> io::Result<Option<Blob>> {
        (**self).read(name)
    }

    fn write(
        &self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>> {
        (**self).write(name, bytes, expected)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        (**self).list()
    }

    fn location(&self, name: &str) -> PathBuf {
        (**self).location(name)
    }

    fn try_lock(&self, access: Access) -> io::Result<Box<dyn Send>> {
        (**self).try_lock(access)
    }
}

/// What a run does with a [`Store`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It only reads, so it may share the store with other readers.
    Read,
    /// It may write.
    Write,
}

/// Bytes from a [`Store`], with their version. They are wiped when dropped, and `Debug` hides them.
pub struct Blob {
    pub(super) bytes: Wiped,
    pub(super) version: Version,
    /// Whether others than its owner can read it. Writing it again mends that.
    pub(super) is_exposed: bool,
}

impl Blob {
    /// What a store has read.
    pub fn new(bytes: Vec<u8>, version: Version) -> Self {
        Self {
            bytes: Wiped::new(bytes),
            version,
            is_exposed: false,
        }
    }

    /// The bytes, which may hold private keys.
    pub fn expose_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The version to expect when writing over it.
    pub fn version(&self) -> &Version {
        &self.version
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blob")
            .field("version", &self.version)
            .finish_non_exhaustive()
    }
}

/// A token that differs whenever a blob's bytes do: an ETag, a resource version or a counter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Version(String);

impl Version {
    /// Only the store that makes a token needs to understand it.
    pub fn new(token: impl ToString) -> Self {
        Self(token.to_string())
    }

    /// The token.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

const FORMAT_VERSION: u64 = 1;

/// A [`Store`] in memory, which can be turned into bytes and back.
///
/// A clone is another handle to the same blobs, so keep one when you give the store to an engine.
///
/// ```
/// use etcd_pki::{ApplyOptions, Engine, MemoryStore, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let store = MemoryStore::new();
/// Engine::new(&spec, store.clone())?.apply(&ApplyOptions::default(), now)?;
/// let kept = store.to_bytes();
///
/// let later = Engine::new(&spec, MemoryStore::from_bytes(&kept)?)?;
/// assert!(later.apply(&ApplyOptions::default(), now)?.plan().steps().is_empty());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct MemoryStore {
    /// Each blob, with how often it has been replaced.
    blobs: Arc<Mutex<BTreeMap<String, (Wiped, u64)>>>,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// Everything in the store, private keys included, as JSON. Equal stores give equal bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut json = format!("{{\"version\":{FORMAT_VERSION},\"blobs\":{{");
        for (position, (name, (bytes, _))) in self.blobs().iter().enumerate() {
            let comma = if position == 0 { "" } else { "," };
            json += &format!("{comma}{}:\"", serde_json::Value::from(name.as_str()));
            BASE64.encode_append(bytes, &mut json);
            json.push('"');
        }
        (json + "}}").into_bytes()
    }

    /// Reads back what [`to_bytes`](Self::to_bytes) gave.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ProjectError> {
        #[derive(Deserialize)]
        struct Head {
            version: u64,
        }

        #[derive(Deserialize)]
        struct Body {
            blobs: BTreeMap<String, Zeroizing<String>>,
        }

        let path = Path::new("the store");
        let Head { version } = serde_json::from_slice(bytes).map_err(malformed(path))?;
        if version > FORMAT_VERSION {
            return Err(ProjectError::newer_format(path, version));
        }
        let Body { blobs } = serde_json::from_slice(bytes).map_err(malformed(path))?;
        let store = Self::new();
        for (name, text) in blobs {
            let bytes = BASE64.decode(text.as_bytes());
            let bytes =
                bytes.map_err(|_| ProjectError::damaged(path, format!("{name} is not base64")))?;
            store.blobs().insert(name, (Wiped::new(bytes), 0));
        }
        Ok(store)
    }

    fn blobs(&self) -> MutexGuard<'_, BTreeMap<String, (Wiped, u64)>> {
        // The map is whole between any two calls, so a panic elsewhere does not spoil it.
        self.blobs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store for MemoryStore {
    fn read(&self, name: &str) -> io::Result<Option<Blob>> {
        let blob = |(bytes, writes): &(Wiped, u64)| Blob::new(bytes.to_vec(), Version::new(writes));
        Ok(self.blobs().get(name).map(blob))
    }

    fn write(
        &self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>> {
        let mut blobs = self.blobs();
        let writes = blobs.get(name).map(|(_, writes)| *writes);
        if writes.map(Version::new).as_ref() != expected {
            return Ok(None);
        }
        let writes = writes.map_or(0, |writes| writes + 1);
        blobs.insert(name.to_owned(), (Wiped::new(bytes.to_vec()), writes));
        Ok(Some(Version::new(writes)))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.blobs().keys().cloned().collect())
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore")
            .field("names", &self.blobs().keys())
            .finish()
    }
}
