//! One question to the verifier, and what a survey looks its files up in.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use super::check::Options;
use crate::report::{Code, Finding, Report, Severity};
use crate::scan::{Authority, Entry, File, Group, Index, Inputs, Recognizer, Scan};
use crate::value::{EtcdVersion, Host};
use crate::verify::{RawFile, Revocations, Verifier};
use crate::x509::{Certificate, Role, TrustBundle};

/// The scan, with what judging needs beside it.
pub(super) struct Catalog<'a> {
    pub(super) options: &'a Options,
    pub(super) inputs: &'a Inputs,
    pub(super) index: &'a Index<'a>,
    pub(super) loose: &'a Recognizer<'a>,
    /// The CRL files by their address, each read when it is first needed.
    crls: HashMap<usize, OnceLock<CrlFile>>,
}

impl<'a> Catalog<'a> {
    pub(super) fn new(options: &'a Options, scan: &'a Scan<'a>) -> Self {
        let entries = scan.index.inputs().entries().iter();
        let crls = entries.filter(|file| file.is_crl() || file.content.crl.is_some());
        Self {
            options,
            inputs: scan.index.inputs(),
            index: scan.index,
            loose: &scan.loose,
            crls: crls.map(|file| (address(file), OnceLock::new())).collect(),
        }
    }

    /// A CRL by the leaf's issuer that lists it, else the CRL of the trust file's name.
    pub(super) fn crl_for(&self, leaf: &File, trust: Option<&Authority>) -> Option<CrlFile> {
        let trust = trust.and_then(|trust| trust.file.as_ref());
        let named = trust.and_then(|trust| self.index.set(trust).find(|file| file.is_crl()));
        let listing = leaf.first_certificate().and_then(|own| {
            let files = self.index.crls_naming(own.issuer()).iter();
            let mut crls = files.filter_map(|file| self.crl(file));
            crls.find(|crl| crl.revocations.lists(own.serial()))
        });
        listing.or_else(|| self.crl(named?)).cloned()
    }

    fn crl(&self, file: &File) -> Option<&CrlFile> {
        let crl = self.crls.get(&address(file))?;
        Some(crl.get_or_init(|| CrlFile::read(file)))
    }
}

/// Tells files apart, since two may share a name.
fn address(file: &File) -> usize {
    Arc::as_ptr(file).addr()
}

/// A CRL file as etcd reads it, read once for all the leaves that are looked up in it.
#[derive(Clone)]
pub(crate) struct CrlFile {
    pub(super) file: File,
    pub(super) revocations: Arc<Revocations>,
}

impl CrlFile {
    pub(crate) fn read(file: &File) -> Self {
        Self {
            file: file.clone(),
            revocations: Arc::new(Revocations::read(RawFile::new(&file.name, &file.bytes))),
        }
    }

    /// Judges the file with no leaf.
    pub(crate) fn check_alone(&self, options: &Options) -> Report {
        let verifier = options.tune(Verifier::without_trust(options.now));
        verifier.revocations(self.revocations.clone()).check_trust()
    }
}

impl Authority {
    /// Judges the CAs with no leaf. If one of them `is_needed`, none being valid is an error.
    pub(crate) fn check_alone(&self, options: &Options, is_needed: bool) -> Report {
        let mut answer = self.verifier(options).check_trust();
        let findings = answer.findings().iter();
        let lapses = findings.filter(|finding| is_needed && finding.code() == Code::Expired);
        let errors = Vec::from_iter(lapses.map(|f| f.clone().with_severity(Severity::Error)));
        answer.push_all(errors);
        answer
    }

    fn verifier(&self, options: &Options) -> Verifier {
        let read = || {
            options.tune(match &self.file {
                Some(file) => Verifier::from_file(raw(file), options.now),
                None => {
                    let bundle: TrustBundle = self.certificates.iter().cloned().collect();
                    Verifier::named(&self.name, bundle, options.now)
                }
            })
        };
        // Most trust files serve one leaf, so only one that is asked for again is kept.
        if self.is_asked.swap(true, Ordering::Relaxed) {
            Verifier::clone(self.verifier.get_or_init(|| Box::new(read())))
        } else {
            read()
        }
    }
}

/// One question to the verifier.
#[derive(Clone)]
pub(crate) struct Case {
    pub(crate) leaf: File,
    pub(crate) role: Role,
    pub(crate) key: Option<File>,
    /// With none, all but the issuer is judged.
    pub(crate) trust: Option<Arc<Authority>>,
    pub(crate) crl: Option<CrlFile>,
    pub(crate) hosts: Vec<Host>,
    /// Whether a server leaf must also serve etcd's JSON gateway.
    pub(crate) gateway: bool,
    /// The release of the etcd that judges it, if a deployment tells.
    pub(crate) version: Option<EtcdVersion>,
    /// The settings that name the leaf and its key, each with its place.
    pub(crate) leaf_setting: Option<String>,
    pub(crate) key_setting: Option<String>,
}

impl Case {
    pub(crate) fn new(leaf: &File, role: Role, trust: Option<&Arc<Authority>>) -> Self {
        Self {
            leaf: leaf.clone(),
            role,
            key: None,
            trust: trust.cloned(),
            crl: None,
            hosts: Vec::new(),
            gateway: false,
            version: None,
            leaf_setting: None,
            key_setting: None,
        }
    }

    pub(super) fn chain(&self) -> &[Certificate] {
        &self.leaf.content.certificates
    }

    pub(crate) fn judge(&self, options: &Options) -> Report {
        let mut verifier = match &self.trust {
            Some(trust) => trust.verifier(options),
            None => options.tune(Verifier::without_trust(options.now)),
        };
        let version = self.version.or(options.lookup.version);
        verifier = verifier.etcd_version(version.unwrap_or_default());
        if let Some(crl) = &self.crl {
            verifier = verifier.revocations(crl.revocations.clone());
        }
        if !self.gateway {
            verifier = verifier.without_gateway();
        }
        let verifier = verifier.hosts(self.hosts.iter().cloned());
        verifier.check_files(raw(&self.leaf), self.key.as_deref().map(raw), self.role)
    }
}

/// The warning for a CA key that is deployed with the leaves.
///
/// The fix leaves the key where it is. Under Karmada's Helm chart other components mount it from
/// the same Secret, and kubeadm and k3s renew their leaves with it.
pub(super) fn exposed(key: &Entry) -> Finding {
    let fix = match *key.group {
        Group::Folder(_) => {
            "mount only the files that etcd opens; leave the key on the node if anything there, such as kubeadm, signs with it"
        }
        _ => {
            "list only the keys that etcd opens under its volume's `items`; leave the key in the Secret, since other components may sign with it"
        }
    };
    let message = "this CA key is deployed with etcd's leaves, and etcd has no use for it; \
                   whoever reads it can issue any certificate";
    Finding::warning(Code::CaKeyExposed, &key.name, message, fix)
}

fn raw(entry: &Entry) -> RawFile<'_> {
    RawFile::new(&entry.name, entry.unpacked.as_ref().unwrap_or(&entry.bytes))
        .with_certificates(&entry.content.certificates)
        .with_keys(&entry.content.keys)
}
