//! The stack machine that a pickle is a program for.
//!
//! Most instructions push a new value, which may be made of values that they pop. A *mark* notes
//! the height of the stack, so that a later instruction can pop everything above it. The *memo*
//! keeps values under numbers, so that one value can appear in several places.

use std::collections::HashMap;
use std::io::BufRead;
use std::mem;

use super::input::Input;
use super::{Global, Id, Object, Pair, Pickle, Value, opcode};
use crate::error::{Fault, Result, refuse};

/// The limit on the instructions of a pickle. A tensor takes about thirty.
const MAX_INSTRUCTIONS: usize = 1 << 24;

/// The names of classes and modules are cut to this many characters, since one long text could
/// otherwise be copied millions of times.
const MAX_GLOBAL_CHARS: usize = 80;

pub(super) struct Machine<'a> {
    input: Input<'a>,
    /// The values so far. The root is set by the last instruction.
    pickle: Pickle,
    stack: Vec<Id>,
    /// The height of the stack at each mark.
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

impl<'a> Machine<'a> {
    pub(super) fn new(reader: &'a mut dyn BufRead) -> Self {
        Self {
            input: Input::new(reader),
            pickle: Pickle::default(),
            stack: Vec::new(),
            marks: Vec::new(),
            memo: HashMap::new(),
        }
    }

    /// Runs instructions up to the first `STOP`.
    pub(super) fn run(mut self) -> Result<Pickle> {
        for _ in 0..MAX_INSTRUCTIONS {
            let [instruction] = self.input.array()?;
            if instruction == opcode::STOP {
                self.pickle.root = self.pop()?;
                return Ok(self.pickle);
            }
            self.step(instruction)?;
        }
        refuse!("the checkpoint's pickle is past the limit of {MAX_INSTRUCTIONS} instructions")
    }

    /// Runs one instruction.
    fn step(&mut self, instruction: u8) -> Result<()> {
        match instruction {
            opcode::PROTO => {
                let _protocol = self.input.unsigned(1)?;
            }
            opcode::FRAME => {
                let _frame_length = self.input.unsigned(8)?;
            }

            opcode::MARK => self.marks.push(self.stack.len()),
            opcode::POP => self.discard_top()?,
            opcode::POP_MARK => {
                self.pop_to_mark()?;
            }
            opcode::DUP => self.stack.push(self.top()?),

            opcode::MEMOIZE => self.remember(self.memo.len() as u64)?,
            opcode::BINPUT | opcode::LONG_BINPUT => {
                let key_width = if instruction == opcode::BINPUT { 1 } else { 4 };
                let key = self.input.unsigned(key_width)?;
                self.remember(key)?;
            }
            opcode::BINGET | opcode::LONG_BINGET => {
                let key_width = if instruction == opcode::BINGET { 1 } else { 4 };
                let key = self.input.unsigned(key_width)?;
                self.recall(key)?;
            }

            opcode::APPEND => {
                let items = self.pop_many(1)?;
                self.append_to_top(items)?;
            }
            opcode::APPENDS | opcode::ADDITEMS => {
                let items = self.pop_to_mark()?;
                self.append_to_top(items)?;
            }
            opcode::SETITEM => {
                let key_and_value = self.pop_many(2)?;
                self.set_items_of_top(&key_and_value)?;
            }
            opcode::SETITEMS => {
                let keys_and_values = self.pop_to_mark()?;
                self.set_items_of_top(&keys_and_values)?;
            }
            opcode::BUILD => {
                let state = self.pop()?;
                self.set_state_of_top(state)?;
            }

            _ => {
                let value = self.make_value(instruction)?;
                let id = self.add_to_table(value);
                self.stack.push(id);
            }
        }
        Ok(())
    }

