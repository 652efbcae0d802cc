//! The `outputs` that replace each file and Secret value that the programs use.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::derivation::{Manifests, installer_signs_at, member_name};
use super::inferred::{home_for, replace_word};
use super::leaves::{MatchedUse, TrustFiles};
use crate::notice::{Notice, NoticeKind};
use crate::scan::{Home, Job, UsedFile};
use crate::spec::{
    Contents, Fields, FileAccess, FileOutput, Format, LeafPart, MEMBER, Member, OutputPath,
    Payload, SecretOutput, Shape, Source, Spec, SpecError, TrustedCas, Wanted, WantedOutput,
};
use crate::text::list_some;
use crate::value::{FileMode, FileOwner, Name};

/// One file or Secret value to write.
#[derive(Clone)]
struct Needed {
    contents: Contents,
    access: FileAccess,
    /// Whether a member serves a port with it. Then every other member has such a file too.
    is_for_port: bool,
}

/// A file's node and its home. A Secret has no node.
type Destination = (Option<Name>, Home);

pub(crate) fn add(
    spec: &mut Spec,
    manifests: &Manifests<'_>,
    matches: &[MatchedUse<'_>],
    notices: &mut Vec<Notice>,
) -> Result<(), SpecError> {
    let wanted = spec.wanted()?;
    let mut collector = Collector {
        manifests,
        matches,
        trust_files: TrustFiles::new(manifests, matches),
        layouts_homes: homes_of(&wanted),
        wanted,
        needed: BTreeMap::new(),
        remarks: BTreeMap::new(),
    };
    for matched in matches {
        collector.add_holder(matched)?;
    }
    collector.add_unseen_members(&spec.common.members);
    collector.move_common_cas_to_keysets(&mut spec.common);
    collector.drop_layouts_own();
    if spec.common.namespace.is_none() && !spec.profile().needs_namespace {
        spec.common.namespace = collector.namespace_of_secrets();
    }

    let namespace = spec.secret_namespace().to_owned();
    let outputs = &mut spec.common.outputs;
    outputs.files = collector.files(&spec.common.members);
    outputs.secrets = collector.secrets(&namespace);
    for (remark, subjects) in collector.remarks {
        notices.push(remark.notice(&list_some(&Vec::from_iter(subjects))));
    }
    Ok(())
}

struct Collector<'a> {
    manifests: &'a Manifests<'a>,
    matches: &'a [MatchedUse<'a>],
    trust_files: TrustFiles<'a>,
    wanted: Wanted,
    /// Where the layout itself writes, without any namespace.
    layouts_homes: HashSet<Home>,
    needed: BTreeMap<Destination, Needed>,
    remarks: BTreeMap<Remark, BTreeSet<String>>,
}

impl<'a> Collector<'a> {
    fn add_holder(&mut self, matched: &'a MatchedUse<'a>) -> Result<(), SpecError> {
        let used = matched.used;
        let node = used
            .member
            .clone()
            .unwrap_or_else(|| node_of_client(matched));
        let node = member_name(&used.manifest, &node)?;
        let mut files = Vec::new();

        let is_one_file = used.home().is_some()
            && used.key.as_ref().and_then(|key| key.home.as_ref()) == used.home();
        let part = if is_one_file {
            LeafPart::Pair
        } else {
            LeafPart::Chain
        };
        let of_leaf = |part| Some(Contents::from(Source::Leaf(part, matched.leaf.clone()?)));
        files.extend(used.certificate.iter().map(|file| (file, of_leaf(part))));
        if !is_one_file {
            files.extend(used.key.iter().map(|file| (file, of_leaf(LeafPart::Key))));
        }
        let trusted = used
            .trust
            .as_ref()
            .map(|file| (file, self.trust_files.keysets_in(file, matched)));
        if let Some((file, keysets)) = trusted {
            let others = self.trust_files.other_cas(file, used.needs_roots);
            let bundle = (!keysets.is_empty()).then(|| Contents {
                roots: used.needs_roots,
                also_trust: Vec::from_iter(
                    others.into_iter().map(|ca| TrustedCas::Inline(vec![ca])),
                ),
                ..Source::Bundle(keysets).into()
            });
            files.push((file, bundle));
        }
        let crl = Contents::from(Source::Crl(matched.trusts.clone()));
        files.extend(used.crl.iter().map(|file| (file, Some(crl.clone()))));
        let signs_here =
            matches!(used.job, Job::Serves(_)) && used.home().is_some_and(installer_signs_at);
        let ca_key = signs_here
            .then(|| self.manifests.ca_key_beside(used))
            .flatten();
        let of_ca = || Some(Source::CaKey(matched.keyset.clone()).into());
        files.extend(ca_key.iter().map(|file| (file, of_ca())));

        for (file, contents) in files {
            let (Some(home), Some(contents)) = (&file.home, contents) else {
                self.remark(Remark::NotWritten, &file.title());
                continue;
            };
            let needed = self.needed_for(matched, file, contents);
            let node = matches!(home, Home::Node(_)).then(|| node.clone());
            self.needed.entry((node, home.clone())).or_insert(needed);
        }
        Ok(())
    }

