//! Loading and saving a bare `GraphDef`, binary or text.

use std::{
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use super::{
    Message,
    text::{self, Unknown},
};
use crate::{
    Result, bail,
    graph::{ConstantInfo, Graph},
    io::{MESSAGE_LIMIT, Rope, Source, wire, write_file},
};

#[derive(Clone, Copy)]
pub enum Encoding {
    Binary,
    Text(Unknown),
}

pub(super) fn decode(source: &Arc<Source>) -> Result<Graph> {
    let bytes = source.bytes();
    let graph =
        Graph::decode(source, source.span(bytes)).map_err(|error| error.within("not a valid GraphDef"))?;
    // Almost any message parses as a graph of unknown fields, or of nodes without ops.
    let has_content = match graph.main() {
        main if main.is_empty() => {
            bytes.is_empty() || wire::valid_fields(bytes).all(|field| field.number <= 5)
        }
        main => main.nodes().any(|id| !main.op(id).is_empty()),
    };
    if !has_content {
        bail!(Format, "this is not a TensorFlow graph: it holds no node with an op");
    }
    Ok(graph)
}

/// The binary `GraphDef`, unless it is too large for any protobuf parser.
pub fn encode(graph: &mut Graph) -> Result<Rope<'_>> {
    graph.finish_edits()?;
    let rope = graph.encode()?;
    require_size(graph, &rope, SAVE_AS_MODEL).map(|()| rope)
}

pub(super) const SAVE_AS_MODEL: &str =
    "save it with format=\"saved_model\", which moves the largest constants to a checkpoint";

/// Refuses a message that holds `graph` and is too large for any protobuf parser.
pub(super) fn require_size(graph: &Graph, message: &Rope, advice: &str) -> Result<()> {
    if message.size() >= MESSAGE_LIMIT {
        let describe =
            |constant: &ConstantInfo| format!("'{}' ({} MiB)", constant.tensor.name, constant.bytes >> 20);
        let largest: Vec<_> = graph.largest_constants(3)?.0.iter().map(describe).collect();
        bail!(
            Limit,
            "the graph takes {} MiB, and a protobuf message must be under 2 GiB; its largest constants \
             are {}; {advice}",
            message.size() >> 20,
            largest.join(", ")
        );
    }
    Ok(())
}

/// Writes the graph to `path`. A failure leaves any old file whole.
pub fn save(graph: &mut Graph, path: &Path, encoding: Encoding) -> Result<()> {
    let rope = encode(graph)?;
    write_file(path, |file| write(&rope, Message::GraphDef, encoding, file))
}

/// Writes an encoded message as it is, or as text.
pub fn write(rope: &Rope, message: Message, encoding: Encoding, out: &mut impl Write) -> Result<()> {
    match encoding {
        Encoding::Binary => rope.write_to(out),
        Encoding::Text(unknown) => {
            let mut capped = Capped { out, size: 0 };
            let printed = text::print(message.type_name(), &rope.to_vec()?, unknown, &mut capped);
            if capped.size >= MESSAGE_LIMIT {
                bail!(
                    Limit,
                    "as text the graph takes 2 GiB or more, which no protobuf parser reads; save it as binary"
                );
            }
            printed
        }
    }
}

/// Stops text at the size limit, which is only known once it is printed.
struct Capped<W> {
    out: W,
    size: usize,
}

impl<W: Write> Write for Capped<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.size += bytes.len();
        if self.size >= MESSAGE_LIMIT {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.out.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
