//! Compares the files on the nodes with what they should hold, and makes them so.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::node::{FileStamp, Nodes, Owner, PATIENCE, Present, Put, Shell};
use super::render::Renderer;
use crate::error::{ErrorKind, ProjectError, Remedy, lines, shown};
use crate::notice::{Advice, NoticeKind};
use crate::ops::deploy::trust_digests;
use crate::ops::install::{Known, Replacement, check_connections, is_equivalent};
use crate::ops::{Action, Context, InstallOptions, Plan, Reason, Target};
use crate::scan::{Content as Parsed, is_node, within_root};
use crate::spec::{Content, FileMode, Node, Payload, Process, Service, Shape, WantedOutput};
use crate::state::{Delivered, Deliveries, Lineage, State};
use crate::store::disk;
use crate::text::{Wiped, list_some};
use crate::tls::side_by_side;
use crate::x509::Fingerprint;

/// The differences between the nodes and what they should hold.
pub(crate) struct NodeChanges<'a> {
    cx: &'a Context<'a>,
    state: &'a State,
    lineage: &'a Lineage,
    options: &'a InstallOptions,
    known: Known<'a>,
    visits: Vec<Visit<'a>>,
    /// The nodes that ssh cannot be sent to, since they are no member's.
    unreachable: Vec<&'a str>,
}

/// One node.
struct Visit<'a> {
    node: Node<'a>,
    /// Whether it is to be changed. Others are looked at only to see what they would refuse.
    is_meant: bool,
    /// The local folder that stands for its `/`.
    root: Option<PathBuf>,
    files: Vec<NodeFile<'a>>,
    /// `None` until it is looked at.
    shell: Option<Mutex<io::Result<Shell>>>,
}

struct NodeFile<'a> {
    /// As the spec has it, from the node's `/`.
    path: String,
    output: &'a WantedOutput,
    payload: &'a Payload,
    /// What it is to hold. That is the output, unless the installation is undone.
    bytes: Wiped,
    wanted: Parsed,
    present: Present,
    parsed: Parsed,
    /// `None` if it stays as it is.
    change: Option<Reason>,
}

impl<'a> NodeChanges<'a> {
    /// Looks at the nodes, and changes nothing. It refuses what would do harm.
    pub(crate) fn find(
        cx: &'a Context<'a>,
        state: &'a State,
        lineage: &'a Lineage,
        nodes: &Nodes,
        options: &'a InstallOptions,
    ) -> Result<Self, ProjectError> {
        let mut this = Self {
            cx,
            state,
            lineage,
            options,
            known: Known::new(state),
            visits: Vec::new(),
            unreachable: Vec::new(),
        };
        let (all, renderer) = (cx.spec.nodes(cx.wanted), Renderer::new(cx.wanted, state));
        if all.is_empty() {
            let message = "the spec has no files for any node; list them under `outputs`, below nodes/<member>/, or deploy its Secrets";
            return Err(ErrorKind::Spec.error(message).suggest([Remedy::Deploy]));
        }
        let names = || all.iter().map(|node| node.name);
        if let Some(name) = options
            .members
            .iter()
            .find(|name| names().all(|known| known != *name))
        {
            return Err(ProjectError::unknown("files for the member", name, names()));
        }
        for node in all {
            let is_meant =
                options.members.is_empty() || options.members.iter().any(|name| name == node.name);
            if node.member.is_none() && nodes.root.is_none() {
                this.unreachable.extend(is_meant.then_some(node.name));
                continue;
            }
            let mut files = Vec::new();
            for &(path, output) in &node.files {
                let (Shape::File(payload), Some(bytes)) =
                    (&output.shape, renderer.render(&output.shape)?)
                else {
                    continue;
                };
                let (path, wanted) = (format!("{}/{path}", node.folder), Parsed::read(&bytes));
                files.push(NodeFile {
                    path,
                    output,
                    payload,
                    bytes,
                    wanted,
                    present: Present::default(),
                    parsed: Parsed::default(),
                    change: None,
                });
            }
            files.sort_by_key(NodeFile::place_in_order);
            this.visits.push(Visit {
                node,
                is_meant,
                root: None,
                files,
                shell: None,
            });
        }
        if let Some(root) = &nodes.root {
            this.choose_roots(root)?;
        }

        this.look(nodes, |visit| visit.is_meant);
        let mut visits = std::mem::take(&mut this.visits);
        let stamps = visits
            .iter()
            .filter_map(|visit| this.last_stamp(&visit.files));
        let last = stamps
            .max_by_key(|stamp| this.age_order(stamp))
            .map(|stamp| stamp.rollout.clone());
        let decided = visits
            .iter_mut()
            .filter(|visit| visit.is_up())
            .try_for_each(|visit| {
                if options.undo {
                    return this.decide_undo(visit, last.as_deref());
                }
                this.decide(visit);
                Ok(())
            });
        this.visits = visits;
        decided?;
        this.check_owners()?;
        this.check_shared_files()?;
        if !options.force && this.has_any() {
            if options.undo || this.changed().any(|(_, file)| file.changes_cas()) {
                this.look(nodes, |visit| !visit.is_meant);
            }
            this.check_connections()?;
        }
        Ok(this)
    }

