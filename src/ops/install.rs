//! What installing is asked to do, and whether a node's files may be replaced.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use super::Context;
use crate::error::{ErrorKind, ProjectError, Remedy, lines};
use crate::report::Severity;
use crate::scan::Content as Parsed;
use crate::spec::{Content, Holder, Payload, Place, PortKind, WantedOutput};
use crate::state::State;
use crate::text::group_by;
use crate::value::LeafId;
use crate::verify::Verifier;
use crate::x509::{Certificate, Fingerprint, PrivateKey, Role, Serial};

/// What [`Engine::install`](crate::Engine::install) does. The default is to bring the files of
/// every node up to date.
#[derive(Clone, Debug, Default)]
pub struct InstallOptions {
    pub(crate) members: Vec<String>,
    pub(crate) dry_run: bool,
    pub(crate) undo: bool,
    pub(crate) overwrite: bool,
    pub(crate) take_over: bool,
    pub(crate) replace_newer: bool,
    pub(crate) force: bool,
}

impl InstallOptions {
    /// Installs on this member's node. If none is named, all are meant.
    #[must_use]
    pub fn member(mut self, name: &str) -> Self {
        self.members.push(name.to_owned());
        self
    }

    /// Only finds the differences, and changes nothing.
    #[must_use]
    pub fn dry_run(mut self, yes: bool) -> Self {
        self.dry_run = yes;
        self
    }

    /// Puts back the files that the last installation replaced. Those that it added stay.
    #[must_use]
    pub fn undo(mut self, yes: bool) -> Self {
        self.undo = yes;
        self
    }

    /// Replaces files that hold someone else's work. The node keeps a copy until they are next replaced.
    #[must_use]
    pub fn overwrite(mut self, yes: bool) -> Self {
        self.overwrite = yes;
        self
    }

    /// Replaces files that another store has installed.
    #[must_use]
    pub fn take_over(mut self, yes: bool) -> Self {
        self.take_over = yes;
        self
    }

    /// Replaces files that came from a commit which the store lacks, as after restoring a backup.
    /// What was revoked in between comes back.
    #[must_use]
    pub fn replace_newer(mut self, yes: bool) -> Self {
        self.replace_newer = yes;
        self
    }

    /// Goes on though members would refuse each other, or a node does not seem to be the member's.
    #[must_use]
    pub fn force(mut self, yes: bool) -> Self {
        self.force = yes;
        self
    }

    /// Refuses an option that would have no effect.
    pub(crate) fn check(&self) -> Result<(), ProjectError> {
        if self.undo && self.overwrite {
            return Err(ErrorKind::Argument
                .error("undoing never overwrites someone else's work; leave that option out"));
        }
        Ok(())
    }
}

/// The certificates and keys that a store has issued or imported. A file that holds nothing else is
/// nobody's work, however it is encoded.
pub(crate) struct Known<'a> {
    state: &'a State,
    cas: HashSet<Fingerprint>,
    keys: HashSet<Fingerprint>,
    /// By serial and key.
    leaves: HashMap<(&'a Serial, Fingerprint), Vec<&'a LeafId>>,
}

impl<'a> Known<'a> {
    pub(crate) fn new(state: &'a State) -> Self {
        let records = state.records();
        let own = || {
            state
                .keysets()
                .flat_map(|(_, keyset)| keyset.certificates())
        };
        let others = records
            .ledgers
            .values()
            .flat_map(|ledger| ledger.other_cas());
        let sent = state.leaves().flat_map(|(_, leaf)| &leaf.chain()[1..]);
        let cas = own().chain(others).chain(sent).chain(records.holders.cas());

        let issued = records.ledgers.values().flat_map(|ledger| ledger.issued());
        let issued = issued.filter_map(|each| Some((&each.serial, each.key, each.leaf.as_ref()?)));
        let delivered = records.deliveries.iter().flat_map(|(id, places)| {
            places
                .values()
                .map(move |each| (&each.serial, each.key, id))
        });
        let mut leaves = HashMap::<_, Vec<_>>::new();
        for (serial, key, id) in issued.chain(delivered) {
            leaves.entry((serial, key)).or_default().push(id);
        }
        let ca_keys = own().map(|ca| ca.public_key().fingerprint());
        Self {
            state,
            cas: cas.map(Certificate::fingerprint).collect(),
            keys: leaves.keys().map(|(_, key)| *key).chain(ca_keys).collect(),
            leaves,
        }
    }

