//! The `kube/read` module.
