//! What a run leaves: its verdict, a page with latency over time, and after a failure its history and logs.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use clap::ValueEnum;

use super::chart::chart;
use super::history::{Clients, Event};
use super::nemesis::Fired;
use super::planted::Bug;
use super::schedule::Fault;
use super::stage::Stage;
use crate::Options;

const VIOLATIONS_SHOWN: usize = 20;

/// Counts of calls by their ending, and of faults.
#[derive(Clone, Default)]
pub struct Tally {
    pub ok: u64,
    pub failed: u64,
    pub unknown: u64,
    /// How often each really fired, and how often it was scheduled.
    pub faults: BTreeMap<Fault, (u64, u64)>,
}

impl Tally {
    fn calls(&self) -> String {
        let share = 100.0 * self.ok as f64 / (self.ok + self.failed + self.unknown).max(1) as f64;
        format!("{} ok ({share:.0}%), {} failed, {} unknown", self.ok, self.failed, self.unknown)
    }

    fn add_fault(&mut self, fault: Fault, (fired, scheduled): (u64, u64)) {
        let counts = self.faults.entry(fault).or_default();
        *counts = (counts.0 + fired, counts.1 + scheduled);
    }
}

impl<'t> std::iter::Sum<&'t Tally> for Tally {
    fn sum<I: Iterator<Item = &'t Tally>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |mut sum, tally| {
            tally.faults.iter().for_each(|(&fault, &counts)| sum.add_fault(fault, counts));
            Self {
                ok: sum.ok + tally.ok,
                failed: sum.failed + tally.failed,
                unknown: sum.unknown + tally.unknown,
                ..sum
            }
        })
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults: Vec<_> =
            self.faults.iter().map(|(fault, (fired, scheduled))| format!("{fault} {fired}/{scheduled}")).collect();
        write!(f, "{}\nfaults that fired, of those scheduled: {}", self.calls(), faults.join(", "))
    }
}

pub struct Outcome {
    pub violations: Vec<String>,
    pub tally: Tally,
    heading: String,
    command: String,
    folder: PathBuf,
}

impl Outcome {
    pub fn shows(&self, bug: Bug) -> bool {
        self.violations.iter().any(|violation| bug.is_shown_by(violation))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}; {}", self.heading, self.tally.calls(), self.folder.join("report.html").display())?;
        self.violations.iter().take(3).try_for_each(|violation| write!(f, "\n  {violation:.600}"))?;
        if self.violations.is_empty() { Ok(()) } else { write!(f, "\n  to repeat its schedule: {}", self.command) }
    }
}

fn command(options: &Options, seed: u64) -> String {
    fn names(values: &[impl ValueEnum]) -> Option<String> {
        let names: Vec<_> =
            values.iter().filter_map(|value| Some(value.to_possible_value()?.get_name().to_owned())).collect();
        (!names.is_empty()).then(|| names.join(","))
    }
    let flags = [
        ("nodes", options.nodes.clone()),
        ("workloads", names(&options.workloads)),
        ("faults", names(&options.faults)),
        ("plant", options.plant.map(|bug| bug.to_string())),
    ];
    let flags = flags.into_iter().filter_map(|(flag, value)| Some(format!(" --{flag} {}", value?)));
    format!("./dev chaos --seed {seed} --seconds {}{}", options.seconds, flags.collect::<String>())
}

pub(super) fn write(
    options: &Options,
    seed: u64,
    stage: &Stage,
    clients: Clients,
    mut tally: Tally,
    fired: &[Fired],
) -> Result<Outcome> {
    fired.iter().for_each(|begun| tally.add_fault(begun.episode.fault, (begun.fired.into(), 1)));
    let (events, mut violations) = (clients.events.into_inner(), clients.violations.into_inner());
    if options.plant.is_none() && tally.ok < tally.failed + tally.unknown {
        violations.push("fewer than half of the calls succeeded, which shows too little".to_owned());
    }
    let heading =
        format!("seed {seed} {} ({})", if violations.is_empty() { "passed" } else { "FAILED" }, stage.description);
    let folder =
        options.out.join(format!("seed-{seed}{}", options.plant.map_or(String::new(), |bug| format!("-{bug}"))));
    let outcome = Outcome { violations, tally, heading, command: command(options, seed), folder };

    fs::create_dir_all(&outcome.folder)?;
    fs::write(outcome.folder.join("report.html"), page(&outcome, &events, fired, options.seconds as f64)?)?;
    if !outcome.violations.is_empty() {
        let history: Vec<String> = events.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
        let schedule = fired.iter().map(|Fired { episode, fired, .. }| format!("{episode:?}, fired: {fired}\n"));
        fs::write(outcome.folder.join("history.jsonl"), history.join("\n") + "\n")?;
        fs::write(outcome.folder.join("schedule.txt"), schedule.collect::<String>())?;
        fs::write(
            outcome.folder.join("repeat.txt"),
            format!("{}\n\n{}\n", outcome.command, outcome.violations.join("\n")),
        )?;
        for (node, number) in stage.cluster.nodes.iter().zip(1..) {
            fs::write(outcome.folder.join(format!("node-{number}.log")), node.log())?;
        }
    }
    Ok(outcome)
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

fn page(outcome: &Outcome, events: &[Event], fired: &[Fired], seconds: f64) -> Result<String> {
    let violations: String = outcome
        .violations
        .iter()
        .take(VIOLATIONS_SHOWN)
        .map(|violation| format!("<li>{}</li>", escape(violation)))
        .collect();
    let row = |(fault, (fired, scheduled)): (&Fault, &(u64, u64))| format!("<tr><td>{fault}<td>{fired}<td>{scheduled}");
    Ok(format!(
        "<!doctype html><meta charset=utf-8><title>{heading}</title>\
         <style>body{{font:15px sans-serif;margin:2em}}td,th{{padding:0 1em 0 0;text-align:left}}text{{font-size:11px}}\
         .ok{{fill:#1769aa;color:#1769aa}}.failed{{fill:#e08a00;color:#e08a00}}.unknown{{fill:#c2185b;color:#c2185b}}</style>\
         <h1>{heading}</h1><p><code>{}</code><p>{}<ul>{violations}</ul>\
         <h2>Latency over time</h2><p>Calls that ended <b class=ok>ok</b>, <b class=failed>failed</b> or <b class=unknown>unknown</b>; faults are shaded.</p>{}\
         <h2>Faults</h2><table><tr><th>Fault<th>Fired<th>Scheduled{}</table>\n",
        escape(&outcome.command),
        outcome.tally.calls(),
        chart(events, fired, seconds)?,
        outcome.tally.faults.iter().map(row).collect::<String>(),
        heading = escape(&outcome.heading),
    ))
}
