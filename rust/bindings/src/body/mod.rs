//! The queries and edits that a graph and a function share.

mod add;
mod edit;
mod query;

use pyo3::prelude::*;
use tfedit_core::graph::Graph;

pub use self::add::Input;
use crate::handle::{Handle, Store};

#[pyclass(frozen, subclass, module = "tfedit._core")]
pub struct Body {
    pub handle: Handle,
}

#[pymethods]
impl Body {
    #[new]
    #[pyo3(signature = (store = None, /))]
    fn new(store: Option<&Store>) -> Self {
        Self { handle: store.map_or_else(|| Store::from(Graph::default()).0, |store| store.0.clone()) }
    }
}
