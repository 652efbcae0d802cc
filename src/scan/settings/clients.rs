//! The programs that dial etcd, and their names for the settings that every client has.
//!
//! To add a client, add a row to [`CLIENTS`].

use std::fmt;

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
    /// Any other row of the table of clients, by name.
    Client(&'static str),
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Etcd => "etcd",
            Self::GrpcProxy => "grpc-proxy",
            Self::EtcdManager => "etcd-manager",
            Self::Etcdctl => "etcdctl",
            Self::KubeApiserver => "kube-apiserver",
            Self::Client(name) => name,
        })
    }
}

type Names = &'static [&'static str];

/// One way in which one program takes its settings. Of several names, the first that is set counts.
#[derive(Debug)]
pub(crate) struct Client {
    pub(crate) program: Program,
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
    /// Whether it goes through etcd's JSON gateway, and not gRPC.
    pub(crate) uses_gateway: bool,
    /// Whether the key may be in the certificate's file, and the port left out of an endpoint.
    pub(crate) is_lenient: bool,
    /// Words in the names of its images. In such a container it is recognised with no TLS setting.
    pub(crate) images: Names,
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
        endpoints: &["etcd-servers"],
        ..KUBERNETES_FLAGS
    },
    Client {
        program: Program::Client("flannel"),
        endpoints: &["etcd-endpoints"],
        ..KUBERNETES_FLAGS
    },
    Client {
        program: Program::Client("Calico"),
        form: Form::Variables(&["ETCD_", "CALICO_ETCD_"]),
        endpoints: &["ENDPOINTS"],
        trust: &["CA_CERT_FILE"],
        certificate: &["CERT_FILE"],
        key: &["KEY_FILE"],
        images: &["calico/node", "calico/kube-controllers"],
        ..BLANK
    },
    // calicoctl.cfg, and the configuration of the CNI plugin.
    Client {
        program: Program::Client("Calico"),
        form: Form::Keys {
            sections: &["spec", "plugins", ""],
            marks: &[
                "spec.etcdEndpoints",
                "plugins.etcd_endpoints",
                "etcd_endpoints",
            ],
        },
        endpoints: &["etcdEndpoints", "etcd_endpoints"],
        trust: &["etcdCACertFile", "etcd_ca_cert_file"],
        certificate: &["etcdCertFile", "etcd_cert_file"],
        key: &["etcdKeyFile", "etcd_key_file"],
        ..BLANK
    },
    Client {
        program: Program::Client("Cilium"),
        form: Form::Keys {
            sections: &[""],
            marks: &["trusted-ca-file", "ca-file", "cert-file"],
        },
        endpoints: &["endpoints"],
        trust: &["trusted-ca-file", "ca-file"],
        certificate: &["cert-file"],
        key: &["key-file"],
        unverified: Some(("insecure-skip-tls-verify", true)),
        images: &["cilium"],
        ..BLANK
    },
    // What kubeadm passes on to kube-apiserver.
    Client {
        program: Program::Client("kubeadm"),
        form: Form::Keys {
            sections: &["etcd.external"],
            marks: &["etcd.external.caFile"],
        },
        endpoints: &["endpoints"],
        trust: &["caFile"],
        certificate: &["certFile"],
        key: &["keyFile"],
        ..BLANK
    },
    PATRONI,
    // The section for etcd's version 2 API, which has no gateway.
    Client {
        form: Form::Keys {
            sections: &["etcd"],
            marks: PATRONI_MARKS,
        },
        uses_gateway: false,
        ..PATRONI
    },
    Client {
        form: Form::Variables(&["PATRONI_ETCD3_"]),
        endpoints: &["PROXY", "URL", "HOSTS", "HOST"],
        trust: &["CACERT"],
        certificate: &["CERT"],
        key: &["KEY"],
        scheme: &["PROTOCOL"],
        ..PATRONI
    },
    Client {
        program: Program::Client("APISIX"),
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
        uses_gateway: true,
        images: &["apisix"],
        ..BLANK
    },
];

const KUBERNETES_FLAGS: Client = Client {
    form: Form::Flags,
    trust: &["etcd-cafile"],
    certificate: &["etcd-certfile"],
    key: &["etcd-keyfile"],
    ..BLANK
};

const PATRONI_MARKS: Names = &["scope", "restapi", "postgresql"];

const PATRONI: Client = Client {
    program: Program::Client("Patroni"),
    form: Form::Keys {
        sections: &["etcd3"],
        marks: &["etcd3"],
    },
    endpoints: &["proxy", "url", "hosts", "host"],
    trust: &["cacert"],
    certificate: &["cert"],
    key: &["key"],
    scheme: &["protocol"],
    uses_gateway: true,
    is_lenient: true,
    images: &["patroni", "spilo"],
    ..BLANK
};

const BLANK: Client = Client {
    program: Program::Client(""),
    form: Form::Command,
    endpoints: &[],
    trust: &[],
    certificate: &[],
    key: &[],
    scheme: &[],
    server_name: &[],
    unverified: None,
    uses_gateway: false,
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
pub(crate) fn in_variables(environment: &Environment, image: &str) -> Vec<Invocation> {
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
    CLIENTS.iter().filter_map(read).collect()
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

/// The client that a document of `file` configures.
pub(crate) fn in_document(file: &str, document: &Node, image: &str) -> Option<Invocation> {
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
    run.client = Some(client);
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
