//! Where a MetaGraph's messages name nodes and functions.

use crate::io::wire;

/// Field numbers of `MetaGraphDef`.
pub(super) mod field {
    pub const META_INFO: u32 = 1;
    pub const GRAPH: u32 = 2;
    pub const SAVER: u32 = 3;
    pub const COLLECTION: u32 = 4;
    pub const SIGNATURE: u32 = 5;
    pub const ASSET: u32 = 6;
    pub const OBJECT_GRAPH: u32 = 7;
}

/// The collections that TensorFlow reads as `VariableDef`s.
const VARIABLE_COLLECTIONS: [&[u8]; 7] = [
    b"variables",
    b"trainable_variables",
    b"local_variables",
    b"model_variables",
    b"moving_average_variables",
    b"metric_variables",
    b"global_step",
];
pub(super) const ASSETS_COLLECTION: &str = "saved_model_assets";

/// A name, or a message that holds some.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Node,
    Function,
    Opaque,
    /// A message of which only this field names anything, and which cannot do without it.
    Field(u32, &'static Kind),
    /// Likewise, but the field is repeated and can lose items.
    List(u32, &'static Kind),
    /// A `CollectionDef`, with what its items are if they are bytes or `Any` messages.
    Collection(&'static Kind),
    Saver,
    Variable,
    QueueRunner,
    Context,
    CondContext,
    WhileContext,
    ContextValues,
    NamePair,
    Signature,
    TensorInfo,
    ObjectGraph,
    Object,
    // The signatures of session bundles, which came before SavedModels.
    OldSignatures,
    OldSignature,
    OldRoles,
}

use Kind::*;

/// What becomes of a message when something that one of its fields names is gone.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Loss {
    Field,
    Message,
}

/// A message whose first field is a tensor's name.
const NAMED: Kind = Field(1, &Node);
const ASSET: Kind = Field(1, &TensorInfo);

impl Kind {
    /// The kind of a field of a MetaGraph.
    pub fn of(number: u32, contents: &[u8]) -> Self {
        match number {
            field::META_INFO => List(8, &Field(1, &Function)),
            field::SAVER => Saver,
            field::COLLECTION => Field(2, Self::of_collection(wire::singular(contents, 1))),
            field::SIGNATURE => Field(2, &Signature),
            field::ASSET => ASSET,
            field::OBJECT_GRAPH => ObjectGraph,
            _ => Opaque,
        }
    }

    fn of_collection(key: &[u8]) -> &'static Self {
        match key {
            _ if VARIABLE_COLLECTIONS.contains(&key) => &Collection(&List(1, &Variable)),
            _ if key == ASSETS_COLLECTION.as_bytes() => &Collection(&List(1, &Field(2, &ASSET))),
            b"savers" => &Collection(&List(1, &Saver)),
            b"queue_runners" => &Collection(&List(1, &QueueRunner)),
            b"cond_context" => &Collection(&List(1, &CondContext)),
            b"while_context" => &Collection(&List(1, &WhileContext)),
            b"serving_assets" => &Collection(&List(1, &Field(2, &Field(1, &NAMED)))),
            b"serving_signatures" => &Collection(&List(1, &Field(2, &OldSignatures))),
            _ => &Collection(&Opaque),
        }
    }

    pub fn inside(self, number: u32) -> Option<(Self, Loss)> {
        let needed = |kind| Some((kind, Loss::Message));
        let optional = |kind| Some((kind, Loss::Field));
        match (self, number) {
            (Field(only, &kind), _) if only == number => needed(kind),
            (List(only, &kind), _) if only == number => optional(kind),
            (Collection(_), 1) => needed(List(1, &Node)),
            (Collection(&items), 2 | 5) => needed(items),
            (Saver | Variable | OldRoles, 1..=3) => needed(if let OldRoles = self { NAMED } else { Node }),
            (Variable, 6) => optional(Node),
            (QueueRunner, 1..=4) => needed(Node),
            (Context, 1) => needed(CondContext),
            (Context, 2) => needed(WhileContext),
            (CondContext, 2 | 3) | (WhileContext, 5..=7 | 11) => needed(Node),
            (WhileContext, 8 | 10) | (ContextValues, 1) => optional(Node),
            (CondContext, 5) | (WhileContext, 9) => needed(ContextValues),
            (CondContext, 6) | (WhileContext, 12) => optional(Context),
            (ContextValues, 2) => optional(NamePair),
            (NamePair, 1 | 2) => needed(Node),
            (Signature, 1 | 2) => needed(Field(2, &TensorInfo)),
            (TensorInfo, 1) => needed(Node),
            (ObjectGraph, 1) => needed(Object),
            (ObjectGraph, 2) | (Object, 6 | 8) => needed(Field(1, &Function)),
            (Object, 9) => needed(NAMED),
            (Object, 12) => needed(Field(2, &Function)),
            (OldSignatures, 1) => optional(OldSignature),
            (OldSignatures, 2) => optional(Field(2, &OldSignature)),
            (OldSignature, 1 | 2) => needed(OldRoles),
            (OldSignature, 3) => needed(Field(1, &Field(2, &NAMED))),
            _ => None,
        }
    }
}
