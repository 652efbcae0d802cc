//! The chains and trust files that a change will hand out. A preview has made no leaf and no CA
//! yet, so it gets stand-ins that differ only in their keys.

use std::collections::HashMap;

use rayon::prelude::*;

use super::context::Context;
use super::parents;
use super::reconcile::Decisions;
use crate::error::ProjectError;
use crate::keyset::{CaKey, Keyset, KeysetError, NewCa, Signing};
use crate::spec::{Form, Holder, KeysetRef, LeafRef, Payload, Port};
use crate::state::{Files, HolderRecord, Holders, PortRecord, State};
use crate::x509::{Certificate, KeyAlgorithm, PrivateKey};

pub(super) struct Prospect<'a> {
    cx: &'a Context<'a>,
    state: &'a State,
    pending: &'a Decisions,
    new_cas: HashMap<KeysetRef, Keyset>,
    new_chains: HashMap<LeafRef, Vec<Certificate>>,
}

impl<'a> Prospect<'a> {
    pub(super) fn new(
        cx: &'a Context<'a>,
        state: &'a State,
        pending: &'a Decisions,
    ) -> Result<Self, ProjectError> {
        let mut this = Self {
            cx,
            state,
            pending,
            new_cas: HashMap::new(),
            new_chains: HashMap::new(),
        };
        for &keyset in pending.new_cas() {
            let drafted = this.draft_ca(keyset);
            let name = &cx.wanted[keyset].name;
            this.new_cas.insert(
                keyset,
                drafted.map_err(|cause| ProjectError::keyset(name, cause))?,
            );
        }
        if let Some(first) = pending.issues().first() {
            let drafted = this.draft_chains();
            this.new_chains =
                drafted.map_err(|cause| ProjectError::keyset(&first.keyset, cause))?;
        }
        Ok(this)
    }

    fn draft_ca(&self, keyset: KeysetRef) -> Result<Keyset, KeysetError> {
        let wanted = &self.cx.wanted[keyset];
        let has_new_parent = self
            .cx
            .wanted
            .lineage(keyset)
            .any(|above| self.new_cas.contains_key(&above));
        let parent = parents::issuer(self.cx, self.state, keyset).ok().flatten();
        let new = NewCa {
            profile: &wanted.profile,
            key: CaKey::InMemory(PrivateKey::generate(KeyAlgorithm::EcdsaP256)?),
            signing: parent
                .filter(|_| !has_new_parent)
                .map_or(Signing::Itself, Signing::By),
        };
        Keyset::start_over(wanted.name.clone(), None, new, false, self.cx.now)
    }

    fn draft_chains(&self) -> Result<HashMap<LeafRef, Vec<Certificate>>, KeysetError> {
        let stand_in = PrivateKey::generate(KeyAlgorithm::EcdsaP256)?;
        let drafts = self.pending.issues().par_iter().map(|issue| {
            let keyset = self.new_cas.get(&self.cx.wanted[issue.leaf].keyset);
            let keyset = keyset
                .or(self.state.keyset(&issue.keyset))
                .ok_or(KeysetError::NoPrimary)?;
            let mut chain =
                keyset.draft(&issue.request, issue.key.as_ref(), &stand_in, self.cx.now)?;
            chain.extend(self.state.intermediates_above(&issue.keyset, keyset.ca()?));
            Ok((issue.leaf, chain))
        });
        drafts.collect()
    }

    /// What an output of the leaf holds, if there will be one.
    pub(super) fn chain(&self, leaf: LeafRef) -> Option<Vec<Certificate>> {
        let wanted = &self.cx.wanted[leaf];
        if let Some(chain) = self.new_chains.get(&leaf) {
            return Some(
                self.state
                    .sendable(&self.cx.wanted[wanted.keyset].name, chain),
            );
        }
        let stored = self
            .state
            .leaf(wanted.id.as_str())
            .filter(|_| !self.pending.removes(&wanted.id))?;
        Some(self.state.sendable(&stored.keyset, stored.chain()))
    }

    fn has_leaf(&self, leaf: LeafRef) -> bool {
        let id = &self.cx.wanted[leaf].id;
        self.new_chains.contains_key(&leaf)
            || (self.state.leaf(id.as_str()).is_some() && !self.pending.removes(id))
    }

