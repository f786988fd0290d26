//! Carries out the schedule. At each tick it makes the nodes, the network and the disks what the
//! episodes under way say they are, and restarts whatever has died and should not be down.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use concord::api::NodeState;
use rand::prelude::*;

use super::control::Knob;
use super::disk::{lose_unsynced, spoil_index_file};
use super::history::Clients;
use super::network::Weather;
use super::schedule::{Episode, Fault};
use super::stage::{LEVEL_CAP, Stage};

const TICK: Duration = Duration::from_millis(20);
/// A node that cannot start, as on a full disk, is not started again at once.
const RESTART_PAUSE: Duration = Duration::from_millis(300);
const FAILPOINTS_VARIABLE: &str = "CONCORD_FAILPOINTS";
const FAILPOINTS: [&str; 21] = [
    "split-before-write",
    "split-written",
    "split-committed",
    "merge-begun",
    "merge-frozen",
    "merge-confirming",
    "merge-confirmed",
    "merge-before-write",
    "merge-written",
    "merge-committed",
    "merge-aborted",
    "merge-thawed",
    "snapshot-staged",
    "snapshot-cleared",
    "snapshot-ingested",
    "membership-changed",
    "replica-removed",
    "job-prepared",
    "ingest-staged",
    "ingest-moved-in",
    "import-chunk-done",
];
const KNOBS: [(Fault, Knob); 4] = [
    (Fault::ClockJump, Knob::ClockOffset),
    (Fault::DiskNearlyFull, Knob::NearlyFull),
    (Fault::DiskFull, Knob::Full),
    (Fault::IoErrors, Knob::IoErrors),
];

/// An episode, and whether it really did something.
pub struct Fired {
    pub episode: Episode,
    pub fired: bool,
    /// The counter that shows its effect, at its start.
    effects_before: u64,
}

/// What the harness knows of one node's process.
#[derive(Clone, Default)]
struct Life {
    started_at: Duration,
    paused: bool,
    /// The disk's failures up to the start. One since then is a reason to exit.
    disk_failures: u64,
    /// The episode whose failpoints it has.
    armed_by: Option<usize>,
}

pub struct Nemesis<'r> {
    stage: &'r mut Stage,
    clients: &'r Clients,
    begun: Vec<Fired>,
    lives: Vec<Life>,
    wipes: usize,
}

impl<'r> Nemesis<'r> {
    pub fn new(stage: &'r mut Stage, clients: &'r Clients) -> Self {
        Self { lives: vec![Life::default(); stage.cluster.nodes.len()], stage, clients, begun: Vec::new(), wipes: 0 }
    }

    /// Returns with every fault healed and every node started.
    pub async fn run(mut self, episodes: Vec<Episode>) -> Result<Vec<Fired>> {
        let (mut waiting, mut active) = (episodes.into_iter().peekable(), Vec::new());
        while self.clients.is_running() {
            let now = self.clients.now();
            while let Some(episode) = waiting.next_if(|episode| episode.start <= now) {
                active.push(self.begun.len());
                self.begin(episode)?;
            }
            for &number in &active {
                let effects = self.effects(&self.begun[number].episode)?;
                self.begun[number].fired |= effects > self.begun[number].effects_before;
            }
            active.retain(|&number| self.begun[number].episode.end > now);
            self.enforce(&active, false)?;
            tokio::time::sleep(TICK).await;
        }
        self.enforce(&[], true)?;
        Ok(self.begun)
    }

    /// A counter that grows when a lasting fault acts.
    fn effects(&self, episode: &Episode) -> Result<u64> {
        let counters = &self.stage.network.counters;
        Ok(match (episode.fault, KNOBS.iter().find(|(fault, _)| *fault == episode.fault)) {
            (_, Some(&(_, knob))) => self.stage.machines[episode.nodes[0]].acted(knob)?,
            (Fault::Halves | Fault::Bridge | Fault::OneWay | Fault::LeaderAlone, _) => {
                counters.held.load(Ordering::Relaxed)
            }
            (Fault::Delay, _) => counters.delayed.load(Ordering::Relaxed),
            (Fault::S3Outage, _) => self.stage.s3.failures.load(Ordering::Relaxed),
            _ => 0,
        })
    }

