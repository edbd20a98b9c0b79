//! The planning of band chains.
//!
//! A chain's output is cut into *tiles*. A *group* of threads takes a tile from top to bottom, one
//! *band* of rows at a time, through all the chain's nodes. Between two nodes, a *ring* (a rolling
//! buffer) holds the last few rows. A *tiling* is a choice of the tiles, groups and band heights.
//!
//! | Module | Job |
//! |---|---|
//! | `profile` | What pricing needs to know of each node |
//! | `subchain` | Some consecutive nodes as a chain of their own, and their typical tile |
//! | `memory`, `time` | The bytes and the time of one tiling |
//! | `sharing` | How a group's threads can share a band |
//! | `lattice` | The tilings that are tried |
//! | `search` | The best tiling of one chain |
//! | `candidates`, `cut` | Where chains end |

mod candidates;
mod cut;
mod lattice;
mod memory;
mod profile;
mod search;
mod sharing;
mod subchain;
mod time;

use bandwise_band::{Chain, Error, Schedule};

use self::candidates::cached_result_bytes;
pub use self::cut::{ChainCutter, PlannedChain};
use self::profile::profile_nodes;
use self::search::{Constraints, best_tiling};
use self::subchain::Subchain;
use crate::planner::Planner;

impl Planner<'_> {
    /// The most bytes of results that stay in the workers' caches without being chained. Unless
    /// memory is short, nodes whose inner results are no larger gain nothing from a chain.
    pub fn cached_result_bytes(&self) -> f64 {
        cached_result_bytes(&self.costs)
    }

    /// The quickest way that the planner finds to carry bands through all of a chain.
    ///
    /// # Errors
    /// If the chain has no output.
    pub fn schedule<'s>(&self, chain: &Chain<'s>) -> Result<Schedule<'s>, Error> {
        let all_nodes = 0..chain.nodes().len();
        let profiles = profile_nodes(chain, self.costs.prices);
        let subchain = Subchain::new(chain, &profiles, all_nodes.clone());
        if !all_nodes.clone().any(|index| subchain.is_output(index)) {
            return Err(Error::invalid("chain", "it has no output"));
        }
        let best = best_tiling(&self.costs, subchain, Constraints::NONE);
        Schedule::new(chain, all_nodes, &best.tiling)
    }
}
