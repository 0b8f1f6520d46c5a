//! A whole graph: the top-level body, the function library, and transactions over both.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use hashbrown::HashMap;

use super::{Body, codec::Envelope, journal::Mark, model::Model};
use crate::{
    Error, Result, error,
    io::{Source, Span},
    ops::{self, Catalog},
};

/// A function of one graph. Ids are never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FunctionId(u32);

/// Which body of a graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scope {
    Main,
    Function(FunctionId),
}

impl Scope {
    pub fn function(self) -> Option<FunctionId> {
        if let Self::Function(id) = self { Some(id) } else { None }
    }
}

impl From<FunctionId> for Scope {
    fn from(id: FunctionId) -> Self {
        Self::Function(id)
    }
}

#[derive(Clone, Debug)]
pub struct Function {
    stored_name: Box<str>,
    pub(super) source: Arc<Source>,
    pub(super) span: Span,
    signature: Span,
    body: OnceLock<Result<Arc<Body>>>,
}

impl Function {
    pub(super) fn from_stored(name: &str, source: Arc<Source>, span: Span, signature: Span) -> Self {
        Self { stored_name: name.into(), source, span, signature, body: OnceLock::new() }
    }

    pub(super) fn from_body(mut body: Body) -> Self {
        body.is_edited = true;
        let empty = Self::from_stored("", body.texts.source.clone(), Span::default(), Span::default());
        Self { body: Ok(Arc::new(body)).into(), ..empty }
    }

    pub fn name(&self) -> &str {
        self.edited_body().and_then(Body::function_name).unwrap_or(&self.stored_name)
    }

    pub(super) fn edited_body(&self) -> Option<&Body> {
        self.body.get()?.as_deref().ok().filter(|body| body.is_edited)
    }

    fn op_def(&self) -> Bytes {
        let edited = self.edited_body().and_then(|body| Some(body.write_signature(body.interface()?)));
        edited.map_or_else(|| self.source.share(self.source.get(self.signature)), Bytes::from)
    }

    /// A copy for the graph that has this catalog. An index that no edit has touched is left behind.
    fn copy_for(&self, catalog: &Arc<Catalog>) -> Self {
        let body = self.edited_body().map(|body| Ok(Arc::new(body.copy_for(catalog))));
        Self { body: body.map_or_else(OnceLock::new, OnceLock::from), ..self.clone() }
    }
}

impl Body {
    /// A copy to work on that no graph holds.
    pub(crate) fn detached_copy(&self) -> Self {
        self.copy_for(&self.catalog)
    }

    pub(super) fn copy_for(&self, catalog: &Arc<Catalog>) -> Self {
        Self {
            catalog: catalog.clone(),
            journal: Default::default(),
            name_scope: String::new(),
            ..self.clone()
        }
    }
}

#[derive(Debug)]
pub struct Graph {
    pub(super) main: Body,
    functions: Vec<Option<Function>>,
    by_name: HashMap<Box<str>, FunctionId>,
    pub(super) envelope: Arc<Envelope>,
    pub(super) model: Arc<Model>,
    /// Where the graph was read from, until a function is added or removed or the envelope changes.
    pub(super) stored: Option<Span>,
    /// The functions that may have put work off.
    pub(super) touched: BTreeSet<FunctionId>,
    seen_registrations: usize,

    undo: Vec<Undo>,
    savepoints: Vec<Savepoint>,
    savepoint_count: u64,
}

#[derive(Debug)]
enum Undo {
    Body {
        scope: Scope,
        mark: Mark,
        outer_savepoint: u64,
    },
    Function(FunctionId, Option<Function>),
    /// The name under which a function was listed before its signature changed.
    Listing(FunctionId, Box<str>),
}

#[derive(Debug)]
struct Savepoint {
    id: u64,
    undo_len: usize,
    envelope: Arc<Envelope>,
    model: Arc<Model>,
    stored: Option<Span>,
}

