//! What the test suites share. Include it with `#[path = "../support/mod.rs"] mod support;`.

// Each suite uses its own part of this.
#![allow(dead_code, unused_imports, unreachable_pub)]

mod age_key;
mod apiserver;
mod cluster;
mod daemon;
mod errors;
mod folder;
mod minio;
mod programs;
mod run;

pub use age_key::AgeKey;
pub use apiserver::ApiServer;
pub use cluster::{Cluster, Credentials, Etcd, Member};
pub use daemon::{Daemon, eventually, free_port, take_turn};
pub use errors::assert_error;
pub use folder::{Folder, copy_tree, snapshot};
pub use minio::Minio;
pub use programs::{example, is_root, kubeadm_config, openssh, program, softhsm, system_program};
pub use run::{BINARY, Outcome, command, run, run_with_input};
