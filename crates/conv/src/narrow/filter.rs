//! Narrow weights, packed for each phase and group.

use bandwise_matmul::raw::narrow::Panels;
use bandwise_simd::dot::Lane;
use bandwise_simd::{Isa, LANES};
use bandwise_view::{DynView, Slice};

use super::phase::Taps;
use crate::error::{Error, require};
use crate::filter::Geometry;

/// What the microkernel reads in one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Run {
    /// A row of the kernel, with all its channels.
    Row,
    /// The channels of one group at one tap.
    Tap,
    /// A row of the kernel, for each channel apart.
    Depthwise,
}

#[derive(Debug)]
pub struct NarrowFilter {
    pub(super) geometry: Geometry,
    pub(super) kernel: [usize; 2],
    /// Those of the input and of the output.
    pub(super) channels: [usize; 2],
    pub(super) run: Run,
    pub(super) taps: [Taps; 2],
    /// `[class of rows][class of columns][group]`, with one group if it is depthwise.
    pub(super) panels: Vec<Panels>,
}

impl NarrowFilter {
    /// Takes weights as [`Filter::new`](crate::Filter::new) does: bytes with a zero point for each
    /// output channel, or `f32` to round to `bf16`, in groups of an even number of inputs.
    ///
    /// # Errors
    /// As that, and as [`Panels::new`].
    pub fn new(
        isa: Isa,
        weights: DynView<'_>,
        geometry: Geometry,
        zeros: &[i32],
    ) -> Result<Self, Error> {
        let (channels, kernel) = geometry.layer(weights.shape())?;
        let (groups, [inputs, outputs]) =
            (geometry.groups, channels.map(|all| all / geometry.groups));
        require!(
            weights.element_type().size() == 1 || inputs % 2 == 0,
            "bf16 takes channels in pairs"
        );
        let is_adjacent =
            kernel[1] == 1 || geometry.dilation[1] == 1 && geometry.stride[1] <= kernel[1];
        let run = match () {
            _ if groups > 1 && [inputs, outputs] == [1, 1] => Run::Depthwise,
            _ if groups == 1 && is_adjacent && !geometry.transposed => Run::Row,
            _ => Run::Tap,
        };
        let taps = [0, 1].map(|axis| Taps::new(geometry.window(axis, kernel), geometry.transposed));
        let mut filter = Self { geometry, kernel, channels, run, taps, panels: Vec::new() };
        let parts = filter.parts();
        let (each, columns) = (weights.shape()[0] / parts, channels[1] / parts);
        let is_turned = geometry.transposed && run != Run::Depthwise;
        for class in (0..taps[0].classes())
            .flat_map(|row| (0..taps[1].classes()).map(move |column| [row, column]))
        {
            let mut own = weights.clone();
            for axis in (0..2).filter(|_| geometry.transposed) {
                let (is_empty, size) = (taps[axis].count(class[axis]) == 0, kernel[axis]);
                let chosen =
                    own.narrow(2 + axis, if is_empty { 0..0 } else { class[axis]..size })?;
                // Later taps read earlier pixels.
                own = chosen
                    .slice(2 + axis, Slice::from(..).step(taps[axis].period as isize))?
                    .slice(2 + axis, Slice::from(..).step(-1))?;
            }
            let width = own.shape()[3].max(1);
            let run_len = if run == Run::Tap { inputs } else { width * inputs };
            for part in 0..parts {
                let view = own.clone().narrow(0, part * each..(part + 1) * each)?;
                let view = view.permute(if is_turned { &[1, 2, 3, 0] } else { &[0, 2, 3, 1] })?;
                let zeros = zeros.get(part * columns..(part + 1) * columns).unwrap_or_default();
                filter.panels.push(Panels::new(isa, &view, run_len, zeros, run == Run::Depthwise)?);
            }
        }
        Ok(filter)
    }

    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    pub fn lane(&self) -> Lane {
        self.panels[0].lane()
    }

    pub fn is_depthwise(&self) -> bool {
        self.run == Run::Depthwise
    }

    pub fn weight_count(&self) -> usize {
        self.channels[0] / self.geometry.groups * self.channels[1] * self.kernel[0] * self.kernel[1]
    }

    /// A region of the output must start at a multiple of this many channels.
    pub fn channel_step(&self) -> usize {
        if self.parts() == 1 { LANES } else { self.channels[1] / self.parts() }
    }

    /// The groups that have panels of their own.
    pub(super) fn parts(&self) -> usize {
        if self.is_depthwise() { 1 } else { self.geometry.groups }
    }
}
