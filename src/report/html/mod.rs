//! A report as one HTML page, which loads nothing from outside and runs no script.
//!
//! Whatever comes from the inputs reaches the page only through the types of `escape`. What is
//! healthy is grouped and cut short, so that the page stays small. What is broken is all named.

mod families;
mod page;
mod picture;
mod sections;
mod timeline;

pub(crate) use page::Page;
