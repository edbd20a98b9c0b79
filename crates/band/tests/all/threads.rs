//! Threads of a caller's own.

use std::panic::catch_unwind;

use bandwise_band::{Threads, Workers};

fn count() -> usize {
    Workers::current().count
}

#[test]
fn a_choice_of_threads_ends_with_its_call() {
    let before = count();
    let outer = Threads::new(before + 1).unwrap();
    let inner = Threads::new(before + 2).unwrap();
    let counts = outer.run(|| [count(), inner.run(count).unwrap(), count()]).unwrap();
    assert_eq!(counts, [before + 1, before + 2, before + 1]);
    assert_eq!(outer.install(rayon::current_num_threads).unwrap(), before + 1);

    assert!(catch_unwind(|| Threads::new(before + 1).unwrap().run(|| panic!("stop"))).is_err());
    assert_eq!(count(), before);
}

#[test]
fn the_number_of_threads_is_checked() {
    for count in [0, Threads::MAX + 1] {
        assert!(Threads::new(count).unwrap_err().to_string().contains("1 to 1024 threads"));
    }
}
