//! Softmax and the norms.

use bandwise_ops::{Error, Norm, Operand, group_moments, log_softmax, softmax};
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};

use crate::arrays::{Array, Dice, DrawFloat, bits, check, element_count, refusal, view_mut};

/// Runs `kernel` out of place, and in place in two other layouts, of which one is row-major.
/// Checks that the bits agree, and returns the result.
fn in_three_layouts(
    isa: Isa,
    dice: &mut Dice,
    input: &Array<f32>,
    kernel: impl Fn(Isa, Operand<'_, f32>, ViewMut<'_, f32>) -> Result<(), Error>,
) -> Array<f32> {
    let shape = input.layout.shape();
    let mut output = dice.blank(shape);
    let mut other = dice.relaid(input);
    let mut row_major = input.to_vec();

    kernel(isa, input.view().into(), output.view_mut()).unwrap();
    kernel(isa, Operand::Output, other.view_mut()).unwrap();
    kernel(Isa::best(), Operand::Output, view_mut(&mut row_major, shape)).unwrap();
    assert!(
        bits(&output.to_vec()) == bits(&row_major),
        "{:?} to {:?}",
        input.layout,
        output.layout
    );
    assert!(bits(&other.to_vec()) == bits(&row_major), "{:?}", other.layout);
    output
}

/// Asserts a small relative error, in which a value counts as at least `floor` in size.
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

/// A large score, or now and then one that is masked out.
fn masked_score(dice: &mut Dice) -> f32 {
    if dice.below(4) == 0 { f32::NEG_INFINITY } else { dice.float() + 100.0 }
}

fn plain_log_softmax(row: &[f32]) -> Vec<f64> {
    let max = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let shifted: Vec<f64> = row.iter().map(|&x| f64::from(x) - f64::from(max)).collect();
    let log_sum = shifted.iter().map(|x| x.exp()).sum::<f64>().ln();
    shifted.iter().map(|x| x - log_sum).collect()
}

#[test]
fn softmax_is_right_and_the_same_in_any_layout() {
    check(200, |isa, dice| {
        let shape = dice.shape(3, 20_000);
        let axis = dice.below(3);
        let logarithm = dice.flip();
        let draw = dice.pick::<DrawFloat>(&[Dice::float, masked_score, Dice::wild_float]);
        let input = dice.array(&shape, draw);
        let output = in_three_layouts(isa, dice, &input, |isa, input, output| {
            if logarithm {
                log_softmax(isa, input, axis, output)
            } else {
                softmax(isa, input, axis, output)
            }
        });

        let got = output.per_output(&[axis], <[f32]>::to_vec).concat();
        let logarithms = input.per_output(&[axis], plain_log_softmax).concat();
        if logarithm {
            assert_close(&got, &logarithms, 1.0);
        } else {
            let want: Vec<f64> = logarithms.into_iter().map(f64::exp).collect();
            assert_close(&got, &want, 0.0);
        }
    });
}

const EPSILON: f32 = 0.5;

fn standardise(x: f32, mean: f64, variance: f64) -> f64 {
    (f64::from(x) - mean) / (variance + f64::from(EPSILON)).sqrt()
}

/// Standardises each run of `len` values by its own mean and variance.
fn standardise_runs(values: &[f32], len: usize) -> Vec<f64> {
    let mut results = Vec::new();
    for run in values.chunks(len) {
        let mean = run.iter().map(|&x| f64::from(x)).sum::<f64>() / len as f64;
        let variance = run.iter().map(|&x| (f64::from(x) - mean).powi(2)).sum::<f64>() / len as f64;
        results.extend(run.iter().map(|&x| standardise(x, mean, variance)));
    }
    results
}

/// A weight or a bias for a layer norm. It is usually the same for every row.
fn layer_parameter(dice: &mut Dice, shape: &[usize], first_axis: usize) -> Array<f32> {
    let first_varying_axis = dice.pick(&[first_axis, first_axis, first_axis, 0]);
    dice.broadcastable_array(&shape[first_varying_axis..], Dice::float)
}

#[test]
fn layer_norm_is_right_and_the_same_in_any_layout() {
    check(200, |isa, dice| {
        let shape = dice.shape(3, 20_000);
        let axis = dice.below(3);
        let input = dice.array(&shape, Dice::float);
        let weight = layer_parameter(dice, &shape, axis);
        let bias = layer_parameter(dice, &shape, axis);
        let norm = Norm::new().epsilon(EPSILON).weight(weight.view()).bias(bias.view());
        let output = in_three_layouts(isa, dice, &input, |isa, input, output| {
            norm.layer(isa, input, axis, output)
        });

        let weights = weight.broadcast_to(&shape);
        let biases = bias.broadcast_to(&shape);
        let mut want = standardise_runs(&input.to_vec(), element_count(&shape[axis..]));
        for (index, value) in want.iter_mut().enumerate() {
            *value = *value * f64::from(weights[index]) + f64::from(biases[index]);
        }
        assert_close(&output.to_vec(), &want, 4.0);
    });
}

