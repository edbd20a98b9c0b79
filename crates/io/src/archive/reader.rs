//! Lists the members of a zip archive, and reads them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use rawzip::{
    CompressionMethod, FileReader, MAX_CENTRAL_DIRECTORY_RECORD_SIZE, ZipArchive,
    ZipArchiveEntryWayfinder,
};

use crate::error::{Result, refuse};

/// Deflate cannot shrink anything by more than this factor.
const MAX_COMPRESSION_RATIO: u64 = 1032;

/// Whether a file starts with the header of a member, or with the end record of an empty archive.
pub(crate) fn has_signature(start: &[u8]) -> bool {
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06")
}

/// An open archive. The sizes of its members have been checked against the length of the file, so
/// memory may be set aside for them.
pub(crate) struct Archive {
    zip: ZipArchive<FileReader>,
    pub(crate) members: Vec<Member>,
    /// The index of each member, by its name.
    indices: HashMap<String, usize>,
}

/// What an archive's directory says about one file in it.
pub(crate) struct Member {
    /// The name, taken as UTF-8 whatever the archive says, since PyTorch writes UTF-8 unmarked.
    pub(crate) name: String,
    /// The number of bytes after decompression.
    pub(crate) size: u64,
    /// The CRC-32 of the decompressed bytes, or `None` if it is not to be checked.
    pub(crate) checksum: Option<u32>,
    compression: CompressionMethod,
    is_encrypted: bool,
    location: ZipArchiveEntryWayfinder,
}

impl Archive {
    /// Reads an archive's directory.
    pub(crate) fn open(file: File) -> Result<Self> {
        let file_len = file.metadata()?.len();
        let mut buffer = vec![0; MAX_CENTRAL_DIRECTORY_RECORD_SIZE];
        let zip = ZipArchive::from_file(file, &mut buffer)?;

        let mut members = Vec::new();
        let mut indices = HashMap::new();
        let mut total_compressed_size = 0u64;
        let mut records = zip.entries(&mut buffer);
        while let Some(record) = records.next_entry()? {
            let member = Member {
                name: String::from_utf8_lossy(record.file_path().as_ref()).into_owned(),
                size: record.uncompressed_size_hint(),
                checksum: Some(record.crc32()),
                compression: record.compression_method(),
                is_encrypted: record.flags().is_encrypted(),
                location: record.wayfinder(),
            };
            let name = &member.name;
            let compressed_size = record.compressed_size_hint();
            total_compressed_size = total_compressed_size.saturating_add(compressed_size);
            if total_compressed_size > file_len || !member.can_expand_from(compressed_size) {
                refuse!(
                    "the archive is truncated or damaged: {name:?} claims more bytes than it has"
                );
            }
            if indices.insert(name.clone(), members.len()).is_some() {
                refuse!("two members of the archive have the same name");
            }
            members.push(member);
        }

        // Some writers let the 16-bit count of members wrap, so an archive may hold more members
        // than it states. It is damaged only if it holds fewer.
        if (members.len() as u64) < zip.entries_hint() {
            refuse!("the archive is truncated or damaged: its list of members ends early");
        }
        Ok(Self { zip, members, indices })
    }

    /// The index of the member called `name`.
    pub(crate) fn find(&self, name: &str) -> Option<usize> {
        self.indices.get(name).copied()
    }

    /// Where in the file a member's bytes start, unless they are compressed or encrypted.
    pub(crate) fn uncompressed_offset(&self, index: usize) -> Result<Option<u64>> {
        let member = &self.members[index];
        let (start, _end) = self.zip.get_entry(member.location)?.compressed_data_range();
        let is_plain = member.compression == CompressionMethod::STORE && !member.is_encrypted;
        Ok(is_plain.then_some(start))
    }

    /// A stream of a member's bytes. Their checksum is not checked.
    pub(crate) fn reader(&self, index: usize) -> Result<Box<dyn Read + '_>> {
        let Member { name, size, compression, is_encrypted, location, .. } = &self.members[index];
        let raw_bytes = self.zip.get_entry(*location)?.reader();
        if *is_encrypted {
            refuse!("{name:?} is encrypted");
        }
        match *compression {
            CompressionMethod::STORE => Ok(Box::new(raw_bytes.take(*size))),
            CompressionMethod::DEFLATE => Ok(Box::new(DeflateDecoder::new(raw_bytes).take(*size))),
            _ => refuse!("{name:?} is compressed by {compression}; only deflate is supported"),
        }
    }

    /// Lets `read` take what it needs of a member, and then checks the whole member's checksum.
    pub(crate) fn read_checked<T>(
        &self,
        index: usize,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        let mut bytes = CrcReader::new(self.reader(index)?);
        let content = read(&mut bytes)?;
        io::copy(&mut bytes, &mut io::sink())?;

        let Member { name, checksum, .. } = &self.members[index];
        if checksum.is_some_and(|expected| expected != bytes.crc().sum()) {
            refuse!("the file is damaged: {name:?} fails its checksum");
        }
        Ok(content)
    }

    /// Reads a whole member into memory, and checks its checksum.
    pub(crate) fn read_to_vec(&self, index: usize) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(self.members[index].size as usize).map_err(io::Error::from)?;
        self.read_checked(index, |member| Ok(member.read_to_end(&mut bytes)?))?;
        Ok(bytes)
    }
}

impl Member {
    /// Whether `compressed_size` bytes can give as many bytes as the member claims to have.
    fn can_expand_from(&self, compressed_size: u64) -> bool {
        if self.compression == CompressionMethod::STORE {
            self.size <= compressed_size
        } else {
            self.size <= compressed_size.saturating_mul(MAX_COMPRESSION_RATIO)
        }
    }
}
