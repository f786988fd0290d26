//! The schemas for a file's header.

use std::collections::BTreeSet;

use concord_proto::internal::Refusal;
use concord_proto::v1::key_part::Form;
use concord_proto::v1::{Column, ColumnType, FullTextIndexDef, KeyPart, TableOrigin, TableSchema};

use super::{PARTITION_ID, ROW_ID, Target};
use crate::tidb::collation::BINARY;
use crate::tidb::identity::key_part;
use crate::tidb::reader::TABLE_INFO_OFFSET;
use crate::tidb::{ColumnInfo, HandleKind, HybridText, IndexColumn, IndexInfo, IndexKind, TableInfo, tp};
use crate::{INDEX_COLUMNS_MAX, NAME_CHARS_MAX, NGRAM_SIZE_DEFAULT, NGRAM_SIZES};

/// Every parser does these.
const TOKEN_FILTERS: [&str; 3] = ["lowercase", "asciifolding", "ascii_folding"];

/// One target for each Fulltext and Hybrid index. The Fulltext indexes share a table, and a Hybrid
/// index has its own, which is named `<table>_<index>` if there are other search indexes.
pub fn plan(table: &TableInfo, keyspace_id: Option<u32>, name: Option<&str>) -> Result<Vec<Target>, Refusal> {
    if let Some(name) = name.filter(|name| fit_name(name) != *name) {
        return Err(Refusal::invalid(format!(
            "`{name:.80}` cannot name a table: use 1 to {NAME_CHARS_MAX} letters, digits, `_`, `-` or `.`, \
             and no `-` at the start"
        )));
    }
    let (name, indexes) = (name.unwrap_or(&table.name), table.search_indexes().collect::<Vec<_>>());
    if indexes.is_empty() {
        return Err(refuse(table, "it has no Fulltext or Hybrid index"));
    }
    let mut targets: Vec<Target> = Vec::new();
    for index in &indexes {
        let has_own_name = matches!(index.kind, IndexKind::Hybrid(_)) && indexes.len() > 1;
        let name = fit_name(&if has_own_name { format!("{name}_{}", index.name) } else { name.to_owned() });
        let schema = TableSchema { name, ..schema_for(table, index, keyspace_id)? };
        if targets.iter().any(|other| other.schema.name == schema.name && other.schema.origin != schema.origin) {
            return Err(refuse(
                table,
                format!("two of its indexes need the table `{}`; choose a shorter name", schema.name),
            ));
        }
        targets.push(Target { index_id: index.id, schema });
    }
    Ok(targets)
}

pub(super) fn refuse(table: &TableInfo, cause: impl std::fmt::Display) -> Refusal {
    Refusal::invalid(format!("at offset {TABLE_INFO_OFFSET}: cannot import TiDB's table `{:.80}`: {cause}", table.name))
}

/// The name with `_` for each character that the catalog does not take.
fn fit_name(name: &str) -> String {
    let allowed = |at: usize, c: char| c.is_alphanumeric() || matches!(c, '_' | '.') || (c == '-' && at > 0);
    let fitted = name.chars().take(NAME_CHARS_MAX).enumerate().map(|(at, c)| if allowed(at, c) { c } else { '_' });
    if name.is_empty() { "_".to_owned() } else { fitted.collect() }
}

