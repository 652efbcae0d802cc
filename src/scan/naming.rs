//! What the names of files, folders and Secrets say about their content.

use super::entry::{EXTENSIONS, Entry, Group, extension};
use crate::x509::{Certificate, Role, Usage};

/// The words that name a role.
const ROLES: [(&str, Role); 7] = [
    ("peer", Role::Peer),
    ("peers", Role::Peer),
    ("server", Role::Server),
    ("servers", Role::Server),
    ("serving", Role::Server),
    ("client", Role::Client),
    ("clients", Role::Client),
];

/// Words that tell a file's form, and not whose it is.
const FORMS: [&str; 10] = [
    "crt",
    "cer",
    "cert",
    "certificate",
    "data",
    "pem",
    "der",
    "key",
    "crl",
    "private",
];

/// Stems that leave it to the folder or the Secret to say what the leaf is for.
const ANONYMOUS: [&str; 3] = ["", "tls", "me"];

/// The name that tells what a leaf is for: its file's, or for a file such as `tls.crt`, its
/// folder's or Secret's.
#[derive(Clone, Debug)]
pub(crate) struct Label {
    /// In lower case, with a dash between its parts and at each end.
    dashed: String,
}

impl Label {
    pub(crate) fn of(entry: &Entry) -> Self {
        let mut name = stem(&entry.file_name);
        if ANONYMOUS.contains(&&*name) {
            name = entry.group.path().pop().unwrap_or_default().to_owned();
        }
        Self {
            dashed: dashed(&name),
        }
    }

    /// The roles that its words name, in order. `peer-client.crt` names two.
    pub(crate) fn roles(&self) -> impl DoubleEndedIterator<Item = Role> {
        words(&self.dashed).filter_map(role_of_word)
    }

    /// Whether it has a word such as `proxy`, `manager` or `etcd`. Digits end a word.
    pub(crate) fn has_word(&self, word: &str) -> bool {
        has_word(&self.dashed, &[word])
    }

    /// Whether a whole name, such as a member's, is among its parts.
    pub(crate) fn mentions(&self, name: &str) -> bool {
        self.dashed.contains(&dashed(name))
    }
}

/// A file is what its ending says, and else what it holds, so that the wrong content is judged.
impl Entry {
    pub(crate) fn is_certificate(&self) -> bool {
        match &*extension(&self.file_name) {
            "crt" | "cer" | "cert" => true,
            "key" => false,
            _ if self.has_nothing_to_judge() => false,
            _ if self.content.is_empty() => !self.is_key() && !self.is_crl(),
            _ => self.content.has_certificate(),
        }
    }

    pub(crate) fn is_key(&self) -> bool {
        match &*extension(&self.file_name) {
            "crt" | "cer" | "cert" => false,
            "key" => true,
            _ if self.has_nothing_to_judge() => false,
            _ if self.content.is_empty() => has_word(&self.file_name, &["key"]),
            _ => self.content.has_key(),
        }
    }

    pub(crate) fn is_crl(&self) -> bool {
        let is_named = self.content.is_empty() && has_word(&self.file_name, &["crl"]);
        is_named || (self.content.crl.is_some() && !self.content.has_certificate())
    }

    /// Whether it is meant as a list of trusted CAs, and not as a leaf's chain.
    pub(crate) fn is_trust_file(&self) -> bool {
        let stem = stem(&self.file_name);
        let last = stem.rsplit('-').next().unwrap_or_default();
        if ["ca", "cacert", "cacerts", "rootca"].contains(&last) {
            return true;
        }

        // `openssl req -x509` and cert-manager's `isCA` mark a leaf as a CA. Such a leaf is
        // recognised by a role in its file's name, or by the hosts that it lists.
        let certificates = &self.content.certificates;
        let is_for_hosts = |first: &Certificate| {
            let own_name = first.subject().common_name();
            let mut hosts = first.hosts().into_iter();
            hosts.any(|host| host.dns().is_none() || host.dns() != own_name)
        };
        let is_leaf = (role_of_word(last).is_some()
            || certificates.first().is_some_and(is_for_hosts))
            && !has_word(&stem, &["ca", "root"]);
        !certificates.is_empty() && certificates.iter().all(Certificate::is_meant_as_ca) && !is_leaf
    }

