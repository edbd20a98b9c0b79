//! The work of a convolution.
//!
//! This file describes a layer. `kernel` counts its arithmetic and weights, and `operation` adds
//! the traffic that any stage pays.

mod kernel;
mod operation;

use bandwise_view::Window;

pub use self::kernel::{ConvKernel, Winograd};

/// The cost model of a 2-D convolution of `f32` images with packed weights.
///
/// [`kernel_load`](Self::kernel_load) counts the arithmetic and the weights in a region of the
/// output. Every convolution that Bandwise runs is priced by it. As an
/// [`Operation`](crate::Operation), a `Conv` adds its traffic, its halo transfers and the
/// assembling of its window, by the same rules as a [`StageOperation`](crate::StageOperation).
///
/// The NCHW output is split by images, output channels, rows or columns. A band of rows pays for
/// its halos and reads all the weights, while a band of channels reads all the input. So large
/// images are split by rows first, and deep layers with few pixels are split by channels first.
///
/// ```
/// use bandwise_plan::Conv;
/// use bandwise_view::Window;
///
/// let shape = [1, 64, 56, 56];
/// let direct = Conv::new(shape, shape, [Window::new(3).padding(1, 1); 2]);
/// let winograd = direct.clone().winograd_tile(4);
///
/// // Winograd's method trades multiply-adds for weights.
/// let band = [1, 64, 8, 56];
/// let direct_load = direct.kernel_load(band);
/// let winograd_load = winograd.kernel_load(band);
/// assert!(winograd_load.multiply_adds < direct_load.multiply_adds);
/// assert_eq!(winograd_load.weight_bytes, 4.0 * direct_load.weight_bytes);
/// ```
#[derive(Clone, Debug)]
pub struct Conv {
    input: [usize; 4],
    output: [usize; 4],
    row_window: Window,
    column_window: Window,
    groups: usize,
    is_transposed: bool,
    has_activation: bool,
    is_channels_last: bool,
    /// The kernel that runs, if the caller has named it.
    kernel: Option<ConvKernel>,
    tap_fraction: f64,
    /// The multiple at which output channels are cut, if the caller has set it.
    channel_multiple: Option<usize>,
}

impl Conv {
    /// A convolution between these NCHW shapes, with a window for rows and one for columns.
    #[inline]
    pub fn new(input: [usize; 4], output: [usize; 4], windows: [Window; 2]) -> Self {
        let [row_window, column_window] = windows;
        Self {
            input,
            output,
            row_window,
            column_window,
            groups: 1,
            is_transposed: false,
            has_activation: false,
            is_channels_last: true,
            kernel: None,
            tap_fraction: 1.0,
            channel_multiple: None,
        }
    }

    /// Sets the number of groups.
    #[inline]
    #[must_use]
    pub fn groups(self, groups: usize) -> Self {
        Self { groups: groups.max(1), ..self }
    }

    /// Says whether the convolution is transposed, so that the windows slide over the output.
    #[inline]
    #[must_use]
    pub fn transposed(self, is_transposed: bool) -> Self {
        Self { is_transposed, ..self }
    }

    /// Says whether a transcendental activation follows.
    #[inline]
    #[must_use]
    pub fn activation(self, has_activation: bool) -> Self {
        Self { has_activation, ..self }
    }

    /// Says whether the images are channels-last in memory, as they are between a model's layers.
    /// That is the default, and the kernels then read them in place. Otherwise the images are
    /// row-major, and each tile first assembles its window in channels-last order.
    #[inline]
    #[must_use]
    pub fn channels_last(self, is_channels_last: bool) -> Self {
        Self { is_channels_last, ..self }
    }

    /// Says which kernel runs. The default is [`ConvKernel::Depthwise`] if there are several groups
    /// of one channel each, and [`ConvKernel::Direct`] otherwise.
    #[inline]
    #[must_use]
    pub fn kernel(self, kernel: ConvKernel) -> Self {
        Self { kernel: Some(kernel), ..self }
    }

    /// Says that Winograd's method computes tiles of `side` by `side` outputs, in one phase and
    /// from weights that are already transformed. Cuts then fall between tiles. A side of 1 is the
    /// default kernel. [`kernel`](Self::kernel) can describe the other forms of the method.
    #[must_use]
    pub fn winograd_tile(self, side: usize) -> Self {
        if side <= 1 {
            return Self { kernel: None, ..self };
        }
        // There is one product for each input that a tile reads.
        let inputs_along =
            |window: Window| window.size.saturating_add((side - 1).saturating_mul(window.stride));
        let products =
            inputs_along(self.row_window).saturating_mul(inputs_along(self.column_window));
        let winograd = Winograd { tile_side: side, phases: 1, products, batch_tiles: None };
        self.kernel(ConvKernel::Winograd(winograd))
    }

    /// Says that the kernel leaves out taps that lie in the padding, and so multiplies only this
    /// fraction of its taps on average. The default is 1.
    #[inline]
    #[must_use]
    pub fn tap_fraction(self, tap_fraction: f64) -> Self {
        Self { tap_fraction, ..self }
    }

    /// Cuts output channels only at multiples of this. The default is whole groups, or 16 when
    /// there is one group or one channel in each.
    #[inline]
    #[must_use]
    pub fn channel_multiple(self, multiple: usize) -> Self {
        Self { channel_multiple: Some(multiple), ..self }
    }

    fn inputs_per_group(&self) -> usize {
        let [_, channels, _, _] = self.input;
        channels / self.groups
    }

    fn outputs_per_group(&self) -> usize {
        let [_, channels, _, _] = self.output;
        channels / self.groups
    }

    /// The kernel that the caller has named, or else the default.
    fn chosen_kernel(&self) -> ConvKernel {
        if let Some(kernel) = self.kernel {
            kernel
        } else if self.groups > 1 && self.inputs_per_group() == 1 && self.outputs_per_group() == 1 {
            ConvKernel::Depthwise
        } else {
            ConvKernel::Direct
        }
    }
}
