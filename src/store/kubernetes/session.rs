//! Connects to the cluster of a kubeconfig's context, and keeps its credentials fresh.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::ClientConfig;
use rustls::sign::SingleCertAndKey;
use rustls_pki_types::ServerName;
use time::{Duration, OffsetDateTime};

use super::kubeconfig::{Context, User};
use super::plugin::Credentials;
use crate::network::{self, HttpClient, Proxy, Trust, invalid};
use crate::text::Wiped;
use crate::tls::rustls_0_23;
use crate::x509::{Certificate, Fingerprint, Identity, PrivateKey};

/// How long a token, a certificate and the CAs are used before their files are read again. The
/// kubelet replaces a pod's while it runs.
const FILES_LAST: Duration = Duration::MINUTE;

const ESCAPED_IN_HEADER_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// Hands out the present [`Session`], and opens the next when that one has expired.
pub(super) struct Sessions {
    context: Context,
    present: Mutex<Option<Arc<Session>>>,
}

impl Sessions {
    pub(super) fn new(context: Context) -> Self {
        Self {
            context,
            present: Mutex::default(),
        }
    }

    pub(super) fn present(&self) -> io::Result<Arc<Session>> {
        let mut present = self.present.lock().unwrap_or_else(PoisonError::into_inner);
        let now = OffsetDateTime::now_utc();
        match &*present {
            Some(session) if session.expires.is_none_or(|end| now < end) => Ok(Arc::clone(session)),
            old => match (Session::open(&self.context, now), old) {
                (Ok(new), _) => Ok(Arc::clone(present.insert(Arc::new(new)))),
                // A program may be given its files only while it starts.
                (Err(_), Some(old)) if self.context.user.exec.is_none() => Ok(Arc::clone(old)),
                (Err(error), _) => Err(error),
            },
        }
    }

    /// Has the next request get new credentials, since the server has refused these.
    pub(super) fn end(&self) {
        *self.present.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// A client with one set of credentials.
pub(super) struct Session {
    /// The URL without a password, and without a slash at its end.
    pub(super) server: String,
    /// A digest of the CAs that it trusts for the server.
    pub(super) ca: Fingerprint,
    client: HttpClient,
    headers: HeaderMap,
    expires: Option<OffsetDateTime>,
}

impl Session {
    fn open(context: &Context, now: OffsetDateTime) -> io::Result<Self> {
        let Context { cluster, user } = context;
        let url = server_url(&cluster.server)?;
        let proxy = match &*cluster.proxy_url {
            "" => Proxy::from_env(&url)?,
            stated => Some(Proxy::parse(stated, "the kubeconfig's `proxy-url`")?),
        };
        let server_name = (!cluster.tls_server_name.is_empty())
            .then(|| ServerName::try_from(cluster.tls_server_name.clone()))
            .transpose()
            .map_err(|_| {
                invalid("the kubeconfig's `tls-server-name` is not a name or an address")
            })?;
        let cas = cluster
            .cas()?
            .map(|pem| Certificate::parse_all(&pem))
            .transpose();
        let cas = cas.map_err(|error| invalid(format!("the kubeconfig's CA: {error}")))?;
        let ca =
            Fingerprint::of(&Vec::from_iter(cas.iter().flatten().map(Certificate::der)).concat());

        let (mut headers, mut credentials) = (impersonation(user)?, Credentials::default());
        let mut login = network::user_info(&url);
        // Like kubectl, we send the user's credentials only over TLS.
        let is_tls = url.scheme_str() == Some("https");
        if is_tls {
            credentials = credentials_of(context, now)?;
            if !user.username.is_empty() {
                login.get_or_insert((user.username.clone(), user.password.to_string()));
            }
        }
        if let Some((name, password)) = login {
            let value = network::basic_authorization(&name, &password);
            headers.insert(AUTHORIZATION, value);
        } else if let Some(token) = &credentials.token {
            let value = Wiped::new([b"Bearer ", token.trim_ascii()].concat());
            let value = network::secret_header("the kubeconfig's token", &value)?;
            headers.insert(AUTHORIZATION, value);
        }

        let trust = match cas {
            Some(cas) => Trust::Only(cas),
            None if cluster.insecure_skip_tls_verify => Trust::Any,
            None => Trust::system_if_needed(&url, proxy.as_ref()),
        };
        let tls = tls(trust, credentials.pair)?;
        Ok(Self {
            server: network::shown(&url),
            ca,
            client: HttpClient::new(&url, tls, server_name, proxy.as_ref()),
            headers,
            expires: credentials.expires,
        })
    }

    /// The request's URI is a path and a query.
    pub(super) async fn send(&self, mut request: Request<Vec<u8>>) -> io::Result<Response<Wiped>> {
        let url = format!("{}{}", self.server, request.uri());
        *request.uri_mut() = url.parse().map_err(io::Error::other)?;
        request.headers_mut().extend(self.headers.clone());
        self.client.send(request).await
    }
}

fn server_url(server: &str) -> io::Result<Uri> {
    let scheme = if server.contains("://") {
        ""
    } else {
        "http://"
    };
    network::parse_url(&format!("{scheme}{server}")).ok_or_else(|| {
        invalid("the kubeconfig's `server` is not a URL such as https://api.example.com:6443")
    })
}

/// The plugin is asked only if the kubeconfig itself has no credentials.
fn credentials_of(context: &Context, now: OffsetDateTime) -> io::Result<Credentials> {
    let user = &context.user;
    match (user.token()?, user.pair()?, &user.exec) {
        (None, None, Some(plugin)) if user.username.is_empty() => plugin.run(&context.cluster),
        (token, pair, _) => Ok(Credentials {
            token,
            pair,
            expires: Some(now + FILES_LAST),
        }),
    }
}

fn tls(trust: Trust, pair: Option<[Wiped; 2]>) -> io::Result<ClientConfig> {
    let builder = trust.into_builder()?;
    let Some([chain, key]) = pair else {
        return Ok(builder.with_no_client_auth());
    };
    let load = || -> Result<_, tower::BoxError> {
        let identity = Identity::new(Certificate::parse_all(&chain)?, PrivateKey::parse(&key)?)?;
        Ok(SingleCertAndKey::from(rustls_0_23::certified_key(
            &identity,
        )?))
    };
    let key =
        load().map_err(|error| invalid(format!("the kubeconfig's client certificate: {error}")))?;
    Ok(builder.with_client_cert_resolver(Arc::new(key)))
}

/// The headers with which the user acts as another.
fn impersonation(user: &User) -> io::Result<HeaderMap> {
    let mut fields = vec![
        ("user".to_owned(), &user.r#as),
        ("uid".to_owned(), &user.as_uid),
    ];
    fields.retain(|(_, value)| !value.is_empty());
    fields.extend(user.as_groups.iter().map(|each| ("group".to_owned(), each)));
    for (key, values) in &user.as_user_extra {
        let name = format!("extra-{}", utf8_percent_encode(key, ESCAPED_IN_HEADER_NAME));
        fields.extend(values.iter().map(|value| (name.clone(), value)));
    }
    let mut map = HeaderMap::new();
    for (name, value) in fields {
        let name = HeaderName::try_from(format!("impersonate-{name}")).ok();
        let header = name.zip(HeaderValue::from_str(value).ok());
        let added = header.and_then(|(name, value)| map.try_append(name, value).ok());
        added.ok_or_else(|| invalid("the kubeconfig's `as` fields cannot be sent as headers"))?;
    }
    Ok(map)
}
