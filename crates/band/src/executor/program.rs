//! Many steps, with the dependencies between their tasks.
//!
//! Dependencies follow from addresses alone. A task waits for each earlier one whose span of an
//! operand meets one of its own, unless both only read. That covers reused memory too.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_view::{DynView, DynViewMut, Layout};
use smallvec::SmallVec;

use super::step::{Observer, Task};
use super::tasks::{Counter, LOOKBACK, Stop, Tasks, Worker, counters};
use crate::call::Input;
use crate::stage::needed;
use crate::{Grid, Schedule, Stage};

/// Where an operand is.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Place {
    /// Which of a run's addresses it is counted from. Places in different memories never meet.
    pub memory: usize,
    /// The bytes from there to position 0 of the layout.
    pub start: usize,
    pub element_type: ElementType,
    pub layout: Layout,
}

impl Place {
    /// The bytes from the lowest element of a region to the end of its highest.
    fn span(&self, range: impl Fn(usize, usize) -> Range<usize>) -> Range<usize> {
        let (mut low, mut high) = (self.layout.offset(), self.layout.offset());
        for (axis, &stride) in self.layout.strides().iter().enumerate() {
            let range = range(axis, self.layout.shape()[axis]);
            if range.is_empty() {
                return 0..0;
            }
            let [first, last] = [range.start, range.end - 1].map(|at| at as isize * stride);
            low = low.wrapping_add_signed(first.min(last));
            high = high.wrapping_add_signed(first.max(last));
        }
        let byte =
            |at: usize| self.start.saturating_add(at.saturating_mul(self.element_type.size()));
        byte(low)..byte(high + 1)
    }
}

#[derive(Clone, Debug)]
#[doc(hidden)]
pub enum Work {
    /// A task for each tile of a grid that fits the outputs, and how many workers share them.
    Stage(Arc<dyn Stage>, Grid, usize),
    /// The last output is the chain's [shared memory](Schedule::shared_bytes), if it has any.
    Chain(Arc<Schedule<'static>>),
}

#[derive(Debug)]
#[doc(hidden)]
pub struct Step {
    pub work: Work,
    pub inputs: Vec<Place>,
    pub outputs: Vec<Place>,
    /// The bytes that each of its workers needs, a multiple of 64.
    pub scratch_bytes: usize,
}

impl Work {
    /// How many tasks it has, and how many workers.
    pub fn size(&self) -> [usize; 2] {
        match self {
            Self::Stage(_, grid, workers) => [grid.tiles(), *workers],
            Self::Chain(schedule) => schedule.size(),
        }
    }
}

/// What each task of a step touches of one operand.
struct Access {
    memory: usize,
    writes: bool,
    whole: Range<usize>,
    spans: Vec<Range<usize>>,
    /// The number of the step's first task.
    first: usize,
}

impl Access {
    /// Makes the starts and the ends of the spans rise, so that they can be searched.
    fn widen(&mut self) {
        let (mut start, mut end) = (usize::MAX, 0);
        for span in self.spans.iter_mut().rev() {
            start = if Range::is_empty(span) { start } else { start.min(span.start) };
            span.start = start;
        }
        for span in &mut self.spans {
            end = end.max(span.end);
            span.end = end;
        }
    }

    /// A range that holds every task whose span meets this one, once they are widened.
    fn tasks_meeting(&self, span: &Range<usize>) -> Range<usize> {
        let before = self.spans.partition_point(|other| other.end <= span.start);
        self.first + before..self.first + self.spans.partition_point(|other| other.start < span.end)
    }
}

fn meet(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

/// The least range that holds both.
pub(crate) fn hull(one: Range<usize>, other: Range<usize>) -> Range<usize> {
    match (one.is_empty(), other.is_empty()) {
        (true, _) => other,
        (_, true) => one,
        _ => one.start.min(other.start)..one.end.max(other.end),
    }
}

impl Step {
    /// Memories below `read_only` are left out, since nothing writes them.
    fn accesses(&self, read_only: usize, first: usize) -> Vec<Access> {
        let places = || self.inputs.iter().chain(&self.outputs).enumerate();
        let places = || places().filter(|(_, place)| place.memory >= read_only);
        let access = |(at, place): (usize, &Place)| Access {
            memory: place.memory,
            writes: at >= self.inputs.len(),
            whole: place.span(|_, len| 0..len),
            spans: Vec::with_capacity(self.work.size()[0]),
            first,
        };
        let mut accesses: Vec<_> = places().map(access).collect();
        for task in 0..self.work.size()[0] {
            let tile = match &self.work {
                Work::Stage(_, grid, _) => grid.tile(self.outputs[0].layout.shape(), task),
                Work::Chain(_) => SmallVec::new(),
            };
            for ((at, place), access) in places().zip(&mut accesses) {
                let rank = place.layout.rank();
                access.spans.push(match &self.work {
                    Work::Stage(..) if access.writes => place.span(|axis, _| tile[axis].clone()),
                    Work::Stage(stage, ..) => {
                        place.span(|axis, len| needed(&**stage, at, &tile, [axis, rank], len))
                    }
                    Work::Chain(schedule) => match schedule.touched(task, at) {
                        Some(region) => place.span(|axis, _| region[axis + 4 - rank].clone()),
                        None => access.whole.clone(),
                    },
                });
            }
        }
        accesses
    }
}

/// Steps that give the results that they would give one after another.
#[derive(Debug)]
#[doc(hidden)]
pub struct Program {
    steps: Vec<Step>,
    tasks: Tasks,
    /// Where the counters of each step's thread groups start, and where the last step's end.
    counters: Vec<usize>,
    scratch: Vec<usize>,
}

/// The addresses of a run's memories.
struct Memories<'a>(&'a [*mut u8]);

// SAFETY: tasks that share an element through these are ordered, unless both only read it.
unsafe impl Sync for Memories<'_> {}

#[doc(hidden)]
impl Program {
    /// The bytes of scratch that each worker needs, given the workers and bytes of each step.
    pub fn scratch_bytes(steps: impl Iterator<Item = (usize, usize)>) -> Vec<usize> {
        let mut bytes = vec![0];
        for (workers, each) in steps {
            bytes.resize(bytes.len().max(workers), 0);
            bytes[workers - 1] = each.max(bytes[workers - 1]);
        }
        (1..bytes.len()).rev().for_each(|at| bytes[at - 1] = bytes[at - 1].max(bytes[at]));
        bytes
    }

