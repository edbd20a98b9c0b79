//! Layer norm, and RMS norm, which is a layer norm that takes each mean to be zero.
//!
//! Contiguous rows have a fused kernel. Other layouts take the same steps with the reductions and
//! the elementwise loops, and so get the same bits.

use std::ops::Range;

use bandwise_simd::{Isa, Kernel, Simd, Vector};
use bandwise_view::{Shape, View, ViewMut};

use super::{Norm, inverse_deviation};
use crate::checks::{check_axis, product};
use crate::copy::fill;
use crate::dispatch::always_inline;
use crate::erased::{Input, Output};
use crate::error::{Result, refuse};
use crate::fold::{SquaredDeviations, Sum, VectorOperation, fold_in_fixed_order};
use crate::map::map_with;
use crate::operand::Operand;
use crate::reduce::{mean_squared_deviations, moments};
use crate::rows::{ContiguousRows, MAX_GROUP_ROWS, RowGroup};
use crate::slabs::{Slab, for_each_slab, for_each_transposed, suits_transposing};
use crate::zip::{Zip, vector_function};

const OPERATION: &str = "layer_norm";

/// The value from which a norm measures the elements of a row.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Centre {
    Mean,
    Zero,
}

impl Norm<'_> {
    /// Computes a layer norm, whose statistics are over `first_axis` and all later axes. The weight
    /// and the bias broadcast to the input's shape, and usually have the shape of those axes.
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
        self.normalise_rows(isa, input.into(), first_axis, Centre::Mean, output)
    }

    /// Computes an RMS norm, `x / sqrt(mean(x²) + epsilon) * weight + bias`. Its axes and its
    /// parameters are those of a [layer norm](Self::layer).
    ///
    /// # Errors
    /// As for a layer norm.
    pub fn root_mean_square<'a>(
        &self,
        isa: Isa,
        input: impl Into<Operand<'a, f32>>,
        first_axis: usize,
        output: ViewMut<'_, f32>,
    ) -> Result<()> {
        self.normalise_rows(isa, input.into(), first_axis, Centre::Zero, output)
    }

    fn normalise_rows(
        &self,
        isa: Isa,
        input: Operand<'_, f32>,
        first_axis: usize,
        centre: Centre,
        mut output: ViewMut<'_, f32>,
    ) -> Result<()> {
        let shape = output.shape();
        input.check_shape(OPERATION, shape)?;
        check_axis(OPERATION, shape, first_axis)?;
        check_broadcast("weight", &self.weight, shape)?;
        check_broadcast("bias", &self.bias, shape)?;
        if output.is_empty() {
            return Ok(());
        }

        let epsilon = self.epsilon;
        let axes = first_axis..shape.len();
        let row_shape = &shape[first_axis..];
        if let Some(tuned) = isa.tuned()
            && let Some(weight) = RowParameter::new(&self.weight, row_shape)
            && let Some(bias) = RowParameter::new(&self.bias, row_shape)
        {
            let compute_rows = |rows: ContiguousRows<'_>| {
                rows.for_each_group(|group| {
                    tuned.run(FusedLayerNorm { group, centre, weight, bias, epsilon });
                });
            };
            if let Some(rows) =
                ContiguousRows::find(input.erased(), Output::new(&mut output), axes.clone())
            {
                compute_rows(rows);
                return Ok(());
            }

            // If only the input's rows are scattered, a transposed copy of it suits the kernel.
            if let Operand::View(scattered) = &input
                && axes.len() == 1
                && suits_transposing(&output, first_axis)
            {
                return for_each_transposed(isa, scattered, output, first_axis, &compute_rows);
            }
        }

        let weight = self.weight.clone().stretch(output.shape())?;
        let bias = self.bias.clone().stretch(output.shape())?;
        let axes: Shape = axes.collect();
        for_each_slab(&[input, weight.into(), bias.into()], output, &axes, &mut |slab| {
            normalise_in_steps(isa, &axes, centre, epsilon, slab)
        })
    }
}

fn check_broadcast(name: &str, parameter: &View<'_, f32>, shape: &[usize]) -> Result<()> {
    if !Input::new(parameter).broadcasts_to(shape) {
        refuse!(OPERATION, "{name} {:?} does not broadcast to input {shape:?}", parameter.shape());
    }
    Ok(())
}

