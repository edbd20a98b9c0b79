//! Checks once for each schedule what `memory` relies on in every run.

use std::collections::BTreeMap;

use bandwise_storage::{ALIGNMENT, ElementType};

use crate::error::{Fault, Result, ensure};
use crate::place::{Place, Root, Schedule, Task};

/// Checks that each place lies inside its root, and that slots which are alive together lie apart
/// inside the workspace. A slot is as long as its places reach, and lives from its first task to
/// its last: both are worked out anew here, so that a fault of placement cannot hide itself.
pub(crate) fn check_bounds(schedule: &Schedule) -> Result<()> {
    // The size has saturated, and no run can get such a workspace.
    if schedule.workspace_bytes > isize::MAX as usize {
        return Ok(());
    }
    let mut uses = vec![(0, 0); schedule.offsets.len()];
    for (time, task) in schedule.tasks.iter().enumerate() {
        slots(task).for_each(|(slot, bytes)| uses[slot] = (bytes.max(uses[slot].0), time));
    }
    // The end and the number of each living slot, by its start.
    let mut alive = BTreeMap::new();
    let mut check = |time: usize, task: &Task| -> Result<(), Fault> {
        let mut places = task.inputs.iter().chain(&task.outputs);
        ensure!(places.all(|place| is_inside(schedule, place)), "an operand leaves its tensor");
        for (slot, _) in slots(task) {
            let start = schedule.offsets[slot];
            let end = start.saturating_add(uses[slot].0);
            let fits = start.is_multiple_of(ALIGNMENT) && end <= schedule.workspace_bytes;
            ensure!(fits, "an operand leaves the workspace");
            let before = alive.range(..end).next_back().map(|(_, &other)| other);
            let is_apart = before.is_none_or(|(until, other)| other == slot || until <= start);
            ensure!(is_apart, "two values overlap in the workspace");
            alive.insert(start, (end, slot));
        }
        for (slot, _) in slots(task).filter(|&(slot, _)| uses[slot].1 == time) {
            alive.remove(&schedule.offsets[slot]);
        }
        Ok(())
    };
    let mut tasks = schedule.tasks.iter().enumerate();
    tasks
        .try_for_each(|(time, task)| check(time, task).map_err(|it| it.at(&task.name, "Placement")))
}

/// The slots that a task touches, and how many bytes into each.
fn slots(task: &Task) -> impl Iterator<Item = (usize, usize)> {
    let places = task.inputs.iter().chain(&task.outputs).filter_map(|place| match place.root {
        Root::Slot(slot) => Some((slot, place.layout.span().end, place.element_type)),
        _ => None,
    });
    let all = places.chain(task.scratch.map(|(slot, len)| (slot, len, ElementType::F32)));
    all.filter(|&(_, len, _)| len > 0).map(|(slot, len, of)| (slot, len.saturating_mul(of.size())))
}

/// Whether a place outside the workspace has the type of its tensor, and stays within its span.
fn is_inside(schedule: &Schedule, place: &Place) -> bool {
    let (of, whole) = match place.root {
        Root::Slot(_) => return true,
        Root::Input(at) => (schedule.inputs[at].0, &schedule.inputs[at].1),
        Root::Output(at) => (schedule.outputs[at].0, &schedule.outputs[at].1),
        Root::Constant(at) => {
            (schedule.constants[at].element_type(), schedule.constants[at].layout())
        }
    };
    let (part, whole) = (place.layout.span(), whole.span());
    of == place.element_type
        && (part.is_empty() || whole.start <= part.start && part.end <= whole.end)
}

#[cfg(test)]
mod tests {
    use bandwise_view::Layout;

    use super::*;
    use crate::compile::compile;
    use crate::options::Target;
    use crate::{Graph, Op, Options, Port};

    /// Checks the schedule of four sines of 32 floats, after `spoil` has changed it.
    fn verdict(spoil: impl FnOnce(&mut Schedule)) -> String {
        let mut graph = Graph::new();
        let x = graph.input(Port::new("x", ElementType::F32)).unwrap();
        let y = (0..4).fold(x, |x, _| graph.apply(Op::Sin, &[x]).unwrap());
        graph.output("y", y).unwrap();
        let target = Target::new(Options::new()).unwrap();
        let mut schedule = compile(&graph, &target, &[row(32)], &[], 1).unwrap().schedule;
        spoil(&mut schedule);
        check_bounds(&schedule).map_or_else(|error| error.to_string(), |()| "sound".to_owned())
    }

    fn row(len: usize) -> Layout {
        Layout::row_major(&[len]).unwrap()
    }

    #[test]
    fn faults_of_placement_are_found() {
        assert_eq!(verdict(|_| ()), "sound");
        assert!(verdict(|it| it.offsets.fill(0)).contains("overlap"));
        assert!(verdict(|it| it.offsets.iter_mut().for_each(|at| *at /= 2)).contains("overlap"));
        assert!(verdict(|it| it.tasks[0].outputs[0].layout = row(33)).contains("overlap"));
        assert!(verdict(|it| it.workspace_bytes -= 1).contains("leaves the workspace"));
        assert!(verdict(|it| it.tasks[0].scratch = Some((0, 1))).contains("overlap"));
        assert!(verdict(|it| it.tasks[0].inputs[0].layout = row(33)).contains("its tensor"));
        assert!(verdict(|it| it.outputs[0].0 = ElementType::U8).contains("its tensor"));
    }
}
