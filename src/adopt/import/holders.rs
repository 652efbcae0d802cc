//! Records what the imported leaves' holders trust, so that the first outputs are judged against it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Importer;
use crate::adopt::outputs::payload_at;
use crate::keyset::Keyset;
use crate::ops::deploy;
use crate::scan::{Found, Job, Side, TlsUse, UsedFile};
use crate::spec::{KeysetRef, LeafRef, Place, Port, PortKind};
use crate::state::OFF_NODES;
use crate::state::{Files, HolderRecord, PortRecord};
use crate::x509::Certificate;

impl<'a> Importer<'a> {
    /// `absent` are the keysets that still have no CA.
    pub(crate) fn record_holders(&mut self, absent: &[KeysetRef]) {
        let wanted = self.cx.wanted;
        let mut uses = HashMap::<_, Vec<_>>::new();
        for used in self.uses {
            uses.entry(used.leaf().map(Certificate::fingerprint))
                .or_default()
                .push(used);
        }
        let seen = Vec::from_iter(wanted.leaves_with_ports().filter_map(|(leaf, port)| {
            let found = self.stored.get(&leaf)?;
            let uses = uses.get(&Some(found.certificate.fingerprint()));
            let used = use_by(port, uses.map_or(&[], Vec::as_slice));
            Some(Seen {
                leaf,
                port,
                cas: self.cas_trusted(leaf, port, found, used),
                trust_output: used.and_then(|used| self.output_at(used.trust.as_ref()?, port)),
            })
        }));
        if seen.is_empty() {
            return;
        }
        self.keep_unlisted_cas(&seen);

        let has_member = seen.iter().any(|each| each.port.is_some());
        let holders = &mut self.state.records_mut().holders;
        let ids: HashSet<_> = seen.iter().map(|each| &wanted[each.leaf].id).collect();
        holders.list.retain(|holder| !ids.contains(&holder.leaf));
        for each in seen {
            let trust = holders.add_trust(&each.cas);
            holders.list.push(HolderRecord {
                leaf: wanted[each.leaf].id.clone(),
                trust,
                port: each.port.map(|port| PortRecord {
                    implied: Vec::new(),
                    ..PortRecord::of(port)
                }),
                files: Files {
                    trust: each.trust_output,
                    ..Files::default()
                },
                leaf_alone: false,
                imported: true,
            });
        }
        // Nobody calls the peer port of a member that is alone.
        let ports = &wanted.ports;
        let has_peers = ports.iter().any(|port| port.node != ports[0].node);
        for port in ports.iter().filter(|port| has_member && port.url.is_tls()) {
            let keyset = wanted[port.leaf].keyset;
            if (port.kind == PortKind::Client || has_peers) && absent.contains(&keyset) {
                holders.unfound.insert(wanted[keyset].name.clone());
            }
        }
    }

    /// Records that the imported leaves are in use. A program that has its own engine delivers in
    /// its own way, and so does a deployment whose members issue their own leaves.
    pub(crate) fn record_deliveries(&mut self) {
        if self.cx.checkout.is_none() || self.cx.spec.how_members_reissue().is_some() {
            return;
        }
        let mut nodes = deploy::nodes_of_leaves(self.cx);
        let places = self.stored.keys().flat_map(|&leaf| {
            let places = nodes.remove(&leaf).unwrap_or_else(|| [OFF_NODES].into());
            places.into_iter().map(move |place| (leaf, place))
        });
        let deliveries = deploy::delivered(self.cx, &self.state, places);
        self.state.record_deliveries(deliveries);
    }