    /// Keeps the present file's encoding of a key, and whatever lets the program read it.
    fn needed_for(
        &mut self,
        matched: &MatchedUse<'_>,
        file: &UsedFile,
        mut contents: Contents,
    ) -> Needed {
        let mut access = FileAccess::default();
        if matches!(
            contents.source,
            Source::Leaf(LeafPart::Key | LeafPart::Pair, _) | Source::CaKey(_)
        ) {
            let bytes = file.file.as_ref().map_or(&[][..], |file| &file.bytes);
            if memchr::memmem::find(bytes, b"BEGIN PRIVATE KEY").is_some() {
                contents.format = Some(Format::Pkcs8);
            }
            if let (Some(user), Some(home @ Home::Node(_))) = (&matched.used.user, &file.home)
                && !self.is_written_by_layout(home)
            {
                access = access_of(file);
                if access == FileAccess::default() {
                    self.remark(Remark::RunsAs, user);
                }
            }
        }
        Needed {
            is_for_port: matches!(matched.used.job, Job::Serves(_))
                && !matches!(contents.source, Source::CaKey(_)),
            contents,
            access,
        }
    }

    /// Gives each member whose settings we have not seen the port files of one whose we have.
    fn add_unseen_members(&mut self, members: &[Member]) {
        let names = self.matches.iter().flat_map(|matched| &matched.used.member);
        let names: HashSet<_> = names.flat_map(|name| member_name("", name)).collect();
        let is_seen = |member: &&Member| names.contains(&member.name);
        let (seen, unseen): (Vec<_>, Vec<_>) = members.iter().partition(is_seen);
        let Some(model) = seen.first() else {
            return;
        };
        let mut models = self.needed.clone();
        models.retain(|(node, _), needed| {
            needed.is_for_port && node.as_ref().is_none_or(|node| *node == model.name)
        });

        let mut jobs = self.matches.iter().map(|matched| matched.used.job);
        let has_dialling_pairs = jobs.any(|job| matches!(job, Job::DialsFrom(_)));
        for member in unseen {
            if has_dialling_pairs {
                let pairs = format!("the pairs that {} dials with", member.name);
                self.remark(Remark::NotWritten, &pairs);
            }
            for ((node, home), needed) in &models {
                let mut needed = needed.clone();
                if let Source::Leaf(_, id) = &mut needed.contents.source {
                    *id = with_member(id, model.name.as_str(), member.name.as_str());
                }
                match home_for(home, model, member) {
                    Some(home) => {
                        let node = node.as_ref().map(|_| member.name.clone());
                        self.needed.entry((node, home)).or_insert(needed);
                    }
                    None => {
                        self.remark(Remark::NotWritten, &format!("the files of {}", member.name))
                    }
                }
            }
        }
    }

