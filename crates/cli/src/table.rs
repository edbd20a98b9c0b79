//! Aligned text for a terminal.

#[derive(Clone, Copy)]
pub(crate) enum Align {
    Left,
    Right,
}

/// A wider cell pushes its own row out, rather than widening every row.
const MAX_COLUMN_WIDTH: usize = 72;

/// Rows under a heading, one line each.
pub(crate) fn table<const N: usize>(
    columns: [(&str, Align); N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let heading = columns.map(|(title, _)| title.to_owned());
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = [heading].into_iter().chain(rows).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.max().unwrap_or(0).min(MAX_COLUMN_WIDTH)
    });
    let line = |row: &[String; N]| {
        let cells: [String; N] = std::array::from_fn(|column| match columns[column].1 {
            Align::Left => format!("{:<1$}", row[column], widths[column]),
            Align::Right => format!("{:>1$}", row[column], widths[column]),
        });
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Names come from files, and must not steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    let show = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.chars().map(show).collect()
}
