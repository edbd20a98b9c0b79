//! Checks of the files that a training writes, which refuse now what would fail after hours.

use std::path::Path;

use bandwise::io::Format;

use crate::Result;
use crate::error::in_file;

pub(super) fn check(output: &Path, checkpoint: Option<&Path>) -> Result<()> {
    if !is_onnx(output) && !holds_many_tensors(output) {
        return Err(in_file(output, "the output must be an .onnx, .safetensors or .npz file"));
    }
    check_folder(output)?;

    let Some(checkpoint) = checkpoint else { return Ok(()) };
    if !holds_many_tensors(checkpoint) {
        return Err(in_file(checkpoint, "a checkpoint must be a .safetensors or .npz file"));
    }
    check_folder(checkpoint)?;
    if checkpoint == output {
        return Err("--output and --checkpoint must be different files".into());
    }
    Ok(())
}

pub(super) fn is_onnx(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx"))
}

fn holds_many_tensors(path: &Path) -> bool {
    matches!(Format::for_writing(path), Ok(Format::Npz | Format::Safetensors))
}

fn check_folder(path: &Path) -> Result<()> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    if path.is_dir() || folder.is_some_and(|folder| !folder.is_dir()) {
        return Err(in_file(path, "it is a folder, or its folder does not exist"));
    }
    Ok(())
}
