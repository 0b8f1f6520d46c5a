//! Adding constants and ops, with the type and count attributes that their inputs imply.

use std::ops::Range;

use crate::{
    Result, bail, error,
    graph::{AttrValue, Attrs, Body, CLASS, Control, Device, Link, NodeId, Output},
    ops::{Arg, Signature},
    tensor::{DType, Tensor},
};

/// An input of a new node.
#[derive(Clone, Debug)]
pub enum Operand {
    Tensor(Output),
    /// Becomes a constant.
    Value(Tensor),
}

impl From<Output> for Operand {
    fn from(tensor: Output) -> Self {
        Self::Tensor(tensor)
    }
}

#[derive(Clone, Debug, Default)]
pub struct NewNode {
    pub op: String,
    /// Under the current name scope. By default the op's, made unique.
    pub name: Option<String>,
    pub inputs: Vec<Operand>,
    /// How many of the inputs belong to each of the op's arguments. Only needed where it has several
    /// lists whose lengths no attribute gives.
    pub group_sizes: Option<Vec<usize>>,
    pub control_inputs: Vec<Control>,
    pub attrs: Vec<(String, AttrValue)>,
    pub device: String,
}

/// The dtype that a literal input should get.
#[derive(Clone, Debug, PartialEq)]
pub enum Wanted {
    Exactly(DType),
    /// Its own, or else one of these; any will do if there are none.
    OneOf(Vec<DType>),
}

impl From<Option<DType>> for Wanted {
    fn from(dtype: Option<DType>) -> Self {
        dtype.map_or(Self::OneOf(Vec::new()), Self::Exactly)
    }
}

