use std::fmt;

use crate::verify::code::Code;
use crate::verify::finding::{Finding, LaterRule};
use crate::x509::pem::Format;
use crate::x509::{Certificate, Defect, KeyError, PrivateKey};

/// The bytes of a file exactly as etcd would read them, and the name that findings give it.
#[derive(Clone, Copy)]
pub struct RawFile<'a> {
    pub(super) name: &'a str,
    pub(super) bytes: &'a [u8],
    pub(super) parsed: &'a [Certificate],
    keys: &'a [PrivateKey],
    pub(super) mode: Option<u32>,
}

impl<'a> RawFile<'a> {
    /// Names some bytes. Nothing is read from disk.
    pub fn new(name: &'a str, bytes: &'a [u8]) -> Self {
        Self {
            name,
            bytes,
            parsed: &[],
            keys: &[],
            mode: None,
        }
    }

    /// Gives its Unix permission bits, so that a key which everyone can read gets a warning.
    #[must_use]
    pub fn with_mode(self, mode: u32) -> Self {
        Self {
            mode: Some(mode),
            ..self
        }
    }

    /// Offers the file's certificates in order, to save parsing them and checking signatures again.
    pub(crate) fn with_certificates(self, parsed: &'a [Certificate]) -> Self {
        Self { parsed, ..self }
    }

    /// Offers the file's keys, to save deriving a public half again.
    pub(crate) fn with_keys(self, keys: &'a [PrivateKey]) -> Self {
        Self { keys, ..self }
    }

    pub(super) fn key(&self, der: &[u8]) -> Result<PrivateKey, KeyError> {
        match self.keys.first().filter(|key| key.is_encoded_as(der)) {
            Some(key) => Ok(key.duplicate()),
            None => PrivateKey::from_der(der),
        }
    }

    pub(crate) fn name(&self) -> &'a str {
        self.name
    }

    pub(super) fn certificate(&self, index: usize, der: &[u8]) -> Result<Certificate, Defect> {
        match self.parsed.get(index).filter(|parsed| parsed.der() == der) {
            Some(parsed) => Ok(parsed.clone()),
            None => Certificate::read(der),
        }
    }
}

/// Leaves out the bytes, which may be a key.
impl fmt::Debug for RawFile<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawFile({:?}, {} bytes)", self.name, self.bytes.len())
    }
}

/// The warning for a file with a private key, if every user can read it.
pub(crate) fn readable_key(file: &str, mode: Option<u32>) -> Option<Finding> {
    let mode = mode.filter(|mode| mode & 0o004 != 0)? & 0o777;
    Some(Finding::warning(
        Code::KeyReadable,
        file,
        format!("it holds a private key that every user can read (mode {mode:04o})"),
        "give it to the user that the program runs as, then chmod 600 it; for a mounted Secret, set the volume's defaultMode to 0440 and the pod's fsGroup",
    ))
}

/// The error for a container where etcd expects PEM.
pub(super) fn container(file: &str, format: Format) -> Finding {
    let (what, fix) = match format {
        Format::Pkcs7 => (
            "a PKCS#7 chain",
            "take the certificates out with `openssl pkcs7 -print_certs`, adding `-inform DER` if \
             the file is binary",
        ),
        Format::Pkcs12 => (
            "PKCS#12",
            "take the certificates out with `openssl pkcs12 -nokeys`, and the key with `openssl \
             pkcs12 -nocerts -nodes`",
        ),
        Format::JavaKeystore => (
            "a Java keystore",
            "convert it with `keytool -importkeystore -srckeystore FILE -destkeystore FILE.p12 \
             -deststoretype PKCS12`, and that to PEM with `openssl pkcs12 -nodes`",
        ),
    };
    let message = format!("the file is {what}, which etcd cannot read");
    Finding::error(Code::NotPem, file, message, fix)
}

/// The error for a certificate that Go does not parse. `which` says which one of the file.
pub(super) fn unparsable(file: &str, which: &str, defect: &Defect) -> Finding {
    let fix = match defect {
        Defect::NegativeSerial => "reissue it with a positive serial number",
        Defect::TrailingData => "write it again as a plain certificate, with `openssl x509`",
        Defect::Curve | Defect::Point => "reissue it for an uncompressed key on P-256, by name",
        _ => "restore it from its source, or reissue it",
    };
    let message = format!("Go cannot parse {which}: {defect}");
    let rule = matches!(defect, Defect::NegativeSerial).then_some(LaterRule::PositiveSerial);
    Finding::error(Code::CertUnparsable, file, message, fix).under_rule(rule)
}

/// The error for a certificate whose fields can be read, if Go does not parse it.
pub(crate) fn refused(file: &str, certificate: &Certificate) -> Option<Finding> {
    let defect = certificate.defect()?;
    Some(unparsable(
        file,
        &format!("the certificate {}", certificate.subject()),
        defect,
    ))
}
