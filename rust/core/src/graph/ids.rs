//! The small values that name the parts of a body.

/// A node of one body. Ids are never reused, so a stale one is known to be stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub(super) u32);

/// One use of a node by another. It stays valid until it is unlinked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EdgeId(pub(super) u32);

impl NodeId {
    /// For side tables; below [`Body::id_limit`](super::Body::id_limit).
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }

    #[inline]
    pub fn output(self, port: u32) -> Output {
        Output { node: self, port }
    }
}

impl EdgeId {
    pub(super) const NONE: Self = Self(u32::MAX);

    #[inline]
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// A tensor: one output of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Output {
    pub node: NodeId,
    /// The position among all the node's outputs. In a function, where the op's signature does not
    /// tell the position, it stands for the port as it was spelled; see [`Self::index`].
    pub port: u32,
}

impl Output {
    /// Ports are below this.
    pub const PORT_LIMIT: u32 = 1 << 31;

    /// The position, unless the port is only known by its spelling.
    #[inline]
    pub fn index(self) -> Option<usize> {
        (self.port < Self::PORT_LIMIT).then_some(self.port as usize)
    }
}

/// What an edge points at, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Link {
    Data(Output),
    Control(NodeId),
    /// A `loc:@name` entry of `_class`.
    Colocation(NodeId),
}

impl Link {
    #[inline]
    pub fn node(self) -> NodeId {
        match self {
            Self::Data(Output { node, .. }) | Self::Control(node) | Self::Colocation(node) => node,
        }
    }

    /// The same kind of link, and the same port, on another node.
    #[inline]
    pub fn with_node(self, node: NodeId) -> Self {
        match self {
            Self::Data(output) => Self::Data(node.output(output.port)),
            Self::Control(_) => Self::Control(node),
            Self::Colocation(_) => Self::Colocation(node),
        }
    }

    #[inline]
    pub fn data(self) -> Option<Output> {
        if let Self::Data(output) = self { Some(output) } else { None }
    }

    /// Whether the source must run first, which colocation does not ask for.
    #[inline]
    pub fn is_dependency(self) -> bool {
        !matches!(self, Self::Colocation(_))
    }
}

/// What an entry of the node arena is. Whatever refers to a node is itself an entry with an edge to
/// it, so one rename or rewire reaches every kind of reference.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// An ordinary node.
    #[default]
    Op,
    /// A function's argument: a source that shares the nodes' names.
    Argument,
    /// A function's or a signature's output. It follows replacements, as a consumer does.
    Return,
    /// A function's control output.
    ControlReturn,
    /// Any other reference from outside the nodes, such as a signature's input. It stays with its node.
    Pin,
    /// A function's own name and attributes.
    Header,
    /// A name that a broken graph refers to but does not define.
    Missing,
    Removed,
}

impl Role {
    /// Whether inputs can name it.
    #[inline]
    pub(super) fn is_named(self) -> bool {
        matches!(self, Self::Op | Self::Argument | Self::Missing)
    }
}

/// The ops of v1 control flow, with their `Ref` forms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Switch,
    Merge,
    Enter,
    Exit,
    NextIteration,
}

impl Flow {
    pub fn of(op: &str) -> Option<Self> {
        Some(match op.strip_prefix("Ref").unwrap_or(op) {
            "Switch" | "_SwitchN" => Self::Switch,
            "Merge" | "_XlaMerge" => Self::Merge,
            "Enter" => Self::Enter,
            "Exit" => Self::Exit,
            "NextIteration" => Self::NextIteration,
            _ => return None,
        })
    }
}
