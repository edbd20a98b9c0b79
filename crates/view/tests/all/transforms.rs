//! Random chains of transforms, beside a model that copies its elements at each step.

use std::ops::Range;

use bandwise_view::{Error, Layout, Slice, View, ViewMut, runs};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// Every index of a shape, in row-major order.
fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    let mut prefixes = vec![Vec::new()];
    for &len in shape {
        let mut longer = Vec::new();
        for prefix in &prefixes {
            for coordinate in 0..len {
                longer.push([prefix.as_slice(), &[coordinate]].concat());
            }
        }
        prefixes = longer;
    }
    prefixes
}

/// A tensor whose elements are always held in row-major order. Each element's value is its
/// position in the original data.
#[derive(Debug)]
struct Model {
    shape: Vec<usize>,
    elements: Vec<usize>,
}

impl Model {
    fn get(&self, index: &[usize]) -> usize {
        let mut flat = 0;
        for (coordinate, len) in index.iter().zip(&self.shape) {
            flat = flat * len + coordinate;
        }
        self.elements[flat]
    }

    /// Copies elements into a new shape. `to_source` turns each new index into the old one.
    fn gather(&self, shape: Vec<usize>, to_source: impl Fn(&mut Vec<usize>)) -> Self {
        let mut elements = Vec::new();
        for mut index in indices(&shape) {
            to_source(&mut index);
            elements.push(self.get(&index));
        }
        Self { shape, elements }
    }

    /// Keeps the given indices of one axis, in their order.
    fn pick(&self, axis: usize, picks: Vec<usize>) -> Self {
        let mut shape = self.shape.clone();
        shape[axis] = picks.len();
        self.gather(shape, |index| index[axis] = picks[index[axis]])
    }
}

#[derive(Clone, Copy, Debug)]
enum Transform {
    Flip,
    Narrow,
    EveryOtherBackwards,
    RotateAxes,
    InsertAxis,
}

/// A transform with random arguments, which are brought into range when it is applied.
#[derive(Clone, Copy, Debug)]
struct Step {
    transform: Transform,
    axis: usize,
    amount: usize,
}

impl Step {
    /// Applies the transform to both the layout and the model, and returns the new layout.
    fn apply(self, layout: Layout, model: &mut Model) -> Result<Layout, Error> {
        let rank = model.shape.len();
        let axis = self.axis % rank;
        let len = model.shape[axis];
        match self.transform {
            Transform::Flip => {
                *model = model.pick(axis, (0..len).rev().collect());
                layout.flip(axis)
            }
            Transform::Narrow => {
                let kept = self.amount.min(len) / 3..len;
                *model = model.pick(axis, kept.clone().collect());
                layout.narrow(axis, kept)
            }
            Transform::EveryOtherBackwards => {
                *model = model.pick(axis, (0..len).rev().step_by(2).collect());
                layout.slice(axis, Slice::from(..).step(-2))
            }
            Transform::RotateAxes => {
                let shift = self.amount % rank;
                let mut shape = model.shape.clone();
                shape.rotate_left(shift);
                *model = model.gather(shape, |index| index.rotate_right(shift));

                let mut axes: Vec<usize> = (0..rank).collect();
                axes.rotate_left(shift);
                layout.permute(&axes)
            }
            Transform::InsertAxis => {
                model.shape.insert(axis, 1);
                layout.insert_axis(axis)
            }
        }
    }
}

/// Row-major data after a chain of transforms.
#[derive(Debug)]
struct Case {
    /// The original data, in which each element is its own position.
    data: Vec<usize>,
    layout: Layout,
    model: Model,
}

impl Case {
    fn new(shape: Vec<usize>, steps: Vec<Step>) -> Self {
        let mut layout = Layout::row_major(&shape).unwrap();
        let data: Vec<usize> = (0..shape.iter().product()).collect();
        let mut model = Model { shape, elements: data.clone() };
        for step in steps {
            layout = step.apply(layout, &mut model).unwrap();
        }
        Self { data, layout, model }
    }

    fn view(&self) -> View<'_, usize> {
        View::from_layout(&self.data, self.layout.clone()).unwrap()
    }
}

fn steps() -> impl Strategy<Value = Step> {
    const ARGUMENTS: Range<usize> = 0..8;
    let transforms = prop::sample::select(vec![
        Transform::Flip,
        Transform::Narrow,
        Transform::EveryOtherBackwards,
        Transform::RotateAxes,
        Transform::InsertAxis,
    ]);
    (transforms, ARGUMENTS, ARGUMENTS).prop_map(|(transform, axis, amount)| Step {
        transform,
        axis,
        amount,
    })
}

fn cases() -> impl Strategy<Value = Case> {
    let lens = prop_oneof![1 => Just(0), 20 => 1..5usize];
    let shapes = prop::collection::vec(lens, 1..5);
    let chains = prop::collection::vec(steps(), 0..5);
    (shapes, chains).prop_map(|(shape, steps)| Case::new(shape, steps))
}

