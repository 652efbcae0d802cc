//! What a leaf has and the spec does not say.
//!
//! Someone may dial those hosts, and the common name may be an etcd user. So renewals carry them on
//! until the user drops them, and no unattended run takes them away.

use std::collections::HashSet;
use std::hash::Hash;

use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};

use super::current::{Leaf, State};
use crate::keyset::Request;
use crate::spec::WantedLeaf;
use crate::text::yaml::is_default;
use crate::value::{Host, Lifetime, whole_seconds};
use crate::x509::write::Subject;
use crate::x509::{Certificate, UriName};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Inherited {
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) origin: Origin,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) subject: Option<Subject>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) hosts: Vec<Host>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) uris: Vec<UriName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) validity: Option<Lifetime>,
}

/// Who made a leaf.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Origin {
    /// It was made from the spec alone.
    #[default]
    Spec,
    Imported,
    /// It replaces one that was imported, or a successor of that one.
    Successor,
}

impl Inherited {
    /// All that an imported certificate says.
    pub(crate) fn of(
        certificate: &Certificate,
        ca: Option<&Certificate>,
        now: OffsetDateTime,
    ) -> Self {
        // Installers that hide a leaf's length of life give it a year, unless more than that is left.
        let validity = certificate.lifetime(ca).unwrap_or_else(|| {
            let [span, left] = [certificate.not_before(), now]
                .map(|start| Lifetime::about(certificate.not_after() - start));
            span.min(left.max(Lifetime::days(365)))
        });
        Self {
            origin: Origin::Imported,
            subject: Some(Subject::of(certificate.subject())),
            hosts: certificate.hosts(),
            uris: certificate.uri_names(),
            validity: Some(validity),
        }
    }

    /// The names among it, for a message.
    pub(crate) fn names(&self) -> Vec<String> {
        let hosts = self.hosts.iter().map(Host::to_string);
        let uris = self.uris.iter().map(UriName::to_string);
        let subject = self
            .subject
            .iter()
            .map(|subject| format!("the subject {subject}"));
        hosts.chain(uris).chain(subject).collect()
    }

    pub(crate) fn without_names(self) -> Self {
        Self {
            origin: self.origin,
            validity: self.validity,
            ..Self::default()
        }
    }

    /// The part that the spec still does not state.
    pub(crate) fn beyond(&self, wanted: &WantedLeaf) -> Self {
        let (request, stated) = (&wanted.request, &wanted.stated);
        let subject = self.subject.as_ref().map(|own| {
            let pick = |is_stated: bool| if is_stated { &request.subject } else { own };
            let mut subject = Subject {
                common_name: pick(stated.common_name).common_name.clone(),
                organizations: pick(stated.organizations).organizations.clone(),
                parts: own.parts.clone(),
            };
            for &part in &stated.parts {
                subject.replace(part, &request.subject.values(part));
            }
            // A leaf that had only a common name, and loses it, needs some other name.
            if subject == Subject::default() && subject != *own {
                return request.subject.clone();
            }
            subject
        });
        let mut hosts = without(&self.hosts, &request.hosts);
        if Host::lead_nowhere(&self.hosts) {
            hosts.clear();
        }
        Self {
            origin: self.origin,
            subject: subject.filter(|subject| *subject != request.subject),
            hosts,
            uris: without(&self.uris, &request.uris),
            validity: self.validity.filter(|_| !stated.validity),
        }
    }

    /// The spec's request with this added.
    pub(crate) fn added_to(&self, request: &Request) -> Request {
        let mut request = request.clone().hosts(self.hosts.iter().cloned());
        request.subject = self.subject.clone().unwrap_or(request.subject);
        request.validity = self.validity.unwrap_or(request.validity);
        self.uris.iter().cloned().fold(request, Request::uri)
    }

    /// What the leaf's successor inherits.
    pub(crate) fn passed_on(mut self) -> Self {
        if self.origin == Origin::Imported {
            self.origin = Origin::Successor;
        }
        self
    }
}

/// The installer that renewed an imported leaf may have stopped, so one this near its end is due.
const IMPORTED_MARGIN: Duration = Duration::days(30);

impl Leaf {
    /// When it falls due: with a third of its validity left. If that is longer than the whole life
    /// of its CA, the CA's counts, or the leaf would be due on the day that it is made.
    pub(crate) fn renew_after(&self, wanted: &WantedLeaf, state: &State) -> OffsetDateTime {
        let own = self.inherited.validity.filter(|_| !wanted.stated.validity);
        let validity = own.unwrap_or(wanted.request.validity).duration();
        let ca = state.signing_ca(&self.keyset);
        let longest = ca.map_or(validity, |ca| ca.not_after() - ca.not_before());
        let mut margin: Duration = validity.min(longest) / 3;
        if self.inherited.origin == Origin::Imported {
            margin = margin.max(IMPORTED_MARGIN);
        }
        whole_seconds(self.certificate().not_after().saturating_sub(margin))
    }

    /// The certificate that its successor must keep everything of, if another tool shaped it.
    pub(crate) fn model(&self) -> Option<Certificate> {
        (self.inherited.origin != Origin::Spec).then(|| self.certificate().clone())
    }
}

/// Those of `items` that are not among `others`.
pub(crate) fn without<T: Clone + Eq + Hash>(items: &[T], others: &[T]) -> Vec<T> {
    if items.is_empty() || items == others {
        return Vec::new();
    }
    let others: HashSet<_> = others.iter().collect();
    items
        .iter()
        .filter(|item| !others.contains(item))
        .cloned()
        .collect()
}