    /// Finds each node's folder: the one with its name, or else the one that has its certificates.
    fn choose_roots(&mut self, root: &Path) -> Result<(), ProjectError> {
        let top = root
            .canonicalize()
            .map_err(|error| ProjectError::read(root, error))?;
        let is_one_node = is_node(&top, Path::is_dir);
        let children = top
            .read_dir()
            .map_err(|error| ProjectError::read(root, error))?
            .flatten()
            .map(|child| child.path());
        let folders = Vec::from_iter(
            [top.clone()]
                .into_iter()
                .chain(BTreeSet::from_iter(children.filter(|child| child.is_dir()))),
        );
        let mut holders = HashMap::<_, usize>::new();
        for leaf in self
            .visits
            .iter()
            .flat_map(|visit| BTreeSet::from_iter(visit.node.leaves()))
        {
            *holders.entry(leaf).or_default() += 1;
        }
        for visit in &mut self.visits {
            let has_own_leaf = |folder: &&PathBuf| {
                visit.files.iter().any(|file| {
                    let Some(leaf) = file.output.leaf().filter(|leaf| holders[leaf] == 1) else {
                        return false;
                    };
                    let found = under(folder, &file.path)
                        .and_then(|path| disk::read(&path))
                        .ok()
                        .flatten();
                    let parsed = found
                        .map(|(bytes, _)| Parsed::read(&bytes))
                        .unwrap_or_default();
                    parsed.certificates.first().is_some_and(|first| {
                        self.known
                            .owners_of(first)
                            .contains(&&self.cx.wanted[leaf].id)
                    })
                })
            };
            let named = top.join(visit.node.name);
            // A node's `/` may have a folder of data that is named after the member.
            let is_its = named.is_dir() && (!is_one_node || is_node(&named, Path::is_dir));
            let by_content = [&named]
                .into_iter()
                .chain(&folders)
                .find(has_own_leaf)
                .cloned();
            visit.root = Some(by_content.unwrap_or(if is_its || !is_one_node {
                named
            } else {
                top.clone()
            }));
        }
        // One node's `/` is no place for the other nodes' files.
        let is_on_top = |visit: &Visit<'_>| visit.root.as_ref() == Some(&top) && visit.is_meant;
        let on_top = Vec::from_iter(
            self.visits
                .iter()
                .filter(|visit| is_on_top(visit))
                .map(|visit| visit.node.name),
        );
        if on_top.len() > 1 && self.options.members.is_empty() {
            let message = format!(
                "{} is one node's folder, and the spec has files for {}; name the member whose it is",
                shown(root),
                list_some(&on_top)
            );
            return Err(ErrorKind::Argument.error(message));
        }
        Ok(())
    }

