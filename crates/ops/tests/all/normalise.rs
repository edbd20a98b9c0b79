use bandwise_ops::*;
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};

use crate::arrays::{Array, Dice, bits, check};
use crate::reduce::per_output;

type Outcome = Result<(), Error>;

/// Runs `kernel` out of place, and in place in two other layouts, of which one is row-major.
/// Checks that the bits agree, and returns the result.
fn in_three_layouts(
    isa: Isa,
    dice: &mut Dice,
    input: &Array<f32>,
    kernel: impl Fn(Isa, Operand<'_, f32>, ViewMut<'_, f32>) -> Outcome,
) -> Array<f32> {
    let shape = input.layout.shape();
    let (mut output, mut other, mut plain) =
        (dice.blank(shape), dice.relaid(input), input.to_vec());
    kernel(isa, input.view().into(), output.view_mut()).unwrap();
    kernel(isa, Operand::Output, other.view_mut()).unwrap();
    kernel(Isa::best(), Operand::Output, ViewMut::from_slice(&mut plain, shape).unwrap()).unwrap();
    assert!(bits(&output.to_vec()) == bits(&plain), "{:?} to {:?}", input.layout, output.layout);
    assert!(bits(&other.to_vec()) == bits(&plain), "{:?}", other.layout);
    output
}

fn assert_close(got: &[f32], want: &[f64], floor: f64) {
    assert_eq!(got.len(), want.len());
    for (&got, &want) in got.iter().zip(want) {
        let close = (f64::from(got) - want).abs() <= 2e-6 * want.abs().max(floor);
        assert!(
            (close && want.is_finite()) || bits(&[got]) == bits(&[want as f32]),
            "{got} is not {want}"
        );
    }
}

#[test]
fn softmax_is_right_and_the_same_in_any_layout() {
    check(200, |isa, dice| {
        let (shape, axis, logarithm) =
            (dice.shape(3, 20_000), dice.below(3), dice.pick(&[false, true]));
        let masked = |dice: &mut Dice| {
            if dice.below(4) == 0 { f32::NEG_INFINITY } else { dice.float() + 100.0 }
        };
        let value = dice.pick::<fn(&mut Dice) -> f32>(&[Dice::float, masked, Dice::wild_float]);
        let input = dice.array(&shape, value);
        let output = in_three_layouts(isa, dice, &input, |isa, input, output| {
            if logarithm {
                log_softmax(isa, input, axis, output)
            } else {
                softmax(isa, input, axis, output)
            }
        });
        let want = per_output(&input, &[axis], |row| {
            let most = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
            let shifted = || row.iter().map(|&x| f64::from(x) - f64::from(most));
            let log = shifted().map(f64::exp).sum::<f64>().ln();
            shifted().map(|x| if logarithm { x - log } else { (x - log).exp() }).collect::<Vec<_>>()
        });
        let got = per_output(&output, &[axis], <[f32]>::to_vec);
        assert_close(&got.concat(), &want.concat(), if logarithm { 1.0 } else { 0.0 });
    });
}

const EPSILON: f32 = 0.5;

/// Each run of `len` values, less its mean and over its deviation.
fn standardised(values: &[f32], len: usize) -> Vec<f64> {
    let mean = |values: &mut dyn Iterator<Item = f64>| values.sum::<f64>() / len as f64;
    let runs = values.chunks(len).flat_map(|run| {
        let wide = || run.iter().map(|&x| f64::from(x));
        let centre = mean(&mut wide());
        let variance = mean(&mut wide().map(|x| (x - centre).powi(2)));
        wide().map(move |x| (x - centre) / (variance + f64::from(EPSILON)).sqrt())
    });
    runs.collect()
}

#[test]
fn layer_norm_is_right_and_the_same_in_any_layout() {
    check(200, |isa, dice| {
        let (shape, axis) = (dice.shape(3, 20_000), dice.below(3));
        let input = dice.array(&shape, Dice::float);
        let [weight, bias] = [(); 2].map(|()| {
            let first = dice.pick(&[axis, axis, axis, 0]);
            let small = dice.shrunk(&shape[first..]);
            dice.array(&small, Dice::float)
        });
        let norm = Norm::new().epsilon(EPSILON).weight(weight.view()).bias(bias.view());
        let output = in_three_layouts(isa, dice, &input, |isa, input, output| {
            norm.layer(isa, input, axis, output)
        });
        let mut want = standardised(&input.to_vec(), shape[axis..].iter().product());
        for ((value, weight), bias) in
            want.iter_mut().zip(weight.stretched(&shape)).zip(bias.stretched(&shape))
        {
            *value = *value * f64::from(weight) + f64::from(bias);
        }
        assert_close(&output.to_vec(), &want, 4.0);
    });
}

#[test]
fn channel_norms_are_right_and_the_same_in_any_layout() {
    check(200, |isa, dice| {
        let rank = 2 + dice.below(3);
        let shape = dice.shape(rank, 20_000);
        let (channels, pixels) = (shape[1], shape[2..].iter().product::<usize>());
        let divisors: Vec<usize> = (1..=channels).filter(|groups| channels % groups == 0).collect();
        let (kind, groups) = (dice.below(3), dice.pick(&divisors));
        let input = dice.array(&shape, Dice::float);
        let parameters = [(); 4].map(|()| dice.array(&[channels], |dice| dice.float().abs()));
        let [weight, bias, mean, variance] = parameters.each_ref().map(Array::view);
        let norm = Norm::new().epsilon(EPSILON).weight(weight).bias(bias);
        let output = in_three_layouts(isa, dice, &input, |isa, input, output| match kind {
            0 => norm.batch(isa, input, mean.clone(), variance.clone(), output),
            1 => norm.instance(isa, input, output),
            _ => norm.group(isa, input, groups, output),
        });
        let values = input.to_vec();
        let mut want =
            standardised(&values, if kind == 1 { pixels } else { pixels * channels / groups });
        for (at, value) in want.iter_mut().enumerate() {
            let [weight, bias, mean, variance] = parameters
                .each_ref()
                .map(|array| f64::from(array.view()[[at / pixels % channels]]));
            if kind == 0 {
                *value = (f64::from(values[at]) - mean) / (variance + f64::from(EPSILON)).sqrt();
            }
            *value = *value * weight + bias;
        }
        assert_close(&output.to_vec(), &want, 4.0);
    });
}

#[test]
fn bad_arguments_are_refused() {
    let (isa, mut values) = (Isa::best(), [0.0; 6]);
    let mut output = ViewMut::from_slice(&mut values, &[1, 3, 2]).unwrap();
    let message = |outcome: Outcome| outcome.unwrap_err().to_string();
    let norm = Norm::new().weight(View::from(&[1.0; 4][..]));
    assert_eq!(
        message(softmax(isa, Operand::Output, 3, output.reborrow())),
        "softmax: shape [1, 3, 2] has no axis 3"
    );
    assert_eq!(
        message(norm.layer(isa, Operand::Output, 2, output.reborrow())),
        "layer_norm: weight [4] does not broadcast to input [1, 3, 2]"
    );
    assert_eq!(
        message(norm.instance(isa, Operand::Output, output.reborrow())),
        "instance_norm: input [1, 3, 2] has 3 channels, but the weight is [4]"
    );
    assert_eq!(
        message(Norm::new().group(isa, Operand::Output, 2, output)),
        "group_norm: 3 channels do not form 2 equal groups"
    );
}
