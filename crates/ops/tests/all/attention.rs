//! The weights of attention.

use bandwise_ops::attention::{ATTENTION_ROWS, AttentionWeights, Undefined, row_stride};
use bandwise_simd::Isa;

use crate::arrays::{Dice, assert_near, check, refusal, view};

const SCALE: f32 = 0.5;

fn plain_weights(scores: &[f32], mask: &[f32], undefined: Undefined) -> Vec<f64> {
    let pairs = scores.iter().zip(mask);
    let masked: Vec<f64> = pairs.map(|(score, term)| f64::from(SCALE * score + term)).collect();
    let sum: f64 = masked.iter().map(|score| score.exp()).sum();
    let weights: Vec<f64> = masked.iter().map(|score| score.exp() / sum).collect();

    let becomes_zeros = match undefined {
        Undefined::Stays => false,
        Undefined::Zero => weights[0].is_nan(),
        Undefined::ZeroIfMasked => masked.iter().all(|&score| score == f64::NEG_INFINITY),
    };
    if becomes_zeros { vec![0.0; scores.len()] } else { weights }
}

fn mask_term(dice: &mut Dice) -> f32 {
    if dice.flip() { f32::NEG_INFINITY } else { dice.float() }
}

#[test]
fn weights_equal_a_plain_softmax_under_any_mask() {
    check(200, |isa, dice| {
        let rows = dice.pick(&[1, 5, 16, 17, 40]);
        let len = dice.pick::<usize>(&[1, 2, 3, 16, 21, 50]);
        let stride = row_stride(len);
        let undefined = dice.pick(&[Undefined::Stays, Undefined::Zero, Undefined::ZeroIfMasked]);
        let mask = dice.broadcastable_array(&[rows, len], mask_term);
        let has_mask = dice.below(4) != 0;

        // The padding and the scratch start out as NaN, and so does one score.
        let mut scores = vec![f32::NAN; rows * stride];
        for row in scores.chunks_mut(stride) {
            row[..len].fill_with(|| dice.float());
        }
        scores[dice.below(rows) * stride] = f32::NAN;
        let before = scores.clone();

        let operands = AttentionWeights {
            scale: SCALE,
            undefined,
            len,
            scores: &mut scores,
            mask: has_mask.then(|| mask.view().stretch(&[rows, len]).unwrap()),
            seen: None,
            sink: None,
            scratch: &mut vec![f32::NAN; ATTENTION_ROWS * stride],
        };
        operands.compute(isa).unwrap();

        let terms = if has_mask { mask.broadcast_to(&[rows, len]) } else { vec![0.0; rows * len] };
        for (row, terms) in terms.chunks(len).enumerate() {
            let want = plain_weights(&before[row * stride..][..len], terms, undefined);
            assert_near(&scores[row * stride..][..len], &want, 2e-6);
        }
    });
}

#[test]
fn a_row_weighs_only_the_keys_that_it_sees_and_its_sink() {
    check(200, |isa, dice| {
        let rows = dice.pick(&[1, 5, 17]);
        let len = dice.pick::<usize>(&[1, 3, 16, 17, 50]);
        let stride = row_stride(len);
        let sink = dice.flip().then(|| dice.float());

        // Every score that its row does not see is NaN.
        let mut scores = vec![f32::NAN; rows * stride];
        let mut seen = Vec::new();
        for row in scores.chunks_mut(stride) {
            let end = dice.below(len + 1);
            let keys = dice.below(end + 1)..end;
            row[keys.clone()].fill_with(|| dice.float());
            seen.push(keys);
        }
        let before = scores.clone();

        let operands = AttentionWeights {
            scale: SCALE,
            undefined: Undefined::Stays,
            len,
            scores: &mut scores,
            mask: None,
            seen: Some(&seen),
            sink,
            scratch: &mut vec![f32::NAN; ATTENTION_ROWS * stride],
        };
        operands.compute(isa).unwrap();

        for (row, keys) in seen.into_iter().enumerate() {
            let mut powers = vec![0.0; len];
            for key in keys {
                powers[key] = f64::from(SCALE * before[row * stride + key]).exp();
            }
            let sum = powers.iter().sum::<f64>() + sink.map_or(0.0, |sink| f64::from(sink).exp());
            let weight = |&power: &f64| if power == 0.0 { 0.0 } else { power / sum };
            let want: Vec<f64> = powers.iter().map(weight).collect();
            assert_near(&scores[row * stride..][..len], &want, 2e-6);
        }
    });
}

#[test]
fn bad_arguments_are_refused() {
    let weigh = |len: usize, mask_shape: [usize; 2], scratch_len: usize| {
        let operands = AttentionWeights {
            scale: SCALE,
            undefined: Undefined::Stays,
            len,
            scores: &mut [0.0; 64],
            mask: Some(view(&[0.0; 6], &mask_shape)),
            seen: None,
            sink: None,
            scratch: &mut vec![0.0; scratch_len],
        };
        operands.compute(Isa::best())
    };
    assert_eq!(weigh(3, [2, 3], 512), Ok(()));
    for len in [0, 20, usize::MAX] {
        assert!(refusal(weigh(len, [2, 3], 512)).contains("64 scores are not whole rows"));
    }
    assert_eq!(
        refusal(weigh(3, [3, 2], 512)),
        "attention_weights: the mask must have shape [2, 3], not [3, 2]"
    );
    assert_eq!(
        refusal(weigh(3, [2, 3], 511)),
        "attention_weights: a scratch of 511 elements does not hold 16 rows of 32"
    );
}
