//! The report of a probe, which a rotation takes as evidence.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;

use serde::ser::{self, SerializeStruct};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use time::format_description::well_known::Rfc3339;
use time::{Duration, OffsetDateTime};

use crate::error::{ErrorKind, ProjectError, Remedy};
use crate::report::{Code, Finding, Metrics, Report, lifetime};
use crate::text::{self, Page, Style, Table, list_some, printable};
use crate::tls::Refused;
use crate::tls::{Observation, ProbeFailure};
use crate::value::{Name, show_date};
use crate::verify::Verifier;
use crate::x509::Role;

/// What running members serve and have loaded, and what is wrong with it.
///
/// It is the evidence that [`Rotation::evidence`](crate::Rotation::evidence) takes, and can travel
/// as JSON. Its [text](crate#text) ends with the findings and the verdict.
///
/// ```
/// use etcd_pki::{Observation, ProbeFailure, ProbeReport};
///
/// let now = etcd_pki::parse_time("2027-01-31")?;
/// let down = Observation::failed("https://192.0.2.1:2380".parse()?, ProbeFailure::Refused, now);
/// let json = serde_json::to_vec(&ProbeReport::from_observations([down], now))?;
///
/// assert!(!ProbeReport::from_json(&json)?.report().is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct ProbeReport {
    time: OffsetDateTime,
    entries: Vec<Entry>,
    pub(crate) report: Report,
    /// Each keyset's revision at the time, which dates the report whatever the clocks say.
    pub(super) revisions: BTreeMap<Name, u64>,
    pub(super) restart: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Entry {
    member: Option<String>,
    #[serde(flatten)]
    seen: Observation,
}

impl ProbeReport {
    /// A report of what was seen since `time`. Each chain is judged as a server's, but not who
    /// signed it.
    pub fn from_observations(
        observations: impl IntoIterator<Item = Observation>,
        time: OffsetDateTime,
    ) -> Self {
        Self::judged(observations, &Verifier::without_trust(time), time)
    }

    pub(crate) fn judged(
        observations: impl IntoIterator<Item = Observation>,
        verifier: &Verifier,
        time: OffsetDateTime,
    ) -> Self {
        let mut this = Self::new(time);
        for seen in observations {
            let verifier = verifier.clone().hosts([seen.url().host().clone()]);
            this.add(None, seen, &verifier, Role::Server);
        }
        this.add_facts();
        this
    }

    /// Reads the JSON of a report back, with its findings and its verdict.
    pub fn from_json(bytes: &[u8]) -> Result<Self, ProjectError> {
        let fault = |reason: &dyn fmt::Display| {
            let message = format!(
                "this is not the JSON of a probe: {}",
                printable(&reason.to_string())
            );
            ErrorKind::Argument
                .error(message)
                .suggest([Remedy::GatherEvidence])
        };
        let text = text::decode(bytes).map_err(|error| fault(&error))?;
        serde_json::from_str(&text).map_err(|error| fault(&error))
    }

    pub(super) fn new(time: OffsetDateTime) -> Self {
        Self {
            time,
            entries: Vec::new(),
            report: Report::default(),
            revisions: BTreeMap::new(),
            restart: Vec::new(),
        }
    }

    /// When the probing began.
    pub fn time(&self) -> OffsetDateTime {
        self.time
    }

    /// What was seen at each URL.
    pub fn observations(&self) -> impl Iterator<Item = &Observation> {
        self.entries.iter().map(|entry| &entry.seen)
    }

    /// The same, each with the name of the member that the spec has at that URL.
    pub fn endpoints(&self) -> impl Iterator<Item = (Option<&str>, &Observation)> {
        self.entries
            .iter()
            .map(|entry| (entry.member.as_deref(), &entry.seen))
    }

    /// The revision that a keyset had, if the probe could tell from the store or `pki.lock`.
    pub fn revision(&self, keyset: &str) -> Option<u64> {
        self.revisions.get(keyset).copied()
    }

    /// The members that must restart once they have their current files, since they have loaded
    /// other CAs than the store's. A member that could not be probed is not among them.
    pub fn restart(&self) -> &[String] {
        &self.restart
    }

    /// Gives each finding about a URL its member, and the leaf that is served there.
    pub(super) fn add_facts(&mut self) {
        let urls = self.observations().map(|seen| seen.url().to_string());
        let urls: HashMap<_, _> = urls.zip(&self.entries).collect();
        self.report.amend(|finding| match urls.get(finding.file()) {
            Some(entry) if finding.hosts().next().is_none() => {
                finding.at_hosts([entry.seen.url().host().clone()])
            }
            _ => finding,
        });
        self.report.add_facts(
            urls.iter()
                .filter_map(|(url, entry)| Some((&**url, entry.member.as_deref()?))),
        );
    }

