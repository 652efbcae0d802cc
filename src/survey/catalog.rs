//! What every part of a survey looks things up in.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::check::Options;
use crate::report::Report;
use crate::scan::{Authority, File, Index, Inputs, Recognizer, Scan};
use crate::verify::{RawFile, Revocations, Verifier};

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
        let listing = leaf.content.certificates.first().and_then(|own| {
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
pub(super) struct CrlFile {
    pub(super) file: File,
    pub(super) revocations: Arc<Revocations>,
}

impl CrlFile {
    pub(super) fn read(file: &File) -> Self {
        Self {
            file: file.clone(),
            revocations: Arc::new(Revocations::read(RawFile::new(&file.name, &file.bytes))),
        }
    }

    /// Judges the file with no leaf.
    pub(super) fn check_alone(&self, options: &Options) -> Report {
        let verifier = options.tune(Verifier::without_trust(options.now));
        verifier.revocations(self.revocations.clone()).check_trust()
    }
}
