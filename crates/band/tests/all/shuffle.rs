//! Pixel shuffle and unshuffle, checked against their definition.

use bandwise_band::{Origins, PixelShuffle, ShuffleOrder};
use bandwise_storage::Element;
use proptest::prelude::*;

use crate::common::{Memory, Owned, Placement, label, part, placement, seeded, shifted};

#[derive(Clone, Copy, Debug)]
struct Case {
    images: usize,
    wide_channels: usize,
    deep_size: [usize; 2],
    factor: usize,
    order: ShuffleOrder,
    is_inverse: bool,
    placement: Placement,
}

impl Case {
    fn shuffle(&self) -> PixelShuffle {
        if self.is_inverse {
            let wide_size = self.deep_size.map(|len| len * self.factor);
            PixelShuffle::inverse(wide_size, self.factor, self.order).unwrap()
        } else {
            PixelShuffle::new(self.deep_size, self.factor, self.order).unwrap()
        }
    }

    fn input_channels(&self) -> usize {
        if self.is_inverse { self.wide_channels } else { self.wide_channels * self.factor.pow(2) }
    }

    /// Where an element of the deep image lies in the wide one.
    fn wide_index(&self, [image, deep_channel, row, column]: [usize; 4]) -> [usize; 4] {
        let Self { factor, wide_channels, .. } = *self;
        let block_pixels = factor * factor;
        let (channel, pixel) = if self.order == ShuffleOrder::ChannelMajor {
            (deep_channel / block_pixels, deep_channel % block_pixels)
        } else {
            (deep_channel % wide_channels, deep_channel / wide_channels)
        };
        [image, channel, row * factor + pixel / factor, column * factor + pixel % factor]
    }

    /// The label of an element of the input, which is that of its index in the wide image.
    fn input_label(&self, index: [usize; 4]) -> u32 {
        if self.is_inverse { label(index) } else { label(self.wide_index(index)) }
    }

    /// The label of an element of the output, which is that of its index in the wide image.
    fn output_label(&self, index: [usize; 4]) -> u32 {
        if self.is_inverse { label(self.wide_index(index)) } else { label(index) }
    }

    /// Computes the case's region from just the input that it needs. `element` turns labels into
    /// elements.
    fn check<T: Element>(&self, element: fn(u32) -> T) {
        let shuffle = self.shuffle();
        let [height, width] = shuffle.output_size();
        let rows = self.placement.rows.range_in(height);
        let columns = self.placement.columns.range_in(width);
        let input_rows = shuffle.input_range(rows.clone());
        let input_columns = shuffle.input_range(columns.clone());
        let origins =
            Origins::new([input_rows.start, input_columns.start], [rows.start, columns.start]);

        let input_shape =
            [self.images, self.input_channels(), input_rows.len(), input_columns.len()];
        let input = Owned::new(input_shape, self.placement.input_memory, |index| {
            element(self.input_label(shifted(index, origins.input)))
        });
        let output_channels = shuffle.output_channels(self.input_channels()).unwrap();
        let output_shape = [self.images, output_channels, rows.len(), columns.len()];
        let mut output = Owned::zeros(output_shape, self.placement.output_memory);

        shuffle.compute(input.view(), output.view_mut(), origins).unwrap();
        output.assert_holds(|index| element(self.output_label(shifted(index, origins.output))));
    }
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn any_region_matches_the_definition(
        images in 1..3_usize,
        wide_channels in 1..7_usize,
        deep_size in [1..4_usize, 1..24_usize],
        factor in 1..6_usize,
        order in prop::sample::select(vec![ShuffleOrder::ChannelMajor, ShuffleOrder::BlockMajor]),
        is_inverse in any::<bool>(),
        placement in placement(),
    ) {
        let case = Case { images, wide_channels, deep_size, factor, order, is_inverse, placement };
        case.check(|label| label);
        case.check(|label| label as u8);
    }
}

proptest! {
    #![proptest_config(seeded(12))]

    #[test]
    fn long_rows_cross_tiles(is_inverse in any::<bool>(), rows in part(), columns in part()) {
        let deep_memory = Memory::CHANNELS_LAST;
        let wide_memory = Memory::ROW_MAJOR;
        let placement = if is_inverse {
            Placement { input_memory: wide_memory, output_memory: deep_memory, rows, columns }
        } else {
            Placement { input_memory: deep_memory, output_memory: wide_memory, rows, columns }
        };
        let case = Case {
            images: 1,
            wide_channels: 3,
            deep_size: [2, 900],
            factor: 2,
            order: ShuffleOrder::ChannelMajor,
            is_inverse,
            placement,
        };
        case.check(u64::from);
    }
}

#[test]
fn bad_shuffles_are_refused() {
    let order = ShuffleOrder::default();
    assert!(PixelShuffle::new([2, 2], 0, order).is_err());
    assert!(PixelShuffle::new([0, 0], 1 << 40, order).is_err());
    assert!(PixelShuffle::inverse([3, 4], 2, order).is_err());

    let shuffle = PixelShuffle::new([2, 2], 2, order).unwrap();
    let refusal = |input_shape, output_shape, origins| {
        let input = Owned::new(input_shape, Memory::ROW_MAJOR, label);
        let mut output = Owned::new(output_shape, Memory::ROW_MAJOR, label);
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
