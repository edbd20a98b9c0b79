//! A warm step takes no memory for tensors. This is alone in its program, to count undisturbed.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use bandwise_graph::{Graph, Port, op};
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;
use bandwise_train::{AdamW, Dataset, Loss, TrainOptions, Trainer};

static BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: each call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BYTES.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_warm_step_allocates_only_a_few_lists() {
    // Each of these tensors is larger than the bound, and too small to be mapped.
    let tensor = |shape: [usize; 4]| Tensor::randn(&shape, 0).unwrap() * 0.1;
    let mut net = Graph::from_weights(
        ["first.weight", "second.weight"].map(|name| (name, tensor([24, 24, 3, 3]))),
    )
    .unwrap();
    let x = net.input(Port::new("x", ElementType::F32)).unwrap();
    let x = net.conv("first", x, op::Conv::new().padding(1)).and_then(|x| net.relu(x)).unwrap();
    net.conv("second", x, op::Conv::new().strides([2, 2]))
        .and_then(|y| net.output("y", y))
        .unwrap();
    let data = Dataset::new([("x", tensor([16, 24, 17, 17])), ("target", tensor([16, 24, 8, 8]))])
        .unwrap();
    let mut trainer =
        Trainer::new(net, TrainOptions::new(Loss::MeanSquared, AdamW::new()).batch_size(4))
            .unwrap();
    let counts = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap().install(|| {
        [(); 3].map(|()| {
            BYTES.store(0, Ordering::Relaxed);
            trainer.advance(&data).unwrap();
            BYTES.load(Ordering::Relaxed)
        })
    });
    assert!(counts[2] < 16 << 10, "{counts:?}");
}
