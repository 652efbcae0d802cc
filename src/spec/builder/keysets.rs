//! Keysets: who signs each, and where its keys are.

use std::collections::HashSet;

use super::LayoutBuilder;
use crate::keyset::CaProfile;
use crate::spec::common::{KeysetOptions, Parent, TrustedCas};
use crate::spec::error::SpecError;
use crate::spec::layouts::Profile;
use crate::spec::wanted::{Content, KeysetRef, Shape, SignedBy, Wanted, WantedKeyset};
use crate::value::{Host, Name, Party};
use crate::x509::KeyAlgorithm;

impl LayoutBuilder<'_> {
    /// Adds a keyset with its trust-only Secret and its CRL, unless it is there already.
    ///
    /// `unseen` are those who rely on it but cannot be probed, and must be confirmed in a rotation.
    pub(crate) fn keyset(
        &mut self,
        name: &str,
        unseen: Option<Party>,
    ) -> Result<KeysetRef, SpecError> {
        if let Some(keyset) = self.wanted.find_keyset(name) {
            return Ok(keyset);
        }

        let options = self.spec.keysets.iter().find(|k| k.name.as_str() == name);
        self.line = options.map(|o| o.line).unwrap_or_default();
        let key = options.and_then(|o| o.key).or(self.spec.key);
        let algorithm = key.unwrap_or(self.profile.key);
        self.profile
            .check_key(algorithm)
            .map_err(|fault| self.error(fault))?;

        let profile = CaProfile::new(algorithm);
        let profile = match options {
            Some(options) => with_options(profile, options).map_err(|fault| self.error(fault))?,
            None => profile,
        };

        let also_trust = options.map_or(&[][..], |options| &options.also_trust);
        let files = also_trust.iter().filter_map(|each| match each {
            TrustedCas::File(path) => Some(path.0.clone().into()),
            TrustedCas::Inline(_) => None,
        });
        let inline = also_trust.iter().flat_map(TrustedCas::inline);
        let keyset = KeysetRef(self.wanted.keysets.len());
        self.wanted.keysets.push(WantedKeyset {
            name: name.parse::<Name>().map_err(|error| self.error(error))?,
            profile,
            key_is_stated: key.is_some(),
            is_adopted: options.is_some_and(|options| options.adopted),
            also_trust: files.collect(),
            anchors: inline.cloned().collect(),
            unseen,
            signer: options.and_then(|o| o.signer.clone()),
            key_prefix: format!("{}-{name}-", self.name),
            provider: None,
            signed_by: SignedBy::Itself,
        });
        self.output(
            format!("crl/{name}.crl"),
            Shape::File(Content::Crl(keyset).into()),
        )?;
        let entries = vec![("ca.crt", Content::Bundle(keyset))];
        self.secret(&[self.name.as_str(), name], entries)?;
        Ok(keyset)
    }

    /// Adds the keysets that only the spec's clients, leaves and other keysets use.
    pub(crate) fn add_listed_keysets(&mut self) -> Result<(), SpecError> {
        let spec = self.spec;
        let of_clients = spec.clients.iter().flat_map(|client| &client.keyset);
        let of_leaves = spec.leaves.iter().flat_map(|leaf| &leaf.keyset);
        let used: HashSet<_> = of_clients.chain(of_leaves).collect();
        let parents =
            HashSet::<_>::from_iter(spec.keysets.iter().filter_map(
                |options| match &options.parent {
                    Some(Parent::Keyset(parent)) if *parent != options.name => Some(parent),
                    _ => None,
                },
            ));
        for options in &spec.keysets {
            let name = options.name.as_str();
            if used.contains(&options.name) {
                self.keyset(name, Some(Party::Clients))?;
            } else if parents.contains(&options.name) {
                self.keyset(name, None)?;
            } else {
                // A misspelt name must not quietly become a new CA.
                self.line = options.line;
                self.existing_keyset("leaf signed by the keyset", name)?;
            }
        }
        Ok(())
    }

    pub(crate) fn existing_keyset(
        &self,
        what: &'static str,
        name: &str,
    ) -> Result<KeysetRef, SpecError> {
        self.wanted.find_keyset(name).ok_or_else(|| {
            let known = self.wanted.keysets.iter().map(|k| k.name.as_str());
            self.unknown(what, name, known)
        })
    }
}

