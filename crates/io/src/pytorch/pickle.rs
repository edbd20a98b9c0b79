//! A Python pickle as inert data.
//!
//! Nothing is imported or called: a call is recorded as an [`Object`] with its arguments. The
//! values live in one table and refer to each other by position, so that cycles and deep nesting
//! need no recursion to build or to drop.

mod input;
mod machine;
mod opcode;

use std::io::BufRead;

use self::machine::Machine;
use crate::error::Result;

/// The longest text that may be the key of a storage or of a tensor.
const MAX_KEY_BYTES: usize = 256;

/// The position of a value in a [`Pickle`]'s table.
pub(super) type Id = usize;

/// A Python value.
#[derive(Debug)]
pub(super) enum Value {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    /// Bytes, or text that is not UTF-8. There are at most [`Pickle::MAX_KEPT_BYTES`].
    Bytes(Vec<u8>),
    /// A long run of bytes or a very large integer, whose content is never needed.
    Opaque,
    Global(Box<Global>),
    /// A tuple, list or set.
    Sequence(Vec<Id>),
    Dict(Vec<Pair>),
    /// A reference to data outside the pickle.
    Persistent(Id),
    Object(Box<Object>),
}

/// A class or a function.
#[derive(Debug)]
pub(super) struct Global {
    module: String,
    name: String,
}

/// An item of a dictionary.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pair {
    pub(super) key: Id,
    pub(super) value: Id,
}

/// The result of a call that was never made, and what was then put into it.
#[derive(Debug)]
pub(super) struct Object {
    pub(super) callable: Id,
    /// The tuple of arguments.
    pub(super) arguments: Id,
    /// What `__setstate__` would have been given, which is usually the dictionary of attributes.
    pub(super) state: Option<Id>,
    /// The items that were appended, if the object is a kind of list.
    pub(super) items: Vec<Id>,
    /// The items that were set, if the object is a kind of dictionary.
    pub(super) pairs: Vec<Pair>,
}

/// A call of a class or function that is known by name.
pub(super) struct Call<'a> {
    pub(super) module: &'a str,
    pub(super) name: &'a str,
    pub(super) arguments: &'a [Id],
}

impl Call<'_> {
    /// Whether this is a call to `module.name`.
    pub(super) fn is_to(&self, module: &str, name: &str) -> bool {
        self.module == module && self.name == name
    }
}

/// The values of a pickle.
#[derive(Debug, Default)]
pub(super) struct Pickle {
    pub(super) values: Vec<Value>,
    /// The value that was pickled.
    pub(super) root: Id,
}

impl Pickle {
    /// The longest pickle that is read.
    pub(super) const MAX_BYTES: u64 = 256 << 20;

    /// The longest byte string whose content is kept. The longest name of a tensor fits in this
    /// many bytes even as UTF-32.
    pub(super) const MAX_KEPT_BYTES: usize = 4096;

    /// Reads one pickle, and leaves the reader just after it.
    pub(super) fn read(reader: &mut dyn BufRead) -> Result<Self> {
        Machine::new(reader).run()
    }

    /// A value, if it is text.
    pub(super) fn text(&self, id: Id) -> Option<&str> {
        match &self.values[id] {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// A value, if it is an integer that fits a `usize`.
    pub(super) fn size(&self, id: Id) -> Option<usize> {
        match self.values[id] {
            Value::Int(number) => usize::try_from(number).ok(),
            _ => None,
        }
    }

    /// A value as the key by which a storage or a tensor is known outside the pickle, if it is a
    /// short text or an integer.
    pub(super) fn key(&self, id: Id) -> Option<String> {
        match &self.values[id] {
            Value::Text(text) if text.len() <= MAX_KEY_BYTES => Some(text.clone()),
            Value::Int(number) => Some(number.to_string()),
            _ => None,
        }
    }

    /// The module and the name of a value, if it is a class or a function.
    pub(super) fn global(&self, id: Id) -> Option<(&str, &str)> {
        match &self.values[id] {
            Value::Global(global) => Some((&global.module, &global.name)),
            _ => None,
        }
    }

    /// A value, if it is the result of a call.
    pub(super) fn object(&self, id: Id) -> Option<&Object> {
        match &self.values[id] {
            Value::Object(object) => Some(object),
            _ => None,
        }
    }

    /// The call that made a value, if that was a call of a class or a function.
    pub(super) fn call(&self, id: Id) -> Option<Call<'_>> {
        let object = self.object(id)?;
        let (module, name) = self.global(object.callable)?;
        Some(Call { module, name, arguments: self.items(object.arguments) })
    }

    /// The items of a tuple, list or set. Any other value has none.
    pub(super) fn items(&self, id: Id) -> &[Id] {
        match &self.values[id] {
            Value::Sequence(items) => items,
            _ => &[],
        }
    }

    /// The items of any kind of dictionary. Any other value has none.
    pub(super) fn pairs(&self, id: Id) -> &[Pair] {
        match &self.values[id] {
            Value::Dict(pairs) => pairs,
            Value::Object(object) => &object.pairs,
            _ => &[],
        }
    }

    /// The value that a dictionary has under a key that is text.
    pub(super) fn lookup(&self, dictionary: Id, key: &str) -> Option<Id> {
        let pair = self.pairs(dictionary).iter().find(|pair| self.text(pair.key) == Some(key))?;
        Some(pair.value)
    }
}
