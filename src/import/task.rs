//! One task: the entries of one index in one file. It decodes a chunk at a time, sorts it, and
//! sends each shard's leader its part as a row file. A chunk that goes in twice changes nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use concord_codec::Table;
use concord_codec::tidb::mapping::RowMapper;
use concord_codec::tidb::{Cause, Decoder, Entries, FileError};
use concord_hooks::failpoint;
use concord_proto::internal::catalog_command::Command;
use concord_proto::internal::row_file::Row;
use concord_proto::internal::{AdvanceImport, IngestRequest, RowFile, ShardRoute};
use concord_proto::v1::ImportTask;
use concord_raft::Lane;
use concord_shard::ROW_FILE_FORMAT;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::Input;
use crate::catalog::{Catalog, Route};
use crate::deadline::{Deadline, FOREVER, PATIENCE, Pauses};
use crate::member::{Member, shard_table};
use crate::s3::Buckets;
use crate::{Error, ErrorKind, Result};

/// One is read and decoded while the others are indexed and applied.
const CHUNKS_AT_ONCE: usize = 3;
const SHARDS_AT_ONCE: usize = 8;
/// Keeps a row file inside one message, whatever the flush size.
const CHUNK_BYTES_MAX: usize = 32 << 20;
/// A leader that takes longer is taken to be cut off. Each further attempt gets twice as long.
const FIRST_INGEST_TIME: Duration = Duration::from_secs(15);
/// What a row costs in memory beyond its bytes.
const ROW_OVERHEAD_BYTES: usize = 128;

/// A task as the catalog had it when this attempt began.
pub(super) struct Task {
    pub job_id: u64,
    pub number: u32,
    pub keyspace_id: Option<u32>,
    pub max_kv_bytes: u64,
    pub record: ImportTask,
}

struct Converter {
    decoder: Decoder,
    mapper: RowMapper,
    version: u64,
    max_kv_bytes: u64,
    file_bytes: u64,
    chunk_bytes: usize,
    /// The most rows in one row file. It falls when the rows that they are merged with are long.
    rows_max: AtomicUsize,
}

#[derive(Default)]
struct Chunk {
    rows: Vec<Row>,
    /// With those that repeat a key.
    entries: u64,
    /// The offset of the first entry that is not in it.
    end: u64,
    /// What is wrong with that entry.
    failure: Option<Error>,
}

impl Converter {
    /// Decodes whole entries from `data`, which starts at `offset`, until it has a chunk's worth.
    fn convert(&self, data: &[u8], offset: u64) -> Chunk {
        let (mut entries, mut bytes) = (Entries::new(data, offset, self.max_kv_bytes), 0);
        let (mut chunk, has_more) =
            (Chunk { end: offset, ..Chunk::default() }, offset + (data.len() as u64) < self.file_bytes);
        while bytes < self.chunk_bytes {
            let row = match entries.next_entry() {
                Ok(None) => break,
                Err(FileError { cause: Cause::CutShort, .. }) if has_more => break,
                Ok(Some(entry)) => self.decoder.decode(&entry).map_err(Error::invalid).and_then(|document| {
                    let row = document.map(|document| self.mapper.encode(&document)).transpose();
                    row.map_err(|error| Error::invalid(format!("at offset {}: {error}", entry.offset)))
                }),
                Err(error) => Err(Error::invalid(error)),
            };
            match row {
                Ok(Some(row)) => {
                    bytes += row.key.len() + row.cells.len() + ROW_OVERHEAD_BYTES;
                    chunk.rows.push(Row { key: row.key.into(), cells: row.cells.into() });
                }
                Ok(None) => {}
                Err(failure) => {
                    chunk.failure = Some(failure);
                    break;
                }
            }
            chunk.end = entries.offset();
        }
        chunk.entries = chunk.rows.len() as u64;
        chunk.rows.sort_by(|a, b| a.key.cmp(&b.key));
        // The first stays, as it does when the two are in different chunks.
        chunk.rows.dedup_by(|a, b| a.key == b.key);
        chunk
    }

    async fn next_chunk(self: &Arc<Self>, input: &Input<'_>, offset: u64) -> Result<Chunk> {
        let mut bytes = self.chunk_bytes as u64;
        loop {
            let (data, converter) = (input.read(offset, bytes).await?, self.clone());
            let chunk = spawn_blocking(move || converter.convert(&data, offset)).await?;
            if chunk.end > offset || chunk.failure.is_some() {
                return Ok(chunk);
            }
            bytes *= 2;
        }
    }
}

fn table_of<'c>(catalog: &'c Catalog, task: &ImportTask) -> Result<&'c Arc<Table>> {
    catalog.table_by_id(task.table_id).ok_or_else(|| Error::conflict(format!("table `{}` was dropped", task.table)))
}

