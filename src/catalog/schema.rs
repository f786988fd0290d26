//! Catalog commands about tables and indexes.
//!
//! A definition never changes under its id. `alter` and `rebuild` add a replacement with a new
//! id, which takes over the name once every shard has built it.

use concord_codec::tidb::mapping;
use concord_codec::{NAME_CHARS_MAX, REPLACEMENT_IDS};
use concord_fts::{INDEX_COLUMNS_MAX, Parser};
use concord_proto::FEATURE_LEVEL_MULTI_COLUMN;
use concord_proto::internal::{CatalogState, Refusal, ReplaceIndex};
use concord_proto::v1::{
    AlterTableRequest, Column, ColumnSpec, ColumnType, CreateTableRequest, FtsFieldLayout, FullTextIndexDef,
    IndexRequest, IndexSpec, TableSchema,
};

pub(super) const COLUMNS_MAX: usize = 1024;
const KEY_COLUMNS_MAX: usize = 16;
pub(super) const INDEXES_MAX: usize = 64;

pub(super) fn no_table(name: &str) -> Refusal {
    Refusal::not_found(format!("there is no table `{name:.80}`; `concord table list` shows them"))
}

pub(super) fn check_name(what: &str, name: &str) -> Result<(), Refusal> {
    let allowed = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.');
    if (1..=NAME_CHARS_MAX).contains(&name.chars().count()) && name.chars().all(allowed) && !name.starts_with('-') {
        return Ok(());
    }
    Err(Refusal::invalid(format!(
        "`{name:.80}` cannot name {what}: use 1 to {NAME_CHARS_MAX} letters, digits, `_`, `-` or `.`, and no `-` at the start"
    )))
}

fn check_whole(table: &TableSchema) -> Result<(), Refusal> {
    match table.is_restoring() {
        true => Err(Refusal::conflict(format!("table `{}` cannot change until its restore is finished", table.name))),
        false => Ok(()),
    }
}

/// The table, with its version raised for the change that follows.
fn change<'s>(state: &'s mut CatalogState, name: &str) -> Result<&'s mut TableSchema, Refusal> {
    let table = state.tables.iter_mut().find(|table| table.name == name).ok_or_else(|| no_table(name))?;
    check_whole(table)?;
    table.version += 1;
    state.schemas_version += 1;
    Ok(table)
}

