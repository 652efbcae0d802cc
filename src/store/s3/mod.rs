//! A store in an S3 bucket.

mod client;
mod settings;

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fmt};

use http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::interface::{Blob, Store, Version};
use crate::network::invalid;
use crate::spec::StoreAddress;
use client::{Answer, Client, element};
use settings::{ENCRYPTION_HEADER, Settings};

/// An object that holds nothing. Writes to it show what the server does, before any that matters.
const TEST_OBJECT: &str = "etcd-pki/write-test";

/// The ETag of no object.
const OTHER_TAG: &str = "00000000000000000000000000000000";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');

/// A [`Store`] under a prefix in an S3 bucket. It needs the Cargo feature `s3`.
///
/// Each blob is one object. A server that ignores conditional writes is refused. The objects are named
/// as kOps names its own, so the prefix may be a kOps cluster's `pki`. `docs/stores.md` lists the
/// variables that give the endpoint and the credentials.
///
/// Calls block, for 20 seconds a request at most. They may be made from inside a tokio runtime.
///
/// ```no_run
/// use etcd_pki::{ApplyOptions, Engine, S3Store, Spec};
///
/// let spec = Spec::parse(std::fs::read("pki.yaml")?)?;
/// let engine = Engine::new(&spec, S3Store::from_env("s3://team-pki/etcd")?)?;
/// engine.apply(&ApplyOptions::default(), time::OffsetDateTime::now_utc())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct S3Store {
    bucket: String,
    /// Empty, or with a slash at its end.
    prefix: String,
    settings: Settings,
    client: Client,
    /// The headers of every write, which the first one chooses.
    write_headers: OnceLock<HeaderMap>,
    /// Whether the server has refused an ETag in its quotes, as Ceph does.
    needs_bare_tags: AtomicBool,
}

impl S3Store {
    /// The store at `s3://BUCKET/PREFIX`, by the process's environment. Nothing is dialled yet.
    pub fn from_env(url: &str) -> io::Result<Self> {
        let variables = env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self::from_variables(url, variables)
    }

