//! One data set's figures and their targets. Each is printed to standard error when it is known.

use std::cell::RefCell;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;

pub const CONCORD: &str = "Concord";
const PART_TIME_MAX: Duration = Duration::from_secs(3600);
const MISSED: &str = ", missed**";

/// A row's name, and how many times better than the best peer Concord should be at it.
#[derive(Clone, Copy)]
pub struct Work<'w>(pub &'w str, pub Option<f64>);

#[derive(Clone, Copy)]
pub enum Figure {
    Time(Duration),
    PerSecond(f64),
    Bytes(u64),
}

impl Figure {
    fn cost(self) -> f64 {
        match self {
            Self::Time(time) => time.as_secs_f64(),
            Self::PerSecond(rate) => rate.recip(),
            Self::Bytes(bytes) => bytes as f64,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Time(time) => f.write_str(&show(time)),
            Self::PerSecond(rate) => write!(f, "{rate:.0}/s"),
            Self::Bytes(bytes) => write!(f, "{:.1} MiB", mebibytes(bytes)),
        }
    }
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

pub fn mean(times: impl Iterator<Item = Duration>) -> Duration {
    let (count, sum) = times.fold((0u32, Duration::ZERO), |(count, sum), time| (count + 1, sum + time));
    sum / count.max(1)
}

pub fn percentile(mut times: Vec<Duration>, percent: usize) -> Duration {
    times.sort_unstable();
    times.get(times.len() * percent / 100).copied().unwrap_or_default()
}

pub fn median(times: Vec<Duration>) -> Duration {
    percentile(times, 50)
}

fn verdict(is_met: bool, target: String) -> String {
    if is_met { target } else { format!("**{target}{MISSED}") }
}

fn line(cells: &[String]) -> String {
    format!("| {} |", cells.join(" | "))
}

#[derive(Default)]
struct Comparison {
    work: String,
    target: Option<f64>,
    /// The best figure of each side, as it is shown, and its cost.
    own: Option<(String, f64)>,
    peer: Option<(String, f64)>,
}

impl Comparison {
    fn ratio(&self) -> Option<f64> {
        Some(self.peer.as_ref()?.1 / self.own.as_ref()?.1)
    }

    /// `None` until Concord has a figure.
    fn cells(&self) -> Option<[String; 5]> {
        let (work, own) = (self.work.clone(), self.own.as_ref()?.0.clone());
        let Some((ratio, (peer, _))) = self.ratio().zip(self.peer.clone()) else {
            return Some([work, own, "not run".to_owned(), String::new(), String::new()]);
        };
        let target = self.target.map(|target| verdict(ratio >= target, format!("≥ {target}×")));
        Some([work, own, peer, format!("{ratio:.2}×"), target.unwrap_or_default()])
    }
}

pub struct Report {
    set: &'static str,
    heading: String,
    comparisons: RefCell<Vec<Comparison>>,
    /// Figures that have no peer.
    costs: RefCell<Vec<[String; 3]>>,
    failures: RefCell<Vec<String>>,
}

impl Report {
    pub fn new(set: &'static str, rows: usize, queries: usize) -> Self {
        let heading = format!("### `{set}`: {rows} rows, {queries} queries");
        Self { set, heading, comparisons: RefCell::default(), costs: RefCell::default(), failures: RefCell::default() }
    }

    /// Progress and details, which are in no table.
    pub fn note(&self, text: &str) {
        eprintln!("{}: {text}", self.set);
    }

    /// Runs a part. If it fails, that goes in the report.
    pub async fn attempt<T>(&self, name: &str, work: impl Future<Output = Result<T>>) -> Option<T> {
        self.note(name);
        let started = Instant::now();
        let ended = tokio::time::timeout(PART_TIME_MAX, AssertUnwindSafe(Box::pin(work)).catch_unwind()).await;
        self.note(&format!("{name} took {}", show(started.elapsed())));
        let problem = match ended {
            Ok(Ok(Ok(value))) => return Some(value),
            Ok(Ok(Err(error))) => format!("{error:#}"),
            Ok(Err(_)) => "it panicked".to_owned(),
            Err(_) => format!("it took over {}", show(PART_TIME_MAX)),
        };
        let failure = format!("**Failed: {name}.** {problem}");
        self.note(&failure);
        self.failures.borrow_mut().push(failure);
        None
    }

