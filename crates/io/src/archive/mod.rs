//! What `.npz` files and PyTorch checkpoints share: both are zip archives.

mod writer;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use rawzip::{
    CompressionMethod, FileReader, MAX_CENTRAL_DIRECTORY_RECORD_SIZE, ZipArchive,
    ZipArchiveEntryWayfinder,
};

pub(crate) use self::writer::ArchiveWriter;
use crate::error::{Result, refuse};

/// Deflate cannot shrink anything by more.
const MAX_COMPRESSION_RATIO: u64 = 1032;

/// An archive whose members' sizes can be believed before memory is set aside for them.
pub(crate) struct Archive {
    zip: ZipArchive<FileReader>,
    pub(crate) members: Vec<Member>,
    positions: HashMap<String, usize>,
}

pub(crate) struct Member {
    /// PyTorch writes UTF-8 without saying so, so the archive's own flag is not asked.
    pub(crate) name: String,
    pub(crate) size: u64,
    pub(crate) checksum: Option<u32>,
    method: CompressionMethod,
    is_encrypted: bool,
    place: ZipArchiveEntryWayfinder,
}

impl Archive {
    pub(crate) fn open(file: File) -> Result<Self> {
        let len = file.metadata()?.len();
        let mut buffer = vec![0; MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
        let zip = ZipArchive::from_file(file, &mut buffer)?;
        let (mut members, mut positions, mut packed_bytes) = (Vec::new(), HashMap::new(), 0u64);
        let mut records = zip.entries(&mut buffer);
        while let Some(record) = records.next_entry()? {
            let name = String::from_utf8_lossy(record.file_path().as_ref()).into_owned();
            let (size, packed) = (record.uncompressed_size_hint(), record.compressed_size_hint());
            let method = record.compression_method();
            let ratio = if method == CompressionMethod::STORE { 1 } else { MAX_COMPRESSION_RATIO };
            packed_bytes = packed_bytes.saturating_add(packed);
            if packed_bytes > len || size > packed.saturating_mul(ratio) {
                refuse!(
                    "the archive is truncated or damaged: {name:?} claims more bytes than it has"
                );
            } else if positions.insert(name.clone(), members.len()).is_some() {
                refuse!("two members of the archive have the same name");
            }
            let (checksum, is_encrypted) = (Some(record.crc32()), record.flags().is_encrypted());
            members.push(Member {
                name,
                size,
                checksum,
                method,
                is_encrypted,
                place: record.wayfinder(),
            });
        }
        // Some writers let a count of 16 bits wrap, so more members than it says are no fault.
        if (members.len() as u64) < zip.entries_hint() {
            refuse!("the archive is truncated or damaged: its list of members ends early");
        }
        Ok(Self { zip, members, positions })
    }

    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }

    /// Where in the file a member's bytes start, if they are not compressed.
    pub(crate) fn stored_at(&self, index: usize) -> Result<Option<u64>> {
        let Member { method, is_encrypted, place, .. } = self.members[index];
        let start = self.zip.get_entry(place)?.compressed_data_range().0;
        Ok((method == CompressionMethod::STORE && !is_encrypted).then_some(start))
    }

    /// A member's bytes, with no check of their sum.
    pub(crate) fn reader(&self, index: usize) -> Result<Box<dyn Read + '_>> {
        let Member { name, size, method, is_encrypted, place, .. } = &self.members[index];
        let packed = self.zip.get_entry(*place)?.reader();
        Ok(match *method {
            _ if *is_encrypted => refuse!("{name:?} is encrypted"),
            CompressionMethod::STORE => Box::new(packed.take(*size)),
            CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(packed).take(*size)),
            _ => refuse!("{name:?} is compressed by {method}; only deflate is supported"),
        })
    }

    /// Goes on to the member's end after `read`, and checks its sum.
    pub(crate) fn read_checked<T>(
        &self,
        index: usize,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        let mut bytes = CrcReader::new(self.reader(index)?);
        let content = read(&mut bytes)?;
        self.check_rest(index, bytes)?;
        Ok(content)
    }

    fn check_rest(&self, index: usize, mut bytes: CrcReader<Box<dyn Read + '_>>) -> Result<()> {
        io::copy(&mut bytes as &mut dyn Read, &mut io::sink())?;
        let Member { name, checksum, .. } = &self.members[index];
        if checksum.is_some_and(|checksum| checksum != bytes.crc().sum()) {
            refuse!("the file is damaged: {name:?} fails its checksum");
        }
        Ok(())
    }
}
