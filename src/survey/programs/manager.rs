//! etcd-manager, which issues its members' leaves itself from three CAs on the node.

use std::sync::Arc;

use super::ports::{Gateway, Listener, Socket, Traffic, check_plaintext_clients, plaintext_peers};
use super::process::Process;
use super::rules::{check_ciphers, has_conflicting_versions};
use crate::report::{Code, Finding};
use crate::scan::{Authority, File, Side};
use crate::survey::members::Allowed;
use crate::survey::verdicts::Verdicts;
use crate::x509::KeyError;

const PKI_DIR: &str = "/etc/kubernetes/pki/etcd-manager";

/// Gives the client port of the etcd that it starts, if the CA for that port is at hand.
pub(super) fn check<'a>(manager: &Process<'a>, verdicts: &mut Verdicts) -> Option<Listener<'a>> {
    let (run, options) = (manager.run, manager.place.catalog.options);
    let is_on = |flag: &str| run.switch(flag) == Some(true);
    if is_on("etcd-insecure") || run.list("peer-urls").any(|url| url.starts_with("http://")) {
        let finding = plaintext_peers(manager.place.workload, &run.origin);
        verdicts.report.push(finding);
    }

    check_plaintext_clients(run, verdicts);
    verdicts.report.push_all(has_conflicting_versions(manager));
    let folder = run.get("pki-dir").unwrap_or(PKI_DIR);
    let cas = [
        ("etcd-manager-ca", "insecure"),
        ("etcd-peers-ca", "etcd-insecure"),
        ("etcd-clients-ca", "etcd-insecure"),
    ];
    let mut listener = None;
    for (ca, _) in cas.into_iter().filter(|(_, switch)| !is_on(switch)) {
        let [bundle, key] = ["crt", "key"]
            .map(|form| manager.open_path("--pki-dir", &format!("{folder}/{ca}.{form}"), verdicts));
        let Some(bundle) = bundle else {
            continue;
        };

        let authority = Authority::of_file(&bundle);
        verdicts.report.merge(authority.check_alone(options, true));
        let fault = key.as_ref().and_then(|key| check_key(key, &bundle));
        if ca == "etcd-clients-ca" && fault.is_none() {
            // The leaves that it issues have RSA keys, as its CAs must.
            let ciphers = check_ciphers(manager, &bundle, Side::Client);
            verdicts.report.push_all(ciphers);
            listener = Some(client_port(manager, authority, key.as_ref()));
        }
        verdicts.report.push_all(fault);
    }
    listener
}

/// The clients' CA that has `key` signs the server's leaf too.
fn client_port<'a>(
    manager: &Process<'a>,
    trust: Arc<Authority>,
    key: Option<&File>,
) -> Listener<'a> {
    let key = key.and_then(|key| key.content.keys.first());
    let mut cas = trust.certificates.iter();
    let signer = key.and_then(|key| cas.find(|ca| ca.public_key() == key.public_key()));
    // These URLs are advertised, and etcd listens at their ports on every address.
    let split = manager.run.setting("listen-client-http-urls");
    let traffic = split.map_or(Traffic::All, |_| Traffic::Grpc);
    let sockets = manager.run.setting("client-urls").into_iter();
    let sockets = sockets.flat_map(Socket::of_setting).map(|socket| Socket {
        host: None,
        traffic,
        ..socket
    });
    let others =
        [Traffic::Http, Traffic::Metrics].map(|traffic| Socket::only_for(manager.run, traffic));
    Listener {
        place: manager.place,
        run: manager.run,
        sockets: sockets.chain(others.into_iter().flatten()).collect(),
        advertised: Vec::new(),
        certificate: None,
        signer: signer.cloned(),
        gateway: Gateway::Open,
        trust: Some(trust),
        crl: None,
        allowed: Allowed::of_port(&manager.run.port(Side::Client), manager.run.release()),
        demands_certificate: true,
    }
}

fn check_key(key: &File, bundle: &File) -> Option<Finding> {
    let fix =
        "restore the key of the keyset's primary, which `kops update cluster` puts on new nodes";
    let (code, message, fix) = match key.content.keys.first() {
        None => {
            let fault = key.content.key_fault.as_ref();
            let message = fault.unwrap_or(&KeyError::NotFound).to_string();
            (Code::KeyUnusable, message, fix)
        }
        Some(first) if first.public_key().rsa_bits().is_none() => (
            Code::KeyUnusable,
            format!(
                "etcd-manager takes only RSA keys, and this is {}",
                first.public_key()
            ),
            "rotate to a CA with an RSA key",
        ),
        Some(_) if key.has_key_of(bundle) || bundle.content.certificates.is_empty() => return None,
        Some(_) => {
            let message = format!(
                "etcd-manager exits, since it is not the key of any CA in {}",
                bundle.name
            );
            (Code::KeyMismatch, message, fix)
        }
    };
    Some(Finding::error(code, &key.name, message, fix))
}
