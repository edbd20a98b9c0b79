//! Attention over one head of keys and values.

use std::ops::Range;

use bandwise_ops::Error;
use bandwise_ops::attention::{Adjust, Attention, AttentionSize, ScoreRegion, Undefined};
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};

use crate::arrays::{Dice, assert_near, bits, check, refusal, view, view_mut};

const SCALE: f32 = 0.07;

/// The operands of one call, in row-major order.
struct Case {
    heads: usize,
    rows: usize,
    size: AttentionSize,
    queries: Vec<f32>,
    keys: Vec<f32>,
    values: Vec<f32>,
    mask: Option<Vec<f32>>,
    seen: Option<Vec<Range<usize>>>,
    sinks: Option<Vec<f32>>,
    undefined: Undefined,
}

fn mask_addend(dice: &mut Dice) -> f32 {
    if dice.flip() { f32::NEG_INFINITY } else { dice.float() }
}

/// What the tests' adjustment adds to a product. It differs from place to place.
fn bias(head: usize, row: usize, key: usize) -> f32 {
    ((head + 2 * row + 3 * key) % 7) as f32 / 4.0
}

fn add_bias(region: &ScoreRegion, mut products: ViewMut<'_, f32>) -> Result<(), Error> {
    for (head_index, head) in region.heads.clone().enumerate() {
        for (row_index, row) in region.rows.clone().enumerate() {
            let line = products.reborrow().select(0, head_index)?.select(0, row_index)?;
            for (product, key) in line.into_slice().unwrap().iter_mut().zip(region.keys.clone()) {
                *product += bias(head, row, key);
            }
        }
    }
    Ok(())
}

impl Case {
    fn random(dice: &mut Dice) -> Self {
        let (heads, rows) =
            dice.pick(&[(1, 1), (3, 1), (2, 4), (1, 9), (1, 30), (1, 53), (3, 17), (50, 1)]);
        let depth = dice.pick(&[0, 5, 16, 16, 32, 48]);
        let width = dice.pick(&[1, 16, 16, 21, 80]);
        let len = dice.pick(&[1, 2, 16, 21, 50, 101]);
        let queries = heads * rows;
        let key_range = |dice: &mut Dice| {
            let end = dice.below(len + 1);
            dice.below(end + 1)..end
        };
        let mut case = Self {
            heads,
            rows,
            size: AttentionSize { queries, depth, len, width, is_adjusted: dice.flip() },
            queries: dice.vec(queries * depth, Dice::float),
            keys: dice.vec(len * depth, Dice::float),
            values: dice.vec(len * width, Dice::float),
            mask: dice.flip().then(|| dice.vec(queries * len, mask_addend)),
            seen: dice.flip().then(|| dice.vec(queries, key_range)),
            sinks: dice.flip().then(|| dice.vec(heads, Dice::float)),
            undefined: dice.pick(&[Undefined::Stays, Undefined::Zero, Undefined::ZeroIfMasked]),
        };

        // Some cases have a NaN in one key, or in one value.
        if depth > 0 && dice.below(4) == 0 {
            case.keys[dice.below(len * depth)] = f32::NAN;
        }
        if dice.below(4) == 0 {
            case.values[dice.below(len * width)] = f32::NAN;
        }
        case
    }

    fn operands(&self) -> Attention<'_> {
        let Self { heads, rows, .. } = *self;
        let AttentionSize { depth, len, width, .. } = self.size;
        Attention {
            queries: view(&self.queries, &[heads, rows, depth]),
            keys: view(&self.keys, &[len, depth]),
            values: view(&self.values, &[len, width]),
            scale: SCALE,
            mask: self.mask.as_ref().map(|mask| view(mask, &[heads, rows, len])),
            seen: self.seen.as_deref(),
            sinks: self.sinks.as_ref().map(|sinks| view(sinks, &[heads])),
            undefined: self.undefined,
        }
    }

    fn compute(&self, isa: Isa, operands: &Attention<'_>, out: ViewMut<'_, f32>) {
        let adjust: Adjust<'_, Error> = &add_bias;
        let mut scratch = vec![f32::NAN; self.size.scratch_len()];
        operands.compute(isa, self.size.is_adjusted.then_some(adjust), out, &mut scratch).unwrap();
    }

    fn results(&self, isa: Isa) -> Vec<f32> {
        let mut results = vec![f32::NAN; self.size.queries * self.size.width];
        let out = view_mut(&mut results, &[self.heads, self.rows, self.size.width]);
        self.compute(isa, &self.operands(), out);
        results
    }

    fn plain_score(&self, query: usize, key: usize) -> f64 {
        let AttentionSize { depth, len, is_adjusted, .. } = self.size;
        let pairs = self.queries[query * depth..][..depth].iter().zip(&self.keys[key * depth..]);
        let mut product: f64 = pairs.map(|(&q, &k)| f64::from(q) * f64::from(k)).sum();
        if is_adjusted {
            product += f64::from(bias(query / self.rows, query % self.rows, key));
        }
        let addend = self.mask.as_ref().map_or(0.0, |mask| mask[query * len + key]);
        f64::from(SCALE) * product + f64::from(addend)
    }

    fn plain_result(&self, query: usize) -> Vec<f64> {
        let AttentionSize { len, width, .. } = self.size;
        let keys = self.seen.as_ref().map_or(0..len, |seen| seen[query].clone());
        let mut sums = vec![0.0; width];
        let mut total = 0.0;
        if let Some(sinks) = &self.sinks {
            total += f64::from(sinks[query / self.rows]).exp();
        }
        for key in keys.clone() {
            let weight = self.plain_score(query, key).exp();
            total += weight;
            for (sum, &value) in sums.iter_mut().zip(&self.values[key * width..]) {
                *sum += weight * f64::from(value);
            }
        }

        let gives_zeros = match self.undefined {
            Undefined::Stays => false,
            Undefined::Zero => total == 0.0 || total.is_nan(),
            Undefined::ZeroIfMasked => total == 0.0,
        };
        if gives_zeros || keys.is_empty() {
            return vec![0.0; width];
        }
        sums.iter().map(|sum| sum / total).collect()
    }
}

