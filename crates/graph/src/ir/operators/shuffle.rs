//! Pixel shuffles, which move pixels between space and channels.

use bandwise_band::{PixelShuffle, ShuffleOrder};

use crate::error::{Fault, fail};
use crate::ir::op::Blocks;
use crate::ir::{Lowered, Lowering, Order, Traits};

/// Lowers `Op::DepthToSpace`.
pub(super) fn depth_to_space(cx: &mut Lowering, blocks: &Blocks) -> Lowered {
    let [_, _, rows, columns] = image_shape(cx)?;
    let shuffle = PixelShuffle::new([rows, columns], blocks.size, shuffle_order(blocks))?;
    emit_shuffle(cx, shuffle)
}

/// Lowers `Op::SpaceToDepth`.
pub(super) fn space_to_depth(cx: &mut Lowering, blocks: &Blocks) -> Lowered {
    let [_, _, rows, columns] = image_shape(cx)?;
    let shuffle = PixelShuffle::inverse([rows, columns], blocks.size, shuffle_order(blocks))?;
    emit_shuffle(cx, shuffle)
}

fn emit_shuffle(cx: &mut Lowering, shuffle: PixelShuffle) -> Lowered {
    let [batch, channels, _, _] = image_shape(cx)?;
    let [rows, columns] = shuffle.output_size();
    let shape = [batch, shuffle.output_channels(channels)?, rows, columns];
    let step = Traits::local("PixelShuffle", Order::LikeFirst).of(shuffle);
    cx.emit(step, &[cx.input(0)], &shape)
}

/// The shape of the node's input, which must be `[batch, channels, rows, columns]`.
fn image_shape(cx: &Lowering) -> Result<[usize; 4], Fault> {
    let shape = cx.net.shape(cx.input(0));
    match shape.try_into() {
        Ok(shape) => Ok(shape),
        Err(_) => fail!("its input has shape {shape:?}, but must have 4 axes"),
    }
}

fn shuffle_order(blocks: &Blocks) -> ShuffleOrder {
    if blocks.channel_major { ShuffleOrder::ChannelMajor } else { ShuffleOrder::BlockMajor }
}
