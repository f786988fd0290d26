//! The steps of a search over this node's replicas. Most take microseconds, and a hand-over to
//! another thread would cost more than they do, so only heavy ones leave the calling task.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use concord_codec::KeyRange;
use concord_fts::{Expands, IndexKey, Query, Statistics};
use concord_proto::internal::search_step::Begin;
use concord_proto::internal::{FindingsReport, Presentation, Selection, ShardTable};
use concord_proto::v1::{Hit, ReadMode};
use concord_shard::{FileStore, PinnedIndex, Shard, ShardSearch};
use futures::TryFutureExt;
use futures::future::try_join_all;
use prost::Message;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use super::{Failure, REPLY_BYTES_MAX, too_large};
use crate::background::spawn_background;
use crate::deadline::Deadline;
use crate::member::{Member, Replica, check_view};
use crate::{Error, Result};

/// Work below these sizes is done in the calling task. A plain top-k search reads few of its
/// postings, a count or a phrase may read all, and a filter may read a row for each.
const LIGHT_POSTINGS_MAX: u64 = 4 << 20;
const LIGHT_EXHAUSTIVE_POSTINGS_MAX: u64 = 256 << 10;
const LIGHT_FILTERED_POSTINGS_MAX: u64 = 1 << 10;
const LIGHT_PREFIX_ROWS_MAX: u64 = 2 << 20;
const LIGHT_HITS_MAX: usize = 100;
const LIGHT_REQUEST_BYTES_MAX: usize = 256;

/// Stops work on another thread when its request has gone.
#[derive(Default)]
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub(super) struct LocalSearch {
    search: Arc<ShardSearch>,
    /// Of the whole table, once they are known.
    statistics: Statistics,
    presentation: Presentation,
    light: bool,
    turns: Arc<Semaphore>,
    guard: FileGuard,
    _cancel: CancelOnDrop,
}

async fn run<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    light: bool,
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    if light {
        return work();
    }
    let turn = turns.clone().acquire_owned().await;
    spawn_blocking(move || (work(), turn).0).await?
}

fn is_light(search: &ShardSearch) -> bool {
    let (query, Selection { filter, sort, count_by, .. }) = (search.query(), search.query().selection());
    let postings_max = match query.is_exhaustive() {
        _ if filter.is_some() || !sort.is_empty() || !count_by.is_empty() => LIGHT_FILTERED_POSTINGS_MAX,
        true => LIGHT_EXHAUSTIVE_POSTINGS_MAX,
        false => LIGHT_POSTINGS_MAX,
    };
    search.postings().is_some_and(|postings| postings <= postings_max)
        && query.limit() <= LIGHT_HITS_MAX
        && filter.as_ref().is_none_or(|filter| filter.encoded_len() <= LIGHT_REQUEST_BYTES_MAX)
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

    /// For a step before the hits are found.
    fn around<T, W: FnOnce() -> Result<T, Failure>>(&self, work: W) -> impl FnOnce() -> Result<T, Failure> + use<T, W> {
        let Self { files, since } = self.clone();
        move || files.blaming_tampering(since, work)
    }
}

fn merge_beside(shard: Arc<Shard>, index: IndexKey) {
    spawn_background(move || {
        if let Err(error) = shard.merge_delta(index) {
            tracing::warn!(shard = shard.id(), %error, "could not merge the segments of new rows");
        }
    });
}

fn blame<E: Into<Error>>(at: &ShardTable) -> impl Fn(E) -> Failure + use<E> {
    let shard_id = at.shard_id;
    move |error| Failure(Some(shard_id), error.into())
}

pub(super) fn replicas_of(member: &Member, shards: &[ShardTable]) -> Result<Vec<(ShardTable, Replica)>, Failure> {
    shards.iter().map(|at| Ok((*at, member.replica(at.shard_id).map_err(blame(at))?))).collect()
}

/// Ends in whether the replicas had all that the read must see by the time of this call, and so any view pinned since.
pub(super) fn pass_barriers(
    replicas: &[(ShardTable, Replica)],
    read: ReadMode,
    deadline: Deadline,
) -> impl Future<Output = Result<bool, Failure>> + use<> {
    let pass = |(at, replica): &(ShardTable, Replica)| {
        let (applied, blame, replica) = (replica.shard.view().applied_index(), blame(at), replica.clone());
        async move { replica.pass_barrier(read, deadline).await.map(|needed| needed <= applied).map_err(blame) }
    };
    try_join_all(replicas.iter().map(pass)).map_ok(|had_all| !had_all.contains(&false))
}

