//! The Rust client, for a cluster over gRPC and for an embedded node alike.

mod backups;
mod options;
mod streaming;
mod target;
mod tokens;
pub(crate) mod typed;

use std::sync::Arc;
use std::time::Duration;

use concord_proto::MESSAGE_BYTES_MAX;
use concord_proto::v1::admin_client::AdminClient;
use concord_proto::v1::admin_server::Admin;
use concord_proto::v1::imports_client::ImportsClient;
use concord_proto::v1::imports_server::Imports;
use concord_proto::v1::rows_client::RowsClient;
use concord_proto::v1::rows_server::Rows;
use concord_proto::v1::search_client::SearchClient;
use concord_proto::v1::search_server::Search;
use concord_proto::v1::*;

pub use self::options::ClientOptions;
use self::target::Repeat::{Harmless, OnlyIfNotApplied};
use self::target::{Door, RETRY_TIME, Target};
pub(crate) use self::target::{connect, dial};
use crate::deadline::{Deadline, FOREVER};
use crate::node::Core;
use crate::service::Service;
use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Calls a cluster. Clones share their connections.
///
/// A call that was not applied is tried again, on the next node, for 30 seconds or until the
/// timeout. A write whose outcome is unknown is not: it ends in [`ErrorKind::OutcomeUnknown`].
///
/// [`ErrorKind::OutcomeUnknown`]: crate::ErrorKind::OutcomeUnknown
#[derive(Clone)]
pub struct Client {
    target: Arc<Target>,
    timeout: Option<Duration>,
}

/// Makes one gRPC call, through whichever door is open.
macro_rules! call {
    ($client:expr, $remote:ident / $service:ident :: $method:ident, $request:expr, $repeat:expr) => {
        $client.target.call(&$request, $repeat, $client.timeout, |door, request| async move {
            match door {
                Door::Embedded(service) => $service::$method(&service, request).await,
                Door::Remote(channel) => {
                    $remote::new(channel).max_decoding_message_size(MESSAGE_BYTES_MAX).$method(request).await
                }
            }
        })
    };
}
use call;

fn index_request(table: &str, index: &str) -> IndexRequest {
    IndexRequest { table: table.to_owned(), index: index.to_owned() }
}

fn table_request(table: &str) -> TableRequest {
    TableRequest { table: table.to_owned() }
}

impl Client {
    /// A client for the cluster that has nodes at `HOST:PORT[,…]`. It connects at its first call,
    /// and must be made inside a Tokio runtime.
    pub fn connect(addresses: &str) -> Result<Self> {
        Self::connect_with(addresses, ClientOptions::default())
    }

    /// Like [`Self::connect`], with the CA and token that a cluster with TLS needs.
    pub fn connect_with(addresses: &str, options: ClientOptions) -> Result<Self> {
        let (addresses, dialer): (Vec<&str>, _) = (addresses.split(',').map(str::trim).collect(), options.dialer()?);
        let door = |address: &str| Ok((address.to_owned(), Door::Remote(dial(&dialer, address)?)));
        let doors = addresses.iter().copied().map(door).collect::<Result<_>>()?;
        Ok(Self { target: Target::new(doors, options.authorization(&addresses)?), timeout: None })
    }

    pub(crate) fn embedded(core: Arc<Core>) -> Self {
        Self { target: Target::new(vec![(String::new(), Door::Embedded(Service(core)))], None), timeout: None }
    }

