//! What cert-manager and trust-manager will write, so that it can be judged before they have.
//!
//! Each `Certificate` is issued here as cert-manager would issue it, on a key that is thrown away,
//! and each `Bundle` is put together. The results join the inputs as ordinary Secrets and
//! ConfigMaps. Afterwards, a finding about one of them is pointed at the field that caused it.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use rcgen::{ExtendedKeyUsagePurpose as Purposes, SanType};
use time::{Duration, OffsetDateTime};

use super::check::list;
use super::verdicts::BY_USE;
use crate::report::{Code, Finding, Report, Severity};
use crate::scan::{Fault, Group, Inputs, Job, Origin, Program, Scan, mentions_etcd};
use crate::secret::DataObject;
use crate::secret::parse::{field, items, word};
use crate::text::Wiped;
use crate::text::yaml::Node;
use crate::value::{go_duration, show_date};
use crate::x509::write::{Constraints, Purpose, Subject, Template};
use crate::x509::{
    Certificate, KeyAlgorithm, PrivateKey, Serial, SigningKey, Usage, chain_pem, random,
};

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

/// The usages that cert-manager knows, and that give no extended key usage.
const KEY_USAGES: &str = "signing,digital signature,content commitment,key encipherment,key agreement,\
    data encipherment,cert sign,crl sign,encipher only,decipher only";
/// Those that give one which is not for TLS.
const OTHER_PURPOSES: &str = "code signing,email protection,s/mime,ipsec end system,ipsec tunnel,ipsec user,\
    timestamping,ocsp signing,microsoft sgc,netscape sgc";

/// Where a `ClusterIssuer` and trust-manager look for Secrets, unless they are told otherwise.
const OWN_NAMESPACE: &str = "cert-manager";

/// How many issuers may stand above a certificate.
const DEPTH: usize = 8;

/// An object of cert-manager or trust-manager.
struct Resource<'a> {
    kind: &'a str,
    name: &'a str,
    namespace: Option<&'a str>,
    node: &'a Node,
    file: Origin,
}

impl Resource<'_> {
    fn word(&self, path: &[&str]) -> Option<&str> {
        word(field(self.node, &["spec"])?, path)
    }

    fn words(&self, key: &str) -> impl Iterator<Item = &str> {
        items(self.node, &["spec", key])
            .iter()
            .filter_map(Node::text)
    }

    /// The line of a field of its spec, or else where it starts.
    fn origin(&self, key: &str) -> Origin {
        let mut entries = field(self.node, &["spec"])
            .into_iter()
            .flat_map(Node::entries);
        self.file.at(entries
            .find(|entry| entry.key == key)
            .map_or(self.node.line, |entry| entry.line))
    }

    /// Such as `spec.usages of the Certificate etcd (all.yaml, line 12)`.
    fn field(&self, key: &str) -> String {
        format!(
            "spec.{key} of the {} {} ({})",
            self.kind,
            self.name,
            self.origin(key)
        )
    }

    fn finding(
        &self,
        severity: Severity,
        code: Code,
        key: &str,
        message: &str,
        fix: &str,
    ) -> Finding {
        let message = self
            .origin(key)
            .say(format_args!("the {} {} {message}", self.kind, self.name));
        Finding::new(severity, code, &self.file.file, message, fix)
    }

    fn refused(&self, key: &str, cause: &str, fix: &str) -> Finding {
        self.finding(
            Severity::Error,
            Code::BadSetting,
            key,
            &format!("is refused, since {cause}"),
            fix,
        )
    }
}

/// A certificate with its key, as a Secret holds or will hold it.
struct Issued {
    /// From the certificate itself up to its root, as far as that is known.
    path: Vec<Certificate>,
    key: PrivateKey,
    /// Whether its Secret has a `ca.crt`, which an ACME issuer leaves out.
    has_ca: bool,
}

