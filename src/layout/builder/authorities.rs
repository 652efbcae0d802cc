//! Who signs each keyset and where its keys are, checked once all leaves and outputs are known.

use super::base::LayoutBuilder;
use crate::layout::wanted::{Content, KeysetRef, Shape, SignedBy, Wanted};
use crate::spec::Parent;
use crate::spec::error::{Fault, SpecError};
use crate::spec::profile::Profile;
use crate::value::Host;
use crate::x509::KeyAlgorithm;

impl LayoutBuilder<'_> {
    pub(super) fn add_authorities(&mut self) -> Result<(), SpecError> {
        let mut listed = Vec::new();
        for options in &self.spec.keysets {
            self.line = options.line;
            let keyset = self.existing_keyset("keyset", options.name.as_str())?;
            listed.push((keyset, options.line));
            self.wanted[keyset].signed_by = match &options.parent {
                None => SignedBy::Itself,
                Some(Parent::Csr) => {
                    let path = format!("requests/{}.csr", options.name);
                    self.output(path, Shape::File(Content::Request(keyset).into()))?;
                    SignedBy::Request
                }
                Some(Parent::Keyset(name)) => {
                    let parent = self.existing_keyset("keyset", name.as_str())?;
                    if self.wanted.lineage(parent).any(|above| above == keyset) {
                        return Err(self.error(Fault::ParentLoop(options.name.clone())));
                    }
                    SignedBy::Keyset(parent)
                }
            };
        }
        for (keyset, line) in listed {
            let checked = self
                .check_signer(keyset)
                .and_then(|()| self.check_constraints(keyset));
            checked.map_err(|fault| SpecError::new(line, fault))?;
        }
        Ok(())
    }

    fn check_signer(&self, keyset: KeysetRef) -> Result<(), Fault> {
        let wanted = &self.wanted[keyset];
        if wanted.signer.is_none() {
            return Ok(());
        }
        if wanted.profile.algorithm == KeyAlgorithm::Ed25519 {
            return Err(Fault::NoSigner {
                keyset: wanted.name.clone(),
                reason: "a key on a token is RSA or ECDSA; give the keyset such a `key`".to_owned(),
            });
        }
        self.wanted.check_external_key(keyset, self.profile)
    }

    /// Whether the CA that the spec describes would refuse one of the leaves below it.
    fn check_constraints(&self, keyset: KeysetRef) -> Result<(), Fault> {
        let wanted = &self.wanted;
        let constraints = &wanted[keyset].profile.constraints;
        let mut leaves = wanted
            .leaves
            .iter()
            .filter(|leaf| wanted.lineage(leaf.keyset).any(|above| above == keyset));
        leaves.try_for_each(|leaf| {
            match constraints.first_refused(&leaf.request.hosts, &leaf.request.uris) {
                None => Ok(()),
                Some(name) => Err(Fault::NotPermitted {
                    keyset: wanted[keyset].name.clone(),
                    leaf: leaf.id.to_string(),
                    is_loopback: name.parse().is_ok_and(|host: Host| host.is_loopback()),
                    name,
                }),
            }
        })
    }
}

impl Wanted {
    /// Checks that nothing needs the keyset's CA key itself.
    pub(crate) fn check_external_key(
        &self,
        keyset: KeysetRef,
        profile: &Profile,
    ) -> Result<(), Fault> {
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
        Err(Fault::NoSigner {
            keyset: self[keyset].name.clone(),
            reason,
        })
    }
}
