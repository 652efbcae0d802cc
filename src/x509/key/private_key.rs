//! Private keys: made, read as Go reads them, and written.

use std::fmt;
use std::sync::{Arc, OnceLock};

use aws_lc_rs::encoding::{AsBigEndian, AsDer, EcPrivateKeyBin, Pkcs8V1Der};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use aws_lc_rs::{agreement, rsa};
use x509_parser::asn1_rs::oid;
use x509_parser::oid_registry as oids;
use zeroize::Zeroizing;

use super::public_key::{Key, PublicKey, RsaKey};
use super::signer::{SigningPair, random};
use super::{Curve, KeyAlgorithm};
use crate::text::Wiped;
use crate::x509::container::{self, Unlocker};
use crate::x509::der::{self, Element, NULL, OCTET_STRING, SEQUENCE, constructed};
use crate::x509::error::KeyError;
use crate::x509::go::signatures;
use crate::x509::go::structure::Shape::{Fields, List, Optional, Tag};
use crate::x509::go::structure::{ALGORITHM, BITS, INT64, INTEGER, OCTETS, OID, POSITIVE, Shape};
use crate::x509::pem::{self, Block};

/// A private key. It is wiped when dropped, cannot be cloned, and `Debug` shows its public half.
///
/// Every key that etcd can use can be held. A few of those cannot sign here, and so cannot be a
/// CA's key: RSA under 2048 bits or with more than two primes, and P-224.
pub struct PrivateKey(Arc<Inner>);

struct Inner {
    material: Material,
    public: PublicKey,
    // Loading an RSA key takes a millisecond, and a leaf's key never signs.
    signer: OnceLock<Option<SigningPair>>,
}

impl PrivateKey {
    /// Makes a new key from the operating system's randomness.
    pub fn generate(algorithm: KeyAlgorithm) -> Result<Self, KeyError> {
        let rsa = |size| {
            let der: Pkcs8V1Der<'_> = rsa::KeyPair::generate(size).ok()?.as_der().ok()?;
            any(der.as_ref(), Point::Derived).ok()
        };
        let ec = |curve: Curve| {
            let key = agreement::PrivateKey::generate(curve.arithmetic()?).ok()?;
            Material::from_ec(curve, &key)
        };
        let material = match algorithm {
            KeyAlgorithm::Rsa2048 => rsa(rsa::KeySize::Rsa2048),
            KeyAlgorithm::Rsa3072 => rsa(rsa::KeySize::Rsa3072),
            KeyAlgorithm::Rsa4096 => rsa(rsa::KeySize::Rsa4096),
            KeyAlgorithm::EcdsaP256 => ec(Curve::P256),
            KeyAlgorithm::EcdsaP384 => ec(Curve::P384),
            KeyAlgorithm::Ed25519 => Material::from_seed(&Zeroizing::new(random()?)),
        };
        material.map(Self::new).ok_or(KeyError::Backend)
    }

    /// Reads the first key in a file: PKCS#1, SEC1 or PKCS#8, as PEM or DER, whatever its label.
    pub fn parse(bytes: &[u8]) -> Result<Self, KeyError> {
        Self::read(bytes, None)
    }

    /// Like [`parse`](Self::parse), and decrypts PKCS#8, PKCS#12 or OpenSSL's `Proc-Type` form.
    pub fn parse_with_passphrase(bytes: &[u8], passphrase: &[u8]) -> Result<Self, KeyError> {
        Self::read(bytes, Some(passphrase))
    }

    fn read(bytes: &[u8], passphrase: Option<&[u8]>) -> Result<Self, KeyError> {
        let (scan, unlocker) = (pem::scan(bytes), Unlocker::new(passphrase));
        let mut damaged = scan.damaged.iter().map(|block| &block.label);
        let is_damaged = damaged.any(|label| label.ends_with("PRIVATE KEY"));
        match scan.blocks.iter().find(|block| block.may_be("PRIVATE KEY")) {
            Some(block) => Self::open(block, &unlocker),
            None if is_damaged => Err(KeyError::Malformed),
            None => Err(KeyError::NotFound),
        }
    }

