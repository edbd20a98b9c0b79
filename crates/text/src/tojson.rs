//! The filter `tojson` of chat templates.
//!
//! `transformers` replaces Jinja's own filter, which escapes HTML, by Python's `json.dumps`. A model
//! was tuned on that spelling, so this one follows it.

use std::io;

use minijinja::value::Kwargs;
use minijinja::{Error, ErrorKind, Value};
use serde::Serialize;
use serde_json::Serializer;
use serde_json::ser::{Formatter, PrettyFormatter};

/// The widest indent that a template may ask for.
const MAX_INDENT: usize = 64;

/// Spells `value` as JSON. It takes `indent` or `separators`, as `json.dumps` does.
pub(crate) fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    for unsupported in ["ensure_ascii", "sort_keys"] {
        if options.get::<Option<bool>>(unsupported)? == Some(true) {
            return Err(invalid(format!("tojson does not support {unsupported}=True")));
        }
    }
    let indent: Option<usize> = options.get("indent")?;
    let separators: Option<Vec<String>> = options.get("separators")?;
    options.assert_all_used()?;

    match (indent, separators.as_deref()) {
        (None, None) => spell(value, OneLine { between_items: ", ", after_key: ": " }),
        (None, Some([between_items, after_key])) => {
            spell(value, OneLine { between_items, after_key })
        }
        (Some(indent), None) if indent <= MAX_INDENT => {
            spell(value, PrettyFormatter::with_indent(" ".repeat(indent).as_bytes()))
        }
        _ => Err(invalid(format!("tojson takes two separators, or an indent up to {MAX_INDENT}"))),
    }
}

fn spell(value: &Value, formatter: impl Formatter) -> Result<String, Error> {
    let mut bytes = Vec::new();
    let mut serializer = Serializer::with_formatter(&mut bytes, formatter);
    value.serialize(&mut serializer).map_err(invalid)?;
    String::from_utf8(bytes).map_err(invalid)
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// Writes JSON on one line, with these separators.
struct OneLine<'a> {
    between_items: &'a str,
    after_key: &'a str,
}

impl Formatter for OneLine<'_> {
    fn begin_array_value<W: io::Write + ?Sized>(
        &mut self,
        writer: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        if is_first { Ok(()) } else { writer.write_all(self.between_items.as_bytes()) }
    }

    fn begin_object_key<W: io::Write + ?Sized>(
        &mut self,
        writer: &mut W,
        is_first: bool,
    ) -> io::Result<()> {
        self.begin_array_value(writer, is_first)
    }

    fn begin_object_value<W: io::Write + ?Sized>(&mut self, writer: &mut W) -> io::Result<()> {
        writer.write_all(self.after_key.as_bytes())
    }
}
