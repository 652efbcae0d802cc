//! The files that no manifest speaks for.

use std::collections::HashSet;

use rayon::prelude::*;

use super::catalog::{Case, Catalog, CrlFile, exposed};
use super::check::list;
use super::members::{self, Cluster};
use super::verdicts::BY_USE;
use super::verdicts::{Verdicts, issuer};
use crate::report::{Code, Finding, Report, Severity};
use crate::scan::{self, Authority, CANDIDATES, Entry, File, Group, KeysetFile, Label, Skip};
use crate::verify::readable_key;
use crate::x509::{Certificate, KeyError, Role};

/// The leaves whose answers are in memory at once.
const BATCH: usize = 1024;

/// Judges each leaf in the role that it seems to have. Gives the members found among them.
pub(super) fn check_leaves(catalog: &Catalog<'_>, verdicts: &mut Verdicts) -> Vec<Cluster> {
    for (stale, successor) in catalog.loose.stale_leaves(|leaf| verdicts.is_used(leaf)) {
        for file in catalog.index.set(stale) {
            verdicts.claim(file);
        }
        let reason = Skip::Replaced(successor.name.clone()).to_string();
        verdicts.report.add_passed_over(&stale.name, reason);
    }

    let leaves = catalog.loose.leaves.iter().copied();
    let leaves: Vec<&File> = leaves.filter(|leaf| !verdicts.is_used(leaf)).collect();
    let mut peers: Vec<Case> = Vec::new();
    let mut keyless: Vec<&str> = Vec::new();
    let mut keyed: HashSet<&Group> = HashSet::new();
    let mut lacking_keys: Vec<&File> = Vec::new();
    let mut with_several_leaves: Vec<&str> = Vec::new();
    for batch in leaves.chunks(BATCH) {
        let answers = batch.par_iter().map(|leaf| {
            let loose = catalog.loose.leaf(leaf);
            let role = loose.role;
            let mut case = Case::new(leaf, role, loose.trust.as_ref());
            case.key = loose.key.cloned();
            case.crl = catalog.crl_for(leaf, case.trust.as_deref());
            case.gateway = role == Role::Server && has_gateway(leaf);
            let mut answer = case.judge(catalog.options);
            if leaf.only_hints_at_role() {
                answer.amend(|finding| {
                    if BY_USE.contains(&finding.code()) {
                        let fix = format!(
                            "if it is used as a {role} certificate, as its name suggests, {}",
                            finding.fix()
                        );
                        finding.with_severity(Severity::Warning).with_fix(fix)
                    } else {
                        finding
                    }
                });
            }
            (case, answer)
        });
        for (leaf, (case, answer)) in batch.iter().zip(answers.collect::<Vec<(Case, Report)>>()) {
            verdicts.add(&case, answer, None);
            check_assumed_trust(&case, verdicts);
            verdicts.report.push_all(among_too_many_cas(catalog, &case));
            keyless.extend(case.key.is_none().then_some(&*leaf.name));
            if case.chain().iter().filter(|each| !each.is_ca()).count() > 1 {
                with_several_leaves.push(&leaf.name);
            }
            // A folder may be where the leaves are made. A Secret is where they are used.
            if let Group::Secret { .. } = *leaf.group {
                let keys = catalog.loose.ca_keys_beside(leaf);
                verdicts.report.push_all(keys.map(|key| exposed(key)));
            }
            if case.key.is_some() {
                keyed.insert(&leaf.group);
            } else if leaf.has_standard_name() {
                lacking_keys.push(leaf);
            }
            peers.extend(members::is_candidate(&case).then_some(case));
        }
    }

    lacking_keys.retain(|leaf| keyed.contains(&*leaf.group));
    for leaf in lacking_keys {
        let message = "it has no key, though another leaf beside it has one";
        let fix = "restore the key, unless it is kept on the node alone";
        verdicts.warn(Code::FileMissing, &leaf.name, message, fix);
    }
    if !leaves.is_empty() {
        verdicts.report.note(
            "roles were inferred from names, or else from usages; hosts are checked only where a \
             manifest or the caller gives them",
        );
    }
    if !keyless.is_empty() {
        let note = format!("no key was found for {}", list(&keyless));
        verdicts.report.note(note);
    }
    if !with_several_leaves.is_empty() {
        let names = list(&with_several_leaves);
        let note = format!("etcd uses, and so this judged, only one of the leaves in {names}");
        verdicts.report.note(note);
    }
    check_lone_keys(catalog, verdicts, &keyless);
    // Where manifests give the peer leaves, the other leaves are not peers by default.
    peers.retain(|case| case.role == Role::Peer || !verdicts.has_judged_peer);
    // Some installers copy every member's pair to each node, where a setting names the node's own.
    let all = catalog.loose.leaves.iter();
    let configured = all.filter(|leaf| verdicts.is_configured(leaf));
    let settled: HashSet<&Group> = configured.map(|leaf| &*leaf.group).collect();
    peers.retain(|case| !verdicts.has_judged_peer || !settled.contains(&*case.leaf.group));
    members::sort(&peers, &mut verdicts.report)
}