    /// Whether its name says that it has been replaced, as `ca-old.crt` does.
    pub(crate) fn is_retired(&self) -> bool {
        says_replaced(&self.file_name)
    }

    /// The role of its leaf: by its name, else by its folder's or Secret's, else by its usages.
    pub(crate) fn likely_role(&self) -> Role {
        let stem = stem(&self.file_name);
        let can_serve = self.first_certificate().is_some_and(|leaf| {
            let has_names = !leaf.dns_names().is_empty() || !leaf.ip_addresses().is_empty();
            leaf.allows(Usage::ServerAuth) && (has_names || !leaf.allows(Usage::ClientAuth))
        });
        let named = if ["proxy-client", "grpc-proxy-client"].contains(&&*stem) {
            Some(Role::ProxyClient)
        } else if is_node_pair(&stem) {
            can_serve.then_some(Role::Peer)
        } else if stem.ends_with("peer-server") || stem.ends_with("peer-client") {
            Label::of(self).roles().next_back()
        } else if can_serve && has_word(&stem, &["peer", "member"]) {
            Some(Role::Peer)
        } else if can_serve && stem.ends_with("server-client") {
            // k3s names a leaf after its usages.
            Some(Role::Server)
        } else if ANONYMOUS.contains(&&*stem) {
            role_of_group(&self.group)
        } else {
            Label::of(self).roles().next_back()
        };
        // kubespray gives an administrator's leaf the members' names and usages.
        let by_usage = if can_serve && !has_word(&stem, &["admin"]) {
            Role::Server
        } else {
            Role::Client
        };
        named.unwrap_or(by_usage)
    }

    /// Whether its name has the word for a role in passing, as `server.remote.crt` has, and does not end in it.
    pub(crate) fn only_hints_at_role(&self) -> bool {
        let stem = stem(&self.file_name);
        let last = words(&stem).next_back().unwrap_or_default();
        words(&stem).any(|word| role_of_word(word).is_some())
            && role_of_word(last).is_none()
            && !role_of_word(words(&stem).next().unwrap_or_default())
                .is_some_and(|_| stem.ends_with(|c: char| c.is_ascii_digit()))
    }

    /// Whether it has a name that deployments give to a member's or a Secret's own pair.
    pub(crate) fn has_standard_name(&self) -> bool {
        let stem = stem(&self.file_name);
        let last = stem.rsplit('-').next().unwrap_or_default();
        ["tls", "me", "server", "peer"].contains(&last) || is_node_pair(&stem)
    }
}

/// What a certificate, its key and its CRL have in common: `etcd1` of `etcd1-key.pem`.
pub(crate) fn stem(file_name: &str) -> String {
    let name = file_name.to_ascii_lowercase();
    let parts = name.split(['.', '-', '_', ' ']);
    let parts = parts.filter(|part| !part.is_empty() && !FORMS.contains(part));
    joined(parts, name.len())
}

pub(crate) fn has_word(name: &str, wanted: &[&str]) -> bool {
    words(name).any(|word| wanted.iter().any(|each| word.eq_ignore_ascii_case(each)))
}

/// A name without the numbers and single letters that tell one member from the next.
pub(crate) fn pattern(name: &str) -> String {
    let kept = words(name).filter(|word| word.len() > 1);
    joined(kept, name.len())
}

/// The parts with dashes between them. Every file's name passes through here several times.
fn joined<'a>(parts: impl Iterator<Item = &'a str>, capacity: usize) -> String {
    let mut text = String::with_capacity(capacity + 1);
    text.extend(parts.flat_map(|part| [part, "-"]));
    text.pop();
    text
}

/// The words of a name, without numbers: `peer` and `etcd` of `peer2.etcd`.
fn words(name: &str) -> impl DoubleEndedIterator<Item = &str> {
    let words = name.split(|c: char| !c.is_ascii_alphabetic());
    words.filter(|word| !word.is_empty())
}

