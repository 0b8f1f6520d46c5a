//! Folding batch normalization into the weights of the convolution or matrix product before it.
//!
//! However it is spelled, inference-mode batch normalization is a run of nodes that each scale or
//! shift every channel by a constant. The scales go into the weights, and the shifts into one bias.

use super::{
    constants::{annotations, constant_attrs},
    evaluate::{evaluate, is_spelled_out},
    numbers::{floats, from_floats},
};
use crate::{
    Result,
    graph::{Attr, AttrValue, Attrs, Body, Graph, Link, NodeId, OUTPUT_SHAPES, Output, Role},
    passes::{
        boundary::{Boundary, Spared, each_body},
        sweep::{hand_over, retire, sweep},
    },
    tensor::Tensor,
};

const LINEAR_OPS: [&str; 4] = ["Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul"];
/// How many nodes may stand behind one weight or parameter. It also bounds the recursion.
const MOST_NODES_PER_VALUE: usize = 64;

/// Returns how many convolutions and products were changed.
pub fn fold_batch_norms(graph: &mut Graph, boundary: &Boundary) -> Result<usize> {
    each_body(graph, |body| {
        let spared = Spared::new(body, boundary);
        let (mut loosened, mut removed, mut count) = (Vec::new(), Vec::new(), 0);
        for id in body.with_ops(&LINEAR_OPS) {
            if let Some(fold) = Fold::plan(body, &spared, id) {
                fold.apply(body, &mut loosened, &mut removed)?;
                count += 1;
            }
        }
        retire(body, &removed);
        sweep(body, loosened, &spared);
        Ok(count)
    })
}

/// Works out values that depend on constants alone, and notes what the nodes behind them wait for.
struct Values<'a> {
    body: &'a Body,
    spared: &'a Spared,
    controls: Vec<NodeId>,
}

impl Values<'_> {
    fn input(&mut self, id: NodeId, slot: usize) -> Option<Tensor> {
        let mut budget = MOST_NODES_PER_VALUE;
        self.of(self.body.input(id, slot)?, &mut budget).filter(is_spelled_out)
    }

    fn of(&mut self, tensor: Output, budget: &mut usize) -> Option<Tensor> {
        let (body, id) = (self.body, tensor.node);
        *budget = budget.checked_sub(1).filter(|_| !self.spared.fixes(id))?;
        self.controls.extend(body.control_inputs(id));
        if body.is_constant(id) {
            return body.constant(id).ok()?;
        }
        let inputs = body.inputs(id).map(|input| self.of(input, budget)).collect::<Option<Vec<_>>>()?;
        evaluate(body, id, &inputs)?.into_iter().nth(tensor.index()?)
    }
}

/// Where the channels are in a tensor.
#[derive(Clone, Copy)]
struct Channels {
    count: usize,
    axis: usize,
    rank: usize,
}

impl Channels {
    /// One number for each channel, if that is all that broadcasting `value` comes to.
    fn spread(self, value: &Tensor) -> Option<Vec<f64>> {
        let first_axis = self.rank.checked_sub(value.dims().len())?;
        let fits = |(&size, axis): (&i64, usize)| size == 1 || axis == self.axis && size == self.count as i64;
        let values = value.dims().iter().zip(first_axis..).all(fits).then(|| floats(value))??;
        Some(values.into_iter().cycle().take(self.count).collect())
    }

    fn vector(self, value: &Tensor) -> Option<Vec<f64>> {
        (value.dims() == [self.count as i64]).then(|| floats(value))?
    }

    /// The axis that the node's `data_format` takes for the channels.
    fn axis_of(body: &Body, id: NodeId, rank: usize) -> usize {
        let format = body.attr_or_default(id, "data_format").and_then(Attr::str);
        if format.is_some_and(|format| format.starts_with("NC")) { 1 } else { rank - 1 }
    }
}

/// What one node of the run does to each channel.
enum Step {
    Affine {
        scale: Option<Vec<f64>>,
        shift: Option<Vec<f64>>,
    },
    /// It only moves elements, so it stays.
    Move(Channels),
}

