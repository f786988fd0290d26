//! What a survivor has, once it has applied all of its logs, and the file that tells the others.
//!
//! A follower cannot know which of its last entries were committed, and any may have been
//! acknowledged, so all are applied. The report notes the splits and merges among them, as another
//! survivor may know that they never took effect.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use concord_proto::Newer;
use concord_proto::internal::{LogId, NodeRecord, ShardDescriptor, SurvivingReplica, SurvivorReport};
use concord_raft::{StateMachine, StoredLogs, founding_position};
use concord_shard::{Fault, Shard, Store};
use prost::Message;

use crate::catalog::{CATALOG_GROUP, CatalogMachine};
use crate::node::folder::Membership;
use crate::{Error, Result};

const FORMAT: u32 = 1;
/// A file is this, the CRC-32 of the rest, and the report.
const MAGIC: &[u8; 8] = b"CNCRDRPT";

pub(super) fn node_id(report: &SurvivorReport) -> u64 {
    report.node.as_ref().map_or(0, |node| node.id)
}

pub(super) fn make(
    logs: &StoredLogs,
    store: &Store,
    catalog: &CatalogMachine,
    membership: &Membership,
    folder_id: u64,
) -> Result<SurvivorReport> {
    if let Some(position) = catalog.position() {
        logs.replay(CATALOG_GROUP, position, |position, command| {
            catalog.apply(position, command).map(|_| ControlFlow::Continue(()))
        })?;
    }
    let (mut replay, mut replayed) = (Replay::default(), HashSet::new());
    // From right to left, so that the source of a merge has come to its end before its target commits.
    while let Some(shard) = rightmost(store, &replayed) {
        replayed.insert(shard.id());
        replay.apply_log(logs, store, &shard)?;
    }

    let (id, catalog) = (membership.node_id, catalog.current());
    let address = catalog.node(id).map(|node| &node.address).or(membership.first_peers.get(&id));
    Ok(SurvivorReport {
        format: FORMAT,
        cluster_id: membership.cluster_id,
        node: Some(NodeRecord { id, folder_id, address: address.cloned().unwrap_or_default(), ..Default::default() }),
        catalog: catalog.state.position.is_some().then(|| catalog.state.clone()),
        replicas: store.shards().iter().filter_map(|shard| replay.describe(shard)).collect(),
    })
}

fn rightmost(store: &Store, except: &HashSet<u64>) -> Option<Arc<Shard>> {
    let shards = store.shards().into_iter().filter(|shard| !except.contains(&shard.id()));
    shards.max_by_key(|shard| shard.view().state().descriptor().start_key.clone())
}

/// The splits and merges that were found only in logs.
#[derive(Default)]
struct Replay {
    /// By child: its parent, and the last entry of that.
    parents: HashMap<u64, (u64, Option<LogId>)>,
    /// By target: its sources, as they were before they froze.
    absorbed: HashMap<u64, Vec<ShardDescriptor>>,
}

impl Replay {
    fn apply_log(&mut self, logs: &StoredLogs, store: &Store, shard: &Shard) -> io::Result<()> {
        let Some(position) = shard.view().position().cloned() else { return Ok(()) };
        let (mut children, absorbed) = (Vec::<u64>::new(), self.absorbed.entry(shard.id()).or_default());
        logs.replay(shard.id(), position, |position, command| {
            let before = shard.view();
            match store.apply(shard, position, command) {
                // The source has thawed, so this commit was overruled, and all after it too.
                Err(Fault::NoMergeSource(_)) => return Ok(ControlFlow::Break(())),
                Err(fault) => return Err(fault.into()),
                Ok(outcome) => children.extend(Some(outcome.created_id).filter(|&child| child != 0)),
            }
            if shard.view().state().descriptor().end_key > before.state().descriptor().end_key {
                absorbed.extend(before.state().merging().and_then(|merge| merge.source.clone()));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        let last = shard.view().position().and_then(|position| position.applied);
        self.parents.extend(children.into_iter().map(|child| (child, (shard.id(), last))));
        Ok(())
    }

    fn describe(&self, shard: &Shard) -> Option<SurvivingReplica> {
        let view = shard.view();
        let (position, header) = (view.position()?.clone(), view.header());
        // A child that has had a leader proves its split.
        let parent = self.parents.get(&shard.id()).filter(|_| position.applied == founding_position(&[]).applied);
        let (origin_shard, origin_entry) = parent.copied().unwrap_or((shard.id(), position.applied));
        Some(SurvivingReplica {
            descriptor: Some(view.state().descriptor().clone()),
            position: Some(position),
            schemas: header.meta.and_then(|meta| meta.schemas),
            high_water_version: header.progress.map_or(0, |progress| progress.high_water_version),
            origin_shard,
            origin_entry,
            absorbed: self.absorbed.get(&shard.id()).cloned().unwrap_or_default(),
        })
    }
}

pub(super) fn write(report: &SurvivorReport, path: &Path) -> Result<()> {
    let body = report.encode_to_vec();
    let write = || -> io::Result<()> {
        // It holds the whole catalog, with the hashes of tokens.
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        file.write_all(&[&MAGIC[..], &crc32fast::hash(&body).to_le_bytes()[..], &body[..]].concat())?;
        file.sync_all()
    };
    write().map_err(|error| Error::invalid(format!("cannot write the report {}: {error}", path.display())))
}

pub(super) fn read(path: &Path) -> Result<SurvivorReport> {
    let shown = path.display();
    let stored = fs::read(path).map_err(|error| Error::invalid(format!("cannot read the report {shown}: {error}")))?;
    let damaged = || Error::invalid(format!("{shown} is damaged, or is no report of `concord recover`"));
    let parts = stored.strip_prefix(&MAGIC[..]).and_then(|rest| rest.split_first_chunk::<4>());
    let (_, body) =
        parts.filter(|(crc, body)| u32::from_le_bytes(**crc) == crc32fast::hash(body)).ok_or_else(damaged)?;
    let report = SurvivorReport::decode(body).map_err(|_| damaged())?;
    Newer::check_format("a report", report.format, FORMAT)
        .and_then(|()| Newer::check_whole("a report", &report, body.len()))
        .map_err(|newer| Error::conflict(newer).within(&shown))?;
    Ok(report)
}
