//! Which faults strike whom and when. It follows from the seed alone.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use rand::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    KillOne,
    KillMajority,
    KillAll,
    Pause,
    /// A minority and a majority cannot reach each other
    Halves,
    /// Two sides reach each other only through one node
    Bridge,
    /// One node can be called, but cannot call
    OneWay,
    /// A leader is cut off from all others
    LeaderAlone,
    Delay,
    ClockJump,
    /// One node is killed, and loses what it had not synced
    PowerCutOne,
    PowerCutAll,
    DiskNearlyFull,
    DiskFull,
    IoErrors,
    DamagedFile,
    MissingFile,
    /// A node loses its whole data folder
    Wipe,
    /// A node crashes at its next step of some split, merge, move, snapshot, flush or import
    Failpoint,
    /// S3 answers with 503, or cuts bodies short
    #[value(name = "s3-outage")]
    S3Outage,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().as_ref().map_or("", |value| value.get_name()))
    }
}

/// One fault, for a while.
#[derive(Clone, Debug)]
pub struct Episode {
    pub fault: Fault,
    pub start: Duration,
    pub end: Duration,
    /// The nodes' places in a random order. The fault takes as many as it needs from the front.
    pub nodes: Vec<usize>,
    /// Decides the fault's details.
    pub seed: u64,
}

/// Episodes in order of their start. They come about once a second and a half, and often overlap.
pub fn draw(faults: &[Fault], nodes: usize, length: Duration, random: &mut StdRng) -> Vec<Episode> {
    let faults = if faults.is_empty() { Fault::value_variants() } else { faults };
    let (mut episodes, mut start) = (Vec::new(), Duration::ZERO);
    loop {
        start += Duration::from_millis(random.random_range(200..2800));
        let Some(&fault) = faults.choose(random).filter(|_| start < length) else { return episodes };
        let stops_everything = matches!(fault, Fault::KillAll | Fault::KillMajority | Fault::PowerCutAll);
        let end =
            start + Duration::from_millis(random.random_range(if stops_everything { 50..800 } else { 300..3500 }));
        let mut order: Vec<usize> = (0..nodes).collect();
        order.shuffle(random);
        episodes.push(Episode { fault, start, end: end.min(length), nodes: order, seed: random.random() });
    }
}
