//! Which certificate stands for which leaf of the spec.
//!
//! Settings decide where there are any, and otherwise the best [`Fit`] does. A certificate may serve
//! one member in several roles. Its key goes to two members only if both keep it at the same path.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use super::fit::{Destination, Fit, Location, Place, Places, Search, own_hosts, owner};
use super::{Importer, unusable};
use crate::adopt::outputs::payload_at;
use crate::error::{ErrorKind, ProjectError, lines};
use crate::keyset::KeysetError;
use crate::notice::NoticeKind;
use crate::ops::{Action, Context, Reason, Target};
use crate::report::Code;
use crate::scan::{Found, Index, Job, TlsUse};
use crate::spec::{Content, LeafRef, Port, Wanted, WantedLeaf};
use crate::state::{Inherited, Leaf, Material};
use crate::verify::Verifier;
use crate::x509::{Certificate, Fingerprint, Identity};

/// A leaf of the spec, and the certificate that stands for it.
#[derive(Clone)]
pub(crate) struct Match<'a> {
    pub(crate) leaf: LeafRef,
    pub(crate) found: &'a Found<'a>,
    pub(crate) key_use: KeyUse,
    /// The certificates with other keys that could stand for it as well.
    pub(crate) rivals: Vec<&'a Found<'a>>,
    /// `None` if settings gave it.
    fit: Option<Fit>,
}

/// What a leaf of the spec takes from the certificate that matches it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyUse {
    Own,
    /// It is another member's, covers this one too, and lies where this one keeps its own.
    SharedWithMember,
    /// It is another member's, and covers this one too. Only its names carry over.
    NamesOnly,
}

pub(crate) fn assign<'a>(
    cx: &Context<'_>,
    index: &'a Index<'a>,
    uses: &[TlsUse],
) -> Vec<Match<'a>> {
    let places = Places::new(index);
    let mut matcher = Matcher {
        cx,
        matches: BTreeMap::new(),
        claims: HashMap::new(),
        homes: HashMap::new(),
    };
    for (leaf, mut rivals) in certificates(cx.wanted, index, uses) {
        let found = rivals.remove(0);
        matcher.claim(leaf, found, None);
        matcher.take(Match {
            leaf,
            found,
            key_use: KeyUse::Own,
            rivals,
            fit: None,
        });
    }

    let destinations = Destination::of_each_leaf(cx.wanted);
    let ports = cx.wanted.ports.iter().rev();
    let addresses: HashMap<_, _> = ports.map(|port| (&*port.member, port.url.host())).collect();
    let has_deployed_files = destinations
        .values()
        .flatten()
        .any(|to| to.is_stated_and_among(&places));
    // A member's client certificates name no member, so they go by where its others were found.
    for is_dialled in [true, false] {
        let leaves = cx.wanted.leaf_refs().filter(|leaf| {
            cx.wanted[*leaf].request.role.rules().is_dialled() == is_dialled
                && !matcher.matches.contains_key(leaf)
        });
        let fits = Vec::from_iter(leaves)
            .into_par_iter()
            .flat_map_iter(|leaf| {
                let wanted = &cx.wanted[leaf];
                let search = Search {
                    cx,
                    wanted,
                    destinations: destinations.get(&leaf).map_or(&[], Vec::as_slice),
                    address: addresses.get(owner(wanted)).copied(),
                    home: matcher.homes.get(owner(wanted)).map(Vec::as_slice),
                    has_deployed_files,
                };
                search
                    .run(&places)
                    .into_iter()
                    .map(move |(fit, place)| (fit, leaf, place))
            });
        let mut fits: Vec<_> = fits.collect();
        fits.sort_by_key(|(fit, _, place)| Reverse((*fit, place.found.certificate.not_after())));
        for (fit, leaf, place) in fits {
            matcher.consider(leaf, place, fit);
        }
    }
    matcher.matches.into_values().collect()
}

struct Matcher<'c, 'a> {
    cx: &'c Context<'c>,
    matches: BTreeMap<LeafRef, Match<'a>>,
    claims: HashMap<Fingerprint, Claim<'c>>,
    /// Where each owner's first certificate was found.
    homes: HashMap<&'c str, Vec<&'a str>>,
}

/// A certificate is reserved for the member that it matches best, even if that member uses another.
#[derive(Clone, Copy)]
struct Claim<'c> {
    owner: &'c str,
    /// `None` if settings gave it.
    fit: Option<Fit>,
}

