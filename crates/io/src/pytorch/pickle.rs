//! Reads a Python pickle into inert data.
//!
//! Nothing is imported or called: a call is recorded as an [`Object`] with its arguments. The
//! values live in one table and refer to each other by position, so that cycles and deep nesting
//! need no recursion to build or to drop.

use std::collections::HashMap;
use std::io::{BufRead, Read, Take};
use std::mem;

use super::opcode::*;
use crate::error::{Fault, Result, refuse};

/// A tensor takes about thirty instructions.
const MAX_INSTRUCTIONS: usize = 1 << 24;

/// A position in a [`Pickle`]'s table.
pub(super) type Id = usize;

#[derive(Debug)]
pub(super) enum Value {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
    /// Bytes, or text that is not UTF-8.
    Bytes(Vec<u8>),
    /// Long runs of bytes and very large integers, which never matter here.
    Opaque,
    /// A class or function, by its module and name.
    Global(Box<(String, String)>),
    /// A tuple, list or set.
    Sequence(Vec<Id>),
    Dict(Vec<(Id, Id)>),
    /// A reference to data outside the pickle.
    Persistent(Id),
    Object(Box<Object>),
}

/// The result of a call that was never made, and what was then put into it.
#[derive(Debug, Default)]
pub(super) struct Object {
    pub(super) callable: Id,
    pub(super) arguments: Id,
    pub(super) state: Option<Id>,
    /// What was appended, if it is a kind of list.
    pub(super) items: Vec<Id>,
    /// What was set, if it is a kind of dictionary.
    pub(super) pairs: Vec<(Id, Id)>,
}

#[derive(Debug, Default)]
pub(super) struct Pickle {
    pub(super) values: Vec<Value>,
    pub(super) root: Id,
}

impl Pickle {
    pub(super) const MAX_BYTES: u64 = 256 << 20;
    /// Enough for the longest name as UTF-32.
    pub(super) const MAX_KEPT_BYTES: usize = 4096;

    /// Leaves the reader just after the pickle.
    pub(super) fn read(reader: &mut dyn BufRead) -> Result<Self> {
        let rest = reader.take(Self::MAX_BYTES);
        let (pickle, stack, marks, memo) = Default::default();
        let mut machine = Machine { rest, pickle, stack, marks, memo };
        for _ in 0..MAX_INSTRUCTIONS {
            match machine.array()? {
                [STOP] => return Ok(Self { root: machine.pop()?, ..machine.pickle }),
                [opcode] => machine.step(opcode)?,
            }
        }
        refuse!("the checkpoint's pickle is past the limit of {MAX_INSTRUCTIONS} instructions")
    }

    pub(super) fn text(&self, id: Id) -> Option<&str> {
        if let Value::Text(text) = &self.values[id] { Some(text) } else { None }
    }

    pub(super) fn size(&self, id: Id) -> Option<usize> {
        if let Value::Int(size) = self.values[id] { size.try_into().ok() } else { None }
    }

    /// What a storage or a tensor is known by outside the pickle: a short text, or a number.
    pub(super) fn key(&self, id: Id) -> Option<String> {
        match &self.values[id] {
            Value::Text(text) if text.len() <= 256 => Some(text.clone()),
            Value::Int(number) => Some(number.to_string()),
            _ => None,
        }
    }

    pub(super) fn global(&self, id: Id) -> Option<(&str, &str)> {
        if let Value::Global(path) = &self.values[id] { Some((&path.0, &path.1)) } else { None }
    }

    pub(super) fn object(&self, id: Id) -> Option<&Object> {
        if let Value::Object(object) = &self.values[id] { Some(object) } else { None }
    }

    /// The module and name of what was called to make an object, and the arguments.
    pub(super) fn call(&self, id: Id) -> Option<((&str, &str), &[Id])> {
        let object = self.object(id)?;
        Some((self.global(object.callable)?, self.items(object.arguments)))
    }

    /// The items of a tuple, list or set; none for anything else.
    pub(super) fn items(&self, id: Id) -> &[Id] {
        if let Value::Sequence(items) = &self.values[id] { items } else { &[] }
    }

    /// The keys and values of any kind of dictionary; none for anything else.
    pub(super) fn pairs(&self, id: Id) -> &[(Id, Id)] {
        match &self.values[id] {
            Value::Dict(pairs) => pairs,
            Value::Object(object) => &object.pairs,
            _ => &[],
        }
    }

    pub(super) fn lookup(&self, dictionary: Id, key: &str) -> Option<Id> {
        self.pairs(dictionary).iter().find(|pair| self.text(pair.0) == Some(key)).map(|pair| pair.1)
    }
}

struct Machine<'a> {
    rest: Take<&'a mut dyn BufRead>,
    /// The values so far. It has no root yet.
    pickle: Pickle,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

