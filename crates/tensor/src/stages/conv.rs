//! Convolution of images, ordinary and transposed.

use std::ops::Range;

use bandwise_band::{Call, Error, InputPiece, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_conv::{Convolution, Descriptor, Filter, Patch, Target, VectorAxis};
use bandwise_plan::{ConvKernel, Winograd};
use smallvec::SmallVec;

use super::epilogue::Epilogue;
use super::held::Held;

// The axes of a batch of images.
pub(super) const BATCH: usize = 0;
pub(super) const CHANNELS: usize = 1;
pub(super) const ROWS: usize = 2;
pub(super) const COLUMNS: usize = 3;

// The positions of the stage's first inputs.
pub(super) const IMAGES: usize = 0;
const RUNTIME_FILTER: usize = 1;
const RUNTIME_BIAS: usize = 2;

/// A convolution of a batch of `f32` images.
///
/// Its inputs are the images, any [run-time weights](RuntimeWeights), and the residuals.
#[derive(Clone, Debug)]
pub struct Conv<'a> {
    /// The weights. If they arrive at run time, this is a [`Filter::for_runtime_weights`].
    pub filter: Held<'a, Filter>,
    /// The steps that follow each sum.
    pub epilogue: Epilogue<'a>,
    /// The weights that are inputs of the stage.
    pub runtime_weights: RuntimeWeights,
    descriptor: Descriptor,
}

/// Which of a [`Conv`]'s weights arrive at run time. Each is a row-major input, and they follow the
/// images.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuntimeWeights {
    /// All weights are held by the stage.
    None,
    /// The filter's weights are an input, as [`Convolution::pack`] makes them.
    Filter,
    /// The packed filter is an input, and so is the bias, which replaces the epilogue's.
    FilterAndBias,
}

impl RuntimeWeights {
    fn input_count(self) -> usize {
        match self {
            Self::None => 0,
            Self::Filter => 1,
            Self::FilterAndBias => 2,
        }
    }
}

impl<'a> Conv<'a> {
    /// A stage with no epilogue. `descriptor` must be that of a convolution by `filter`.
    pub fn new(filter: Held<'a, Filter>, descriptor: Descriptor) -> Self {
        let runtime_weights = RuntimeWeights::None;
        Self { filter, epilogue: Epilogue::default(), runtime_weights, descriptor }
    }

    /// This convolution, with a border of zeros moved from its input into its padding.
    ///
    /// `border` is `[before, after]` for the rows and for the columns. The result is `None` if
    /// [`Descriptor::padded_by`] refuses the border.
    pub fn padded_by(&self, border: [[usize; 2]; 2]) -> Option<Self> {
        Some(Self { descriptor: self.descriptor.padded_by(border)?, ..self.clone() })
    }

    /// Whether the stage adds a bias, which is either its epilogue's or an input.
    pub fn has_bias(&self) -> bool {
        self.epilogue.bias.is_some() || self.runtime_weights == RuntimeWeights::FilterAndBias
    }

    pub(super) fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// The number of the stage's inputs.
    pub(super) fn input_count(&self) -> usize {
        let residuals =
            usize::from(self.epilogue.residual) + usize::from(self.epilogue.residual_after);
        1 + self.runtime_weights.input_count() + residuals
    }

    /// Computes a `target` in one of the call's images from `input`, with the call's weights and
    /// residuals.
    pub(super) fn compute_image<'t, 'c: 't>(
        &self,
        call: &Call<'c>,
        image: usize,
        input: &[Patch<'_>],
        target: Target<'t>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let target = self.with_residuals(call, image, target)?;
        let outcome = self.convolution(call)?.compute(call.isa(), input, target, scratch);
        outcome.map_err(|error| match error {
            bandwise_conv::Error::Storage(error) => error.into(),
            other => Error::invalid(self.name(), other),
        })
    }

    /// The kernel for a call, with its weights, bias and activation.
    fn convolution<'s, 'c: 's>(&'s self, call: &Call<'c>) -> Result<Convolution<'s>, Error> {
        let mut convolution = Convolution::from_descriptor(&self.descriptor, &self.filter);
        if self.runtime_weights != RuntimeWeights::None {
            convolution = convolution.runtime_weights(call.any_input(RUNTIME_FILTER)?.elements()?);
        }
        if self.runtime_weights == RuntimeWeights::FilterAndBias {
            convolution = convolution.bias(call.any_input(RUNTIME_BIAS)?.elements()?);
        } else if let Some(bias) = &self.epilogue.bias {
            convolution = convolution.bias(bias);
        }
        if let Some(activation) = self.epilogue.activation {
            convolution = convolution.activation(activation);
        }
        Ok(convolution)
    }

