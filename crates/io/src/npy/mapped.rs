//! `.npy` files as views, for arrays that are larger than memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use bandwise_storage::ElementType;
use bandwise_tensor::{AnyView, AnyViewMut};
use bandwise_view::{DynView, DynViewMut, Layout};
use memmap2::{Mmap, MmapMut, MmapOptions};

use super::describe;
use super::header::Header;
use crate::atomic::Draft;
use crate::elements::ByteOrder;
use crate::entry::Entry;
use crate::error::{Error, Result, refuse};
use crate::paths::{file_stem, open_regular};

/// An `.npy` file whose elements the operating system reads as they are used, and can drop again.
#[derive(Debug)]
pub struct MappedNpy {
    map: Mmap,
    element_type: ElementType,
    layout: Layout,
}

impl MappedNpy {
    /// Maps a file for reading.
    ///
    /// # Safety
    /// No program may change or shorten the file while the result lives. Replacing it by a rename,
    /// as the writers of this crate do, is harmless.
    ///
    /// # Errors
    /// If the file cannot be opened or is not a whole `.npy` array, or if its elements are
    /// misaligned or in another machine's byte order. [`read_one`](crate::read_one) can read such
    /// elements.
    pub unsafe fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        // SAFETY: the caller promises that no program changes or shortens the file.
        unsafe { Self::map(path) }.map_err(|fault| fault.in_file(path))
    }

    /// # Safety
    /// No program may change or shorten the file while the result lives.
    unsafe fn map(path: &Path) -> Result<Self> {
        let mut file = open_regular(path)?;
        let (header, entry) = describe(&mut file, &file_stem(path))?;
        let element_type = header.element_type;
        if header.byte_order != ByteOrder::NATIVE && element_type.size() > 1 {
            refuse!("it cannot be mapped, since its byte order is not this machine's");
        }

        // SAFETY: the caller promises that the file stays as it is, and `describe` has checked
        // that the file holds all the elements.
        let map = unsafe { map_options(header.data_start, &entry).map(&file)? };
        let mapped = Self { map, element_type, layout: header.layout()? };
        if mapped.try_view().is_none() {
            refuse!("it cannot be mapped, since its bytes are not aligned, valid {element_type}s");
        }
        Ok(mapped)
    }

    /// A view of the array.
    #[expect(clippy::missing_panics_doc, reason = "opening made the same view")]
    pub fn view(&self) -> AnyView<'_> {
        self.try_view().expect("the bytes were checked on opening")
    }

    /// A view of the array, unless its bytes are misaligned or are not valid elements.
    fn try_view(&self) -> Option<AnyView<'_>> {
        DynView::from_bytes(self.element_type, &self.map, self.layout.clone()).map(AnyView::from)
    }
}

/// A new `.npy` file that is filled through a view. It stays hidden until
/// [`finish`](Self::finish), and is deleted if it is dropped before.
///
/// ```
/// use bandwise_io::MappedNpyMut;
/// use bandwise_storage::ElementType;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("image.npy");
/// let mut image = MappedNpyMut::create(&path, ElementType::F32, &[3, 480, 640])?;
/// image.view_mut().typed::<f32>()?.fill(0.5);
/// image.finish()?;
/// assert_eq!(bandwise_io::read_one(&path)?.shape(), [3, 480, 640]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct MappedNpyMut {
    // The mapping is dropped before the draft, since Windows cannot delete a mapped file.
    map: MmapMut,
    draft: Draft,
    path: PathBuf,
    element_type: ElementType,
    layout: Layout,
}

impl MappedNpyMut {
    /// Creates a row-major array of zeros.
    ///
    /// # Errors
    /// If the file cannot be created or the disk is too full for it, or the type is `bf16`, which
    /// NumPy lacks.
    pub fn create(
        path: impl AsRef<Path>,
        element_type: ElementType,
        shape: &[usize],
    ) -> Result<Self, Error> {
        let path = path.as_ref();
        Self::map(path, element_type, shape).map_err(|fault| fault.in_file(path))
    }

    fn map(path: &Path, element_type: ElementType, shape: &[usize]) -> Result<Self> {
        let entry = Entry::new(file_stem(path), element_type, shape.to_vec())?;
        let header = Header::encode(element_type, shape)?;
        let draft = Draft::new(path)?;
        write_header_and_zeros(draft.file(), &header, entry.byte_len())?;

        // SAFETY: the file is long enough. It was just created under a new hidden name, and
        // this value holds its only handle until the mapping is gone.
        let map = unsafe { map_options(header.len(), &entry).map_mut(draft.file())? };
        let layout = Layout::row_major(shape)?;
        Ok(Self { map, draft, path: path.to_owned(), element_type, layout })
    }

    /// A view of the array, for writing.
    #[expect(clippy::missing_panics_doc, reason = "the header is padded and the length is exact")]
    pub fn view_mut(&mut self) -> AnyViewMut<'_> {
        let view = DynViewMut::from_bytes(self.element_type, &mut self.map, self.layout.clone());
        view.expect("the mapping is aligned and holds the array").into()
    }

    /// Writes the array out, and puts the file in place.
    ///
    /// # Errors
    /// If the file cannot be written or renamed.
    pub fn finish(self) -> Result<(), Error> {
        let Self { map, draft, path, .. } = self;
        let flushed = map.flush();
        drop(map);
        flushed.and_then(|()| draft.publish()).map_err(|cause| Error::Io { path, cause })
    }
}

/// The options that map just the elements of an array, which begin at byte `start` of the file.
fn map_options(start: usize, entry: &Entry) -> MmapOptions {
    let mut options = MmapOptions::new();
    options.offset(start as u64).len(entry.byte_len());
    options
}

/// Writes the header and then `count` zero bytes. A sparse file would be quicker, but a full disk
/// would then raise a signal when the mapping is written, rather than give an error here.
fn write_header_and_zeros(file: &File, header: &[u8], count: usize) -> io::Result<()> {
    const BUFFER_BYTES: usize = 1 << 20;

    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file);
    writer.write_all(header)?;
    io::copy(&mut io::repeat(0).take(count as u64), &mut writer)?;
    writer.flush()
}
