//! `verify` and `inspect` on whatever people have: folders, Secrets and manifests.

#[path = "../installers/mod.rs"]
mod installers;
#[path = "../support/mod.rs"]
mod support;

mod access;
mod bystanders;
mod cert_manager;
mod charts;
mod clients;
#[cfg(feature = "cli")]
mod command;
mod config_files;
mod containers;
mod embedded;
mod fixture;
mod folders;
mod hostile;
mod installations;
mod issued;
mod launchers;
mod leaks;
mod library;
mod limits;
mod logs;
mod manifests;
mod members;
mod node;
mod page;
mod pods;
mod rules;
mod secrets;
mod settings;
mod starts;
mod tools;
mod units;
mod upstream;
mod versions;
