//! Documents that another hides, or that are old copies of another.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::site::Site;
use super::unit_parts;
use crate::input::{Body, Document, has_backup_mark};
use crate::kube::fields::word;

/// What several documents may each claim to define.
#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Unit {
        node: PathBuf,
        name: String,
    },
    StaticPod {
        node: PathBuf,
        name: String,
    },
    /// A path, without any word such as `old`.
    File(String),
}

/// For each replaced document, the name of the one in its place. One that the user named stays.
pub(super) fn find<'a>(site: &Site<'_>, documents: &'a [Document]) -> HashMap<&'a str, String> {
    let mut replaced = HashMap::new();
    let mut rivals = HashMap::<_, Vec<_>>::new();
    for document in documents {
        let claims = [
            as_unit(site, document),
            as_static_pod(site, document),
            Some(as_file(document)),
        ];
        for (subject, rank) in claims.into_iter().flatten() {
            rivals
                .entry(subject)
                .or_default()
                .push((rank, &document.file));
        }
        replaced.extend(alias_target(site, document).map(|unit| (&*document.file.name, unit)));
    }
    for rivals in rivals.values() {
        if let Some((best, winner)) = rivals.iter().min_by_key(|(rank, _)| *rank) {
            let losers = rivals
                .iter()
                .filter(|(rank, file)| rank > best && !file.is_named);
            replaced.extend(losers.map(|(_, loser)| (&*loser.name, winner.name.clone())));
        }
    }
    replaced
}

/// A unit in `/etc` hides the package's, and systemd reads none from other folders.
fn as_unit(site: &Site<'_>, Document { file, body, .. }: &Document) -> Option<(Subject, usize)> {
    if !matches!(body, Body::Unit) || unit_parts::is_drop_in(file) {
        return None;
    }
    let (node, name) = (site.copy_around(&file.name)?, file.file_name.clone());
    let folder = Path::new(&file.name).parent()?;
    let rank = unit_parts::FOLDERS
        .iter()
        .position(|each| folder.ends_with(each.trim_start_matches('/')));
    Some((Subject::Unit { node, name }, rank.unwrap_or(usize::MAX)))
}

/// The kubelet runs the pods in `manifests`, and not their earlier revisions elsewhere.
fn as_static_pod(site: &Site<'_>, document: &Document) -> Option<(Subject, usize)> {
    let pod = document
        .objects()
        .iter()
        .find(|object| object.kind == "pod")?;
    let name = word(&pod.node, &["metadata", "name"])?.to_owned();
    let node = site.copy_around(&document.file.name)?;
    let is_run = document.file.group.path().last()?.ends_with("manifests");
    Some((Subject::StaticPod { node, name }, usize::from(!is_run)))
}

/// `etcd-old.yaml` and `backup/etcd.yaml` give way to `etcd.yaml`.
fn as_file(Document { file, .. }: &Document) -> (Subject, usize) {
    let mut folders = file.group.path();
    let is_aside = folders.pop_if(|folder| has_backup_mark(folder)).is_some();
    // A job that takes backups is called that too.
    let is_mark = |part: &&str| has_backup_mark(part) && !part.starts_with("backup");
    let parts = file.file_name.split(['.', '-', '_', ' ']);
    let (marks, plain): (Vec<_>, Vec<_>) = parts.partition(is_mark);
    let path = format!("{}/{}", folders.join("/"), plain.join("."));
    (
        Subject::File(path),
        usize::from(is_aside || !marks.is_empty()),
    )
}

/// The unit that a link such as Debian's `etcd2.service` is another name for.
fn alias_target(site: &Site<'_>, Document { file, body, .. }: &Document) -> Option<String> {
    if !matches!(body, Body::Unit) || file.is_named {
        return None;
    }
    let target = site.storage_for(&file.name).link(Path::new(&file.name))?;
    let is_alias = !target.ends_with(&file.file_name) && target.extension()? == "service";
    is_alias.then(|| target.display().to_string())
}
