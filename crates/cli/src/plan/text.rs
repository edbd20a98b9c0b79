//! A plan as a table.

use bandwise::graph::{StageInfo, StepInfo};

use super::Section;
use crate::statistics::milliseconds;
use crate::table::Align::{Left, Right};
use crate::table::{printable, table};

pub(super) fn describe(facts: &[(&str, String)], sections: &[Section]) -> String {
    let columns = [
        ("Kind", Left),
        ("Result", Left),
        ("Band", Right),
        ("Kept", Right),
        ("Halo", Right),
        ("Twice", Right),
        ("ms", Right),
        ("Name", Left),
    ];
    // One table, so that the columns of all sections line up.
    let table = table(columns, sections.iter().flat_map(Section::rows).map(cells));
    let mut lines = table.lines().map(|line| format!("  {line}\n"));
    let mut text = lines.next().unwrap_or_default();
    for section in sections {
        text += &(section.heading() + "\n");
        text.extend(lines.by_ref().take(section.steps.len()));
    }
    text.push('\n');
    text.extend(facts.iter().map(|(name, value)| format!("{name:10} {}\n", printable(value))));
    text
}

fn cells((step, stage): (&StepInfo, Option<&StageInfo>)) -> [String; 8] {
    let [band, kept, halo, twice] = stage.map_or_else(Default::default, |stage| {
        [
            stage.band_rows.to_string(),
            if stage.ring_rows == 0 { "all".to_owned() } else { stage.ring_rows.to_string() },
            format!("{}×{}", stage.halo[0], stage.halo[1]),
            format!("{:.0}%", 100.0 * (stage.computed - 1.0).max(0.0)),
        ]
    });
    let time = format!("{:.3}", milliseconds(step.predicted_time()));
    let (kind, shape) = (step.kind().into(), format!("{} {:?}", step.element_type(), step.shape()));
    [kind, shape, band, kept, halo, twice, time, step.name().into()]
}
