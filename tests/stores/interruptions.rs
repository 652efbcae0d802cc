//! Each write of each operation is lost, or its answer is, with and without the process dying.

use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use etcd_pki::{ApplyOptions, CertificateRequest, Engine, KeyAlgorithm, PrivateKey, Spec, Status};
use time::OffsetDateTime;

use crate::fixture::{Server, Site, clients, with_keys};
use crate::proxy::Loss;
use crate::support::{AgeKey, copy_tree, eventually};

/// Dying before a write leaves what dying after the one before it does.
const FAULTS: [(Loss, bool); 3] = [
    (Loss::Request, false),
    (Loss::Answer, false),
    (Loss::Answer, true),
];

struct Job<'a> {
    /// The project as it is before.
    from: &'a Site,
    spec: &'a str,
    arguments: &'a str,
    is_done: fn(&Site, &Status) -> bool,
}

fn phases(status: &Status) -> String {
    let phases = status
        .keysets()
        .iter()
        .map(|keyset| keyset.phase.unwrap().to_string());
    Vec::from_iter(phases).join(" ")
}

pub(crate) fn at_each_write_of_each_operation(server: &Server, key: &AgeKey) {
    let (plain, next_key) = (clients(1), AgeKey::generate().unwrap());
    let encrypted = plain.clone() + &key.spec_line();
    let reencrypted = format!(
        "{plain}encryption: {{recipients: [{}, {}]}}\n",
        key.recipient, next_key.recipient
    );
    let after = |spec: &str, commands: &[&str]| {
        let site = Site::in_a_folder(spec).with_identity(key);
        for command in commands {
            site.pki(command).ok();
        }
        site
    };
    let with_saved_copy = |spec: &str| {
        let site = after(spec, &["apply", "revoke c0"]);
        let other = site.folder.bytes("out/members/a/peer.key");
        site.folder
            .write("out/clients/c0/tls.key", [b"# mine\n", &other[..]].concat());
        site.pki("apply --overwrite").ok();
        site
    };
    let (empty, clear, steady) = (
        after(&encrypted, &[]),
        with_saved_copy(&plain),
        with_saved_copy(&encrypted),
    );
    let staged = after(&encrypted, &["apply", "rotate stage"]);
    let promoted = after(
        &encrypted,
        &["apply", "rotate stage", "rotate promote --force"],
    );
    let own_key = PrivateKey::generate(KeyAlgorithm::EcdsaP256).unwrap();
    let request = CertificateRequest::new(&own_key, Some("guest"), &[], &[]).unwrap();
    steady.folder.write("guest.csr", request.to_pem());
    let import = format!("import {}", clear.folder.path("store/private").display());

    let job = |from, spec, arguments, is_done| Job {
        from,
        spec,
        arguments,
        is_done,
    };
    let is_steady = |_: &Site, status: &Status| phases(status) == "steady steady";
    let is_encrypted = |site: &Site, _: &Status| with_keys(&site.blobs()).is_empty();
    for job in [
        job(
            &empty,
            &encrypted,
            "apply",
            is_steady as fn(&Site, &Status) -> bool,
        ),
        job(&empty, &encrypted, &import, is_steady),
        job(&clear, &encrypted, "apply", is_encrypted),
        job(&steady, &reencrypted, "apply", is_encrypted),
        job(&steady, &encrypted, "revoke c0", |_, status| {
            status.keysets()[0].revoked >= 2
        }),
        job(
            &steady,
            &encrypted,
            "sign guest.csr --name guest --role client --keyset etcd-clients-ca",
            |_, status| !status.signed().is_empty(),
        ),
        job(&steady, &encrypted, "rotate stage", |_, status| {
            phases(status) == "staged staged"
        }),
        job(&steady, &encrypted, "rotate renew", |_, status| {
            status.keysets()[1].cas().len() > 1
        }),
        job(
            &staged,
            &encrypted,
            "rotate promote --force",
            |_, status| phases(status) == "promoted promoted",
        ),
        job(&promoted, &encrypted, "rotate retire --force", is_steady),
    ] {
        let [first, others @ ..] = FAULTS;
        let writes = (0..)
            .take_while(|write| trial(server, key, &job, first, *write))
            .count();
        assert!(writes > 0, "{}", job.arguments);
        for fault in others {
            assert!((0..writes).all(|write| trial(server, key, &job, fault, write)));
        }
    }
    a_migration_is_finished(server, &steady);
}