    /// The same, with `variables` in place of the environment.
    pub fn from_variables(
        url: &str,
        variables: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> io::Result<Self> {
        let (bucket, prefix) = match url.parse() {
            Ok(StoreAddress::S3 { bucket, prefix }) if prefix.is_empty() => (bucket, prefix),
            Ok(StoreAddress::S3 { bucket, prefix }) => (bucket, prefix + "/"),
            Ok(_) => return Err(invalid("expected `s3://BUCKET/PREFIX`")),
            Err(fault) => return Err(invalid(fault.to_string())),
        };
        let variables = variables.into_iter();
        let settings = Settings::new(variables.map(|(k, v)| (k.into(), v.into())))?;
        Ok(Self {
            client: Client::new(&bucket, &settings)?,
            bucket,
            prefix,
            settings,
            write_headers: OnceLock::new(),
            needs_bare_tags: AtomicBool::new(false),
        })
    }

    fn path(&self, name: &str) -> io::Result<String> {
        if !is_blob_name(name) {
            return Err(invalid(format!("{name:?} cannot be the name of an object")));
        }
        let key = format!("{}{name}", self.prefix);
        Ok(format!("/{}", utf8_percent_encode(&key, ESCAPED_IN_PATH)))
    }

    /// `None` if there is no such object.
    fn get(&self, name: &str) -> io::Result<Option<Answer>> {
        let answer = self.client.get(&self.path(name)?)?;
        // A missing bucket is a 404 too, as is any path on a server that is not S3.
        if is_missing(&answer) {
            return Ok(None);
        }
        self.client.successful(answer).map(Some)
    }

    fn put(&self, name: &str, bytes: &[u8], headers: HeaderMap) -> io::Result<Answer> {
        self.client
            .send(Method::PUT, &self.path(name)?, headers, bytes)
    }

    /// Writes if the object has this ETag or, for `None`, if it does not exist.
    fn put_if(
        &self,
        name: &str,
        bytes: &[u8],
        headers: &HeaderMap,
        tag: Option<&str>,
    ) -> io::Result<Answer> {
        let (condition, value) = tag.map_or((IF_NONE_MATCH, "*"), |tag| (IF_MATCH, tag));
        let mut headers = headers.clone();
        headers.insert(condition, value.parse().map_err(io::Error::other)?);
        self.put(name, bytes, headers)
    }

    /// The version that a conditional write made, or `None` if its condition did not hold.
    fn written(&self, answer: Answer) -> io::Result<Option<Version>> {
        match answer.status() {
            StatusCode::PRECONDITION_FAILED | StatusCode::CONFLICT | StatusCode::NOT_MODIFIED => {
                Ok(None)
            }
            _ if is_missing(&answer) => Ok(None),
            _ => version(&self.client.successful(answer)?).map(Some),
        }
    }

    /// The first call finds out which encryption to ask for, and checks that the server honours
    /// conditions.
    fn write_headers(&self) -> io::Result<&HeaderMap> {
        if let Some(headers) = self.write_headers.get() {
            return Ok(headers);
        }
        let mut headers = self.settings.write_headers.clone();
        if self.should_ask_for_encryption()? {
            let mut encrypting = headers.clone();
            encrypting.insert(ENCRYPTION_HEADER, HeaderValue::from_static("AES256"));
            let answer = self.put(TEST_OBJECT, b"", encrypting.clone())?;
            // MinIO without a key service cannot encrypt. A server that has done so before has only
            // a fault.
            if !is_unsupported(&answer) || self.is_test_object_encrypted()? {
                self.client.successful(answer)?;
                headers = encrypting;
            }
        }

        // This write makes the object if it is not there yet.
        if self
            .written(self.put_if(TEST_OBJECT, b"", &headers, None)?)?
            .is_some()
        {
            self.check_refuses(&headers, None)?;
        }
        self.check_refuses(&headers, Some(&format!("\"{OTHER_TAG}\"")))?;
        Ok(self.write_headers.get_or_init(|| headers))
    }

    /// Checks that a write to the test object fails under a condition that does not hold.
    fn check_refuses(&self, headers: &HeaderMap, tag: Option<&str>) -> io::Result<()> {
        match self.written(self.put_if(TEST_OBJECT, b"", headers, tag)?)? {
            None => Ok(()),
            Some(_) => Err(io::Error::other(format!(
                "{} ignores If-Match or If-None-Match, so two runs could overwrite each other's work; upgrade it, or use another store",
                self.settings.endpoint
            ))),
        }
    }

    /// kOps asks for AES256 unless the bucket has a default, which may be stronger. On AWS, every
    /// bucket has one.
    fn should_ask_for_encryption(&self) -> io::Result<bool> {
        let plain = &self.settings.write_headers;
        if self.settings.is_aws || plain.contains_key(ENCRYPTION_HEADER) {
            return Ok(false);
        }
        match self.client.get("?encryption")?.status() {
            StatusCode::OK => Ok(false),
            StatusCode::NOT_FOUND | StatusCode::NOT_IMPLEMENTED => Ok(true),
            // Whoever may not read the default can still see what it does to an object.
            _ => match self
                .client
                .successful(self.put(TEST_OBJECT, b"", plain.clone())?)
            {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(true),
                written => Ok(!written.and_then(|_| self.is_test_object_encrypted())?),
            },
        }
    }

    fn is_test_object_encrypted(&self) -> io::Result<bool> {
        let object = self.get(TEST_OBJECT)?;
        Ok(object.is_some_and(|object| object.headers().contains_key(ENCRYPTION_HEADER)))
    }
}

impl Store for S3Store {
    fn read(&self, name: &str) -> io::Result<Option<Blob>> {
        let Some(mut object) = self.get(name)? else {
            return Ok(None);
        };
        let version = version(&object)?;
        Ok(Some(Blob::new(std::mem::take(object.body_mut()), version)))
    }

