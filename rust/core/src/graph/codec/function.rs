//! `FunctionDef`. Its arguments, returns and own attributes become entries of the body, so the
//! same edits and the same journal serve them.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::{
    Result,
    graph::{
        Attrs, Body, Interface, NodeId, Role,
        record::{entry, field::ATTR, put_entry},
        types::arg_def,
    },
    io::{Rope, Source, Span, wire},
    ops::Catalog,
    tensor::DType,
};

// Field numbers of `FunctionDef`. Its attributes have the same number as a node's.
pub(super) const SIGNATURE: u32 = 1;
const NODE: u32 = 3;
const RET: u32 = 4;
const CONTROL_RET: u32 = 6;
const ARG_ATTR: u32 = 7;
const RESOURCE_ID: u32 = 8;

// Field numbers of `OpDef`.
pub(super) const NAME: u32 = 1;
const INPUT_ARG: u32 = 2;
const OUTPUT_ARG: u32 = 3;
const ATTR_DEF: u32 = 4;
const IS_STATEFUL: u32 = 17;
const CONTROL_OUTPUT: u32 = 20;

// Fields of the records of entries that are not nodes. They never reach a file.
/// An argument's or return's `ArgDef`, or the header's `OpDef`, without names and arguments.
pub(in crate::graph) const ARG_DEF: u32 = 100;
/// An argument's `resource_arg_unique_id`.
const UNIQUE_ID: u32 = 101;
/// The fields of the `FunctionDef` that are not held elsewhere.
const OTHER_FIELDS: u32 = 102;

/// The record of an argument or return with this `ArgDef`.
fn arg_def_attrs(arg_def: &[u8]) -> Attrs {
    let mut attrs = Attrs::default();
    wire::put_bytes(&mut attrs.fields, ARG_DEF, &wire::without(arg_def, &[NAME]));
    attrs
}

impl Attrs {
    fn put_arg_def(&mut self, arg_def: &[u8]) {
        self.remove_fields(|field| field.number == ARG_DEF);
        wire::put_bytes(&mut self.fields, ARG_DEF, arg_def);
    }

    /// Makes this the record of an argument or return that is like `old`, but a plain `dtype`.
    pub(in crate::graph) fn put_declared_dtype(&mut self, old: &[u8], dtype: DType) {
        use arg_def::*;
        let mut arg_def =
            wire::without(old, &[TYPE, TYPE_ATTR, NUMBER_ATTR, TYPE_LIST_ATTR, HANDLE_DATA, FULL_TYPE]);
        wire::put_integer(&mut arg_def, TYPE, dtype.0 as u64);
        self.put_arg_def(&arg_def);
        if dtype != DType::RESOURCE {
            self.remove_fields(|field| field.number == UNIQUE_ID);
        }
    }

    /// Makes this the record of a header that is like `old`, but declares no attributes.
    pub(in crate::graph) fn put_op_def_without_attrs(&mut self, old: &[u8]) {
        self.put_arg_def(&wire::without(old, &[ATTR_DEF]));
    }
}

fn validated(message: &[u8]) -> Result<&[u8]> {
    wire::fields(message).try_for_each(|field| field.map(drop)).map(|()| message)
}

fn name_of(message: &[u8]) -> Result<&str> {
    wire::text(wire::singular(validated(message)?, NAME))
}

impl Body {
    /// A function with no arguments, nodes or returns.
    pub(in crate::graph) fn new_function(source: Arc<Source>, catalog: Arc<Catalog>, name: &str) -> Self {
        let mut body = Self::new(source, catalog);
        let header = body.push_entry(Role::Header, name, Attrs::default());
        body.interface =
            Some(Interface { header, arguments: vec![], returns: vec![], control_returns: vec![] });
        body
    }

