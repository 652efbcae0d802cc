//! Requests to a Kubernetes API server.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use http::{Method, Response, StatusCode, header};
use kube::Client;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::kubeconfig::Context;
use super::secrets::{List, Object};
use super::session::Sessions;
use crate::network::{self, invalid};
use crate::state::ClusterId;
use crate::text::{Wiped, printable, variable};
use crate::x509::Fingerprint;

const JSON: &str = "application/json";
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// The way to a Kubernetes API server, for a [`KubernetesStore`](crate::KubernetesStore) or for
/// [deploying](crate::Project::deploy). It needs the Cargo feature `kubernetes`.
///
/// Calls block, for 20 seconds a request at most. It installs no rustls provider for the process.
/// To use a `kube::Client` of your own, convert that with `into`.
#[derive(Clone)]
pub struct KubernetesClient {
    route: Route,
    server: Arc<str>,
    /// A digest of the CAs that it trusts for the server.
    ca: Fingerprint,
}

#[derive(Clone)]
enum Route {
    Kubeconfig(Arc<Sessions>),
    Program(Client),
}

impl KubernetesClient {
    /// Finds the cluster as kubectl does: the current context of the files in `KUBECONFIG`, or of
    /// `~/.kube/config`, or else the service account of this pod. Nothing is dialled yet.
    pub fn from_env() -> io::Result<Self> {
        if let Some(listed) = variable("KUBECONFIG") {
            // A mistyped path must not lead to another cluster, such as the pod's own.
            let files: Vec<_> = env::split_paths(&listed)
                .filter(|file| file.exists())
                .collect();
            if files.is_empty() {
                return Err(invalid(format!(
                    "KUBECONFIG is {listed:?}, and there is no such file"
                )));
            }
            return Self::from_files(&files);
        }
        let in_home = env::home_dir().map(|home| home.join(".kube/config"));
        let files = Vec::from_iter(in_home.filter(|file| file.exists()));
        match Context::current(&files)?.or_else(Context::of_pod) {
            Some(context) => Self::new(context),
            None if files.is_empty() => Err(invalid(
                "no cluster is configured; set KUBECONFIG, or run in a pod with a service account",
            )),
            None => Err(no_context()),
        }
    }

    /// The current context of one kubeconfig file.
    pub fn from_kubeconfig(file: impl AsRef<Path>) -> io::Result<Self> {
        Self::from_files(&[file.as_ref().to_owned()])
    }

    fn from_files(files: &[PathBuf]) -> io::Result<Self> {
        Self::new(Context::current(files)?.ok_or_else(no_context)?)
    }

    fn new(context: Context) -> io::Result<Self> {
        let sessions = Sessions::new(context);
        let first = sessions.present()?;
        Ok(Self {
            route: Route::Kubeconfig(Arc::new(sessions)),
            server: printable(&first.server).into(),
            ca: first.ca,
        })
    }

    /// What tells this cluster from others.
    pub(crate) fn cluster_id(&self) -> io::Result<ClusterId> {
        let request = Request::new(Method::GET, "/api/v1/namespaces/kube-system".to_owned());
        let namespace: Option<Object> = none_if(ErrorKind::PermissionDenied, self.send(&request))?;
        Ok(ClusterId {
            server: self.server.to_string(),
            ca: self.ca,
            uid: namespace.map(|namespace| namespace.metadata.uid),
        })
    }

    /// The Secrets that `selector` matches, as they all were at one moment. `None` is every
    /// namespace.
    pub(crate) fn list(&self, namespace: Option<&str>, selector: &str) -> io::Result<Vec<Object>> {
        self.list_as(JSON, namespace, selector)
    }

    /// The same, without their data.
    pub(crate) fn list_metadata(
        &self,
        namespace: Option<&str>,
        selector: &str,
    ) -> io::Result<Vec<Object>> {
        self.list_as(METADATA_ONLY, namespace, selector)
    }

    fn list_as(
        &self,
        accept: &'static str,
        namespace: Option<&str>,
        selector: &str,
    ) -> io::Result<Vec<Object>> {
        let path = namespace.map_or("/api/v1/secrets".to_owned(), secrets_in);
        let selector = utf8_percent_encode(selector, NON_ALPHANUMERIC);
        let request = Request::new(Method::GET, format!("{path}?labelSelector={selector}"));
        let list: List = self.send(&Request { accept, ..request })?;
        Ok(list.items.unwrap_or_default())
    }

