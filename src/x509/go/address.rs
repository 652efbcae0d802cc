//! The syntax that Go demands of domains, mailboxes and URIs in a certificate.

use std::net::Ipv6Addr;

use data_encoding::HEXLOWER_PERMISSIVE;

/// Whether a name is empty, or is labels of visible ASCII with single dots between.
pub(super) fn is_domain(name: &str) -> bool {
    let is_label = |label: &str| !label.is_empty() && label.bytes().all(|b| b.is_ascii_graphic());
    name.is_empty() || name.split('.').all(is_label)
}

/// Splits an RFC 5321 mailbox into its unquoted local part and its domain in lower case.
pub(super) fn mailbox(address: &str) -> Option<(String, String)> {
    let quoted = address.strip_prefix('"');
    let mut characters = quoted.unwrap_or(address).chars();
    let mut local = String::new();
    loop {
        local.push(match (characters.next()?, quoted.is_some()) {
            ('"', true) => break characters.next().filter(|c| *c == '@').map(drop)?,
            ('@', false) => break,
            ('\\', true) => characters.next().filter(|c| !"\0\n\r".contains(*c))?,
            ('\\', false) => characters.next()?,
            (c, true) if !"\0\t\n\r".contains(c) => c,
            (c, false) if c.is_ascii_alphanumeric() || "!#$%&'*+-/=?^_`{|}~.".contains(c) => c,
            _ => return None,
        });
    }

    let domain = characters.as_str();
    let dots_fit = quoted.is_some() || !local.split('.').any(str::is_empty);
    (dots_fit && is_domain(domain)).then(|| (local, domain.to_ascii_lowercase()))
}

/// A URI's host with its port, which is empty if it has none. `None` if Go refuses the URI.
pub(crate) fn uri_authority(uri: &str) -> Option<String> {
    let (uri, fragment) = uri.split_once('#').unwrap_or((uri, ""));
    unescape(fragment)?;
    if uri.starts_with(':') || uri.contains(|c: char| c.is_ascii_control()) {
        return None;
    }

    let (scheme, rest) = uri
        .split_once(':')
        .filter(|(s, _)| is_scheme(s))
        .unwrap_or(("", uri));
    let rest = rest.split('?').next()?;
    if !rest.starts_with('/') {
        let is_path = || !rest.split('/').take(1).any(|first| first.contains(':'));
        let valid = !scheme.is_empty() || (is_path() && unescape(rest).is_some());
        return valid.then(String::new);
    }

    let has_authority = !scheme.is_empty() || !rest.starts_with("///");
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) if has_authority => rest.split_once('/').unwrap_or((rest, "")),
        _ => ("", rest),
    };
    let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
    unescape(path)?;
    unescape(user)?;
    if !is_made_of(user, "-._:~!$&'()*+,;=%@") {
        return None;
    }
    let is_web = matches!(&*scheme.to_ascii_lowercase(), "http" | "https");
    host_and_port(host, is_web).filter(|host| is_domain(host))
}

fn host_and_port(host: &str, is_web: bool) -> Option<String> {
    let (port, zone) = match host.strip_prefix('[') {
        Some(literal) if !literal.contains('[') => {
            let (address, port) = literal.rsplit_once(']')?;
            let (address, zone) = match address.split_once("%25") {
                Some((_, "")) | None => (address, ""),
                Some(zoned) => zoned,
            };
            address.parse::<Ipv6Addr>().ok()?;
            match port {
                "" => ("", zone),
                port => (port.strip_prefix(':')?, zone),
            }
        }
        _ if host.contains('[') => return None,
        _ if is_web => (host.split_once(':').map_or("", |(_, port)| port), ""),
        _ => (host.rsplit_once(':').map_or("", |(_, port)| port), ""),
    };

    // Outside a zone, the only ASCII that may be escaped is the percent sign itself.
    let escapes = host.matches('%').count() - zone.matches('%').count();
    let only_percent = host.matches("%25").count() >= escapes;
    let allowed = |text: &str| is_made_of(text, "-._~!$&'()*+,;=:[]<>\"%");
    let valid = port.bytes().all(|b| b.is_ascii_digit()) && only_percent && allowed(host);
    unescape(host).filter(|host| valid && allowed(host))
}

fn is_scheme(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic()) && is_made_of(word, "+-.")
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// Undoes percent escapes, each byte becoming one character.
fn unescape(text: &str) -> Option<String> {
    let mut parts = text.split('%');
    let mut plain = parts.next()?.to_owned();
    for part in parts {
        let (hex, rest) = part.split_at_checked(2)?;
        let byte = HEXLOWER_PERMISSIVE.decode(hex.as_bytes()).ok()?;
        plain.extend(byte.into_iter().map(char::from));
        plain.push_str(rest);
    }
    Some(plain)
}
