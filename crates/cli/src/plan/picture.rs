//! A plan as a picture: each chain's tiles, and each step's rows and time.

use bandwise::graph::{ChainInfo, StageInfo, StepInfo};

use super::section::{Fact, Section, kept_rows_text, rolling_rows};
use super::svg::{Rectangle, Svg};
use crate::measure::milliseconds;

const WIDTH: f64 = 1120.0;
const MARGIN: f64 = 20.0;
const LINE_HEIGHT: f64 = 18.0;
/// The side of the map of a chain's tiles.
const MAP_SIDE: f64 = 72.0;
/// The most tiles that the map draws along a side. More would be too small to see.
const MAX_TILES: usize = 24;

// The left edges of the columns, and the widths of the two that hold bars.
const NAME_LEFT: f64 = 116.0;
const KIND_LEFT: f64 = 330.0;
const SHAPE_LEFT: f64 = 430.0;
const ROWS_LEFT: f64 = 580.0;
const ROWS_WIDTH: f64 = 220.0;
const TIME_LEFT: f64 = 970.0;
const TIME_WIDTH: f64 = 76.0;

// The most characters that each kind of text may have, so that it fits its column.
const TITLE_CHARS: usize = 100;
const FACT_CHARS: usize = 60;
const NAME_CHARS: usize = 30;
const SHAPE_CHARS: usize = 22;

/// The distance from the top of a line to the baseline of its text.
const BASELINE: f64 = 13.0;
/// The gap above and below a bar within its line.
const BAR_INSET: f64 = 3.0;
/// The least time that the bars are scaled to, which avoids a division by zero.
const LEAST_SCALE_MS: f64 = 1e-9;
/// The axis of a step's result that holds its rows.
const ROW_AXIS: usize = 2;

// The colours.
const PANEL: &str = "#f3f4f6";
const IMAGE: &str = "#d9dde3";
const TILE: &str = "#bfdbfe";
const HALO: &str = "#f59e0b";
const RING: &str = "#60a5fa";
const BAND: &str = "#1e3a8a";
const COST: &str = "#6b7280";
const GROUP_COLOURS: [&str; 4] = ["#99d8c9", "#c9b8e8", "#f5c2cf", "#e3dc9a"];

// The styles of text.
const PLAIN: &str = "";
const TITLE: &str = "font-weight='bold' font-size='16'";
const BOLD: &str = "font-weight='bold'";
const FAINT: &str = "fill='#6b7280'";

/// A picture that is drawn line by line, from the top down.
struct Picture {
    svg: Svg,
    /// The top of what is drawn next.
    top: f64,
    /// The time of the slowest step, whose bar fills its column.
    slowest_ms: f64,
}

pub(super) fn draw(title: &str, facts: &[Fact], sections: &[Section]) -> String {
    let steps = sections.iter().flat_map(|section| section.steps);
    let slowest_ms =
        steps.map(|step| milliseconds(step.predicted_time())).fold(LEAST_SCALE_MS, f64::max);
    let mut picture = Picture { svg: Svg::default(), top: MARGIN, slowest_ms };

    picture.write(MARGIN, TITLE, &shortened(title, TITLE_CHARS));
    picture.top += 1.5 * LINE_HEIGHT;
    for fact in facts {
        picture.write(MARGIN, FAINT, fact.name);
        picture.write(NAME_LEFT, PLAIN, &shortened(&fact.value, FACT_CHARS));
        picture.top += LINE_HEIGHT;
    }
    picture.draw_legend();
    picture.draw_column_titles();
    for section in sections {
        picture.draw_section(section);
    }
    picture.svg.finish(WIDTH, (picture.top + MARGIN).ceil())
}

impl Picture {
    /// Writes on the current line.
    fn write(&mut self, left: f64, style: &str, text: &str) {
        self.svg.text(left, self.top + BASELINE, style, text);
    }

    /// Draws a bar on the current line.
    fn draw_bar(&mut self, left: f64, width: f64, colour: &str) {
        let bar = Rectangle {
            x: left,
            y: self.top + BAR_INSET,
            width,
            height: LINE_HEIGHT - 2.0 * BAR_INSET,
        };
        self.svg.rectangle(bar, colour);
    }

    /// Draws the legend beside the last five lines, which hold facts.
    fn draw_legend(&mut self) {
        let entries = [
            (BAND, "The band that is being computed"),
            (RING, "The rows that are kept: a rolling buffer, or all of them"),
            (TILE, "The tile's own rows"),
            (HALO, "Its halo, which a neighbouring tile computes too"),
            (IMAGE, "The rest of the image"),
        ];
        self.top -= LINE_HEIGHT * entries.len() as f64;
        for (colour, meaning) in entries {
            self.draw_bar(ROWS_LEFT, 20.0, colour);
            self.write(ROWS_LEFT + 28.0, PLAIN, meaning);
            self.top += LINE_HEIGHT;
        }
    }