    /// Reads the key in one block, and decrypts it if need be.
    pub(crate) fn open(block: &Block, unlocker: &Unlocker<'_>) -> Result<Self, KeyError> {
        if let Some(format) = block.container() {
            let opened = container::open(format, &block.der, unlocker)?;
            return Self::from_der(opened.keys.first().ok_or(KeyError::NotFound)?);
        }
        let decrypted = match block.dek_info() {
            Some(info) => unlocker.decrypt_pem(info, &block.der),
            None => match Self::from_der(&block.der) {
                Err(KeyError::Encrypted) => unlocker.decrypt_pkcs8(&block.der),
                Err(_) if block.label.starts_with("OPENSSH") => return Err(KeyError::OpenSsh),
                Err(_) if block.label.starts_with("DSA") => {
                    return Err(KeyError::UnsupportedAlgorithm);
                }
                outcome => return outcome,
            },
        };
        let der = decrypted.map_err(|error| match error {
            container::ContainerError::Malformed => KeyError::Malformed,
            error => error.into(),
        })?;
        Self::from_der(&der).map_err(|error| match error {
            // One wrong passphrase in 256 leaves valid padding around noise.
            KeyError::Malformed => KeyError::WrongPassphrase,
            error => error,
        })
    }

    pub(crate) fn from_der(der: &[u8]) -> Result<Self, KeyError> {
        any(der, Point::Derived).map(Self::new)
    }

    /// Reads what [`pkcs8_der`](Self::pkcs8_der) wrote and a checksum has kept whole, so that the
    /// public half need not be worked out again.
    pub(crate) fn from_stored_der(der: &[u8]) -> Result<Self, KeyError> {
        any(der, Point::AsWritten).map(Self::new)
    }

    fn new(material: Material) -> Self {
        Self(Arc::new(Inner {
            public: material.public_key(),
            material,
            signer: OnceLock::new(),
        }))
    }

    /// The public half.
    pub fn public_key(&self) -> &PublicKey {
        &self.0.public
    }

    /// The secret key as unencrypted PEM. The caller's copy is not wiped.
    pub fn expose_pem(&self, encoding: KeyEncoding) -> String {
        let (label, der) = self.0.material.encode(encoding);
        pem::encode(label, &der)
    }

    /// The secret key as unencrypted DER. The caller's copy is not wiped.
    pub fn expose_der(&self, encoding: KeyEncoding) -> Vec<u8> {
        self.0.material.encode(encoding).1.to_vec()
    }

    /// The PEM that outputs and kOps keysets hold.
    pub(crate) fn traditional_pem(&self) -> Zeroizing<String> {
        Zeroizing::new(self.expose_pem(KeyEncoding::Traditional))
    }

    pub(crate) fn pkcs8_der(&self) -> Wiped {
        self.0.material.encode(KeyEncoding::Pkcs8).1
    }

    /// A second handle to the same key. The secret is wiped when the last handle is dropped.
    ///
    /// This stands in for `Clone`, so that each copy of a key is easy to find in the source.
    pub fn duplicate(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    /// Whether `der` is this key as it is usually written, which is quicker to tell than to parse.
    pub(crate) fn is_encoded_as(&self, der: &[u8]) -> bool {
        let encodings = [KeyEncoding::Traditional, KeyEncoding::Pkcs8];
        (encodings.iter()).any(|encoding| *self.0.material.encode(*encoding).1 == der)
    }

    /// Checks that the numbers stored in the key fit together.
    pub(crate) fn check_numbers(&self) -> Result<(), KeyError> {
        if self.0.material.has_wrong_point {
            return Err(KeyError::Inconsistent);
        }
        check_rsa(&self.0.material)
    }

    /// Checks that Go would load the key and use it in a handshake.
    ///
    /// Go ignores the point stored in an ECDSA key, so a wrong one is no fault here.
    pub(crate) fn check_as_go(&self) -> Result<(), KeyError> {
        match self.0.material.kind {
            Kind::Ec(Curve::P224) => Err(KeyError::UnsupportedAlgorithm),
            _ => check_rsa(&self.0.material),
        }
    }

    pub(crate) fn signer(&self) -> Result<&SigningPair, KeyError> {
        let signer = self
            .0
            .signer
            .get_or_init(|| SigningPair::load(&self.0.material));
        signer.as_ref().ok_or(KeyError::CannotSign)
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let public = self.public_key();
        write!(f, "PrivateKey({public}, {})", public.fingerprint())
    }
}

// A key's numbers, and the three encodings around them.

/// How a private key is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyEncoding {
    /// PKCS#1 for RSA and SEC1 for ECDSA, as kOps and kubeadm write. Ed25519 has only PKCS#8.
    Traditional,
    /// PKCS#8 version 1.
    Pkcs8,
}

