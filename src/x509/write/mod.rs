//! Certificates and CRLs, built by rcgen and signed here.
//!
//! rcgen re-encodes names, keeping one value of a repeated attribute, and knows few kinds of
//! public key. Go matches an issuer byte for byte. So rcgen lays the structure out around
//! placeholders, the exact names and key are spliced in, and the result is signed once.

mod certificate;
mod crl;
mod subject;

use rcgen::{CertificateParams, Issuer, KeyIdMethod, SignatureAlgorithm};

pub(crate) use self::certificate::{Purpose, Template};
pub(crate) use self::crl::crl;
pub(crate) use self::subject::Subject;
use super::{KeyError, PrivateKey};

/// Stands in for both keys while rcgen lays a structure out.
#[derive(Clone, Copy)]
struct Placeholder(&'static SignatureAlgorithm);

impl Placeholder {
    fn issuer(self, key_id: Option<&[u8]>) -> Issuer<'static, Self> {
        let mut params = CertificateParams::default();
        params.key_identifier_method = KeyIdMethod::PreSpecified(key_id.unwrap_or(&[]).to_vec());
        Issuer::new(params, self)
    }
}

impl rcgen::PublicKeyData for Placeholder {
    fn der_bytes(&self) -> &[u8] {
        &[]
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.0
    }
}

impl rcgen::SigningKey for Placeholder {
    fn sign(&self, _: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        Ok(Vec::new())
    }
}

/// Replaces fields of `draft`'s signed part, by position, and signs it.
fn splice_and_sign(
    draft: &[u8],
    replacements: &[(usize, &[u8])],
    key: &PrivateKey,
) -> Result<Vec<u8>, KeyError> {
    let (fields, algorithm) = yasna::parse_der(draft, |reader| {
        reader.read_sequence(|parts| {
            let fields = parts.next().collect_sequence_of(|field| field.read_der())?;
            let algorithm = parts.next().read_der()?;
            parts.next().read_der()?;
            Ok((fields, algorithm))
        })
    })
    .map_err(|_| KeyError::Backend)?;

    let signed = yasna::construct_der(|writer| {
        writer.write_sequence(|sequence| {
            for (position, field) in fields.iter().enumerate() {
                let replacement = replacements.iter().find(|(at, _)| *at == position);
                sequence
                    .next()
                    .write_der(replacement.map_or(field, |(_, der)| der));
            }
        });
    });
    let signature = key.signer()?.sign(&signed)?;
    Ok(yasna::construct_der(|writer| {
        writer.write_sequence(|parts| {
            parts.next().write_der(&signed);
            parts.next().write_der(&algorithm);
            parts
                .next()
                .write_bitvec_bytes(&signature, signature.len() * 8);
        });
    }))
}
