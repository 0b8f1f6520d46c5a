//! Which functions a body needs: those that it names, their gradients, and their alternatives.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use hashbrown::{HashMap, HashSet};

use super::gradients::{Gradient, Subject};
use crate::{
    Result,
    graph::{Attr, Body, FunctionId, Graph, Role, Scope},
};

/// Grappler swaps a function for another that implements the same interface.
const IMPLEMENTS: &str = "api_implements";

/// Answers for one library, and reads each of its functions at most once.
pub struct Needs<'g> {
    graph: &'g Graph,
    rows: Vec<Gradient>,
    gradients: HashMap<Subject, Vec<FunctionId>>,
    implementations: OnceLock<Result<HashMap<&'g str, Vec<FunctionId>>>>,
    known: Mutex<HashMap<FunctionId, Arc<[FunctionId]>>>,
}

impl<'g> Needs<'g> {
    pub fn of(graph: &'g Graph) -> Self {
        let (rows, mut gradients) = (graph.gradients(), HashMap::<_, Vec<_>>::new());
        for Gradient { function, of } in &rows {
            gradients.entry(of.clone()).or_default().extend(graph.find_function(function));
        }
        Self { graph, rows, gradients, implementations: OnceLock::new(), known: Mutex::default() }
    }

    /// What the body itself needs of this library, which need not be its own.
    pub fn direct(&self, body: &Body) -> Result<Vec<FunctionId>> {
        let mut needed = Vec::new();
        for id in body.entries().take_while(|_| self.graph.has_functions()) {
            // In another graph, a call by name looks like an unknown op.
            let is_foreign =
                body.role(id) == Role::Op && body.symbols.get(body.head(id).op).builtin().is_none();
            needed.extend(is_foreign.then(|| self.graph.find_function(body.op(id))).flatten());
            needed.extend(
                body.mentioned_functions(id).iter().filter_map(|name| self.graph.find_function(name)),
            );
            if !self.gradients.is_empty()
                && let Some(op_type) = body.attr(id, "_gradient_op_type").and_then(Attr::str)
            {
                needed.extend(self.gradients.get(&Subject::OpType(op_type.to_owned())).into_iter().flatten());
            }
        }
        if let Some(name) = body.function_name().filter(|_| !self.gradients.is_empty()) {
            needed.extend(self.gradients.get(&Subject::Function(name.to_owned())).into_iter().flatten());
        }
        if let Some(interface) = body.header_text(IMPLEMENTS) {
            let table =
                self.implementations.get_or_init(|| self.implementations()).as_ref().map_err(Clone::clone)?;
            needed.extend(table.get(interface).into_iter().flatten());
        }
        Ok(needed)
    }

    fn implementations(&self) -> Result<HashMap<&'g str, Vec<FunctionId>>> {
        let mut table = HashMap::<_, Vec<_>>::new();
        for (id, _) in self.graph.functions() {
            if let Some(interface) = self.graph.body(id)?.header_text(IMPLEMENTS) {
                table.entry(interface).or_default().push(id);
            }
        }
        Ok(table)
    }

    /// `functions`, and all that they need, directly or not.
    pub fn closure(&self, mut functions: Vec<FunctionId>) -> Result<BTreeSet<FunctionId>> {
        let (mut found, known) =
            (BTreeSet::new(), || self.known.lock().unwrap_or_else(PoisonError::into_inner));
        while let Some(id) = functions.pop() {
            if found.insert(id) {
                let cached = known().get(&id).cloned();
                let needed = cached.map_or_else(|| self.direct(self.graph.body(id)?).map(Arc::from), Ok)?;
                functions.extend(needed.iter());
                known().insert(id, needed);
            }
        }
        Ok(found)
    }

    /// Gives `target` the functions that its top-level body needs.
    pub fn supply(&self, target: &mut Graph) -> Result<()> {
        self.copy(self.closure(self.direct(&target.main)?)?, target)
    }

    /// Copies those of the functions that `target` lacks, with their entries in the gradient tables.
    pub fn copy(&self, ids: BTreeSet<FunctionId>, target: &mut Graph) -> Result<()> {
        for &id in &ids {
            if target.find_function(self.graph.function(id)?.name()).is_none() {
                target.push_function_copy(self.graph, id)?;
            }
        }
        if !ids.is_empty() && !self.rows.is_empty() {
            let mut rows = target.gradients();
            let known: HashSet<_> = rows.iter().map(|row| row.of.clone()).collect();
            let is_there = |name: &String| target.find_function(name).is_some();
            let applies = |row: &&Gradient| {
                is_there(&row.function) && !matches!(&row.of, Subject::Function(of) if !is_there(of))
            };
            rows.extend(self.rows.iter().filter(applies).filter(|row| !known.contains(&row.of)).cloned());
            target.put_gradients(rows);
        }
        Ok(())
    }
}

impl Graph {
    /// The functions that these bodies need, directly or not.
    pub fn reachable_functions(&self, roots: &[Scope]) -> Result<BTreeSet<FunctionId>> {
        let needs = Needs::of(self);
        let direct = roots.iter().map(|&scope| needs.direct(self.body(scope)?));
        needs.closure(direct.collect::<Result<Vec<_>>>()?.concat())
    }

    /// What the body itself names or has as its gradient, in the library's order.
    pub fn direct_needs(&self, scope: Scope) -> Result<BTreeSet<FunctionId>> {
        Ok(Needs::of(self).direct(self.body(scope)?)?.into_iter().collect())
    }
}