fn with_options(mut profile: CaProfile, options: &KeysetOptions) -> Result<CaProfile, SpecError> {
    profile.validity = options.validity.unwrap_or(profile.validity);
    profile.subject.common_name = options.common_name.clone();
    profile.subject.organizations = options.organizations.clone();
    for (part, values) in options.parts.iter() {
        profile.subject.replace(part, values);
    }
    if let Some(stated) = &options.name_constraints {
        let constraints = profile.constraints.insert(Default::default());
        constraints.permitted.clone_from(&stated.permitted);
        constraints.excluded.clone_from(&stated.excluded);
    }
    profile.may_leave_root = options.parent == Some(Parent::Itself);
    profile
        .check()
        .map_err(|cause| SpecError::within(format!("keyset {}", options.name), cause))?;
    Ok(profile)
}

// Who signs each keyset and where its keys are, checked once all leaves and outputs are known.

impl LayoutBuilder<'_> {
    pub(crate) fn add_authorities(&mut self) -> Result<(), SpecError> {
        let mut listed = Vec::new();
        for options in &self.spec.keysets {
            self.line = options.line;
            let keyset = self.existing_keyset("keyset", options.name.as_str())?;
            listed.push((keyset, options.line));
            self.wanted[keyset].signed_by = match &options.parent {
                None | Some(Parent::Itself) => SignedBy::Itself,
                Some(Parent::Csr) => {
                    let path = format!("requests/{}.csr", options.name);
                    self.output(path, Shape::File(Content::Request(keyset).into()))?;
                    SignedBy::Request
                }
                Some(Parent::Vault(mount)) => SignedBy::Vault(mount.clone()),
                Some(Parent::Keyset(name)) => {
                    let parent = self.existing_keyset("keyset", name.as_str())?;
                    if self.wanted.lineage(parent).any(|above| above == keyset) {
                        return self.refuse(format!(
                            "{} is among its own parents; give the topmost keyset no `parent`",
                            options.name
                        ));
                    }
                    SignedBy::Keyset(parent)
                }
            };
        }
        for (keyset, line) in listed {
            let checked = self
                .check_signer(keyset)
                .and_then(|()| self.check_constraints(keyset));
            checked.map_err(|error| error.at(line))?;
        }
        Ok(())
    }

    fn check_signer(&self, keyset: KeysetRef) -> Result<(), SpecError> {
        let wanted = &self.wanted[keyset];
        let Some(signer) = &wanted.signer else {
            return Ok(());
        };
        if signer.vault().is_none() && wanted.profile.algorithm == KeyAlgorithm::Ed25519 {
            return Err(no_signer(
                &wanted.name,
                "a key on a token is RSA or ECDSA; give the keyset such a `key`",
            ));
        }
        self.wanted.check_external_key(keyset, self.profile)
    }

    /// Whether the CA that the spec describes would refuse one of the leaves below it.
    fn check_constraints(&self, keyset: KeysetRef) -> Result<(), SpecError> {
        let wanted = &self.wanted;
        let Some(constraints) = &wanted[keyset].profile.constraints else {
            return Ok(());
        };
        let mut leaves = wanted
            .leaves
            .iter()
            .filter(|leaf| wanted.lineage(leaf.keyset).any(|above| above == keyset));
        leaves.try_for_each(|leaf| {
            match constraints.first_refused(&leaf.request.hosts, &leaf.request.uris) {
                None => Ok(()),
                Some(name) => {
let is_loopback = name.parse().is_ok_and(|host: Host| host.is_loopback());
let other_fix = if is_loopback { ", set `loopback: false`" } else { "" };
Err(SpecError::new(format!("the `nameConstraints` of {} rule out {name}, which {} has; permit it{other_fix}, or drop it", wanted[keyset].name, leaf.id)))
}
            }
        })
    }
}

impl Wanted {
    /// Whether a keyset's `signer` or `parent` is in Vault.
    pub(crate) fn uses_vault(&self) -> bool {
        self.keysets.iter().any(|keyset| {
            let signer = keyset.signer.as_ref().and_then(|uri| uri.vault());
            signer.is_some() || matches!(keyset.signed_by, SignedBy::Vault(_))
        })
    }

    /// Checks that nothing needs the keyset's CA key itself.
    pub(crate) fn check_external_key(
        &self,
        keyset: KeysetRef,
        profile: &Profile,
    ) -> Result<(), SpecError> {
        let mut outputs = self.outputs.iter();
        let holder =
            outputs.find(|output| output.shape.contents().contains(&Content::CaKey(keyset)));
        let reason = match (profile.why_no_signer, holder) {
            (Some(reason), _) => reason.to_owned(),
            (None, Some(output)) => {
                format!("the output {} holds it; turn that output off", output.path)
            }
            (None, None) => return Ok(()),
        };
        Err(no_signer(&self[keyset].name, &reason))
    }
}

fn no_signer(keyset: &Name, reason: &str) -> SpecError {
    SpecError::new(format!(
        "the key of {keyset} cannot be kept outside the store: {reason}"
    ))
}
