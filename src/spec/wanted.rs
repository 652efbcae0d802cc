//! What a spec asks for, in terms that are the same for every layout.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::ops::{Index, IndexMut};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::common::KeySource;
use super::outputs::{FileAccess, Passphrase};
use crate::keyset::{CaProfile, Request};
use crate::signer::{Pkcs11, Vault};
use crate::value::{Host, LeafId, Name, Party, SignerUri, Url, VaultMount};
use crate::x509::write::SubjectPart;
use crate::x509::{Certificate, KeyProvider, Role};

#[derive(Debug, Default)]
pub(crate) struct Wanted {
    pub(crate) keysets: Vec<WantedKeyset>,
    pub(crate) leaves: Vec<WantedLeaf>,
    /// By id in lower case, since no two ids may differ only in case.
    pub(crate) leaves_by_id: HashMap<String, LeafRef>,
    pub(crate) outputs: Vec<WantedOutput>,
    /// The layout's own outputs whose paths the spec has given to others.
    pub(crate) displaced: Vec<WantedOutput>,
    pub(crate) ports: Vec<Port>,
    /// `None` if the spec leaves it to whoever applies the Secrets.
    pub(crate) namespace: Option<String>,
    /// Whether the layout's own files and Secrets are among the outputs.
    pub(crate) has_defaults: bool,
    pub(crate) labels: Vec<(String, String)>,
    /// For the PKCS#12 outputs that state none. The caller fills this in.
    pub(crate) passphrase: Option<Passphrase>,
    /// How to reach the keysets' tokens. A spec never says, so the caller fills this in.
    pub(crate) pkcs11: Pkcs11,
    /// The same for Vault.
    pub(crate) vault: Vault,
}

impl Wanted {
    pub(crate) fn keyset_refs(&self) -> impl Iterator<Item = KeysetRef> + use<> {
        (0..self.keysets.len()).map(KeysetRef)
    }

    pub(crate) fn leaf_refs(&self) -> impl Iterator<Item = LeafRef> + use<> {
        (0..self.leaves.len()).map(LeafRef)
    }

    pub(crate) fn find_keyset(&self, name: &str) -> Option<KeysetRef> {
        let found = self.keysets.iter().position(|k| k.name.as_str() == name);
        found.map(KeysetRef)
    }

    /// The outputs that the spec's `outputs` state.
    pub(crate) fn stated_outputs(&self) -> impl Iterator<Item = &WantedOutput> {
        self.outputs.iter().filter(|output| output.stated.is_some())
    }

    /// Each leaf with each port that serves it, and then those that none serves.
    pub(crate) fn leaves_with_ports(&self) -> impl Iterator<Item = (LeafRef, Option<&Port>)> {
        let served = self.ports.iter().map(|port| (port.leaf, Some(port)));
        served.chain(self.unserved_leaves().map(|leaf| (leaf, None)))
    }

    /// The keyset, then its parent, and so on.
    pub(crate) fn lineage(&self, keyset: KeysetRef) -> impl Iterator<Item = KeysetRef> {
        std::iter::successors(Some(keyset), |&child| match self[child].signed_by {
            SignedBy::Keyset(parent) => Some(parent),
            SignedBy::Itself | SignedBy::Request | SignedBy::Vault(_) => None,
        })
    }

    /// Finds a leaf by its id, or a client by its name alone.
    pub(crate) fn find_leaf(&self, id: &str) -> Option<LeafRef> {
        [id.to_owned(), format!("clients/{id}")]
            .iter()
            .find_map(|id| {
                let leaf = *self.leaves_by_id.get(&id.to_ascii_lowercase())?;
                (self[leaf].id.as_str() == id).then_some(leaf)
            })
    }

    /// The leaves that no member's port serves, so that no probe can see them.
    pub(crate) fn unserved_leaves(&self) -> impl Iterator<Item = LeafRef> + use<> {
        let served: HashSet<_> = self.ports.iter().map(|port| port.leaf).collect();
        self.leaf_refs().filter(move |leaf| !served.contains(leaf))
    }
}

/// A place in [`Wanted::keysets`]. Only the `Wanted` that made it may be indexed with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct KeysetRef(pub(crate) usize);

/// A place in [`Wanted::leaves`]. Only the `Wanted` that made it may be indexed with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LeafRef(pub(crate) usize);

impl Index<KeysetRef> for Wanted {
    type Output = WantedKeyset;

    fn index(&self, keyset: KeysetRef) -> &WantedKeyset {
        &self.keysets[keyset.0]
    }
}

