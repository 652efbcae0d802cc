//! What all layouts share: adding keysets, leaves, outputs and ports without collisions.
//!
//! Each file adds methods to [`LayoutBuilder`], and calls only those of the files before it:
//! `base`, `outputs`, `keysets`, `stated`, `authorities`, `leaves`, `ports`.

mod authorities;
mod base;
mod keysets;
mod leaves;
mod outputs;
mod ports;
mod stated;

pub(crate) use base::LayoutBuilder;
pub(crate) use leaves::DefaultKeysets;
pub(crate) use outputs::secret_name;
