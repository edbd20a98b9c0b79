//! Amounts of memory, as people write and read them.

/// Reads `96MiB`, `1.5 GB`, `512M` or a plain number of bytes. As in GNU tools, `MB` is a power
/// of 1000, and `MiB` and `M` are powers of 1024.
pub(crate) fn parse(text: &str) -> Result<usize, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit = &text[number.len()..];
    match (number.trim_end().parse::<f64>(), bytes_in_unit(unit)) {
        // A number that is too large for `f64`, such as `1e999`, parses as infinity.
        (Ok(number), Some(bytes)) if number.is_finite() && number >= 0.0 => {
            Ok((number * bytes) as usize)
        }
        _ => Err("expected a size such as 96MiB, 1.5GB or 65536"),
    }
}

/// The bytes in a unit that is written in lower case.
fn bytes_in_unit(unit: &str) -> Option<f64> {
    if matches!(unit, "" | "b") {
        return Some(1.0);
    }
    let (prefix, suffix) = unit.split_at_checked(1)?;
    let power = match prefix {
        "k" => 1,
        "m" => 2,
        "g" => 3,
        "t" => 4,
        _ => return None,
    };
    match suffix {
        "" | "ib" => Some(1024f64.powi(power)),
        "b" => Some(1000f64.powi(power)),
        _ => None,
    }
}

/// A number of bytes in the unit that suits it.
pub(crate) fn format_bytes(count: usize) -> String {
    for (unit, bytes) in [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)] {
        if count >= bytes {
            return format!("{:.1} {unit}", count as f64 / bytes as f64);
        }
    }
    format!("{count} B")
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn sizes_take_binary_and_decimal_units() {
        for (text, bytes) in [
            ("65536", 65536),
            ("12B", 12),
            ("96MiB", 96 << 20),
            ("96 mib", 96 << 20),
            ("512M", 512 << 20),
            ("1.5GB", 1_500_000_000),
            ("0.5KiB", 512),
        ] {
            assert_eq!(parse(text), Ok(bytes), "{text}");
        }
        for text in [
            "",
            "MiB",
            "-1",
            "nan",
            "inf",
            "1e999",
            "1e999MiB",
            "12 parsecs",
            "12iB",
            "12éB",
            "1,5G",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