impl Issued {
    fn entries(&self, resource: &Resource<'_>) -> Vec<(&'static str, Vec<u8>)> {
        let (root, sent) = match &self.path[..] {
            [sent @ .., root] if !sent.is_empty() && root.is_self_issued() => (Some(root), sent),
            all => (all.last(), all),
        };
        let (chain, key) = (chain_pem(sent), self.key.traditional_pem().to_string());
        let mut entries = Vec::from_iter(
            root.filter(|_| self.has_ca)
                .map(|root| ("ca.crt", root.to_pem())),
        );
        for format in items(resource.node, &["spec", "additionalOutputFormats"]) {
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
            .into_iter()
            .map(|(key, text)| (key, text.into_bytes()))
            .collect()
    }
}

pub(super) struct Forecast<'a> {
    inputs: &'a Inputs,
    now: OffsetDateTime,
    resources: Vec<Resource<'a>>,
    /// Places in `resources`, by kind and name. A `Certificate` goes by the name of its Secret.
    by_name: HashMap<(&'a str, &'a str), Vec<usize>>,
    /// `None` for a `Certificate` that cert-manager will not issue.
    issued: RefCell<HashMap<usize, Option<Rc<Issued>>>>,
    /// A CA that stands in for each issuer which cannot be seen into, by its subject.
    stand_ins: RefCell<HashMap<String, Rc<Issued>>>,
    /// It takes long to make, so all leaves share it.
    rsa_key: OnceCell<Option<PrivateKey>>,
    findings: RefCell<Vec<Finding>>,
    /// The objects that will be written, each with the place of its resource, and whether it
    /// replaces one among the inputs.
    objects: Vec<(DataObject, usize, bool)>,
}

impl<'a> Forecast<'a> {
    /// `None` if the inputs hold nothing that either program would write.
    pub(super) fn new(inputs: &'a Inputs, now: OffsetDateTime) -> Option<Self> {
        let documents = inputs.documents().iter();
        let objects = documents.flat_map(|each| {
            each.objects()
                .iter()
                .map(|object| (&each.file.name, object))
        });
        let resources = objects
            .filter(|(_, object)| object.is_cert_managers())
            .filter_map(|(file, object)| {
                Some(Resource {
                    kind: word(&object.node, &["kind"])?,
                    name: word(&object.node, &["metadata", "name"])?,
                    namespace: word(&object.node, &["metadata", "namespace"]),
                    node: &object.node,
                    file: Origin::start_of(file),
                })
            });
        // Of an object that is given twice, kubectl applies the later.
        let mut seen = HashSet::new();
        let mut resources = Vec::from_iter(resources);
        resources.reverse();
        resources.retain(|each| seen.insert((each.kind, each.name, each.namespace)));
        resources.reverse();
        let mut this = Self {
            inputs,
            now,
            resources,
            by_name: HashMap::new(),
            issued: RefCell::default(),
            stand_ins: RefCell::default(),
            rsa_key: OnceCell::new(),
            findings: RefCell::default(),
            objects: Vec::new(),
        };
        for (place, each) in this.resources.iter().enumerate() {
            let secret =
                word(each.node, &["spec", "secretName"]).filter(|_| each.kind == "Certificate");
            this.by_name
                .entry((each.kind, secret.unwrap_or(each.name)))
                .or_default()
                .push(place);
        }
        for kind in ["Certificate", "Bundle"] {
            for place in (0..this.resources.len())
                .filter(|place| this.resources[*place].kind == kind)
                .collect::<Vec<_>>()
            {
                let objects = if kind == "Bundle" {
                    this.bundle(place)
                } else {
                    Vec::from_iter(this.secret(place))
                };
                this.objects.extend(
                    objects
                        .into_iter()
                        .map(|(object, replaces)| (object, place, replaces)),
                );
            }
        }
        (!this.resources.is_empty()).then_some(this)
    }

    /// The inputs as they will be. With `replacing`, a Secret that is out of date has been issued anew.
    pub(super) fn inputs(&self, replacing: bool) -> Option<Inputs> {
        let objects = self
            .objects
            .iter()
            .filter(|(.., replaces)| replacing || !replaces);
        let differs = !replacing || self.objects.iter().any(|(.., replaces)| *replaces);
        differs.then(|| {
            self.inputs
                .with_objects(objects.map(|(object, ..)| object.clone()))
        })
    }

    fn find(&self, kind: &str, name: &str, namespace: Option<&str>) -> Option<usize> {
        let by_name: &HashMap<(&str, &str), _> = &self.by_name;
        let mut places = by_name.get(&(kind, name))?.iter().copied();
        places.find(|place| may_be_same(self.resources[*place].namespace, namespace))
    }