impl<'c, 'a> Matcher<'c, 'a> {
    /// Better fits must be considered first.
    fn consider(&mut self, leaf: LeafRef, place: &Place<'a>, fit: Fit) {
        let (wanted, found) = (&self.cx.wanted[leaf], place.found);
        let claim = self.claim(leaf, found, Some(fit));
        let is_stated = |fit: Fit| fit.location >= Location::StatedName;
        if claim
            .fit
            .is_some_and(|best| is_stated(best) && best.location > fit.location)
        {
            // The spec's `outputs` put another leaf there.
            return;
        }

        let names_its_owner = place
            .common_name
            .is_some_and(|name| name.ends_with(claim.owner));
        let key_use = if claim.owner == owner(wanted) {
            KeyUse::Own
        } else if is_stated(fit) && !names_its_owner {
            KeyUse::SharedWithMember
        } else {
            KeyUse::NamesOnly
        };
        let covers_all = fit.hosts >= own_hosts(wanted).count().max(1);
        let is_better = match self.matches.get_mut(&leaf) {
            None => key_use == KeyUse::Own || covers_all,
            Some(earlier) => {
                let differs = |other: &&Found<'_>| {
                    other.certificate.public_key() != found.certificate.public_key()
                };
                let is_rival = claim.fit == Some(fit)
                    && earlier.fit.is_some_and(|best| best.is_rivalled_by(fit))
                    && differs(&earlier.found)
                    && earlier.rivals.iter().all(differs);
                earlier.rivals.extend(is_rival.then_some(found));
                earlier.key_use != KeyUse::Own && key_use == KeyUse::Own && !is_rival
            }
        };
        if is_better {
            let (rivals, fit) = (Vec::new(), Some(fit));
            self.take(Match {
                leaf,
                found,
                key_use,
                rivals,
                fit,
            });
        }
    }

    /// Makes the leaf's owner the certificate's, unless it has one.
    fn claim(&mut self, leaf: LeafRef, found: &Found<'_>, fit: Option<Fit>) -> Claim<'c> {
        let owner = owner(&self.cx.wanted[leaf]);
        let claim = self.claims.entry(found.certificate.fingerprint());
        *claim.or_insert(Claim { owner, fit })
    }

    fn take(&mut self, taken: Match<'a>) {
        if let (Some(entry), KeyUse::Own) = (taken.found.entries.first(), taken.key_use) {
            let owner = owner(&self.cx.wanted[taken.leaf]);
            self.homes
                .entry(owner)
                .or_insert_with(|| entry.group.path());
        }
        self.matches.insert(taken.leaf, taken);
    }
}

// The certificates that etcd's own settings, and its clients', show to be the spec's leaves.

/// Each leaf's distinct certificates. It has several if its members do not share one after all.
pub(crate) fn certificates<'a>(
    wanted: &Wanted,
    index: &'a Index<'a>,
    uses: &[TlsUse],
) -> BTreeMap<LeafRef, Vec<&'a Found<'a>>> {
    let mut by_leaf = BTreeMap::<_, Vec<&Found<'_>>>::new();
    for used in uses {
        let Some(found) = used.leaf().and_then(|leaf| index.get(leaf.fingerprint())) else {
            continue;
        };
        let member = member_of(used, uses, wanted);
        let leaf = match used.job {
            Job::Serves(side) => {
                let is_its =
                    |port: &&Port| Some(&*port.member) == member && port.role() == side.role();
                wanted.ports.iter().find(is_its).map(|port| port.leaf)
            }
            _ => written_for(used, member, wanted),
        };
        if let Some(leaf) = leaf {
            let known = by_leaf.entry(leaf).or_default();
            if known
                .iter()
                .all(|other| other.certificate != found.certificate)
            {
                known.push(found);
            }
        }
    }
    by_leaf
}

