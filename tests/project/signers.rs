//! CA keys that a program keeps itself, and what the spec may say about tokens.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use etcd_pki::errors::KeyError;
use etcd_pki::{
    ApplyOptions, Blob, CaProfile, Engine, KeyAlgorithm, KeyProvider, Keyset, KeysetError,
    MemoryStore, Phase, PrivateKey, ProbeReport, PublicKey, Request, Revocation, Role, Rotation,
    Signer, Spec, Store, Verifier, Version,
};
use time::Duration;

use crate::{NOW, SPEC, Site, notices};

const PEERS: &str = "etcd-peers-ca";

/// A key service that counts how often it is asked.
#[derive(Default)]
struct Vault {
    keys: Mutex<Vec<(String, Arc<PrivateKey>)>>,
    calls: AtomicUsize,
}

impl Vault {
    fn count(&self) -> usize {
        self.keys.lock().unwrap().len()
    }
}

impl KeyProvider for Vault {
    fn generate(&self, label: &str, algorithm: KeyAlgorithm) -> io::Result<Arc<dyn Signer>> {
        self.calls.fetch_add(1, SeqCst);
        let mut keys = self.keys.lock().unwrap();
        if let Some((_, key)) = keys.iter().find(|(other, _)| other == label) {
            return Ok(key.clone());
        }
        let key = Arc::new(PrivateKey::generate(algorithm).unwrap());
        keys.push((label.to_owned(), key.clone()));
        Ok(key)
    }

    fn find(&self, public: &PublicKey) -> io::Result<Option<Arc<dyn Signer>>> {
        self.calls.fetch_add(1, SeqCst);
        let keys = self.keys.lock().unwrap();
        let found = keys.iter().find(|(_, key)| key.public_key() == public);
        Ok(found.map(|(_, key)| key.clone() as _))
    }
}

/// A store that can be made to fail at its commit point.
#[derive(Default)]
struct Failing {
    inner: MemoryStore,
    is_broken: AtomicBool,
}

impl Store for Failing {
    fn read(&self, name: &str) -> io::Result<Option<Blob>> {
        self.inner.read(name)
    }

    fn write(
        &self,
        name: &str,
        bytes: &[u8],
        expected: Option<&Version>,
    ) -> io::Result<Option<Version>> {
        if self.is_broken.load(SeqCst) && name.ends_with("state.json") {
            return Err(io::Error::other("the power went"));
        }
        self.inner.write(name, bytes, expected)
    }
}

fn engine(store: &Arc<Failing>, vault: Option<&Arc<Vault>>) -> Engine {
    let engine = Engine::new(&Spec::parse(SPEC).unwrap(), store.clone()).unwrap();
    match vault {
        Some(vault) => engine.key_provider(PEERS, vault.clone()).unwrap(),
        None => engine,
    }
}

fn blob(store: &Failing, name: &str) -> String {
    String::from_utf8(store.read(name).unwrap().unwrap().expose_bytes().into()).unwrap()
}

fn keys_in_store(store: &Failing) -> usize {
    blob(store, "private/etcd-peers-ca/keyset.yaml")
        .matches("privateMaterial")
        .count()
}

/// Claims one key and signs with another.
struct Liar(PrivateKey, PrivateKey);

impl Signer for Liar {
    fn public_key(&self) -> &PublicKey {
        self.0.public_key()
    }

    fn sign(&self, message: &[u8]) -> io::Result<Vec<u8>> {
        self.1.sign(message)
    }
}

#[test]
fn a_signer_of_each_type_issues_and_a_wrong_signature_is_not_used() {
    use KeyAlgorithm::{EcdsaP256, EcdsaP384, Ed25519, Rsa2048};
    for algorithm in [EcdsaP256, EcdsaP384, Ed25519, Rsa2048] {
        let key = PrivateKey::generate(algorithm).unwrap();
        let profile = CaProfile::with_signer(Arc::new(key.duplicate()));
        let yaml = Keyset::generate_with("ca", &profile, NOW)
            .unwrap()
            .to_kops_yaml();
        assert!(!yaml.contains("privateMaterial"));

        let request = Request::client("app").key(EcdsaP256);
        let mut keyset = Keyset::from_kops_yaml(yaml.as_bytes()).unwrap();
        assert_eq!(keyset.issue(&request, NOW).unwrap_err(), KeysetError::NoKey);
        assert!(keyset.attach_signer(Arc::new(key.duplicate())));
        let leaf = keyset.issue(&request, NOW).unwrap();
        let verifier = Verifier::new(keyset.trust_bundle(), NOW);
        assert!(
            verifier
                .check_chain("app", leaf.chain(), Role::Client)
                .is_ok()
        );
        assert!(matches!(
            keyset.stage_with(&profile, NOW),
            Err(KeysetError::KeyInUse { .. })
        ));

        let ca = keyset.primary().certificate().unwrap().clone();
        let liar = Arc::new(Liar(key, PrivateKey::generate(algorithm).unwrap()));
        let keyset = Keyset::adopt_with_signer("ca", ca, liar, NOW).unwrap();
        assert_eq!(
            keyset.issue(&request, NOW).unwrap_err(),
            KeyError::BadSignature.into()
        );
    }
}

