//! Issues each `Certificate` from its issuer's CA, or from a stand-in for one that cannot be seen.

use std::rc::Rc;

use time::Duration;

use super::request::Request;
use super::{Forecast, OWN_NAMESPACE, Resource};
use crate::report::{Code, Finding};
use crate::scan::Fault;
use crate::secret::DataObject;
use crate::secret::parse::{field, word};
use crate::x509::write::Subject;
use crate::x509::{Certificate, KeyAlgorithm, PrivateKey, chain_pem};

/// The fields of a `Certificate` that are read here, and those that have no bearing on etcd.
const MODELLED: &str = "additionalOutputFormats commonName dnsNames duration emailAddresses ipAddresses isCA \
    issuerRef keystores literalSubject otherNames privateKey renewBefore secretName subject uris usages";
const HARMLESS: &str =
    "encodeUsagesInRequest renewBeforePercentage renewal revisionHistoryLimit secretTemplate";

/// The keys that each of `spec.keystores` adds to a Secret. What they hold is not judged.
const KEYSTORES: [(&str, [&str; 2]); 2] = [
    ("jks", ["keystore.jks", "truststore.jks"]),
    ("pkcs12", ["keystore.p12", "truststore.p12"]),
];

/// How many issuers may stand above a certificate.
const DEPTH: usize = 8;

/// A certificate with its key, as a Secret holds or will hold it.
pub(super) struct Issued {
    /// From the certificate itself up to its root, as far as that is known.
    pub(super) path: Vec<Certificate>,
    pub(super) key: PrivateKey,
    /// Whether its Secret has a `ca.crt`, which an ACME issuer leaves out.
    pub(super) has_ca: bool,
}

impl Issued {
    /// `None` unless the Secret has both a certificate and a key.
    fn in_secret(secret: &DataObject) -> Option<Self> {
        let read = |key: &str| Certificate::parse_all(secret.get(key)?).ok();
        let mut path = read("tls.crt")?;
        let last = path.last()?;
        let above = read("ca.crt").into_iter().flatten().next();
        let above = above.filter(|ca| !last.is_self_issued() && last.is_signed_by(ca));
        path.extend(above);
        Some(Self {
            path,
            key: PrivateKey::parse(secret.get("tls.key")?).ok()?,
            has_ca: true,
        })
    }

    /// The keys and values of its Secret.
    pub(super) fn entries(&self, resource: &Resource<'_>) -> Vec<(&'static str, String)> {
        let (root, sent) = match &self.path[..] {
            [sent @ .., root] if !sent.is_empty() && root.is_self_issued() => (Some(root), sent),
            all => (all.last(), all),
        };
        let (chain, key) = (chain_pem(sent), self.key.traditional_pem().to_string());
        let root = root.filter(|_| self.has_ca);
        let mut entries = Vec::from_iter(root.map(|root| ("ca.crt", root.to_pem())));
        for format in resource.items(&["additionalOutputFormats"]) {
            match word(format, &["type"]) {
                Some("CombinedPEM") => entries.push(("tls-combined.pem", format!("{key}{chain}"))),
                _ => entries.push(("key.der", String::new())),
            }
        }
        for (kind, keys) in KEYSTORES {
            if resource.word(&["keystores", kind, "create"]) == Some("true") {
                entries.extend(keys.map(|key| (key, String::new())));
            }
        }
        entries.extend([("tls.crt", chain), ("tls.key", key)]);
        entries
    }
}

