//! Row bands: cutting images into them, and carrying them through stages on many threads.
//!
//! A [`Stage`] is an operation that can compute any region of its output. A [`Chain`] joins
//! stages, and a [`Schedule`], which `bandwise-plan` chooses, runs a band of rows through them all
//! while it is in cache. The `stencil` example of that crate adds a stage of its own.
//!
//! For one pass, a [`Partition`] is a tree whose leaves are ranges of rows, and a [`Grid`] cuts
//! several axes at once. Their walks split a mutable view and run the leaves on the caller's rayon
//! pool. A [`Halo`] says which input rows a band of a windowed operation reads.
//!
//! The layout operations are single-threaded kernels that compute any region of their output into
//! the caller's view: [`Resize`] (which also upsamples), [`PixelShuffle`], [`Pad`],
//! [`concat()`], [`set_slice`], [`to_channels_last`] and [`to_channels_first`].
//!
//! Those who plan chains or run whole models, as the crates above this one do, will find the rest
//! in the modules [`chain`], [`executor`] and [`program`].
//!
//! In the Bandwise stack this crate stands on `bandwise-view` and `bandwise-ops`, and under
//! `bandwise-plan`, which prices partitions. It knows no prices itself.
//!
//! A single pass of your own, here a sum of three rows, runs by band like this:
//!
//! ```
//! use bandwise_band::{Error, Halo, Partition};
//! use bandwise_view::{View, ViewMut, Window};
//!
//! let input = View::from_slice(&[1, 2, 3, 4, 5, 6], &[6, 1])?;
//! let mut sums = [0; 4];
//! let output = ViewMut::from_slice(&mut sums, &[4, 1])?;
//! Partition::even(4, 2).walk(output, 0, |rows, mut band| {
//!     let halo = Halo::new(Window::new(3), rows.clone(), 6)?;
//!     let window = input.clone().narrow(0, halo.rows())?;
//!     for row in 0..rows.len() {
//!         band[[row, 0]] = (0..3).map(|tap| window[[row + tap, 0]]).sum::<i32>();
//!     }
//!     Ok::<(), Error>(())
//! })?;
//! assert_eq!(sums, [6, 9, 12, 15]);
//! # Ok::<(), Error>(())
//! ```

mod axes;
mod banding;
mod error;
mod layout;

pub use banding::chain::{Chain, Image, Schedule};
pub use banding::grid::Grid;
pub use banding::halo::Halo;
pub use banding::load::Load;
pub use banding::partition::{Partition, Tree};
pub use banding::stage::{Call, Input, InputPiece, Operands, Stage, WHOLE_AXIS, needed_range};
pub use banding::threads::Threads;
pub use banding::walk::Workers;
pub use banding::{chain, executor, program};
pub use error::Error;
pub use layout::channels::{to_channels_first, to_channels_last};
pub use layout::concat::{concat, concat_shape};
pub use layout::pad::{Pad, PadMode};
pub use layout::region::Origins;
pub use layout::resize::{Coordinates, Interpolation, Resize, ResizeOptions, ResizeTaps, Rounding};
pub use layout::set_slice::set_slice;
pub use layout::shuffle::{PixelShuffle, ShuffleOrder};
