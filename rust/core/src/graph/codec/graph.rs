//! `GraphDef` and its function library.

use std::sync::Arc;

use prost::Message;

use super::function::{NAME, SIGNATURE};
use crate::{
    Result,
    graph::{Function, Graph},
    io::{Rope, Source, Span, prefetch, wire},
    proto::VersionDef,
};

// Field numbers of `GraphDef`.
const NODE: u32 = 1;
const LIBRARY: u32 = 2;
const VERSIONS: u32 = 4;
/// Of `FunctionDefLibrary`.
const FUNCTION: u32 = 1;

/// How many bytes ahead the hop from one node to the next prefetches.
const SCAN_AHEAD: usize = 4096;

/// The version of the format that new graphs are written in: TensorFlow 2.22's.
const CURRENT_PRODUCER: u64 = 2474;
const LAST_PRODUCER_OF_LEGACY_SHAPES: u64 = 21;

/// What a graph holds besides nodes and functions, as it was stored.
#[derive(Clone, Debug, Default)]
pub(in crate::graph) struct Envelope {
    /// Versions, debug information and unknown fields.
    pub graph_fields: Vec<u8>,
    /// The library's gradient tables and unknown fields; `None` where there was no library.
    pub library_fields: Option<Vec<u8>>,
}

impl Envelope {
    pub fn current() -> Self {
        let (mut versions, mut graph_fields) = (Vec::new(), Vec::new());
        wire::put_integer(&mut versions, 1, CURRENT_PRODUCER);
        wire::put_bytes(&mut graph_fields, VERSIONS, &versions);
        Self { graph_fields, library_fields: None }
    }

    /// Only the versions.
    pub fn bare(&self) -> Self {
        let versions = wire::valid_fields(&self.graph_fields).filter(|field| field.number == VERSIONS);
        Self { graph_fields: versions.flat_map(|field| field.raw).copied().collect(), library_fields: None }
    }

    pub fn producer(&self) -> u64 {
        wire::integer(wire::singular(&self.graph_fields, VERSIONS), 1).unwrap_or(0)
    }

    pub fn has_legacy_shapes(&self) -> bool {
        self.producer() <= LAST_PRODUCER_OF_LEGACY_SHAPES
    }
}

impl Graph {
    /// Indexes the `GraphDef` at `span`. Function bodies are indexed on first use.
    pub fn decode(source: &Arc<Source>, span: Span) -> Result<Self> {
        let (mut envelope, mut nodes, mut functions) = (Envelope::default(), Vec::new(), Vec::new());
        for field in wire::fields(source.get(span)) {
            let field = field?;
            match field.delimited() {
                Some(NODE) => {
                    let span = source.span(field.raw);
                    prefetch(source.bytes().get(span.start as usize + SCAN_AHEAD..).unwrap_or_default());
                    nodes.push(span);
                }
                Some(LIBRARY) => {
                    let others = envelope.library_fields.get_or_insert_default();
                    for field in wire::fields(field.bytes) {
                        let field = field?;
                        match field.delimited() {
                            Some(FUNCTION) => functions.push(Function::stored(source, field.bytes)?),
                            _ => others.extend_from_slice(field.raw),
                        }
                    }
                }
                _ => envelope.graph_fields.extend_from_slice(field.raw),
            }
        }
        let mut graph = Self::with_envelope(source.clone(), envelope);
        graph.main.read_nodes(&nodes)?;
        for function in functions {
            graph.push_function(function);
        }
        graph.main.is_edited = false;
        graph.stored = Some(span);
        Ok(graph)
    }

    /// Takes on the older of the two versions, as TensorFlow does when it imports one graph into
    /// another: ops that have since been withdrawn stay legal that way.
    pub(crate) fn lower_versions_to(&mut self, other: &Graph) -> Result<()> {
        let versions =
            |graph: &Graph| VersionDef::decode(wire::singular(&graph.envelope.graph_fields, VERSIONS));
        let (own, theirs) = (versions(self)?, versions(other)?);
        let mut joint = own.clone();
        joint.producer = own.producer.min(theirs.producer);
        joint.min_consumer = own.min_consumer.max(theirs.min_consumer);
        joint
            .bad_consumers
            .extend(theirs.bad_consumers.iter().filter(|bad| !own.bad_consumers.contains(bad)));
        if joint != own {
            let envelope = self.envelope_mut();
            envelope.graph_fields = wire::without(&envelope.graph_fields, &[VERSIONS]);
            wire::put_bytes(&mut envelope.graph_fields, VERSIONS, &joint.encode_to_vec());
            self.main.has_legacy_shapes = self.envelope.has_legacy_shapes();
        }
        Ok(())
    }

    /// Plans the `GraphDef`, whatever its size. Call [`Self::finish_edits`] first.
    pub fn encode(&self) -> Result<Rope<'_>> {
        let (mut out, source) = (Rope::default(), &self.main.texts.source);
        if let Some(span) = self.stored.filter(|_| !self.is_edited()) {
            source.emit(source.get(span), &mut out);
            return Ok(out);
        }
        self.main.write_nodes(NODE, &mut out)?;
        let mut library = Rope::default();
        for (_, function) in self.functions() {
            library.message(FUNCTION, function.encode()?);
        }
        library.borrow(self.envelope.library_fields.as_deref().unwrap_or_default());
        if library.size() > 0 || self.envelope.library_fields.is_some() {
            out.message(LIBRARY, library);
        }
        out.borrow(&self.envelope.graph_fields);
        Ok(out)
    }
}

impl Function {
    fn stored(source: &Arc<Source>, function_def: &[u8]) -> Result<Self> {
        let signature = wire::repeated(function_def, SIGNATURE).next().unwrap_or(&function_def[..0]);
        let name = wire::text(wire::singular(signature, NAME))?;
        Ok(Self::from_stored(name, source.clone(), source.span(function_def), source.span(signature)))
    }

    /// The `FunctionDef`.
    pub fn encode(&self) -> Result<Rope<'_>> {
        if let Some((body, interface)) = self.edited_body().and_then(|body| Some((body, body.interface()?))) {
            return body.write_function(interface);
        }
        let mut out = Rope::default();
        self.source.emit(self.source.get(self.span), &mut out);
        Ok(out)
    }
}
