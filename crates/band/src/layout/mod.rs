//! Layout: single-threaded kernels that move or resample elements, for any region of their output.
//!
//! | Module | Job |
//! |---|---|
//! | `channels`, `concat`, `set_slice`, `pad` | Operations that come down to copies of views |
//! | `resize`, `shuffle` | Operations on images, with loops of their own |
//! | `region` | Where a kernel's views lie in their whole tensors, and the checks of that |
//! | `blocks` | Cuts a range at the edges of equal blocks |
//! | `plane` | Light views of a row's pixels, and the loops that copy them |

mod blocks;
pub(crate) mod channels;
pub(crate) mod concat;
pub(crate) mod pad;
mod plane;
pub(crate) mod region;
pub(crate) mod resize;
pub(crate) mod set_slice;
pub(crate) mod shuffle;
