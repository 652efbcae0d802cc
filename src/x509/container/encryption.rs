//! Decryption under a passphrase, within a limit on the work that one file may cause.

use std::cell::Cell;

use aws_lc_rs::{aead, digest, hmac};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, InnerIvInit, KeyInit};
use data_encoding::HEXUPPER_PERMISSIVE;
use md5::{Digest, Md5};
use pbkdf2::pbkdf2_hmac;
use sha2::{Sha224, Sha256, Sha384, Sha512};
use x509_parser::asn1_rs::oid;

use super::ContainerError;
use super::ContainerError::{Malformed, UnsupportedCipher, WrongPassphrase};
use super::read::{self, count, fields};
use crate::text::{Wiped, limits};
use crate::x509::der::{Element, INTEGER};

pub(super) const PBES2: &[u8] = &oid!(raw 1.2.840.113549.1.5.13);
pub(super) const PBKDF2: &[u8] = &oid!(raw 1.2.840.113549.1.5.12);
pub(super) const AES_256: &[u8] = &oid!(raw 2.16.840.1.101.3.4.1.42);
const PBMAC1: &[u8] = &oid!(raw 1.2.840.113549.1.5.14);
const SCRYPT: &[u8] = &oid!(raw 1.3.6.1.4.1.11591.4.11);

/// A cipher: its name in a PEM header, its identifier, and the length of its key.
struct Cipher(&'static str, &'static [u8], usize, Decrypt);
type Decrypt = fn(key: &[u8], iv: &[u8], data: Wiped) -> Result<Wiped, ContainerError>;

#[rustfmt::skip]
const CIPHERS: &[Cipher] = &[
    Cipher("AES-128-CBC", &oid!(raw 2.16.840.1.101.3.4.1.2), 16, cbc::<aes::Aes128>),
    Cipher("AES-192-CBC", &oid!(raw 2.16.840.1.101.3.4.1.22), 24, cbc::<aes::Aes192>),
    Cipher("AES-256-CBC", AES_256, 32, cbc::<aes::Aes256>),
    Cipher("DES-EDE3-CBC", &oid!(raw 1.2.840.113549.3.7), 24, cbc::<des::TdesEde3>),
    Cipher("AES-128-GCM", &oid!(raw 2.16.840.1.101.3.4.1.6), 16, gcm),
    Cipher("AES-256-GCM", &oid!(raw 2.16.840.1.101.3.4.1.46), 32, gcm),
];

/// Opens what one file holds under a passphrase.
pub(crate) struct Unlocker<'a> {
    passphrase: Option<&'a [u8]>,
    rounds_left: Cell<u64>,
}

impl<'a> Unlocker<'a> {
    pub(crate) fn new(passphrase: Option<&'a [u8]>) -> Self {
        Self {
            passphrase,
            rounds_left: Cell::new(limits::PASSPHRASE_ROUNDS),
        }
    }

    /// `info` is the `DEK-Info` header: a cipher's name, a comma, and the IV in hex.
    pub(crate) fn decrypt_pem(&self, info: &str, data: &[u8]) -> Result<Wiped, ContainerError> {
        let passphrase = self.passphrase.ok_or(ContainerError::Encrypted)?;
        let (name, iv) = info.split_once(',').ok_or(Malformed)?;
        let cipher = CIPHERS.iter().find(|cipher| cipher.0 == name.trim());
        let Cipher(_, _, length, decrypt) = cipher.ok_or(UnsupportedCipher)?;
        let iv = HEXUPPER_PERMISSIVE
            .decode(iv.trim().as_bytes())
            .or(Err(Malformed))?;
        let key = openssl_key(passphrase, iv.get(..8).ok_or(Malformed)?);
        decrypt(&key[..*length], &iv, data.to_vec().into())
    }

    pub(crate) fn decrypt_pkcs8(&self, der: &[u8]) -> Result<Wiped, ContainerError> {
        let passphrase = self.passphrase.ok_or(ContainerError::Encrypted)?;
        let [algorithm, data] = fields(read::parse(der)?)?;
        self.decrypt(&Passphrase::new(passphrase), algorithm, data)
    }

