//! Protobuf text format to wire bytes and back, with no message objects in between.

mod canonical;
mod escape;
mod float;
mod number;
mod occurrences;
mod parser;
mod printer;
mod scanner;
mod schema;
#[cfg(test)]
mod tests;

pub use parser::parse;
pub use printer::{Unknown, print};
pub use scanner::first_field;

/// The most messages that may lie inside one another below the outermost, as in protobuf itself.
const MAX_DEPTH: usize = 100;

fn check_depth(depth: usize) -> crate::Result<()> {
    if depth > MAX_DEPTH {
        crate::bail!(Limit, "messages are nested more than {MAX_DEPTH} levels deep");
    }
    Ok(())
}
