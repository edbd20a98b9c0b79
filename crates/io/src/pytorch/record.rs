//! Recognises the calls by which PyTorch rebuilds a tensor.

use std::collections::HashMap;

use bandwise_storage::ElementType;

use super::pickle::{Id, Object, Pickle, Value};
use crate::entry::MAX_RANK;
use crate::error::{Fault, Result, refuse, unsupported};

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

/// The other storage classes, each with the bytes of an element.
const OTHER_STORAGES: [(&str, u64); 9] = [
    ("UntypedStorage", 1),
    ("_UntypedStorage", 1),
    ("ComplexFloatStorage", 8),
    ("ComplexDoubleStorage", 16),
    ("QInt8Storage", 1),
    ("QInt32Storage", 4),
    ("QUInt8Storage", 1),
    ("QUInt4x2Storage", 1),
    ("QUInt2x4Storage", 1),
];

/// The type that a `torch.dtype` or a storage class stands for.
pub(super) fn element_type(name: &str) -> Result<ElementType> {
    match TYPES.iter().find(|row| row.1 == name || row.2 == Some(name)) {
        Some(row) => Ok(row.0),
        None => unsupported!("the element type torch.{name} is not supported"),
    }
}

pub(super) fn storage_element_size(class: &str) -> Result<u64> {
    match (OTHER_STORAGES.iter().find(|row| row.0 == class), element_type(class)) {
        (Some(row), _) => Ok(row.1),
        (_, Ok(of)) => Ok(of.size() as u64),
        _ => refuse!("the checkpoint has a storage of the unknown class torch.{class}"),
    }
}

/// How a pickle refers to a storage: `("storage", class, key, device, count)`. Before the zip
/// format a sixth item could make it a part of that storage: `(key, offset, count)`.
pub(super) struct StorageId<'a> {
    pub(super) class: &'a str,
    pub(super) key: String,
    offset: usize,
}

impl<'a> StorageId<'a> {
    pub(super) fn parse(pickle: &'a Pickle, id: Id) -> Option<Self> {
        let Value::Persistent(reference) = pickle.values[id] else { return None };
        let &[kind, class, key, ref rest @ ..] = pickle.items(reference) else { return None };
        if pickle.text(kind) == Some("module") {
            return None;
        }
        let offset = match rest.get(2).map(|&part| pickle.items(part)) {
            Some(&[_, offset, _]) => pickle.size(offset)?,
            _ => 0,
        };
        Some(Self { class: pickle.global(class)?.1, key: pickle.key(key)?, offset })
    }
}

/// A strided view of one of the file's storages. The offset and strides count elements.
#[derive(Clone, Debug)]
pub(super) struct Record {
    pub(super) storage: String,
    pub(super) element_type: ElementType,
    pub(super) offset: usize,
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
}

/// Tensors by their keys.
pub(super) type Table = HashMap<String, Record>;

/// The tensors of a pickle.
pub(super) struct Records<'a> {
    pub(super) pickle: &'a Pickle,
    /// Those that are described outside it. Only the tar format has any.
    pub(super) table: Table,
}

/// The ways in which a tensor has been pickled.
enum Form<'a> {
    /// A call of one of the `_rebuild_` functions.
    Rebuilt { callable: Id, arguments: Id },
    /// Until PyTorch 0.4: a `Parameter` or `Variable` around this tensor.
    Wrapped(Id),
    /// In PyTorch 0.1: a tensor class whose state is this storage, offset, shape and strides.
    State([Id; 4]),
    /// In the tar format: a row of the table.
    Listed(&'a Record),
}

impl<'a> Records<'a> {
    pub(super) fn new(pickle: &'a Pickle) -> Self {
        Self { pickle, table: HashMap::new() }
    }

    /// Whether a value is a tensor of any kind, supported or not.
    pub(super) fn is_tensor(&self, id: Id) -> bool {
        self.form(id).is_some()
    }