impl IndexMut<KeysetRef> for Wanted {
    fn index_mut(&mut self, keyset: KeysetRef) -> &mut WantedKeyset {
        &mut self.keysets[keyset.0]
    }
}

impl Index<LeafRef> for Wanted {
    type Output = WantedLeaf;

    fn index(&self, leaf: LeafRef) -> &WantedLeaf {
        &self.leaves[leaf.0]
    }
}

#[derive(Debug)]
pub(crate) struct WantedKeyset {
    pub(crate) name: Name,
    pub(crate) profile: CaProfile,
    /// Whether the spec names the key type. If not, a rotation keeps the primary's.
    pub(crate) key_is_stated: bool,
    /// Whether a running cluster has its CA already.
    pub(crate) is_adopted: bool,
    pub(crate) also_trust: Vec<PathBuf>,
    /// The CAs that the spec writes out. A layout reads no files, so its caller adds those in the files.
    pub(crate) anchors: Vec<Certificate>,
    /// Those who rely on this keyset but cannot be probed, so that a rotation needs their confirmation.
    pub(crate) unseen: Option<Party>,
    /// The token or the transit engine in which its keys are made.
    pub(crate) signer: Option<SignerUri>,
    /// How the labels of the keys that are made outside the store start.
    pub(crate) key_prefix: String,
    /// The caller's own place for its keys, which goes before `signer`.
    pub(crate) provider: Option<Arc<dyn KeyProvider>>,
    pub(crate) signed_by: SignedBy,
}

/// Who signs a keyset's new CAs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum SignedBy {
    Itself,
    /// Someone else, who is sent a request.
    Request,
    Keyset(KeysetRef),
    /// The PKI engine at this mount.
    Vault(VaultMount),
}

#[derive(Debug)]
pub(crate) struct WantedLeaf {
    pub(crate) id: LeafId,
    pub(crate) keyset: KeysetRef,
    pub(crate) request: Request,
    /// `key`, where the spec writes it.
    pub(crate) key: Option<KeySource>,
    pub(crate) stated: Stated,
}

/// What the spec writes of a leaf. An imported leaf keeps its own value for the rest.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stated {
    pub(crate) common_name: bool,
    pub(crate) organizations: bool,
    pub(crate) parts: Vec<SubjectPart>,
    pub(crate) validity: bool,
}

impl WantedLeaf {
    pub(crate) fn is_from_csr(&self) -> bool {
        self.key == Some(KeySource::Csr)
    }
}

#[derive(Debug)]
pub(crate) struct WantedOutput {
    /// Below `out`, with `/` between parts.
    pub(crate) path: String,
    pub(crate) shape: Shape,
    /// `None` for one of the layout's own.
    pub(crate) stated: Option<StatedOutput>,
}

impl WantedOutput {
    /// The member that it goes to, as the spec names it, if it goes to one alone.
    pub(crate) fn member(&self) -> Option<&str> {
        let stated = self.stated.as_ref().and_then(|own| own.member.as_deref());
        stated.or_else(|| Some(self.on_node()?.0))
    }

    /// What is deployed together with it: its Secret, its node, or the folder two levels down.
    pub(crate) fn group(&self) -> &str {
        match self.shape {
            Shape::File(_) => {
                let ends = self.path.match_indices('/').take(2);
                &self.path[..ends.last().map_or(0, |(end, _)| end)]
            }
            Shape::Secret { .. } | Shape::Patch { .. } => &self.path,
        }
    }

    /// The node that it is for and its path there, if it is below `nodes`.
    pub(crate) fn on_node(&self) -> Option<(&str, &str)> {
        self.path.strip_prefix("nodes/")?.split_once('/')
    }
}

/// What an entry of the spec's `outputs` says beyond the path and the content.
#[derive(Debug)]
pub(crate) struct StatedOutput {
    pub(crate) access: FileAccess,
    /// The member that was filled in for the placeholder.
    pub(crate) member: Option<String>,
}

/// The keys of one of a layout's Secrets, and what each holds.
pub(crate) type Entries = Vec<(&'static str, Content)>;

#[derive(Debug)]
pub(crate) enum Shape {
    File(Payload),
    Secret {
        name: String,
        metadata: Box<SecretMetadata>,
        entries: Vec<(String, Payload)>,
    },
    /// A merge patch for a Secret that someone else owns.
    Patch {
        name: String,
        entries: Vec<(String, Payload)>,
        removed: &'static [&'static str],
    },
}