    /// Calls `open` with the passphrase, and then with the empty one that many PKCS#12 files have.
    pub(super) fn try_each<T>(
        &self,
        open: impl Fn(&Passphrase<'_>) -> Result<T, ContainerError>,
    ) -> Result<T, ContainerError> {
        // Writers disagree on whether an empty passphrase keeps its closing zero.
        let absent = Passphrase(b"", Wiped::default());
        let known = self.passphrase.into_iter().chain([&b""[..]]);
        for passphrase in known.map(Passphrase::new).chain([absent]) {
            match open(&passphrase) {
                Err(WrongPassphrase) => {}
                Err(ContainerError::TooMuchWork) if Some(passphrase.0) != self.passphrase => break,
                outcome => return outcome,
            }
        }
        Err(self
            .passphrase
            .map_or(ContainerError::Encrypted, |_| WrongPassphrase))
    }

    /// Decrypts under PBES2 (RFC 8018), or one of PKCS#12's legacy schemes (RFC 7292, appendix C).
    pub(super) fn decrypt(
        &self,
        passphrase: &Passphrase<'_>,
        algorithm: Element<'_>,
        data: Element<'_>,
    ) -> Result<Wiped, ContainerError> {
        let [scheme, parameters] = fields(algorithm)?;
        if scheme.content == PBES2 {
            let [derivation, cipher] = fields(parameters)?;
            let [cipher, iv] = fields(cipher)?;
            let cipher = CIPHERS.iter().find(|known| known.1 == cipher.content);
            let Cipher(_, _, length, decrypt) = cipher.ok_or(UnsupportedCipher)?;
            let key = self.derive(passphrase, derivation, *length)?;
            return decrypt(&key, iv.content, read::octets(data)?);
        }

        let legacy = scheme
            .content
            .strip_prefix(&oid!(raw 1.2.840.113549.1.12.1));
        let (length, decrypt): (usize, Decrypt) = match legacy {
            Some([3]) => (24, cbc::<des::TdesEde3>),
            Some([4]) => (16, cbc::<des::TdesEde2>),
            Some([5]) => (16, cbc::<rc2::Rc2>),
            Some([6]) => (5, cbc::<rc2::Rc2>),
            _ => return Err(UnsupportedCipher),
        };
        let [salt, rounds] = fields(parameters)?;
        let input = (&passphrase.1[..], salt.content, self.spend(count(rounds)?)?);
        let key = SHA1.pkcs12_key(input, Purpose::Key, length);
        let iv = SHA1.pkcs12_key(input, Purpose::Iv, 8);
        decrypt(&key[..length], &iv[..8], read::octets(data)?)
    }

    /// Checks the MAC of a PKCS#12 file, in its own form or as PBMAC1 (RFC 9579).
    pub(super) fn check_mac(
        &self,
        passphrase: &Passphrase<'_>,
        mac: Element<'_>,
        content: &[u8],
    ) -> Result<(), ContainerError> {
        let [digest_info, salt, rounds] = fields(mac)?;
        let [algorithm, expected] = fields(digest_info)?;
        let [name, parameters] = fields(algorithm)?;
        let (hash, key) = if name.content == PBMAC1 {
            let [derivation, hmac] = fields(parameters)?;
            let [_, _, length] = fields(fields::<2>(derivation)?[1])?;
            let key = self.derive(passphrase, derivation, count(length)?.min(64) as usize)?;
            (Hash::named(fields::<1>(hmac)?[0].content)?, key)
        } else {
            let hash = Hash::named(name.content)?;
            let rounds = if rounds.is_present() {
                count(rounds)?
            } else {
                1
            };
            let input = (&passphrase.1[..], salt.content, self.spend(rounds)?);
            (hash, hash.pkcs12_key(input, Purpose::Mac, 1))
        };
        let key = hmac::Key::new(hash.hmac, &key);
        hmac::verify(&key, content, expected.content).or(Err(WrongPassphrase))
    }

    /// PBKDF2 or scrypt.
    fn derive(
        &self,
        passphrase: &Passphrase<'_>,
        derivation: Element<'_>,
        length: usize,
    ) -> Result<Wiped, ContainerError> {
        let [function, parameters] = fields(derivation)?;
        let [salt, cost, third, fourth] = fields(parameters)?;
        let mut key = Wiped::new(vec![0; length]);
        if function.content == PBKDF2 {
            // An optional key length comes before the optional hash.
            let hash = match fields(if third.tag == INTEGER { fourth } else { third })? {
                [name] if name.is_present() => Hash::named(name.content)?,
                _ => SHA1,
            };
            (hash.pbkdf2)(
                passphrase.0,
                salt.content,
                self.spend(count(cost)?)?,
                &mut key,
            );
        } else if function.content == SCRYPT {
            let (n, r, p) = (count(cost)?, count(third)?, count(fourth)?);
            // The passes before and after the N rounds cost 16 more, and more with a long salt.
            let passes = 16 + salt.content.len() as u64 / 64;
            self.spend(n.saturating_add(passes).saturating_mul(r).saturating_mul(p))?;
            let cost =
                scrypt::Params::new(n.ilog2() as u8, r as u32, p as u32).or(Err(Malformed))?;
            scrypt::scrypt(passphrase.0, salt.content, &cost, &mut key).or(Err(Malformed))?;
        } else {
            return Err(UnsupportedCipher);
        }
        Ok(key)
    }

    fn spend(&self, rounds: u64) -> Result<u32, ContainerError> {
        let left = self.rounds_left.get().checked_sub(rounds);
        self.rounds_left
            .set(left.ok_or(ContainerError::TooMuchWork)?);
        u32::try_from(rounds).or(Err(ContainerError::TooMuchWork))
    }
}

/// A passphrase as it was given, and in UTF-16.
pub(super) struct Passphrase<'a>(&'a [u8], Wiped);

