//! Op signatures: which inputs, outputs and attributes each op has.

mod catalog;
mod signature;

pub use catalog::{Catalog, builtin, register, registered, registration_count};
pub use signature::{Arg, AttrDef, Signature};
