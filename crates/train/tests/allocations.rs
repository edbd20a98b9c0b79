//! A warm step takes no memory for tensors. This is alone in its program, to count undisturbed.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use bandwise_graph::{Graph, Port, op};
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;
use bandwise_train::{AdamW, Dataset, Loss, TrainOptions, Trainer};

static ALLOCATED_BYTES: AtomicUsize = AtomicUsize::new(0);

struct CountingAllocator;

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// The bound on what a warm step allocates, in bytes.
const MAX_BYTES: usize = 16 << 10;

/// Each tensor of this test is larger than [`MAX_BYTES`], and too small to be mapped.
fn random(shape: [usize; 4]) -> Tensor {
    Tensor::randn(&shape, 0).unwrap() * 0.1
}

fn two_convolutions() -> Result<Graph, bandwise_graph::Error> {
    let mut net = Graph::from_weights([
        ("first.weight", random([24, 24, 3, 3])),
        ("second.weight", random([24, 24, 3, 3])),
    ])?;
    let x = net.input(Port::new("x", ElementType::F32))?;
    let x = net.conv("first", x, op::Conv::new().padding(1))?;
    let x = net.relu(x)?;
    let y = net.conv("second", x, op::Conv::new().strides([2, 2]))?;
    net.output("y", y)?;
    Ok(net)
}

#[test]
fn a_warm_step_allocates_only_a_few_lists() {
    let tensors = [("x", random([16, 24, 17, 17])), ("target", random([16, 24, 8, 8]))];
    let data = Dataset::new(tensors).unwrap();
    let options = TrainOptions::new(Loss::MeanSquared, AdamW::new()).batch_size(4);
    let mut trainer = Trainer::new(two_convolutions().unwrap(), options).unwrap();

    let mut bytes_per_step = [0; 3];
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    pool.install(|| {
        for bytes in &mut bytes_per_step {
            ALLOCATED_BYTES.store(0, Ordering::Relaxed);
            trainer.advance(&data).unwrap();
            *bytes = ALLOCATED_BYTES.load(Ordering::Relaxed);
        }
    });
    assert!(bytes_per_step[2] < MAX_BYTES, "{bytes_per_step:?}");
}