    /// Those in the file that a setting names, or else in the one beside the leaf. With neither, the
    /// holder is taken to trust its keyset.
    fn cas_trusted(
        &self,
        leaf: LeafRef,
        port: Option<&Port>,
        found: &Found<'a>,
        used: Option<&TlsUse>,
    ) -> Vec<Certificate> {
        let wanted = &self.cx.wanted[leaf];
        let named = used
            .and_then(|used| used.trust.as_ref())
            .map(|trust| trust.certificates().to_vec());
        let beside = || {
            let file = found.entries.first()?;
            let role = port.map_or(wanted.request.role, Port::role);
            let trust = self.scan.loose.trust_for(file, role)?;
            let is_beside = trust.file.as_ref()?.group == file.group;
            (is_beside && trust.signs(found.chain())).then(|| trust.certificates.clone())
        };
        let own = || {
            let stored = self.state.keyset(&self.cx.wanted[wanted.keyset].name);
            let bundle = stored.map(Keyset::trust_bundle);
            bundle.unwrap_or_default().certificates().to_vec()
        };
        named
            .filter(|cas| !cas.is_empty())
            .or_else(beside)
            .unwrap_or_else(own)
    }

    /// The stated output that replaces a file on the port's node, or in a Secret.
    fn output_at(&self, file: &UsedFile, port: Option<&Port>) -> Option<String> {
        let (home, node) = (file.home.as_ref()?, port?.node.as_str());
        let stated = self.cx.wanted.stated_outputs();
        let mut own = stated.filter(|output| output.member().is_none_or(|member| member == node));
        own.find_map(|output| {
            let payload = payload_at(output, home)?;
            let place = Place::all_in(output).find(|place| std::ptr::eq(place.payload, payload));
            Some(place?.to_string())
        })
    }

    /// Has each keyset go on trusting the other CAs that all of its ports trust, and that the spec
    /// lacks. One that only some trust is not given to the rest, so the first apply asks for it.
    fn keep_unlisted_cas(&mut self, seen: &[Seen<'_>]) {
        let (wanted, now) = (self.cx.wanted, self.cx.now);
        let mut common = BTreeMap::<_, Vec<Certificate>>::new();
        for each in seen.iter().filter(|each| each.port.is_some()) {
            self.taken
                .extend(each.cas.iter().map(Certificate::fingerprint));
            let cas = common
                .entry(wanted[each.leaf].keyset)
                .or_insert_with(|| each.cas.clone());
            cas.retain(|ca| each.cas.contains(ca));
        }
        let stated = wanted.stated_holders();
        for (keyset, mut cas) in common {
            let name = &wanted[keyset].name;
            let of_ports = stated
                .iter()
                .filter(|each| each.port.is_some() && wanted[each.leaf].keyset == keyset);
            let listed = of_ports.filter_map(|each| self.state.cas_in(wanted, each.trust?.payload));
            let mut known = HashSet::<_>::from_iter(listed.flat_map(|bundle| {
                Vec::from_iter(bundle.certificates().iter().map(Certificate::fingerprint))
            }));
            let unlisted = &self.state.ledger(name).unlisted_anchors;
            let own = self.state.held_cas(name).chain(unlisted);
            known.extend(own.map(Certificate::fingerprint));
            cas.retain(|ca| {
                ca.not_after() > now && ca.defect().is_none() && known.insert(ca.fingerprint())
            });

            let ledger = self.state.ledger_mut(name);
            ledger.unlisted_anchors.extend(cas);
            ledger.set_anchors(&wanted[keyset].anchors);
            self.plan.note_unlisted_cas(name, &ledger.unlisted_anchors);
        }
    }
}

/// One holder, as the import found it.
struct Seen<'a> {
    leaf: LeafRef,
    port: Option<&'a Port>,
    cas: Vec<Certificate>,
    trust_output: Option<String>,
}

/// Of the uses of one certificate, the one that is this port's or, with no port, a client's.
fn use_by<'u>(port: Option<&Port>, uses: &[&'u TlsUse]) -> Option<&'u TlsUse> {
    let job = match port.map(|port| port.kind) {
        Some(PortKind::Client) => Job::Serves(Side::Client),
        Some(PortKind::Peer) => Job::Serves(Side::Peer),
        Some(PortKind::Manager) => return None,
        None => Job::Client,
    };
    let member = port.map(|port| port.member.as_str());
    let uses = uses.iter().copied().filter(|used| used.job == job);
    uses.min_by_key(|used| used.member.as_deref() != member)
}
