//! Seeded random arrays in random layouts.

use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{Layout, Slice, View, ViewMut};
use proptest::prelude::any;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

/// Runs `test` on the same `cases` seeds every time, on each instruction set.
pub(crate) fn check(cases: u32, test: impl Fn(Isa, &mut Dice)) {
    let config =
        Config { cases, failure_persistence: None, max_shrink_iters: 0, ..Config::default() };
    let mut runner =
        TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::XorShift));
    let outcome = runner.run(&any::<u64>(), |seed| {
        Isa::available().for_each(|isa| test(isa, &mut Dice(seed)));
        Ok(())
    });
    outcome.unwrap();
}

pub(crate) struct Dice(pub(crate) u64);

impl Dice {
    pub(crate) fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn float(&mut self) -> f32 {
        self.below(1 << 24) as f32 / (1 << 21) as f32 - 4.0
    }

    /// Now and then a zero of either sign, an infinity or NaN.
    pub(crate) fn wild_float(&mut self) -> f32 {
        match self.below(40) {
            0 => self.pick(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY]),
            1..8 => self.pick(&[0.0, -0.0, 2.0]),
            _ => self.float(),
        }
    }

    /// Lengths around the vector and block sizes, with at most `limit` elements in all.
    pub(crate) fn shape(&mut self, rank: usize, limit: usize) -> Vec<usize> {
        const LENS: &[usize] =
            &[1, 1, 2, 3, 4, 5, 7, 15, 16, 17, 32, 33, 50, 70, 130, 256, 257, 700, 2100, 9000];
        loop {
            let shape: Vec<usize> = (0..rank).map(|_| self.pick(LENS)).collect();
            if shape.iter().product::<usize>() <= limit {
                return shape;
            }
        }
    }

    /// A shape that broadcasts to `shape`.
    pub(crate) fn shrunk(&mut self, shape: &[usize]) -> Vec<usize> {
        if self.below(2) == 0 {
            return shape.to_vec();
        }
        let dropped = self.below(shape.len() + 1) / 2;
        shape[dropped..].iter().map(|&len| self.pick(&[1, len])).collect()
    }

    /// Row-major, channels-last or any order; dense, or with gaps, steps and reversed axes.
    fn layout(&mut self, shape: &[usize]) -> Layout {
        let mut order: Vec<usize> = (0..shape.len()).collect();
        match self.below(3) {
            0 => (1..order.len()).for_each(|end| order.swap(end, self.below(end + 1))),
            1 if order.len() > 2 => order[1..].rotate_left(1),
            _ => {}
        }
        let dense = self.below(2) == 0;
        let cuts: Vec<(usize, isize)> =
            (0..shape.len())
                .map(|_| {
                    if dense {
                        (0, 1)
                    } else {
                        self.pick(&[(0, 1), (0, 1), (3, 1), (0, -1), (0, 2)])
                    }
                })
                .collect();
        let whole: Vec<usize> = shape
            .iter()
            .zip(&cuts)
            .map(|(len, (gap, step))| (len + gap) * step.unsigned_abs())
            .collect();
        let mut layout = Layout::dense(&whole, &order).unwrap();
        for (axis, &(gap, step)) in cuts.iter().enumerate() {
            layout = layout.slice(axis, Slice::from(..).step(step)).unwrap();
            layout = layout.narrow(axis, gap..gap + shape[axis]).unwrap();
        }
        layout
    }

    /// An array with `value` in every element and every gap.
    pub(crate) fn array<T: Element>(
        &mut self,
        shape: &[usize],
        mut value: impl FnMut(&mut Self) -> T,
    ) -> Array<T> {
        let layout = self.layout(shape);
        Array { memory: (0..layout.span().end).map(|_| value(self)).collect(), layout }
    }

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

    pub(crate) fn to_vec(&self) -> Vec<T> {
        self.view().to_vec()
    }

    pub(crate) fn stretched(&self, shape: &[usize]) -> Vec<T> {
        self.view().stretch(shape).unwrap().to_vec()
    }

    /// Sets the elements in row-major order, and leaves the gaps.
    pub(crate) fn set(&mut self, values: &[T]) {
        let positions: Vec<usize> = (0..self.memory.len()).collect();
        let positions = View::from_layout(&positions, self.layout.clone()).unwrap();
        assert_eq!(positions.len(), values.len());
        positions.iter().zip(values).for_each(|(&at, &value)| self.memory[at] = value);
    }
}

/// The bits of each value, with every NaN alike.
pub(crate) fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| if value.is_nan() { u32::MAX } else { value.to_bits() }).collect()
}
