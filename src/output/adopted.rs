//! Compares the outputs of an adoption with the files that it read.

use std::collections::{BTreeSet, HashMap};

use super::render::Renderer;
use crate::adopt::{node_of, payload_at};
use crate::error::{ErrorKind, ProjectError, Remedy, lines};
use crate::notice::NoticeKind;
use crate::ops::install::is_equivalent;
use crate::ops::{Changed, Context};
use crate::scan::{Content as Parsed, Home, Job, TlsUse};
use crate::text::list_some;

/// Refuses outputs that would put another certificate or key where a program has its own.
pub(crate) fn check_adopted(
    cx: &Context<'_>,
    changed: &mut Changed,
    uses: &[TlsUse],
) -> Result<(), ProjectError> {
    check_places(uses)?;
    let renderer = Renderer::new(cx.wanted, &changed.state);
    let mut outputs = HashMap::<_, Vec<_>>::new();
    for output in &cx.wanted.outputs {
        outputs
            .entry(output.on_node().map(|(node, _)| node))
            .or_default()
            .push(output);
    }
    let sent = Vec::from_iter(
        uses.iter()
            .flat_map(TlsUse::chain)
            .filter(|each| each.is_ca()),
    );
    let (mut leaves, mut others) = (BTreeSet::new(), BTreeSet::new());
    for used in uses {
        let node = node_of(used);
        for (home, file) in used
            .files()
            .filter_map(|each| each.home.as_ref().zip(each.file.as_ref()))
        {
            let candidates = match home {
                Home::Node(_) => node
                    .as_ref()
                    .and_then(|node| outputs.get(&Some(node.as_str()))),
                Home::Secret { .. } => outputs.get(&None),
            };
            let Some(payload) = candidates
                .into_iter()
                .flatten()
                .find_map(|output| payload_at(output, home))
            else {
                continue;
            };
            let Some(bytes) = renderer.payload(payload)? else {
                continue;
            };
            let wanted = Parsed::read(&bytes);
            if is_equivalent(&file.content, &wanted, payload, &sent) {
                continue;
            }
            let is_leaf = payload.parts.iter().all(|part| part.bundle_of().is_none());
            let is_another = wanted.certificates.first().is_some_and(|first| {
                file.content
                    .certificates
                    .first()
                    .is_some_and(|own| own != first)
            });
            if is_leaf && is_another {
                &mut leaves
            } else {
                &mut others
            }
            .insert(&file.name);
        }
    }
    if !leaves.is_empty() {
        let message = format!(
            "the outputs would put another certificate in the place of these, so nothing was adopted:{}\nGive the files of one cluster alone. Or derive a spec, correct it, and import",
            lines(leaves)
        );
        return Err(ErrorKind::TwoReadings
            .error(message)
            .suggest([Remedy::Init]));
    } else if !others.is_empty() {
        let text = format!(
            "the outputs differ from {}, as where a node has missed an update. Installing or deploying brings those into line",
            list_some(&Vec::from_iter(others))
        );
        changed.plan.note(NoticeKind::NotInstalled, text);
    }
    Ok(())
}

/// Refuses a member with a file whose place is not known. Installing would replace the others
/// alone, and part a key from its certificate.
fn check_places(uses: &[TlsUse]) -> Result<(), ProjectError> {
    let ports = uses
        .iter()
        .filter(|used| matches!(used.job, Job::Serves(_)));
    let unplaced = BTreeSet::from_iter(ports.flat_map(|used| {
        let files = used.files().filter(|file| file.home.is_none());
        files.map(|file| format!("{}: {}", used.manifest, file.title()))
    }));
    if unplaced.is_empty() {
        return Ok(());
    }
    let message = format!(
        "these files have no known place on a node or in a Secret, so nothing was adopted:{}\nGive what their paths depend on, such as the node's /etc/hostname. Or derive a spec, add their outputs, and import",
        lines(unplaced)
    );
    Err(ErrorKind::TwoReadings
        .error(message)
        .suggest([Remedy::Init]))
}
