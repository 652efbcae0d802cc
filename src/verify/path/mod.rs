//! The search for a chain from a leaf to a trusted CA.
//!
//! Go's own search gives the verdict. Only when that fails does a wider one run, which follows
//! links that Go would not, to find the chain that was meant and name what is wrong with it.

mod rules;

use std::cmp::Reverse;
use std::fmt;

use time::OffsetDateTime;

use super::leaf::{Place, Sourced};
use super::pair::Presented;
use super::trust::{Pool, Trust};
use crate::report::{Code, Finding, list};
use crate::value::show_date;
use crate::x509::go::structure::SignatureFault;
use crate::x509::{Certificate, Usage};
use rules::{bad_signature, weak_signature};

pub(crate) use rules::usage_faults;

/// How many candidate issuers Go tries for one leaf.
const GO_BUDGET: usize = 100;

/// How many the wider search tries, and how long a chain it follows.
const WIDE_BUDGET: usize = 400;
const WIDE_DEPTH: usize = 16;

/// Leaf first. It ends at a trusted certificate unless it is a dead end.
pub(super) type Chain<'a> = Vec<&'a Sourced>;

pub(super) struct Paths<'a> {
    presented: &'a Presented,
    trust: &'a Trust,
    now: OffsetDateTime,
    /// The chains that Go accepts for some usage, the longest-lived first.
    accepted: Vec<Chain<'a>>,
    go_gave_up: bool,
}

impl<'a> Paths<'a> {
    pub(super) fn find(presented: &'a Presented, trust: &'a Trust, now: OffsetDateTime) -> Self {
        let mut paths = Self {
            presented,
            trust,
            now,
            accepted: Vec::new(),
            go_gave_up: false,
        };
        let search = paths.search(Reach::Go);
        paths.go_gave_up = search.gave_up;
        paths.accepted = search.complete;
        paths
            .accepted
            .retain(|chain| rules::chain_faults(chain).is_empty());
        paths.accepted.sort_by_key(|chain| Reverse(expiry(chain)));
        paths
    }

    /// The chain that Go accepts for `usage`, leaving aside what is wrong with the leaf itself.
    pub(super) fn accepted(&self, usage: Usage) -> Option<&Chain<'a>> {
        self.accepted
            .iter()
            .find(|chain| usage_faults(chain, &[usage]).is_empty())
    }

    /// The chain that comes nearest to serving for `usages`, and why Go refuses it.
    pub(super) fn diagnose(&self, usages: &[Usage]) -> (Chain<'a>, Vec<Finding>) {
        let (chain, mut faults) = self.nearest(usages);
        // A clock that is behind the leaf's start is one cause, however many CAs it is behind too.
        let start = self.presented.leaf.certificate.not_before();
        if chain
            .iter()
            .all(|sourced| sourced.certificate.not_before() <= start)
        {
            faults.retain(|fault| fault.code() != Code::NotYetValid);
        }
        (chain, faults)
    }

    fn nearest(&self, usages: &[Usage]) -> (Chain<'a>, Vec<Finding>) {
        let search = self.search(Reach::Wide);
        let judged = search.complete.into_iter().map(|chain| {
            let mut faults = self.link_faults(&chain, true);
            faults.extend(rules::chain_faults(&chain));
            faults.extend(usage_faults(&chain, usages));
            (chain, faults)
        });
        match judged.min_by_key(|(chain, faults)| (faults.len(), Reverse(expiry(chain)))) {
            Some((chain, faults)) if !faults.is_empty() => (chain, faults),
            Some((chain, _)) => (chain, vec![self.too_many_issuers()]),
            None if self.go_gave_up => (vec![&self.presented.leaf], vec![self.too_many_issuers()]),
            None => {
                let mut faults = self.link_faults(&search.longest, false);
                faults.extend(self.explain_dead_end(&search.longest));
                (search.longest, faults)
            }
        }
    }

    fn link_faults(&self, chain: &[&Sourced], is_complete: bool) -> Vec<Finding> {
        let mut faults = Vec::new();
        if let [leaf] = chain
            && is_complete
        {
            let listed = self.trust.anchors.find(&leaf.certificate);
            faults.extend(listed.and_then(|sourced| sourced.hidden.clone()));
        }
        for (at, issuer) in chain.iter().enumerate().skip(1) {
            let is_anchor = is_complete && at + 1 == chain.len();
            let below = &chain[..at];
            faults.extend(rules::link_faults(below, issuer, is_anchor, self.now));
        }
        faults
    }

    fn too_many_issuers(&self) -> Finding {
        let message = format!(
            "Go tries at most {GO_BUDGET} candidate issuers, and none of those leads to a CA in {}",
            self.trust.name,
        );
        let fix = "remove the CAs of the same name that the chain does not need";
        self.presented
            .leaf
            .error(Code::TooManyIssuers, message, fix)
    }

    fn search(&self, reach: Reach) -> Search<'a> {
        let leaf = &self.presented.leaf;
        let mut search = Search {
            pools: [
                (&self.trust.anchors, true),
                (&self.presented.intermediates, false),
            ],
            now: self.now,
            reach,
            budget: if reach == Reach::Go {
                GO_BUDGET
            } else {
                WIDE_BUDGET
            },
            gave_up: false,
            has_sound_chain: false,
            complete: Vec::new(),
            longest: vec![leaf],
        };

        // A leaf that is itself trusted needs no issuer.
        let listed = self.trust.anchors.find(&leaf.certificate);
        let is_trusted = listed.is_some_and(|sourced| sourced.hidden.is_none());
        if is_trusted || (listed.is_some() && reach == Reach::Wide) {
            search.complete.push(vec![leaf]);
        }
        if !is_trusted {
            search.extend(&mut vec![leaf], &leaf.certificate);
        }
        search
    }
}

