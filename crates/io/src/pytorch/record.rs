//! Recognises the calls by which PyTorch rebuilds a tensor.

use bandwise_storage::ElementType;

use super::pickle::{Id, Pickle, Value};
use crate::entry::MAX_RANK;
use crate::error::{Fault, Result, refuse};

/// A parameter of a tensor subclass is wrapped twice.
const MAX_WRAPPERS: usize = 8;

/// Each type's `torch.dtype`, and its storage class if it has one.
const TYPES: [(ElementType, &str, Option<&str>); 13] = [
    (ElementType::F32, "float32", Some("FloatStorage")),
    (ElementType::F64, "float64", Some("DoubleStorage")),
    (ElementType::F16, "float16", Some("HalfStorage")),
    (ElementType::BF16, "bfloat16", Some("BFloat16Storage")),
    (ElementType::I8, "int8", Some("CharStorage")),
    (ElementType::I16, "int16", Some("ShortStorage")),
    (ElementType::I32, "int32", Some("IntStorage")),
    (ElementType::I64, "int64", Some("LongStorage")),
    (ElementType::U8, "uint8", Some("ByteStorage")),
    (ElementType::U16, "uint16", None),
    (ElementType::U32, "uint32", None),
    (ElementType::U64, "uint64", None),
    (ElementType::Bool, "bool", Some("BoolStorage")),
];

/// A strided view of one of the archive's storages. The offset and strides count elements.
#[derive(Debug)]
pub(super) struct Record<'a> {
    pub(super) storage: &'a str,
    pub(super) element_type: ElementType,
    pub(super) offset: usize,
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
}

/// The name of the function, if this value is a call that rebuilds a tensor of any kind.
pub(super) fn rebuilder<'a>(pickle: &'a Pickle, id: Id) -> Option<&'a str> {
    rebuilder_name(pickle, pickle.object(id)?.callable)
}

fn rebuilder_name<'a>(pickle: &'a Pickle, callable: Id) -> Option<&'a str> {
    match pickle.global(callable)? {
        ("torch._utils" | "torch._tensor" | "torch.tensor", name) => name.strip_prefix("_rebuild_"),
        _ => None,
    }
}

fn malformed() -> Fault {
    Fault::Content("its record in the pickle is damaged".into())
}

impl<'a> Record<'a> {
    pub(super) fn parse(pickle: &'a Pickle, id: Id) -> Result<Self> {
        let call = |id| pickle.object(id).map(|call| (call.callable, call.arguments));
        let (mut callable, mut arguments) = call(id).ok_or_else(malformed)?;
        for _ in 0..MAX_WRAPPERS {
            let name = rebuilder_name(pickle, callable).ok_or_else(malformed)?;
            (callable, arguments) = match (name, pickle.items(arguments)) {
                ("tensor" | "tensor_v2", &[storage, offset, shape, strides, ref rest @ ..]) => {
                    refuse_pending_negation(pickle, rest.get(2))?;
                    return Self::new(pickle, storage, None, [offset, shape, strides]);
                }
                ("tensor_v3", &[storage, offset, shape, strides, _, _, dtype, ref rest @ ..]) => {
                    refuse_pending_negation(pickle, rest.first())?;
                    return Self::new(pickle, storage, Some(dtype), [offset, shape, strides]);
                }
                ("parameter" | "parameter_with_state", &[data, ..])
                | ("device_tensor_from_cpu_tensor", &[data, ..]) => {
                    call(data).ok_or_else(malformed)?
                }
                ("from_type" | "from_type_v2", &[function, _, arguments, ..]) => {
                    (function, arguments)
                }
                ("qtensor", _) => refuse!("quantized tensors are not supported"),
                ("sparse_tensor", _) => refuse!("sparse tensors are not supported"),
                ("meta_tensor_no_storage", _) => refuse!("a meta tensor has no values to read"),
                _ => refuse!("tensors that PyTorch makes with `_rebuild_{name}` are not supported"),
            };
        }
        Err(malformed())
    }

    fn new(pickle: &'a Pickle, storage: Id, dtype: Option<Id>, layout: [Id; 3]) -> Result<Self> {
        let Value::Persistent(reference) = pickle.values[storage] else { return Err(malformed()) };
        let &[_, class, key, ..] = pickle.items(reference) else { return Err(malformed()) };
        let (_, type_name) = pickle.global(dtype.unwrap_or(class)).ok_or_else(malformed)?;
        let known = TYPES.iter().find(|row| row.1 == type_name || row.2 == Some(type_name));
        let Some(&(element_type, ..)) = known else {
            refuse!("the element type torch.{type_name} is not supported");
        };

        let sizes = |id| -> Option<Vec<usize>> {
            // One size past the limit is enough for the entry to be refused.
            pickle.items(id).iter().take(MAX_RANK + 1).map(|&size| pickle.size(size)).collect()
        };
        let [offset, shape, strides] = layout;
        match (pickle.text(key), pickle.size(offset), sizes(shape), sizes(strides)) {
            (Some(storage), Some(offset), Some(shape), Some(strides))
                if shape.len() == strides.len() =>
            {
                Ok(Self { storage, element_type, offset, shape, strides })
            }
            _ => Err(malformed()),
        }
    }

    /// How many elements the storage needs for this view, unless that overflows.
    pub(super) fn reach(&self) -> Option<usize> {
        if self.shape.contains(&0) {
            return Some(0);
        }
        let mut axes = self.shape.iter().zip(&self.strides);
        let last = axes.try_fold(self.offset, |last, (size, stride)| {
            last.checked_add((size - 1).checked_mul(*stride)?)
        });
        last?.checked_add(1)
    }
}

/// PyTorch can mark a view as negated without changing its storage.
fn refuse_pending_negation(pickle: &Pickle, metadata: Option<&Id>) -> Result<()> {
    let flag = metadata.and_then(|&metadata| pickle.lookup(metadata, "neg"));
    if flag.is_some_and(|flag| matches!(pickle.values[flag], Value::Bool(true))) {
        refuse!("lazily negated views are not supported; save `tensor.resolve_neg()`");
    }
    Ok(())
}
