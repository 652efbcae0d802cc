use time::OffsetDateTime;

use super::session::{Access, Permits};
use super::{Project, ProjectError};
use crate::plan::{Choices, Plan};

/// What [`Project::apply`] does beyond following the spec. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct ApplyOptions {
    renew: Vec<String>,
    renew_all: bool,
    rekey: bool,
    new_cas: Vec<String>,
    drop_unlisted: bool,
    overwrite: bool,
    locked: bool,
}

impl ApplyOptions {
    /// Reissues this leaf, due or not. A client may be named without `clients/`.
    #[must_use]
    pub fn renew(mut self, leaf: &str) -> Self {
        self.renew.push(leaf.to_owned());
        self
    }

    /// Reissues every leaf.
    #[must_use]
    pub fn renew_all(mut self, yes: bool) -> Self {
        self.renew_all = yes;
        self
    }

    /// Gives the leaves named for renewal new keys.
    #[must_use]
    pub fn rekey(mut self, yes: bool) -> Self {
        self.rekey = yes;
        self
    }

    /// Starts a keyset over with a CA that nothing trusts yet. This is no rotation: whatever runs
    /// on the old CA is cut off. The old CAs stay in the store, distrusted.
    #[must_use]
    pub fn new_ca(mut self, keyset: &str) -> Self {
        self.new_cas.push(keyset.to_owned());
        self
    }

    /// Reissues imported leaves without the hosts and subjects that the spec lacks.
    #[must_use]
    pub fn drop_unlisted(mut self, yes: bool) -> Self {
        self.drop_unlisted = yes;
        self
    }

    /// Replaces outputs that hold someone else's work, after saving them in the store.
    #[must_use]
    pub fn overwrite(mut self, yes: bool) -> Self {
        self.overwrite = yes;
        self
    }

    /// Makes no CA and leaves `pki.lock` as it is, as a pipeline should.
    #[must_use]
    pub fn locked(mut self, yes: bool) -> Self {
        self.locked = yes;
        self
    }
}

impl Project {
    /// What [`apply`](Self::apply) would do at `now`, or how it would fail. Writes nothing.
    pub fn plan(&self, options: &ApplyOptions, now: OffsetDateTime) -> Result<Plan, ProjectError> {
        self.reconcile(Access::Preview, options, now)
    }

    /// Brings the store, `pki.lock` and the outputs into line with the spec.
    pub fn apply(&self, options: &ApplyOptions, now: OffsetDateTime) -> Result<Plan, ProjectError> {
        self.reconcile(Access::Write, options, now)
    }

    fn reconcile(
        &self,
        access: Access,
        options: &ApplyOptions,
        now: OffsetDateTime,
    ) -> Result<Plan, ProjectError> {
        let mut choices = Choices {
            renew: options
                .renew
                .iter()
                .map(|id| self.find_leaf(id))
                .collect::<Result<_, _>>()?,
            new_cas: options
                .new_cas
                .iter()
                .map(|name| self.find_keyset(name))
                .collect::<Result<_, _>>()?,
            rekey: options.rekey,
            drop_unlisted: options.drop_unlisted,
            ..Choices::default()
        };
        if options.renew_all {
            choices.renew.extend(self.wanted.leaf_refs());
        }
        let permits = Permits {
            create_cas: !options.locked,
            overwrite: options.overwrite,
            leave_lock: options.locked,
        };
        self.visit(access, |session| {
            session.check(&choices.new_cas)?;
            if options.locked {
                session.check_state_is_kept()?;
            }
            session.commit(&choices, permits, Plan::default(), now)
        })
    }
}
