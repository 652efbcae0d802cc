//! What cert-manager and trust-manager will write, so that it can be judged before they have.
//!
//! Each `Certificate` is issued here as cert-manager would issue it, on a key that is thrown away,
//! and each `Bundle` is put together. The results join the inputs as ordinary Secrets and
//! ConfigMaps. Afterwards, a finding about one of them is pointed at the field that caused it.

mod explain;
mod issue;
mod request;

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use time::OffsetDateTime;

use crate::report::{Code, Finding};
use crate::scan::{Inputs, Origin};
use crate::secret::DataObject;
use crate::secret::parse::{field, items, word};
use crate::text::Wiped;
use crate::text::yaml::{Entry, Node};
use crate::x509::{Certificate, PrivateKey, Usage, chain_pem};
use issue::Issued;

/// Where a `ClusterIssuer` and trust-manager look for Secrets, unless they are told otherwise.
const OWN_NAMESPACE: &str = "cert-manager";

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

    fn items(&self, path: &[&str]) -> &[Node] {
        field(self.node, &["spec"]).map_or(&[], |spec| items(spec, path))
    }

    fn words(&self, path: &[&str]) -> impl Iterator<Item = &str> {
        self.items(path).iter().filter_map(Node::text)
    }

    /// The fields of its spec.
    fn entries(&self) -> &[Entry] {
        field(self.node, &["spec"]).map_or(&[], Node::entries)
    }

    /// The line of a field of its spec, or else where it starts.
    fn origin(&self, key: &str) -> Origin {
        let entry = self.entries().iter().find(|entry| entry.key == key);
        self.file
            .at(entry.map_or(self.node.line, |entry| entry.line))
    }

    /// Such as `spec.usages of the Certificate etcd (all.yaml, line 12)`.
    fn field(&self, key: &str) -> String {
        format!("spec.{key} of the {self} ({})", self.origin(key))
    }

    fn warning(&self, code: Code, key: &str, message: &str, fix: &str) -> Finding {
        let message = format!("the {self} {message}");
        self.origin(key).warning(code, message, fix)
    }

    fn refused(&self, key: &str, cause: &str, fix: &str) -> Box<Finding> {
        let message = format!("the {self} is refused, since {cause}");
        Box::new(self.origin(key).error(Code::BadSetting, message, fix))
    }

    /// A Secret or ConfigMap that is written for it, in its own namespace.
    fn object(&self, name: &str, is_secret: bool, entries: Vec<(&str, String)>) -> DataObject {
        let value = |text: String| Arc::new(Wiped::new(text.into_bytes()));
        let entries = entries.into_iter();
        DataObject {
            file: self.file.file.to_string(),
            name: name.to_owned(),
            namespace: self.namespace.map(str::to_owned),
            values: entries
                .map(|(key, text)| (key.to_owned(), value(text)))
                .collect(),
            is_secret,
            secret_type: String::new(),
            is_from_cert_manager: true,
        }
    }
}

/// Such as `Certificate etcd`.
impl fmt::Display for Resource<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// An object that will be written.
struct Foreseen {
    object: DataObject,
    /// The place of its resource.
    place: usize,
    /// Whether it replaces one among the inputs.
    replaces: bool,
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
    objects: Vec<Foreseen>,
}

