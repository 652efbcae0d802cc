//! Takes over the CAs and leaves of a cluster that already runs.

mod answer;
mod cas;
mod fit;
mod holders;
mod leaves;

use std::collections::{HashMap, HashSet};

use crate::error::{ErrorKind, ProjectError, Remedy, lines};
use crate::keyset::KeysetError;
use crate::notice::{Advice, NoticeKind};
use crate::ops::{Action, Changed, Context, Plan, Reason, Target};
use crate::scan::{Entry, Found, Index, Lookup, Program, Scan, TlsUse, is_kubernetes};
use crate::spec::{KeysetRef, LeafRef};
use crate::state::State;
use crate::text::printable;
use crate::value::Name;
use crate::x509::{Certificate, Fingerprint, KeyError, PrivateKey};
use leaves::Match;

/// How [`Engine::import`](crate::Engine::import) reads its inputs.
///
/// ```
/// use etcd_pki::{Engine, ImportOptions, Inputs, KeyAlgorithm, Keyset, MemoryStore, Spec};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let existing = Keyset::generate("old-ca", KeyAlgorithm::EcdsaP256, now)?;
/// let mut inputs = Inputs::new();
/// inputs.add_bytes("ca.crt", existing.trust_bundle().to_pem())?;
///
/// // No leaf among the inputs shows what the CA is for, so name its keyset.
/// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
/// let engine = Engine::new(&spec, MemoryStore::new())?;
/// engine.import(&inputs, &ImportOptions::default().keyset("etcd-peers-ca"), now)?;
///
/// let status = engine.status(now)?;
/// let peers = status.keysets().iter().find(|keyset| keyset.name().as_str() == "etcd-peers-ca");
/// assert_eq!(peers.map(|keyset| keyset.cas()[0].subject()), Some("CN=old-ca"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
pub struct ImportOptions {
    pub(crate) keyset: Option<String>,
    pub(crate) dry_run: bool,
}

impl ImportOptions {
    /// Imports into this keyset alone. It is needed where no leaf shows what a CA is for.
    #[must_use]
    pub fn keyset(mut self, name: &str) -> Self {
        self.keyset = Some(name.to_owned());
        self
    }

    /// Shows what would be taken, but writes nothing.
    #[must_use]
    pub fn dry_run(mut self, yes: bool) -> Self {
        self.dry_run = yes;
        self
    }
}

type KeyOrFault<'a> = Result<&'a PrivateKey, (&'a str, KeysetError)>;

/// One import in progress.
pub(crate) struct Importer<'a> {
    pub(crate) cx: &'a Context<'a>,
    pub(crate) index: &'a Index<'a>,
    pub(crate) scan: &'a Scan<'a>,
    pub(crate) uses: &'a [TlsUse],
    /// The certificate that stands for each leaf of the spec, where one does.
    pub(crate) matches: Vec<Match<'a>>,
    /// The one keyset to import into, if the caller named one.
    pub(crate) only: Option<KeysetRef>,
    pub(crate) state: State,
    pub(crate) plan: Plan,
    /// The certificates that are accounted for.
    pub(crate) taken: HashSet<Fingerprint>,
    /// The leaves that this import has put in the store.
    pub(crate) stored: HashMap<LeafRef, &'a Found<'a>>,
}

impl<'a> Importer<'a> {
    /// The certificates in files and Secrets, as opposed to those that are only in a kOps keyset.
    pub(crate) fn in_files(&self) -> impl Iterator<Item = &'a Found<'a>> + use<'a> {
        self.index
            .certificates()
            .iter()
            .filter(|found| !found.entries.is_empty())
    }

    /// The private key of a certificate, or the name of the file to blame and why.
    ///
    /// A key whose numbers do not fit together ends the import, since etcd would not load it.
    pub(crate) fn key_of(&self, found: &Found<'a>) -> Result<KeyOrFault<'a>, ProjectError> {
        let key = self.index.key_of(found);
        let mut entries = self.index.inputs().entries().iter();
        let damaged = match key {
            Ok(key) if key.check_numbers().is_err() => {
                let is_same = |other: &PrivateKey| other.public_key() == key.public_key();
                entries.rfind(|entry| entry.content.keys.iter().any(is_same))
            }
            // Damage to the public numbers makes a key look like another certificate's.
            Err((file, KeysetError::Key(KeyError::Mismatch))) => {
                let is_damaged = |key: &PrivateKey| key.check_numbers().is_err();
                let entry = entries.find(|entry| entry.name == file);
                entry.filter(|entry| entry.content.keys.iter().any(is_damaged))
            }
            _ => None,
        };
        match damaged {
            Some(entry) => Err(unusable(&entry.name, KeyError::Inconsistent.into())),
            None => Ok(key),
        }
    }

    /// Adds a step that takes something into the keyset from `source`.
    fn describe_import(&mut self, keyset: &Name, source: String) {
        let (target, reason) = (Target::Keyset(keyset.clone()), Reason::Found { source });
        self.plan.step(Action::Import, target, vec![reason]);
    }

    /// The CAs whose keys are among the inputs.
    pub(crate) fn cas_with_keys(&self) -> impl Iterator<Item = &'a Found<'a>> + use<'a> {
        let index = self.index;
        self.in_files().filter(move |found| {
            found.certificate.is_meant_as_ca() && index.private_key(found.certificate).is_some()
        })
    }
}

