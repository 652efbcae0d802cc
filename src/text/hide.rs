//! Keeps keys, passwords and tokens out of whatever is quoted.

use std::borrow::Cow;
use std::ops::Range;

use data_encoding::BASE64_NOPAD;
use memchr::memmem;

/// What stands for a password or a token. Like `HIDDEN_KEY`, it is one word to a shell.
pub(crate) const HIDDEN: &str = "[hidden]";

/// What stands for a private key.
pub const HIDDEN_KEY: &str = "[hidden-key]";

/// Replaces keys, passwords and tokens, and leaves all else as it is.
///
/// Each is known by its form or its name, never by looking random, as digests and recipients do.
/// Call it before a value is cut short or split, which may take away what marks a secret.
pub fn hide_secrets(text: &str) -> Cow<'_, str> {
    type Find = fn(&str) -> Option<Range<usize>>;
    let kinds: [(Find, &str); 5] = [
        (pem_key, HIDDEN_KEY),
        (age_identity, HIDDEN_KEY),
        (base64_key, HIDDEN_KEY),
        (url_password, HIDDEN),
        (named_secret, HIDDEN),
    ];
    let mut text = Cow::Borrowed(text);
    for (find, stand_in) in kinds {
        let (mut done, mut rest) = (String::new(), &*text);
        for count in 1.. {
            let Some(secret) = find(rest) else { break };
            done.extend([&rest[..secret.start], stand_in]);
            // Each search may read all that is left, so after very many the rest is dropped.
            rest = if count < 100 { &rest[secret.end..] } else { "" };
        }
        if !done.is_empty() {
            text = Cow::Owned(done + rest);
        }
    }
    text
}

/// A private key's PEM block, whatever became of its line breaks, and with or without its end.
fn pem_key(text: &str) -> Option<Range<usize>> {
    const LABEL: &str = "PRIVATE KEY-----";
    if !text.contains(LABEL) {
        return None;
    }
    let label = text.find(LABEL)?;
    let body = label + LABEL.len();
    let start = text[..label].rfind("-----").unwrap_or(label);
    let is_body = |c: char| is_base64(c) || c.is_whitespace() || "\\=:,".contains(c);
    let end = end_of(text, body, is_body);
    let end = match text[body..end].find(LABEL) {
        Some(footer) => body + footer + LABEL.len(),
        None => body + text[body..end].trim_end().len(),
    };
    Some(start..end)
}

fn age_identity(text: &str) -> Option<Range<usize>> {
    let starts = ["AGE-SECRET-KEY-", "age-secret-key-1", "AGE-PLUGIN-"].into_iter();
    let starts = starts.filter(|start| text.contains(start));
    let found = starts.flat_map(|start| text.match_indices(start).map(|(at, _)| at));
    let words = found.map(|at| at..end_of(text, at, |c| c.is_ascii_alphanumeric() || c == '-'));
    words
        .filter(|word| word.len() > 20)
        .min_by_key(|word| word.start)
}

/// Base64, on one line or wrapped, that decodes to a private key in any form.
fn base64_key(text: &str) -> Option<Range<usize>> {
    const SHORTEST_KEY: usize = 40;
    const FULL_LINE: usize = 60;
    let mut end = 0;
    while text.len() - end >= SHORTEST_KEY {
        let start = end + text[end..].find(is_base64)?;
        end = end_of(text, start, is_base64);
        let line = &text[start..end];
        // Paths and hex digests have too few capitals to be worth decoding.
        let capitals = || line.bytes().filter(u8::is_ascii_uppercase).count();
        if line.len() < SHORTEST_KEY || capitals() < line.len() / 8 {
            continue;
        }

        let (mut digits, mut length) = (line.to_owned(), line.len());
        while length >= FULL_LINE {
            let next = text.len() - skip_line_break(&text[end..]).len();
            length = end_of(text, next, is_base64) - next;
            if length > 0 {
                end = next + length;
                digits += &text[next..end];
            }
        }
        if decodes_to_key(&digits) {
            return Some(start..end_of(text, end, |c| c == '='));
        }
    }
    None
}