#[test]
fn only_real_signing_asks_the_provider() {
    let (store, vault) = (Arc::default(), Arc::<Vault>::default());
    let with = engine(&store, Some(&vault));
    with.plan(&ApplyOptions::default(), NOW).unwrap();
    assert_eq!(vault.calls.load(SeqCst), 0);
    with.apply(&ApplyOptions::default(), NOW).unwrap();
    assert_eq!((vault.count(), keys_in_store(&store)), (1, 0));
    assert!(blob(&store, "etcd-pki/state.json").starts_with("{\"version\":3,"));

    vault.calls.store(0, SeqCst);
    let all = ApplyOptions::default().renew_all(true);
    assert!(with.plan(&all, NOW).unwrap().notices().is_empty());
    for step in [
        Rotation::stage(),
        Rotation::stage().cross_sign(true),
        Rotation::renew(),
    ] {
        let outcome = with.rotate(&step.dry_run(true), NOW).unwrap();
        assert!(!outcome.plan().steps().is_empty());
    }
    with.revoke(&Revocation::new("a/peer").dry_run(true), NOW)
        .unwrap();
    assert!(
        with.apply(&ApplyOptions::default(), NOW)
            .unwrap()
            .plan()
            .steps()
            .is_empty()
    );
    assert_eq!(vault.calls.load(SeqCst), 0);

    let without = engine(&store, None);
    let status = without.status(NOW).unwrap();
    let peers = status
        .keysets()
        .iter()
        .find(|keyset| keyset.name().as_str() == PEERS)
        .unwrap();
    assert_eq!(peers.cas()[0].signer.as_deref(), Some("provider"));
    assert_eq!(peers.next.to_string(), "nothing to do");
    let error = without.apply(&all, NOW).unwrap_err().to_string();
    assert!(
        error.ends_with("its key provider was not given; use that program"),
        "{error}"
    );
    let staged = without.rotate(&Rotation::stage(), NOW);
    crate::support::assert_error(
        staged,
        etcd_pki::ErrorKind::Rotation,
        "its successor's would be inside",
    );
    without
        .rotate(&Rotation::stage().force(true).dry_run(true), NOW)
        .unwrap();

    for step in [Rotation::renew(), Rotation::retire().force(true)] {
        with.rotate(
            &step.evidence(no_evidence(), "1d".parse().unwrap()),
            NOW + Duration::HOUR,
        )
        .unwrap();
    }
    with.revoke(&Revocation::new("a/peer"), NOW + Duration::HOUR)
        .unwrap();
    assert_eq!((vault.count(), keys_in_store(&store)), (1, 0));
}

#[test]
fn a_keyset_moves_to_a_provider_by_rotation() {
    let (store, vault) = (Arc::default(), Arc::<Vault>::default());
    engine(&store, None)
        .apply(&ApplyOptions::default(), NOW)
        .unwrap();
    assert!(blob(&store, "etcd-pki/state.json").starts_with("{\"version\":3,"));

    let with = engine(&store, Some(&vault));
    let applied = with.apply(&ApplyOptions::default(), NOW).unwrap();
    assert_eq!(
        (notices(applied.plan()), vault.count()),
        (vec!["key-still-in-store"], 0)
    );
    let moved = with
        .rotate(&Rotation::stage().cross_sign(true), NOW)
        .unwrap();
    let primary = moved.pki().unwrap().keyset(PEERS).unwrap().primary();
    assert!(
        vault
            .find(primary.certificate().unwrap().public_key())
            .unwrap()
            .is_some()
    );
    assert_eq!(keys_in_store(&store), 1);
}