/// The earliest end date along a chain.
pub(super) fn expiry(chain: &[&Sourced]) -> Option<OffsetDateTime> {
    chain
        .iter()
        .map(|sourced| sourced.certificate.not_after())
        .min()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    /// Only the links that Go follows.
    Go,
    /// Every link that is not plainly another key's signature.
    Wide,
}

struct Search<'a> {
    /// Each with whether it is trusted, in the order that Go tries them.
    pools: [(&'a Pool, bool); 2],
    now: OffsetDateTime,
    reach: Reach,
    budget: usize,
    gave_up: bool,
    has_sound_chain: bool,
    complete: Vec<Chain<'a>>,
    longest: Chain<'a>,
}

impl<'a> Search<'a> {
    /// `child` is the last of `chain`.
    fn extend(&mut self, chain: &mut Chain<'a>, child: &Certificate) {
        if chain.len() > self.longest.len() {
            self.longest.clone_from(chain);
        }
        let mut signer = None;
        for (pool, is_anchor) in self.pools {
            let candidates: &mut dyn Iterator<Item = &'a Sourced> = match self.reach {
                Reach::Go => &mut pool.issuers(child),
                Reach::Wide if chain.len() >= WIDE_DEPTH && !is_anchor => continue,
                Reach::Wide => &mut pool.lookalikes(child),
            };
            for issuer in candidates {
                let Some(budget) = self.budget.checked_sub(1) else {
                    self.gave_up = true;
                    return;
                };
                self.budget = budget;

                // Go checks the signature against every CA of that name. Once the verdict is
                // certain, only another certificate for the signer's key can give a better chain.
                let key = issuer.certificate.public_key();
                if (signer.is_some_and(|signer| signer != key) && self.is_verdict_certain())
                    || is_repeat(chain, &issuer.certificate)
                    || !self.follows(chain, child, issuer, is_anchor)
                {
                    continue;
                }

                signer = Some(key);
                chain.push(issuer);
                if is_anchor {
                    self.complete.push(chain.clone())
                } else {
                    self.extend(chain, &issuer.certificate)
                }
                chain.pop();
            }
        }
    }

    /// Whether Go accepts one of the chains found so far, whatever the usage.
    fn is_verdict_certain(&mut self) -> bool {
        let is_sound = |chain: &Chain<'a>| {
            rules::chain_faults(chain).is_empty()
                && usage_faults(chain, &[Usage::ServerAuth, Usage::ClientAuth]).is_empty()
        };
        self.has_sound_chain = self.has_sound_chain
            || (self.reach == Reach::Go && self.complete.last().is_some_and(is_sound));
        self.has_sound_chain
    }

    fn follows(
        &self,
        chain: &[&Sourced],
        child: &Certificate,
        issuer: &Sourced,
        is_anchor: bool,
    ) -> bool {
        let checked = child.check_signature(issuer.certificate.public_key());
        match (checked, self.reach) {
            (Ok(()), Reach::Go) => {
                rules::link_faults(chain, issuer, is_anchor, self.now).is_empty()
            }
            (Err(_), Reach::Go) | (Err(SignatureFault::Mismatch), Reach::Wide) => false,
            (_, Reach::Wide) => true,
        }
    }
}

