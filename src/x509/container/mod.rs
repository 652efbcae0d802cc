//! PKCS#7 chains, PKCS#12 files, and keys under a passphrase. All are taken and given as DER.

mod encryption;
mod read;

use std::borrow::Cow;

use aws_lc_rs::{digest, hmac};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeEncrypt, KeyIvInit};
use x509_parser::asn1_rs::{ToDer, oid};
use zeroize::Zeroizing;

use super::certificate::Certificate;
use super::der::{self, BMP_STRING, NULL, OCTET_STRING, SET, constructed, sequence};
use crate::error::Remedy;
use crate::text::limits;
use encryption::{AES_256, PBES2, PBKDF2, Purpose, SHA256};
use read::{CERTIFICATE_BAG, DATA, ENCRYPTED_KEY_BAG};

pub(crate) use encryption::Unlocker;
pub(crate) use read::open;

/// A PKCS#7 or PKCS#12 file, or a Java keystore, could not be opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[error("{}; {}", self.cause_and_fix().0, self.cause_and_fix().1)]
pub enum ContainerError {
    /// The file is damaged.
    Malformed,
    /// The file is encrypted and no passphrase was given.
    Encrypted,
    /// The passphrase does not open the file. Damage to its content looks the same.
    WrongPassphrase,
    /// The file is protected with a cipher or hash that is not supported.
    UnsupportedCipher,
    /// Trying the passphrase would take more work than the limit.
    TooMuchWork,
    /// The file is in one of Java's own formats, JKS or JCEKS.
    JavaKeystore,
}

impl ContainerError {
    pub(crate) fn cause_and_fix(&self) -> (Cow<'static, str>, &'static str) {
        let (cause, fix) = match self {
            Self::Malformed => (
                "the PKCS#7 or PKCS#12 file is cut short or damaged",
                "restore it from its source",
            ),
            Self::Encrypted => ("the PKCS#12 file is encrypted", "give its passphrase"),
            Self::WrongPassphrase => ("the passphrase does not open the PKCS#12 file", "check it"),
            Self::UnsupportedCipher => (
                "the PKCS#12 file's cipher is not supported",
                "convert it with `openssl pkcs12 -legacy`",
            ),
            Self::TooMuchWork => {
                let limit = limits::PASSPHRASE_ROUNDS;
                let cause =
                    format!("its passphrase is hashed more than the limit of {limit} times");
                return (cause.into(), "decrypt it with openssl");
            }
            Self::JavaKeystore => (
                "this is a Java keystore",
                "convert it with `keytool -importkeystore -srckeystore FILE -destkeystore FILE.p12 -deststoretype PKCS12`",
            ),
        };
        (cause.into(), fix)
    }

    /// What the caller can do about it.
    pub fn remedies(&self) -> Vec<Remedy> {
        Vec::from_iter((*self == Self::Encrypted).then_some(Remedy::Passphrase))
    }
}

const X509_CERTIFICATE: &[u8] = &oid!(raw 1.2.840.113549.1.9.22.1);
const LOCAL_KEY_ID: &[u8] = &oid!(raw 1.2.840.113549.1.9.21);

const FRIENDLY_NAME: &[u8] = &oid!(raw 1.2.840.113549.1.9.20);
/// Java's own attribute. It ignores a certificate that has neither this nor a key.
const TRUSTED_FOR: &[u8] = &oid!(raw 2.16.840.1.113894.746875.1.1);
const ANY_USAGE: &[u8] = &oid!(raw 2.5.29.37.0);
const ROUNDS: u32 = 100_000;

