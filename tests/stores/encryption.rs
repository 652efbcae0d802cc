//! Encrypted stores, judged by the real age.

use std::io;
use std::sync::atomic::{AtomicIsize, Ordering};

use etcd_pki::{
    ApplyOptions, Blob, Certificate, Engine, Keyset, MemoryStore, PrivateKey, Spec, Store, Version,
};

use crate::fixture::{Blobs, SPEC, Site, blocks, clients, with_keys};
use crate::support::{AgeKey, Folder, program, snapshot};

const STATE: &str = "etcd-pki/state.json";

fn version(site: &Site) -> serde_json::Value {
    serde_json::from_slice::<serde_json::Value>(&site.blobs()[STATE]).unwrap()["version"].clone()
}

/// The blobs without what tells one commit from the next.
fn content(mut blobs: Blobs) -> Blobs {
    for (name, bytes) in &mut blobs {
        let text = String::from_utf8(bytes.clone()).unwrap();
        let kept = match name.as_str() {
            STATE => {
                &text[text.find(r#""keysets":"#).unwrap()..text.rfind(r#","sha256""#).unwrap()]
            }
            _ => text.split("# write ").next().unwrap(),
        };
        *bytes = kept.into();
    }
    blobs
}

fn with(key: &AgeKey, arguments: &str) -> String {
    format!("{arguments} --identity {}", key.file().display())
}

/// A store in the clear with a retired CA, a saved key, and a keyset that has left the spec.
fn with_a_history() -> Site {
    let site = Site::in_a_folder("etcd: {oneCa: true}\n");
    site.pki("apply").ok();
    site.set_spec(&clients(1));
    for arguments in [
        "apply --force",
        "rotate stage",
        "rotate promote --force",
        "rotate retire --force",
    ] {
        site.pki(arguments).ok();
    }
    let key = site.folder.read("out/members/a/peer.key");
    site.folder
        .write("out/clients/c0/tls.key", format!("# mine\n{key}"));
    site.pki("apply --overwrite").ok();
    assert_eq!(
        (with_keys(&site.blobs()).len(), version(&site)),
        (5, 3.into())
    );
    site
}

#[test]
fn a_store_is_encrypted_in_place_and_back() {
    let Some(key) = AgeKey::generate() else {
        return;
    };
    let site = with_a_history();
    let (clear, outputs) = (site.blobs(), snapshot(&site.folder.path("out")));

    site.set_spec(&(clients(1) + &key.spec_line()));
    site.pki("plan --check").exits(1).says("encrypt");
    assert!(site.blobs() == clear);
    site.pki("apply")
        .exits(1)
        .says("no age identity at hand would open store");
    assert!(site.blobs() == clear);
    site.pki(&with(&key, "apply")).ok().says("rotate the CAs");
    let encrypted = site.blobs();
    assert_eq!((with_keys(&encrypted), version(&site)), (vec![], 3.into()));
    assert_eq!(
        snapshot(&site.folder.path("store")).len(),
        5 + 2,
        "with the lock and .gitignore"
    );
    site.pki(&with(&key, "apply"))
        .ok()
        .says("Nothing to change");
    assert!(site.blobs() == encrypted && snapshot(&site.folder.path("out")) == outputs);

    site.set_spec(&clients(1));
    for arguments in ["apply", "revoke c0"] {
        site.pki(&with(&key, arguments))
            .exits(1)
            .says("the spec has no `encryption`");
    }
    assert!(site.blobs() == encrypted);
    site.pki(&with(&key, "apply --decrypt")).ok();
    assert!(content(site.blobs()) == content(clear));
}

#[test]
fn a_change_of_recipients_reaches_every_key() {
    let (Some(old), Some(new)) = (AgeKey::generate(), AgeKey::generate()) else {
        return;
    };
    let site = with_a_history();
    let clear = site.blobs();
    site.set_spec(&(clients(1) + &old.spec_line()));
    site.pki(&with(&new, "apply"))
        .exits(1)
        .says("no age identity at hand would open store");
    site.pki(&with(&old, "apply")).ok();
    site.set_spec(&(clients(1) + &new.spec_line()));
    let before = site.blobs();
    for arguments in ["apply", "revoke c0", "rotate stage"] {
        site.pki(&with(&old, arguments))
            .exits(1)
            .says("--hand-over");
    }
    assert!(site.blobs() == before);
    site.pki(&with(&old, "apply --hand-over"))
        .ok()
        .says("no longer opens the store");

    site.pki(&with(&old, "apply"))
        .exits(2)
        .says("does not open");
    let blobs = site.blobs();
    let saved = blobs
        .keys()
        .find(|name| name.starts_with("etcd-pki/saved/"))
        .unwrap();
    let decrypt =
        |key: &AgeKey| site.bash(&format!("age -d -i {} store/{saved}", key.file().display()));
    decrypt(&old).exits(1).says("no identity matched");
    assert!(decrypt(&new).ok().stdout.as_bytes() == clear[saved]);
    site.set_spec(&clients(1));
    site.pki(&with(&new, "apply --decrypt")).ok();
    assert!(content(site.blobs()) == content(clear));
}

#[test]
fn reading_needs_no_identity_and_a_wrong_one_changes_nothing() {
    let (Some(key), Some(wrong)) = (AgeKey::generate(), AgeKey::generate()) else {
        return;
    };
    let site = Site::in_a_folder(&(clients(1) + &key.spec_line()));
    site.pki(&with(&key, "apply")).ok();
    let before = snapshot(site.folder.root());
    site.pki("status --check").ok();
    site.pki("plan --check").ok();
    assert!(site.pki("probe --format json").json()["endpoints"].is_array());
    for arguments in [
        "apply",
        "apply --new-ca etcd-peers-ca",
        "revoke c0",
        "rotate stage",
        "rotate renew",
    ] {
        site.pki(arguments)
            .exits(2)
            .says("are encrypted")
            .says("--identity FILE");
        site.pki(&with(&wrong, arguments))
            .exits(2)
            .says("the age identity does not open");
    }
    assert!(snapshot(site.folder.root()) == before);

    // The plan is the same with and without the keys, whatever has become of the outputs.
    site.pki(&with(&key, "rotate stage etcd-peers-ca")).ok();
    site.bash("rm out/members/a/peer.key out/clients/c0/tls.key out/secrets/demo-c0-client.yaml")
        .ok();
    for arguments in ["plan", "plan --renew a/server", "plan --at 2031-01-01"] {
        let plan = |arguments: &str| {
            site.pki(&format!("{arguments} --format json")).json()["steps"].clone()
        };
        assert!(plan(arguments).as_array().unwrap().len() >= 3);
        assert_eq!(plan(arguments), plan(&with(&key, arguments)));
    }
}

#[test]
fn the_docs_decrypt_keys_with_age_alone() {
    let Some(_) = program("age").and(crate::support::system_program("jq")) else {
        return;
    };
    let site = Site::in_a_folder("");
    let [encrypt, decrypt, ..] = &blocks("stores.md", "sh")[..] else {
        panic!()
    };
    site.bash(encrypt).ok();
    site.bash(decrypt).ok();
    let public = |file: &str| {
        PrivateKey::parse(&site.folder.bytes(file))
            .unwrap()
            .public_key()
            .clone()
    };
    let certified = |file: &str| {
        Certificate::parse(&site.folder.bytes(file))
            .unwrap()
            .public_key()
            .clone()
    };
    assert_eq!(public("ca.key"), certified("out/members/a/peers-ca.crt"));
    assert_eq!(public("peer.key"), certified("out/members/a/peer.crt"));
}

#[test]
fn post_quantum_recipients_take_over() {
    let (Some(old), Some(new)) = (AgeKey::generate(), AgeKey::with_flags("-pq")) else {
        return;
    };
    let site = Site::in_a_folder(&old.spec_line());
    site.pki(&with(&old, "apply")).ok();
    site.set_spec(&format!(
        "encryption: {{recipients: [{}, {}]}}\n",
        old.recipient, new.recipient
    ));
    site.pki("plan").exits(2).says("does not mix");
    site.set_spec(&new.spec_line());
    site.folder.write(
        "both.key",
        [old.file(), new.file()]
            .map(|file| std::fs::read(file).unwrap())
            .concat(),
    );
    site.pki("apply --identity both.key").ok();
    site.pki(&with(&new, "rotate stage")).ok();
}

#[test]
fn someone_elses_keyset_is_named_and_left_alone() {
    let Some(key) = AgeKey::generate() else {
        return;
    };
    let site = Site::in_a_folder(&key.spec_line());
    let now = time::OffsetDateTime::now_utc();
    let theirs = Keyset::generate("theirs", Default::default(), now)
        .unwrap()
        .to_kops_yaml();
    site.folder
        .write("store/private/theirs/keyset.yaml", &theirs);
    site.pki(&with(&key, "apply"))
        .ok()
        .says("the store also has theirs");
    assert_eq!(site.folder.read("store/private/theirs/keyset.yaml"), theirs);
}

#[test]
fn mistakes_with_keys_are_named_and_never_quoted() {
    let Some(key) = AgeKey::generate() else {
        return;
    };
    let file = std::fs::read_to_string(key.file()).unwrap();
    let secret = file.lines().last().unwrap();
    let mistyped = key.recipient.replacen("age1", "age1q", 1)[..62].to_owned();
    for (recipients, fault) in [
        (secret, "this is a private identity"),
        (&mistyped, "its checksum does not match"),
        ("ssh-ed25519 AAAA", "SSH keys and plugins will not do"),
        ("", "`recipients` is empty"),
    ] {
        let folder = Folder::with_spec(&format!(
            "{SPEC}encryption: {{recipients: [{recipients}]}}\n"
        ));
        folder
            .pki("apply")
            .exits(2)
            .says("line 5: ")
            .says(fault)
            .never_says(&secret[20..]);
    }
    let kops = SPEC.replace("etcd", "kops") + &key.spec_line();
    Folder::with_spec(&kops)
        .pki("apply")
        .exits(2)
        .says("kOps reads this store's keysets");

    let site = Site::in_a_folder(&key.spec_line());
    site.pki(&with(&key, "apply")).ok();
    site.pki(&format!("apply --identity {secret}"))
        .exits(2)
        .says("not the key itself")
        .never_says(secret);
    for (content, fault) in [
        (&secret[..60], "line 1 is not an age identity"),
        ("# none", "there is no age identity"),
    ] {
        site.folder.write("bad.key", content);
        site.pki("apply --identity bad.key")
            .exits(2)
            .says(fault)
            .never_says(&secret[20..60]);
    }
    site.folder.write(
        "saved.key",
        format!("\u{feff}{}", file.replace('\n', " \r\n")),
    );
    site.pki("apply --identity saved.key").ok();
    assert_eq!(format!("{:?}", key.identity()), "AgeIdentity { .. }");
}

#[test]
fn a_stale_spec_lets_no_recipient_back_in() {
    let (Some(team), Some(leaver)) = (AgeKey::generate(), AgeKey::generate()) else {
        return;
    };
    let both = format!(
        "encryption: {{recipients: [{}, {}]}}\nclients: [{{name: c0}}]\n",
        team.recipient, leaver.recipient
    );
    let site = Site::in_a_folder(&both).with_identity(&team);
    site.pki("apply").ok();
    let old_lock = site.folder.read("pki.lock");
    site.set_spec(&(clients(1) + &team.spec_line()));
    site.pki("apply").ok();

    site.set_spec(&both);
    site.folder.write("pki.lock", old_lock);
    let before = site.blobs();
    for arguments in ["apply --locked", "apply", "revoke c0", "rotate stage"] {
        site.pki(arguments).exits(1).says(&format!(
            "encryption.recipients[{}] was removed",
            leaver.recipient
        ));
    }
    assert!(site.blobs() == before);
}

/// Fails every write after the first few.
struct FillsUp(MemoryStore, AtomicIsize);

impl Store for FillsUp {
    fn read(&self, name: &str) -> io::Result<Option<Blob>> {
        self.0.read(name)
    }

    fn write(
        &self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>> {
        if self.1.fetch_sub(1, Ordering::Relaxed) <= 0 {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.0.write(name, bytes, expected)
    }
}

#[test]
fn a_hand_over_that_is_cut_short_opens_with_one_identity() {
    let (Some(old), Some(new), Some(other_kind)) = (
        AgeKey::generate(),
        AgeKey::generate(),
        AgeKey::with_flags("-pq"),
    ) else {
        return;
    };
    let now = time::OffsetDateTime::now_utc();
    let options = ApplyOptions::default().hand_over(true);
    let apply = |more: &str, store: &MemoryStore, room: isize, key: &AgeKey| {
        let spec = Spec::parse(format!("{SPEC}{more}")).unwrap();
        let engine = Engine::new(&spec, FillsUp(store.clone(), room.into())).unwrap();
        engine
            .age_identity(key.identity())
            .apply(&options, now)
            .is_ok()
    };
    for new in [&new, &other_kind] {
        // The same edit adds a keyset, which is written before the commit.
        let edited = new.spec_line()
            + "keysets: [{name: extra}]\nleaves: [{name: x, role: client, keyset: extra}]\n";
        for room in 0.. {
            let store = MemoryStore::new();
            assert!(apply(&old.spec_line(), &store, 99, &old));
            let state = || store.read(STATE).unwrap().unwrap().version().clone();
            let before = state();
            let is_done = apply(&edited, &store, room, &old);
            assert!(
                apply(
                    &edited,
                    &store,
                    99,
                    if state() == before { &old } else { new }
                ),
                "{room}"
            );
            assert!(!apply(&edited, &store, 99, &old));
            if is_done {
                assert!(room > 3);
                break;
            }
        }
    }
}
