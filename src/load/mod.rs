//! Loading files into a table, in bounded memory: one thread reads and checks rows while a few
//! batches are on their way.

mod batches;
mod create;
mod delimited;
mod header;
mod objects;
mod options;
mod source;
mod text;
mod values;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use concord_codec::{ROW_BYTES_MAX, Table};
use concord_proto::v1::{PrepareLoadRequest, WriteRequest};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio_util::task::AbortOnDropHandle;

use self::batches::{Batch, read_batches, sample};
pub use self::create::NewTable;
pub use self::options::{Format, ReadOptions};
pub use self::source::Source;
use crate::{Client, Error, Result};

const BATCHES_IN_FLIGHT: usize = 4;
/// Leaves room for the largest row with all of its text escaped.
const RECORD_BYTES_MAX: usize = 6 * ROW_BYTES_MAX;

fn too_long() -> Error {
    Error::invalid(format!(
        "this row goes on for over {RECORD_BYTES_MAX} bytes, and a row can have {ROW_BYTES_MAX}; is a quote left open?"
    ))
}

/// How much of a load the cluster has acknowledged. It is always the start of the input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LoadProgress {
    /// The rows that are in the table.
    pub rows: u64,
    /// Of the input.
    pub bytes: u64,
}

/// A load that stopped early.
#[derive(Debug, thiserror::Error)]
#[error("{cause} ({} before that went in)", if *.rows == 1 { "1 row".to_owned() } else { format!("{rows} rows") })]
pub struct LoadError {
    /// The input's first `rows` rows are in the table. After a bad row, no later ones are.
    pub rows: u64,
    /// Why it stopped.
    pub cause: Error,
}

struct InFlight {
    keys: HashSet<u64>,
    size: LoadProgress,
    written: AbortOnDropHandle<Result<()>>,
}

impl Client {
    /// Writes every row of the sources in place of any with its key; of equal keys the last wins.
    /// Returns the number of rows.
    pub async fn load(
        &self,
        table: &str,
        sources: Vec<Source>,
        mut progress: impl FnMut(LoadProgress),
    ) -> Result<u64, LoadError> {
        let mut done = LoadProgress::default();
        let acknowledged = |size: LoadProgress| {
            done = LoadProgress { rows: done.rows + size.rows, bytes: done.bytes + size.bytes };
            progress(done);
        };
        let result = self.load_all(table, sources, acknowledged).await;
        result.map(|()| done.rows).map_err(|cause| LoadError { rows: done.rows, cause })
    }

    async fn load_all(
        &self,
        name: &str,
        sources: Vec<Source>,
        mut acknowledged: impl FnMut(LoadProgress),
    ) -> Result<()> {
        let table = Arc::new(Table::new(self.table(name).await?));
        let sources = self.split_ahead(&table, sources).await?;
        let (sender, mut batches) = mpsc::channel(1);
        // A plain thread, as a read of standard input may never return and must not hold up an exit.
        std::thread::Builder::new().name("load".into()).spawn(move || {
            let read = read_batches(sources, &table, |batch| sender.blocking_send(Ok(Some(batch))).is_ok());
            drop(sender.blocking_send(read.map(|()| None)));
        })?;

        let mut in_flight = VecDeque::<InFlight>::new();
        loop {
            let next = tokio::select! {
                next = batches.recv() => next.unwrap_or_else(|| Err(Error::internal("the reader stopped"))),
                size = oldest(&mut in_flight) => {
                    acknowledged(size?);
                    continue;
                }
            };
            // Batches may be applied in any order, so one waits for those that share a key with it.
            let must_wait = |in_flight: &VecDeque<InFlight>| match &next {
                Ok(Some(batch)) => {
                    in_flight.len() >= BATCHES_IN_FLIGHT
                        || in_flight.iter().any(|other| !other.keys.is_disjoint(&batch.keys))
                }
                _ => !in_flight.is_empty(),
            };
            while must_wait(&in_flight) {
                acknowledged(oldest(&mut in_flight).await?);
            }
            let Some(batch) = next? else { return Ok(()) };
            in_flight.push_back(self.send(name, batch));
        }
    }

    async fn split_ahead(&self, table: &Arc<Table>, mut sources: Vec<Source>) -> Result<Vec<Source>> {
        let (bytes, sampled) = (sources.iter().filter_map(Source::bytes).sum(), table.clone());
        let sample = move || {
            let samples: Vec<_> = sources.iter_mut().filter_map(|source| sample(source, &sampled, bytes)).collect();
            (sources, samples.concat())
        };
        let (sources, sample) = spawn_blocking(sample).await?;
        if !sample.is_empty() {
            self.prepare_load(PrepareLoadRequest { table: table.name.clone(), bytes, sample }).await?;
        }
        Ok(sources)
    }

    fn send(&self, table: &str, mut batch: Batch) -> InFlight {
        let mutations = batch.take_mutations();
        let size = LoadProgress { rows: mutations.len() as u64, bytes: batch.input_bytes };
        let (client, request) = (self.clone(), WriteRequest { table: table.to_owned(), mutations });
        let write = async move {
            // Putting the same rows twice does no harm, so here an unknown outcome is tried again too.
            let attempt = || async { client.send_write(&request).await.map(drop).map_err(Error::repeatable) };
            client.retry_deadline().retry(attempt).await
        };
        InFlight { keys: batch.keys, size, written: AbortOnDropHandle::new(tokio::spawn(write)) }
    }
}

/// Waits for the oldest batch, for ever if there is none.
async fn oldest(in_flight: &mut VecDeque<InFlight>) -> Result<LoadProgress> {
    let Some(batch) = in_flight.front_mut() else { return std::future::pending().await };
    let (written, size) = ((&mut batch.written).await, batch.size);
    in_flight.pop_front();
    written?.map(|()| size)
}