/// Go takes a certificate with the same subject, key and names as one in the chain for a loop.
fn is_repeat(chain: &[&Sourced], candidate: &Certificate) -> bool {
    let mut earlier = chain
        .iter()
        .map(|sourced| &sourced.certificate)
        .filter(|earlier| {
            earlier.subject() == candidate.subject()
                && earlier.public_key().der() == candidate.public_key().der()
        });
    // It looks no further than the first that has names where the candidate has none, or the reverse.
    let decide = |earlier: &Certificate| match (earlier.alt_names_der(), candidate.alt_names_der())
    {
        (Some(theirs), Some(ours)) if theirs != ours => None,
        (theirs, ours) => Some(theirs == ours),
    };
    earlier.find_map(decide).unwrap_or(false)
}

// Why a chain stops short of every trusted CA.

impl Paths<'_> {
    /// `chain` is as far as signatures lead.
    fn explain_dead_end(&self, chain: &[&Sourced]) -> Vec<Finding> {
        let (presented, trust) = (self.presented, self.trust);
        let place = Place::of_last(chain);
        let Some(top) = chain.last() else {
            return Vec::new();
        };

        let namesakes = [&trust.anchors, &presented.intermediates]
            .map(|pool| pool.lookalikes(&top.certificate));
        let is_other = |sourced: &&Sourced| {
            !chain
                .iter()
                .any(|own| own.certificate.public_key() == sourced.certificate.public_key())
        };
        let namesake = namesakes.into_iter().flatten().find(is_other);
        let cause = match (trust.gap.as_ref().or(presented.gap.as_ref()), namesake) {
            (Some(gap), _) => gap.clone(),
            (None, Some(namesake)) => other_key(top, place, namesake),
            (None, None) => unknown(top, place, trust),
        };

        // Nobody checks the signature that a root puts on itself.
        if top.certificate.is_self_issued() {
            return vec![cause];
        }
        let algorithm = top.certificate.refused_algorithm();
        let weak = algorithm.map(|algorithm| weak_signature(top, place, algorithm));
        [cause].into_iter().chain(weak).collect()
    }
}

fn other_key(top: &Sourced, place: Place, namesake: &Sourced) -> Finding {
    let ca = &namesake.certificate;
    if ca.key_id().is_some() && ca.key_id() == top.certificate.authority_key_id() {
        return bad_signature(top, place, namesake);
    }

    let (own_file, ca_file) = (&top.file, &namesake.file);
    let message = format!(
        "{} is signed by a CA named {}, but the CA of that name in {ca_file} has another key \
         (SHA-256 {}, made {})",
        top.name(place),
        top.certificate.issuer(),
        ca.fingerprint().short(),
        show_date(ca.not_before()),
    );
    let fix = format!(
        "the CA was remade: add the one that signed to {ca_file}, or reissue {own_file} from the \
         one that is there"
    );
    top.error(Code::IssuerKeyDiffers, message, fix)
}

fn unknown(top: &Sourced, place: Place, trust: &Trust) -> Finding {
    let (name, own_file, ca_file) = (top.name(place), &top.file, &trust.name);
    let anchors = trust.anchors.members().iter();
    let trusted = match list(anchors.map(QuotedSubject)) {
        subjects if subjects.is_empty() => "no CA".to_owned(),
        subjects => subjects,
    };
    let (message, fix) = if top.certificate.is_self_issued() {
        (
            format!("{name} is self-signed and is not in {ca_file}, which holds {trusted}"),
            format!("add it to {ca_file}, or reissue {own_file} from a CA that is there"),
        )
    } else {
        (
            format!(
                "{name} is signed by `{}`, but {ca_file} holds {trusted}",
                top.certificate.issuer()
            ),
            format!(
                "add that CA to {ca_file}, or append it to {own_file} if it is an intermediate, or \
                 reissue from a trusted CA"
            ),
        )
    };
    top.error(Code::UnknownIssuer, message, fix)
}

/// Written out only if it is shown, since a list names just the first few of many CAs.
struct QuotedSubject<'a>(&'a Sourced);

impl fmt::Display for QuotedSubject<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}`", self.0.certificate.subject())
    }
}
