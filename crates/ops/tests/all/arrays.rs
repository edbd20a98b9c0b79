//! Seeded random arrays in random layouts, and the helpers that all tests share.

use std::fmt::Debug;

use bandwise_ops::Error;
use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, Layout, Slice, View, ViewMut};
use proptest::prelude::any;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// Runs `test` on the same `cases` seeds every time, on each instruction set.
pub(crate) fn check(cases: u32, test: impl Fn(Isa, &mut Dice)) {
    let config =
        Config { cases, failure_persistence: None, max_shrink_iters: 0, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::XorShift));
    let outcome = runner.run(&any::<u64>(), |seed| {
        for isa in Isa::available() {
            test(isa, &mut Dice { state: seed });
        }
        Ok(())
    });
    outcome.unwrap();
}

/// A small random generator.
pub(crate) struct Dice {
    state: u64,
}

/// A way to draw the elements of an array.
pub(crate) type DrawFloat = fn(&mut Dice) -> f32;

/// How one axis of an array lies within a larger, dense one.
#[derive(Clone, Copy)]
struct Spacing {
    /// The unused indices before the first one.
    gap: usize,
    step: isize,
}

impl Spacing {
    const DENSE: Self = Self { gap: 0, step: 1 };
    const CHOICES: [Self; 5] = [
        Self::DENSE,
        Self::DENSE,
        Self { gap: 3, step: 1 },
        Self { gap: 0, step: -1 },
        Self { gap: 0, step: 2 },
    ];
}

impl Dice {
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.state >> 33) as usize % bound
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn flip(&mut self) -> bool {
        self.pick(&[false, true])
    }

    /// A float from -4 to 4.
    pub(crate) fn float(&mut self) -> f32 {
        self.below(1 << 24) as f32 / (1 << 21) as f32 - 4.0
    }

    /// A float that is now and then a zero of either sign, an infinity or NaN.
    pub(crate) fn wild_float(&mut self) -> f32 {
        match self.below(40) {
            0 => self.pick(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY]),
            1..8 => self.pick(&[0.0, -0.0, 2.0]),
            _ => self.float(),
        }
    }

    pub(crate) fn vec<T>(&mut self, len: usize, mut draw: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..len).map(|_| draw(self)).collect()
    }

    /// A shape of lengths around the vector and block sizes, with at most `limit` elements in all.
    pub(crate) fn shape(&mut self, rank: usize, limit: usize) -> Vec<usize> {
        const LENS: &[usize] =
            &[1, 1, 2, 3, 4, 5, 7, 15, 16, 17, 32, 33, 50, 70, 130, 256, 257, 700, 2100, 9000];
        loop {
            let shape = self.vec(rank, |dice| dice.pick(LENS));
            if element_count(&shape) <= limit {
                return shape;
            }
        }
    }

    /// A shape of lengths from 1 to 4.
    pub(crate) fn small_shape(&mut self, rank: usize) -> Vec<usize> {
        self.vec(rank, |dice| 1 + dice.below(4))
    }

    /// A shape that broadcasts to `shape`.
    pub(crate) fn broadcastable(&mut self, shape: &[usize]) -> Vec<usize> {
        if self.below(2) == 0 {
            return shape.to_vec();
        }
        let dropped_axes = self.below(shape.len() + 1) / 2;
        shape[dropped_axes..].iter().map(|&len| self.pick(&[1, len])).collect()
    }

    /// An order of axes: random, channels-last or row-major.
    fn axis_order(&mut self, rank: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..rank).collect();
        match self.below(3) {
            0 => {
                for end in 1..rank {
                    order.swap(end, self.below(end + 1));
                }
            }
            1 if rank > 2 => order[1..].rotate_left(1),
            _ => {}
        }
        order
    }

    /// A layout in any order of axes, either dense or with gaps, steps and reversed axes.
    fn layout(&mut self, shape: &[usize]) -> Layout {
        let order = self.axis_order(shape.len());
        let spacings = if self.below(2) == 0 {
            vec![Spacing::DENSE; shape.len()]
        } else {
            self.vec(shape.len(), |dice| dice.pick(&Spacing::CHOICES))
        };

        let mut outer_shape = Vec::new();
        for (len, spacing) in shape.iter().zip(&spacings) {
            outer_shape.push((len + spacing.gap) * spacing.step.unsigned_abs());
        }
        let mut layout = Layout::dense(&outer_shape, &order).unwrap();
        for (axis, &Spacing { gap, step }) in spacings.iter().enumerate() {
            layout = layout.slice(axis, Slice::from(..).step(step)).unwrap();
            layout = layout.narrow(axis, gap..gap + shape[axis]).unwrap();
        }
        layout
    }

    /// An array in a random layout, with a drawn value in every element and every gap.
    pub(crate) fn array<T: Element>(
        &mut self,
        shape: &[usize],
        draw: impl FnMut(&mut Self) -> T,
    ) -> Array<T> {
        let layout = self.layout(shape);
        Array { memory: self.vec(layout.span().end, draw), layout }
    }

    /// An array that broadcasts to `shape`.
    pub(crate) fn broadcastable_array(&mut self, shape: &[usize], draw: DrawFloat) -> Array<f32> {
        let own_shape = self.broadcastable(shape);
        self.array(&own_shape, draw)
    }

    /// An array of zeros in a random layout.
    pub(crate) fn blank<T: Element>(&mut self, shape: &[usize]) -> Array<T> {
        self.array(shape, |_| T::default())
    }

    /// The same elements in another layout.
    pub(crate) fn relaid<T: Element>(&mut self, array: &Array<T>) -> Array<T> {
        let mut other = self.blank(array.layout.shape());
        other.set(&array.to_vec());
        other
    }
}

