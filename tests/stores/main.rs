//! The command on S3, on Kubernetes and on encrypted stores, with the real servers on loopback.

#[path = "../support/mod.rs"]
mod support;

mod deploying;
mod encryption;
mod fixture;
mod interruptions;
mod kubeconfigs;
mod kubernetes;
mod pipelines;
mod proxy;
mod s3;
mod shared;

use fixture::Server;
use support::{AgeKey, ApiServer, Minio, take_turn};

// A server takes seconds to start, so each test tells several stories on one.

#[test]
fn on_minio() {
    let (Some(minio), Some(key)) = (Minio::start(), AgeKey::generate()) else {
        return;
    };
    let server = Server::s3(&minio);
    s3::failures_are_never_an_empty_store(&server);
    s3::a_large_write_learns_why_it_is_refused(&server);
    s3::instance_credentials_need_an_opt_in(&minio);
    s3::kops_and_we_share_a_bucket(&minio, &server);
    s3::a_server_that_ignores_conditions_is_refused(&minio);
    s3::a_server_that_wants_bare_tags_is_given_them(&server, &minio);
    s3::each_write_has_a_checksum_and_odd_keys_are_passed_over(&server, &minio);
    s3::a_late_write_undoes_nothing(&server);
    s3::a_store_is_not_copied_into_itself(&server);
    shared::stories(&server, &key);
    interruptions::at_each_write_of_each_operation(&server, &key);
}

#[test]
fn on_kube_apiserver() {
    let _turn = take_turn();
    let (Some(mut api), Some(minio), Some(key)) =
        (ApiServer::start(), Minio::start(), AgeKey::generate())
    else {
        return;
    };
    api.quietly("create namespace stores");
    let server = Server::kubernetes(&mut api);
    kubernetes::failures_are_never_an_empty_store(&api, &server);
    kubernetes::each_way_to_show_a_certificate_and_to_trust_the_server_works(&api);
    kubernetes::parts_are_checked_and_cleared_away(&api, &server);
    kubernetes::what_others_put_on_the_store_stays(&api, &server);
    shared::stories(&server, &key);
    shared::a_store_moves_between_any_two(&[&Server::s3(&minio), &server], &key);
    deploying::stories(&api, &server);
    pipelines::the_cron_job_runs_under_its_roles(&api, &key);
    pipelines::the_ci_job_runs_under_its_policy(&api, &minio, &key);
    interruptions::at_each_write_of_each_operation(&server, &key);
}