fn check_assumed_trust(case: &Case, verdicts: &mut Verdicts) {
    let name = &case.leaf.name;
    match &case.trust {
        // A kubeconfig has the CA of its server, which need not be that of its client.
        None if matches!(*case.leaf.group, Group::Embedded { .. }) => {
            let message = format!("its CA {} is not among the inputs", issuer(case.chain()));
            let fix = "name the CA's file as well";
verdicts.warn(Code::CannotJudge, name, &message, fix);
        }
        None if !case.chain().is_empty() => {
            let issuer = issuer(case.chain());
            let message = format!("no CA among the inputs is {issuer}, which signed it");
            let fix = "name the CA's file, Secret or keyset as well";
            verdicts.add_orphan(case, Finding::error(Code::UnknownIssuer, name, message, fix));
        }
        Some(trust) if trust.name == *name => verdicts.report.note(format!(
            "no CA file was found for {name}, so its own self-signed certificate is taken as trusted"
        )),
        _ => {}
    }
}

/// The finding for a leaf that lies beside more CA files than are tried.
///
/// In a folder it is only a warning, and only for a served leaf whose CA was found elsewhere, since
/// a healthy host may keep that leaf among the system's CAs.
fn among_too_many_cas(catalog: &Catalog<'_>, case: &Case) -> Option<Finding> {
    let (leaf, count) = (&case.leaf, catalog.loose.beside(&case.leaf).len());
    if count <= CANDIDATES {
        return None;
    }
    let trust = case.trust.as_ref().and_then(|trust| trust.file.as_ref());
    let is_elsewhere = trust.is_some_and(|trust| trust.group != leaf.group);
    let severity = match *leaf.group {
        Group::Secret { .. } => Severity::Error,
        _ if is_elsewhere && case.role.rules().is_dialled() => Severity::Warning,
        _ => return None,
    };
    let message = format!(
        "{count} CA files lie beside it and the limit is {CANDIDATES}, so which of them it is \
         deployed with was not judged"
    );
    let fix = "give the manifest or unit that names its CA file";
    let finding = Finding::new(severity, Code::CannotJudge, &leaf.name, message, fix);
    Some(finding)
}

