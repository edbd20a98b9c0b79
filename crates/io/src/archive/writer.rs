//! Writes members uncompressed, under their exact names. The records are those of PKWARE's
//! APPNOTE, section 4.3.

use std::fs::File;
use std::io::{BufWriter, Seek, SeekFrom, Write};

use flate2::CrcWriter;

use crate::error::Result;

/// From here on a size or an offset is in a Zip64 field. Some readers take the others as signed.
const ZIP64_FROM: u64 = 1 << 31;
/// Stands in a short field for a value that is in a Zip64 one.
const ELSEWHERE: u64 = u64::MAX;
/// The versions that a reader needs, without and with Zip64.
const VERSIONS: [u64; 2] = [20, 45];
const NAME_IS_UTF8: u64 = 1 << 11;
/// The first day that a date can name, so that the same tensors give the same file.
const JANUARY_1980: u64 = 1 << 5 | 1;
const MADE_ON_UNIX: u64 = 3 << 8;
const REGULAR_FILE: u64 = 0o100_644 << 16;

pub(crate) struct ArchiveWriter<'a, 'f> {
    file: &'a mut BufWriter<&'f File>,
    directory: Vec<u8>,
    count: u64,
}

/// Little-endian fields, each given with its width in bytes.
fn record(fields: &[(u64, usize)]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for &(value, width) in fields {
        bytes.extend_from_slice(&value.to_le_bytes()[..width]);
    }
    bytes
}

impl<'a, 'f> ArchiveWriter<'a, 'f> {
    pub(crate) fn new(file: &'a mut BufWriter<&'f File>) -> Self {
        Self { file, directory: Vec::new(), count: 0 }
    }

    /// Adds what `write` gives, which is at most `most_bytes`, under a name shorter than 64 KiB.
    pub(crate) fn add(
        &mut self,
        name: &str,
        most_bytes: u64,
        write: &mut dyn FnMut(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let offset = self.file.stream_position()?;
        let is_large = offset.max(most_bytes) >= ZIP64_FROM;
        let short = |value: u64| (if is_large { ELSEWHERE } else { value }, 4);
        let long = |values: &[(u64, usize)]| match is_large {
            true => [record(&[(1, 2), (8 * values.len() as u64, 2)]), record(values)].concat(),
            false => Vec::new(),
        };
        let version = VERSIONS[usize::from(is_large)];
        let common = |checksum: u64, size: u64, extra: &[u8]| {
            let (method, time, date) = ((0, 2), (0, 2), (JANUARY_1980, 2));
            let start =
                record(&[(version, 2), (NAME_IS_UTF8, 2), method, time, date, (checksum, 4)]);
            let lengths =
                [short(size), short(size), (name.len() as u64, 2), (extra.len() as u64, 2)];
            [start, record(&lengths)].concat()
        };
        let local = |checksum: u64, size: u64| {
            let extra = long(&[(size, 8); 2]);
            [b"PK\x03\x04", &common(checksum, size, &extra)[..], name.as_bytes(), &extra].concat()
        };

        self.file.write_all(&local(0, 0))?;
        let start = self.file.stream_position()?;
        let mut summed = CrcWriter::new(&mut *self.file);
        write(&mut summed)?;
        let checksum = summed.crc().sum().into();
        let size = self.file.stream_position()? - start;
        self.file.seek(SeekFrom::Start(offset))?;
        self.file.write_all(&local(checksum, size))?;
        self.file.seek(SeekFrom::Start(start + size))?;

        let extra = long(&[(size, 8), (size, 8), (offset, 8)]);
        let (made_by, common) =
            (record(&[(MADE_ON_UNIX | version, 2)]), common(checksum, size, &extra));
        // No comment, the first disk, and no internal attributes.
        let place = record(&[(0, 6), (REGULAR_FILE, 4), short(offset)]);
        let parts = [b"PK\x01\x02", &made_by[..], &common, &place, name.as_bytes(), &extra];
        self.directory.extend_from_slice(&parts.concat());
        self.count += 1;
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<()> {
        let Self { file, directory, count } = self;
        let (offset, size) = (file.stream_position()?, directory.len() as u64);
        file.write_all(&directory)?;
        let is_large = offset + size >= ZIP64_FROM || count >= u16::MAX.into();
        if is_large {
            // The length of the rest, two versions and two disks; then a record that points here.
            let start = record(&[(44, 8), (VERSIONS[1], 2), (VERSIONS[1], 2), (0, 8)]);
            let totals = record(&[(count, 8), (count, 8), (size, 8), (offset, 8)]);
            let locator = record(&[(0, 4), (offset + size, 8), (1, 4)]);
            file.write_all(
                &[b"PK\x06\x06", &start[..], &totals, b"PK\x06\x07", &locator].concat(),
            )?;
        }
        let [count, size, offset] = if is_large { [ELSEWHERE; 3] } else { [count, size, offset] };
        let end = record(&[(0, 4), (count, 2), (count, 2), (size, 4), (offset, 4), (0, 2)]);
        Ok(file.write_all(&[b"PK\x05\x06", &end[..]].concat())?)
    }
}
