//! The library's two tables of gradient functions, edited in their stored form.

use crate::{
    graph::{
        Graph,
        record::{entry, put_entry},
    },
    io::wire,
};

/// Of `FunctionDefLibrary`: a function and its gradient.
const GRADIENT: u32 = 2;
/// Of `FunctionDefLibrary`: a gradient and the `_gradient_op_type` that it serves.
const REGISTERED: u32 = 3;

/// One row of either table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Gradient {
    pub function: String,
    pub of: Subject,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Function(String),
    OpType(String),
}

impl Graph {
    pub(super) fn gradients(&self) -> Vec<Gradient> {
        let fields = wire::valid_fields(self.envelope.library_fields.as_deref().unwrap_or_default());
        let row = |field: wire::Field| {
            let [first, second] =
                <[_; 2]>::from(entry(field.bytes)).map(|name| String::from_utf8_lossy(name).into_owned());
            match field.delimited()? {
                GRADIENT => Some(Gradient { function: second, of: Subject::Function(first) }),
                REGISTERED => Some(Gradient { function: first, of: Subject::OpType(second) }),
                _ => None,
            }
        };
        fields.filter_map(row).collect()
    }

    /// Each gradient function, after the function or the `_gradient_op_type` that it serves.
    pub fn gradient_names(&self) -> impl Iterator<Item = (String, String)> {
        self.gradients().into_iter().map(|Gradient { function, of }| match of {
            Subject::Function(subject) | Subject::OpType(subject) => (subject, function),
        })
    }

    pub(super) fn put_gradients(&mut self, rows: Vec<Gradient>) {
        if rows == self.gradients() {
            return;
        }
        let fields = self.envelope_mut().library_fields.get_or_insert_default();
        *fields = wire::without(fields, &[GRADIENT, REGISTERED]);
        for Gradient { function, of } in &rows {
            let (number, first, second) = match of {
                Subject::Function(subject) => (GRADIENT, subject, function),
                Subject::OpType(op_type) => (REGISTERED, function, op_type),
            };
            put_entry(fields, number, first, second.as_bytes());
        }
    }
}
