//! Reads a `Certificate` as cert-manager does, and refuses what its webhook would.

use rcgen::{ExtendedKeyUsagePurpose as Purposes, SanType};
use time::{Duration, OffsetDateTime};

use super::Resource;
use super::issue::Issued;
use crate::report::Finding;
use crate::secret::parse::field;
use crate::value::go_duration;
use crate::x509::write::{Constraints, Purpose, Subject, Template};
use crate::x509::{KeyAlgorithm, PrivateKey, Serial, SigningKey, random};

/// The usages that cert-manager knows, and that give no extended key usage.
const KEY_USAGES: &str = "signing,digital signature,content commitment,key encipherment,key agreement,\
    data encipherment,cert sign,crl sign,encipher only,decipher only";
/// Those that give one which is not for TLS.
const OTHER_PURPOSES: &str = "code signing,email protection,s/mime,ipsec end system,ipsec tunnel,ipsec user,\
    timestamping,ocsp signing,microsoft sgc,netscape sgc";

/// What a `Certificate` asks for, with cert-manager's defaults.
pub(super) struct Request {
    pub(super) subject: Subject,
    pub(super) is_ca: bool,
    pub(super) life: Duration,
    pub(super) key: KeyAlgorithm,
    pub(super) names: Vec<SanType>,
    /// With none, the certificate serves every purpose.
    pub(super) purposes: Vec<Purposes>,
}

impl Request {
    pub(super) fn read(resource: &Resource<'_>) -> Result<Self, Box<Finding>> {
        let refuse = |key, cause: &str, fix| Err(resource.refused(key, cause, fix));
        for key in ["dnsNames", "ipAddresses", "usages"] {
            if resource.word(&[key]).is_some() {
                let cause = format!("its {key} is no list");
                return refuse(key, &cause, "put the items in [ ]");
            }
        }
        let mut names = Vec::new();
        for name in resource.words(&["dnsNames"]) {
            let Ok(name) = name.try_into() else {
                let cause = format!("`{name}` is not in ASCII");
                return refuse("dnsNames", &cause, "write it in Punycode");
            };
            names.push(SanType::DnsName(name));
        }
        for address in resource.words(&["ipAddresses"]) {
            let Ok(address) = address.parse() else {
                let cause = format!("`{address}` is no IP address");
                return refuse("ipAddresses", &cause, "put a name in spec.dnsNames");
            };
            names.push(SanType::IpAddress(address));
        }
        let uris = resource.words(&["uris"]);
        names.extend(uris.flat_map(|uri| uri.try_into().map(SanType::URI)));
        let emails = resource.words(&["emailAddresses"]);
        names.extend(emails.flat_map(|email| email.try_into().map(SanType::Rfc822Name)));

        let stated = resource.word(&["commonName"]);
        let literal = resource.word(&["literalSubject"]).unwrap_or_default();
        let mut parts = literal.split(',').map(str::trim);
        let common_name = parts.find_map(|part| part.strip_prefix("CN=")).or(stated);
        let organizations = resource.words(&["subject", "organizations"]);
        let has_other_names = resource.node.at(&["spec", "otherNames"]).is_some();
        if common_name.is_none() && names.is_empty() && !has_other_names {
            let fix = "give it spec.commonName or spec.dnsNames";
            return refuse("dnsNames", "it has no name of any kind", fix);
        } else if stated.is_some_and(|name| name.len() > 64) {
            let fix = "shorten it, or leave it out";
            return refuse("commonName", "its commonName is over 64 bytes", fix);
        }

        let mut purposes = Vec::new();
        for usage in resource.words(&["usages"]) {
            let is_in = |list: &str| list.split(',').any(|known| known == usage);
            purposes.push(match usage {
                "server auth" => Purposes::ServerAuth,
                "client auth" => Purposes::ClientAuth,
                "any" => Purposes::Any,
                _ if is_in(KEY_USAGES) => continue,
                // To etcd they are all alike.
                _ if is_in(OTHER_PURPOSES) => Purposes::CodeSigning,
                _ => {
                    let fix = "write `server auth` and `client auth`";
                    return refuse("usages", &format!("`{usage}` is no usage"), fix);
                }
            });
        }
        let life = resource.word(&["duration"]);
        let life = life.map_or(Some(Duration::days(90)), go_duration);
        let Some(life) = life.filter(|life| *life >= Duration::HOUR) else {
            let cause = "its duration is not an hour or more, in hours or minutes";
            return refuse("duration", cause, "write it as 2160h");
        };
        let is_margin = |text: &str| {
            go_duration(text).is_some_and(|early| (Duration::minutes(5)..life).contains(&early))
        };
        if !resource.word(&["renewBefore"]).is_none_or(is_margin) {
            let cause =
                "its renewBefore is not from 5m up to less than its duration, in hours or minutes";
            return refuse("renewBefore", cause, "write it as 360h, or leave it out");
        }
        let [algorithm, size] =
            ["algorithm", "size"].map(|key| resource.word(&["privateKey", key]));
        let is_rsa_size = |size: &str| matches!(size.parse::<u16>(), Ok(2048..=8192));
        let key = match (algorithm.unwrap_or("RSA"), size) {
            ("RSA", size) if size.is_none_or(is_rsa_size) => KeyAlgorithm::Rsa2048,
            ("ECDSA", None | Some("256")) => KeyAlgorithm::EcdsaP256,
            ("ECDSA", Some("384" | "521")) => KeyAlgorithm::EcdsaP384,
            ("Ed25519", _) => KeyAlgorithm::Ed25519,
            _ => {
                let fix = "write RSA with 2048 to 8192, ECDSA with 256, 384 or 521, or Ed25519";
                let cause = "there is no key of that algorithm and size";
                return refuse("privateKey", cause, fix);
            }
        };
        Ok(Self {
            subject: Subject::new(common_name, &Vec::from_iter(organizations)),
            is_ca: field(resource.node, &["spec", "isCA"])
                .is_some_and(|node| node.boolean() == Ok(true)),
            life,
            key,
            names,
            purposes,
        })
    }

    /// With no `signer`, the certificate signs itself.
    pub(super) fn sign(
        &self,
        key: PrivateKey,
        signer: Option<&Issued>,
        now: OffsetDateTime,
    ) -> Option<Issued> {
        let constraints = Constraints::default();
        let template = Template {
            subject: &self.subject,
            issuer: signer.map(|ca| &ca.path[0]),
            public_key: key.public_key(),
            serial: &Serial::from_bytes(&random::<8>().ok()?),
            not_before: now,
            not_after: now.checked_add(self.life)?,
            purpose: Purpose::Foreign {
                ca: self.is_ca.then_some(&constraints),
                names: &self.names,
                purposes: &self.purposes,
            },
            model: None,
        };
        let signing_key = SigningKey::InMemory(signer.map_or(&key, |ca| &ca.key));
        let certificate = template.sign(signing_key).ok()?;
        let above = signer.iter().flat_map(|ca| ca.path.iter().cloned());
        Some(Issued {
            path: [certificate].into_iter().chain(above).collect(),
            key,
            has_ca: true,
        })
    }
}
