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
const EDGE: usize = 3;

/// The indices shown on an axis, with `None` for the ellipsis.
fn shown(len: usize, summarise: bool) -> Vec<Option<usize>> {
    if summarise && len > 2 * EDGE {
        (0..EDGE).map(Some).chain([None]).chain((len - EDGE..len).map(Some)).collect()
    } else {
        (0..len).map(Some).collect()
    }
}

/// Each shown element in row-major order, printed in the shortest form that reads back.
fn shown_elements(view: DynView<'_>, axes: &[Vec<Option<usize>>]) -> Option<Vec<String>> {
    let mut views = vec![view];
    for indices in axes {
        let mut parts = Vec::new();
        for view in &views {
            for &index in indices.iter().flatten() {
                parts.push(view.clone().select(0, index).ok()?);
            }
        }
        views = parts;
    }
    let print = |view: &DynView| {
        let element: &dyn fmt::Display =
            with_element_type!(view.element_type(), T => view.elements::<T>().ok()?.first()?);
        Some(element.to_string())
    };
    views.iter().map(print).collect()
}

struct Printer<'a> {
    axes: &'a [Vec<Option<usize>>],
    words: std::vec::IntoIter<String>,
}

impl Printer<'_> {
    fn block(&mut self, f: &mut fmt::Formatter<'_>, axis: usize) -> fmt::Result {
        let inner_axes = self.axes.len() - axis - 1;
        f.write_char('[')?;
        if inner_axes == 0 {
            self.row(f)?;
        } else {
            for (place, index) in self.axes[axis].iter().enumerate() {
                if place > 0 {
                    write!(f, "{}{}", "\n".repeat(inner_axes), " ".repeat(axis + 1))?;
                }
                match index {
                    Some(_) => self.block(f, axis + 1)?,
                    None => f.write_str("...")?,
                }
            }
        }
        f.write_char(']')
    }

    fn row(&mut self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rank = self.axes.len();
        let mut line = String::new();
        for index in &self.axes[rank - 1] {
            let word = index.and_then(|_| self.words.next()).unwrap_or_else(|| "...".into());
            if !line.is_empty() {
                line.push(' ');
                // Each axis takes one column for its opening bracket and one for its closing.
                if line.len() + word.len() + 2 * rank > LINE_WIDTH {
                    write!(f, "{}\n{}", line.trim_end(), " ".repeat(rank))?;
                    line.clear();
                }
            }
            line.push_str(&word);
        }
        f.write_str(&line)
    }
}

impl fmt::Display for AnyView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, element_type) = (self.layout().len(), self.element_type());
        if len == 0 {
            return f.write_str("[]");
        }
        let axes: Vec<_> = self.shape().iter().map(|&n| shown(n, len > SUMMARY_ABOVE)).collect();
        let plain = shown_elements(self.clone().into(), &axes).ok_or(fmt::Error)?;
        if axes.is_empty() {
            return f.write_str(&numbers::lone(&plain[0], element_type, f.precision()));
        }
        let precision = f.precision().unwrap_or(DEFAULT_PRECISION);
        let words = numbers::aligned(plain, element_type, precision).into_iter();
        Printer { axes: &axes, words }.block(f, 0)
    }
}

impl fmt::Display for AnyTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

/// Prints as NumPy's `print` does. A precision, as in `{:.3}`, is NumPy's `precision` option.
///
/// ```
/// let tensor = bandwise_tensor::Tensor::from([[1.0, 2.5], [-30.0, 0.125]]);
/// assert_eq!(tensor.to_string(), "[[  1.      2.5  ]\n [-30.      0.125]]");
/// ```
impl<T: Element> fmt::Display for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        AnyView::from(self).fmt(f)
    }
}

impl<T: Element> fmt::Debug for Tensor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(self.into(), f)
    }
}

impl fmt::Debug for AnyTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(self.view(), f)
    }
}

fn describe(view: AnyView<'_>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (of, shape, strides) = (view.element_type(), view.shape(), view.layout().strides());
    writeln!(f, "Tensor<{of}> of shape {shape:?}, strides {strides:?}:")?;
    fmt::Display::fmt(&view, f)
}
