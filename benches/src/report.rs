//! The table of figures and their targets.

use std::fmt;
use std::time::Duration;

use comfy_table::{Table, presets};

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Default)]
pub struct Report {
    rows: Vec<[String; 5]>,
    has_miss: bool,
}

pub fn show(time: Duration) -> String {
    match time.as_secs_f64() {
        seconds if seconds >= 1.0 => format!("{seconds:.1} s"),
        seconds if seconds >= 0.002 => format!("{:.1} ms", seconds * 1e3),
        seconds => format!("{:.1} µs", seconds * 1e6),
    }
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

impl Report {
    /// Concord's time beside a peer's, which should be `speedup` times as long.
    pub fn ratio(&mut self, work: &str, own: Duration, peer: Option<(&str, Duration)>, speedup: f64) {
        let Some((name, time)) = peer else {
            return self.rows.push([work, &show(own), "not run", "", ""].map(str::to_owned));
        };
        let ratio = time.as_secs_f64() / own.as_secs_f64();
        let verdict = self.judge(ratio, "×", Target::AtLeast(speedup));
        self.rows.push([
            work.to_owned(),
            show(own),
            format!("{name}: {}", show(time)),
            format!("{ratio:.2}×"),
            verdict,
        ]);
    }

    /// Concord's figure beside OpenSearch's, each with the way that it was asked. Higher is better.
    pub fn quality(
        &mut self,
        work: &str,
        (own_form, own): (String, f64),
        (form, peer): (String, f64),
        has_target: bool,
    ) {
        let verdict = if has_target { self.judge(own / peer, "×", Target::AtLeast(1.0)) } else { String::new() };
        let (figure, ratio) = (format!("OpenSearch, {form}: {peer:.4}"), format!("{:.3}×", own / peer));
        self.rows.push([work.to_owned(), format!("{own_form}: {own:.4}"), figure, ratio, verdict]);
    }

    pub fn absolute(&mut self, work: &str, value: f64, unit: &str, target: Target) {
        let verdict = self.judge(value, unit, target);
        self.rows.push([work.to_owned(), format!("{value:.2} {unit}"), String::new(), String::new(), verdict]);
    }

    /// A cost that has no target.
    pub fn cost(&mut self, work: &str, value: String) {
        self.rows.push([work.to_owned(), value, String::new(), String::new(), String::new()]);
    }

    fn judge(&mut self, value: f64, unit: &str, target: Target) -> String {
        let (met, text) = match target {
            Target::AtLeast(bound) => (value >= bound, format!("≥ {bound} {unit}")),
            Target::AtMost(bound) => (value <= bound, format!("≤ {bound} {unit}")),
        };
        self.has_miss |= !met;
        format!("{text}: {}", if met { "met" } else { "MISSED" })
    }

    pub fn has_miss(&self) -> bool {
        self.has_miss
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut table = Table::new();
        table
            .load_preset(presets::ASCII_MARKDOWN)
            .set_header(["Work", "Concord", "Peer", "Ratio", "Target"])
            .add_rows(self.rows.clone());
        table.fmt(f)
    }
}
