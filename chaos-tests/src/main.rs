//! `./dev chaos`: runs real nodes under overlapping faults, records what clients saw, and checks it.
//! Everything stays on loopback and in folders that the run has made, and a run ends by itself.

mod harness;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Mutex;

use anyhow::Result;
use clap::Parser;

use crate::harness::{Bug, Fault, Outcome, Tally, Workload};

/// Runs Concord under faults, and checks what its clients saw.
#[derive(Parser)]
#[command(name = "./dev chaos")]
pub struct Options {
    /// Decides the schedule of faults, and whatever is not given here
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How long faults go on in each run
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=86_400))]
    seconds: u64,
    /// How many runs, with seeds counting up
    #[arg(long, default_value_t = 1)]
    runs: u64,
    /// How many runs at a time
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=64))]
    jobs: u64,
    /// [default: by the seed]
    #[arg(long, value_parser = ["3", "5"])]
    nodes: Option<String>,
    /// [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// [default: all]
    #[arg(long, value_enum, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// Run a build that has this bug, and succeed only if some run catches it
    #[arg(long, value_enum, value_name = "BUG")]
    plant: Option<Bug>,
    /// Each run leaves its report in a folder here, and a failed one also its history and logs
    #[arg(long, env = "CONCORD_CHAOS_OUT", value_name = "DIR")]
    out: PathBuf,
    #[arg(long, env = "CONCORD_BINARY", hide = true)]
    binary: PathBuf,
    #[arg(long, env = "CONCORD_SHIM", hide = true)]
    shim: PathBuf,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let (seeds, outcomes) =
        (Mutex::new(options.seed..options.seed.saturating_add(options.runs)), Mutex::new(Vec::<Outcome>::new()));
    let work = || -> Result<()> {
        while let Some(seed) = seeds.lock().ok().and_then(|mut seeds| seeds.next()) {
            let outcome = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(harness::run(&options, seed))?;
            println!("{outcome}");
            if options.plant.is_some_and(|bug| outcome.shows(bug)) {
                seeds.lock().into_iter().for_each(|mut seeds| seeds.start = seeds.end);
            }
            outcomes.lock().expect("no run panics while it holds the lock").push(outcome);
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let jobs: Vec<_> = (0..options.jobs).map(|_| scope.spawn(work)).collect();
        jobs.into_iter().try_for_each(|job| job.join().expect("a run panicked"))
    })?;

    let outcomes = outcomes.into_inner()?;
    let failed = outcomes.iter().filter(|outcome| !outcome.violations.is_empty()).count();
    let passed = match options.plant {
        Some(bug) => {
            let caught = outcomes.iter().any(|outcome| outcome.shows(bug));
            println!("the planted bug {bug} was {}", if caught { "caught" } else { "NOT caught" });
            caught
        }
        None => {
            let seconds = outcomes.len() as u64 * options.seconds;
            println!("{seconds} s of faults: {}", outcomes.iter().map(|outcome| &outcome.tally).sum::<Tally>());
            println!("chaos: {} passed, {failed} failed", outcomes.len() - failed);
            failed == 0
        }
    };
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
