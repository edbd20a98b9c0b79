//! Buffers, sharing and scratch, through the public interface.

use bandwise_storage::{
    ALIGNMENT, Buffer, Element, ElementType, ScratchPool, Shared, with_element_type,
};

#[test]
fn buffers_of_every_size_class_are_aligned_zeroed_and_writable() {
    for len in [0, 1, 15, 1000, 65_535, 65_536, 524_287, 524_288, 1_300_001] {
        let mut buffer = Buffer::<u32>::zeroed(len).unwrap();
        assert_eq!(buffer.len(), len);
        assert_eq!(buffer.as_ptr().addr() % ALIGNMENT, 0);
        assert!(buffer.iter().all(|&value| value == 0));

        for (value, index) in buffer.iter_mut().zip(0..) {
            *value = index;
        }
        assert!(buffer.clone().iter().copied().eq(0..len as u32));
    }
}

#[test]
fn an_impossible_allocation_is_an_error() {
    for len in [usize::MAX, usize::MAX / 4, usize::MAX / 8, usize::MAX / 64] {
        let message = Buffer::<f32>::zeroed(len).unwrap_err().to_string();
        assert_eq!(message, format!("cannot allocate {len} elements of f32: not enough memory"));
        assert!(Buffer::<f32>::for_overwrite(len).is_err());
        assert!(ScratchPool::new().take::<f32>(len).is_err());
    }
}

#[test]
fn a_vector_goes_in_and_out_without_a_copy() {
    let elements = vec![1.0, 2.0, 3.0];
    let address = elements.as_ptr();
    let elements = Buffer::from(elements).into_vec();
    assert_eq!(elements.as_ptr(), address);
    assert_eq!(elements, [1.0, 2.0, 3.0]);
}

#[test]
fn spare_memory_is_reused_but_never_as_zeros() {
    let mut first = Buffer::<u8>::for_overwrite(77_000).unwrap();
    first.fill(9);
    drop(first);
    assert!(Buffer::<u8>::zeroed(77_000).unwrap().iter().all(|&byte| byte == 0));
    assert!(Buffer::<u8>::for_overwrite(77_000).unwrap().iter().all(|&byte| byte == 9));
}

#[test]
#[cfg(not(any(miri, bandwise_exact_buffers)))]
fn spare_memory_serves_results_that_have_grown_a_little() {
    let allocate =
        |len| -> Vec<Buffer<u8>> { (0..60).map(|_| Buffer::for_overwrite(len).unwrap()).collect() };
    for mut buffer in allocate(20_000) {
        buffer.fill(7);
    }
    assert!(allocate(21_000).iter().all(|buffer| buffer[0] == 7));
}

#[test]
fn bools_never_see_other_bytes() {
    let pool = ScratchPool::new();
    pool.take::<u8>(100).unwrap().fill(0xAB);
    let flags = pool.take::<bool>(100).unwrap();
    assert_eq!(Buffer::from_slice(&flags).unwrap().as_bytes(), [0; 100]);
    assert!(Buffer::<bool>::zeroed(4).unwrap().as_bytes_mut().is_none());
}

#[test]
fn writing_to_a_shared_buffer_leaves_the_other_owner_alone() {
    let original = Shared::from(Buffer::from_slice(&[1, 2, 3]).unwrap());
    let mut copy = original.clone();
    assert_eq!(copy.as_ptr(), original.as_ptr());
    copy.make_mut().unwrap()[0] = 7;
    assert_eq!(original[..], [1, 2, 3]);
    assert_eq!(copy[..], [7, 2, 3]);

    // The copy now has one owner, so a second write copies nothing.
    let address = copy.as_ptr();
    assert_eq!(copy.make_mut().unwrap().as_ptr(), address);
}

#[test]
#[cfg_attr(any(miri, bandwise_exact_buffers), ignore = "a larger buffer would hide overruns")]
fn scratch_is_reused_and_does_not_pile_up() {
    let pool = ScratchPool::new();
    let address = pool.take::<f32>(1000).unwrap().as_ptr().addr();
    let reused = pool.take::<u8>(500).unwrap();
    let other = pool.take::<u8>(500).unwrap();
    assert_eq!(reused.as_ptr().addr(), address);
    assert_ne!(other.as_ptr().addr(), address);
    drop(reused);
    drop(other);

    // Each request outgrows the one before it, so only the last block stays.
    pool.clear();
    for len in 1..50 {
        pool.take::<u8>(len * 100).unwrap();
    }
    assert_eq!(pool.idle_bytes(), 4900);
}

#[test]
fn each_element_type_matches_its_rust_type() {
    for &element_type in ElementType::ALL {
        assert_eq!(with_element_type!(element_type, T => T::TYPE), element_type);
        assert_eq!(with_element_type!(element_type, T => size_of::<T>()), element_type.size());
    }
}
