//! Arithmetic, comparisons, casts and selection. An element that TensorFlow's kernel would refuse,
//! or that its result would depend on the machine for, leaves the whole op alone.

use std::cmp::Ordering;

use super::{
    numbers::{Numbers, flush, from_floats, from_integers, is_denormal, is_plain_integer},
    view::{View, broadcast, is_modest, pick},
};
use crate::tensor::{DType, Tensor};

pub fn unary(op: &str, x: &Tensor) -> Option<Tensor> {
    let (dtype, dims) = (x.dtype(), x.dims());
    let on_floats: fn(f64) -> f64 = match op {
        "Neg" => |x| -x,
        "Abs" => f64::abs,
        "Square" => |x| x * x,
        "Sqrt" => f64::sqrt,
        "Rsqrt" => |x| x.sqrt().recip(),
        "Reciprocal" => f64::recip,
        "Floor" => f64::floor,
        "Ceil" => f64::ceil,
        "LogicalNot" if dtype == DType::BOOL => |x| x,
        _ => return None,
    };
    match Numbers::of(x)? {
        Numbers::Floats(values) if matches!(op, "Neg" | "Abs") => {
            from_floats(dtype, dims, values.into_iter().map(on_floats))
        }
        Numbers::Floats(values) => {
            from_floats(dtype, dims, values.into_iter().map(|x| flush(dtype, on_floats(flush(dtype, x)))))
        }
        Numbers::Integers(values) => {
            let on_integers: fn(i64) -> i64 = match op {
                "LogicalNot" => |x| 1 - x,
                "Neg" => i64::wrapping_neg,
                "Abs" => i64::wrapping_abs,
                "Square" => |x| x.wrapping_mul(x),
                _ => return None,
            };
            from_integers(dtype, dims, values.into_iter().map(on_integers))
        }
    }
}

type Kernel<T> = fn(T, T) -> Option<T>;

fn float_kernel(op: &str) -> Option<Kernel<f64>> {
    /// Which of two zeros, or of a NaN and a number, wins varies with the instruction set.
    fn are_ordered(a: f64, b: f64) -> bool {
        a.partial_cmp(&b) == Some(a.total_cmp(&b))
    }
    Some(match op {
        "Add" | "AddV2" => |a, b| Some(a + b),
        "Sub" => |a, b| Some(a - b),
        "Mul" => |a, b| Some(a * b),
        "Div" | "RealDiv" => |a, b| Some(a / b),
        "Maximum" => |a, b| are_ordered(a, b).then(|| a.max(b)),
        "Minimum" => |a, b| are_ordered(a, b).then(|| a.min(b)),
        _ => return None,
    })
}

fn integer_kernel(op: &str) -> Option<Kernel<i64>> {
    /// Whether a quotient that is rounded towards zero is one above its floor.
    fn rounds_up(a: i64, b: i64) -> Option<bool> {
        Some(a.checked_rem(b)? != 0 && (a < 0) != (b < 0))
    }
    Some(match op {
        "Add" | "AddV2" => |a, b| Some(a.wrapping_add(b)),
        "Sub" => |a, b| Some(a.wrapping_sub(b)),
        "Mul" => |a, b| Some(a.wrapping_mul(b)),
        "Div" | "TruncateDiv" => i64::checked_div,
        "Mod" | "TruncateMod" => i64::checked_rem,
        "FloorDiv" => |a, b| Some(a.checked_div(b)? - i64::from(rounds_up(a, b)?)),
        "FloorMod" => |a, b| Some(a.checked_rem(b)? + if rounds_up(a, b)? { b } else { 0 }),
        "Maximum" | "LogicalOr" => |a, b| Some(a.max(b)),
        "Minimum" | "LogicalAnd" => |a, b| Some(a.min(b)),
        _ => return None,
    })
}

fn comparison(op: &str) -> Option<fn(Option<Ordering>) -> bool> {
    Some(match op {
        "Equal" => |order| order.is_some_and(Ordering::is_eq),
        "NotEqual" => |order| !order.is_some_and(Ordering::is_eq),
        "Less" => |order| order.is_some_and(Ordering::is_lt),
        "LessEqual" => |order| order.is_some_and(Ordering::is_le),
        "Greater" => |order| order.is_some_and(Ordering::is_gt),
        "GreaterEqual" => |order| order.is_some_and(Ordering::is_ge),
        _ => return None,
    })
}

