//! Shared ownership of a graph, and the lock that lets threads take turns at it.
//!
//! The lock is not reentrant: convert Python arguments before taking it, and run no Python code
//! while holding it.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::{prelude::*, sync::MutexExt};
use tfedit_core::graph::{Body, Graph, Scope};

use crate::errors::Outcome;

/// One body of one graph.
#[derive(Clone)]
pub struct Handle {
    graph: Arc<Mutex<Graph>>,
    pub scope: Scope,
}

/// A graph on its way to the Python class that wraps it.
#[pyclass(frozen, module = "tfedit._core")]
pub struct Store(pub Handle);

impl From<Graph> for Store {
    fn from(graph: Graph) -> Self {
        Self(Handle { graph: Arc::new(Mutex::new(graph)), scope: Scope::Main })
    }
}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        self.shares_graph(other) && self.scope == other.scope
    }
}

impl Handle {
    pub fn shares_graph(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.graph, &other.graph)
    }

    /// For short calls, which keep the GIL.
    pub fn graph<T>(&self, py: Python<'_>, call: impl FnOnce(&mut Graph) -> Outcome<T>) -> Outcome<T> {
        let mut graph = self.graph.lock_py_attached(py).unwrap_or_else(PoisonError::into_inner);
        graph.notice_registrations();
        call(&mut graph)
    }

    /// For calls that may be long, which release the GIL.
    pub fn detached<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut Graph) -> Outcome<T> + Send,
    ) -> Outcome<T> {
        py.detach(|| {
            let mut graph = self.graph.lock().unwrap_or_else(PoisonError::into_inner);
            graph.notice_registrations();
            call(&mut graph)
        })
    }

    /// Like [`Self::detached`], for two graphs. The second is `None` if they are one.
    pub fn detached_with<T: Send>(
        &self,
        py: Python<'_>,
        other: &Self,
        call: impl FnOnce(&mut Graph, Option<&mut Graph>) -> Outcome<T> + Send,
    ) -> Outcome<T> {
        if self.shares_graph(other) {
            return self.detached(py, |graph| call(graph, None));
        }
        // Locking in the order of addresses keeps two threads from waiting for each other.
        let is_first = Arc::as_ptr(&self.graph) < Arc::as_ptr(&other.graph);
        let (first, second) = if is_first { (self, other) } else { (other, self) };
        first.detached(py, |first| {
            let mut second = second.graph.lock().unwrap_or_else(PoisonError::into_inner);
            second.notice_registrations();
            if is_first { call(first, Some(&mut second)) } else { call(&mut second, Some(first)) }
        })
    }

    pub fn read<T>(&self, py: Python<'_>, call: impl FnOnce(&Body) -> Outcome<T>) -> Outcome<T> {
        self.graph(py, |graph| call(graph.body(self.scope)?))
    }

    /// Like [`Self::read`], once the recorded shapes that edits made stale are gone.
    pub fn read_settled<T>(&self, py: Python<'_>, call: impl FnOnce(&Body) -> Outcome<T>) -> Outcome<T> {
        self.graph(py, |graph| {
            graph.settle()?;
            call(graph.body(self.scope)?)
        })
    }

    pub fn edit<T>(&self, py: Python<'_>, call: impl FnOnce(&mut Body) -> Outcome<T>) -> Outcome<T> {
        self.graph(py, |graph| call(graph.body_mut(self.scope)?))
    }

    /// Like [`Self::edit`], without the GIL.
    pub fn edit_detached<T: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&mut Body) -> Outcome<T> + Send,
    ) -> Outcome<T> {
        self.detached(py, |graph| call(graph.body_mut(self.scope)?))
    }
}