/// Skips a line break, be it real, escaped or turned into a space.
fn skip_line_break(mut text: &str) -> &str {
    loop {
        let unescaped = text.trim_start_matches('\\');
        match unescaped.strip_prefix(['n', 'r']) {
            Some(rest) if unescaped.len() < text.len() => text = rest,
            _ if unescaped.starts_with(char::is_whitespace) => text = unescaped.trim_start(),
            _ => return text,
        }
    }
}

fn decodes_to_key(digits: &str) -> bool {
    const MARKS: [&[u8]; 10] = [
        b"PRIVATE KEY",
        b"AGE-SECRET-KEY-",
        b"openssh-key-v1",
        b"LS0tLS1CRUdJTi",                   // PEM that was encoded twice
        b"\x02\x01\x00\x02",                 // PKCS#1
        b"\x02\x01\x01\x04",                 // SEC 1
        b"\x02\x01\x00\x30",                 // PKCS#8
        b"\x02\x01\x01\x30\x05\x06",         // PKCS#8 of version 2
        b"\x2a\x86\x48\x86\xf7\x0d\x01\x05", // a key under a passphrase
        b"\x2a\x86\x48\x86\xf7\x0d\x01\x07", // PKCS#12
    ];
    let digits = digits.replace('-', "+").replace('_', "/");
    // A folder's name may stand before the key, so its first digit could be any of them.
    (0..4).any(|skipped| {
        let digits = &digits.as_bytes()[skipped..];
        let bytes = BASE64_NOPAD.decode(&digits[..digits.len() / 4 * 4]);
        bytes.is_ok_and(|bytes| {
            MARKS
                .iter()
                .any(|mark| memmem::find(&bytes, mark).is_some())
        })
    })
}

fn is_base64(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '+' | '/' | '-' | '_')
}

/// The password in `scheme://user:password@host` or `user:password@host:port`, or the token in
/// `https://token@host`. People leave `/`, `,` and `@` in a password unescaped.
fn url_password(text: &str) -> Option<Range<usize>> {
    let mut end = 0;
    loop {
        let first = end + text[end..].find('@')?;
        let start = end + text[end..first].trim_end_matches(is_in_word).len();
        let scheme = text[start..first].rfind("://").map(|at| start + at);
        let user = scheme.map_or(start, |at| at + "://".len());
        // Without schemes, only the commas tell one address of a list from the next.
        let rest = &text[first..];
        let length = rest.char_indices().find(|&(at, c)| {
            !is_in_word(c) || (c == ',' && scheme.is_none()) || rest[at..].starts_with("://")
        });
        let rest = length.map_or(rest, |(length, _)| &rest[..length]);
        let at = first + rest.rfind('@')?;
        end = at + 1;

        let is_port = |text: &str| {
            let rest = text.trim_start_matches(|c: char| c.is_ascii_digit());
            (1..=5).contains(&(text.len() - rest.len())) && !rest.starts_with(char::is_alphanumeric)
        };
        let host = &text[end..first + rest.len()];
        let has_port = host
            .rsplit(':')
            .take(host.matches(':').count())
            .any(is_port);
        let secret = match (text[user..at].split_once(':'), scheme) {
            _ if host.starts_with("sha256:") => continue,
            (Some((name, _)), _) if name.contains('/') => continue,
            (Some((_, rest)), _) if !has_port && is_port(rest) && rest.contains('/') => continue,
            (Some((_, password)), _) if scheme.is_some() || has_port => password,
            (None, Some(scheme)) if text[start..scheme].contains("http") => Some(&text[user..at])
                .filter(|token| !token.contains('/'))
                .unwrap_or_default(),
            _ => continue,
        };
        if is_written_out(secret) {
            return Some(at - secret.len()..at);
        }
    }
}

