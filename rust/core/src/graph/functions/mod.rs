//! Edits of the function library and of functions' interfaces, and functions as graphs.

mod convert;
mod fit;
mod gradients;
mod instantiate;
mod interface;
mod manage;

pub use convert::FunctionSpec;
pub use interface::Feed;