fn check_lone_keys(catalog: &Catalog<'_>, verdicts: &mut Verdicts, keyless: &[&str]) {
    let authorities = catalog.loose.authorities.iter();
    let authorities = authorities.filter_map(|authority| authority.file.as_ref());
    let owners = authorities.chain(catalog.loose.leaves.iter().copied());
    let mut lone: Vec<&File> = catalog.inputs.entries().iter().collect();
    lone.retain(|file| !file.content.keys.is_empty() && !verdicts.is_used(file));
    lone.retain(|file| !matches!(*file.group, Group::Embedded { .. }));
    if !lone.is_empty() {
        let paired = owners
            .clone()
            .filter_map(|owner| catalog.index.key_file_for(owner));
        let paired: HashSet<&str> = paired.map(|key| &*key.name).collect();
        lone.retain(|key| !paired.contains(&*key.name));
    }

    if lone.is_empty() {
        return;
    }
    let in_use: HashSet<&Group> = owners.map(|file| &*file.group).collect();
    let lacks_certificate = |key: &mut &File| {
        matches!(*key.group, Group::Folder(_))
            && in_use.contains(&*key.group)
            && key.has_standard_name()
            && !catalog.index.has_certificate_for(key)
    };
    for key in lone.extract_if(.., lacks_certificate) {
        let message = "there is no certificate for this key, and etcd needs both";
        let fix = "restore or reissue the certificate";
        let finding = Finding::error(Code::FileMissing, &key.name, message, fix);
        verdicts.report.push(finding);
    }

    // Kubernetes signs service account tokens with a key that has no certificate.
    let is_suspect = |key: &File| !keyless.is_empty() && scan::stem(&key.file_name) != "sa";
    let (suspect, other): (Vec<&File>, Vec<&File>) = lone.iter().partition(|key| is_suspect(key));
    for key in suspect {
        let keyless = list(keyless);
        let message = format!("it fits no certificate here, and {keyless} has no key");
        let fix = "if they are meant as a pair, restore the right key or reissue the certificate";
        verdicts.warn(Code::KeyMismatch, &key.name, &message, fix);
    }
    if !other.is_empty() {
        let names: Vec<&str> = other.iter().map(|key| &*key.name).collect();
        let note = format!("no certificate was found for {}", list(&names));
        verdicts.report.note(note);
    }
}

/// Whether a server leaf is taken for etcd's own, which the JSON gateway also dials with.
fn has_gateway(entry: &Entry) -> bool {
    // These servers share a folder or a CA with etcd, and have no gateway.
    let neighbours = ["apiserver", "kubelet", "manager"];
    let leaf = entry.first_certificate();
    let common_name = leaf.and_then(|leaf| leaf.subject().common_name());
    let mut names = common_name.into_iter().chain([&*entry.file_name]);
    !names.any(|name| scan::has_word(name, &neighbours)) && !Label::of(entry).has_word("peer")
}

// The CAs, keys and CRLs that no leaf was paired with.

/// Checks CAs and CRLs that no leaf used, CA keys, keysets, and who can read keys.
pub(super) fn check(catalog: &Catalog<'_>, verdicts: &mut Verdicts) {
    let now = catalog.options.now;
    let is_valid = |ca: &Certificate| ca.not_after() >= now;
    let (authorities, entries) = (&catalog.loose.authorities, catalog.inputs.entries());
    let (mut valid_names, mut valid_places) = (HashSet::new(), HashSet::new());
    for authority in authorities {
        for ca in authority.certificates.iter().filter(|ca| is_valid(ca)) {
            valid_names.extend(ca.subject().common_name());
            valid_places.extend(authority.file.as_ref().map(|file| &*file.group));
        }
    }
    for authority in authorities {
        let Some(file) = &authority.file else {
            continue;
        };
        let key = catalog.index.key_file_for(file);
        if let Some(key) = key.filter(|key| !verdicts.is_used(key)) {
            check_ca_key(authority, file, key, verdicts);
        }
        if !verdicts.is_used(file) {
            // A CA that no leaf relies on has been superseded if a valid one lies beside it or has
            // its name, or if it is kept without its key among leaves that do not need it.
            let cas = authority.certificates.iter();
            let mut names = cas.filter_map(|ca| ca.subject().common_name());
            let has_successor = valid_places.contains(&*file.group)
                || names.any(|name| valid_names.contains(name))
                || (!catalog.loose.leaves.is_empty() && key.is_none());
            let answer = authority.check_alone(catalog.options, !has_successor);
            verdicts.report.merge(answer);
        }
    }

    for crl in entries.iter().filter(|file| file.is_crl()) {
        if !verdicts.is_used(crl) {
            let answer = CrlFile::read(crl).check_alone(catalog.options);
            verdicts.report.merge(answer);
        }
    }

    let unused = entries.iter().filter(|file| !verdicts.is_configured(file));
    let swaps: Vec<_> = unused.filter_map(|file| swapped(catalog, file)).collect();
    verdicts.report.push_all(swaps);

    let report = &mut verdicts.report;
    let findings = report.findings().iter();
    let missing = findings.filter(|finding| finding.code() == Code::FileMissing);
    let reported: HashSet<_> = missing.map(|finding| finding.file().to_owned()).collect();
    let secrets = catalog.inputs.secrets().iter();
    for secret in secrets.filter(|secret| secret.is_tls()) {
        for key in ["tls.crt", "tls.key"] {
            let file = Group::of_object(secret).name_of(key);
            if secret.get(key).is_none() && !reported.contains(&file) {
                let message = "the API server refuses a kubernetes.io/tls Secret without this key";
                report.push(Finding::error(Code::FileMissing, &file, message, "add it"));
            }
        }
    }
    for keyset in catalog.inputs.keysets() {
        check_keyset(catalog, keyset, report);
    }
    let files = entries.iter().chain(&verdicts.configured);
    for file in files.filter(|file| file.content.has_key()) {
        report.push_all(readable_key(&file.name, file.mode));
    }
}