    /// No step writes the memories below `read_only`.
    pub fn new(steps: Vec<Step>, read_only: usize) -> Self {
        let scratch = steps.iter().map(|step| (step.work.size()[1], step.scratch_bytes));
        let (scratch, mut counters) = (Self::scratch_bytes(scratch), vec![0]);
        let mut tasks = Tasks::default();
        let mut recent: [Vec<Access>; LOOKBACK] = Default::default();
        for step in &steps {
            let (first, [count, workers]) = (tasks.after.len(), step.work.size());
            tasks.steps.push((first..first + count, workers));
            tasks.after.resize(first + count, Default::default());
            let mut accesses =
                if scratch.len() > 1 { step.accesses(read_only, first) } else { Vec::new() };
            for (back, earlier) in recent.iter().enumerate() {
                let pairs = accesses.iter().flat_map(|own| earlier.iter().map(move |it| (own, it)));
                let pairs = pairs.filter(|(a, b)| a.memory == b.memory && (a.writes || b.writes));
                for (own, other) in pairs.filter(|(own, other)| meet(&own.whole, &other.whole)) {
                    for (span, after) in own.spans.iter().zip(&mut tasks.after[first..]) {
                        after[back] = hull(after[back].clone(), other.tasks_meeting(span));
                    }
                }
            }
            recent.rotate_right(1);
            accesses.iter_mut().for_each(Access::widen);
            recent[0] = accesses;
            let own = if let Work::Chain(schedule) = &step.work { schedule.counters() } else { 0 };
            counters.push(counters[counters.len() - 1] + own);
        }
        Self { steps, tasks, counters, scratch }
    }

    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    pub fn tasks(&self) -> &Tasks {
        &self.tasks
    }

    /// Runs every step. `scratch` holds that of all workers, and is aligned to 64 bytes.
    ///
    /// # Safety
    /// - Each place selects initialised elements of its memory, which nothing else uses meanwhile,
    ///   and the places of a chain have the shapes and types that it was made for.
    /// - An output's layout does not overlap itself, nor any other place of its step.
    /// - A `bool` that a step reads has been written as one.
    /// - Each stage gives the same answers each time.
    pub unsafe fn run(
        &self,
        isa: Isa,
        memories: &[*mut u8],
        mut scratch: &mut [u8],
        observer: Option<&Observer<'_>>,
    ) -> Result<(), Stop> {
        let rooms = self.scratch.iter().map(|&bytes| scratch.split_off_mut(..bytes));
        let rooms = rooms.collect::<Option<_>>().expect("the scratch is that of all workers");
        let (memories, counters) = (Memories(memories), counters(self.counters[self.steps.len()]));
        self.tasks.run(rooms, &|step, number, worker, scratch| {
            let counters = &counters[self.counters[step]..self.counters[step + 1]];
            let task = Task { isa, step, number, inputs: &[], outputs: &[], observer };
            // SAFETY: the caller's promise, and the order of the tasks.
            unsafe { self.steps[step].run(task, &memories, (worker, counters), scratch) }
        })
    }
}

impl Step {
    /// # Safety
    /// As for [`Program::run`], and all that the task depends on has ended.
    unsafe fn run(
        &self,
        task: Task<'_>,
        memories: &Memories<'_>,
        group: (&Worker<'_>, &[Counter]),
        scratch: &mut [u8],
    ) -> Result<(), Stop> {
        let base = |place: &Place| memories.0[place.memory].wrapping_add(place.start);
        // SAFETY: these views are only cropped. A stage sees the regions that its task was ordered
        // by, in which every element is valid.
        unsafe {
            let read = |it: &Place| DynView::from_raw(it.element_type, base(it), it.layout.clone());
            let write = |of, it: &Place| DynViewMut::from_raw(of, base(it), it.layout.clone());
            let inputs = self.inputs.iter().enumerate().map(|(at, it)| Input::new(at, read(it)));
            let inputs: SmallVec<[_; 3]> = inputs.collect();
            let outputs = self.outputs.iter().map(|place| write(place.element_type, place));
            let outputs: SmallVec<[_; 2]> = outputs.collect();
            let task = Task { inputs: &inputs, outputs: &outputs, ..task };
            match &self.work {
                Work::Chain(schedule) => schedule.run_task(&task, group, scratch),
                Work::Stage(stage, grid, _) => {
                    // What an earlier value left here may not be a `bool`; zero is.
                    let is_mask = |place: &&Place| place.element_type == ElementType::Bool;
                    for mask in self.outputs.iter().filter(is_mask) {
                        let tile = grid.tile(mask.layout.shape(), task.number);
                        let bytes = write(ElementType::U8, mask).crop(|axis, _| tile[axis].clone());
                        bytes.typed::<u8>().iter_mut().for_each(|bytes| bytes.fill(0));
                    }
                    task.run_tile(&**stage, grid, scratch)
                }
            }
        }
    }
}
