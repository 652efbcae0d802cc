//! The files that no manifest speaks for.

use std::collections::{BTreeMap, HashMap, HashSet};

use rayon::prelude::*;

use super::authority::{Authority, Case, exposed};
use super::catalog::{Catalog, fits, is_key};
use super::members::{Cluster, Member};
use super::verdicts::{Verdicts, issuer};
use super::{File, closeness, list, naming};
use crate::input::{Group, KeysetFile};
use crate::verify::{Code, Finding, Report};
use crate::x509::{Certificate, KeyError, Role};

/// The leaves whose answers are in memory at once.
const BATCH: usize = 1024;

/// The permission that lets every user read a file.
const OTHERS_READ: u32 = 0o004;

/// Judges each leaf in the role that it seems to have. Gives the members found among them.
pub(super) fn check_leaves(catalog: &Catalog<'_>, verdicts: &mut Verdicts) -> Vec<Cluster> {
    let leaves = catalog.leaves.iter().copied();
    let leaves: Vec<&File> = leaves.filter(|leaf| !verdicts.is_used(leaf)).collect();
    let mut peers: Vec<Case> = Vec::new();
    let mut keyless: Vec<&str> = Vec::new();
    let mut crowded: Vec<&str> = Vec::new();
    for batch in leaves.chunks(BATCH) {
        let answers = batch.par_iter().map(|leaf| {
            let role: Role = naming::role(leaf, &naming::stem(&leaf.file_name));
            let mut case = Case::new(leaf, role, catalog.trust_for(leaf, role).as_ref());
            case.key = catalog.key_for(leaf).cloned();
            case.crl = catalog.crl_for(leaf, case.trust.as_deref());
            case.gateway = role == Role::Server && naming::has_gateway(leaf);
            let answer: Report = case.judge(catalog.survey);
            (case, answer)
        });
        for (leaf, (case, answer)) in batch.iter().zip(answers.collect::<Vec<(Case, Report)>>()) {
            verdicts.add(&case, answer, None);
            check_assumed_trust(&case, verdicts);
            keyless.extend(case.key.is_none().then_some(&*leaf.name));
            if case.chain().iter().filter(|each| !each.is_ca()).count() > 1 {
                crowded.push(&leaf.name);
            }
            match *leaf.group {
                Group::Folder(_) => peers.extend((case.role == Role::Peer).then_some(case)),
                // A folder may be where the leaves are made. A Secret is where they are used.
                Group::Secret { .. } => {
                    let keys = catalog.ca_keys_beside(leaf);
                    verdicts.report.push_all(keys.map(|key| exposed(key)));
                }
            }
        }
    }

    if !leaves.is_empty() {
        verdicts.report.note(
            "roles were inferred from names, or else from usages; hosts are checked only where a \
             manifest or --host gives them",
        );
    }
    if !keyless.is_empty() {
        let note: String = format!("no key was found for {}", list(&keyless));
        verdicts.report.note(note);
    }
    if !crowded.is_empty() {
        let names: String = list(&crowded);
        let note: String =
            format!("etcd uses, and so this judged, only one of the leaves in {names}");
        verdicts.report.note(note);
    }
    check_lone_keys(catalog, verdicts, &keyless);
    clusters(peers)
}

fn check_assumed_trust(case: &Case, verdicts: &mut Verdicts) {
    let name: &str = &case.leaf.name;
    match &case.trust {
        None if !case.chain().is_empty() => {
            let issuer: String = issuer(case.chain());
            let message: String = format!("no CA among the inputs is {issuer}, which signed it");
            let fix = "name the CA's file, Secret or keyset as well";
            verdicts.add_orphan(case, Finding::error(Code::UnknownIssuer, name, message, fix));
        }
        Some(trust) if trust.name == name => verdicts.report.note(format!(
            "no CA file was found for {name}, so its own self-signed certificate is taken as trusted"
        )),
        _ => {}
    }
}