/// The spec's name for the member that `used` belongs to. The spec need not use etcd's names.
fn member_of<'w>(used: &TlsUse, uses: &[TlsUse], wanted: &'w Wanted) -> Option<&'w str> {
    let name = used.member.as_deref()?;
    let ports = uses
        .iter()
        .filter(|each| matches!(each.job, Job::Serves(_)) && each.member == used.member);
    let urls: Vec<_> = ports.flat_map(|each| &each.urls).collect();
    let has_host = |port: &Port| urls.iter().any(|url| url.host() == port.url.host());
    let signs: [&dyn Fn(&Port) -> bool; 3] = [
        &|port| port.member == name,
        &|port| urls.contains(&&port.url),
        &has_host,
    ];
    signs.into_iter().find_map(|sign| {
        let ports = wanted.ports.iter().filter(|port| sign(port));
        let mut members = ports.map(|port| &*port.member);
        let first = members.next()?;
        members.all(|other| other == first).then_some(first)
    })
}

/// The leaf that an output puts where a client has its certificate, unless a port serves that leaf.
fn written_for(used: &TlsUse, member: Option<&str>, wanted: &Wanted) -> Option<LeafRef> {
    let home = used.home()?;
    let outputs = wanted.outputs.iter();
    let mut there = outputs.filter_map(|output| match payload_at(output, home)?.parts.first()? {
        Content::Chain(leaf) => Some((output.member(), *leaf)),
        _ => None,
    });
    let (_, leaf) = there
        .clone()
        .find(|(node, _)| node.is_none() || *node == member)
        .or_else(|| {
            let only = there.next()?;
            (member.is_none() && there.next().is_none()).then_some(only)
        })?;
    let is_served = wanted.ports.iter().any(|port| port.leaf == leaf);
    (!is_served).then_some(leaf)
}

// Whether a leaf is sound, and what it brings that the spec lacks.