    fn look(&mut self, nodes: &Nodes, is_wanted: impl Fn(&Visit<'_>) -> bool + Sync) {
        let wanted = Vec::from_iter(self.visits.iter().filter(|visit| is_wanted(visit)));
        let seen = side_by_side(&wanted, |visit| -> io::Result<_> {
            let paths = visit.files.iter().map(|file| match &visit.root {
                Some(root) => under(root, &file.path)?
                    .into_os_string()
                    .into_string()
                    .map_err(|_| io::Error::other("the folder's name is not UTF-8")),
                None => Ok(file.path.clone()),
            });
            let paths = paths.collect::<io::Result<Vec<_>>>()?;
            let mut shell = nodes.connect(&visit.node.ssh().unwrap_or_default())?;
            let present = if paths.is_empty() {
                Vec::new()
            } else {
                shell.look(&paths, self.options.undo && visit.is_meant)?
            };
            Ok((shell, present))
        });
        for (visit, seen) in self
            .visits
            .iter_mut()
            .filter(|visit| is_wanted(visit))
            .zip(seen)
        {
            visit.shell = Some(Mutex::new(seen.map(|(shell, present)| {
                for (file, present) in visit.files.iter_mut().zip(present) {
                    file.parsed = present
                        .bytes
                        .as_deref()
                        .map(|bytes| Parsed::read(bytes))
                        .unwrap_or_default();
                    file.present = present;
                }
                shell
            })));
        }
    }

    fn decide(&self, visit: &mut Visit<'_>) {
        let sent = visit
            .files
            .iter()
            .filter(|file| file.output.leaf().is_some());
        let sent = Vec::from_iter(sent.flat_map(|file| &file.parsed.certificates));
        let decide = |file: &NodeFile<'_>| {
            let Some(bytes) = &file.present.bytes else {
                return Some(Reason::Missing);
            };
            let digest = Fingerprint::of(bytes);
            let stamp = file.present.stamp.as_ref();
            let was_written = self.state.outputs().has_written(digest)
                || stamp.is_some_and(|stamp| stamp.new == digest.to_string());
            if *bytes == file.bytes
                || (!was_written && is_equivalent(&file.parsed, &file.wanted, file.payload, &sent))
            {
                None
            } else if was_written
                || bytes.is_empty()
                || self.known.has_all_of(&file.parsed)
                || stamp.is_some_and(|stamp| stamp.old == digest.to_string())
            {
                Some(Reason::Outdated)
            } else {
                Some(Reason::Edited)
            }
        };
        let changes = Vec::from_iter(visit.files.iter().map(decide));
        visit
            .files
            .iter_mut()
            .zip(changes)
            .for_each(|(file, change)| file.change = change);

        // A node that was adopted runs without the layout's CRL, and needs none while that is empty.
        let is_needless = |file: &NodeFile<'_>| {
            file.output.stated.is_none()
                && file
                    .wanted
                    .crl
                    .as_ref()
                    .is_some_and(|crl| crl.serials().is_empty())
        };
        let mut missing = visit
            .files
            .iter_mut()
            .filter(|file| file.present.bytes.is_none())
            .collect::<Vec<_>>();
        if missing.iter().all(|file| is_needless(file)) {
            missing.iter_mut().for_each(|file| file.change = None);
        }
    }

    fn age_order(&self, stamp: &FileStamp) -> impl Ord + use<> {
        (stamp.store == self.lineage.id, stamp.commit)
    }

    fn last_stamp<'f>(&self, files: &'f [NodeFile<'_>]) -> Option<&'f FileStamp> {
        let stamps = files.iter().filter_map(|file| file.present.stamp.as_ref());
        stamps.max_by_key(|stamp| self.age_order(stamp))
    }

    /// Only the last installation is undone, so that doing it twice changes nothing more. A node
    /// that it did not change stays as it is.
    fn decide_undo(
        &self,
        visit: &mut Visit<'_>,
        rollout: Option<&str>,
    ) -> Result<(), ProjectError> {
        let last = self
            .last_stamp(&visit.files)
            .filter(|stamp| Some(&*stamp.rollout) == rollout);
        let last = last.map(|stamp| stamp.batch.clone());
        let mut faults = Vec::new();
        for file in &mut visit.files {
            let Some(stamp) = file
                .present
                .stamp
                .as_ref()
                .filter(|stamp| Some(&stamp.batch) == last.as_ref() && stamp.old != NOTHING)
            else {
                continue;
            };
            let present = digest(file.present.bytes.as_ref());
            if present == stamp.old {
                continue;
            } else if present != stamp.new {
                faults.push(format!(
                    "{}:{}: someone has changed it since",
                    visit.node.name, file.path
                ));
            } else if let Some(old) = file
                .present
                .old
                .take()
                .filter(|old| digest(Some(old)) == stamp.old)
            {
                (file.wanted, file.bytes, file.change) =
                    (Parsed::read(&old), old, Some(Reason::Requested));
            } else {
                faults.push(format!(
                    "{}:{}: the copy of what it replaced is gone",
                    visit.node.name, file.path
                ));
            }
        }
        if faults.is_empty() {
            return Ok(());
        }
        let message = format!(
            "the last installation cannot be undone whole, so no node was changed:{}\nWhat is left of it lies in the folder .etcd-pki beside each file",
            lines(faults)
        );
        Err(ErrorKind::Edited.error(message))
    }

    pub(crate) fn has_any(&self) -> bool {
        self.changed().next().is_some()
    }

    fn changed(&self) -> impl Iterator<Item = (&Visit<'a>, &NodeFile<'a>)> {
        self.visits
            .iter()
            .flat_map(|visit| visit.changed().map(move |file| (visit, file)))
    }

    /// Refuses files that are another store's, newer, another node's or someone's work.
    fn check_owners(&self) -> Result<(), ProjectError> {
        let (options, store) = (self.options, &self.lineage.id);
        let refuse =
            |kind: ErrorKind,
             remedies: &[Remedy],
             heading: &str,
             fix: &str,
             is_at_fault: &dyn Fn(&Visit<'_>, &NodeFile<'_>) -> bool| {
                let files = Vec::from_iter(
                    self.changed()
                        .filter(|(visit, file)| is_at_fault(visit, file))
                        .map(|(visit, file)| visit.target(file)),
                );
                if files.is_empty() {
                    return Ok(());
                }
                Err(kind
                    .error(format_args!(
                        "{heading}, so no node was changed:{}\n{fix}",
                        lines(files)
                    ))
                    .suggest(remedies.to_vec()))
            };
        let has_stamp = |file: &NodeFile<'_>, test: &dyn Fn(&FileStamp) -> bool| {
            file.present.bytes.is_some() && file.present.stamp.as_ref().is_some_and(test)
        };
        let is_anothers = |file: &NodeFile<'_>| has_stamp(file, &|stamp| stamp.store != *store);
        let is_newer = |file: &NodeFile<'_>| {
            has_stamp(file, &|stamp| {
                stamp.store == *store && !self.lineage.includes(stamp.commit)
            })
        };

        refuse(
            ErrorKind::Owned,
            &[Remedy::TakeOver],
            "another store has installed these files",
            "Check that this is the cluster's own spec and store, and that each member's `ssh` leads to its node",
            &|_, file| !options.take_over && is_anothers(file),
        )?;
        let heading = format!(
            "these files hold work that {} lacks, from a later state of it or from a copy",
            shown(&self.cx.locations.of_store())
        );
        refuse(
            ErrorKind::NewerFiles,
            &[Remedy::ReplaceNewer],
            &heading,
            "Check `store:` in the spec, or restore the current store",
            &|_, file| !options.replace_newer && is_newer(file),
        )?;
        refuse(
            ErrorKind::OtherNode,
            &[Remedy::Force],
            "these files hold another member's certificate",
            "Check that each member's `ssh` leads to its own node",
            &|visit, file| !options.force && self.is_another_members(visit, file),
        )?;
        if options.undo {
            return refuse(
                ErrorKind::RevokedKey,
                &[Remedy::Force],
                "the earlier CRLs would let in again a certificate that has been revoked",
                "To give its holder access again, install or deploy its new certificate",
                &|_, file| !options.force && file.drops_revocation(),
            );
        }
        refuse(
            ErrorKind::OtherNode,
            &[Remedy::Force],
            "the member has had its files before, and the machine that was reached has none of them",
            "Check the member's `ssh` and `folder`. A node that was set up anew has none either",
            &|visit, _| !options.force && visit.root.is_none() && self.lacks_its_files(visit),
        )?;
        refuse(
            ErrorKind::Edited,
            &[Remedy::Import, Remedy::Overwrite],
            "these files hold something that this store has neither written nor imported",
            "If an installer has renewed them, import a copy of the node. Otherwise check that it is the right node, and have them replaced",
            &|_, file| {
                file.change == Some(Reason::Edited)
                    && !options.overwrite
                    && !is_anothers(file)
                    && !is_newer(file)
            },
        )
    }

    /// Whether the member has had files before, and this place has none of them.
    fn lacks_its_files(&self, visit: &Visit<'_>) -> bool {
        let mut recorded = self.state.records().deliveries.values();
        visit.files.iter().all(|file| file.present.bytes.is_none())
            && recorded.any(|places| places.contains_key(visit.node.name))
    }

    fn is_another_members(&self, visit: &Visit<'_>, file: &NodeFile<'_>) -> bool {
        let wanted = self.cx.wanted;
        let first = file.output.leaf().and(file.parsed.certificates.first());
        let owners = Vec::from_iter(
            first
                .into_iter()
                .flat_map(|first| self.known.owners_of(first))
                .filter_map(|id| wanted.find_leaf(id.as_str())),
        );
        !owners.is_empty()
            && visit.node.leaves().all(|own| !owners.contains(&own))
            && self
                .visits
                .iter()
                .any(|other| other.node.leaves().any(|leaf| owners.contains(&leaf)))
            && file
                .present
                .stamp
                .as_ref()
                .is_none_or(|stamp| stamp.node != visit.node.name)
    }

    /// Refuses two paths that lead to one file, and that should hold different things.
    fn check_shared_files(&self) -> Result<(), ProjectError> {
        let mut first = HashMap::new();
        for visit in self.visits.iter().filter(|visit| visit.is_up()) {
            let machine = visit.node.ssh().filter(|_| visit.root.is_none());
            for file in &visit.files {
                let (other_visit, other) = *first
                    .entry((machine.clone(), &file.present.path))
                    .or_insert((visit, file));
                if other.bytes != file.bytes && (file.change.is_some() || other.change.is_some()) {
                    let message = format!(
                        "{} and {} are one file, and should hold different things, so no node was changed. Remove the link between them, or give each member its own `ssh` or `folder`",
                        other_visit.target(other),
                        visit.target(file)
                    );
                    return Err(ErrorKind::OtherNode.error(message));
                }
            }
        }
        Ok(())
    }

    fn check_connections(&self) -> Result<(), ProjectError> {
        // Before going back, a node that is down is taken to have what the store would give it.
        let visits = self
            .visits
            .iter()
            .filter(|visit| visit.is_up() || self.options.undo);
        let files = visits.flat_map(|visit| {
            let is_up = visit.is_up();
            visit.files.iter().map(move |file| Replacement {
                node: visit.node.name,
                output: file.output,
                contents: if is_up {
                    [&file.parsed, file.after()]
                } else {
                    [&file.wanted; 2]
                },
            })
        });
        check_connections(self.cx, self.state, &Vec::from_iter(files))
    }

    /// Replaces the files. The CRLs go last, since a member whose leaf is revoked needs its new one first.
    pub(crate) fn make(&self) {
        let rollout = digest_of_all(self.visits.iter().flat_map(|visit| &visit.files));
        for are_crls in [false, true] {
            let is_now = |file: &&NodeFile<'_>| {
                matches!(file.payload.parts[..], [Content::Crl(_)]) == are_crls
            };
            let visits = Vec::from_iter(
                self.visits
                    .iter()
                    .filter(|visit| visit.changed().any(|file| is_now(&file))),
            );
            side_by_side(&visits, |visit| {
                if let Some(mut guard) = visit.shell()
                    && let Ok(shell) = &mut *guard
                    && let Err(error) =
                        self.put(visit, shell, &rollout, visit.changed().filter(is_now))
                {
                    *guard = Err(error);
                }
            });
        }
    }

    fn put<'f>(
        &self,
        visit: &Visit<'_>,
        shell: &mut Shell,
        rollout: &str,
        files: impl Iterator<Item = &'f NodeFile<'f>>,
    ) -> io::Result<()> {
        let mut paths = HashSet::new();
        let files = Vec::from_iter(files.filter(|file| paths.insert(&file.present.path)));
        let member = visit.node.member;
        let mut user = member.and_then(|member| member.user.clone());
        if user.is_none()
            && visit.root.is_none()
            && files.iter().any(|file| file.present.bytes.is_none())
        {
            let unit = match member
                .map(|member| self.cx.spec.services_of(member))
                .as_deref()
            {
                Some(
                    [
                        Service {
                            process: Process::Unit(unit),
                            ..
                        },
                        ..,
                    ],
                ) => unit.to_string(),
                _ => String::new(),
            };
            user = shell.call(&["user_of_etcd", &unit], PATIENCE)?.parse().ok();
        }
        let has_leaf_key = |file: &NodeFile<'_>| {
            file.payload
                .parts
                .iter()
                .any(|part| matches!(part, Content::Key(_)))
        };
        let other_key = visit
            .files
            .iter()
            .find(|file| has_leaf_key(file) && file.present.bytes.is_some());
        let batch = digest_of_all(&visit.files);

        let puts = files.iter().map(|file| {
            let stated = file.output.stated.as_ref().map(|stated| &stated.access);
            let path = &*file.present.path;
            Put {
                present: &file.present,
                bytes: &file.bytes,
                stamp: (!self.options.undo).then(|| FileStamp {
                    store: self.lineage.id.clone(),
                    commit: self.lineage.commit(),
                    node: visit.node.name.to_owned(),
                    new: digest(Some(&file.bytes)),
                    old: digest(file.present.bytes.as_ref()),
                    batch: batch.clone(),
                    rollout: rollout.to_owned(),
                }),
                mode: stated.and_then(|access| access.mode).unwrap_or(
                    if file.output.shape.is_secret() {
                        FileMode::PRIVATE
                    } else {
                        FileMode::PUBLIC
                    },
                ),
                owner: match (stated.and_then(|access| access.owner.clone()), &user) {
                    (Some(stated), _) => Owner::Named(stated),
                    _ if !has_leaf_key(file) => Owner::Installer,
                    (None, Some(user)) => Owner::Named(user.clone()),
                    (None, None) => Owner::AsOf(
                        other_key.map_or(&path[..=path.rfind('/').unwrap_or_default()], |other| {
                            &other.present.path
                        }),
                    ),
                },
            }
        });
        let root = visit
            .root
            .iter()
            .flat_map(|root| root.ancestors())
            .find(|root| root.is_dir());
        shell.put(
            root.and_then(Path::to_str).unwrap_or("/"),
            &Vec::from_iter(puts),
        )
    }

    pub(crate) fn describe(&self, plan: &mut Plan) {
        let mut restart = Vec::new();
        for visit in self.visits.iter().filter(|visit| visit.is_meant) {
            if let Some(Err(error)) = visit.shell().as_deref() {
                let place = visit
                    .root
                    .as_deref()
                    .map(shown)
                    .or(visit.node.ssh())
                    .unwrap_or_default();
                plan.has_failed = true;
                let job = if self.options.undo { "undo" } else { "install" };
                plan.note(
                    NoticeKind::NodeFailed,
                    format!(
                        "{} ({place}): {error}. Mend that and {job} again, which finishes the job",
                        visit.node.name
                    ),
                );
                continue;
            }
            for file in visit.changed() {
                plan.step(
                    Action::Write,
                    visit.target(file),
                    Vec::from_iter(file.change.clone()),
                );
            }
            if visit
                .changed()
                .any(|file| file.is_trust() && file.present.bytes.is_some() && file.changes_cas())
            {
                restart.push(visit.node.name.to_owned());
            }
        }
        if !self.unreachable.is_empty() {
            let text = format!(
                "the spec does not say how to reach {}, where no member runs. Copy those folders of the outputs' nodes/ yourself, or install on that machine with its `/` as the root",
                list_some(&self.unreachable)
            );
            plan.note(NoticeKind::NotInstalled, text)
                .suggest(Remedy::NameRoot);
        }
        if !restart.is_empty() {
            let text = format!(
                "CAs load only at a start, so restart etcd and its clients on these, one at a time: {}",
                list_some(&restart)
            );
            plan.next.push(Advice::new(text, None));
        }
        plan.restart = restart;
    }

    /// The leaves that the nodes have, once the changes are made.
    pub(crate) fn deliveries(&self) -> Deliveries {
        let (mut deliveries, current) = (Deliveries::new(), trust_digests(self.cx, self.state));
        // An empty folder stands in for no node that is running. It is packed up or looked at.
        let is_node = |visit: &&Visit<'_>| visit.root.is_none() || !self.lacks_its_files(visit);
        let visits = self
            .visits
            .iter()
            .filter(|visit| visit.is_meant && visit.is_up());
        for visit in visits.filter(is_node) {
            let name = visit.node.name;
            let changes_trust = visit.changed().any(|file| file.output.leaf().is_none());
            for file in &visit.files {
                let Some(leaf) = file.output.leaf().map(|leaf| &self.cx.wanted[leaf]) else {
                    continue;
                };
                // A keystore is not opened, and holds the store's leaf unless it was put back.
                let stored = self
                    .state
                    .leaf(leaf.id.as_str())
                    .filter(|_| !self.options.undo)
                    .map(|leaf| leaf.certificate());
                let trust = match (self.options.undo, changes_trust) {
                    (false, _) => Some(current[leaf.keyset.0]),
                    (true, false) => self
                        .state
                        .delivered(&leaf.id, name)
                        .and_then(|before| before.trust),
                    (true, true) => None,
                };
                if let Some(certificate) = file.after().certificates.first().or(stored) {
                    deliveries
                        .entry(leaf.id.clone())
                        .or_default()
                        .insert(name.to_owned(), Delivered::new(certificate, trust));
                }
            }
        }
        deliveries
    }
}

