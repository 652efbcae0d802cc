//! Keys under a passphrase: PKCS#8, and the older OpenSSL form that cfssl still reads.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use md5::{Digest, Md5};
use pkcs8::EncryptedPrivateKeyInfoRef;
use zeroize::Zeroizing;

use super::KeyError;

pub(super) enum Sealed<'a> {
    Pkcs8(&'a [u8]),
    /// `info` is the `DEK-Info` header: a cipher's name, a comma, and the IV in hex.
    Legacy {
        info: &'a str,
        data: &'a [u8],
    },
}

impl<'a> Sealed<'a> {
    pub(super) fn detect(headers: &'a [(String, String)], der: &'a [u8]) -> Option<Self> {
        if let Some((_, info)) = headers.iter().find(|(name, _)| name == "DEK-Info") {
            return Some(Self::Legacy { info, data: der });
        }

        // Plain keys start with a version; this has only a cipher and its output.
        let shape = yasna::parse_der(der, |reader| {
            reader.read_sequence(|fields| {
                fields
                    .next()
                    .read_sequence_of(|field| field.read_der().map(drop))?;
                fields.next().read_bytes()
            })
        });
        shape.is_ok().then_some(Self::Pkcs8(der))
    }

    pub(super) fn open(&self, passphrase: &[u8]) -> Result<Zeroizing<Vec<u8>>, KeyError> {
        match *self {
            Self::Pkcs8(der) => {
                let sealed = EncryptedPrivateKeyInfoRef::try_from(der);
                let opened = sealed
                    .map_err(|_| KeyError::UnsupportedCipher)?
                    .decrypt(passphrase);
                let opened = opened.map_err(|_| KeyError::WrongPassphrase)?;
                Ok(Zeroizing::new(opened.as_bytes().to_vec()))
            }
            Self::Legacy { info, data } => {
                let (cipher, iv) = info.split_once(',').ok_or(KeyError::Malformed)?;
                let iv = data_encoding::HEXUPPER_PERMISSIVE.decode(iv.trim().as_bytes());
                let iv = iv.map_err(|_| KeyError::Malformed)?;
                let open = match cipher.trim() {
                    "AES-128-CBC" => open_legacy::<cbc::Decryptor<aes::Aes128>>,
                    "AES-192-CBC" => open_legacy::<cbc::Decryptor<aes::Aes192>>,
                    "AES-256-CBC" => open_legacy::<cbc::Decryptor<aes::Aes256>>,
                    "DES-EDE3-CBC" => open_legacy::<cbc::Decryptor<des::TdesEde3>>,
                    _ => return Err(KeyError::UnsupportedCipher),
                };
                open(passphrase, &iv, data)
            }
        }
    }
}

fn open_legacy<Cipher: KeyIvInit + BlockModeDecrypt>(
    passphrase: &[u8],
    iv: &[u8],
    data: &[u8],
) -> Result<Zeroizing<Vec<u8>>, KeyError> {
    // OpenSSL's EVP_BytesToKey with MD5 and one round, salted with the start of the IV.
    let salt = iv.get(..8).ok_or(KeyError::Malformed)?;
    let mut key: Zeroizing<Vec<u8>> = Zeroizing::new(Vec::with_capacity(32));
    for _ in 0..2 {
        let digest = Md5::new().chain_update(&*key).chain_update(passphrase);
        key.extend(digest.chain_update(salt).finalize());
    }
    key.truncate(Cipher::key_size());

    let cipher = Cipher::new_from_slices(&key, iv).map_err(|_| KeyError::Malformed)?;
    let mut buffer = Zeroizing::new(data.to_vec());
    let plain = cipher.decrypt_padded::<Pkcs7>(&mut buffer);
    let length = plain.map_err(|_| KeyError::WrongPassphrase)?.len();
    buffer.truncate(length);
    Ok(buffer)
}
