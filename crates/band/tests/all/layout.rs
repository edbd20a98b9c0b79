//! The layout operations that are plain copies: concat, moving the channels, and setting a slice.

use bandwise_band::{concat, concat_shape, set_slice, to_channels_first, to_channels_last};
use bandwise_simd::Isa;
use bandwise_view::{Slice, View};
use proptest::prelude::*;

use crate::common::{Memory, Owned, label, memory, part, seeded};

/// A shape or an index with one entry replaced.
fn replaced(mut per_axis: [usize; 4], axis: usize, value: usize) -> [usize; 4] {
    per_axis[axis] = value;
    per_axis
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn concat_gives_any_part_of_the_joined_axis(
        shape in prop::array::uniform4(1..5_usize),
        axis in 0..4_usize,
        pieces in prop::collection::vec((0..5_usize, memory()), 1..4),
        output_memory in memory(),
        part in part(),
    ) {
        // Each element is labelled by its index in the joined tensor.
        let label_from = |start: usize| {
            move |index: [usize; 4]| label(replaced(index, axis, start + index[axis]))
        };
        let mut inputs = Vec::new();
        let mut joined_len = 0;
        for (len, memory) in pieces {
            inputs.push(Owned::new(replaced(shape, axis, len), memory, label_from(joined_len)));
            joined_len += len;
        }
        let views: Vec<_> = inputs.iter().map(Owned::view).collect();
        let joined_shape = concat_shape(views.iter().map(View::shape), axis)?;
        prop_assert_eq!(&joined_shape[..], replaced(shape, axis, joined_len));

        let part = part.range_in(joined_len);
        let mut output = Owned::zeros(replaced(shape, axis, part.len()), output_memory);
        concat(Isa::best(), &views, axis, output.view_mut(), part.start)?;
        output.assert_holds(label_from(part.start));
    }

    #[test]
    fn channels_move_last_and_back(shape in [1..3_usize, 1..20_usize, 1..4_usize, 1..20_usize]) {
        let [images, channels, rows, columns] = shape;
        let planes = Owned::new(shape, Memory::ROW_MAJOR, label);
        let mut pixels = Owned::zeros([images, rows, columns, channels], Memory::ROW_MAJOR);
        let mut planes_again = Owned::zeros(shape, Memory::ROW_MAJOR);

        to_channels_last(Isa::best(), planes.view(), pixels.view_mut())?;
        to_channels_first(Isa::best(), pixels.view(), planes_again.view_mut())?;
        pixels.assert_holds(|[image, row, column, channel]| label([image, channel, row, column]));
        planes_again.assert_holds(label);
    }
}

#[test]
fn set_slice_steps_and_broadcasts() {
    let mut target = Owned::new([1, 2, 5, 3], Memory::CHANNELS_LAST, label);
    let slices = [Slice::from(..), Slice::from(1..), Slice::from(..).step(-2)];
    let source = View::from_slice(&[7, 8, 9], &[3, 1]).unwrap();
    set_slice(Isa::best(), target.view_mut(), &slices, source).unwrap();
    target.assert_holds(|index| match index {
        [_, 1, 4, _] => 7,
        [_, 1, 2, _] => 8,
        [_, 1, 0, _] => 9,
        _ => label(index),
    });
}

#[test]
fn mismatched_shapes_are_refused() {
    let error = concat_shape([&[2, 3][..], &[3, 3]], 1).unwrap_err();
    assert_eq!(error.to_string(), "concat: shapes [2, 3] and [3, 3] may differ only on axis 1");
    assert!(concat_shape([], 0).is_err());
    assert!(concat_shape([&[2][..]], 1).is_err());
    assert!(concat_shape([&[usize::MAX / 2][..]; 3], 0).is_err());

    let input = Owned::new([1, 2, 3, 4], Memory::ROW_MAJOR, label);
    let mut output = Owned::new([1, 2, 3, 4], Memory::ROW_MAJOR, label);
    assert!(concat(Isa::best(), &[input.view()], 2, output.view_mut(), 1).is_err());
    assert!(to_channels_last(Isa::best(), input.view(), output.view_mut()).is_err());
    let all_but_one_channel = [Slice::from(..), Slice::from(1..)];
    assert!(set_slice(Isa::best(), output.view_mut(), &all_but_one_channel, input.view()).is_err());
    output.assert_holds(label);
}
