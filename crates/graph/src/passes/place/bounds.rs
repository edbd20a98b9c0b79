//! Checks, once for each placement, the bounds that every run relies on for memory safety.

use std::collections::BTreeMap;

use bandwise_storage::ALIGNMENT;

use super::{Place, Placement, Root, Step};
use crate::error::{Fault, Result, ensure};

/// Checks that each place lies inside its root, and that slots which are alive together lie apart
/// inside the arena.
///
/// The size and the lifetime of each slot are worked out anew from the steps, so that a fault in
/// placement cannot hide itself.
pub(in crate::passes) fn check_bounds(placement: &Placement) -> Result<()> {
    // An arena this large can never be allocated, so the program will never run.
    if placement.arena_bytes > isize::MAX as usize {
        return Ok(());
    }
    let mut checker = Checker { placement, usage: slot_usage(placement), alive: BTreeMap::new() };
    for (position, step) in placement.steps.iter().enumerate() {
        checker.check(step).map_err(|fault| fault.at(&step.labels[0].name, "Placement"))?;
        checker.free_slots_after(step, position);
    }
    Ok(())
}

/// How the steps use one slot.
#[derive(Clone, Copy, Default)]
struct SlotUsage {
    /// How far into the slot any place reaches.
    bytes: usize,
    last_step: usize,
}

/// A slot that some step has touched, and that the current step or a later one will touch.
struct LiveSlot {
    slot: usize,
    /// Where the slot ends in the arena, in bytes.
    end: usize,
}

/// Follows the steps in order, and keeps track of which parts of the arena are in use.
struct Checker<'a> {
    placement: &'a Placement,
    usage: Vec<SlotUsage>,
    /// The live slots, by their starts in the arena.
    alive: BTreeMap<usize, LiveSlot>,
}

impl Checker<'_> {
    fn check(&mut self, step: &Step) -> Result<(), Fault> {
        for place in step.places() {
            ensure!(is_inside_tensor(self.placement, place), "an operand leaves its tensor");
        }
        for access in step.places().filter_map(SlotAccess::of) {
            self.occupy(access.slot)?;
        }
        Ok(())
    }

    /// Marks a slot as alive, unless it leaves the arena or overlaps another live slot.
    fn occupy(&mut self, slot: usize) -> Result<(), Fault> {
        let start = self.placement.slot_offsets[slot];
        let end = start.saturating_add(self.usage[slot].bytes);
        let fits = start.is_multiple_of(ALIGNMENT) && end <= self.placement.arena_bytes;
        ensure!(fits, "an operand leaves the workspace");

        // Live slots lie apart, so only the last one that starts before `end` has to be checked
        // for an overlap.
        if let Some((_, nearest)) = self.alive.range(..end).next_back() {
            let lies_apart = nearest.slot == slot || nearest.end <= start;
            ensure!(lies_apart, "two values overlap in the workspace");
        }
        self.alive.insert(start, LiveSlot { slot, end });
        Ok(())
    }

    /// Frees the slots that the step at `position` is the last to touch.
    fn free_slots_after(&mut self, step: &Step, position: usize) {
        for access in step.places().filter_map(SlotAccess::of) {
            if self.usage[access.slot].last_step == position {
                self.alive.remove(&self.placement.slot_offsets[access.slot]);
            }
        }
    }
}

/// A place's access to a slot.
struct SlotAccess {
    slot: usize,
    /// How far into the slot the place reaches.
    bytes: usize,
}

impl SlotAccess {
    /// The access that a place makes. It is `None` if the place is empty or is not in a slot.
    fn of(place: &Place) -> Option<Self> {
        let Root::Slot(slot) = place.root else { return None };
        let bytes = place.layout.span().end.saturating_mul(place.element_type.size());
        (bytes > 0).then_some(Self { slot, bytes })
    }
}

fn slot_usage(placement: &Placement) -> Vec<SlotUsage> {
    let mut usage = vec![SlotUsage::default(); placement.slot_offsets.len()];
    for (position, step) in placement.steps.iter().enumerate() {
        for access in step.places().filter_map(SlotAccess::of) {
            let slot = &mut usage[access.slot];
            slot.bytes = slot.bytes.max(access.bytes);
            slot.last_step = position;
        }
    }
    usage
}

/// Whether a place in an input, an output or a constant has that tensor's element type, and stays
/// within its span. A place in a slot passes.
fn is_inside_tensor(placement: &Placement, place: &Place) -> bool {
    let (element_type, layout) = match place.root {
        Root::Slot(_) => return true,
        Root::Input(index) => {
            let input = &placement.inputs[index];
            (input.element_type, &input.layout)
        }
        Root::Output(index) => {
            let output = &placement.outputs[index];
            (output.element_type, &output.layout)
        }
        Root::Constant(index) => {
            let constant = &placement.constants[index];
            (constant.element_type(), constant.layout())
        }
    };
    let whole = layout.span();
    let part = place.layout.span();
    let is_within = whole.start <= part.start && part.end <= whole.end;
    element_type == place.element_type && (part.is_empty() || is_within)
}

#[cfg(test)]
mod tests {
    use std::borrow::Cow;

    use bandwise_ops::Unary;
    use bandwise_storage::ElementType;
    use bandwise_tensor::stages::Function;
    use bandwise_view::Layout;
    use smallvec::smallvec;

    use super::check_bounds;
    use crate::ir::{Info, Net, Node};
    use crate::passes::place::{Placement, PortLayouts, place};

    fn vector(len: usize) -> Layout {
        Layout::row_major(&[len]).unwrap()
    }

    /// The placement of four sines in a row, each of 32 floats.
    fn four_sines() -> Placement {
        let info = Info { element_type: ElementType::F32, shape: smallvec![32], constant: None };
        let net = Net {
            values: vec![info; 5],
            inputs: vec![0],
            outputs: vec![4],
            ..Net::with_capacity(0)
        };
        let mut nodes = Vec::new();
        for input in 0..4 {
            nodes.push(Cow::Owned(Node {
                name: "sine".into(),
                kind: Function::Map(Unary::Sin).into(),
                inputs: smallvec![input],
                outputs: smallvec![input + 1],
            }));
        }
        let layouts = [vector(32)];
        place(&net, &nodes, PortLayouts { inputs: &layouts, outputs: &layouts }).unwrap()
    }

    /// Asserts that the check fails with `message` once `spoil` has changed a sound placement.
    #[track_caller]
    fn assert_refused(message: &str, spoil: impl FnOnce(&mut Placement)) {
        let mut placement = four_sines();
        spoil(&mut placement);
        let error = check_bounds(&placement).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }

    #[test]
    fn faults_of_placement_are_found() {
        check_bounds(&four_sines()).unwrap();

        assert_refused("overlap", |placement| placement.slot_offsets.fill(0));
        assert_refused("overlap", |placement| {
            for offset in &mut placement.slot_offsets {
                *offset /= 2;
            }
        });
        assert_refused("overlap", |placement| placement.steps[0].outputs[0].layout = vector(33));
        assert_refused("leaves the workspace", |placement| placement.arena_bytes -= 1);
        assert_refused("its tensor", |placement| placement.steps[0].inputs[0].layout = vector(33));
        assert_refused("its tensor", |placement| {
            placement.outputs[0].element_type = ElementType::U8;
        });
    }
}
