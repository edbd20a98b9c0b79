//! Tests of the crate through its public interface.

mod activation;
mod int8;
mod math;
mod parts;
mod power;
mod resample;

/// The bits of `value`, with every NaN alike.
fn bits(value: f32) -> u32 {
    if value.is_nan() { f32::NAN.to_bits() } else { value.to_bits() }
}

/// How far `got` is from `want`, in units in the last place of an `f32` as large as `scale`.
fn ulps(got: f32, want: f64, scale: f64) -> f64 {
    if !(want as f32).is_finite() || !got.is_finite() {
        return if bits(got) == bits(want as f32) { 0.0 } else { f64::INFINITY };
    }

    const EXPONENT_FIELD: u64 = 0x7ff << 52;
    let power_of_two = f64::from_bits(scale.to_bits() & EXPONENT_FIELD);
    let unit = power_of_two.max(f32::MIN_POSITIVE.into()) * f64::from(f32::EPSILON);
    (f64::from(got) - want).abs() / unit
}
