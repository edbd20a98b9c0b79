//! Shapes, signed strides and borrowed views of tensors.
//!
//! This layer stands on `bandwise-storage`, and every kernel above it reads a [`View`] and writes
//! a [`ViewMut`]. It does no arithmetic and starts no thread.
//!
//! - A [`Layout`] maps indices to positions in memory. Slicing, permuting, flipping, stretching
//!   and reshaping change only the layout, and allocate nothing up to rank 6.
//! - [`runs`] walks several views at once, with their axes merged into runs as long as can be.
//! - A [`Window`] is the geometry of a convolution or a pool along one axis.
//!
//! ```
//! use bandwise_view::{Slice, View};
//!
//! let data = [0, 1, 2, 3, 4, 5];
//! let matrix = View::from_slice(&data, &[2, 3])?;
//! let turned = matrix.permute(&[1, 0])?.slice(0, Slice::from(..).step(-2))?; // m.T[::-2]
//! assert_eq!(turned.shape(), [2, 2]);
//! assert_eq!(turned.to_vec(), [2, 5, 0, 3]);
//! # Ok::<(), bandwise_view::Error>(())
//! ```

mod error;
mod layout;
mod merge;
mod run;
mod shape;
mod slice;
mod sort;
mod transform;
mod view;
mod window;

pub use error::Error;
pub use layout::Layout;
pub use run::{Iter, Operands, Run, RunMut, Runs, runs};
#[doc(hidden)]
pub use shape::product;
pub use shape::{Shape, Strides, broadcast_shapes, element_count};
pub use slice::Slice;
#[doc(hidden)]
pub use sort::{sort_indices, sort_indices_by};
#[doc(hidden)]
pub use view::dynamic::elements_in;
pub use view::dynamic::{DynView, DynViewMut};
pub use view::{View, ViewMut};
pub use window::Window;