    /// Lists a CA once, under its keyset, if every trust file of that keyset has it. So it does for a
    /// file that the layout writes. Any other stays with its own output, and is trusted nowhere else.
    fn move_common_cas_to_keysets(&mut self, common: &mut Fields) {
        let mut files = BTreeMap::<_, Vec<_>>::new();
        for ((_, home), needed) in &self.needed {
            if let Source::Bundle(keysets) = &needed.contents.source {
                for keyset in keysets {
                    let file = (self.is_written_by_layout(home), &needed.contents.also_trust);
                    files.entry(keyset.clone()).or_default().push(file);
                }
            }
        }
        for (keyset, files) in files {
            for (is_layouts, cas) in &files {
                for ca in cas
                    .iter()
                    .filter(|ca| *is_layouts || files.iter().all(|(_, cas)| cas.contains(ca)))
                {
                    let listed = &mut common.keyset_mut(&keyset).also_trust;
                    if !listed.contains(ca) {
                        listed.push(ca.clone());
                    }
                }
            }
        }
        for Needed { contents, .. } in self.needed.values_mut() {
            if let Source::Bundle(keysets) = &contents.source {
                let own = common
                    .keysets
                    .iter()
                    .filter(|each| keysets.contains(&each.name));
                contents
                    .also_trust
                    .retain(|ca| own.clone().all(|keyset| !keyset.also_trust.contains(ca)));
            }
        }
    }

    /// The namespace to state, where the workloads have none. It is empty if the Secrets have none
    /// either, so that they go wherever they are applied, as the manifests do.
    fn namespace_of_secrets(&self) -> Option<String> {
        let namespaces = self.needed.keys().filter_map(|(_, home)| match home {
            Home::Secret { namespace, .. } => Some(namespace.clone().unwrap_or_default()),
            Home::Node(_) => None,
        });
        let is_stated = self
            .manifests
            .servers
            .iter()
            .any(|server| server.workload.namespace.is_some());
        let first = namespaces
            .min()
            .filter(|first| !is_stated || first.is_empty());
        first.filter(|first| Some(first) != self.wanted.namespace.as_ref())
    }

    /// Drops the files that the layout writes anyway, and the Secrets that it writes in full.
    fn drop_layouts_own(&mut self) {
        let secret_of = |home: &Home| match home {
            Home::Secret { name, .. } => Some(name.clone()),
            Home::Node(_) => None,
        };
        let lacking = self
            .needed
            .keys()
            .filter(|(_, home)| !self.is_written_by_layout(home));
        let lacking: BTreeSet<_> = lacking.filter_map(|(_, home)| secret_of(home)).collect();
        let mut needed = std::mem::take(&mut self.needed);
        needed.retain(|(_, home), _| {
            !self.is_written_by_layout(home)
                || secret_of(home).is_some_and(|name| lacking.contains(&name))
        });
        self.needed = needed;
    }

    fn is_written_by_layout(&self, home: &Home) -> bool {
        let mut home = home.clone();
        if let Home::Secret { namespace, .. } = &mut home {
            *namespace = None;
        }
        self.layouts_homes.contains(&home)
    }

    /// One entry stands for all the members that have a file under the same pattern.
    fn files(&mut self, members: &[Member]) -> Vec<FileOutput> {
        let mut uses_of_pattern = HashMap::<_, usize>::new();
        let files = self
            .needed
            .iter()
            .filter_map(|((node, home), needed)| match (node, home) {
                (Some(node), Home::Node(path)) => Some((
                    node,
                    path,
                    replace_word(path, node.as_str(), MEMBER),
                    needed,
                )),
                _ => None,
            });
        let files: Vec<_> = files.collect();
        for (_, _, pattern, _) in &files {
            *uses_of_pattern.entry(pattern).or_default() += 1;
        }

        let names: HashSet<_> = members.iter().map(|member| &member.name).collect();
        let mut places_of_path = HashMap::<_, Vec<_>>::new();
        let (mut outputs, mut refused) = (Vec::<FileOutput>::new(), Vec::new());
        for &(node, path, ref pattern, needed) in &files {
            let mut contents = needed.contents.clone();
            let is_member = names.contains(node);
            let written = if is_member {
                if let Source::Leaf(_, id) = &mut contents.source {
                    *id = with_member(id, node.as_str(), MEMBER);
                }
                let inner = if uses_of_pattern[pattern] > 1 {
                    pattern
                } else {
                    path
                };
                format!("nodes/{MEMBER}/{inner}")
            } else {
                format!("nodes/{node}/{path}")
            };
            let Ok(path) = OutputPath::new(&written) else {
                refused.push(written);
                continue;
            };
            let places = places_of_path.entry(path.as_str().to_owned()).or_default();
            let is_alike = |&place: &usize| {
                let (other, access) = (&outputs[place], &needed.access);
                other.contents == contents
                    && (&other.owner, other.mode) == (&access.owner, access.mode)
            };
            if let Some(place) = places.iter().copied().find(is_alike) {
                outputs[place].members.push(node.clone());
            } else {
                places.push(outputs.len());
                outputs.push(FileOutput {
                    path,
                    contents,
                    members: Vec::from_iter(is_member.then(|| node.clone())),
                    owner: needed.access.owner.clone(),
                    mode: needed.access.mode,
                });
            }
        }
        for output in outputs
            .iter_mut()
            .filter(|output| output.members.len() == members.len())
        {
            output.members.clear();
        }
        for path in refused {
            self.remark(Remark::NotWritten, &path);
        }
        outputs
    }

