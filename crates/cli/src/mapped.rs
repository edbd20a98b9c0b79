//! `bandwise run --map`: from mapped files into a mapped file.
#![allow(unsafe_code)]

use std::path::Path;

use bandwise::graph::Model;
use bandwise::io::{MappedNpy, MappedNpyMut};

use crate::inputs::InputFile;
use crate::{Result, progress};

/// Runs a model that has one output.
pub(crate) fn run(model: &Model, files: &[InputFile], output: &Path) -> Result<()> {
    let mut inputs = Vec::new();
    for file in files {
        // SAFETY: with `--map` the user promises that no program changes the file. Our own output
        // replaces a file by renaming, even if it has the same path.
        let mapped = unsafe { MappedNpy::open(&file.path) }?;
        inputs.push((file.array_name(model.inputs()), mapped));
    }
    let views: Vec<_> = inputs.iter().map(|(name, file)| (name, file.view())).collect();

    let port = &model.outputs()[0];
    let summary = model.compile(views.iter().map(|(name, view)| (name, view.shape())))?;
    let Some(shape) = summary.output_shape(port.name()) else {
        return Err(format!("--map cannot be used: the size of {port} depends on the data").into());
    };
    let mut file = MappedNpyMut::create(output, port.element_type(), shape)?;
    model.run_into_with(views, [(port.name(), file.view_mut())], &progress::on_terminal()?)?;
    Ok(file.finish()?)
}