    pub(crate) fn get<T: DeserializeOwned>(
        &self,
        namespace: &str,
        name: &str,
    ) -> io::Result<Option<T>> {
        let request = Request::new(Method::GET, format!("{}/{name}", secrets_in(namespace)));
        none_if(ErrorKind::NotFound, self.send(&request))
    }

    /// `None` if the Secret exists already, or has changed since the version that was sent.
    pub(crate) fn write(&self, request: &Request) -> io::Result<Option<Object>> {
        none_if(ErrorKind::AlreadyExists, self.send(request))
    }

    /// Returns false if the Secret has changed since it was read. One that is gone is fine.
    pub(crate) fn delete(&self, secret: &Object, is_dry_run: bool) -> io::Result<bool> {
        let metadata = &secret.metadata;
        let path = format!("{}/{}", secrets_in(&metadata.namespace), metadata.name);
        let options = json!({
            "preconditions": { "resourceVersion": metadata.resource_version },
            "dryRun": Vec::from_iter(is_dry_run.then_some("All")),
        });
        self.send_delete(&Request::new(Method::DELETE, path).body(JSON, &options))
    }

    pub(crate) fn pod(&self, namespace: &str, name: &str) -> io::Result<Option<Object>> {
        let request = Request::new(Method::GET, pod_path(namespace, name));
        none_if(ErrorKind::NotFound, self.send(&request))
    }

    /// It is no fault if the pod is gone, or if another has taken its place.
    pub(crate) fn delete_pod(&self, pod: &Object) -> io::Result<()> {
        let metadata = &pod.metadata;
        let path = pod_path(&metadata.namespace, &metadata.name);
        let request = Request::new(Method::DELETE, path)
            .body(JSON, &json!({ "preconditions": { "uid": metadata.uid } }));
        self.send_delete(&request).map(drop)
    }

    /// Returns false if a precondition does not hold.
    fn send_delete(&self, request: &Request) -> io::Result<bool> {
        let sent = none_if(ErrorKind::NotFound, self.send::<IgnoredAny>(request));
        Ok(none_if(ErrorKind::AlreadyExists, sent)?.is_some())
    }

    /// A namespace that does not exist has no Secrets, and so would pass for an empty one.
    pub(crate) fn check_namespace(&self, namespace: &str) -> io::Result<()> {
        let ask = |request: Request| self.send::<IgnoredAny>(&request).map(drop);
        let path = format!("/api/v1/namespaces/{namespace}");
        let asked = match ask(Request::new(Method::GET, path)) {
            // Whoever may not read namespaces can still learn it from a dry run.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                let secret = json!({ "metadata": { "generateName": "etcd-pki-" } });
                let path = format!("{}?dryRun=All", secrets_in(namespace));
                ask(Request::new(Method::POST, path).body(JSON, &secret))
            }
            asked => asked,
        };
        match asked {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(io::Error::other(format!(
                "{} has no namespace {namespace}; create it, or check the name and the context",
                self.server
            ))),
            Err(error) if matches!(error.kind(), ErrorKind::NotConnected | ErrorKind::TimedOut) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    fn send<T: DeserializeOwned>(&self, request: &Request) -> io::Result<T> {
        let request = http::Request::builder()
            .method(&request.method)
            .uri(&request.path)
            .header(header::ACCEPT, request.accept)
            .header(header::CONTENT_TYPE, request.content_type)
            .body(request.body.to_vec())
            .map_err(io::Error::other)?;
        let body = match &self.route {
            Route::Kubeconfig(sessions) => {
                let session = sessions.present()?;
                self.call(|| {
                    let (sessions, session) = (Arc::clone(sessions), Arc::clone(&session));
                    let request = request.clone();
                    async move {
                        let answer = session.send(request).await?;
                        if answer.status() == StatusCode::UNAUTHORIZED {
                            sessions.end();
                        }
                        Ok(answer)
                    }
                })
            }
            Route::Program(client) => self.call(|| send_with(client.clone(), request.clone())),
        }?;
        // serde's message may quote a key.
        serde_json::from_slice(&body).map_err(|_| {
            io::Error::other(format!(
                "the answer of {} is not that of Kubernetes",
                self.server
            ))
        })
    }

    /// The body of a successful answer.
    fn call<F>(&self, attempt: impl Fn() -> F) -> io::Result<Wiped>
    where
        F: Future<Output = io::Result<Response<Wiped>>> + Send + 'static,
    {
        network::call(&self.server, || {
            let (answer, server) = (attempt(), Arc::clone(&self.server));
            async move { successful(&server, answer.await?) }
        })
    }
}

/// Uses the program's own client. Call from `spawn_blocking`, since its runtime must go on running.
///
/// Such a client does not tell which server it is for. So deploying can tell one cluster from
/// another only if the client may read the namespace `kube-system`.
impl From<Client> for KubernetesClient {
    fn from(client: Client) -> Self {
        Self {
            route: Route::Program(client),
            server: "the API server".into(),
            ca: Fingerprint::of(&[]),
        }
    }
}

impl fmt::Debug for KubernetesClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KubernetesClient")
            .field("server", &self.server)
            .finish_non_exhaustive()
    }
}

