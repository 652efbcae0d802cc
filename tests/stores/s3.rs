//! What is particular to S3: credentials, failures, and kOps's state store.

use std::sync::{Arc, Mutex};
use std::thread;

use etcd_pki::{Engine, KeyAlgorithm, Keyset, Phase, Rotation, S3Store, Spec};
use time::OffsetDateTime;

use crate::fixture::{Server, Site};
use crate::proxy::{Loss, Proxy, forward, response, serve};
use crate::support::{Minio, free_port};

fn at(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

fn in_a_bucket() -> Site {
    let mut site = Site::in_a_folder("");
    site.url = "s3://team-pki/etcd".to_owned();
    site.set_spec("");
    site
}

pub(crate) fn failures_are_never_an_empty_store(server: &Server) {
    let not_s3 = serve(|_, _| response("404 Not Found", "<html>nothing here</html>"));
    let busy = serve(|_, _| response("503 Service Unavailable", "<Code>SlowDown</Code>"));
    let with = |name, value: &str| server.project("").with(name, value);
    let cases = [
        (
            server.project_at("s3://no-such-bucket/etcd", ""),
            "NoSuchBucket; create the bucket",
        ),
        (
            with("S3_SECRET_ACCESS_KEY", "not-the-key"),
            "403 Forbidden (SignatureDoesNotMatch",
        ),
        (
            with("S3_SECRET_ACCESS_KEY", ""),
            "S3_SECRET_ACCESS_KEY must be too",
        ),
        (
            with("S3_ACCESS_KEY_ID", "two\nlines"),
            "S3_ACCESS_KEY_ID has a space",
        ),
        (
            with("S3_ENDPOINT", "ftp://127.0.0.1"),
            "is not a URL such as",
        ),
        (with("S3_ENDPOINT", &at(not_s3)), "the answer is not S3's"),
        (
            with("S3_ENDPOINT", &at(busy)),
            "503 Service Unavailable (SlowDown)",
        ),
        (with("S3_ENDPOINT", &at(free_port())), "Connection refused"),
    ];
    thread::scope(|scope| {
        for (site, cause) in &cases {
            scope.spawn(move || {
                let failure = site
                    .pki("apply --format json")
                    .exits(2)
                    .says(cause)
                    .never_says("not-the-key");
                let is_passing = cause.starts_with("503") || *cause == "Connection refused";
                assert_eq!(failure.json()["error"]["passing"], is_passing, "{cause}");
                assert!(
                    !site.folder.path("out").exists() && !site.folder.path("pki.lock").exists()
                );
            });
        }
    });
}

/// MinIO refuses an encryption that it lacks, and a failed condition, before it has read the body.
pub(crate) fn a_large_write_learns_why_it_is_refused(server: &Server) {
    let (url, large) = (server.new_url(), vec![0; 8 << 20]);
    let write = || server.open(&url).write("large", &large, None).unwrap();
    assert!(write().is_some());
    assert_eq!(write(), None);
}

#[test]
fn a_server_that_never_answers_is_given_up() {
    let silent = serve(|_, _| {
        loop {
            thread::park();
        }
    });
    let variables = Minio::variables(silent).into_iter();
    let site = variables.fold(in_a_bucket(), |site, (name, value)| site.with(name, value));
    site.pki("apply")
        .exits(2)
        .says("gave no answer in 20 seconds");
}

#[test]
fn a_mistyped_address_is_not_a_folder() {
    for (address, fault) in [
        ("s3:/team-pki/etcd", "expected `s3://BUCKET/PREFIX`"),
        ("s3://127.0.0.1:9000/team-pki", "the bucket's name alone"),
        ("s3://team-pki/a/../b", "`a/../b` cannot be a prefix"),
        ("kubernetes://pki", "expected `kubernetes://NAMESPACE/NAME`"),
        (
            "kubernetes://pki/Demo",
            "expected `kubernetes://NAMESPACE/NAME`",
        ),
        (
            "do://state/demo.example.com/pki/",
            "write `s3://state/demo.example.com/pki`, and set S3_ENDPOINT",
        ),
        ("hos://state", "write `s3://state`"),
        ("scw://key:secret@state", "the bucket's name alone"),
        ("k8s://pki/demo", "a store is a folder, "),
    ] {
        let mut site = Site::in_a_folder("");
        site.url = address.to_owned();
        site.set_spec("");
        site.pki("apply")
            .exits(2)
            .says("pki.yaml: line 5: ")
            .says(fault);
    }
}

/// The metadata service is always a mock on loopback, so even a fault would reach no other.
pub(crate) fn instance_credentials_need_an_opt_in(minio: &Minio) {
    let asked = Arc::new(Mutex::new(0));
    let count = Arc::clone(&asked);
    let metadata = serve(move |head, _| {
        *count.lock().unwrap() += 1;
        let keys = r#"{"AccessKeyId": "dummy", "SecretAccessKey": "dummydummy", "Token": "", "Expiration": "2999-01-01T00:00:00Z"}"#;
        response(
            "200 OK",
            if head.contains("/role ") {
                keys
            } else {
                "role"
            },
        )
    });
    let site = || {
        let site = in_a_bucket().with("AWS_ENDPOINT_URL", at(minio.port));
        site.with("AWS_EC2_METADATA_SERVICE_ENDPOINT", at(metadata))
    };

    site().pki("status").exits(2).says("PKI_S3_INSTANCE_ROLE=1");
    site()
        .with("PKI_S3_INSTANCE_ROLE", "0")
        .pki("status")
        .exits(2);
    let half = site().with("AWS_ACCESS_KEY_ID", "dummy");
    half.pki("status").exits(2).says("set both");
    half.with("AWS_SECRET_ACCESS_KEY", "dummydummy\n")
        .pki("status")
        .ok();
    assert_eq!(*asked.lock().unwrap(), 0);

    site().with("PKI_S3_INSTANCE_ROLE", "1").pki("status").ok();
    assert_eq!(*asked.lock().unwrap(), 3);
}

pub(crate) fn kops_and_we_share_a_bucket(minio: &Minio, server: &Server) {
    const NAME: &str = "etcd-peers-ca-main";
    let (now, url) = (
        OffsetDateTime::now_utc(),
        "s3://team-pki/demo.example.com/pki",
    );
    let site = server
        .project_at(url, "")
        .with("KOPS_STATE_S3_ACL", "private");
    let spec = format!(
        "version: 1\nlayout: kops\nname: demo.example.com\nmembers: [{{name: a}}]\nstore: {url}\n"
    );
    site.folder.write("pki.yaml", spec);
    // Like kOps, mc writes without a condition.
    let kops_writes = |name: &str, yaml: &str| {
        minio.folder.write("keyset.yaml", yaml);
        minio
            .mc(&format!(
                "cp keyset.yaml test/team-pki/demo.example.com/pki/private/{name}/keyset.yaml"
            ))
            .ok();
    };
    let mut keyset = Keyset::generate(NAME, KeyAlgorithm::Rsa2048, now).unwrap();
    let blob = format!("private/{NAME}/keyset.yaml");
    kops_writes(NAME, &keyset.to_kops_yaml());
    kops_writes("kubernetes-ca", "never read");

    server.proxy.take_requests();
    site.pki("apply").ok().never_says("copy s3://");
    assert!(site.blobs()[&blob] == keyset.to_kops_yaml().as_bytes());
    for head in server.proxy.take_requests() {
        assert!(!head.contains("kubernetes-ca"));
        assert_eq!(
            head.starts_with("put "),
            head.contains("x-amz-acl: private"),
            "{head}"
        );
    }
    assert_eq!(
        minio
            .mc("ls test/team-pki/demo.example.com/")
            .ok()
            .stdout
            .lines()
            .count(),
        1
    );

    keyset.stage(KeyAlgorithm::Rsa2048, now).unwrap();
    kops_writes(NAME, &keyset.to_kops_yaml());
    site.pki("status").ok().says("staged");
    site.pki("plan --check").exits(1);
    site.pki("apply")
        .ok()
        .says("kops update cluster")
        .never_says("copy s3://");

    // kOps writes between our commit and our write of the keyset.
    keyset.promote(now).unwrap();
    let (store, theirs, name) = (
        site.store.clone(),
        keyset.to_kops_yaml() + "# kOps\n",
        blob.clone(),
    );
    let expected = theirs.clone();
    server.proxy.lose(Loss::Answer, 1, move || {
        let version = store.read(&name).unwrap().unwrap().version().clone();
        store
            .write(&name, theirs.as_bytes(), Some(&version))
            .unwrap()
            .unwrap();
    });
    site.pki(&format!("rotate promote {NAME} --force")).ok();
    let blobs = site.blobs();
    assert!(server.proxy.has_lost() && blobs[&blob] == expected.as_bytes());
    assert!(
        blobs
            .keys()
            .any(|name| name.starts_with("etcd-pki/saved/") && name.ends_with(&blob))
    );
}

#[test]
fn objects_are_as_well_protected_as_under_kops() {
    let kms_key = "test:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";
    let Some(minio) = Minio::with_settings(&[("MINIO_KMS_SECRET_KEY", kms_key)]) else {
        return;
    };
    let server = Server::s3(&minio);
    let encryption_of_a_new_store = |proxy: &Proxy| {
        let site = server.project("");
        site.pki("apply").ok();
        site.pki("rotate stage").ok();
        let asks = proxy
            .take_requests()
            .concat()
            .contains("x-amz-server-side-encryption: aes256");
        let object = site.url.replace("s3://", "test/") + "/private/etcd-peers-ca/keyset.yaml";
        let stat = minio.mc(&format!("stat --json {object}")).ok().json();
        (
            asks,
            stat["metadata"]["X-Amz-Server-Side-Encryption"].clone(),
        )
    };
    assert_eq!(
        encryption_of_a_new_store(&server.proxy),
        (true, "AES256".into())
    );
    minio.mc("encrypt set sse-kms test test/team-pki").ok();
    assert_eq!(
        encryption_of_a_new_store(&server.proxy),
        (false, "aws:kms".into())
    );

    // The bucket's default is not replaced by AES256 when it cannot be read.
    let port = minio.port;
    for (status, code) in [
        ("403 Forbidden", 0),
        ("400 Bad Request", 0),
        ("500 Internal Server Error", 2),
    ] {
        let failing = serve(move |head, body| match head.contains("?encryption") {
            true => response(status, "<Code>Error</Code>"),
            false => forward(port, head, body),
        });
        let proxy = Proxy::to(failing);
        server
            .project("")
            .with("S3_ENDPOINT", at(proxy.port))
            .pki("apply")
            .exits(code);
        assert!(
            !proxy.take_requests().concat().contains("aes256"),
            "{status}"
        );
    }

    minio.mc("encrypt clear test/team-pki").ok();
    let site = server.project("").with("AWS_SSE_KMS_KEY_ID", "test");
    site.pki("apply").ok();
    let object = site.url.replace("s3://", "test/") + "/etcd-pki/state.json";
    minio
        .mc(&format!("stat --json {object}"))
        .ok()
        .says("aws:kms");
    site.with("AWS_SERVER_SIDE_ENCRYPTION", "AES256")
        .pki("apply")
        .exits(2)
        .says("must be aws:kms or unset");

    // Nor is a request for AES256 that fails followed by one without it.
    let encrypted = server.project("");
    encrypted.pki("apply").ok();
    for (site, code) in [
        (server.project(""), "RequestTimeout"),
        (encrypted, "InvalidRequest"),
    ] {
        let failing = serve(move |head, body| match head.contains("AES256") {
            true => response("400 Bad Request", &format!("<Code>{code}</Code>")),
            false => forward(port, head, body),
        });
        let (before, site) = (site.blobs(), site.with("S3_ENDPOINT", at(failing)));
        site.pki("apply --renew").exits(2).says(code);
        assert!(site.blobs() == before);
    }
}

pub(crate) fn a_server_that_ignores_conditions_is_refused(minio: &Minio) {
    for ignored in ["if-match:", "if-none-match:"] {
        let port = minio.port;
        let careless = serve(move |head, body| match head.contains(ignored) {
            true => Ok(
                b"HTTP/1.1 200 OK\r\netag: \"1\"\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
                    .into(),
            ),
            false => forward(port, head, body),
        });
        let site = Server::s3(minio)
            .project("")
            .with("S3_ENDPOINT", at(careless));
        site.pki("apply")
            .exits(2)
            .says("ignores If-Match or If-None-Match");
        assert!(site.blobs().is_empty() && !site.folder.path("out").exists());
    }
}

/// A promotion has committed, and one of its writes is held up until someone has rolled it back.
pub(crate) fn a_late_write_undoes_nothing(server: &Server) {
    for (loss, write) in [
        (Loss::Answer, 0),
        (Loss::Request, 1),
        (Loss::Request, 2),
        (Loss::Request, 3),
    ] {
        let site = server.project("");
        site.pki("apply").ok();
        site.pki("rotate stage").ok();
        let spec = Spec::parse(site.folder.bytes("pki.yaml")).unwrap();
        let other = Engine::new(&spec, site.store.clone()).unwrap();
        server.proxy.lose(loss, write, move || {
            let back = Rotation::rollback(Phase::Staged).force(true);
            let outcome = other.rotate(&back, OffsetDateTime::now_utc()).unwrap();
            assert!(!outcome.plan().steps().is_empty());
        });
        site.pki("rotate promote --force").ok();
        assert!(server.proxy.has_lost());
        let status = site.status();
        assert_eq!(
            [0, 1].map(|each| &status["keysets"][each]["phase"]),
            ["staged"; 2],
            "write {write}"
        );
    }
}

pub(crate) fn a_store_is_not_copied_into_itself(server: &Server) {
    let site = server.project("");
    site.pki("apply").ok();
    let before = site.blobs();
    for to in [
        format!("{}/", site.url),
        format!("{}/etcd-pki/backup", site.url),
        "s3://team-pki".to_owned(),
    ] {
        site.pki(&format!("migrate --to {to}"))
            .exits(2)
            .says("cannot copy the store there");
    }
    assert!(site.blobs() == before);
}

/// The server in front of MinIO answers 412 to any `If-Match` in quotes.
pub(crate) fn a_server_that_wants_bare_tags_is_given_them(server: &Server, minio: &Minio) {
    let port = minio.port;
    for (to_bare, code, expected) in [
        (None, 0, "revoke"),
        (Some("412 Precondition Failed"), 2, "refuses If-Match"),
        (Some("200 OK\r\netag: 1"), 2, "ignores If-Match"),
    ] {
        let picky = serve(move |head, body| match to_bare {
            _ if head.contains("if-match: \"") => response("412 Precondition Failed", ""),
            Some(status) if head.contains("if-match:") => response(status, ""),
            _ => forward(port, head, body),
        });
        let site = server.project("");
        site.pki("apply").ok();
        let (before, site) = (site.blobs(), site.with("S3_ENDPOINT", at(picky)));
        site.pki("revoke a/peer").exits(code).says(expected);
        assert_eq!(site.blobs() == before, code == 2);
    }
}

/// MinIO itself refuses such keys, so they come on a second page of its listing.
pub(crate) fn each_write_has_a_checksum_and_odd_keys_are_passed_over(
    server: &Server,
    minio: &Minio,
) {
    let site = server.project("");
    let (port, prefix) = (minio.port, site.url.replace("s3://team-pki/", ""));
    let odd = [
        "notes//old",
        "private/",
        "private//x",
        "etcd-pki/../x",
        "a&#x1;b",
    ];
    let odd = odd
        .map(|key| format!("<Contents><Key>{prefix}/{key}</Key></Contents>"))
        .concat();
    let strict = serve(move |head, body| {
        if head.starts_with("PUT ") && !head.contains("content-md5: ") {
            return response("400 Bad Request", "<Code>InvalidRequest</Code>");
        } else if head.contains("continuation-token=a%2B%26") {
            return response(
                "200 OK",
                &format!("<ListBucketResult>{odd}</ListBucketResult>"),
            );
        }
        let answer = forward(port, head, body)?;
        if !head.contains("list-type") {
            return Ok(answer);
        }
        let page = String::from_utf8(answer).unwrap();
        let next = "<NextContinuationToken>a+&amp;</NextContinuationToken><Name>";
        response(
            "200 OK",
            &page
                .split_once("\r\n\r\n")
                .unwrap()
                .1
                .replace("<Name>", next),
        )
    });
    let site = site.with("S3_ENDPOINT", at(strict));
    site.pki("apply").ok();
    site.pki("migrate --to copy").ok();
    let copy = etcd_pki::FolderStore::new(site.folder.path("copy"));
    assert!(site.blobs().len() == 3 && crate::fixture::blobs(&copy) == site.blobs());
}

#[test]
fn each_partition_of_aws_has_its_own_domain() {
    for (region, expected) in [
        ("eu-west-1", "https://s3.eu-west-1.amazonaws.com\""),
        ("cn-north-1", "https://s3.cn-north-1.amazonaws.com.cn\""),
        ("a%b", "AWS_REGION is not a region"),
    ] {
        let variables = [
            ("AWS_ACCESS_KEY_ID", "dummy"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
            ("AWS_REGION", region),
        ];
        // Making a store dials nothing.
        let store = format!("{:?}", S3Store::from_variables("s3://team-pki", variables));
        assert!(store.contains(expected), "{store}");
    }
}
