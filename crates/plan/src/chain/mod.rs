//! The planning of band chains.
//!
//! | Module | Job |
//! |---|---|
//! | `profile` | What pricing needs of each node |
//! | `cost` | The time and the memory of one tiling |
//! | `search` | The best tiling of one chain |
//! | `cut` | Where chains end |

mod cost;
pub(crate) mod cut;
mod profile;
mod search;

use bandwise_band::{Chain, Error, Schedule};

use self::search::Search;
use crate::Planner;

impl Planner<'_> {
    /// The quickest way that it finds to carry bands through all of a chain.
    ///
    /// # Errors
    /// If the chain has no output.
    pub fn schedule<'s>(&self, chain: &Chain<'s>) -> Result<Schedule<'s>, Error> {
        let nodes = 0..chain.nodes.len();
        if chain.nodes.iter().all(|node| node.read_until < nodes.end) {
            return Err(Error::invalid("chain", "it has no output"));
        }
        let profiles = profile::profiles(chain, self.prices);
        let tiled = Search::new(self, chain, &profiles, nodes.clone()).best();
        Schedule::new(chain, nodes, &tiled.tiling)
    }
}