pub(crate) struct Request {
    method: Method,
    path: String,
    accept: &'static str,
    content_type: &'static str,
    body: Wiped,
}

impl Request {
    /// The name under which the API server records the fields that we set.
    pub(crate) const MANAGER: &str = "etcd-pki";

    pub(crate) fn create(namespace: &str, secret: &Value) -> Self {
        let path = format!("{}?fieldManager={}", secrets_in(namespace), Self::MANAGER);
        Self::new(Method::POST, path).body(JSON, secret)
    }

    pub(crate) fn replace(namespace: &str, name: &str, secret: &Value) -> Self {
        Self::to_secret(Method::PUT, namespace, name).body(JSON, secret)
    }

    /// Server-side apply, which takes our fields over from other managers.
    pub(crate) fn apply(namespace: &str, name: &str, secret: &Value) -> Self {
        let mut request = Self::to_secret(Method::PATCH, namespace, name);
        request.path += "&force=true";
        request.body("application/apply-patch+yaml", secret)
    }

    /// A merge patch under a manager of its own, so that no later apply removes what it sets.
    pub(crate) fn merge(namespace: &str, name: &str, patch: &Value) -> Self {
        let mut request = Self::to_secret(Method::PATCH, namespace, name);
        request.path += "-patch";
        request.body("application/merge-patch+json", patch)
    }

    /// Has the server make every check, and store nothing.
    pub(crate) fn dry_run(mut self, yes: bool) -> Self {
        if yes {
            self.path += "&dryRun=All";
        }
        self
    }

    fn to_secret(method: Method, namespace: &str, name: &str) -> Self {
        let path = format!(
            "{}/{name}?fieldManager={}",
            secrets_in(namespace),
            Self::MANAGER
        );
        Self::new(method, path)
    }

    fn new(method: Method, path: String) -> Self {
        Self {
            method,
            path,
            accept: JSON,
            content_type: JSON,
            body: Wiped::default(),
        }
    }

    fn body(self, content_type: &'static str, body: &Value) -> Self {
        Self {
            content_type,
            body: Wiped::new(body.to_string().into_bytes()),
            ..self
        }
    }
}

fn secrets_in(namespace: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/secrets")
}

fn pod_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

fn none_if<T>(kind: ErrorKind, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == kind => Ok(None),
        result => result.map(Some),
    }
}

fn no_context() -> io::Error {
    invalid("the kubeconfig has no current context; choose one with `kubectl config use-context`")
}

async fn send_with(client: Client, request: http::Request<Vec<u8>>) -> io::Result<Response<Wiped>> {
    let failed = |error: kube::Error| {
        let mut causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        // kube's own messages for these hold a plugin's arguments, variables and output.
        if causes.any(|cause| cause.is::<kube::client::AuthError>()) {
            return invalid(
                "the client's credentials cannot be renewed; `kubectl auth whoami` shows more",
            );
        }
        let cause = network::root_cause(&error);
        network::outage(&format!("no answer from the API server: {cause}"))
    };
    let answer = client.send(request.map(Into::into)).await;
    let (head, body) = answer.map_err(failed)?.into_parts();
    let body = body.collect_bytes().await.map_err(failed)?;
    Ok(Response::from_parts(head, Wiped::new(body.into())))
}

/// A conflict has the kind `AlreadyExists`.
fn successful(server: &str, answer: Response<Wiped>) -> io::Result<Wiped> {
    let status = answer.status();
    if status.is_success() {
        return Ok(answer.into_body());
    }
    let body = String::from_utf8_lossy(answer.body());
    let details: Value = serde_json::from_str(&body).unwrap_or_default();
    let reason = printable(details["message"].as_str().unwrap_or(body.trim()));
    let message = format!("{server} answered {status} ({reason:.400})");
    Err(match status {
        StatusCode::CONFLICT => io::Error::new(ErrorKind::AlreadyExists, message),
        _ => network::refused(&answer, &message),
    })
}
