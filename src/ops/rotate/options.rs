use crate::keyset::Phase;
use crate::layout::Port;
use crate::ops::evidence::ProbeReport;
use crate::tls::Probe;
use crate::value::{Lifetime, Party};
use crate::x509::{Certificate, PrivateKey};

/// One step of a CA rotation, for [`Engine::rotate`](crate::Engine::rotate).
///
/// ```
/// use etcd_pki::{Party, Rotation};
///
/// let step = Rotation::promote().confirm(Party::Clients).skip_member("c");
/// ```
#[derive(Debug)]
pub struct Rotation<Extent = OneStep> {
    pub(crate) extent: Extent,
    pub(super) keysets: Vec<String>,
    pub(super) rekey: bool,
    pub(crate) cross_sign: bool,
    pub(super) confirmed: Vec<Party>,
    pub(super) skipped: Vec<String>,
    pub(crate) probe: Probe,
    pub(crate) dry_run: bool,
}

/// The part of a [`Rotation`] that only a single step has.
#[derive(Debug)]
pub struct OneStep {
    pub(super) kind: StepKind,
    pub(super) force: bool,
    /// Whether a rotation run takes this step, and so will restart the members after it.
    pub(super) is_driven: bool,
    pub(super) evidence: Option<(ProbeReport, Lifetime)>,
}

#[derive(Debug)]
pub(super) enum StepKind {
    Stage,
    /// Without a key, the keyset's signer must have it.
    StageExisting(Certificate, Option<PrivateKey>),
    Promote,
    Retire,
    Renew,
    RenewWith(Certificate),
    Rollback(Phase),
}

impl StepKind {
    pub(super) fn is_renewal(&self) -> bool {
        matches!(self, Self::Renew | Self::RenewWith(_))
    }
}

impl Rotation {
    /// Adds a new CA to the trust bundles.
    pub fn stage() -> Self {
        Self::step(StepKind::Stage)
    }

    /// Adds your own CA to the trust bundle of one keyset.
    pub fn stage_existing(certificate: Certificate, key: PrivateKey) -> Self {
        Self::step(StepKind::StageExisting(certificate, Some(key)))
    }

    /// Like [`stage_existing`](Self::stage_existing), for a CA whose key is on the keyset's token,
    /// or with its [`KeyProvider`](crate::KeyProvider).
    pub fn stage_with_signer(certificate: Certificate) -> Self {
        Self::step(StepKind::StageExisting(certificate, None))
    }

    /// Makes the staged CA sign, and reissues the leaves. Every member must have loaded it.
    pub fn promote() -> Self {
        Self::step(StepKind::Promote)
    }

    /// Distrusts the old CA. No member may still serve one of its leaves.
    pub fn retire() -> Self {
        Self::step(StepKind::Retire)
    }

    /// Ends a [cross-signed](Self::cross_sign) rotation: only the new CA stays trusted. It is
    /// [`retire`](Self::retire) under the same guards, and each member then restarts once.
    pub fn finish() -> Self {
        Self::retire()
    }

    /// Signs the primary again on its own key and subject, and reissues the leaves on theirs.
    ///
    /// It needs no running member and works on a CA that has expired. Every leaf of the CA stays
    /// valid. Both certificates are trusted until [`retire`](Self::retire), whose guards check that
    /// each member has loaded the new one.
    pub fn renew() -> Self {
        Self::step(StepKind::Renew)
    }

    /// Like [`renew`](Self::renew) for one keyset, with a certificate that the CA's issuer has
    /// signed again.
    pub fn renew_with(certificate: Certificate) -> Self {
        Self::step(StepKind::RenewWith(certificate))
    }

    /// Goes back to an earlier phase, under the same guards.
    pub fn rollback(to: Phase) -> Self {
        Self::step(StepKind::Rollback(to))
    }

    /// Has the guards rest on a probe made elsewhere, at most `max_age` ago, and dial nothing.
    #[must_use]
    pub fn evidence(mut self, report: ProbeReport, max_age: Lifetime) -> Self {
        self.extent.evidence = Some((report, max_age));
        self
    }

    /// Takes the step though guards fail. The plan's notices say which did.
    #[must_use]
    pub fn force(mut self, yes: bool) -> Self {
        self.extent.force = yes;
        self
    }

    pub(super) fn is_cross_signing(&self) -> bool {
        self.cross_sign
            && matches!(
                self.extent.kind,
                StepKind::Stage | StepKind::StageExisting(..)
            )
    }

    fn step(kind: StepKind) -> Self {
        Self::of(OneStep {
            kind,
            force: false,
            is_driven: false,
            evidence: None,
        })
    }
}

/// The options that a single step and a [whole run](crate::RotationRun) share.
impl<Extent> Rotation<Extent> {
    pub(super) fn of(extent: Extent) -> Self {
        Self {
            extent,
            keysets: Vec::new(),
            rekey: false,
            cross_sign: false,
            confirmed: Vec::new(),
            skipped: Vec::new(),
            probe: Probe::new(),
            dry_run: false,
        }
    }

    pub(crate) fn skips(&self, port: &Port) -> bool {
        port.belongs_to_any(&self.skipped)
    }

    /// Rotates this keyset. If none is named, all of the spec's are rotated.
    #[must_use]
    pub fn keyset(mut self, name: &str) -> Self {
        self.keysets.push(name.to_owned());
        self
    }

    /// Vouches that `party` is ready for the step or, in a run, that each deployment brings it up
    /// to date too. No other guard is skipped.
    #[must_use]
    pub fn confirm(mut self, party: Party) -> Self {
        self.confirmed.push(party);
        self
    }

    /// Waives the guards for one member, such as one that is dead. The others are still checked.
    /// A run does not restart it, and is refused unless the others keep a quorum while one restarts.
    #[must_use]
    pub fn skip_member(mut self, name: &str) -> Self {
        if !self.skipped.iter().any(|skipped| skipped == name) {
            self.skipped.push(name.to_owned());
        }
        self
    }

    /// Takes the short rotation, which starts with a [`stage`](Rotation::stage). The old CA signs the
    /// new one, and the leaves move to that at once and carry the cross-certificate, so nobody restarts
    /// until [`finish`](Rotation::finish). A CA that is staged already is cross-signed as it is.
    #[must_use]
    pub fn cross_sign(mut self, yes: bool) -> Self {
        self.cross_sign = yes;
        self
    }

    /// Has a [`promote`](Rotation::promote) or a cross-signed stage give every leaf a new key too, as a
    /// leak calls for.
    #[must_use]
    pub fn rekey(mut self, yes: bool) -> Self {
        self.rekey = yes;
        self
    }

    /// Sets how the members are probed.
    #[must_use]
    pub fn probe(mut self, probe: Probe) -> Self {
        self.probe = probe;
        self
    }

    /// Only shows what would be done. Nothing is written, deployed or restarted.
    #[must_use]
    pub fn dry_run(mut self, yes: bool) -> Self {
        self.dry_run = yes;
        self
    }
}
