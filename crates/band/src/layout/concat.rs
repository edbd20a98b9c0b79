//! Joining tensors along an axis.

use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{Shape, View, ViewMut, element_count};

use crate::error::{Error, Result, require};

const NAME: &str = "concat";

/// The shape of tensors of these shapes, joined along `axis`.
///
/// # Errors
/// If there is no shape or no such axis, the shapes differ on another axis, or the result is too
/// large to address.
pub fn concat_shape<'a>(
    shapes: impl IntoIterator<Item = &'a [usize]>,
    axis: usize,
) -> Result<Shape> {
    let mut shapes = shapes.into_iter();
    let first = shapes.next().ok_or_else(|| Error::invalid(NAME, "there is no input"))?;
    require!(axis < first.len(), NAME, "shape {first:?} has no axis {axis}");
    let mut joined = Shape::from(first);
    for shape in shapes {
        let agrees = agree_off_axis(first, shape, axis);
        require!(agrees, NAME, "shapes {first:?} and {shape:?} may differ only on axis {axis}");
        joined[axis] = joined[axis].saturating_add(shape[axis]);
    }
    element_count(&joined)?;
    Ok(joined)
}

/// Joins `inputs` along `axis`, and writes the part of the result that begins at `start` on that
/// axis into `output`.
///
/// For a region of the other axes, narrow the inputs as the output is narrowed.
///
/// ```
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let parts = [View::from_slice(&[1, 2], &[2, 1])?, View::from_slice(&[3, 4, 5, 6], &[2, 2])?];
/// let mut joined = [0; 6];
/// bandwise_band::concat(Isa::best(), &parts, 1, ViewMut::from_slice(&mut joined, &[2, 3])?, 0)?;
/// assert_eq!(joined, [1, 3, 4, 2, 5, 6]);
/// # Ok::<(), bandwise_band::Error>(())
/// ```
///
/// # Errors
/// As for [`concat_shape`], or if `output` is not such a part of the result.
pub fn concat<T: Element>(
    isa: Isa,
    inputs: &[View<'_, T>],
    axis: usize,
    mut output: ViewMut<'_, T>,
    start: usize,
) -> Result<()> {
    let joined = concat_shape(inputs.iter().map(View::shape), axis)?;
    let part = output.shape();
    let fits =
        agree_off_axis(&joined, part, axis) && start.saturating_add(part[axis]) <= joined[axis];
    require!(fits, NAME, "output {part:?} from {start} on axis {axis} is not part of {joined:?}");

    let end = start + part[axis];
    let mut input_start = 0;
    for input in inputs {
        let input_end = input_start + input.shape()[axis];
        // The indices of the result that both this input and the output hold.
        let common = input_start.max(start)..input_end.min(end);
        if !common.is_empty() {
            let in_input = common.start - input_start..common.end - input_start;
            let in_output = common.start - start..common.end - start;
            let source = input.clone().narrow(axis, in_input)?;
            let target = output.reborrow().narrow(axis, in_output)?;
            bandwise_ops::copy(isa, source, target)?;
        }
        input_start = input_end;
    }
    Ok(())
}

/// Whether two shapes have the same rank, and the same length on every axis but `axis`.
fn agree_off_axis(left: &[usize], right: &[usize], axis: usize) -> bool {
    left.len() == right.len()
        && (0..left.len()).all(|other| other == axis || left[other] == right[other])
}
