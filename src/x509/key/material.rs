//! A key's numbers, and the three encodings around them.

use aws_lc_rs::agreement::{self, ECDH_P256, ECDH_P384, ECDH_P521};
use aws_lc_rs::encoding::{AsBigEndian, AsDer, EcPrivateKeyBin, Pkcs8V1Der};
use aws_lc_rs::rsa::{self, KeySize};
use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use yasna::models::ObjectIdentifier;
use yasna::{ASN1Result, BERReaderSeq, DERWriter, Tag};
use zeroize::Zeroizing;

use super::{KeyEncoding, KeyError, random};
use crate::x509::KeyAlgorithm;

const RSA: &[u64] = &[1, 2, 840, 113549, 1, 1, 1];
const EC: &[u64] = &[1, 2, 840, 10045, 2, 1];
const ED25519: &[u64] = &[1, 3, 101, 112];

type Bytes = Zeroizing<Vec<u8>>;

/// `public` is the content of the SubjectPublicKeyInfo's bit string.
pub(super) struct Material {
    pub(super) kind: Kind,
    /// PKCS#1 for RSA, the scalar for ECDSA, the seed for Ed25519.
    pub(super) secret: Bytes,
    pub(super) public: Vec<u8>,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Rsa,
    Ec(Curve),
    Ed25519,
}

impl Material {
    pub(super) fn generate(algorithm: KeyAlgorithm) -> Result<Self, KeyError> {
        let rsa = |size: KeySize| {
            let der: Result<Pkcs8V1Der<'_>, _> =
                rsa::KeyPair::generate(size).and_then(|pair| pair.as_der());
            Self::from_der(der.map_err(|_| KeyError::Backend)?.as_ref())
        };
        let ec = |curve: Curve| {
            let key = agreement::PrivateKey::generate(curve.arithmetic()?).ok()?;
            let scalar: EcPrivateKeyBin<'_> = key.as_be_bytes().ok()?;
            Some(Self {
                kind: Kind::Ec(curve),
                secret: Zeroizing::new(scalar.as_ref().to_vec()),
                public: key.compute_public_key().ok()?.as_ref().to_vec(),
            })
        };
        match algorithm {
            KeyAlgorithm::Rsa2048 => rsa(KeySize::Rsa2048),
            KeyAlgorithm::Rsa3072 => rsa(KeySize::Rsa3072),
            KeyAlgorithm::Rsa4096 => rsa(KeySize::Rsa4096),
            KeyAlgorithm::EcdsaP256 => ec(Curve::P256).ok_or(KeyError::Backend),
            KeyAlgorithm::EcdsaP384 => ec(Curve::P384).ok_or(KeyError::Backend),
            KeyAlgorithm::Ed25519 => Self::from_seed(Zeroizing::new(random::<32>()?.to_vec())),
        }
    }

    /// Tells the encoding from the structure, as Go does, since labels are often wrong.
    pub(super) fn from_der(der: &[u8]) -> Result<Self, KeyError> {
        let pkcs8 = sequence(der, |fields| {
            fields.next().read_u8()?;
            let (algorithm, parameters) = fields.next().read_sequence(|identifier| {
                let oid = identifier.next().read_oid()?;
                Ok((oid, identifier.read_optional(|field| field.read_der())?))
            })?;
            let inner = Zeroizing::new(fields.next().read_bytes()?);
            Ok((algorithm, parameters, inner))
        });
        let Ok((algorithm, parameters, inner)) = pkcs8 else {
            return Self::from_pkcs1(der).or_else(|_| Self::from_sec1(der, None));
        };

        match algorithm.components().as_slice() {
            RSA => Self::from_pkcs1(&inner),
            EC => Self::from_sec1(&inner, parameters),
            ED25519 => match yasna::parse_der(&inner, |seed| seed.read_bytes()) {
                Ok(seed) => Self::from_seed(Zeroizing::new(seed)),
                Err(_) => Err(KeyError::Malformed),
            },
            _ => Err(KeyError::UnsupportedAlgorithm),
        }
    }