impl Shape {
    /// Whether the output holds a private key.
    pub(crate) fn is_secret(&self) -> bool {
        let is_key = |content: &Content| matches!(content, Content::Key(_) | Content::CaKey(_));
        self.contents().iter().any(is_key)
    }

    pub(crate) fn contents(&self) -> Vec<Content> {
        let parts = self.payloads().flat_map(|(_, payload)| &payload.parts);
        parts.copied().collect()
    }

    /// A file's one payload, or each of a Secret's with its key.
    pub(crate) fn payloads(&self) -> impl Iterator<Item = (Option<&str>, &Payload)> {
        let (file, entries) = match self {
            Self::File(payload) => (Some((None, payload)), &[][..]),
            Self::Secret { entries, .. } | Self::Patch { entries, .. } => (None, &entries[..]),
        };
        let entries = entries.iter().map(|(key, payload)| (Some(&**key), payload));
        file.into_iter().chain(entries)
    }
}

/// What one Secret has beyond the namespace and labels that all have.
#[derive(Debug, Default)]
pub(crate) struct SecretMetadata {
    pub(crate) namespace: Option<String>,
    pub(crate) secret_type: Option<String>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
}

/// What one file or one key of a Secret holds: parts of the state, in some form.
#[derive(Debug)]
pub(crate) struct Payload {
    pub(crate) parts: Vec<Content>,
    pub(crate) form: Form,
    /// The CAs that a bundle has beyond those of its keysets.
    pub(crate) also_trust: Vec<Certificate>,
}

impl From<Content> for Payload {
    fn from(content: Content) -> Self {
        Self {
            parts: vec![content],
            form: Form::Usual,
            also_trust: Vec::new(),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// One part after another: certificates in PEM, keys in their traditional PEM, a CRL in DER.
    Usual,
    /// A chain's first certificate.
    LeafAlone,
    LeafInDer,
    Pkcs8,
    /// Bundles, followed by the CAs above their intermediates.
    WithRoots,
    CrlInPem,
    Pkcs12(Option<Passphrase>),
    /// Bundles as a PKCS#12 file.
    Truststore(Option<Passphrase>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Content {
    Chain(LeafRef),
    Key(LeafRef),
    Bundle(KeysetRef),
    /// The bundle for an installer that signs with its first certificate.
    SignerFirst(KeysetRef),
    /// That certificate's key.
    CaKey(KeysetRef),
    Crl(KeysetRef),
    /// The request for a CA's certificate, while it awaits its answer.
    Request(KeysetRef),
}

impl Content {
    /// The keyset whose trust bundle it is, if it is one.
    pub(crate) fn bundle_of(self) -> Option<KeysetRef> {
        match self {
            Self::Bundle(keyset) | Self::SignerFirst(keyset) => Some(keyset),
            _ => None,
        }
    }
}

/// A port on which a member serves `leaf` and trusts that leaf's keyset.
#[derive(Debug)]
pub(crate) struct Port {
    /// The member's name in etcd.
    pub(crate) member: String,
    /// The member's name in the spec, which differs where it runs several etcd clusters.
    pub(crate) node: Name,
    /// Which of the member's etcd clusters it belongs to, where there are several.
    pub(crate) cluster: Option<&'static str>,
    pub(crate) kind: PortKind,
    pub(crate) url: Url,
    pub(crate) leaf: LeafRef,
    /// The leaf's hosts that the layout derives, and that the spec does not write.
    pub(crate) implied_hosts: Vec<Host>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, Serialize, Deserialize)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub(crate) enum PortKind {
    Client,
    Peer,
    /// etcd-manager's own.
    Manager,
}

impl Port {
    /// What sets it apart from every other port of the spec.
    pub(crate) fn id(&self) -> (&str, PortKind) {
        (&self.member, self.kind)
    }

    /// The role of the leaf that it serves.
    pub(crate) fn role(&self) -> Role {
        match self.kind {
            PortKind::Peer => Role::Peer,
            PortKind::Client | PortKind::Manager => Role::Server,
        }
    }

    /// `MEMBER/server` or `MEMBER/peer`. In `outputs` it means the port's leaf, even a shared one.
    pub(crate) fn leaf_alias(&self) -> String {
        match self.kind {
            PortKind::Manager => format!("{}/manager-server", self.member),
            _ => format!("{}/{}", self.member, self.role()),
        }
    }

    /// What etcd and the spec call the port's member.
    pub(crate) fn member_names(&self) -> [&str; 2] {
        [&self.member, self.node.as_str()]
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} port, {})", self.member, self.kind, self.url)
    }
}
