//! Rectangles and text as SVG.

use crate::table::printable;

#[derive(Clone, Copy)]
pub(super) struct Rectangle {
    pub(super) x: f64,
    pub(super) y: f64,
    pub(super) width: f64,
    pub(super) height: f64,
}

/// The elements of a picture so far.
#[derive(Default)]
pub(super) struct Svg(String);

impl Svg {
    pub(super) fn rectangle(&mut self, rectangle: Rectangle, colour: &str) {
        let Rectangle { x, y, width, height } = rectangle;
        self.0 += &format!(
            "<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='{colour}'/>\n"
        );
    }

    /// Adds a line of text, with the attributes in `style`. The text stays text, whatever it holds.
    pub(super) fn text(&mut self, x: f64, y: f64, style: &str, text: &str) {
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
        svg.text(0.0, 0.0, "", "</text><script>a && b\0\u{ffff}");
        let wanted = ">&lt;/text&gt;&lt;script&gt;a &amp;&amp; b\\u{0}\u{fffd}</text>";
        assert!(svg.finish(1.0, 1.0).contains(wanted));
    }
}