    pub(in crate::graph) fn read_function(
        source: &Arc<Source>,
        span: Span,
        catalog: Arc<Catalog>,
    ) -> Result<Self> {
        let function = validated(source.get(span))?;
        let signature = wire::singular(function, SIGNATURE);
        let mut body = Self::new_function(source.clone(), catalog, name_of(signature)?);

        let arg_defs: Vec<_> = wire::repeated(signature, INPUT_ARG).collect();
        let mut arguments: Vec<_> = arg_defs.iter().map(|arg_def| arg_def_attrs(arg_def)).collect();
        let (mut header, mut others, mut nodes) = (Attrs::default(), Vec::new(), Vec::new());
        let mut results = HashMap::new();
        for field in wire::valid_fields(function) {
            let position = || wire::integer(field.bytes, 1).unwrap_or(0) as usize;
            match field.delimited() {
                Some(SIGNATURE) => {}
                Some(NODE) => nodes.push(source.span(field.raw)),
                Some(ATTR) => header.fields.extend_from_slice(field.raw),
                Some(number @ (RET | CONTROL_RET)) => {
                    let (key, value) = entry(validated(field.bytes)?);
                    results.insert((number, key), wire::text(value)?);
                }
                Some(ARG_ATTR) if position() < arguments.len() => {
                    for attr in wire::repeated(validated(wire::singular(field.bytes, 2))?, 1) {
                        wire::put_bytes(&mut arguments[position()].fields, ATTR, attr);
                    }
                }
                Some(RESOURCE_ID) if position() < arguments.len() => {
                    let id = wire::integer(field.bytes, 2).unwrap_or(0);
                    wire::put_integer(&mut arguments[position()].fields, UNIQUE_ID, id);
                }
                _ => others.extend_from_slice(field.raw),
            }
        }
        let rest_of_signature = wire::without(signature, &[NAME, INPUT_ARG, OUTPUT_ARG, CONTROL_OUTPUT]);
        wire::put_bytes(&mut header.fields, ARG_DEF, &rest_of_signature);
        wire::put_bytes(&mut header.fields, OTHER_FIELDS, &others);

        let mut interface = body.interface.clone().expect("the body is a function");
        body.put_attrs(interface.header, header);
        for (arg_def, attrs) in arg_defs.into_iter().zip(arguments) {
            interface.arguments.push(body.push_entry(Role::Argument, name_of(arg_def)?, attrs));
        }
        body.read_nodes(&nodes)?;

        let mut read_result = |role, number, name: &str, attrs| {
            let id = body.push_entry(role, name, attrs);
            body.nodes[id.index()].rank = u32::MAX;
            if let Some(text) = results.get(&(number, name.as_bytes())) {
                body.read_return(id, text);
            }
            id
        };
        for arg_def in wire::repeated(signature, OUTPUT_ARG) {
            interface.returns.push(read_result(Role::Return, RET, name_of(arg_def)?, arg_def_attrs(arg_def)));
        }
        // The signature may leave out control outputs that `control_ret` has.
        let keys = wire::repeated(function, CONTROL_RET).map(|pair| entry(pair).0);
        let mut seen = hashbrown::HashSet::new();
        for name in wire::repeated(signature, CONTROL_OUTPUT).chain(keys).filter(|&name| seen.insert(name)) {
            let id = read_result(Role::ControlReturn, CONTROL_RET, wire::text(name)?, Attrs::default());
            interface.control_returns.push(id);
        }
        body.interface = Some(interface);
        body.is_edited = false;
        Ok(body)
    }

    /// The `ArgDef` of an argument or return, or the header's `OpDef`, without names and arguments.
    pub(in crate::graph) fn arg_def(&self, id: NodeId) -> &[u8] {
        wire::singular(self.record(id).fields, ARG_DEF)
    }

    /// Whether the function's signature has attributes for its callers to give.
    pub(in crate::graph) fn declares_attrs(&self) -> bool {
        self.interface().is_some_and(|i| wire::repeated(self.arg_def(i.header), ATTR_DEF).next().is_some())
    }