#[test]
fn a_crash_between_the_key_and_the_commit_makes_no_second_key() {
    let (store, vault) = (Arc::<Failing>::default(), Arc::<Vault>::default());
    let engine = engine(&store, Some(&vault));
    let apply = || engine.apply(&ApplyOptions::default(), NOW);
    let stage = || engine.rotate(&Rotation::stage(), NOW);
    for (operation, keys) in [(&apply as &dyn Fn() -> _, 1), (&stage, 2)] {
        store.is_broken.store(true, SeqCst);
        operation().unwrap_err();
        store.is_broken.store(false, SeqCst);
        assert!(
            operation()
                .unwrap()
                .pki()
                .unwrap()
                .identity("a/peer")
                .is_some()
        );
        assert_eq!(vault.count(), keys);
    }
}

#[test]
fn a_key_that_the_provider_has_lost_is_rotated_away() {
    let (store, vault) = (Arc::default(), Arc::<Vault>::default());
    let engine = engine(&store, Some(&vault));
    engine.apply(&ApplyOptions::default(), NOW).unwrap();
    vault.keys.lock().unwrap().clear();

    let due = NOW + Duration::days(300);
    let error = engine
        .apply(&ApplyOptions::default(), due)
        .unwrap_err()
        .to_string();
    assert!(
        error.ends_with("restore it, or rotate to a new CA"),
        "{error}"
    );
    let staged = engine
        .rotate(&Rotation::stage().keyset(PEERS), due)
        .unwrap();
    assert_eq!(notices(staged.plan()), ["postponed"]);
    let promote = Rotation::promote()
        .force(true)
        .evidence(no_evidence(), "1d".parse().unwrap());
    let promoted = engine.rotate(&promote, due).unwrap();
    let pki = promoted.pki().unwrap();
    assert_eq!(pki.keyset(PEERS).unwrap().phase(), Phase::Promoted);
    assert!(pki.identity("a/peer").unwrap().certificate().not_before() > NOW);
}

#[test]
fn a_signer_that_cannot_work_is_refused_in_the_spec() {
    let kops = "version: 1\nlayout: kops\nname: k.example.com\nmembers: [{name: a}]\n";
    let kubeadm = "version: 1\nlayout: kubeadm\nname: k\nmembers: [{name: a}]\nkubeadm: {caKeyOnNodes: true}\n";
    for (spec, keyset, cause) in [
        (
            SPEC,
            "etcd-peers-ca, signer: 'token=prod'",
            "write it as pkcs11:token=LABEL",
        ),
        (
            SPEC,
            "etcd-peers-ca, signer: 'pkcs11:object=ca'",
            "name the token",
        ),
        (
            SPEC,
            "etcd-peers-ca, signer: 'pkcs11:tokn=prod'",
            "its attributes may be token,",
        ),
        (
            SPEC,
            "etcd-peers-ca, signer: 'pkcs11:token=a?pin-value=s3cret'",
            "neither the PIN nor the module",
        ),
        (
            SPEC,
            "etcd-peers-ca, signer: 'pkcs11:token=a;PIN-value=s3cret'",
            "neither the PIN nor the module",
        ),
        (
            SPEC,
            "etcd-peers-ca, signer: 'pkcs11:token=a?module-path=/x.so'",
            "neither the PIN nor the module",
        ),
        (
            SPEC,
            "etcd-peers-ca, signer: 'pkcs11:token=a', key: ed25519",
            "RSA or ECDSA",
        ),
        (
            SPEC,
            "etcd-peers-ca, signer: 'vault://s3cret@vault.example.com:8200/transit'",
            "expected `vault://MOUNT`",
        ),
        (
            SPEC,
            "etcd-peers-ca, signer: 'vault:transit'",
            "expected `vault://MOUNT`",
        ),
        (
            SPEC,
            "etcd-peers-ca, parent: 'vault://pki/../sys'",
            "expected `vault://MOUNT`",
        ),
        (
            SPEC,
            "etcd-peers-ca, parent: 'vault://'",
            "expected `vault://MOUNT`",
        ),
        (
            kops,
            "etcd-clients-ca, signer: 'vault://transit'",
            "issue their own leaves",
        ),
        (
            kops,
            "etcd-clients-ca, signer: 'pkcs11:token=a'",
            "issue their own leaves",
        ),
        (
            kubeadm,
            "etcd-ca, signer: 'pkcs11:token=a'",
            "etcd/ca.key holds it",
        ),
    ] {
        let site = Site::new(&format!("{spec}keysets: [{{name: {keyset}}}]\n"));
        site.pki("plan")
            .exits(2)
            .says(cause)
            .says("line ")
            .never_says("s3cret");
    }
}

/// For a forced step, so that nothing is dialled.
fn no_evidence() -> ProbeReport {
    ProbeReport::from_observations([], NOW)
}
