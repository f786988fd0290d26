//! The steps of a search over this node's replicas. Most take microseconds, and a hand-over to
//! another thread would cost more than they do, so only heavy ones leave the calling task.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use concord_codec::KeyRange;
use concord_fts::{IndexKey, ScoredKey, Statistics, TopHits};
use concord_proto::internal::ShardTable;
use concord_proto::internal::search_step::Begin;
use concord_proto::v1::FtsQueryInfo;
use concord_shard::{FileStore, PinnedIndex, ShardSearch};
use futures::future::try_join_all;
use tokio::task::spawn_blocking;

use super::{Failure, REPLY_BYTES_MAX, too_large};
use crate::deadline::Deadline;
use crate::member::{Member, Replica, check_view};
use crate::{Error, Result};

/// Work below these sizes is done in the calling task. A top-k search reads few of its postings, and a count all.
const LIGHT_POSTINGS_MAX: u64 = 4 << 20;
const LIGHT_COUNTED_POSTINGS_MAX: u64 = 256 << 10;
const LIGHT_HITS_MAX: usize = 100;
const LIGHT_TEXT_BYTES_MAX: usize = 256;

/// A node's best hits, and its number of matches if they were counted.
pub(super) struct Found {
    pub hits: Vec<ScoredKey>,
    pub count: u64,
}

/// Stops work on another thread when its request has gone.
#[derive(Default)]
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub(super) struct LocalSearch {
    /// In key order.
    shards: Vec<ShardSearch>,
    count: bool,
    light: bool,
    guard: FileGuard,
    _cancel: CancelOnDrop,
}

async fn run<T: Send + 'static>(
    light: bool,
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    if light { work() } else { spawn_blocking(work).await? }
}

/// Voids the steps of a search if an index file of the node is touched during it.
#[derive(Clone)]
struct FileGuard {
    files: Arc<FileStore>,
    since: u64,
}

impl FileGuard {
    fn new(files: &Arc<FileStore>) -> Self {
        Self { files: files.clone(), since: files.notice_tampering() }
    }

    fn around<T, W: FnOnce() -> Result<T, Failure>>(&self, work: W) -> impl FnOnce() -> Result<T, Failure> + use<T, W> {
        let Self { files, since } = self.clone();
        move || files.unless_tampered(since, work)
    }
}

fn blame<E: Into<Error>>(at: &ShardTable) -> impl Fn(E) -> Failure + use<E> {
    let shard_id = at.shard_id;
    move |error| Failure(Some(shard_id), error.into())
}

impl LocalSearch {
    /// Pins a view of each shard, and returns their statistics.
    pub async fn begin(member: &Member, begin: Begin, deadline: Deadline) -> Result<(Self, Statistics), Failure> {
        let replica = |at: &ShardTable| Ok((*at, member.replica(at.shard_id).map_err(blame(at))?));
        let replicas: Vec<(ShardTable, Replica)> = begin.shards.iter().map(replica).collect::<Result<_, Failure>>()?;
        let read = begin.read();
        let barriers: Vec<_> = replicas
            .iter()
            .map(|(at, replica)| async move { replica.pass_barrier(read, deadline).await.map_err(blame(at)) })
            .collect();
        try_join_all(barriers).await?;

        let guard = FileGuard::new(member.store.files());
        let (info, cancel) = (begin.info.unwrap_or_default(), CancelOnDrop::default());
        let index_id = info.index_id.unwrap_or_default();
        let key = move |at: &ShardTable| IndexKey { table_id: at.table_id, index_id };
        let ready: Vec<Option<PinnedIndex>> =
            replicas.iter().map(|(at, replica)| replica.shard.try_pin_index(key(at))).collect();
        let light = ready.iter().all(Option::is_some) && text_bytes(&info) <= LIGHT_TEXT_BYTES_MAX;
        let (range, cancelled) = (KeyRange::new(&begin.start_key, &begin.end_key), cancel.0.clone());
        let bind = move || {
            let bind_one = |((at, replica), ready): (&(ShardTable, Replica), Option<PinnedIndex>)| {
                let pinned = ready.map_or_else(|| replica.shard.pin_index(key(at)), Ok).map_err(blame(at))?;
                check_view(pinned.view(), at).map_err(blame(at))?;
                ShardSearch::new(pinned, &info, &range, cancelled.clone()).map_err(blame(at))
            };
            replicas.iter().zip(ready).map(bind_one).collect::<Result<Vec<_>, _>>()
        };
        let mut shards = run(light, guard.around(bind)).await?;

        let postings = shards.iter().map(ShardSearch::postings).sum::<Option<u64>>();
        let postings_max = if begin.count { LIGHT_COUNTED_POSTINGS_MAX } else { LIGHT_POSTINGS_MAX };
        let light = postings.is_some_and(|postings| postings <= postings_max)
            && shards.iter().all(|shard| shard.query().limit() <= LIGHT_HITS_MAX);
        let gather = move || {
            let first = shards.first().ok_or_else(|| Error::invalid("the search names no shard"))?;
            let mut statistics = Statistics::empty(first.query());
            shards.iter_mut().try_for_each(|shard| shard.add_statistics(&mut statistics))?;
            Ok((shards, statistics))
        };
        let (shards, statistics) = run(light, guard.around(gather)).await?;
        Ok((Self { shards, count: begin.count, light, guard, _cancel: cancel }, statistics))
    }

    pub async fn score(&mut self, table: Statistics) -> Result<Found, Failure> {
        let (mut shards, wants_count) = (std::mem::take(&mut self.shards), self.count);
        let score = move || {
            // One list for all shards, so that each starts from the floor that the others reached.
            let (mut top, mut count) = (TopHits::new(shards.first().map_or(0, |shard| shard.query().limit())), 0);
            for shard in &mut shards {
                shard.collect(&table, &mut top)?;
                count += if wants_count { shard.count()? } else { 0 };
            }
            Ok((shards, Found { hits: top.into_sorted(), count }))
        };
        let found;
        (self.shards, found) = run(self.light, self.guard.around(score)).await?;
        Ok(found)
    }

    /// The cells of hits, from the views that they were found in.
    pub async fn fetch(&mut self, keys: Vec<Bytes>) -> Result<Vec<Bytes>, Failure> {
        let shards = std::mem::take(&mut self.shards);
        let light = keys.len() <= LIGHT_HITS_MAX;
        let fetch = move || {
            let mut bytes = 0;
            let fetch_one = |key: &Bytes| {
                let shard = shards.iter().find(|shard| *key < shard.view().state().descriptor().end_key);
                let cells = shard
                    .map(|shard| shard.view().with_row(key, |_, cells| Bytes::copy_from_slice(cells)))
                    .transpose()?;
                let cells = cells.flatten().ok_or_else(|| {
                    Error::internal("the index has a row that the table lacks; run `concord cluster verify`")
                })?;
                bytes += cells.len();
                if bytes > REPLY_BYTES_MAX { Err(too_large().into()) } else { Ok(cells) }
            };
            keys.iter().map(fetch_one).collect()
        };
        run(light, fetch).await
    }
}

fn text_bytes(info: &FtsQueryInfo) -> usize {
    info.query_text.len() + info.match_expr.as_ref().map_or(0, |expression| expression.text.len())
}
