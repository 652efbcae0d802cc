//! Requests to a Kubernetes API server.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fmt};

use http::{Method, StatusCode, header};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use zeroize::Zeroizing;

use super::connect::{self, credentials_error, unusable};
use super::secrets::{List, Object};
use crate::state::ClusterId;
use crate::store::network;
use crate::text::{Wiped, printable, variable};
use crate::x509::Fingerprint;

const JSON: &str = "application/json";
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// Our own secrets, which a kubeconfig's credential plugin has no use for.
const HIDDEN_FROM_PLUGINS: [&str; 3] = ["PKI_IDENTITY", "PKI_PASSPHRASE", "PKI_PKCS11_PIN"];

/// The way to a Kubernetes API server, for a [`KubernetesStore`](crate::KubernetesStore) or for
/// [deploying](crate::Project::deploy). It needs the Cargo feature `kubernetes`.
///
/// Calls block, for 20 seconds a request at most. It installs no rustls provider for the process.
/// To use a `kube::Client` of your own, convert that with `into`.
#[derive(Clone)]
pub struct KubernetesClient {
    client: Client,
    server: Arc<str>,
    /// A digest of the CAs that it trusts for the server.
    ca: Fingerprint,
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
                return Err(unusable(format!(
                    "KUBECONFIG is {listed:?}, and there is no such file"
                )));
            }
            return Self::from_files(&files);
        }
        let in_home = env::home_dir().map(|home| home.join(".kube/config"));
        match in_home {
            Some(file) if file.exists() => Self::from_kubeconfig(file),
            _ if variable("KUBERNETES_SERVICE_HOST").is_some() => {
                let config = Config::incluster();
                Self::new(
                    config.map_err(|error| {
                        unusable(format!("this pod's service account: {error}"))
                    })?,
                )
            }
            _ => Err(unusable(
                "no cluster is configured; set KUBECONFIG, or run in a pod with a service account",
            )),
        }
    }

    /// The current context of one kubeconfig file.
    pub fn from_kubeconfig(file: impl AsRef<Path>) -> io::Result<Self> {
        Self::from_files(&[file.as_ref().to_owned()])
    }

    fn from_files(files: &[PathBuf]) -> io::Result<Self> {
        let mut merged = Kubeconfig::default();
        for file in files {
            let read = Kubeconfig::read_from(file).and_then(|next| merged.merge(next));
            merged = read.map_err(|error| match error {
                // The parser's message quotes the file, which holds keys.
                KubeconfigError::Parse(_) => unusable(format!(
                    "{file:?} is not a kubeconfig; `kubectl config view` shows what is wrong"
                )),
                error => unusable(format!("{file:?}: {error}")),
            })?;
        }

        let mut clusters = merged.clusters.iter().flat_map(|named| &named.cluster);
        let names_proxy = clusters.any(|cluster| cluster.proxy_url.is_some());
        let config = network::call("the kubeconfig", || {
            let merged = merged.clone();
            async move {
                Ok(Config::from_custom_kubeconfig(merged, &KubeConfigOptions::default()).await)
            }
        })?;
        let mut config = config.map_err(|error| unusable(format!("{:?}: {error}", files[0])))?;
        if network::is_loopback(&config.cluster_url) && !names_proxy {
            config.proxy_url = None;
        }
        Self::new(config)
    }

    fn new(mut config: Config) -> io::Result<Self> {
        if let Some(plugin) = &mut config.auth_info.exec {
            plugin.drop_env = Some(HIDDEN_FROM_PLUGINS.map(str::to_owned).into());
        }
        if let Some(provider) = &mut config.auth_info.auth_provider {
            let dropped = provider
                .config
                .entry("cmd-drop-env".to_owned())
                .or_default();
            *dropped += &format!(" {}", HIDDEN_FROM_PLUGINS.join(" "));
        }
        let url = config.cluster_url.to_string();
        let server = printable(url.trim_end_matches('/')).into();
        let ca = Fingerprint::of(&config.root_cert.clone().unwrap_or_default().concat());
        // The client starts a task, and may run a credential plugin.
        let client = network::call("the kubeconfig's credential plugin", || {
            let config = config.clone();
            async move { connect::client(&config) }
        })?;
        Ok(Self { client, server, ca })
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
        let sent = self.send::<serde::de::IgnoredAny>(
            &Request::new(Method::DELETE, path).body(JSON, &options),
        );
        Ok(none_if(ErrorKind::AlreadyExists, none_if(ErrorKind::NotFound, sent))?.is_some())
    }

    pub(crate) fn pod(&self, namespace: &str, name: &str) -> io::Result<Option<Object>> {
        let request = Request::new(
            Method::GET,
            format!("/api/v1/namespaces/{namespace}/pods/{name}"),
        );
        none_if(ErrorKind::NotFound, self.send(&request))
    }

    /// It is no fault if the pod is gone, or if another has taken its place.
    pub(crate) fn delete_pod(&self, pod: &Object) -> io::Result<()> {
        let metadata = &pod.metadata;
        let path = format!(
            "/api/v1/namespaces/{}/pods/{}",
            metadata.namespace, metadata.name
        );
        let request = Request::new(Method::DELETE, path)
            .body(JSON, &json!({ "preconditions": { "uid": metadata.uid } }));
        none_if(
            ErrorKind::AlreadyExists,
            none_if(
                ErrorKind::NotFound,
                self.send::<serde::de::IgnoredAny>(&request),
            ),
        )
        .map(drop)
    }

    /// A namespace that does not exist has no Secrets, and so would pass for an empty one.
    pub(crate) fn check_namespace(&self, namespace: &str) -> io::Result<()> {
        let ask = |request: Request| self.send::<serde::de::IgnoredAny>(&request).map(drop);
        let asked = match ask(Request::new(
            Method::GET,
            format!("/api/v1/namespaces/{namespace}"),
        )) {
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
        let text = network::call(&self.server, || {
            let (client, server) = (self.client.clone(), Arc::clone(&self.server));
            let built = http::Request::builder()
                .method(&request.method)
                .uri(&request.path)
                .header(header::ACCEPT, request.accept)
                .header(header::CONTENT_TYPE, request.content_type)
                .body(request.body.to_vec());
            async move {
                let answer = client.request_text(built.map_err(io::Error::other)?).await;
                answer
                    .map(Zeroizing::new)
                    .map_err(|error| explain(&server, &error))
            }
        })?;
        // serde's message may quote a key.
        serde_json::from_str(&text).map_err(|_| {
            io::Error::other(format!(
                "the answer of {} is not that of Kubernetes",
                self.server
            ))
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
            client,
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

fn none_if<T>(kind: ErrorKind, result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == kind => Ok(None),
        result => result.map(Some),
    }
}

/// A conflict has the kind `AlreadyExists`.
fn explain(server: &str, error: &kube::Error) -> io::Error {
    if let Some(error) = credentials_error(error) {
        return error;
    }
    let kube::Error::Api(answer) = error else {
        return network::outage(&format!(
            "no answer from {server}: {}",
            network::root_cause(error)
        ));
    };
    let status = StatusCode::from_u16(answer.code).unwrap_or(StatusCode::BAD_GATEWAY);
    let message = format!(
        "{server} answered {status} ({:.400})",
        printable(&answer.message)
    );
    if status == StatusCode::CONFLICT {
        return io::Error::new(ErrorKind::AlreadyExists, printable(&message).into_owned());
    }
    network::refused(status, &message)
}
