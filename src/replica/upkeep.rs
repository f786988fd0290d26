//! The loop that looks at each local replica, and starts whatever work is due. It decides from
//! state alone, so a new leader takes up whatever the last one left.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use concord_codec::version;
use concord_hooks::failpoint;
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::shard_order::Order;
use concord_proto::internal::{SchemaSet, SetSchemas, SetSize, ShardOrder};
use concord_raft::{Membership, ProposeError};
use concord_shard::{Job, Settings, ShardView, Urgency};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, watch};

use crate::background::spawn_background;
use crate::catalog::{CATALOG_GROUP, Catalog};
use crate::deadline::{Deadline, PATIENCE};
use crate::member::{Answer, Member, Replica};
use crate::node::MemoryShares;
use crate::placement::{Goal, Move, next_move};
use crate::{Error, Result};

const INTERVAL: Duration = Duration::from_millis(250);
/// Keeps a stream of wake-ups from turning into a stream of passes over every shard.
const INTERVAL_MIN: Duration = Duration::from_millis(2);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(200);
/// How long a delete's version is kept, for writes that bring their source's version.
const TOMBSTONE_AGE: Duration = Duration::from_secs(24 * 3600);
const TOMBSTONE_CHECK_INTERVAL: Duration = Duration::from_secs(3600);
/// Soon enough for a node that restarts often to get to it.
const FIRST_TOMBSTONE_CHECK: Duration = Duration::from_secs(300);
const HAND_OVER_WAIT: Duration = Duration::from_secs(1);

type Lane = Arc<tokio::sync::Mutex<()>>;

/// A shard does one thing of each kind at a time.
pub(super) struct Lanes {
    /// Schemas and flushes, which writes may be waiting for.
    pub short: Lane,
    /// Compactions, builds and scans.
    pub long: Lane,
    /// Splits, merges and changes of membership.
    shape: Lane,
    repair: Lane,
    tombstones_due: Mutex<Instant>,
}

pub(crate) struct Upkeep {
    wake: Arc<Notify>,
    lanes: Mutex<HashMap<u64, Arc<Lanes>>>,
    /// These bound the memory and the cores that indexing takes, however many shards a node leads.
    flushes: Arc<Semaphore>,
    long_jobs: Arc<Semaphore>,
    /// The store's sizes, lowered while its deltas together are large. Each pass sets them.
    pub sizes: watch::Sender<Settings>,
}

impl Upkeep {
    pub fn new(wake: Arc<Notify>, memory: &MemoryShares, sizes: Settings) -> Self {
        let permits = |count: usize| Arc::new(Semaphore::new(count));
        Self {
            wake,
            lanes: Mutex::default(),
            flushes: permits(memory.flushes_at_once),
            long_jobs: permits(memory.long_jobs_at_once),
            sizes: watch::Sender::new(sizes),
        }
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub(super) fn lanes(&self, shard_id: u64) -> Arc<Lanes> {
        let new = || {
            let [short, long, shape, repair] = Default::default();
            Arc::new(Lanes {
                short,
                long,
                shape,
                repair,
                tombstones_due: Mutex::new(Instant::now() + FIRST_TOMBSTONE_CHECK),
            })
        };
        self.lanes.lock().entry(shard_id).or_insert_with(new).clone()
    }

    pub(super) fn forget(&self, shard_id: u64) {
        self.lanes.lock().remove(&shard_id);
    }

    pub(super) async fn permit(&self, job: &Job) -> Option<OwnedSemaphorePermit> {
        match job {
            Job::Track { .. } => None,
            Job::Flush => self.flushes.clone().acquire_owned().await.ok(),
            Job::Build(_) | Job::Compact { .. } => self.long_jobs.clone().acquire_owned().await.ok(),
        }
    }
}

/// Something that is due on a replica.
enum Chore {
    Repair,
    Propose(Box<Command>),
    Job(Job),
    Measure,
    ExpireTombstones,
    ConcludeMerge,
    Report(Membership),
    Move(Membership, Move),
}

impl Member {
    pub async fn keep_up(self: Arc<Self>) -> Result<()> {
        loop {
            self.match_groups_to_shards().await?;
            self.store.files().notice_tampering();
            let deltas = self.store.shards().into_iter().map(|shard| shard.delta_load().bytes);
            self.upkeep.sizes.send_replace(self.store.settings().given_deltas(deltas));
            let catalog = self.catalog();
            for group in self.host.groups().iter().filter(|group| group.id() != CATALOG_GROUP) {
                if let Ok(replica) = self.replica(group.id()) {
                    self.look_after(&replica, &catalog);
                }
            }
            tokio::time::sleep(INTERVAL_MIN).await;
            drop(tokio::time::timeout(INTERVAL, self.upkeep.wake.notified()).await);
        }
    }