impl Member {
    /// Runs a task from its last recorded offset. It waits for the cluster for as long as that takes.
    pub(super) async fn attempt_task(&self, task: &Task, buckets: &Buckets) -> Result<()> {
        let record = &task.record;
        let input = &Input::new(
            self,
            buckets,
            record.input.clone().unwrap_or_default(),
            record.file_bytes,
            record.tag.clone(),
        )?;
        let header = input.header().await?;
        let converter = &Arc::new(Converter {
            decoder: Decoder::new(&header, record.index_id, task.keyspace_id).map_err(Error::invalid)?,
            mapper: RowMapper::new(table_of(&self.catalog(), record)?.clone(), &header.table, record.index_id)?,
            version: header.commit_ts,
            max_kv_bytes: task.max_kv_bytes,
            file_bytes: record.file_bytes,
            chunk_bytes: self.store.settings().flush_bytes.min(CHUNK_BYTES_MAX),
            rows_max: AtomicUsize::new(usize::MAX),
        });

        let chunks = stream::unfold(Some(record.done_bytes), |offset| async move {
            let chunk = converter.next_chunk(input, offset.filter(|&offset| offset < record.file_bytes)?).await;
            let next = chunk.as_ref().ok().filter(|chunk| chunk.failure.is_none()).map(|chunk| chunk.end);
            Some((chunk, next))
        });
        let ingest = |chunk: Result<Chunk>| async move {
            let mut chunk = chunk?;
            self.ingest_chunk(record, converter, std::mem::take(&mut chunk.rows)).await.map(|()| chunk)
        };
        // The chunks in flight go on while the catalog is slow, as they hold what flushes need too.
        let (progress, mut reports) = mpsc::unbounded_channel();
        let work = async move {
            let (mut ingested, mut rows) = (chunks.map(ingest).buffered(CHUNKS_AT_ONCE).boxed(), record.rows);
            while let Some(chunk) = ingested.try_next().await? {
                failpoint("import-chunk-done");
                rows += chunk.entries;
                progress
                    .send(AdvanceImport { job_id: task.job_id, task: task.number, done_bytes: chunk.end, rows })
                    .ok();
                chunk.failure.map_or(Ok(()), Err)?;
            }
            Ok(())
        };
        let report = async {
            while let Some(advance) = reports.recv().await {
                self.insist(Command::AdvanceImport(advance)).await?;
            }
            Ok(())
        };
        let (worked, reported): (Result<()>, Result<()>) = tokio::join!(work, report);
        worked.and(reported)
    }

    /// Has the catalog take a command that can be repeated, however long that takes.
    pub(super) async fn insist(&self, command: Command) -> Result<()> {
        let change = || async {
            self.change_catalog(command.clone(), Deadline::after(PATIENCE)).await.map_err(Error::repeatable)
        };
        Deadline::after(FOREVER).retry(change).await.map(drop)
    }

    /// Routes the rows anew after each failure, so splits and merges only delay them.
    async fn ingest_chunk(&self, task: &ImportTask, converter: &Converter, mut rows: Vec<Row>) -> Result<()> {
        let (mut pauses, mut time) = (Pauses::until(Deadline::after(FOREVER)), FIRST_INGEST_TIME);
        while !rows.is_empty() {
            let (catalog, mut parts, mut failure) = (self.catalog(), Vec::new(), None);
            let table = table_of(&catalog, task)?;
            while let Some(last) = rows.last() {
                match catalog.route_of(&last.key) {
                    Ok(route) => {
                        let first = rows.partition_point(|row| row.key < route.described().start_key);
                        let first = first.max(rows.len().saturating_sub(converter.rows_max.load(Ordering::Relaxed)));
                        parts.push((route.clone(), rows.split_off(first)));
                    }
                    Err(error) => {
                        failure = Some(error);
                        break;
                    }
                }
            }
            let send = |(route, rows): (ShardRoute, Vec<Row>)| async move {
                let (version, col_ids) = (converter.version, converter.mapper.col_ids().to_vec());
                let encoded = Bytes::from(RowFile { format: ROW_FILE_FORMAT, version, col_ids, rows }.encode_to_vec());
                let deadline = Deadline::after(time);
                let sent = self.send_row_file(&route, table, encoded.clone(), deadline).await;
                sent.err().map(|error| (error, encoded, deadline.remaining().is_zero()))
            };
            let refused: Vec<_> = stream::iter(parts).map(send).buffered(SHARDS_AT_ONCE).boxed().collect().await;
            for (error, encoded, timed_out) in refused.into_iter().rev().flatten() {
                let refused = RowFile::decode(encoded)?.rows;
                if error.kind() == ErrorKind::Conflict && refused.len() > 1 {
                    converter.rows_max.fetch_min(refused.len() / 2, Ordering::Relaxed);
                } else if error.is_retryable() {
                    failure = Some(error);
                    time = if timed_out { (2 * time).min(16 * FIRST_INGEST_TIME) } else { time };
                } else {
                    return Err(error);
                }
                rows.extend(refused);
            }
            if let Some(failure) = failure {
                tracing::debug!(table = %task.table, error = %failure, "an import will try again");
                pauses.after(failure).await?;
                // Each attempt may index the rows anew.
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
        Ok(())
    }

    pub async fn send_row_file(
        &self,
        route: &ShardRoute,
        table: &Table,
        row_file: Bytes,
        deadline: Deadline,
    ) -> Result<()> {
        let request = &IngestRequest { at: Some(shard_table(route, table)), row_file };
        let call = |node| async move {
            if node == self.id() {
                return self.ingest_here(request.clone()).await;
            }
            Ok(self
                .peer(node, Lane::Bulk)?
                .ingest_rows(request.clone())
                .await
                .map_err(Error::of_peer)?
                .into_inner()
                .into())
        };
        deadline.limit(self.at_leader(route.id(), call)).await.map_err(|error| match error.kind() {
            // The leader's disk is in trouble. It recovers, or stops and is replaced.
            ErrorKind::Internal => {
                tracing::warn!(shard = route.id(), %error, "a shard could not take imported rows");
                Error::unavailable(error)
            }
            _ => error.repeatable(),
        })
    }
}
