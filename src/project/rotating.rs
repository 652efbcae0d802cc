//! A whole rotation on an engine and on a project.

use std::io;
use std::path::Path;

use time::OffsetDateTime;

use super::engine::Engine;
use super::on_disk::Project;
use super::outcome::Outcome;
use crate::error::ProjectError;
use crate::ops::RotationRun;
use crate::plan::RunStep;

impl Engine {
    /// Drives a whole rotation on running members, and returns the steps that it took.
    ///
    /// After each step, `deploy` must hand out the outputs. `restart` must restart the member that
    /// the spec calls by that name. It is called for one member at a time, only while all others
    /// are healthy, and the run then waits until that member is back with the right CAs. The store
    /// is not locked during either, and both may be called again with nothing new to do.
    ///
    /// The run holds a lease in the store, so a second one is refused while it is at work. After a
    /// run was killed, the next waits ten seconds.
    ///
    /// The run stops at the first failure. Calling it again goes on from there, and restarts only
    /// the members that still need it. `now` is the time at which it begins.
    ///
    /// ```no_run
    /// # use etcd_pki::{Engine, Party, RotationRun, Secret};
    /// # fn put(_: &Secret) -> std::io::Result<()> { Ok(()) }
    /// # fn delete_pod(_: &str) -> std::io::Result<()> { Ok(()) }
    /// # fn example(engine: Engine) -> Result<(), etcd_pki::ProjectError> {
    /// engine.run_rotation(
    ///     &RotationRun::new().confirm(Party::Clients),
    ///     |outcome| outcome.secrets().iter().try_for_each(put),
    ///     |member| delete_pod(member),
    ///     time::OffsetDateTime::now_utc(),
    /// )?;
    /// # Ok(()) }
    /// ```
    pub fn run_rotation(
        &self,
        run: &RotationRun,
        mut deploy: impl FnMut(&Outcome) -> io::Result<()>,
        mut restart: impl FnMut(&str) -> io::Result<()>,
        now: OffsetDateTime,
    ) -> Result<Vec<RunStep>, ProjectError> {
        self.drive(run, &mut deploy, &mut restart, now)
    }
}

impl Project {
    /// As [`Engine::run_rotation`]. `deploy` is given the folder of the outputs.
    pub fn run_rotation(
        &self,
        run: &RotationRun,
        mut deploy: impl FnMut(&Path) -> io::Result<()>,
        mut restart: impl FnMut(&str) -> io::Result<()>,
        now: OffsetDateTime,
    ) -> Result<Vec<RunStep>, ProjectError> {
        self.drive(run, &mut |_| deploy(self.out()), &mut restart, now)
    }
}