fn damaged(cause: &str) -> Fault {
    Fault::Content(format!("the checkpoint's pickle is damaged: {cause}"))
}

impl Machine<'_> {
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            PROTO => _ = self.array::<1>()?,
            FRAME => _ = self.array::<8>()?,
            MARK => self.marks.push(self.stack.len()),
            POP if self.marks.last() == Some(&self.stack.len()) => _ = self.marks.pop(),
            POP => _ = self.pop()?,
            POP_MARK => _ = self.pop_marked()?,
            DUP => self.stack.push(self.top()?),
            MEMOIZE => _ = self.memo.insert(self.memo.len() as u64, self.top()?),
            BINPUT | LONG_BINPUT => {
                let key = self.unsigned(if opcode == BINPUT { 1 } else { 4 })?;
                self.memo.insert(key, self.top()?);
            }
            BINGET | LONG_BINGET => {
                let key = self.unsigned(if opcode == BINGET { 1 } else { 4 })?;
                let id = self.memo.get(&key).copied();
                self.stack.push(id.ok_or_else(|| damaged("it recalls an unknown value"))?);
            }
            APPEND => self.pop_many(1).and_then(|items| self.append(items))?,
            APPENDS | ADDITEMS => self.pop_marked().and_then(|items| self.append(items))?,
            SETITEM => self.pop_many(2).and_then(|items| self.set(&items))?,
            SETITEMS => self.pop_marked().and_then(|items| self.set(&items))?,
            BUILD => {
                let state = self.pop()?;
                let Value::Object(object) = self.top_value()? else {
                    return Err(damaged("it sets the state of what is no object"));
                };
                object.state = Some(state);
            }
            _ => {
                let value = self.value(opcode)?;
                self.stack.push(self.pickle.values.len());
                self.pickle.values.push(value);
            }
        }
        Ok(())
    }

    /// Runs an instruction that makes a new value.
    fn value(&mut self, opcode: u8) -> Result<Value> {
        Ok(match opcode {
            NONE => Value::None,
            NEWTRUE | NEWFALSE => Value::Bool(opcode == NEWTRUE),
            BININT => Value::Int(i32::from_le_bytes(self.array()?).into()),
            BININT1 => Value::Int(u8::from_le_bytes(self.array()?).into()),
            BININT2 => Value::Int(u16::from_le_bytes(self.array()?).into()),
            LONG1 => long(&self.counted(1)?),
            LONG4 => long(&self.counted(4)?),
            INT | LONG => {
                self.line()?.trim_end_matches('L').parse().map_or(Value::Opaque, Value::Int)
            }
            BINFLOAT => Value::Float(f64::from_be_bytes(self.array()?)),
            SHORT_BINUNICODE | SHORT_BINSTRING => self.text(1)?,
            BINUNICODE | BINSTRING => self.text(4)?,
            BINUNICODE8 => self.text(8)?,
            SHORT_BINBYTES => self.counted(1).map(byte_string)?,
            BINBYTES => self.counted(4).map(byte_string)?,
            BINBYTES8 | BYTEARRAY8 => self.counted(8).map(byte_string)?,
            EMPTY_TUPLE | EMPTY_LIST | EMPTY_SET => Value::Sequence(Vec::new()),
            TUPLE | LIST | FROZENSET => Value::Sequence(self.pop_marked()?),
            TUPLE1..=TUPLE3 => Value::Sequence(self.pop_many(usize::from(opcode - TUPLE1) + 1)?),
            EMPTY_DICT => Value::Dict(Vec::new()),
            DICT => Value::Dict(paired(&self.pop_marked()?)?.collect()),
            GLOBAL => global(&self.line()?, &self.line()?),
            STACK_GLOBAL => {
                let (name, module) = (self.pop()?, self.pop()?);
                let path = self.pickle.text(module).zip(self.pickle.text(name));
                let (module, name) = path.ok_or_else(|| damaged("a class's name is not text"))?;
                global(module, name)
            }
            BINPERSID => Value::Persistent(self.pop()?),
            REDUCE | NEWOBJ | NEWOBJ_EX => {
                let call = self.pop_many(if opcode == NEWOBJ_EX { 3 } else { 2 })?;
                self.object(call[0], call[1])
            }
            // An instance of one of Python 2's old-style classes.
            OBJ => {
                let call = self.pop_marked()?;
                let (&class, arguments) =
                    call.split_first().ok_or_else(|| damaged("an object has no class"))?;
                self.pickle.values.push(Value::Sequence(arguments.to_vec()));
                self.object(class, self.pickle.values.len() - 1)
            }
            _ => refuse!("the checkpoint's pickle has the unsupported instruction {opcode:#04x}"),
        })
    }

    fn object(&mut self, callable: Id, arguments: Id) -> Value {
        let pairs = self.take_listed_pairs(callable, arguments).unwrap_or_default();
        Value::Object(Box::new(Object { callable, arguments, pairs, ..Object::default() }))
    }

    /// Python 2 gave an ordered dictionary its content as a list of pairs. The list is emptied, so
    /// that no pickle can have it copied many times.
    fn take_listed_pairs(&mut self, callable: Id, arguments: Id) -> Option<Vec<(Id, Id)>> {
        let ("collections", "OrderedDict") = self.pickle.global(callable)? else { return None };
        let list = *self.pickle.items(arguments).first()?;
        let Value::Sequence(list) = &mut self.pickle.values[list] else { return None };
        let pairs = mem::take(list).into_iter().filter_map(|pair| match self.pickle.items(pair) {
            &[key, value] => Some((key, value)),
            _ => None,
        });
        Some(pairs.collect())
    }

    fn ended(&self) -> Fault {
        let cause = match self.rest.limit() {
            0 => format!("past the limit of {} bytes", Pickle::MAX_BYTES),
            _ => "truncated or damaged: it ends too early".into(),
        };
        Fault::Content(format!("the checkpoint's pickle is {cause}"))
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.rest.read_exact(bytes).map_err(|cause| match cause.kind() {
            std::io::ErrorKind::UnexpectedEof => self.ended(),
            _ => cause.into(),
        })
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn unsigned(&mut self, width: usize) -> Result<u64> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes[..width]).map(|()| u64::from_le_bytes(bytes))
    }

    /// Bytes that follow their count, which takes `width` bytes.
    fn counted(&mut self, width: usize) -> Result<Vec<u8>> {
        let count = self.unsigned(width)?;
        // A count is not believed with more memory than this until its bytes have arrived.
        let mut bytes = Vec::with_capacity(count.min(1 << 16) as usize);
        self.rest.by_ref().take(count).read_to_end(&mut bytes)?;
        if bytes.len() as u64 == count { Ok(bytes) } else { Err(self.ended()) }
    }

    fn text(&mut self, width: usize) -> Result<Value> {
        let text = String::from_utf8(self.counted(width)?);
        Ok(text.map_or_else(|other| byte_string(other.into_bytes()), Value::Text))
    }

    fn line(&mut self) -> Result<String> {
        let mut line = Vec::new();
        self.rest.read_until(b'\n', &mut line)?;
        line.pop_if(|last| *last == b'\n').ok_or_else(|| self.ended())?;
        Ok(String::from_utf8_lossy(&line).into_owned())
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(|| damaged("its stack is empty"))
    }

    fn top_value(&mut self) -> Result<&mut Value> {
        self.top().map(|id| &mut self.pickle.values[id])
    }

    fn pop(&mut self) -> Result<Id> {
        self.top().inspect(|_| _ = self.stack.pop())
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>> {
        let start = self.stack.len().checked_sub(count);
        Ok(self.stack.split_off(start.ok_or_else(|| damaged("its stack is too short"))?))
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>> {
        let mark = self.marks.pop().filter(|&mark| mark <= self.stack.len());
        Ok(self.stack.split_off(mark.ok_or_else(|| damaged("a mark is missing"))?))
    }

    fn append(&mut self, new: Vec<Id>) -> Result<()> {
        match self.top_value()? {
            Value::Sequence(items) => items.extend(new),
            Value::Object(object) => object.items.extend(new),
            _ => return Err(damaged("it appends to what is no list")),
        }
        Ok(())
    }

    fn set(&mut self, keys_and_values: &[Id]) -> Result<()> {
        match self.top_value()? {
            Value::Dict(pairs) => pairs.extend(paired(keys_and_values)?),
            Value::Object(object) => object.pairs.extend(paired(keys_and_values)?),
            _ => return Err(damaged("it sets a key of what is no dictionary")),
        }
        Ok(())
    }
}

fn paired(keys_and_values: &[Id]) -> Result<impl Iterator<Item = (Id, Id)>> {
    match keys_and_values.as_chunks() {
        (pairs, []) => Ok(pairs.iter().map(|&[key, value]| (key, value))),
        _ => Err(damaged("a key has no value")),
    }
}

fn byte_string(bytes: Vec<u8>) -> Value {
    if bytes.len() <= Pickle::MAX_KEPT_BYTES { Value::Bytes(bytes) } else { Value::Opaque }
}

/// A little-endian two's-complement integer of any width.
fn long(bytes: &[u8]) -> Value {
    if bytes.len() > 8 {
        return Value::Opaque;
    }
    let sign = -i64::from(bytes.last().is_some_and(|&high| high >= 0x80));
    Value::Int(bytes.iter().rev().fold(sign, |high, &low| high << 8 | i64::from(low)))
}

/// Names are cut short, since one long text could otherwise be copied millions of times.
fn global(module: &str, name: &str) -> Value {
    Value::Global(Box::new((format!("{module:.80}"), format!("{name:.80}"))))
}