impl NewNode {
    pub fn new(op: &str, inputs: impl IntoIterator<Item = impl Into<Operand>>) -> Self {
        Self { op: op.to_owned(), inputs: inputs.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    fn attr(&self, key: &str) -> Option<&AttrValue> {
        self.attrs.iter().rfind(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// Which of `count` inputs belong to each argument.
    fn arg_ranges(&self, signature: &Signature, count: usize) -> Result<Vec<Range<usize>>> {
        let given = |arg: &Arg| match arg.length_attr().map(|key| self.attr(key)) {
            None => Some(1),
            Some(Some(AttrValue::Int(len))) => usize::try_from(*len).ok(),
            Some(Some(AttrValue::List(items))) => Some(items.len()),
            Some(_) => None,
        };
        let open: Vec<_> = signature.inputs.iter().filter(|arg| given(arg).is_none()).collect();
        let spare =
            count.saturating_sub(signature.inputs.iter().filter_map(given).fold(0, usize::saturating_add));
        let sizes = match &self.group_sizes {
            Some(sizes) if sizes.len() == signature.inputs.len() => sizes.clone(),
            _ if spare > 0 && open.iter().any(|arg| arg.length_attr() != open[0].length_attr()) => {
                bail!(
                    Invalid,
                    "{} has several lists of inputs; pass one entry for each, with lists as lists",
                    self.op
                )
            }
            _ => {
                signature.inputs.iter().map(|arg| given(arg).unwrap_or_else(|| spare / open.len())).collect()
            }
        };
        if sizes.iter().copied().fold(0, usize::saturating_add) != count {
            let spell = |arg: &Arg| {
                if arg.length_attr().is_some() { format!("[{}, ...]", arg.name) } else { arg.name.clone() }
            };
            let names: Vec<_> = signature.inputs.iter().map(spell).collect();
            bail!(
                Invalid,
                "{} takes the inputs ({}), which {count} input(s) do not fit",
                self.op,
                names.join(", ")
            );
        }
        Ok(sizes.into_iter().scan(0, |end, size| Some(std::mem::replace(end, *end + size)..*end)).collect())
    }

    /// The type and count attributes that were not given and that follow from the inputs' dtypes.
    fn infer(&self, signature: &Signature, dtypes: &[Option<DType>]) -> Result<Vec<(String, AttrValue)>> {
        let mut inferred: Vec<(String, AttrValue)> = Vec::new();
        for (arg, range) in signature.inputs.iter().zip(self.arg_ranges(signature, dtypes.len())?) {
            let dtypes = dtypes[range].iter().map(|dtype| dtype.map(DType::base));
            let implied = [
                (&arg.number_attr, Some(AttrValue::Int(dtypes.len() as i64))),
                (&arg.type_attr, dtypes.clone().flatten().next().map(AttrValue::Type)),
                (
                    &arg.type_list_attr,
                    arg.type_list_attr
                        .as_ref()
                        .and_then(|_| dtypes.collect::<Option<Vec<_>>>())
                        .map(AttrValue::list),
                ),
            ];
            for (key, value) in implied.into_iter().filter_map(|(key, value)| key.as_ref().zip(value)) {
                if self.attr(key).is_none() && inferred.iter().all(|(other, _)| other != key) {
                    inferred.push((key.clone(), value));
                }
            }
        }
        Ok(inferred)
    }
}

impl Body {
    /// Adds a `Const`, by default named `Const`, `Const_1`, ... under the current name scope.
    pub fn add_const(&mut self, value: Tensor, name: Option<&str>) -> Result<NodeId> {
        let attrs = Attrs::default().with("dtype", value.dtype())?.with("value", value)?;
        self.add_named(name, "Const", |body, name| Ok(body.push_node(name, "Const", "", attrs)))
    }

    fn add_named(
        &mut self,
        name: Option<&str>,
        op: &str,
        add: impl FnOnce(&mut Self, &str) -> Result<NodeId>,
    ) -> Result<NodeId> {
        self.atomically(|body| {
            let name = body.name_for(name, op)?;
            let missing = body.find_missing(&name);
            let id = add(body, &name)?;
            missing.map_or(Ok(()), |missing| body.adopt(missing, id)).map(|()| id)
        })
    }

    /// The tensor, or a new constant with the value.
    pub fn operand(&mut self, operand: Operand) -> Result<Output> {
        match operand {
            Operand::Tensor(tensor) => {
                self.check_port(tensor).and(self.check_spellable(tensor)).map(|()| tensor)
            }
            Operand::Value(value) => Ok(self.add_const(value, None)?.output(0)),
        }
    }

    /// What each input of `node` should be, given the `dtypes` of those that are known.
    pub fn wanted_dtypes(&self, node: &NewNode, dtypes: &[Option<DType>]) -> Result<Vec<Wanted>> {
        let Some(signature) = self.op_signature(&node.op) else {
            return Ok(vec![Wanted::from(None); dtypes.len()]);
        };
        let inferred = node.infer(&signature, dtypes)?;
        let mut wanted = Vec::new();
        for (arg, range) in signature.inputs.iter().zip(node.arg_ranges(&signature, dtypes.len())?) {
            let key = arg.type_attr.as_deref().or(arg.type_list_attr.as_deref()).unwrap_or_default();
            let value = node
                .attr(key)
                .or_else(|| inferred.iter().find(|(name, _)| name == key).map(|(_, value)| value));
            let allowed = signature.attr(key).map(|attr| attr.allowed_types.clone()).unwrap_or_default();
            wanted.extend((0..range.len()).map(|index| {
                let item = value.and_then(|value| {
                    value.items().get(if arg.type_list_attr.is_some() { index } else { 0 })
                });
                match (arg.dtype, item) {
                    (Some(dtype), _) | (None, Some(&AttrValue::Type(dtype))) => Wanted::Exactly(dtype),
                    _ => Wanted::OneOf(allowed.clone()),
                }
            }));
        }
        Ok(wanted)
    }

    /// Adds a node. An op without a signature is taken as it is given.
    pub fn add(&mut self, mut node: NewNode) -> Result<NodeId> {
        Device::parse(&node.device)?;
        if node.op.is_empty() {
            bail!(Invalid, "a node needs an op");
        }
        self.atomically(|body| {
            let inputs = std::mem::take(&mut node.inputs).into_iter().map(|operand| body.operand(operand));
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            let (name, op) = (node.name.take(), node.op.clone());
            body.add_named(name.as_deref(), &op, |body, name| {
                let id = body.push_node(name, &node.op, &node.device, Attrs::default());
                body.fill_attrs(id, &mut node, &inputs)?;
                body.fill_edges(id, &node, inputs)?;
                // TensorFlow may fold or merge the calls of a function that is not marked so.
                if body.signature(id).is_some_and(|signature| signature.is_stateful) {
                    body.put_statefulness(true);
                }
                Ok(id)
            })
        })
    }

    fn fill_attrs(&mut self, id: NodeId, node: &mut NewNode, inputs: &[Output]) -> Result<()> {
        let signature = self.op_signature(&node.op);
        if let Some(signature) = &signature {
            let dtypes: Vec<_> = inputs.iter().map(|&input| self.dtype(input)).collect();
            node.attrs.extend(node.infer(signature, &dtypes)?);
            node.attrs.extend(self.implied_outputs(node));
            // A default such as float32 would be a blind guess at the type of an unknown op's output.
            let is_open = |arg: &&Arg| arg.type_attr.as_ref().is_some_and(|key| node.attr(key).is_none());
            let mut args = signature.inputs.iter().zip(node.arg_ranges(signature, inputs.len())?);
            if let Some((arg, range)) = args.find(|(arg, range)| !range.is_empty() && is_open(arg)) {
                let (input, key) =
                    (self.tensor_name(inputs[range.start]), arg.type_attr.as_deref().unwrap_or_default());
                bail!(
                    Invalid,
                    "the dtype of '{input}' is unknown; pass the attribute '{key}' of {}",
                    self.describe(id)
                );
            }
        }
        node.attrs.sort_by(|a, b| a.0.cmp(&b.0));
        let mut attrs = Attrs::default();
        for (key, value) in node.attrs.iter().filter(|(key, _)| key != CLASS) {
            signature.iter().try_for_each(|signature| self.check_attr(id, signature, key, value))?;
            attrs.set(key, value.clone())?;
        }
        self.put_attrs(id, attrs);
        if let Some(value) =
            self.constant(id)?.filter(|value| Some(value.dtype()) != self.dtype(id.output(0)))
        {
            bail!(Invalid, "the value of {} is {}, which is not its dtype", self.describe(id), value.dtype());
        }
        Ok(())
    }

    /// An output type that another attribute already tells.
    fn implied_outputs(&self, node: &NewNode) -> Option<(String, AttrValue)> {
        let callee = |key| match node.attr(key)?.items().first()? {
            AttrValue::Func(function) => self.op_signature(&function.name),
            _ => None,
        };
        let returned = |key| {
            let dtypes: Option<Vec<_>> = callee(key)?.outputs.iter().map(|arg| arg.dtype).collect();
            dtypes.map(AttrValue::list)
        };
        let (key, value) = match (&*node.op, node.attr("value")) {
            ("Const" | "HostConst", Some(AttrValue::Tensor(value))) => ("dtype", value.dtype().into()),
            ("PartitionedCall" | "StatefulPartitionedCall", _) => ("Tout", returned("f")?),
            ("If" | "StatelessIf", _) => ("Tout", returned("then_branch")?),
            ("Case" | "StatelessCase", _) => ("Tout", returned("branches")?),
            _ => return None,
        };
        node.attr(key).is_none().then(|| (key.to_owned(), value))
    }

    fn fill_edges(&mut self, id: NodeId, node: &NewNode, inputs: Vec<Output>) -> Result<()> {
        let mut links: Vec<_> = inputs.into_iter().map(Link::Data).collect();
        for &control in &node.control_inputs {
            links.push(Link::Control(self.control_source(control, id)?));
        }
        self.gather(id, &mut links)?;
        for link in links {
            match link {
                Link::Control(source) => self.ensure_control(id, source),
                data => drop(self.push_link(id, data)),
            }
        }
        if let Some(class) = node.attr(CLASS) {
            self.set_attr(id, CLASS, class.clone())?;
        }
        let mut problems = Vec::new();
        self.type_problems(id, &mut problems);
        self.call_problems(id, &mut problems);
        problems.first().map_or(Ok(()), |problem| Err(error!(Invalid, "{problem}")))
    }
}
