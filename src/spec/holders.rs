//! Who holds each leaf, and which files they read with it.
//!
//! A layout puts a leaf beside its keyset's bundle. The spec's own `outputs` may put it anywhere, so
//! its key and its trust file are taken to be the nearest ones.

use std::collections::{HashMap, HashSet};
use std::fmt;

use super::wanted::{
    Content, Form, KeysetRef, LeafRef, Payload, Port, PortKind, Shape, Wanted, WantedOutput,
};

/// A port, or a program that only dials, with one copy of its leaf.
#[derive(Clone, Copy)]
pub(crate) struct Holder<'a> {
    pub(crate) leaf: LeafRef,
    pub(crate) port: Option<&'a Port>,
    /// `None` for the layout's own outputs. So are the others then.
    pub(crate) certificate: Option<Place<'a>>,
    pub(crate) key: Option<Place<'a>>,
    /// `None` if it trusts the bundle of its leaf's keyset.
    pub(crate) trust: Option<Place<'a>>,
}

/// A file, or one entry of a Secret.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub(crate) output: &'a WantedOutput,
    entry: Option<&'a str>,
    pub(crate) payload: &'a Payload,
}

impl<'a> Place<'a> {
    pub(crate) fn all_in(output: &'a WantedOutput) -> impl Iterator<Item = Self> {
        output.shape.payloads().map(move |(entry, payload)| Self {
            output,
            entry,
            payload,
        })
    }

    /// Its folder or Secret, and then all that is deployed with it.
    fn surroundings(&self) -> [&'a str; 2] {
        [folder_or_secret(self.output), self.output.group()]
    }

    fn is_named_for_peers(&self) -> bool {
        let name = self.entry.or(self.output.path.rsplit('/').next());
        name.is_some_and(|name| name.contains("peer"))
    }
}

fn folder_or_secret(output: &WantedOutput) -> &str {
    let path = &output.path;
    match output.shape {
        Shape::File(_) => &path[..path.rfind('/').map_or(0, |end| end + 1)],
        Shape::Secret { .. } | Shape::Patch { .. } => path,
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.output.path)?;
        self.entry.map_or(Ok(()), |entry| write!(f, "#{entry}"))
    }
}

/// What a place is looked up by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Sought {
    Key(LeafRef),
    Bundle(KeysetRef),
    AnyBundle,
}

/// The first place for each thing in each folder and group, and anywhere (`None`). Those named for
/// the peer port are kept apart.
#[derive(Default)]
struct Neighbours<'a>(HashMap<(Option<&'a str>, Sought, bool), Place<'a>>);

impl<'a> Neighbours<'a> {
    fn add(&mut self, place: Place<'a>) {
        let parts = place.payload.parts.iter();
        let sought = parts.flat_map(|part| match (*part, part.bundle_of()) {
            (Content::Key(leaf), _) => vec![Sought::Key(leaf)],
            // Only Java reads a truststore, so it is not the trust file of the leaves beside it.
            _ if matches!(place.payload.form, Form::Truststore(_)) => Vec::new(),
            (_, Some(keyset)) => vec![Sought::Bundle(keyset), Sought::AnyBundle],
            _ => Vec::new(),
        });
        let anywhere = place.output.member().is_none().then_some(None);
        for sought in sought {
            for scope in place.surroundings().map(Some).into_iter().chain(anywhere) {
                self.0
                    .entry((scope, sought, place.is_named_for_peers()))
                    .or_insert(place);
            }
        }
    }

