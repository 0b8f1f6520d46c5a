//! Freezing: one signature of a model as a graph that stands alone.
//!
//! Everything rests on one analysis ([`flow`]) of where each resource goes and which ops touch it.
//! A variable that is only read becomes a constant. One that is written is judged by what reads it
//! ([`liveness`]): its writes are dropped, its value is forwarded, or it is real [`state`].

mod assets;
mod calls;
mod flow;
mod interface;
mod liveness;
mod reads;
mod scaffold;
mod setup;
mod state;
mod tables;
mod tidy;
mod vocabulary;

use std::path::PathBuf;

use hashbrown::{HashMap, HashSet};

pub use self::setup::bind_captures;
use self::{
    flow::{Resource, Site},
    interface::Interface,
};
use super::{inline, pin};
use crate::{
    Error, Result, bail,
    graph::{Graph, Link, NodeId, NodeSet, Output},
    tensor::Tensor,
};

/// What to do with a variable or table whose value carries over from one call to the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Refuse,
    /// It becomes an extra input and output.
    Io,
    /// It stays, and initialises itself on the first call.
    Keep,
}

/// What the frozen graph is to compute.
#[derive(Clone, Debug)]
pub enum Target {
    /// Its keys become the names of the inputs and outputs.
    Signature(String),
    /// Tensors and ops, which keep their names.
    Outputs(Vec<Link>),
}

#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    /// Tensors to pin to constants.
    pub pinned: Vec<(Output, Tensor)>,
    pub state: State,
    /// Variables that are to stay variables, as with [`State::Keep`].
    pub spared: NodeSet,
    pub keep_devices: bool,
    /// Whether to inline functions marked `_noinline` too.
    pub aggressive: bool,
}

pub struct Frozen {
    pub graph: Graph,
    /// With [`State::Io`], the first value to feed for each extra input, by its key.
    pub initial_state: Vec<(String, Tensor)>,
    /// What was dropped or rewritten in a way that the user may want to know of.
    pub notes: Vec<String>,
}

struct Freezer<'a> {
    model: &'a Graph,
    options: &'a Options,
    /// A copy of the model's graph, whose top-level nodes have the same ids.
    graph: Graph,
    interface: Interface,
    /// For a table that a call creates, the node of the model that the checkpoint knows it by.
    restored_as: HashMap<NodeId, NodeId>,
    /// The constants that stand for the paths of assets.
    assets: HashMap<NodeId, (String, Option<PathBuf>)>,
    /// The writes that belong to a table's set-up.
    initializers: HashSet<Site>,
    /// Why a resource cannot be frozen, should the outputs turn out to need it.
    obstacles: HashMap<NodeId, Error>,
    /// Notes on resources, in the same case.
    remarks: Vec<(NodeId, String)>,
    /// Nodes that no longer touch state, so that nothing needs to wait for them.
    disarmed: HashSet<Site>,
    initial_state: Vec<(String, Tensor)>,
    notes: Vec<String>,
}

/// Weights are not read: they stream from the checkpoint when the result is saved.
pub fn freeze(model: &mut Graph, options: &Options) -> Result<Frozen> {
    model.finish_edits()?;
    let mut freezer = Freezer {
        model,
        options,
        graph: model.clone(),
        interface: Interface::default(),
        restored_as: HashMap::new(),
        assets: HashMap::new(),
        initializers: HashSet::new(),
        obstacles: HashMap::new(),
        remarks: Vec::new(),
        disarmed: HashSet::new(),
        initial_state: Vec::new(),
        notes: Vec::new(),
    };
    freezer.isolate()?;
    freezer.convert_resources()?;
    freezer.finish()
}

impl Freezer<'_> {
    /// Leaves what the outputs need, inlined, with the set-up of its resources tied to them.
    fn isolate(&mut self) -> Result<()> {
        self.graph.drop_model();
        if let Target::Signature(name) = &self.options.target {
            bind_captures(self.model, self.graph.main_mut(), name)?;
        }
        self.open_interface()?;
        let setup = self.hold_setup()?;
        self.prune()?;
        let aggressive = self.options.aggressive;
        inline::inline(&mut self.graph, &inline::Options { aggressive, ..Default::default() })?;
        calls::unshare_functions(&mut self.graph)?;
        self.decide_branches()?;
        self.attach_setup(setup)?;
        self.prune()?;
        let remarks = self.remarks.iter().filter(|(id, _)| self.graph.main().exists(*id));
        self.notes.extend(remarks.map(|(_, note)| note.clone()));
        self.check_inputs()
    }

    fn decide_branches(&mut self) -> Result<()> {
        if pin::remove_dead_branches(&mut self.graph)? > 0 {
            self.prune()?;
        }
        Ok(())
    }

    fn convert_resources(&mut self) -> Result<()> {
        // Each step can leave more to the others: a frozen flag decides a branch with a write in it.
        let resources = loop {
            let resources = self.resources()?;
            if self.freeze_read_only(&resources)? {
                self.prune()?;
                self.decide_branches()?;
            } else if self.drop_dead_writes(&resources)? {
                self.prune()?;
            } else {
                break resources;
            }
        };
        self.convert_state(&resources)?;
        self.prune()?;
        self.embed_assets()?;
        self.embed_tables()?;
        self.prune()
    }

    /// The resources that the outputs need, unless one of them cannot be frozen.
    fn resources(&self) -> Result<Vec<Resource>> {
        let blocked =
            self.obstacles.iter().filter(|(id, _)| self.graph.main().exists(**id)).min_by_key(|(id, _)| **id);
        blocked.map_or_else(|| flow::resources(&self.graph), |(_, error)| Err(error.clone()))
    }

    fn finish(mut self) -> Result<Frozen> {
        if !self.options.keep_devices {
            self.clear_placement()?;
        }
        self.keep_control_flow_functional()?;
        self.name_kept_variables()?;
        calls::name_functions_by_content(&mut self.graph)?;
        let graph = self.close_interface()?;
        if let Some(problem) = graph.check(true)?.first() {
            bail!(Invalid, "the frozen graph would not run: {problem}");
        }
        Ok(Frozen { graph, initial_state: self.initial_state, notes: self.notes })
    }
}

/// The first few of many reasons, in one message.
fn enumerate(mut reasons: Vec<String>) -> String {
    const MOST_LISTED: usize = 5;
    let more = reasons.split_off(reasons.len().min(MOST_LISTED)).len();
    reasons.extend((more > 0).then(|| format!("and {more} more")));
    reasons.join("; ")
}
