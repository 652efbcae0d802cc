//! Putting files on nodes, in local folders and through a stand-in for ssh.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::PathBuf;

use etcd_pki::{
    ApplyOptions, Derivation, ErrorKind, InstallOptions, Nodes, Plan, Project, ProjectError,
};

use crate::adopting::{inputs, write_pair};
use crate::installers::{self, Ca, Profile, Usages};
use crate::support::{BINARY, Outcome, assert_error, run, snapshot};
use crate::{NOW, SPEC, Site, listed, notices};

const A: &str = "nodes/a/etc/etcd/pki";

impl Site {
    fn installed() -> Self {
        let site = Self::applied(SPEC);
        site.install(InstallOptions::default()).unwrap();
        site
    }

    fn install(&self, options: InstallOptions) -> Result<Plan, ProjectError> {
        fs::create_dir_all(self.path("nodes")).unwrap();
        let nodes = Nodes::under(self.path("nodes"));
        self.project().install(&nodes, &options, NOW)
    }

    fn rekey(&self) {
        let options = ApplyOptions::default().renew_all(true).rekey(true);
        self.apply_with(options, NOW).unwrap();
    }

    /// Without the copies and stamps that `install` keeps.
    fn node_files(&self, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut files = snapshot(&self.path(folder));
        files.retain(|path, _| !path.iter().any(|part| part == ".etcd-pki"));
        files
    }

    fn access(&self, path: &str) -> (u32, u32, u32) {
        let file = self.path(path).metadata().unwrap();
        (file.uid(), file.gid(), file.mode() & 0o7777)
    }
}

fn undo() -> InstallOptions {
    InstallOptions::default().undo(true)
}

#[test]
fn each_node_gets_its_own_files_once() {
    let site = Site::installed();
    for member in ["a", "b", "c"] {
        assert_eq!(
            site.node_files(&format!("nodes/{member}/etc/etcd/pki")),
            site.node_files(&format!("out/members/{member}"))
        );
    }
    assert_eq!(site.access(&format!("{A}/peer.key")).2, 0o600);
    assert_eq!(site.access(&format!("{A}/peer.crt")).2, 0o644);
    assert_eq!(site.access(&format!("{A}/.etcd-pki")).2, 0o700);

    let before = site.files();
    assert_eq!(site.install(InstallOptions::default()).unwrap().steps(), []);
    assert!(before == site.files());
}

#[test]
fn a_replaced_file_keeps_its_rights_and_can_be_put_back() {
    let site = Site::installed();
    let key = format!("{A}/peer.key");
    // Only root can give a file away.
    let _ = chown(site.path(&key), Some(1001), Some(1002));
    fs::set_permissions(site.path(&key), Permissions::from_mode(0o440)).unwrap();
    let (access, old) = (site.access(&key), site.node_files("nodes"));

    site.rekey();
    site.install(InstallOptions::default()).unwrap();
    assert_eq!(site.bytes(&key), site.bytes("out/members/a/peer.key"));
    assert_eq!(site.access(&key), access);

    site.install(undo()).unwrap();
    assert_eq!((site.node_files("nodes"), site.access(&key)), (old, access));
    assert_eq!(site.install(undo()).unwrap().steps(), []);
}

#[test]
fn undoing_takes_back_no_revocation_and_no_other_members_files() {
    let site = Site::installed();
    site.rekey();
    site.install(InstallOptions::default()).unwrap();
    let (before, other) = (site.files(), Nodes::under(site.path("nodes/a")));
    let undone = site.project().install(&other, &undo().member("b"), NOW);
    assert_error(undone, ErrorKind::OtherNode, "another member's certificate");
    assert!(before == site.files());

    site.project()
        .revoke(&etcd_pki::Revocation::new("app"), NOW)
        .unwrap();
    site.install(InstallOptions::default()).unwrap();
    assert_error(
        site.install(undo()),
        ErrorKind::RevokedKey,
        "a:/etc/etcd/pki/clients-ca.crl",
    );
    assert_eq!(site.install(undo().force(true)).unwrap().steps().len(), 3);
}

