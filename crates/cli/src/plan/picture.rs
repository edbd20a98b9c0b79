//! A plan as a picture: each chain's tiles, and each step's rows and time.

use bandwise::graph::{ChainInfo, StageInfo, StepInfo};

use super::Section;
use super::svg::{Frame, Svg};
use crate::statistics::milliseconds;

const WIDTH: f64 = 1120.0;
const MARGIN: f64 = 20.0;
const LINE: f64 = 18.0;
/// The side of the map of a chain's tiles.
const MAP: f64 = 72.0;
/// A map with more tiles along a side would show no more.
const MAX_TILES: usize = 24;

// The left edges of the columns, and the widths of the two that hold bars.
const NAME: f64 = 116.0;
const KIND: f64 = 330.0;
const SHAPE: f64 = 430.0;
const ROWS: [f64; 2] = [580.0, 220.0];
const TIME: [f64; 2] = [970.0, 76.0];

const PANEL: &str = "#f3f4f6";
const IMAGE: &str = "#d9dde3";
const TILE: &str = "#bfdbfe";
const HALO: &str = "#f59e0b";
const RING: &str = "#60a5fa";
const BAND: &str = "#1e3a8a";
const COST: &str = "#6b7280";
const GROUP_COLOURS: [&str; 4] = ["#99d8c9", "#c9b8e8", "#f5c2cf", "#e3dc9a"];

const BOLD: &str = "font-weight='bold'";
const FAINT: &str = "fill='#6b7280'";

struct Picture {
    svg: Svg,
    /// The top of what is drawn next.
    top: f64,
    /// The milliseconds of the slowest step.
    slowest: f64,
}

pub(super) fn draw(title: &str, facts: &[(&str, String)], sections: &[Section]) -> String {
    let steps = sections.iter().flat_map(|section| section.steps);
    let slowest = steps.map(|step| milliseconds(step.predicted_time())).fold(1e-9, f64::max);
    let mut picture = Picture { svg: Svg::default(), top: MARGIN, slowest };
    picture.write(MARGIN, "font-weight='bold' font-size='16'", &ending(title, 100));
    picture.top += 1.5 * LINE;
    for (name, value) in facts {
        picture.write(MARGIN, FAINT, name);
        picture.write(NAME, "", &ending(value, 60));
        picture.top += LINE;
    }
    picture.legend();
    picture.top += 0.5 * LINE;
    for (left, title) in [
        (MARGIN, "Tiles, by thread group"),
        (NAME, "Step"),
        (SHAPE, "Result"),
        (ROWS[0], "Its rows, first to last, while one tile is under way"),
        (TIME[0], "Predicted ms"),
    ] {
        picture.write(left, FAINT, title);
    }
    picture.top += LINE + 4.0;
    sections.iter().for_each(|section| picture.section(section));
    picture.svg.finish(WIDTH, (picture.top + MARGIN).ceil())
}

impl Picture {
    fn write(&mut self, left: f64, style: &str, text: &str) {
        self.svg.text([left, self.top + 13.0], style, text);
    }

    fn bar(&mut self, left: f64, width: f64, colour: &str) {
        self.svg.rectangle([left, self.top + 3.0, width, LINE - 6.0], colour);
    }

    /// Beside the last five facts.
    fn legend(&mut self) {
        let entries = [
            (BAND, "The band that is being computed"),
            (RING, "The rows that are kept: a rolling buffer, or all of them"),
            (TILE, "The tile's own rows"),
            (HALO, "Its halo, which a neighbouring tile computes too"),
            (IMAGE, "The rest of the image"),
        ];
        self.top -= LINE * entries.len() as f64;
        for (colour, meaning) in entries {
            self.bar(ROWS[0], 20.0, colour);
            self.write(ROWS[0] + 28.0, "", meaning);
            self.top += LINE;
        }
    }

    fn section(&mut self, section: &Section) {
        let height = (section.steps.len() + 1) as f64 * LINE + 8.0;
        self.svg.rectangle([MARGIN - 6.0, self.top, WIDTH - 2.0 * MARGIN + 12.0, height], PANEL);
        self.top += 4.0;
        let chain = section.chain.map(|(_, chain)| chain);
        if let Some(chain) = chain {
            let side = MAP.min(height - 8.0);
            self.map(chain, [MARGIN, self.top, side, side]);
        }
        self.write(NAME, BOLD, &section.heading());
        self.top += LINE;
        for (step, stage) in section.rows() {
            self.write(NAME, "", &ending(step.name(), 30));
            self.write(KIND, FAINT, step.kind());
            self.write(SHAPE, "", &ending(&format!("{:?}", step.shape()), 22));
            if let Some((chain, stage)) = chain.zip(stage) {
                self.rows(step, stage, chain.tiles[0]);
            }
            let time = milliseconds(step.predicted_time());
            let width = TIME[1] * time / self.slowest;
            self.bar(TIME[0], width, COST);
            self.write(TIME[0] + width + 4.0, "", &format!("{time:.2}"));
            self.top += LINE;
        }
        self.top += 10.0;
    }

    fn map(&mut self, chain: &ChainInfo, [left, top, width, height]: Frame) {
        let [down, across] = chain.tiles.map(|count| count.clamp(1, MAX_TILES));
        let (width, height) = (width / across as f64, height / down as f64);
        for tile in 0..down * across {
            let (row, column) = (tile / across, tile % across);
            let group =
                (row * chain.tiles[1] + column) * chain.crews / (chain.tiles[0] * chain.tiles[1]);
            let corner = [left + column as f64 * width, top + row as f64 * height];
            let frame = [corner[0], corner[1], width - 1.0, height - 1.0];
            self.svg.rectangle(frame, GROUP_COLOURS[group % GROUP_COLOURS.len()]);
        }
    }

    /// The middle tile, halfway down.
    fn rows(&mut self, step: &StepInfo, stage: &StageInfo, tiles: usize) {
        let all = step.shape().get(2).map_or(1.0, |&rows| rows.max(1) as f64);
        let share = all / tiles as f64;
        let (first, halo) = ((tiles / 2) as f64 * share, stage.halo[0] as f64);
        let end = first + share.midpoint(stage.band_rows as f64);
        let kept = if stage.ring_rows == 0 { end - first } else { stage.ring_rows as f64 };
        for (colour, from, to) in [
            (IMAGE, 0.0, all),
            (HALO, first - halo, first + share + halo),
            (TILE, first, first + share),
            (RING, end - kept, end),
            (BAND, end - stage.band_rows as f64, end),
        ] {
            let [from, to] = [from, to].map(|row: f64| ROWS[1] * row.clamp(0.0, all) / all);
            self.bar(ROWS[0] + from, (to - from).max(1.0), colour);
        }
        let kept = if stage.ring_rows == 0 { "all".into() } else { stage.ring_rows.to_string() };
        let [rows, columns] = stage.halo;
        let figures = format!("{} of {kept}, halo {rows}×{columns}", stage.band_rows);
        self.write(ROWS[0] + ROWS[1] + 8.0, FAINT, &figures);
    }
}

/// The last characters of a name, which are the ones that tell it from its neighbours.
fn ending(text: &str, most: usize) -> String {
    match text.chars().count().saturating_sub(most) {
        0 => text.to_owned(),
        excess => ['…'].into_iter().chain(text.chars().skip(excess + 1)).collect(),
    }
}
