//! Moving a PKI to another store.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use time::OffsetDateTime;

use super::project::{Project, are_nested, real_path};
use super::run::Run;
use super::{Delivery, Engine};
use crate::error::{ErrorKind, ProjectError, Remedy, shown};
use crate::notice::{Advice, NoticeKind};
use crate::ops::{self, Action, Context, Plan, Reason, Target};
use crate::spec::StoreAddress;
use crate::state::State;
use crate::store::{
    Access, Copier, FolderStore, Interrupted, RemoteStore, Store, UnusedCopy, unfit_destination,
};
use crate::text::printable;

/// Stands for a store that only the program which made it can reach, such as one in memory.
const NO_ADDRESS: &str = "";

impl Engine {
    /// Copies the store to `to` byte for byte, checks the copy, and leaves the original.
    ///
    /// Nothing that `to` holds is replaced: a blob that differs is refused. A
    /// copy that was cut short is finished by the next call. An encrypted store needs no identity.
    /// The engine's own store must be able to [list](Store::list) its blobs.
    ///
    /// The copy may serve as a backup. Once it is changed, the original refuses further work; see
    /// [`migrated_from`](Self::migrated_from).
    pub fn migrate(&self, to: &dyn Store, now: OffsetDateTime) -> Result<Plan, ProjectError> {
        self.copy_to(to, now)
    }
}

impl Project {
    /// As [`Engine::migrate`], to a store written as in the spec. A folder is relative to the
    /// working directory. A store that is behind `pki.lock` is refused.
    pub fn migrate(&self, to: &str, now: OffsetDateTime) -> Result<Plan, ProjectError> {
        let store: Box<dyn Store> = match StoreAddress::of_new_store(to)
            .map_err(unfit_destination)?
        {
            StoreAddress::Folder(folder) => {
                // The spec reads a relative path from its own folder.
                let is_in_spec_folder = self.delivery.lock_file.parent() == Some(Path::new(""));
                let folder = if is_in_spec_folder {
                    folder
                } else {
                    real_path(&folder)
                };
                let own = self.store.location("");
                if are_nested(&folder, &own)
                    || are_nested(&folder, self.out())
                    || real_path(&self.delivery.lock_file).starts_with(real_path(&folder))
                {
                    return Err(unfit_destination(
                        "it must be apart from the present store and from `out`, and must not hold the spec",
                    ));
                }
                Box::new(FolderStore::new(folder))
            }
            address if address == self.spec.common.store => {
                return Err(unfit_destination("it is the present store"));
            }
            address => Box::new(RemoteStore::new(address, None)),
        };
        self.copy_to(&*store, now)
    }
}

impl<D: Delivery> Engine<D> {
    fn copy_to(&self, to: &dyn Store, now: OffsetDateTime) -> Result<Plan, ProjectError> {
        let run = Run::reading(now);
        let addresses = [&*self.store, to].map(|store| address_of(store).map(PathBuf::from));
        if let [Some(from), Some(to)] = &addresses
            && from != to
            && (from.starts_with(to) || to.starts_with(from))
        {
            return Err(unfit_destination("it must be apart from the present store"));
        }
        let address = address_of(&*self.store).unwrap_or_else(|| NO_ADDRESS.to_owned());
        let copier = RefCell::new(Copier::new(&*self.store, to, address));
        self.locked(run, |cx| {
        let (transaction, ()) = self.load(cx, run, |state| ops::check_fit_to_copy(cx, &state))?;
        if !self.recipients.is_empty() && transaction.changes_encryption() {
            let message = format!("{} is not yet encrypted as the spec says, and neither would its copy be; apply the spec first", shown(&self.store.location("")));
return Err(ErrorKind::NotEncrypted.error(message).suggest([Remedy::Apply]).into());
        }
        // This run holds the lock of a store that is its own destination.
        if addresses[0] == addresses[1] && addresses[0].as_ref().is_some_and(|path| path.is_dir()) {
            return Err(unfit_destination("it is the present store").into());
        }
        let _lock = self.lock(to, Access::Write, cx.observer)?;
        copier.borrow_mut().attempt()
    })?;

        let mut plan = Plan::default();
        plan.is_applied = true;
        for blob in copier.borrow().written() {
            plan.step(Action::Write, Target::File(blob), vec![Reason::Missing]);
        }
        let [from, to] = [&*self.store, to].map(|store| store.location(""));
        let (from, to) = (from.display(), to.display());
        let advice = [
            format!(
                "the copy is checked; keep it as a backup, or make {to} the `store` in the spec"
            ),
            format!(
                "{from} works until the copy is first applied to, and keeps its keys until you delete it"
            ),
        ];
        plan.next.extend(advice.map(|text| Advice::new(text, None)));
        Ok(plan)
    }

