//! Spells the keys of a pickled dictionary, for use in the names of tensors.

use bandwise_storage::f16;

use super::pickle::{Id, Pickle, Value};
use crate::elements::ByteOrder;

/// Spells a key that is a string, a number, a boolean or Python's `None`. NumPy's scalars are
/// spelled too. The result is `None` for any other key.
pub(super) fn spell_key(pickle: &Pickle, key: Id) -> Option<String> {
    match &pickle.values[key] {
        Value::Text(text) => Some(text.clone()),
        Value::Int(number) => Some(number.to_string()),
        Value::Float(number) => Some(format!("{number:?}")),
        Value::Bool(flag) => Some(spell_boolean(*flag)),
        Value::None => Some("None".into()),
        _ => NumpyScalar::parse(pickle, key)?.spell(),
    }
}

fn spell_boolean(flag: bool) -> String {
    let word = if flag { "True" } else { "False" };
    word.to_owned()
}

/// A NumPy scalar, such as `np.int64(3)`.
struct NumpyScalar {
    /// The first letter of its type's code: `i` for a signed integer, `U` for text, and so on.
    kind: char,
    byte_order: ByteOrder,
    bytes: Vec<u8>,
}

impl NumpyScalar {
    /// NumPy pickles a scalar as the call `scalar(dtype(code, ..), bytes)`. The second item of the
    /// `dtype`'s state gives the byte order.
    fn parse(pickle: &Pickle, id: Id) -> Option<Self> {
        let scalar = pickle.call(id)?;
        let is_scalar = scalar.is_to("numpy.core.multiarray", "scalar")
            || scalar.is_to("numpy._core.multiarray", "scalar");
        if !is_scalar {
            return None;
        }
        let &[dtype, bytes] = scalar.arguments else {
            return None;
        };

        let dtype_call = pickle.call(dtype)?;
        if !dtype_call.is_to("numpy", "dtype") {
            return None;
        }
        let code = pickle.text(*dtype_call.arguments.first()?)?;
        let dtype_state = pickle.items(pickle.object(dtype)?.state?);
        let byte_order = match pickle.text(*dtype_state.get(1)?)? {
            ">" => ByteOrder::Big,
            _ => ByteOrder::Little,
        };
        Some(Self { kind: code.chars().next()?, byte_order, bytes: byte_string(pickle, bytes)? })
    }

    fn spell(&self) -> Option<String> {
        let bits = self.decode_unsigned(&self.bytes);
        Some(match (self.kind, self.bytes.len()) {
            ('b', 1) => spell_boolean(bits != 0),
            ('u', 1..=8) => bits.to_string(),
            ('i', size @ 1..=8) => sign_extend(bits, size).to_string(),
            ('f', 2) => format!("{:?}", f16::from_bits(bits as u16).to_f32()),
            ('f', 4) => format!("{:?}", f32::from_bits(bits as u32)),
            ('f', 8) => format!("{:?}", f64::from_bits(bits)),
            ('U', _) => self.decode_text()?,
            _ => return None,
        })
    }

    /// The unsigned integer that `bytes` hold in the scalar's byte order, or its lowest 64 bits.
    fn decode_unsigned(&self, bytes: &[u8]) -> u64 {
        // The bytes are appended from the most significant to the least.
        let append_byte = |high: u64, &low: &u8| (high << 8) | u64::from(low);
        match self.byte_order {
            ByteOrder::Big => bytes.iter().fold(0, append_byte),
            ByteOrder::Little => bytes.iter().rev().fold(0, append_byte),
        }
    }

    /// NumPy keeps text as UTF-32, padded with NULs.
    fn decode_text(&self) -> Option<String> {
        let mut text = String::new();
        for code_point in self.bytes.chunks(size_of::<u32>()) {
            text.push(char::from_u32(self.decode_unsigned(code_point) as u32)?);
        }
        Some(text.trim_end_matches('\0').to_owned())
    }
}

/// The signed integer in the lowest `size` bytes of `bits`.
fn sign_extend(bits: u64, size: usize) -> i64 {
    let unused_bits = 64 - 8 * size;
    ((bits << unused_bits) as i64) >> unused_bits
}

/// The content of a short `bytes` value. Before protocol 3, that is pickled as a Python 2 string,
/// as a call that encodes text as Latin-1, or as the call `bytes()` if it is empty.
fn byte_string(pickle: &Pickle, id: Id) -> Option<Vec<u8>> {
    match &pickle.values[id] {
        Value::Bytes(bytes) => return Some(bytes.clone()),
        Value::Text(text) if text.len() <= Pickle::MAX_KEPT_BYTES => {
            return Some(text.as_bytes().to_vec());
        }
        _ => {}
    }

    let call = pickle.call(id)?;
    match (call.module, call.name, call.arguments) {
        ("_codecs", "encode", &[text, _encoding]) => encode_latin1(pickle.text(text)?),
        ("__builtin__" | "builtins", "bytes", []) => Some(Vec::new()),
        _ => None,
    }
}

fn encode_latin1(text: &str) -> Option<Vec<u8>> {
    // A character of Latin-1 takes up to two bytes of UTF-8.
    if text.len() > 2 * Pickle::MAX_KEPT_BYTES {
        return None;
    }
    text.chars().map(|character| u8::try_from(character).ok()).collect()
}
