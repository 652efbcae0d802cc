//! Outputs from the state alone, so that the same state always gives the same bytes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Display;
use std::path::Path;

use rayon::prelude::*;

use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::keyset::Keyset;
use crate::ops::{Changed, Decisions};
use crate::secret::Secret;
use crate::secret::checks::SecretError;
use crate::spec::{
    Content, Form, KeysetRef, LeafRef, Passphrase, Payload, Shape, Wanted, WantedOutput,
};
use crate::state::{Leaf, Material, State};
use crate::store::disk;
use crate::text::{Wiped, list_some};
use crate::x509::{Certificate, Identity, KeyEncoding, PrivateKey, chain_pem, pem};

/// What an output should hold.
pub(super) enum Expected {
    Bytes(Wiped),
    /// Something that is not made yet, as in a preview.
    Unknown,
    Nothing,
}

pub(super) struct Renderer<'a> {
    pub(super) wanted: &'a Wanted,
    pub(super) state: &'a State,
    /// Each keyset's bundle as PEM, which lies beside every one of its leaves.
    bundles: BTreeMap<KeysetRef, String>,
}

impl<'a> Renderer<'a> {
    pub(super) fn new(wanted: &'a Wanted, state: &'a State) -> Self {
        let bundle = |of: KeysetRef| Some((of, state.bundle(&wanted[of].name)?.to_pem()));
        Self {
            wanted,
            state,
            bundles: wanted.keyset_refs().filter_map(bundle).collect(),
        }
    }

    /// What an output will hold once `pending` is carried out.
    pub(super) fn expected(
        &self,
        shape: &Shape,
        pending: &Decisions,
    ) -> Result<Expected, ProjectError> {
        let contents = shape.contents();
        let changes = contents.iter().any(|content| pending.changes(*content));
        let loses_leaf = contents.iter().any(|content| match *content {
            Content::Chain(leaf) => pending.removes(&self.wanted[leaf].id),
            _ => false,
        });
        if !changes && !loses_leaf {
            return Ok(self
                .render(shape)?
                .map_or(Expected::Nothing, Expected::Bytes));
        }

        self.check_passphrases(shape)?;
        let will_do = |content: &Content| {
            pending.changes(*content)
                || is_optional(shape, *content)
                || self.part(*content, &Form::Usual).is_some()
        };
        let is_patch = matches!(shape, Shape::Patch { .. });
        let will_exist = is_patch || (!loses_leaf && contents.iter().all(will_do));
        Ok(if will_exist {
            Expected::Unknown
        } else {
            Expected::Nothing
        })
    }

    /// An output's bytes, or `None` while something that it needs does not exist.
    pub(super) fn render(&self, shape: &Shape) -> Result<Option<Wiped>, ProjectError> {
        let text = match shape {
            Shape::File(payload) => return self.payload(payload),
            Shape::Secret { .. } => self.secret(shape)?.map(|secret| secret.to_yaml()),
            Shape::Patch { removed, .. } => self
                .secret(shape)?
                .map(|secret| secret.to_merge_patch(removed)),
        };
        Ok(text.map(|text| Wiped::new(text.into_bytes())))
    }

    /// The Secret that an output holds, or whose entries it patches in.
    pub(super) fn secret(&self, shape: &Shape) -> Result<Option<Secret>, ProjectError> {
        let (Shape::Secret { name, entries, .. } | Shape::Patch { name, entries, .. }) = shape
        else {
            return Ok(None);
        };
        let mut data = BTreeMap::new();
        for (key, payload) in entries {
            match self.payload(payload)? {
                Some(bytes) => {
                    data.insert(&**key, bytes);
                }
                None if payload.parts.iter().all(|part| is_optional(shape, *part)) => {}
                None => return Ok(None),
            }
        }

        let secret = Secret::new(name, data).and_then(|secret| self.add_metadata(secret, shape));
        secret.map(Some).map_err(|cause| {
            ErrorKind::Issuing
                .error(format_args!("Secret {name}: {cause}"))
                .caused_by(cause)
        })
    }

    fn add_metadata(&self, mut secret: Secret, shape: &Shape) -> Result<Secret, SecretError> {
        if let Some(namespace) = &self.wanted.namespace {
            secret = secret.with_namespace(namespace)?;
        }
        for (key, value) in &self.wanted.labels {
            secret = secret.with_label(key, value)?;
        }
        let Shape::Secret { metadata, .. } = shape else {
            return Ok(secret);
        };
        secret = metadata
            .namespace
            .iter()
            .try_fold(secret, |s, name| s.with_namespace(name))?;
        secret = metadata
            .secret_type
            .iter()
            .try_fold(secret, |s, name| s.with_type(name))?;
        for (key, value) in &metadata.labels {
            secret = secret.with_label(key, value)?;
        }
        for (key, value) in &metadata.annotations {
            secret = secret.with_annotation(key, value)?;
        }
        Ok(secret)
    }