impl Default for Graph {
    fn default() -> Self {
        Self::with_envelope(Arc::default(), Envelope::current())
    }
}

impl Clone for Graph {
    /// Weights are shared, and node ids of the top-level body stay the same.
    fn clone(&self) -> Self {
        let catalog = Arc::new(Catalog::clone(&self.main.catalog));
        Self {
            main: self.main.copy_for(&catalog),
            functions: self
                .functions
                .iter()
                .map(|slot| slot.as_ref().map(|f| f.copy_for(&catalog)))
                .collect(),
            by_name: self.by_name.clone(),
            envelope: self.envelope.clone(),
            model: self.model.clone(),
            touched: self.touched.clone(),
            undo: Vec::new(),
            savepoints: Vec::new(),
            ..*self
        }
    }
}

impl Graph {
    pub(super) fn with_envelope(source: Arc<Source>, envelope: Envelope) -> Self {
        Self {
            main: Body {
                has_legacy_shapes: envelope.has_legacy_shapes(),
                ..Body::new(source, Arc::default())
            },
            functions: Vec::new(),
            by_name: HashMap::new(),
            envelope: Arc::new(envelope),
            model: Arc::default(),
            stored: None,
            touched: BTreeSet::new(),
            seen_registrations: ops::registration_count(),
            undo: Vec::new(),
            savepoints: Vec::new(),
            savepoint_count: 0,
        }
    }

    /// An empty graph of the same version and custom ops, into which nodes copy at no cost.
    pub fn empty_like(&self) -> Self {
        let graph = Self::with_envelope(self.main.texts.source.clone(), self.envelope.bare());
        graph.main.catalog.declare_like(&self.main.catalog);
        graph
    }

    /// The version of the format that the graph was written in.
    pub fn producer(&self) -> u64 {
        self.envelope.producer()
    }

    /// Whether the graph would be written differently from how it was read.
    pub fn is_edited(&self) -> bool {
        self.stored.is_none()
            || self.main.is_edited
            || self.functions().any(|(_, f)| f.edited_body().is_some())
    }

    pub fn main(&self) -> &Body {
        &self.main
    }

    pub fn main_mut(&mut self) -> &mut Body {
        self.body_mut(Scope::Main).expect("the top-level body always exists")
    }

    /// Indexes a function's body on first use.
    pub fn body(&self, scope: impl Into<Scope>) -> Result<&Body> {
        match scope.into() {
            Scope::Main => Ok(&self.main),
            Scope::Function(id) => self.shared_body(id).map(|body| &**body),
        }
    }

    /// A function's body as a handle that can be kept while the graph is edited.
    pub fn shared_body(&self, id: FunctionId) -> Result<&Arc<Body>> {
        let function = self.function(id)?;
        let read = || {
            let body = Body::read_function(&function.source, function.span, self.main.catalog.clone());
            body.map(Arc::new)
                .map_err(|error| error.within(format_args!("function '{}'", function.stored_name)))
        };
        function.body.get_or_init(read).as_ref().map_err(Error::clone)
    }

    pub fn body_mut(&mut self, scope: impl Into<Scope>) -> Result<&mut Body> {
        let scope = scope.into();
        self.body(scope)?;
        if let Scope::Function(id) = scope {
            self.touched.insert(id);
        }
        let body = Self::indexed_body(&mut self.main, &mut self.functions, scope);
        if let Some(savepoint) =
            self.savepoints.last().filter(|savepoint| savepoint.id != body.journal.savepoint)
        {
            let outer_savepoint = std::mem::replace(&mut body.journal.savepoint, savepoint.id);
            self.undo.push(Undo::Body { scope, mark: body.begin(), outer_savepoint });
        }
        Ok(body)
    }

