//! How a filter moves over an image, and the size of the output that follows from it.

use bandwise_view::Window;

use crate::error::{Error, require};

/// The cap on the length of one part of the scratch. No memory is this large, and the lengths of
/// all the parts can be added without overflow.
pub(crate) const MAX_BUFFER_LEN: usize = usize::MAX / 32;

/// The largest image side or padding. It keeps all index arithmetic far from overflow.
pub(crate) const MAX_SIDE: usize = 1 << 31;

/// The index of the rows in a pair of `[rows, columns]`.
pub(crate) const VERTICAL: usize = 0;
/// The index of the columns in a pair of `[rows, columns]`.
pub(crate) const HORIZONTAL: usize = 1;

/// How a filter moves over an image. Pairs are `[rows, columns]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[must_use]
pub struct Geometry {
    /// The step between windows.
    pub stride: [usize; 2],
    /// The step between the taps of a window.
    pub dilation: [usize; 2],
    /// How many separate groups the channels form.
    pub groups: usize,
    /// Whether each input pixel is spread over a window of the output.
    pub transposed: bool,
}

impl Geometry {
    /// An ordinary convolution with stride 1, no dilation and one group.
    pub const fn new() -> Self {
        Self { stride: [1; 2], dilation: [1; 2], groups: 1, transposed: false }
    }

    /// Sets the step between windows.
    pub const fn stride(self, stride: [usize; 2]) -> Self {
        Self { stride, ..self }
    }

    /// Sets the step between the taps of a window.
    pub const fn dilation(self, dilation: [usize; 2]) -> Self {
        Self { dilation, ..self }
    }

    /// Sets the number of groups.
    pub const fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// Sets whether the convolution is transposed.
    pub const fn transposed(self, transposed: bool) -> Self {
        Self { transposed, ..self }
    }

    /// The window of a kernel along an axis, without padding.
    #[inline]
    pub(crate) fn window(self, axis: usize, kernel: [usize; 2]) -> Window {
        Window::new(kernel[axis]).stride(self.stride[axis]).dilation(self.dilation[axis])
    }

    /// The phase of a tap along an axis. The tap reaches just those outputs whose padded position,
    /// divided by the stride, leaves this remainder. An ordinary convolution has only phase 0.
    pub(crate) fn phase(&self, axis: usize, tap: usize) -> usize {
        if self.transposed { tap * self.dilation[axis] % self.stride[axis] } else { 0 }
    }

    /// The output's `[rows, columns]`, given `[[top, bottom], [left, right]]` padding.
    pub(crate) fn output_size(
        self,
        kernel: [usize; 2],
        input: [usize; 2],
        padding: [[usize; 2]; 2],
        output_padding: [usize; 2],
    ) -> Result<[usize; 2], Error> {
        require!(
            self.transposed || output_padding == [0; 2],
            "only a transposed convolution has output padding"
        );
        let lens = [input, output_padding, padding[VERTICAL], padding[HORIZONTAL], kernel];
        require!(
            lens.as_flattened().iter().all(|&len| len <= MAX_SIDE),
            "size {input:?}, padding {padding:?} and output padding {output_padding:?} must not \
             exceed {MAX_SIDE}"
        );

        let mut output = [0; 2];
        for (axis, [before, after]) in padding.into_iter().enumerate() {
            let window = self.window(axis, kernel).padding(before, after);
            if self.transposed {
                let last_window = input[axis].saturating_sub(1) * window.stride;
                let uncropped = last_window + window.extent() + output_padding[axis];
                require!(
                    input[axis] != 0 && uncropped > before + after,
                    "padding {padding:?} leaves nothing of the transposed convolution of {input:?}"
                );
                output[axis] = uncropped - before - after;
            } else {
                output[axis] = window.output_len(input[axis])?;
            }
        }
        Ok(output)
    }
}

impl Default for Geometry {
    fn default() -> Self {
        Self::new()
    }
}
