//! Proxies, chosen by the rules of Go's `net/http`, which kubectl and Vault's client follow.

use std::net::IpAddr;
use std::{fmt, io};

use http::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::secret::{basic_authorization, user_info};
use super::{host_of, invalid, is_loopback, shown};
use crate::text::variable;

/// Opens a stream to a server, over which TLS can then be spoken.
pub(super) type Transport =
    BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub(super) fn tcp() -> HttpConnector {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp
}

pub(super) fn direct() -> Transport {
    Transport::new(
        tcp()
            .map_response(MaybeHttpsStream::Http)
            .map_err(BoxError::from),
    )
}

pub(crate) struct Proxy(Uri);

impl Proxy {
    /// `source` says where the URL was set. No error quotes it, since it may hold a password.
    pub(crate) fn parse(url: &str, source: &str) -> io::Result<Self> {
        match url.parse::<Uri>() {
            Ok(url)
                if matches!(
                    url.scheme_str(),
                    Some("http" | "https" | "socks5" | "socks5h")
                ) =>
            {
                Ok(Self(url))
            }
            _ => Err(invalid(format!(
                "{source} is not a proxy's URL; it starts with http://, https:// or socks5://"
            ))),
        }
    }

    /// The proxy that `HTTPS_PROXY` or `HTTP_PROXY` gives for `server`, unless `NO_PROXY` has that.
    pub(crate) fn from_env(server: &Uri) -> io::Result<Option<Self>> {
        let either_case = |name: &str| {
            let value = variable(name).or_else(|| variable(&name.to_ascii_lowercase()))?;
            value.into_string().ok()
        };
        let (name, port) = match server.scheme_str() {
            Some("https") => ("HTTPS_PROXY", 443),
            _ => ("HTTP_PROXY", 80),
        };
        let (host, port) = (host_of(server), server.port_u16().unwrap_or(port));
        let exempt = either_case("NO_PROXY").unwrap_or_default();
        let is_direct =
            is_loopback(server) || exempt.split(',').any(|entry| exempts(entry, host, port));
        match either_case(name) {
            Some(_) if is_direct => Ok(None),
            Some(url) if url.contains("://") => Self::parse(&url, name).map(Some),
            Some(address) => Self::parse(&format!("http://{address}"), name).map(Some),
            None => Ok(None),
        }
    }

    pub(super) fn is_tls(&self) -> bool {
        self.0.scheme_str() == Some("https")
    }

    /// Goes through this proxy, which `connector` dials. The proxy resolves the server's name.
    pub(super) fn over(&self, connector: HttpsConnector<HttpConnector>) -> Transport {
        let login = user_info(&self.0);
        if matches!(self.0.scheme_str(), Some("http" | "https")) {
            let mut tunnel = Tunnel::new(self.0.clone(), connector);
            if let Some((user, password)) = login {
                tunnel = tunnel.with_auth(basic_authorization(&user, &password));
            }
            return Transport::new(tunnel.map_err(BoxError::from));
        }

        // The connector knows only the schemes of HTTP, and takes this one for plain TCP.
        let (host, port) = (self.0.host().unwrap_or_default(), self.0.port_u16());
        let address = format!("http://{host}:{}", port.unwrap_or(1080));
        let mut socks = SocksV5::new(address.parse().unwrap_or_default(), connector);
        if let Some((user, password)) = login {
            socks = socks.with_auth(user, password);
        }
        Transport::new(socks.map_err(|error| error.to_string().into()))
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&shown(&self.0))
    }
}

/// Whether one entry of `NO_PROXY` covers a server. A domain covers itself and the names below it,
/// and with a leading dot only those below.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let (entry, host) = (entry.trim().to_ascii_lowercase(), host.to_ascii_lowercase());
    let address = host.parse::<IpAddr>().ok();
    if entry == "*" {
        return true;
    } else if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }

    // An entry with another port keeps it, and then matches no host.
    let entry = entry
        .strip_suffix(&format!(":{port}"))
        .filter(|_| entry.parse::<IpAddr>().is_err())
        .unwrap_or(&entry);
    if address.is_some() {
        return entry.trim_matches(['[', ']']).parse().ok() == address;
    }
    match entry.strip_prefix("*.").or(entry.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => !entry.is_empty() && format!(".{host}").ends_with(&format!(".{entry}")),
    }
}

#[cfg(test)]
mod tests {
    use super::exempts;

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (entry, host, expected) in [
            ("*", "api.example.com", true),
            (" Example.com ", "API.example.com", true),
            ("example.com", "example.com", true),
            ("example.com", "myexample.com", false),
            (".example.com", "example.com", false),
            ("*.example.com", "api.example.com", true),
            ("*example.com", "api.example.com", false),
            ("example.com:6443", "example.com", true),
            ("example.com:443", "example.com", false),
            ("", "example.com.", false),
            ("192.0.2.0/24", "192.0.2.7", true),
            ("192.0.2.0/24", "198.51.100.7", false),
            ("192.0.2.7:6443", "192.0.2.7", true),
            ("2.7", "192.0.2.7", false),
            ("[2001:db8::1]:6443", "2001:db8:0::1", true),
            ("2001:db8::1:6443", "2001:db8::1", false),
            ("2001:db8::/32", "2001:db8::1", true),
        ] {
            assert_eq!(exempts(entry, host, 6443), expected, "{entry} for {host}");
        }
    }
}
