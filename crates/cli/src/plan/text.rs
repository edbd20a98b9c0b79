//! A plan as a table.

use bandwise::graph::{StageInfo, StepInfo};

use super::section::{Fact, Section, kept_rows_text};
use crate::measure::milliseconds;
use crate::table::Align::{Left, Right};
use crate::table::{printable, table};

pub(super) fn describe(facts: &[Fact], sections: &[Section]) -> String {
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
    let mut rows = Vec::new();
    for section in sections {
        for (index, step) in section.steps.iter().enumerate() {
            rows.push(cells(step, section.stage(index)));
        }
    }

    // The sections share one table, so that their columns line up. Headings go between its lines.
    let table = table(columns, rows);
    let mut lines = table.lines().map(|line| format!("  {line}\n"));
    let mut text = lines.next().expect("a table starts with its titles");
    for section in sections {
        text += &format!("{}\n", section.heading);
        text.extend(lines.by_ref().take(section.steps.len()));
    }

    text.push('\n');
    for fact in facts {
        text += &format!("{:10} {}\n", fact.name, printable(&fact.value));
    }
    text
}

fn cells(step: &StepInfo, stage: Option<&StageInfo>) -> [String; 8] {
    let kind = step.kind().to_owned();
    let result = format!("{} {:?}", step.element_type(), step.shape());
    // A step outside a chain leaves these cells empty.
    let [band, kept, halo, twice] = stage.map(band_cells).unwrap_or_default();
    let time = format!("{:.3}", milliseconds(step.predicted_time()));
    [kind, result, band, kept, halo, twice, time, step.name().to_owned()]
}

/// The cells that only a step in a chain has.
fn band_cells(stage: &StageInfo) -> [String; 4] {
    let [halo_rows, halo_columns] = stage.halo;
    let computed_twice = (stage.computed - 1.0).max(0.0);
    [
        stage.band_rows.to_string(),
        kept_rows_text(stage),
        format!("{halo_rows}×{halo_columns}"),
        format!("{:.0}%", 100.0 * computed_twice),
    ]
}
