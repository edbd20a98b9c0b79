//! What a tensor's elements show: whether it is a mask or a formula's table, rather than learned.

use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::error::Result;

/// An addend below this removes a score from a softmax. Swin's masks use -100.
const MASKING_ADDEND: f32 = -50.0;
/// No learned number is below this. Exporters write such numbers in place of minus infinity.
const NEARLY_MINUS_INFINITY: f32 = -1e9;

/// The elements of a constant, as row-major `f32`.
pub(super) struct Elements {
    tensor: Tensor<f32>,
}

impl Elements {
    pub(super) fn of(tensor: &AnyTensor) -> Result<Self> {
        Ok(Self { tensor: tensor.cast(ElementType::F32)?.to_row_major()?.into_typed()? })
    }

    fn values(&self) -> &[f32] {
        self.tensor.as_slice().expect("the tensor is row-major")
    }

    pub(super) fn shape(&self) -> &[usize] {
        self.tensor.shape()
    }

    pub(super) fn len(&self) -> usize {
        self.values().len()
    }

    /// Whether the tensor varies along one axis at most, as a number for each channel does.
    pub(super) fn is_vector(&self) -> bool {
        self.shape().iter().filter(|&&size| size > 1).count() <= 1
    }

    pub(super) fn are_all(&self, number: f32) -> bool {
        self.values().iter().all(|&value| value == number)
    }

    pub(super) fn is_uniform(&self) -> bool {
        self.values().first().is_none_or(|&first| self.are_all(first))
    }

    pub(super) fn repeats_along_first_axis(&self) -> bool {
        let values = self.values();
        let slice_len: usize = self.shape().iter().skip(1).product();
        slice_len > 0 && values.chunks(slice_len).all(|slice| slice == &values[..slice_len])
    }

    pub(super) fn has_infinity(&self) -> bool {
        self.values().iter().any(|value| value.is_infinite())
    }

    /// The nonzero number, if the elements are a mix of zeros and that one number.
    fn number_besides_zero(&self) -> Option<f32> {
        let values = self.values();
        let other = *values.iter().find(|&&value| value != 0.0)?;
        let has_two_values = values.iter().all(|&value| value == 0.0 || value == other);
        (has_two_values && values.contains(&0.0)).then_some(other)
    }

    /// Whether the elements look like a mask that is multiplied or added.
    pub(super) fn is_mask(&self) -> bool {
        self.number_besides_zero().is_some() || self.is_additive_mask()
    }

    /// Whether the elements look like a mask that is added. A bias may start as zeros and ones, so
    /// only a large negative number marks such a mask.
    pub(super) fn is_additive_mask(&self) -> bool {
        self.number_besides_zero().is_some_and(|other| other <= MASKING_ADDEND)
            || self.values().iter().any(|&value| value <= NEARLY_MINUS_INFINITY)
    }

    /// Whether the elements are whole or half coordinates, as a detector's anchors and strides are.
    pub(super) fn is_grid(&self) -> bool {
        const MIN_LEN: usize = 16;
        self.len() >= MIN_LEN
            && self.values().iter().all(|value| (2.0 * value).fract() == 0.0)
            && self.values().iter().any(|value| value.abs() > 1.0)
            && !self.is_uniform()
    }

    /// Whether the tensor is a table of sines and cosines, perhaps under a window.
    pub(super) fn is_sine_table(&self) -> bool {
        let amplitude = self.values().iter().map(|value| value.abs()).fold(0.0, f32::max);
        // The samples may miss the peak of 1, or be rounded to just above it.
        let has_unit_amplitude = (0.9..=1.001).contains(&amplitude);
        has_unit_amplitude && self.is_wave_table()
    }

    /// Whether the tensor is a table whose columns, or rows, are sinusoids or straight lines.
    pub(super) fn is_wave_table(&self) -> bool {
        if self.is_vector() {
            return false;
        }
        let mut stride = self.len();
        for &size in self.shape() {
            stride /= size.max(1);
            if self.has_waves_along(size, stride) {
                return true;
            }
        }
        false
    }

    /// Whether many lines along the axis with this size and stride are sinusoids or straight.
    ///
    /// Samples of a sinusoid or a line obey `a + c = k * b` for all neighbours `a, b, c`, with one
    /// `k`. Four neighbours give two such equations, and learned numbers hardly ever fit them.
    fn has_waves_along(&self, size: usize, stride: usize) -> bool {
        const MAX_SAMPLES: usize = 4096;
        const MIN_SAMPLES: usize = 8;
        /// The tolerance allows for a table that was once rounded to `f16`.
        const TOLERANCE: f32 = 2e-3;

        let values = self.values();
        let mut samples = 0;
        let mut fitting = 0;
        // Widths are usually powers of two, and an odd step then samples every column.
        let odd_step = (values.len() / MAX_SAMPLES) | 1;
        for start in (0..values.len()).step_by(odd_step) {
            let index_along_axis = start / stride % size;
            if index_along_axis + 3 >= size {
                continue;
            }
            let neighbours = [0, 1, 2, 3].map(|step| values[start + step * stride]);
            let [a, b, c, d] = neighbours;
            // Zeros and constants fit without being waves.
            if neighbours.contains(&0.0) || neighbours == [a; 4] {
                continue;
            }
            samples += 1;
            let energy = a * a + b * b + c * c + d * d;
            // Eliminating `k` from `a + c = k * b` and `b + d = k * c` leaves this at zero.
            let residual = (a + c) * c - (b + d) * b;
            if residual.abs() <= TOLERANCE * energy {
                fitting += 1;
            }
        }
        // Positions in an image start again with each row, so many samples straddle a break.
        let a_third_fit = 3 * fitting >= samples;
        samples >= MIN_SAMPLES && a_third_fit
    }

    /// Whether these weights are a Fourier basis, a bank of mel filters or a scale for each channel.
    pub(super) fn is_fixed_transform(&self) -> bool {
        const MIN_BASIS_LEN: usize = 1024;
        let zeros = self.values().iter().filter(|&&value| value == 0.0).count();
        let is_two_thirds_zeros = 3 * zeros >= 2 * self.len();
        let is_filter_bank = is_two_thirds_zeros
            && zeros < self.len()
            && self.values().iter().all(|&value| value >= 0.0);
        is_filter_bank || (self.len() >= MIN_BASIS_LEN && self.is_sine_table())
    }

    /// Whether a convolution with these weights applies one blur to every channel, or takes the
    /// expected value of a distribution over its channels, as YOLO's boxes do.
    pub(super) fn is_fixed_filter(&self) -> bool {
        const MIN_BINS: usize = 8;
        let values = self.values();
        match *self.shape() {
            // An expected value weights each bin by its index.
            [1, bins, 1, 1] if bins >= MIN_BINS => {
                values.iter().enumerate().all(|(bin, &value)| value == bin as f32)
            }
            // A blur is depthwise and positive, and the same for all channels.
            [channels, 1, ..] if channels > 1 && !self.is_uniform() => {
                values.iter().all(|&value| value > 0.0) && self.repeats_along_first_axis()
            }
            _ => false,
        }
    }
}
