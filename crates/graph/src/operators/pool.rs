//! Max and average pools.

use bandwise_view::Window;

use crate::compile::Site;
use crate::error::Fault;
use crate::net::Id;
use crate::op;
use crate::operators::Lowered;
use crate::operators::number::with_number;
use crate::operators::window::{Image, windows};
use crate::step::{Call, Order, Step};

pub(super) fn pool(site: &mut Site, options: &op::Pool, average: bool) -> Lowered {
    let windows = windows(&options.size, &options.strides, &options.dilations)?;
    let image = Image::of(site, options.size.len())?;
    let (windows, [rows, columns]) =
        image.slide(windows.map(|window| window.ceil_mode(options.ceil_mode)), &options.padding)?;
    let step = Pool { windows, average, count_padding: options.count_padding };
    let result = site.emit(step, &[image.value], &[image.batch, image.channels, rows, columns])?;
    image.finish(site, result)
}

/// The mean of `size` rows around each row of a 4-D value, with zeros outside it.
pub(super) fn mean_of_rows(site: &mut Site, value: Id, size: usize) -> Result<Id, Fault> {
    let [rows, columns] = windows(&[size, 1], &[], &[])?;
    let step = Pool {
        windows: [rows.padding((size - 1) / 2, size / 2), columns],
        average: true,
        count_padding: true,
    };
    site.emit(step, &[value], &site.shape_of(value))
}

#[derive(Debug)]
pub(crate) struct Pool {
    pub(crate) windows: [Window; 2],
    pub(crate) average: bool,
    pub(crate) count_padding: bool,
}

impl Pool {
    pub(crate) fn kernel(&self) -> bandwise_tensor::Pool {
        let [rows, columns] = self.windows;
        match self.average {
            true => bandwise_tensor::Pool::average(rows, columns).count_padding(self.count_padding),
            false => bandwise_tensor::Pool::max(rows, columns),
        }
    }
}

impl Step for Pool {
    fn kind(&self) -> &'static str {
        if self.average { "AveragePool" } else { "MaxPool" }
    }

    fn order(&self, _: usize) -> Order {
        Order::Like(0)
    }

    fn run(&self, mut call: Call) -> Lowered {
        let (executor, pool) = (call.executor, self.kernel());
        with_number!(call.inputs[0].element_type(), T => {
            executor.pool(call.input::<T>(0)?, &pool, call.output()?)
        })?;
        Ok(())
    }
}
