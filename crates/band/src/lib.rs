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

mod call;
mod chain;
mod channels;
mod concat;
mod error;
mod executor;
mod grid;
mod halo;
mod load;
mod pad;
mod partition;
mod plane;
mod region;
mod resize;
mod set_slice;
mod shuffle;
mod stage;
mod walk;

pub use call::Call;
pub use chain::schedule::Schedule;
pub use chain::{Chain, Image};
pub use channels::{to_channels_first, to_channels_last};
pub use concat::{concat, concat_shape};
pub use error::Error;
use error::Result;
pub use grid::Grid;
pub use halo::Halo;
pub use load::Load;
pub use pad::{Pad, PadMode};
pub use partition::{Partition, Tree};
pub use region::Origins;
pub use resize::{Coordinates, Interpolation, Resize, ResizeOptions, ResizeTaps, Rounding};
pub use set_slice::set_slice;
pub use shuffle::{PixelShuffle, ShuffleOrder};
pub use stage::{Operands, Stage, WHOLE_AXIS};
pub use walk::Workers;

/// What the layers above share with this one. It may change in any release.
#[doc(hidden)]
pub mod raw {
    pub use crate::call::Input;
    pub use crate::chain::schedule::{Placed, Target, Tiling};
    pub use crate::chain::{Edge, Node, Source};
    pub use crate::executor::program::{Place, Program, Step, Work};
    pub use crate::executor::step::{Event, Observer};
    pub use crate::executor::tasks::{LOOKBACK, Stop, Tasks};
    pub use crate::stage::needed;
    pub use crate::walk::map_on_pool;
}
