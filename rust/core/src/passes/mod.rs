//! Whole-graph rewrites, one to a file or folder.

mod boundary;
pub mod fold;
pub mod merge;
pub mod pattern;
pub mod structure;
mod sweep;

pub use boundary::Boundary;

pub mod diff;
pub mod effects;
pub mod inline;
pub mod picture;

pub mod freeze;
pub mod pin;
