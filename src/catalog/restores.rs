//! Catalog commands about restores. A table is filled under a name that no user can give, and gets
//! its own only when it is whole.

use concord_codec::REPLACEMENT_IDS;
use concord_fts::IndexKey;
use concord_proto::FEATURE_LEVEL_MULTI_COLUMN;
use concord_proto::internal::{CatalogState, Refusal};
use concord_proto::v1::{ColumnType, FtsFieldLayout, FullTextIndexDef, TableSchema};
use concord_shard::{FtsLevels, reconcile};

use super::schema::{COLUMNS_MAX, INDEXES_MAX, check_name, redefine};

/// Leaves room for every later index and column to get an id.
const IDS_MAX: i64 = 2 * REPLACEMENT_IDS;

pub(crate) fn name_is_taken(name: &str) -> Refusal {
    Refusal::already_exists(format!(
        "table `{name}` already exists; drop it, or restore with `--table NAME --as NEW_NAME`"
    ))
}

pub(crate) fn restore_is_gone() -> Refusal {
    Refusal::conflict("the unfinished table was dropped, or another restore has taken its place")
}

/// The values of the catalog's counter that a table's indexes were made from. TiDB's ids are not among them.
pub(crate) fn own_index_numbers(table: &TableSchema) -> impl Iterator<Item = i64> {
    table.fulltext_indexes.iter().filter_map(move |index| match index.index_id {
        id if id >= REPLACEMENT_IDS => Some(id - REPLACEMENT_IDS),
        id => table.origin.is_none().then_some(id),
    })
}

fn check_free(state: &CatalogState, name: &str) -> Result<(), Refusal> {
    if state.tables.iter().any(|table| table.name == name) { Err(name_is_taken(name)) } else { Ok(()) }
}

/// Returns the id of the first table. The others have the ids after it.
pub(super) fn begin(state: &mut CatalogState, tables: Vec<TableSchema>) -> Result<u64, Refusal> {
    let first_id = state.last_table_id + 1;
    for table in tables {
        check_name("a table", &table.name)?;
        check_free(state, &table.name)?;
        check_schema(&table, state.feature_level)
            .map_err(|refusal| Refusal::new(refusal.kind(), format!("table `{}`: {refusal}", table.name)))?;
        // Index ids stay, as the files have them. Those that a cluster drew must not be drawn again.
        state.last_index_id = own_index_numbers(&table).fold(state.last_index_id, i64::max);

        let name = format!("{}{}", table.name, TableSchema::RESTORING);
        if state.tables.iter().any(|other| other.name == name && other.table_id >= first_id) {
            return Err(Refusal::invalid(format!("table `{}` is listed twice", table.name)));
        }
        state.tables.retain(|other| other.name != name);
        state.last_table_id += 1;
        state.schemas_version += 1;
        state.tables.push(TableSchema { table_id: state.last_table_id, name, version: 1, ..table });
    }
    Ok(first_id as u64)
}