    /// Whether the function's signature says that it is stateful.
    pub fn is_stateful_function(&self) -> bool {
        self.interface()
            .is_some_and(|i| wire::integer(self.arg_def(i.header), IS_STATEFUL).is_some_and(|flag| flag != 0))
    }

    pub(crate) fn put_statefulness(&mut self, is_stateful: bool) {
        let Some(header) =
            self.interface().map(|i| i.header).filter(|_| self.is_stateful_function() != is_stateful)
        else {
            return;
        };
        let (mut op_def, mut attrs) =
            (wire::without(self.arg_def(header), &[IS_STATEFUL]), self.copy_attrs(header));
        if is_stateful {
            wire::put_integer(&mut op_def, IS_STATEFUL, 1);
        }
        attrs.put_arg_def(&op_def);
        self.put_attrs(header, attrs);
    }

    /// The function's `OpDef`.
    pub(in crate::graph) fn write_signature(&self, interface: &Interface) -> Vec<u8> {
        let mut out = Vec::new();
        wire::put_bytes(&mut out, NAME, self.name(interface.header).as_bytes());
        for (number, ids) in [(INPUT_ARG, &interface.arguments), (OUTPUT_ARG, &interface.returns)] {
            for &id in ids {
                let (name, rest) = (self.name(id), self.arg_def(id));
                wire::put_header(&mut out, number, wire::field_len(name.len()) + rest.len());
                wire::put_bytes(&mut out, NAME, name.as_bytes());
                out.extend_from_slice(rest);
            }
        }
        out.extend_from_slice(self.arg_def(interface.header));
        for &id in &interface.control_returns {
            wire::put_bytes(&mut out, CONTROL_OUTPUT, self.name(id).as_bytes());
        }
        out
    }

    pub(in crate::graph) fn write_function(&self, interface: &Interface) -> Result<Rope<'_>> {
        let mut out = Rope::default();
        wire::put_bytes(out.tail(), SIGNATURE, &self.write_signature(interface));
        self.write_nodes(NODE, &mut out)?;
        self.write_results(RET, &interface.returns, out.tail())?;
        self.write_attrs(interface.header, ATTR, out.tail())?;
        self.write_results(CONTROL_RET, &interface.control_returns, out.tail())?;
        for (&id, position) in interface.arguments.iter().zip(0..) {
            let mut attrs = Vec::new();
            self.write_attrs(id, 1, &mut attrs)?;
            let mut key = Vec::new();
            wire::put_integer(&mut key, 1, position);
            if let Some(unique_id) = wire::integer(self.record(id).fields, UNIQUE_ID) {
                let mut pair = key.clone();
                wire::put_integer(&mut pair, 2, unique_id);
                wire::put_bytes(out.tail(), RESOURCE_ID, &pair);
            }
            if !attrs.is_empty() {
                wire::put_bytes(&mut key, 2, &attrs);
                wire::put_bytes(out.tail(), ARG_ATTR, &key);
            }
        }
        out.tail().extend_from_slice(wire::singular(self.record(interface.header).fields, OTHER_FIELDS));
        Ok(out)
    }

    fn write_attrs(&self, id: NodeId, number: u32, out: &mut Vec<u8>) -> Result<()> {
        let record = self.record(id);
        wire::repeated(record.fields, ATTR).for_each(|pair| wire::put_bytes(out, number, pair));
        for (key, attr) in record.large_attrs() {
            put_entry(out, number, key, &attr.encode()?.to_vec()?);
        }
        Ok(())
    }

    fn write_results(&self, number: u32, ids: &[NodeId], out: &mut Vec<u8>) -> Result<()> {
        for &id in ids {
            let Some(&edge) = self.edges(id).first() else { continue };
            let mut text = Vec::new();
            self.spell_edge(edge, &mut text)?;
            put_entry(out, number, self.name(id), text.strip_prefix(b"^").unwrap_or(&text));
        }
        Ok(())
    }
}
