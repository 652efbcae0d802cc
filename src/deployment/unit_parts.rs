//! The files that make up a systemd unit: its own, and its drop-ins.

use std::collections::BTreeMap;
use std::path::Path;

use super::machine::Machine;
use crate::input::File;

/// Where units and their drop-ins lie. A file hides those of its name in later folders.
pub(super) const FOLDERS: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// The unit that a drop-in belongs to, or the file's own name.
pub(super) fn unit_name(file: &File) -> String {
    let folder = file.group.path().pop().unwrap_or_default();
    folder
        .strip_suffix(".d")
        .filter(|unit| unit.ends_with(".service"))
        .unwrap_or(&file.file_name)
        .to_owned()
}

pub(super) fn is_drop_in(file: &File) -> bool {
    unit_name(file) != file.file_name
}

/// The files of the unit `name` in the order that they apply in. `file` is one of them.
pub(super) fn find(machine: &Machine<'_>, file: &File, name: &str) -> Vec<File> {
    let root = machine.root.as_deref();
    let open = |root, path: &Path| Some(machine.read(root, path).ok()?.file);
    let folders = drop_in_folders(name);
    let mut drop_ins = BTreeMap::new();
    let mut add = |root, folder: &Path, names: Vec<String>| {
        for name in names.into_iter().filter(|name| name.ends_with(".conf")) {
            if let Some(drop_in) = open(root, &folder.join(&name)) {
                drop_ins.entry(name).or_insert(drop_in);
            }
        }
    };
    for place in FOLDERS {
        for folder in folders.iter().map(|folder| Path::new(place).join(folder)) {
            add(root, &folder, machine.list(&folder));
        }
    }
    // Away from systemd's folders, the drop-ins lie beside the unit.
    let mut above = Path::new(&file.name).ancestors();
    let beside = above
        .nth(1 + usize::from(is_drop_in(file)))
        .unwrap_or(Path::new(""));
    for folder in folders.iter().map(|folder| beside.join(folder)) {
        add(None, &folder, machine.storage.list(&folder));
    }

    let mut own = Some(file.clone());
    if is_drop_in(file) {
        drop_ins
            .entry(file.file_name.clone())
            .or_insert_with(|| file.clone());
        own = FOLDERS
            .iter()
            .find_map(|place| open(Some(root?), &Path::new(place).join(name)));
    }
    own.into_iter().chain(drop_ins.into_values()).collect()
}

/// `a-b@c.service` also takes the drop-ins of `a-b@.service`, `a-.service` and `service`.
fn drop_in_folders(name: &str) -> Vec<String> {
    let prefixes = name
        .rmatch_indices(['@', '-'])
        .map(|(at, _)| format!("{}.service.d", &name[..=at]));
    let own = [format!("{name}.d")].into_iter();
    own.chain(prefixes)
        .chain(["service.d".to_owned()])
        .collect()
}
