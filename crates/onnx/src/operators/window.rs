//! The attributes of a sliding window, which convolutions and pools share.

use bandwise_graph::op::Padding;

use crate::error::{Result, invalid};
use crate::node::Node;

/// The most spatial axes that a convolution or a pool may have.
pub(super) const MAX_SPATIAL_AXES: usize = 3;

/// A sliding window. Each list has an entry for each spatial axis, or is empty if the node omits
/// it.
pub(super) struct Window {
    pub(super) kernel: Vec<usize>,
    pub(super) strides: Vec<usize>,
    pub(super) dilations: Vec<usize>,
    pub(super) padding: Padding,
}

impl Window {
    /// Takes the attributes `kernel_shape`, `strides`, `dilations`, `pads` and `auto_pad`.
    pub(super) fn read(node: &mut Node) -> Result<Self> {
        let kernel = node.sizes("kernel_shape")?;
        let pads = node.sizes("pads")?;
        let strides = node.sizes("strides")?;
        let dilations = node.sizes("dilations")?;

        let spatial_axes = kernel.len().max(strides.len());
        // Unpooling only scatters, which works in any rank.
        if spatial_axes > MAX_SPATIAL_AXES && node.proto.op_type != "MaxUnpool" {
            node.report_unsupported(format_args!("{spatial_axes} spatial axes"));
        }
        Ok(Self { kernel, strides, dilations, padding: read_padding(node, &pads)? })
    }
}

/// Takes `auto_pad`. `pads` lists the amounts before each axis, and then those after each.
fn read_padding(node: &mut Node, pads: &[usize]) -> Result<Padding> {
    let modes = [
        ("NOTSET", None),
        ("VALID", Some(Padding::None)),
        ("SAME_UPPER", Some(Padding::SameUpper)),
        ("SAME_LOWER", Some(Padding::SameLower)),
    ];
    if let Some(automatic) = node.choice("auto_pad", &modes)? {
        if pads.iter().any(|&pad| pad > 0) {
            invalid!("it has both auto_pad and pads");
        }
        return Ok(automatic);
    }

    if pads.is_empty() {
        return Ok(Padding::None);
    }
    let (before, after) = pads.split_at(pads.len() / 2);
    if before.len() != after.len() {
        invalid!("pads {pads:?} are not two for each axis");
    }
    Ok(Padding::Explicit(before.iter().copied().zip(after.iter().copied()).collect()))
}
