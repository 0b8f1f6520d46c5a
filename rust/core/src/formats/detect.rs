//! Telling from its content what a file holds. Names and extensions mislead too often.

use super::text;
use crate::{Result, bail, io::wire};

/// The messages that hold graphs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    GraphDef,
    MetaGraph,
    SavedModel,
}

impl Message {
    pub fn type_name(self) -> &'static str {
        match self {
            Self::GraphDef => "tensorflow.GraphDef",
            Self::MetaGraph => "tensorflow.MetaGraphDef",
            Self::SavedModel => "tensorflow.SavedModel",
        }
    }
}

/// Refuses the files that people most often mistake for a graph.
pub(super) fn refuse_other_formats(bytes: &[u8]) -> Result<()> {
    const TABLE_MAGIC: [u8; 8] = 0xdb4775248b80fb57_u64.to_le_bytes();
    let opens_with = |tag: &[u8]| {
        bytes.trim_ascii_start().get(..tag.len()).is_some_and(|head| head.eq_ignore_ascii_case(tag))
    };
    let what = match bytes {
        _ if bytes.starts_with(b"version https://git-lfs") => {
            "a Git LFS pointer; fetch the real file with `git lfs pull`"
        }
        [0x89, b'H', b'D', b'F', ..] => "an HDF5 file; export the Keras model as a SavedModel first",
        [_, _, _, 0, b'T', b'F', b'L', b'3', ..] => "a TFLite model",
        [b'P', b'K', 3, 4, ..] => "a zip archive, such as a .keras file; unpack it, or export a SavedModel",
        [0x1f, 0x8b, ..] => "gzip data; unpack it first",
        _ if opens_with(b"<!doctype") || opens_with(b"<html") => "a web page",
        [b'{', ..] => "JSON, such as a Keras or TensorFlow.js model",
        _ if bytes.ends_with(&TABLE_MAGIC) => "a checkpoint, which holds values but no nodes",
        // Both ONNX and SavedModel open with a version number, but only ONNX goes on to field 7.
        [0x08, ..] if wire::repeated(bytes, 7).next().is_some() => "an ONNX model",
        _ => return Ok(()),
    };
    bail!(Format, "this is not a TensorFlow graph: it is {what}")
}

/// The message that `bytes` hold in text format, or `None` if they are not text.
pub(super) fn text_message(bytes: &[u8]) -> Option<Message> {
    match text::first_field(bytes) {
        Some("node" | "library" | "version" | "versions" | "debug_info") => Some(Message::GraphDef),
        Some("saved_model_schema_version" | "meta_graphs") => Some(Message::SavedModel),
        Some(
            "meta_info_def" | "graph_def" | "saver_def" | "collection_def" | "signature_def"
            | "asset_file_def" | "object_graph_def",
        ) => Some(Message::MetaGraph),
        // Binary data can open like text by chance. Other text is left to the parser to describe.
        Some(_) => wire::fields(bytes)
            .any(|field| field.is_err())
            .then_some(Message::GraphDef)
            .filter(|_| bytes[0] != b'\n'),
        None => {
            matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [b'#', ..]).then_some(Message::GraphDef)
        }
    }
}

/// The message that binary `bytes` hold.
pub(super) fn binary_message(bytes: &[u8]) -> Message {
    let first = |message, number| wire::repeated(message, number).next();
    let is_node = |message| first(message, 2).is_some_and(|op| op.first().is_some_and(u8::is_ascii_graphic));
    // Where a graph has nodes and versions, a library has functions, which have no op, and nothing.
    let is_graph = |message| first(message, 1).map_or(first(message, 4).is_some(), is_node);
    match wire::valid_fields(bytes).take(2).find(|field| field.delimited() != Some(1)) {
        Some(field) if field.number == 1 => Message::SavedModel,
        Some(field) if field.number == 2 && is_graph(field.bytes) => Message::MetaGraph,
        // A SavedModel may leave out its version, and a MetaGraph's graph may hold only functions.
        Some(field) if field.number == 2 && first(field.bytes, 2).is_some_and(is_graph) => {
            Message::SavedModel
        }
        Some(field) if field.number == 2 && first(field.bytes, 4).is_some() => Message::MetaGraph,
        _ => Message::GraphDef,
    }
}
