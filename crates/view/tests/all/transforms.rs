//! Random chains of transforms, beside a model that copies its elements at each step.

use bandwise_view::{Error, Layout, Slice, View, ViewMut, runs};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn indices(shape: &[usize]) -> Vec<Vec<usize>> {
    shape.iter().fold(vec![vec![]], |heads, &len| {
        heads.iter().flat_map(|head| (0..len).map(move |i| [head, &[i][..]].concat())).collect()
    })
}

#[derive(Debug)]
struct Model {
    shape: Vec<usize>,
    elements: Vec<usize>,
}

impl Model {
    fn gather(&self, shape: Vec<usize>, source: impl Fn(&mut Vec<usize>)) -> Self {
        let element = |mut index: Vec<usize>| {
            source(&mut index);
            self.elements[index.iter().zip(&self.shape).fold(0, |flat, (i, len)| flat * len + i)]
        };
        Self { elements: indices(&shape).into_iter().map(element).collect(), shape }
    }

    fn pick(&self, axis: usize, picks: Vec<usize>) -> Self {
        let mut shape = self.shape.clone();
        shape[axis] = picks.len();
        self.gather(shape, |index| index[axis] = picks[index[axis]])
    }
}

fn transformed(shape: &[usize], steps: &[(u8, usize, usize)]) -> (Layout, Model) {
    let mut layout = Layout::row_major(shape).unwrap();
    let mut model = Model { shape: shape.to_vec(), elements: (0..layout.len()).collect() };
    for &(kind, first, second) in steps {
        let rank = model.shape.len();
        let (axis, other) = (first % rank, second % rank);
        let len = model.shape[axis];
        (layout, model) = match kind {
            0 => (layout.flip(axis).unwrap(), model.pick(axis, (0..len).rev().collect())),
            1 => {
                let kept = second.min(len) / 3..len;
                (layout.narrow(axis, kept.clone()).unwrap(), model.pick(axis, kept.collect()))
            }
            2 => (
                layout.slice(axis, Slice::from(..).step(-2)).unwrap(),
                model.pick(axis, (0..len).rev().step_by(2).collect()),
            ),
            3 => {
                let (mut shape, mut axes) = (model.shape.clone(), Vec::from_iter(0..rank));
                shape.rotate_left(other);
                axes.rotate_left(other);
                (layout.permute(&axes).unwrap(), model.gather(shape, |i| i.rotate_right(other)))
            }
            _ => {
                model.shape.insert(axis, 1);
                (layout.insert_axis(axis).unwrap(), model)
            }
        };
    }
    (layout, model)
}

fn cases() -> impl Strategy<Value = (Vec<usize>, Vec<(u8, usize, usize)>)> {
    let len = prop_oneof![1 => Just(0), 20 => 1..5usize];
    (prop::collection::vec(len, 1..5), prop::collection::vec((0..5u8, 0..8usize, 0..8usize), 0..5))
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 500, ..Config::default()
    })]

    #[test]
    fn views_read_what_the_model_holds((shape, steps) in cases()) {
        let data = Vec::from_iter(0..shape.iter().product());
        let (layout, model) = transformed(&shape, &steps);
        let view = View::from_layout(&data, layout).unwrap();
        prop_assert_eq!(view.shape(), &model.shape);
        prop_assert_eq!(view.iter().len(), model.elements.len());
        prop_assert_eq!(&view.to_vec(), &model.elements);
        for (index, element) in indices(&model.shape).iter().zip(&model.elements) {
            prop_assert_eq!(view.get(index), Some(element));
        }
    }

    #[test]
    fn split_halves_write_each_element_once((shape, steps) in cases(), cut in 0..20usize) {
        let mut counts = vec![0; shape.iter().product()];
        let (layout, model) = transformed(&shape, &steps);
        let axis = cut % layout.rank();
        let view = ViewMut::from_layout(&mut counts, layout).unwrap();
        let halves = view.split_at(axis, cut % (model.shape[axis] + 1)).unwrap();
        for half in [halves.0, halves.1] {
            runs((half,)).unwrap().flat_map(|(run,)| run).for_each(|count| *count += 1);
        }
        for (position, &count) in counts.iter().enumerate() {
            prop_assert_eq!(count, i32::from(model.elements.contains(&position)));
        }
    }

    #[test]
    fn runs_pair_elements_of_equal_index((shape, steps) in cases()) {
        let data = Vec::from_iter(0..shape.iter().product());
        let (layout, model) = transformed(&shape, &steps);
        let mut copy = vec![usize::MAX; layout.len()];
        let target = Layout::channels_last(layout.shape()).unwrap();
        let mut target = ViewMut::from_layout(&mut copy, target).unwrap();
        for (to, from) in runs((target.reborrow(), View::from_layout(&data, layout).unwrap())).unwrap() {
            to.zip(from).for_each(|(to, from)| *to = *from);
        }
        prop_assert_eq!(target.view().to_vec(), model.elements);
    }

    #[test]
    fn reshape_succeeds_just_when_strides_exist((shape, steps) in cases(), cuts in [1..5usize, 1..5]) {
        let data = Vec::from_iter(0..shape.iter().product());
        let (layout, model) = transformed(&shape, &steps);
        let [a, b] = if layout.len() % (cuts[0] * cuts[1]) == 0 { cuts } else { [1, 1] };
        let target = [a, layout.len() / (a * b), b];
        let at = |flat: usize| model.elements.get(flat).map_or(0, |&position| position as isize);
        let strides = [target[1] * b, b, 1].map(|flat| at(flat) - at(0));
        let affine = indices(&target).iter().enumerate().all(|(flat, index)| {
            at(flat) == index.iter().zip(strides).fold(at(0), |sum, (&i, s)| sum + i as isize * s)
        });
        match View::from_layout(&data, layout).unwrap().reshape(&target) {
            Ok(view) => prop_assert_eq!(view.to_vec(), model.elements),
            Err(error) => {
                let needs_copy = matches!(error, Error::NeedsCopy { .. });
                prop_assert!(needs_copy && !affine);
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
