//! Rectangles and text as SVG.

use crate::table::printable;

/// The left, top, width and height.
pub(super) type Frame = [f64; 4];

#[derive(Default)]
pub(super) struct Svg(String);

impl Svg {
    pub(super) fn rectangle(&mut self, [x, y, width, height]: Frame, colour: &str) {
        self.0 += &format!(
            "<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='{colour}'/>\n"
        );
    }

    /// `style` holds attributes. The text stays text, whatever it holds.
    pub(super) fn text(&mut self, [x, y]: [f64; 2], style: &str, text: &str) {
        let text = printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        // XML has no way to write these two.
        let text = text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        self.0 += &format!("<text x='{x:.1}' y='{y:.1}' {style}>{text}</text>\n");
    }

    pub(super) fn finish(self, width: f64, height: f64) -> String {
        format!(
            "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
             viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='12' fill='#1f2937'>\n\
             <rect width='100%' height='100%' fill='white'/>\n{}</svg>\n",
            self.0
        )
    }
}

#[cfg(test)]
mod tests {
    use super::Svg;

    #[test]
    fn names_stay_text() {
        let mut svg = Svg::default();
        svg.text([0.0; 2], "", "</text><script>a && b\0\u{ffff}");
        let wanted = ">&lt;/text&gt;&lt;script&gt;a &amp;&amp; b\\u{0}\u{fffd}</text>";
        assert!(svg.finish(1.0, 1.0).contains(wanted));
    }
}