    fn find(&self, scope: Option<&'a str>, sought: Sought, is_peer: bool) -> Option<Place<'a>> {
        let get = |is_peer| self.0.get(&(scope, sought, is_peer));
        get(is_peer).or(get(!is_peer)).copied()
    }

    fn near(&self, place: Place<'a>, sought: Sought, is_peer: bool) -> Option<Place<'a>> {
        let mut scopes = place.surroundings().into_iter();
        scopes.find_map(|scope| self.find(Some(scope), sought, is_peer))
    }
}

impl Wanted {
    /// Every holder of every leaf. Those of the layout's own outputs come last.
    pub(crate) fn holders(&self) -> Vec<Holder<'_>> {
        let mut holders = self.stated_holders();
        let stated = holders
            .iter()
            .map(|holder| (holder.leaf, holder.port.map(Port::id)));
        let stated: HashSet<_> = stated.collect();
        for (leaf, port) in self.leaves_with_ports() {
            if self.has_defaults || !stated.contains(&(leaf, port.map(Port::id))) {
                holders.push(Holder {
                    leaf,
                    port,
                    certificate: None,
                    key: None,
                    trust: None,
                });
            }
        }
        holders
    }

    /// The outputs whose holders are known by path: those that the spec states, and the layout's own
    /// where one beside them is displaced.
    pub(crate) fn outputs_known_by_path(&self) -> impl Iterator<Item = &WantedOutput> + Clone {
        let disturbed: HashSet<_> = self.displaced.iter().map(folder_or_secret).collect();
        self.outputs.iter().filter(move |output| {
            output.stated.is_some() || disturbed.contains(folder_or_secret(output))
        })
    }

    /// The holders of the copies in those outputs.
    pub(crate) fn stated_holders(&self) -> Vec<Holder<'_>> {
        self.holders_of(self.outputs_known_by_path())
    }

    /// Those who read a path that is now displaced, with the files that the layout would give them.
    pub(crate) fn displaced_holders(&self) -> Vec<Holder<'_>> {
        let kept = self
            .outputs_known_by_path()
            .filter(|output| output.stated.is_none());
        self.holders_of(kept.chain(&self.displaced))
    }

    pub(crate) fn holders_of<'a>(
        &'a self,
        outputs: impl Iterator<Item = &'a WantedOutput>,
    ) -> Vec<Holder<'a>> {
        let places = Vec::from_iter(outputs.flat_map(Place::all_in));
        if places.is_empty() {
            return Vec::new();
        }
        let mut neighbours = Neighbours::default();
        places.iter().for_each(|place| neighbours.add(*place));
        let nodes: HashSet<_> = self.ports.iter().map(|port| port.node.as_str()).collect();
        let mut ports = HashMap::<_, Vec<_>>::new();
        for port in &self.ports {
            for node in [None, Some(port.node.as_str())] {
                ports.entry((port.leaf, node)).or_default().push(Some(port));
            }
        }

        let mut holders = Vec::new();
        for place in places {
            let Some(&Content::Chain(leaf)) = place.payload.parts.first() else {
                continue;
            };
            // A folder may be named after a member, as `members/a` is.
            let mut folders = place.output.path.split('/');
            let node = (place.output.member().filter(|node| nodes.contains(node)))
                .or_else(|| folders.find(|name| ports.contains_key(&(leaf, Some(*name)))));
            for &port in ports.get(&(leaf, node)).map_or(&[None][..], Vec::as_slice) {
                let is_peer = port.is_some_and(|port| port.kind == PortKind::Peer);
                let own = Sought::Bundle(self[leaf].keyset);
                let trust = (neighbours.near(place, own, is_peer))
                    .or_else(|| neighbours.find(None, own, is_peer))
                    .or_else(|| neighbours.near(place, Sought::AnyBundle, is_peer));
                holders.push(Holder {
                    leaf,
                    port,
                    certificate: Some(place),
                    key: neighbours.near(place, Sought::Key(leaf), is_peer),
                    trust,
                });
            }
        }
        holders
    }

    /// Each port with each keyset whose bundle it loads.
    pub(crate) fn trusting_ports(&self) -> Vec<(&Port, KeysetRef)> {
        let mut stated = HashMap::<_, Vec<_>>::new();
        for holder in self.stated_holders() {
            if let (Some(port), Some(trust)) = (holder.port, holder.trust) {
                let parts = trust.payload.parts.iter();
                let keysets = parts.filter_map(|part| part.bundle_of());
                stated.entry(port.id()).or_insert_with(|| keysets.collect());
            }
        }
        let mut pairs = Vec::new();
        for port in &self.ports {
            let own = self[port.leaf].keyset;
            let others = stated.remove(&port.id()).into_iter().flatten();
            let others = others.filter(|other| *other != own);
            pairs.extend([own].into_iter().chain(others).map(|keyset| (port, keyset)));
        }
        pairs
    }
}