impl Forecast<'_> {
    pub(super) fn issue(&self, place: usize, depth: usize) -> Option<Rc<Issued>> {
        if let Some(known) = self.issued.borrow().get(&place) {
            return known.clone();
        }
        let issued = self.try_issuing(place, depth).unwrap_or_else(|finding| {
            self.report(*finding);
            None
        });
        let issued = issued.map(Rc::new);
        self.issued.borrow_mut().insert(place, issued.clone());
        issued
    }

    /// `None` if a certificate above it cannot be issued, which is reported already.
    fn try_issuing(&self, place: usize, depth: usize) -> Result<Option<Issued>, Box<Finding>> {
        let resource = &self.resources[place];
        let Some(secret) = resource.word(&["secretName"]) else {
            return Err(resource.refused("secretName", "it has no secretName", "name its Secret"));
        };
        if self.find("Certificate", secret, resource.namespace) != Some(place) {
            let cause = format!("another Certificate writes the Secret {secret} too");
            return Err(resource.refused("secretName", &cause, "give each its own Secret"));
        } else if depth > DEPTH {
            let fix = "start the chain with a selfSigned issuer";
            return Err(resource.refused("issuerRef", "its issuers lead back to it", fix));
        }
        for entry in resource.entries() {
            if Fault::unless_listed(&entry.key, [MODELLED, HARMLESS], &resource.file).is_some() {
                let message = format!("has `{}`, whose effect is not known here", entry.key);
                let fix =
                    "correct it if it is misspelt, or else verify the Secret once it is issued";
                self.report(resource.warning(Code::CannotJudge, &entry.key, &message, fix));
            }
        }
        let request = Request::read(resource)?;

        let Some(name) = resource.word(&["issuerRef", "name"]) else {
            let fix = "set spec.issuerRef.name";
            return Err(resource.refused("issuerRef", "it names no issuer", fix));
        };
        let kind = resource.word(&["issuerRef", "kind"]).unwrap_or("Issuer");
        let group = resource.word(&["issuerRef", "group"]);
        let is_external = group.is_some_and(|group| group != "cert-manager.io");
        if !is_external && !["Issuer", "ClusterIssuer"].contains(&kind) {
            let cause = format!("`{kind}` is no kind of issuer");
            return Err(resource.refused("issuerRef", &cause, "write Issuer or ClusterIssuer"));
        }
        let issuer = self.find(kind, name, resource.namespace.filter(|_| kind == "Issuer"));
        let issuer = issuer
            .filter(|_| !is_external)
            .map(|place| &self.resources[place]);
        let is = |kind: &str| issuer.is_some_and(|it| field(it.node, &["spec", kind]).is_some());
        let signer = if is("selfSigned") {
            None
        } else if let Some(issuer) = issuer
            && let Some(secret) = issuer.word(&["ca", "secretName"])
        {
            let Some(ca) = self.ca_of(issuer, secret, depth)? else {
                return Ok(None);
            };
            Some(ca)
        } else {
            let cause = if issuer.is_some() || is_external {
                "signs with a CA that is not known here"
            } else {
                "is not among the inputs, under that kind and in that namespace"
            };
            self.stand_in(resource, &format!("{kind} {name}"), cause)
        };

        let key = match request.key {
            KeyAlgorithm::Rsa2048 if !request.is_ca => {
                let generate = || PrivateKey::generate(request.key).ok();
                let key = self.rsa_key.get_or_init(generate).as_ref();
                key.map(PrivateKey::duplicate)
            }
            // etcd takes any type of key in a CA.
            KeyAlgorithm::Rsa2048 => PrivateKey::generate(KeyAlgorithm::EcdsaP256).ok(),
            other => PrivateKey::generate(other).ok(),
        };
        let issued = key.and_then(|key| request.sign(key, signer.as_deref(), self.now));
        let fix = "give its issuer a CA with a key that can sign";
        let issued =
            issued.ok_or_else(|| resource.refused("issuerRef", "its issuer cannot sign", fix))?;
        let has_ca = !is("acme");
        Ok(Some(Issued { has_ca, ..issued }))
    }

    /// The CA in the Secret that an issuer names: the real one, or else the one that will be written.
    fn ca_of(
        &self,
        issuer: &Resource<'_>,
        secret: &str,
        depth: usize,
    ) -> Result<Option<Rc<Issued>>, Box<Finding>> {
        let namespace = if issuer.kind == "Issuer" {
            issuer.namespace
        } else {
            Some(OWN_NAMESPACE)
        };
        let stand_in = |cause: String| self.stand_in(issuer, &issuer.to_string(), &cause);
        let ca = if let Some(real) = self.real(true, secret, namespace) {
            let cause =
                format!("has no certificate and key in the Secret {secret} as it is given here");
            Issued::in_secret(real)
                .map(Rc::new)
                .or_else(|| stand_in(cause))
        } else if let Some(place) = self.find("Certificate", secret, namespace) {
            let ca = self.issue(place, depth + 1);
            let name = ca
                .as_ref()
                .and_then(|ca| ca.path[0].subject().common_name());
            let mut given = self.given_certificates();
            // The real one has signed already, and the key made up here is not its key.
            if name.is_some() && given.any(|each| each.issuer().common_name() == name) {
                stand_in(format!(
                    "has signed with the CA in the Secret {secret}, which is not among the inputs"
                ))
            } else {
                ca
            }
        } else {
            let place = namespace.map_or(String::new(), |name| format!(" in the namespace {name}"));
            stand_in(format!(
                "takes its CA from the Secret {secret}{place}, which is not among the inputs"
            ))
        };
        if ca.as_ref().is_some_and(|ca| !ca.path[0].is_ca()) {
            let message =
                format!("the {issuer} cannot sign, since the Secret {secret} holds no CA");
            let fix = "set spec.isCA of the Certificate that writes it to true";
            let finding = issuer.origin("ca").error(Code::NotACa, message, fix);
            return Err(finding.into());
        }
        Ok(ca)
    }

    /// A CA in place of one that cannot be seen, with the warning that says so.
    pub(super) fn stand_in(
        &self,
        user: &Resource<'_>,
        title: &str,
        cause: &str,
    ) -> Option<Rc<Issued>> {
        let subject = format!("the unseen CA of {title}");
        if let Some(known) = self.stand_ins.borrow().get(&subject) {
            return Some(known.clone());
        }
        let origin = user.origin("issuerRef");
        let message = format!("the {title} {cause}, so who trusts what it signs was not judged");
        let fix =
            "give the issuer and its CA's Secret too, or verify the Secrets once they are issued";
        self.report(origin.warning(Code::CannotJudge, message, fix));
        let request = Request {
            subject: Subject::new(Some(&subject), &[]),
            is_ca: true,
            life: Duration::days(100 * 365),
            key: KeyAlgorithm::EcdsaP256,
            names: Vec::new(),
            purposes: Vec::new(),
        };
        let ca = Rc::new(request.sign(PrivateKey::generate(request.key).ok()?, None, self.now)?);
        self.stand_ins.borrow_mut().insert(subject, ca.clone());
        Some(ca)
    }
}