fn add_column(table: &mut TableSchema, spec: ColumnSpec) -> Result<i64, Refusal> {
    check_name("a column", &spec.name)?;
    if table.column(&spec.name).is_ok() {
        return Err(Refusal::already_exists(format!("table `{}` already has a column `{}`", table.name, spec.name)));
    } else if spec.r#type() == ColumnType::Unspecified {
        return Err(Refusal::invalid(format!("column `{}` has no type", spec.name)));
    } else if table.columns.len() == COLUMNS_MAX {
        return Err(Refusal::invalid(format!("a table can have at most {COLUMNS_MAX} columns")));
    }
    table.last_col_id += 1;
    table.columns.push(Column { col_id: table.last_col_id, name: spec.name, r#type: spec.r#type });
    Ok(table.last_col_id)
}

/// The ids of the named columns, each of which must be of one of `types`.
fn column_ids(table: &TableSchema, names: &[String], types: &[ColumnType], role: &str) -> Result<Vec<i64>, Refusal> {
    let mut col_ids = Vec::new();
    for name in names {
        let column = table.column(name)?;
        if !types.contains(&column.r#type()) {
            let (wanted, found) =
                (types.iter().map(|wanted| wanted.name()).collect::<Vec<_>>(), column.r#type().name());
            return Err(Refusal::invalid(format!("{role} must be {}, and `{name}` is {found}", wanted.join(" or "))));
        } else if col_ids.contains(&column.col_id) {
            return Err(Refusal::invalid(format!("column `{name}` is listed twice")));
        }
        col_ids.push(column.col_id);
    }
    Ok(col_ids)
}

pub(super) fn create_table(state: &mut CatalogState, request: CreateTableRequest) -> Result<(), Refusal> {
    check_name("a table", &request.table)?;
    if state.tables.iter().any(|table| table.name == request.table) {
        return Err(Refusal::already_exists(format!("table `{}` already exists", request.table)));
    } else if request.key.is_empty() || request.key.len() + request.shard_by.len() > KEY_COLUMNS_MAX {
        return Err(Refusal::invalid(format!(
            "a table needs a key of 1 to {KEY_COLUMNS_MAX} columns, sharding columns included"
        )));
    }
    state.last_table_id += 1;
    state.schemas_version += 1;
    let mut table =
        TableSchema { table_id: state.last_table_id, name: request.table, version: 1, ..TableSchema::default() };
    let key_names: Vec<_> = request.key.iter().map(|spec| spec.name.clone()).collect();
    for spec in request.key.into_iter().chain(request.columns) {
        add_column(&mut table, spec)?;
    }
    let key_types = [ColumnType::Int, ColumnType::Text];
    table.key_col_ids = column_ids(&table, &key_names, &key_types, "a key column")?;
    table.shard_col_ids = column_ids(&table, &request.shard_by, &key_types, "a sharding column")?;
    state.tables.push(table);
    Ok(())
}

/// Makes the table that an import file describes, or adds to the one of its name. Returns its id.
pub(super) fn adopt_table(state: &mut CatalogState, wanted: &TableSchema) -> Result<i64, Refusal> {
    check_whole(wanted)?;
    let existing = state.tables.iter().position(|table| table.name == wanted.name);
    let (mut table, known) = match existing.map(|place| &state.tables[place]) {
        Some(existing) => (mapping::merge(existing, wanted)?, existing.fulltext_indexes.clone()),
        None => {
            let rename = |refusal: Refusal| Refusal::invalid(format!("{}; give another with --table", refusal.message));
            check_name("a table", &wanted.name).map_err(rename)?;
            state.last_table_id += 1;
            (TableSchema { table_id: state.last_table_id, ..wanted.clone() }, Vec::new())
        }
    };
    if existing.is_some_and(|place| state.tables[place] == table) {
        return Ok(table.table_id);
    } else if table.columns.len() > COLUMNS_MAX || table.fulltext_indexes.len() > INDEXES_MAX {
        return Err(Refusal::invalid(format!(
            "a table can have at most {COLUMNS_MAX} columns and {INDEXES_MAX} indexes"
        )));
    }
    let in_this_cluster = |index: &FullTextIndexDef| {
        if known.contains(index) { Ok(index.clone()) } else { redefine(&table, index, state.feature_level) }
    };
    table.fulltext_indexes = table.fulltext_indexes.iter().map(in_this_cluster).collect::<Result<_, _>>()?;
    table.version += 1;
    state.schemas_version += 1;
    let table_id = table.table_id;
    match existing {
        Some(place) => state.tables[place] = table,
        None => state.tables.push(table),
    }
    Ok(table_id)
}

pub(super) fn alter_table(state: &mut CatalogState, request: AlterTableRequest) -> Result<(), Refusal> {
    let table = change(state, &request.table)?;
    for name in &request.drop_columns {
        let col_id = table.column(name)?.col_id;
        if table.identity_col_ids().contains(&col_id) {
            return Err(Refusal::conflict(format!("column `{name}` is part of the key, and cannot be dropped")));
        }
        if let Some(index) = table.fulltext_indexes.iter().find(|index| index.logical_col_ids().contains(&col_id)) {
            return Err(Refusal::conflict(format!(
                "column `{name}` is in index `{}`; alter or drop that first",
                index.name
            )));
        }
        table.columns.retain(|column| column.col_id != col_id);
    }
    request.add_columns.into_iter().try_for_each(|spec| add_column(table, spec).map(drop))
}

pub(super) fn drop_table(state: &mut CatalogState, name: &str) -> Result<(), Refusal> {
    let place = state.tables.iter().position(|table| table.name == name).ok_or_else(|| no_table(name))?;
    state.tables.remove(place);
    state.schemas_version += 1;
    Ok(())
}

/// A definition in the encoding of the cluster's feature level, which also picks its layout.
fn define(
    table: &TableSchema,
    spec: &IndexSpec,
    index_id: i64,
    feature_level: u32,
) -> Result<FullTextIndexDef, Refusal> {
    let col_ids = column_ids(table, &spec.columns, &[ColumnType::Text], "an indexed column")?;
    let Some(&col_id) = col_ids.first().filter(|_| col_ids.len() <= INDEX_COLUMNS_MAX) else {
        return Err(Refusal::invalid(format!("an index needs 1 to {INDEX_COLUMNS_MAX} text columns")));
    };
    let parser = if spec.parser.is_empty() {
        Parser::Standard
    } else {
        Parser::from_name(&spec.parser).map_err(Refusal::invalid)?
    };
    let (name, parser_type) = (spec.index.clone(), parser.versioned_name());
    let legacy = FullTextIndexDef { index_id, col_id, parser_type, name, ..FullTextIndexDef::default() };
    if feature_level >= FEATURE_LEVEL_MULTI_COLUMN {
        Ok(FullTextIndexDef { col_ids, field_layout: FtsFieldLayout::ColIdString.into(), ..legacy })
    } else if col_ids.len() == 1 {
        Ok(legacy)
    } else {
        Err(Refusal::conflict(
            "an index over several columns needs feature level 2, and the cluster is at level 1; \
             restart every node without --feature-level, then run `concord cluster upgrade`",
        ))
    }
}

/// A definition from elsewhere, as this cluster would have made it.
pub(super) fn redefine(
    table: &TableSchema,
    index: &FullTextIndexDef,
    feature_level: u32,
) -> Result<FullTextIndexDef, Refusal> {
    let (columns, parser) = (table.column_names(index.logical_col_ids()), index.parser_type.clone());
    let spec = IndexSpec { table: table.name.clone(), index: index.name.clone(), columns, parser };
    define(table, &spec, index.index_id, feature_level)
}

pub(super) fn create_index(state: &mut CatalogState, spec: IndexSpec) -> Result<(), Refusal> {
    check_name("an index", &spec.index)?;
    state.last_index_id += 1;
    let (index_id, feature_level) = (state.last_index_id, state.feature_level);
    let table = change(state, &spec.table)?;
    if table.index(&spec.index).is_ok() {
        return Err(Refusal::already_exists(format!("table `{}` already has an index `{}`", table.name, spec.index)));
    } else if table.fulltext_indexes.len() >= INDEXES_MAX {
        return Err(Refusal::invalid(format!("a table can have at most {INDEXES_MAX} indexes")));
    }
    let index_id = if table.origin.is_some() { REPLACEMENT_IDS + index_id } else { index_id };
    table.fulltext_indexes.push(define(table, &spec, index_id, feature_level)?);
    Ok(())
}

/// Starts a replacement, in place of any that is under way. One that would change nothing is
/// started only if `forced`.
pub(super) fn replace_later(state: &mut CatalogState, mut spec: IndexSpec, forced: bool) -> Result<(), Refusal> {
    state.last_index_id += 1;
    let (index_id, feature_level) = (REPLACEMENT_IDS + state.last_index_id, state.feature_level);
    let table = change(state, &spec.table)?;
    let serving = table.index(&spec.index)?.clone();
    if spec.columns.is_empty() {
        spec.columns = table.column_names(serving.logical_col_ids());
    }
    if spec.parser.is_empty() {
        spec.parser.clone_from(&serving.parser_type);
    }
    let new = FullTextIndexDef { replacement: true, ..define(table, &spec, index_id, feature_level)? };
    let alike = |other: &FullTextIndexDef| {
        (other.logical_col_ids(), &other.parser_type) == (new.logical_col_ids(), &new.parser_type)
    };
    if table.replacement(&spec.index).is_some_and(|pending| alike(pending) && pending.field_layout == new.field_layout)
    {
        return Ok(());
    }
    table.fulltext_indexes.retain(|index| !(index.replacement && index.name == spec.index));
    if forced || !alike(&serving) {
        table.fulltext_indexes.push(new);
    }
    Ok(())
}

pub(super) fn rebuild_index(state: &mut CatalogState, request: IndexRequest) -> Result<(), Refusal> {
    replace_later(state, IndexSpec::new(request.table, request.index, &[]), true)
}

pub(super) fn replace_index(state: &mut CatalogState, switch: ReplaceIndex) -> Result<(), Refusal> {
    let gone = || Refusal::not_found("the replacement was dropped meanwhile");
    let table = state.tables.iter().find(|table| table.table_id == switch.table_id).ok_or_else(gone)?;
    let new = table.index_by_id(switch.replacement_id).filter(|index| index.replacement).ok_or_else(gone)?.clone();
    let indexes = &mut change(state, &table.name.clone())?.fulltext_indexes;
    indexes.retain(|index| index.name != new.name);
    indexes.push(FullTextIndexDef { replacement: false, ..new });
    Ok(())
}

pub(super) fn drop_index(state: &mut CatalogState, request: &IndexRequest) -> Result<(), Refusal> {
    let table = change(state, &request.table)?;
    table.index(&request.index)?;
    table.fulltext_indexes.retain(|index| index.name != request.index);
    Ok(())
}
