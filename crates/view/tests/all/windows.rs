use bandwise_view::Window;

#[test]
fn output_lengths_count_the_windows_that_fit() {
    for case in 0..4 * 3 * 2 * 3 * 9 {
        let (size, stride, dilation) = (1 + case % 4, 1 + case / 4 % 3, 1 + case / 12 % 2);
        let (before, len) = (case / 24 % 3, 1 + case / 72);
        let window = Window::new(size).stride(stride).dilation(dilation).padding(before, 1);
        let last_tap = |output: usize| output * stride + (size - 1) * dilation;
        let count = (0..).take_while(|&output| last_tap(output) < before + len + 1).count();
        assert_eq!(window.output_len(len).unwrap_or(0), count, "{window:?} over {len}");
        for first in 0..count {
            let read = first * stride..=last_tap(count - 1);
            let inputs = (0..len).filter(|input| read.contains(&(input + before)));
            assert!(window.input_range(first..count, len).eq(inputs), "{window:?} over {len}");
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