    /// Runs an instruction that makes a new value.
    fn make_value(&mut self, instruction: u8) -> Result<Value> {
        let input = &mut self.input;
        Ok(match instruction {
            opcode::NONE => Value::None,
            opcode::NEWTRUE => Value::Bool(true),
            opcode::NEWFALSE => Value::Bool(false),

            opcode::BININT => Value::Int(i32::from_le_bytes(input.array()?).into()),
            opcode::BININT1 => Value::Int(u8::from_le_bytes(input.array()?).into()),
            opcode::BININT2 => Value::Int(u16::from_le_bytes(input.array()?).into()),
            opcode::LONG1 => binary_integer(&input.length_prefixed(1)?),
            opcode::LONG4 => binary_integer(&input.length_prefixed(4)?),
            opcode::INT | opcode::LONG => decimal_integer(&input.line()?),
            opcode::BINFLOAT => Value::Float(f64::from_be_bytes(input.array()?)),

            opcode::SHORT_BINUNICODE | opcode::SHORT_BINSTRING => text(input.length_prefixed(1)?),
            opcode::BINUNICODE | opcode::BINSTRING => text(input.length_prefixed(4)?),
            opcode::BINUNICODE8 => text(input.length_prefixed(8)?),
            opcode::SHORT_BINBYTES => byte_string(input.length_prefixed(1)?),
            opcode::BINBYTES => byte_string(input.length_prefixed(4)?),
            opcode::BINBYTES8 | opcode::BYTEARRAY8 => byte_string(input.length_prefixed(8)?),

            opcode::EMPTY_TUPLE | opcode::EMPTY_LIST | opcode::EMPTY_SET => {
                Value::Sequence(Vec::new())
            }
            opcode::TUPLE | opcode::LIST | opcode::FROZENSET => {
                Value::Sequence(self.pop_to_mark()?)
            }
            opcode::TUPLE1 => Value::Sequence(self.pop_many(1)?),
            opcode::TUPLE2 => Value::Sequence(self.pop_many(2)?),
            opcode::TUPLE3 => Value::Sequence(self.pop_many(3)?),
            opcode::EMPTY_DICT => Value::Dict(Vec::new()),
            opcode::DICT => Value::Dict(pair_up(&self.pop_to_mark()?)?),

            opcode::GLOBAL => {
                let module = input.line()?;
                let name = input.line()?;
                global(&module, &name)
            }
            opcode::STACK_GLOBAL => self.pop_global()?,
            opcode::BINPERSID => Value::Persistent(self.pop()?),
            opcode::REDUCE | opcode::NEWOBJ => self.pop_call()?,
            opcode::NEWOBJ_EX => {
                let _keyword_arguments = self.pop_many(1)?;
                self.pop_call()?
            }
            opcode::OBJ => self.pop_old_style_instance()?,

            _ => refuse!(
                "the checkpoint's pickle has the unsupported instruction {instruction:#04x}"
            ),
        })
    }

    fn add_to_table(&mut self, value: Value) -> Id {
        self.pickle.values.push(value);
        self.pickle.values.len() - 1
    }

    /// Pops a name and a module, and returns the class or function that they stand for.
    fn pop_global(&mut self) -> Result<Value> {
        let name = self.pop()?;
        let module = self.pop()?;
        match (self.pickle.text(module), self.pickle.text(name)) {
            (Some(module), Some(name)) => Ok(global(module, name)),
            _ => Err(damaged("a class's name is not text")),
        }
    }

    /// Pops a callable and its tuple of arguments, and returns the result of the call.
    fn pop_call(&mut self) -> Result<Value> {
        let operands = self.pop_many(2)?;
        let callable = operands[0];
        let arguments = operands[1];
        Ok(self.record_call(callable, arguments))
    }

    /// Pops one of Python 2's old-style classes and its arguments, and returns the instance.
    fn pop_old_style_instance(&mut self) -> Result<Value> {
        let operands = self.pop_to_mark()?;
        let Some((&class, arguments)) = operands.split_first() else {
            return Err(damaged("an object has no class"));
        };
        let arguments = self.add_to_table(Value::Sequence(arguments.to_vec()));
        Ok(self.record_call(class, arguments))
    }

    /// The object that stands for the result of a call.
    fn record_call(&mut self, callable: Id, arguments: Id) -> Value {
        let mut pairs = Vec::new();
        // Python 2 gave an ordered dictionary its content as an argument.
        if self.pickle.global(callable) == Some(("collections", "OrderedDict"))
            && let Some(&list) = self.pickle.items(arguments).first()
        {
            pairs = self.take_list_of_pairs(list);
        }
        let object = Object { callable, arguments, state: None, items: Vec::new(), pairs };
        Value::Object(Box::new(object))
    }

    /// Takes the `[key, value]` items out of a list. The list is left empty, so that no pickle can
    /// have it copied many times.
    fn take_list_of_pairs(&mut self, list: Id) -> Vec<Pair> {
        let Value::Sequence(items) = &mut self.pickle.values[list] else {
            return Vec::new();
        };
        let mut pairs = Vec::new();
        for item in mem::take(items) {
            if let &[key, value] = self.pickle.items(item) {
                pairs.push(Pair { key, value });
            }
        }
        pairs
    }