/// Whether some strides for `shape` reach these `positions` in row-major order.
fn strides_exist(positions: &[usize], shape: [usize; 3]) -> bool {
    let position = |flat: usize| positions.get(flat).map_or(0, |&position| position as isize);

    // The only candidate for each stride is the distance that the first step on its axis covers.
    let first_steps = [shape[1] * shape[2], shape[2], 1];
    let strides = first_steps.map(|flat| position(flat) - position(0));

    indices(&shape).iter().enumerate().all(|(flat, index)| {
        let offset: isize = (0..3).map(|axis| index[axis] as isize * strides[axis]).sum();
        position(flat) == position(0) + offset
    })
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Config::default()
    })]

    #[test]
    fn views_read_what_the_model_holds(case in cases()) {
        let view = case.view();
        let model = &case.model;
        prop_assert_eq!(view.shape(), &model.shape);
        prop_assert_eq!(view.iter().len(), model.elements.len());
        prop_assert_eq!(&view.to_vec(), &model.elements);
        for (index, element) in indices(&model.shape).iter().zip(&model.elements) {
            prop_assert_eq!(view.get(index), Some(element));
        }
    }

    #[test]
    fn split_halves_write_each_element_once(case in cases(), cut in 0..20usize) {
        let Case { data, layout, model } = case;
        let axis = cut % layout.rank();
        let mid = cut % (model.shape[axis] + 1);

        let mut writes = vec![0; data.len()];
        let view = ViewMut::from_layout(&mut writes, layout).unwrap();
        let (head, tail) = view.split_at(axis, mid).unwrap();
        for half in [head, tail] {
            for (run,) in runs((half,)).unwrap() {
                for count in run {
                    *count += 1;
                }
            }
        }

        for (position, &count) in writes.iter().enumerate() {
            let expected = if model.elements.contains(&position) { 1 } else { 0 };
            prop_assert_eq!(count, expected);
        }
    }

    #[test]
    fn runs_pair_elements_of_equal_index(case in cases()) {
        let mut copy = vec![usize::MAX; case.layout.len()];
        let channels_last = Layout::channels_last(case.layout.shape()).unwrap();
        let mut target = ViewMut::from_layout(&mut copy, channels_last).unwrap();
        for (target_run, source_run) in runs((target.reborrow(), case.view())).unwrap() {
            for (to, from) in target_run.zip(source_run) {
                *to = *from;
            }
        }
        prop_assert_eq!(target.view().to_vec(), case.model.elements);
    }

    #[test]
    fn reshape_succeeds_just_when_strides_exist(
        case in cases(),
        outer in 1..5usize,
        inner in 1..5usize,
    ) {
        let len = case.layout.len();
        let target = if len.is_multiple_of(outer * inner) {
            [outer, len / (outer * inner), inner]
        } else {
            [1, len, 1]
        };
        match case.view().reshape(&target) {
            Ok(view) => prop_assert_eq!(&view.to_vec(), &case.model.elements),
            Err(error) => {
                let needs_copy = matches!(error, Error::NeedsCopy { .. });
                prop_assert!(needs_copy);
                prop_assert!(!strides_exist(&case.model.elements, target));
            }
        }
    }
}

#[test]
fn slices_follow_numpy() {
    let data = [0, 1, 2, 3, 4, 5];
    let take = |slice: Slice| View::from(&data[..]).slice(0, slice).unwrap().to_vec();
    assert_eq!(take((-2..).into()), [4, 5]);
    assert_eq!(take((..-4).into()), [0, 1]);
    assert_eq!(take((4..usize::MAX).into()), [4, 5]);
    assert_eq!(take(Slice::new(Some(5), Some(1), -2)), [5, 3]);
    assert_eq!(take(Slice::new(Some(99), Some(-99), -4)), [5, 1]);
    assert_eq!(take(Slice::new(Some(1), Some(4), -1)), [0; 0]);
    assert_eq!(take(Slice::new(Some(-99), None, -1)), [0; 0]);
    assert_eq!(take(Slice::new(Some(isize::MAX), Some(isize::MIN), isize::MIN)), [5]);
}

#[test]
fn stretched_axes_repeat_and_merge() {
    let column = View::from_slice(&[1, 2], &[2, 1, 1]).unwrap().stretch(&[1, 2, 2, 2]).unwrap();
    assert_eq!(column.to_vec(), [1, 1, 1, 1, 2, 2, 2, 2]);
    assert_eq!(column.reshape(&[2, 4]).unwrap().strides(), [1, 0]);
    assert_eq!(View::scalar(&7).to_vec(), [7]);
}

#[test]
fn views_with_the_same_memory_order_are_one_run() {
    let layout = Layout::channels_last(&[2, 3, 4, 5]).unwrap();
    let view = View::from_layout(&[0; 120], layout).unwrap();
    assert_eq!(runs((view.clone(), view)).unwrap().run_len(), 120);
}
