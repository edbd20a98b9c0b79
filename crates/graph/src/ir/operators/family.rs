//! The families of operators that a build may leave out. Their kernels are then never linked.

use crate::error::{Fault, ensure};
use crate::ir::Op;

pub(crate) const QUANTIZED: bool = cfg!(feature = "quantized");
pub(crate) const AUDIO: bool = cfg!(feature = "audio");
pub(crate) const SAMPLING: bool = cfg!(feature = "sampling");

/// Refuses an operator whose family was left out.
pub(crate) fn check(op: &Op) -> Result<(), Fault> {
    let (feature, is_on) = match op {
        Op::Quantize(_)
        | Op::Dequantize(_)
        | Op::ScaleAndZero
        | Op::ConvInteger(_)
        | Op::MatMulInteger
        | Op::IntegerLayer(_)
        | Op::Lookup => ("quantized", QUANTIZED),
        Op::Recurrent(_) | Op::Dft(_) | Op::Stft { .. } | Op::MelWeights => ("audio", AUDIO),
        Op::GridSample(_)
        | Op::AffineGrid { .. }
        | Op::RoiAlign(_)
        | Op::MaxRoiPool(_)
        | Op::DeformConv { .. } => ("sampling", SAMPLING),
        _ => return Ok(()),
    };
    ensure!(is_on, "this build of Bandwise lacks the Cargo feature `{feature}`");
    Ok(())
}

/// Evaluates `$body` only in a build that has the family. [`check`] keeps any other from it.
macro_rules! within {
    ($family:ident, $body:expr) => {
        if const { $crate::ir::operators::family::$family } { $body } else { unreachable!() }
    };
}
pub(crate) use within;
