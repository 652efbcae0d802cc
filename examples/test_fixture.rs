//! Starts etcd with mutual TLS, as a test would, and writes a key to it. It needs `etcd` and
//! `etcdctl` on the `PATH`.

use std::error::Error;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use etcd_pki::{Pki, Spec};

fn main() -> Result<(), Box<dyn Error>> {
    let free_address = || TcpListener::bind("127.0.0.1:0")?.local_addr();
    let (client, peer) = (free_address()?, free_address()?);
    let member =
        format!("{{name: a, hosts: [127.0.0.1], clientUrl: '{client}', peerUrl: '{peer}'}}");
    let spec = Spec::parse(format!(
        "{{version: 1, layout: etcd, name: test, members: [{member}], clients: [{{name: app}}]}}"
    ))?;

    let folder = tempfile::tempdir()?;
    let files = Pki::issue(&spec, [], time::OffsetDateTime::now_utc())?.write_to(&folder)?;
    let app = files.client("app")?;
    let mut etcd = Command::new("etcd")
        .args(files.etcd_flags("a")?)
        .current_dir(&folder)
        .stderr(Stdio::null())
        .spawn()?;

    // etcdctl waits for the server.
    let put = Command::new("etcdctl")
        .args(["put", "greeting", "hello", "--command-timeout=60s"])
        .arg(format!("--endpoints=https://{client}"))
        .envs([
            ("ETCDCTL_CACERT", app.ca),
            ("ETCDCTL_CERT", app.certificate),
            ("ETCDCTL_KEY", app.key),
        ])
        .status();
    etcd.kill()?;
    etcd.wait()?;
    put?.success()
        .then_some(())
        .ok_or("the write failed".into())
}