    fn look_after(self: &Arc<Self>, replica: &Replica, catalog: &Catalog) {
        let lanes = self.upkeep.lanes(replica.shard.id());
        let lacks_files =
            |view: &ShardView| view.state().levels().files().any(|file| !self.store.files().is_open(file.id));
        self.start_in(&lanes.repair, replica, |view| lacks_files(view).then_some(Chore::Repair));
        if replica.group.leading_term().is_none() || replica.shard.view().state().frozen_by().is_some() {
            return;
        }
        self.start_in(&lanes.short, replica, |view| {
            let job = || {
                Job::next_short(view.state(), replica.shard.delta_load(), &self.upkeep.sizes.borrow()).map(Chore::Job)
            };
            newer_schemas(view, catalog).map(|command| Chore::Propose(Box::new(command))).or_else(job)
        });
        self.start_in(&lanes.long, replica, |view| {
            let urgency = replica.shard.delta_load().urgency();
            let job = Job::next_long(view.state(), urgency)
                .filter(|_| !lacks_files(view) && !self.is_low_on_disk())
                .map(Chore::Job);
            let expiry_due =
                *lanes.tombstones_due.lock() <= Instant::now() && catalog.running_imports().next().is_none();
            let measure = should_measure(view, catalog, urgency).then_some(Chore::Measure);
            measure.or(job).or(expiry_due.then_some(Chore::ExpireTombstones))
        });
        self.start_in(&lanes.shape, replica, |view| {
            if view.state().merging().is_some() {
                return Some(Chore::ConcludeMerge);
            }
            let membership = replica.group.membership()?;
            let known = catalog.route(replica.shard.id());
            let current = known.filter(|known| {
                known.descriptor.as_ref() == Some(view.state().descriptor())
                    && known.membership_index == membership.index()
            });
            let Some(route) = current else { return Some(Chore::Report(membership)) };
            next_move(&membership, self.id(), Goal::new(catalog, &route.placement, &[]))
                .map(|step| Chore::Move(membership, step))
        });
    }

    /// If the lane is free, starts the chore that `due` finds.
    fn start_in(self: &Arc<Self>, lane: &Lane, replica: &Replica, due: impl FnOnce(&ShardView) -> Option<Chore>) {
        let Ok(turn) = lane.clone().try_lock_owned() else { return };
        let Some(chore) = due(&replica.shard.view()) else { return };
        let (member, replica) = (self.clone(), replica.clone());
        self.lifetime.spawn(async move {
            if let Err(error) = member.do_chore(&replica, chore).await.map_err(Error::repeatable) {
                let (node, shard) = (member.id(), replica.shard.id());
                match error.is_retryable() {
                    true => tracing::debug!(node, shard, %error, "upkeep will try again"),
                    false => tracing::warn!(node, shard, %error, "upkeep will try again"),
                }
                tokio::time::sleep(if error.is_retryable() { PAUSE_AFTER_FAILURE } else { 10 * PAUSE_AFTER_FAILURE })
                    .await;
            }
            drop(turn);
            member.upkeep.wake();
        });
    }

    async fn do_chore(&self, replica: &Replica, chore: Chore) -> Result<()> {
        match chore {
            Chore::Repair => self.repair(replica).await,
            Chore::Propose(command) => replica.propose(*command).await.map(drop),
            Chore::Job(job) => self.run_job(replica, job).await.map(drop),
            Chore::Measure => self.measure(replica).await,
            Chore::ExpireTombstones => {
                let (shard, below) = (replica.shard.clone(), version::at(SystemTime::now() - TOMBSTONE_AGE));
                match spawn_background(move || shard.expired_tombstones(below)).await?? {
                    Some(expiry) => drop(replica.propose(Command::ExpireTombstones(expiry)).await?),
                    None => {
                        *self.upkeep.lanes(replica.shard.id()).tombstones_due.lock() =
                            Instant::now() + TOMBSTONE_CHECK_INTERVAL
                    }
                }
                Ok(())
            }
            Chore::ConcludeMerge => {
                let merge = replica.shard.view().state().merging().cloned();
                if let Some(merge) = merge { self.conclude_merge(replica, merge).await } else { Ok(()) }
            }
            Chore::Report(membership) => {
                self.report(vec![replica.route(&membership)]).await?;
                // Otherwise this node's copy might not show it yet, and it would be reported again.
                self.fresh_catalog(Deadline::after(PATIENCE)).await.map(drop)
            }
            Chore::Move(membership, step) => self.make_move(&replica.group, &membership, step).await,
        }
    }

