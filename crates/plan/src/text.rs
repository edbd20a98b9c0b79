//! Prices as a file: one `name = value` to a line, after a version.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Prices};

const VERSION_KEY: &str = "bandwise_prices";
const VERSION: u32 = 1;
const OTHER_LINE_ENDS: [char; 4] = ['\r', '\u{85}', '\u{2028}', '\u{2029}'];

/// Writes the text that `bandwise calibrate` saves, which is also valid TOML.
impl fmt::Display for Prices {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{VERSION_KEY} = {VERSION}")?;
        let mut prices = self.clone();
        let (times, sizes) = prices.fields();
        writeln!(formatter, "\n# Nanoseconds, but for jitter, which is a fraction")?;
        times.iter().try_for_each(|(name, value)| writeln!(formatter, "{name} = {value:?}"))?;
        writeln!(formatter, "\n# Bytes")?;
        sizes.iter().try_for_each(|(name, value)| writeln!(formatter, "{name} = {value}"))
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
        let lines = text.trim_start_matches('\u{feff}').lines();
        // To `lines` these end no line, so a comment would swallow the settings after it.
        let has_break = |line: &str| line.trim_end().contains(OTHER_LINE_ENDS);
        if let Some(at) = lines.clone().position(has_break) {
            let cause =
                "lines end in CR alone or a Unicode separator; save the file with LF or CRLF";
            return Err(Error::Text { line: at + 1, cause: cause.into() });
        }
        let lines = lines.map(|line| line.split('#').next().unwrap_or_default().trim());
        let mut lines = (1..).zip(lines).filter(|(_, line)| !line.is_empty());
        let (line, first) = lines.next().unwrap_or((1, ""));
        check_version(first).map_err(|cause| Error::Text { line, cause })?;

        let (mut prices, mut seen) = (Self::DEFAULT, Vec::new());
        for (line, text) in lines {
            let name = prices.assign(text).map_err(|cause| Error::Text { line, cause })?;
            if seen.contains(&name) {
                return Err(Error::Text { line, cause: format!("{name} is given twice") });
            }
            seen.push(name);
        }
        prices.check()?;
        Ok(prices)
    }
}

fn setting(line: &str) -> Option<(&str, &str)> {
    line.split_once('=').map(|(name, value)| (name.trim(), value.trim()))
}

fn check_version(line: &str) -> Result<(), String> {
    match setting(line) {
        Some((VERSION_KEY, version)) if version.parse() == Ok(VERSION) => Ok(()),
        Some((VERSION_KEY, version)) => {
            Err(format!("the version is {version:?}, but this release reads {VERSION}"))
        }
        _ => Err(format!("a file of prices starts with `{VERSION_KEY} = {VERSION}`")),
    }
}

impl Prices {
    /// Sets the price that a line gives, and returns its name.
    fn assign<'a>(&mut self, line: &'a str) -> Result<&'a str, String> {
        let (name, value) = setting(line).ok_or("expected `name = value`")?;
        let (times, sizes) = self.fields();
        if let Some((_, time)) = times.into_iter().find(|field| field.0 == name) {
            *time = value.parse().map_err(|_| format!("{name} is {value:?}, not a number"))?;
        } else if let Some((_, size)) = sizes.into_iter().find(|field| field.0 == name) {
            *size = value.parse().map_err(|_| format!("{name} is {value:?}, not whole bytes"))?;
        } else {
            return Err(format!("there is no price named {name:?}"));
        }
        Ok(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
