//! A store in an S3 bucket.

mod settings;

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::{env, fmt};

use http::StatusCode;
use object_store::aws::{AmazonS3, AwsAuthorizer};
use object_store::client::{HttpConnector, HttpError, HttpRequestBody, ReqwestConnector};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectStore, PutMode, PutPayload, UpdateVersion};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::blobs::check_size;
use super::interface::{Blob, Store, Version};
use super::network;
use crate::spec::StoreAddress;
use settings::Settings;

/// An object that holds nothing. Writes to it show what the server does, before any that matters.
const TEST_OBJECT: &str = "etcd-pki/write-test";

const ENCRYPTION_HEADER: &str = "x-amz-server-side-encryption";

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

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
    /// For messages.
    server: Arc<str>,
    settings: Settings,
    reader: AmazonS3,
    /// Chosen by the first write.
    writer: OnceLock<AmazonS3>,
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
        let invalid = |message: String| io::Error::new(ErrorKind::InvalidInput, message);
        let (bucket, prefix) = match url.parse() {
            Ok(StoreAddress::S3 { bucket, prefix }) if prefix.is_empty() => (bucket, prefix),
            Ok(StoreAddress::S3 { bucket, prefix }) => (bucket, prefix + "/"),
            Ok(_) => return Err(invalid("expected `s3://BUCKET/PREFIX`".to_owned())),
            Err(fault) => return Err(invalid(fault.to_string())),
        };
        let variables = variables.into_iter();
        let settings = Settings::new(&bucket, variables.map(|(k, v)| (k.into(), v.into())))?;
        let in_region = || format!("S3 in {}", settings.region);
        Ok(Self {
            bucket,
            prefix,
            server: settings.endpoint.clone().unwrap_or_else(in_region).into(),
            reader: settings.builder.clone().build()?,
            settings,
            writer: OnceLock::new(),
        })
    }

    fn key(&self, name: &str) -> io::Result<Path> {
        Path::parse(format!("{}{name}", self.prefix)).map_err(io::Error::other)
    }

    fn call<T, F>(&self, attempt: impl Fn() -> F) -> io::Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Error>> + Send + 'static,
    {
        network::call(&self.server, || {
            let (future, server) = (attempt(), Arc::clone(&self.server));
            async move { future.await.map_err(|error| explain(&server, &error)) }
        })
    }

    fn put(
        &self,
        client: &AmazonS3,
        key: &Path,
        bytes: &[u8],
        mode: &PutMode,
    ) -> io::Result<Option<Version>> {
        let payload = PutPayload::from(bytes.to_vec());
        let written = self.call(|| {
            let (client, key, payload, mode) =
                (client.clone(), key.clone(), payload.clone(), mode.clone());
            async move {
                match client.put_opts(&key, payload, mode.into()).await {
                    Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(None),
                    written => written.map(Some),
                }
            }
        })?;
        written.map(|written| version(written.e_tag)).transpose()
    }

    fn new_writer(&self, asks_for_encryption: bool) -> io::Result<AmazonS3> {
        let mut builder = self.settings.builder.clone();
        if asks_for_encryption {
            builder = builder.with_config("aws_server_side_encryption".parse()?, "AES256");
        }
        let builder = builder.with_client_options(self.settings.write_options.clone());
        let credentials = Arc::clone(self.reader.credentials());
        Ok(builder.with_credentials(credentials).build()?)
    }

    /// The client for writes. The first call finds out which encryption to ask for, and checks that
    /// the server honours conditions.
    fn writer(&self) -> io::Result<&AmazonS3> {
        if let Some(writer) = self.writer.get() {
            return Ok(writer);
        }
        let key = self.key(TEST_OBJECT)?;
        let mut writer = self.new_writer(false)?;
        if self.should_ask_for_encryption(&writer, &key)? {
            let encrypting = self.new_writer(true)?;
            match self.put(&encrypting, &key, b"", &PutMode::Overwrite) {
                Ok(_) => writer = encrypting,
                // This server cannot encrypt, as MinIO without a key service. One that has done so
                // before has only a fault.
                Err(error)
                    if error.kind() == ErrorKind::Unsupported && !self.is_encrypted(&key)? => {}
                Err(error) => return Err(error),
            }
        }

        let lands =
            |mode: PutMode| Ok::<_, io::Error>(self.put(&writer, &key, b"", &mode)?.is_some());
        let other_version = Version::new("\"00000000000000000000000000000000\"");
        // The first write makes the object if it is not there yet.
        if (lands(put_mode(None))? && lands(put_mode(None))?)
            || lands(put_mode(Some(&other_version)))?
        {
            return Err(io::Error::other(format!(
                "{} ignores If-Match or If-None-Match, so two runs could overwrite each other's work; upgrade it, or use another store",
                self.server
            )));
        }
        Ok(self.writer.get_or_init(|| writer))
    }

    /// kOps asks for AES256 unless the bucket has a default, which may be stronger. On AWS, every
    /// bucket has one.
    fn should_ask_for_encryption(&self, plain_writer: &AmazonS3, key: &Path) -> io::Result<bool> {
        if self.settings.endpoint.is_none() || self.settings.has_encryption {
            return Ok(false);
        }
        match self.get("?encryption")?.status() {
            StatusCode::OK => Ok(false),
            StatusCode::NOT_FOUND | StatusCode::NOT_IMPLEMENTED => Ok(true),
            // Whoever may not read the default can still see what it does to an object.
            _ => match self.put(plain_writer, key, b"", &PutMode::Overwrite) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(true),
                written => Ok(!written.and_then(|_| self.is_encrypted(key))?),
            },
        }
    }

    fn is_encrypted(&self, key: &Path) -> io::Result<bool> {
        let path = utf8_percent_encode(key.as_ref(), ESCAPED_IN_PATH);
        let answer = self.get(&format!("/{path}"))?;
        match answer.status() {
            StatusCode::OK | StatusCode::NOT_FOUND => {
                Ok(answer.headers().contains_key(ENCRYPTION_HEADER))
            }
            status => Err(network::refused(
                status,
                &format!("{} answered {status}", self.server),
            )),
        }
    }

    /// The status and headers of a request that object_store has no call for. An outage is an error.
    fn get(&self, after_bucket: &str) -> io::Result<http::Response<()>> {
        let url = format!("{}/{}{after_bucket}", self.server, self.bucket);
        let request = http::Request::get(url).body(HttpRequestBody::empty());
        let request = request.map_err(io::Error::other)?;
        let client = ReqwestConnector::default().connect(&self.settings.options)?;
        network::call(&self.server, || {
            let (client, mut request) = (client.clone(), request.clone());
            let (signer, region) = (self.reader.clone(), self.settings.region.clone());
            let server = Arc::clone(&self.server);
            let answer = async move {
                let credential = signer.credentials().get_credential().await?;
                AwsAuthorizer::new(&credential, "s3", &region).try_authorize(&mut request, None)?;
                client
                    .execute(request)
                    .await
                    .map_err(|error| Error::Generic {
                        store: "S3",
                        source: error.into(),
                    })
            };
            async move {
                let answer = answer.await.map_err(|error| explain(&server, &error))?;
                let status = answer.status();
                let error = network::refused(status, &format!("{server} answered {status}"));
                match error.kind() {
                    ErrorKind::NotConnected => Err(error),
                    _ => Ok(answer.map(drop)),
                }
            }
        })
    }
}

