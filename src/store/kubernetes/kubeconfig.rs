//! Kubeconfigs, read, merged and checked by the rules of kubectl.
//!
//! kube has a reader too, but it takes an empty value for one that is set, ranks credentials in
//! another order, and quotes the file in its errors.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use data_encoding::BASE64_MIME_PERMISSIVE;
use serde::Deserialize;
use serde_json::Value;
use zeroize::Zeroizing;

use super::plugin::Plugin;
use crate::network::invalid;
use crate::text::{self, Wiped, variable, yaml};

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The cluster and the user of one context. As in Go, an empty value is one that is not set.
#[derive(Default)]
pub(super) struct Context {
    pub(super) cluster: Cluster,
    pub(super) user: User,
}

impl Context {
    /// The current context of these files, if they have one. The first file to set a name wins.
    pub(super) fn current(paths: &[PathBuf]) -> io::Result<Option<Self>> {
        let mut all = File::default();
        for path in paths {
            let file = File::read(path).map_err(|error| invalid(format!("{path:?} {error}")))?;
            all.clusters.extend(file.clusters);
            all.users.extend(file.users);
            all.contexts.extend(file.contexts);
            if all.current_context.is_empty() {
                all.current_context = file.current_context;
            }
        }
        if all.current_context.is_empty() {
            return Ok(None);
        }

        let lacks = |kind: &str, name: &str| {
            invalid(format!(
                "the kubeconfig has no {kind} {name:?}; `kubectl config get-contexts` lists what it has"
            ))
        };
        let names = named(all.contexts, &all.current_context)
            .ok_or_else(|| lacks("context", &all.current_context))?
            .context;
        let cluster = named(all.clusters, &names.cluster);
        let context = Self {
            cluster: cluster
                .ok_or_else(|| lacks("cluster", &names.cluster))?
                .cluster,
            user: named(all.users, &names.user).unwrap_or_default().user,
        };
        context.check()?;
        Ok(Some(context))
    }

    /// The service account of this pod, if this is one.
    pub(super) fn of_pod() -> Option<Self> {
        let text = |name| variable(name)?.into_string().ok();
        let host = text("KUBERNETES_SERVICE_HOST")?;
        let port = text("KUBERNETES_SERVICE_PORT")?;
        let host = if host.contains(':') {
            format!("[{host}]")
        } else {
            host
        };
        let mut context = Self::default();
        context.cluster.server = match &*port {
            "443" => format!("https://{host}"),
            _ => format!("https://{host}:{port}"),
        };
        context.cluster.certificate_authority = Path::new(SERVICE_ACCOUNT).join("ca.crt");
        context.user.token_file = Path::new(SERVICE_ACCOUNT).join("token");
        Some(context)
    }

