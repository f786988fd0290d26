//! All of a node's groups: starting them, watching them, and stopping them.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use concord_proto::Newer;
use concord_proto::internal::Recipient;
use futures::FutureExt;
use futures::future::BoxFuture;
use openraft::storage::RaftLogStorage;
use openraft::{Config, SnapshotPolicy};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::TaskTracker;
use tonic::Status;

use crate::log::{Change, Log, LogDatabase};
use crate::machine::{Adapter, blocking, meta_of};
use crate::network::Network;
use crate::purge::purge_logs;
use crate::types::{Raft, Vote, replica_id};
use crate::{Group, Peers, StateMachine, added_at, node_of};

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
/// How long a call waits for a replica that a split is about to make.
const SPLIT_WAIT: Duration = Duration::from_millis(250);

/// The node's state machines.
pub trait Machines: Send + Sync + 'static {
    /// A group's state machine: the one that the node has, or else an empty one.
    fn machine(&self, group: u64) -> io::Result<Arc<dyn StateMachine>>;

    /// Whether the node has removed this replica, which must then never come back.
    fn was_removed(&self, group: u64, replica: u64) -> io::Result<bool>;

    /// Whether another group on this node may yet make this one, which saves a snapshot.
    fn expects_split(&self, group: u64) -> bool;

    /// If a command has a part that travels beside the log, the work that gets it from the leader's
    /// node and syncs it. The entry is appended only after that.
    fn fetch_payload(&self, _group: u64, _command: &Bytes, _leader: u64) -> Option<PayloadFetch> {
        None
    }
}

/// Ends in a guard, which is kept until [`Group::last_log_index`] counts the entry.
pub type PayloadFetch = BoxFuture<'static, io::Result<Box<dyn Send>>>;

#[derive(Clone, Debug)]
pub struct HostSettings {
    /// About how much of each group's log is kept for replicas that fall behind.
    pub log_retention_bytes: u64,
    /// The size of each of the logs' three write buffers, and of their cache. A group keeps a quarter
    /// as much of its newest entries in memory.
    pub log_buffer_bytes: usize,
}

impl Default for HostSettings {
    fn default() -> Self {
        Self { log_retention_bytes: 64 << 20, log_buffer_bytes: 16 << 20 }
    }
}