impl<'a> Passphrase<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self(bytes, utf16(bytes))
    }
}

fn cbc<C: KeyInit + BlockCipherDecrypt>(
    key: &[u8],
    iv: &[u8],
    mut data: Wiped,
) -> Result<Wiped, ContainerError> {
    let cipher = C::new_from_slice(key).or(Err(Malformed))?;
    let mode = cbc::Decryptor::inner_iv_slice_init(cipher, iv).or(Err(Malformed))?;
    let length = mode
        .decrypt_padded::<Pkcs7>(&mut data)
        .or(Err(WrongPassphrase))?
        .len();
    data.truncate(length);
    Ok(data)
}

/// OpenSSL encrypts no key in this mode. The `pkcs8` crate does, with the nonce in the IV's place.
fn gcm(key: &[u8], nonce: &[u8], mut data: Wiped) -> Result<Wiped, ContainerError> {
    let algorithm = if key.len() == 16 {
        &aead::AES_128_GCM
    } else {
        &aead::AES_256_GCM
    };
    let key = aead::UnboundKey::new(algorithm, key).or(Err(Malformed))?;
    let nonce = aead::Nonce::try_assume_unique_for_key(nonce).or(Err(UnsupportedCipher))?;
    let opened = aead::LessSafeKey::new(key).open_in_place(nonce, aead::Aad::empty(), &mut data);
    let length = opened.or(Err(WrongPassphrase))?.len();
    data.truncate(length);
    Ok(data)
}

// The ways in which a passphrase becomes a key.

pub(super) struct Hash {
    pub(super) oid: &'static [u8],
    pub(super) hmac_oid: &'static [u8],
    pub(super) hmac: hmac::Algorithm,
    pub(super) pbkdf2: fn(&[u8], &[u8], u32, &mut [u8]),
}

pub(super) static SHA1: &Hash = &HASHES[0];
pub(super) static SHA256: &Hash = &HASHES[2];

