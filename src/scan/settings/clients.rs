//! The clients that the [general rule](super::dialler) would get wrong, each with its oddities.

use std::fmt;

use super::dialler;
use super::flags::Recognised;
use super::invocation::{Invocation, Style, Trigger};
use super::value::{Environment, Origin, Setting};
use crate::text::yaml::Node;

/// A program that serves or dials etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Program {
    Etcd,
    GrpcProxy,
    EtcdManager,
    Etcdctl,
    KubeApiserver,
    /// Any other client.
    Client,
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Etcd => "etcd",
            Self::GrpcProxy => "grpc-proxy",
            Self::EtcdManager => "etcd-manager",
            Self::Etcdctl => "etcdctl",
            Self::KubeApiserver => "kube-apiserver",
            Self::Client => "client",
        })
    }
}

type Names = &'static [&'static str];

/// One way in which one program takes its settings. Of several names, the first that is set counts.
#[derive(Debug)]
pub(crate) struct Client {
    pub(crate) program: Program,
    /// What reports call a [`Program::Client`].
    pub(crate) title: Option<&'static str>,
    pub(crate) form: Form,
    pub(crate) endpoints: Names,
    pub(crate) trust: Names,
    pub(crate) certificate: Names,
    pub(crate) key: Names,
    /// The scheme of endpoints that have none, which is then `http` by default.
    pub(crate) scheme: Names,
    /// The name that it expects in etcd's certificate, in place of the endpoint's host.
    pub(crate) server_name: Names,
    /// A switch, and the value with which etcd's certificate is not verified.
    pub(crate) unverified: Option<(&'static str, bool)>,
    pub(crate) api: Api,
    /// Whether the key may be in the certificate's file, and the port left out of an endpoint.
    pub(crate) is_lenient: bool,
    /// Whether it ignores its CA file unless it has a certificate and a key too.
    pub(crate) trusts_only_with_pair: bool,
    /// Whether it compares even an address with the DNS names of etcd's certificate alone.
    pub(crate) matches_only_names: bool,
    /// Whether nothing is known of the program, which may have settings that were not found.
    pub(crate) is_general: bool,
    /// Words in the names of its images. In such a container it is recognised with no TLS setting.
    pub(crate) images: Names,
}

/// How a client speaks to etcd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Api {
    /// With etcd's own client for Go.
    Grpc,
    /// JSON over HTTP, which etcd's gateway passes on by dialling etcd itself.
    Gateway,
    /// The version 2 API, over HTTP.
    Version2,
    Unknown,
}

#[derive(Debug)]
pub(crate) enum Form {
    /// Flags of a program that is recognised by its file's name.
    Command,
    /// Flags of any program that has the flag for the endpoints.
    Flags,
    /// Variables whose names start with one of these.
    Variables(Names),
    /// Keys of a YAML or JSON file. Dots separate the keys of a path, and `/` starts at the top.
    Keys {
        /// The paths that the settings may be under.
        sections: Names,
        /// Paths of which such a file has at least one.
        marks: Names,
    },
}

/// etcd's own client also takes each flag as an `ETCDCTL_` variable. The later names are those of
/// its version 2 API.
pub(crate) const ETCDCTL: Client = Client {
    program: Program::Etcdctl,
    endpoints: &["endpoints", "endpoint"],
    trust: &["cacert", "ca-file"],
    certificate: &["cert", "cert-file"],
    key: &["key", "key-file"],
    ..GRPC_PROXY
};

pub(crate) const GRPC_PROXY: Client = Client {
    program: Program::GrpcProxy,
    endpoints: &["endpoints"],
    trust: &["cacert"],
    certificate: &["cert"],
    key: &["key"],
    unverified: Some(("insecure-skip-tls-verify", true)),
    ..BLANK
};