pub(crate) fn unusable(file: &str, cause: KeysetError) -> ProjectError {
    let remedies = match &cause {
        KeysetError::Key(cause) => cause.remedies(),
        _ => Vec::new(),
    };
    let message = format!("{}: {cause}", printable(file));
    ErrorKind::Import
        .error(message)
        .suggest(remedies)
        .caused_by(cause)
}

// The order of an import, and the account of what it passed over.

pub(crate) fn import_into(
    cx: &Context<'_>,
    state: State,
    index: &Index<'_>,
    options: &ImportOptions,
) -> Result<Changed, ProjectError> {
    // The caller meant a container that was named, and may not know what it held.
    if let Some((entry, fault)) = shut_containers(index).find(|(entry, _)| entry.is_named) {
        return Err(unusable(&entry.name, fault.into()));
    }

    let wanted = cx.wanted;
    let only = options.keyset.as_deref();
    let only = only.map(|name| cx.find_keyset(name)).transpose()?;
    let is_meant = |keyset| only.is_none_or(|only| only == keyset);
    let lookup = Lookup::of(index.inputs());
    let scan = Scan::read(index, &lookup);
    let uses = scan.uses();
    let mut importer = Importer {
        cx,
        index,
        scan: &scan,
        uses: &uses,
        stored: HashMap::new(),
        matches: leaves::assign(cx, index, &uses),
        only,
        state,
        plan: Plan::default(),
        taken: HashSet::new(),
    };

    if importer.answer_requests()? {
        let advice = Advice::new("write the outputs", Some(Remedy::Apply));
        importer.plan.next.push(advice);
        return Ok(Changed::without_outputs(cx, importer.state, importer.plan));
    }

    importer.refuse_two_readings()?;
    let mut has_found_ca = false;
    for keyset in wanted.keyset_refs().filter(|keyset| is_meant(*keyset)) {
        has_found_ca |= importer.keyset(keyset)?;
    }
    if !has_found_ca {
        return Err(why_no_ca(&importer));
    }
    let is_stored = |keyset: &_| cx.stored_keyset(&importer.state, *keyset).is_ok();
    let (stored, absent): (Vec<_>, Vec<_>) = wanted.keyset_refs().partition(is_stored);
    cx.check_keysets(&importer.state, stored.into_iter())?;

    for found in std::mem::take(&mut importer.matches) {
        if is_meant(wanted[found.leaf].keyset) {
            importer.leaf(&found)?;
        }
    }

    importer.record_holders(&absent);
    importer.record_deliveries();

    let skipped = skipped(&importer).map(|(found, why)| (found.to_string(), why.to_owned()));
    let skipped: Vec<_> = skipped.chain(unread(index)).collect();
    let (state, mut plan) = (importer.state, importer.plan);
    for (source, why) in skipped {
        plan.note_skipped(source, why);
    }
    for keyset in absent {
        let keyset = wanted[keyset].name.clone();
        let text = format!("{keyset} has no CA yet. If the cluster has one, import it");
        plan.note(NoticeKind::NoCaYet, text)
            .suggest(Remedy::ImportCa { keyset });
    }
    plan.next.extend([
        Advice::new("see what the spec would change", Some(Remedy::Plan)),
        Advice::new("then write the outputs", Some(Remedy::Apply)),
    ]);
    Ok(Changed::without_outputs(cx, state, plan))
}

fn why_no_ca(importer: &Importer<'_>) -> ProjectError {
    // A key that will not open is the likeliest reason.
    if let Some((file, fault)) = importer.index.key_faults().next() {
        return unusable(file, fault.clone().into());
    }
    if let Some((entry, fault)) = shut_containers(importer.index).next() {
        return unusable(&entry.name, fault.into());
    }
    match importer.cas_with_keys().next() {
        Some(ca) if importer.only.is_none() && importer.cx.wanted.keysets.len() > 1 => {
            importer.cx.which_keyset(ca)
        }
        _ => {
            let skipped = skipped(importer).map(|(found, why)| format!("{found}: {why}"));
            let message = format!(
                "found no CA to import; give the CA's certificate and key, with leaves that it signed or with the name of its keyset{}",
                lines(skipped)
            );
            ErrorKind::NothingToImport
                .error(message)
                .suggest([Remedy::NameKeyset])
        }
    }
}