    /// Puts the top of the stack in the memo, under `key`.
    fn remember(&mut self, key: u64) -> Result<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    /// Pushes the value that the memo has under `key`.
    fn recall(&mut self, key: u64) -> Result<()> {
        let id = self.memo.get(&key).ok_or_else(|| damaged("it recalls an unknown value"))?;
        self.stack.push(*id);
        Ok(())
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(|| damaged("its stack is empty"))
    }

    fn top_value_mut(&mut self) -> Result<&mut Value> {
        let id = self.top()?;
        Ok(&mut self.pickle.values[id])
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().ok_or_else(|| damaged("its stack is empty"))
    }

    /// Drops whatever was pushed last, which may be a mark.
    fn discard_top(&mut self) -> Result<()> {
        if self.marks.last() == Some(&self.stack.len()) {
            self.marks.pop();
        } else {
            self.pop()?;
        }
        Ok(())
    }

    /// Pops `count` values, and returns them in the order in which they were pushed.
    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>> {
        match self.stack.len().checked_sub(count) {
            Some(height) => Ok(self.stack.split_off(height)),
            None => Err(damaged("its stack is too short")),
        }
    }

    /// Pops the last mark, and returns the values that were pushed after it.
    fn pop_to_mark(&mut self) -> Result<Vec<Id>> {
        match self.marks.pop() {
            Some(height) if height <= self.stack.len() => Ok(self.stack.split_off(height)),
            _ => Err(damaged("a mark is missing")),
        }
    }

    fn append_to_top(&mut self, new_items: Vec<Id>) -> Result<()> {
        match self.top_value_mut()? {
            Value::Sequence(items) => items.extend(new_items),
            Value::Object(object) => object.items.extend(new_items),
            _ => return Err(damaged("it appends to what is no list")),
        }
        Ok(())
    }

    fn set_items_of_top(&mut self, keys_and_values: &[Id]) -> Result<()> {
        match self.top_value_mut()? {
            Value::Dict(pairs) => pairs.extend(pair_up(keys_and_values)?),
            Value::Object(object) => object.pairs.extend(pair_up(keys_and_values)?),
            _ => return Err(damaged("it sets a key of what is no dictionary")),
        }
        Ok(())
    }

    fn set_state_of_top(&mut self, state: Id) -> Result<()> {
        let Value::Object(object) = self.top_value_mut()? else {
            return Err(damaged("it sets the state of what is no object"));
        };
        object.state = Some(state);
        Ok(())
    }
}

fn damaged(cause: &str) -> Fault {
    Fault::Content(format!("the checkpoint's pickle is damaged: {cause}"))
}

/// Makes pairs of keys and values that alternate.
fn pair_up(keys_and_values: &[Id]) -> Result<Vec<Pair>> {
    let (pairs, left_over) = keys_and_values.as_chunks::<2>();
    if !left_over.is_empty() {
        return Err(damaged("a key has no value"));
    }
    Ok(pairs.iter().map(|&[key, value]| Pair { key, value }).collect())
}

/// The value of a string. Python 2's strings need not be UTF-8, and are then taken as bytes.
fn text(bytes: Vec<u8>) -> Value {
    match String::from_utf8(bytes) {
        Ok(text) => Value::Text(text),
        Err(not_utf8) => byte_string(not_utf8.into_bytes()),
    }
}

fn byte_string(bytes: Vec<u8>) -> Value {
    if bytes.len() <= Pickle::MAX_KEPT_BYTES { Value::Bytes(bytes) } else { Value::Opaque }
}

/// The value of a little-endian two's-complement integer of any width.
fn binary_integer(bytes: &[u8]) -> Value {
    if bytes.len() > size_of::<i64>() {
        return Value::Opaque;
    }
    let is_negative = bytes.last().is_some_and(|&highest| (highest as i8) < 0);
    let sign_byte = if is_negative { 0xff } else { 0 };
    let mut extended = [sign_byte; size_of::<i64>()];
    extended[..bytes.len()].copy_from_slice(bytes);
    Value::Int(i64::from_le_bytes(extended))
}

/// The value of an integer in decimal digits, after which Python 2 may have written an `L`.
fn decimal_integer(digits: &str) -> Value {
    match digits.trim_end_matches('L').parse() {
        Ok(number) => Value::Int(number),
        Err(_) => Value::Opaque,
    }
}

fn global(module: &str, name: &str) -> Value {
    let module = module.chars().take(MAX_GLOBAL_CHARS).collect();
    let name = name.chars().take(MAX_GLOBAL_CHARS).collect();
    Value::Global(Box::new(Global { module, name }))
}