#[rustfmt::skip]
static HASHES: [Hash; 5] = [
    Hash { oid: &oid!(raw 1.3.14.3.2.26), hmac_oid: &oid!(raw 1.2.840.113549.2.7),
           hmac: hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, pbkdf2: pbkdf2_hmac::<sha1::Sha1> },
    Hash { oid: &oid!(raw 2.16.840.1.101.3.4.2.4), hmac_oid: &oid!(raw 1.2.840.113549.2.8),
           hmac: hmac::HMAC_SHA224, pbkdf2: pbkdf2_hmac::<Sha224> },
    Hash { oid: &oid!(raw 2.16.840.1.101.3.4.2.1), hmac_oid: &oid!(raw 1.2.840.113549.2.9),
           hmac: hmac::HMAC_SHA256, pbkdf2: pbkdf2_hmac::<Sha256> },
    Hash { oid: &oid!(raw 2.16.840.1.101.3.4.2.2), hmac_oid: &oid!(raw 1.2.840.113549.2.10),
           hmac: hmac::HMAC_SHA384, pbkdf2: pbkdf2_hmac::<Sha384> },
    Hash { oid: &oid!(raw 2.16.840.1.101.3.4.2.3), hmac_oid: &oid!(raw 1.2.840.113549.2.11),
           hmac: hmac::HMAC_SHA512, pbkdf2: pbkdf2_hmac::<Sha512> },
];

/// What a PKCS#12 key is derived for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Key = 1,
    Iv = 2,
    Mac = 3,
}

impl Hash {
    /// By its own identifier, or that of its HMAC.
    pub(super) fn named(oid: &[u8]) -> Result<&'static Self, ContainerError> {
        let hash = HASHES.iter().find(|h| h.oid == oid || h.hmac_oid == oid);
        hash.ok_or(UnsupportedCipher)
    }

    /// RFC 7292, appendix B.2. Gives whole hashes, to at least `length` bytes.
    pub(super) fn pkcs12_key(
        &self,
        (passphrase, salt, rounds): (&[u8], &[u8], u32),
        purpose: Purpose,
        length: usize,
    ) -> Wiped {
        let hash = self.hmac.digest_algorithm();
        let block = hash.block_len();
        let mut input = Wiped::new(Vec::with_capacity(
            3 * block + salt.len() + passphrase.len(),
        ));
        input.resize(block, purpose as u8);
        for part in [salt, passphrase] {
            input.extend(part.iter().cycle().take(part.len().next_multiple_of(block)));
        }

        let mut key = Wiped::new(Vec::with_capacity(length + hash.output_len()));
        while key.len() < length {
            let first = digest::digest(hash, &input);
            let sum = (1..rounds).fold(first, |sum, _| digest::digest(hash, sum.as_ref()));
            key.extend_from_slice(sum.as_ref());
            // Each block of the salt and passphrase grows by the hash plus one.
            for number in input.chunks_mut(block).skip(1) {
                let mut carry = 1;
                for (at, byte) in number.iter_mut().enumerate().rev() {
                    carry += u16::from(*byte) + u16::from(sum.as_ref()[at % hash.output_len()]);
                    (*byte, carry) = (carry as u8, carry >> 8);
                }
            }
        }
        key
    }
}

/// A passphrase as PKCS#12's own derivation takes it: UTF-16, with a closing zero.
pub(super) fn utf16(passphrase: &[u8]) -> Wiped {
    let text = String::from_utf8_lossy(passphrase);
    let mut bytes = Wiped::new(Vec::with_capacity(2 * passphrase.len() + 2));
    bytes.extend(text.encode_utf16().chain([0]).flat_map(u16::to_be_bytes));
    bytes
}

/// OpenSSL's `EVP_BytesToKey` with MD5 and one round. Gives 32 bytes.
pub(super) fn openssl_key(passphrase: &[u8], salt: &[u8]) -> Wiped {
    let mut key = Wiped::new(Vec::with_capacity(32));
    for _ in 0..2 {
        let digest = Md5::new().chain_update(&*key).chain_update(passphrase);
        key.extend(digest.chain_update(salt).finalize());
    }
    key
}