    fn disk_failures(&self, place: usize) -> Result<u64> {
        Ok(self.stage.machines[place].acted(Knob::Full)? + self.stage.machines[place].acted(Knob::IoErrors)?)
    }

    fn begin(&mut self, mut episode: Episode) -> Result<()> {
        let (mut random, first, mut fired) = (StdRng::seed_from_u64(episode.seed), episode.nodes[0], false);
        match episode.fault {
            Fault::LeaderAlone => self.put_a_leader_first(&mut episode.nodes, &mut random),
            Fault::Pause => fired = self.stage.cluster.nodes[first].is_running(),
            Fault::DamagedFile | Fault::MissingFile => {
                fired = spoil_index_file(
                    &self.stage.cluster.nodes[first],
                    episode.fault == Fault::MissingFile,
                    &mut random,
                );
            }
            Fault::Wipe if self.can_lose_a_node() => {
                self.kill(first)?;
                self.stage.cluster.nodes[first].wipe()?;
                (self.wipes, fired) = (self.wipes + 1, true);
            }
            Fault::Failpoint => {
                self.kill(first)?;
                let armed: Vec<&str> = FAILPOINTS.choose_multiple(&mut random, 5).copied().collect();
                self.stage.cluster.nodes[first].environment.push((FAILPOINTS_VARIABLE.to_owned(), armed.join(",")));
                self.lives[first].armed_by = Some(self.begun.len());
            }
            _ => {}
        }
        // All die before any loses its data, as in one power cut.
        for &place in held_down(&episode) {
            fired |= self.kill(place)?;
        }
        if matches!(episode.fault, Fault::PowerCutOne | Fault::PowerCutAll) {
            let lose = |&place: &usize| lose_unsynced(&self.stage.cluster.nodes[place].data, &mut random);
            fired = held_down(&episode).iter().map(lose).sum::<Result<u64>>()? > 0;
        }
        self.begun.push(Fired { effects_before: self.effects(&episode)?, episode, fired });
        Ok(())
    }

    fn put_a_leader_first(&self, nodes: &mut [usize], random: &mut StdRng) {
        let status = self.clients.last_status();
        let leader = status.shards.iter().chain(&status.catalog).filter_map(|group| group.leader).choose(random);
        let address = status.nodes.iter().find(|node| Some(node.id) == leader).map(|node| &node.address);
        nodes.sort_by_key(|&place| Some(&self.stage.network.addresses[place]) != address);
    }

    /// No store survives the loss of a majority, so a node is wiped only once the last one is fully replaced.
    fn can_lose_a_node(&self) -> bool {
        let (status, count) = (self.clients.last_status(), self.lives.len());
        let replaced = status.nodes.len() == count
            && status.nodes.last().is_some_and(|node| node.id as usize == count + self.wipes);
        replaced && status.nodes.iter().all(|node| node.state() == NodeState::Active)
    }

    /// Returns whether it was running.
    fn kill(&mut self, place: usize) -> Result<bool> {
        self.account_for_exit(place)?;
        let node = &mut self.stage.cluster.nodes[place];
        let was_running = node.is_running();
        node.kill();
        self.lives[place].paused = false;
        Ok(was_running)
    }

    /// A node may exit by itself only at a failpoint, or because its disk has failed.
    fn account_for_exit(&mut self, place: usize) -> Result<()> {
        let disk_has_failed = self.disk_failures(place)? > self.lives[place].disk_failures;
        let node = &mut self.stage.cluster.nodes[place];
        let Some(status) = node.exit_status() else { return Ok(()) };
        let log = node.log();
        let this_life = log.rsplit_once("starting concord").map_or(&log[..], |(_, rest)| rest);
        match self.lives[place].armed_by.take_if(|_| this_life.contains("crashing at failpoint")) {
            Some(number) => self.begun[number].fired = true,
            None if disk_has_failed && !this_life.contains("panicked") => {}
            None => self.clients.violation(format!(
                "{} ended with {status}: {}",
                node.address,
                log.lines().next_back().unwrap_or_default()
            )),
        }
        node.kill();
        self.lives[place].paused = false;
        Ok(())
    }

