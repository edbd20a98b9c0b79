use bandwise_band::{concat, concat_shape, set_slice, to_channels_first, to_channels_last};
use bandwise_simd::Isa;
use bandwise_view::{Slice, View};
use proptest::prelude::*;

use crate::common::{Memory, Owned, label, memory, part, seeded};

fn with<T>(mut list: [T; 4], axis: usize, value: T) -> [T; 4] {
    list[axis] = value;
    list
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn concat_gives_any_part_of_the_joined_axis(
        shape in prop::array::uniform4(1..5_usize),
        axis in 0..4_usize,
        pieces in prop::collection::vec((0..5_usize, memory()), 1..4),
        (memory, part) in (memory(), part()),
    ) {
        let (mut inputs, mut len) = (Vec::new(), 0);
        for (piece, memory) in pieces {
            let value = |at: [usize; 4]| label(with(at, axis, at[axis] + len));
            inputs.push(Owned::new(with(shape, axis, piece), memory, value));
            len += piece;
        }
        let (views, part): (Vec<_>, _) = (inputs.iter().map(Owned::view).collect(), part.of(len));
        prop_assert_eq!(&concat_shape(views.iter().map(View::shape), axis)?[..], with(shape, axis, len));
        let mut output = Owned::new(with(shape, axis, part.len()), memory, |_| 0);
        concat(Isa::best(), &views, axis, output.view_mut(), part.start)?;
        output.assert_holds(|at| label(with(at, axis, at[axis] + part.start)));
    }

    #[test]
    fn channels_move_last_and_back(
        [n, c, h, w] in [1..3_usize, 1..20_usize, 1..4_usize, 1..20_usize],
    ) {
        let planes = Owned::new([n, c, h, w], Memory::ROW_MAJOR, label);
        let mut pixels = Owned::new([n, h, w, c], Memory::ROW_MAJOR, |_| 0);
        let mut again = Owned::new([n, c, h, w], Memory::ROW_MAJOR, |_| 0);
        to_channels_last(Isa::best(), planes.view(), pixels.view_mut())?;
        to_channels_first(Isa::best(), pixels.view(), again.view_mut())?;
        pixels.assert_holds(|[n, y, x, c]| label([n, c, y, x]));
        again.assert_holds(label);
    }
}

#[test]
fn set_slice_steps_and_broadcasts() {
    let mut target = Owned::new([1, 2, 5, 3], Memory::CHANNELS_LAST, label);
    let slices = [Slice::from(..), Slice::from(1..), Slice::from(..).step(-2)];
    let source = View::from_slice(&[7, 8, 9], &[3, 1]).unwrap();
    set_slice(Isa::best(), target.view_mut(), &slices, source).unwrap();
    target.assert_holds(|at @ [_, c, y, _]| match (c, y % 2) {
        (1, 0) => 9 - y as u32 / 2,
        _ => label(at),
    });
}

#[test]
fn mismatched_shapes_are_refused() {
    let error = concat_shape([&[2, 3][..], &[3, 3]], 1).unwrap_err();
    assert_eq!(error.to_string(), "concat: shapes [2, 3] and [3, 3] may differ only on axis 1");
    assert!(concat_shape([], 0).is_err());
    assert!(concat_shape([&[2][..]], 1).is_err());
    assert!(concat_shape([&[usize::MAX / 2][..]; 3], 0).is_err());

    let [input, mut output] = [0; 2].map(|_| Owned::new([1, 2, 3, 4], Memory::ROW_MAJOR, label));
    assert!(concat(Isa::best(), &[input.view()], 2, output.view_mut(), 1).is_err());
    assert!(to_channels_last(Isa::best(), input.view(), output.view_mut()).is_err());
    let all_but_one = [Slice::from(..), Slice::from(1..)];
    assert!(set_slice(Isa::best(), output.view_mut(), &all_but_one, input.view()).is_err());
    output.assert_holds(label);
}
