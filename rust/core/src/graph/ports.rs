//! The two spellings of a tensor: `a:1` in a graph, and `a:output:0` in a function.

use super::{Body, EdgeId, Link, NodeId, Output, Role, names::Symbol};
use crate::{Error, Result, bail, error};

/// The name and number in `name:number`.
#[inline]
pub fn split_port(text: &str) -> Option<(&str, u32)> {
    let digits = text.bytes().rev().take_while(u8::is_ascii_digit).count();
    let (head, number) = text.split_at(text.len() - digits);
    Some((head.strip_suffix(':')?, number.parse().ok()?))
}

impl Body {
    /// The tensor that `a`, `a:1` or, in a function, `a:output:0` names.
    pub fn tensor(&mut self, text: &str) -> Result<Output> {
        let (name, port) = text.split_once(':').unwrap_or((text, "0"));
        let node = self.get(name)?;
        let tensor = match port.parse().ok().filter(|&port| port < Output::PORT_LIMIT) {
            Some(port) => node.output(port),
            None if self.interface.is_some() && !port.is_empty() => self.output_spelled(node, port),
            None => bail!(Invalid, "'{text}' is not a tensor name; expected 'node' or 'node:1'"),
        };
        self.check_port(tensor).map(|()| tensor)
    }

    /// Refuses a port that the op is known not to have.
    pub fn check_port(&self, tensor: Output) -> Result<()> {
        let node = || self.describe(tensor.node);
        match (self.spelled_port(tensor), self.output_count(tensor.node)) {
            (None, Some(count)) if tensor.port as usize >= count => {
                bail!(Invalid, "{} has {count} output(s), so there is no output {}", node(), tensor.port)
            }
            (Some(port), Some(_)) if self.whole_list(tensor).is_none() => {
                bail!(Invalid, "{} has no output '{port}'", node())
            }
            _ => Ok(()),
        }
    }

    /// The spelling that stands in for a port whose position is not known.
    pub fn spelled_port(&self, tensor: Output) -> Option<&str> {
        Some(&self.symbols.get(Symbol(tensor.port.checked_sub(Output::PORT_LIMIT)?)).text)
    }

    /// The output that a function spells `node:<port>`, by position if that is known.
    pub(crate) fn output_spelled(&mut self, node: NodeId, port: &str) -> Output {
        self.known_output(node, port)
            .unwrap_or_else(|| node.output(Output::PORT_LIMIT + self.symbols.intern(port).0))
    }

    pub(super) fn known_output(&self, node: NodeId, port: &str) -> Option<Output> {
        let position = |text: &str| text.parse().ok().filter(|&port| port < Output::PORT_LIMIT);
        if self.role(node) == Role::Argument {
            return if port.is_empty() { Some(0) } else { position(port) }.map(|port| node.output(port));
        }
        let (arg, index) = port.split_once(':').map_or((port, None), |(arg, index)| (arg, Some(index)));
        let (ports, is_list) = self.output_arg_ports(node, arg)?;
        let index = if index.is_none() && !is_list { 0 } else { position(index?)? };
        ports.clone().nth(index as usize).map(|port| node.output(port))
    }

    /// The ports that `node:output`, with no index, stands for.
    pub fn whole_list(&self, tensor: Output) -> Option<std::ops::Range<u32>> {
        Some(self.output_arg_ports(tensor.node, self.spelled_port(tensor)?)?.0)
    }

    /// Gives ports their positions, where a signature has become known since they were read.
    pub(super) fn resolve_spelled_ports(&mut self) {
        for edge in (0..self.edges.len() as u32).map(EdgeId) {
            let tensor = self.link(edge).data().filter(|_| self.is_linked(edge));
            if let Some(known) =
                tensor.and_then(|tensor| self.known_output(tensor.node, self.spelled_port(tensor)?))
            {
                self.move_edge(edge, Link::Data(known), false);
            }
        }
    }

    /// The name to show and to feed or fetch: `a:0`, or `a:output:0` in a function.
    pub fn tensor_name(&self, tensor: Output) -> String {
        let mut text = Vec::new();
        match self.spell_tensor(tensor, self.interface.is_none(), &mut text) {
            Ok(()) => String::from_utf8_lossy(&text).into_owned(),
            Err(_) => format!("{}:{}", self.name(tensor.node), tensor.port),
        }
    }

    /// Appends the edge as an entry of a node's `input`.
    #[inline]
    pub(super) fn spell_edge(&self, edge: EdgeId, out: &mut Vec<u8>) -> Result<()> {
        let edge = &self.edges[edge.index()];
        let Link::Data(tensor) = edge.link else {
            out.push(b'^');
            out.extend_from_slice(self.name(edge.link.node()).as_bytes());
            return Ok(());
        };
        self.spell_tensor(tensor, edge.has_explicit_port, out)
    }

    #[inline]
    fn spell_tensor(&self, tensor: Output, has_explicit_port: bool, out: &mut Vec<u8>) -> Result<()> {
        out.extend_from_slice(self.name(tensor.node).as_bytes());
        let mut put = |part: &str| {
            out.push(b':');
            out.extend_from_slice(part.as_bytes());
        };
        if let Some(port) = self.spelled_port(tensor) {
            if !port.is_empty() {
                put(port);
            }
        } else if self.interface.is_some() && self.role(tensor.node) == Role::Op {
            let signature = self.signature(tensor.node).ok_or_else(|| self.unknown_outputs(tensor.node))?;
            let (arg, index) =
                self.output_arg(tensor, &signature).ok_or_else(|| self.unknown_outputs(tensor.node))?;
            put(&arg.name);
            put(itoa::Buffer::new().format(index));
        } else if tensor.port != 0 || has_explicit_port {
            put(itoa::Buffer::new().format(tensor.port));
        }
        Ok(())
    }

    /// Refuses a tensor that could not be written as an input in this body.
    pub(super) fn check_spellable(&self, tensor: Output) -> Result<()> {
        if self.interface.is_some() { self.spell_tensor(tensor, false, &mut Vec::new()) } else { Ok(()) }
    }

    /// Why a node's outputs cannot be turned from one spelling into the other.
    pub fn unknown_outputs(&self, id: NodeId) -> Error {
        let node = self.describe(id);
        match (self.role(id), self.signature(id)) {
            (Role::Op, None) => error!(
                Invalid,
                "the outputs of {node} are unknown, as the op '{}' has no signature; give it one with \
                 tfedit.register_ops(...)",
                self.op(id)
            ),
            _ => error!(Invalid, "an input refers to an output that {node} is not known to have"),
        }
    }
}
