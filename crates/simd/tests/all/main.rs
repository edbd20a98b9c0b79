//! Tests of the crate through its public interface.

mod activation;
mod bytes;
mod math;
mod power;

/// The bits of `value`, with every NaN alike.
fn bits(value: f32) -> u32 {
    if value.is_nan() { f32::NAN.to_bits() } else { value.to_bits() }
}

/// How far `got` is from `want`, in units in the last place of an `f32` as large as `scale`.
fn ulps(got: f32, want: f64, scale: f64) -> f64 {
    if !(want as f32).is_finite() || !got.is_finite() {
        return if bits(got) == bits(want as f32) { 0.0 } else { f64::INFINITY };
    }
    let binade = f64::from_bits(scale.to_bits() & (0x7ff << 52));
    (f64::from(got) - want).abs() / (binade.max(f32::MIN_POSITIVE.into()) * f64::from(f32::EPSILON))
}
