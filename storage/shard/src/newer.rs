//! Checks that this build knows all that a command or a shard's metadata says. They come before
//! anything is applied: a newer replica would accept what this one could only refuse.

use bytes::Bytes;
use concord_fts::Parser;
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::{SchemaSet, ShardCommand, ShardMeta};
use concord_proto::v1::key_part::Form;
use concord_proto::v1::{ColumnType, FtsFieldLayout, FtsTrackedIndexMeta, TableSchema};
use concord_proto::{FEATURE_LEVEL_MAX, Newer};
use prost::Message;

use crate::{Fault, Store};

impl Store {
    /// Fails once a reader has met a row or an index file of a newer format. The node must then stop.
    pub fn check_formats(&self) -> Result<(), Fault> {
        self.engine.newer.get().or(self.engine.files.newer()).map_or(Ok(()), |newer| Err(newer.clone().into()))
    }
}

pub(crate) fn decode_command(bytes: Bytes) -> Result<Command, Fault> {
    let length = bytes.len();
    let decoded = ShardCommand::decode(bytes)?;
    Newer::check_whole("a log entry", &decoded, length)?;
    let command = decoded.command.ok_or_else(|| Newer::new("a log entry of an unknown kind"))?;
    match &command {
        Command::SetSchemas(command) => command.schemas.iter().try_for_each(check_schemas)?,
        Command::FtsUpdate(update) => check_layouts(&update.add_tracked_index_metas)?,
        Command::CommitMerge(commit) => commit.source_meta.iter().try_for_each(check_meta)?,
        _ => {}
    }
    Ok(command)
}

pub(crate) fn check_meta(meta: &ShardMeta) -> Result<(), Newer> {
    meta.schemas.iter().try_for_each(check_schemas)?;
    check_layouts(&meta.fts_index_metas)?;
    meta.fts_files.iter().try_for_each(|files| check_parser(&files.parser_type))
}

fn check_schemas(schemas: &SchemaSet) -> Result<(), Newer> {
    check_known_schemas(schemas.feature_level, &schemas.tables)
}

/// Checks that this build knows a feature level, and every type, layout and parser in these tables.
pub fn check_known_schemas(feature_level: u32, tables: &[TableSchema]) -> Result<(), Newer> {
    if feature_level > FEATURE_LEVEL_MAX {
        return Err(Newer::new(format!("feature level {feature_level}")));
    }
    for table in tables {
        for column in &table.columns {
            Newer::check_value::<ColumnType>("column type", column.r#type)?;
        }
        for part in table.origin.iter().flat_map(|origin| origin.sharding.iter().chain(&origin.handle)) {
            Newer::check_value::<Form>("key form", part.form)?;
        }
        for index in &table.fulltext_indexes {
            Newer::check_value::<FtsFieldLayout>("field layout", index.field_layout)?;
            check_parser(&index.parser_type)?;
        }
    }
    Ok(())
}

fn check_layouts(metas: &[FtsTrackedIndexMeta]) -> Result<(), Newer> {
    metas.iter().try_for_each(|meta| Newer::check_value::<FtsFieldLayout>("field layout", meta.field_layout))
}

/// An empty name is damage, which the code that needs the parser reports.
fn check_parser(name: &str) -> Result<(), Newer> {
    let is_known = name.is_empty() || Parser::from_name(name).is_ok();
    if is_known { Ok(()) } else { Err(Newer::new(format!("parser `{name:.80}`"))) }
}
