//! Runs a schedule: takes each task through its tiles, band by band.
#![allow(unsafe_code)]

use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_storage::{Buffer, ScratchPool};
use bandwise_view::{DynView, DynViewMut, Layout, ViewMut};
use smallvec::SmallVec;

use super::NAME;
use super::group::{GroupMember, counters_per_group};
use super::node::{Image, Source};
use super::order::next_band;
use super::schedule::Schedule;
use super::tile::{Band, Tile};
use crate::banding::executor::{Counter, IndependentTasks, Signals, Stop, Task, zeroed_counters};
use crate::banding::stage::Input;
use crate::error::{Error, Result, require};

/// The index of a band's part when a lone thread computes the whole band.
const ONLY_PART: usize = 0;

impl Schedule<'_> {
    /// Computes the chain's outputs from its inputs, on the current rayon pool. Any strides will
    /// do.
    ///
    /// # Errors
    /// If the views are not of the number, types and shapes that the chain declares, if the
    /// schedule needs the results of stages that it left out, or if memory cannot be had. An error
    /// from a stage is passed on.
    pub fn run(
        &self,
        isa: Isa,
        inputs: &[DynView<'_>],
        outputs: &mut [DynViewMut<'_>],
    ) -> Result<()> {
        let inputs = self.checked_inputs(inputs)?;
        self.check_outputs(outputs)?;

        let mut shared_memory = Buffer::<u8>::for_overwrite(self.shared_bytes())?;
        let mut outputs: Vec<DynViewMut<'_>> =
            outputs.iter_mut().map(DynViewMut::reborrow).collect();
        outputs.push(ViewMut::from(&mut shared_memory[..]).into());

        let input_layouts: Vec<&Layout> = inputs.iter().map(|input| input.view.layout()).collect();
        let output_layouts: Vec<&Layout> = outputs.iter().map(DynViewMut::layout).collect();
        let tasks = IndependentTasks {
            tasks: self.tasks(),
            workers: self.workers(),
            scratch_bytes: self.scratch_bytes(&input_layouts, &output_layouts),
        };

        let counters = zeroed_counters(self.counters());
        tasks.run(&ScratchPool::new(), &|id, signals, scratch| {
            let task = Task { id, isa, inputs: &inputs, outputs: &outputs, observer: None };
            // SAFETY: the operands were checked and are borrowed, and each task is run once.
            unsafe { self.run_task(&task, signals, &counters, scratch) }
        })
    }

    /// Picks the schedule's inputs from the views of the original chain's, and checks them.
    fn checked_inputs<'v>(&self, views: &[DynView<'v>]) -> Result<Vec<Input<'v>>> {
        let mut inputs = Vec::with_capacity(self.inputs.len());
        for (index, image) in self.inputs.iter().enumerate() {
            let Image { source, element_type, shape, .. } = *image;
            let chain_input = match source {
                Source::Input(input) => input,
                Source::Node(node) => {
                    let reason = format!("the schedule reads stage {node}, which it does not run");
                    return Err(Error::invalid(NAME, reason));
                }
            };
            match views.get(chain_input) {
                Some(view) if view.element_type() == element_type && view.shape() == shape => {
                    inputs.push(Input::new(index, view.clone()));
                }
                _ => {
                    let reason = format!("input {chain_input} must be {element_type} {shape:?}");
                    return Err(Error::invalid(NAME, reason));
                }
            }
        }
        Ok(inputs)
    }

    fn check_outputs(&self, views: &[DynViewMut<'_>]) -> Result<()> {
        let output_nodes = self.chain.nodes.iter().filter(|node| node.is_output);
        let wanted: Vec<_> =
            output_nodes.map(|node| (node.element_type, &node.shape[..])).collect();
        let given = views.iter().map(|view| (view.element_type(), view.shape()));
        require!(given.eq(wanted.iter().copied()), NAME, "the outputs must be {wanted:?}");
        Ok(())
    }

    /// The number of counters that all thread groups need. Lone threads need none.
    pub(crate) fn counters(&self) -> usize {
        if self.has_lone_threads() { 0 } else { self.groups * counters_per_group(self.group_size) }
    }

    /// Runs one task: a tile, or a worker slot of a thread group.
    ///
    /// # Safety
    /// The task's operands have the chain's shapes and types, and its outputs are followed by the
    /// shared memory if there is any. Only the tasks of this run use the outputs, the shared memory
    /// and `counters`, which started at zero. No task is run twice.
    pub(crate) unsafe fn run_task(
        &self,
        task: &Task<'_>,
        signals: &Signals,
        counters: &[Counter],
        scratch: &mut [u8],
    ) -> Result<(), Stop> {
        if self.has_lone_threads() {
            let (rings, scratch) = scratch.split_at_mut(self.ring_bytes);
            return self.for_each_band(task, rings.as_mut_ptr(), |tile, band| {
                signals.check_running()?;
                // SAFETY: the rings are this thread's own, and it computes the bands in order.
                unsafe { tile.compute_part(band, ONLY_PART, scratch) }
            });
        }

        let group = task.id.number / self.group_size;
        let slot = task.id.number % self.group_size;
        let shared_memory = task.outputs.last().expect("the last output is the shared memory");
        let rings = shared_memory.first().wrapping_add(group * self.ring_bytes);
        let counter_count = counters_per_group(self.group_size);
        let group_counters = &counters[group * counter_count..][..counter_count];

        let mut member = GroupMember::new(slot, group_counters, signals);
        self.for_each_band(task, rings, |tile, band| {
            let parts = self.scheduled[band.node].split.iter().product();
            member.share_band(band.round, parts, |part| {
                // SAFETY: the group has its own rings. It computes each part once, and a band only
                // after all those before it.
                unsafe { tile.compute_part(band, part, scratch) }
            })
        })
    }

    /// Calls `run_band` on each band of each of a task's tiles, in order.
    fn for_each_band(
        &self,
        task: &Task<'_>,
        rings: *mut u8,
        mut run_band: impl FnMut(&Tile<'_>, &Band) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let mut round = 0;
        for index in self.tiles_of_task(task.id.number) {
            let rows = &self.rows.ranges[index.down];
            let columns = &self.columns.ranges[index.across];
            let tile = Tile { schedule: self, task, image: index.image, rows, columns, rings };

            let order = &self.band_orders[index.down];
            // For each node, the first band that it has not computed yet.
            let mut next_bands: SmallVec<[Range<usize>; 16]> =
                order.first_bands.iter().cloned().collect();
            for &node in &order.nodes {
                let node = usize::from(node);
                let band = next_bands[node].clone();
                next_bands[node] = next_band(&band, self.scheduled[node].band_rows, &rows[node]);
                for rows in tile.cut_at_ring_end(node, band) {
                    if !rows.is_empty() {
                        round += 1;
                        run_band(&tile, &Band { node, rows, round })?;
                    }
                }
            }
        }
        Ok(())
    }
}