    fn real(&self, is_secret: bool, name: &str, namespace: Option<&str>) -> Option<&'a DataObject> {
        let all = if is_secret {
            self.inputs.secrets()
        } else {
            self.inputs.config_maps()
        };
        // A chart may make an empty one, for cert-manager to fill.
        let filled = all
            .iter()
            .filter(|each| each.values.iter().any(|(_, bytes)| !bytes.is_empty()));
        filled
            .rev()
            .find(|each| each.name == name && may_be_same(each.namespace.as_deref(), namespace))
    }

    fn report(&self, finding: Finding) {
        self.findings.borrow_mut().push(finding);
    }

    /// The Secret of a `Certificate`, unless the real one is at hand and is what it asks for.
    fn secret(&self, place: usize) -> Option<(DataObject, bool)> {
        let (resource, issued) = (&self.resources[place], self.issue(place, 0)?);
        let name = resource.word(&["secretName"])?;
        let real = self.real(true, name, resource.namespace);
        if let Some(real) = real {
            let certificate = real
                .get("tls.crt")
                .and_then(|bytes| Certificate::parse(bytes).ok());
            let differences = certificate.map_or(
                vec![("secretName", "has no certificate".to_owned())],
                |real| self.differences(resource, &real, &issued),
            );
            for (key, difference) in &differences {
                let message = format!("differs from its Secret, which {difference}");
                let fix = format!(
                    "if the Secret is right, correct spec.{key}; otherwise apply the Certificate, and cert-manager issues it anew"
                );
                self.report(resource.finding(
                    Severity::Warning,
                    Code::NotCurrent,
                    key,
                    &message,
                    &fix,
                ));
            }
            differences.first()?;
        }
        Some((
            object(
                resource,
                name,
                resource.namespace,
                true,
                issued.entries(resource),
            ),
            real.is_some(),
        ))
    }

    /// Each field that the real certificate does not agree with, and how.
    fn differences(
        &self,
        resource: &Resource<'_>,
        real: &Certificate,
        issued: &Issued,
    ) -> Vec<(&'static str, String)> {
        let wanted = &issued.path[0];
        let facts = |certificate: &Certificate| {
            let sorted = |mut names: Vec<String>| {
                names.sort();
                names.dedup();
                if names.is_empty() {
                    "none".to_owned()
                } else {
                    names.join(", ")
                }
            };
            let usages = [
                (Usage::ClientAuth, "client auth"),
                (Usage::ServerAuth, "server auth"),
            ];
            let usages = usages
                .iter()
                .filter(|(usage, _)| certificate.allows(*usage));
            [
                ("dnsNames", sorted(certificate.dns_names().to_vec())),
                (
                    "ipAddresses",
                    sorted(
                        certificate
                            .ip_addresses()
                            .iter()
                            .map(ToString::to_string)
                            .collect(),
                    ),
                ),
                (
                    "usages",
                    sorted(usages.map(|(_, name)| (*name).to_owned()).collect()),
                ),
                (
                    "commonName",
                    certificate
                        .subject()
                        .common_name()
                        .unwrap_or("none")
                        .to_owned(),
                ),
                ("isCA", certificate.is_ca().to_string()),
            ]
        };
        let pairs = facts(real)
            .into_iter()
            .zip(facts(wanted))
            .filter(|(real, wanted)| real != wanted);
        let mut differences = Vec::from_iter(pairs.map(|((key, real), (_, wanted))| {
            (key, format!("has {real} for {key}, and not {wanted}"))
        }));
        let wants_rsa = resource
            .word(&["privateKey", "algorithm"])
            .is_none_or(|name| name == "RSA");
        if real.public_key().rsa_bits().is_some() != wants_rsa {
            differences.push((
                "privateKey",
                format!("has a key of the type {}", real.public_key()),
            ));
        }
        // Of a CA that is not at hand, only the name is known, and of a stand-in not even that.
        let name = wanted.issuer().common_name();
        let has_other_issuer = match issued.path.get(1) {
            None => !real.is_self_issued(),
            Some(ca) if self.given_certificates().any(|given| given == ca) => {
                !real.is_signed_by(ca)
            }
            Some(_) => {
                real.issuer().common_name() != name
                    && !name.is_some_and(|name| self.stand_ins.borrow().contains_key(name))
            }
        };
        if has_other_issuer {
            differences.push((
                "issuerRef",
                format!("was signed by another CA, {}", real.issuer()),
            ));
        }
        differences
    }

    fn given_certificates(&self) -> impl Iterator<Item = &'a Certificate> {
        self.inputs
            .entries()
            .iter()
            .flat_map(|entry| &entry.content.certificates)
    }

    fn issue(&self, place: usize, depth: usize) -> Option<Rc<Issued>> {
        if let Some(known) = self.issued.borrow().get(&place) {
            return known.clone();
        }
        let issued = self
            .try_issuing(place, depth)
            .map_err(|finding| self.report(*finding));
        let issued = issued.ok().flatten().map(Rc::new);
        self.issued.borrow_mut().insert(place, issued.clone());
        issued
    }

    /// `None` if a certificate above it cannot be issued, which is reported already.
    fn try_issuing(&self, place: usize, depth: usize) -> Result<Option<Issued>, Box<Finding>> {
        let resource = &self.resources[place];
        let Some(secret) = resource.word(&["secretName"]) else {
            return Err(resource
                .refused("secretName", "it has no secretName", "name its Secret")
                .into());
        };
        if self.find("Certificate", secret, resource.namespace) != Some(place) {
            let cause = format!("another Certificate writes the Secret {secret} too");
            return Err(resource
                .refused("secretName", &cause, "give each its own Secret")
                .into());
        } else if depth > DEPTH {
            return Err(resource
                .refused(
                    "issuerRef",
                    "its issuers lead back to it",
                    "start the chain with a selfSigned issuer",
                )
                .into());
        }
        for entry in field(resource.node, &["spec"])
            .into_iter()
            .flat_map(Node::entries)
        {
            if Fault::unless_listed(&entry.key, [MODELLED, HARMLESS], &resource.file).is_some() {
                let message = format!("has `{}`, whose effect is not known here", entry.key);
                let fix =
                    "correct it if it is misspelt, or else verify the Secret once it is issued";
                self.report(resource.finding(
                    Severity::Warning,
                    Code::CannotJudge,
                    &entry.key,
                    &message,
                    fix,
                ));
            }
        }
        let request = Request::read(resource)?;

        let Some(name) = resource.word(&["issuerRef", "name"]) else {
            return Err(resource
                .refused("issuerRef", "it names no issuer", "set spec.issuerRef.name")
                .into());
        };
        let kind = resource.word(&["issuerRef", "kind"]).unwrap_or("Issuer");
        let is_external = resource
            .word(&["issuerRef", "group"])
            .is_some_and(|group| group != "cert-manager.io");
        if !is_external && !["Issuer", "ClusterIssuer"].contains(&kind) {
            let cause = format!("`{kind}` is no kind of issuer");
            return Err(resource
                .refused("issuerRef", &cause, "write Issuer or ClusterIssuer")
                .into());
        }
        let issuer = self
            .find(kind, name, resource.namespace.filter(|_| kind == "Issuer"))
            .filter(|_| !is_external);
        let issuer = issuer.map(|place| &self.resources[place]);
        let is = |kind: &str| {
            issuer
                .and_then(|issuer| field(issuer.node, &["spec", kind]))
                .is_some()
        };
        let title = format!("{kind} {name}");
        let signer =
            match issuer.and_then(|issuer| Some((issuer, issuer.word(&["ca", "secretName"])?))) {
                _ if is("selfSigned") => None,
                Some((issuer, secret)) => match self.ca_of(issuer, secret, depth)? {
                    Some(ca) => Some(ca),
                    None => return Ok(None),
                },
                None if issuer.is_some() || is_external => {
                    self.stand_in(resource, &title, "signs with a CA that is not known here")
                }
                None => self.stand_in(
                    resource,
                    &title,
                    "is not among the inputs, under that kind and in that namespace",
                ),
            };

        let key = match request.key {
            KeyAlgorithm::Rsa2048 if !request.is_ca => {
                let key = self
                    .rsa_key
                    .get_or_init(|| PrivateKey::generate(request.key).ok());
                key.as_ref().map(PrivateKey::duplicate)
            }
            // etcd takes any type of key in a CA.
            KeyAlgorithm::Rsa2048 => PrivateKey::generate(KeyAlgorithm::EcdsaP256).ok(),
            other => PrivateKey::generate(other).ok(),
        };
        let issued = key.and_then(|key| request.sign(key, signer.as_deref(), self.now));
        let fix = "give its issuer a CA with a key that can sign";
        let issued =
            issued.ok_or_else(|| resource.refused("issuerRef", "its issuer cannot sign", fix))?;
        Ok(Some(Issued {
            has_ca: !is("acme"),
            ..issued
        }))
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
        let title = format!("{} {}", issuer.kind, issuer.name);
        let ca = match (
            self.real(true, secret, namespace),
            self.find("Certificate", secret, namespace),
        ) {
            (Some(real), _) => {
                let read = |key: &str| {
                    real.get(key)
                        .and_then(|bytes| Certificate::parse_all(bytes).ok())
                        .unwrap_or_default()
                };
                let mut path = read("tls.crt");
                let above = read("ca.crt").into_iter().next();
                path.extend(above.filter(|ca| {
                    path.last()
                        .is_some_and(|last| !last.is_self_issued() && last.is_signed_by(ca))
                }));
                match real
                    .get("tls.key")
                    .and_then(|bytes| PrivateKey::parse(bytes).ok())
                    .filter(|_| !path.is_empty())
                {
                    Some(key) => Some(Rc::new(Issued {
                        path,
                        key,
                        has_ca: true,
                    })),
                    None => self.stand_in(
                        issuer,
                        &title,
                        &format!(
                            "has no certificate and key in the Secret {secret} as it is given here"
                        ),
                    ),
                }
            }
            (None, Some(place)) => {
                let ca = self.issue(place, depth + 1);
                let name = ca
                    .as_ref()
                    .and_then(|ca| ca.path[0].subject().common_name());
                // The real one has signed already, and the key made up here is not its key.
                if name.is_some()
                    && self
                        .given_certificates()
                        .any(|given| given.issuer().common_name() == name)
                {
                    self.stand_in(issuer, &title, &format!("has signed with the CA in the Secret {secret}, which is not among the inputs"))
                } else {
                    ca
                }
            }
            (None, None) => {
                let place = namespace
                    .map(|name| format!(" in the namespace {name}"))
                    .unwrap_or_default();
                self.stand_in(issuer, &title, &format!("takes its CA from the Secret {secret}{place}, which is not among the inputs"))
            }
        };
        if ca.as_ref().is_some_and(|ca| !ca.path[0].is_ca()) {
            let message = format!("cannot sign, since the Secret {secret} holds no CA");
            let fix = "set spec.isCA of the Certificate that writes it to true";
            return Err(issuer
                .finding(Severity::Error, Code::NotACa, "ca", &message, fix)
                .into());
        }
        Ok(ca)
    }

    /// A CA in place of one that cannot be seen, with the warning that says so.
    fn stand_in(&self, user: &Resource<'_>, title: &str, cause: &str) -> Option<Rc<Issued>> {
        let subject = format!("the unseen CA of {title}");
        if let Some(known) = self.stand_ins.borrow().get(&subject) {
            return Some(known.clone());
        }
        let origin = user.origin("issuerRef");
        let message = origin.say(format_args!(
            "the {title} {cause}, so who trusts what it signs was not judged"
        ));
        let fix =
            "give the issuer and its CA's Secret too, or verify the Secrets once they are issued";
        self.report(Finding::warning(
            Code::CannotJudge,
            &origin.file,
            message,
            fix,
        ));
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

    /// The ConfigMap or Secret that trust-manager puts in each namespace, unless that is at hand.
    fn bundle(&self, place: usize) -> Vec<(DataObject, bool)> {
        let resource = &self.resources[place];
        let mut pem = Vec::new();
        for source in items(resource.node, &["spec", "sources"]) {
            let (is_secret, reference) =
                match (field(source, &["secret"]), field(source, &["configMap"])) {
                    (Some(secret), _) => (true, secret),
                    (_, Some(config_map)) => (false, config_map),
                    // The public CAs sign for no etcd.
                    _ => {
                        pem.extend(
                            word(source, &["inLine"])
                                .unwrap_or_default()
                                .bytes()
                                .chain([b'\n']),
                        );
                        continue;
                    }
                };
            let (name, key) = (
                word(reference, &["name"]).unwrap_or_default(),
                word(reference, &["key"]),
            );
            let mut foreseen = self
                .objects
                .iter()
                .map(|(object, ..)| object)
                .filter(|each| each.is_secret == is_secret);
            let namespace = Some(OWN_NAMESPACE);
            let is_it = |each: &&DataObject| {
                each.name == name && may_be_same(each.namespace.as_deref(), namespace)
            };
            match (
                self.real(is_secret, name, namespace)
                    .or_else(|| foreseen.find(is_it)),
                key,
            ) {
                (Some(object), Some(key)) if object.get(key).is_none() => {
                    let cause = format!("its source {name} has no key {key}");
                    self.report(resource.refused(
                        "sources",
                        &cause,
                        "name a key that holds the CAs",
                    ));
                }
                (Some(object), _) => {
                    let values = object
                        .values
                        .iter()
                        .filter(|(each, _)| key.is_none_or(|key| key == each));
                    pem.extend(values.flat_map(|(_, bytes)| bytes.iter().chain(b"\n")));
                }
                (None, _) => {
                    let cause = format!(
                        "has a source that is not among the inputs in the namespace {OWN_NAMESPACE}"
                    );
                    let ca = self.stand_in(resource, &format!("Bundle {}", resource.name), &cause);
                    pem.extend(ca.iter().flat_map(|ca| ca.path[0].to_pem().into_bytes()));
                }
            }
        }
        let pem = chain_pem(&Certificate::parse_all(&pem).unwrap_or_default());
        let targets = [(false, "configMap"), (true, "secret")]
            .into_iter()
            .filter_map(|(is_secret, target)| {
                let key = resource
                    .word(&["target", target, "key"])
                    .filter(|_| self.real(is_secret, resource.name, None).is_none())?;
                Some((
                    object(
                        resource,
                        resource.name,
                        None,
                        is_secret,
                        vec![(key, pem.clone().into_bytes())],
                    ),
                    false,
                ))
            });
        targets.collect()
    }
}

