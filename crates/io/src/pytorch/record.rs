//! Recognises the calls by which PyTorch rebuilds a tensor from a pickle.

use std::collections::HashMap;

use super::pickle::{Id, Pickle, Value};
use super::types::element_type;
use super::view::StorageView;
use crate::entry::MAX_RANK;
use crate::error::{Fault, Result, unsupported};

/// The most wrappers around a tensor. A parameter of a tensor subclass has two.
const MAX_WRAPPERS: usize = 8;

/// The number of items in the state of a `Variable` or `Parameter` before PyTorch 0.4.
const VARIABLE_STATE_LEN: usize = 5;

/// How a pickle refers to a storage: `("storage", class, key, device, count)`. Before the zip
/// format, a sixth item `(key, offset, count)` could narrow it to a part of that storage.
pub(super) struct StorageReference<'a> {
    pub(super) class: &'a str,
    pub(super) key: String,
    /// The element of the storage at which the part starts.
    offset: usize,
}

impl<'a> StorageReference<'a> {
    /// Returns `None` if the value is anything but a well-formed reference to a storage.
    pub(super) fn parse(pickle: &'a Pickle, id: Id) -> Option<Self> {
        let Value::Persistent(reference) = pickle.values[id] else {
            return None;
        };
        let &[kind, class, key, ref rest @ ..] = pickle.items(reference) else {
            return None;
        };
        // Old checkpoints refer to the source code of modules in the same way.
        if pickle.text(kind) == Some("module") {
            return None;
        }

        let mut offset = 0;
        if let &[_device, _count, part, ..] = rest
            && let &[_part_key, part_offset, _part_count] = pickle.items(part)
        {
            offset = pickle.size(part_offset)?;
        }
        let (_module, class) = pickle.global(class)?;
        Some(Self { class, key: pickle.key(key)?, offset })
    }
}

/// The records of tensors in a pickle.
pub(super) struct Records<'a> {
    pub(super) pickle: &'a Pickle,
    /// The tensors that are described outside the pickle, by key. Only the tar format has any.
    pub(super) external: HashMap<String, StorageView>,
}

/// The ways in which a tensor has been pickled.
enum Record<'a> {
    /// A call of one of PyTorch's `_rebuild_` functions.
    Rebuild { callable: Id, arguments: Id },
    /// A wrapper, such as a `Parameter`, around the tensor with this id.
    Wrapper(Id),
    /// The values that describe a view, which in PyTorch 0.1 are the state of a tensor class.
    Fields(ViewFields),
    /// In the tar format, a reference to a tensor that is described outside the pickle.
    External(&'a StorageView),
}

/// The values of a pickle that together describe a view of a storage.
struct ViewFields {
    storage: Id,
    offset: Id,
    shape: Id,
    strides: Id,
    /// The `torch.dtype`, if the class of the storage does not give the element type.
    dtype: Option<Id>,
}

impl<'a> Records<'a> {
    /// The records of a pickle that describes all its tensors itself.
    pub(super) fn new(pickle: &'a Pickle) -> Self {
        Self { pickle, external: HashMap::new() }
    }

    /// Whether a value is a tensor of any kind, supported or not.
    pub(super) fn is_tensor(&self, id: Id) -> bool {
        self.recognise(id).is_some()
    }

    /// The view that a tensor's record describes, inside any wrappers.
    pub(super) fn view(&self, id: Id) -> Result<StorageView> {
        let mut record = self.recognise(id).ok_or_else(malformed)?;
        for _ in 0..=MAX_WRAPPERS {
            record = match record {
                Record::Rebuild { callable, arguments } => self.rebuilt(callable, arguments)?,
                Record::Wrapper(inner) => self.recognise(inner).ok_or_else(malformed)?,
                Record::Fields(fields) => return fields.into_view(self.pickle),
                Record::External(view) => return Ok(view.clone()),
            };
        }
        Err(malformed())
    }

    /// The kind of record that a value is, or `None` if it is no tensor.
    fn recognise(&self, id: Id) -> Option<Record<'_>> {
        let pickle = self.pickle;
        if let Value::Persistent(key) = pickle.values[id] {
            return self.external.get(&pickle.key(key)?).map(Record::External);
        }

        let object = pickle.object(id)?;
        if rebuild_function(pickle, object.callable).is_some() {
            return Some(Record::Rebuild {
                callable: object.callable,
                arguments: object.arguments,
            });
        }