    fn draw_column_titles(&mut self) {
        self.top += 0.5 * LINE_HEIGHT;
        self.write(MARGIN, FAINT, "Tiles, by thread group");
        self.write(NAME_LEFT, FAINT, "Step");
        self.write(SHAPE_LEFT, FAINT, "Result");
        self.write(ROWS_LEFT, FAINT, "Its rows, first to last, while one tile is under way");
        self.write(TIME_LEFT, FAINT, "Predicted ms");
        self.top += LINE_HEIGHT + 4.0;
    }

    fn draw_section(&mut self, section: &Section) {
        let lines_height = (section.steps.len() + 1) as f64 * LINE_HEIGHT;
        let panel = Rectangle {
            x: MARGIN - 6.0,
            y: self.top,
            width: WIDTH - 2.0 * MARGIN + 12.0,
            height: lines_height + 8.0,
        };
        self.svg.rectangle(panel, PANEL);
        self.top += 4.0;
        if let Some(chain) = section.chain {
            self.draw_map_of_tiles(chain, MAP_SIDE.min(lines_height));
        }
        self.write(NAME_LEFT, BOLD, &section.heading);
        self.top += LINE_HEIGHT;

        for (index, step) in section.steps.iter().enumerate() {
            self.write(NAME_LEFT, PLAIN, &shortened(step.name(), NAME_CHARS));
            self.write(KIND_LEFT, FAINT, step.kind());
            self.write(SHAPE_LEFT, PLAIN, &shortened(&format!("{:?}", step.shape()), SHAPE_CHARS));
            if let Some(chain) = section.chain {
                let [tiles_down, _] = chain.tiles;
                self.draw_rows(step, &chain.stages[index], tiles_down);
            }
            self.draw_time(step);
            self.top += LINE_HEIGHT;
        }
        self.top += 10.0;
    }

    /// Draws a square of a chain's tiles, each in the colour of its thread group.
    fn draw_map_of_tiles(&mut self, chain: &ChainInfo, side: f64) {
        let [tiles_down, tiles_across] = chain.tiles;
        let rows = tiles_down.clamp(1, MAX_TILES);
        let columns = tiles_across.clamp(1, MAX_TILES);
        let width = side / columns as f64;
        let height = side / rows as f64;
        for row in 0..rows {
            for column in 0..columns {
                let tile = row * tiles_across + column;
                let group = tile * chain.crews / (tiles_down * tiles_across);
                let cell = Rectangle {
                    x: MARGIN + column as f64 * width,
                    y: self.top + row as f64 * height,
                    width: width - 1.0,
                    height: height - 1.0,
                };
                self.svg.rectangle(cell, GROUP_COLOURS[group % GROUP_COLOURS.len()]);
            }
        }
    }

    /// Draws a step's rows from left to right, at the moment when the middle tile is half done.
    fn draw_rows(&mut self, step: &StepInfo, stage: &StageInfo, tiles_down: usize) {
        let [halo_rows, halo_columns] = stage.halo;
        let image_rows = step.shape().get(ROW_AXIS).map_or(1.0, |&rows| rows.max(1) as f64);
        let tile_rows = image_rows / tiles_down as f64;
        let tile_start = (tiles_down / 2) as f64 * tile_rows;
        let tile_end = tile_start + tile_rows;
        let band_end = tile_start + tile_rows.midpoint(stage.band_rows as f64);
        let kept_start = match rolling_rows(stage) {
            Some(rows) => band_end - rows as f64,
            None => tile_start,
        };

        // Each bar covers part of the one before.
        let bars = [
            (IMAGE, 0.0..image_rows),
            (HALO, tile_start - halo_rows as f64..tile_end + halo_rows as f64),
            (TILE, tile_start..tile_end),
            (RING, kept_start..band_end),
            (BAND, band_end - stage.band_rows as f64..band_end),
        ];
        let position = |row: f64| ROWS_LEFT + ROWS_WIDTH * row.clamp(0.0, image_rows) / image_rows;
        for (colour, rows) in bars {
            let left = position(rows.start);
            self.draw_bar(left, (position(rows.end) - left).max(1.0), colour);
        }

        let kept = kept_rows_text(stage);
        let figures = format!("{} of {kept}, halo {halo_rows}×{halo_columns}", stage.band_rows);
        self.write(ROWS_LEFT + ROWS_WIDTH + 8.0, FAINT, &figures);
    }

    fn draw_time(&mut self, step: &StepInfo) {
        let ms = milliseconds(step.predicted_time());
        let width = TIME_WIDTH * ms / self.slowest_ms;
        self.draw_bar(TIME_LEFT, width, COST);
        self.write(TIME_LEFT + width + 4.0, PLAIN, &format!("{ms:.2}"));
    }
}

/// At most `most` characters from the end of a name, which is what tells it from its neighbours.
fn shortened(name: &str, most: usize) -> String {
    let len = name.chars().count();
    if len <= most {
        return name.to_owned();
    }
    let ending: String = name.chars().skip(len - most + 1).collect();
    format!("…{ending}")
}