impl Step {
    /// For a node that takes the run's tensor at `slot`.
    fn of(values: &mut Values, id: NodeId, slot: usize, channels: Channels) -> Option<Self> {
        let body = values.body;
        let attr = |key: &str| body.attr_or_default(id, key);
        let is_aligned = Channels::axis_of(body, id, channels.rank) == channels.axis;
        let mut other = || channels.spread(&values.input(id, 1usize.checked_sub(slot)?)?);
        let mapped = |values: Vec<f64>, map: fn(f64) -> f64| Some(values.into_iter().map(map).collect());
        let (scale, shift) = match (body.op(id), slot) {
            ("Identity", _) => (None, None),
            ("Mul", _) => (Some(other()?), None),
            ("RealDiv", 0) => (mapped(other()?, f64::recip), None),
            ("Add" | "AddV2", _) => (None, Some(other()?)),
            ("Sub", 0) => (None, mapped(other()?, |value| -value)),
            ("BiasAdd", 0) if is_aligned => (None, Some(channels.vector(&values.input(id, 1)?)?)),
            ("FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3", 0)
                if is_aligned && !attr("is_training")?.bool()? =>
            {
                let [gamma, beta, mean, variance] = Self::parameters(values, id, channels)?;
                return Some(Self::normalizing(&gamma, &beta, &mean, &variance, attr("epsilon")?.float()?));
            }
            ("BatchNormWithGlobalNormalization", 0) if is_aligned => {
                let [mean, variance, beta, mut gamma] = Self::parameters(values, id, channels)?;
                if !attr("scale_after_normalization")?.bool()? {
                    gamma.fill(1.0);
                }
                let epsilon = attr("variance_epsilon")?.float()?;
                return Some(Self::normalizing(&gamma, &beta, &mean, &variance, epsilon));
            }
            (_, 0) => return Self::moved(values, id, channels).map(Self::Move),
            _ => return None,
        };
        Some(Self::Affine { scale, shift })
    }

    fn parameters(values: &mut Values, id: NodeId, channels: Channels) -> Option<[Vec<f64>; 4]> {
        let vectors = (1..5).map(|slot| channels.vector(&values.input(id, slot)?));
        vectors.collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    fn normalizing(gamma: &[f64], beta: &[f64], mean: &[f64], variance: &[f64], epsilon: f32) -> Self {
        let scale: Vec<_> = gamma
            .iter()
            .zip(variance)
            .map(|(gamma, variance)| gamma / (variance + f64::from(epsilon)).sqrt())
            .collect();
        let shift = (0..scale.len()).map(|channel| beta[channel] - mean[channel] * scale[channel]).collect();
        Self::Affine { scale: Some(scale), shift: Some(shift) }
    }

    /// These follow 1-D, dilated and transposed-for-the-CPU convolutions.
    fn moved(values: &mut Values, id: NodeId, channels: Channels) -> Option<Channels> {
        let Channels { count, axis, rank } = channels;
        let wrap = |index: i64| index.rem_euclid(rank as i64) as usize;
        let (axis, rank) = match values.body.op(id) {
            "Squeeze" => match *values.body.attr(id, "squeeze_dims")?.ints()? {
                [gone] if wrap(gone) != axis => (axis - usize::from(wrap(gone) < axis), rank - 1),
                _ => return None,
            },
            "Transpose" => {
                (values.input(id, 1)?.integers().ok()?.into_iter().position(|from| wrap(from) == axis)?, rank)
            }
            "BatchToSpaceND" if axis as u64 > values.input(id, 1)?.element_count() => (axis, rank),
            _ => return None,
        };
        // A BiasAdd can only find the channels in these two places.
        (rank >= 2 && (axis == 1 || axis == rank - 1)).then_some(Channels { count, axis, rank })
    }
}

/// A run of nodes and their combined effect.
#[derive(Clone, Default)]
struct Run {
    /// The nodes that scale or shift, each with the slot at which the run enters it.
    nodes: Vec<(NodeId, usize)>,
    scale: Option<Vec<f64>>,
    shift: Option<Vec<f64>>,
    is_channels_last: bool,
    controls: Vec<NodeId>,
}

impl Run {
    /// Follows `id` for as long as nothing else can see the values on the way.
    fn after(values: &mut Values, mut id: NodeId, mut channels: Channels) -> Self {
        let (body, spared, mut run) = (values.body, values.spared, Self::default());
        let uses = |id| body.uses(id).filter(|&edge| body.link(edge).is_dependency());
        let uses_first_only = |id| uses(id).all(|edge| body.link(edge).data().is_none_or(|t| t.port == 0));
        while let (Some(edge), None) = (uses(id).next(), uses(id).nth(1))
            && body.link(edge) == Link::Data(id.output(0))
            && !spared.keeps(id)
            && let user = body.user(edge)
            && body.role(user) == Role::Op
            && !spared.fixes(user)
            && uses_first_only(user)
            && let Some(step) = Step::of(values, user, body.slot(edge), channels)
        {
            id = user;
            match step {
                Step::Move(moved) => channels = moved,
                Step::Affine { scale, shift } => {
                    run.include(scale, shift);
                    run.nodes.push((id, body.slot(edge)));
                    run.is_channels_last = channels.axis == channels.rank - 1;
                    run.controls.extend(values.controls.drain(..).chain(body.control_inputs(id)));
                }
            }
            values.controls.clear();
        }
        run
    }

