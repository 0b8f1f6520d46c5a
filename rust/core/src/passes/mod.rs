//! Whole-graph rewrites, one to a file or folder.

pub mod fold;

pub mod diff;
pub mod effects;
pub mod inline;
pub mod picture;