/// Returns false if the job has fewer writes than that.
fn trial(
    server: &Server,
    key: &AgeKey,
    job: &Job<'_>,
    (loss, dies): (Loss, bool),
    write: usize,
) -> bool {
    let (site, now) = (
        server.project("").with_identity(key),
        OffsetDateTime::now_utc(),
    );
    copy_tree(job.from.folder.root(), site.folder.root());
    site.set_spec(job.spec);
    for (name, bytes) in job.from.blobs() {
        site.store.write(&name, &bytes, None).unwrap().unwrap();
    }
    let spec = Spec::parse(site.folder.bytes("pki.yaml")).unwrap();
    let engine = Engine::new(&spec, site.store.clone())
        .unwrap()
        .age_identity(key.identity());
    let before = engine.status(now).unwrap();

    let what = format!(
        "`{}` with the {loss:?} of write {write} lost, dying: {dies}",
        job.arguments
    );
    let has_succeeded = interrupt(server, &site, job.arguments, (loss, dies), write);
    if !server.proxy.has_lost() {
        return false;
    }
    // What a survivor loses, it sends again.
    assert_eq!(has_succeeded, !dies, "{what}");
    let between = engine.status(now).unwrap();
    if dies {
        site.pki(job.arguments).ok();
    }

    let status = engine.status(now).unwrap();
    assert!((job.is_done)(&site, &status), "{what}");
    for earlier in [before, between] {
        for (earlier, keyset) in earlier.keysets().iter().zip(status.keysets()) {
            assert!(keyset.revoked >= earlier.revoked, "{what}");
            for ca in earlier.cas() {
                let mut kept = keyset.cas().iter().filter(|kept| kept.has_private_key);
                assert!(kept.any(|kept| kept.sha256 == ca.sha256), "{what}");
            }
        }
    }
    if job.arguments == "apply" || job.arguments.starts_with("rotate") {
        let rest = engine.plan(&ApplyOptions::default(), now).unwrap();
        assert_eq!(rest.steps(), [], "{what}");
    }
    true
}

/// Runs the command with a fault at one write, and says whether it succeeded.
pub(crate) fn interrupt(
    server: &Server,
    site: &Site,
    arguments: &str,
    (loss, dies): (Loss, bool),
    write: usize,
) -> bool {
    let child = Arc::new(Mutex::new(None::<Child>));
    let victim = Arc::clone(&child);
    server.proxy.lose(loss, write, move || {
        if dies {
            victim.lock().unwrap().as_mut().unwrap().kill().unwrap();
        }
    });
    let mut command = site.pki_command(arguments);
    *child.lock().unwrap() = Some(
        command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let status = || child.lock().unwrap().as_mut().unwrap().try_wait().unwrap();
    eventually(arguments, || status().ok_or("it still runs")).success()
}

fn a_migration_is_finished(server: &Server, from: &Site) {
    for fault in FAULTS {
        for write in 0.. {
            let (to, mut site) = (server.project(""), Site::in_a_folder(""));
            copy_tree(from.folder.root(), site.folder.root());
            site.variables = to.variables.clone();
            let arguments = format!("migrate --to {}", to.url);
            let has_succeeded = interrupt(server, &site, &arguments, fault, write);
            if !server.proxy.has_lost() {
                assert!(write >= 4);
                break;
            } else if !has_succeeded {
                site.pki(&arguments).ok();
            }
            assert!(to.blobs() == from.blobs(), "{fault:?} at {write}");
        }
    }
}
