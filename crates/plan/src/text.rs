//! Prices as a file: one `name = value` to a line, after a version.

use std::fmt;
use std::str::FromStr;

use crate::error::Error;
use crate::prices::Prices;

const VERSION_KEY: &str = "bandwise_prices";
const VERSION: u32 = 1;

/// Characters that some editors end lines with, but that `str::lines` does not split at.
const OTHER_LINE_ENDS: [char; 4] = ['\r', '\u{85}', '\u{2028}', '\u{2029}'];

const BYTE_ORDER_MARK: char = '\u{feff}';

/// Writes the text that `bandwise calibrate` saves, which is also valid TOML.
impl fmt::Display for Prices {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut copy = self.clone();
        let fields = copy.named_fields();

        writeln!(formatter, "{VERSION_KEY} = {VERSION}")?;
        writeln!(formatter, "\n# Nanoseconds, but for jitter, which is a fraction")?;
        for (name, time) in fields.times {
            writeln!(formatter, "{name} = {time:?}")?;
        }
        writeln!(formatter, "\n# Bytes")?;
        for (name, size) in fields.sizes {
            writeln!(formatter, "{name} = {size}")?;
        }
        Ok(())
    }
}

/// Reads the text that `bandwise calibrate` saves. A price that it leaves out keeps its default, so
/// a file stays good in releases that know more prices.
///
/// ```
/// use bandwise_plan::Prices;
///
/// let prices: Prices = "bandwise_prices = 1\nl2_size = 2097152".parse()?;
/// assert_eq!((prices.l2_size, prices.wake), (2 << 20, Prices::DEFAULT.wake));
/// assert_eq!(prices.to_string().parse(), Ok(prices));
/// # Ok::<(), bandwise_plan::Error>(())
/// ```
impl FromStr for Prices {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lines = significant_lines(text)?;
        let Some((version_line, price_lines)) = lines.split_first() else {
            return Err(missing_version(1));
        };
        check_version(version_line)?;

        let mut prices = Self::DEFAULT;
        let mut seen_names = Vec::new();
        for line in price_lines {
            let Some((name, value)) = line.name_and_value() else {
                return Err(line.error("expected `name = value`".into()));
            };
            set_price(&mut prices, name, value).map_err(|cause| line.error(cause))?;
            if seen_names.contains(&name) {
                return Err(line.error(format!("{name} is given twice")));
            }
            seen_names.push(name);
        }
        prices.check()?;
        Ok(prices)
    }
}

/// A line of a file, without its comment and the spaces around it.
struct Line<'a> {
    /// The number of the line, from 1.
    number: usize,
    text: &'a str,
}

impl<'a> Line<'a> {
    fn name_and_value(&self) -> Option<(&'a str, &'a str)> {
        let (name, value) = self.text.split_once('=')?;
        Some((name.trim(), value.trim()))
    }

    fn error(&self, cause: String) -> Error {
        Error::Text { line: self.number, cause }
    }
}

/// The lines of a file that hold more than a comment.
fn significant_lines(text: &str) -> Result<Vec<Line<'_>>, Error> {
    let mut lines = Vec::new();
    for (index, whole_line) in text.trim_start_matches(BYTE_ORDER_MARK).lines().enumerate() {
        let before_comment = match whole_line.split_once('#') {
            Some((before, _comment)) => before,
            None => whole_line,
        };
        let line = Line { number: index + 1, text: before_comment.trim() };

        // If such a line were accepted, its comment would swallow the settings after it.
        if whole_line.trim_end().contains(OTHER_LINE_ENDS) {
            let cause =
                "lines end in CR alone or a Unicode separator; save the file with LF or CRLF";
            return Err(line.error(cause.into()));
        }
        if !line.text.is_empty() {
            lines.push(line);
        }
    }
    Ok(lines)
}

fn check_version(line: &Line<'_>) -> Result<(), Error> {
    let Some((VERSION_KEY, version)) = line.name_and_value() else {
        return Err(missing_version(line.number));
    };
    if version.parse() != Ok(VERSION) {
        let cause = format!("the version is {version:?}, but this release reads {VERSION}");
        return Err(line.error(cause));
    }
    Ok(())
}

fn missing_version(line: usize) -> Error {
    Error::Text { line, cause: format!("a file of prices starts with `{VERSION_KEY} = {VERSION}`") }
}

/// Sets the price called `name`, or says why it cannot.
fn set_price(prices: &mut Prices, name: &str, value: &str) -> Result<(), String> {
    let fields = prices.named_fields();
    if let Some((_, time)) = fields.times.into_iter().find(|(known, _)| *known == name) {
        *time = value.parse().map_err(|_| format!("{name} is {value:?}, not a number"))?;
    } else if let Some((_, size)) = fields.sizes.into_iter().find(|(known, _)| *known == name) {
        *size = value.parse().map_err(|_| format!("{name} is {value:?}, not whole bytes"))?;
    } else {
        return Err(format!("there is no price named {name:?}"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::prices::Prices;

    #[test]
    fn a_file_reads_the_same_however_an_editor_saved_it() {
        let wanted = Prices { wake: 1500.0, l1_size: 49152, ..Prices::DEFAULT };
        for text in [
            "bandwise_prices = 1\nwake = 1500.0\nl1_size = 49152\n",
            "\u{feff}# mine\r\nbandwise_prices=1\r\n\r\n\tl1_size=49152 # 48 KiB\r\nwake = 1.5e3",
        ] {
            assert_eq!(text.parse(), Ok(wanted.clone()));
        }
    }

    #[test]
    fn a_bad_file_is_refused_by_line_and_cause() {
        for (text, cause) in [
            ("", "starts with"),
            ("wake = 1", "starts with"),
            ("bandwise_prices = 1\r\r# Nanoseconds\rwake = 1\r", "line 1: lines end in CR alone"),
            ("bandwise_prices = 1 # mine\rwake = 1\r", "line 1: lines end in CR alone"),
            ("bandwise_prices = 1\n# mine\u{2028}wake = 1\n", "line 2: lines end in"),
            ("bandwise_prices = 2", "version is \"2\""),
            ("bandwise_prices = 1\nwoke = 1", "line 2: there is no price named \"woke\""),
            ("bandwise_prices = 1\nwake", "name = value"),
            ("bandwise_prices = 1\nwake = 1,5", "\"1,5\""),
            ("bandwise_prices = 1\nl2_size = 1MiB", "whole bytes"),
            ("bandwise_prices = 1\nwake = 1\nwake = 2", "line 3: wake is given twice"),
            ("bandwise_prices = 1\nwake = nan", "must be finite"),
        ] {
            let message = text.parse::<Prices>().unwrap_err().to_string();
            assert!(message.contains(cause), "{message}");
        }
    }
}