/// Refuses what no cluster would have made, and what this one cannot hold as it is.
fn check_schema(table: &TableSchema, feature_level: u32) -> Result<(), Refusal> {
    let (columns, indexes) = (&table.columns, &table.fulltext_indexes);
    let columns_fit = columns.len() <= COLUMNS_MAX
        && table.last_col_id < IDS_MAX
        && columns.is_sorted_by(|a, b| a.col_id < b.col_id)
        && columns.iter().all(|column| column.r#type() != ColumnType::Unspecified)
        && columns.iter().all(|column| (1..=table.last_col_id).contains(&column.col_id));
    let key_fits = !table.key_col_ids.is_empty()
        && table.key_col_ids.iter().chain(&table.shard_col_ids).all(|&col_id| table.column_by_id(col_id).is_some());
    // Each index may have a replacement beside it.
    let replacements = indexes.iter().filter(|index| index.replacement).count();
    let indexes_fit = replacements.max(indexes.len() - replacements) <= INDEXES_MAX;
    if !columns_fit || !key_fits || !indexes_fit {
        return Err(Refusal::invalid("its columns, key or indexes are not valid"));
    }
    for (place, index) in indexes.iter().enumerate() {
        let clashes = |other: &FullTextIndexDef| {
            other.index_id == index.index_id || (&other.name, other.replacement) == (&index.name, index.replacement)
        };
        let columns = table.column_names(index.logical_col_ids());
        if index.index_id >= IDS_MAX
            || columns.len() != index.logical_col_ids().len()
            || indexes[..place].iter().any(clashes)
        {
            return Err(Refusal::invalid(format!("index `{:.80}` is not valid", index.name)));
        }
        let is_legacy = index.col_ids.is_empty() && index.field_layout() == FtsFieldLayout::Unspecified;
        if !is_legacy && feature_level < FEATURE_LEVEL_MULTI_COLUMN {
            return Err(Refusal::conflict(format!(
                "the layout of index `{:.80}` needs feature level 2, and the cluster is at level 1; \
                 restart every node without --feature-level, then run `concord cluster upgrade`",
                index.name
            )));
        }
        redefine(table, index, feature_level)?;
    }
    // A shard refuses a whole set of schemas if it cannot track one of their indexes.
    let keyed = indexes.iter().map(|index| (IndexKey { table_id: table.table_id, index_id: index.index_id }, index));
    reconcile(keyed, &FtsLevels::default()).map(drop).map_err(Refusal::invalid)
}

pub(super) fn finish(state: &mut CatalogState, table_ids: &[i64]) -> Result<(), Refusal> {
    for &table_id in table_ids {
        let place = state.tables.iter().position(|table| table.table_id == table_id).ok_or_else(restore_is_gone)?;
        if let Some(name) = state.tables[place].name.strip_suffix(TableSchema::RESTORING).map(str::to_owned) {
            check_free(state, &name)?;
            state.tables[place].name = name;
            state.tables[place].version += 1;
            state.schemas_version += 1;
        }
    }
    Ok(())
}

pub(super) fn abort(state: &mut CatalogState, table_ids: &[i64]) -> Result<(), Refusal> {
    state.tables.retain(|table| !(table.is_restoring() && table_ids.contains(&table.table_id)));
    state.schemas_version += 1;
    Ok(())
}

#[cfg(test)]
mod tests {
    use concord_proto::v1::{CreateTableRequest, IndexSpec};

    use super::super::schema::{create_index, create_table, replace_later};
    use super::*;

    fn empty() -> CatalogState {
        CatalogState { feature_level: FEATURE_LEVEL_MULTI_COLUMN, ..CatalogState::default() }
    }

    fn saved() -> TableSchema {
        let mut state = empty();
        let table = CreateTableRequest::new("notes").key("id", ColumnType::Int).column("body", ColumnType::Text);
        create_table(&mut state, table).unwrap();
        create_index(&mut state, IndexSpec::new("notes", "words", &["body"])).unwrap();
        state.tables.remove(0)
    }

    #[test]
    fn a_second_restore_takes_the_place_of_an_unfinished_one() {
        let mut state = empty();
        assert_eq!((begin(&mut state, vec![saved()]), begin(&mut state, vec![saved()])), (Ok(1), Ok(2)));
        assert_eq!(finish(&mut state, &[1]), Err(restore_is_gone()));
        assert_eq!((finish(&mut state, &[2]), finish(&mut state, &[2])), (Ok(()), Ok(())));
        abort(&mut state, &[2]).unwrap();
        create_index(&mut state, IndexSpec::new("notes", "more", &["body"])).unwrap();
        let ids: Vec<i64> = state.tables[0].fulltext_indexes.iter().map(|index| index.index_id).collect();
        assert_eq!((state.tables.len(), ids), (1, vec![1, 2]));
        assert_eq!(begin(&mut state, vec![saved()]), Err(name_is_taken("notes")));
    }

    #[test]
    fn a_table_with_the_most_indexes_is_restored_while_one_is_rebuilt() {
        let mut state = CatalogState { tables: vec![saved()], last_index_id: 1, ..empty() };
        for number in 1..INDEXES_MAX {
            let name = format!("words{number}");
            create_index(&mut state, IndexSpec::new("notes", name.as_str(), &["body"])).unwrap();
        }
        replace_later(&mut state, IndexSpec::new("notes", "words", &["body"]), true).unwrap();
        let mut table = state.tables.remove(0);
        assert_eq!(begin(&mut empty(), vec![table.clone()]), Ok(1));

        let one_too_many = &mut table.fulltext_indexes[INDEXES_MAX];
        (one_too_many.name, one_too_many.replacement) = ("more".to_owned(), false);
        assert!(begin(&mut empty(), vec![table]).is_err());
    }

    #[test]
    fn a_schema_that_no_cluster_made_is_refused() {
        let changes: [fn(&mut TableSchema); 6] = [
            |table| table.columns.reverse(),
            |table| table.key_col_ids = vec![9],
            |table| table.fulltext_indexes[0].col_ids = vec![1],
            |table| table.fulltext_indexes[0].field_layout = 9,
            |table| table.fulltext_indexes[0].parser_type = "unknown".to_owned(),
            |table| table.fulltext_indexes.extend_from_within(..),
        ];
        for change in changes {
            let mut table = saved();
            change(&mut table);
            assert!(begin(&mut empty(), vec![table]).is_err());
        }
    }
}