    fn indexed_body<'a>(
        main: &'a mut Body,
        functions: &'a mut [Option<Function>],
        scope: Scope,
    ) -> &'a mut Body {
        let Scope::Function(id) = scope else { return main };
        let body =
            functions[id.0 as usize].as_mut().and_then(|function| function.body.get_mut()?.as_mut().ok());
        Arc::make_mut(body.expect("the function is indexed"))
    }

    /// The body, if it has been indexed.
    pub(super) fn indexed(&self, scope: Scope) -> Option<&Body> {
        let Scope::Function(id) = scope else { return Some(&self.main) };
        self.function(id).ok()?.body.get()?.as_deref().ok()
    }

    /// The functions that calls can reach by name, which leaves out any later namesake.
    pub fn distinct_functions(&self) -> impl Iterator<Item = FunctionId> {
        self.functions()
            .filter(|&(id, function)| self.find_function(function.name()) == Some(id))
            .map(|(id, _)| id)
    }

    pub fn function_count(&self) -> usize {
        self.by_name.len()
    }

    pub fn has_functions(&self) -> bool {
        !self.by_name.is_empty()
    }

    /// The top-level body, then each function.
    pub fn scopes(&self) -> Vec<Scope> {
        std::iter::once(Scope::Main).chain(self.functions().map(|(id, _)| id.into())).collect()
    }

    pub fn functions(&self) -> impl Iterator<Item = (FunctionId, &Function)> {
        self.functions.iter().zip(0..).filter_map(|(slot, id)| Some((FunctionId(id), slot.as_ref()?)))
    }

    pub fn function(&self, id: FunctionId) -> Result<&Function> {
        self.functions[id.0 as usize].as_ref().ok_or_else(|| error!(Invalid, "the function has been removed"))
    }

    pub fn find_function(&self, name: &str) -> Option<FunctionId> {
        self.by_name.get(name).copied()
    }

    /// Like [`Self::find_function`], with an error that suggests near names.
    pub fn get_function(&self, name: &str) -> Result<FunctionId> {
        let known = self.functions().map(|(_, function)| function.name());
        self.find_function(name).ok_or_else(|| Error::not_found("function", name, known))
    }

    /// Lets indexed functions profit from ops that were registered since. Free when there are none.
    pub fn notice_registrations(&mut self) {
        if std::mem::replace(&mut self.seen_registrations, ops::registration_count())
            != self.seen_registrations
        {
            let bodies = self.functions.iter_mut().flatten().filter_map(|f| f.body.get_mut()?.as_mut().ok());
            bodies.for_each(|body| Arc::make_mut(body).resolve_spelled_ports());
        }
    }

    /// Appends a function, whose name must be free.
    pub(crate) fn push_function(&mut self, function: Function) -> FunctionId {
        let id = FunctionId(self.functions.len() as u32);
        self.functions.push(None);
        self.put_function(id, Some(function));
        id
    }

    /// Appends a copy of a function of `other`, whose name must be free.
    pub(crate) fn push_function_copy(&mut self, other: &Graph, id: FunctionId) -> Result<FunctionId> {
        Ok(self.push_function(other.function(id)?.copy_for(&self.main.catalog)))
    }

    /// Replaces or removes a function, whether or not anything calls it.
    pub(crate) fn put_function(&mut self, id: FunctionId, function: Option<Function>) {
        let old = self.replace_function(id, function);
        self.stored = None;
        if !self.savepoints.is_empty() {
            self.undo.push(Undo::Function(id, old));
        }
    }

    fn replace_function(&mut self, id: FunctionId, function: Option<Function>) -> Option<Function> {
        let old = std::mem::replace(&mut self.functions[id.0 as usize], function);
        self.relist(id, old.as_ref().map(Function::name));
        self.touched.insert(id);
        old
    }

    /// Tells callers of a change to the function's name, arguments or returns.
    pub(crate) fn publish_signature(&mut self, id: FunctionId, old_name: &str) {
        self.relist(id, Some(old_name));
        if !self.savepoints.is_empty() {
            let listed = self.function(id).map_or(old_name, Function::name);
            self.undo.push(Undo::Listing(id, listed.into()));
        }
    }

    /// Like [`Self::publish_signature`], for a function that has kept its name.
    pub(crate) fn publish_interface(&mut self, id: FunctionId) -> Result<()> {
        let name = self.function(id)?.name().to_owned();
        self.publish_signature(id, &name);
        Ok(())
    }

    fn relist(&mut self, id: FunctionId, old_name: Option<&str>) {
        if let Some(name) = old_name.filter(|&name| self.find_function(name) == Some(id)) {
            self.by_name.remove(name);
            self.main.catalog.set_function(name, None);
        }
        // Of functions with one name, the first is the one that is called.
        if let Some(function) = &self.functions[id.0 as usize]
            && *self.by_name.entry(function.name().into()).or_insert(id) == id
        {
            self.main.catalog.set_function(function.name(), Some(function.op_def()));
        }
    }

    pub(super) fn envelope_mut(&mut self) -> &mut Envelope {
        self.stored = None;
        Arc::make_mut(&mut self.envelope)
    }

    /// Runs `edit`, and undoes all that it did if it fails.
    pub fn atomically<T>(&mut self, edit: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.begin();
        match edit(self) {
            Ok(result) => self.commit().map(|()| result),
            Err(error) => {
                self.roll_back();
                Err(error)
            }
        }
    }

    /// Opens a transaction. They nest.
    pub fn begin(&mut self) {
        self.savepoint_count += 1;
        let (envelope, stored) = (self.envelope.clone(), self.stored);
        self.savepoints.push(Savepoint {
            id: self.savepoint_count,
            undo_len: self.undo.len(),
            envelope,
            model: self.model.clone(),
            stored,
        });
    }

    /// Closes the innermost transaction. The outermost is rolled back if it left dtypes at odds.
    pub fn commit(&mut self) -> Result<()> {
        if self.savepoints.len() == 1 {
            let scopes = self
                .undo
                .iter()
                .filter_map(|u| if let Undo::Body { scope, .. } = u { Some(*scope) } else { None });
            let scopes: BTreeSet<_> = scopes.filter(|&scope| self.body(scope).is_ok()).collect();
            if let Err(error) = scopes.iter().try_for_each(|&scope| self.body(scope)?.verify_retyped()) {
                self.roll_back();
                return Err(error);
            }
            self.undo.clear();
            for scope in scopes {
                Self::indexed_body(&mut self.main, &mut self.functions, scope).close_journal();
            }
        }
        self.savepoints.pop();
        Ok(())
    }

    /// Undoes the innermost transaction.
    pub fn roll_back(&mut self) {
        let Some(savepoint) = self.savepoints.pop() else { return };
        let mut listings = Vec::new();
        for undo in self.undo.split_off(savepoint.undo_len).into_iter().rev() {
            match undo {
                Undo::Body { scope, mark, outer_savepoint } => {
                    let body = Self::indexed_body(&mut self.main, &mut self.functions, scope);
                    body.roll_back(mark);
                    body.journal.savepoint = outer_savepoint;
                    self.touched.extend(scope.function());
                }
                Undo::Function(id, function) => {
                    listings.extend(function.as_ref().map(|function| (id, function.name().into())));
                    self.replace_function(id, function);
                }
                Undo::Listing(id, name) => listings.push((id, name)),
            }
        }
        self.main.has_legacy_shapes = savepoint.envelope.has_legacy_shapes();
        // Only now do the bodies have their old names again; names that were swapped need two rounds.
        listings.iter().for_each(|(id, name)| self.relist(*id, Some(name)));
        listings.iter().for_each(|(id, _)| self.relist(*id, None));
        (self.envelope, self.model, self.stored) = (savepoint.envelope, savepoint.model, savepoint.stored);
    }
}
