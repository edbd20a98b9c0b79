//! Low-precision weights, packed for each class of taps and each group.

use bandwise_matmul::low_precision::{Connectivity, Panels};
use bandwise_simd::Isa;
use bandwise_simd::dot::{Lane, Unit};
use bandwise_view::{DynView, Slice};

use super::phase::AxisTaps;
use super::winograd::Winograd;
use crate::error::{Error, require};
use crate::geometry::{Geometry, HORIZONTAL, VERTICAL};
use crate::layout::{FilterLayout, VectorAxis};
use crate::ranges::group_range;

/// What the microkernel reads as one contiguous run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RunKind {
    /// A row of the kernel, with all its channels.
    KernelRow,
    /// The channels of one group at one tap.
    Tap,
    /// A row of the kernel, for each channel apart.
    Depthwise,
    /// One tap, for each channel apart. The panels have all taps in a single run.
    DepthwiseTap,
}

impl RunKind {
    fn choose(isa: Isa, layout: &FilterLayout) -> Self {
        let Geometry { stride, dilation, groups, transposed } = layout.geometry;
        let [_, width] = layout.kernel;
        let has_adjacent_taps =
            width == 1 || (dilation[HORIZONTAL] == 1 && stride[HORIZONTAL] <= width);
        if layout.is_depthwise() && Unit::of_int8(isa).tap_pairs().is_some() {
            Self::DepthwiseTap
        } else if layout.is_depthwise() {
            Self::Depthwise
        } else if groups == 1 && has_adjacent_taps && !transposed {
            Self::KernelRow
        } else {
            Self::Tap
        }
    }
}

/// Convolution weights of int8, packed once for one instruction set and for images of any size.
#[derive(Debug)]
pub struct LowPrecisionFilter {
    pub(super) layout: FilterLayout,
    pub(super) run_kind: RunKind,
    /// The taps along the rows, and along the columns.
    pub(super) taps: [AxisTaps; 2],
    /// The weights, as `[class of rows][class of columns][packed group]`.
    pub(super) panels: Vec<Panels>,
    /// Winograd's method, if it can read the panels.
    pub(super) winograd: Option<Winograd>,
}

impl LowPrecisionFilter {
    /// Packs weights of the shape that [`Filter::new`](crate::Filter::new) takes.
    ///
    /// They are `u8` or `i8`, and have a zero point for each output channel.
    ///
    /// # Errors
    /// As for [`Filter::new`](crate::Filter::new), and if the type or the zero points do not suit,
    /// or a sum could overflow `i32`.
    pub fn new(
        isa: Isa,
        weights: DynView<'_>,
        geometry: Geometry,
        zero_points: &[i32],
    ) -> Result<Self, Error> {
        let mut layout = FilterLayout::new(weights.shape(), geometry)?;
        // Low precision has no kernels across groups, phases or pixels.
        layout.vector_axis =
            if layout.is_depthwise() { VectorAxis::Depthwise } else { VectorAxis::Outputs };
        let is_int8 = weights.element_type().size() == 1;
        require!(is_int8, "the weights must be u8 or i8, not {}", weights.element_type());

        let taps = [VERTICAL, HORIZONTAL]
            .map(|axis| AxisTaps::new(geometry.window(axis, layout.kernel), geometry.transposed));
        let mut filter = Self {
            layout,
            run_kind: RunKind::choose(isa, &layout),
            taps,
            panels: Vec::new(),
            winograd: None,
        };
        for row_class in 0..taps[VERTICAL].classes() {
            for column_class in 0..taps[HORIZONTAL].classes() {
                let class_weights =
                    filter.select_class(weights.clone(), [row_class, column_class])?;
                filter.pack_class(isa, &class_weights, zero_points)?;
            }
        }
        if Winograd::suits(isa, &layout) {
            filter.winograd = Winograd::new(&layout, &filter.panels[0]);
        }
        Ok(filter)
    }

