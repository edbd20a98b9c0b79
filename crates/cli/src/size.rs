//! Amounts of memory, as people write and read them.

/// Reads `96MiB`, `1.5 GB`, `512M` or a plain number of bytes. As in GNU tools, `MB` is a power
/// of 1000, and `MiB` and `M` are powers of 1024.
pub(crate) fn parse(text: &str) -> Result<usize, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let (prefix, base): (_, f64) = match &text[number.len()..] {
        unit if unit.len() == 3 && unit.ends_with("ib") => (&unit[..1], 1024.0),
        unit => unit.strip_suffix('b').map_or((unit, 1024.0), |prefix| (prefix, 1000.0)),
    };
    let power = ["", "k", "m", "g", "t"].iter().position(|known| *known == prefix);
    match (number.trim_end().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number >= 0.0 => {
            Ok((number * base.powi(power as i32)) as usize)
        }
        _ => Err("expected a size such as 96MiB, 1.5GB or 65536"),
    }
}

/// A number of bytes in the unit that suits it.
pub(crate) fn bytes(count: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    match units.into_iter().find(|(shift, _)| count >> shift > 0) {
        Some((shift, unit)) => format!("{:.1} {unit}", count as f64 / f64::from(1 << shift)),
        None => format!("{count} B"),
    }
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
        for text in ["", "MiB", "-1", "nan", "inf", "12 parsecs", "12iB", "12éB", "1,5G"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