fn check_lone_keys(catalog: &Catalog<'_>, verdicts: &mut Verdicts, keyless: &[&str]) {
    let authorities = catalog.authorities.iter().filter_map(|a| a.file.as_ref());
    let owners = authorities.chain(catalog.leaves.iter().copied());
    let mut lone: Vec<&File> = catalog.inputs.entries().iter().collect();
    lone.retain(|file| !file.content.keys.is_empty() && !verdicts.is_used(file));
    if !lone.is_empty() {
        let paired = owners.filter_map(|owner| catalog.key_for(owner));
        let paired: HashSet<&str> = paired.map(|key| &*key.name).collect();
        lone.retain(|key| !paired.contains(&*key.name));
    }

    // Kubernetes signs service account tokens with a key that has no certificate.
    let is_suspect = |key: &File| !keyless.is_empty() && naming::stem(&key.file_name) != "sa";
    let (suspect, other): (Vec<&File>, Vec<&File>) = lone.iter().partition(|key| is_suspect(key));
    for key in suspect {
        verdicts.report.push(Finding::warning(
            Code::KeyMismatch,
            &key.name,
            format!(
                "it fits no certificate here, and {} has no key",
                list(keyless)
            ),
            "if they are meant as a pair, restore the right key or reissue the certificate",
        ));
    }
    if !other.is_empty() {
        let names: Vec<&str> = other.iter().map(|key| &*key.name).collect();
        let note: String = format!("no certificate was found for {}", list(&names));
        verdicts.report.note(note);
    }
}

/// Takes each folder with one peer leaf for a member, and sorts the members into clusters.
fn clusters(mut peers: Vec<Case>) -> Vec<Cluster> {
    let mut counts: HashMap<Group, usize> = HashMap::new();
    for case in &peers {
        *counts.entry(Group::clone(&case.leaf.group)).or_default() += 1;
    }
    peers.retain(|case| counts.get(&*case.leaf.group) == Some(&1) && case.trust.is_some());

    let paths: Vec<Vec<&str>> = peers.iter().map(|case| case.leaf.group.path()).collect();
    let places: Vec<(String, String)> = places(&paths);
    let names: HashSet<&String> = places.iter().map(|(_, name)| name).collect();
    // The same name twice means that the outputs of several specs lie side by side.
    let has_twins: bool = names.len() < places.len();

    let mut clusters: BTreeMap<(&str, Option<&str>), Cluster> = BTreeMap::new();
    for (case, (scope, name)) in peers.iter().zip(&places) {
        let kops: Option<&str> = case.chain().first().and_then(naming::kops_cluster);
        let scope: &str = if has_twins { scope } else { "" };
        let cluster: &mut Cluster = clusters.entry((scope, kops)).or_default();
        cluster.push(Member::of_folder(name, case));
    }
    clusters.into_values().collect()
}

/// For each member's folder, the output folder that it is in, if any, and the member's name.
fn places(paths: &[Vec<&str>]) -> Vec<(String, String)> {
    let first: &[&str] = paths.first().map_or(&[], Vec::as_slice);
    let shared_end = |path: &Vec<&str>| -> usize {
        let pairs = path.iter().rev().zip(first.iter().rev());
        pairs.take_while(|(a, b)| a == b).count()
    };
    let start: usize = paths.iter().map(|p| closeness(p, first)).min().unwrap_or(0);
    let end: usize = paths.iter().map(shared_end).min().unwrap_or(0);
    let place = |path: &Vec<&str>| -> (String, String) {
        let own: &[&str] = path.get(start..path.len() - end).unwrap_or_default();
        let parent = own
            .iter()
            .rposition(|part| ["members", "nodes"].contains(part));
        match parent.and_then(|parent| own.split_at_checked(parent + 1)) {
            Some((scope, name)) if !name.is_empty() => (scope.join("/"), name.join("/")),
            _ if own.is_empty() => (String::new(), ".".to_owned()),
            _ => (String::new(), own.join("/")),
        }
    };
    paths.iter().map(place).collect()
}