    fn enforce(&mut self, active: &[usize], last_time: bool) -> Result<()> {
        let episodes: Vec<Episode> = active.iter().map(|&number| self.begun[number].episode.clone()).collect();
        self.stage.network.set(weather(&episodes));
        // A partial outage lets jobs start, so that their tasks meet it too.
        let outage = episodes.iter().find(|episode| episode.fault == Fault::S3Outage);
        let percent = outage.map_or(0, |episode| if episode.seed.is_multiple_of(2) { 100 } else { 50 });
        self.stage.s3.failing_percent.store(percent, Ordering::Relaxed);
        for place in 0..self.lives.len() {
            let striking = |fault| episodes.iter().find(|episode| episode.fault == fault && episode.nodes[0] == place);
            for (fault, knob) in KNOBS {
                let setting = |episode: &Episode| {
                    if knob == Knob::ClockOffset {
                        (episode.seed % 601) as i64 - 300
                    } else {
                        1 + (episode.seed % 40) as i64
                    }
                };
                self.stage.machines[place].set(knob, striking(fault).map_or(0, setting))?;
            }
            self.account_for_exit(place)?;
            // A failed disk may have doomed a process that has not noticed yet.
            if last_time
                && (self.lives[place].armed_by.take().is_some()
                    || self.disk_failures(place)? > self.lives[place].disk_failures)
            {
                self.stage.cluster.nodes[place].environment.retain(|(name, _)| name != FAILPOINTS_VARIABLE);
                self.kill(place)?;
            }

            let may_start = last_time || self.clients.now() >= self.lives[place].started_at + RESTART_PAUSE;
            let (disk_failures, node, life) =
                (self.disk_failures(place)?, &mut self.stage.cluster.nodes[place], &mut self.lives[place]);
            if may_start && !node.is_running() && !episodes.iter().any(|episode| held_down(episode).contains(&place)) {
                // Each restart is also that node's step of a rolling upgrade.
                node.arguments.retain(|argument| argument != LEVEL_CAP);
                node.start()?;
                node.environment.retain(|(name, _)| name != FAILPOINTS_VARIABLE);
                *life = Life { started_at: self.clients.now(), paused: false, disk_failures, armed_by: life.armed_by };
            }
            let pause = striking(Fault::Pause).is_some();
            if std::mem::replace(&mut life.paused, pause) != pause {
                if pause { node.pause() } else { node.resume() }?;
            }
        }
        Ok(())
    }
}

/// The nodes that are dead for as long as an episode lasts.
fn held_down(episode: &Episode) -> &[usize] {
    &episode.nodes[..match episode.fault {
        Fault::KillOne | Fault::PowerCutOne => 1,
        Fault::KillMajority => episode.nodes.len() / 2 + 1,
        Fault::KillAll | Fault::PowerCutAll => episode.nodes.len(),
        _ => 0,
    }]
}

fn weather(episodes: &[Episode]) -> Weather {
    let mut weather = Weather::default();
    for Episode { fault, nodes, seed, .. } in episodes {
        let half = nodes.len() / 2;
        let (one_side, other_side) = match fault {
            Fault::Halves => nodes.split_at(half),
            Fault::Bridge => (&nodes[..half], &nodes[half + 1..]),
            Fault::OneWay | Fault::LeaderAlone => nodes.split_at(1),
            Fault::Delay => {
                weather.delays.push((nodes[0], Duration::from_millis(10 + seed % 200)));
                continue;
            }
            _ => continue,
        };
        for (&from, &to) in one_side.iter().flat_map(|from| other_side.iter().map(move |to| (from, to))) {
            weather.cut.extend([(from, to)].into_iter().chain((*fault != Fault::OneWay).then_some((to, from))));
        }
    }
    weather
}
