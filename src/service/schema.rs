//! Changing and describing tables and indexes. A change is committed in the catalog, from which
//! each shard's leader copies it; the call returns once shards that have it cover the table.

use std::sync::Arc;

use concord_codec::Table;
use concord_fts::Parser;
use concord_proto::internal::catalog_command::Command;
use concord_proto::internal::{ShardRoute, ShardTableStatus};
use concord_proto::v1::{
    AlterTableRequest, CreateTableRequest, FtsFieldLayout, FullTextIndexDef, IndexRequest, IndexSpec, IndexState,
    IndexStatus, ShardIndexStatus, TableList, TableRequest, TableSchema,
};
use concord_raft::Lane;
use futures::{StreamExt, TryStreamExt, stream};

use crate::catalog::{Route, name_range};
use crate::deadline::{Deadline, PATIENCE};
use crate::member::{Detours, Member, shard_table};
use crate::{Error, Result};

/// How many shards are asked at a time.
const FAN_OUT: usize = 64;

impl Member {
    /// What each of a table's shards has of it, in key order.
    async fn describe_table(
        &self,
        table: &Table,
        detours: &Detours,
        deadline: Deadline,
    ) -> Result<Vec<(ShardRoute, ShardTableStatus)>> {
        let routes = self.catalog().routes_in(table.range())?.to_vec();
        let describe = |route: ShardRoute| async move {
            let (node, at) = (detours.choose(self, &route, |_| false), shard_table(&route, table));
            let status = async {
                if node == self.id() {
                    return self.describe_table_here(at, deadline).await;
                }
                Ok(self.peer(node, Lane::Control)?.describe_table(at).await.map_err(Error::of_peer)?.into_inner())
            };
            let status =
                deadline.limit(status).await.map_err(|error| detours.failed(self, node, table, &route, error))?;
            Ok((route, status))
        };
        stream::iter(routes).map(describe).buffered(FAN_OUT).try_collect().await
    }

    /// Waits until every shard of the table has its newest schema and tracks its indexes, or has dropped it.
    pub(super) async fn await_shards(&self, table: &Table, deadline: Deadline) -> Result<()> {
        let detours = &Detours::default();
        let arrived = || async move {
            let newest = self.catalog().table_by_id(table.table_id).cloned();
            for (route, status) in self.describe_table(table, detours, deadline).await? {
                let has_it = newest.as_ref().map_or(status.schema_version == 0, |newest| {
                    status.schema_version > newest.version
                        || (status.schema_version, status.indexes.len())
                            == (newest.version, newest.fulltext_indexes.len())
                });
                if !has_it {
                    return Err(Error::unavailable(format!(
                        "{} has not applied it",
                        name_range(table, route.described())
                    )));
                }
            }
            Ok(())
        };
        let late = |error| {
            Error::unknown(format!("the change is committed, and will reach every shard that comes back, but {error}"))
        };
        deadline.within(3 * PATIENCE).retry(arrived).await.map_err(late)
    }

    async fn change_table(&self, name: &str, command: Command, deadline: Deadline) -> Result<Arc<Table>> {
        self.change_catalog(command, deadline).await?;
        let table = self.fresh_catalog(deadline).await.map_err(Error::unknown)?.table(name)?.clone();
        self.await_shards(&table, deadline).await?;
        Ok(table)
    }

    pub(super) async fn create_table(&self, request: CreateTableRequest, deadline: Deadline) -> Result<TableSchema> {
        Ok((**self.change_table(&request.table.clone(), Command::CreateTable(request), deadline).await?).clone())
    }

    pub(super) async fn alter_table(&self, request: AlterTableRequest, deadline: Deadline) -> Result<TableSchema> {
        Ok((**self.change_table(&request.table.clone(), Command::AlterTable(request), deadline).await?).clone())
    }

    pub(super) async fn drop_table(&self, request: TableRequest, deadline: Deadline) -> Result<()> {
        let table = self.fresh_catalog(deadline).await?.table(&request.table)?.clone();
        self.change_catalog(Command::DropTable(request), deadline).await?;
        self.fresh_catalog(deadline).await.map_err(Error::unknown)?;
        self.await_shards(&table, deadline).await
    }

    pub(super) async fn get_table(&self, name: &str, deadline: Deadline) -> Result<TableSchema> {
        Ok((***self.fresh_catalog(deadline).await?.table(name)?).clone())
    }