    fn include(&mut self, scale: Option<Vec<f64>>, shift: Option<Vec<f64>>) {
        if let Some(scale) = scale {
            let total = self.scale.get_or_insert_with(|| vec![1.0; scale.len()]);
            for values in [Some(total), self.shift.as_mut()].into_iter().flatten() {
                values.iter_mut().zip(&scale).for_each(|(value, factor)| *value *= factor);
            }
        }
        if let Some(shift) = shift {
            let total = self.shift.get_or_insert_with(|| vec![0.0; shift.len()]);
            total.iter_mut().zip(shift).for_each(|(value, term)| *value += term);
        }
    }
}

struct Fold {
    linear: NodeId,
    weights: Tensor,
    weight_controls: Vec<NodeId>,
    bias: Option<Tensor>,
    run: Run,
}

impl Fold {
    fn plan(body: &Body, spared: &Spared, linear: NodeId) -> Option<Self> {
        let mut values = Values { body, spared, controls: Vec::new() };
        let weights = values.input(linear, 1)?;
        let weight_controls = std::mem::take(&mut values.controls);
        let (dtype, dims) = (weights.dtype(), weights.dims());
        // How many channels there are, and for how many weights in a row the channel stays the same.
        let (count, stretch) = match (body.op(linear), dims) {
            ("MatMul", &[count, stretch]) if body.attr_or_default(linear, "transpose_b")?.bool()? => {
                (count, stretch)
            }
            ("DepthwiseConv2dNative", &[_, _, inputs, multiplier]) => (inputs.checked_mul(multiplier)?, 1),
            ("MatMul", &[_, count]) | ("Conv2D", &[_, _, _, count]) | ("Conv3D", &[_, _, _, _, count]) => {
                (count, 1)
            }
            _ => return None,
        };
        let (count, rank) = ((weights.element_count() > 0).then_some(count as usize)?, dims.len());
        let mut run = Run::after(
            &mut values,
            linear,
            Channels { count, axis: Channels::axis_of(body, linear, rank), rank },
        );

        let mut scaled = run.scale.as_ref().and_then(|_| floats(&weights))?;
        let rows = scaled.chunks_mut(stretch as usize).zip(run.scale.iter().flatten().cycle());
        rows.for_each(|(row, factor)| row.iter_mut().for_each(|weight| *weight *= factor));
        let rounded = |dims: &[i64], values: Vec<f64>| {
            let largest = values.iter().map(|value| value.abs()).max_by(f64::total_cmp)?;
            let fits = floats(&from_floats(dtype, &[], [largest].into_iter())?)?[0].is_finite();
            fits.then(|| from_floats(dtype, dims, values.into_iter()))?
        };
        let bias = match run.shift.take() {
            Some(shift) => Some(rounded(&[count as i64], shift)?),
            None => None,
        };
        Some(Self { linear, weights: rounded(dims, scaled)?, weight_controls, bias, run })
    }

    /// The result goes on having the name of the run's last node.
    fn apply(self, body: &mut Body, loosened: &mut Vec<NodeId>, removed: &mut Vec<NodeId>) -> Result<()> {
        let Self { linear, weights, weight_controls, bias, run } = self;
        let weights = push_constant(body, linear, "scaled_weights", weights, &weight_controls)?;
        loosened.extend(body.input(linear, 1).map(|old| old.node));
        body.relink(body.data_edges(linear)[1], Link::Data(weights));

        let (mut source, mut waiting) = (linear, Vec::new());
        for (position, &(id, slot)) in run.nodes.iter().enumerate() {
            source = body.input(id, slot).map_or(source, |input| input.node);
            loosened.extend(body.dependencies(id).map(Link::node).filter(|&input| input != source));
            body.unlink_where(id, Link::is_dependency);
            if position + 1 < run.nodes.len() || bias.is_none() {
                hand_over(body, id, source, &mut waiting);
                removed.push(id);
            }
        }
        let Some(&(last, _)) = run.nodes.last() else { return Ok(()) };
        let Some(bias) = bias else {
            run.controls.iter().for_each(|&control| body.ensure_control(source, control));
            let (old, new) = (body.name(source).to_owned(), body.name(last).to_owned());
            body.put_name(last, &old);
            body.put_name(source, &new);
            return Ok(());
        };
        let format = if run.is_channels_last { "NHWC" } else { "NCHW" };
        let mut attrs = annotations(body, last).with("T", bias.dtype())?.with("data_format", format)?;
        if let Some(shape) = attrs.get(OUTPUT_SHAPES).and_then(|shapes| shapes.shape_at(0)) {
            attrs.set(OUTPUT_SHAPES, AttrValue::list([shape]))?;
        }
        let bias = push_constant(body, last, "bias", bias, &run.controls)?;
        body.put_op(last, "BiasAdd");
        body.put_attrs(last, attrs);
        body.push_link(last, Link::Data(source.output(0)));
        body.push_link(last, Link::Data(bias));
        Ok(())
    }
}

fn push_constant(
    body: &mut Body,
    user: NodeId,
    name: &str,
    value: Tensor,
    controls: &[NodeId],
) -> Result<Output> {
    let (name, device) = (format!("{}/{name}", body.name(user)), body.device(user).to_owned());
    let name = body.unique_name(&name);
    let id = body.push_node(&name, "Const", &device, constant_attrs(Attrs::default(), value)?);
    controls.iter().for_each(|&control| body.ensure_control(id, control));
    Ok(id.output(0))
}
