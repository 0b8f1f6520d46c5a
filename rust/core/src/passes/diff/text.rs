//! Values as a report shows them: on one line, and of bounded length.

use crate::{
    graph::{AttrValue, Body, Link, NodeId},
    ops::Arg,
    tensor::{DType, Tensor},
};

const MOST_ITEMS: usize = 16;
const MOST_BYTES: usize = 200;

pub fn link(body: &Body, link: Link) -> String {
    link.data().map_or_else(|| body.name(link.node()).to_owned(), |tensor| body.tensor_name(tensor))
}

/// A function's arguments and outputs, under the names that `name` gives them.
pub fn interface<'n>(body: &Body, name: impl Fn(NodeId) -> &'n str) -> String {
    let signature = body.function_name().and_then(|name| body.catalog().function(name));
    let (Some(interface), Some(signature)) = (body.interface(), signature) else { return String::new() };
    let list = |ids: &[NodeId], args: &[Arg]| {
        let entries = ids.iter().zip(args).map(|(&id, arg)| format!("{}: {}", name(id), arg_type(arg)));
        entries.collect::<Vec<_>>().join(", ")
    };
    let mut attrs: Vec<_> =
        signature.attrs.iter().map(|attr| format!("{}: {}", attr.name, attr.kind)).collect();
    attrs.sort_unstable();
    format!(
        "{}({}) -> ({}){}",
        if attrs.is_empty() { String::new() } else { format!("[{}]", attrs.join(", ")) },
        list(&interface.arguments, &signature.inputs),
        list(&interface.returns, &signature.outputs),
        if signature.is_stateful { " stateful" } else { "" }
    )
}

fn arg_type(arg: &Arg) -> String {
    let parts =
        [&arg.number_attr, &arg.dtype.map(|dtype| dtype.to_string()), &arg.type_attr, &arg.type_list_attr];
    parts.into_iter().flatten().cloned().collect::<Vec<_>>().join(" * ")
}

pub fn value(attr: &AttrValue) -> String {
    match attr {
        AttrValue::Bytes(bytes) => quoted(bytes),
        AttrValue::Int(number) => number.to_string(),
        AttrValue::Float(number) => format!("{number:?}"),
        AttrValue::Bool(truth) => truth.to_string(),
        AttrValue::Type(dtype) => dtype.to_string(),
        AttrValue::Shape(shape) => shape.to_string(),
        AttrValue::Tensor(value) => tensor(value),
        AttrValue::Placeholder(name) => format!("${name}"),
        AttrValue::List(items) => listed(items.iter().map(value)),
        AttrValue::Func(function) if function.attrs.is_empty() => function.name.clone(),
        AttrValue::Func(function) => {
            let attrs = function.attrs.iter().map(|(key, attr)| format!("{key}={}", value(attr)));
            format!("{}{}", function.name, listed(attrs))
        }
    }
}

/// The dtype and shape, and the elements of a small tensor of a common type.
pub fn tensor(tensor: &Tensor) -> String {
    const MOST_ELEMENTS: u64 = 6;
    fn spell<T: std::fmt::Debug>(values: Vec<T>) -> Vec<String> {
        values.iter().map(|value| format!("{value:?}")).collect()
    }
    let elements = (tensor.element_count() <= MOST_ELEMENTS).then(|| match tensor.dtype() {
        DType::FLOAT32 => tensor.values::<f32>().map(spell),
        DType::FLOAT64 => tensor.values::<f64>().map(spell),
        DType::BOOL => tensor.values::<bool>().map(spell),
        DType::STRING => tensor.strings().map(|items| items.iter().map(|item| quoted(item)).collect()),
        _ => tensor.integers().map(spell),
    });
    match elements {
        Some(Ok(elements)) if tensor.dims().is_empty() => format!("{} {}", tensor.dtype(), elements.concat()),
        Some(Ok(elements)) => {
            format!("{}{} {}", tensor.dtype(), tensor.shape(), listed(elements.into_iter()))
        }
        _ => format!("{}{}", tensor.dtype(), tensor.shape()),
    }
}

fn quoted(bytes: &[u8]) -> String {
    let shown = &bytes[..bytes.len().min(MOST_BYTES)];
    let rest = if shown.len() < bytes.len() { format!("... ({} bytes)", bytes.len()) } else { String::new() };
    match str::from_utf8(shown) {
        Ok(text) => format!("{text:?}{rest}"),
        Err(_) => format!("\"{}\"{rest}", shown.escape_ascii()),
    }
}

fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    let rest = (items.len() > MOST_ITEMS).then(|| format!("... ({} items)", items.len()));
    format!("[{}]", items.take(MOST_ITEMS).chain(rest).collect::<Vec<_>>().join(", "))
}
