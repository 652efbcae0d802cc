//! A kubeconfig's credential plugin. Its arguments, variables and output may all be secret, so no
//! error holds any of them.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

use data_encoding::BASE64;
use serde::Deserialize;
use serde_json::{Value, json};
use time::OffsetDateTime;
use zeroize::Zeroizing;

use super::kubeconfig::Cluster;
use crate::network::{self, invalid};
use crate::text::Wiped;

const V1: &str = "client.authentication.k8s.io/v1";
const V1_BETA: &str = "client.authentication.k8s.io/v1beta1";

/// The extension of a cluster that is meant for its plugin.
const EXTENSION: &str = "client.authentication.k8s.io/exec";

/// Our own secrets, which a plugin has no use for.
const HIDDEN: [&str; 3] = ["PKI_IDENTITY", "PKI_PASSPHRASE", "PKI_PKCS11_PIN"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Plugin {
    pub(super) command: PathBuf,
    api_version: String,
    args: Vec<String>,
    env: Vec<Variable>,
    install_hint: String,
    interactive_mode: String,
    provide_cluster_info: bool,
}

impl Plugin {
    pub(super) fn run(&self, cluster: &Cluster) -> io::Result<Credentials> {
        let is_interactive = self.is_interactive()?;
        let mut request = json!({"apiVersion": self.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
        if self.provide_cluster_info {
            request["spec"]["cluster"] = describe(cluster)?;
        }

        let output = if is_interactive {
            // Someone who is logging in may take their time.
            let mut command = self.command(&request);
            command
                .stdin(Stdio::inherit())
                .stderr(Stdio::inherit())
                .output()
        } else {
            network::call("the kubeconfig's credential plugin", || {
                let mut command = self.command(&request);
                async move { Ok(tokio::task::spawn_blocking(move || command.output()).await?) }
            })?
        };
        let Output { status, stdout, .. } = output.map_err(|error| {
            let cause = format!("{error}. {}", self.install_hint);
            failed(&format!(
                "its plugin does not start ({})",
                cause.trim_end_matches(['.', ' ', '\n'])
            ))
        })?;
        let stdout = Wiped::new(stdout);
        if !status.success() {
            return Err(failed(&format!("its plugin failed ({status})")));
        }
        self.credentials(&stdout)
            .ok_or_else(|| failed("its plugin's answer cannot be used"))
    }

    fn is_interactive(&self) -> io::Result<bool> {
        let has_terminal = io::stdin().is_terminal();
        match (&*self.api_version, &*self.interactive_mode) {
            (V1 | V1_BETA, "Never") => Ok(false),
            (V1 | V1_BETA, "IfAvailable") | (V1_BETA, "") => Ok(has_terminal),
            (V1 | V1_BETA, "Always") if has_terminal => Ok(true),
            (V1 | V1_BETA, "Always") => {
                Err(failed("its plugin needs a terminal, and there is none"))
            }
            (V1 | V1_BETA, _) => Err(failed(
                "its plugin's `interactiveMode` is not Never, IfAvailable or Always",
            )),
            _ => Err(failed(&format!(
                "its plugin's `apiVersion` is not {V1} or {V1_BETA}"
            ))),
        }
    }

    fn command(&self, request: &Value) -> Command {
        let mut command = Command::new(&self.command);
        for name in HIDDEN {
            command.env_remove(name);
        }
        command
            .args(&self.args)
            .envs(self.env.iter().map(|each| (&each.name, &*each.value)))
            .env("KUBERNETES_EXEC_INFO", request.to_string());
        command
    }

    fn credentials(&self, stdout: &[u8]) -> Option<Credentials> {
        let answer = crate::text::yaml::as_kubectl_reads(str::from_utf8(stdout).ok()?)?;
        if answer["apiVersion"] != self.api_version || answer["kind"] != "ExecCredential" {
            return None;
        }
        let field = |name: &str| {
            answer["status"][name]
                .as_str()
                .filter(|text| !text.is_empty())
        };
        let secret = |name| field(name).map(|text| Wiped::new(text.into()));
        let (token, pair) = match ["token", "clientCertificateData", "clientKeyData"].map(secret) {
            [token, Some(chain), Some(key)] => (token, Some([chain, key])),
            [Some(token), None, None] => (Some(token), None),
            _ => return None,
        };
        let expires = field("expirationTimestamp").map(crate::value::parse_time);
        Some(Credentials {
            token,
            pair,
            expires: expires.transpose().ok()?,
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: Zeroizing<String>,
}

#[derive(Default)]
pub(super) struct Credentials {
    pub(super) token: Option<Wiped>,
    /// A certificate and its key.
    pub(super) pair: Option<[Wiped; 2]>,
    /// When to ask for them again.
    pub(super) expires: Option<OffsetDateTime>,
}

fn describe(cluster: &Cluster) -> io::Result<Value> {
    let extension = cluster
        .extensions
        .iter()
        .find(|each| each["name"] == EXTENSION);
    Ok(json!({
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": cluster.cas()?.map(|pem| BASE64.encode(&pem)),
        "proxy-url": cluster.proxy_url,
        "config": extension.map(|each| &each["extension"]),
    }))
}

fn failed(cause: &str) -> io::Error {
    invalid(format!(
        "the kubeconfig gives no credentials: {cause}; `kubectl auth whoami` shows more"
    ))
}
