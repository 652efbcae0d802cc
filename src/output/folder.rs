//! Compares `out` with what it should hold, and makes it so without losing anyone's work.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use time::OffsetDateTime;

use super::render::{Expected, Renderer};
use crate::error::{ErrorKind, ProjectError, Remedy, lines};
use crate::notice::NoticeKind;
use crate::ops::{Action, Changed, Context, OutputScope, Plan, Progress, Reason, Target};
use crate::spec::{Content, FileAccess, Shape, Wanted, WantedOutput};
use crate::state::{State, WrittenOutputs};
use crate::store::disk::{self, Contents, NewFile};
use crate::store::{Ownership, Readers};
use crate::text::{Wiped, list_some};
use crate::x509::Fingerprint;

/// With more outputs than this, each is made again as it is written. That takes a tenth longer, and
/// saves a quarter of the memory.
const KEPT_IN_MEMORY: usize = 8192;

/// The differences between `out` and what it should hold.
pub(crate) struct FolderChanges<'a> {
    out: &'a Path,
    changes: Vec<Change<'a>>,
}

struct Change<'a> {
    relative: Cow<'a, str>,
    /// `None` for a file that no output has any more.
    shape: Option<&'a Shape>,
    path: PathBuf,
    expected: Expected,
    readers: Readers,
    ownership: Ownership,
    reason: Reason,
    /// The digest of the present content, if that is to change.
    present: Option<Fingerprint>,
    /// The present content, if it is not ours.
    foreign: Option<Wiped>,
}

/// One output that the run looks at.
struct Compared<'a> {
    output: &'a WantedOutput,
    should_exist: bool,
    digest: Option<Fingerprint>,
    /// When the last leaf in it ends.
    end: Option<OffsetDateTime>,
    change: Option<Change<'a>>,
}

impl<'a> FolderChanges<'a> {
    /// Finds the changes within the operation's scope, and records in its state that they are
    /// about to be made.
    pub(crate) fn find(
        out: &'a Path,
        wanted: &'a Wanted,
        changed: &mut Changed,
    ) -> Result<Self, ProjectError> {
        let finder = Finder {
            out,
            exists: out.exists(),
            renderer: Renderer::new(wanted, &changed.state),
            changed,
        };
        let compared = wanted
            .outputs
            .par_iter()
            .filter(|output| finder.is_in_scope(output));
        let mut compared: Vec<Compared<'_>> = compared
            .map(|output| finder.compare_output(output))
            .collect::<Result<_, _>>()?;

        let mut changes = Vec::new();
        if let OutputScope::All { overwrite } = changed.scope {
            let stale = finder.stale(&compared)?;
            changes.extend(
                compared
                    .iter_mut()
                    .filter_map(|each| each.change.take())
                    .chain(stale),
            );
            let edited = changes.iter().filter(|change| change.foreign.is_some());
            let paths: Vec<PathBuf> = edited.map(|change| change.path.clone()).collect();
            if !paths.is_empty() && !overwrite {
                let message = format!(
                    "these outputs hold something that etcd-pki did not write from this store:{}\n\
                     If the store is lost, restore it. Otherwise move them away, or have them saved in the store and replaced",
                    lines(paths.iter().map(|path| path.display()))
                );
                return Err(ErrorKind::Edited
                    .error(message)
                    .suggest([Remedy::Overwrite]));
            }
            changed.state.outputs_mut().start_over();
            if !changes.is_empty() {
                // What is there now must still be known as ours if this run fails to replace it.
                let present = changes.iter().filter_map(|change| change.present);
                changed.state.forget_expired_outputs(&present.collect());
            }
        } else {
            leave_edited(&mut compared, &mut changed.plan);
            changes.extend(compared.iter_mut().filter_map(|each| each.change.take()));
        }

        for each in compared.iter().filter(|each| each.should_exist) {
            changed
                .state
                .outputs_mut()
                .add(&each.output.path, each.digest, each.end);
        }
        Ok(Self { out, changes })
    }

    /// The files that hold someone else's work: the path below `out`, and the content.
    pub(crate) fn foreign(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.changes
            .iter()
            .filter_map(|change| Some((&*change.relative, &change.foreign.as_ref()?[..])))
    }

    /// Where the output with this path goes, if it is written.
    pub(crate) fn written(&self, relative: &str) -> Option<&Path> {
        let change = self.writes().find(|change| change.relative == relative)?;
        Some(&change.path)
    }

    /// Whether a file that may be deployed is replaced.
    pub(crate) fn replaces_any(&self) -> bool {
        self.writes().any(|change| change.reason != Reason::Missing)
    }