// Puts the findings in terms of the resources.
impl Forecast<'_> {
    /// `replaced` is the report on the inputs once the Secrets that are out of date are issued anew.
    pub(super) fn explain(&self, scan: &Scan<'_>, report: &mut Report, replaced: Option<Report>) {
        let mut sources = HashMap::new();
        for (object, place, replaces) in &self.objects {
            let group = Group::of_object(object);
            sources.extend(
                object
                    .values
                    .iter()
                    .map(|(key, _)| (group.name_of(key), (*place, *replaces, object))),
            );
            if !replaces {
                let Resource { kind, name, .. } = self.resources[*place];
                report.note(format!(
                    "{} is judged as it will be written for the {kind} {name}",
                    object.name
                ));
            }
        }
        let later = replaced
            .iter()
            .flat_map(Report::findings)
            .filter(|each| each.severity() == Severity::Error);
        report.push_all(
            later
                .filter(|each| sources.get(each.file()).is_some_and(|source| source.1))
                .cloned(),
        );

        let stand_ins = self.stand_ins.borrow();
        let is_unseen = |object: &DataObject| {
            let mut cas = object
                .values
                .iter()
                .flat_map(|(_, bytes)| Certificate::parse_all(bytes).unwrap_or_default());
            cas.any(|ca| {
                ca.issuer()
                    .common_name()
                    .is_some_and(|name| stand_ins.contains_key(name))
            })
        };
        // The sources that a finding is about, its own file first.
        let involved = |finding: &Finding| {
            let words = [finding.file()].into_iter().chain(
                [finding.message(), finding.fix()]
                    .into_iter()
                    .flat_map(|text| text.split([' ', ',', ';', ')'])),
            );
            Vec::from_iter(words.filter_map(|name| sources.get(name.trim_end_matches(':'))))
        };
        let uses = scan.uses();
        let used = uses
            .iter()
            .filter_map(|each| each.certificate.as_ref()?.file.as_ref());
        let used: HashSet<_> = used.map(|file| &*file.name).collect();
        report.retain(|finding| {
            if let Some((_, _, object)) = sources.get(finding.file()) {
                let is_empty = |(key, bytes): &(String, Arc<Wiped>)| {
                    bytes.is_empty() && finding.file().ends_with(key)
                };
                // Its role is a guess, and the inputs show that it is for something else.
                let is_bystander = !used.is_empty()
                    && !used.contains(finding.file())
                    && !mentions_etcd(&object.name);
                if object.is_secret && object.values.iter().any(is_empty)
                    || is_bystander && BY_USE.contains(&finding.code())
                {
                    return false;
                }
            }
            let is_about_chain =
                [Code::UnknownIssuer, Code::IssuerKeyDiffers].contains(&finding.code());
            let names_stand_in = stand_ins
                .keys()
                .any(|subject| finding.message().contains(subject));
            !(names_stand_in && finding.code() == Code::PeerRejected
                || is_about_chain
                    && (names_stand_in
                        || involved(finding).iter().any(|source| is_unseen(source.2))))
        });
        report.amend(|finding| {
            let mut resources = Vec::from_iter(involved(&finding).iter().map(|source| source.0));
            let mut seen = HashSet::new();
            resources.retain(|place| seen.insert(*place));
            let recurs =
                |each: &Finding| (each.code(), each.file()) == (finding.code(), finding.file());
            if sources.get(finding.file()).is_some_and(|source| source.1)
                && !replaced.iter().flat_map(Report::findings).any(recurs)
            {
                return finding.with_fix("apply its Certificate, and cert-manager issues it anew");
            }
            let resources = Vec::from_iter(resources.iter().map(|place| &self.resources[*place]));
            match fix(&finding, &resources, sources.contains_key(finding.file())) {
                Some(fix) => finding.with_fix(fix),
                None => finding,
            }
        });
        report.push_all(self.findings.take());
        report.push_all(self.renewed_cas(scan));
    }

    /// A warning for each CA that cert-manager renews, and that a member has in a trust file.
    fn renewed_cas(&self, scan: &Scan<'_>) -> Vec<Finding> {
        let uses = scan.uses();
        let served = uses
            .iter()
            .filter(|each| each.program == Program::Etcd && matches!(each.job, Job::Serves(_)));
        let loaded = Vec::from_iter(
            served
                .filter_map(|each| each.trust.as_ref())
                .flat_map(|trust| trust.certificates()),
        );
        let issued = self.issued.borrow();
        let warnings = self.resources.iter().enumerate().filter_map(|(place, resource)| {
            let real = self.real(true, resource.word(&["secretName"])?, resource.namespace);
            let real = real.and_then(|secret| Certificate::parse(secret.get("tls.crt")?).ok());
            let ca = real.as_ref().or(issued.get(&place)?.as_ref()?.path.first()).filter(|ca| loaded.contains(ca))?;
            let early = resource.word(&["renewBefore"]).and_then(go_duration);
            let date = show_date(ca.not_after().saturating_sub(early.unwrap_or((ca.not_after() - ca.not_before()) / 3)));
            let message = format!("is renewed around {date}, and etcd does not load the new CA until it is restarted");
            let fix = "give it a long duration and `privateKey: {rotationPolicy: Never}`, and restart the members after each renewal";
            Some(resource.finding(Severity::Warning, Code::CaNotReloaded, "duration", &message, fix))
        });
        warnings.collect()
    }
}