    /// Refuses the settings that contradict each other, since either reading could be the wrong one.
    fn check(&self) -> io::Result<()> {
        let Self { cluster, user } = self;
        let has_ca = is_set(&cluster.certificate_authority)
            || !cluster.certificate_authority_data.is_empty();
        let has_password = !user.username.is_empty() || !user.password.is_empty();
        let reads_token_file = is_set(&user.token_file) && cluster.server.starts_with("https://");
        let has_token = !user.token.is_empty() || reads_token_file;
        let describes_other =
            !user.as_uid.is_empty() || !user.as_groups.is_empty() || !user.as_user_extra.is_empty();
        let faults = [
            (
                has_ca && cluster.insecure_skip_tls_verify,
                "both a CA and `insecure-skip-tls-verify`; keep one",
            ),
            (
                has_token && has_password,
                "both a token and a password; keep one",
            ),
            (
                user.exec.is_some() && user.auth_provider.is_some(),
                "both `exec` and `auth-provider`; keep one",
            ),
            (
                describes_other && user.r#as.is_empty(),
                "`as-uid`, `as-groups` or `as-user-extra` without `as`; add it",
            ),
        ];
        match faults.iter().find(|(is_present, _)| *is_present) {
            Some((_, fault)) => Err(invalid(format!("the kubeconfig's context has {fault}"))),
            None => Ok(()),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Cluster {
    pub(super) server: String,
    pub(super) tls_server_name: String,
    pub(super) insecure_skip_tls_verify: bool,
    pub(super) proxy_url: String,
    pub(super) extensions: Vec<Value>,
    certificate_authority: PathBuf,
    certificate_authority_data: String,
}

impl Cluster {
    pub(super) fn cas(&self) -> io::Result<Option<Wiped>> {
        let data = &self.certificate_authority_data;
        content("certificate-authority", &self.certificate_authority, data)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct User {
    pub(super) username: String,
    pub(super) password: Zeroizing<String>,
    pub(super) exec: Option<Plugin>,
    pub(super) r#as: String,
    pub(super) as_uid: String,
    pub(super) as_groups: Vec<String>,
    pub(super) as_user_extra: BTreeMap<String, Vec<String>>,
    token: Zeroizing<String>,
    #[serde(rename = "tokenFile")]
    token_file: PathBuf,
    auth_provider: Option<AuthProvider>,
    client_certificate: PathBuf,
    client_certificate_data: String,
    client_key: PathBuf,
    client_key_data: Zeroizing<String>,
}

impl User {
    /// The file goes before the token beside it, which stands in while the file cannot be read.
    pub(super) fn token(&self) -> io::Result<Option<Wiped>> {
        let stated = |token: &str| (!token.is_empty()).then(|| Wiped::new(token.into()));
        let in_file = content("tokenFile", &self.token_file, "");
        match (in_file, stated(&self.token)) {
            (Ok(Some(token)), _) if !token.trim_ascii().is_empty() => return Ok(Some(token)),
            (_, Some(token)) => return Ok(Some(token)),
            (Ok(Some(_)), None) => {
                return Err(invalid(format!(
                    "the token in {:?} is empty",
                    self.token_file
                )));
            }
            (Err(error), None) => return Err(error),
            (Ok(None), None) => {}
        }

        let Some(AuthProvider { name, config }) = &self.auth_provider else {
            return Ok(None);
        };
        match config.get("id-token").and_then(|token| stated(token)) {
            Some(token) if name == "oidc" => Ok(Some(token)),
            _ => Err(invalid(
                "of a kubeconfig's `auth-provider`, only the `id-token` of `oidc` can be used; use an `exec` plugin",
            )),
        }
    }

    /// The client certificate and its key. A key alone is ignored.
    pub(super) fn pair(&self) -> io::Result<Option<[Wiped; 2]>> {
        let (path, data) = (&self.client_certificate, &self.client_certificate_data);
        let Some(chain) = content("client-certificate", path, data)? else {
            return Ok(None);
        };
        match content("client-key", &self.client_key, &self.client_key_data)? {
            Some(key) => Ok(Some([chain, key])),
            None => Err(invalid(
                "the kubeconfig's user has a certificate and no key; add `client-key`",
            )),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct AuthProvider {
    name: String,
    config: BTreeMap<String, Zeroizing<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    current_context: String,
    clusters: Vec<Entry>,
    users: Vec<Entry>,
    contexts: Vec<Entry>,
}

impl File {
    /// An error completes a sentence about the file. It never quotes the file, which holds keys.
    fn read(path: &Path) -> Result<Self, String> {
        let unreadable = |error| format!("cannot be read: {error}");
        let bytes = Wiped::new(text::read_file(path).map_err(unreadable)?);
        let document = yaml::as_kubectl_reads(&text::decode_lossy(&bytes).0);
        let file = document.and_then(|value| serde_json::from_value::<Option<Self>>(value).ok());
        let mut file = file
            .ok_or("is not a kubeconfig; `kubectl config view` shows what is wrong")?
            .unwrap_or_default();

        let path = std::path::absolute(path).map_err(unreadable)?;
        let folder = path.parent().unwrap_or(&path);
        for list in [&mut file.clusters, &mut file.users, &mut file.contexts] {
            let mut names = BTreeSet::new();
            for entry in list {
                if !names.insert(entry.name.clone()) {
                    return Err(format!("has two entries named {:?}; keep one", entry.name));
                }
                entry.resolve_paths(folder);
            }
        }
        Ok(file)
    }
}

/// An item of one of a file's three lists, which fills in the field for its kind.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    name: String,
    cluster: Cluster,
    user: User,
    context: Names,
}

impl Entry {
    fn resolve_paths(&mut self, folder: &Path) {
        let user = &mut self.user;
        let files = [
            &mut self.cluster.certificate_authority,
            &mut user.client_certificate,
            &mut user.client_key,
            &mut user.token_file,
        ];
        // A command with no folder in it is looked up in `PATH`.
        let command = user.exec.as_mut().map(|plugin| &mut plugin.command);
        let command = command.filter(|command| command.parent().is_some_and(is_set));
        for path in files.into_iter().chain(command).filter(|path| is_set(path)) {
            *path = folder.join(&path);
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Names {
    cluster: String,
    user: String,
}

fn named(entries: Vec<Entry>, name: &str) -> Option<Entry> {
    entries.into_iter().find(|entry| entry.name == name)
}

fn is_set(path: &Path) -> bool {
    !path.as_os_str().is_empty()
}

/// What `field` names as a file, or what `field-data` holds in base64.
fn content(field: &str, path: &Path, data: &str) -> io::Result<Option<Wiped>> {
    let bytes = match (is_set(path), !data.is_empty()) {
        (false, false) => return Ok(None),
        (true, true) => Err(format!(
            "the kubeconfig has both `{field}` and `{field}-data`; keep one"
        )),
        (true, false) => text::read_file(path)
            .map_err(|error| format!("cannot read the {field} {path:?}: {error}")),
        (false, true) => BASE64_MIME_PERMISSIVE
            .decode(data.as_bytes())
            .map_err(|_| format!("the kubeconfig's `{field}-data` is not base64")),
    };
    Ok(Some(Wiped::new(bytes.map_err(invalid)?)))
}
