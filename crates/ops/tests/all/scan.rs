//! Running totals.

use bandwise_ops::scan::{Accumulation, Cumulative};

use crate::arrays::{
    Dice, all_coordinates, check, dyn_view, dyn_view_mut, element_count, flat_index, refusal,
};

/// The elements that make up the total at `coordinates`.
fn terms_at(scan: Cumulative, input: &[f64], shape: &[usize], coordinates: &[usize]) -> Vec<f64> {
    let here = coordinates[scan.axis];
    let mut terms = Vec::new();
    for index in 0..shape[scan.axis] {
        let comes_before = if scan.reverse { index > here } else { index < here };
        if comes_before || (index == here && !scan.exclusive) {
            let mut other = coordinates.to_vec();
            other[scan.axis] = index;
            terms.push(input[flat_index(&other, shape)]);
        }
    }
    terms
}

#[test]
fn totals_equal_plain_loops() {
    use Accumulation::{LogSumExp, Product, Sum};

    check(150, |_, dice| {
        let shape = dice.vec(3, |dice| dice.below(6));
        let input = dice.vec(element_count(&shape), |dice: &mut Dice| f64::from(dice.float()));
        let scan = Cumulative {
            accumulation: dice.pick(&[Sum, Product, LogSumExp]),
            axis: dice.below(3),
            exclusive: dice.flip(),
            reverse: dice.flip(),
        };
        let mut totals = vec![f64::NAN; input.len()];
        scan.compute(dyn_view(&input, &shape), dyn_view_mut(&mut totals, &shape)).unwrap();

        for (coordinates, got) in all_coordinates(&shape).iter().zip(totals) {
            let terms = terms_at(scan, &input, &shape, coordinates).into_iter();
            let want = match scan.accumulation {
                Sum => terms.sum(),
                Product => terms.product(),
                LogSumExp => terms.map(f64::exp).sum::<f64>().ln(),
            };
            assert!(got == want || (got - want).abs() < 1e-11, "{scan:?}: {got} is not {want}");
        }
    });
}

#[test]
fn integers_wrap_and_bad_arguments_are_refused() {
    let sum =
        Cumulative { accumulation: Accumulation::Sum, axis: 0, exclusive: false, reverse: false };
    let compute = |scan: Cumulative, output_shape: &[usize]| {
        let mut totals = [0u8; 2];
        scan.compute(dyn_view(&[200u8, 100], &[2]), dyn_view_mut(&mut totals, output_shape))?;
        Ok(totals)
    };
    assert_eq!(compute(sum, &[2]), Ok([200, 44]));
    assert!(refusal(compute(sum, &[1, 2])).contains("must have shape [2]"));
    assert!(refusal(compute(Cumulative { axis: 1, ..sum }, &[2])).contains("has no axis 1"));
    let log_sum_exp = Cumulative { accumulation: Accumulation::LogSumExp, ..sum };
    assert!(refusal(compute(log_sum_exp, &[2])).contains("not defined for u8"));
}