#[test]
fn undoing_leaves_the_nodes_that_the_last_installation_did_not_change() {
    let site = Site::installed();
    site.rekey();
    site.install(InstallOptions::default()).unwrap();
    let before = site.node_files("nodes");
    site.apply_with(ApplyOptions::default().renew("a/peer"), NOW)
        .unwrap();
    site.install(InstallOptions::default()).unwrap();
    assert_ne!(site.node_files("nodes"), before);

    site.install(undo()).unwrap();
    assert_eq!(site.node_files("nodes"), before);
}

#[test]
fn a_rename_that_fails_puts_back_the_files_before_it() {
    let site = Site::installed();
    let before = site.node_files("nodes/a");
    site.rekey();
    site.write(
        "bin/mv",
        "#!/bin/sh\ncase $3 in */server.crt) echo busy >&2; exit 1; esac\nexec /bin/mv \"$@\"\n",
    );
    fs::set_permissions(site.path("bin/mv"), Permissions::from_mode(0o755)).unwrap();
    let path = format!("PATH={}:/usr/bin:/bin", site.path("bin").display());
    let arguments = [&*path, BINARY, "install", "a", "--root", "nodes"];
    run(std::process::Command::new("env")
        .args(arguments)
        .current_dir(site.root()))
    .exits(1)
    .says("busy");
    assert_eq!(site.node_files("nodes/a"), before);
}

#[test]
fn trust_that_is_not_installed_is_something_to_do() {
    let site = Site::installed();
    let is_due = || site.project().status(NOW).unwrap().is_anything_due(NOW);
    site.pki("rotate stage").ok();
    assert!(is_due());

    // An empty folder is none of the nodes.
    fs::create_dir(site.path("scratch")).unwrap();
    site.project()
        .install(
            &Nodes::under(site.path("scratch")),
            &InstallOptions::default(),
            NOW,
        )
        .unwrap();
    assert!(is_due());
    site.install(InstallOptions::default()).unwrap();
    assert!(!is_due());
    site.install(undo()).unwrap();
    assert!(is_due());
}

#[cfg(target_os = "linux")]
#[test]
fn a_replaced_file_keeps_its_acl() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};

    const NAME: &str = "system.posix_acl_access";
    // The kernel's form of user::rw-, user:1001:r--, group::---, mask::r--, other::---.
    let mut acl = 2u32.to_le_bytes().to_vec();
    for (tag, rights, id) in [
        (1, 6, !0),
        (2, 4, 1001),
        (4, 0, !0),
        (16, 4, !0),
        (32, 0, !0),
    ] {
        acl.extend([tag, 0, rights, 0].into_iter().chain(u32::to_le_bytes(id)));
    }
    let site = Site::installed();
    let key = site.path(format!("{A}/peer.key"));
    setxattr(&key, NAME, &acl, XattrFlags::empty()).unwrap();

    site.rekey();
    site.install(InstallOptions::default()).unwrap();
    assert_eq!(site.bytes(&key), site.bytes("out/members/a/peer.key"));
    let mut kept = vec![0; acl.len()];
    getxattr(&key, NAME, &mut kept[..]).unwrap();
    assert_eq!(kept, acl);
}

#[test]
fn an_edited_file_stops_every_node() {
    let site = Site::installed();
    let theirs = Site::applied(SPEC).bytes("out/members/a/peers-ca.crt");
    let edited = [site.bytes(format!("{A}/peers-ca.crt")), theirs].concat();
    site.write(format!("{A}/peers-ca.crt"), &edited);
    site.rekey();

    let before = site.node_files("nodes");
    assert_eq!(
        listed(site.install(InstallOptions::default()), ErrorKind::Edited),
        ["a:/etc/etcd/pki/peers-ca.crt"]
    );
    assert_eq!(site.node_files("nodes"), before);
    site.install(InstallOptions::default().overwrite(true))
        .unwrap();
    assert_eq!(
        site.bytes(format!("{A}/.etcd-pki/peers-ca.crt.old")),
        edited
    );
}

#[test]
fn an_old_copy_of_the_store_and_another_store_are_refused() {
    let site = Site::installed();
    let backup = Site::new(SPEC);
    crate::support::copy_tree(site.root(), backup.root());
    site.rekey();
    site.install(InstallOptions::default()).unwrap();

    let (nodes, before) = (
        Nodes::under(site.path("nodes")),
        snapshot(&site.path("nodes")),
    );
    let install = |from: &Site| {
        from.project()
            .install(&nodes, &InstallOptions::default(), NOW)
    };
    assert_error(
        install(&backup),
        ErrorKind::NewerFiles,
        "a:/etc/etcd/pki/peer.key",
    );
    assert_error(
        install(&Site::applied(SPEC)),
        ErrorKind::Owned,
        "another store",
    );
    assert_eq!(snapshot(&site.path("nodes")), before);
}