impl<'a> Importer<'a> {
    /// Refuses to choose between certificates that fit a leaf equally well.
    ///
    /// Of clients with one name and one issuer any will do, so the newest is taken, with a notice.
    pub(crate) fn refuse_two_readings(&mut self) -> Result<(), ProjectError> {
        let mut leaves = Vec::new();
        for each in self.matches.iter().filter(|each| !each.rivals.is_empty()) {
            let (wanted, taken) = (&self.cx.wanted[each.leaf], each.found.certificate);
            let is_stored = self.state.leaf(wanted.id.as_str()).is_some();
            if is_stored || self.only.is_some_and(|only| only != wanted.keyset) {
                continue;
            }
            let is_twin = |rival: &&Found<'_>| {
                (rival.certificate.subject(), rival.certificate.issuer())
                    == (taken.subject(), taken.issuer())
            };
            if wanted.request.role.rules().is_dialled() || !each.rivals.iter().all(is_twin) {
                let choices = [&each.found].into_iter().chain(&each.rivals);
                let choices = Vec::from_iter(choices.map(ToString::to_string));
                leaves.push(format!("{}: {}", wanted.id, choices.join(" or ")));
                continue;
            }
            for rival in &each.rivals {
                self.taken.insert(rival.certificate.fingerprint());
                let why = format!(
                    "{} has one key, and {} was taken for it. To keep this key too, list another client for it",
                    wanted.id,
                    each.found.name()
                );
                self.plan.note_skipped(rival, why);
            }
        }
        if leaves.is_empty() {
            return Ok(());
        }
        Err(ErrorKind::TwoReadings.error(format_args!(
    "it is not clear which certificate is meant:{}\n\
                 Add the manifests or units that name them, name each leaf's file under `outputs` in the spec, or give only the right files. \
                 If members have certificates of their own, the spec must not have them share one",
    lines(leaves) )))
    }

    pub(crate) fn leaf(&mut self, matched: &Match<'a>) -> Result<(), ProjectError> {
        let (leaf, found, key_use) = (matched.leaf, matched.found, matched.key_use);
        let takes_names_only = key_use == KeyUse::NamesOnly;
        let wanted = &self.cx.wanted[leaf];
        let keyset = &self.cx.wanted[wanted.keyset].name;
        let has_signed = |ca: &&Certificate| found.certificate.is_signed_by(ca);
        let Some(signer) = self.state.held_cas(keyset).find(has_signed).cloned() else {
            return Ok(());
        };
        if takes_names_only && wanted.is_from_csr() {
            return Ok(());
        }
        self.taken.insert(found.certificate.fingerprint());

        let stored = self.state.leaf(wanted.id.as_str());
        if stored.is_some_and(|stored| {
            key_use != KeyUse::Own || stored.certificate() == found.certificate
        }) {
            return Ok(());
        }
        if let Some(why) = self.why_not(wanted, found, &signer, matched.rivals.is_empty()) {
            self.plan.note_skipped(found, why);
            return Ok(());
        }

        if key_use == KeyUse::SharedWithMember {
            let text = format!(
                "{} takes {found} and its key, as another member does: it has this member's hosts, and lies at this member's path. If the member has a certificate of its own, import that node's files too, into an empty store",
                wanted.id
            );
            self.plan.note(NoticeKind::SharedKey, text);
        }
        let material = self.material(wanted, found, takes_names_only)?;
        let inherited = Inherited::of(found.certificate, Some(&signer), self.cx.now).beyond(wanted);
        self.plan.note_unlisted(&wanted.id, &inherited);
        self.stored.insert(leaf, found);
        let (target, source) = (Target::Leaf(wanted.id.clone()), found.name().to_owned());
        self.plan
            .step(Action::Import, target, vec![Reason::Found { source }]);
        let leaf = Leaf {
            keyset: keyset.clone(),
            signer: signer.fingerprint(),
            role: wanted.request.role,
            material,
            inherited,
        };
        self.state.put_leaf(wanted.id.clone(), leaf);
        Ok(())
    }

    fn why_not(
        &self,
        wanted: &WantedLeaf,
        found: &Found<'_>,
        signer: &Certificate,
        is_sure: bool,
    ) -> Option<String> {
        let ledger = self.state.ledger(&self.cx.wanted[wanted.keyset].name);
        // A stored leaf gives way if it waits for a new key, or if an installer has issued one since.
        let takes_over = |stored: &Leaf| {
            let (theirs, ours) = (found.certificate, stored.certificate());
            // Some installers start every leaf when its CA does, so that only the ends differ.
            let dates = |each: &Certificate| (each.not_before(), each.not_after());
            let is_newer = dates(theirs) >= dates(ours)
                || (theirs.not_before() == signer.not_before()
                    && theirs.not_after() > ours.not_after());
            is_sure
                && is_newer
                && theirs.not_before() <= self.cx.now
                && (wanted.is_from_csr() || self.index.private_key(theirs).is_some())
                && ledger
                    .issued()
                    .iter()
                    .all(|issued| issued.serial != *theirs.serial())
        };
        let stored = self.state.leaf(wanted.id.as_str());
        if stored
            .is_some_and(|stored| (stored.has_key() || wanted.is_from_csr()) && !takes_over(stored))
        {
            return Some(format!("the store already has {}", wanted.id));
        }
        if ledger.has_revoked(found.certificate.serial())
            || self.state.is_revoked(found.certificate.public_key())
        {
            return Some("it is revoked".to_owned());
        }

        let verifier = Verifier::new([signer.clone()].into_iter().collect(), self.cx.now);
        let report = verifier.check_chain(found.name(), found.chain(), wanted.request.role);
        // Renewal mends an expired leaf and adds usages, and keeps its key and names.
        let is_mended = |code| [Code::Expired, Code::UsageMissing].contains(&code);
        let mut findings = report.findings().iter();
        let fault = findings.find(|finding| finding.is_error() && !is_mended(finding.code()))?;
        Some(format!("etcd would refuse it: {}", fault.message()))
    }

    /// The chain, with its key if the store may hold that.
    fn material(
        &mut self,
        wanted: &WantedLeaf,
        found: &Found<'a>,
        takes_names_only: bool,
    ) -> Result<Material, ProjectError> {
        let chain = found.chain().to_vec();
        if wanted.is_from_csr() {
            return Ok(Material::WithoutKey(chain));
        }

        let (source, why) = match self.key_of(found)? {
            _ if takes_names_only => (
                format!("the key of {}", wanted.id),
                format!(
                    "{found} is another member's too. Applying the spec makes a new one, with the same names"
                ),
            ),
            Ok(key) => {
                let identity = Identity::new(chain, key.duplicate());
                return identity
                    .map(Material::WithKey)
                    .map_err(|cause| unusable(found.name(), cause.into()));
            }
            Err((file, cause)) => {
                let cause = if cause == KeysetError::NoKey {
                    "none was found".to_owned()
                } else {
                    cause.to_string()
                };
                (
                    format!("the key of {} ({file})", wanted.id),
                    format!("{cause}. Applying the spec makes a new one"),
                )
            }
        };
        self.plan.note_skipped(source, why);
        Ok(Material::WithoutKey(chain))
    }
}
