use super::{PublicKey, pem};

impl PublicKey {
    /// The key in a PKCS#10 certificate request, as PEM or DER, once its signature is checked.
    ///
    /// Nothing else is taken from a request: its subject, names and extensions are only what the
    /// sender would like.
    pub fn from_csr(bytes: &[u8]) -> Result<Self, CsrError> {
        let blocks = pem::lenient_blocks(bytes);
        let block = blocks
            .iter()
            .find(|block| block.label.is_empty() || block.label.ends_with("CERTIFICATE REQUEST"))
            .ok_or(CsrError::NotFound)?;
        let (signed, algorithm, (signature, _)) = yasna::parse_der(&block.der, |reader| {
            reader.read_sequence(|fields| {
                let (signed, algorithm) = (fields.next().read_der()?, fields.next().read_der()?);
                Ok((signed, algorithm, fields.next().read_bitvec_bytes()?))
            })
        })
        .map_err(|_| CsrError::Malformed)?;

        let fields = yasna::parse_der(&signed, |info| info.collect_sequence_of(|f| f.read_der()));
        let key = match fields.as_deref() {
            Ok([_version, _subject, key] | [_version, _subject, key, _]) => {
                Self::from_der(key).ok()
            }
            _ => None,
        };
        let key = key.ok_or(CsrError::Malformed)?;
        match key.verifies(&algorithm, &signed, &signature) {
            true => Ok(key),
            false => Err(CsrError::BadSignature),
        }
    }
}

/// A certificate request could not be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CsrError {
    /// The input holds no request.
    #[error("no certificate request found; expected a CERTIFICATE REQUEST block, or DER")]
    NotFound,
    /// The request is damaged.
    #[error("this is not a valid PKCS#10 request; make it again")]
    Malformed,
    /// The request does not prove that its sender holds the key.
    #[error("the request is not signed by its own key with SHA-256 or better; make it again")]
    BadSignature,
}
