//! The jobs in docs/pipelines.md, each with no more than the permissions that the page gives it.

use std::fs;

use serde_json::Value;

use crate::fixture::{Site, blocks, clients};
use crate::support::{AgeKey, ApiServer, Minio, eventually, snapshot};

fn site_at(url: &str, spec: &str) -> Site {
    let mut site = Site::in_a_folder("");
    site.url = url.to_owned();
    site.set_spec(&format!("namespace: tenant\n{spec}"));
    site
}

fn account_kubeconfig(api: &ApiServer) -> std::path::PathBuf {
    let token = api.quietly("create token etcd-pki -n pki").stdout;
    api.write_kubeconfig("job", &api.url, &format!("token: {}", token.trim()))
}

pub(crate) fn the_cron_job_runs_under_its_roles(api: &ApiServer, key: &AgeKey) {
    let [_, manifests] = blocks("pipelines.md", "yaml").try_into().unwrap();
    api.folder.write("job.yaml", manifests);
    for arguments in [
        "create namespace pki",
        "create namespace tenant",
        "apply -f job.yaml",
    ] {
        api.quietly(arguments);
    }
    let may = "auth can-i patch secrets -n tenant --as system:serviceaccount:pki:etcd-pki";
    eventually("the roles", || api.kubectl(may).result());
    let job = api.quietly("get cronjob etcd-pki -n pki -o json").json();
    let container = &job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"][0];
    let script = container["args"][0].as_str().unwrap();

    let site = |clients: &str| {
        let site = site_at(
            "kubernetes://pki/demo",
            &format!("{clients}{}", key.spec_line()),
        );
        site.with("KUBECONFIG", account_kubeconfig(api))
            .with_identity(key)
    };
    let laptop = site(&clients(1));
    site(&clients(1))
        .bash(script)
        .exits(1)
        .says("the store has no CA");
    laptop.pki("apply").ok();
    fs::copy(key.file(), laptop.folder.path("age.key")).unwrap();
    let admin = format!("export KUBECONFIG={}\n", api.kubeconfig().display());
    laptop
        .bash(&(admin + &blocks("pipelines.md", "sh")[0]))
        .ok();

    for (spec, step) in [
        (clients(1), "write"),
        ("clients: [{name: new}]\n".to_owned(), "delete"),
    ] {
        // A ConfigMap's files are links into a folder beside them.
        let pod = site(&spec);
        pod.folder
            .write("..data/pki.lock", laptop.folder.bytes("pki.lock"));
        fs::rename(
            pod.folder.path("pki.yaml"),
            pod.folder.path("..data/pki.yaml"),
        )
        .unwrap();
        pod.bash("ln -s ..data/pki.yaml ..data/pki.lock .").ok();
        let before = snapshot(pod.folder.root());
        pod.bash(script)
            .ok()
            .says(step)
            .says("tenant/demo-c0-client");
        pod.pki("deploy --check --prune").ok();
        pod.pki("status --check --at 2999-01-01").exits(1);
        assert!(snapshot(pod.folder.root()) == before);
    }
    api.quietly("delete secrets --all -n tenant");
}

/// It deploys with the role that the CronJob's manifests have made.
pub(crate) fn the_ci_job_runs_under_its_policy(api: &ApiServer, minio: &Minio, key: &AgeKey) {
    minio
        .folder
        .write("policy.json", &blocks("pipelines.md", "json")[0]);
    minio.mc("admin user add test job dummy-job-key").ok();
    minio.mc("admin policy create test least policy.json").ok();
    minio.mc("admin policy attach test least --user job").ok();
    let workflow: Value = serde_saphyr::from_str(&blocks("pipelines.md", "yaml")[0]).unwrap();
    let script = workflow["jobs"]["renew"]["steps"][1]["run"]
        .as_str()
        .unwrap();

    let site = |url: &str, count| {
        site_at(url, &(clients(count) + &key.spec_line()))
            .with(
                "AWS_ENDPOINT_URL",
                format!("http://127.0.0.1:{}", minio.port),
            )
            .with("AWS_ACCESS_KEY_ID", "job")
            .with("AWS_SECRET_ACCESS_KEY", "dummy-job-key")
            .with("AGE_KEY", fs::read_to_string(key.file()).unwrap())
            .with("KUBECONFIG", account_kubeconfig(api))
    };
    site("s3://team-pki/other", 1)
        .pki("apply")
        .exits(2)
        .says("AccessDenied");
    let laptop = site("s3://team-pki/etcd", 1);
    laptop
        .bash("etcd-pki apply --identity <(printenv AGE_KEY)")
        .ok();

    let runner = site("s3://team-pki/etcd", 2);
    runner
        .folder
        .write("pki.lock", laptop.folder.bytes("pki.lock"));
    runner.pki("status --check").exits(1);
    runner.bash(script).ok().says("tenant/demo-c1-client");
    assert_eq!(snapshot(runner.folder.root()).len(), 2);
}
