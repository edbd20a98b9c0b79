//! The kernels for views whose element type is known only at run time.

use bandwise_ops::dynamic::{self, DynSplitReduction};
use bandwise_ops::{Binary, Comparison, Error, Pool, Reduction, Tie, Unary};
use bandwise_simd::Isa;
use bandwise_storage::{Element, ElementType};
use bandwise_view::{DynViewMut, Window};

use crate::arrays::{Dice, check, dyn_view, dyn_view_mut, element_count, refusal};

/// What a kernel writes into an output of `shape`.
fn output_of<T: Element>(
    shape: &[usize],
    kernel: impl FnOnce(DynViewMut<'_>) -> Result<(), Error>,
) -> Result<Vec<T>, Error> {
    let mut output = vec![T::default(); element_count(shape)];
    kernel(dyn_view_mut(&mut output, shape))?;
    Ok(output)
}

#[test]
fn dynamic_kernels_equal_plain_loops() {
    check(20, |isa, dice| {
        let shape = [1 + dice.below(200)];
        let draw = |dice: &mut Dice| dice.below(200) as i16 - 100;
        let xs = dice.vec(shape[0], draw);
        let ys = dice.vec(shape[0], draw);
        let x = dyn_view(&xs, &shape);
        let y = dyn_view(&ys, &shape);
        let pairs = || xs.iter().copied().zip(ys.iter().copied());

        let floats = output_of(&shape, |output| dynamic::cast(isa, x.clone(), output));
        assert_eq!(floats, Ok(xs.iter().map(|&x| f64::from(x)).collect()));

        let sizes = output_of(&shape, |output| dynamic::map(isa, Unary::Abs, Some(&x), output));
        assert_eq!(sizes, Ok(xs.iter().map(|x| x.abs()).collect()));

        let differences = output_of(&shape, |output| {
            dynamic::combine(isa, Binary::Sub, Some(&x), Some(&y), output)
        });
        assert_eq!(differences, Ok(pairs().map(|(x, y)| x - y).collect()));

        // The lower bound is the output, which holds zeros.
        let clamped =
            output_of(&shape, |output| dynamic::clamp(isa, Some(&x), None, Some(&y), output));
        assert_eq!(clamped, Ok(pairs().map(|(x, y)| x.max(0).min(y)).collect()));

        let is_greater = output_of::<bool>(&shape, |output| {
            dynamic::compare(isa, Comparison::Greater, &x, &y, output)
        });
        assert_eq!(is_greater, Ok(pairs().map(|(x, y)| x > y).collect()));

        let mask = is_greater.unwrap();
        let larger = output_of(&shape, |output| {
            dynamic::select(isa, dyn_view(&mask, &shape), Some(x.clone()), Some(y.clone()), output)
        });
        assert_eq!(larger, Ok(pairs().map(|(x, y)| x.max(y)).collect()));

        let sum = output_of(&[], |output| dynamic::reduce(isa, Reduction::Sum, &x, &[0], output));
        assert_eq!(sum, Ok(vec![xs.iter().sum::<i16>()]));

        // Of equal elements, `max_by_key` takes the last and `min_by_key` the first.
        let last_max = (0..xs.len()).max_by_key(|&index| xs[index]).unwrap() as i64;
        let first_min = (0..xs.len()).min_by_key(|&index| xs[index]).unwrap() as i64;
        let argmax = output_of(&[], |output| dynamic::argmax(isa, &x, &[0], Tie::Last, output));
        let argmin = output_of(&[], |output| dynamic::argmin(isa, &x, &[0], Tie::First, output));
        assert_eq!(argmax, Ok(vec![last_max]));
        assert_eq!(argmin, Ok(vec![first_min]));
    });
}

#[test]
fn wrong_types_are_refused() {
    let isa = Isa::best();
    let shape = [1, 1];
    let signed = dyn_view(&[1i32], &shape);
    let unsigned = dyn_view(&[1u32], &shape);
    let mask = dyn_view(&[true], &shape);
    let pool = Pool::max(Window::new(1), Window::new(1));
    let split = DynSplitReduction::new(ElementType::I32, Reduction::Sum, 1, 1);

    type Kernel<'a> = &'a dyn Fn(DynViewMut<'_>) -> Result<(), Error>;
    let into_u32: [(Kernel<'_>, &str); 11] = [
        (
            &|output| dynamic::map(isa, Unary::Neg, Some(&signed), output),
            "map: the input must hold u32, not i32",
        ),
        (
            &|output| dynamic::combine(isa, Binary::Add, None, Some(&signed), output),
            "combine: the input must hold u32, not i32",
        ),
        (
            &|output| dynamic::clamp(isa, None, None, Some(&signed), output),
            "clamp: the input must hold u32, not i32",
        ),
        (
            &|output| dynamic::compare(isa, Comparison::Equal, &signed, &unsigned, output),
            "compare: the right input must hold i32, not u32",
        ),
        (
            &|output| dynamic::compare(isa, Comparison::Less, &signed, &signed, output),
            "compare: the output must hold bool, not u32",
        ),
        (
            &|output| dynamic::select(isa, signed.clone(), None, None, output),
            "select: the input must hold bool, not i32",
        ),
        (
            &|output| dynamic::reduce(isa, Reduction::Sum, &signed, &[], output),
            "reduce: the input must hold u32, not i32",
        ),
        (
            &|output| dynamic::argmax(isa, &signed, &[], Tie::First, output),
            "argmax: the output must hold i64, not u32",
        ),
        (
            &|output| pool.compute_any(isa, signed.clone(), output),
            "max_pool: the input must hold u32, not i32",
        ),
        (
            &|output| split.compute(isa, 0, &signed, &[], output),
            "reduce: the partial result must hold i32, not u32",
        ),
        (
            &|output| split.merge(isa, dyn_view_mut(&mut [1i32], &[1, 1, 1]), output),
            "reduce: the output must hold i32, not u32",
        ),
    ];
    for (kernel, message) in into_u32 {
        assert_eq!(refusal(output_of::<u32>(&shape, kernel)), message);
    }

    let into_bool: [Kernel<'_>; 4] = [
        &|output| dynamic::map(isa, Unary::Neg, None, output),
        &|output| dynamic::combine(isa, Binary::Add, None, None, output),
        &|output| dynamic::reduce(isa, Reduction::Sum, &mask, &[], output),
        &|output| pool.compute_any(isa, mask.clone(), output),
    ];
    for kernel in into_bool {
        assert!(refusal(output_of::<bool>(&shape, kernel)).contains("bool has no arithmetic"));
    }
}
