//! NumPy's choice of notation, digits and padding.
//!
//! Each element arrives as the text that Rust prints for it. It leaves as a *word*, which is the
//! text that NumPy prints for it.

use bandwise_storage::{ElementType, bf16, f16};

/// This many digits after the point tell any scalar from its neighbours.
const SCALAR_PRECISION: usize = 24;
/// A magnitude below this is printed with an exponent.
const SCIENTIFIC_BELOW: f64 = 1e-4;

/// The magnitude from which Python prints a float with an exponent.
const PYTHON_SCIENTIFIC_FROM: f64 = 1e16;
/// An array is printed with exponents if its magnitudes differ by more than this factor.
const MAX_POSITIONAL_RATIO: f64 = 1000.0;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Notation {
    Positional,
    Scientific,
}

impl Notation {
    /// Prints `value` with this many `digits` after the point.
    fn print(self, value: f64, digits: usize) -> String {
        match self {
            Self::Positional => format!("{value:.digits$}"),
            Self::Scientific => format!("{value:.digits$e}"),
        }
    }
}

/// A printed number, cut at its point and its exponent.
struct Digits {
    whole: String,
    fraction: String,
    exponent: i32,
}

impl Digits {
    /// Cuts up text from [`Notation::print`].
    fn parse(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let exponent = exponent.parse().expect("a printed exponent is an integer");
        Self { whole: whole.into(), fraction: fraction.into(), exponent }
    }

    /// The fewest digits after the point, up to `precision`, that tell `value` from its neighbours.
    fn shortest(
        value: f64,
        element_type: ElementType,
        precision: usize,
        notation: Notation,
    ) -> Self {
        let text = (0..precision)
            .map(|digits| notation.print(value, digits))
            .find(|text| parse_as(text, element_type) == value)
            .unwrap_or_else(|| notation.print(value, precision));
        let mut digits = Self::parse(&text);
        digits.fraction.truncate(digits.fraction.trim_end_matches('0').len());
        digits
    }
}

/// The nearest value of a floating-point type to a number that Rust printed.
fn parse_as(text: &str, element_type: ElementType) -> f64 {
    // Only the text of a `bool` is not a number, and callers do not use its value.
    let value = text.parse().unwrap_or(f64::NAN);
    match element_type {
        ElementType::F32 => text.parse::<f32>().map_or(value, f64::from),
        ElementType::F16 => f16::from_f64(value).to_f64(),
        ElementType::BF16 => bf16::from_f64(value).to_f64(),
        _ => value,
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

/// The word for anything but a finite float.
fn python_spelling(text: &str) -> String {
    let word = match text {
        "true" => "True",
        "false" => "False",
        "NaN" => "nan",
        other => other,
    };
    word.into()
}

/// The word for the one element of a tensor of rank 0.
pub(super) fn scalar_word(
    text: &str,
    element_type: ElementType,
    precision: Option<usize>,
) -> String {
    let value = parse_as(text, element_type);
    if !element_type.is_float() || !value.is_finite() {
        return python_spelling(text);
    }

    // A lone `f64` is printed as Python's own floats are.
    let limit = if element_type == ElementType::F64 {
        PYTHON_SCIENTIFIC_FROM
    } else {
        scientific_from(element_type)
    };
    let is_positional = value == 0.0 || (SCIENTIFIC_BELOW..limit).contains(&value.abs());
    let notation = if is_positional { Notation::Positional } else { Notation::Scientific };
    let precision = precision.unwrap_or(SCALAR_PRECISION);
    let Digits { whole, fraction, exponent } =
        Digits::shortest(value, element_type, precision, notation);

    match notation {
        Notation::Positional if fraction.is_empty() => format!("{whole}.0"),
        Notation::Positional => format!("{whole}.{fraction}"),
        Notation::Scientific if fraction.is_empty() => format!("{whole}e{exponent:+03}"),
        Notation::Scientific => format!("{whole}.{fraction}e{exponent:+03}"),
    }
}

/// The words for the elements of an array, all of one width, with their points in line.
pub(super) fn aligned_words(
    texts: &[String],
    element_type: ElementType,
    precision: usize,
) -> Vec<String> {
    let mut words: Vec<_> = texts.iter().map(|text| python_spelling(text)).collect();
    if element_type.is_float() {
        let mut positions = Vec::new();
        let mut values = Vec::new();
        for (position, text) in texts.iter().enumerate() {
            let value = parse_as(text, element_type);
            if value.is_finite() {
                positions.push(position);
                values.push(value);
            }
        }
        for (&position, word) in
            positions.iter().zip(finite_words(&values, element_type, precision))
        {
            words[position] = word;
        }
    }

    let min_width = if element_type == ElementType::Bool { "False".len() } else { 0 };
    let width = words.iter().map(String::len).fold(min_width, usize::max);
    words.iter().map(|word| format!("{word:>width$}")).collect()
}

/// The one notation in which all of an array's finite values are printed.
fn array_notation(values: &[f64], element_type: ElementType) -> Notation {
    let mut smallest = f64::MAX;
    let mut largest = 0.0;
    for &value in values {
        if value != 0.0 {
            smallest = value.abs().min(smallest);
            largest = value.abs().max(largest);
        }
    }
    // NumPy compares with the lower bound as rounded to the array's own type.
    let lower_bound = parse_as(&SCIENTIFIC_BELOW.to_string(), element_type);
    let needs_exponents = largest >= scientific_from(element_type)
        || smallest < lower_bound
        || largest / smallest > MAX_POSITIONAL_RATIO;
    if needs_exponents { Notation::Scientific } else { Notation::Positional }
}

/// The words for finite floats, with equally many characters after the point.
fn finite_words(values: &[f64], element_type: ElementType, precision: usize) -> Vec<String> {
    let notation = array_notation(values, element_type);
    let numbers: Vec<_> = values
        .iter()
        .map(|&value| Digits::shortest(value, element_type, precision, notation))
        .collect();
    let fraction_width = numbers.iter().map(|number| number.fraction.len()).max().unwrap_or(0);

    let mut words = Vec::new();
    if notation == Notation::Positional {
        for Digits { whole, fraction, .. } in numbers {
            words.push(format!("{whole}.{fraction:fraction_width$}"));
        }
        return words;
    }

    // An exponent has its sign, and two digits or three.
    let has_long_exponent = numbers.iter().any(|number| number.exponent.abs() >= 100);
    let exponent_width = if has_long_exponent { 4 } else { 3 };
    for (&value, mut number) in values.iter().zip(numbers) {
        // Here a short fraction is padded with further digits, and not with spaces.
        if number.fraction.len() < fraction_width {
            number = Digits::parse(&notation.print(value, fraction_width));
        }
        let Digits { whole, fraction, exponent } = number;
        words.push(format!("{whole}.{fraction}e{exponent:+0exponent_width$}"));
    }
    words
}
