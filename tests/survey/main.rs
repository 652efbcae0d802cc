//! `verify` and `inspect` on whatever people have: folders, Secrets and manifests.

#[path = "../support/mod.rs"]
mod support;

#[cfg(feature = "cli")]
mod command;
mod fixture;
mod folders;
mod hostile;
mod issued;
mod manifests;
mod members;
mod secrets;
mod settings;
mod tools;