        // Before PyTorch 0.4, tensors and their wrappers were pickled as ordinary objects.
        let state = match object.state {
            Some(state) => pickle.items(state),
            None => &[],
        };
        match pickle.global(object.callable)? {
            ("torch.nn.parameter", "Parameter") | ("torch.autograd.variable", "Variable") => {
                let has_state = state.len() == VARIABLE_STATE_LEN;
                let fields = if has_state { state } else { pickle.items(object.arguments) };
                Some(Record::Wrapper(*fields.first()?))
            }
            ("torch" | "torch.cuda", class) if class.ends_with("Tensor") => {
                let &[storage, offset, shape, strides] = state else {
                    return None;
                };
                Some(Record::Fields(ViewFields { storage, offset, shape, strides, dtype: None }))
            }
            _ => None,
        }
    }

    /// What a call of a `_rebuild_` function stands for: a view, or another record that it wraps.
    fn rebuilt(&self, callable: Id, arguments: Id) -> Result<Record<'_>> {
        let pickle = self.pickle;
        let function = rebuild_function(pickle, callable).ok_or_else(malformed)?;
        match (function, pickle.items(arguments)) {
            ("tensor" | "tensor_v2", &[storage, offset, shape, strides, ref rest @ ..]) => {
                if let &[_requires_grad, _hooks, metadata, ..] = rest {
                    refuse_lazy_negation(pickle, metadata)?;
                }
                Ok(Record::Fields(ViewFields { storage, offset, shape, strides, dtype: None }))
            }
            ("tensor_v3", &[storage, offset, shape, strides, _, _, dtype, ref rest @ ..]) => {
                if let &[metadata, ..] = rest {
                    refuse_lazy_negation(pickle, metadata)?;
                }
                let dtype = Some(dtype);
                Ok(Record::Fields(ViewFields { storage, offset, shape, strides, dtype }))
            }
            ("tensor" | "tensor_v2" | "tensor_v3", _) => Err(malformed()),
            ("parameter" | "parameter_with_state", &[data, ..])
            | ("device_tensor_from_cpu_tensor", &[data, ..]) => {
                self.recognise(data).ok_or_else(malformed)
            }
            ("from_type" | "from_type_v2", &[callable, _subclass, arguments, ..]) => {
                Ok(Record::Rebuild { callable, arguments })
            }
            ("qtensor", _) => unsupported!("quantized tensors are not supported"),
            ("sparse_tensor", _) => unsupported!("sparse tensors are not supported"),
            ("meta_tensor_no_storage", _) => unsupported!("a meta tensor has no values to read"),
            _ => unsupported!(
                "tensors that PyTorch makes with `_rebuild_{function}` are not supported"
            ),
        }
    }
}

impl ViewFields {
    fn into_view(self, pickle: &Pickle) -> Result<StorageView> {
        let storage = StorageReference::parse(pickle, self.storage).ok_or_else(malformed)?;
        let mut type_name = storage.class;
        if let Some(dtype) = self.dtype {
            let (_module, name) = pickle.global(dtype).ok_or_else(malformed)?;
            type_name = name;
        }
        let element_type = element_type(type_name)?;

        let offset_in_part = pickle.size(self.offset).ok_or_else(malformed)?;
        let offset = offset_in_part.checked_add(storage.offset).ok_or_else(malformed)?;
        let shape = sizes(pickle, self.shape).ok_or_else(malformed)?;
        let strides = sizes(pickle, self.strides).ok_or_else(malformed)?;
        if shape.len() != strides.len() {
            return Err(malformed());
        }
        Ok(StorageView { storage_key: storage.key, element_type, offset, shape, strides })
    }
}

/// The items of a shape or of strides. A tuple that is too long is cut one item past the limit,
/// which is enough for its entry to be refused.
fn sizes(pickle: &Pickle, tuple: Id) -> Option<Vec<usize>> {
    pickle.items(tuple).iter().take(MAX_RANK + 1).map(|&size| pickle.size(size)).collect()
}

/// The rest of a callable's name after `_rebuild_`, if it is one of PyTorch's rebuild functions.
fn rebuild_function(pickle: &Pickle, callable: Id) -> Option<&str> {
    match pickle.global(callable)? {
        ("torch._utils" | "torch._tensor" | "torch.tensor", name) => name.strip_prefix("_rebuild_"),
        _ => None,
    }
}

/// Refuses a view that PyTorch has marked as negated without changing its storage.
fn refuse_lazy_negation(pickle: &Pickle, metadata: Id) -> Result<()> {
    if let Some(flag) = pickle.lookup(metadata, "neg")
        && let Value::Bool(true) = pickle.values[flag]
    {
        unsupported!("lazily negated views are not supported; save `tensor.resolve_neg()`");
    }
    Ok(())
}

fn malformed() -> Fault {
    Fault::Content("its record in the pickle is damaged".into())
}
