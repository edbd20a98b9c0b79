use bandwise_band::{Origins, PixelShuffle, ShuffleOrder};
use bandwise_storage::Element;
use proptest::prelude::*;

use crate::common::{Memory, Owned, Part, label, memory, part, seeded, shifted};

#[derive(Clone, Copy, Debug)]
struct Case {
    /// The images, the wide image's channels, and the deep image's size.
    shape: [usize; 4],
    factor: usize,
    order: ShuffleOrder,
    inverse: bool,
    memories: [Memory; 2],
    parts: [Part; 2],
}

/// Each element is named by its index in the wide image.
fn check<T: Element>(case: Case, element: fn(u32) -> T) {
    let Case { shape: [images, channels, height, width], factor, order, inverse, .. } = case;
    let wide = |index| element(label(index));
    let deep = |[n, depth, y, x]: [usize; 4]| {
        let (channel, pixel) = match order {
            ShuffleOrder::ChannelMajor => (depth / (factor * factor), depth % (factor * factor)),
            _ => (depth % channels, depth / channels),
        };
        wide([n, channel, y * factor + pixel / factor, x * factor + pixel % factor])
    };
    let (shuffle, input_channels) = if inverse {
        (PixelShuffle::inverse([height * factor, width * factor], factor, order).unwrap(), channels)
    } else {
        (PixelShuffle::new([height, width], factor, order).unwrap(), channels * factor * factor)
    };
    let value = |is_wide: bool, index| if is_wide { wide(index) } else { deep(index) };

    let region = [0, 1].map(|side| case.parts[side].of(shuffle.output_size()[side]));
    let needed = region.clone().map(|outputs| shuffle.input_range(outputs));
    let origins = Origins::new(needed.clone().map(|r| r.start), region.clone().map(|r| r.start));
    let shape = [images, input_channels, needed[0].len(), needed[1].len()];
    let input =
        Owned::new(shape, case.memories[0], |at| value(inverse, shifted(at, origins.input)));
    let output_channels = shuffle.output_channels(input_channels).unwrap();
    let shape = [images, output_channels, region[0].len(), region[1].len()];
    let mut output = Owned::new(shape, case.memories[1], |_| T::default());
    shuffle.compute(input.view(), output.view_mut(), origins).unwrap();
    output.assert_holds(|at| value(!inverse, shifted(at, origins.output)));
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn any_region_matches_the_definition(
        shape in [1..3_usize, 1..7_usize, 1..4_usize, 1..24_usize],
        factor in 1..6_usize,
        order in prop::sample::select(vec![ShuffleOrder::ChannelMajor, ShuffleOrder::BlockMajor]),
        inverse in any::<bool>(),
        memories in [memory(), memory()],
        parts in [part(), part()],
    ) {
        let case = Case { shape, factor, order, inverse, memories, parts };
        check(case, |label| label);
        check(case, |label| label as u8);
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn long_rows_cross_tiles(inverse in any::<bool>(), parts in [part(), part()]) {
        let mut memories = [Memory::CHANNELS_LAST, Memory::ROW_MAJOR];
        memories.rotate_left(inverse.into());
        let order = ShuffleOrder::ChannelMajor;
        check(Case { shape: [1, 3, 2, 900], factor: 2, order, inverse, memories, parts }, u64::from);
    }
}

#[test]
fn bad_shuffles_are_refused() {
    let order = ShuffleOrder::default();
    assert!(PixelShuffle::new([2, 2], 0, order).is_err());
    assert!(PixelShuffle::new([0, 0], 1 << 40, order).is_err());
    assert!(PixelShuffle::inverse([3, 4], 2, order).is_err());

    let shuffle = PixelShuffle::new([2, 2], 2, order).unwrap();
    let refusal = |from, to, origins| {
        let [input, mut output] = [from, to].map(|s| Owned::new(s, Memory::ROW_MAJOR, label));
        shuffle.compute(input.view(), output.view_mut(), origins).unwrap_err().to_string()
    };
    assert_eq!(
        refusal([1, 6, 2, 2], [1, 1, 4, 4], Origins::default()),
        "pixel_shuffle: 6 channels do not fit blocks of 2×2"
    );
    assert_eq!(
        refusal([1, 4, 1, 2], [1, 1, 2, 4], Origins::new([0, 0], [1, 0])),
        "pixel_shuffle: the input view holds 0..1 of axis 2, but the output needs 0..2"
    );
    assert_eq!(
        refusal([1, 4, 2, 2], [1, 1, 4, 4], Origins::new([0, 0], [0, 1])),
        "pixel_shuffle: the output view holds 1..5 of axis 3, which is 4 long"
    );
}
