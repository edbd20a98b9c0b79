//! The output lengths and input ranges of sliding windows.

use bandwise_view::Window;

/// Checks a window's output length and input ranges by trying each output and input in turn.
fn check_by_counting(window: Window, len: usize) {
    let Window { size, stride, dilation, pad_before, pad_after, .. } = window;
    let padded_len = pad_before + len + pad_after;
    let last_tap = |output: usize| output * stride + (size - 1) * dilation;

    let count = (0..).take_while(|&output| last_tap(output) < padded_len).count();
    assert_eq!(window.output_len(len).unwrap_or(0), count, "{window:?} over {len}");

    for first in 0..count {
        let taps = first * stride..=last_tap(count - 1);
        let inputs = (0..len).filter(|input| taps.contains(&(input + pad_before)));
        assert!(window.input_range(first..count, len).eq(inputs), "{window:?} over {len}");
    }
}

#[test]
fn output_lengths_count_the_windows_that_fit() {
    for size in 1..=4 {
        for stride in 1..=3 {
            for dilation in 1..=2 {
                let unpadded = Window::new(size).stride(stride).dilation(dilation);
                for pad_before in 0..=2 {
                    for len in 1..=9 {
                        check_by_counting(unpadded.padding(pad_before, 1), len);
                    }
                }
            }
        }
    }
}

#[test]
fn ceil_mode_drops_a_window_that_starts_in_the_padding() {
    let window = Window::new(2).stride(2).ceil_mode(true);
    assert_eq!(window.output_len(5), Ok(3));
    assert_eq!(window.padding(1, 1).output_len(5), Ok(3));
    assert_eq!(window.output_len(1), Ok(1));
}

#[test]
fn senseless_windows_are_refused() {
    let window = Window::new(3);
    let senseless = [
        Window::new(0),
        Window::new(usize::MAX),
        window.stride(0),
        window.dilation(0),
        window.dilation(usize::MAX),
        window.padding(usize::MAX, 1),
        window.stride(usize::MAX).ceil_mode(true),
    ];
    for window in senseless {
        assert!(window.output_len(10).is_err(), "{window:?}");
    }
}
