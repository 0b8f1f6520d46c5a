//! The choice of what to draw: a bounded number of boxes and arrows, however large the graph.

mod around;
mod changes;
mod scopes;

pub use around::around;
pub use changes::changes;
use hashbrown::HashMap;
pub use scopes::overview;

use super::diff::text;
use crate::graph::{Body, Link, NodeId, Role};

/// Layout takes long, and the result cannot be read, with more arrows than this for each box allowed.
const ARROWS_PER_BOX: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Mark {
    #[default]
    Plain,
    /// One of the nodes that the picture was asked to show.
    Focus,
    Added,
    Removed,
    Changed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figure {
    Op,
    Input,
    Constant,
    /// A function's or a signature's output.
    Output,
    /// Several nodes.
    Group,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Line {
    Data,
    Control,
    Colocation,
}

/// A box.
#[derive(Clone, Debug)]
pub struct Item {
    pub title: String,
    pub details: Vec<String>,
    pub figure: Figure,
    pub mark: Mark,
    pub frame: Option<usize>,
}

/// An outline around the items of a scope or a function.
#[derive(Clone, Debug)]
pub struct Frame {
    pub title: String,
    pub parent: Option<usize>,
}

/// One edge, or all like it between two items.
#[derive(Clone, Debug)]
pub struct Arrow {
    pub from: usize,
    pub to: usize,
    pub line: Line,
    pub mark: Mark,
    pub count: usize,
    /// The output that a lone edge leaves from, unless it is the first.
    pub port: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Picture {
    pub items: Vec<Item>,
    pub frames: Vec<Frame>,
    pub arrows: Vec<Arrow>,
    /// What had to be left out.
    pub notes: Vec<String>,
    arrow_positions: HashMap<(usize, usize, Line, Mark), usize>,
}

impl Picture {
    fn connect(&mut self, from: usize, link: Link, to: usize, mark: Mark) {
        let (line, port) = match link {
            Link::Data(tensor) => (Line::Data, tensor.index().filter(|&port| port > 0)),
            Link::Control(_) => (Line::Control, None),
            Link::Colocation(_) => (Line::Colocation, None),
        };
        let position = *self.arrow_positions.entry((from, to, line, mark)).or_insert_with(|| {
            self.arrows.push(Arrow { from, to, line, mark, count: 0, port });
            self.arrows.len() - 1
        });
        self.arrows[position].count += 1;
    }

    /// Draws the edges into `id` that come from another item, as `place` gives them.
    fn connect_inputs(&mut self, body: &Body, id: NodeId, place: impl Fn(NodeId) -> Option<usize>) {
        let Some(to) = place(id) else { return };
        for link in body.links(id) {
            if let Some(from) = place(link.node()).filter(|&from| from != to) {
                self.connect(from, link, to, Mark::Plain);
            }
        }
    }

    /// Drops the least telling arrows, if there are too many. Each item keeps its best input longest.
    fn finish(mut self, most_items: usize) -> Self {
        let (most, count) = (most_items.saturating_mul(ARROWS_PER_BOX), self.arrows.len());
        if count > most {
            self.arrows.sort_by_key(|arrow| {
                (arrow.mark == Mark::Plain, arrow.line != Line::Data, std::cmp::Reverse(arrow.count))
            });
            let mut inputs = vec![0; self.items.len()];
            let ranked = self.arrows.drain(..).map(|arrow| {
                inputs[arrow.to] += 1;
                (inputs[arrow.to], arrow)
            });
            let mut ranked: Vec<_> = ranked.collect();
            ranked.sort_by_key(|&(rank, _)| rank);
            self.arrows = ranked.into_iter().take(most).map(|(_, arrow)| arrow).collect();
            self.notes.push(format!("{} not shown", counted(count - most, "connection")));
        }
        self
    }
}

impl Item {
    fn of_node(body: &Body, id: NodeId, mark: Mark) -> Self {
        let (figure, what) = match body.role(id) {
            Role::Op if body.is_placeholder(id) => (Figure::Input, body.op(id)),
            Role::Op if body.is_constant(id) || body.is_variable(id) => (Figure::Constant, body.op(id)),
            Role::Op => (Figure::Op, body.op(id)),
            Role::Argument => (Figure::Input, "argument"),
            Role::Missing => (Figure::Input, "missing"),
            _ => (Figure::Output, "output"),
        };
        let tensor = id.output(0);
        let value = match (body.constant(id).ok().flatten(), body.dtype(tensor), body.shape(tensor)) {
            (Some(value), ..) => Some(text::tensor(&value)),
            (_, Some(dtype), Some(shape)) => Some(format!("{dtype}{shape}")),
            (_, Some(dtype), None) if figure != Figure::Op => Some(dtype.to_string()),
            _ => None,
        };
        let mut details = vec![value.map_or(what.to_owned(), |value| format!("{what}  {value}"))];
        details.extend(body.callee_names(id).into_iter().filter(|callee| callee != what).take(3));
        details.extend(Some(body.device(id).to_owned()).filter(|device| !device.is_empty()));
        Self { title: body.name(id).to_owned(), details, figure, mark, frame: None }
    }
}

/// Whether pictures show the entry. References from collections and the like would only crowd them.
fn is_drawn(body: &Body, id: NodeId) -> bool {
    match body.role(id) {
        Role::Op | Role::Argument | Role::Return => true,
        Role::Missing => body.uses(id).next().is_some(),
        _ => false,
    }
}

/// `1 node`, `1,000 nodes`.
fn counted(count: usize, noun: &str) -> String {
    let mut digits = count.to_string();
    (1..digits.len()).rev().skip(2).step_by(3).for_each(|position| digits.insert(position, ','));
    format!("{digits} {noun}{}", if count == 1 { "" } else { "s" })
}
