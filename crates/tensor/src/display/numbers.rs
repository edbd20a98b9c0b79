//! NumPy's choice of notation, digits and padding.

use bandwise_storage::{ElementType, bf16, f16};

/// The nearest value of a floating-point type to a number that Rust printed.
fn read(text: &str, element_type: ElementType) -> f64 {
    let value = text.parse().unwrap_or(f64::NAN);
    match element_type {
        ElementType::F32 => text.parse::<f32>().map_or(value, f64::from),
        ElementType::F16 => f16::from_f64(value).to_f64(),
        ElementType::BF16 => bf16::from_f64(value).to_f64(),
        _ => value,
    }
}

/// `value` with the fewest digits after the point, up to `precision`, that tell it from its
/// neighbours.
fn shortest(value: f64, element_type: ElementType, precision: usize, scientific: bool) -> Parts {
    let print = |digits: usize| {
        if scientific { format!("{value:.digits$e}") } else { format!("{value:.digits$}") }
    };
    let exact = (0..precision).map(print).find(|text| read(text, element_type) == value);
    let mut parts = Parts::of(&exact.unwrap_or_else(|| print(precision)));
    parts.fraction.truncate(parts.fraction.trim_end_matches('0').len());
    parts
}

struct Parts {
    whole: String,
    fraction: String,
    exponent: i32,
}

impl Parts {
    fn of(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let exponent = exponent.parse().unwrap_or(0);
        Self { whole: whole.into(), fraction: fraction.into(), exponent }
    }
}

/// The magnitude from which an array of this type is printed with exponents.
fn scientific_from(element_type: ElementType) -> f64 {
    match element_type {
        ElementType::F16 | ElementType::BF16 => 1e3,
        ElementType::F32 => 1e6,
        _ => 1e8,
    }
}

fn word(plain: &str) -> String {
    match plain {
        "true" => "True",
        "false" => "False",
        "NaN" => "nan",
        other => other,
    }
    .into()
}

/// The one element of a tensor of rank 0.
pub(super) fn lone(plain: &str, element_type: ElementType, precision: Option<usize>) -> String {
    let value = read(plain, element_type);
    if !element_type.is_float() || !value.is_finite() {
        return word(plain);
    }
    let limit = if element_type == ElementType::F64 { 1e16 } else { scientific_from(element_type) };
    let scientific = value != 0.0 && !(1e-4..limit).contains(&value.abs());
    let Parts { whole, fraction, exponent } =
        shortest(value, element_type, precision.unwrap_or(24), scientific);
    match (scientific, fraction.is_empty()) {
        (true, true) => format!("{whole}e{exponent:+03}"),
        (true, false) => format!("{whole}.{fraction}e{exponent:+03}"),
        (false, _) => format!("{whole}.{fraction:0<1}"),
    }
}

/// The elements as words of one width, with their points in line.
pub(super) fn aligned(
    plain: Vec<String>,
    element_type: ElementType,
    precision: usize,
) -> Vec<String> {
    let mut words: Vec<_> = plain.iter().map(|plain| word(plain)).collect();
    if element_type.is_float() {
        let values = plain.iter().map(|plain| read(plain, element_type));
        let (values, slots): (Vec<_>, Vec<_>) =
            values.zip(&mut words).filter(|(value, _)| value.is_finite()).unzip();
        for (slot, word) in slots.into_iter().zip(finite_words(&values, element_type, precision)) {
            *slot = word;
        }
    }
    let least = if element_type == ElementType::Bool { "False".len() } else { 0 };
    let width = words.iter().map(String::len).fold(least, usize::max);
    words.iter().map(|word| format!("{word:>width$}")).collect()
}

/// Finite numbers, with equally many characters after the point.
fn finite_words(values: &[f64], element_type: ElementType, precision: usize) -> Vec<String> {
    let magnitudes = values.iter().map(|value| value.abs()).filter(|&value| value != 0.0);
    let (least, most) = magnitudes.fold((f64::MAX, 0.0), |(l, m), v| (v.min(l), v.max(m)));
    let scientific = most >= scientific_from(element_type)
        || least < read("0.0001", element_type)
        || most / least > 1000.0;
    let parts: Vec<_> =
        values.iter().map(|&value| shortest(value, element_type, precision, scientific)).collect();
    let digits = parts.iter().map(|parts| parts.fraction.len()).max().unwrap_or(0);
    if !scientific {
        return parts.iter().map(|p| format!("{}.{:digits$}", p.whole, p.fraction)).collect();
    }
    let exponent_width = if parts.iter().any(|parts| parts.exponent.abs() >= 100) { 4 } else { 3 };
    let word = |(value, short): (&f64, Parts)| {
        let Parts { whole, fraction, exponent } = if short.fraction.len() == digits {
            short
        } else {
            Parts::of(&format!("{value:.digits$e}"))
        };
        format!("{whole}.{fraction}e{exponent:+0exponent_width$}")
    };
    values.iter().zip(parts).map(word).collect()
}