#[test]
fn results_equal_plain_loops() {
    check(300, |isa, dice| {
        let case = Case::random(dice);
        for (query, result) in case.results(isa).chunks(case.size.width).enumerate() {
            assert_near(result, &case.plain_result(query), 2e-5);
        }
    });
}

#[test]
fn the_bits_do_not_depend_on_the_strides_or_the_instruction_set() {
    check(200, |isa, dice| {
        let case = Case::random(dice);
        let dense = case.operands();
        let mut scatter = |view: &View<'_, f32>| {
            let mut array = dice.blank::<f32>(view.shape());
            array.set(&view.iter().copied().collect::<Vec<_>>());
            array
        };
        let [queries, keys, values] =
            [&dense.queries, &dense.keys, &dense.values].map(&mut scatter);
        let mask = dense.mask.as_ref().map(&mut scatter);
        let scattered = Attention {
            queries: queries.view(),
            keys: keys.view(),
            values: values.view(),
            mask: mask.as_ref().map(|mask| mask.view()),
            ..dense
        };
        let mut out = dice.blank(&[case.heads, case.rows, case.size.width]);
        case.compute(Isa::PORTABLE, &scattered, out.view_mut());
        let want = bits(&out.to_vec());

        assert_eq!(bits(&case.results(isa)), want);
        case.compute(isa, &scattered, out.view_mut());
        assert_eq!(bits(&out.to_vec()), want);
    });
}

#[test]
fn a_broadcast_mask_gives_the_bits_of_its_copies() {
    check(100, |isa, dice| {
        let mut case = Case::random(dice);
        let AttentionSize { queries, len, width, .. } = case.size;
        let row = dice.vec(len, mask_addend);
        case.mask = Some(row.repeat(queries));

        let mask = view(&row, &[1, 1, len]).stretch(&[case.heads, case.rows, len]).unwrap();
        let broadcast = Attention { mask: Some(mask), ..case.operands() };
        let mut results = vec![f32::NAN; queries * width];
        case.compute(isa, &broadcast, view_mut(&mut results, &[case.heads, case.rows, width]));
        assert_eq!(bits(&results), bits(&case.results(isa)));
    });
}

#[test]
fn bad_arguments_are_refused() {
    let zeros = [0.0; 6];
    let operands = || Attention {
        queries: view(&zeros, &[1, 2, 3]),
        keys: view(&zeros, &[2, 3]),
        values: view(&zeros, &[2, 3]),
        scale: SCALE,
        mask: None,
        seen: None,
        sinks: None,
        undefined: Undefined::Stays,
    };
    let needed =
        AttentionSize { queries: 2, depth: 3, len: 2, width: 3, is_adjusted: false }.scratch_len();
    let attend = |operands: Attention<'_>, scratch_len: usize| {
        let mut results = [0.0; 6];
        let out = view_mut(&mut results, &[1, 2, 3]);
        operands.compute::<Error>(Isa::best(), None, out, &mut vec![0.0; scratch_len])
    };
    let message = |operands: Attention<'_>| refusal(attend(operands, needed));

    assert_eq!(attend(operands(), needed), Ok(()));
    assert!(refusal(attend(operands(), needed - 1)).contains(&format!("but needs {needed}")));
    assert_eq!(
        message(Attention { mask: Some(view(&zeros, &[1, 3, 2])), ..operands() }),
        "attention: the mask must have shape [1, 2, 2], not [1, 3, 2]"
    );
    assert!(message(Attention { keys: view(&zeros, &[3, 2]), ..operands() }).contains("keys must"));
    assert!(
        message(Attention { queries: view(&zeros, &[6]), ..operands() }).contains("three axes")
    );
    assert!(
        message(Attention { seen: Some(&[0..1, 0..3]), ..operands() }).contains("within 2 keys")
    );
}