    /// The findings. A member that cannot be probed is an error.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// Makes warnings count against [`Report::is_ok`] too.
    #[must_use]
    pub fn strict(mut self) -> Self {
        self.report = self.report.strict();
        self
    }

    /// Adds your own words for each finding's [`Remedy`] to its fix, such as a command to paste.
    #[must_use]
    pub fn with_commands(mut self, word: impl Fn(&Remedy) -> String) -> Self {
        self.report = self.report.with_commands(word);
        self
    }

    pub(super) fn add(
        &mut self,
        member: Option<&str>,
        seen: Observation,
        verifier: &Verifier,
        role: Role,
    ) {
        let url = seen.url().to_string();
        match seen.failure() {
            Some(ProbeFailure::PlainHttp) if member.is_some() && !seen.url().is_tls() => {}
            Some(failure) => self.report.push(unreachable(&url, failure)),
            None => self
                .report
                .merge(verifier.check_chain(&url, seen.chain(), role)),
        }
        if let Some(refusal) = &seen.details.refusal {
            let (cause, fix) = refusal.cause_and_fix();
            let code = if let Refused::SourceAddress { .. } = refusal {
                Code::PeerRejected
            } else {
                Code::ClientRejected
            };
            let message = format!("the member refuses the client certificate, {cause}");
            self.report.push(Finding::error(code, &url, message, fix));
        }
        let member = member.map(str::to_owned);
        self.entries.push(Entry { member, seen });
    }
}

fn unreachable(url: &str, failure: &ProbeFailure) -> Finding {
    let fix = "check the URL, and that the member runs and can be reached from here";
    Finding::error(Code::Unreachable, url, failure.to_string(), fix)
}

impl fmt::Display for ProbeReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let page = &mut Page::new(f);
        let answered = |entry: &&Entry| entry.seen.failure().is_none();
        let (answered, failed): (Vec<_>, Vec<_>) = self.entries.iter().partition(answered);
        for entry in answered {
            page.headline(Style::Heading, &entry.to_string(), "")?;
            page.table(&describe(&entry.seen))?;
        }
        // The findings say why, except where the spec itself gives a URL without TLS.
        let is_plain = |entry: &&Entry| entry.seen.failure() == Some(&ProbeFailure::PlainHttp);
        let (plain, failed): (Vec<_>, Vec<_>) = failed.into_iter().partition(is_plain);
        for (label, entries) in [("plain HTTP", plain), ("no TLS connection", failed)] {
            if !entries.is_empty() {
                page.headline(Style::Heading, label, format!(": {}", page.list(entries)))?;
            }
        }
        self.report.conclude(page)
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.member {
            Some(member) => write!(f, "{} ({member})", self.seen.url()),
            None => write!(f, "{}", self.seen.url()),
        }
    }
}

/// What one port serves and has loaded.
fn describe(seen: &Observation) -> Table {
    let mut table = Table::default();
    let mut row = |label: &str, text: &str| table.row(["", label, text]);
    for served in seen.chain() {
        let (subject, issuer) = (served.subject(), served.issuer());
        let end = show_date(served.not_after());
        row("serves", &format!("{subject}, from {issuer}, until {end}"));
    }
    match seen.loaded_cas() {
        None => row("loaded", "unknown: it asks for no client certificate"),
        Some([]) => row("loaded", "no CA"),
        Some(cas) => cas.iter().for_each(|ca| row("loaded", &ca.to_string())),
    }
    if let Some(is_accepted) = seen.accepted() {
        row("client", if is_accepted { "accepted" } else { "refused" });
    }
    if let Some(is_enforced) = seen.enforces_crl() {
        row(
            "CRL",
            if is_enforced {
                "enforced"
            } else {
                "not enforced"
            },
        );
    }
    if let Some(members) = seen.members() {
        let names = Vec::from_iter(members.iter().map(|member| &member.name));
        row("members", &list_some(&names));
    }
    table
}

impl Serialize for ProbeReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("ProbeReport", 7)?;
        fields.serialize_field("version", &1)?;
        fields.serialize_field("ok", &self.report.is_ok())?;
        let time = self.time.format(&Rfc3339).map_err(ser::Error::custom)?;
        fields.serialize_field("time", &time)?;
        fields.serialize_field("revisions", &self.revisions)?;
        fields.serialize_field("restart", &self.restart)?;
        fields.serialize_field("endpoints", &self.entries)?;
        fields.serialize_field("findings", self.report.findings())?;
        fields.end()
    }
}

