//! Writing into a slice of a tensor.

use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{Slice, View, ViewMut};

use crate::error::{Error, Result};

/// NumPy's `target[slices] = source`. The slices apply to the first axes, and `source` is
/// broadcast to what they select.
///
/// ```
/// use bandwise_simd::Isa;
/// use bandwise_view::{Slice, View, ViewMut};
///
/// let mut data = [0; 5];
/// let target = ViewMut::from_slice(&mut data, &[5])?;
/// bandwise_band::set_slice(Isa::best(), target, &[Slice::from(1..).step(2)], View::scalar(&7))?;
/// assert_eq!(data, [0, 7, 0, 7, 0]);
/// # Ok::<(), bandwise_band::Error>(())
/// ```
///
/// # Errors
/// If there are more slices than axes, a step is zero, or `source` does not broadcast.
pub fn set_slice<T: Element>(
    isa: Isa,
    target: ViewMut<'_, T>,
    slices: &[Slice],
    source: View<'_, T>,
) -> Result<()> {
    let refuse = |cause: bandwise_view::Error| Error::invalid("set_slice", cause);
    let mut part = target;
    for (axis, &slice) in slices.iter().enumerate() {
        part = part.slice(axis, slice).map_err(refuse)?;
    }
    let source = source.stretch(part.shape()).map_err(refuse)?;
    Ok(bandwise_ops::copy(isa, source, part)?)
}
