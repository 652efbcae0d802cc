//! Real programs judge what we issue.

#[path = "../support/mod.rs"]
mod support;
