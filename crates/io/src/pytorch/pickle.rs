//! Reads a Python pickle into inert data.
//!
//! Nothing is imported or called: a call is recorded as an [`Object`] with its arguments. The
//! values live in one table and refer to each other by position, so that cycles and deep nesting
//! need no recursion to build or to drop.

use std::borrow::Cow;
use std::collections::HashMap;

use super::opcode::*;
use crate::error::{Fault, Result, refuse};

/// A tensor takes about thirty instructions.
const MAX_INSTRUCTIONS: usize = 1 << 24;

/// A position in a [`Pickle`]'s table.
pub(super) type Id = usize;

#[derive(Debug)]
pub(super) enum Value<'a> {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Cow<'a, str>),
    /// Bytes and very large integers, which never matter here.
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
#[derive(Debug)]
pub(super) struct Object {
    pub(super) callable: Id,
    pub(super) arguments: Id,
    pub(super) state: Option<Id>,
    /// What was appended, if it is a kind of list.
    pub(super) items: Vec<Id>,
    /// What was set, if it is a kind of dictionary.
    pub(super) pairs: Vec<(Id, Id)>,
}

#[derive(Debug)]
pub(super) struct Pickle<'a> {
    pub(super) values: Vec<Value<'a>>,
    pub(super) root: Id,
}

impl<'a> Pickle<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut machine = Machine { rest: bytes, ..Machine::default() };
        for _ in 0..MAX_INSTRUCTIONS {
            match machine.array()? {
                [STOP] => return Ok(Self { root: machine.pop()?, values: machine.values }),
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

    pub(super) fn global(&self, id: Id) -> Option<(&str, &str)> {
        if let Value::Global(path) = &self.values[id] { Some((&path.0, &path.1)) } else { None }
    }

    pub(super) fn object(&self, id: Id) -> Option<&Object> {
        if let Value::Object(object) = &self.values[id] { Some(object) } else { None }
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

#[derive(Default)]
struct Machine<'a> {
    rest: &'a [u8],
    values: Vec<Value<'a>>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

fn damaged(cause: &str) -> Fault {
    Fault::Content(format!("the checkpoint's pickle is damaged: {cause}"))
}

impl<'a> Machine<'a> {
    fn step(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            PROTO => _ = self.bytes(1)?,
            FRAME => _ = self.bytes(8)?,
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
                let id =
                    self.memo.get(&key).ok_or_else(|| damaged("it recalls an unknown value"))?;
                self.stack.push(*id);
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
                self.stack.push(self.values.len());
                self.values.push(value);
            }
        }
        Ok(())
    }

    /// Runs an instruction that makes a new value.
    fn value(&mut self, opcode: u8) -> Result<Value<'a>> {
        Ok(match opcode {
            NONE => Value::None,
            NEWTRUE | NEWFALSE => Value::Bool(opcode == NEWTRUE),
            BININT => Value::Int(i32::from_le_bytes(self.array()?).into()),
            BININT1 => Value::Int(u8::from_le_bytes(self.array()?).into()),
            BININT2 => Value::Int(u16::from_le_bytes(self.array()?).into()),
            LONG1 => long(self.counted(1)?),
            LONG4 => long(self.counted(4)?),
            INT | LONG => {
                self.line()?.trim_end_matches('L').parse().map_or(Value::Opaque, Value::Int)
            }
            BINFLOAT => Value::Float(f64::from_be_bytes(self.array()?)),
            SHORT_BINUNICODE | SHORT_BINSTRING => self.text(1)?,
            BINUNICODE | BINSTRING => self.text(4)?,
            BINUNICODE8 => self.text(8)?,
            SHORT_BINBYTES => self.counted(1).map(|_| Value::Opaque)?,
            BINBYTES => self.counted(4).map(|_| Value::Opaque)?,
            BINBYTES8 | BYTEARRAY8 => self.counted(8).map(|_| Value::Opaque)?,
            EMPTY_TUPLE | EMPTY_LIST | EMPTY_SET => Value::Sequence(Vec::new()),
            TUPLE | LIST | FROZENSET => Value::Sequence(self.pop_marked()?),
            TUPLE1..=TUPLE3 => Value::Sequence(self.pop_many(usize::from(opcode - TUPLE1) + 1)?),
            EMPTY_DICT => Value::Dict(Vec::new()),
            DICT => Value::Dict(paired(&self.pop_marked()?)?.collect()),
            GLOBAL => global(&self.line()?, &self.line()?),
            STACK_GLOBAL => {
                let (name, module) = (self.pop()?, self.pop()?);
                match (&self.values[module], &self.values[name]) {
                    (Value::Text(module), Value::Text(name)) => global(module, name),
                    _ => return Err(damaged("a class's name is not text")),
                }
            }
            BINPERSID => Value::Persistent(self.pop()?),
            REDUCE | NEWOBJ | NEWOBJ_EX => {
                let call = self.pop_many(if opcode == NEWOBJ_EX { 3 } else { 2 })?;
                Value::Object(Box::new(Object {
                    callable: call[0],
                    arguments: call[1],
                    state: None,
                    items: Vec::new(),
                    pairs: Vec::new(),
                }))
            }
            _ => refuse!("the checkpoint's pickle has the unsupported instruction {opcode:#04x}"),
        })
    }

    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or_else(|| damaged("it ends too early"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let bytes = self.bytes(N)?;
        Ok(std::array::from_fn(|index| bytes[index]))
    }

    fn unsigned(&mut self, width: usize) -> Result<u64> {
        Ok(self.bytes(width)?.iter().rev().fold(0, |high, &low| high << 8 | u64::from(low)))
    }

    /// Bytes that follow their count, which takes `width` bytes.
    fn counted(&mut self, width: usize) -> Result<&'a [u8]> {
        let count = self.unsigned(width)?;
        self.bytes(count.try_into().unwrap_or(usize::MAX))
    }

    fn text(&mut self, width: usize) -> Result<Value<'a>> {
        Ok(Value::Text(String::from_utf8_lossy(self.counted(width)?)))
    }

    fn line(&mut self) -> Result<Cow<'a, str>> {
        let length = self.rest.iter().take_while(|&&byte| byte != b'\n').count();
        Ok(String::from_utf8_lossy(&self.bytes(length + 1)?[..length]))
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(|| damaged("its stack is empty"))
    }

    fn top_value(&mut self) -> Result<&mut Value<'a>> {
        self.top().map(|id| &mut self.values[id])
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

/// A little-endian two's-complement integer of any width.
fn long(bytes: &[u8]) -> Value<'static> {
    if bytes.len() > 8 {
        return Value::Opaque;
    }
    let sign = -i64::from(bytes.last().is_some_and(|&high| high >= 0x80));
    Value::Int(bytes.iter().rev().fold(sign, |high, &low| high << 8 | i64::from(low)))
}

/// Names are cut short, since one long text could otherwise be copied millions of times.
fn global(module: &str, name: &str) -> Value<'static> {
    Value::Global(Box::new((format!("{module:.80}"), format!("{name:.80}"))))
}
