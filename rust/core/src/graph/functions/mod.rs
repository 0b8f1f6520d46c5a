//! Edits of the function library and of functions' interfaces, and functions as graphs.

mod callers;
mod convert;
mod fit;
mod gradients;
mod instantiate;
mod interface;
mod manage;

pub use callers::Feed;
pub(crate) use callers::READ_ONLY_INPUTS;
pub use convert::FunctionSpec;
pub(crate) use manage::free_name;