/// The schema, without a name, of the table that holds this index.
pub(super) fn schema_for(
    table: &TableInfo,
    index: &IndexInfo,
    keyspace_id: Option<u32>,
) -> Result<TableSchema, Refusal> {
    let mut origin = TableOrigin { keyspace_id, table_id: table.id, ..TableOrigin::default() };
    let mut indexes = vec![index];
    if let IndexKind::Hybrid(hybrid) = &index.kind {
        if hybrid.has_vector {
            return Err(refuse(
                table,
                format!("index `{}` has a vector part, and Concord has no vector search", index.name),
            ));
        } else if hybrid.sharding.is_empty() {
            return Err(refuse(table, format!("Hybrid index `{}` has no sharding columns", index.name)));
        }
        let part = |sharding: &IndexColumn| {
            let indexed = index.columns.iter().find(|indexed| indexed.col_id == sharding.col_id);
            let prefix_length = sharding.prefix_length.or(indexed.and_then(|indexed| indexed.prefix_length));
            column_info(table, sharding.col_id).map(|column| key_part(column, Form::Datum, prefix_length))
        };
        origin.hybrid_index_id = index.id;
        origin.sharding = hybrid.sharding.iter().map(part).collect::<Result<_, _>>()?;
    } else {
        indexes = table.search_indexes().filter(|other| matches!(other.kind, IndexKind::Fulltext { .. })).collect();
    }
    origin.handle = handle(table, if origin.sharding.is_empty() { Form::IntHandle } else { Form::FlaggedIntHandle })?;

    let ids = |parts: &[KeyPart]| parts.iter().map(|part| part.col_id).collect::<Vec<_>>();
    let mut schema = TableSchema {
        key_col_ids: ids(&origin.handle),
        shard_col_ids: ids(&origin.sharding),
        last_col_id: PARTITION_ID,
        origin: Some(origin),
        ..TableSchema::default()
    };
    if [&schema.key_col_ids, &schema.shard_col_ids]
        .iter()
        .any(|ids| ids.iter().collect::<BTreeSet<_>>().len() < ids.len())
    {
        return Err(refuse(table, "its key lists a column twice"));
    }
    let mut col_ids: BTreeSet<i64> = schema.identity_col_ids().into_iter().collect();
    for index in indexes {
        for indexed in &index.columns {
            col_ids.insert(column_info(table, indexed.col_id)?.id);
        }
        let Some(definition) =
            define(index).map_err(|cause| refuse(table, format!("index `{}` {cause}", index.name)))?
        else {
            continue;
        };
        if schema.index(&definition.name).is_ok() {
            return Err(refuse(table, format!("two of its indexes would be named `{}`", definition.name)));
        }
        schema.fulltext_indexes.push(definition);
    }
    for col_id in col_ids {
        let column = column(table, &schema, col_id)?;
        if schema.columns.iter().any(|other| other.name.to_lowercase() == column.name.to_lowercase()) {
            return Err(refuse(table, format!("two of its columns would be named `{}`", column.name)));
        }
        schema.columns.push(column);
    }
    Ok(schema)
}

fn column_info(table: &TableInfo, col_id: i64) -> Result<&ColumnInfo, Refusal> {
    let found = table.column(col_id).filter(|_| (1..ROW_ID).contains(&col_id));
    found.ok_or_else(|| refuse(table, format!("column id {col_id} is unknown, or not from 1 to {}", ROW_ID - 1)))
}

fn handle(table: &TableInfo, int_form: Form) -> Result<Vec<KeyPart>, Refusal> {
    let hidden =
        |col_id, form: Form| KeyPart { col_id, form: form.into(), type_code: tp::BIGINT.into(), ..KeyPart::default() };
    match &table.handle {
        HandleKind::Int { col_id } => {
            let part = key_part(column_info(table, *col_id)?, int_form, None);
            let is_int = part.type_code == u32::from(tp::BIGINT);
            if is_int { Ok(vec![part]) } else { Err(refuse(table, "its integer handle is not an integer column")) }
        }
        HandleKind::Common { parts, .. } if parts.is_empty() => Err(refuse(table, "its primary key has no columns")),
        HandleKind::Common { parts, .. } => parts
            .iter()
            .map(|part| column_info(table, part.col_id).map(|column| key_part(column, Form::Datum, part.prefix_length)))
            .collect(),
        HandleKind::Hidden if table.partition_ids.is_empty() => Ok(vec![hidden(ROW_ID, int_form)]),
        HandleKind::Hidden => Ok(vec![hidden(ROW_ID, int_form), hidden(PARTITION_ID, Form::IntHandle)]),
    }
}