pub(super) struct Material {
    pub(super) kind: Kind,
    /// PKCS#1 for RSA, the scalar for ECDSA, the seed for Ed25519.
    pub(super) secret: Wiped,
    /// The content of the SubjectPublicKeyInfo's bit string.
    pub(super) public: Vec<u8>,
    /// Whether the key was stored beside a point that is not its scalar's.
    pub(super) has_wrong_point: bool,
}

pub(super) enum Kind {
    Rsa(RsaKey),
    Ec(Curve),
    Ed25519,
}

impl Material {
    pub(super) fn new(kind: Kind, secret: &[u8], public: &[u8]) -> Self {
        Self {
            kind,
            secret: Wiped::new(secret.to_vec()),
            public: public.to_vec(),
            has_wrong_point: false,
        }
    }

    pub(super) fn from_ec(curve: Curve, key: &agreement::PrivateKey) -> Option<Self> {
        let scalar: EcPrivateKeyBin<'_> = key.as_be_bytes().ok()?;
        let point = key.compute_public_key().ok()?;
        Some(Self::new(Kind::Ec(curve), scalar.as_ref(), point.as_ref()))
    }

    pub(super) fn from_seed(seed: &[u8; 32]) -> Option<Self> {
        let pair = Ed25519KeyPair::from_seed_unchecked(seed).ok()?;
        Some(Self::new(Kind::Ed25519, seed, pair.public_key().as_ref()))
    }

    pub(super) fn public_key(&self) -> PublicKey {
        let key = match &self.kind {
            Kind::Rsa(key) => Key::Rsa(key.clone()),
            Kind::Ec(curve) => Key::Ecdsa(*curve, self.public.clone()),
            Kind::Ed25519 => Key::Ed25519(self.public.clone()),
        };
        let info = der::sequence(&[&self.algorithm(), &der::bit_string(&self.public)]);
        PublicKey::from_parts(key, info)
    }

    /// The PEM label and the DER.
    pub(super) fn encode(&self, encoding: KeyEncoding) -> (&'static str, Wiped) {
        let is_traditional = encoding == KeyEncoding::Traditional;
        let inner = match self.kind {
            Kind::Rsa(_) if is_traditional => return ("RSA PRIVATE KEY", self.secret.clone()),
            Kind::Ec(curve) if is_traditional => return ("EC PRIVATE KEY", self.sec1(Some(curve))),
            Kind::Rsa(_) => self.secret.clone(),
            Kind::Ec(_) => self.sec1(None),
            Kind::Ed25519 => octet_string(&self.secret),
        };
        // Version 1, written as 0, since OpenSSL 3.0 cannot read version 2.
        let der = der::sequence(&[
            &[der::INTEGER, 1, 0],
            &self.algorithm(),
            &octet_string(&inner),
        ]);
        ("PRIVATE KEY", Wiped::new(der))
    }

    fn sec1(&self, curve: Option<Curve>) -> Wiped {
        let curve = curve.map(|curve| der::encode(constructed(0), &[&der::oid(curve.oid())]));
        let point = der::encode(constructed(1), &[&der::bit_string(&self.public)]);
        let (scalar, curve) = (octet_string(&self.secret), curve.unwrap_or_default());
        Wiped::new(der::sequence(&[
            &[der::INTEGER, 1, 1],
            &scalar,
            &curve,
            &point,
        ]))
    }

