//! The weights of attention.

use bandwise_ops::attention::{ATTENTION_ROWS, AttentionWeights, Undefined};
use bandwise_simd::{Isa, LANES};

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
        let stride = len.next_multiple_of(LANES);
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
fn bad_arguments_are_refused() {
    let weigh = |len: usize, mask_shape: [usize; 2], scratch_len: usize| {
        let operands = AttentionWeights {
            scale: SCALE,
            undefined: Undefined::Stays,
            len,
            scores: &mut [0.0; 32],
            mask: Some(view(&[0.0; 6], &mask_shape)),
            scratch: &mut vec![0.0; scratch_len],
        };
        operands.compute(Isa::best())
    };
    assert_eq!(weigh(3, [2, 3], 256), Ok(()));
    for len in [0, 40, usize::MAX] {
        assert!(refusal(weigh(len, [2, 3], 256)).contains("32 scores are not whole rows"));
    }
    assert_eq!(
        refusal(weigh(3, [3, 2], 256)),
        "attention_weights: the mask must have shape [2, 3], not [3, 2]"
    );
    assert_eq!(
        refusal(weigh(3, [2, 3], 255)),
        "attention_weights: a scratch of 255 elements does not hold 16 rows of 16"
    );
}