    pub(crate) fn has_all_of(&self, file: &Parsed) -> bool {
        let has_certificate = |each: &Certificate| {
            self.cas.contains(&each.fingerprint()) || !self.owners_of(each).is_empty()
        };
        let has_revoked = |serial: &Serial| {
            self.state
                .records()
                .ledgers
                .values()
                .any(|ledger| ledger.has_revoked(serial))
        };
        is_whole(file)
            && file.certificates.iter().all(has_certificate)
            && file
                .keys
                .iter()
                .all(|key| self.keys.contains(&key.public_key().fingerprint()))
            && file
                .crl
                .iter()
                .flat_map(|crl| crl.serials())
                .all(has_revoked)
    }

    /// The leaves that a certificate has stood for.
    pub(crate) fn owners_of(&self, certificate: &Certificate) -> Vec<&'a LeafId> {
        let leaves: &HashMap<(&Serial, Fingerprint), Vec<&'a LeafId>> = &self.leaves;
        let owners = leaves.get(&(certificate.serial(), certificate.public_key().fingerprint()));
        owners.cloned().unwrap_or_default()
    }
}

fn is_whole(file: &Parsed) -> bool {
    !file.is_empty()
        && file.certificate_fault.is_none()
        && file.key_fault.is_none()
        && file.container_fault.is_none()
}

/// Whether a file that someone else wrote already does what the output `wanted` would.
///
/// `chains` are the certificates that the node's other files send.
pub(crate) fn is_equivalent(
    present: &Parsed,
    wanted: &Parsed,
    payload: &Payload,
    chains: &[&Certificate],
) -> bool {
    let (ours, theirs) = (&wanted.certificates, &present.certificates);
    let has_same_certificates = match payload.parts.first() {
        Some(Content::Bundle(_) | Content::SignerFirst(_)) => {
            // Our bundles have the signer itself, where a file may have only the root above it.
            let is_sent = |ca: &Certificate| chains.contains(&ca) && !ca.is_self_issued();
            let has_signer_first = matches!(payload.parts[0], Content::Bundle(_))
                || ours.len() == 1
                || ours.first() == theirs.first();
            has_signer_first
                && theirs.iter().all(|ca| ours.contains(ca))
                && ours.iter().all(|ca| theirs.contains(ca) || is_sent(ca))
        }
        _ => ours == theirs,
    };
    let revoked = |file: &Parsed| {
        let crl = file.crl.as_ref()?;
        Some((
            crl.defect().is_none(),
            BTreeSet::from_iter(crl.serials().iter().cloned()),
        ))
    };
    is_whole(present)
        && has_same_certificates
        && present
            .keys
            .iter()
            .map(PrivateKey::public_key)
            .eq(wanted.keys.iter().map(PrivateKey::public_key))
        && revoked(present) == revoked(wanted)
}

/// One file of a node, as it is and as it would be.
pub(crate) struct Replacement<'a> {
    pub(crate) node: &'a str,
    pub(crate) output: &'a WantedOutput,
    pub(crate) contents: [&'a Parsed; 2],
}

