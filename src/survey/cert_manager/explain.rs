//! Points each finding about a foreseen Secret or ConfigMap at the field that caused it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::{Forecast, Foreseen, Resource, certificate_in};
use crate::report::{Code, Finding, Report};
use crate::scan::{Group, Job, Program, Scan, mentions_etcd};
use crate::survey::check::list;
use crate::survey::verdicts::BY_USE;
use crate::text::Wiped;
use crate::value::{go_duration, show_date};
use crate::x509::Certificate;

impl Forecast<'_> {
    /// `replaced` is the report on the inputs once the Secrets that are out of date are issued anew.
    pub(crate) fn explain(&self, scan: &Scan<'_>, report: &mut Report, replaced: Option<Report>) {
        let mut sources = HashMap::new();
        for source in &self.objects {
            let (object, group) = (&source.object, Group::of_object(&source.object));
            let files = object.values.iter().map(|(key, _)| group.name_of(key));
            sources.extend(files.map(|file| (file, source)));
            if !source.replaces {
                let (name, resource) = (&object.name, &self.resources[source.place]);
                report.note(format!(
                    "{name} is judged as it will be written for the {resource}"
                ));
            }
        }
        let is_replaced = |file: &str| sources.get(file).is_some_and(|source| source.replaces);
        let later = replaced.as_ref().map_or(&[][..], Report::findings);
        let errors = later.iter().filter(|each| each.is_error());
        report.push_all(errors.filter(|each| is_replaced(each.file())).cloned());

        let stand_ins = self.stand_ins.borrow();
        let is_unseen = |source: &Foreseen| {
            let values = source.object.values.iter();
            let mut cas = values
                .flat_map(|(_, bytes)| Certificate::parse_all(bytes))
                .flatten();
            cas.any(|ca| {
                ca.issuer()
                    .common_name()
                    .is_some_and(|name| stand_ins.contains_key(name))
            })
        };
        // The sources that a finding is about, its own file first.
        let involved = |finding: &Finding| {
            let texts = [finding.message(), finding.fix()].into_iter();
            let words = texts.flat_map(|text| text.split([' ', ',', ';', ')']));
            let names = [finding.file()].into_iter().chain(words);
            Vec::from_iter(
                names.filter_map(|name| sources.get(name.trim_end_matches(':')).copied()),
            )
        };
        let uses = scan.uses();
        let used = uses
            .iter()
            .filter_map(|each| each.certificate.as_ref()?.file.as_ref());
        let used: HashSet<_> = used.map(|file| &*file.name).collect();
        report.retain(|finding| {
            if let Some(Foreseen { object, .. }) = sources.get(finding.file()) {
                let is_empty = |(key, bytes): &(String, Arc<Wiped>)| {
                    bytes.is_empty() && finding.file().ends_with(key)
                };
                // Its role is a guess, and the inputs show that it is for something else.
                let is_bystander = !used.is_empty()
                    && !used.contains(finding.file())
                    && !mentions_etcd(&object.name);
                if object.is_secret && object.values.iter().any(is_empty)
                    || is_bystander && BY_USE.contains(&finding.code())
                {
                    return false;
                }
            }
            let names_stand_in = stand_ins
                .keys()
                .any(|subject| finding.message().contains(subject));
            if finding.is_about_issuer() {
                !names_stand_in && !involved(finding).into_iter().any(is_unseen)
            } else {
                !names_stand_in || finding.code() != Code::PeerRejected
            }
        });
        report.amend(|finding| {
            let mut resources =
                Vec::from_iter(involved(&finding).iter().map(|source| source.place));
            let mut seen = HashSet::new();
            resources.retain(|place| seen.insert(*place));
            let recurs =
                |each: &Finding| (each.code(), each.file()) == (finding.code(), finding.file());
            if is_replaced(finding.file()) && !later.iter().any(recurs) {
                return finding.with_fix("apply its Certificate, and cert-manager issues it anew");
            }
            let resources = Vec::from_iter(resources.iter().map(|place| &self.resources[*place]));
            match fix(&finding, &resources, sources.contains_key(finding.file())) {
                Some(fix) => finding.with_fix(fix),
                None => finding,
            }
        });
        report.push_all(self.findings.take());
        report.push_all(self.renewed_cas(scan));
    }

    /// A warning for each CA that cert-manager renews, and that a member has in a trust file.
    fn renewed_cas(&self, scan: &Scan<'_>) -> Vec<Finding> {
        let uses = scan.uses();
        let served = uses
            .iter()
            .filter(|each| each.program == Program::Etcd && matches!(each.job, Job::Serves(_)));
        let trust_files = served.filter_map(|each| each.trust.as_ref());
        let loaded = Vec::from_iter(trust_files.flat_map(|trust| trust.certificates()));
        let issued = self.issued.borrow();
        let warning = |(place, resource): (usize, &Resource<'_>)| {
            let real = self.real(true, resource.word(&["secretName"])?, resource.namespace);
            let real = real.and_then(certificate_in);
            let foreseen = issued.get(&place)?.as_ref()?.path.first();
            let ca = real
                .as_ref()
                .or(foreseen)
                .filter(|ca| loaded.contains(ca))?;
            let early = resource.word(&["renewBefore"]).and_then(go_duration);
            let early = early.unwrap_or((ca.not_after() - ca.not_before()) / 3);
            let date = show_date(ca.not_after().saturating_sub(early));
            let message = format!(
                "is renewed around {date}, and etcd does not load the new CA until it is restarted"
            );
            let fix = "give it a long duration and `privateKey: {rotationPolicy: Never}`, and restart the members after each renewal";
            Some(resource.warning(Code::CaNotReloaded, "duration", &message, fix))
        };
        let resources = self.resources.iter().enumerate();
        resources.filter_map(warning).collect()
    }
}

