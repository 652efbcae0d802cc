//! Runs requests for callers that are not asynchronous, with retries and a deadline.

#[cfg(any(feature = "kubernetes", feature = "vault"))]
mod client;
#[cfg(any(feature = "kubernetes", feature = "vault"))]
mod proxy;
#[cfg(any(feature = "kubernetes", feature = "vault"))]
mod secret;

use std::error::Error;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::LazyLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use http::header::RETRY_AFTER;
use http::{Response, Uri};
use tokio::runtime::{Builder, Runtime};

use crate::text::printable;
#[cfg(feature = "kubernetes")]
pub(crate) use secret::{basic_authorization, user_info};
#[cfg(any(feature = "kubernetes", feature = "vault"))]
pub(crate) use {
    client::{HttpClient, Trust},
    proxy::Proxy,
    secret::secret_header,
};

/// For one request, its retries included.
const DEADLINE: Duration = Duration::from_secs(20);

/// The pauses before each retry, in milliseconds.
const PAUSES: [u64; 4] = [50, 250, 750, 2000];

/// It has threads of its own and is never dropped, so it works inside a caller's runtime too.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("etcd-pki-network");
    builder.enable_all().build()
});

/// Waits for the future that `attempt` makes, and makes another while that meets an [`outage`].
/// So a request must be safe to repeat, as a conditional write is.
pub(crate) fn call<T, F>(server: &str, attempt: impl Fn() -> F) -> io::Result<T>
where
    T: Send + 'static,
    F: Future<Output = io::Result<T>> + Send + 'static,
{
    let runtime = RUNTIME.as_ref().map_err(io::Error::other)?;
    let (deadline, mut pauses) = (Instant::now() + DEADLINE, PAUSES.into_iter());
    loop {
        let (future, (sender, receiver)) = (attempt(), mpsc::channel());
        let task = runtime.spawn(async move { drop(sender.send(future.await)) });
        let error = match receiver.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            Ok(Err(error)) if error.kind() == ErrorKind::NotConnected => error,
            Ok(result) => return result,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(io::Error::other(format!("the client for {server} failed")));
            }
            Err(RecvTimeoutError::Timeout) => {
                task.abort();
                let message = format!("{server} gave no answer in {} seconds", DEADLINE.as_secs());
                return Err(io::Error::new(ErrorKind::TimedOut, message));
            }
        };
        // A server that says when to come back is asked again for as long as the deadline allows.
        let outage = error
            .get_ref()
            .and_then(|inner| inner.downcast_ref::<Outage>());
        let asked = outage.and_then(|outage| outage.retry_after);
        let pause = asked.or_else(|| pauses.next().map(Duration::from_millis));
        let left = deadline.saturating_duration_since(Instant::now());
        thread::sleep(pause.filter(|pause| *pause < left).ok_or(error)?);
    }
}

/// A failure that may pass.
pub(crate) fn outage(message: &str) -> io::Error {
    Outage::error(message, None)
}

/// An answer that is not a success. `message` may hold the server's words.
pub(crate) fn refused<T>(answer: &Response<T>, message: &str) -> io::Error {
    let kind = match answer.status().as_u16() {
        401 | 403 => ErrorKind::PermissionDenied,
        404 => ErrorKind::NotFound,
        400 | 501 => ErrorKind::InvalidInput,
        408 | 429 | 500.. => {
            let header = answer.headers().get(RETRY_AFTER);
            let seconds = header.and_then(|value| value.to_str().ok()?.parse().ok());
            let seconds = seconds.filter(|seconds| *seconds > 0);
            return Outage::error(message, seconds.map(Duration::from_secs));
        }
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, printable(message).into_owned())
}

/// A setting that cannot be used.
pub(crate) fn invalid(message: impl AsRef<str>) -> io::Error {
    io::Error::new(
        ErrorKind::InvalidInput,
        printable(message.as_ref()).into_owned(),
    )
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Outage {
    message: String,
    retry_after: Option<Duration>,
}

impl Outage {
    fn error(message: &str, retry_after: Option<Duration>) -> io::Error {
        let message = printable(message).into_owned();
        let outage = Self {
            message,
            retry_after,
        };
        io::Error::new(ErrorKind::NotConnected, outage)
    }
}

/// The innermost error, such as "Connection refused". Those round it only name a client's layers.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.last().unwrap_or(error).to_string()
}

/// As in kOps and kubectl, the environment's proxy is not used for such a host.
pub(crate) fn is_loopback(url: &Uri) -> bool {
    let host = host_of(url);
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn host_of(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

/// `None` unless it is an `http://` or `https://` URL with a host.
pub(crate) fn parse_url(text: &str) -> Option<Uri> {
    let url: Uri = text.parse().ok()?;
    let host = url.host().filter(|host| !host.is_empty())?;
    // `Uri` takes a port that is no number for none, and the request would go to the default one.
    let (_, port) = url.authority()?.as_str().rsplit_once(host)?;
    let is_sound = port.len() <= 1 || url.port().is_some();
    (is_sound && matches!(url.scheme_str(), Some("http" | "https"))).then_some(url)
}

/// The URL without its user, password and query, and without a slash at its end.
pub(crate) fn shown(url: &Uri) -> String {
    let authority = url.authority().map_or("", |authority| authority.as_str());
    let address = authority.rsplit('@').next().unwrap_or_default();
    let scheme = url.scheme_str().unwrap_or_default();
    format!("{scheme}://{address}{}", url.path().trim_end_matches('/'))
}
