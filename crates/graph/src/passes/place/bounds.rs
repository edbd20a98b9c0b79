//! Checks once for each placement what every run relies on.

use std::collections::BTreeMap;

use bandwise_storage::ALIGNMENT;

use super::{Place, Placement, Root, Step};
use crate::error::{Fault, Result, ensure};

/// Checks that each place lies inside its root, and that slots which are alive together lie apart
/// inside the workspace. A slot is as long as its places reach, and lives from its first step to
/// its last: both are worked out anew here, so that a fault of placement cannot hide itself.
pub(crate) fn check_bounds(placement: &Placement) -> Result<()> {
    // The size has saturated, and no run can get such a workspace.
    if placement.arena_bytes > isize::MAX as usize {
        return Ok(());
    }
    let mut uses = vec![(0, 0); placement.offsets.len()];
    for (time, step) in placement.steps.iter().enumerate() {
        slots(step).for_each(|(slot, bytes)| uses[slot] = (bytes.max(uses[slot].0), time));
    }
    // The end and the number of each living slot, by its start.
    let mut alive = BTreeMap::new();
    let mut check = |time: usize, step: &Step| -> Result<(), Fault> {
        let mut places = step.inputs.iter().chain(&step.outputs);
        ensure!(places.all(|place| is_inside(placement, place)), "an operand leaves its tensor");
        for (slot, _) in slots(step) {
            let start = placement.offsets[slot];
            let end = start.saturating_add(uses[slot].0);
            let fits = start.is_multiple_of(ALIGNMENT) && end <= placement.arena_bytes;
            ensure!(fits, "an operand leaves the workspace");
            let before = alive.range(..end).next_back().map(|(_, &other)| other);
            let is_apart = before.is_none_or(|(until, other)| other == slot || until <= start);
            ensure!(is_apart, "two values overlap in the workspace");
            alive.insert(start, (end, slot));
        }
        for (slot, _) in slots(step).filter(|&(slot, _)| uses[slot].1 == time) {
            alive.remove(&placement.offsets[slot]);
        }
        Ok(())
    };
    let mut steps = placement.steps.iter().enumerate();
    steps.try_for_each(|(time, step)| {
        check(time, step).map_err(|it| it.at(&step.labels[0].name, "Placement"))
    })
}

/// The slots that a step touches, and how many bytes into each.
fn slots(step: &Step) -> impl Iterator<Item = (usize, usize)> {
    let places = step.inputs.iter().chain(&step.outputs).filter_map(|place| match place.root {
        Root::Slot(slot) => Some((slot, place.layout.span().end, place.element_type)),
        _ => None,
    });
    places
        .filter(|&(_, len, _)| len > 0)
        .map(|(slot, len, of)| (slot, len.saturating_mul(of.size())))
}

/// Whether a place outside the workspace has the type of its tensor, and stays within its span.
fn is_inside(placement: &Placement, place: &Place) -> bool {
    let (of, whole) = match place.root {
        Root::Slot(_) => return true,
        Root::Input(at) => (placement.inputs[at].0, &placement.inputs[at].1),
        Root::Output(at) => (placement.outputs[at].0, &placement.outputs[at].1),
        Root::Constant(at) => {
            (placement.constants[at].element_type(), placement.constants[at].layout())
        }
    };
    let (part, whole) = (place.layout.span(), whole.span());
    of == place.element_type
        && (part.is_empty() || whole.start <= part.start && part.end <= whole.end)
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;

    use bandwise_ops::Unary;
    use bandwise_storage::ElementType;
    use bandwise_tensor::stages::Function;
    use bandwise_view::Layout;
    use smallvec::smallvec;

    use super::super::place;
    use super::*;
    use crate::ir::{Info, Net, Node};

    /// Checks the placement of four sines of 32 floats, after `spoil` has changed it.
    fn verdict(spoil: impl FnOnce(&mut Placement)) -> String {
        let info = Info { element_type: ElementType::F32, shape: smallvec![32], constant: None };
        let net =
            Net { values: vec![info; 5], inputs: vec![0], outputs: vec![4], ..Net::default() };
        let (name, kind) = ("sine".into(), Function::Map(Unary::Sin).into());
        let sine = Node { name, kind, inputs: smallvec![], outputs: smallvec![] };
        let node = |at| Node { inputs: smallvec![at], outputs: smallvec![at + 1], ..sine.clone() };
        let nodes: Vec<_> = (0..4).map(node).map(Cow::Owned).collect();
        let mut placement = place(&net, &nodes, [&[row(32)]; 2]).unwrap();
        spoil(&mut placement);
        check_bounds(&placement).map_or_else(|error| error.to_string(), |()| "sound".to_owned())
    }

    fn row(len: usize) -> Layout {
        Layout::row_major(&[len]).unwrap()
    }

    #[test]
    fn faults_of_placement_are_found() {
        assert_eq!(verdict(|_| ()), "sound");
        assert!(verdict(|it| it.offsets.fill(0)).contains("overlap"));
        assert!(verdict(|it| it.offsets.iter_mut().for_each(|at| *at /= 2)).contains("overlap"));
        assert!(verdict(|it| it.steps[0].outputs[0].layout = row(33)).contains("overlap"));
        assert!(verdict(|it| it.arena_bytes -= 1).contains("leaves the workspace"));
        assert!(verdict(|it| it.steps[0].inputs[0].layout = row(33)).contains("its tensor"));
        assert!(verdict(|it| it.outputs[0].0 = ElementType::U8).contains("its tensor"));
    }
}
