//! A spec from a deployment that exists: its members, their leaves, and the outputs that replace
//! the files and Secrets which it uses.

mod access;
mod holders;
mod inferred;
mod installers;
mod leaf_names;
mod leaves;
mod members;
mod outputs;
mod remark;
mod renaming;
mod run;
mod trust;

pub(crate) use run::derive_spec;
