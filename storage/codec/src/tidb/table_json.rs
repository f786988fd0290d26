//! Turns TiDB's JSON for a table into a [`TableInfo`]. Unknown fields are ignored, and any list may be null.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::{
    ColumnInfo, HandleKind, HybridInfo, HybridText, IndexColumn, IndexInfo, IndexKind, TableInfo, collation, tp,
};

/// TiDB's own ceilings.
const COLUMNS_MAX: usize = 4096;
const INDEXES_MAX: usize = 512;

const PRIMARY_KEY_FLAG: u64 = 2;
const UNSIGNED_FLAG: u64 = 32;

#[derive(Deserialize)]
struct Table {
    id: i64,
    #[serde(default)]
    name: Name,
    charset: Option<String>,
    collate: Option<String>,
    cols: Option<Vec<Column>>,
    index_info: Option<Vec<Index>>,
    #[serde(default)]
    pk_is_handle: bool,
    #[serde(default)]
    is_common_handle: bool,
    #[serde(default)]
    common_handle_version: u8,
    partition: Option<Partitions>,
}

#[derive(Default, Deserialize)]
struct Name {
    #[serde(rename = "O")]
    original: String,
}

#[derive(Deserialize)]
struct Partitions {
    definitions: Option<Vec<Partition>>,
    adding_definitions: Option<Vec<Partition>>,
    dropping_definitions: Option<Vec<Partition>>,
}

#[derive(Deserialize)]
struct Partition {
    id: i64,
}

