//! Moving the channel axis between second place and last.

use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{Shape, View, ViewMut};

use crate::axes::{CHANNELS, IMAGES};
use crate::error::{Result, require};

/// Copies `[n, c, …]` into `[n, …, c]`, such as NCHW into NHWC. For a region, narrow both views.
///
/// ```
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let planes = View::from_slice(&[1, 2, 10, 20], &[1, 2, 1, 2])?;
/// let mut pixels = [0; 4];
/// let output = ViewMut::from_slice(&mut pixels, &[1, 1, 2, 2])?;
/// bandwise_band::to_channels_last(Isa::best(), planes, output)?;
/// assert_eq!(pixels, [1, 10, 2, 20]);
/// # Ok::<(), bandwise_band::Error>(())
/// ```
///
/// # Errors
/// If the rank is below 2, or the shapes do not match in that way.
pub fn to_channels_last<T: Element>(
    isa: Isa,
    input: View<'_, T>,
    output: ViewMut<'_, T>,
) -> Result<()> {
    let order = channels_last_order("to_channels_last", input.shape(), output.shape())?;
    Ok(bandwise_ops::copy(isa, input.permute(&order)?, output)?)
}

/// Copies `[n, …, c]` into `[n, c, …]`, such as NHWC into NCHW. For a region, narrow both views.
///
/// # Errors
/// If the rank is below 2, or the shapes do not match in that way.
pub fn to_channels_first<T: Element>(
    isa: Isa,
    input: View<'_, T>,
    output: ViewMut<'_, T>,
) -> Result<()> {
    let order = channels_last_order("to_channels_first", output.shape(), input.shape())?;
    Ok(bandwise_ops::copy(isa, input, output.permute(&order)?)?)
}

/// The permutation that moves the channels from second place to last. It must turn the shape
/// `channels_first` into `channels_last`.
fn channels_last_order(
    operation: &'static str,
    channels_first: &[usize],
    channels_last: &[usize],
) -> Result<Shape> {
    let rank = channels_first.len();
    let spatial_axes = CHANNELS + 1..rank;
    let order: Shape = [IMAGES].into_iter().chain(spatial_axes).chain([CHANNELS]).collect();
    require!(
        rank >= 2 && order.iter().map(|&axis| &channels_first[axis]).eq(channels_last),
        operation,
        "{channels_last:?} is not {channels_first:?} with its second axis moved to the end"
    );
    Ok(order)
}