/// Checks CAs that no leaf used, CA keys, keysets, and who can read keys.
pub(super) fn check_the_rest(catalog: &Catalog<'_>, verdicts: &mut Verdicts) {
    let now = catalog.survey.now;
    let mut certificates = catalog.authorities.iter().flat_map(|a| &a.certificates);
    let has_successor: bool = certificates.any(|ca| ca.not_after() >= now);
    for authority in &catalog.authorities {
        let Some(file) = &authority.file else {
            continue;
        };
        if let Some(key) = catalog.key_for(file).filter(|key| !verdicts.is_used(key)) {
            check_ca_key(authority, file, key, verdicts);
        }
        if !verdicts.is_used(file) {
            // A CA that no leaf relies on, beside one that is valid, has been superseded.
            let answer: Report = authority.check_alone(catalog.survey, !has_successor);
            verdicts.report.merge(answer);
        }
    }

    let report: &mut Report = &mut verdicts.report;
    for keyset in catalog.inputs.keysets() {
        check_keyset(catalog, keyset, report);
    }
    let files = catalog.inputs.entries().iter().chain(&verdicts.keys);
    // A file that is only named like a key, and is empty or something else, gives nothing away.
    for file in files.filter(|file| is_key(file) && !file.content.is_empty()) {
        check_mode(&file.name, file.mode, report);
    }
}

fn check_ca_key(authority: &Authority, file: &File, key: &File, verdicts: &mut Verdicts) {
    let name: &str = &key.name;
    let fix = "restore the CA's own key; nothing can be renewed without it";
    let finding: Finding = match (&*key.content.keys, &key.content.key_fault) {
        ([], Some(KeyError::Encrypted)) => {
            let note: String = format!("{name} is encrypted, so it was not compared with its CA");
            return verdicts.report.note(note);
        }
        // Tools blank a CA key out of a Secret to keep it off the cluster.
        ([], None) if key.bytes.is_empty() => return,
        ([], fault) => {
            let fault: &KeyError = fault.as_ref().unwrap_or(&KeyError::NotFound);
            Finding::error(Code::KeyUnusable, name, fault.to_string(), fix)
        }
        // If its leaves do not know this CA either, the certificate is the stranger.
        _ if fits(key, file)
            || authority.certificates.is_empty()
            || verdicts.is_doubted(authority) =>
        {
            return;
        }
        _ => {
            let message: String = format!("it is not the key of any CA in {}", file.name);
            Finding::error(Code::KeyMismatch, name, message, fix)
        }
    };
    verdicts.report.push(finding);
}

fn check_keyset(catalog: &Catalog<'_>, file: &KeysetFile, report: &mut Report) {
    let name: &str = &file.name;
    let keyset = match &file.keyset {
        Ok(keyset) => keyset,
        Err(error) => {
            let message: String = format!("could not be read as a kOps keyset: {error}");
            let fix = "restore it from the state store";
            return report.push(Finding::error(Code::Unreadable, name, message, fix));
        }
    };

    // Older generations matter only to the leaves that they signed.
    let primary: Vec<Certificate> = keyset
        .primary()
        .certificate()
        .into_iter()
        .cloned()
        .collect();
    let signer = Authority::of_certificates(name, primary);
    report.merge(signer.check_alone(catalog.survey, true));
    if let (Ok(ca), Ok(key)) = (keyset.ca(), keyset.ca_key())
        && ca.public_key() != key.public_key()
    {
        let id: &str = keyset.primary().id();
        let message: String = format!("the key of its primary, {id}, does not fit its certificate");
        let fix = "restore the keyset from the state store, or promote another generation";
        report.push(Finding::error(Code::KeyMismatch, name, message, fix));
    }
    if keyset
        .generations()
        .iter()
        .any(|each| each.has_private_key())
    {
        check_mode(name, file.mode, report);
    }
}

fn check_mode(name: &str, mode: Option<u32>, report: &mut Report) {
    if let Some(mode) = mode.filter(|mode| mode & OTHERS_READ != 0) {
        report.push(Finding::warning(
            Code::KeyReadable,
            name,
            format!("it holds a private key that every user can read (mode {mode:04o})"),
            "chmod 600 it, or for a mounted Secret set the volume's defaultMode to 0400",
        ));
    }
}