/// `schema` has its key and indexes.
fn column(table: &TableInfo, schema: &TableSchema, col_id: i64) -> Result<Column, Refusal> {
    if col_id >= ROW_ID {
        let name = if col_id == ROW_ID { "_tidb_rowid" } else { "_tidb_tid" };
        return Ok(Column { col_id, name: name.to_owned(), r#type: ColumnType::Int.into() });
    }
    let info = column_info(table, col_id)?;
    let unfit = |cause: &str| refuse(table, format!("column `{}` {cause}", info.name));
    let own_type = match info.tp {
        code if tp::is_integer(code) && info.unsigned => ColumnType::Unsigned,
        code if tp::is_integer(code) => ColumnType::Int,
        tp::YEAR => ColumnType::Int,
        tp::BIT => ColumnType::Unsigned,
        tp::FLOAT | tp::DOUBLE => ColumnType::Float,
        tp::DECIMAL => ColumnType::Decimal,
        tp::DATE => ColumnType::Date,
        // A timestamp column could not hold TIMESTAMP's zero value.
        tp::DATETIME | tp::TIMESTAMP => ColumnType::Datetime,
        tp::TIME => ColumnType::Time,
        tp::ENUM | tp::SET | tp::JSON | tp::VECTOR | tp::NULL => ColumnType::Text,
        code if tp::is_string(code) && info.collation == BINARY => ColumnType::Bytes,
        code if tp::is_string(code) => ColumnType::Text,
        tp::GEOMETRY => return Err(unfit("holds geometry, which Concord has no type for")),
        code => return Err(unfit(&format!("has the unknown type {code}"))),
    };
    let is_searched = schema.fulltext_indexes.iter().any(|index| index.col_ids.contains(&col_id));
    let is_string = matches!(own_type, ColumnType::Text | ColumnType::Bytes);
    if is_searched && !is_string && schema.identity_col_ids().contains(&col_id) {
        return Err(unfit("is in the key and in a full-text index, and is not text"));
    }
    let column_type = if is_searched { ColumnType::Text } else { own_type };
    Ok(Column { col_id, name: fit_name(&info.name), r#type: column_type.into() })
}

/// `None` for a Hybrid index that has no full-text part. An error goes on from the index's name.
fn define(index: &IndexInfo) -> Result<Option<FullTextIndexDef>, String> {
    let (parser_type, mut col_ids): (String, Vec<i64>) = match &index.kind {
        IndexKind::Fulltext { parser_type, ngram_size } => {
            (parser(parser_type, *ngram_size)?, index.columns.iter().map(|column| column.col_id).collect())
        }
        IndexKind::Hybrid(hybrid) => {
            let mut parsers = hybrid.fulltext.iter().map(hybrid_parser).collect::<Result<BTreeSet<_>, _>>()?;
            let Some(first) = parsers.pop_first() else { return Ok(None) };
            if let Some(other) = parsers.first() {
                return Err(format!("uses both {first} and {other}, and an index has one parser"));
            }
            (first, hybrid.fulltext.iter().flat_map(|part| &part.col_ids).copied().collect())
        }
        IndexKind::Other => return Ok(None),
    };
    let mut seen = BTreeSet::new();
    col_ids.retain(|&col_id| seen.insert(col_id));
    if !(1..=INDEX_COLUMNS_MAX).contains(&col_ids.len()) {
        return Err(format!("has {} text columns, and an index needs 1 to {INDEX_COLUMNS_MAX}", col_ids.len()));
    } else if !col_ids.iter().all(|&col_id| index.columns.iter().any(|column| column.col_id == col_id)) {
        return Err("searches a column that its entries do not hold".to_owned());
    }
    let (col_id, name) = (col_ids[0], fit_name(&index.name));
    Ok(Some(FullTextIndexDef { index_id: index.id, col_id, col_ids, parser_type, name, ..FullTextIndexDef::default() }))
}

/// The versioned name that an index is stored with.
fn parser(name: &str, ngram_size: Option<u32>) -> Result<String, String> {
    let (upper, size) = (name.to_ascii_uppercase(), ngram_size.unwrap_or(u32::from(NGRAM_SIZE_DEFAULT)));
    match (upper.strip_suffix("_V1").unwrap_or(&upper), u8::try_from(size)) {
        (base @ ("STANDARD" | "ENGLISH" | "MULTILINGUAL"), _) | (base @ "NGRAM", Ok(NGRAM_SIZE_DEFAULT)) => {
            Ok(format!("{base}_V1"))
        }
        ("NGRAM", Ok(size)) if NGRAM_SIZES.contains(&size) => Ok(format!("NGRAM_V1({size})")),
        ("NGRAM", _) => Err(format!("has n-grams of {size} characters, and the sizes are {NGRAM_SIZES:?}")),
        _ => Err(format!("uses `{name:.80}`, and the parsers are standard, english, multilingual and ngram")),
    }
}

fn hybrid_parser(part: &HybridText) -> Result<String, String> {
    let is_known = |filter: &&String| TOKEN_FILTERS.iter().any(|known| known.eq_ignore_ascii_case(filter));
    if let Some(filter) = part.token_filters.iter().find(|filter| !is_known(filter)) {
        return Err(format!("uses the token filter `{filter:.80}`, which Concord does not have"));
    }
    // A custom analyzer is only its tokenizer and filters.
    let analyzer = part.analyzer.as_deref().filter(|name| !name.eq_ignore_ascii_case("custom"));
    let standard = parser("standard", None)?;
    let named = analyzer.into_iter().chain(part.tokenizer.as_deref()).map(|name| parser(name, part.ngram_size));
    let mut named = named.collect::<Result<Vec<_>, _>>()?;
    named.retain(|name| *name != standard);
    named.dedup();
    match &named[..] {
        [analyzer, tokenizer] => Err(format!("uses both {analyzer} and {tokenizer}, and an index has one parser")),
        _ => Ok(named.pop().unwrap_or(standard)),
    }
}