#[derive(Deserialize)]
struct Column {
    id: i64,
    #[serde(default)]
    name: Name,
    #[serde(rename = "type")]
    field: FieldType,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct FieldType {
    tp: u8,
    #[serde(default)]
    flag: u64,
    flen: Option<i64>,
    decimal: Option<i32>,
    charset: Option<String>,
    collate: Option<String>,
    elems: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Index {
    id: i64,
    #[serde(default)]
    idx_name: Name,
    #[serde(default)]
    is_primary: bool,
    idx_cols: Option<Vec<Part>>,
    full_text_index: Option<Fulltext>,
    hybrid_index: Option<Hybrid>,
}

#[derive(Deserialize)]
struct Part {
    offset: usize,
    length: Option<i64>,
}

#[derive(Deserialize)]
struct Fulltext {
    parser_type: String,
    #[serde(default)]
    parser_config: Value,
}

#[derive(Deserialize)]
struct Hybrid {
    fulltext: Option<Vec<TextPart>>,
    vector: Option<Vec<serde::de::IgnoredAny>>,
    sharding_key: Option<Sharding>,
}

#[derive(Deserialize)]
struct Sharding {
    columns: Option<Vec<Part>>,
}

#[derive(Deserialize)]
struct TextPart {
    columns: Option<Vec<Part>>,
    index_info: Option<Analysis>,
}

#[derive(Default, Deserialize)]
struct Analysis {
    analyzer: Option<Stage>,
    tokenizer: Option<Stage>,
    token_filter: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Stage {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    options: Value,
}

pub(super) fn parse(json: &[u8]) -> Result<TableInfo, String> {
    let table: Table = serde_json::from_slice(json).map_err(|error| error.to_string())?;
    let (cols, indexes) = (list(&table.cols), list(&table.index_info));
    if cols.is_empty() {
        return Err("it has no columns".into());
    }
    check_ids("columns", cols.iter().map(|column| column.id), COLUMNS_MAX)?;
    check_ids("indexes", indexes.iter().map(|index| index.id), INDEXES_MAX)?;
    Ok(TableInfo {
        id: table.id,
        name: table.name.original.clone(),
        columns: cols.iter().map(|column| column_info(column, &table)).collect(),
        indexes: indexes.iter().map(|index| index_info(index, cols)).collect::<Result<_, _>>()?,
        handle: handle_kind(&table)?,
        partition_ids: table.partition.as_ref().map(partition_ids).unwrap_or_default(),
    })
}

fn list<T>(items: &Option<Vec<T>>) -> &[T] {
    items.as_deref().unwrap_or_default()
}

/// Go writes a string that is not set as an empty one.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

fn check_ids(what: &str, ids: impl Iterator<Item = i64>, limit: usize) -> Result<(), String> {
    let mut seen = HashSet::new();
    for id in ids {
        if !seen.insert(id) {
            return Err(format!("two {what} have id {id}"));
        }
    }
    if seen.len() > limit {
        return Err(format!("it has {} {what}, and the limit is {limit}", seen.len()));
    }
    Ok(())
}

fn partition_ids(partitions: &Partitions) -> Vec<i64> {
    let mut seen = HashSet::new();
    let lists = [&partitions.definitions, &partitions.adding_definitions, &partitions.dropping_definitions];
    lists.into_iter().flatten().flatten().map(|partition| partition.id).filter(|id| seen.insert(*id)).collect()
}

fn column_info(column: &Column, table: &Table) -> ColumnInfo {
    let field = &column.field;
    ColumnInfo {
        id: column.id,
        name: column.name.original.clone(),
        tp: field.tp,
        unsigned: field.flag & UNSIGNED_FLAG != 0,
        flen: field.flen.unwrap_or(-1),
        decimal: field.decimal.unwrap_or(-1),
        collation: collation_name(field, table).to_ascii_lowercase().replace("utf8mb3_", "utf8_"),
        elems: list(&field.elems).to_vec(),
    }
}

fn collation_name<'a>(field: &'a FieldType, table: &'a Table) -> &'a str {
    if let Some(name) = given(&field.collate) {
        return name;
    }
    if !tp::is_string(field.tp) && !matches!(field.tp, tp::ENUM | tp::SET) {
        return collation::BINARY;
    }
    match (given(&field.charset), given(&table.charset)) {
        (Some(own), inherited) if Some(own) != inherited => collation::default_of(own),
        (_, inherited) => given(&table.collate).unwrap_or(collation::default_of(inherited.unwrap_or_default())),
    }
}

fn handle_kind(table: &Table) -> Result<HandleKind, String> {
    let cols = list(&table.cols);
    if table.pk_is_handle {
        let key = cols.iter().find(|column| column.field.flag & PRIMARY_KEY_FLAG != 0);
        let key = key.ok_or("`pk_is_handle` is set, but no column is the primary key")?;
        return Ok(HandleKind::Int { col_id: key.id });
    }
    if !table.is_common_handle {
        return Ok(HandleKind::Hidden);
    }
    let primary = list(&table.index_info).iter().find(|index| index.is_primary && !list(&index.idx_cols).is_empty());
    let primary = primary.ok_or("`is_common_handle` is set, but no index is the primary key")?;
    Ok(HandleKind::Common { parts: parts(&primary.idx_cols, cols)?, version: table.common_handle_version })
}

fn parts(parts: &Option<Vec<Part>>, cols: &[Column]) -> Result<Vec<IndexColumn>, String> {
    if list(parts).len() > COLUMNS_MAX {
        return Err(format!("an index has {} columns, and the limit is {COLUMNS_MAX}", list(parts).len()));
    }
    let resolve = |part: &Part| match cols.get(part.offset) {
        Some(column) => {
            let prefix_length = part.length.and_then(|length| u32::try_from(length).ok()).filter(|length| *length > 0);
            Ok(IndexColumn { col_id: column.id, prefix_length })
        }
        None => Err(format!("an index names the column at offset {}, and there are {}", part.offset, cols.len())),
    };
    list(parts).iter().map(resolve).collect()
}

fn index_info(index: &Index, cols: &[Column]) -> Result<IndexInfo, String> {
    let kind = match (&index.full_text_index, &index.hybrid_index) {
        (Some(_), Some(_)) => return Err(format!("index {} is both Fulltext and Hybrid", index.id)),
        (Some(text), None) => {
            IndexKind::Fulltext { parser_type: text.parser_type.clone(), ngram_size: ngram_size(&text.parser_config) }
        }
        (None, Some(hybrid)) => IndexKind::Hybrid(HybridInfo {
            fulltext: list(&hybrid.fulltext).iter().map(|text| hybrid_text(text, cols)).collect::<Result<_, _>>()?,
            has_vector: !list(&hybrid.vector).is_empty(),
            sharding: match &hybrid.sharding_key {
                Some(sharding) => parts(&sharding.columns, cols)?,
                None => Vec::new(),
            },
        }),
        (None, None) => IndexKind::Other,
    };
    let (name, columns) = (index.idx_name.original.clone(), parts(&index.idx_cols, cols)?);
    Ok(IndexInfo { id: index.id, name, columns, kind })
}

fn hybrid_text(text: &TextPart, cols: &[Column]) -> Result<HybridText, String> {
    let plain = Analysis::default();
    let analysis = text.index_info.as_ref().unwrap_or(&plain);
    let kind = |stage: &Option<Stage>| stage.as_ref().and_then(|stage| given(&stage.kind)).map(str::to_owned);
    let mut stages = analysis.tokenizer.iter().chain(&analysis.analyzer);
    Ok(HybridText {
        col_ids: parts(&text.columns, cols)?.iter().map(|part| part.col_id).collect(),
        analyzer: kind(&analysis.analyzer),
        tokenizer: kind(&analysis.tokenizer),
        ngram_size: stages.find_map(|stage| ngram_size(&stage.options).or_else(|| ngram_size(&stage.params))),
        token_filters: list(&analysis.token_filter).to_vec(),
    })
}

/// Fulltext indexes use the first name. The settings of a Hybrid part are free-form, so the others are guesses.
fn ngram_size(settings: &Value) -> Option<u32> {
    ["ngram_token_size", "ngram_size", "token_size", "min_gram"].into_iter().find_map(|name| {
        let setting = settings.get(name)?;
        let size = setting.as_u64().or_else(|| setting.as_str()?.parse().ok())?;
        u32::try_from(size).ok().filter(|size| *size > 0)
    })
}