fn dashed(name: &str) -> String {
    format!("-{}-", name.to_ascii_lowercase()).replace(['.', '_', ':'], "-")
}

/// `etcd1`, the one pair that serves a node in every role.
fn is_node_pair(stem: &str) -> bool {
    let number = stem.strip_prefix("etcd");
    number.is_some_and(|number| number.parse::<u16>().is_ok())
}

fn role_of_group(group: &Group) -> Option<Role> {
    match (group, &*group.path()) {
        // What etcd makes for itself with auto-tls.
        (Group::Folder(_), [.., "fixtures", "client"]) => Some(Role::Server),
        (Group::Folder(_), [.., "clients", _]) => Some(Role::Client),
        // These are named freely, whatever their role.
        (Group::Folder(_), [.., "leaves", _]) | (_, []) => None,
        // etcd-manager keeps its serving leaf in a folder of this name.
        (Group::Folder(_), [.., "clients"]) => None,
        (_, [.., name]) => {
            let name = name.to_ascii_lowercase();
            let is_filler = |word: &&str| ["tls", "cert", "certs", "secret"].contains(word);
            role_of_word(words(&name).rfind(|word| !is_filler(word))?)
        }
    }
}

fn role_of_word(word: &str) -> Option<Role> {
    let (_, role) = ROLES.iter().find(|(name, _)| *name == word)?;
    Some(*role)
}

// Tells copies that were kept aside by their names.

/// Words that say that something has been replaced.
const MARKS: [&str; 14] = [
    "archive", "archived", "backup", "backups", "bak", "bkp", "copy", "expired", "old", "orig",
    "original", "prev", "previous", "saved",
];

/// The start of each ending that people, editors and package managers give to a copy.
const ENDINGS: [&str; 16] = [
    "bak", "backup", "bkp", "disabled", "dist", "dpkg-", "example", "expired", "old", "orig",
    "prev", "rpm", "sample", "save", "swp", "ucf-",
];

/// Whether a name has a word such as `old` or `backup`. A client may be called that too.
pub(crate) fn has_backup_mark(name: &str) -> bool {
    has_word(name, &MARKS)
}

/// The same without the word `backup`, since a job that takes backups is called that too.
pub(crate) fn says_replaced(name: &str) -> bool {
    words(name).any(|word| !word.starts_with("backup") && has_backup_mark(word))
}

/// Whether a file is named like `ca.crt.bak`, `etcd.conf.rpmsave` or `ca.crt.20270131`.
pub(crate) fn is_backup_file(name: &str) -> bool {
    let (original, _) = name.rsplit_once('.').unwrap_or_default();
    let ending = extension(name);
    let is_dated = ending.starts_with(|c: char| c.is_ascii_digit());
    // Ansible's copies have a process id, a date and a tilde.
    name.ends_with('~')
        || ENDINGS.iter().any(|mark| ending.starts_with(mark))
        || (is_dated && (EXTENSIONS.contains(&&*extension(original)) || has_date(&ending)))
}

/// Whether a folder is named like `etcd.bak` or `backup-2027-01-31`, or like `pki-old` or
/// `tls-1800000000` beside the folder that it is a copy of.
pub(crate) fn is_backup_folder(name: &str, has_sibling: impl Fn(&str) -> bool) -> bool {
    let ending = extension(name);
    if MARKS.contains(&ending.trim_end_matches(|c: char| c.is_ascii_digit()))
        || (has_backup_mark(name) && has_date(name))
    {
        return true;
    }
    name.match_indices(['.', '-', '_', ' ']).any(|(at, _)| {
        let (original, suffix) = name.split_at(at);
        // `etcd-backup` may as well hold the identity of the job that takes the backups.
        let is_marked = has_backup_mark(suffix) && suffix != "-backup";
        let is_dated = has_date(suffix) && !suffix.contains(char::is_alphabetic);
        (is_marked || is_dated) && has_sibling(original)
    })
}

fn has_date(name: &str) -> bool {
    name.chars().filter(char::is_ascii_digit).count() >= 6
}
