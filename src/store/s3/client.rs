//! Signed requests to a bucket.
//!
//! object_store finds the credentials and signs. Its own calls are not used, since they give an
//! answer's status only as text, send no `Content-MD5`, and fail a whole listing on one odd key.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::Arc;

use data_encoding::BASE64;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Method, Request, Response, StatusCode};
use md5::{Digest, Md5};
use object_store::aws::{AwsAuthorizer, AwsCredentialProvider};
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequest, ReqwestConnector};

use super::settings::Settings;
use crate::network;
use crate::store::blobs::check_size;
use crate::text::{Wiped, printable};

pub(super) type Answer = Response<Wiped>;

#[derive(Clone)]
pub(super) struct Client {
    http: HttpClient,
    credentials: AwsCredentialProvider,
    endpoint: Arc<str>,
    bucket: Arc<str>,
    region: Arc<str>,
}

impl Client {
    pub(super) fn new(bucket: &str, settings: &Settings) -> io::Result<Self> {
        let builder = settings.credentials.clone().with_bucket_name(bucket);
        Ok(Self {
            http: ReqwestConnector::default().connect(&settings.options)?,
            credentials: Arc::clone(builder.build()?.credentials()),
            endpoint: settings.endpoint.as_str().into(),
            bucket: bucket.into(),
            region: settings.region.as_str().into(),
        })
    }

    pub(super) fn get(&self, after_bucket: &str) -> io::Result<Answer> {
        self.send(Method::GET, after_bucket, HeaderMap::new(), &[])
    }

    /// An outage is an error. Any other answer is the caller's to judge.
    pub(super) fn send(
        &self,
        method: Method,
        after_bucket: &str,
        headers: HeaderMap,
        body: &[u8],
    ) -> io::Result<Answer> {
        let url = format!("{}/{}{after_bucket}", self.endpoint, self.bucket);
        let mut request = Request::builder().method(&method).uri(url);
        if method == Method::PUT {
            // A bucket with Object Lock demands a checksum, and this is the one that every server knows.
            request = request
                .header("content-md5", BASE64.encode(&Md5::digest(body)))
                .header(CONTENT_LENGTH, body.len());
        }
        let mut request: HttpRequest = request
            .body(body.to_vec().into())
            .map_err(io::Error::other)?;
        request.headers_mut().extend(headers);
        network::call(&self.endpoint, || self.clone().attempt(request.clone()))
    }

    async fn attempt(self, mut request: HttpRequest) -> io::Result<Answer> {
        let credential = self
            .credentials
            .get_credential()
            .await
            .map_err(no_credentials)?;
        AwsAuthorizer::new(&credential, "s3", &self.region).try_authorize(&mut request, None)?;
        let lost = |error: HttpError| {
            let cause = network::root_cause(&error);
            network::outage(&format!("no answer from {}: {cause}", self.endpoint))
        };
        let (head, body) = self.http.execute(request).await.map_err(lost)?.into_parts();
        let size = head.headers.get(CONTENT_LENGTH);
        check_size(
            size.and_then(|size| size.to_str().ok()?.parse().ok())
                .unwrap_or(0),
        )?;
        let answer = Answer::from_parts(head, Wiped::new(body.bytes().await.map_err(lost)?.into()));
        match self.refusal(&answer) {
            Some(error) if error.kind() == ErrorKind::NotConnected => Err(error),
            _ => Ok(answer),
        }
    }

    pub(super) fn successful(&self, answer: Answer) -> io::Result<Answer> {
        self.refusal(&answer).map_or(Ok(answer), Err)
    }

    /// Of the body we show the code and the message, since the rest may repeat the request.
    fn refusal(&self, answer: &Answer) -> Option<io::Error> {
        let (server, status) = (&self.endpoint, answer.status());
        if status.is_success() {
            return None;
        }
        let detail = match ["Code", "Message"].map(|name| element(answer.body(), name)) {
            _ if status == StatusCode::MOVED_PERMANENTLY => {
                "the bucket is elsewhere; set AWS_REGION to its region".to_owned()
            }
            [Some("NoSuchBucket"), _] => {
                "NoSuchBucket; create the bucket, or correct its name".to_owned()
            }
            [Some(code), Some(message)] => format!("{code}: {:.300}", printable(message)),
            [Some(code), None] => code.to_owned(),
            [None, _] => "the answer is not S3's; check the endpoint".to_owned(),
        };
        Some(network::refused(
            answer,
            &format!("{server} answered {status} ({detail})"),
        ))
    }
}

/// object_store gives the answer of STS or of a metadata service only as text.
fn no_credentials(error: object_store::Error) -> io::Error {
    let text = error.to_string();
    let status = text
        .split_once("status code: ")
        .and_then(|(_, rest)| StatusCode::from_bytes(rest.as_bytes().get(..3)?).ok());
    let source = "the source of credentials for S3";
    if let Some(status) = status {
        let mut answer = Response::new(());
        *answer.status_mut() = status;
        let detail = ["Code", "Message"].map(|name| element(text.as_bytes(), name));
        let detail = Vec::from_iter(detail.into_iter().flatten()).join(": ");
        return network::refused(
            &answer,
            format!("{source} answered {status} {detail:.300}").trim_end(),
        );
    }
    let cause = network::root_cause(&error);
    let mut causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    if causes.any(|cause| cause.is::<HttpError>()) {
        return network::outage(&format!("no answer from {source}: {cause}"));
    }
    network::invalid(format!("{source} cannot be used: {cause}"))
}

/// The text of the first XML element with this name.
pub(super) fn element<'a>(xml: &'a [u8], name: &str) -> Option<&'a str> {
    let (_, rest) = str::from_utf8(xml).ok()?.split_once(&format!("<{name}>"))?;
    Some(rest.split_once('<')?.0)
}