    /// If the store is a copy that has not been written to, marks its originals as left behind. A
    /// preview only checks that they have not changed since.
    pub(crate) fn replace_originals(
        &self,
        cx: &Context<'_>,
        state: &State,
        plan: &mut Plan,
    ) -> Result<(), Interrupted> {
        let Some(copy) = UnusedCopy::read(&*self.store)? else {
            return Ok(());
        };
        let mut unreached = Vec::new();
        for address in copy.originals() {
            match self.replace_original(cx, state, &copy, address) {
                Ok(()) => {}
                Err(Interrupted::Failed(error)) if !matches!(error, ProjectError::Refused(_)) => {
                    let text = format!(
                        "this store is a copy of {address}, which could not be told that it is replaced ({error}). Delete it, or apply from a place that reaches both"
                    );
                    plan.note(NoticeKind::OriginalUnreached, text);
                    unreached.extend((!cx.overrides.this_store).then(|| address.clone()));
                }
                Err(interrupted) => return Err(interrupted),
            }
        }
        if cx.is_preview {
            return Ok(());
        }
        copy.keep_only(unreached)
    }

    fn replace_original(
        &self,
        cx: &Context<'_>,
        state: &State,
        copy: &UnusedCopy<'_>,
        address: &str,
    ) -> Result<(), Interrupted> {
        let given = self
            .original
            .clone()
            .filter(|store| address_of(&**store).as_deref().unwrap_or(NO_ADDRESS) == address);
        let original: Arc<dyn Store> = match (given, address.parse()) {
            (Some(store), _) => store,
            (None, Ok(StoreAddress::Folder(folder))) if folder.is_dir() => {
                Arc::new(FolderStore::new(folder))
            }
            (None, Ok(StoreAddress::Folder(_)) | Err(_)) => return Ok(()),
            (None, Ok(remote)) if cx.checkout.is_some() => Arc::new(RemoteStore::new(remote, None)),
            (None, Ok(_)) => {
                let cause = std::io::Error::other("the engine was not given it");
                return Err(ProjectError::read(address.as_ref(), cause).into());
            }
        };
        if copy.is(&*original)? {
            return Ok(());
        }
        let access = if cx.is_preview {
            Access::Read
        } else {
            Access::Write
        };
        let _lock = self.lock(&*original, access, cx.observer)?;
        let own_address = address_of(&*self.store).unwrap_or_else(|| "another store".to_owned());
        let Some((mut loaded, has_changed)) = copy.compare(state, &own_address, &*original)? else {
            return Ok(());
        };
        if has_changed && !cx.overrides.this_store {
            let message = format!(
                "{} is a copy of {}, which has changed since; go on with the original, and do there again whatever was done on the copy, such as a revocation. Only then delete the copy, or make it again",
                shown(&self.store.location("")),
                printable(address)
            );
            return Err(ErrorKind::CopyBehind
                .error(message)
                .suggest([Remedy::UseThisStore])
                .into());
        } else if cx.is_preview {
            return Ok(());
        }
        loaded.state.records_mut().moved_to = Some(own_address);
        loaded.transaction.write_state(&mut loaded.state)
    }
}

/// What leads to the store from any working directory, as `store` in a spec would.
fn address_of(store: &dyn Store) -> Option<String> {
    let location = store.location("");
    match location.to_str()?.parse().ok()? {
        StoreAddress::Folder(_) if store.location("x") == location.join("x") => {
            real_path(&location).into_os_string().into_string().ok()
        }
        StoreAddress::Folder(_) => None,
        remote => Some(remote.to_string()),
    }
}