    fn from_pkcs1(der: &[u8]) -> Result<Self, KeyError> {
        let public = sequence(der, |fields| {
            fields.next().read_u8()?;
            let modulus = fields.next().read_bigint_bytes()?.0;
            let exponent = fields.next().read_bigint_bytes()?.0;
            for _d_p_q in 0..3 {
                Zeroizing::new(fields.next().read_bigint_bytes()?.0);
            }
            Ok(yasna::construct_der(|writer| {
                writer.write_sequence(|key| {
                    key.next().write_bigint_bytes(&modulus, true);
                    key.next().write_bigint_bytes(&exponent, true);
                });
            }))
        })?;
        Ok(Self {
            kind: Kind::Rsa,
            secret: Zeroizing::new(der.to_vec()),
            public,
        })
    }

    fn from_sec1(der: &[u8], outer_curve: Option<Vec<u8>>) -> Result<Self, KeyError> {
        let (given, inner_curve, point) = sequence(der, |fields| {
            fields.next().read_u8()?;
            let scalar = Zeroizing::new(fields.next().read_bytes()?);
            let curve = fields.read_optional(|field| {
                field.read_tagged(Tag::context(0), |curve| curve.read_der())
            })?;
            let point = fields.read_optional(|field| {
                field.read_tagged(Tag::context(1), |point| point.read_bitvec_bytes())
            })?;
            Ok((scalar, curve, point))
        })?;
        let curve = Curve::from_der(&outer_curve.or(inner_curve).ok_or(KeyError::Malformed)?)?;

        // Writers have both dropped and added leading zeros.
        let zeros = given.iter().take_while(|byte| **byte == 0).count();
        let padding = curve.scalar_len().checked_sub(given.len() - zeros);
        let mut secret = Zeroizing::new(Vec::with_capacity(curve.scalar_len()));
        secret.resize(padding.ok_or(KeyError::Malformed)?, 0);
        secret.extend(given.iter().skip(zeros));

        // Like Go, believe the scalar and not the point stored beside it.
        let public = match curve.arithmetic() {
            Some(arithmetic) => agreement::PrivateKey::from_private_key(arithmetic, &secret)
                .ok()
                .and_then(|key| Some(key.compute_public_key().ok()?.as_ref().to_vec())),
            None => point.map(|(bytes, _)| bytes),
        };
        Ok(Self {
            kind: Kind::Ec(curve),
            secret,
            public: public.ok_or(KeyError::Malformed)?,
        })
    }

    fn from_seed(seed: Bytes) -> Result<Self, KeyError> {
        match Ed25519KeyPair::from_seed_unchecked(&seed) {
            Ok(pair) if seed.len() == 32 => Ok(Self {
                kind: Kind::Ed25519,
                secret: seed,
                public: pair.public_key().as_ref().to_vec(),
            }),
            _ => Err(KeyError::Malformed),
        }
    }

    pub(super) fn spki(&self) -> Vec<u8> {
        yasna::construct_der(|writer| {
            writer.write_sequence(|fields| {
                self.write_algorithm(fields.next());
                self.write_public(fields.next());
            });
        })
    }

    /// The PEM label and the DER.
    pub(super) fn encode(&self, encoding: KeyEncoding) -> (&'static str, Bytes) {
        let inner = match (self.kind, encoding) {
            (Kind::Rsa, KeyEncoding::Traditional) => {
                return ("RSA PRIVATE KEY", self.secret.clone());
            }
            (Kind::Ec(curve), KeyEncoding::Traditional) => {
                return ("EC PRIVATE KEY", self.sec1(Some(curve)));
            }
            (Kind::Rsa, KeyEncoding::Pkcs8) => self.secret.clone(),
            (Kind::Ec(_), KeyEncoding::Pkcs8) => self.sec1(None),
            (Kind::Ed25519, _) => secret_der(|writer| writer.write_bytes(&self.secret)),
        };
        let der = secret_der(|writer| {
            writer.write_sequence(|fields| {
                // Version 1, since OpenSSL 3.0 cannot read version 2.
                fields.next().write_u8(0);
                self.write_algorithm(fields.next());
                fields.next().write_bytes(&inner);
            });
        });
        ("PRIVATE KEY", der)
    }

