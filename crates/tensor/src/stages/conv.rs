//! Convolution, ordinary and transposed.

use bandwise_conv::{Convolution, Filter, Outline, Patch, Target};
use smallvec::SmallVec;

use super::*;

type Patches<'a> = SmallVec<[Patch<'a>; 2]>;

/// Its inputs are a batch of images and the residuals. Pairs are `[rows, columns]`.
#[derive(Clone, Debug)]
pub struct Conv<'a> {
    pub filter: Held<'a, Filter>,
    pub epilogue: Epilogue<'a>,
    /// How many inputs lie between the images and the residuals: none, or the packed weights of a
    /// blank filter, or those and the bias, which then stands in for the epilogue's. Each is dense.
    pub lent: usize,
    outline: Outline,
}

impl<'a> Conv<'a> {
    /// `outline` is that of a convolution by this filter.
    pub fn new(filter: Held<'a, Filter>, outline: Outline) -> Self {
        Self { filter, epilogue: Epilogue::default(), lent: 0, outline }
    }

    /// The same convolution, for its input without a border of `[before, after]` zeros.
    pub fn padded_by(&self, border: [[usize; 2]; 2]) -> Option<Self> {
        Some(Self { outline: self.outline.padded_by(border)?, ..self.clone() })
    }

    fn layer(&self) -> Convolution<'_> {
        let Epilogue { bias, activation, .. } = &self.epilogue;
        let layer =
            bias.as_deref().into_iter().fold(self.outline.with(&self.filter), Convolution::bias);
        activation.iter().copied().fold(layer, Convolution::activation)
    }

    /// The pieces of an input, for one of the call's images.
    fn patches<'c>(call: &Call<'c>, input: usize, image: usize) -> Result<Patches<'c>, Error> {
        let patch = |(view, origin): (bandwise_view::DynView<'c>, _)| {
            Ok(Patch::new(view.typed()?.select(0, image)?).at(origin).rolling())
        };
        call.pieces(input).map(patch).collect()
    }
}

impl Stage for Conv<'_> {
    fn name(&self) -> &'static str {
        if self.filter.geometry().transposed { "conv_transpose2d" } else { "conv2d" }
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        match (input, axis) {
            (1.., _) if input <= self.lent => WHOLE_AXIS,
            (0, 1) => WHOLE_AXIS,
            (0, 2..) => self.outline.input_range(axis - 2, outputs),
            _ => outputs,
        }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        Some(match axis {
            0 => 1,
            1 => self.filter.channel_step(),
            _ => self.outline.tile(),
        })
    }

    fn load(&self, size: &[usize]) -> Load {
        let transcendental = f64::from(u8::from(self.epilogue.is_transcendental()));
        (Load::new().activations(transcendental).for_each(size))
            .multiply_adds(self.outline.effort([size[1], size[2], size[3]]) * size[0] as f64)
            .weight_bytes(self.outline.weight_bytes(size[1]))
    }

    fn scratch_bytes(&self, size: &[usize], operands: Operands) -> usize {
        let (layer, size) = (self.outline.with(&self.filter), [size[1], size[2], size[3]]);
        let staging = if operands.channels_last { 0 } else { layer.scratch_len(size) };
        (layer.channels_last_scratch_len(size, operands.pieces) + staging) * size_of::<f32>()
    }

    fn reads_pieces(&self) -> bool {
        true
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let (mut layer, mut output, scratch) = (self.layer(), call.output()?, call.scratch());
        for (input, lend) in (1..=self.lent).zip([Convolution::lending, Convolution::bias]) {
            layer = lend(layer, call.input(input)?.as_slice().unwrap_or_default());
        }
        let origin = [1, 2, 3].map(|axis| call.region()[axis].start);
        for image in 0..output.shape()[0] {
            let mut target = Target::new(output.reborrow().select(0, image)?).at(origin);
            let adders = [Target::residual, Target::residual_after];
            for (input, add) in self.epilogue.residuals(1 + self.lent).into_iter().zip(adders) {
                if let Some(input) = input {
                    target = Self::patches(&call, input, image)?.into_iter().fold(target, add);
                }
            }
            let computed =
                layer.compute(call.isa(), &Self::patches(&call, 0, image)?, target, scratch);
            computed.map_err(|error| match error {
                bandwise_conv::Error::Storage(error) => error.into(),
                other => Error::invalid(self.name(), other),
            })?;
        }
        Ok(())
    }
}
