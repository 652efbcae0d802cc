use std::fmt;

use super::der::{Der, ENUMERATED, GENERALIZED_TIME, INTEGER, SEQUENCE, UTC_TIME, constructed};
use super::extensions::{AUTHORITY_KEY_ID, Extension};
use super::signature::Signed;
use super::{Certificate, CertificateError, Defect, DistinguishedName, Serial, pem};

const NUMBER: &[u8] = &[0x55, 29, 20];
const REASON: &[u8] = &[0x55, 29, 21];

/// A certificate revocation list.
pub(crate) struct Crl {
    der: Vec<u8>,
    signed: Signed,
    issuer: DistinguishedName,
    serials: Vec<Serial>,
    defect: Option<Defect>,
}

impl Crl {
    /// Reads the first CRL of a file, as PEM or DER, of either version.
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, CertificateError> {
        let blocks = pem::lenient_blocks(bytes);
        let block = blocks
            .iter()
            .find(|b| b.label.is_empty() || b.label.ends_with("CRL"));
        let block = block.ok_or(CertificateError::NotFound { kind: "CRL" })?;
        Self::read(&block.der).map_err(|defect| defect.of("CRL"))
    }

    /// Reads DER. Like Go, it ignores whatever follows.
    pub(crate) fn read(der: &[u8]) -> Result<Self, Defect> {
        use Defect::Field;
        let (signed, envelope) = Signed::open(der)?;
        let mut fields = envelope.fields;
        let version = match fields.next_is(INTEGER) {
            true => fields.small_integer(INTEGER).ok_or(Field("version"))?,
            false => 0,
        };
        let algorithm = fields.enter(SEQUENCE).ok_or(Field("signature algorithm"))?;
        let issuer = DistinguishedName::read(&mut fields).ok_or(Field("issuer"))?;
        fields.time().ok_or(Field("date"))?;
        if fields.next_is(UTC_TIME) || fields.next_is(GENERALIZED_TIME) {
            fields.time().ok_or(Field("next update"))?;
        }
        let entries = fields.enter_optional(SEQUENCE);
        let serials = entries.and_then(|entries| entries.each(read_entry));

        let defects = [
            (version != 1).then_some(Defect::CrlVersion),
            (algorithm.0 != envelope.algorithm).then_some(Defect::AlgorithmsDiffer),
            (!issuer.is_all_text()).then_some(Field("issuer's text")),
            check_extensions(fields)
                .is_none()
                .then_some(Field("list of extensions")),
        ];
        Ok(Self {
            der: der.to_vec(),
            signed,
            issuer,
            serials: serials.ok_or(Field("list of certificates"))?,
            defect: defects.into_iter().flatten().next(),
        })
    }

    pub(crate) fn issuer(&self) -> &DistinguishedName {
        &self.issuer
    }

    /// The revoked serials, in the list's order.
    pub(crate) fn serials(&self) -> &[Serial] {
        &self.serials
    }

    /// Why Go would not parse it.
    pub(crate) fn defect(&self) -> Option<&Defect> {
        self.defect.as_ref()
    }

    pub(crate) fn is_signed_by(&self, ca: &Certificate) -> bool {
        self.issuer() == ca.subject() && self.signed.check(&self.der, ca.public_key()).is_ok()
    }
}

fn read_entry(entries: &mut Der<'_>) -> Option<Serial> {
    let mut entry = entries.enter(SEQUENCE)?;
    let serial = entry.integer(INTEGER)?;
    entry.time()?;
    for mut extension in entry.enter_optional(SEQUENCE)?.each(Extension::read)? {
        if extension.oid == REASON {
            extension.value.small_integer(ENUMERATED)?;
        }
    }
    Some(Serial::from_twos_complement(serial))
}

fn check_extensions(mut fields: Der<'_>) -> Option<()> {
    if !fields.next_is(constructed(0)) {
        return Some(());
    }
    let list = fields.enter(constructed(0))?.enter(SEQUENCE)?;
    for mut extension in list.each(Extension::read)? {
        match extension.oid {
            AUTHORITY_KEY_ID => extension.authority_key_id().ok()?,
            NUMBER => extension.value.integer(INTEGER)?,
            _ => continue,
        };
    }
    Some(())
}

impl fmt::Debug for Crl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Crl({}, {} revoked)", self.issuer, self.serials.len())
    }
}