impl Drop for NodeChanges<'_> {
    /// Each connection takes a moment to end.
    fn drop(&mut self) {
        side_by_side(&self.visits, |visit| {
            visit
                .shell()
                .map(|mut shell| *shell = Err(io::ErrorKind::NotConnected.into()))
        });
    }
}

impl<'a> Visit<'a> {
    fn shell(&self) -> Option<MutexGuard<'_, io::Result<Shell>>> {
        Some(
            self.shell
                .as_ref()?
                .lock()
                .unwrap_or_else(PoisonError::into_inner),
        )
    }

    fn is_up(&self) -> bool {
        self.shell().is_some_and(|shell| shell.is_ok())
    }

    fn changed(&self) -> impl Iterator<Item = &NodeFile<'a>> {
        self.files.iter().filter(|file| file.change.is_some())
    }

    fn target(&self, file: &NodeFile<'_>) -> Target {
        Target::NodeFile {
            node: self.node.name.to_owned(),
            path: file.path.clone(),
        }
    }
}

impl NodeFile<'_> {
    /// Trust goes before leaves, and each key right before its certificate.
    fn place_in_order(&self) -> impl Ord + use<> {
        let folder = Path::new(&self.path).parent().map(Path::to_owned);
        match self.payload.parts.first() {
            Some(&Content::Key(leaf)) => (Some(leaf), folder, false),
            Some(&Content::Chain(leaf)) => (Some(leaf), folder, true),
            _ => (None, folder, !self.is_trust()),
        }
    }

    fn is_trust(&self) -> bool {
        self.payload
            .parts
            .iter()
            .any(|part| part.bundle_of().is_some())
    }

    fn after(&self) -> &Parsed {
        if self.change.is_some() {
            &self.wanted
        } else {
            &self.parsed
        }
    }

    fn drops_revocation(&self) -> bool {
        let [old, new] = [&self.parsed, self.after()]
            .map(|file| HashSet::<_>::from_iter(file.crl.iter().flat_map(|crl| crl.serials())));
        !old.is_subset(&new)
    }

    /// Whether it will trust other CAs, or hold a leaf of another.
    fn changes_cas(&self) -> bool {
        let [old, new] = [&self.parsed, self.after()].map(|file| {
            let certificates = file.certificates.iter();
            HashSet::<_>::from_iter(certificates.map(|each| {
                if self.is_trust() {
                    Some(each.der())
                } else {
                    each.authority_key_id()
                }
            }))
        });
        // A truststore is not opened, so any change may be one of its CAs.
        old != new || (self.is_trust() && self.change.is_some() && self.wanted.container.is_some())
    }
}

/// Stands in a stamp for the digest of a file that was not there.
const NOTHING: &str = "-";

fn digest(bytes: Option<&Wiped>) -> String {
    bytes.map_or(NOTHING.to_owned(), |bytes| {
        Fingerprint::of(bytes).to_string()
    })
}

fn digest_of_all<'f>(files: impl IntoIterator<Item = &'f NodeFile<'f>>) -> String {
    let digests = String::from_iter(files.into_iter().map(|file| digest(Some(&file.bytes))));
    format!("{:.16}", Fingerprint::of(digests.as_bytes()).to_string())
}

fn under(root: &Path, path: &str) -> io::Result<PathBuf> {
    within_root(root, Path::new(path), |link| link.read_link().ok())
}