/// Refuses files with which two nodes that accept each other now would not, be it only until both
/// have theirs. The store's own check cannot see a step that was never installed, or one that is undone.
pub(crate) fn check_connections(
    cx: &Context<'_>,
    state: &State,
    files: &[Replacement<'_>],
) -> Result<(), ProjectError> {
    let by_path: HashMap<_, _> = files
        .iter()
        .map(|file| (&*file.output.path, file))
        .collect();
    let holders = cx.wanted.holders_of(files.iter().map(|file| file.output));
    let at = |place: Option<Place<'_>>| by_path.get(&*place?.output.path).copied();
    let ends = Vec::from_iter(holders.iter().filter_map(|holder| {
        Some(End {
            cx,
            holder,
            certificate: at(holder.certificate)?,
            key: at(holder.key),
            trust: at(holder.trust),
        })
    }));

    let mut breaks = BTreeSet::from_iter(ends.iter().filter_map(|end| end.own_fault(state)));
    let own_faults = breaks.len();
    let receivers = ends.iter().filter(|end| end.trust.is_some());
    for alike in group_by(receivers, |end| {
        (end.holder.port.map(|port| port.kind), end.cas())
    }) {
        let verifiers = alike[0].cas().map(|cas| {
            Verifier::named("the trust file", cas.iter().cloned().collect(), cx.now)
                .without_gateway()
        });
        for sender in &ends {
            let Some(receiver) = alike
                .iter()
                .find(|end| end.certificate.node != sender.certificate.node)
            else {
                continue;
            };
            let is_peer = |end: &End<'_>| end.holder.port.map(|port| port.kind == PortKind::Peer);
            let role = match (is_peer(sender), is_peer(receiver)) {
                (Some(true), Some(true)) | (None, Some(false)) => Role::Client,
                (Some(false), None | Some(false)) => Role::Server,
                _ => continue,
            };
            let refusal = |chain: usize, cas: usize| {
                let report = verifiers[cas].check_chain(
                    "the leaf",
                    &sender.certificate.contents[chain].certificates,
                    role,
                );
                let mut findings = report.findings().iter();
                findings
                    .find(|finding| finding.severity() == Severity::Error)
                    .map(|error| error.message().to_owned())
            };
            let chains = sender.certificate.contents.map(|file| &file.certificates);
            let [old_cas, new_cas] = receiver.cas();
            if (chains[0] == chains[1] && old_cas == new_cas)
                || chains.iter().any(|chain| chain.is_empty())
                || refusal(0, 0).is_some()
            {
                continue;
            }
            let cause = refusal(1, 0)
                .or_else(|| refusal(0, 1))
                .or_else(|| refusal(1, 1));
            breaks.extend(cause.map(|cause| format!("{receiver} would refuse {sender}: {cause}")));
        }
    }
    if breaks.is_empty() {
        return Ok(());
    }
    let fix = if breaks.len() > own_faults {
        "Every node must trust a CA, and have restarted, before any gets a leaf of it, and until none has one"
    } else {
        "Issue a new leaf in its place, and install that"
    };
    let message = format!(
        "this would break connections that work, so no node was changed:{}\n{fix}",
        lines(breaks)
    );
    Err(ErrorKind::BreaksConnection
        .error(message)
        .suggest([Remedy::Force]))
}

/// One end of a connection.
struct End<'a> {
    cx: &'a Context<'a>,
    holder: &'a Holder<'a>,
    certificate: &'a Replacement<'a>,
    key: Option<&'a Replacement<'a>>,
    trust: Option<&'a Replacement<'a>>,
}

impl End<'_> {
    fn cas(&self) -> [&[Certificate]; 2] {
        self.trust.map_or([&[]; 2], |file| {
            file.contents.map(|each| &each.certificates[..])
        })
    }

    /// Why everyone would refuse the certificate that it is to get.
    fn own_fault(&self, state: &State) -> Option<String> {
        let [old, new] = self
            .certificate
            .contents
            .map(|file| file.certificates.first());
        let keys = self.key.map(|file| {
            file.contents
                .map(|each| each.keys.first().map(PrivateKey::public_key))
        });
        let new = new.filter(|_| old != new || keys.is_some_and(|[old, new]| old != new))?;
        let fault = if keys.is_some_and(|[_, key]| key.is_some_and(|key| key != new.public_key())) {
            "a key that does not fit its certificate"
        } else if state.is_revoked(new.public_key()) {
            "a certificate that is revoked"
        } else if new.not_after() < self.cx.now
            && old.is_some_and(|old| old.not_after() >= self.cx.now)
        {
            "a certificate that has expired"
        } else {
            return None;
        };
        Some(format!("{self} would have {fault}"))
    }
}

impl fmt::Display for End<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.holder.port {
            Some(port) => write!(f, "the {} port of {}", port.kind, port.member),
            None => write!(
                f,
                "{} on {}",
                self.cx.wanted[self.holder.leaf].id, self.certificate.node
            ),
        }
    }
}
