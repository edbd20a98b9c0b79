//! A cost model that decides how to cut a tensor operation across threads, and says why.
//!
//! An [`Operation`] counts the work in any tile of its output as a [`Load`]: halo transfers,
//! assembling its window, packing, multiply-adds, the activation and plain traffic. [`Prices`] turn
//! a load into time. The tiles are the leaves of a partition's tree, and up that tree work adds and
//! span takes the maximum ([`Cost`]). Going parallel pays for waking workers, leaving the previous
//! operation's partition pays for the move, and work below a grain stays on the calling thread.
//! The [`Planner`] takes the cheapest partition.
//!
//! Everything that Bandwise runs is a [`Stage`](bandwise_band::Stage), and is planned as a
//! [`StageOperation`]. The stages of convolutions and matrix products take their loads from
//! [`Conv`] and [`Matmul`], which can also be planned by themselves, from shapes alone.
//!
//! [`Planner::schedule`] prices the tiles, bands and rolling buffers of a whole
//! [`Chain`](bandwise_band::Chain) from the same loads and prices. The `stencil` example shows it.
//! A [`ChainCutter`] chooses where a model's chains end.
//!
//! In the Bandwise stack this crate stands on `bandwise-band`, whose [`Grid`] is its answer, and
//! under `bandwise-tensor` and `bandwise-graph`, which ask it about everything that they run. It
//! is pure: it sees no tensor data and no clock.
//!
//! ```
//! use bandwise_plan::{Conv, Matmul, Planner, Prices, Workers};
//! use bandwise_view::Window;
//!
//! let prices = Prices::default();
//! let planner = Planner::new(&prices, Workers::inside(4));
//! assert!(!planner.plan(&Matmul::new(&[16, 16], 16)).is_parallel());
//!
//! let window = Window::new(3).padding(1, 1);
//! let layer = Conv::new([1, 64, 56, 56], [1, 64, 56, 56], [window; 2]);
//! let explanation = planner.explain(&layer);
//! println!("{explanation}");
//! assert!(explanation.to_string().contains("bands of rows"));
//! ```

#![forbid(unsafe_code)]

mod axes;
mod chain;
mod conv;
mod cost;
mod cost_model;
mod counts;
mod error;
mod explanation;
mod matmul;
mod operation;
mod plan;
mod planner;
mod prices;
mod search;
mod split;
mod stage;
mod text;
mod traffic;

pub use bandwise_band::Load;
#[doc(no_inline)]
pub use bandwise_band::{Grid, Workers};
pub use chain::{ChainCutter, PlannedChain};
pub use conv::{Conv, ConvKernel, Winograd};
pub use cost::Cost;
pub use error::Error;
pub use explanation::Explanation;
pub use matmul::Matmul;
pub use operation::Operation;
pub use plan::{Plan, Reason};
pub use planner::Planner;
pub use prices::Prices;
pub use stage::StageOperation;
pub use traffic::Operand;