/// The certificates that were not taken, and why.
fn skipped<'a>(importer: &Importer<'a>) -> impl Iterator<Item = (&'a Found<'a>, &'static str)> {
    let is_taken = |certificate: &Certificate| importer.taken.contains(&certificate.fingerprint());
    let rest = importer
        .in_files()
        .filter(move |found| !is_taken(found.certificate));
    let is_above_ours = |root: &Certificate| {
        importer.state.keysets().any(|(name, keyset)| {
            let mut cas = keyset.certificates();
            cas.any(|ca| importer.state.ledger(name).chain_above(ca).contains(root))
        })
    };
    rest.map(move |found| {
        let is_ca = found.certificate.is_meant_as_ca();
        let mut beside = found.entries.iter().flat_map(|entry| &entry.content.certificates);
        let why = match importer.index.signer_of(found.certificate) {
            _ if is_ca && is_above_ours(found.certificate) => {
                "it is kept only as the root of a chain, since no member was seen to trust it. etcd will trust the CA below it, so that not every certificate of this root opens etcd"
            }
            _ if is_ca && beside.any(is_taken) => {
                "it signed none of the spec's leaves, and no member was seen to trust it. If etcd must trust it, list it under the keyset's `alsoTrust`"
            }
            _ if is_ca => "it signed none of the spec's leaves",
            Some(signer) if is_taken(signer.certificate) => "no leaf of the spec matches it. It stays valid, but nothing will renew it",
            Some(_) => "no leaf of the spec matches it, and its CA is not imported",
            None => "its CA is not among the files",
        };
        (found, why)
    })
}

/// The inputs that might have mattered and could not be read, and why.
fn unread<'a>(index: &Index<'a>) -> impl Iterator<Item = (String, String)> + use<'a> {
    let inputs = index.inputs();
    let certificates = inputs.entries().iter().filter_map(|entry| {
        let fault = entry.content.certificate_fault.as_ref()?;
        Some((&*entry.name, fault.to_string()))
    });
    let keysets = inputs
        .keysets()
        .iter()
        .filter_map(|file| Some((&*file.name, file.keyset.as_ref().err()?.to_string())));
    let files = inputs.unreadable().iter().map(|error| error.parts());
    let containers = shut_containers(index).map(|(entry, fault)| (&*entry.name, fault.to_string()));
    certificates
        .chain(containers)
        .chain(keysets)
        .chain(files)
        .map(|(source, why)| (source.to_owned(), why))
}

/// The keystores and PKCS#7 files that could not be opened, and why.
fn shut_containers<'a>(index: &Index<'a>) -> impl Iterator<Item = (&'a Entry, KeyError)> + use<'a> {
    index.inputs().entries().iter().filter_map(|entry| {
        let fault = entry.content.container_fault.clone()?;
        Some((&**entry, KeyError::Container(fault)))
    })
}

/// The API server's flags for the certificates that it uses with others than etcd.
const KUBERNETES_FLAGS: [&str; 5] = [
    "client-ca-file",
    "tls-cert-file",
    "kubelet-client-certificate",
    "kubelet-certificate-authority",
    "requestheader-client-ca-file",
];

impl Importer<'_> {
    /// What shows that `ca` is Kubernetes' too: the names in a certificate, or the API server's flags.
    pub(crate) fn kubernetes_use(&self, ca: &Certificate) -> Option<String> {
        let is_of_ca = |other: &Certificate| other == ca || other.is_signed_by(ca);
        let all = self.index.certificates().iter();
        let mut named = all.clone().filter(|found| is_kubernetes(found.certificate));
        if let Some(found) = named.find(|found| is_of_ca(found.certificate)) {
            return Some(found.to_string());
        }

        let runs = self
            .scan
            .workloads
            .iter()
            .flat_map(|each| each.runs(Program::KubeApiserver));
        let mut paths = runs
            .flat_map(|run| KUBERNETES_FLAGS.map(|flag| Some((flag, run.get(flag)?))))
            .flatten();
        let (flag, _) = paths.find(|(_, path)| {
            all.clone().any(|found| {
                found.entries.iter().any(|entry| entry.name.ends_with(path))
                    && is_of_ca(found.certificate)
            })
        })?;
        Some(format!("the API server's --{flag} relies on it"))
    }
}