pub fn binary(op: &str, a: &Tensor, b: &Tensor) -> Option<Tensor> {
    let (on_floats, on_integers, holds) = (float_kernel(op), integer_kernel(op), comparison(op));
    if on_floats.is_none() && on_integers.is_none() && holds.is_none() {
        return None;
    }
    let (dtype, dims) = (a.dtype(), broadcast(a.dims(), b.dims())?);
    if dtype != b.dtype() || !is_modest(if holds.is_some() { DType::BOOL } else { dtype }, &dims, [a, b]) {
        return None;
    }
    let pairs =
        View::stretched(a.dims(), &dims).positions().zip(View::stretched(b.dims(), &dims).positions());
    if let Some(holds) = holds {
        let orders = compare(a, b, pairs)?;
        return from_integers(DType::BOOL, &dims, orders.into_iter().map(|order| holds(order).into()));
    }
    // A refused element ends the values early, so that they do not fill the shape.
    match (Numbers::of(a)?, Numbers::of(b)?) {
        (Numbers::Floats(a), Numbers::Floats(b)) => {
            let is_picking = matches!(op, "Maximum" | "Minimum");
            let kernel =
                on_floats.filter(|_| !is_picking || !a.iter().chain(&b).any(|&x| is_denormal(dtype, x)))?;
            let values = pairs.map_while(|(i, j)| kernel(flush(dtype, a[i]), flush(dtype, b[j])));
            from_floats(dtype, &dims, values.map(|value| flush(dtype, value)))
        }
        (Numbers::Integers(a), Numbers::Integers(b)) => {
            let (kernel, least) = (on_integers?, -1 << (8 * dtype.item_size()? - 1));
            let divides = op.ends_with("Div") || op.ends_with("Mod");
            let fitting = pairs.take_while(|&(i, j)| !(divides && a[i] == least && b[j] == -1));
            from_integers(dtype, &dims, fitting.map_while(|(i, j)| kernel(a[i], b[j])))
        }
        _ => None,
    }
}

fn compare(
    a: &Tensor,
    b: &Tensor,
    pairs: impl Iterator<Item = (usize, usize)>,
) -> Option<Vec<Option<Ordering>>> {
    let dtype = a.dtype();
    if dtype == DType::STRING {
        let (a, b) = (a.strings().ok()?, b.strings().ok()?);
        return Some(pairs.map(|(i, j)| a[i].partial_cmp(&b[j])).collect());
    }
    match (Numbers::of(a)?, Numbers::of(b)?) {
        (Numbers::Floats(a), Numbers::Floats(b)) => {
            Some(pairs.map(|(i, j)| flush(dtype, a[i]).partial_cmp(&flush(dtype, b[j]))).collect())
        }
        (Numbers::Integers(a), Numbers::Integers(b)) => {
            Some(pairs.map(|(i, j)| a[i].partial_cmp(&b[j])).collect())
        }
        _ => None,
    }
}

pub fn cast(x: &Tensor, to: DType, truncates: bool) -> Option<Tensor> {
    let (from, dims) = (x.dtype(), x.dims());
    if from == to {
        return Some(x.clone());
    }
    if truncates || !is_modest(to, dims, [x]) {
        return None;
    }
    match Numbers::of(x)? {
        Numbers::Integers(values) if to == DType::BOOL => {
            from_integers(to, dims, values.into_iter().map(|value| (value != 0).into()))
        }
        Numbers::Integers(values) if is_plain_integer(to) => from_integers(to, dims, values.into_iter()),
        Numbers::Integers(values) => {
            // By way of `f64`, a large integer would be rounded twice.
            let round = |value: i64| if to == DType::FLOAT64 { value as f64 } else { (value as f32).into() };
            from_floats(to, dims, values.into_iter().map(round))
        }
        Numbers::Floats(values) if values.iter().any(|&x| is_denormal(from, x) || is_denormal(to, x)) => None,
        Numbers::Floats(values) if to == DType::BOOL => {
            from_integers(to, dims, values.into_iter().map(|value| (value != 0.0).into()))
        }
        Numbers::Floats(values) if is_plain_integer(to) => {
            let cast = from_integers(to, dims, values.iter().map(|&value| value as i64))?;
            let fits = |(&old, new): (&f64, i64)| old.trunc() == new as f64 && new != i64::MAX;
            values.iter().zip(cast.integers().ok()?).all(fits).then_some(cast)
        }
        Numbers::Floats(values) => from_floats(to, dims, values.into_iter()),
    }
}

/// `SelectV2` broadcasts. `Select` takes a condition of the whole shape, of its first axis or of none.
pub fn select(op: &str, condition: &Tensor, yes: &Tensor, no: &Tensor) -> Option<Tensor> {
    let mut own = condition.dims().to_vec();
    let dims = if op == "SelectV2" {
        broadcast(&own, &broadcast(yes.dims(), no.dims())?)?
    } else {
        let fits = own == yes.dims() || own.len() <= 1 && yes.dims().starts_with(&own);
        own.resize(yes.dims().len(), 1);
        (fits && yes.dims() == no.dims()).then(|| yes.dims().to_vec())?
    };
    let flags = condition.values::<bool>().ok()?;
    let positions = |own: &[i64]| View::stretched(own, &dims).positions();
    let choices = positions(&own).zip(positions(yes.dims()).zip(positions(no.dims())));
    pick(&[yes, no], dims.clone(), choices.map(|(flag, (i, j))| if flags[flag] { (0, i) } else { (1, j) }))
}
