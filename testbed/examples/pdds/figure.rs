//! Results, as Markdown tables and SVG plots.

use std::{fmt, fs, path::Path};

use plotters::prelude::*;

const SIZE: (u32, u32) = (900, 290);
const LEGEND_HEIGHT: i32 = 26;
const LEGEND_STEP: i32 = 130;
const FONT: &str = "sans-serif";
/// Okabe and Ito's, which people with any colour vision can tell apart.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

pub struct Table {
    pub title: &'static str,
    /// The cells of each are joined by ` | `.
    pub header: String,
    pub rows: Vec<String>,
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rule = "---|".repeat(self.header.split('|').count());
        writeln!(f, "{}\n\n| {} |\n|{rule}", self.title, self.header)?;
        self.rows.iter().try_for_each(|row| writeln!(f, "| {row} |"))
    }
}

/// Seconds against a count, in panels side by side.
pub struct Plot {
    pub name: &'static str,
    pub x_label: &'static str,
    pub xs: Vec<usize>,
    pub series: Vec<String>,
    pub panels: Vec<Panel>,
}

pub struct Panel {
    pub title: &'static str,
    /// For each count, a time for each series.
    pub seconds: Vec<Vec<f64>>,
}

impl Plot {
    pub fn save(&self, folder: &Path) -> anyhow::Result<()> {
        fs::create_dir_all(folder)?;
        let path = folder.join(self.name).with_extension("svg");
        let canvas = SVGBackend::new(&path, SIZE).into_drawing_area();
        canvas.fill(&WHITE)?;
        let (legend, below) = canvas.split_vertically(LEGEND_HEIGHT);
        let (left, y) = ((SIZE.0 as i32 - LEGEND_STEP * self.series.len() as i32) / 2, 14);
        for (index, name) in self.series.iter().enumerate() {
            let x = left + LEGEND_STEP * index as i32;
            legend.draw(&PathElement::new([(x, y), (x + 24, y)], pen(index)))?;
            legend.draw(&Text::new(name.as_str(), (x + 30, y - 5), (FONT, 16)))?;
        }
        for (area, panel) in below.split_evenly((1, self.panels.len())).iter().zip(&self.panels) {
            let top = panel.seconds.iter().flatten().copied().fold(0.0, f64::max);
            let mut chart = ChartBuilder::on(area)
                .caption(panel.title, (FONT, 18))
                .margin(10)
                .x_label_area_size(36)
                .y_label_area_size(46)
                .build_cartesian_2d(self.xs[0]..self.xs[self.xs.len() - 1], 0.0..1.05 * top)?;
            chart
                .configure_mesh()
                .disable_mesh()
                .label_style((FONT, 15))
                .x_labels(self.xs.len().max(5))
                .y_labels(6)
                .y_label_formatter(&|seconds| seconds.to_string())
                .x_desc(self.x_label)
                .y_desc("seconds")
                .draw()?;
            for index in 0..self.series.len() {
                let points = self.xs.iter().zip(&panel.seconds).map(|(x, ys)| (*x, ys[index]));
                chart.draw_series(LineSeries::new(points, pen(index)))?;
            }
        }
        Ok(canvas.present()?)
    }
}

/// A series beyond the colours is a reference, and thin enough to lie on another.
fn pen(series: usize) -> ShapeStyle {
    COLOURS.get(series).map_or(BLACK.stroke_width(1), |colour| colour.stroke_width(3))
}
