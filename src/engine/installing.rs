//! Putting the files on the nodes, and recording what was delivered.

use time::OffsetDateTime;

use super::run::Run;
use super::{Delivery, Engine, Outcome};
use crate::error::ProjectError;
use crate::notice::NoticeKind;
use crate::ops::{Action, InstallOptions, Plan, Reason, Target, checkout, deploy};
use crate::output::{NodeChanges, Nodes};
use crate::state::Deliveries;

impl<D: Delivery> Engine<D> {
    /// Puts each member's files on its node.
    ///
    /// They are made from the store as it is, and nothing is issued. A file that is replaced keeps
    /// its owner and rights, and the node keeps a copy of it. No node is changed if any has a file
    /// that is someone's work, newer than the store or another store's, or if members would refuse
    /// each other. If a node is down the others are served, and the error is
    /// [`Unfinished`](ProjectError::Unfinished).
    ///
    /// ```
    /// use etcd_pki::{ApplyOptions, Engine, InstallOptions, MemoryStore, Nodes, Spec};
    ///
    /// let now = etcd_pki::parse_time("2027-01-31")?;
    /// let spec = Spec::parse("{version: 1, layout: etcd, name: demo, members: [{name: a}]}")?;
    /// let engine = Engine::new(&spec, MemoryStore::new())?;
    /// engine.apply(&ApplyOptions::default(), now)?;
    ///
    /// // `Nodes::from_env()` goes over ssh.
    /// let folder = tempfile::tempdir()?;
    /// engine.install(&Nodes::under(folder.path()), &InstallOptions::default(), now)?;
    /// assert!(folder.path().join("a/etc/etcd/pki/peer.key").is_file());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn install(
        &self,
        nodes: &Nodes,
        options: &InstallOptions,
        now: OffsetDateTime,
    ) -> Result<Plan, ProjectError> {
        let plan = self.try_installing(nodes, options, now)?;
        Ok(Outcome { plan, pki: None }.finished()?.plan)
    }

    pub(super) fn try_installing(
        &self,
        nodes: &Nodes,
        options: &InstallOptions,
        now: OffsetDateTime,
    ) -> Result<Plan, ProjectError> {
        options.check()?;
        let run = Run {
            needs_keys: true,
            ..Run::reading(now)
        };
        loop {
            let done = self.locked(run, |cx| {
                let (transaction, mut state) = self.load(cx, run, Ok)?;
                let mut plan = deploy::begin(cx, &state)?;
                if state.lineage().is_none() && !options.dry_run {
                    return Ok(None);
                }
                let lineage = checkout::lineage_mut(cx, &mut state)?.clone();
                self.replace_originals(cx, &state, &mut Plan::default())?;
                let changes = NodeChanges::find(cx, &state, &lineage, nodes, options);
                // What seems newer than the store may come from a run that committed meanwhile.
                transaction.check_is_current()?;
                let changes = changes?;
                if changes.has_any() {
                    deploy::check_spec(cx, &state, &plan)?;
                }
                if !options.dry_run {
                    changes.make();
                }
                changes.describe(&mut plan);
                plan.is_applied = !options.dry_run;
                let news = Some(changes.deliveries())
                    .filter(|seen| !options.dry_run && !state.knows_of(seen));
                Ok(Some((plan, news)))
            })?;
            match done {
                Some((mut plan, news)) => {
                    self.try_recording(news, &mut plan, now);
                    return Ok(plan);
                }
                // A store of an earlier format gets the id with which the files are stamped.
                None => self.record(&Deliveries::new(), &mut Plan::default(), now)?,
            }
        }
    }

    /// Records that every leaf has reached its holders in some other way than by
    /// [installing](Self::install) or deploying, so that the [status](Self::status) stops asking for that.
    pub fn mark_delivered(&self, now: OffsetDateTime) -> Result<Plan, ProjectError> {
        let (deliveries, mut plan) = self.read(now, |cx, state| {
            let mut plan = Plan::default();
            cx.check_store(&state)?;
            let mut deliveries = deploy::delivered(cx, &state, deploy::tracked_places(cx, &state));
            deliveries
                .retain(|leaf, places| !state.knows_of(&[(leaf.clone(), places.clone())].into()));
            for leaf in deliveries.keys() {
                plan.step(
                    Action::MarkDelivered,
                    Target::Leaf(leaf.clone()),
                    vec![Reason::Requested],
                );
            }
            Ok((deliveries, plan))
        })?;
        if !deliveries.is_empty() {
            self.record(&deliveries, &mut plan, now)?;
        }
        plan.is_applied = true;
        Ok(plan)
    }

    /// Whoever delivers may have no right to write to the store, and the delivery stands without that.
    pub(super) fn try_recording(
        &self,
        news: Option<Deliveries>,
        plan: &mut Plan,
        now: OffsetDateTime,
    ) {
        if let Some(Err(error)) = news.map(|news| self.record(&news, plan, now)) {
            plan.note(
                NoticeKind::NotRecorded,
                format!("the status will not show this delivery: {error}"),
            );
        }
    }

    fn record(
        &self,
        deliveries: &Deliveries,
        plan: &mut Plan,
        now: OffsetDateTime,
    ) -> Result<(), ProjectError> {
        let run = Run::without_outputs(now);
        let notices = self.locked(run, |cx| {
            let (mut transaction, mut state) = self.load(cx, run, Ok)?;
            let mut plan = Plan::default();
            checkout::lineage_mut(cx, &mut state)?;
            state.record_deliveries(deliveries.clone());
            if !state.is_as_stored() {
                self.replace_originals(cx, &state, &mut plan)?;
                transaction.write_state(&mut state)?;
            }
            Ok(plan.notices)
        })?;
        plan.notices.extend(notices);
        Ok(())
    }
}
