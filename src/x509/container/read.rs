//! The certificates and keys in a PKCS#7 chain (RFC 2315) or a PKCS#12 file (RFC 7292).

use std::iter;

use x509_parser::asn1_rs::{FromBer, oid};

use super::ContainerError::{self, Encrypted};
use super::encryption::{Passphrase, Unlocker};
use crate::text::{Wiped, limits};
use crate::x509::der::{Element, OCTET_STRING, constructed};
use crate::x509::pem::Format;

pub(super) const DATA: &[u8] = &oid!(raw 1.2.840.113549.1.7.1);
const ENCRYPTED_DATA: &[u8] = &oid!(raw 1.2.840.113549.1.7.6);
const KEY_BAG: &[u8] = &oid!(raw 1.2.840.113549.1.12.10.1.1);
pub(super) const ENCRYPTED_KEY_BAG: &[u8] = &oid!(raw 1.2.840.113549.1.12.10.1.2);
pub(super) const CERTIFICATE_BAG: &[u8] = &oid!(raw 1.2.840.113549.1.12.10.1.3);

/// What a container holds, as DER and in the file's order.
#[derive(Default)]
pub(crate) struct Opened {
    pub(crate) certificates: Vec<Wiped>,
    pub(crate) keys: Vec<Wiped>,
}

pub(crate) fn open(
    format: Format,
    bytes: &[u8],
    unlocker: &Unlocker<'_>,
) -> Result<Opened, ContainerError> {
    match format {
        Format::Pkcs7 => pkcs7(parse(bytes)?),
        Format::Pkcs12 => {
            match unlocker.try_each(|guess| pkcs12(parse(bytes)?, unlocker, Some(guess))) {
                Err(Encrypted) => pkcs12(parse(bytes)?, unlocker, None).or(Err(Encrypted)),
                opened => opened,
            }
        }
        Format::JavaKeystore => Err(ContainerError::JavaKeystore),
    }
}

fn pkcs7(file: Element<'_>) -> Result<Opened, ContainerError> {
    let [_version, _digests, _content, list] = fields(typed(file)?.1)?;
    let mut opened = Opened::default();
    if list.tag != constructed(0) {
        return Ok(opened);
    }
    // One more than the limit lets the caller see that it was passed.
    for item in items(list).take(limits::CERTIFICATES + 1) {
        opened.certificates.push(item?.whole.to_vec().into());
    }
    Ok(opened)
}

/// Without a passphrase it reads, as Java does, a truststore in which nothing is encrypted.
fn pkcs12(
    file: Element<'_>,
    unlocker: &Unlocker<'_>,
    passphrase: Option<&Passphrase<'_>>,
) -> Result<Opened, ContainerError> {
    let [_version, content, mac] = fields(file)?;
    let content = octets(typed(content)?.1)?;
    if let Some(passphrase) = passphrase
        && mac.is_present()
    {
        unlocker.check_mac(passphrase, mac, &content)?;
    }

    let mut opened = Opened::default();
    for safe in items(parse(&content)?) {
        let bags = match typed(safe?)? {
            (DATA, bags) => octets(bags)?,
            (ENCRYPTED_DATA, encrypted) => {
                let [_version, info] = fields(encrypted)?;
                let [_kind, algorithm, data] = fields(info)?;
                unlocker.decrypt(passphrase.ok_or(Encrypted)?, algorithm, data)?
            }
            _ => return Err(ContainerError::UnsupportedCipher),
        };
        // Without a MAC, noise is the only sign of a wrong passphrase that left valid padding.
        for bag in items(parse(&bags).or(Err(ContainerError::WrongPassphrase))?) {
            match typed(bag?)? {
                (CERTIFICATE_BAG, bag) => opened.certificates.push(octets(typed(bag)?.1)?),
                (KEY_BAG, _) if passphrase.is_none() => return Err(Encrypted),
                (KEY_BAG, key) => opened.keys.push(key.whole.to_vec().into()),
                (ENCRYPTED_KEY_BAG, key) => {
                    let [algorithm, data] = fields(key)?;
                    opened.keys.push(unlocker.decrypt(
                        passphrase.ok_or(Encrypted)?,
                        algorithm,
                        data,
                    )?);
                }
                // CRLs and other secrets.
                _ => {}
            }
        }
    }
    Ok(opened)
}

/// Splits a ContentInfo or a bag into the identifier of its type and its value.
fn typed(element: Element<'_>) -> Result<(&[u8], Element<'_>), ContainerError> {
    let [kind, value] = fields(element)?;
    Ok((kind.content, parse(value.content)?))
}

// Windows and Bouncy Castle write containers in BER, with open lengths and strings in pieces.

/// The bit of a tag that marks an element as holding others.
const CONSTRUCTED: u8 = 0x20;

pub(super) fn parse(mut bytes: &[u8]) -> Result<Element<'_>, ContainerError> {
    Element::take_ber(&mut bytes).ok_or(ContainerError::Malformed)
}

/// The elements inside `list`. The caller stops at the first error.
pub(super) fn items(
    mut list: Element<'_>,
) -> impl Iterator<Item = Result<Element<'_>, ContainerError>> {
    iter::from_fn(move || {
        let is_done = list.content.is_empty();
        (!is_done).then(|| Element::take_ber(&mut list.content).ok_or(ContainerError::Malformed))
    })
}

/// The first `N` elements inside `outer`. Those that are missing are absent elements.
pub(super) fn fields<const N: usize>(
    outer: Element<'_>,
) -> Result<[Element<'_>; N], ContainerError> {
    let mut fields = [Element::default(); N];
    for (field, item) in fields.iter_mut().zip(items(outer)) {
        *field = item?;
    }
    Ok(fields)
}

/// The bytes of an OCTET STRING under any tag.
pub(super) fn octets(string: Element<'_>) -> Result<Wiped, ContainerError> {
    if string.tag & CONSTRUCTED == 0 {
        let bytes = string.is_present().then(|| string.content.to_vec().into());
        return bytes.ok_or(ContainerError::Malformed);
    }
    let mut bytes = Wiped::new(Vec::with_capacity(string.content.len()));
    for piece in items(string) {
        match piece? {
            piece if piece.tag == OCTET_STRING => bytes.extend_from_slice(piece.content),
            _ => return Err(ContainerError::Malformed),
        }
    }
    Ok(bytes)
}

/// An INTEGER above zero.
pub(super) fn count(integer: Element<'_>) -> Result<u64, ContainerError> {
    match u64::from_ber(integer.whole) {
        Ok((_, count @ 1..)) => Ok(count),
        _ => Err(ContainerError::Malformed),
    }
}
