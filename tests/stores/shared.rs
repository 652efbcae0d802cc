//! What holds of S3 and Kubernetes alike.

use std::thread;

use etcd_pki::{ApplyOptions, Engine, Revocation, Spec};
use time::OffsetDateTime;

use crate::fixture::{SPEC, Server, Site, blobs, clients, with_keys};
use crate::proxy::Loss;
use crate::support::{AgeKey, snapshot};

pub(crate) fn stories(server: &Server, key: &AgeKey) {
    eight_processes_race(server, key);
    a_run_is_overtaken_before_its_answer(server);
    a_thousand_leaves_take_no_more_requests(server, key);
    the_library_works_inside_a_runtime(server);
}

fn eight_at_once(sites: [&Site; 2], arguments: impl Fn(usize) -> String) {
    let commands: Vec<_> = (0..8)
        .map(|n| sites[n % 2].pki_command(&arguments(n)))
        .collect();
    thread::scope(|scope| {
        for mut command in commands {
            scope.spawn(move || crate::support::run(&mut command).ok());
        }
    });
}

/// Four share each of two folders.
fn eight_processes_race(server: &Server, key: &AgeKey) {
    let (url, spec) = (server.new_url(), clients(8) + &key.spec_line());
    let [ours, theirs] = [(); 2].map(|()| server.project_at(&url, &spec).with_identity(key));
    let outputs = |site: &Site| snapshot(&site.folder.path("out"));
    eight_at_once([&ours, &theirs], |_| "apply".to_owned());
    assert!(outputs(&ours) == outputs(&theirs));
    assert_eq!(
        ours.status()["keysets"][0]["cas"].as_array().unwrap().len(),
        1
    );

    eight_at_once([&ours, &theirs], |n| format!("revoke c{n}"));
    ours.pki("apply").ok();
    assert_eq!(ours.status()["keysets"][0]["revoked"], 8);

    // In one folder, the last run to commit is the last to write.
    eight_at_once([&ours, &ours], |n| format!("revoke c{n}"));
    ours.pki("plan --check").ok();
    ours.pki("verify").ok();
}

fn a_run_is_overtaken_before_its_answer(server: &Server) {
    let site = server.project(&clients(2));
    site.pki("apply").ok();
    let spec = Spec::parse(site.folder.bytes("pki.yaml")).unwrap();
    let other = Engine::new(&spec, site.store.clone()).unwrap();
    server.proxy.lose(Loss::Answer, 0, move || {
        let now = OffsetDateTime::now_utc();
        assert_eq!(other.status(now).unwrap().keysets()[0].revoked, 1);
        other.revoke(&Revocation::new("c1"), now).unwrap();
    });
    site.pki("revoke c0").ok();
    assert!(server.proxy.has_lost());
    // It could tell that it had landed, and so did not revoke the new leaf too.
    assert_eq!(site.status()["keysets"][0]["revoked"], 2);
    site.pki("apply").ok();
    site.pki("verify").ok();
}

fn a_thousand_leaves_take_no_more_requests(server: &Server, key: &AgeKey) {
    for (leaves, size) in [(1, 0), (1000, 1 << 20)] {
        let site = server.project(&clients(leaves)).with_identity(key);
        site.pki("apply --no-outputs").ok();
        site.set_spec(&(clients(leaves) + &key.spec_line()));
        site.pki("apply --no-outputs").ok();
        assert!(site.blobs()["etcd-pki/state.json"].len() > size);
        assert!(!site.folder.path("out").exists());

        server.proxy.take_requests();
        site.pki("apply --no-outputs")
            .ok()
            .says("Nothing to change");
        let requests = server.proxy.take_requests();
        assert_eq!(
            requests.len(),
            4 + 2 * usize::from(site.url.starts_with("kubernetes")),
            "for the state, each keyset, and the note that a copy would have"
        );
        assert!(requests.iter().all(|head| head.starts_with("get ")));
    }
}

fn the_library_works_inside_a_runtime(server: &Server) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    runtime.block_on(async {
        let engine = Engine::new(&Spec::parse(SPEC).unwrap(), server.open(&server.new_url()));
        let applied = engine
            .unwrap()
            .apply(&ApplyOptions::default(), OffsetDateTime::now_utc());
        assert_eq!(applied.unwrap().secrets().len(), 4);
    });
}

pub(crate) fn a_store_moves_between_any_two(servers: &[&Server; 2], key: &AgeKey) {
    let mut site = Site::in_a_folder(&clients(1));
    site.variables
        .extend(servers.iter().flat_map(|server| server.variables.clone()));
    site.pki("migrate --to elsewhere")
        .exits(1)
        .says("the store has no CA");
    site.pki("apply").ok();
    site.folder
        .write("out/clients/c0/tls.key", "someone's work");
    site.pki("apply --overwrite").ok();
    site.pki("revoke c0").ok();
    for place in ["store", "store/inner", "out/copy", "."] {
        site.pki(&format!("migrate --to {place}"))
            .exits(2)
            .says("it must be apart");
    }
    site.pki("migrate --to gs://bucket")
        .exits(2)
        .says("a store is a folder, `s3://");

    let spec = clients(1) + &key.spec_line();
    site.set_spec(&spec);
    site.pki("migrate --to elsewhere")
        .exits(1)
        .says("is not yet encrypted");
    site.pki(&format!("apply --identity {}", key.file().display()))
        .ok();
    let (original, status) = (site.blobs(), site.status());
    assert_eq!((original.len(), with_keys(&original).len()), (4, 0));

    let mut urls = Vec::new();
    // Each kind goes to each, itself included.
    for kind in [0, 0, 1, 1, 2, 1, 0, 2, 2] {
        let url = servers
            .get(kind)
            .map_or(format!("copy{}", fastrand::u64(..)), |each| each.new_url());
        site.pki(&format!("migrate --to {url}"))
            .ok()
            .says("the copy is checked");
        site.pki(&format!("migrate --to {url}"))
            .ok()
            .says("Nothing to change");
        urls.push(std::mem::replace(&mut site.url, url));
        site.set_spec(&spec);
        assert_eq!(site.status(), status);
    }
    assert!(blobs(&etcd_pki::FolderStore::new(site.folder.path(&site.url))) == original);
    assert!(site.blobs() == original);
    site.pki("plan --check").ok();
    site.pki(&format!("apply --identity {}", key.file().display()))
        .ok();
    let last = site.url.clone();
    for url in urls {
        site.url = url;
        site.set_spec(&spec);
        site.pki("status").exits(1).says("which is now in use");
    }
    site.url = last;
    site.set_spec(&spec);

    let taken = servers[1].project("");
    taken.pki("apply").ok();
    let theirs = taken.blobs();
    site.pki(&format!("migrate --to {}", taken.url))
        .exits(1)
        .says("has something else in");
    assert!(taken.blobs() == theirs);
}