    /// The weights of one class of taps along each axis, in the order of the pixels that they read.
    fn select_class<'a>(
        &self,
        mut weights: DynView<'a>,
        classes: [usize; 2],
    ) -> Result<DynView<'a>, Error> {
        if !self.layout.geometry.transposed {
            return Ok(weights);
        }
        for (axis, class) in classes.into_iter().enumerate() {
            let taps = self.taps[axis];
            let from_first_tap =
                if taps.class_len(class) == 0 { 0..0 } else { class..self.layout.kernel[axis] };
            let kernel_axis = 2 + axis;
            // Later taps read earlier pixels, so the last step reverses them.
            weights = weights
                .narrow(kernel_axis, from_first_tap)?
                .slice(kernel_axis, Slice::from(..).step(taps.period as isize))?
                .slice(kernel_axis, Slice::from(..).step(-1))?;
        }
        Ok(weights)
    }

    /// Appends the panels of each packed group, for the weights of one class of taps.
    fn pack_class(
        &mut self,
        isa: Isa,
        weights: &DynView<'_>,
        zero_points: &[i32],
    ) -> Result<(), Error> {
        let groups = self.packed_groups();
        let group_len = weights.shape()[0] / groups;
        let group_outputs = self.layout.outputs / groups;
        let taps_per_run = match self.run_kind {
            RunKind::Tap => 1,
            RunKind::KernelRow | RunKind::Depthwise => weights.shape()[3],
            RunKind::DepthwiseTap => weights.shape()[2] * weights.shape()[3],
        };
        let run_len = taps_per_run.max(1) * self.layout.group_inputs();
        // The axes become `[outputs, rows, columns, inputs]`.
        let has_inputs_first = self.layout.geometry.transposed && !self.is_depthwise();
        let order = if has_inputs_first { [1, 2, 3, 0] } else { [0, 2, 3, 1] };

        for group in 0..groups {
            let view = weights.clone().narrow(0, group_range(group, group_len))?.permute(&order)?;
            // Floats have no zero points. If int8 weights lack some, `Panels` refuses them.
            let zero_points = zero_points.get(group_range(group, group_outputs)).unwrap_or(&[]);
            let panels = Panels::new(isa, &view, run_len, zero_points, self.connectivity(isa))?;
            self.panels.push(panels);
        }
        Ok(())
    }

    /// How the filter's panels are packed.
    fn connectivity(&self, isa: Isa) -> Connectivity {
        let Geometry { groups, transposed, .. } = self.layout.geometry;
        if self.is_depthwise() {
            Connectivity::Depthwise
        } else if groups > 1 || transposed || Winograd::suits(isa, &self.layout) {
            Connectivity::DenseUnsplit
        } else {
            Connectivity::Dense
        }
    }

    /// The geometry that the filter was packed for.
    pub fn geometry(&self) -> Geometry {
        self.layout.geometry
    }

    /// The type of the numbers that the instruction set's dot product multiplies.
    #[must_use]
    pub fn lane(&self) -> Lane {
        self.panels[0].lane()
    }

    /// Whether there are several channels, and each is a group of its own.
    #[must_use]
    pub fn is_depthwise(&self) -> bool {
        matches!(self.run_kind, RunKind::Depthwise | RunKind::DepthwiseTap)
    }

    /// The number of weights.
    #[must_use]
    pub fn weight_count(&self) -> usize {
        self.layout.group_inputs() * self.layout.outputs * self.layout.taps()
    }

    /// A region of the output must start at a multiple of this many channels.
    #[must_use]
    pub fn channel_step(&self) -> usize {
        self.layout.channel_step()
    }

    /// The groups that have panels of their own. All channels of a depthwise filter share theirs.
    pub(super) fn packed_groups(&self) -> usize {
        if self.is_depthwise() { 1 } else { self.layout.geometry.groups }
    }

    /// The panels of a packed group, for one class of taps along each axis.
    pub(super) fn panels_of(&self, [row_class, column_class]: [usize; 2], group: usize) -> &Panels {
        let class = row_class * self.taps[HORIZONTAL].classes() + column_class;
        &self.panels[class * self.packed_groups() + group]
    }
}
