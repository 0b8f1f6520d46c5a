//! Changing what every node is called, and where it stands in the file.

use crate::{
    Result,
    graph::Graph,
    passes::boundary::{Boundary, Spared, each_body, each_scope},
};

/// Returns how many nodes moved.
pub fn sort_by_execution_order(graph: &mut Graph) -> Result<usize> {
    each_body(graph, |body| {
        let order = body.topological_order()?;
        let moved = body.nodes().zip(&order).filter(|(old, new)| old != *new).count();
        if moved > 0 {
            body.put_order(&order);
        }
        Ok(moved)
    })
}

/// Gives nodes short, meaningless names. Where no inputs are named, the placeholders keep theirs.
pub fn obfuscate_names(graph: &mut Graph, boundary: &Boundary) -> Result<usize> {
    each_scope(graph, |graph, scope| {
        let body = graph.body(scope)?;
        let spared = Spared::new(body, boundary);
        let is_public = |id| {
            body.interface().is_none()
                && (spared.keeps(id) || boundary.inputs.is_empty() && body.is_placeholder(id))
        };
        let free_names = (0..).map(ShortName::new).filter(|name| body.find_entry(name.as_ref()).is_none());
        let renames: Vec<_> = body.nodes().filter(|&id| !is_public(id)).zip(free_names).collect();
        graph.rename(scope, &renames).map(|()| renames.len())
    })
}

/// A number in base 62. Six digits count more nodes than a body can hold.
struct ShortName {
    digits: [u8; 6],
    len: u8,
}

impl ShortName {
    fn new(mut number: usize) -> Self {
        const DIGITS: &[u8] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
        let mut name = Self { digits: [0; 6], len: 0 };
        while name.len == 0 || number > 0 {
            name.digits[usize::from(name.len)] = DIGITS[number % DIGITS.len()];
            (name.len, number) = (name.len + 1, number / DIGITS.len());
        }
        name
    }
}

impl AsRef<str> for ShortName {
    fn as_ref(&self) -> &str {
        str::from_utf8(&self.digits[..self.len.into()]).expect("the digits are ASCII")
    }
}
