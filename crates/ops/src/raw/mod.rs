//! Kernels that only the layers above use so far. They may change in any release.

mod attention;
mod fourier;
mod gather;
mod integer_product;
mod quantize;
mod random;
mod sampling;
mod scan;
mod scatter;
mod selection;
mod suppression;
mod top;
mod windows;

pub use self::attention::{ATTENTION_ROWS, AttentionWeights, Undefined};
pub use self::fourier::{Fourier, Frames, MelWeights};
pub use self::gather::{Gather, elements, elements_mut, position, triangle};
pub use self::integer_product::integer_product;
pub use self::quantize::{bounds, dequantize, look_up, quantize};
pub use self::random::{mix, uniform};
pub use self::sampling::{Deformation, GridSample, RoiAlign, roi_max};
pub use self::scan::{Accumulation, Cumulative};
pub use self::scatter::scatter;
pub use self::selection::{Unique, nonzero};
pub use self::suppression::Suppression;
pub use self::top::TopK;
pub use self::windows::Sliding;
pub use crate::cast::convert;
pub use crate::combine::{clamp_any, combine_any};
pub use crate::map::map_any;
pub use crate::mask::{compare_any, select_any};
pub use crate::reduce::{Search, Split, reduce_any};
