//! Reading a vocabulary file as `InitializeTableFromTextFile` does.

use std::str::FromStr;

use bytes::Bytes;

use crate::{
    Result, bail, error,
    graph::{Attr, Body, NodeId},
    tensor::{DType, Element, Tensor},
};

const LINE_NUMBER: i64 = -1;

pub struct Layout {
    /// For the keys and the values: a column, [`LINE_NUMBER`], or -2 for the whole line.
    columns: [i64; 2],
    size: Option<usize>,
    delimiter: u8,
    offset: i64,
}

impl Layout {
    pub fn of(body: &Body, id: NodeId) -> Self {
        let int = |key| body.attr_or_default(id, key).and_then(Attr::int);
        let delimiter = body.attr_or_default(id, "delimiter").and_then(Attr::bytes).and_then(<[u8]>::first);
        Self {
            columns: ["key_index", "value_index"].map(|key| int(key).unwrap_or(LINE_NUMBER)),
            size: int("vocab_size").and_then(|size| size.try_into().ok()),
            delimiter: delimiter.copied().unwrap_or(b'\t'),
            offset: int("offset").unwrap_or(0),
        }
    }

    /// The keys and the values.
    pub fn read(&self, contents: &Bytes, dtypes: [DType; 2]) -> Result<[Tensor; 2]> {
        // TensorFlow drops every carriage return, wherever it stands.
        let text: Bytes = contents.iter().copied().filter(|&byte| byte != b'\r').collect();
        let all = text.strip_suffix(b"\n").unwrap_or(&text).split(|&byte| byte == b'\n');
        let lines: Vec<_> = all.take(self.size.unwrap_or(usize::MAX)).collect();
        if let Some(index) = lines.iter().position(|line| line.is_empty()) {
            bail!(Format, "line {} is empty, which TensorFlow refuses in a vocabulary", index + 1);
        }
        if let Some(size) = self.size.filter(|&size| size != lines.len()) {
            bail!(Format, "it has {} lines, but the table expects {size}", lines.len());
        }
        let [keys, values] = [0, 1].map(|side| self.column(&text, &lines, self.columns[side], dtypes[side]));
        Ok([keys?, values?])
    }

    fn column(&self, text: &Bytes, lines: &[&[u8]], column: i64, dtype: DType) -> Result<Tensor> {
        let dims = vec![lines.len() as i64];
        if column == LINE_NUMBER {
            return Ok(Tensor::from_values(
                dims,
                &Vec::from_iter((0..lines.len() as i64).map(|n| n.wrapping_add(self.offset))),
            ));
        }
        let fields = lines.iter().zip(1..).map(|(&line, number)| match usize::try_from(column) {
            Ok(column) => line
                .split(|&byte| byte == self.delimiter)
                .nth(column)
                .ok_or_else(|| error!(Format, "line {number} has no column {column}")),
            Err(_) => Ok(line),
        });
        let fields = fields.collect::<Result<Vec<_>>>()?;
        match dtype {
            DType::STRING => {
                Tensor::from_strings(dims, fields.iter().map(|field| text.slice_ref(field)).collect())
            }
            // Of the columns, TensorFlow adds the offset to those of this dtype alone.
            DType::INT32 => numbers(&fields, |value: i32| value.wrapping_add(self.offset as i32)),
            DType::INT64 => numbers::<i64>(&fields, |value| value),
            DType::FLOAT32 => numbers::<f32>(&fields, |value| value),
            DType::FLOAT64 => numbers::<f64>(&fields, |value| value),
            _ => bail!(Invalid, "a table cannot read {dtype} from a text file"),
        }
    }
}

fn numbers<T: Element + FromStr>(fields: &[&[u8]], adjust: impl Fn(T) -> T) -> Result<Tensor> {
    let parse = |(field, number): (&&[u8], usize)| {
        let value = str::from_utf8(field.trim_ascii()).ok().and_then(|text| text.parse().ok());
        value.map(&adjust).ok_or_else(|| {
            error!(Format, "line {number}: '{}' is not a valid {}", field.escape_ascii(), T::DTYPE)
        })
    };
    let values = fields.iter().zip(1..).map(parse).collect::<Result<Vec<_>>>()?;
    Ok(Tensor::from_values(vec![values.len() as i64], &values))
}
