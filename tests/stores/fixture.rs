//! Servers behind a proxy, and projects whose store is on one.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use etcd_pki::{FolderStore, KubernetesClient, KubernetesStore, PrivateKey, S3Store, Store};
use serde_json::Value;

use crate::proxy::Proxy;
use crate::support::{AgeKey, ApiServer, BINARY, Folder, Minio, Outcome, run};

pub(crate) const SPEC: &str = "version: 1\nlayout: etcd\nname: demo\nmembers: [{name: a}]\n";

type Open = dyn Fn(&str) -> Arc<dyn Store>;

pub(crate) struct Server {
    /// What a store's name goes after.
    base: &'static str,
    pub(crate) proxy: Proxy,
    /// These lead through the proxy.
    pub(crate) variables: Vec<(&'static str, OsString)>,
    open: Box<Open>,
}

impl Server {
    pub(crate) fn s3(minio: &Minio) -> Self {
        let (port, proxy) = (minio.port, Proxy::to(minio.port));
        let variables = Minio::variables(proxy.port).into_iter();
        Self {
            base: "s3://team-pki",
            variables: variables
                .map(|(name, value)| (name, value.into()))
                .collect(),
            proxy,
            open: Box::new(move |url| {
                Arc::new(S3Store::from_variables(url, Minio::variables(port)).unwrap())
            }),
        }
    }

    pub(crate) fn kubernetes(api: &mut ApiServer) -> Self {
        let proxy = Proxy::to(api.serve_in_the_clear());
        let config = api.write_kubeconfig("proxy", &format!("http://127.0.0.1:{}", proxy.port), "");
        let client = KubernetesClient::from_kubeconfig(api.kubeconfig()).unwrap();
        Self {
            base: "kubernetes://stores",
            variables: vec![("KUBECONFIG", config.into())],
            proxy,
            open: Box::new(move |url| Arc::new(KubernetesStore::new(client.clone(), url).unwrap())),
        }
    }

    pub(crate) fn new_url(&self) -> String {
        format!("{}/s{}", self.base, fastrand::u64(..))
    }

    /// A store, reached without the proxy.
    pub(crate) fn open(&self, url: &str) -> Arc<dyn Store> {
        (self.open)(url)
    }

    /// A project with a new, empty store.
    pub(crate) fn project(&self, more: &str) -> Site {
        self.project_at(&self.new_url(), more)
    }

    pub(crate) fn project_at(&self, url: &str, more: &str) -> Site {
        let site = Site {
            folder: Folder::new(),
            url: url.to_owned(),
            store: self.open(url),
            variables: self.variables.clone(),
        };
        site.set_spec(more);
        site
    }
}

/// A folder with a spec, and the environment in which the command runs there.
pub(crate) struct Site {
    pub(crate) folder: Folder,
    pub(crate) url: String,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) variables: Vec<(&'static str, OsString)>,
}

impl Site {
    pub(crate) fn in_a_folder(more: &str) -> Self {
        let folder = Folder::new();
        let site = Self {
            url: "store".to_owned(),
            store: Arc::new(FolderStore::new(folder.path("store"))),
            folder,
            variables: Vec::new(),
        };
        site.set_spec(more);
        site
    }

    pub(crate) fn set_spec(&self, more: &str) {
        self.folder
            .write("pki.yaml", format!("{SPEC}store: {}\n{more}", self.url));
    }

    /// A later value of a variable replaces an earlier one.
    pub(crate) fn with(mut self, name: &'static str, value: impl Into<OsString>) -> Self {
        self.variables.push((name, value.into()));
        self
    }

    pub(crate) fn with_identity(self, key: &AgeKey) -> Self {
        self.with("PKI_IDENTITY", key.file())
    }

    /// The program gets no variable but ours, so it can find no other server or credentials.
    pub(crate) fn command(&self, program: &str) -> Command {
        let mut command = self.folder.command(program);
        command.env_clear().env("HOME", self.folder.root());
        command.envs(self.variables.iter().cloned());
        command
    }

    pub(crate) fn pki_command(&self, arguments: &str) -> Command {
        let mut command = self.command(BINARY);
        command.args(shlex::split(arguments).unwrap());
        command
    }

    pub(crate) fn pki(&self, arguments: &str) -> Outcome {
        run(&mut self.pki_command(arguments))
    }

    /// Runs a script from the docs, with our binary and the fetched programs on its `PATH`.
    pub(crate) fn bash(&self, script: &str) -> Outcome {
        let ours = [BINARY.into(), crate::support::program("age").unwrap()];
        let ours = ours.map(|file: PathBuf| file.parent().unwrap().to_owned());
        let system = std::env::var_os("PATH").unwrap();
        let path = std::env::join_paths(ours.into_iter().chain(std::env::split_paths(&system)));
        run(self
            .command("bash")
            .env("PATH", path.unwrap())
            .args(["-euo", "pipefail", "-c", script]))
    }

    #[track_caller]
    pub(crate) fn status(&self) -> Value {
        self.pki("status --format json").ok().json()
    }

    pub(crate) fn blobs(&self) -> Blobs {
        blobs(&*self.store)
    }
}

pub(crate) type Blobs = BTreeMap<String, Vec<u8>>;

pub(crate) fn blobs(store: &dyn Store) -> Blobs {
    let read = |name: String| {
        let bytes = store.read(&name).unwrap().unwrap().expose_bytes().to_vec();
        (name, bytes)
    };
    // Each copy of a store has a note of its own on where it came from.
    let names = store.list().unwrap().into_iter();
    names
        .filter(|name| name != "etcd-pki/copy.json")
        .map(read)
        .collect()
}

pub(crate) fn clients(count: usize) -> String {
    let clients: Vec<_> = (0..count).map(|n| format!("{{name: c{n}}}")).collect();
    format!("clients: [{}]\n", clients.join(", "))
}

/// Whether `bytes` hold a private key in PEM or DER, under any number of layers of base64.
pub(crate) fn shows_a_key(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes).replace("\\n", "\n");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
    let mut decoded = words
        .filter(|word| word.len() >= 60)
        .flat_map(|word| STANDARD.decode(word));
    text.contains("PRIVATE KEY")
        || PrivateKey::parse(bytes).is_ok()
        || decoded.any(|inner| shows_a_key(&inner))
}

pub(crate) fn with_keys(blobs: &Blobs) -> Vec<&str> {
    let readable = blobs.iter().filter(|(_, bytes)| shows_a_key(bytes));
    readable.map(|(name, _)| name.as_str()).collect()
}

/// The fenced blocks of a page that are in `language`.
pub(crate) fn blocks(page: &str, language: &str) -> Vec<String> {
    let text =
        std::fs::read_to_string(format!("{}/docs/{page}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let fence = format!("```{language}\n");
    let starts = text.split(&fence).skip(1);
    starts
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}