impl<'a> Forecast<'a> {
    /// `None` if the inputs hold nothing that either program would write.
    pub(super) fn new(inputs: &'a Inputs, now: OffsetDateTime) -> Option<Self> {
        let mut resources = Vec::new();
        for document in inputs.documents() {
            let objects = document.objects().iter();
            let objects = objects.filter(|object| object.is_cert_managers());
            resources.extend(objects.filter_map(|object| {
                Some(Resource {
                    kind: word(&object.node, &["kind"])?,
                    name: word(&object.node, &["metadata", "name"])?,
                    namespace: word(&object.node, &["metadata", "namespace"]),
                    node: &object.node,
                    file: Origin::start_of(&document.file.name),
                })
            }));
        }
        // Of an object that is given twice, kubectl applies the later.
        let mut seen = HashSet::new();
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
            let name = (each.kind, secret.unwrap_or(each.name));
            this.by_name.entry(name).or_default().push(place);
        }
        // A Bundle may take its CAs from the Secret of a Certificate, so those come first.
        for kind in ["Certificate", "Bundle"] {
            for place in 0..this.resources.len() {
                let objects = match this.resources[place].kind {
                    other if other != kind => continue,
                    "Bundle" => this.bundle(place),
                    _ => Vec::from_iter(this.secret(place)),
                };
                this.objects.extend(objects);
            }
        }
        (!this.resources.is_empty()).then_some(this)
    }

    /// The inputs as they will be. With `replacing`, a Secret that is out of date has been issued anew.
    pub(super) fn inputs(&self, replacing: bool) -> Option<Inputs> {
        let objects = self.objects.iter();
        let differs = !replacing || objects.clone().any(|each| each.replaces);
        let objects = objects.filter(|each| replacing || !each.replaces);
        let objects = objects.map(|each| each.object.clone());
        differs.then(|| self.inputs.with_objects(objects))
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
        let is_filled = |each: &DataObject| each.values.iter().any(|(_, bytes)| !bytes.is_empty());
        all.iter()
            .rfind(|each| is_called(each, name, namespace) && is_filled(each))
    }

    fn report(&self, finding: Finding) {
        self.findings.borrow_mut().push(finding);
    }

    /// The Secret of a `Certificate`, unless the real one is at hand and is what it asks for.
    fn secret(&self, place: usize) -> Option<Foreseen> {
        let (resource, issued) = (&self.resources[place], self.issue(place, 0)?);
        let name = resource.word(&["secretName"])?;
        let real = self.real(true, name, resource.namespace);
        if let Some(real) = real {
            let differences = match certificate_in(real) {
                Some(real) => self.differences(resource, &real, &issued),
                None => vec![("secretName", "has no certificate".to_owned())],
            };
            for (key, difference) in &differences {
                let message = format!("differs from its Secret, which {difference}");
                let fix = format!(
                    "if the Secret is right, correct spec.{key}; otherwise apply the Certificate, and cert-manager issues it anew"
                );
                self.report(resource.warning(Code::NotCurrent, key, &message, &fix));
            }
            differences.first()?;
        }
        Some(Foreseen {
            object: resource.object(name, true, issued.entries(resource)),
            place,
            replaces: real.is_some(),
        })
    }

    /// Each field that the real certificate does not agree with, and how.
    fn differences(
        &self,
        resource: &Resource<'_>,
        real: &Certificate,
        issued: &Issued,
    ) -> Vec<(&'static str, String)> {
        let wanted = &issued.path[0];
        let mut differences = Vec::new();
        for ((key, real), (_, wanted)) in facts(real).into_iter().zip(facts(wanted)) {
            if real != wanted {
                differences.push((key, format!("has {real} for {key}, and not {wanted}")));
            }
        }
        let algorithm = resource.word(&["privateKey", "algorithm"]);
        let key = real.public_key();
        if key.rsa_bits().is_some() != algorithm.is_none_or(|name| name == "RSA") {
            differences.push(("privateKey", format!("has a key of the type {key}")));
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
            let difference = format!("was signed by another CA, {}", real.issuer());
            differences.push(("issuerRef", difference));
        }
        differences
    }

    fn given_certificates(&self) -> impl Iterator<Item = &'a Certificate> {
        let entries = self.inputs.entries().iter();
        entries.flat_map(|entry| &entry.content.certificates)
    }

    /// The ConfigMap or Secret that trust-manager puts in each namespace, unless that is at hand.
    fn bundle(&self, place: usize) -> Vec<Foreseen> {
        let resource = &self.resources[place];
        let mut pem = Vec::new();
        for source in resource.items(&["sources"]) {
            let secret = field(source, &["secret"]);
            let Some(reference) = secret.or(field(source, &["configMap"])) else {
                // The public CAs sign for no etcd.
                let inline = word(source, &["inLine"]).unwrap_or_default();
                pem.extend(inline.bytes().chain([b'\n']));
                continue;
            };
            let name = word(reference, &["name"]).unwrap_or_default();
            let (is_secret, namespace) = (secret.is_some(), Some(OWN_NAMESPACE));
            let mut foreseen = self.objects.iter().map(|each| &each.object);
            let found = self.real(is_secret, name, namespace).or_else(|| {
                foreseen
                    .find(|each| each.is_secret == is_secret && is_called(each, name, namespace))
            });
            match (found, word(reference, &["key"])) {
                (Some(object), Some(key)) if object.get(key).is_none() => {
                    let cause = format!("its source {name} has no key {key}");
                    let fix = "name a key that holds the CAs";
                    self.report(*resource.refused("sources", &cause, fix));
                }
                (Some(object), key) => {
                    let values = object.values.iter();
                    let values = values.filter(|(each, _)| key.is_none_or(|key| key == each));
                    pem.extend(values.flat_map(|(_, bytes)| bytes.iter().chain(b"\n")));
                }
                (None, _) => {
                    let cause = format!(
                        "has a source that is not among the inputs in the namespace {OWN_NAMESPACE}"
                    );
                    let ca = self.stand_in(resource, &resource.to_string(), &cause);
                    pem.extend(ca.iter().flat_map(|ca| ca.path[0].to_pem().into_bytes()));
                }
            }
        }
        let pem = chain_pem(&Certificate::parse_all(&pem).unwrap_or_default());
        let mut targets = Vec::new();
        for (is_secret, target) in [(false, "configMap"), (true, "secret")] {
            if let Some(key) = resource.word(&["target", target, "key"])
                && self.real(is_secret, resource.name, None).is_none()
            {
                let mut object =
                    resource.object(resource.name, is_secret, vec![(key, pem.clone())]);
                object.namespace = None;
                targets.push(Foreseen {
                    object,
                    place,
                    replaces: false,
                });
            }
        }
        targets
    }
}

/// Where a namespace is left out, kubectl or Helm supplies it.
fn may_be_same(ours: Option<&str>, theirs: Option<&str>) -> bool {
    ours.zip(theirs).is_none_or(|(ours, theirs)| ours == theirs)
}

fn is_called(object: &DataObject, name: &str, namespace: Option<&str>) -> bool {
    object.name == name && may_be_same(object.namespace.as_deref(), namespace)
}

fn certificate_in(secret: &DataObject) -> Option<Certificate> {
    Certificate::parse(secret.get("tls.crt")?).ok()
}

/// What a certificate has for each field of a `Certificate` that can be compared as text.
fn facts(certificate: &Certificate) -> [(&'static str, String); 5] {
    fn sorted(items: impl IntoIterator<Item: ToString>) -> String {
        let items = BTreeSet::from_iter(items.into_iter().map(|item| item.to_string()));
        if items.is_empty() {
            return "none".to_owned();
        }
        Vec::from_iter(items).join(", ")
    }
    let usages = [
        (Usage::ClientAuth, "client auth"),
        (Usage::ServerAuth, "server auth"),
    ];
    let usages = usages
        .iter()
        .filter(|(usage, _)| certificate.allows(*usage));
    [
        ("dnsNames", sorted(certificate.dns_names())),
        ("ipAddresses", sorted(certificate.ip_addresses())),
        ("usages", sorted(usages.map(|(_, name)| name))),
        ("commonName", sorted(certificate.subject().common_name())),
        ("isCA", certificate.is_ca().to_string()),
    ]
}