    /// The same client, with a limit on each call, retries included.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { target: self.target.clone(), timeout: Some(timeout) }
    }

    /// How long a caller that repeats calls itself should go on.
    pub(crate) fn retry_deadline(&self) -> Deadline {
        Deadline::after(self.timeout.unwrap_or(RETRY_TIME))
    }

    /// Applies puts, updates and deletes in order, each atomically, and says what became of each.
    pub async fn write(&self, table: &str, mutations: Vec<Mutation>) -> Result<Vec<WriteResult>> {
        self.send_write(&WriteRequest { table: table.to_owned(), mutations }).await
    }

    pub(crate) async fn send_write(&self, request: &WriteRequest) -> Result<Vec<WriteResult>> {
        Ok(call!(self, RowsClient / Rows::write, *request, OnlyIfNotApplied).await?.results)
    }

    /// Applies one mutation, which may have a condition.
    pub async fn mutate(&self, table: &str, mutation: Mutation) -> Result<WriteResult> {
        self.write(table, vec![mutation]).await?.pop().ok_or_else(|| Error::unknown("the reply was empty"))
    }

    /// Writes a row in place of any with its key, and returns its version.
    pub async fn put(&self, table: &str, row: Row) -> Result<u64> {
        Ok(self.mutate(table, Mutation::put(row)).await?.version)
    }

    /// Changes the columns that `row` names in the row with its key, and returns its version; `None` if there is none.
    pub async fn update(&self, table: &str, row: Row) -> Result<Option<u64>> {
        let result = self.mutate(table, Mutation::update(row)).await?;
        Ok((result.outcome() == WriteOutcome::Written).then_some(result.version))
    }

    /// Deletes the rows that pass a filter or have some values in their sharding columns, and counts them.
    pub async fn delete_where(&self, request: DeleteWhereRequest) -> Result<u64> {
        Ok(call!(self, RowsClient / Rows::delete_where, request, OnlyIfNotApplied).await?.deleted)
    }

    /// Deletes a row, and says whether there was one.
    pub async fn delete(&self, table: &str, key: impl Into<Key>) -> Result<bool> {
        Ok(self.mutate(table, Mutation::delete(key)).await?.outcome() == WriteOutcome::Deleted)
    }

    /// Reads the row with this key.
    pub async fn get(&self, table: &str, key: impl Into<Key>) -> Result<Option<StoredRow>> {
        self.get_with(GetRequest { table: table.to_owned(), key: Some(key.into()), ..GetRequest::default() }).await
    }

    /// Like [`Self::get`], with a choice of read mode.
    pub async fn get_with(&self, request: GetRequest) -> Result<Option<StoredRow>> {
        Ok(call!(self, RowsClient / Rows::get, request, Harmless).await?.found)
    }

    /// Reads one page of rows in key order.
    pub async fn scan(&self, request: ScanRequest) -> Result<ScanResponse> {
        call!(self, RowsClient / Rows::scan, request, Harmless).await
    }

    /// Searches an index, and returns one page of hits.
    pub async fn search(&self, request: SearchRequest) -> Result<SearchResponse> {
        call!(self, SearchClient / Search::search, request, Harmless).await
    }

    /// Searches by the ids of an index and its columns.
    pub async fn query(&self, request: QueryRequest) -> Result<SearchResponse> {
        call!(self, SearchClient / Search::query, request, Harmless).await
    }

    /// Makes an empty table.
    pub async fn create_table(&self, request: CreateTableRequest) -> Result<TableSchema> {
        call!(self, AdminClient / Admin::create_table, request, OnlyIfNotApplied).await
    }

    /// Drops and adds columns.
    pub async fn alter_table(&self, request: AlterTableRequest) -> Result<TableSchema> {
        call!(self, AdminClient / Admin::alter_table, request, OnlyIfNotApplied).await
    }

    /// Removes a table, with its rows and indexes.
    pub async fn drop_table(&self, table: &str) -> Result<()> {
        call!(self, AdminClient / Admin::drop_table, table_request(table), OnlyIfNotApplied).await.map(drop)
    }

    /// A table's schema.
    pub async fn table(&self, table: &str) -> Result<TableSchema> {
        call!(self, AdminClient / Admin::get_table, table_request(table), Harmless).await
    }

    /// Every table's schema.
    pub async fn tables(&self) -> Result<Vec<TableSchema>> {
        Ok(call!(self, AdminClient / Admin::list_tables, ListTablesRequest {}, Harmless).await?.tables)
    }

    /// Makes an index, which gives exact answers at once and fast ones once it is built.
    pub async fn create_index(&self, spec: IndexSpec) -> Result<IndexStatus> {
        call!(self, AdminClient / Admin::create_index, spec, OnlyIfNotApplied).await
    }

    /// Starts to build an index anew with other columns. The old one serves until that is done.
    pub async fn alter_index(&self, spec: IndexSpec) -> Result<IndexStatus> {
        call!(self, AdminClient / Admin::alter_index, spec, Harmless).await
    }

    /// Starts to build an index anew, in the newest layout. The old one serves until that is done.
    pub async fn rebuild_index(&self, table: &str, index: &str) -> Result<IndexStatus> {
        call!(self, AdminClient / Admin::rebuild_index, index_request(table, index), Harmless).await
    }

    /// Removes an index. The rows stay.
    pub async fn drop_index(&self, table: &str, index: &str) -> Result<()> {
        call!(self, AdminClient / Admin::drop_index, index_request(table, index), OnlyIfNotApplied).await.map(drop)
    }

    /// An index's definition, and how far it is built.
    pub async fn index(&self, table: &str, index: &str) -> Result<IndexStatus> {
        call!(self, AdminClient / Admin::get_index, index_request(table, index), Harmless).await
    }

    /// Waits until an index is built, and any replacement has taken over. `progress` gets values from 0 to 1.
    pub async fn wait_for_index(&self, table: &str, index: &str, mut progress: impl FnMut(f64)) -> Result<IndexStatus> {
        let built = async {
            loop {
                let status = self.index(table, index).await?;
                if status.state() == IndexState::Ready && status.replacement.is_none() {
                    return Ok(status);
                }
                progress(status.replacement.as_deref().unwrap_or(&status).progress);
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        self.wait(built, "the index is still being built").await
    }

    /// Moves a table's newest rows into an index file now.
    pub async fn flush(&self, table: &str) -> Result<()> {
        call!(self, AdminClient / Admin::flush, table_request(table), Harmless).await.map(drop)
    }

    /// Flushes, and merges the files of each of a table's indexes.
    pub async fn compact(&self, table: &str) -> Result<()> {
        call!(self, AdminClient / Admin::compact, table_request(table), Harmless).await.map(drop)
    }

    /// Sends a piece of a local import file. [`crate::import::start`] does this by itself.
    pub async fn stage_file(&self, request: StageFileRequest) -> Result<StagedFile> {
        call!(self, ImportsClient / Imports::stage_file, request, Harmless).await
    }

    /// Starts a job on files that are staged or in S3. [`crate::import::start`] also sends local ones.
    pub async fn start_import(&self, request: StartImportRequest) -> Result<ImportJob> {
        call!(self, ImportsClient / Imports::start_import, request, OnlyIfNotApplied).await
    }

    /// A job's state and progress.
    pub async fn get_import(&self, request: ImportRequest) -> Result<ImportJob> {
        call!(self, ImportsClient / Imports::get_import, request, Harmless).await
    }

    /// The jobs that the cluster remembers.
    pub async fn list_imports(&self, request: ListImportsRequest) -> Result<ListImportsResponse> {
        call!(self, ImportsClient / Imports::list_imports, request, Harmless).await
    }

    /// Stops a job. The rows that went in stay.
    pub async fn cancel_import(&self, request: ImportRequest) -> Result<ImportJob> {
        call!(self, ImportsClient / Imports::cancel_import, request, Harmless).await
    }

    /// Founds a cluster on the one empty node that this client calls.
    pub async fn init_cluster(&self) -> Result<ClusterStatus> {
        if self.target.nodes() > 1 {
            return Err(Error::invalid("a cluster is founded on one node; give only that one's address"));
        }
        call!(self, AdminClient / Admin::init_cluster, InitClusterRequest {}, OnlyIfNotApplied).await
    }

    /// The cluster's nodes, shards and settings.
    pub async fn cluster_status(&self) -> Result<ClusterStatus> {
        call!(self, AdminClient / Admin::get_cluster_status, ClusterStatusRequest {}, Harmless).await
    }

    /// Waits until at least `nodes` nodes are up, and every shard has a leader and all the voters that it can have.
    pub async fn wait_until_settled(&self, nodes: usize) -> Result<ClusterStatus> {
        let settled = async {
            loop {
                match self.cluster_status().await {
                    Ok(status) if status.settled && status.nodes.iter().filter(|node| node.up).count() >= nodes => {
                        return Ok(status);
                    }
                    Err(error) if !error.is_retryable() => return Err(error),
                    _ => tokio::time::sleep(POLL_INTERVAL).await,
                }
            }
        };
        self.wait(settled, "the cluster has not settled; `concord cluster status` shows what is missing").await
    }

    async fn wait<T>(&self, work: impl Future<Output = Result<T>>, still: &str) -> Result<T> {
        tokio::time::timeout(self.timeout.unwrap_or(FOREVER).min(FOREVER), work)
            .await
            .map_err(|_| Error::unavailable(still))?
    }

    /// Raises the feature level to the highest that this version has.
    pub async fn upgrade_cluster(&self) -> Result<ClusterStatus> {
        call!(self, AdminClient / Admin::upgrade_cluster, UpgradeClusterRequest {}, Harmless).await
    }

    /// Changes the settings that are set.
    pub async fn configure_cluster(&self, settings: ClusterSettings) -> Result<ClusterStatus> {
        call!(self, AdminClient / Admin::configure_cluster, settings, Harmless).await
    }

    /// Moves everything off a node, which then stops.
    pub async fn remove_node(&self, node: u64) -> Result<()> {
        call!(self, AdminClient / Admin::remove_node, RemoveNodeRequest { node }, Harmless).await.map(drop)
    }

    /// Compares the replicas with each other, and the indexes with the rows.
    pub async fn verify_cluster(&self) -> Result<Verification> {
        call!(self, AdminClient / Admin::verify_cluster, VerifyClusterRequest {}, Harmless).await
    }

    /// Makes `key`, which may be only the leading key columns, the first key of a shard.
    pub async fn split_shard(&self, table: &str, key: impl Into<Key>) -> Result<()> {
        let request = SplitShardRequest { table: table.to_owned(), key: Some(key.into()) };
        call!(self, AdminClient / Admin::split_shard, request, Harmless).await.map(drop)
    }

    /// Merges a shard into its left neighbour.
    pub async fn merge_shards(&self, left: u64, right: u64) -> Result<()> {
        call!(self, AdminClient / Admin::merge_shards, MergeShardsRequest { left, right }, OnlyIfNotApplied)
            .await
            .map(drop)
    }

    /// Moves a shard's replica from one node to another.
    pub async fn move_shard(&self, shard: u64, from: u64, to: u64) -> Result<()> {
        call!(self, AdminClient / Admin::move_shard, MoveShardRequest { shard, from, to }, Harmless).await.map(drop)
    }

    /// Makes a shard's replica on node `to` its leader.
    pub async fn transfer_leader(&self, shard: u64, to: u64) -> Result<()> {
        call!(self, AdminClient / Admin::transfer_leader, TransferLeaderRequest { shard, to }, Harmless).await.map(drop)
    }

    /// Splits a table ahead of a large load. [`Self::load`] does this by itself.
    pub async fn prepare_load(&self, request: PrepareLoadRequest) -> Result<()> {
        call!(self, AdminClient / Admin::prepare_load, request, Harmless).await.map(drop)
    }
}
