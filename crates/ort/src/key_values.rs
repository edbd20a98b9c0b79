//! `OrtKeyValuePairs`: texts by their keys. Options keep their configuration entries in them too.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::ptr;

use crate::boundary::Text;

pub(crate) type Entries = BTreeMap<CString, CString>;

/// The entries, with the arrays of pointers into them that C reads.
pub(crate) struct KeyValues {
    entries: Entries,
    keys: Vec<*const c_char>,
    values: Vec<*const c_char>,
}

impl KeyValues {
    pub(crate) fn new(entries: Entries) -> Self {
        let keys = entries.keys().map(|key| key.as_ptr()).collect();
        let values = entries.values().map(|value| value.as_ptr()).collect();
        Self { entries, keys, values }
    }

    fn change(&mut self, change: impl FnOnce(&mut Entries)) {
        let mut entries = std::mem::take(&mut self.entries);
        change(&mut entries);
        *self = Self::new(entries);
    }
}

/// The entry with this key, or null.
pub(crate) fn find(entries: Option<&Entries>, key: Option<&CStr>) -> *const c_char {
    let value = entries.zip(key).and_then(|(entries, key)| entries.get(key));
    value.map_or(ptr::null(), |value| value.as_ptr())
}

// None of these functions has a status, so each passes over a null argument.

pub(crate) extern "system" fn create(out: Option<&mut MaybeUninit<Box<KeyValues>>>) {
    if let Some(out) = out {
        out.write(Box::new(KeyValues::new(Entries::new())));
    }
}

pub(crate) extern "system" fn add(pairs: Option<&mut KeyValues>, key: Text, value: Text) {
    if let (Some(pairs), Some(key), Some(value)) = (pairs, key.get(), value.get()) {
        pairs.change(|entries| {
            entries.insert(key.to_owned(), value.to_owned());
        });
    }
}

pub(crate) extern "system" fn remove(pairs: Option<&mut KeyValues>, key: Text) {
    if let (Some(pairs), Some(key)) = (pairs, key.get()) {
        // The caller's key may be the entry's own, which removing it frees.
        let key = key.to_owned();
        pairs.change(|entries| {
            entries.remove(&key);
        });
    }
}

pub(crate) extern "system" fn get(pairs: Option<&KeyValues>, key: Text) -> *const c_char {
    find(pairs.map(|pairs| &pairs.entries), key.get())
}

pub(crate) extern "system" fn get_all(
    pairs: Option<&KeyValues>,
    keys: Option<&mut MaybeUninit<*const *const c_char>>,
    values: Option<&mut MaybeUninit<*const *const c_char>>,
    count: Option<&mut MaybeUninit<usize>>,
) {
    if let (Some(pairs), Some(keys), Some(values), Some(count)) = (pairs, keys, values, count) {
        keys.write(pairs.keys.as_ptr());
        values.write(pairs.values.as_ptr());
        count.write(pairs.entries.len());
    }
}
