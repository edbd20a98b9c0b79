//! The input rows behind a band of output rows.

use std::ops::Range;

use bandwise_view::Window;

use crate::error::{Result, require};

/// The input rows that a band of a windowed operation reads: its own core, and a halo above and
/// below that belongs to its neighbours.
///
/// The three ranges are consecutive. The cores of a partition's bands never overlap.
///
/// ```
/// use bandwise_band::Halo;
/// use bandwise_view::Window;
///
/// let halo = Halo::new(Window::new(5).padding(2, 2), 10..20, 21)?;
/// assert_eq!((halo.above, halo.core, halo.below), (8..10, 10..20, 20..21));
/// assert_eq!((halo.padding_above, halo.padding_below), (0, 1));
/// # Ok::<(), bandwise_band::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Halo {
    /// Rows read from the bands above.
    pub above: Range<usize>,
    /// The band's own rows.
    pub core: Range<usize>,
    /// Rows read from the bands below.
    pub below: Range<usize>,
    /// How many rows the band's windows cover before the image's first row.
    pub padding_above: usize,
    /// How many rows the band's windows cover after the image's last row.
    pub padding_below: usize,
}

impl Halo {
    /// The rows that `window` reads, of an input `input_len` rows tall, to give `outputs`.
    ///
    /// # Errors
    /// If the window does not fit the input, or `outputs` is not a range of its output.
    pub fn new(window: Window, outputs: Range<usize>, input_len: usize) -> Result<Self> {
        let output_len = window.output_len(input_len)?;
        let fits = outputs.start <= outputs.end && outputs.end <= output_len;
        require!(fits, "halo", "rows {outputs:?} are not among the output's {output_len}");
        if outputs.is_empty() {
            return Ok(Self::default());
        }

        // A band owns the input rows from its first output times the stride, up to where the next
        // band's begin. The last band owns the rest. Padding plays no part in who owns a row.
        let read = window.input_range(outputs.clone(), input_len);
        let first_owned_row =
            |output: usize| output.saturating_mul(window.stride).clamp(read.start, read.end);
        let core_start = first_owned_row(outputs.start);
        let core_end =
            if outputs.end == output_len { read.end } else { first_owned_row(outputs.end) };

        // The rows that the windows cover, counted from the top of the padding.
        let window_top = |output: usize| output.saturating_mul(window.stride);
        let covered_start = window_top(outputs.start);
        let covered_end = window_top(outputs.end - 1).saturating_add(window.extent());
        let padding_above = window.pad_before.min(covered_end).saturating_sub(covered_start);
        let padding_below =
            (covered_end - covered_start).saturating_sub(padding_above + read.len());

        Ok(Self {
            above: read.start..core_start,
            core: core_start..core_end,
            below: core_end..read.end,
            padding_above,
            padding_below,
        })
    }

    /// Every input row that the band reads.
    pub fn rows(&self) -> Range<usize> {
        self.above.start..self.below.end
    }

    /// Whether the band's windows cover its core and nothing else: no halo and no padding.
    pub fn is_core_only(&self) -> bool {
        self.rows() == self.core && self.padding_above == 0 && self.padding_below == 0
    }
}
