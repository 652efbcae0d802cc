//! The order of an import, and the account of what it passed over.

use std::collections::HashSet;

use super::importer::{Importer, unusable};
use super::matching;
use super::options::ImportOptions;
use crate::error::{ErrorKind, ProjectError, Remedy, lines};
use crate::input::{Entry, Found, Index};
use crate::notice::{Advice, NoticeKind};
use crate::ops::changed::Changed;
use crate::ops::context::Context;
use crate::plan::Plan;
use crate::state::State;
use crate::x509::{Certificate, KeyError};

pub(crate) fn import(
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
    let only = options
        .keyset
        .as_deref()
        .map(|name| cx.find_keyset(name))
        .transpose()?;
    let is_meant = |keyset| only.is_none_or(|only| only == keyset);
    let mut importer = Importer {
        cx,
        index,
        matches: matching::assign(cx, index),
        only,
        state,
        plan: Plan::default(),
        taken: HashSet::new(),
    };

    if importer.answer_requests()? {
        let Importer {
            state, mut plan, ..
        } = importer;
        plan.next
            .push(Advice::new("write the outputs", Some(Remedy::Apply)));
        return Ok(Changed::without_outputs(cx, state, plan));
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

    let skipped = skipped(&importer).map(|(found, why)| (found.to_string(), why.to_owned()));
    let skipped: Vec<_> = skipped.chain(unread(index)).collect();
    let Importer {
        state, mut plan, ..
    } = importer;
    for (source, why) in skipped {
        plan.note_skipped(source, why);
    }
    for keyset in absent {
        let keyset = wanted[keyset].name.clone();
        let text = format!(
            "{keyset} has no CA yet, and applying the spec would make a new one. If the cluster has one, import it"
        );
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
                "it is kept only as the root of a chain. etcd will trust the CA below it, so that not every certificate of this root opens etcd. If etcd must go on trusting it, list it under the keyset's `alsoTrust`"
            }
            _ if is_ca && beside.any(is_taken) => {
                "it signed none of the spec's leaves. If etcd must go on trusting it, list it under the keyset's `alsoTrust`"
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
        Some((
            &*entry.name,
            entry.content.certificate_fault.as_ref()?.to_string(),
        ))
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