    pub(super) fn bundle(&self, keyset: KeysetRef) -> Option<Vec<Certificate>> {
        let wanted = &self.cx.wanted[keyset];
        Some(match self.new_cas.get(&keyset) {
            Some(new) => new.certificates().chain(&wanted.anchors).cloned().collect(),
            None => self.state.bundle(&wanted.name)?.certificates().to_vec(),
        })
    }

    /// The CAs that an output gives whoever loads it as a trust file.
    pub(super) fn cas_in(&self, payload: &Payload) -> Vec<Certificate> {
        let keysets = payload.parts.iter().filter_map(|part| part.bundle_of());
        if keysets
            .clone()
            .any(|keyset| self.new_cas.contains_key(&keyset))
        {
            let cas = keysets.filter_map(|keyset| self.bundle(keyset)).flatten();
            return cas.chain(payload.also_trust.iter().cloned()).collect();
        }
        let cas = self
            .state
            .cas_in(self.cx.wanted, payload)
            .unwrap_or_default();
        cas.certificates().to_vec()
    }

    /// The holders that will have a leaf, and the record of them in the same order.
    pub(super) fn holders(&self) -> (Vec<Holder<'a>>, Holders) {
        let wanted = self.cx.wanted;
        let mut records = Holders::default();
        let bundles = wanted
            .keyset_refs()
            .map(|keyset| self.bundle(keyset).unwrap_or_default());
        let bundles = Vec::from_iter(bundles.map(|cas| records.add_trust(&cas)));
        let mut holders = wanted.holders();
        holders.retain(|holder| self.has_leaf(holder.leaf));
        for holder in &holders {
            let trust = match holder.trust {
                Some(place) => records.add_trust(&self.cas_in(place.payload)),
                None => bundles[wanted[holder.leaf].keyset.0],
            };
            records.list.push(HolderRecord {
                leaf: wanted[holder.leaf].id.clone(),
                trust,
                port: holder.port.map(PortRecord::of),
                files: Files::of(holder),
                leaf_alone: holder.certificate.is_some_and(|place| {
                    matches!(place.payload.form, Form::LeafAlone | Form::LeafInDer)
                }),
                imported: false,
            });
        }
        (holders, records)
    }
}

/// Fills in what the store has not recorded of its holders.
pub(crate) fn assume_holders(cx: &Context<'_>, state: &mut State) -> Result<(), ProjectError> {
    assume_for_older_store(cx, state)?;

    // The paths of the layout's own outputs are not recorded, and matter only once one is displaced.
    let records = &mut state.records_mut().holders.list;
    for holder in cx.wanted.displaced_holders() {
        let (files, port) = (Files::of(&holder), holder.port.map(Port::id));
        let mut of_port = records
            .iter()
            .filter(|record| record.port.as_ref().map(PortRecord::id) == port);
        let is_known = of_port
            .clone()
            .any(|record| record.files.certificate == files.certificate);
        let plain = of_port.find(|record| {
            record.leaf == cx.wanted[holder.leaf].id
                && record.files == Files::default()
                && !record.imported
        });
        if let Some(plain) = plain.filter(|_| !is_known) {
            records.push(HolderRecord {
                files,
                ..plain.clone()
            });
        }
    }
    Ok(())
}

/// A store of format 1 or 2 has no record of who holds what. This takes the spec's word, but for the
/// keyset of each leaf, which the store does know.
fn assume_for_older_store(cx: &Context<'_>, state: &mut State) -> Result<(), ProjectError> {
    if state.records().holders != Holders::default() || state.leaves().next().is_none() {
        return Ok(());
    }
    let pending = Decisions::default();
    let (holders, mut records) = Prospect::new(cx, state, &pending)?.holders();
    let mut bundles = HashMap::new();
    for (position, holder) in holders.iter().enumerate() {
        let wanted = &cx.wanted[holder.leaf];
        let stored = state.leaf(wanted.id.as_str()).map(|stored| &stored.keyset);
        if let Some(keyset) = stored.filter(|keyset| **keyset != cx.wanted[wanted.keyset].name) {
            records.list[position].trust = *bundles.entry(keyset).or_insert_with(|| {
                // A keyset that has left the spec is not read, so its leaves stand in for its CA.
                let leaves = state.leaves().filter(|(_, leaf)| leaf.keyset == *keyset);
                let leaves = || leaves.map(|(_, leaf)| leaf.certificate().clone()).collect();
                records.add_trust(state.bundle(keyset).unwrap_or_else(leaves).certificates())
            });
        }
    }
    state.records_mut().holders = records;
    Ok(())
}