fn raft_config() -> Config {
    Config {
        // A new leader is chosen one lease (the longest timeout) and one timeout after the last heartbeat.
        heartbeat_interval: HEARTBEAT_INTERVAL.as_millis() as u64,
        enable_heartbeat: false,
        election_timeout_min: 400,
        election_timeout_max: 800,
        enable_pre_vote: Some(true),
        // A restarted leader does not know its commit index, and must be elected again.
        enable_leader_restore: Some(false),
        // A leader that hears nobody falls silent, so that followers who still hear it elect another.
        quorum_loss_probe_interval: Some(1600),
        backoff: Some("20ms 50ms 100ms 200ms 200ms 200ms".to_owned()),
        max_payload_entries: 4096,
        // Logs are purged by size, which openraft does not know.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    }
}

/// A node's Raft groups.
pub struct Host {
    peers: Arc<Peers>,
    pub(crate) database: Arc<LogDatabase>,
    pub(crate) machines: Arc<dyn Machines>,
    config: Arc<Config>,
    groups: RwLock<HashMap<u64, Arc<Group>>>,
    /// Held while a group starts, so that none starts twice.
    starting: tokio::sync::Mutex<()>,
    started: watch::Sender<()>,
    receiving: Arc<Mutex<HashSet<u64>>>,
    failure: watch::Sender<Option<String>>,
    may_campaign: AtomicBool,
    closed: CancellationToken,
    tasks: TaskTracker,
}

/// The right to receive a snapshot for a group, which only one transfer has at a time.
pub(crate) struct Receiving {
    pub machine: Arc<dyn StateMachine>,
    group: u64,
    receiving: Arc<Mutex<HashSet<u64>>>,
}

impl Drop for Receiving {
    fn drop(&mut self) {
        self.receiving.lock().remove(&self.group);
    }
}

impl Host {
    /// Opens the logs in `folder`. No group runs until it is started. `lock` is kept until the
    /// logs have closed.
    pub fn open(
        folder: &Path,
        lock: impl Send + Sync + 'static,
        peers: Arc<Peers>,
        machines: Arc<dyn Machines>,
        settings: HostSettings,
    ) -> io::Result<Arc<Self>> {
        let host = Arc::new(Self {
            peers,
            database: Arc::new(LogDatabase::open(folder, settings.log_buffer_bytes, lock)?),
            machines,
            config: Arc::new(raft_config().validate().map_err(io::Error::other)?),
            groups: RwLock::default(),
            starting: Default::default(),
            started: watch::Sender::new(()),
            receiving: Arc::default(),
            failure: watch::Sender::new(None),
            may_campaign: AtomicBool::new(true),
            closed: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        for group in host.database.groups()? {
            if host.machines.was_removed(group, host.own_replica(group)?)? {
                host.database.submit(group, Change::Erase, drop);
            }
        }
        host.spawn(send_heartbeats(Arc::downgrade(&host)));
        host.spawn(purge_logs(Arc::downgrade(&host), settings.log_retention_bytes));
        Ok(host)
    }

    pub fn peers(&self) -> &Arc<Peers> {
        &self.peers
    }

    pub fn group(&self, id: u64) -> Option<Arc<Group>> {
        self.groups.read().get(&id).cloned()
    }

    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.groups.read().values().cloned().collect()
    }

    pub(crate) fn replica(&self, to: Recipient) -> Option<Arc<Group>> {
        self.group(to.group).filter(|group| group.replica == to.replica)
    }

    /// Like [`Self::replica`], but it waits a moment for one that a split is about to make.
    pub(crate) async fn await_replica(&self, to: Recipient) -> Option<Arc<Group>> {
        let mut started = self.started.subscribe();
        if added_at(to.replica) == 0 {
            drop(tokio::time::timeout(SPLIT_WAIT, started.wait_for(|()| self.group(to.group).is_some())).await);
        }
        self.replica(to)
    }

    /// Whether a replica that the node does not have should come by a snapshot.
    pub(crate) fn wants_snapshot(&self, to: Recipient) -> bool {
        let comes_by_split = added_at(to.replica) == 0 && self.machines.expects_split(to.group);
        !comes_by_split && self.check_recipient(to).is_ok()
    }

    /// The replica that a vote is asked of. A node that got past a split by a snapshot lacks the
    /// child, and only a leader can send it that; so it starts the replica empty, to elect one.
    pub(crate) async fn voter(&self, to: Recipient) -> Option<Arc<Group>> {
        match self.await_replica(to).await {
            None if added_at(to.replica) == 0 && self.wants_snapshot(to) => {
                self.start(to.group, Some(to.replica), self.machines.machine(to.group).ok()?).await.ok()
            }
            found => found,
        }
    }

    fn check_recipient(&self, to: Recipient) -> Result<(), Status> {
        let other_replica = self.group(to.group).is_some_and(|group| group.replica != to.replica);
        if node_of(to.replica) != self.peers.node_id()
            || other_replica
            || self.machines.was_removed(to.group, to.replica)?
        {
            return Err(Status::failed_precondition("the node has removed that replica, or has another"));
        }
        Ok(())
    }

    fn own_replica(&self, group: u64) -> io::Result<u64> {
        Ok(self.database.replica(group)?.unwrap_or(replica_id(self.peers.node_id(), 0)))
    }

    /// Stops a group for good. `remove_state` must durably make [`Machines::was_removed`] true for
    /// the replica that it is given; then the log is erased.
    pub async fn remove_group(
        &self,
        id: u64,
        remove_state: impl FnOnce(u64) -> io::Result<()> + Send + 'static,
    ) -> io::Result<()> {
        let _starting = self.starting.lock().await;
        let Some(group) = self.groups.write().remove(&id) else { return Ok(()) };
        group.removed.cancel();
        drop(group.raft.shutdown().await);
        blocking(move || remove_state(group.replica)).await?;
        self.database.write(id, Change::Erase).await
    }

    /// Starts the group of a state machine that the node already has.
    pub async fn start_group(&self, id: u64) -> io::Result<Arc<Group>> {
        self.start(id, None, self.machines.machine(id)?).await
    }

    pub(crate) async fn start(
        &self,
        id: u64,
        replica: Option<u64>,
        machine: Arc<dyn StateMachine>,
    ) -> io::Result<Arc<Group>> {
        let _starting = self.starting.lock().await;
        if let Some(group) = self.group(id) {
            let same = replica.is_none_or(|replica| replica == group.replica);
            return if same { Ok(group) } else { Err(io::Error::other("the node has another replica of the group")) };
        } else if self.closed.is_cancelled() {
            return Err(io::Error::other("the node is stopping"));
        }
        let stored = self.own_replica(id)?;
        let replica = replica.unwrap_or(stored);
        if replica < stored || self.machines.was_removed(id, replica)? {
            return Err(io::Error::other("the replica was removed from this node"));
        } else if replica > stored {
            // An earlier replica that never got its first snapshot may have left a vote.
            self.database.submit(id, Change::Erase, drop);
            self.database.write(id, Change::Replica(replica)).await?;
        }
        let (mut log, position) = (Log::open(self.database.clone(), id)?, meta_of(machine.position()));
        // No replica may have entries of a leader above its vote, and a founding position has one.
        if let (None, Some(applied)) = (log.witness().vote, position.last_log_id) {
            // The log is about to start after this position, so a power cut must not take the state back.
            let founded = machine.clone();
            blocking(move || founded.sync()).await?;
            log.save_vote(&Vote::new(applied.leader_id.term, applied.leader_id.node_id)).await?;
        }

        let (adapter, applied) = Adapter::new(machine);
        let network = Network {
            group: id,
            peers: self.peers.clone(),
            log: log.clone(),
            snapshots_under_way: Arc::default(),
            held_by_all: Arc::default(),
        };
        let raft =
            Raft::new(replica, self.config.clone(), network.clone(), log, adapter).await.map_err(io::Error::other)?;
        if raft.voter_ids().eq([replica]) {
            raft.trigger().elect(false).await.map_err(io::Error::other)?;
        }
        let (metrics, removed) = (raft.metrics(), CancellationToken::new());
        let group = Arc::new(Group {
            replica,
            raft,
            metrics,
            network,
            applied,
            rounds: Default::default(),
            removed: removed.clone(),
            unwanted: Default::default(),
            handing_over: Default::default(),
        });
        self.groups.write().insert(id, group.clone());
        if !self.may_campaign.load(Ordering::SeqCst) {
            group.raft.runtime_config().elect(false);
        }
        self.started.send_replace(());
        self.spawn(removed.run_until_cancelled_owned(report_failure(group.clone(), self.failure.clone())).map(drop));
        Ok(group)
    }

    pub(crate) async fn begin_receiving(&self, to: Recipient) -> Result<Receiving, Status> {
        // An earlier replica that is being removed must be gone first.
        let _starting = self.starting.lock().await;
        self.check_recipient(to)?;
        let machine = self.machines.machine(to.group)?;
        if !self.receiving.lock().insert(to.group) {
            return Err(Status::unavailable("another snapshot of this group is being received"));
        }
        Ok(Receiving { machine, group: to.group, receiving: self.receiving.clone() })
    }

    /// Completes, with the cause, if a group fails for good. The node must then stop.
    pub async fn failed(&self) -> String {
        let mut failure = self.failure.subscribe();
        failure.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone()).unwrap_or_default()
    }

    /// Makes [`Self::failed`] complete.
    pub(crate) fn stop_at(&self, newer: &Newer) {
        self.failure.send_modify(|first| *first = first.take().or_else(|| Some(newer.to_string())));
    }

    /// From now on no replica here stands for election, or takes over from a leader. All still vote.
    pub fn stop_campaigning(&self) {
        self.may_campaign.store(false, Ordering::SeqCst);
        self.groups().iter().for_each(|group| group.raft.runtime_config().elect(false));
    }

    /// Stops every group.
    pub async fn shut_down(&self) {
        self.closed.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        let _starting = self.starting.lock().await;
        let groups = std::mem::take(&mut *self.groups.write());
        futures::future::join_all(groups.values().map(|group| group.raft.shutdown())).await;
    }

    pub(crate) fn closed(&self) -> WaitForCancellationFutureOwned {
        self.closed.clone().cancelled_owned()
    }

    pub(crate) async fn until_closed<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.closed.run_until_cancelled(work).await
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(self.closed.clone().run_until_cancelled_owned(task));
    }
}

