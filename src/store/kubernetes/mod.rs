//! A store in Kubernetes Secrets, and the client that deploying shares with it.

mod client;
mod kubeconfig;
mod plugin;
mod secrets;
mod session;

pub use client::KubernetesClient;
pub(crate) use client::Request;
pub use secrets::KubernetesStore;
pub(crate) use secrets::{Manager, Object};
