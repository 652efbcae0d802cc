//! What Go sees in the bytes of each file that etcd is given.

use std::collections::HashSet;
use std::fmt;

use super::leaf::Sourced;
use crate::report::{Code, Finding, LaterRule, list};
use crate::x509::go::structure::Defect;
use crate::x509::pem::{self, Block, Flaw, Format};
use crate::x509::{Certificate, KeyError, PrivateKey, chain_pem};

/// The bytes of a file exactly as etcd would read them, and the name that findings give it.
#[derive(Clone, Copy)]
pub struct RawFile<'a> {
    pub(crate) name: &'a str,
    pub(crate) bytes: &'a [u8],
    pub(crate) parsed: &'a [Certificate],
    keys: &'a [PrivateKey],
    pub(crate) mode: Option<u32>,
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

    pub(crate) fn key(&self, der: &[u8]) -> Result<PrivateKey, KeyError> {
        match self.keys.first().filter(|key| key.is_encoded_as(der)) {
            Some(key) => Ok(key.duplicate()),
            None => PrivateKey::from_der(der),
        }
    }

    pub(crate) fn certificate(&self, index: usize, der: &[u8]) -> Result<Certificate, Defect> {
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
pub(crate) fn container(file: &str, format: Format) -> Finding {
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
pub(crate) fn unparsable(file: &str, which: &str, defect: &Defect) -> Finding {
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
    let which = format!("the certificate {}", certificate.subject());
    Some(unparsable(file, &which, defect))
}

// The PEM blocks that Go finds in a file, set against those that the file was meant to hold.

pub(crate) struct PemFile<'a> {
    pub(crate) file: RawFile<'a>,
    pub(crate) visible: Vec<Block>,
    /// Blocks that are whole, but that Go passes over.
    pub(crate) hidden: Vec<Block>,
    damaged: Vec<pem::Damaged>,
}

impl<'a> PemFile<'a> {
    pub(crate) fn read(file: RawFile<'a>) -> Self {
        // Encoding what is already parsed is quicker than decoding the file again.
        let visible = if chain_pem(file.parsed).as_bytes() == file.bytes {
            let block = |each: &Certificate| Block::new("CERTIFICATE", each.der(), None);
            file.parsed.iter().map(block).collect()
        } else {
            pem::strict_blocks(file.bytes)
        };
        let (mut hidden, mut damaged) = (Vec::new(), Vec::new());
        if visible.is_empty() || visible.len() != pem::count_begins(file.bytes) {
            let scan = pem::scan(file.bytes);
            let seen: HashSet<&[u8]> = visible.iter().map(|block| block.der.as_slice()).collect();
            let blocks = scan.blocks.into_iter();
            hidden.extend(blocks.filter(|block| !seen.contains(block.der.as_slice())));
            damaged = scan.damaged;
        }
        Self {
            file,
            visible,
            hidden,
            damaged,
        }
    }

    /// The certificates that Go passes over, each with the reason.
    pub(crate) fn hidden_certificates(&self) -> Vec<Sourced> {
        let blocks = self
            .hidden
            .iter()
            .filter(|block| block.may_be_certificate());
        let read = |block: &Block| {
            Some(Sourced {
                certificate: Certificate::read(&block.der).ok()?,
                file: self.file.name.into(),
                hidden: Some(self.why_skipped(block, "x509")),
            })
        };
        blocks.filter_map(read).collect()
    }

    /// `tool` is the openssl command for this kind of block.
    pub(crate) fn why_skipped(&self, block: &Block, tool: &str) -> Finding {
        let (code, message, fix) = match block.flaw {
            Some(Flaw::Bom) => (
                Code::PemBom,
                "a byte order mark stands before a BEGIN line, so etcd skips that block",
                "save the file as UTF-8 without a byte order mark".into(),
            ),
            Some(Flaw::Utf16) => (
                Code::PemBom,
                "the file is UTF-16 with a byte order mark, so etcd finds no PEM in it",
                "save it as UTF-8 without a byte order mark".into(),
            ),
            Some(Flaw::Joined) => (
                Code::PemJoined,
                "one block's END and the next one's BEGIN share a line, so etcd skips both blocks",
                "put a line break between them".into(),
            ),
            Some(Flaw::Indented) => (
                Code::PemIndented,
                "a BEGIN or END marker does not start its line, so etcd skips that block",
                "remove the spaces or other text before each marker".into(),
            ),
            Some(Flaw::LineBreaks) => (
                Code::PemDamaged,
                "a block's line breaks are lost, are bare CRs or are written as \\n, so etcd skips it",
                "give it real line breaks; in YAML, write it as a `|` block".into(),
            ),
            Some(Flaw::Der) => (
                Code::NotPem,
                "the file is DER, and etcd reads only PEM",
                format!("convert it with `openssl {tool} -inform DER`"),
            ),
            Some(Flaw::Bare) => (
                Code::NotPem,
                "the file is base64 with no BEGIN and END lines, so etcd finds no PEM in it",
                format!("convert it with `base64 -d | openssl {tool} -inform DER`"),
            ),
            Some(Flaw::Base64) => (
                Code::ExtraBase64,
                "the PEM is wrapped in one more layer of base64, so etcd finds none",
                "decode it once; a Secret's `data` takes base64 once, and `stringData` none".into(),
            ),
            None => (
                Code::PemDamaged,
                "a block's BEGIN and END lines or its base64 padding are malformed, so etcd skips it",
                "give both lines the same label between five dashes and nothing else, or restore \
                 the file from its source"
                    .into(),
            ),
        };
        Finding::error(code, self.file.name, message, fix)
    }

    /// The error for the damaged blocks with such a label, if there are any.
    pub(crate) fn damage(&self, wanted: fn(&str) -> bool) -> Option<Finding> {
        let blocks = self.damaged.iter().filter(|block| wanted(&block.label));
        let mut lines = blocks.map(|block| block.line).peekable();
        lines.peek()?;
        let message = format!(
            "the block on line {} is cut short or is not base64, so etcd skips it",
            list(lines),
        );
        let fix = "restore the file from its source";
        Some(Finding::error(
            Code::PemDamaged,
            self.file.name,
            message,
            fix,
        ))
    }

    /// The error for a file that holds nothing of the kind `wanted`, not even in a hidden block.
    pub(crate) fn lacks(&self, wanted: &str, code_if_other: Code) -> Finding {
        let blocks = self.visible.iter().chain(&self.hidden);
        if let Some(format) = blocks.clone().find_map(Block::container) {
            return container(self.file.name, format);
        }
        let mut labels = Vec::from_iter(blocks.map(|block| block.label.as_str()));
        labels.retain(|label| !label.is_empty());
        labels.dedup();
        let (code, message) = if !labels.is_empty() {
            (
                code_if_other,
                format!("the file holds no {wanted}, only {}", list(labels)),
            )
        } else if self.file.bytes.trim_ascii().is_empty() {
            (Code::NotPem, "the file is empty".to_owned())
        } else {
            (Code::NotPem, format!("the file holds no {wanted} in PEM"))
        };
        let fix = format!("check the path, and put the {wanted} there as PEM");
        Finding::error(code, self.file.name, message, fix)
    }
}

// A `--key-file`. Go takes the first block whose label ends in PRIVATE KEY.

fn is_key(label: &str) -> bool {
    label == "PRIVATE KEY" || label.ends_with(" PRIVATE KEY")
}

pub(crate) fn has_key(pem_file: &PemFile<'_>) -> bool {
    pem_file.visible.iter().any(|block| is_key(&block.label))
}

/// The key that the file was meant to hold, if it can be read, and why etcd would not load it.
pub(crate) fn read(pem_file: &PemFile<'_>, findings: &mut Vec<Finding>) -> Option<PrivateKey> {
    let is_meant = |block: &&Block| {
        let is_bare_key = || PrivateKey::from_der(&block.der).err() != Some(KeyError::Malformed);
        is_key(&block.label) || (block.label.is_empty() && is_bare_key())
    };
    let visible = pem_file.visible.iter().find(|block| is_key(&block.label));
    let block = visible.or_else(|| {
        let block = pem_file.hidden.iter().find(is_meant)?;
        findings.push(pem_file.why_skipped(block, "pkey"));
        Some(block)
    });
    let Some(block) = block else {
        let damage = pem_file.damage(is_key);
        findings.push(damage.unwrap_or_else(|| pem_file.lacks("private key", Code::KeyUnusable)));
        return None;
    };

    let key = pem_file.file.key(&block.der);
    let key = key.and_then(|key| key.check_as_go().map(|()| key));
    key.map_err(|error| findings.push(unusable(pem_file.file.name, block, error)))
        .ok()
}

fn unusable(file: &str, block: &Block, error: KeyError) -> Finding {
    let error = block.dek_info().map_or(error, |_| KeyError::Encrypted);
    let (message, fix) = match error {
        KeyError::Encrypted => (
            "the key is encrypted, and etcd takes no passphrase",
            "decrypt it with `openssl pkey`, and let only etcd's user read the result",
        ),
        KeyError::ExplicitCurve => (
            "the key does not name its curve, and Go takes no explicit parameters",
            "convert it with `openssl ec -param_enc named_curve`",
        ),
        KeyError::UnsupportedAlgorithm => (
            "the key is not RSA, Ed25519 or ECDSA on P-256, P-384 or P-521",
            "make a key of one of those kinds, and reissue the certificate for it",
        ),
        KeyError::Inconsistent => (
            "the numbers of this RSA key do not belong together",
            "restore it from its source, or make a new key and certificate",
        ),
        _ if block.label.starts_with("OPENSSH") => (
            "the key is in OpenSSH's format, which Go's TLS does not read",
            "convert it with `ssh-keygen -p -m PKCS8`",
        ),
        _ => (
            "the key is not valid PKCS#1, SEC1 or PKCS#8",
            "restore it from its source, or make a new key and certificate",
        ),
    };
    Finding::error(Code::KeyUnusable, file, message, fix)
}