    fn secrets(&mut self, usual_namespace: &str) -> Vec<SecretOutput> {
        // A Secret names a leaf by its own id, which differs from the port's where members share it.
        let ports = self.wanted.ports.iter();
        let ids = ports.map(|port| (port.leaf_alias(), self.wanted[port.leaf].id.to_string()));
        let ids: HashMap<_, _> = ids.collect();
        let mut secrets = BTreeMap::<_, SecretOutput>::new();
        for ((_, home), needed) in std::mem::take(&mut self.needed) {
            let Home::Secret {
                namespace,
                name,
                key,
            } = home
            else {
                continue;
            };
            let mut contents = needed.contents;
            if let Source::Leaf(_, id) = &mut contents.source
                && let Some(own) = ids.get(id)
            {
                id.clone_from(own);
            }
            secrets
                .entry((namespace, name))
                .or_default()
                .data
                .insert(key, contents);
        }

        let mut given_by_name = HashMap::<_, Vec<_>>::new();
        for given in self.manifests.index.inputs().secrets() {
            given_by_name.entry(&given.name).or_default().push(given);
        }
        let mut outputs = Vec::new();
        for ((namespace, name), mut output) in secrets {
            let mut given = given_by_name.get(&name).into_iter().flatten();
            let given =
                given.rfind(|given| given.namespace.is_none() || given.namespace == namespace);
            let has_tls_keys = ["tls.crt", "tls.key"]
                .iter()
                .all(|key| output.data.contains_key(*key));
            if let Some(given) = given {
                // The API server refuses to change a Secret's type.
                let is_usual = if has_tls_keys {
                    given.is_tls()
                } else {
                    given.secret_type == "Opaque"
                };
                if !is_usual && (has_tls_keys || !given.is_tls()) {
                    output.secret_type = Some(given.secret_type.clone());
                }
                if given
                    .values
                    .iter()
                    .any(|(key, _)| !output.data.contains_key(key))
                {
                    self.remark(Remark::OtherKeys, &name);
                }
            }
            if namespace.is_none() {
                self.remark(Remark::NoNamespace, &name);
            }
            let is_usual = namespace.as_deref() == Some(usual_namespace);
            output.namespace = if is_usual { None } else { namespace };
            outputs.push(SecretOutput { name, ..output });
        }
        outputs
    }

    fn remark(&mut self, remark: Remark, subject: &str) {
        self.remarks
            .entry(remark)
            .or_default()
            .insert(subject.to_owned());
    }
}

/// The paths on nodes and the keys of Secrets that the outputs fill.
fn homes_of(wanted: &Wanted) -> HashSet<Home> {
    let mut homes = HashSet::new();
    for output in &wanted.outputs {
        match &output.shape {
            Shape::File(_) => homes.extend(
                output
                    .on_node()
                    .map(|(_, path)| Home::Node(path.to_owned())),
            ),
            Shape::Secret { name, entries, .. } => {
                homes.extend(entries.iter().map(|(key, _)| Home::Secret {
                    namespace: None,
                    name: name.clone(),
                    key: key.clone(),
                }))
            }
            Shape::Patch { .. } => {}
        }
    }
    homes
}

