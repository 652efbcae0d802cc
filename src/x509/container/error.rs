use crate::error::Remedy;
use crate::text::limits;

/// A PKCS#7 or PKCS#12 file, or a Java keystore, could not be opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ContainerError {
    /// The file is damaged.
    #[error("the PKCS#7 or PKCS#12 file is cut short or damaged; restore it from its source")]
    Malformed,
    /// The file is encrypted and no passphrase was given.
    #[error("the PKCS#12 file is encrypted; give its passphrase")]
    Encrypted,
    /// The passphrase does not open the file. Damage to its content looks the same.
    #[error("the passphrase does not open the PKCS#12 file; check it")]
    WrongPassphrase,
    /// The file is protected with a cipher or hash that is not supported.
    #[error("the PKCS#12 file's cipher is not supported; convert it with `openssl pkcs12 -legacy`")]
    UnsupportedCipher,
    /// Trying the passphrase would take more work than the limit.
    #[error(
        "its passphrase is hashed more than the limit of {} times; decrypt it with openssl",
        limits::PASSPHRASE_ROUNDS
    )]
    TooMuchWork,
    /// The file is in one of Java's own formats, JKS or JCEKS.
    #[error(
        "this is a Java keystore; convert it with `keytool -importkeystore -srckeystore FILE \
         -destkeystore FILE.p12 -deststoretype PKCS12`"
    )]
    JavaKeystore,
}

impl ContainerError {
    /// What the caller can do about it.
    pub fn remedies(&self) -> Vec<Remedy> {
        Vec::from_iter((*self == Self::Encrypted).then_some(Remedy::Passphrase))
    }
}
