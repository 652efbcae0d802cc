//! Deployments: each file in the role, and for the hosts, that a program's settings give it.

mod access;
mod advice;
mod bootstrap;
mod check;
mod client_port;
mod clients;
mod faults;
mod listener;
mod manager;
mod missing;
mod peer_port;
mod probes;
mod process;
mod proxy;
mod rules;

pub(crate) use check::check;
