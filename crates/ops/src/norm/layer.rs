//! Layer norm. Contiguous rows have a fused kernel; other layouts take the same steps, and so get
//! the same bits, from the reductions and elementwise loops.

use std::ops::Range;

use bandwise_simd::{Isa, Kernel, Simd, Vector};
use bandwise_view::{Shape, View, ViewMut};

use super::{Norm, inverse_deviation};
use crate::dispatch::always_inline;
use crate::error::{Result, refuse};
use crate::fold::{SquaredDeviations, Sum, VectorFold, fold_run};
use crate::operand::{Input, Operand, Output};
use crate::rows::{GROUP, Rows, for_each_group};
use crate::slabs::{Slab, for_each_slab};
use crate::zip::{Zip, vector_function};
use crate::{map_with, moments};

const OPERATION: &str = "layer_norm";

impl Norm<'_> {
    /// Layer norm: the statistics are over `first_axis` and all later axes. The weight and the
    /// bias broadcast to the input's shape, and usually have the shape of those axes.
    ///
    /// # Errors
    /// If there is no such axis, `input` and `output` differ in shape, or the weight or the bias
    /// does not broadcast.
    pub fn layer<'a>(
        &self,
        isa: Isa,
        input: impl Into<Operand<'a, f32>>,
        first_axis: usize,
        output: ViewMut<'_, f32>,
    ) -> Result<()> {
        self.layer_of(isa, input.into(), first_axis, output)
    }

    fn layer_of(
        &self,
        isa: Isa,
        input: Operand<'_, f32>,
        first_axis: usize,
        mut output: ViewMut<'_, f32>,
    ) -> Result<()> {
        let (shape, axes) = (output.shape(), first_axis..output.rank());
        input.check_shape(OPERATION, shape)?;
        if axes.is_empty() {
            refuse!(OPERATION, "shape {shape:?} has no axis {first_axis}");
        }
        for (name, view) in [("weight", &self.weight), ("bias", &self.bias)] {
            if Input::new(view).check_stretch(OPERATION, shape).is_err() {
                let given = view.shape();
                refuse!(OPERATION, "{name} {given:?} does not broadcast to input {shape:?}");
            }
        }
        if output.is_empty() {
            return Ok(());
        }
        let (epsilon, row) = (self.epsilon, &shape[first_axis..]);
        if let (Some(tuned), Some(weight), Some(bias)) =
            (isa.tuned(), PerRow::new(&self.weight, row), PerRow::new(&self.bias, row))
        {
            let mut fused = |rows: &Rows<'_>| tuned.run(Fused { rows, weight, bias, epsilon });
            if for_each_group(input.erased(), Output::new(&mut output), axes.clone(), &mut fused) {
                return Ok(());
            }
        }
        let weight = self.weight.clone().stretch(output.shape())?;
        let bias = self.bias.clone().stretch(output.shape())?;
        let axes: Shape = axes.collect();
        for_each_slab(&[input, weight.into(), bias.into()], output, &axes, &mut |slab| {
            in_steps(isa, &axes, epsilon, slab)
        })
    }
}

fn in_steps(isa: Isa, axes: &[usize], epsilon: f32, slab: Slab<'_, '_, 3>) -> Result<()> {
    let Slab { inputs: [input, weight, bias], mut output, statistics: [mut mean, mut scale] } =
        slab;
    moments(isa, input.or(&output), axes, mean.reborrow(), scale.reborrow())?;
    let invert = |variance| inverse_deviation(variance, epsilon);
    map_with(isa, Operand::Output, scale.reborrow(), invert)?;
    let [mean, scale] = [mean, scale].map(|statistic| Operand::View(statistic.into_view()));
    let inputs = [input, &mean, &scale, weight, bias].map(Operand::erased);
    Zip { operation: OPERATION, isa, inputs, output: Output::new(&mut output) }.vectors::<6>(
        vector_function!(|x, mean, scale, weight, bias| ((x - mean) * scale).mul_add(weight, bias)),
    )
}

/// A weight or a bias that is the same for every row.
#[derive(Clone, Copy)]
enum PerRow<'a> {
    One(f32),
    Each(&'a [f32]),
}

impl<'a> PerRow<'a> {
    fn new(view: &View<'a, f32>, row: &[usize]) -> Option<Self> {
        match view.as_slice()? {
            &[value] => Some(Self::One(value)),
            values => (view.shape().ends_with(row)
                && values.len() == row.iter().product::<usize>())
            .then_some(Self::Each(values)),
        }
    }

    #[inline(always)]
    fn load<S: Simd>(self, simd: S, places: Range<usize>) -> S::F32 {
        match self {
            Self::One(value) => simd.splat(value),
            Self::Each(values) => simd.load_partial(&values[places]),
        }
    }
}

struct Fused<'a> {
    rows: &'a Rows<'a>,
    weight: PerRow<'a>,
    bias: PerRow<'a>,
    epsilon: f32,
}

impl Kernel for Fused<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { rows, weight, bias, epsilon } = self;
        let (mut means, mut scales) = ([0.0; GROUP], [0.0; GROUP]);
        for (row, mean) in rows.iter().zip(&mut means) {
            let add = always_inline!(|lanes, at, count| lanes + row.read(simd, at, count));
            *mean = fold_run::<S, Sum>(simd, row.len(), add) / row.len() as f32;
        }
        for ((row, &mean), scale) in rows.iter().zip(&means).zip(&mut scales) {
            let add = always_inline!(|lanes, at, count| {
                SquaredDeviations::step(lanes, row.read(simd, at, count), simd.splat(mean))
            });
            let squares = fold_run::<S, Sum>(simd, row.len(), add);
            *scale = inverse_deviation(squares / row.len() as f32, epsilon);
        }
        for ((row, &mean), &scale) in rows.iter().zip(&means).zip(&scales) {
            let (mean, scale) = (simd.splat(mean), simd.splat(scale));
            let normalise = always_inline!(|x: S::F32, places: Range<usize>| {
                let normal = (x - mean) * scale;
                normal.mul_add(weight.load(simd, places.clone()), bias.load(simd, places))
            });
            row.map(simd, normalise);
        }
    }
}