    pub(super) async fn list_tables(&self, deadline: Deadline) -> Result<TableList> {
        Ok(TableList { tables: self.fresh_catalog(deadline).await?.state.tables.clone() })
    }

    async fn change_index(
        &self,
        table: String,
        index: String,
        command: Command,
        deadline: Deadline,
    ) -> Result<IndexStatus> {
        self.change_table(&table, command, deadline).await?;
        self.get_index(&table, &index, deadline)
            .await
            .map_err(|error| if error.is_retryable() { Error::unknown(error) } else { error })
    }

    pub(super) async fn create_index(&self, spec: IndexSpec, deadline: Deadline) -> Result<IndexStatus> {
        self.change_index(spec.table.clone(), spec.index.clone(), Command::CreateIndex(spec), deadline).await
    }

    pub(super) async fn alter_index(&self, spec: IndexSpec, deadline: Deadline) -> Result<IndexStatus> {
        self.change_index(spec.table.clone(), spec.index.clone(), Command::AlterIndex(spec), deadline).await
    }

    pub(super) async fn rebuild_index(&self, request: IndexRequest, deadline: Deadline) -> Result<IndexStatus> {
        self.change_index(request.table.clone(), request.index.clone(), Command::RebuildIndex(request), deadline).await
    }

    pub(super) async fn drop_index(&self, request: IndexRequest, deadline: Deadline) -> Result<()> {
        self.change_table(&request.table.clone(), Command::DropIndex(request), deadline).await.map(drop)
    }

    pub(super) async fn get_index(&self, table: &str, name: &str, deadline: Deadline) -> Result<IndexStatus> {
        self.fresh_catalog(deadline).await?;
        let detours = &Detours::default();
        let attempt = |_, table: Arc<Table>| async move {
            let shards = self.current_shards(&table, detours, deadline).await?;
            let replacement = table.replacement(name).map(|index| Box::new(summarise(&table, index, &shards)));
            Ok(IndexStatus { replacement, ..summarise(&table, table.index(name)?, &shards) })
        };
        self.with_table(table, deadline, attempt).await
    }

    /// One attempt to learn how far an index is.
    pub async fn index_status(
        &self,
        table: &Table,
        index: &FullTextIndexDef,
        deadline: Deadline,
    ) -> Result<IndexStatus> {
        Ok(summarise(table, index, &self.current_shards(table, &Detours::default(), deadline).await?))
    }

    async fn current_shards(
        &self,
        table: &Table,
        detours: &Detours,
        deadline: Deadline,
    ) -> Result<Vec<(ShardRoute, ShardTableStatus)>> {
        let shards = self.describe_table(table, detours, deadline).await?;
        match shards.iter().find(|(_, status)| status.schema_version != table.version) {
            Some((route, _)) => Err(Error::unavailable(format!(
                "{} has another version of the table",
                name_range(table, route.described())
            ))),
            None => Ok(shards),
        }
    }
}

fn summarise(table: &Table, index: &FullTextIndexDef, shards: &[(ShardRoute, ShardTableStatus)]) -> IndexStatus {
    let of_shard = |(route, status): &(ShardRoute, ShardTableStatus)| {
        let tracked = status
            .indexes
            .iter()
            .find(|status| status.tracked.as_ref().is_some_and(|meta| meta.index_id == index.index_id));
        tracked.cloned().unwrap_or(ShardIndexStatus {
            shard_id: route.id(),
            state: IndexState::Building.into(),
            ..Default::default()
        })
    };
    let shards: Vec<ShardIndexStatus> = shards.iter().map(of_shard).collect();
    let ready = shards.iter().all(|shard| shard.state() == IndexState::Ready);
    IndexStatus {
        index_id: index.index_id,
        name: index.name.clone(),
        columns: table.column_names(index.logical_col_ids()),
        parser: Parser::from_name(&index.parser_type).map_or(index.parser_type.clone(), Parser::name),
        // The layout is what the shards track, and is never worked out from the definition.
        layout: shards
            .iter()
            .find_map(|shard| shard.tracked.as_ref())
            .map_or(FtsFieldLayout::Unspecified.into(), |meta| meta.field_layout),
        state: if ready { IndexState::Ready } else { IndexState::Building }.into(),
        progress: shards.iter().map(|shard| shard.progress).sum::<f64>() / shards.len().max(1) as f64,
        shards,
        replacement: None,
    }
}