/// The value in `--password VALUE`, `SOME_TOKEN=VALUE`, `?signature=VALUE` or `--user NAME:VALUE`.
fn named_secret(text: &str) -> Option<Range<usize>> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let mut signs = text
        .bytes()
        .enumerate()
        .filter(|(_, byte)| b"= ".contains(byte));
    signs.find_map(|(at, sign)| {
        let before = text[..at].trim_end_matches(is_in_name);
        let name = &text[before.len()..at];
        if before.ends_with('/') || (sign == b' ' && !name.starts_with('-') && name != "Bearer") {
            return None;
        }
        let is_query = before.ends_with(['?', '&']);
        let is_login = name == "-u" || ends_in(name, &["user"]);
        let in_query = [
            "auth",
            "credential",
            "jwt",
            "key",
            "secret",
            "sig",
            "signature",
            "token",
        ];
        let is_secret =
            names_secret(name) || name == "Bearer" || (is_query && ends_in(name, &in_query));
        if !is_secret && !is_login {
            return None;
        }

        let mut start = end_of(text, at + 1, |c| c == ' ' && sign == b' ');
        let quote = text[start..].chars().next().filter(|c| "'\"".contains(*c));
        start += usize::from(quote.is_some());
        if sign == b' ' && text[start..].starts_with(['-', '(', '<']) {
            return None;
        } else if is_login {
            let colon = end_of(text, start, |c| is_in_name(c) || ".@".contains(c));
            // Docker's `--user 1000:1000` is a user and a group.
            if !text[colon..].starts_with(':') || text[start..colon].parse::<u32>().is_ok() {
                return None;
            }
            start = colon + 1;
        }
        let is_in_value = |c: char| match quote {
            Some(quote) => c != quote,
            None => is_in_word(c) && !(is_query && c == '&'),
        };
        let value = &text[start..];
        (value.starts_with(is_in_value) && is_written_out(value))
            .then(|| start..end_of(text, start, is_in_value))
    })
}

/// Whether a flag or a variable of this name holds a password or a token.
pub(crate) fn names_secret(name: &str) -> bool {
    let words = [
        "access-key",
        "api-key",
        "apikey",
        "client-secret",
        "pass",
        "passphrase",
        "passwd",
        "password",
        "pin",
        "pin-value",
        "secret-key",
        "token",
    ];
    // These label a PKCS#11 token, name a cluster, and choose how etcd makes tokens.
    ends_in(name, &words)
        && name != "token"
        && name != "--auth-token"
        && !ends_in(name, &["cluster-token"])
}

/// Whether a name's last words are among `endings`, in any case and with `_` for `-`.
pub(crate) fn ends_in(name: &str, endings: &[&str]) -> bool {
    let fold = |byte: u8| {
        if byte == b'_' {
            b'-'
        } else {
            byte.to_ascii_lowercase()
        }
    };
    endings.iter().any(|ending| {
        let mut name = name.bytes().rev().map(fold);
        ending.bytes().rev().all(|byte| name.next() == Some(byte))
            && name.next().is_none_or(|byte| byte == b'-')
    })
}

/// Whether a text starts with a value, and not with a variable that stands for one.
fn is_written_out(value: &str) -> bool {
    let is_reference = value.strip_prefix('$').is_some_and(|name| {
        let rest = name.trim_start_matches(|c: char| c.is_ascii_uppercase() || c == '_');
        name.starts_with(['{', '('])
            || (rest.len() < name.len() && !rest.starts_with(char::is_alphanumeric))
    });
    !value.is_empty() && !is_reference && !value.starts_with(HIDDEN)
}

fn is_in_word(c: char) -> bool {
    !c.is_whitespace() && c != '`'
}

/// Where the run of characters that starts at `start` ends.
fn end_of(text: &str, start: usize, is_in_run: impl Fn(char) -> bool) -> usize {
    text.len() - text[start..].trim_start_matches(is_in_run).len()
}