/// The error for a certificate in its key's place, and the key in the certificate's.
fn swapped(catalog: &Catalog<'_>, file: &File) -> Option<Finding> {
    let other = catalog.index.swapped_with(file)?;
    let (name, fix) = (&file.name, "swap the two");
    let message = format!("the file holds the key, and {name} holds the certificate");
    Some(Finding::error(
        Code::ForeignBlock,
        &other.name,
        message,
        fix,
    ))
}

fn check_ca_key(authority: &Authority, file: &File, key: &File, verdicts: &mut Verdicts) {
    let name = &key.name;
    let fix = "restore the CA's own key; nothing can be renewed without it";
    let finding = match (&*key.content.keys, &key.content.key_fault) {
        ([], Some(KeyError::Encrypted)) => {
            let note = format!("{name} is encrypted, so it was not compared with its CA");
            return verdicts.report.note(note);
        }
        // Tools blank a CA key out of a Secret to keep it off the cluster.
        ([], None) if key.bytes.is_empty() => return,
        ([], fault) => {
            let fault = fault.as_ref().unwrap_or(&KeyError::NotFound);
            Finding::error(Code::KeyUnusable, name, fault.to_string(), fix)
        }
        // If its leaves do not know this CA either, the certificate is the stranger.
        _ if key.has_key_of(file)
            || authority.certificates.is_empty()
            || verdicts.is_doubted(authority) =>
        {
            return;
        }
        _ => {
            let message = format!("it is not the key of any CA in {}", file.name);
            Finding::error(Code::KeyMismatch, name, message, fix)
        }
    };
    verdicts.report.push(finding);
}

fn check_keyset(catalog: &Catalog<'_>, file: &KeysetFile, report: &mut Report) {
    let name = &file.name;
    let keyset = match &file.keyset {
        Ok(keyset) => keyset,
        Err(error) => {
            let message = format!("could not be read as a kOps keyset: {error}");
            let fix = "restore it from the state store";
            return report.push(Finding::error(Code::Unreadable, name, message, fix));
        }
    };

    // Older generations matter only to the leaves that they signed.
    let primary = Vec::from_iter(keyset.primary().certificate().cloned());
    let signer = Authority::of_certificates(name, primary);
    report.merge(signer.check_alone(catalog.options, true));
    if let (Ok(ca), Some(key)) = (keyset.ca(), keyset.primary().private_key())
        && ca.public_key() != key.public_key()
    {
        let id = keyset.primary().id();
        let message = format!("the key of its primary, {id}, does not fit its certificate");
        let fix = "restore the keyset from the state store, or promote another generation";
        report.push(Finding::error(Code::KeyMismatch, name, message, fix));
    }
    let mut generations = keyset.generations().iter();
    if generations.any(|each| each.has_private_key()) {
        report.push_all(readable_key(name, file.mode));
    }
}