#[test]
fn going_back_is_refused_once_the_others_would_refuse_the_old_files() {
    let site = Site::new(SPEC);
    fs::create_dir(site.path("nodes")).unwrap();
    for step in ["apply", "rotate stage", "rotate promote --force"] {
        site.pki(step).ok();
        site.pki("install --root nodes").ok();
    }
    site.pki("rotate retire --force").ok();
    site.pki("install b c --root nodes").ok();

    let before = site.node_files("nodes");
    let refusal = site.pki("install a --undo --root nodes --format json");
    assert_eq!(
        refusal.exits(1).json()["error"]["code"],
        "breaks-connection"
    );
    assert_eq!(site.node_files("nodes"), before);
}

/// Members whose folders lie in the site, reached through a script that stands in for ssh.
struct Remote(Site);

impl Remote {
    /// The programs in `bin` come first on the nodes' PATH. The real sudo is never reached.
    fn new(folder_of_a: &str) -> Self {
        let site = Site::new("");
        let member = |name: &str, folder: &str| {
            let folder = site.path(format!("nodes/{folder}"));
            serde_json::json!({"name": name, "ssh": format!("admin@{name}"), "folder": folder})
        };
        let members = [member("a", folder_of_a), member("b", "b")];
        let spec =
            serde_json::json!({"version": 1, "layout": "etcd", "name": "demo", "members": members});
        site.write("pki.yaml", spec.to_string());
        site.pki("apply").ok();
        let remote = Self(site);
        remote.script("sudo", "exit 1");
        remote.script(
            "ssh",
            r#"echo "$@" >>"$HERE/calls"
            [ ! -e "$HERE/down-$3" ] || { echo "ssh: Connection refused" >&2; exit 255; }
            [ ! -e "$HERE/cut" ] || { dd bs=1 count="$(cat "$HERE/cut")" 2>/dev/null | sh -c "$4"; exit; }
            exec sh -c "$4""#,
        );
        remote
    }

