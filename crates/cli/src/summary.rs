//! What `bandwise run` prints of outputs that go to no file.

use std::fmt::Write;
use std::path::Path;

use bandwise::prelude::*;
use bandwise::{AnyTensor, ElementType, Outputs};

use crate::error::in_file;
use crate::table::printable;
use crate::{Result, text_file};

const LABELS_LIMIT_MIB: u64 = 16;
/// The most rows of one output that `--top` prints.
const MAX_ROWS: usize = 64;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// The names of classes, from a text file with one on each line.
pub(crate) fn read_labels(path: &Path) -> Result<Vec<String>> {
    let text = text_file::read(path, LABELS_LIMIT_MIB).map_err(|cause| in_file(path, cause))?;
    let lines = text.trim_start_matches(BYTE_ORDER_MARK).trim_end().lines();
    Ok(lines.map(|line| printable(line.trim())).collect())
}

fn heading(name: &str, tensor: &AnyTensor) -> String {
    format!("{}: {} {:?}", printable(name), tensor.element_type(), tensor.shape())
}

fn to_floats(tensor: &AnyTensor) -> Result<Tensor> {
    Ok(tensor.cast(ElementType::F32)?.into_typed()?)
}

/// A line for each output, with its least, mean and largest number.
pub(crate) fn ranges(outputs: &Outputs) -> Result<String> {
    let mut text = String::new();
    for (name, tensor) in outputs.iter() {
        text += &heading(name, tensor);
        let floats = to_floats(tensor)?;
        if !floats.is_empty() {
            let min = floats.min(..)?.item()?;
            let mean = floats.mean(..)?.item()?;
            let max = floats.max(..)?.item()?;
            write!(text, ", min {min}, mean {mean}, max {max}")?;
        }
        text.push('\n');
    }
    Ok(text)
}

/// The `count` best classes of each row of each output. The classes lie along the last axis that is
/// longer than 1.
pub(crate) fn top(outputs: &Outputs, count: usize, labels: Option<&[String]>) -> Result<String> {
    let mut text = String::new();
    for (name, tensor) in outputs.iter() {
        writeln!(text, "{}", heading(name, tensor))?;
        let classes = tensor.shape().iter().copied().rfind(|&len| len > 1).unwrap_or(1);
        if let Some(labels) = labels
            && labels.len() != classes
        {
            let names = labels.len();
            let cause =
                format!("--labels has {names} names, but output {name:?} has {classes} classes");
            return Err(cause.into());
        }

        let rows = tensor.len() / classes;
        let count = count.min(classes);
        let class_axis = 1;
        let (scores, best) =
            to_floats(tensor)?.reshape(&[rows, classes])?.topk(count, class_axis)?;
        for row in 0..rows.min(MAX_ROWS) {
            for rank in 0..count {
                let class = best[[row, rank]] as usize;
                let score = scores[[row, rank]];
                let label = labels.map_or("", |labels| &labels[class]);
                let line = format!("{row:4} {class:6} {score:12.4}  {label}");
                writeln!(text, "{}", line.trim_end())?;
            }
        }
        if rows > MAX_ROWS {
            writeln!(text, "and {} more rows", rows - MAX_ROWS)?;
        }
    }
    Ok(text)
}