impl<'de> Deserialize<'de> for ProbeReport {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Json {
            version: u64,
            ok: Option<bool>,
            #[serde(with = "time::serde::rfc3339")]
            time: OffsetDateTime,
            #[serde(default)]
            revisions: BTreeMap<Name, u64>,
            #[serde(default)]
            restart: Vec<String>,
            endpoints: Vec<Entry>,
            findings: Option<Vec<serde_json::Value>>,
        }

        let json = Json::deserialize(deserializer)?;
        if json.version != 1 {
            return Err(de::Error::custom(format_args!(
                "it has version {}, not 1",
                json.version
            )));
        }

        let mut report = Report::default();
        match json.findings {
            // A later release may write codes that this one does not know.
            Some(findings) => {
                report.push_all(findings.into_iter().flat_map(serde_json::from_value))
            }
            None => report.push_all(json.endpoints.iter().filter_map(|Entry { seen, .. }| {
                Some(unreachable(&seen.url().to_string(), seen.failure()?))
            })),
        }
        if json.ok == Some(false) && report.is_ok() {
            report = report.strict();
            if report.is_ok() {
                let message = "the probe was not ok, for a reason that its JSON does not give in a known form";
                report.push(Finding::error(
                    Code::Unreadable,
                    "the evidence",
                    message,
                    "probe again",
                ));
            }
        }

        // An observation's time lacks its fraction of a second.
        let seen_by = json
            .endpoints
            .iter()
            .map(|entry| entry.seen.time().saturating_add(Duration::SECOND));
        Ok(Self {
            time: seen_by.fold(json.time, OffsetDateTime::min),
            entries: json.endpoints,
            report,
            revisions: json.revisions,
            restart: json.restart,
        })
    }
}

// A probe's report as metrics.

impl ProbeReport {
    /// Names the cluster, for the `cluster` label of the metrics.
    ///
    /// A probe of a spec's members has the spec's name already. An empty name removes the label.
    #[must_use]
    pub fn cluster(mut self, name: &str) -> Self {
        self.report = self.report.cluster(name);
        self
    }

    /// Gauges for node_exporter's textfile collector. A URL that could not be probed has
    /// `etcd_pki_probe_up` at 0.
    ///
    /// ```
    /// use etcd_pki::{Observation, ProbeFailure, ProbeReport};
    ///
    /// let now = etcd_pki::parse_time("2027-01-31")?;
    /// let down = Observation::failed("https://192.0.2.1:2380".parse()?, ProbeFailure::Refused, now);
    /// let metrics = ProbeReport::from_observations([down], now).cluster("prod").to_prometheus();
    ///
    /// assert!(metrics.contains(r#"etcd_pki_probe_up{url="https://192.0.2.1:2380",cluster="prod"} 0"#));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn to_prometheus(&self) -> String {
        self.metrics().finish()
    }

    pub(super) fn metrics(&self) -> Metrics {
        let findings = self.report.findings().iter();
        let unreachable: HashSet<_> = findings
            .filter(|finding| finding.code() == Code::Unreachable)
            .map(|finding| finding.file())
            .collect();
        let checked = self.report.checked();
        let chains: HashMap<_, _> = checked
            .map(|each| (each.file.as_str(), Vec::from_iter(each.trace.chain())))
            .collect();

        let (mut up, mut ends, mut lives) = (Vec::new(), Vec::new(), Vec::new());
        for (member, seen) in self.endpoints() {
            let url = seen.url().to_string();
            let mut labels = Vec::from_iter(member.map(|name| ("member", name.to_owned())));
            labels.push(("url", url.clone()));
            // A report that was read from JSON has the served chain, but not the trusted CAs.
            let served = || seen.chain().iter().collect();
            let chain = chains.get(&*url).cloned().unwrap_or_else(served);
            if let Some(end) = chain.iter().map(|each| each.not_after()).min() {
                lives.push((labels.clone(), lifetime(chain)));
                ends.push((labels.clone(), end.unix_timestamp()));
            }
            up.push((labels, (!unreachable.contains(&*url)).into()));
        }

        let mut metrics = self.report.start_metrics("etcd_pki_probe");
        metrics.gauge("etcd_pki_probe_up", "Whether the URL could be probed.", up);
        metrics.gauge(
            "etcd_pki_probe_expiry_timestamp_seconds",
            "The earliest end date along the chain that the URL serves.",
            ends,
        );
        metrics.gauge(
            "etcd_pki_probe_lifetime_seconds",
            "How long the certificate with that end date lasts in all.",
            lives,
        );
        metrics.gauge(
            "etcd_pki_probe_timestamp_seconds",
            "When the probe began.",
            [(Vec::new(), self.time().unix_timestamp())],
        );
        metrics
    }
}
