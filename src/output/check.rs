//! Judges the files in `out`, each in the role and with the hosts that the spec gives it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use time::{Duration, OffsetDateTime};

use crate::error::{ProjectError, Remedy};
use crate::report::{Code, Finding, Report};
use crate::secret::Secret;
use crate::spec::{Content, Form, KeysetRef, Payload, Shape, Wanted, WantedOutput};
use crate::store::{Readers, disk};
use crate::text::Wiped;
use crate::value::Host;
use crate::verify::{RawFile, Revocations, Verifier};
use crate::x509::{Certificate, Usage};

/// One file, or one entry of a Secret, as it is on disk.
struct Part {
    content: Content,
    name: String,
    bytes: Wiped,
}

impl Part {
    /// None for a PKCS#12 or DER file, which etcd does not read.
    fn all_of(payload: &Payload, name: &str, bytes: &[u8]) -> Vec<Self> {
        if matches!(payload.form, Form::Pkcs12(_) | Form::LeafInDer) {
            return Vec::new();
        }
        let part = |content: &Content| Self {
            content: *content,
            name: name.to_owned(),
            bytes: bytes.to_vec().into(),
        };
        payload.parts.iter().map(part).collect()
    }

    fn folder(&self) -> Option<&Path> {
        Path::new(&self.name).parent()
    }

    fn raw(&self) -> RawFile<'_> {
        RawFile::new(&self.name, &self.bytes)
    }
}

/// Certificates that end within `expiry_window` get a warning.
pub(crate) fn check_folder(
    out: &Path,
    wanted: &Wanted,
    now: OffsetDateTime,
    expiry_window: Duration,
) -> Result<Report, ProjectError> {
    let mut report = Report::default();
    if !out.exists() {
        report.push(missing(&out.to_string_lossy()));
        return Ok(report);
    }

    // What is deployed together is judged together: a Secret, a node, or any other folder.
    let mut groups: BTreeMap<&str, Vec<&WantedOutput>> = BTreeMap::new();
    for output in &wanted.outputs {
        // A request is there only until it is answered, and etcd never reads it.
        if matches!(output.shape.contents()[..], [Content::Request(_)]) {
            continue;
        }
        let group = match output.shape {
            Shape::File(_) => {
                let ends = output.path.match_indices('/').take(2);
                &output.path[..ends.last().map_or(0, |(end, _)| end)]
            }
            Shape::Secret { .. } => &output.path,
            Shape::Patch { .. } => continue,
        };
        groups.entry(group).or_default().push(output);
    }

    let mut checker = Checker {
        out,
        wanted,
        now,
        expiry_window,
        bundles: BTreeMap::new(),
    };
    checker.bundles = checker.first_bundles()?;
    let reports = groups.par_iter().map(|(_, group)| checker.group(group));
    for part in reports.collect::<Result<Vec<_>, _>>()? {
        report.merge(part);
    }
    Ok(report)
}

struct Checker<'a> {
    out: &'a Path,
    wanted: &'a Wanted,
    now: OffsetDateTime,
    expiry_window: Duration,
    bundles: BTreeMap<KeysetRef, FirstBundle>,
}

/// The first output with a keyset's bundle. It serves the leaves that have none beside them.
struct FirstBundle {
    part: Part,
    /// What it holds, which its copies then need not parse again.
    cas: Vec<Certificate>,
}