/// openraft tells nobody when a group's task fails or panics, so each group is watched.
async fn report_failure(group: Arc<Group>, failure: watch::Sender<Option<String>>) {
    let (mut snapshots, mut applied) = (group.raft.watch_snapshot_progress(), group.applied.clone());
    let state_machine_ended = applied.wait_for(|_| false);
    tokio::select! {
        _ = snapshots.wait_until(|_| false) => {}
        _ = state_machine_ended => {}
    }
    // The Raft task stops soon after its state machine, and knows why.
    let stopped = tokio::time::timeout(Duration::from_secs(1), snapshots.wait_until(|_| false)).await;
    let cause = match (stopped, group.raft.is_initialized().await) {
        (Ok(_), Err(fatal)) => fatal.to_string(),
        _ => "its state machine ended".to_owned(),
    };
    if group.removed.is_cancelled() {
        return;
    }
    let message = format!("Raft group {} failed: {cause}", group.id());
    tracing::error!("{message}");
    failure.send_modify(|first| *first = first.take().or(Some(message)));
}

/// All groups beat at the same moment, so that their heartbeats to a node share a frame.
async fn send_heartbeats(host: Weak<Host>) {
    let mut beats = tokio::time::interval(HEARTBEAT_INTERVAL);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        beats.tick().await;
        let Some(host) = host.upgrade() else { return };
        for group in host.groups().iter().filter(|group| group.raft.is_leader()) {
            // A group whose queue is full is busy replicating, and must not hold up the others.
            drop(tokio::task::coop::unconstrained(group.raft.trigger().heartbeat()).now_or_never());
        }
    }
}