/// Owned elements in any layout. The memory also holds the gaps between them.
#[derive(Clone)]
pub(crate) struct Array<T> {
    pub(crate) memory: Vec<T>,
    pub(crate) layout: Layout,
}

impl<T: Element> Array<T> {
    pub(crate) fn view(&self) -> View<'_, T> {
        View::from_layout(&self.memory, self.layout.clone()).unwrap()
    }

    pub(crate) fn view_mut(&mut self) -> ViewMut<'_, T> {
        ViewMut::from_layout(&mut self.memory, self.layout.clone()).unwrap()
    }

    /// The elements in row-major order.
    pub(crate) fn to_vec(&self) -> Vec<T> {
        self.view().to_vec()
    }

    /// The elements in row-major order, once they are broadcast to `shape`.
    pub(crate) fn broadcast_to(&self, shape: &[usize]) -> Vec<T> {
        self.view().stretch(shape).unwrap().to_vec()
    }

    /// Sets the elements in row-major order, and leaves the gaps.
    pub(crate) fn set(&mut self, values: &[T]) {
        let all_positions: Vec<usize> = (0..self.memory.len()).collect();
        let positions = View::from_layout(&all_positions, self.layout.clone()).unwrap();
        assert_eq!(positions.len(), values.len());
        for (&position, &value) in positions.iter().zip(values) {
            self.memory[position] = value;
        }
    }

    /// Applies `function` to the elements of each output of a reduction over `axes`. Both the
    /// outputs and their elements are in row-major order.
    pub(crate) fn per_output<R>(&self, axes: &[usize], function: impl FnMut(&[T]) -> R) -> Vec<R> {
        let mut kept_then_reduced: Vec<usize> = (0..self.layout.rank()).collect();
        kept_then_reduced.sort_by_key(|axis| axes.contains(axis));
        let elements = self.view().permute(&kept_then_reduced).unwrap().to_vec();
        let count = axes.iter().map(|&axis| self.layout.shape()[axis]).product();
        elements.chunks(count).map(function).collect()
    }
}

pub(crate) fn view<'a, T>(values: &'a [T], shape: &[usize]) -> View<'a, T> {
    View::from_slice(values, shape).unwrap()
}

pub(crate) fn view_mut<'a, T>(values: &'a mut [T], shape: &[usize]) -> ViewMut<'a, T> {
    ViewMut::from_slice(values, shape).unwrap()
}

pub(crate) fn dyn_view<'a, T: Element>(values: &'a [T], shape: &[usize]) -> DynView<'a> {
    view(values, shape).into()
}

pub(crate) fn dyn_view_mut<'a, T: Element>(values: &'a mut [T], shape: &[usize]) -> DynViewMut<'a> {
    view_mut(values, shape).into()
}

pub(crate) fn element_count(shape: &[usize]) -> usize {
    shape.iter().product()
}

/// The coordinates of every element of `shape`, in row-major order.
pub(crate) fn all_coordinates(shape: &[usize]) -> Vec<Vec<usize>> {
    let mut all = vec![Vec::new()];
    for &len in shape {
        let mut longer = Vec::new();
        for prefix in &all {
            longer.extend((0..len).map(|index| [prefix, &[index][..]].concat()));
        }
        all = longer;
    }
    all
}

/// The row-major position of `coordinates` in `shape`.
pub(crate) fn flat_index(coordinates: &[usize], shape: &[usize]) -> usize {
    assert_eq!(coordinates.len(), shape.len());
    coordinates.iter().zip(shape).fold(0, |flat, (index, len)| flat * len + index)
}

/// The bits of each value, with every NaN alike.
pub(crate) fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| if value.is_nan() { u32::MAX } else { value.to_bits() }).collect()
}

/// Asserts that each value is within `tolerance` of its partner, or that both are NaN.
#[track_caller]
pub(crate) fn assert_near(got: &[f32], want: &[f64], tolerance: f64) {
    assert_eq!(got.len(), want.len());
    for (index, (&got, &want)) in got.iter().zip(want).enumerate() {
        let is_near = (f64::from(got) - want).abs() <= tolerance;
        assert!(is_near || (got.is_nan() && want.is_nan()), "{got} is not {want} at {index}");
    }
}

/// The message with which a kernel refused its arguments.
#[track_caller]
pub(crate) fn refusal<T: Debug>(outcome: Result<T, Error>) -> String {
    outcome.unwrap_err().to_string()
}
