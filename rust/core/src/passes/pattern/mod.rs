//! Finding subgraphs by their shape, and putting others in their place.

mod matcher;
mod substitute;

pub use matcher::{Bindings, OpTerm, Pattern, Term};
pub use substitute::{Substitution, substitute};