    fn algorithm(&self) -> Vec<u8> {
        let (oid, parameters) = match self.kind {
            Kind::Rsa(_) => (oids::OID_PKCS1_RSAENCRYPTION, NULL.to_vec()),
            Kind::Ec(curve) => (oids::OID_KEY_TYPE_EC_PUBLIC_KEY, der::oid(curve.oid())),
            Kind::Ed25519 => (oids::OID_SIG_ED25519, Vec::new()),
        };
        der::sequence(&[&der::oid(oid.as_bytes()), &parameters])
    }
}

fn octet_string(secret: &[u8]) -> Wiped {
    Wiped::new(der::encode(OCTET_STRING, &[secret]))
}

// The one parser of private keys, for use and for the verdict. It reads what Go reads, and
// borrows from its input so that it leaves no copy of a secret.

const RSA: &[u8] = &oid!(raw 1.2.840.113549.1.1.1);
const ECDSA: &[u8] = &oid!(raw 1.2.840.10045.2.1);
const ED25519: &[u8] = &oid!(raw 1.3.101.112);

/// An EncryptedPrivateKeyInfo (RFC 5208, section 6).
const ENCRYPTED: Shape = Fields(SEQUENCE, &[Tag(SEQUENCE), OCTETS]);

/// No RSA key that TLS takes is longer, and checking its numbers is quadratic.
const MAX_RSA_BYTES: usize = 16 << 10;

/// Where the public half of an ECDSA key comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Point {
    /// It is worked out from the secret, as Go does. That costs as much as making a key.
    Derived,
    /// It is the one written beside the secret, if there is one.
    AsWritten,
}

/// Reads PKCS#1, PKCS#8 or SEC1, told apart by their fields as Go does, since labels can be wrong.
pub(super) fn any(der: &[u8], source: Point) -> Result<Material, KeyError> {
    if ENCRYPTED.first(der).is_some() {
        return Err(KeyError::Encrypted);
    }
    let key = Fields(SEQUENCE, &[INT64]).first(der);
    let mut fields = key.ok_or(KeyError::Malformed)?.children().skip(1);
    match (fields.next(), fields.next()) {
        (Some(n), _) if n.tag == der::INTEGER => pkcs1(der),
        (Some(algorithm), Some(key)) if ALGORITHM.fills(algorithm.whole) => {
            pkcs8(algorithm, key, source)
        }
        _ => sec1(der, Element::default(), source),
    }
}

fn pkcs8(algorithm: Element<'_>, key: Element<'_>, source: Point) -> Result<Material, KeyError> {
    match (algorithm.first().content, algorithm.children().nth(1)) {
        _ if key.tag != OCTET_STRING => Err(KeyError::Malformed),
        (RSA, _) => pkcs1(key.content),
        (ECDSA, curve) => sec1(key.content, curve.unwrap_or_default(), source),
        (ED25519, None) => {
            let seed = OCTETS
                .first(key.content)
                .and_then(|seed| seed.content.try_into().ok());
            seed.and_then(Material::from_seed)
                .ok_or(KeyError::Malformed)
        }
        (ED25519, Some(_)) => Err(KeyError::Malformed),
        _ => Err(KeyError::UnsupportedAlgorithm),
    }
}

