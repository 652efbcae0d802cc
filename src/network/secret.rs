//! Passwords and tokens, from a URL and in a header.

use std::io;

use data_encoding::BASE64;
use http::{HeaderValue, Uri};
use percent_encoding::percent_decode_str;

use super::invalid;

/// The user and the password before the host.
pub(crate) fn user_info(url: &Uri) -> Option<(String, String)> {
    let (both, _) = url.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = both.split_once(':').unwrap_or((both, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}

pub(crate) fn basic_authorization(user: &str, password: &str) -> HeaderValue {
    let value = format!(
        "Basic {}",
        BASE64.encode(format!("{user}:{password}").as_bytes())
    );
    secret_header("", value.as_bytes()).expect("base64 is valid in a header")
}

/// A header's value that `Debug` hides. `what` names it in the error.
pub(crate) fn secret_header(what: &str, value: &[u8]) -> io::Result<HeaderValue> {
    let mut value = HeaderValue::from_bytes(value).map_err(|_| {
        invalid(format!(
            "{what} has a line break or a control character in it"
        ))
    })?;
    value.set_sensitive(true);
    Ok(value)
}