/// A PKCS#12 file with the algorithms that OpenSSL 3 and Java choose: PBKDF2, AES-256 and SHA-256.
///
/// `chain` starts with the certificate of `key`, which is PKCS#8. The last three values are random.
pub(crate) fn write_pkcs12(
    chain: &[&[u8]],
    key: &[u8],
    passphrase: &str,
    [key_salt, iv, mac_salt]: [[u8; 16]; 3],
) -> Option<Vec<u8>> {
    let rounds = ROUNDS.to_der_vec().ok()?;
    let mut secret = Zeroizing::new([0; 32]);
    (SHA256.pbkdf2)(passphrase.as_bytes(), &key_salt, ROUNDS, &mut *secret);
    let cipher = cbc::Encryptor::<aes::Aes256>::new_from_slices(&*secret, &iv).ok()?;
    let mut buffer = vec![0; key.len() + iv.len()];
    let encrypted = cipher.encrypt_padded_b2b::<Pkcs7>(key, &mut buffer).ok()?;
    let derivation = sequence(&[&octets(&key_salt), &rounds, &named(SHA256.hmac_oid, NULL)]);
    let scheme = sequence(&[&named(PBKDF2, &derivation), &named(AES_256, &octets(&iv))]);
    let key = sequence(&[&named(PBES2, &scheme), &octets(encrypted)]);

    // Readers pair the key with the certificate that has the same identifier.

    let identifier = set(&named(LOCAL_KEY_ID, &set(&octets(&[1]))));
    let mut bags = typed(ENCRYPTED_KEY_BAG, &key, &identifier);
    for (position, certificate) in chain.iter().enumerate() {
        let attributes = if position == 0 { &identifier[..] } else { &[] };
        bags.extend(certificate_bag(certificate, attributes));
    }
    with_mac(&bags, passphrase, &mac_salt)
}

/// A PKCS#12 file in which Java takes each of `cas` as a trusted entry.
///
/// It holds no secret, so nothing is encrypted, and the salt can follow from the content.
pub(crate) fn write_truststore(cas: &[Certificate], passphrase: &str) -> Option<Vec<u8>> {
    let bag = |ca: &Certificate| {
        // The CAs of a keyset share a common name, and Java keeps one entry for each alias.
        let name = ca.subject().common_name().unwrap_or("ca");
        let alias = format!("{name}-{:.16}", ca.fingerprint());
        let alias = Vec::from_iter(alias.encode_utf16().flat_map(u16::to_be_bytes));
        let mut attributes = [
            named(FRIENDLY_NAME, &set(&der::encode(BMP_STRING, &[&alias]))),
            named(TRUSTED_FOR, &set(&der::oid(ANY_USAGE))),
        ];
        attributes.sort();
        certificate_bag(ca.der(), &set(&attributes.concat()))
    };
    let bags = Vec::from_iter(cas.iter().flat_map(bag));
    let salt = digest::digest(&digest::SHA256, &bags);
    with_mac(&bags, passphrase, salt.as_ref())
}

/// The whole file around `bags`.
fn with_mac(bags: &[u8], passphrase: &str, salt: &[u8]) -> Option<Vec<u8>> {
    let content = sequence(&[&typed(DATA, &octets(&sequence(&[bags])), &[])]);

    let passphrase = encryption::utf16(passphrase.as_bytes());
    let mac_key = SHA256.pkcs12_key((&passphrase, salt, ROUNDS), Purpose::Mac, 1);
    let mac = hmac::sign(&hmac::Key::new(SHA256.hmac, &mac_key), &content);
    let mac = sequence(&[&named(SHA256.oid, NULL), &octets(mac.as_ref())]);
    let mac = sequence(&[&mac, &octets(salt), &ROUNDS.to_der_vec().ok()?]);
    let content = typed(DATA, &octets(&content), &[]);
    Some(sequence(&[&[der::INTEGER, 1, 3], &content, &mac]))
}

fn certificate_bag(certificate: &[u8], attributes: &[u8]) -> Vec<u8> {
    let certificate = typed(X509_CERTIFICATE, &octets(certificate), &[]);
    typed(CERTIFICATE_BAG, &certificate, attributes)
}

fn set(items: &[u8]) -> Vec<u8> {
    der::encode(SET, &[items])
}

fn octets(bytes: &[u8]) -> Vec<u8> {
    der::encode(OCTET_STRING, &[bytes])
}

/// An AlgorithmIdentifier or an attribute.
fn named(oid: &[u8], value: &[u8]) -> Vec<u8> {
    sequence(&[&der::oid(oid), value])
}

/// A ContentInfo or a bag.
fn typed(oid: &[u8], value: &[u8], attributes: &[u8]) -> Vec<u8> {
    let value = der::encode(constructed(0), &[value]);
    sequence(&[&der::oid(oid), &value, attributes])
}
