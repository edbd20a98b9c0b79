//! Spells the keys of a pickled dictionary.

use bandwise_storage::f16;

use super::pickle::{Id, Pickle, Value};

/// `None` for a key that is no text, number, boolean or `None`, whether Python's or NumPy's.
pub(super) fn spell(pickle: &Pickle, key: Id) -> Option<String> {
    match &pickle.values[key] {
        Value::Text(text) => Some(text.clone()),
        Value::Int(number) => Some(number.to_string()),
        Value::Float(number) => Some(format!("{number:?}")),
        Value::Bool(flag) => Some(boolean(*flag)),
        Value::None => Some("None".into()),
        _ => numpy_scalar(pickle, key),
    }
}

fn boolean(flag: bool) -> String {
    if flag { "True" } else { "False" }.into()
}

/// NumPy pickles one as `scalar(dtype(code, ..), bytes)`. The type's state has its byte order.
fn numpy_scalar(pickle: &Pickle, id: Id) -> Option<String> {
    let (("numpy.core.multiarray" | "numpy._core.multiarray", "scalar"), &[dtype, bytes]) =
        pickle.call(id)?
    else {
        return None;
    };
    let (("numpy", "dtype"), &[code, ..]) = pickle.call(dtype)? else { return None };
    let is_big_endian = pickle.text(*pickle.items(pickle.object(dtype)?.state?).get(1)?)? == ">";
    let unsigned = |bytes: &[u8]| {
        let push = |high: u64, &low: &u8| high << 8 | u64::from(low);
        if is_big_endian { bytes.iter().fold(0, push) } else { bytes.iter().rfold(0, push) }
    };
    let bytes = byte_string(pickle, bytes)?;
    let bits = unsigned(&bytes);
    Some(match (pickle.text(code)?.chars().next()?, bytes.len()) {
        ('b', 1) => boolean(bits != 0),
        ('u', 1..=8) => bits.to_string(),
        ('i', size @ 1..=8) => ((bits << (64 - 8 * size)) as i64 >> (64 - 8 * size)).to_string(),
        ('f', 2) => format!("{:?}", f16::from_bits(bits as u16).to_f32()),
        ('f', 4) => format!("{:?}", f32::from_bits(bits as u32)),
        ('f', 8) => format!("{:?}", f64::from_bits(bits)),
        ('U', _) => {
            let text = bytes.chunks(4).map(|unit| char::from_u32(unsigned(unit) as u32));
            text.collect::<Option<String>>()?.trim_end_matches('\0').into()
        }
        _ => return None,
    })
}

/// Before protocol 3, bytes are a Python 2 string, or a call that encodes text as Latin-1.
fn byte_string(pickle: &Pickle, id: Id) -> Option<Vec<u8>> {
    let bytes = match (&pickle.values[id], pickle.call(id)) {
        (Value::Bytes(bytes), _) => bytes,
        (Value::Text(text), _) => text.as_bytes(),
        (_, Some((("_codecs", "encode"), &[text, _]))) => {
            let text = pickle.text(text).filter(|text| text.len() <= 2 * Pickle::MAX_KEPT_BYTES)?;
            return text.chars().map(|unit| unit.try_into().ok()).collect();
        }
        (_, Some((("__builtin__" | "builtins", "bytes"), []))) => &[],
        _ => return None,
    };
    (bytes.len() <= Pickle::MAX_KEPT_BYTES).then(|| bytes.to_vec())
}