fn normalise_in_steps(
    isa: Isa,
    axes: &[usize],
    centre: Centre,
    epsilon: f32,
    slab: Slab<'_, '_, 3>,
) -> Result<()> {
    let [input, weight, bias] = slab.inputs;
    let [mut means, mut scales] = slab.statistics;
    let mut output = slab.output;

    // `scales` first receives the variances, which are then turned into scales in place.
    let values = input.view_or(&output);
    match centre {
        Centre::Mean => moments(isa, values, axes, means.reborrow(), scales.reborrow())?,
        Centre::Zero => {
            fill(isa, 0.0, means.reborrow());
            mean_squared_deviations(isa, &values, axes, means.view(), scales.reborrow())?;
        }
    }
    let to_scale = |variance| inverse_deviation(variance, epsilon);
    map_with(isa, Operand::Output, scales.reborrow(), to_scale)?;

    let means = Operand::View(means.into_view());
    let scales = Operand::View(scales.into_view());
    let inputs = [input, &means, &scales, weight, bias].map(Operand::erased);
    let normalise = vector_function!(|x, mean, scale, weight, bias| {
        ((x - mean) * scale).mul_add(weight, bias)
    });
    Zip::new(OPERATION, isa, inputs, Output::new(&mut output)).vectors(normalise)
}

/// A weight or a bias that is the same for every row.
#[derive(Clone, Copy)]
enum RowParameter<'a> {
    Scalar(f32),
    /// One value for each element of a row.
    PerElement(&'a [f32]),
}

impl<'a> RowParameter<'a> {
    /// Takes a parameter that is one value, or one contiguous row of `row_shape`, which may be
    /// broadcast over the rows.
    fn new(parameter: &View<'a, f32>, row_shape: &[usize]) -> Option<Self> {
        let mut parameter = parameter.clone();
        while parameter.rank() > row_shape.len()
            && (parameter.shape()[0] == 1 || parameter.strides()[0] == 0)
        {
            parameter = parameter.select(0, 0).ok()?;
        }
        let values = parameter.as_slice()?;
        if let &[value] = values {
            return Some(Self::Scalar(value));
        }
        let is_one_row =
            parameter.shape().ends_with(row_shape) && values.len() == product(row_shape);
        is_one_row.then_some(Self::PerElement(values))
    }

    /// Loads the values for some indices of a row, at most a vector of them.
    #[inline(always)]
    fn load<S: Simd>(self, simd: S, indices: Range<usize>) -> S::F32 {
        match self {
            Self::Scalar(value) => simd.splat(value),
            Self::PerElement(values) => simd.load_partial(&values[indices]),
        }
    }
}

/// The kernel for contiguous rows. It makes three passes over a group: for each row's mean if that is
/// the centre, for its variance, and to normalise it.
struct FusedLayerNorm<'a> {
    group: &'a RowGroup<'a>,
    centre: Centre,
    weight: RowParameter<'a>,
    bias: RowParameter<'a>,
    epsilon: f32,
}

impl Kernel for FusedLayerNorm<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { group, centre, weight, bias, epsilon } = self;

        let mut means = [0.0; MAX_GROUP_ROWS];
        if centre == Centre::Mean {
            for (row, mean) in group.iter().zip(&mut means) {
                let step =
                    always_inline!(|lanes, first, count| lanes + row.read(simd, first, count));
                *mean = fold_in_fixed_order::<S, Sum>(simd, row.len(), step) / row.len() as f32;
            }
        }

        let mut scales = [0.0; MAX_GROUP_ROWS];
        for ((row, &mean), scale) in group.iter().zip(&means).zip(&mut scales) {
            let step = always_inline!(|lanes, first, count| {
                SquaredDeviations::step(lanes, row.read(simd, first, count), simd.splat(mean))
            });
            let squares = fold_in_fixed_order::<S, Sum>(simd, row.len(), step);
            *scale = inverse_deviation(squares / row.len() as f32, epsilon);
        }

        for ((row, &mean), &scale) in group.iter().zip(&means).zip(&scales) {
            let mean = simd.splat(mean);
            let scale = simd.splat(scale);
            let normalise = always_inline!(|x: S::F32, indices: Range<usize>| {
                let standardised = (x - mean) * scale;
                standardised.mul_add(weight.load(simd, indices.clone()), bias.load(simd, indices))
            });
            row.map(simd, normalise);
        }
    }
}
