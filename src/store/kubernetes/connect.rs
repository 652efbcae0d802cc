//! A client for a kubeconfig. kube's own builder would install a rustls provider for the whole
//! process, so the TLS is set up here, and kube adds the rest.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::process::{Command, Stdio};
use std::sync::Arc;

use data_encoding::BASE64;
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::rt::TokioExecutor;
use kube::client::{AuthError, Body, ConfigExt};
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use kube::{Client, Config};
use percent_encoding::percent_decode_str;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use rustls_platform_verifier::BuilderVerifierExt;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use tower::{BoxError, ServiceBuilder};

use crate::text::{self, Wiped, printable};
use crate::tls::{ClusterTrust, rustls_0_23};
use crate::x509::{Certificate, Identity, PrivateKey};

pub(super) fn client(config: &Config) -> io::Result<Client> {
    build(config).map_err(|error| {
        credentials_error(&*error)
            .unwrap_or_else(|| unusable(format!("the cluster's credentials: {error}")))
    })
}

fn build(config: &Config) -> Result<Client, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let Some(proxy) = &config.proxy_url else {
        return over(tcp, config);
    };
    let tunnel = match proxy.scheme_str() {
        Some("http") => Tunnel::new(
            proxy.clone(),
            secure(
                tls_builder()
                    .with_root_certificates(RootCertStore::empty())
                    .with_no_client_auth(),
                tcp,
            ),
        ),
        Some("https") => Tunnel::new(
            proxy.clone(),
            secure(
                tls_builder()
                    .with_platform_verifier()?
                    .with_no_client_auth(),
                tcp,
            ),
        ),
        _ => return Err("only a proxy with an http:// or https:// URL can be used".into()),
    };
    match proxy_credentials(proxy) {
        Some(header) => over(tunnel.with_auth(header), config),
        None => over(tunnel, config),
    }
}

fn secure(tls: ClientConfig, tcp: HttpConnector) -> HttpsConnector<HttpConnector> {
    HttpsConnector::from((tcp, tls))
}

fn tls_builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    rustls_0_23::builder(ClientConfig::builder_with_provider)
}

fn proxy_credentials(proxy: &Uri) -> Option<HeaderValue> {
    let (user, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    format!(
        "Basic {}",
        BASE64.encode(&Vec::from_iter(percent_decode_str(user)))
    )
    .parse()
    .ok()
}

fn over<T>(transport: T, config: &Config) -> Result<Client, BoxError>
where
    HttpsConnector<T>: Connect + Clone + Send + Sync + 'static,
{
    let authorization = config.auth_layer()?;
    // A plugin that has given no token has given a certificate, which kube does not hand out.
    let pair = match config
        .auth_info
        .exec
        .as_ref()
        .filter(|_| authorization.is_none())
    {
        Some(plugin) => Some(pair_from_plugin(plugin)?),
        None => stated_pair(&config.auth_info)?,
    };
    let mut https = HttpsConnectorBuilder::new()
        .with_tls_config(tls(config, pair)?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let connector = https.enable_http1().wrap_connector(transport);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(authorization)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(
            hyper_util::client::legacy::Client::builder(TokioExecutor::new())
                .build::<_, Body>(connector),
        );
    Ok(Client::new(service, &config.default_namespace))
}

fn tls(config: &Config, pair: Option<[Wiped; 2]>) -> Result<ClientConfig, BoxError> {
    let builder = tls_builder();
    let builder = match &config.root_cert {
        _ if config.accept_invalid_certs || config.root_cert_file.is_some() => {
            let file = config
                .root_cert_file
                .clone()
                .filter(|_| !config.accept_invalid_certs);
            builder
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(ClusterTrust(file)))
        }
        Some(cas) => {
            let mut roots = RootCertStore::empty();
            cas.iter().try_for_each(|ca| roots.add(ca.clone().into()))?;
            builder.with_root_certificates(roots)
        }
        None => builder.with_platform_verifier()?,
    };
    let Some([chain, key]) = pair else {
        return Ok(builder.with_no_client_auth());
    };
    let identity = Identity::new(Certificate::parse_all(&chain)?, PrivateKey::parse(&key)?)?;
    let key = SingleCertAndKey::from(rustls_0_23::certified_key(&identity)?);
    Ok(builder.with_client_cert_resolver(Arc::new(key)))
}

/// The user's certificate and key, each from the kubeconfig itself or from a file.
fn stated_pair(user: &AuthInfo) -> Result<Option<[Wiped; 2]>, BoxError> {
    let load = |data: Option<&str>, path: &Option<String>| -> Result<_, BoxError> {
        Ok(match (data, path) {
            (Some(data), _) => Some(Wiped::new(BASE64.decode(data.trim().as_bytes())?)),
            (None, Some(path)) => Some(
                text::read_file(path.as_ref())
                    .map(Wiped::new)
                    .map_err(|error| format!("cannot read {path:?}: {error}"))?,
            ),
            (None, None) => None,
        })
    };
    let key = user
        .client_key_data
        .as_ref()
        .map(ExposeSecret::expose_secret);
    match (
        load(
            user.client_certificate_data.as_deref(),
            &user.client_certificate,
        )?,
        load(key, &user.client_key)?,
    ) {
        (Some(chain), Some(key)) => Ok(Some([chain, key])),
        (None, None) => Ok(None),
        _ => Err("the user has only one of a client certificate and its key".into()),
    }
}

fn pair_from_plugin(plugin: &ExecConfig) -> Result<[Wiped; 2], BoxError> {
    let is_interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    let cluster = plugin
        .cluster
        .as_ref()
        .filter(|_| plugin.provide_cluster_info);
    let request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive, "cluster": cluster}});
    let variables = plugin
        .env
        .iter()
        .flatten()
        .filter_map(|each| each.get("name").zip(each.get("value")));

    let mut command = Command::new(plugin.command.as_deref().unwrap_or_default());
    command
        .args(plugin.args.iter().flatten())
        .envs(variables)
        .env("KUBERNETES_EXEC_INFO", request.to_string());
    for name in plugin.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    if is_interactive {
        command.stdin(Stdio::inherit()).stderr(Stdio::inherit());
    }
    let answer: Value =
        serde_json::from_slice(&Wiped::new(command.output()?.stdout)).unwrap_or_default();
    let field = |name: &str| Some(Wiped::new(answer["status"][name].as_str()?.into()));
    let pair = field("clientCertificateData").zip(field("clientKeyData"));
    Ok(pair
        .ok_or("its plugin gave neither a token nor a certificate")?
        .into())
}

/// kube's own messages for these hold a plugin's arguments, variables and output.
pub(super) fn credentials_error(error: &(dyn Error + 'static)) -> Option<io::Error> {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    let cause = match causes.find_map(|cause| cause.downcast_ref())? {
        AuthError::AuthExecStart(error) => format!("its plugin does not start ({error})"),
        AuthError::AuthExecRun { out, .. } => format!("its plugin failed ({})", out.status),
        AuthError::ReadTokenFile(error, path) => format!("cannot read {path:?} ({error})"),
        _ => "its token or its plugin's answer cannot be used".to_owned(),
    };
    Some(unusable(format!(
        "the kubeconfig gives no credentials: {cause}; `kubectl auth whoami` shows more"
    )))
}

pub(super) fn unusable(message: impl AsRef<str>) -> io::Error {
    io::Error::new(
        ErrorKind::InvalidInput,
        printable(message.as_ref()).into_owned(),
    )
}