pub(crate) const CLIENTS: &[Client] = &[
    Client {
        program: Program::KubeApiserver,
        form: Form::Flags,
        endpoints: &["etcd-servers"],
        trust: &["etcd-cafile"],
        certificate: &["etcd-certfile"],
        key: &["etcd-keyfile"],
        ..BLANK
    },
    Client {
        title: Some("Vitess"),
        form: Form::Flags,
        endpoints: &["topo_global_server_address", "topo-global-server-address"],
        trust: &["topo_etcd_tls_ca", "topo-etcd-tls-ca"],
        certificate: &["topo_etcd_tls_cert", "topo-etcd-tls-cert"],
        key: &["topo_etcd_tls_key", "topo-etcd-tls-key"],
        trusts_only_with_pair: true,
        ..BLANK
    },
    PATRONI,
    // The section for etcd's version 2 API, which has no gateway.
    Client {
        form: Form::Keys {
            sections: &["etcd"],
            marks: PATRONI_MARKS,
        },
        api: Api::Version2,
        ..PATRONI
    },
    PATRONI_VARIABLES,
    Client {
        form: Form::Variables(&["PATRONI_ETCD_"]),
        api: Api::Version2,
        ..PATRONI_VARIABLES
    },
    Client {
        title: Some("APISIX"),
        form: Form::Keys {
            sections: &["deployment.etcd", "etcd"],
            marks: &["apisix", "deployment.etcd", "etcd.tls"],
        },
        endpoints: &["host"],
        trust: &["/apisix.ssl.ssl_trusted_certificate"],
        certificate: &["tls.cert"],
        key: &["tls.key"],
        server_name: &["tls.sni"],
        unverified: Some(("tls.verify", false)),
        api: Api::Gateway,
        images: &["apisix"],
        matches_only_names: true,
        ..BLANK
    },
];

/// The names under which the general rule files what it finds.
pub(crate) const GENERAL: Client = Client {
    program: Program::Client,
    scheme: &["scheme"],
    server_name: &["server-name"],
    is_general: true,
    api: Api::Unknown,
    ..GRPC_PROXY
};

const PATRONI_MARKS: Names = &["scope", "restapi", "postgresql"];

const PATRONI: Client = Client {
    title: Some("Patroni"),
    form: Form::Keys {
        sections: &["etcd3"],
        marks: &["etcd3"],
    },
    endpoints: &["proxy", "url", "hosts", "host"],
    trust: &["cacert"],
    certificate: &["cert"],
    key: &["key"],
    scheme: &["protocol"],
    api: Api::Gateway,
    is_lenient: true,
    images: &["patroni", "spilo"],
    ..BLANK
};

const PATRONI_VARIABLES: Client = Client {
    form: Form::Variables(&["PATRONI_ETCD3_"]),
    endpoints: &["PROXY", "URL", "HOSTS", "HOST"],
    trust: &["CACERT"],
    certificate: &["CERT"],
    key: &["KEY"],
    scheme: &["PROTOCOL"],
    ..PATRONI
};

const BLANK: Client = Client {
    program: Program::Client,
    title: None,
    is_general: false,
    trusts_only_with_pair: false,
    matches_only_names: false,
    form: Form::Command,
    endpoints: &[],
    trust: &[],
    certificate: &[],
    key: &[],
    scheme: &[],
    server_name: &[],
    unverified: None,
    api: Api::Grpc,
    is_lenient: false,
    images: &[],
};

impl Client {
    /// The names of the settings that name files.
    pub(crate) fn files(&self) -> impl Iterator<Item = &'static str> {
        [self.trust, self.certificate, self.key]
            .concat()
            .into_iter()
    }

    /// The names of all its settings.
    pub(crate) fn names(&self) -> impl Iterator<Item = &'static str> {
        let others = [self.endpoints, self.scheme, self.server_name].concat();
        let switch = self.unverified.map(|(name, _)| name);
        self.files().chain(others).chain(switch)
    }

    pub(crate) fn is_in_image(&self, image: &str) -> bool {
        self.images.iter().any(|word| image.contains(word))
    }
}