    fn form(&self, id: Id) -> Option<Form<'_>> {
        let pickle = self.pickle;
        if let Value::Persistent(key) = pickle.values[id] {
            return self.table.get(&pickle.key(key)?).map(Form::Listed);
        }
        let &Object { callable, arguments, state, .. } = pickle.object(id)?;
        if rebuilder_name(pickle, callable).is_some() {
            return Some(Form::Rebuilt { callable, arguments });
        }
        let state = state.map_or(&[][..], |state| pickle.items(state));
        match pickle.global(callable)? {
            ("torch.nn.parameter", "Parameter") | ("torch.autograd.variable", "Variable") => {
                let data = if state.len() == 5 { state } else { pickle.items(arguments) };
                data.first().copied().map(Form::Wrapped)
            }
            ("torch" | "torch.cuda", class) if class.ends_with("Tensor") => {
                state.try_into().ok().map(Form::State)
            }
            _ => None,
        }
    }

    pub(super) fn get(&self, id: Id) -> Result<Record> {
        let pickle = self.pickle;
        let form_of = |id| self.form(id).ok_or_else(malformed);
        let mut form = form_of(id)?;
        for _ in 0..MAX_WRAPPERS {
            let (callable, arguments) = match form {
                Form::Rebuilt { callable, arguments } => (callable, arguments),
                Form::Wrapped(data) => {
                    form = form_of(data)?;
                    continue;
                }
                Form::State([storage, layout @ ..]) => {
                    return Record::new(pickle, storage, None, layout);
                }
                Form::Listed(record) => return Ok(record.clone()),
            };
            let name = rebuilder_name(pickle, callable).ok_or_else(malformed)?;
            form = match (name, pickle.items(arguments)) {
                ("tensor" | "tensor_v2", &[storage, offset, shape, strides, ref rest @ ..]) => {
                    refuse_pending_negation(pickle, rest.get(2))?;
                    return Record::new(pickle, storage, None, [offset, shape, strides]);
                }
                ("tensor_v3", &[storage, offset, shape, strides, _, _, dtype, ref rest @ ..]) => {
                    refuse_pending_negation(pickle, rest.first())?;
                    return Record::new(pickle, storage, Some(dtype), [offset, shape, strides]);
                }
                ("tensor" | "tensor_v2" | "tensor_v3", _) => return Err(malformed()),
                ("parameter" | "parameter_with_state", &[data, ..])
                | ("device_tensor_from_cpu_tensor", &[data, ..]) => form_of(data)?,
                ("from_type" | "from_type_v2", &[callable, _, arguments, ..]) => {
                    Form::Rebuilt { callable, arguments }
                }
                ("qtensor", _) => unsupported!("quantized tensors are not supported"),
                ("sparse_tensor", _) => unsupported!("sparse tensors are not supported"),
                ("meta_tensor_no_storage", _) => {
                    unsupported!("a meta tensor has no values to read")
                }
                _ => unsupported!(
                    "tensors that PyTorch makes with `_rebuild_{name}` are not supported"
                ),
            };
        }
        Err(malformed())
    }
}

fn rebuilder_name(pickle: &Pickle, callable: Id) -> Option<&str> {
    match pickle.global(callable)? {
        ("torch._utils" | "torch._tensor" | "torch.tensor", name) => name.strip_prefix("_rebuild_"),
        _ => None,
    }
}

fn malformed() -> Fault {
    Fault::Content("its record in the pickle is damaged".into())
}

impl Record {
    fn new(pickle: &Pickle, storage: Id, dtype: Option<Id>, layout: [Id; 3]) -> Result<Self> {
        let storage = StorageId::parse(pickle, storage).ok_or_else(malformed)?;
        let element_type = element_type(match dtype {
            Some(dtype) => pickle.global(dtype).ok_or_else(malformed)?.1,
            None => storage.class,
        })?;

        let sizes = |id| -> Option<Vec<usize>> {
            // One size past the limit is enough for the entry to be refused.
            pickle.items(id).iter().take(MAX_RANK + 1).map(|&size| pickle.size(size)).collect()
        };
        let [offset, shape, strides] = layout;
        let offset = pickle.size(offset).and_then(|offset| offset.checked_add(storage.offset));
        match (offset, sizes(shape), sizes(strides)) {
            (Some(offset), Some(shape), Some(strides)) if shape.len() == strides.len() => {
                Ok(Self { storage: storage.key, element_type, offset, shape, strides })
            }
            _ => Err(malformed()),
        }
    }
}

/// PyTorch can mark a view as negated without changing its storage.
fn refuse_pending_negation(pickle: &Pickle, metadata: Option<&Id>) -> Result<()> {
    let flag = metadata.and_then(|&metadata| pickle.lookup(metadata, "neg"));
    if flag.is_some_and(|flag| matches!(pickle.values[flag], Value::Bool(true))) {
        unsupported!("lazily negated views are not supported; save `tensor.resolve_neg()`");
    }
    Ok(())
}
