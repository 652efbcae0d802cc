//! Kubernetes objects, written and read. There is no cluster client.

pub(crate) mod read;