    pub async fn make_move(&self, group: &concord_raft::Group, from: &Membership, step: Move) -> Result<()> {
        match step {
            Move::Change(change) => {
                let changed = async {
                    group.change_membership(from, change).await.map_err(|error: ProposeError| Error::unavailable(error))
                };
                Deadline::after(PATIENCE).limit(changed).await?;
                tracing::info!(node = self.id(), group = group.id(), ?change, "changed a membership");
                failpoint("membership-changed");
                Ok(())
            }
            Move::HandOver(node) => {
                group.hand_over(node).await;
                let replaced = tokio::time::timeout(HAND_OVER_WAIT, group.leader_replaced(self.id())).await;
                replaced.map_err(|_| Error::unavailable(format!("node {node} did not take over")))
            }
        }
    }

    /// Counts a shard's bytes, and splits it if there are too many.
    async fn measure(&self, replica: &Replica) -> Result<()> {
        let view = replica.shard.view();
        let (epoch, (estimated_before, _)) = (view.state().descriptor().epoch, view.estimated_bytes());
        let measured = spawn_background(move || view.measure()).await??;
        let settings = self.catalog().settings();
        if let Some(middle) =
            measured.middle.filter(|_| settings.automatic() && measured.bytes >= settings.split_bytes())
        {
            let lanes = self.upkeep.lanes(replica.shard.id());
            let _turn = lanes.shape.lock().await;
            return self.split(replica, epoch, middle.into()).await;
        }
        let written_meanwhile = replica.shard.view().estimated_bytes().0.saturating_sub(estimated_before);
        // A single row above the split size must not be measured for ever.
        let bytes = measured.bytes.min(if settings.automatic() { settings.split_bytes() - 1 } else { u64::MAX })
            + written_meanwhile;
        replica.propose(Command::SetSize(SetSize { epoch, bytes })).await.map(drop)
    }

    /// Carries out an operator's or the steward's order, if this node leads the shard.
    pub async fn obey_order(&self, order: ShardOrder) -> Result<Answer<()>> {
        let Ok(replica) = self.replica(order.shard_id) else { return Ok(Answer::Redirect(None)) };
        if replica.group.leading_term().is_none() {
            return Ok(Answer::Redirect(replica.group.leader()));
        }
        replica.shard.view().state().check_epoch(order.epoch)?;
        let lanes = self.upkeep.lanes(order.shard_id);
        let _turn = match order.order {
            Some(Order::Flush(_) | Order::Compact(_)) => None,
            _ => Some(lanes.shape.lock().await),
        };
        match order.order.ok_or_else(|| Error::invalid("the order is empty"))? {
            Order::Flush(_) => self.flush_now(&replica).await,
            Order::Compact(table_id) => self.compact_now(&replica, table_id).await,
            Order::SplitAt(key) => self.split(&replica, order.epoch, key).await,
            Order::Absorb(source) => self.absorb(&replica, order.epoch, source).await,
            Order::HandOverTo(node) if node == self.id() => Ok(()),
            Order::HandOverTo(node) => {
                let ready = |membership: &Membership| {
                    membership
                        .members
                        .iter()
                        .any(|member| member.node == node && member.voter && member.up && member.caught_up)
                };
                let membership = replica
                    .group
                    .membership()
                    .filter(ready)
                    .ok_or_else(|| Error::unavailable(format!("node {node} cannot lead now")))?;
                self.make_move(&replica.group, &membership, Move::HandOver(node)).await
            }
        }
        .map(Answer::Done)
    }
}

/// The command that gives a shard the catalog's tables, if it lacks them.
fn newer_schemas(view: &ShardView, catalog: &Catalog) -> Option<Command> {
    let (range, version, feature_level) =
        (view.state().range(), catalog.state.schemas_version, catalog.state.feature_level);
    (version > 0 && view.state().lags_behind(version, feature_level, catalog.tables_in(&range))).then(|| {
        let tables = catalog.tables_in(&range).map(|table| (**table).clone()).collect();
        Command::SetSchemas(SetSchemas {
            epoch: view.state().descriptor().epoch,
            schemas: Some(SchemaSet { version, feature_level, tables }),
        })
    })
}

/// A scan is worth it if the shard may be due to split, or has changed much and is now quiet.
fn should_measure(view: &ShardView, catalog: &Catalog, urgency: Urgency) -> bool {
    let ((estimated, unmeasured), settings) = (view.estimated_bytes(), catalog.settings());
    let quiet = urgency == Urgency::Quiet;
    let may_split = settings.automatic()
        && estimated >= settings.split_bytes()
        && (quiet || unmeasured >= settings.split_bytes() / 8);
    may_split || (quiet && unmeasured > estimated / 4)
}
