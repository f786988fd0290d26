//! Bringing a surviving catalog up to date with what the shards know. A shard drops the rows of
//! any table that the catalog lacks, so one that is behind must never reach them.

use concord_proto::internal::{CatalogState, SchemaSet};

use crate::catalog::own_index_numbers;

/// Takes up the tables that were made or changed after the catalog's last entry, and returns their
/// names. A table that was dropped since stays, as no shard can prove that.
pub(super) fn catch_up<'s>(catalog: &mut CatalogState, sets: impl Iterator<Item = &'s SchemaSet>) -> Vec<String> {
    let (before, last_table_id) = (catalog.tables.clone(), catalog.last_table_id);
    for set in sets {
        catalog.schemas_version = catalog.schemas_version.max(set.version);
        catalog.feature_level = catalog.feature_level.max(set.feature_level);
        for table in &set.tables {
            match catalog.tables.iter().position(|known| known.table_id == table.table_id) {
                // Shards know only what was committed, and the catalog's last entries may have been overruled.
                Some(place) if catalog.tables[place].version <= table.version => {
                    catalog.tables[place].clone_from(table)
                }
                // An older id that the catalog lacks is that of a table that it has dropped.
                None if table.table_id > last_table_id => catalog.tables.push(table.clone()),
                _ => {}
            }
        }
    }
    catalog.schemas_version += 1;
    catalog.tables.sort_by_key(|table| table.table_id);
    for table in &catalog.tables {
        catalog.last_table_id = catalog.last_table_id.max(table.table_id);
        catalog.last_index_id = own_index_numbers(table).fold(catalog.last_index_id, i64::max);
    }
    // A name was given again only after the table that had it was dropped.
    let all = catalog.tables.clone();
    catalog.tables.retain(|table| !all.iter().any(|later| later.name == table.name && later.table_id > table.table_id));
    catalog.tables.iter().filter(|table| !before.contains(table)).map(|table| table.name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use concord_codec::REPLACEMENT_IDS;
    use concord_proto::v1::{FullTextIndexDef, TableSchema};

    use super::*;

    fn table(table_id: i64, name: &str, version: u64) -> TableSchema {
        TableSchema { table_id, name: name.into(), version, ..Default::default() }
    }

    #[test]
    fn a_catalog_learns_what_came_after_it_and_not_what_it_has_dropped() {
        let tables = vec![table(1, "altered", 1), table(3, "remade", 1), table(4, "kept", 2)];
        let mut catalog = CatalogState { tables, last_table_id: 4, schemas_version: 7, ..Default::default() };
        let index = FullTextIndexDef { index_id: REPLACEMENT_IDS + 6, ..Default::default() };
        let altered = TableSchema { fulltext_indexes: vec![index], ..table(1, "altered", 2) };
        let sets = [
            SchemaSet { version: 3, feature_level: 1, tables: vec![table(2, "dropped", 1), table(4, "kept", 1)] },
            SchemaSet { version: 11, feature_level: 2, tables: vec![altered.clone(), table(5, "remade", 1)] },
        ];
        assert_eq!(catch_up(&mut catalog, sets.iter()), ["altered", "remade"]);
        assert_eq!(catalog.tables, [altered, table(4, "kept", 2), table(5, "remade", 1)]);
        let CatalogState { schemas_version, feature_level, last_table_id, last_index_id, .. } = catalog;
        assert_eq!((schemas_version, feature_level, last_table_id, last_index_id), (12, 2, 5, 6));
    }

    #[test]
    fn a_table_that_was_never_committed_gives_way_to_the_one_that_got_its_id() {
        let tables = vec![table(1, "same", 1), table(2, "overruled", 1)];
        let mut catalog = CatalogState { tables, last_table_id: 2, ..Default::default() };
        let tables = vec![table(1, "same", 1), table(2, "committed", 1)];
        let set = SchemaSet { version: 3, feature_level: 1, tables };
        assert_eq!(catch_up(&mut catalog, [&set].into_iter()), ["committed"]);
        assert_eq!(catalog.tables, set.tables);
    }
}
