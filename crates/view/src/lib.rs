//! Shapes, signed strides and borrowed views of tensors.
//!
//! This layer stands on `bandwise-storage`, and every kernel above it reads a [`View`] and writes
//! a [`ViewMut`]. It does no arithmetic and starts no thread.
//!
//! - A [`Layout`] maps indices to positions in memory. Slicing, permuting, flipping, stretching
//!   and reshaping change only the layout, and allocate nothing up to rank 6.
//! - [`runs`] walks several views at once, with their axes merged into the longest runs.
//! - [`DynView`] and [`DynViewMut`] are views whose element type is known only at run time.
//! - A [`Window`] is the geometry of a convolution or a pool along one axis.
//!
//! ```
//! use bandwise_view::{Slice, View};
//!
//! let data = [0, 1, 2, 3, 4, 5];
//! let matrix = View::from_slice(&data, &[2, 3])?;
//! let columns = matrix.permute(&[1, 0])?.slice(0, Slice::from(..).step(-2))?; // m.T[::-2]
//! assert_eq!(columns.shape(), [2, 2]);
//! assert_eq!(columns.to_vec(), [2, 5, 0, 3]);
//! # Ok::<(), bandwise_view::Error>(())
//! ```

mod bits;
mod error;
mod iter;
mod layout;
mod merge;
mod run;
mod shape;
mod slice;
mod transform;
mod view;
mod walk;
mod window;

pub use bandwise_storage::ElementType;
pub use bits::elements_in;
pub use error::Error;
pub use iter::Iter;
pub use layout::Layout;
pub use run::{Run, RunMut};
pub use shape::{Shape, Strides, broadcast_shapes, element_count};
pub use slice::Slice;
pub use view::dynamic::{DynView, DynViewMut};
pub use view::{View, ViewMut};
pub use walk::{Operands, Runs, runs};
pub use window::Window;
