//! Requests to one of Vault's engines, and what its errors mean.

use std::io;

use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri};
use serde_json::Value;

use super::{Certificate, Vault, VaultMount};
use crate::network::{self, HttpClient, Proxy, Trust, invalid, secret_header};
use crate::text::{Wiped, printable, read_file};

impl Vault {
    /// Checks the settings. Nothing is dialled yet.
    pub(super) fn connect(&self, mount: &VaultMount) -> io::Result<Connection> {
        let unusable = |reason: &str| invalid(format!("{mount}: {reason}"));
        let Some(url) = network::parse_url(&self.address) else {
            return Err(unusable(
                "set VAULT_ADDR to the server's URL, such as https://vault.example.com:8200",
            ));
        };
        if self.token.is_empty() {
            return Err(unusable(
                "set VAULT_TOKEN; after a login, `vault print token` gives it",
            ));
        }
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        // A Vault proxy can be set to refuse any request without this header.
        headers.insert("x-vault-request", HeaderValue::from_static("true"));
        let token = secret_header("VAULT_TOKEN", self.token.as_bytes())?;
        headers.insert("x-vault-token", token);
        if !self.namespace.is_empty() {
            let namespace = secret_header("VAULT_NAMESPACE", self.namespace.as_bytes())?;
            headers.insert("x-vault-namespace", namespace);
        }

        let proxy = Proxy::from_env(&url)?;
        let trust = match &self.ca_file {
            Some(path) => {
                let cas = read_file(path)
                    .and_then(|pem| Certificate::parse_all(&pem).map_err(io::Error::other));
                Trust::Only(
                    cas.map_err(|error| unusable(&format!("VAULT_CACERT, {path:?}: {error}")))?,
                )
            }
            None => Trust::system_if_needed(&url, proxy.as_ref()),
        };
        let tls = trust.into_builder()?.with_no_client_auth();
        Ok(Connection {
            client: HttpClient::new(&url, tls, None, proxy.as_ref()),
            server: network::shown(&url),
            mount: mount.clone(),
            headers,
        })
    }
}

/// The way to one secrets engine.
#[derive(Clone)]
pub(super) struct Connection {
    client: HttpClient,
    server: String,
    mount: VaultMount,
    headers: HeaderMap,
}

impl Connection {
    /// The `data` of the answer, or `None` if the engine has nothing at `path`.
    pub(super) fn send(
        &self,
        method: Method,
        path: &str,
        body: &Value,
    ) -> io::Result<Option<Value>> {
        let url = format!("{}/v1/{}/{path}", self.server, self.mount.path());
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into()
        };
        let request = Request::builder().method(method).uri(url).body(body);
        let mut request = request.map_err(io::Error::other)?;
        *request.headers_mut() = self.headers.clone();
        let answer = network::call(&self.server, || self.clone().attempt(request.clone()));
        answer.map_err(|error| {
            let is_untrusted = error.kind() == io::ErrorKind::InvalidData;
            let fix = if is_untrusted {
                "; check VAULT_ADDR and VAULT_CACERT"
            } else {
                ""
            };
            io::Error::new(error.kind(), format!("{}: {error}{fix}", self.mount))
        })
    }

    async fn attempt(self, mut request: Request<Vec<u8>>) -> io::Result<Option<Value>> {
        let mut answer = self.client.send(request.clone()).await?;
        if let Some(active) = active_node(&answer, request.uri()) {
            *request.uri_mut() = active;
            answer = self.client.send(request.clone()).await?;
        }

        let status = answer.status();
        let mut body: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
        if status.is_success() {
            return Ok(body.get_mut("data").map(Value::take));
        } else if status == StatusCode::NOT_FOUND && body["errors"] == Value::Array(Vec::new()) {
            // A missing mount is a 404 too, but that one has an error's text.
            return Ok(None);
        }

        let errors = body["errors"].as_array().into_iter().flatten();
        let errors = errors.chain([&body["data"]["batch_results"][0]["error"]]);
        let words = errors
            .filter_map(Value::as_str)
            .flat_map(str::split_whitespace);
        let cause = Vec::from_iter(words).join(" ");
        if cause.is_empty() {
            let message = format!(
                "{} answered {status}; check that VAULT_ADDR leads to Vault, and what is mounted there",
                self.server
            );
            return Err(network::refused(&answer, &message));
        }
        let (_, path) = request.uri().path().split_once("/v1/").unwrap_or_default();
        let fix = match status {
            _ if cause.contains("is sealed") => "; unseal it".to_owned(),
            _ if cause.contains("doesn't have a SAN") => {
                "; use `parent: csr`, and have the request signed with `alt_names` that the issuer permits".to_owned()
            }
            StatusCode::FORBIDDEN => format!(
                "; check that VAULT_TOKEN is valid, and that its policy allows {} {path}",
                request.method()
            ),
            StatusCode::NOT_FOUND => {
                "; `vault secrets list` shows which engines are mounted".to_owned()
            }
            _ => String::new(),
        };
        let message = format!(
            "{} answered {status} ({:.400}){fix}",
            self.server,
            printable(&cause)
        );
        Err(match status {
            // A replica has yet to catch up with our last write.
            StatusCode::PRECONDITION_FAILED => network::outage(&message),
            // Vault also gives this status to a certificate that fails its own checks.
            StatusCode::INTERNAL_SERVER_ERROR if cause.contains("x509:") => invalid(message),
            _ => network::refused(&answer, &message),
        })
    }
}

/// Where a standby node sends us, unless that would take the token out of TLS.
fn active_node(answer: &Response<Wiped>, asked: &Uri) -> Option<Uri> {
    let url = network::parse_url(answer.headers().get(LOCATION)?.to_str().ok()?)?;
    (answer.status() == StatusCode::TEMPORARY_REDIRECT && url.scheme() == asked.scheme())
        .then_some(url)
}