    fn write(
        &self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>> {
        let headers = self.write_headers()?;
        let is_bare = self.needs_bare_tags.load(Ordering::Relaxed);
        let mut tag = expected.map(Version::as_str);
        if is_bare {
            tag = tag.map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        }
        let answer = self.put_if(name, bytes, headers, tag)?;

        // If the object is still as expected, no other run has won, and the server is at fault.
        let is_misjudged = expected.is_some()
            && answer.status() == StatusCode::PRECONDITION_FAILED
            && self.read(name)?.as_ref().map(Blob::version) == expected;
        if !is_misjudged {
            return self.written(answer);
        } else if is_bare {
            return Err(io::Error::other(format!(
                "{} refuses If-Match with an object's own ETag, so nothing there can be changed safely; upgrade it, or use another store",
                self.settings.endpoint
            )));
        }
        self.check_refuses(headers, Some(OTHER_TAG))?;
        self.needs_bare_tags.store(true, Ordering::Relaxed);
        self.write(name, bytes, expected)
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let first = format!(
            "?list-type=2&prefix={}",
            utf8_percent_encode(&self.prefix, ESCAPED)
        );
        let (mut names, mut query) = (Vec::new(), first.clone());
        loop {
            let answer = self.client.successful(self.client.get(&query)?)?;
            let page = quick_xml::de::from_str(&String::from_utf8_lossy(answer.body()));
            let Listing::ListBucketResult {
                contents,
                next_continuation_token,
            } = page.map_err(|_| {
                io::Error::other("the list of objects is not S3's; check the endpoint")
            })?;
            let found = contents
                .iter()
                .filter_map(|object| object.key.strip_prefix(&self.prefix));
            let found = found.filter(|name| is_blob_name(name) && *name != TEST_OBJECT);
            names.extend(found.map(str::to_owned));
            if next_continuation_token.is_empty() {
                return Ok(names);
            }
            let token = utf8_percent_encode(&next_continuation_token, ESCAPED);
            query = format!("{first}&continuation-token={token}");
        }
    }

    fn location(&self, name: &str) -> PathBuf {
        let url = format!("s3://{}/{}{name}", self.bucket, self.prefix);
        url.trim_end_matches('/').into()
    }
}

impl fmt::Debug for S3Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("S3Store")
            .field("location", &self.location(""))
            .field("server", &self.settings.endpoint)
            .finish_non_exhaustive()
    }
}

#[derive(Deserialize)]
enum Listing {
    #[serde(rename_all = "PascalCase")]
    ListBucketResult {
        #[serde(default)]
        contents: Vec<Listed>,
        #[serde(default)]
        next_continuation_token: String,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    key: String,
}

/// S3 allows any key, such as `a//b` or a console's marker for a folder. No blob has such a name.
fn is_blob_name(name: &str) -> bool {
    let is_sound = |part| !matches!(part, "" | "." | "..");
    name.split('/').all(is_sound) && !name.contains(char::is_control)
}

fn version(answer: &Answer) -> io::Result<Version> {
    let tag = answer.headers().get(ETAG).and_then(|tag| tag.to_str().ok());
    let missing =
        || io::Error::other("the server gives no ETag, so it is not S3; check the endpoint");
    tag.map(Version::new).ok_or_else(missing)
}

fn is_missing(answer: &Answer) -> bool {
    answer.status() == StatusCode::NOT_FOUND && element(answer.body(), "Code") == Some("NoSuchKey")
}

/// Whether the server does not know one of the request's headers.
fn is_unsupported(answer: &Answer) -> bool {
    match answer.status() {
        StatusCode::BAD_REQUEST => matches!(
            element(answer.body(), "Code"),
            Some("NotImplemented" | "InvalidArgument" | "InvalidRequest")
        ),
        status => status == StatusCode::NOT_IMPLEMENTED,
    }
}
