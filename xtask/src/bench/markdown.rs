//! Markdown tables, padded so that they also read well in a terminal.

use std::fmt;

/// The least width that leaves room for a column's rule.
const MIN_COLUMN_WIDTH: usize = 3;

/// A table whose columns, after the first, are aligned to the right.
pub(super) struct Table {
    headings: Vec<String>,
    pub(super) rows: Vec<Vec<String>>,
}

impl Table {
    /// Starts a table that has no rows.
    pub(super) fn new(headings: &[&str]) -> Self {
        Self { headings: headings.iter().map(ToString::to_string).collect(), rows: Vec::new() }
    }

    fn column_widths(&self) -> Vec<usize> {
        let mut widths = vec![MIN_COLUMN_WIDTH; self.headings.len()];
        for row in self.rows.iter().chain([&self.headings]) {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        widths
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.column_widths();
        let mut rule = vec!["-".repeat(widths[0])];
        rule.extend(widths[1..].iter().map(|width| "-".repeat(width - 1) + ":"));

        let mut lines = vec![padded_line(&self.headings, &widths), padded_line(&rule, &widths)];
        lines.extend(self.rows.iter().map(|row| padded_line(row, &widths)));
        formatter.write_str(&lines.join("\n"))
    }
}

fn padded_line(cells: &[String], widths: &[usize]) -> String {
    let mut line = format!("| {:<width$} |", cells[0], width = widths[0]);
    for (cell, &width) in cells.iter().zip(widths).skip(1) {
        line += &format!(" {cell:>width$} |");
    }
    line
}
