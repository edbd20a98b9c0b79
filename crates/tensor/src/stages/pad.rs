//! Padding and cropping.

use std::ops::Range;

use bandwise_band::{Call, Error, Load, Stage};
use bandwise_storage::{Element, ElementType};
use bandwise_view::{DynView, Layout, Shape};

use super::held::Held;

const NAME: &str = "pad";

/// Pads or crops one input.
#[derive(Clone, Debug)]
pub struct Pad<'a> {
    /// The amounts and the mode.
    pub pad: Held<'a, bandwise_band::Pad>,
    /// What constant padding holds. It has the input's type, whatever the mode.
    pub value: PadValue,
}

/// The value of constant padding: one element of any type.
#[derive(Clone, Copy, Debug)]
pub struct PadValue {
    element_type: ElementType,
    /// The element lies in the first bytes of this word, which is large and aligned enough for any
    /// element type.
    storage: u64,
}

impl PadValue {
    /// Takes an element whose type is known.
    pub fn new<T: Element>(value: T) -> Self {
        Self::from_bytes(T::TYPE, bytemuck::bytes_of(&value))
    }

    /// Takes the only element of a view.
    ///
    /// # Errors
    /// If the view has more elements, or none.
    pub fn from_view(view: DynView<'_>) -> Result<Self, Error> {
        match view.bytes() {
            Some(bytes) if view.layout().len() == 1 => {
                Ok(Self::from_bytes(view.element_type(), bytes))
            }
            _ => {
                let shape = view.shape();
                let reason = format_args!("its value has shape {shape:?}, but must be one element");
                Err(Error::invalid(NAME, reason))
            }
        }
    }

    fn from_bytes(element_type: ElementType, bytes: &[u8]) -> Self {
        let mut storage = 0;
        bytemuck::bytes_of_mut(&mut storage)[..bytes.len()].copy_from_slice(bytes);
        Self { element_type, storage }
    }

    /// The type of the element.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// The bytes of the element, in the machine's byte order.
    pub fn as_bytes(&self) -> &[u8] {
        &bytemuck::bytes_of(&self.storage)[..self.element_type.size()]
    }

    /// The element as a view of rank 0.
    #[expect(clippy::missing_panics_doc, reason = "every constructor stores a valid element")]
    pub fn view(&self) -> DynView<'_> {
        let layout = Layout::row_major(&[]).expect("a scalar has a layout");
        DynView::from_bytes(self.element_type, self.as_bytes(), layout)
            .expect("the bytes are one aligned element")
    }
}

impl Stage for Pad<'_> {
    fn name(&self) -> &'static str {
        NAME
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        self.pad.input_range(axis, outputs)
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(1.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let region = call.region();
        let input_origin: Shape = (0..region.len()).map(|axis| call.input_start(0, axis)).collect();
        let output_origin: Shape = region.iter().map(|range| range.start).collect();
        let input = call.any_input(0)?;
        let output = call.any_output()?;
        let value = self.value.view();
        self.pad.compute_any(call.isa(), input, &input_origin, output, &output_origin, value)
    }
}