/// The fix for a finding about these resources. `is_own` says that its file is the first one's.
fn fix(finding: &Finding, resources: &[&Resource<'_>], is_own: bool) -> Option<String> {
    let first = resources.first()?;
    let hosts = |are_addresses: bool| {
        let hosts = finding
            .hosts()
            .filter(|host| host.ip().is_some() == are_addresses);
        let hosts = Vec::from_iter(hosts.map(ToString::to_string));
        let field = first.field(if are_addresses {
            "ipAddresses"
        } else {
            "dnsNames"
        });
        (!hosts.is_empty()).then(|| format!("{} to {field}", list(&hosts)))
    };
    Some(match finding.code() {
        Code::UnknownIssuer | Code::IssuerKeyDiffers => {
            let fields = resources.iter().map(|each| {
                each.field(if each.kind == "Bundle" {
                    "sources"
                } else {
                    "issuerRef"
                })
            });
            format!(
                "both sides need one CA, so check {}",
                list(&Vec::from_iter(fields))
            )
        }
        _ if !is_own || first.kind == "Bundle" => return None,
        Code::HostNotCovered | Code::CommonNameOnly => {
            match Vec::from_iter([false, true].into_iter().filter_map(hosts)) {
                both if both.is_empty() => format!("add its hosts to {}", first.field("dnsNames")),
                both => format!("add {}", both.join(", and ")),
            }
        }
        Code::IpAsDnsName => format!(
            "move the address from spec.dnsNames to {}",
            first.field("ipAddresses")
        ),
        Code::IssuerUsage => "take spec.usages out of the Certificate of its CA".to_owned(),
        Code::UsageMissing => format!(
            "list both `server auth` and `client auth` in {}",
            first.field("usages")
        ),
        Code::NameNotAllowed | Code::ProxyCommonName => format!(
            "{}; its names are spec.dnsNames and {}",
            finding.fix(),
            first.field("commonName")
        ),
        Code::OutlivesIssuer | Code::ExpiresSoon => format!(
            "give a CA a longer life than its leaves; this one's is {}",
            first.field("duration")
        ),
        _ => return None,
    })
}

/// What a `Certificate` asks for, with cert-manager's defaults.
struct Request {
    subject: Subject,
    is_ca: bool,
    life: Duration,
    key: KeyAlgorithm,
    names: Vec<SanType>,
    /// With none, the certificate serves every purpose.
    purposes: Vec<Purposes>,
}

impl Request {
    fn read(resource: &Resource<'_>) -> Result<Self, Box<Finding>> {
        let refuse =
            |key: &str, cause: String, fix: &str| Box::new(resource.refused(key, &cause, fix));
        for key in ["dnsNames", "ipAddresses", "usages"] {
            if resource.word(&[key]).is_some_and(|text| !text.is_empty()) {
                return Err(refuse(
                    key,
                    format!("its {key} is no list"),
                    "put the items in [ ]",
                ));
            }
        }
        let mut names = Vec::new();
        for name in resource.words("dnsNames") {
            let refusal = |_| {
                refuse(
                    "dnsNames",
                    format!("`{name}` is not in ASCII"),
                    "write it in Punycode",
                )
            };
            names.push(SanType::DnsName(name.try_into().map_err(refusal)?));
        }
        for address in resource.words("ipAddresses") {
            let refusal = |_| {
                refuse(
                    "ipAddresses",
                    format!("`{address}` is no IP address"),
                    "put a name in spec.dnsNames",
                )
            };
            names.push(SanType::IpAddress(address.parse().map_err(refusal)?));
        }
        names.extend(
            resource
                .words("uris")
                .flat_map(|uri| uri.try_into().map(SanType::URI)),
        );
        names.extend(
            resource
                .words("emailAddresses")
                .flat_map(|address| address.try_into().map(SanType::Rfc822Name)),
        );

        let literal = Vec::from_iter(
            resource
                .word(&["literalSubject"])
                .into_iter()
                .flat_map(|text| text.split(',')),
        );
        let common_name = literal
            .iter()
            .find_map(|part| part.trim().strip_prefix("CN="))
            .or(resource.word(&["commonName"]));
        let organizations = items(resource.node, &["spec", "subject", "organizations"])
            .iter()
            .filter_map(Node::text);
        if common_name.is_none()
            && names.is_empty()
            && resource.node.at(&["spec", "otherNames"]).is_none()
        {
            return Err(refuse(
                "dnsNames",
                "it has no name of any kind".to_owned(),
                "give it spec.commonName or spec.dnsNames",
            ));
        } else if resource
            .word(&["commonName"])
            .is_some_and(|name| name.len() > 64)
        {
            return Err(refuse(
                "commonName",
                "its commonName is over 64 bytes".to_owned(),
                "shorten it, or leave it out",
            ));
        }

        let mut purposes = Vec::new();
        for usage in resource.words("usages") {
            let is_in = |list: &str| list.split(',').any(|known| known == usage);
            purposes.push(match usage {
                "server auth" => Purposes::ServerAuth,
                "client auth" => Purposes::ClientAuth,
                "any" => Purposes::Any,
                _ if is_in(KEY_USAGES) => continue,
                // To etcd they are all alike.
                _ if is_in(OTHER_PURPOSES) => Purposes::CodeSigning,
                _ => {
                    return Err(refuse(
                        "usages",
                        format!("`{usage}` is no usage"),
                        "write `server auth` and `client auth`",
                    ));
                }
            });
        }
        let life = resource
            .word(&["duration"])
            .map_or(Some(Duration::days(90)), go_duration)
            .filter(|life| *life >= Duration::HOUR);
        let life = life.ok_or_else(|| {
            refuse(
                "duration",
                "its duration is not an hour or more, in hours or minutes".to_owned(),
                "write it as 2160h",
            )
        })?;
        let is_margin = |text: &str| {
            go_duration(text).is_some_and(|early| (Duration::minutes(5)..life).contains(&early))
        };
        if !resource.word(&["renewBefore"]).is_none_or(is_margin) {
            let cause =
                "its renewBefore is not from 5m up to less than its duration, in hours or minutes";
            return Err(refuse(
                "renewBefore",
                cause.to_owned(),
                "write it as 360h, or leave it out",
            ));
        }
        let key = match (
            resource.word(&["privateKey", "algorithm"]).unwrap_or("RSA"),
            resource.word(&["privateKey", "size"]),
        ) {
            ("RSA", size)
                if size.is_none_or(|size| {
                    size.parse()
                        .is_ok_and(|bits: u16| (2048..=8192).contains(&bits))
                }) =>
            {
                KeyAlgorithm::Rsa2048
            }
            ("ECDSA", None | Some("256")) => KeyAlgorithm::EcdsaP256,
            ("ECDSA", Some("384" | "521")) => KeyAlgorithm::EcdsaP384,
            ("Ed25519", _) => KeyAlgorithm::Ed25519,
            _ => {
                let fix = "write RSA with 2048 to 8192, ECDSA with 256, 384 or 521, or Ed25519";
                return Err(refuse(
                    "privateKey",
                    "there is no key of that algorithm and size".to_owned(),
                    fix,
                ));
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
    fn sign(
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
        let certificate = template
            .sign(SigningKey::InMemory(signer.map_or(&key, |ca| &ca.key)))
            .ok()?;
        let above = signer.iter().flat_map(|ca| ca.path.iter().cloned());
        Some(Issued {
            path: [certificate].into_iter().chain(above).collect(),
            key,
            has_ca: true,
        })
    }
}

/// Where a namespace is left out, kubectl or Helm supplies it.
fn may_be_same(ours: Option<&str>, theirs: Option<&str>) -> bool {
    ours.zip(theirs).is_none_or(|(ours, theirs)| ours == theirs)
}

fn object(
    resource: &Resource<'_>,
    name: &str,
    namespace: Option<&str>,
    is_secret: bool,
    entries: Vec<(&str, Vec<u8>)>,
) -> DataObject {
    DataObject {
        file: resource.file.file.to_string(),
        name: name.to_owned(),
        namespace: namespace.map(str::to_owned),
        values: entries
            .into_iter()
            .map(|(key, bytes)| (key.to_owned(), Arc::new(Wiped::new(bytes))))
            .collect(),
        is_secret,
        secret_type: String::new(),
        is_from_cert_manager: true,
    }
}