// Finds the clients that take their settings from variables or from a YAML file.

/// The clients that `environment` configures. `image` is empty outside a container.
pub(crate) fn in_variables(title: &str, environment: &Environment, image: &str) -> Vec<Invocation> {
    let read = |client: &'static Client| {
        let Form::Variables(prefixes) = client.form else {
            return None;
        };
        let run = prefixes.iter().find_map(|prefix| {
            collect(client, (*prefix).to_owned(), |name| {
                let name = format!("{prefix}{name}");
                Some(Setting::new(&name, environment.get(&name)?))
            })
        })?;
        // Other programs use these names for their endpoints too.
        (run.has_tls_setting() || client.is_in_image(image)).then_some(run)
    };
    let known = Vec::from_iter(CLIENTS.iter().filter_map(read));
    if known.is_empty() {
        dialler::in_variables(title, environment)
    } else {
        known
    }
}

/// What etcdctl would run with, if `ETCDCTL_` variables give it a certificate or a CA.
pub(crate) fn etcdctl_by_hand(environment: &Environment) -> Option<Invocation> {
    let (_, first) = environment
        .iter()
        .find(|(name, _)| name.starts_with("ETCDCTL_"))?;
    let mut run = Recognised::ETCDCTL.run(&first.origin, &[], environment, None);
    run.trigger = Trigger::ByHand;
    run.has_tls_setting().then_some(run)
}

/// The clients that a document of `file` configures.
pub(crate) fn in_document(file: &str, document: &Node, image: &str) -> Vec<Invocation> {
    match known_in_document(file, document, image) {
        Some(run) => vec![run],
        // A spec names endpoints too, and dials none.
        None if document.get("layout").is_some() && document.get("version").is_some() => Vec::new(),
        None => dialler::in_document(file, document),
    }
}

fn known_in_document(file: &str, document: &Node, image: &str) -> Option<Invocation> {
    let origin = Origin::start_of(file);
    CLIENTS.iter().find_map(|client| {
        let Form::Keys { sections, marks } = client.form else {
            return None;
        };
        let is_marked = marks.iter().any(|mark| lookup(document, mark).is_some());
        if !is_marked && !client.is_in_image(image) {
            return None;
        }
        sections.iter().find_map(|section| {
            let dot = if section.is_empty() { "" } else { "." };
            collect(client, format!("{section}{dot}"), |name| {
                let path = match name.strip_prefix('/') {
                    Some(from_top) => from_top.to_owned(),
                    None => format!("{section}{dot}{name}"),
                };
                let node = lookup(document, &path)?;
                let items = node.items().iter().chain([node]);
                let items: Vec<_> = items.filter_map(Node::text).collect();
                Some(Setting::new(
                    path,
                    &origin.at(node.line).word(items.join(",")),
                ))
            })
        })
    })
}

/// A run with each setting that `find` has, if its endpoints are among them.
fn collect(
    client: &'static Client,
    prefix: String,
    find: impl Fn(&str) -> Option<Setting>,
) -> Option<Invocation> {
    let mut endpoints = client.endpoints.iter().filter_map(|name| find(name));
    let endpoints = endpoints.find(|setting| !setting.text().is_empty())?;
    let mut run = Invocation::new(client.program, &endpoints.origin, None);
    (run.client, run.title) = (Some(client), client.title.map(str::to_owned));
    run.style = Style::Prefixed(prefix);
    let settings = client
        .names()
        .filter_map(|name| Some((name.to_owned(), find(name)?)));
    run.settings.extend(settings);
    Some(run)
}

/// The value under keys with dots between them. In a list, the first item with the key counts.
fn lookup<'a>(node: &'a Node, path: &str) -> Option<&'a Node> {
    path.split('.').try_fold(node, |node, key| {
        let in_list = || node.items().iter().find_map(|item| item.get(key));
        node.get(key).or_else(in_list)
    })
}
