//! Edits of the function library and of functions' interfaces, and functions as graphs.

mod callers;
mod convert;
mod fit;
mod gradients;
mod instantiate;
mod interface;
mod manage;
mod needs;

pub use callers::Feed;
pub(crate) use callers::READ_ONLY_INPUTS;
pub use convert::{FunctionSpec, TensorNames};
pub(crate) use manage::free_name;
pub(super) use needs::Needs;