    pub(super) fn payload(&self, payload: &Payload) -> Result<Option<Wiped>, ProjectError> {
        match (&payload.form, &payload.parts[..]) {
            (Form::Pkcs12(stated), [Content::Chain(leaf), ..]) => {
                self.pkcs12(*leaf, stated.as_ref())
            }
            (Form::Truststore(stated), _) => self.truststore(payload, stated.as_ref()),
            (Form::Usual, [only]) if payload.also_trust.is_empty() => {
                Ok(self.part(*only, &Form::Usual))
            }
            (_, [first, ..]) if first.bundle_of().is_some() => {
                let cas = self.state.cas_in(self.wanted, payload);
                Ok(cas.map(|cas| cas.to_pem().into_bytes().into()))
            }
            (form, [only]) => Ok(self.part(*only, form)),
            (form, parts) => {
                let parts: Option<Vec<_>> =
                    parts.iter().map(|part| self.part(*part, form)).collect();
                Ok(parts.map(|parts| Vec::from_iter(parts.iter().map(|p| &p[..])).concat().into()))
            }
        }
    }

    fn pkcs12(
        &self,
        leaf: LeafRef,
        stated: Option<&Passphrase>,
    ) -> Result<Option<Wiped>, ProjectError> {
        let passphrase = self.passphrase(&self.wanted[leaf].id, stated)?;
        let (Some(chain), Some(key)) = (self.chain(leaf), self.key(leaf)) else {
            return Ok(None);
        };
        let file = Identity::new(chain, key.duplicate())
            .and_then(|identity| identity.to_stable_pkcs12(&passphrase.0));
        let wanted = &self.wanted[leaf];
        let keyset = &self.wanted[wanted.keyset].name;
        let file = file.map_err(|cause| ProjectError::issuing(keyset, &wanted.id, cause.into()))?;
        Ok(Some(file.into()))
    }

    fn truststore(
        &self,
        payload: &Payload,
        stated: Option<&Passphrase>,
    ) -> Result<Option<Wiped>, ProjectError> {
        let passphrase = self.passphrase(&self.cas_of(payload), stated)?;
        let Some(cas) = self.state.cas_in(self.wanted, payload) else {
            return Ok(None);
        };
        let file = cas.to_pkcs12(&passphrase.0).map_err(|cause| {
            let message = format!("the PKCS#12 file of {}: {cause}", self.cas_of(payload));
            ErrorKind::Issuing.error(message).caused_by(cause)
        })?;
        Ok(Some(file.into()))
    }

    /// The names of the keysets whose CAs it holds, for a message.
    fn cas_of(&self, payload: &Payload) -> String {
        let keysets = payload.parts.iter().filter_map(|part| part.bundle_of());
        list_some(&Vec::from_iter(
            keysets.map(|keyset| &self.wanted[keyset].name),
        ))
    }

    fn passphrase<'p>(
        &'p self,
        owner: &dyn Display,
        stated: Option<&'p Passphrase>,
    ) -> Result<&'p Passphrase, ProjectError> {
        let passphrase = stated.or(self.wanted.passphrase.as_ref());
        passphrase.ok_or_else(|| {
let message = format!("the PKCS#12 file of {owner} needs a passphrase; give one to this run, or write `passphrase` beside it in the spec");
ErrorKind::Argument.error(message).suggest([Remedy::OutputPassphrase]) })
    }

    /// Lets a preview fail as the run itself would.
    fn check_passphrases(&self, shape: &Shape) -> Result<(), ProjectError> {
        for (_, payload) in shape.payloads() {
            match (&payload.form, &payload.parts[..]) {
                (Form::Pkcs12(stated), [Content::Chain(leaf), ..]) => {
                    self.passphrase(&self.wanted[*leaf].id, stated.as_ref())?
                }
                (Form::Truststore(stated), _) => {
                    self.passphrase(&self.cas_of(payload), stated.as_ref())?
                }
                _ => continue,
            };
        }
        Ok(())
    }

    fn part(&self, content: Content, form: &Form) -> Option<Wiped> {
        let Self { wanted, state, .. } = *self;
        let keyset = |keyset: KeysetRef| state.keyset(&wanted[keyset].name);
        let encode_key = |key: &PrivateKey| match form {
            Form::Pkcs8 => key.expose_pem(KeyEncoding::Pkcs8).into_bytes(),
            _ => key.expose_pem(KeyEncoding::Traditional).into_bytes(),
        };
        let bytes = match content {
            Content::Chain(leaf) => match (form, self.chain(leaf)?) {
                (Form::LeafAlone, chain) => chain.first()?.to_pem().into_bytes(),
                (Form::LeafInDer, chain) => chain.first()?.der().to_vec(),
                (_, chain) => chain_pem(&chain).into_bytes(),
            },
            Content::Key(leaf) => encode_key(self.key(leaf)?),
            Content::Bundle(of) => self.bundles.get(&of)?.as_bytes().to_vec(),
            Content::SignerFirst(_) => state.cas_in(wanted, &content.into())?.to_pem().into_bytes(),
            Content::CaKey(of) => encode_key(keyset(of)?.signer_for_installers().private_key()?),
            Content::Request(of) => state
                .ledger(&wanted[of].name)
                .request()?
                .to_pem()
                .into_bytes(),
            Content::Crl(of) => match (form, &state.ledger(&wanted[of].name).crl()?.der) {
                (Form::CrlInPem, der) => pem::encode("X509 CRL", der).into_bytes(),
                (_, der) => der.clone(),
            },
        };
        Some(Wiped::new(bytes))
    }

    fn chain(&self, leaf: LeafRef) -> Option<Vec<Certificate>> {
        let leaf = self.state.leaf(self.wanted[leaf].id.as_str())?;
        Some(self.state.sendable(&leaf.keyset, leaf.chain()))
    }

    fn key(&self, leaf: LeafRef) -> Option<&PrivateKey> {
        let leaf = self.state.leaf(self.wanted[leaf].id.as_str())?;
        Some(leaf.identity()?.private_key())
    }
}