#[test]
fn rms_norm_is_right_and_the_same_in_any_layout() {
    check(100, |isa, dice| {
        let shape = dice.shape(3, 20_000);
        let axis = dice.below(3);
        let input = dice.array(&shape, Dice::float);
        let weight = layer_parameter(dice, &shape, axis);
        let norm = Norm::new().epsilon(EPSILON).weight(weight.view());
        let output = in_three_layouts(isa, dice, &input, |isa, input, output| {
            norm.root_mean_square(isa, input, axis, output)
        });

        let weights = weight.broadcast_to(&shape);
        let mut want = Vec::new();
        for row in input.to_vec().chunks(element_count(&shape[axis..])) {
            let squares: f64 = row.iter().map(|&x| f64::from(x).powi(2)).sum();
            for &x in row {
                let weight = f64::from(weights[want.len()]);
                want.push(standardise(x, 0.0, squares / row.len() as f64) * weight);
            }
        }
        assert_close(&output.to_vec(), &want, 4.0);
    });
}

#[derive(Clone, Copy)]
enum ChannelNorm {
    Batch,
    Instance,
    Group,
}

#[test]
fn channel_norms_are_right_and_the_same_in_any_layout() {
    check(200, |isa, dice| {
        let rank = 2 + dice.below(3);
        let shape = dice.shape(rank, 20_000);
        let channels = shape[1];
        let pixels = element_count(&shape[2..]);
        let divisors: Vec<usize> = (1..=channels).filter(|groups| channels % groups == 0).collect();
        let kind = dice.pick(&[ChannelNorm::Batch, ChannelNorm::Instance, ChannelNorm::Group]);
        let groups = dice.pick(&divisors);
        let input = dice.array(&shape, Dice::float);
        let mut draw_parameter = || dice.array(&[channels], |dice| dice.float().abs());
        let weight = draw_parameter();
        let bias = draw_parameter();
        let mean = draw_parameter();
        let variance = draw_parameter();

        let norm = Norm::new().epsilon(EPSILON).weight(weight.view()).bias(bias.view());
        let output = in_three_layouts(isa, dice, &input, |isa, input, output| match kind {
            ChannelNorm::Batch => norm.batch(isa, input, mean.view(), variance.view(), output),
            ChannelNorm::Instance => norm.instance(isa, input, output),
            ChannelNorm::Group => norm.group(isa, input, groups, output),
        });

        let values = input.to_vec();
        let for_element = |parameter: &Array<f32>, index: usize| {
            f64::from(parameter.view()[[index / pixels % channels]])
        };
        let by_given_moments = |index: usize| {
            standardise(values[index], for_element(&mean, index), for_element(&variance, index))
        };
        let mut want = match kind {
            ChannelNorm::Batch => (0..values.len()).map(by_given_moments).collect(),
            ChannelNorm::Instance => standardise_runs(&values, pixels),
            ChannelNorm::Group => standardise_runs(&values, pixels * channels / groups),
        };
        for (index, value) in want.iter_mut().enumerate() {
            *value = *value * for_element(&weight, index) + for_element(&bias, index);
        }
        assert_close(&output.to_vec(), &want, 4.0);
    });
}

#[test]
fn group_moments_are_right_and_the_same_in_any_layout() {
    check(100, |isa, dice| {
        let shape = dice.shape(3, 20_000);
        let channels = shape[1];
        let divisors: Vec<usize> = (1..=channels).filter(|groups| channels % groups == 0).collect();
        let groups = dice.pick(&divisors);
        let input = dice.array(&shape, Dice::float);
        let relaid = dice.relaid(&input);

        let mut measure = |isa: Isa, input: &Array<f32>| {
            let mut mean = dice.blank(&shape[..2]);
            let mut variance = dice.blank(&shape[..2]);
            group_moments(isa, input.view(), groups, mean.view_mut(), variance.view_mut()).unwrap();
            (mean.to_vec(), variance.to_vec())
        };
        let (means, variances) = measure(isa, &input);
        let (other_means, other_variances) = measure(Isa::best(), &relaid);
        assert!(bits(&means) == bits(&other_means) && bits(&variances) == bits(&other_variances));

        let group_size = channels / groups;
        let mut want_means = Vec::new();
        let mut want_variances = Vec::new();
        for group in input.to_vec().chunks(group_size * shape[2]) {
            let len = group.len() as f64;
            let mean = group.iter().map(|&x| f64::from(x)).sum::<f64>() / len;
            let variance = group.iter().map(|&x| (f64::from(x) - mean).powi(2)).sum::<f64>() / len;
            want_means.extend(vec![mean; group_size]);
            want_variances.extend(vec![variance; group_size]);
        }
        assert_close(&means, &want_means, 4.0);
        assert_close(&variances, &want_variances, 4.0);
    });
}

#[test]
fn bad_arguments_are_refused() {
    let isa = Isa::best();
    let mut values = [0.0; 6];
    let mut output = view_mut(&mut values, &[1, 3, 2]);
    let norm = Norm::new().weight(View::from(&[1.0; 4][..]));
    assert_eq!(
        refusal(softmax(isa, Operand::Output, 3, output.reborrow())),
        "softmax: shape [1, 3, 2] has no axis 3"
    );
    assert_eq!(
        refusal(norm.layer(isa, Operand::Output, 2, output.reborrow())),
        "layer_norm: weight [4] does not broadcast to input [1, 3, 2]"
    );
    assert_eq!(
        refusal(norm.instance(isa, Operand::Output, output.reborrow())),
        "instance_norm: input [1, 3, 2] has 3 channels, but the weight is [4]"
    );
    assert_eq!(
        refusal(Norm::new().group(isa, Operand::Output, 2, output)),
        "group_norm: 3 channels do not form 2 equal groups"
    );
}