impl LocalSearch {
    /// Pins a view of each shard, and returns their statistics.
    pub async fn begin(member: &Member, begin: Begin, deadline: Deadline) -> Result<(Self, Statistics), Failure> {
        let replicas = replicas_of(member, &begin.shards)?;
        pass_barriers(&replicas, begin.read(), deadline).await?;

        let (guard, turns) = (FileGuard::new(member.store.files()), member.search_turns.clone());
        let (info, cancel) = (begin.info.unwrap_or_default(), CancelOnDrop::default());
        let outline = Query::validate_info(&info)?;
        let key = move |at: &ShardTable| IndexKey { table_id: at.table_id, index_id: outline.index_id };
        let try_pin = |(at, replica): &(ShardTable, Replica)| replica.shard.try_pin_index(key(at));
        let ready: Vec<Option<PinnedIndex>> = guard.around(|| Ok(replicas.iter().map(try_pin).collect()))()?;
        let rows = || ready.iter().flatten().map(PinnedIndex::indexed_rows).sum::<u64>();
        let expands_much = match outline.expands {
            Expands::Never => false,
            Expands::Narrowly => rows() > LIGHT_PREFIX_ROWS_MAX,
            Expands::Far => true,
        };
        let binds_here =
            ready.iter().all(Option::is_some) && outline.text_bytes <= LIGHT_REQUEST_BYTES_MAX && !expands_much;
        let (range, cancelled) = (KeyRange::new(&begin.start_key, &begin.end_key), cancel.0.clone());
        let bind = move || {
            let pin = |((at, replica), ready): (&(ShardTable, Replica), Option<PinnedIndex>)| {
                let pinned = ready.map_or_else(|| replica.shard.pin_index(key(at)), Ok).map_err(blame(at))?;
                if !replica.shard.is_merging_delta() && pinned.take_wish_to_merge() {
                    merge_beside(replica.shard.clone(), key(at));
                }
                check_view(pinned.view(), at).map_err(blame(at)).map(|()| pinned)
            };
            let shards = replicas.iter().zip(ready).map(pin).collect::<Result<Vec<_>, _>>()?;
            let selection = begin.selection.unwrap_or_default();
            let bind = |pinned: &PinnedIndex| {
                Ok(pinned.bind(&info)?.selecting(selection.clone()).cancelled_by(cancelled.clone()))
            };
            Ok(ShardSearch::new(shards, range, bind)?)
        };
        let gather = |mut search: ShardSearch| Ok((search.statistics()?, search));
        let (statistics, search) = if binds_here {
            let search = guard.around(bind)()?;
            let light = search.postings().is_some_and(|postings| postings <= LIGHT_POSTINGS_MAX);
            run(&turns, light, guard.around(move || gather(search))).await?
        } else {
            run(&turns, false, guard.around(move || gather(bind()?))).await?
        };
        let (light, presentation) = (is_light(&search), begin.presentation.unwrap_or_default());
        let (table, search) = (Statistics::default(), Arc::new(search));
        Ok((Self { search, statistics: table, presentation, light, turns, guard, _cancel: cancel }, statistics))
    }

    pub async fn find(&mut self, table: Statistics) -> Result<FindingsReport, Failure> {
        let (search, FileGuard { files, since }) = (self.search.clone(), self.guard.clone());
        let find = move || files.unless_tampered(since, || Ok((search.find(&table)?, table)));
        let found;
        (found, self.statistics) = run(&self.turns, self.light, find).await?;
        Ok(found)
    }

    /// What is shown of these hits. This is the last step.
    pub async fn fetch(&mut self, keys: Vec<Bytes>) -> Result<Vec<Hit>, Failure> {
        let (search, table, wanted) = (self.search.clone(), take(&mut self.statistics), take(&mut self.presentation));
        let light = keys.len() <= LIGHT_HITS_MAX && !search.reads_text_for(&wanted);
        let fetch = move || {
            let (mut hits, mut bytes) = (Vec::with_capacity(keys.len()), 0);
            search.present(&keys, &wanted, &table, |hit| {
                bytes += hit.encoded_len();
                hits.push(hit);
                if bytes > REPLY_BYTES_MAX { Err(too_large()) } else { Ok(()) }
            })?;
            Ok(hits)
        };
        run(&self.turns, light, fetch).await
    }
}