    fn writes(&self) -> impl Iterator<Item = &Change<'a>> {
        self.changes
            .iter()
            .filter(|change| !matches!(change.expected, Expected::Nothing))
    }

    pub(crate) fn describe(&self, plan: &mut Plan) {
        for change in &self.changes {
            let action = match change.expected {
                Expected::Nothing => Action::Delete,
                Expected::Bytes(_) | Expected::Unknown => Action::Write,
            };
            plan.step(
                action,
                Target::File(change.path.clone()),
                vec![change.reason.clone()],
            );
        }
    }

    /// `state` is the one in which the changes were found.
    pub(crate) fn make(&self, cx: &Context<'_>, state: &State) -> Result<(), ProjectError> {
        disk::ignore_in_git(self.out)
            .map_err(|error| ProjectError::write(&self.out.join(".gitignore"), error))?;
        let renderer = Renderer::new(cx.wanted, state);
        let files = Vec::from_iter(self.writes().map(|change| NewFile {
            path: &change.path,
            bytes: (change, &renderer),
            readers: change.readers,
            ownership: change.ownership,
        }));
        let (done, total) = (AtomicUsize::new(0), files.len());
        disk::replace_all(&files, &|| {
            let done = done.fetch_add(1, Ordering::Relaxed) + 1;
            (cx.observer)(Progress::Writing { done, total });
        })?;

        for change in self
            .changes
            .iter()
            .filter(|change| matches!(change.expected, Expected::Nothing))
        {
            disk::delete(&change.path, self.out)?;
        }
        Ok(())
    }
}

impl Contents for (&Change<'_>, &Renderer<'_>) {
    fn write_to(&self, file: &mut File) -> io::Result<()> {
        let (change, renderer) = self;
        if let Expected::Bytes(bytes) = &change.expected {
            return file.write_all(bytes);
        }
        let made = change
            .shape
            .and_then(|shape| renderer.render(shape).transpose());
        file.write_all(
            &made
                .ok_or(io::ErrorKind::InvalidData)?
                .map_err(io::Error::other)?,
        )
    }
}

/// Drops the outputs that hold someone else's work, and says so. The other half of such a leaf's
/// pair stays too, since a new key beside an old certificate is of no use.
fn leave_edited(compared: &mut Vec<Compared<'_>>, plan: &mut Plan) {
    let is_edited = |each: &Compared<'_>| {
        each.change
            .as_ref()
            .is_some_and(|change| change.foreign.is_some())
    };
    let edited: Vec<Compared<'_>> = compared.extract_if(.., |each| is_edited(each)).collect();
    if edited.is_empty() {
        return;
    }

    let pair_of = |each: &Compared<'_>| match each.output.shape.contents()[..] {
        [Content::Chain(leaf) | Content::Key(leaf)] => Some((
            leaf,
            Path::new(&each.output.path).parent().map(Path::to_owned),
        )),
        _ => None,
    };
    let pairs: HashSet<_> = edited.iter().filter_map(pair_of).collect();
    compared.retain(|each| pair_of(each).is_none_or(|pair| !pairs.contains(&pair)));

    let mut contents = edited.iter().flat_map(|each| each.output.shape.contents());
    plan.has_failed |= contents.any(|content| matches!(content, Content::Crl(_)));
    let paths = edited
        .iter()
        .filter_map(|each| Some(each.change.as_ref()?.path.display()));
    let text = format!(
        "not brought up to date, because someone else's work is there: {}. Move that away and apply the spec, or have it saved in the store and replaced",
        list_some(&Vec::from_iter(paths))
    );
    plan.note(NoticeKind::LeftEdited, text)
        .suggest(Remedy::Overwrite);
}

struct Finder<'a> {
    out: &'a Path,
    exists: bool,
    renderer: Renderer<'a>,
    changed: &'a Changed,
}

