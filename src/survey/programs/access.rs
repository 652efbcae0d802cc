//! Whether a process may read a file: its owner and mode against the process's user.

use std::path::Path;

use crate::report::{Code, Finding, Severity};
use crate::scan::{Opened, Permissions, Provenance, Storage, User};

const READ: u32 = 0o4;
const SEARCH: u32 = 0o1;

/// The finding if `program`, as `user`, cannot read a file. The node's `/etc/passwd` applies only
/// outside a container.
pub(super) fn check(
    opened: &Opened,
    user: &User,
    is_in_container: bool,
    program: &str,
    storage: &Storage<'_>,
) -> Option<Finding> {
    // A variable that only the caller's shell sets may stand for anyone.
    if user.reads_all || user.name.contains('$') {
        return None;
    }
    match &opened.provenance {
        Provenance::Granted => None,
        Provenance::Projected { mode } => in_volume(*mode, user, program),
        Provenance::Disk {
            path,
            folders,
            root,
        } => {
            let accounts = root.as_deref().map(|root| Accounts::read(storage, root));
            let accounts = accounts.unwrap_or_default();
            let ids = if is_in_container {
                Ids::in_container(user)
            } else {
                accounts.ids(user)
            };
            let root = root.as_deref();
            let (blocked, permissions) = obstacle(storage, path, root, &ids, *folders)?;

            // A copy that was made without its owners shows root, or whoever made it, on every file.
            let has_owners = permissions.owner != 0 || !accounts.passwd.is_empty();
            let is_certain = root.is_some_and(|root| {
                root == Path::new("/") || root.starts_with("/proc") || has_owners
            });
            let (severity, doubt) = if is_certain && ids.user.is_some() {
                (Severity::Error, "")
            } else {
                let doubt = ", if the node has the same owner and mode as this copy";
                (Severity::Warning, doubt)
            };
            let Permissions { mode, owner, group } = permissions;
            let (verb, name) = if blocked == path {
                ("read", opened.file.name.clone())
            } else {
                ("enter", blocked.display().to_string())
            };
            let message = format!(
                "{program} runs as {}{} ({}) and cannot {verb} it, with owner {owner}:{group} and mode {mode:04o}{doubt}",
                user.name,
                if user.is_root() {
                    " without the capability DAC_OVERRIDE"
                } else {
                    ""
                },
                user.origin
            );
            let fix = format!(
                "give it to {0}, or let a group that {0} is in {verb} it",
                user.name
            );
            let finding = Finding::new(severity, Code::PermissionDenied, name, message, fix);
            Some(finding)
        }
    }
}

/// The kubelet gives the files to root, and with an `fsGroup` lets that group read them.
fn in_volume(mode: u32, user: &User, program: &str) -> Option<Finding> {
    let permissions = Permissions {
        mode,
        owner: 0,
        group: 0,
    };
    if user.has_fs_group || Ids::in_container(user).may(READ, permissions) {
        return None;
    }
    let (name, file) = (&user.name, &user.origin.file);
    let message = format!(
        "{program} runs as user {name} with no fsGroup, and cannot read the files that are mounted for root with mode {mode:04o}"
    );
    let group = user.group.as_ref().unwrap_or(name);
    let fix = format!("set fsGroup: {group} in the pod's securityContext");
    Some(Finding::error(Code::PermissionDenied, file, message, fix))
}

/// The file at `path`, or one of the `folders` above it, that keeps the process out.
fn obstacle<'p>(
    storage: &Storage<'_>,
    path: &'p Path,
    root: Option<&Path>,
    ids: &Ids,
    folders: usize,
) -> Option<(&'p Path, Permissions)> {
    if storage.has_lost_owner(path, root) {
        return None;
    }
    let above = path.ancestors().skip(1);
    let mut above = Vec::from_iter(above.take_while(|each| root.is_some_and(|root| *each != root)));
    let top = above.last().and_then(|top| storage.permissions(top));
    let has_folder_modes = top.is_some_and(|top| top.mode & SEARCH != 0);
    above.truncate(if has_folder_modes { folders } else { 0 });
    let folders = above.into_iter().rev().map(|each| (each, SEARCH));
    folders.chain([(path, READ)]).find_map(|(path, access)| {
        let permissions = storage.permissions(path)?;
        (!ids.may(access, permissions)).then_some((path, permissions))
    })
}

fn number_of(user: &User) -> Option<u32> {
    if user.is_root() {
        Some(0)
    } else {
        user.name.parse().ok()
    }
}

/// A user and its groups as numbers. `None` stands for a name whose number is not known.
struct Ids {
    user: Option<u32>,
    groups: Vec<Option<u32>>,
}

impl Ids {
    /// A runtime puts a user with no group of its own in root's.
    fn in_container(user: &User) -> Self {
        let own = user.group.as_deref().unwrap_or("0");
        let groups = user.other_groups.iter().map(String::as_str).chain([own]);
        Self {
            user: number_of(user),
            groups: groups.map(|group| group.parse().ok()).collect(),
        }
    }

    /// An unknown number may be any but root's.
    fn may(&self, access: u32, Permissions { mode, owner, group }: Permissions) -> bool {
        let is = |id: Option<u32>, other: u32| id.map_or(other != 0, |id| id == other);
        let shift = if is(self.user, owner) {
            6
        } else if self.groups.iter().any(|id| is(*id, group)) {
            3
        } else {
            0
        };
        (mode >> shift) & access != 0
    }
}

/// The text of a node's `/etc/passwd` and `/etc/group`.
#[derive(Default)]
struct Accounts {
    passwd: String,
    group: String,
}

impl Accounts {
    fn read(storage: &Storage<'_>, root: &Path) -> Self {
        let [passwd, group] = ["etc/passwd", "etc/group"].map(|path| {
            let file = storage.read(&root.join(path));
            file.map(|file| String::from_utf8_lossy(&file.bytes).into_owned())
                .unwrap_or_default()
        });
        Self { passwd, group }
    }

    fn ids(&self, user: &User) -> Ids {
        let number = |table: &str, name: &str, column: usize| {
            let mut rows = table.lines().map(|line| Vec::from_iter(line.split(':')));
            let row = rows.find(|row| row.first() == Some(&name) || row.get(2) == Some(&name))?;
            row.get(column)?.parse().ok()
        };
        let of_group = |name: &String| name.parse().ok().or_else(|| number(&self.group, name, 2));
        let own = match &user.group {
            Some(group) => of_group(group),
            None => number(&self.passwd, &user.name, 3),
        };
        let listed = self.group.lines().filter_map(|line| {
            let (id, members) = line.splitn(3, ':').nth(2)?.split_once(':')?;
            let is_member = members.split(',').any(|member| member.trim() == user.name);
            is_member.then(|| id.parse().ok())
        });
        let others = user.other_groups.iter().map(of_group);
        Ids {
            user: number_of(user).or_else(|| number(&self.passwd, &user.name, 2)),
            groups: others.chain(listed).chain([own]).collect(),
        }
    }
}