impl Checker<'_> {
    fn first_bundles(&self) -> Result<BTreeMap<KeysetRef, FirstBundle>, ProjectError> {
        let mut bundles = BTreeMap::new();
        for keyset in self.wanted.keyset_refs() {
            let (bundle, mut parts) = (Content::Bundle(keyset), Vec::new());
            let mut outputs = self.wanted.outputs.iter();
            if let Some(output) = outputs.find(|output| output.shape.contents().contains(&bundle)) {
                self.read(output, &mut parts, &mut Report::default())?;
            }
            if let Some(part) = parts.into_iter().find(|part| part.content == bundle) {
                let cas = Certificate::parse_all(&part.bytes).unwrap_or_default();
                bundles.insert(keyset, FirstBundle { part, cas });
            }
        }
        Ok(bundles)
    }

    fn group(&self, outputs: &[&WantedOutput]) -> Result<Report, ProjectError> {
        let wanted = self.wanted;
        let mut report = Report::default();
        let mut parts = Vec::new();
        for output in outputs {
            self.read(output, &mut parts, &mut report)?;
        }

        // Of several with one content, a leaf goes with the last in its own folder, else the last.
        let (mut last, mut last_in_folder) = (HashMap::new(), HashMap::new());
        let mut first = HashMap::new();
        for (at, part) in parts.iter().enumerate() {
            first.entry(part.content).or_insert(part);
            if let Content::Bundle(keyset) | Content::SignerFirst(keyset) = part.content {
                last.insert(keyset, at);
                last_in_folder.insert((keyset, part.folder()), at);
            }
        }

        // Each bundle and CRL is read once, however many leaves lie beside it.
        let (mut verifiers, mut crls) = (HashMap::new(), HashMap::new());
        let mut with_leaves = HashSet::new();
        for part in &parts {
            let Content::Chain(leaf) = part.content else {
                continue;
            };
            let (request, keyset) = (&wanted[leaf].request, wanted[leaf].keyset);
            with_leaves.insert(keyset);
            let bundle = last_in_folder.get(&(keyset, part.folder()));
            let bundle = bundle.or(last.get(&keyset));
            let verifier = verifiers
                .entry((keyset, bundle))
                .or_insert_with(|| self.verifier(keyset, bundle.map(|at| &parts[*at])));
            let mut verifier = verifier.clone().hosts(request.hosts.iter().map(dialled));
            if let Some(crl) = first.get(&Content::Crl(keyset)) {
                let read = || Arc::new(Revocations::read(crl.raw()));
                verifier = verifier.revocations(crls.entry(keyset).or_insert_with(read).clone());
            }
            if !request.usages.contains(&Usage::ClientAuth) {
                verifier = verifier.without_gateway();
            }
            let key = first.get(&Content::Key(leaf)).map(|key| key.raw());
            report.merge(verifier.check_files(part.raw(), key, request.role));
        }
        for part in &parts {
            if let Content::Bundle(keyset) = part.content
                && !with_leaves.contains(&keyset)
            {
                report.merge(self.verifier(keyset, Some(part)).check_trust());
            }
        }
        Ok(report)
    }

    /// Trusts `bundle`, or else the keyset's first.
    fn verifier(&self, keyset: KeysetRef, bundle: Option<&Part>) -> Verifier {
        let first = self.bundles.get(&keyset);
        let cas = first.map_or(&[][..], |first| &first.cas);
        let verifier = match bundle.or(first.map(|first| &first.part)) {
            Some(bundle) => Verifier::from_file(bundle.raw().with_certificates(cas), self.now),
            None => Verifier::without_trust(self.now),
        };
        verifier.expiry_window(self.expiry_window)
    }

    fn read(
        &self,
        output: &WantedOutput,
        parts: &mut Vec<Part>,
        report: &mut Report,
    ) -> Result<(), ProjectError> {
        let path = self.out.join(&output.path);
        let name = path.to_string_lossy().into_owned();
        let Some((bytes, metadata)) =
            disk::read(&path).map_err(|error| ProjectError::read(&path, error))?
        else {
            report.push(missing(&name));
            return Ok(());
        };
        if output.shape.is_secret() && Readers::of(&metadata) == Readers::Anyone {
            let message = "it holds a private key, and anyone can read it";
            let has_mode = output
                .stated
                .as_ref()
                .is_some_and(|stated| stated.access.mode.is_some());
            let fix = if has_mode {
                "give it a narrower `mode` in the spec, and apply that"
            } else {
                "apply the spec"
            };
            let finding = Finding::warning(Code::KeyReadable, &name, message, fix);
            report.push(finding.with_remedy(Remedy::Apply));
        }

        let entries = match &output.shape {
            Shape::File(payload) => {
                parts.extend(Part::all_of(payload, &name, &bytes));
                return Ok(());
            }
            Shape::Secret { entries, .. } | Shape::Patch { entries, .. } => entries,
        };
        let secret = match Secret::parse(&*bytes) {
            Ok(secret) => secret,
            Err(error) => {
                let fix = "have it saved in the store and replaced";
                report.push(
                    Finding::error(Code::Unreadable, &name, error.to_string(), fix)
                        .with_remedy(Remedy::Overwrite),
                );
                return Ok(());
            }
        };
        for (key, payload) in entries {
            let name = format!("{name}#{key}");
            match secret.expose_entry(key) {
                Some(bytes) => parts.extend(Part::all_of(payload, &name, bytes)),
                None => report.push(missing(&name)),
            }
        }
        Ok(())
    }
}

fn missing(file: &str) -> Finding {
    let message = "the spec has this output, and it is not there";
    let fix = "apply the spec, which makes it or says what it waits for";
    Finding::error(Code::FileMissing, file, message, fix).with_remedy(Remedy::Apply)
}

/// A host that someone could dial: for a wildcard, one that it covers.
fn dialled(host: &Host) -> Host {
    let instance = host
        .dns()
        .and_then(|name| name.replacen('*', "any", 1).parse().ok());
    instance.unwrap_or_else(|| host.clone())
}
