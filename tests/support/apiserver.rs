//! A real kube-apiserver on loopback, with RBAC.

use std::path::PathBuf;
use std::sync::Arc;

use etcd_pki::{CaProfile, KeyAlgorithm, KeyEncoding, Keyset, PrivateKey, Request};
use time::OffsetDateTime;

use super::{Credentials, Daemon, Etcd, Folder, Outcome, eventually, free_port, program};

pub struct ApiServer {
    /// The server comes first, so that it ends before its etcd.
    daemons: Vec<Daemon>,
    pub folder: Folder,
    kubectl: PathBuf,
    pub url: String,
}

impl ApiServer {
    /// On an etcd of its own. See [`program`] for when it is missing.
    pub fn start() -> Option<Self> {
        let (etcd, folder) = (Etcd::find("3.5")?, Folder::new());
        let (etcd, [client, _]) = etcd.start_without_tls(&folder);
        let mut api = Self::launch(folder, &[format!("--etcd-servers={client}")])?;
        api.daemons.push(etcd);
        Some(api)
    }

    /// On an etcd that runs already.
    pub fn on(etcd: &str, who: &Credentials) -> Option<Self> {
        let flags = [
            format!("--etcd-servers={etcd}"),
            format!("--etcd-cafile={}", who.ca.display()),
            format!("--etcd-certfile={}", who.cert.display()),
            format!("--etcd-keyfile={}", who.key.display()),
        ];
        Self::launch(Folder::new(), &flags)
    }

    fn launch(folder: Folder, etcd_flags: &[String]) -> Option<Self> {
        let (server, kubectl) = (program("kube-apiserver")?, program("kubectl")?);
        let now = OffsetDateTime::now_utc();
        let key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
        folder.write("ca.key", key.expose_pem(KeyEncoding::Pkcs8));
        let ca = Keyset::generate_with("kubernetes", &CaProfile::with_signer(Arc::new(key)), now)
            .unwrap();
        folder.write("ca.crt", ca.trust_bundle().to_pem());
        for (name, request) in [
            (
                "api",
                Request::server("api").host("127.0.0.1".parse().unwrap()),
            ),
            (
                "admin",
                Request::client("admin").organization("system:masters"),
            ),
        ] {
            let leaf = ca.issue(&request, now).unwrap();
            folder.write(format!("{name}.crt"), leaf.chain_pem());
            let key = leaf.private_key().expose_pem(KeyEncoding::Pkcs8);
            folder.write(format!("{name}.key"), key);
        }
        let accounts = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
        folder.write(
            "accounts.key",
            accounts.expose_pem(KeyEncoding::Traditional),
        );

        let port = free_port();
        let mut command = folder.command(server);
        command
            .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"])
            .arg(format!("--secure-port={port}"))
            .args([
                "--endpoint-reconciler-type=none",
                "--authorization-mode=RBAC",
            ])
            .arg("--service-cluster-ip-range=10.96.0.0/24")
            .args(["--tls-cert-file=api.crt", "--tls-private-key-file=api.key"])
            .args([
                "--client-ca-file=ca.crt",
                "--service-account-issuer=https://localhost",
            ])
            .arg("--service-account-key-file=accounts.key")
            .arg("--service-account-signing-key-file=accounts.key")
            .args(etcd_flags);
        let api = Self {
            daemons: vec![Daemon::start(&mut command, folder.path("api.log"))],
            folder,
            kubectl,
            url: format!("https://127.0.0.1:{port}"),
        };
        let admin = "client-certificate: admin.crt, client-key: admin.key";
        api.write_kubeconfig("admin", &api.url, admin);
        eventually("kube-apiserver", || {
            api.kubectl("get --raw /readyz").result()
        });
        eventually("its namespace", || {
            api.kubectl("get namespace kube-system").result()
        });
        Some(api)
    }

    /// The administrator's.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path("admin.kubeconfig")
    }

    /// `user` is the inside of a YAML mapping.
    pub fn write_kubeconfig(&self, name: &str, server: &str, user: &str) -> PathBuf {
        let config = format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: test\n\
             clusters: [{{name: test, cluster: {{server: '{server}', certificate-authority: ca.crt}}}}]\n\
             users: [{{name: test, user: {{{user}}}}}]\n\
             contexts: [{{name: test, context: {{cluster: test, user: test}}}}]\n"
        );
        self.folder.write(format!("{name}.kubeconfig"), config);
        self.folder.path(format!("{name}.kubeconfig"))
    }

    /// Serves the API without TLS, as the administrator, at the port returned.
    pub fn serve_in_the_clear(&mut self) -> u16 {
        let port = free_port();
        let mut command = self.folder.command(&self.kubectl);
        command.args([
            "--kubeconfig=admin.kubeconfig",
            "proxy",
            "--address=127.0.0.1",
        ]);
        let log = self.folder.path("proxy.log");
        let proxy = Daemon::start(command.arg(format!("--port={port}")), log);
        proxy.logs("Starting to serve");
        self.daemons.push(proxy);
        port
    }

    pub fn kubectl(&self, arguments: &str) -> Outcome {
        let access = "--kubeconfig=admin.kubeconfig --cache-dir=cache";
        self.folder
            .run(&self.kubectl, &format!("{access} {arguments}"))
    }

    /// Runs kubectl, and asserts that neither it nor the server has a warning.
    #[track_caller]
    pub fn quietly(&self, arguments: &str) -> Outcome {
        let outcome = self.kubectl(arguments).ok();
        assert_eq!(outcome.stderr, "");
        outcome
    }
}
