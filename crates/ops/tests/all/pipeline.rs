//! Pipelines of elementwise steps, against a plain loop.

use bandwise_ops::{MAX_PIPELINE_INPUTS, PipelineStep, pipeline};
use bandwise_simd::{Activation, Isa};

use crate::arrays::{Dice, bits, check, view, view_mut};

fn draw_step(dice: &mut Dice, inputs: usize) -> PipelineStep {
    let input = dice.below(inputs);
    let shift = dice.below(inputs);
    dice.pick(&[
        PipelineStep::Add(input),
        PipelineStep::Sub(input),
        PipelineStep::Mul(input),
        PipelineStep::Div(input),
        PipelineStep::Prelu(input),
        PipelineStep::ScaleAndShift { scale: input, shift },
        PipelineStep::Clamp { min: -1.5, max: 2.5 },
        PipelineStep::LeakyRelu(0.3),
        PipelineStep::HardSigmoid { alpha: 0.2, beta: 0.5 },
        PipelineStep::HardSwish,
    ])
}

/// What a step makes of `x`, given the same element of each input.
fn plain_step(step: PipelineStep, x: f32, input: impl Fn(usize) -> f32) -> f32 {
    let leak = |slope: f32| if x < 0.0 { x * slope } else { x };
    match step {
        PipelineStep::Add(addend) => x + input(addend),
        PipelineStep::Sub(subtrahend) => x - input(subtrahend),
        PipelineStep::Mul(factor) => x * input(factor),
        PipelineStep::Div(divisor) => x / input(divisor),
        PipelineStep::Prelu(slope) => leak(input(slope)),
        PipelineStep::ScaleAndShift { scale, shift } => x.mul_add(input(scale), input(shift)),
        PipelineStep::Clamp { min, max } => x.clamp(min, max),
        PipelineStep::LeakyRelu(slope) => leak(slope),
        PipelineStep::HardSigmoid { alpha, beta } => x.mul_add(alpha, beta).clamp(0.0, 1.0),
        PipelineStep::HardSwish => {
            let x = x.clamp(-3.0, f32::INFINITY);
            x * ((x + 3.0) * (1.0 / 6.0)).clamp(0.0, 1.0)
        }
        other => unreachable!("{other:?} is never drawn"),
    }
}

#[test]
fn a_pipeline_equals_a_plain_loop_in_any_layout() {
    check(500, |isa, dice| {
        let rank = dice.below(5);
        let shape = dice.shape(rank, 10_000);
        let input_count = 1 + dice.below(MAX_PIPELINE_INPUTS);
        let inputs =
            dice.vec(input_count, |dice| dice.broadcastable_array(&shape, Dice::wild_float));
        let step_count = dice.below(6);
        let steps = dice.vec(step_count, |dice| draw_step(dice, input_count));

        let values: Vec<Vec<f32>> = inputs.iter().map(|input| input.broadcast_to(&shape)).collect();
        let mut want = values[0].clone();
        for (position, x) in want.iter_mut().enumerate() {
            for &step in &steps {
                *x = plain_step(step, *x, |input| values[input][position]);
            }
        }

        let mut output = dice.array(&shape, Dice::wild_float);
        let mut expected = output.clone();
        expected.set(&want);
        let views: Vec<_> = inputs.iter().map(|input| input.view()).collect();
        pipeline(isa, &views, &steps, output.view_mut()).unwrap();
        // The gaps between the output's elements must be as they were.
        assert!(bits(&output.memory) == bits(&expected.memory), "{shape:?}, {steps:?}");
    });
}

#[test]
fn only_cheap_activations_are_steps() {
    let clamp = PipelineStep::Clamp { min: 0.0, max: 6.0 };
    assert_eq!(PipelineStep::activation(Activation::Relu6), Some(clamp));
    assert_eq!(PipelineStep::activation(Activation::Silu), None);
}

#[test]
fn a_pipeline_refuses_inputs_that_are_missing_or_do_not_broadcast() {
    let refusal = |shapes: &[&[usize]], step: PipelineStep| {
        let ones = [1.0; 3];
        let inputs: Vec<_> =
            shapes.iter().map(|shape| view(&ones[..shape.iter().product()], shape)).collect();
        let result = pipeline(Isa::best(), &inputs, &[step], view_mut(&mut [0.0; 2], &[2]));
        result.unwrap_err().to_string()
    };
    assert!(refusal(&[], PipelineStep::HardSwish).contains("1 to 5 inputs, not 0"));
    assert!(refusal(&[&[2]], PipelineStep::Add(1)).contains("Add(1) reads past"));
    assert!(refusal(&[&[2], &[3]], PipelineStep::Add(1)).contains("[3]"));
    assert!(refusal(&[&[2], &[1, 1]], PipelineStep::Add(1)).contains("[1, 1]"));
}
