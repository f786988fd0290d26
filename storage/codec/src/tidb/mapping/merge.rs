//! Importing into a table that exists.

use concord_proto::internal::Refusal;
use concord_proto::v1::{Column, ColumnType, FullTextIndexDef, KeyPart, TableOrigin, TableSchema};

use crate::REPLACEMENT_IDS;

/// `existing` with the columns and indexes that `wanted` adds. A table that no import made is
/// matched by its column names and its key, and never changed.
pub fn merge(existing: &TableSchema, wanted: &TableSchema) -> Result<TableSchema, Refusal> {
    let mut merged = existing.clone();
    let (Some(own), Some(other)) = (&mut merged.origin, &wanted.origin) else {
        return check_by_name(existing, wanted).map(|()| existing.clone());
    };
    if (own.keyspace_id, own.table_id, own.hybrid_index_id)
        != (other.keyspace_id, other.table_id, other.hybrid_index_id)
    {
        return Err(differs(existing, format!("it holds {}, and the file has {}", describe(own), describe(other))));
    } else if !merge_parts(&mut own.sharding, &other.sharding) || !merge_parts(&mut own.handle, &other.handle) {
        let (own, other) = (key_text(existing), key_text(wanted));
        let cause = match own == other {
            true => format!("the types or collations of its key {own} are not the file's"),
            false => format!("its key is {own}, and the file's is {other}"),
        };
        return Err(differs(existing, cause));
    }
    for column in &wanted.columns {
        match existing.column_by_id(column.col_id) {
            Some(own) if own.r#type != column.r#type => return Err(other_type(existing, own, column)),
            Some(_) => {}
            None if existing.column(&column.name).is_ok() => {
                return Err(differs(
                    existing,
                    format!("its column `{}` is not the file's column of that name", column.name),
                ));
            }
            None => merged.columns.push(column.clone()),
        }
    }
    merged.columns.sort_by_key(|column| column.col_id);
    wanted.fulltext_indexes.iter().for_each(|index| merge_index(&mut merged.fulltext_indexes, index));
    Ok(merged)
}

fn differs(existing: &TableSchema, cause: String) -> Refusal {
    Refusal::conflict(format!("cannot import into table `{}`: {cause}; import under another name", existing.name))
}

fn other_type(existing: &TableSchema, own: &Column, other: &Column) -> Refusal {
    let (own_type, other_type) = (own.r#type().name(), other.r#type().name());
    differs(existing, format!("its column `{}` is {own_type}, and the file's is {other_type}", own.name))
}

fn describe(origin: &TableOrigin) -> String {
    let index = match origin.hybrid_index_id {
        0 => "the Fulltext indexes".to_owned(),
        index_id => format!("Hybrid index {index_id}"),
    };
    let keyspace = origin.keyspace_id.map_or(String::new(), |keyspace_id| format!(" in keyspace {keyspace_id}"));
    format!("{index} of TiDB's table {}{keyspace}", origin.table_id)
}

fn key_text(schema: &TableSchema) -> String {
    let [key, sharding] = [&schema.key_col_ids, &schema.shard_col_ids].map(|ids| schema.column_names(ids).join(", "));
    if sharding.is_empty() { format!("({key})") } else { format!("({key}) sharded by ({sharding})") }
}

/// Says whether both give the same keys. TiDB can append elements to an ENUM or a SET, and those are taken over.
fn merge_parts(own: &mut [KeyPart], other: &[KeyPart]) -> bool {
    own.len() == other.len()
        && own.iter_mut().zip(other).all(|(own, other)| {
            if other.elements.starts_with(&own.elements) {
                own.elements.clone_from(&other.elements);
            }
            own.elements.starts_with(&other.elements)
                && *own == KeyPart { elements: own.elements.clone(), ..other.clone() }
        })
}

fn merge_index(indexes: &mut Vec<FullTextIndexDef>, wanted: &FullTextIndexDef) {
    let is_same = |own: &FullTextIndexDef| {
        (own.index_id, own.logical_col_ids(), &own.parser_type)
            == (wanted.index_id, wanted.logical_col_ids(), &wanted.parser_type)
    };
    let was_altered_here = |own: &FullTextIndexDef| own.name == wanted.name && own.index_id > REPLACEMENT_IDS;
    if !indexes.iter().any(|own| is_same(own) || was_altered_here(own)) {
        indexes.retain(|own| own.index_id != wanted.index_id && own.name != wanted.name);
        indexes.push(wanted.clone());
    }
}

/// Checks that a table which no import made can take the rows of `wanted`.
pub(super) fn check_by_name(existing: &TableSchema, wanted: &TableSchema) -> Result<(), Refusal> {
    let (own, other) = (key_text(existing), key_text(wanted));
    if own.to_lowercase() != other.to_lowercase() {
        return Err(differs(existing, format!("its key is {own}, and the file's is {other}")));
    }
    for column in &wanted.columns {
        let own = existing
            .column(&column.name)
            .map_err(|_| differs(existing, format!("it has no column `{}`", column.name)))?;
        if !takes(own, column) {
            return Err(other_type(existing, own, column));
        }
    }
    Ok(())
}

/// Whether a column can hold another's values. An int refuses each unsigned value that is too large for it.
fn takes(own: &Column, other: &Column) -> bool {
    match (own.r#type(), other.r#type()) {
        (ColumnType::Int, ColumnType::Unsigned) => true,
        (ColumnType::Text, other) => other != ColumnType::Bytes,
        (own, other) => own == other,
    }
}