impl Store for S3Store {
    fn read(&self, name: &str) -> io::Result<Option<Blob>> {
        let key = self.key(name)?;
        self.call(|| {
            let (client, key) = (self.reader.clone(), key.clone());
            async move {
                let object = match client.get_opts(&key, GetOptions::default()).await {
                    // A missing bucket is a 404 too, as is any path on a server that is not S3.
                    Err(error @ Error::NotFound { .. })
                        if element(&error.to_string(), "Code") == Some("NoSuchKey") =>
                    {
                        return Ok(Ok(None));
                    }
                    object => object?,
                };
                let tag = check_size(object.meta.size).and(version(object.meta.e_tag.clone()));
                Ok(match tag {
                    Ok(tag) => Ok(Some(Blob::new(object.bytes().await?.into(), tag))),
                    Err(error) => Err(error),
                })
            }
        })?
    }

    fn write(
        &self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>> {
        self.put(self.writer()?, &self.key(name)?, bytes, &put_mode(expected))
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let (mut names, mut options) = (Vec::new(), PaginatedListOptions::default());
        loop {
            let page = self.call(|| {
                let (client, prefix) = (self.reader.clone(), self.prefix.clone());
                let options = options.clone();
                async move { client.list_paginated(Some(&prefix), options).await }
            })?;
            let keys = page
                .result
                .objects
                .iter()
                .map(|object| object.location.as_ref());
            names.extend(keys.filter_map(|key| Some(key.strip_prefix(&self.prefix)?.to_owned())));
            options.page_token = page.page_token;
            if options.page_token.is_none() {
                names.retain(|name| name != TEST_OBJECT);
                return Ok(names);
            }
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
            .field("server", &self.server)
            .finish_non_exhaustive()
    }
}

fn put_mode(expected: Option<&Version>) -> PutMode {
    expected.map_or(PutMode::Create, |tag| {
        PutMode::Update(UpdateVersion {
            e_tag: Some(tag.as_str().to_owned()),
            version: None,
        })
    })
}

fn version(e_tag: Option<String>) -> io::Result<Version> {
    let missing =
        || io::Error::other("the server gives no ETag, so it is not S3; check the endpoint");
    e_tag.map(Version::new).ok_or_else(missing)
}

/// object_store gives an answer's status and body only as text. Of the body we show the code and
/// the message, since the rest may repeat the request.
fn explain(server: &str, error: &Error) -> io::Error {
    let text = error.to_string();
    let status = text
        .split_once("status code: ")
        .and_then(|(_, rest)| StatusCode::from_bytes(rest.as_bytes().get(..3)?).ok());
    let Some(status) = status else {
        let mut causes =
            std::iter::successors(Some(error as &dyn std::error::Error), |&e| e.source());
        let cause = network::root_cause(error);
        return if causes.any(|cause| cause.is::<HttpError>()) {
            network::outage(&format!(
                "no answer from {server} or its source of credentials: {cause}"
            ))
        } else if cause.contains("redirect without LOCATION") {
            io::Error::other(format!(
                "the bucket is not at {server}; set AWS_REGION to its region"
            ))
        } else {
            io::Error::other(format!("{server}: {}", crate::text::printable(&cause)))
        };
    };
    let detail = match (element(&text, "Code"), element(&text, "Message")) {
        (Some("NoSuchBucket"), _) => {
            "NoSuchBucket; create the bucket, or correct its name".to_owned()
        }
        (Some(code), Some(message)) => format!("{code}: {:.300}", crate::text::printable(message)),
        (Some(code), None) => code.to_owned(),
        (None, _) => "the answer is not S3's; check the endpoint".to_owned(),
    };
    let error = network::refused(status, &format!("{server} answered {status} ({detail})"));
    let is_unknown_header = matches!(
        element(&text, "Code"),
        Some("NotImplemented" | "InvalidArgument" | "InvalidRequest")
    );
    match error.kind() {
        ErrorKind::InvalidInput if is_unknown_header || status == StatusCode::NOT_IMPLEMENTED => {
            io::Error::new(ErrorKind::Unsupported, error)
        }
        _ => error,
    }
}

/// The text of the first XML element with this name.
fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = xml.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0)
}
