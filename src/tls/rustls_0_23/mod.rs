//! Mutual TLS configurations for rustls 0.23.
//!
//! [`client_config`] and [`server_config`] suit a program that ends before its certificate does.
//! One that runs through renewals, revocations or a CA rotation wants [`Reloadable`].
//!
//! All speak TLS 1.2 and 1.3 on aws-lc-rs, whatever the process's default provider is, and set no
//! ALPN protocol: add `h2` for gRPC. The other side is checked by rustls's own verifier, which
//! takes everything that this crate issues but not every certificate that etcd takes.
//!
//! # If your program also uses ring
//!
//! This crate turns on rustls's `aws_lc_rs` feature, and Cargo applies that to the whole program.
//! If another dependency turns on `ring`, rustls cannot choose between the two, and
//! `ClientConfig::builder()` and `ServerConfig::builder()` panic with "Could not automatically
//! determine the process-level CryptoProvider". That includes calls inside other crates.
//!
//! Your own code can call `builder_with_provider` instead. For other crates' calls, choose a
//! provider at the start of `main`, before anything makes a TLS configuration:
//!
//! ```
//! // Or `rustls::crypto::ring::default_provider()`.
//! rustls::crypto::aws_lc_rs::default_provider()
//!     .install_default()
//!     .expect("nothing has chosen a provider yet");
//! ```
//!
//! The configurations made here work with either choice, or with none. This crate never makes
//! the choice for you, since it holds for the whole process and cannot be changed.

mod convert;
mod credentials;
mod fixed;
mod reloadable;

pub(crate) use convert::{builder, certified_key, provider};
pub use credentials::Credentials;
pub use fixed::{client_config, server_config};
pub use reloadable::Reloadable;
