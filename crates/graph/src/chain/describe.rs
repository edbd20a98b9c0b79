//! What a chain tells people about itself.

use std::time::Duration;

use super::Chain;
use super::operation::Operation;
use super::stages::Stage;
use crate::net::{Kind, Net};
use crate::report::{ChainInfo, StageInfo, StepInfo};

impl Stage {
    pub(super) fn describe(&self, net: &Net, batch: usize) -> StepInfo {
        let node = &net.nodes[self.position];
        let (kind, multiply_adds) = match &node.kind {
            Kind::Step(step) if !matches!(*self.operation, Operation::Copy) => {
                (step.kind(), step.multiply_adds(net, node))
            }
            _ => ("Copy", 0),
        };
        let shape = [batch, self.channels, self.size[0], self.size[1]];
        StepInfo::new(&node.name, kind, &shape, multiply_adds)
    }
}

impl Chain {
    /// For a chain whose first stage is step `first` of the plan.
    pub(crate) fn describe(&self, first: usize) -> ChainInfo {
        let (list, tiles) = (&self.stages.list, self.tiling.tiles);
        let (mut computed, mut halos) = (vec![1.0; list.len()], vec![[0; 2]; list.len()]);
        for (axis, count) in tiles.into_iter().enumerate() {
            let mut totals = vec![0; list.len()];
            for index in 0..count {
                for (at, range) in self.stages.ranges(axis, index, count).into_iter().enumerate() {
                    let own = list[at].share(axis, index, count);
                    let beyond = own
                        .start
                        .saturating_sub(range.start)
                        .max(range.end.saturating_sub(own.end));
                    if !range.is_empty() && !own.is_empty() {
                        halos[at][axis] = halos[at][axis].max(beyond);
                    }
                    totals[at] += range.len();
                }
            }
            for ((computed, total), stage) in computed.iter_mut().zip(totals).zip(list) {
                *computed *= total as f64 / stage.size[axis] as f64;
            }
        }
        let stage = |at: usize| StageInfo {
            band_rows: self.bands[at].min(list[at].size[0]),
            ring_rows: self.rings[at].rows,
            halo: halos[at],
            computed: computed[at],
            split: self.splits[at],
        };
        ChainInfo {
            steps: first..first + list.len(),
            stages: (0..list.len()).map(stage).collect(),
            tiles,
            crews: self.tiling.crews,
            team: self.tiling.team,
            ring_bytes: self.rings_len().saturating_mul(size_of::<f32>()),
            predicted_time: crate::report::duration(self.time),
        }
    }

    /// Its steps, with the time of a run shared out by what the workers spent on each.
    pub(crate) fn timed_steps(
        &self,
        spent: &[f64],
        total: Duration,
    ) -> impl Iterator<Item = StepInfo> {
        let scale = total.as_nanos() as f64 / spent.iter().sum::<f64>().max(1.0);
        let timed = move |(step, spent): (&StepInfo, &f64)| {
            step.clone().took(crate::report::duration(spent * scale))
        };
        self.steps.iter().zip(spent).map(timed)
    }
}