    fn sec1(&self, curve: Option<Curve>) -> Bytes {
        secret_der(|writer| {
            writer.write_sequence(|fields| {
                fields.next().write_u8(1);
                fields.next().write_bytes(&self.secret);
                if let Some(curve) = curve {
                    let field = fields.next();
                    field.write_tagged(Tag::context(0), |writer| write_oid(writer, curve.oid()));
                }
                let field = fields.next();
                field.write_tagged(Tag::context(1), |writer| self.write_public(writer));
            });
        })
    }

    fn write_public(&self, writer: DERWriter<'_>) {
        writer.write_bitvec_bytes(&self.public, self.public.len() * 8);
    }

    fn write_algorithm(&self, writer: DERWriter<'_>) {
        writer.write_sequence(|fields| match self.kind {
            Kind::Rsa => {
                write_oid(fields.next(), RSA);
                fields.next().write_null();
            }
            Kind::Ec(curve) => {
                write_oid(fields.next(), EC);
                write_oid(fields.next(), curve.oid());
            }
            Kind::Ed25519 => write_oid(fields.next(), ED25519),
        });
    }
}

#[derive(Clone, Copy)]
pub(super) enum Curve {
    P224,
    P256,
    P384,
    P521,
}

impl Curve {
    fn from_der(parameters: &[u8]) -> Result<Self, KeyError> {
        let oid = yasna::parse_der(parameters, |name| name.read_oid());
        let oid = oid.map_err(|_| KeyError::ExplicitCurve)?;
        [Self::P224, Self::P256, Self::P384, Self::P521]
            .into_iter()
            .find(|curve| curve.oid() == oid.components())
            .ok_or(KeyError::UnsupportedAlgorithm)
    }

    fn oid(self) -> &'static [u64] {
        match self {
            Self::P224 => &[1, 3, 132, 0, 33],
            Self::P256 => &[1, 2, 840, 10045, 3, 1, 7],
            Self::P384 => &[1, 3, 132, 0, 34],
            Self::P521 => &[1, 3, 132, 0, 35],
        }
    }

    fn scalar_len(self) -> usize {
        match self {
            Self::P224 => 28,
            Self::P256 => 32,
            Self::P384 => 48,
            Self::P521 => 66,
        }
    }

    /// aws-lc-rs turns a bare scalar into a point only through its key agreement types.
    fn arithmetic(self) -> Option<&'static agreement::Algorithm> {
        match self {
            Self::P224 => None,
            Self::P256 => Some(&ECDH_P256),
            Self::P384 => Some(&ECDH_P384),
            Self::P521 => Some(&ECDH_P521),
        }
    }
}

/// Reads the leading fields of a sequence and passes over the rest.
fn sequence<'a, T>(
    der: &'a [u8],
    read: impl for<'b> FnOnce(&mut BERReaderSeq<'a, 'b>) -> ASN1Result<T>,
) -> Result<T, KeyError> {
    yasna::parse_der(der, |reader| {
        reader.read_sequence(|fields| {
            let value = read(fields)?;
            while let Some(rest) = fields.read_optional(|field| field.read_der())? {
                drop(Zeroizing::new(rest));
            }
            Ok(value)
        })
    })
    .map_err(|_| KeyError::Malformed)
}

fn secret_der(write: impl FnOnce(DERWriter<'_>)) -> Bytes {
    Zeroizing::new(yasna::construct_der(write))
}

fn write_oid(writer: DERWriter<'_>, oid: &[u64]) {
    writer.write_oid(&ObjectIdentifier::from_slice(oid));
}