/// The fix for a finding about these resources. `is_own` says that its file is the first one's.
fn fix(finding: &Finding, resources: &[&Resource<'_>], is_own: bool) -> Option<String> {
    let first = resources.first()?;
    let hosts = |(key, are_addresses)| {
        let hosts = finding.hosts();
        let hosts = hosts.filter(|host| host.ip().is_some() == are_addresses);
        let hosts = Vec::from_iter(hosts.map(ToString::to_string));
        (!hosts.is_empty()).then(|| format!("{} to {}", list(&hosts), first.field(key)))
    };
    Some(match finding.code() {
        _ if finding.is_about_issuer() => {
            let fields = Vec::from_iter(resources.iter().map(|each| match each.kind {
                "Bundle" => each.field("sources"),
                _ => each.field("issuerRef"),
            }));
            format!("both sides need one CA, so check {}", list(&fields))
        }
        _ if !is_own || first.kind == "Bundle" => return None,
        Code::HostNotCovered | Code::CommonNameOnly => {
            let keys = [("dnsNames", false), ("ipAddresses", true)];
            match Vec::from_iter(keys.into_iter().filter_map(hosts)) {
                both if both.is_empty() => format!("add its hosts to {}", first.field("dnsNames")),
                both => format!("add {}", both.join(", and ")),
            }
        }
        Code::IpAsDnsName => format!(
            "move the address from spec.dnsNames to {}",
            first.field("ipAddresses")
        ),
        Code::IssuerUsage => "take spec.usages out of the Certificate of its CA".to_owned(),
        Code::UsageMissing => format!(
            "list both `server auth` and `client auth` in {}",
            first.field("usages")
        ),
        Code::NameNotAllowed | Code::ProxyCommonName => format!(
            "{}; its names are spec.dnsNames and {}",
            finding.fix(),
            first.field("commonName")
        ),
        Code::OutlivesIssuer | Code::ExpiresSoon => format!(
            "give a CA a longer life than its leaves; this one's is {}",
            first.field("duration")
        ),
        _ => return None,
    })
}
