//! Prints tensors as NumPy's `str` does.

mod numbers;

use std::fmt::{self, Write};

use bandwise_storage::{Element, with_element_type};
use bandwise_view::DynView;

use crate::{AnyTensor, AnyView, Tensor};

const LINE_WIDTH: usize = 75;
const DEFAULT_PRECISION: usize = 8;
/// A tensor with more elements than this shows only the edges of each long axis.
const SUMMARY_ABOVE: usize = 1000;
/// The number of indices that such a summary shows at each end of an axis.
const EDGE_LEN: usize = 3;
const ELLIPSIS: &str = "...";

/// What is printed at one place along an axis.
#[derive(Clone, Copy)]
enum Entry {
    Index(usize),
    Ellipsis,
}

/// The entries that are printed for an axis of `len`.
fn entries(len: usize, is_summary: bool) -> Vec<Entry> {
    if !is_summary || len <= 2 * EDGE_LEN {
        return (0..len).map(Entry::Index).collect();
    }
    let start = (0..EDGE_LEN).map(Entry::Index);
    let end = (len - EDGE_LEN..len).map(Entry::Index);
    start.chain([Entry::Ellipsis]).chain(end).collect()
}

/// Appends Rust's text for each element that `axes` show, in row-major order.
fn collect_texts(view: DynView<'_>, axes: &[Vec<Entry>], texts: &mut Vec<String>) -> fmt::Result {
    let Some((first_axis, inner_axes)) = axes.split_first() else {
        texts.push(scalar_text(&view).ok_or(fmt::Error)?);
        return Ok(());
    };
    for &entry in first_axis {
        if let Entry::Index(index) = entry {
            let inner = view.clone().select(0, index).map_err(|_| fmt::Error)?;
            collect_texts(inner, inner_axes, texts)?;
        }
    }
    Ok(())
}

/// Rust's text for the one element of a view, which is the shortest text that parses to the same
/// value.
fn scalar_text(view: &DynView<'_>) -> Option<String> {
    let element: &dyn fmt::Display =
        with_element_type!(view.element_type(), T => view.elements::<T>().ok()?.first()?);
    Some(element.to_string())
}

/// Lays out the printed elements of a tensor in nested brackets.
struct Printer<'a> {
    /// The entries of each axis.
    axes: &'a [Vec<Entry>],
    /// The elements that are still to be written, in row-major order.
    words: std::vec::IntoIter<String>,
}

impl Printer<'_> {
    /// Writes the next block that spans `axis` and all later axes, with its brackets.
    fn write_block(&mut self, formatter: &mut fmt::Formatter<'_>, axis: usize) -> fmt::Result {
        formatter.write_char('[')?;
        if axis + 1 == self.axes.len() {
            self.write_row(formatter)?;
        } else {
            self.write_inner_blocks(formatter, axis)?;
        }
        formatter.write_char(']')
    }

    /// Writes the blocks along `axis`. The more axes they have, the more lines lie between them.
    fn write_inner_blocks(
        &mut self,
        formatter: &mut fmt::Formatter<'_>,
        axis: usize,
    ) -> fmt::Result {
        let line_breaks = "\n".repeat(self.axes.len() - axis - 1);
        let indent = " ".repeat(axis + 1);
        for (position, entry) in self.axes[axis].iter().enumerate() {
            if position > 0 {
                write!(formatter, "{line_breaks}{indent}")?;
            }
            match entry {
                Entry::Index(_) => self.write_block(formatter, axis + 1)?,
                Entry::Ellipsis => formatter.write_str(ELLIPSIS)?,
            }
        }
        Ok(())
    }

    /// Writes the elements along the last axis, on as many lines as they need.
    fn write_row(&mut self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rank = self.axes.len();
        let mut line = String::new();
        for entry in &self.axes[rank - 1] {
            let word = match entry {
                Entry::Index(_) => self.words.next().ok_or(fmt::Error)?,
                Entry::Ellipsis => ELLIPSIS.into(),
            };
            if !line.is_empty() {
                line.push(' ');
                // Each axis takes one column for its opening bracket and one for its closing.
                if line.len() + word.len() + 2 * rank > LINE_WIDTH {
                    write!(formatter, "{}\n{}", line.trim_end(), " ".repeat(rank))?;
                    line.clear();
                }
            }
            line.push_str(&word);
        }
        formatter.write_str(&line)
    }
}

impl fmt::Display for AnyView<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.layout().is_empty() {
            return formatter.write_str("[]");
        }
        let is_summary = self.layout().len() > SUMMARY_ABOVE;
        let axes: Vec<_> = self.shape().iter().map(|&len| entries(len, is_summary)).collect();
        let mut texts = Vec::new();
        collect_texts(self.clone().into(), &axes, &mut texts)?;

        let element_type = self.element_type();
        let precision = formatter.precision();
        if axes.is_empty() {
            return formatter.write_str(&numbers::scalar_word(&texts[0], element_type, precision));
        }
        let precision = precision.unwrap_or(DEFAULT_PRECISION);
        let words = numbers::aligned_words(&texts, element_type, precision);
        Printer { axes: &axes, words: words.into_iter() }.write_block(formatter, 0)
    }
}

impl fmt::Display for AnyTensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(formatter)
    }
}

/// Prints as NumPy's `print` does. A precision, as in `{:.3}`, is NumPy's `precision` option.
///
/// ```
/// let tensor = bandwise_tensor::Tensor::from([[1.0, 2.5], [-30.0, 0.125]]);
/// assert_eq!(tensor.to_string(), "[[  1.      2.5  ]\n [-30.      0.125]]");
/// ```
impl<T: Element> fmt::Display for Tensor<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        AnyView::from(self).fmt(formatter)
    }
}

impl<T: Element> fmt::Debug for Tensor<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_debug(self.into(), formatter)
    }
}

impl fmt::Debug for AnyTensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_debug(self.view(), formatter)
    }
}

/// Writes the type, the shape and the strides, and then the elements.
fn write_debug(view: AnyView<'_>, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
    let element_type = view.element_type();
    let shape = view.shape();
    let strides = view.layout().strides();
    writeln!(formatter, "Tensor<{element_type}> of shape {shape:?}, strides {strides:?}:")?;
    fmt::Display::fmt(&view, formatter)
}