/// The folder below `nodes` for a client that runs beside no member. If its manifest lies in a copy
/// of a node, that copy's name is used. Otherwise it is the client's own name.
fn node_of_client(matched: &MatchedUse<'_>) -> String {
    let copy = matched.used.manifest.rsplit_once("/etc/");
    let copy = copy.and_then(|(root, _)| root.rsplit('/').next()?.parse::<Name>().ok());
    let client = matched
        .leaf
        .as_deref()
        .and_then(|id| id.strip_prefix("clients/"));
    let name = copy.as_ref().map(Name::as_str).or(client);
    name.map_or_else(
        || {
            matched
                .used
                .title
                .to_ascii_lowercase()
                .parse::<Name>()
                .map_or("client".to_owned(), |name| name.to_string())
        },
        str::to_owned,
    )
}

/// `id` with `new` as its member, if its member is `old`.
fn with_member(id: &str, old: &str, new: &str) -> String {
    match id.split_once('/') {
        Some((member, purpose)) if member == old => format!("{new}/{purpose}"),
        _ => id.to_owned(),
    }
}

// The owner and mode that an output needs in order to replace a key on a node.

/// The owner and mode of a key, as far as they differ from those that a new file of ours gets.
pub(crate) fn access_of(file: &UsedFile) -> FileAccess {
    let Some(found) = file.permissions else {
        return FileAccess::default();
    };
    // A copy of a node often belongs to whoever made it, which says nothing about the node.
    let is_from_node = |id: u32, own: u32| id != 0 && id != own;
    let (own_user, own_group) = own_ids();
    let has_owner = is_from_node(found.owner, own_user) || is_from_node(found.group, own_group);
    FileAccess {
        owner: has_owner.then(|| FileOwner {
            user: Some(found.owner.to_string()),
            group: Some(found.group.to_string()),
        }),
        mode: if found.mode & 0o044 == 0 {
            None
        } else {
            FileMode::new(found.mode)
        },
    }
}

#[cfg(unix)]
fn own_ids() -> (u32, u32) {
    (
        nix::unistd::geteuid().as_raw(),
        nix::unistd::getegid().as_raw(),
    )
}

#[cfg(not(unix))]
fn own_ids() -> (u32, u32) {
    (0, 0)
}

// What a user must know about the derived `outputs`.

/// The ways in which the outputs may differ from what is deployed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Remark {
    NotWritten,
    OtherKeys,
    NoNamespace,
    RunsAs,
}

impl Remark {
    pub(crate) fn notice(self, subjects: &str) -> Notice {
        let (code, message) = match self {
            Self::NotWritten => (
                NoticeKind::NotWritten,
                format!(
                    "no output replaces {subjects}: the place is unknown or is neither a node nor a Secret, or the CA is not one of the spec's. Add an entry under `outputs` where you need one"
                ),
            ),
            Self::OtherKeys => (
                NoticeKind::OtherKeys,
                format!(
                    "the outputs have only etcd's keys of {subjects}. Deploy them with `kubectl apply --server-side --force-conflicts`, which keeps the other keys, and never with `kubectl replace`"
                ),
            ),
            Self::NoNamespace => (
                NoticeKind::NoNamespace,
                format!(
                    "the manifests do not say which namespace has {subjects}, and so neither do the outputs. Apply them as you do the manifests, or set `namespace` in the spec"
                ),
            ),
            Self::RunsAs => (
                NoticeKind::RunsAs,
                format!(
                    "a new key can be read by its owner alone, and programs here run as {subjects}. Give the keys an `owner` or a `mode` under `outputs`, or set those when you deploy"
                ),
            ),
        };
        Notice::new(code, message)
    }
}

/// What an output puts at `home`, on whichever node.
pub(crate) fn payload_at<'a>(output: &'a WantedOutput, home: &Home) -> Option<&'a Payload> {
    match (home, &output.shape) {
        (Home::Node(path), Shape::File(payload)) if output.on_node()?.1 == path => Some(payload),
        (
            Home::Secret { name, key, .. },
            Shape::Secret {
                name: own, entries, ..
            },
        ) if own == name => Some(&entries.iter().find(|(own, _)| own == key)?.1),
        _ => None,
    }
}
