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
    let mut lines = vec![columns.map(|(title, _)| title.to_owned())];
    for row in rows {
        lines.push(row.map(|cell| printable(&cell)));
    }

    let mut widths = [0; N];
    for line in &lines {
        for (width, cell) in widths.iter_mut().zip(line) {
            *width = cell.chars().count().min(MAX_COLUMN_WIDTH).max(*width);
        }
    }

    let mut text = String::new();
    for line in &lines {
        let mut cells = Vec::new();
        for (index, cell) in line.iter().enumerate() {
            let (_, align) = columns[index];
            let width = widths[index];
            cells.push(match align {
                Align::Left => format!("{cell:<width$}"),
                Align::Right => format!("{cell:>width$}"),
            });
        }
        text += cells.join("  ").trim_end();
        text.push('\n');
    }
    text
}

/// The text with its control characters escaped. Names come from files, and must not steer the
/// terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}