/// Whether an output is made even while it lacks this entry. A patch leaves alone what it lacks, so
/// a CRL need not wait for a request. A Secret does not wait for a CRL that a lost key cannot sign.
fn is_optional(shape: &Shape, content: Content) -> bool {
    match shape {
        Shape::File(_) => false,
        Shape::Secret { .. } => matches!(content, Content::Crl(_)),
        Shape::Patch { .. } => true,
    }
}

// Lets a preview without an age identity compare the outputs that hold keys.

/// Takes each key that is still encrypted from the outputs, where one has a copy. A key that none
/// has is marked as unknown, so the outputs that should hold it count as missing or out of date.
pub(crate) fn use_keys_in_outputs(out: &Path, wanted: &Wanted, changed: &mut Changed) {
    let mut missing = HashSet::new();
    let mut outputs = Vec::new();
    for output in &wanted.outputs {
        let mut keys = output.shape.contents();
        keys.retain(|content| is_encrypted(wanted, &changed.state, *content));
        if !keys.is_empty() {
            outputs.push(output);
            missing.extend(keys);
        }
    }
    let found = outputs.par_iter().flat_map(|output| keys_in(out, output));
    let found: HashMap<_, _> = found
        .map(|key| (key.public_key().fingerprint(), key))
        .collect();

    let state = &mut changed.state;
    for content in missing {
        match content {
            Content::Key(leaf) => {
                if let Some(leaf) = state.leaf_mut(&wanted[leaf].id)
                    && let Some(key) = found.get(&leaf.certificate().public_key().fingerprint())
                    && let Ok(identity) = Identity::new(leaf.chain().to_vec(), key.duplicate())
                {
                    leaf.material = Material::WithKey(identity);
                }
            }
            Content::CaKey(keyset) => {
                if let Some(keyset) = state.keyset_mut(&wanted[keyset].name) {
                    found.values().for_each(|key| keyset.use_copy_of_key(key));
                }
            }
            _ => {}
        }
        if is_encrypted(wanted, state, content) {
            changed.pending.mark_unknown(content);
        }
    }
}

fn is_encrypted(wanted: &Wanted, state: &State, content: Content) -> bool {
    match content {
        Content::Key(leaf) => {
            (state.leaf(wanted[leaf].id.as_str())).is_some_and(Leaf::is_encrypted)
        }
        Content::CaKey(keyset) => (state.keyset(&wanted[keyset].name))
            .is_some_and(|keyset: &Keyset| keyset.signer_for_installers().is_encrypted()),
        _ => false,
    }
}

/// A file that cannot be read has none. Comparing it reports that.
fn keys_in(out: &Path, output: &WantedOutput) -> Vec<PrivateKey> {
    let Ok(Some((bytes, _))) = disk::read(&out.join(&output.path)) else {
        return Vec::new();
    };
    let (Shape::Secret { .. }, Ok(secret)) = (&output.shape, Secret::parse(&*bytes)) else {
        return Vec::from_iter(PrivateKey::parse(&bytes));
    };
    let values = secret.expose_data().map(|(_, value)| value);
    values.flat_map(PrivateKey::parse).collect()
}
