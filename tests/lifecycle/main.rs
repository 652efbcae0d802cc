//! One suite of stories, run unchanged on every kind of store.

#[path = "../support/mod.rs"]
mod support;

mod controlling;
mod faults;
mod fixture;
mod own_store;
mod stories;
mod values;

use etcd_pki::{FolderStore, MemoryStore};
use fixture::Subject;

/// Makes a new, empty store each time that it is called.
type Stores<'a> = &'a dyn Fn() -> Subject;

/// Makes a module with every story as a test. `$with_stores` sets up whatever the stores need, and
/// calls the story that it is given. With `together`, all stories are one test and share that.
macro_rules! lifecycle {
    ($name:ident, $with_stores:path $(, $together:ident)?) => {
        lifecycle!($name, $with_stores $(, $together)?:
            stories::a_second_apply_changes_nothing,
            stories::a_leaf_is_renewed_on_its_key_when_the_plan_says,
            stories::a_revocation_outlasts_later_runs_and_a_rotation,
            stories::the_guards_refuse_and_then_pass,
            stories::a_dry_run_stores_and_hands_out_nothing,
            stories::another_pki_is_imported_whole,
            stories::requests_are_signed_and_remembered,
            stories::an_expired_ca_is_renewed,
            faults::a_run_that_fails_at_any_write_loses_nothing,
            faults::a_store_that_cannot_be_read_is_not_empty,
            faults::racing_first_applies_make_one_set_of_cas,
            faults::racing_revocations_all_reach_the_crl
        );
    };
    ($name:ident, $with_stores:path, together: $($file:ident::$story:ident),*) => {
        #[test]
        fn $name() {
            $with_stores(|stores| {
                $($file::$story(stores);)*
            });
        }
    };
    ($name:ident, $with_stores:path: $($file:ident::$story:ident),*) => {
        mod $name {
            use super::*;
            $(
                #[test]
                fn $story() {
                    $with_stores($file::$story);
                }
            )*
        }
    };
}

lifecycle!(in_memory, with_memory_stores);
fn with_memory_stores(story: fn(Stores<'_>)) {
    story(&|| Subject::plain(MemoryStore::new()));
}

lifecycle!(in_a_folder, with_folder_stores);
fn with_folder_stores(story: fn(Stores<'_>)) {
    let parent = tempfile::tempdir().unwrap();
    story(&|| {
        Subject::plain(FolderStore::new(
            parent.path().join(fastrand::u64(..).to_string()),
        ))
    });
}

lifecycle!(in_a_store_of_ones_own, with_own_stores);
fn with_own_stores(story: fn(Stores<'_>)) {
    story(&|| Subject::plain(own_store::Log::default()));
}

#[cfg(feature = "age")]
lifecycle!(encrypted_in_memory, with_encrypted_memory_stores);
#[cfg(feature = "age")]
fn with_encrypted_memory_stores(story: fn(Stores<'_>)) {
    encrypted(story, &|| Subject::plain(MemoryStore::new()));
}

#[cfg(feature = "age")]
fn encrypted(story: fn(Stores<'_>), stores: Stores<'_>) {
    if let Some(key) = support::AgeKey::generate().map(std::sync::Arc::new) {
        story(&|| Subject {
            key: Some(key.clone()),
            ..stores()
        });
    }
}

#[cfg(all(feature = "age", feature = "s3"))]
lifecycle!(on_minio_plain_and_encrypted, with_buckets, together);
#[cfg(all(feature = "age", feature = "s3"))]
fn with_buckets(story: fn(Stores<'_>)) {
    let Some(minio) = support::Minio::start() else {
        return;
    };
    let stores = || {
        let url = format!("s3://team-pki/{}", fastrand::u64(..));
        let variables = support::Minio::variables(minio.port);
        Subject::plain(etcd_pki::S3Store::from_variables(&url, variables).unwrap())
    };
    story(&stores);
    encrypted(story, &stores);
}

#[cfg(all(feature = "age", feature = "kubernetes"))]
lifecycle!(
    on_kube_apiserver_plain_and_encrypted,
    with_secrets,
    together
);
#[cfg(all(feature = "age", feature = "kubernetes"))]
fn with_secrets(story: fn(Stores<'_>)) {
    let _turn = support::take_turn();
    let Some(api) = support::ApiServer::start() else {
        return;
    };
    let client = etcd_pki::KubernetesClient::from_kubeconfig(api.kubeconfig()).unwrap();
    let stores = || {
        let url = format!("kubernetes://kube-system/{}", fastrand::u64(..));
        Subject::plain(etcd_pki::KubernetesStore::new(client.clone(), &url).unwrap())
    };
    story(&stores);
    encrypted(story, &stores);
    assert!(rustls::crypto::CryptoProvider::get_default().is_none());
}
