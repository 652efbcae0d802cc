use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use data_encoding::BASE64;
use serde::Deserialize;
use zeroize::Zeroizing;

use super::blobs::malformed;
use super::interface::{Blob, Store, Version};
use crate::error::ProjectError;
use crate::text::Wiped;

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
    blobs: Arc<Mutex<BTreeMap<String, Held>>>,
}

struct Held {
    bytes: Wiped,
    writes: u64,
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// Everything in the store, private keys included, as JSON. Equal stores give equal bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut json = format!("{{\"version\":{FORMAT_VERSION},\"blobs\":{{");
        for (position, (name, held)) in self.blobs().iter().enumerate() {
            let comma = if position == 0 { "" } else { "," };
            json += &format!("{comma}{}:\"", serde_json::Value::from(name.as_str()));
            BASE64.encode_append(&held.bytes, &mut json);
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
            store.blobs().insert(
                name,
                Held {
                    bytes: Wiped::new(bytes),
                    writes: 0,
                },
            );
        }
        Ok(store)
    }

    fn blobs(&self) -> MutexGuard<'_, BTreeMap<String, Held>> {
        // The map is whole between any two calls, so a panic elsewhere does not spoil it.
        self.blobs.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store for MemoryStore {
    fn read(&self, name: &str) -> io::Result<Option<Blob>> {
        Ok(self
            .blobs()
            .get(name)
            .map(|held| Blob::new(held.bytes.to_vec(), Version::new(held.writes))))
    }

    fn write(
        &self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>> {
        let mut blobs = self.blobs();
        let writes = blobs.get(name).map(|held| held.writes);
        if writes.map(Version::new).as_ref() != expected {
            return Ok(None);
        }
        let writes = writes.map_or(0, |writes| writes + 1);
        blobs.insert(
            name.to_owned(),
            Held {
                bytes: Wiped::new(bytes.to_vec()),
                writes,
            },
        );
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