    /// Gives `target` the residuals of one of the call's images.
    fn with_residuals<'t, 'c: 't>(
        &self,
        call: &Call<'c>,
        image: usize,
        mut target: Target<'t>,
    ) -> Result<Target<'t>, Error> {
        let residuals = self.epilogue.residual_inputs(1 + self.runtime_weights.input_count());
        if let Some(input) = residuals.before_activation {
            for patch in patches(call, input, image)? {
                target = target.residual(patch);
            }
        }
        if let Some(input) = residuals.after_activation {
            for patch in patches(call, input, image)? {
                target = target.residual_after(patch);
            }
        }
        Ok(target)
    }
}

/// The pieces of an input, for one of the call's images.
pub(super) fn patches<'c>(
    call: &Call<'c>,
    input: usize,
    image: usize,
) -> Result<SmallVec<[Patch<'c>; 2]>, Error> {
    let mut patches = SmallVec::new();
    for InputPiece { view, origin } in call.pieces(input) {
        let view = view.typed()?.select(BATCH, image)?;
        patches.push(Patch::new(view).at(origin).rolling());
    }
    Ok(patches)
}

/// The channel, row and column of the whole output at which a call's region starts.
pub(super) fn region_origin(call: &Call<'_>) -> [usize; 3] {
    [CHANNELS, ROWS, COLUMNS].map(|axis| call.region()[axis].start)
}

/// The scratch, in elements, that a convolution needs for a region of `[channels, rows, columns]`
/// whose input comes in this many `patches`.
pub(super) fn scratch_len(
    convolution: &Convolution<'_>,
    region: [usize; 3],
    operands: Operands,
    patches: usize,
) -> usize {
    // Operands that are not channels-last are first copied into that order, in scratch.
    let staging = if operands.channels_last { 0 } else { convolution.scratch_len(region) };
    convolution.channels_last_scratch_len(region, patches) + staging
}

/// The planner's model of a convolution, for one image and without its activation.
pub(super) fn cost_model(descriptor: &Descriptor) -> bandwise_plan::Conv {
    let [input_rows, input_columns] = descriptor.input_size();
    let [output_rows, output_columns] = descriptor.output_size();
    let input = [1, descriptor.input_channels(), input_rows, input_columns];
    let output = [1, descriptor.output_channels(), output_rows, output_columns];
    bandwise_plan::Conv::new(input, output, descriptor.windows())
        .groups(descriptor.groups())
        .transposed(descriptor.is_transposed())
        .kernel(priced_kernel(descriptor))
        .tap_fraction(descriptor.tap_fraction())
}

/// The planner's description of the kernel that a convolution runs.
fn priced_kernel(descriptor: &Descriptor) -> ConvKernel {
    if let Some(work) = descriptor.winograd() {
        return ConvKernel::Winograd(Winograd {
            tile_side: descriptor.tile(),
            phases: work.phases,
            products: work.products,
            batch_tiles: work.batch_tiles,
        });
    }
    match descriptor.vector_axis() {
        VectorAxis::Outputs => ConvKernel::Direct,
        VectorAxis::Depthwise => ConvKernel::Depthwise,
        VectorAxis::Groups => ConvKernel::AcrossGroups,
        VectorAxis::Phases => ConvKernel::AcrossPhases,
        VectorAxis::Pixels => ConvKernel::AcrossPixels,
    }
}

impl Stage for Conv<'_> {
    fn name(&self) -> &'static str {
        if self.filter.geometry().transposed { "conv_transpose2d" } else { "conv2d" }
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if input != IMAGES {
            let is_weights = input <= self.runtime_weights.input_count();
            return if is_weights { WHOLE_AXIS } else { outputs };
        }
        match axis {
            BATCH => outputs,
            CHANNELS => WHOLE_AXIS,
            rows_or_columns => self.descriptor.input_range(rows_or_columns - ROWS, outputs),
        }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        Some(match axis {
            BATCH => 1,
            CHANNELS => self.filter.channel_step(),
            _rows_or_columns => self.descriptor.tile(),
        })
    }

    fn load(&self, size: &[usize]) -> Load {
        let model = cost_model(&self.descriptor).activation(self.epilogue.is_transcendental());
        model.kernel_load([size[BATCH], size[CHANNELS], size[ROWS], size[COLUMNS]])
    }

    fn scratch_bytes(&self, size: &[usize], operands: Operands) -> usize {
        let convolution = Convolution::from_descriptor(&self.descriptor, &self.filter);
        let region = [size[CHANNELS], size[ROWS], size[COLUMNS]];
        scratch_len(&convolution, region, operands, operands.pieces) * size_of::<f32>()
    }

    fn reads_pieces(&self) -> bool {
        true
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let mut output = call.output()?;
        let scratch = call.scratch();
        let origin = region_origin(&call);
        for image in 0..output.shape()[BATCH] {
            let target = Target::new(output.reborrow().select(BATCH, image)?).at(origin);
            let input = patches(&call, IMAGES, image)?;
            self.compute_image(&call, image, &input, target, scratch)?;
        }
        Ok(())
    }
}