/// `outer_curve` is from the PKCS#8 around the key, and comes first if it is a name.
fn sec1(der: &[u8], outer_curve: Element<'_>, source: Point) -> Result<Material, KeyError> {
    let [scalar, inner_curve, point] = sec1_fields(der).ok_or(KeyError::Malformed)?;
    let name = OID
        .first(outer_curve.whole)
        .or(OID.first(inner_curve.whole));
    let name = name.ok_or(KeyError::ExplicitCurve)?;
    let curve = Curve::named(name.content).ok_or(KeyError::UnsupportedAlgorithm)?;

    // Writers have both dropped and added leading zeros.
    let zeros = scalar.content.iter().take_while(|byte| **byte == 0).count();
    let digits = &scalar.content[zeros..];
    let padding = curve.bytes().checked_sub(digits.len());
    let scalar = Wiped::new([&vec![0; padding.ok_or(KeyError::Malformed)?], digits].concat());

    let point = point.content.get(1..).unwrap_or_default();
    let is_whole = point.len() == 1 + 2 * curve.bytes();
    if is_whole && (source == Point::AsWritten || curve.arithmetic().is_none()) {
        return Ok(Material::new(Kind::Ec(curve), &scalar, point));
    }
    let arithmetic = curve.arithmetic().ok_or(KeyError::UnsupportedAlgorithm)?;
    // Like Go, believe the scalar and not the point stored beside it, which may be compressed.
    let key = agreement::PrivateKey::from_private_key(arithmetic, &scalar).ok();
    let material = key.and_then(|key| Material::from_ec(curve, &key));
    let mut material = material.ok_or(KeyError::Malformed)?;
    let coordinates = point.get(1..).unwrap_or_default();
    material.has_wrong_point = !material.public[1..].starts_with(coordinates);
    Ok(material)
}

/// The scalar, and the name of the curve and the point if they are there.
fn sec1_fields(der: &[u8]) -> Option<[Element<'_>; 3]> {
    let key = Tag(SEQUENCE).first(der)?;
    let mut fields = key.content.strip_prefix(&[der::INTEGER, 1, 1])?;
    let scalar = OCTETS.take(&mut fields)?;
    let curve = explicit(&mut fields, 0, der::OID, &OID)?;
    let point = explicit(&mut fields, 1, der::BIT_STRING, &BITS)?;
    Some([scalar, curve, point])
}

/// Takes the element with `tag` out of the field `[number]`, and leaves anything else in place.
///
/// Go's parser of keys ignores the length of the field itself.
fn explicit<'a>(fields: &mut &'a [u8], number: u8, tag: u8, shape: &Shape) -> Option<Element<'a>> {
    if !fields.is_empty() {
        let (outer, length, rest) = der::header(fields).filter(|(.., rest)| !rest.is_empty())?;
        if outer == constructed(number) && length > 0 && der::header(rest)?.0 == tag {
            *fields = rest;
            return shape.take(fields);
        }
    }
    Some(Element::default())
}

fn pkcs1(der: &[u8]) -> Result<Material, KeyError> {
    let (numbers, _) = pkcs1_fields(der).ok_or(KeyError::Malformed)?;
    let public = RsaKey::new(numbers[0], numbers[1]);
    Ok(Material::new(Kind::Rsa(public.clone()), der, &public.der))
}

/// The five to eight numbers after the version, and whether there are more than two primes.
fn pkcs1_fields(mut der: &[u8]) -> Option<(Vec<&[u8]>, bool)> {
    let mut fields = Tag(SEQUENCE).take(&mut der)?.content;
    let is_known_version = matches!(
        INT64.take(&mut fields)?.content,
        [0 | 1] | [0x80..=0xff, ..]
    );
    let mut numbers = Vec::new();
    while numbers.len() < 5 || (numbers.len() < 8 && fields.starts_with(&[der::INTEGER])) {
        numbers.push(INTEGER.take(&mut fields)?.content);
    }
    const PRIME: Shape = Fields(SEQUENCE, &[POSITIVE, INTEGER, INTEGER]);
    let is_cut_short = !fields.is_empty() && der::header(fields).is_none();
    let more_primes = Optional(&List(SEQUENCE, &PRIME)).take(&mut fields)?;
    let is_valid = is_known_version && numbers[1].len() <= 8 && !is_cut_short && der.is_empty();
    is_valid.then_some((numbers, !more_primes.content.is_empty()))
}

/// Checks that the numbers of an RSA key fit together. Other keys pass.
pub(super) fn check_rsa(key: &Material) -> Result<(), KeyError> {
    if !matches!(key.kind, Kind::Rsa(_)) {
        return Ok(());
    }
    match pkcs1_fields(&key.secret) {
        _ if key.secret.len() > MAX_RSA_BYTES => Err(KeyError::Malformed),
        Some((numbers, more)) if signatures::fit_together(&numbers, more) => Ok(()),
        _ => Err(KeyError::Inconsistent),
    }
}