    fn script(&self, name: &str, body: &str) {
        let path = self
            .0
            .write(format!("bin/{name}"), format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }

    fn pki(&self, arguments: &str) -> Outcome {
        let bin = self.0.path("bin");
        let mut command = self.0.command(BINARY);
        command
            .env("HERE", self.0.root())
            .env("PATH", format!("{}:/usr/bin:/bin", bin.display()))
            .env("PKI_SSH", format!("sh {}/ssh", bin.display()));
        run(command.args(arguments.split(' ')))
    }

    fn is_current(&self, member: &str) -> bool {
        let [node, out] =
            ["nodes", "out/members"].map(|top| self.0.node_files(&format!("{top}/{member}")));
        node == out
    }
}

#[test]
fn a_node_that_is_down_is_named_and_a_rerun_finishes() {
    let remote = Remote::new("a");
    let down = remote.0.write("down-admin@a", "");
    remote
        .pki("install")
        .exits(1)
        .says("a (admin@a): ssh: Connection refused");
    assert!(!remote.is_current("a") && remote.is_current("b"));

    fs::remove_file(down).unwrap();
    remote.pki("install --check").exits(1).never_says("b:/");
    remote.pki("install").ok();
    assert!(remote.is_current("a"));
    remote.pki("install --check").ok();
    assert!(!remote.0.read("calls").contains("PRIVATE"));
}

#[test]
fn a_member_that_leads_to_another_members_node_is_refused() {
    let remote = Remote::new("a");
    remote.pki("install").ok();
    for [from, to] in [["a", "x"], ["b", "a"], ["x", "b"]] {
        let nodes = remote.0.path("nodes");
        fs::rename(nodes.join(from), nodes.join(to)).unwrap();
    }
    let before = remote.0.node_files("nodes");
    remote
        .pki("install")
        .exits(1)
        .says("another member's certificate");
    assert_eq!(remote.0.node_files("nodes"), before);
}

#[test]
fn paths_stay_text_and_a_target_is_no_option() {
    let odd = "it's $(touch made) `touch made` \"*\" \\n %s; -x";
    let remote = Remote::new(odd);
    remote.pki("install").ok();
    assert_eq!(
        remote.0.node_files(&format!("nodes/{odd}")),
        remote.0.node_files("out/members/a")
    );
    assert!(
        !snapshot(remote.0.root())
            .keys()
            .any(|path| path.ends_with("made"))
    );

    remote.0.edit("admin@a", "-oProxyCommand=false");
    remote
        .pki("install")
        .exits(2)
        .says("pki.yaml")
        .says("-oProxyCommand");
}

#[test]
fn a_user_who_is_not_root_gets_sudo() {
    let remote = Remote::new("a");
    remote.script("id", "echo 1000");
    remote.script(
        "sudo",
        r#"echo sudo "$@" >>"$HERE/sudone"; shift; exec "$@""#,
    );
    remote.pki("install a").ok();
    assert_eq!(
        remote.0.read("sudone"),
        "sudo -n true\nsudo -n sh\n".repeat(2)
    );
    assert!(remote.is_current("a"));
}

#[test]
fn a_leaf_that_is_not_installed_is_something_to_do() {
    let remote = Remote::new("a");
    remote.pki("install").ok();
    remote.pki("status --check").ok();
    for deliver in ["install", "install --by-hand"] {
        remote.pki("apply --renew a/peer").ok();
        remote
            .pki("status --check")
            .exits(1)
            .says("etcd-pki install");
        remote.pki(deliver).ok();
        remote.pki("status --check").ok();
    }
}

#[test]
fn cut_short_anywhere_it_leaves_whole_files_and_one_rerun_finishes() {
    let seed = std::env::var("PKI_TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    let remote = Remote::new("a");
    // Each of these ends the node's shell outright when the count in `kill` has run down.
    for program in ["cp", "mv", "sync"] {
        let count = r#"[ ! -e "$HERE/kill" ] || { n=$(cat "$HERE/kill"); echo $((n - 1)) >"$HERE/kill"; [ $n != 0 ] || { kill -9 $PPID; exit 1; }; }"#;
        remote.script(
            program,
            &format!("{count}\nPATH=/usr/bin:/bin exec {program} \"$@\""),
        );
    }
    remote.pki("install").ok();

    let mut cuts = BTreeMap::<_, usize>::new();
    for round in 0..24 {
        let old = remote.0.node_files("nodes/a");
        remote.pki("apply --renew --rekey").ok();
        let new = remote.0.node_files("out/members/a");
        let (kind, point) = match round % 2 {
            0 => ("cut", random.usize(..14_000)),
            _ => ("kill", random.usize(..22)),
        };
        let switch = remote.0.write(kind, point.to_string());
        *cuts.entry(kind).or_default() += usize::from(!remote.pki("install a").succeeded());
        fs::remove_file(switch).unwrap();

        let left = remote.0.node_files("nodes/a");
        assert!(left.keys().eq(old.keys()), "{kind} at {point}");
        let is_whole = |(path, bytes)| [&old[path], &new[path]].contains(&bytes);
        assert!(left.iter().all(is_whole), "{kind} at {point}");
        // A connection that drops never parts a key from its certificate.
        assert!(
            kind == "kill" || left == old || left == new,
            "cut at {point}"
        );

        remote.pki("install a").ok();
        assert_eq!(remote.0.node_files("nodes/a"), new, "{kind} at {point}");
        remote.pki("install a --undo").ok();
        assert_eq!(remote.0.node_files("nodes/a"), old, "{kind} at {point}");
        remote.pki("install a").ok();
    }
    assert!(cuts.values().all(|&count| count >= 6), "{cuts:?}");
}

/// Two members whose units take their settings from a file, each with an API server beside it.
fn inherited() -> Site {
    let site = Site::new("");
    fs::remove_file(site.path("pki.yaml")).unwrap();
    let ca = Ca::new("CN=inherited");
    site.write("ca/ca-key.pem", &ca.pair.key);
    for number in 1..=2 {
        let (node, host) = (format!("nodes/n{number}"), format!("192.0.2.{number}"));
        site.write(format!("{node}/etc/kv/ca.pem"), &ca.pair.certificate);
        for (stem, usages, hosts) in [("etcd", Usages::Both, &*host), ("api", Usages::Client, "")] {
            let pair = ca.issue(Profile::new(&format!("CN={stem}-{number}"), usages, hosts));
            write_pair(&site, &format!("{node}/etc/kv/{stem}"), &pair);
        }
        let mut settings = format!(
            "ETCD_NAME=n{number}\nETCD_INITIAL_CLUSTER=n1=https://192.0.2.1:2380,n2=https://192.0.2.2:2380\n\
             ETCD_LISTEN_CLIENT_URLS=https://{host}:2379\nETCD_ADVERTISE_CLIENT_URLS=https://{host}:2379\n\
             ETCD_LISTEN_PEER_URLS=https://{host}:2380\nETCD_INITIAL_ADVERTISE_PEER_URLS=https://{host}:2380\n"
        );
        for port in ["ETCD", "ETCD_PEER"] {
            settings += &format!(
                "{port}_CERT_FILE=/etc/kv/etcd.pem\n{port}_KEY_FILE=/etc/kv/etcd-key.pem\n{port}_TRUSTED_CA_FILE=/etc/kv/ca.pem\n"
            );
        }
        site.write(format!("{node}/etc/kv/etcd.env"), settings);
        site.write(
            format!("{node}/etc/systemd/system/etcd.service"),
            "[Service]\nEnvironmentFile=/etc/kv/etcd.env\nExecStart=/usr/bin/etcd\n",
        );
        site.write(
            format!("{node}/etc/systemd/system/kube-apiserver.service"),
            format!(
                "[Service]\nExecStart=/usr/bin/kube-apiserver --etcd-servers=https://{host}:2379 \
                 --etcd-cafile=/etc/kv/ca.pem --etcd-certfile=/etc/kv/api.pem --etcd-keyfile=/etc/kv/api-key.pem\n"
            ),
        );
    }
    site
}

fn adopt(site: &Site, paths: &[&str]) -> Result<Plan, ProjectError> {
    let (spec, derivation) = (site.path("pki.yaml"), Derivation::default());
    Project::adopt(
        spec,
        inputs(site, paths),
        &derivation,
        false,
        installers::NOW,
    )
}

fn verify_outputs(site: &Site, settings: &str) -> Outcome {
    let at = installers::NOW.date() + time::Duration::days(1);
    site.pki(&format!(
        "verify {settings} --root out/nodes --at {at} --full"
    ))
}

#[test]
fn adopted_outputs_are_what_the_nodes_have() {
    let site = inherited();
    adopt(&site, &["nodes", "ca"]).unwrap();
    let spec = site.read("pki.yaml");
    assert!(
        spec.contains("unit: etcd.service") && spec.contains("unit: kube-apiserver.service"),
        "{spec}"
    );

    let (nodes, check) = (
        Nodes::under(site.path("nodes")),
        InstallOptions::default().dry_run(true),
    );
    let plan = site
        .project()
        .install(&nodes, &check, installers::NOW)
        .unwrap();
    assert_eq!(plan.steps(), []);

    let units = "nodes/n1/etc/systemd/system nodes/n2/etc/systemd/system";
    verify_outputs(&site, units)
        .ok()
        .says("out/nodes/n2/etc/kv/api.pem");
    site.write("out/nodes/n2/etc/kv/etcd.pem", "damaged");
    verify_outputs(&site, units)
        .exits(1)
        .says("out/nodes/n2/etc/kv/etcd.pem");
}

#[test]
fn adopting_makes_no_key_for_a_node_that_was_not_seen() {
    let site = inherited();
    let plan = adopt(&site, &["nodes/n1", "ca"]).unwrap();
    assert!(notices(&plan).contains(&"unseen-members"), "{plan}");
    let keys = snapshot(&site.path("out")).into_keys();
    let mut keys = keys.filter(|path| path.to_string_lossy().contains("key"));
    assert!(keys.all(|path| path.starts_with("nodes/n1")
        || path.starts_with("members/n1")
        || path.starts_with("clients")));
    assert!(site.path("out/nodes/n1/etc/kv/etcd-key.pem").exists());
}

#[test]
fn a_member_with_a_file_of_unknown_place_is_not_adopted() {
    let site = inherited();
    let settings = "nodes/n1/etc/kv/etcd.env";
    let text = String::from_utf8(site.bytes(settings)).unwrap();
    site.write(
        settings,
        text.replace("ETCD_CERT_FILE=/etc/kv/etcd.pem\n", ""),
    );
    site.write(
        "nodes/n1/etc/systemd/system/etcd.service",
        "[Service]\nEnvironmentFile=/etc/kv/etcd.env\nExecStart=/usr/bin/etcd --cert-file /etc/kv/%H.pem\n",
    );
    let refusal = adopt(&site, &["nodes", "ca"]).unwrap_err().to_string();
    assert!(
        refusal.contains("no known place") && refusal.contains("--cert-file"),
        "{refusal}"
    );
    assert!(!site.path("pki.yaml").exists());
}

#[test]
fn an_adoption_that_fails_leaves_nothing() {
    let site = inherited();
    site.write("out", "a file in the way");
    let before = snapshot(site.root());
    assert!(
        adopt(&site, &["nodes", "ca"])
            .unwrap_err()
            .to_string()
            .contains("out")
    );
    assert_eq!(snapshot(site.root()), before);

    fs::remove_file(site.path("out")).unwrap();
    adopt(&site, &["nodes", "ca"]).unwrap();
    let before = snapshot(site.root());
    assert!(
        adopt(&site, &["nodes", "ca"])
            .unwrap_err()
            .to_string()
            .contains("pki.yaml")
    );
    assert_eq!(snapshot(site.root()), before);
}

#[test]
fn unrelated_etcds_in_a_compose_file_stay_apart() {
    let site = inherited();
    site.copy("nodes/n1/etc/kv", "app/certs");
    fs::remove_file(site.path("app/certs/etcd.env")).unwrap();
    site.write(
        "app/compose.yaml",
        "services:
  plain:
    image: etcd:v3.5.16
    command: etcd --listen-client-urls http://0.0.0.0:2379 --advertise-client-urls http://plain:2379
  secure:
    image: etcd:v3.5.16
    volumes: ['./certs:/certs']
    command: etcd --listen-client-urls https://0.0.0.0:2379 --advertise-client-urls https://192.0.2.1:2379
      --cert-file /certs/etcd.pem --key-file /certs/etcd-key.pem --trusted-ca-file /certs/ca.pem
",
    );
    adopt(&site, &["app", "ca"]).unwrap();
    assert_eq!(
        etcd_pki::Spec::parse(site.read("pki.yaml"))
            .unwrap()
            .members()
            .count(),
        1
    );
    let output = "out/nodes/secure/certs/etcd.pem";
    assert_eq!(
        site.certificate(output),
        site.certificate("app/certs/etcd.pem")
    );

    verify_outputs(&site, "app/compose.yaml").ok();
    site.write(output, "damaged");
    verify_outputs(&site, "app/compose.yaml")
        .exits(1)
        .says(output);
}

#[test]
fn self_signed_leaves_with_one_name_are_two_cas() {
    let Some(openssl) = crate::support::system_program("openssl") else {
        return;
    };
    let site = inherited();
    let mut unit = "[Service]\nExecStart=/usr/bin/etcd --name kv --initial-cluster kv=https://192.0.2.1:2380 \
        --listen-client-urls https://192.0.2.1:2379 --advertise-client-urls https://192.0.2.1:2379 \
        --listen-peer-urls https://192.0.2.1:2380 --initial-advertise-peer-urls https://192.0.2.1:2380"
        .to_owned();
    fs::create_dir_all(site.path("kv/etc/kv")).unwrap();
    for port in ["", "peer-"] {
        let stem = format!("/etc/kv/{port}tls");
        let request = format!(
            "req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=kv -days 90 \
             -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:192.0.2.1 -keyout kv{stem}.key -out kv{stem}.crt"
        );
        site.run(&openssl, &request).ok();
        unit += &format!(
            " --{port}cert-file {stem}.crt --{port}key-file {stem}.key --{port}trusted-ca-file {stem}.crt"
        );
    }
    site.write("kv/etc/systemd/system/etcd.service", unit);
    site.pki("adopt kv").ok();
    assert!(!site.read("pki.yaml").contains("\n  oneCa: true"));
    site.pki("install --check --root kv").ok();
}
