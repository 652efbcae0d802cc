//! Judges the files in `out`, each in the role and with the hosts that the spec gives it.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use rayon::prelude::*;
use time::{Duration, OffsetDateTime};

use crate::error::{ProjectError, Remedy};
use crate::report::{Code, Finding, Report, Severity};
use crate::scan::{Authority, Entry, File, Group, Lookup, Pool};
use crate::secret::Secret;
use crate::spec::{Content, Form, KeysetRef, Payload, Port, Shape, Wanted, WantedOutput};
use crate::store::{Readers, disk};
use crate::survey::{Case, CrlFile, Options};
use crate::text::Wiped;
use crate::value::{EtcdVersion, Host};
use crate::x509::Usage;

/// One file, or one entry of a Secret, as it is on disk.
struct Part {
    content: Content,
    file: File,
}

/// Without an `expiry_window`, the verifier has its default.
pub(crate) fn check_folder(
    out: &Path,
    wanted: &Wanted,
    now: OffsetDateTime,
    expiry_window: Option<Duration>,
    version: EtcdVersion,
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
        if !matches!(output.shape, Shape::Patch { .. }) {
            groups.entry(output.group()).or_default().push(output);
        }
    }

    let mut checker = Checker {
        out,
        wanted,
        options: Options {
            now,
            window: expiry_window,
            lookup: Lookup {
                version: Some(version),
                ..Lookup::default()
            },
        },
        trust_files: Pool::default(),
        bundles: BTreeMap::new(),
    };
    checker.bundles = checker.first_bundles()?;
    let reports = groups.par_iter().map(|(_, group)| checker.group(group));
    for part in reports.collect::<Result<Vec<_>, _>>()? {
        report.merge(part);
    }
    if !report.findings().is_empty() {
        let nodes: HashSet<_> = wanted.ports.iter().flat_map(Port::member_names).collect();
        let owned = wanted.outputs.iter().filter_map(|output| {
            let in_folder = output
                .path
                .strip_prefix("members/")
                .and_then(|rest| rest.split('/').next());
            let member = output
                .member()
                .or(in_folder)
                .filter(|name| nodes.contains(name))?;
            Some((
                out.join(&output.path).to_string_lossy().into_owned(),
                member,
            ))
        });
        let owned = Vec::from_iter(owned);
        report.add_facts(owned.iter().map(|(file, member)| (&**file, *member)));
    }
    Ok(report)
}

struct Checker<'a> {
    out: &'a Path,
    wanted: &'a Wanted,
    options: Options,
    /// A bundle lies beside each of thousands of leaves, and is parsed once.
    trust_files: Pool,
    /// The first output with each keyset's bundle. It serves the leaves that have none beside them.
    bundles: BTreeMap<KeysetRef, Arc<Authority>>,
}

impl Checker<'_> {
    fn first_bundles(&self) -> Result<BTreeMap<KeysetRef, Arc<Authority>>, ProjectError> {
        let mut bundles = BTreeMap::new();
        for keyset in self.wanted.keyset_refs() {
            let (bundle, mut parts) = (Content::Bundle(keyset), Vec::new());
            let is_pem_bundle = |(_, payload): (_, &Payload)| {
                payload.parts.contains(&bundle) && !matches!(payload.form, Form::Truststore(_))
            };
            let mut outputs = self.wanted.outputs.iter();
            if let Some(output) = outputs.find(|output| output.shape.payloads().any(is_pem_bundle))
            {
                self.read(output, &mut parts, &mut Report::default())?;
            }
            let part = parts.iter().find(|part| part.content == bundle);
            bundles.extend(part.map(|part| (keyset, Authority::of_file(&part.file))));
        }
        Ok(bundles)
    }

    fn group(&self, outputs: &[&WantedOutput]) -> Result<Report, ProjectError> {
        let mut report = Report::default();
        let mut parts = Vec::new();
        for output in outputs {
            self.read(output, &mut parts, &mut report)?;
        }

        // Of several bundles of one keyset, a leaf goes with the last in its own folder, else the last.
        let (mut bundles, mut crls, mut keys) = (HashMap::new(), HashMap::new(), HashMap::new());
        for Part { content, file } in &parts {
            match *content {
                Content::Bundle(keyset) | Content::SignerFirst(keyset) => {
                    let trust = Authority::of_file(file);
                    bundles.insert((keyset, Some(&file.group)), trust.clone());
                    bundles.insert((keyset, None), trust);
                }
                Content::Crl(keyset) => {
                    _ = crls
                        .entry(keyset)
                        .or_insert(LazyCell::new(|| CrlFile::read(file)))
                }
                Content::Key(leaf) => _ = keys.entry(leaf).or_insert(file),
                _ => {}
            }
        }

        let mut with_leaves = HashSet::new();
        for Part { content, file } in &parts {
            let Content::Chain(leaf) = *content else {
                continue;
            };
            let (request, keyset) = (&self.wanted[leaf].request, self.wanted[leaf].keyset);
            with_leaves.insert(keyset);
            let beside = bundles
                .get(&(keyset, Some(&file.group)))
                .or(bundles.get(&(keyset, None)));
            let case = Case {
                key: keys.get(&leaf).copied().cloned(),
                crl: crls.get(&keyset).map(|crl| CrlFile::clone(crl)),
                hosts: request.hosts.iter().map(dialled).collect(),
                gateway: request.usages.contains(&Usage::ClientAuth),
                ..Case::new(file, request.role, beside.or(self.bundles.get(&keyset)))
            };
            report.merge(case.judge(&self.options));
        }
        for Part { content, file } in &parts {
            if matches!(content, Content::Bundle(keyset) if !with_leaves.contains(keyset)) {
                report.merge(Authority::of_file(file).check_alone(&self.options, false));
            }
        }
        Ok(report)
    }

    /// None for a PKCS#12 or DER file, which etcd does not read.
    fn parts(&self, payload: &Payload, group: &Arc<Group>, name: &str, bytes: &[u8]) -> Vec<Part> {
        if matches!(
            payload.form,
            Form::Pkcs12(_) | Form::Truststore(_) | Form::LeafInDer
        ) {
            return Vec::new();
        }
        let bytes = Arc::new(Wiped::new(bytes.to_vec()));
        let file = Arc::new(match payload.parts[..] {
            [Content::Chain(_) | Content::Key(_), ..] => Entry::read_value(group, name, &bytes),
            _ => Entry::of_value(group, name, &bytes, &self.trust_files),
        });
        let part = |&content| Part {
            content,
            file: file.clone(),
        };
        payload.parts.iter().map(part).collect()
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
                let group = Arc::new(Group::Folder(disk::folder_of(&path).to_owned()));
                let file_name = output.path.rsplit('/').next().unwrap_or_default();
                parts.extend(self.parts(payload, &group, file_name, &bytes));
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
        let group = Arc::new(Group::Embedded {
            file: name,
            path: String::new(),
        });
        for (key, payload) in entries {
            match secret.expose_entry(key) {
                Some(bytes) => parts.extend(self.parts(payload, &group, key, bytes)),
                // A member starts without the CRL, unless its settings name that.
                None if output.stated.is_none()
                    && matches!(payload.parts[..], [Content::Crl(_)]) =>
                {
                    report.push(missing(&group.name_of(key)).with_severity(Severity::Warning));
                }
                None => report.push(missing(&group.name_of(key))),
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