    /// A figure of [`CONCORD`] or of a peer. Of several for one side, the best stays.
    pub fn record(&self, who: &str, work: Work, figure: Figure) {
        let shown = if who == CONCORD { figure.to_string() } else { format!("{who}: {figure}") };
        self.record_as(who == CONCORD, work, shown, figure.cost());
    }

    /// The same for any kind of figure. A lower cost is better.
    pub fn record_as(&self, is_own: bool, Work(work, target): Work, shown: String, cost: f64) {
        let mut all = self.comparisons.borrow_mut();
        let place = all.iter().position(|known| known.work == work).unwrap_or_else(|| {
            all.push(Comparison { work: work.to_owned(), target, ..Comparison::default() });
            all.len() - 1
        });
        let comparison = &mut all[place];
        let side = if is_own { &mut comparison.own } else { &mut comparison.peer };
        if side.as_ref().is_none_or(|(_, known)| cost < *known) {
            *side = Some((shown, cost));
            comparison.cells().into_iter().for_each(|cells| self.note(&line(&cells)));
        }
    }

    /// A row for the geometric mean of the times of `parts`. It takes the place of those that have no target.
    pub fn geometric_mean(&self, work: Work, parts: &[String]) {
        for (who, is_own) in [(CONCORD, true), ("the faster for each", false)] {
            let logarithm = |part: &String| {
                let all = self.comparisons.borrow();
                let known = all.iter().find(|known| known.work == *part)?;
                let side = if is_own { &known.own } else { &known.peer };
                side.as_ref().map(|(_, seconds)| seconds.ln())
            };
            if let Some(sum) = parts.iter().map(logarithm).sum::<Option<f64>>().filter(|_| !parts.is_empty()) {
                self.record(who, work, Figure::Time(Duration::from_secs_f64((sum / parts.len() as f64).exp())));
            }
        }
        self.comparisons.borrow_mut().retain(|known| known.target.is_some() || !parts.contains(&known.work));
    }

    pub fn at_most(&self, work: &str, value: f64, unit: &str, bound: f64) {
        let target = verdict(value <= bound, format!("≤ {bound}{unit}"));
        self.add_cost([work.to_owned(), format!("{value:.2}{unit}"), target]);
    }

    /// A cost that has no target.
    pub fn cost(&self, work: &str, value: String) {
        self.add_cost([work.to_owned(), value, String::new()]);
    }

    fn add_cost(&self, cells: [String; 3]) {
        self.note(&line(&cells));
        self.costs.borrow_mut().push(cells);
    }

    pub fn has_failure(&self) -> bool {
        !self.failures.borrow().is_empty()
    }

    pub fn has_miss(&self) -> bool {
        self.to_string().contains(MISSED)
    }
}

fn write_table<const N: usize>(f: &mut fmt::Formatter<'_>, header: [&str; N], rows: &[[String; N]]) -> fmt::Result {
    if !rows.is_empty() {
        write!(f, "\n\n{}\n|{}", line(&header.map(str::to_owned)), "---|".repeat(N))?;
    }
    rows.iter().try_for_each(|cells| write!(f, "\n{}", line(cells)))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comparisons: Vec<_> = self.comparisons.borrow().iter().filter_map(Comparison::cells).collect();
        f.write_str(&self.heading)?;
        write_table(f, ["Work", "Concord", "Peer", "Ratio", "Target"], &comparisons)?;
        write_table(f, ["Work", "Concord", "Target"], &self.costs.borrow()[..])?;
        self.failures.borrow().iter().try_for_each(|failure| write!(f, "\n\n{failure}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn concord_is_judged_against_the_best_peer() {
        let (report, seconds) = (Report::new("small", 1, 1), |seconds| Figure::Time(Duration::from_secs(seconds)));
        for (who, time) in [(CONCORD, 2), ("slow", 9), ("fast", 3), ("slower", 10)] {
            report.record(who, Work("load", Some(2.0)), seconds(time));
        }
        assert!(report.to_string().ends_with("| load | 2.0 s | fast: 3.0 s | 1.50× | **≥ 2×, missed** |"));
        assert!(report.has_miss());
    }
}
