//! What `bandwise run` prints of outputs that go to no file.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bandwise::prelude::*;
use bandwise::{AnyTensor, ElementType, Outputs};

use crate::Result;
use crate::table::printable;

const MAX_LABELS_BYTES: u64 = 16 << 20;
/// The most rows of one output that `--top` prints.
const MAX_ROWS: usize = 64;

pub(crate) fn read_labels(path: &Path) -> Result<Vec<String>> {
    let read = || -> Result<_> {
        let mut file = File::open(path)?.take(MAX_LABELS_BYTES);
        let text = io::read_to_string(&mut file)?;
        let lines = text.trim_start_matches('\u{feff}').trim_end().lines();
        if file.limit() == 0 {
            Err("it is not under 16 MiB".into())
        } else {
            Ok(lines.map(|line| printable(line.trim())).collect())
        }
    };
    read().map_err(|cause| format!("{}: {cause}", path.display()).into())
}

fn heading(name: &str, tensor: &AnyTensor) -> String {
    format!("{}: {} {:?}", printable(name), tensor.element_type(), tensor.shape())
}

fn numbers(tensor: &AnyTensor) -> Result<Tensor> {
    Ok(tensor.cast(ElementType::F32)?.into_typed()?)
}

/// A line for each output, with its least, mean and largest number.
pub(crate) fn ranges(outputs: &Outputs) -> Result<String> {
    let mut text = String::new();
    for (name, tensor) in outputs.iter() {
        let all = numbers(tensor)?;
        text += &heading(name, tensor);
        if !all.is_empty() {
            let [min, mean, max] =
                [all.min(..)?.item()?, all.mean(..)?.item()?, all.max(..)?.item()?];
            write!(text, ", min {min}, mean {mean}, max {max}")?;
        }
        text.push('\n');
    }
    Ok(text)
}

/// The best classes of each row. They lie along the last axis that is longer than 1.
pub(crate) fn top(outputs: &Outputs, count: usize, labels: Option<&[String]>) -> Result<String> {
    let mut text = String::new();
    for (name, tensor) in outputs.iter() {
        writeln!(text, "{}", heading(name, tensor))?;
        let classes = tensor.shape().iter().copied().rfind(|&len| len > 1).unwrap_or(1);
        if let Some(names) = labels.map(<[_]>::len).filter(|&names| names != classes) {
            return Err(format!(
                "--labels has {names} names, but output {name:?} has {classes} classes"
            )
            .into());
        }
        let (rows, count) = (tensor.len() / classes, count.min(classes));
        let (scores, best) = numbers(tensor)?.reshape(&[rows, classes])?.topk(count, 1)?;
        for (row, place) in
            (0..rows.min(MAX_ROWS)).flat_map(|row| (0..count).map(move |at| (row, at)))
        {
            let class = best[[row, place]] as usize;
            let line = format!(
                "{row:4} {class:6} {:12.4}  {}",
                scores[[row, place]],
                labels.map_or("", |names| &names[class])
            );
            writeln!(text, "{}", line.trim_end())?;
        }
        if rows > MAX_ROWS {
            writeln!(text, "and {} more rows", rows - MAX_ROWS)?;
        }
    }
    Ok(text)
}