impl Finder<'_> {
    fn written(&self) -> &WrittenOutputs {
        self.changed.state.outputs()
    }

    fn is_in_scope(&self, output: &WantedOutput) -> bool {
        match &self.changed.scope {
            OutputScope::None => false,
            OutputScope::All { .. } => true,
            OutputScope::Holding(contents) => {
                // Once there are outputs, a path that is new comes from a change of the spec.
                let is_known = self.written().is_current(&output.path);
                let holds_one = output
                    .shape
                    .contents()
                    .iter()
                    .any(|content| contents.contains(content));
                let is_crl = matches!(output.shape.contents()[..], [Content::Crl(_)]);
                (holds_one && (is_known || is_crl || self.written().is_empty()))
                    || (is_known && !self.exists)
            }
        }
    }

    fn compare_output<'w>(&self, output: &'w WantedOutput) -> Result<Compared<'w>, ProjectError> {
        let expected = self
            .renderer
            .expected(&output.shape, &self.changed.pending)?;
        let should_exist = !matches!(expected, Expected::Nothing);
        let digest = match &expected {
            Expected::Bytes(bytes) => Some(Fingerprint::of(bytes)),
            Expected::Unknown | Expected::Nothing => None,
        };
        let readers = if output.shape.is_secret() {
            Readers::Group
        } else {
            Readers::Anyone
        };
        let ownership = match &output.stated {
            Some(stated) => self.check_stated(&output.path, &stated.access)?,
            None => Ownership::default(),
        };
        let change = if should_exist || self.written().is_current(&output.path) {
            let change = self.compare(output.path.as_str().into(), expected, readers, ownership)?;
            let is_kept = !should_exist || self.renderer.wanted.outputs.len() <= KEPT_IN_MEMORY;
            change.map(|change| Change {
                shape: Some(&output.shape),
                expected: if is_kept {
                    change.expected
                } else {
                    Expected::Unknown
                },
                ..change
            })
        } else {
            None
        };
        Ok(Compared {
            output,
            should_exist,
            digest,
            end: self.end_of(output),
            change,
        })
    }

    fn end_of(&self, output: &WantedOutput) -> Option<OffsetDateTime> {
        let parts = output.shape.payloads().flat_map(|(_, each)| &each.parts);
        let leaves = parts.filter_map(|part| match *part {
            Content::Chain(leaf) | Content::Key(leaf) => {
                let id = &self.renderer.wanted[leaf].id;
                self.changed.state.leaf(id.as_str())
            }
            _ => None,
        });
        leaves.map(|leaf| leaf.certificate().not_after()).max()
    }

    /// Looks a stated owner up, and refuses a path that a link leads out of `out`.
    fn check_stated(&self, relative: &str, access: &FileAccess) -> Result<Ownership, ProjectError> {
        let path = self.out.join(relative);
        let mut folders = path
            .ancestors()
            .skip(1)
            .take_while(|folder| *folder != self.out);
        let stays_inside = |link: &Path| match (link.canonicalize(), self.out.canonicalize()) {
            (Ok(target), Ok(out)) => target.starts_with(out),
            _ => false,
        };
        if let Some(link) = folders.find(|folder| folder.is_symlink() && !stays_inside(folder)) {
            let reason = format!("{link:?} is a link that leads out of `out` (remove the link)");
            return Err(ProjectError::write(&path, io::Error::other(reason)));
        }
        Ownership::look_up(access.owner.as_ref(), access.mode)
            .map_err(|error| ProjectError::write(&path, error))
    }

    /// Our files at the paths that no output has any more.
    fn stale(&self, compared: &[Compared<'_>]) -> Result<Vec<Change<'static>>, ProjectError> {
        let handled = compared
            .iter()
            .filter(|each| each.should_exist || each.change.is_some());
        let handled: HashSet<&str> = handled.map(|each| &*each.output.path).collect();
        let is_below_out = |path: &str| {
            Path::new(path)
                .components()
                .all(|part| matches!(part, Component::Normal(_)))
        };
        let mut changes = Vec::new();
        for path in self
            .written()
            .paths()
            .filter(|path| !handled.contains(path) && is_below_out(path))
        {
            let change = self.compare(
                path.to_owned().into(),
                Expected::Nothing,
                Readers::Anyone,
                Ownership::default(),
            )?;
            changes.extend(
                change.filter(|change| change.foreign.is_none() || self.written().is_current(path)),
            );
        }
        Ok(changes)
    }

    fn compare<'w>(
        &self,
        relative: Cow<'w, str>,
        expected: Expected,
        readers: Readers,
        ownership: Ownership,
    ) -> Result<Option<Change<'w>>, ProjectError> {
        let path = self.out.join(&*relative);
        let found = if self.exists {
            disk::read(&path)
        } else {
            Ok(None)
        };
        let found = found.map_err(|error| ProjectError::read(&path, error))?;
        let mut present = None;
        let mut is_ours = |bytes: &[u8]| {
            let digest = *present.insert(Fingerprint::of(bytes));
            bytes.is_empty() || self.written().has_written(digest)
        };
        let (reason, foreign) = match (found, &expected) {
            // A killed run may have left a key there, under the name of a draft.
            (None, Expected::Nothing) if disk::has_draft(&path, self.out) => {
                (Reason::NotInSpec, None)
            }
            (None, Expected::Nothing) => return Ok(None),
            (None, _) => (Reason::Missing, None),
            (Some((bytes, metadata)), Expected::Bytes(wanted)) if bytes == *wanted => {
                if !ownership.has_mode() && Readers::of(&metadata) > readers {
                    (Reason::Exposed, None)
                } else if !ownership.is_that_of(&metadata) {
                    (Reason::Outdated, None)
                } else {
                    return Ok(None);
                }
            }
            (Some((bytes, _)), _) if !is_ours(&bytes) => (Reason::Edited, Some(bytes)),
            (Some(_), Expected::Nothing) => (Reason::NotInSpec, None),
            (Some(_), _) => (Reason::Outdated, None),
        };
        Ok(Some(Change {
            relative,
            shape: None,
            path,
            expected,
            readers,
            ownership,
            reason,
            present,
            foreign,
        }))
    }
}
