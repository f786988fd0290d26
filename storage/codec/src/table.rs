//! Checking and encoding rows and keys against one table's schema.

use std::ops::Deref;

use concord_proto::v1::{Column, ColumnType, Field, Key, Row, TableSchema, Value};

use crate::cells::{self, Cell};
use crate::tidb::identity::Identity;
use crate::typed::{Given, Typed, cell_of, coerce};
use crate::{Corrupt, KEY_BYTES_MAX, KeyRange, ROW_BYTES_MAX, RowError, key};

/// A schema, ready to encode and decode rows.
#[derive(Debug)]
pub struct Table {
    schema: TableSchema,
    range: KeyRange,
    prefix: Vec<u8>,
    /// Positions in `schema.columns`, in key order.
    key_columns: Vec<usize>,
    /// Of an imported table.
    identity: Option<Identity>,
}

/// A row that fits its table.
#[derive(Debug)]
pub struct EncodedRow {
    pub key: Vec<u8>,
    pub cells: Vec<u8>,
}

impl Deref for Table {
    type Target = TableSchema;

    fn deref(&self) -> &TableSchema {
        &self.schema
    }
}

impl Table {
    pub fn new(schema: TableSchema) -> Self {
        let position = |col_id: &i64| schema.columns.iter().position(|column| column.col_id == *col_id);
        let key_columns = schema.identity_col_ids().iter().filter_map(position).collect();
        let range = KeyRange::of_table(key::NATIVE_KEYSPACE, schema.table_id);
        let prefix = key::row_prefix(&range, !schema.shard_col_ids.is_empty());
        Self { prefix, range, key_columns, identity: Identity::of(&schema), schema }
    }

    /// The keys that the table's rows can have.
    pub fn range(&self) -> &KeyRange {
        &self.range
    }

    pub fn key_columns(&self) -> impl ExactSizeIterator<Item = &Column> {
        self.key_columns.iter().map(|&position| &self.columns[position])
    }

    pub fn encode_row(&self, row: &Row) -> Result<EncodedRow, RowError> {
        self.encode_row_at(row, &[])
    }

    /// Encodes a row under a [`Key::raw`] or, if that is empty, under the key that its values give.
    pub fn encode_row_at(&self, row: &Row, raw_key: &[u8]) -> Result<EncodedRow, RowError> {
        let mut given: Vec<Given> = vec![None; self.columns.len()];
        for field in &row.fields {
            let column = self.column(&field.column)?;
            let position = self.columns.partition_point(|other| other.col_id < column.col_id);
            let typed = coerce(column, field.value.as_ref().unwrap_or(&Value::NULL))?;
            if given[position].replace(typed).is_some() {
                return Err(RowError::RepeatedColumn(column.name.clone()));
            }
        }
        let key = match &self.identity {
            _ if raw_key.is_empty() => self.key_of(&given)?,
            Some(identity) => {
                identity.check_raw(raw_key, |place| cell_of(&given[self.key_columns[place]]))?;
                self.key_from_raw(raw_key)?
            }
            None => {
                let key = self.key_of(&given)?;
                key[self.prefix.len()..].eq(raw_key).then_some(key).ok_or(RowError::BadRawKey)?
            }
        };
        Ok(EncodedRow { key, cells: self.cells_of(&given)? })
    }

    /// `given` has an item for each column.
    pub(crate) fn key_of(&self, given: &[Given<'_>]) -> Result<Vec<u8>, RowError> {
        self.encode_handle(self.key_columns.len(), |place| cell_of(&given[self.key_columns[place]]))
    }

    /// `given` has an item for each column.
    pub(crate) fn cells_of(&self, given: &[Given<'_>]) -> Result<Vec<u8>, RowError> {
        let cells = || self.columns.iter().zip(given).filter_map(|(column, given)| Some((column, cell_of(given)??)));
        let room = cells().map(|(_, cell)| 12 + if let Cell::Text(text) = cell { text.len() } else { 0 }).sum();
        let mut encoded = Vec::with_capacity(room);
        cells().for_each(|(column, cell)| cells::push(&mut encoded, column.col_id, cell));
        if encoded.len() > ROW_BYTES_MAX { Err(RowError::RowTooLarge(encoded.len())) } else { Ok(encoded) }
    }

    pub(crate) fn key_from_raw(&self, raw: &[u8]) -> Result<Vec<u8>, RowError> {
        self.bounded([&self.prefix[..], raw].concat())
    }

    pub fn encode_key(&self, key: &Key) -> Result<Vec<u8>, RowError> {
        if key.raw.is_empty() && key.values.len() < self.key_columns.len() {
            return Err(self.wrong_key_length(key));
        }
        self.encode_key_prefix(key)
    }

    /// Encodes the leading key columns. The result sorts before every key that starts with them.
    pub fn encode_key_prefix(&self, key: &Key) -> Result<Vec<u8>, RowError> {
        if !key.raw.is_empty() {
            return self.key_from_raw(&key.raw);
        } else if key.values.len() > self.key_columns.len() {
            return Err(self.wrong_key_length(key));
        }
        let values = self.key_columns().zip(&key.values).map(|(column, value)| coerce(column, value));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        self.encode_handle(values.len(), |place| Some(values[place].as_ref().map(Typed::cell)))
    }

    /// The keys of the rows with these values of the leading sharding columns.
    pub fn range_within(&self, fields: &[Field]) -> Result<KeyRange, RowError> {
        if fields.is_empty() {
            return Ok(self.range.clone());
        }
        let names = self.column_names(&self.shard_col_ids);
        let names_it =
            |field: &Field, name: &String| self.column(&field.column).is_ok_and(|column| column.name == *name);
        let value = |name| Some(fields.iter().find(|field| names_it(field, name))?.value.clone().unwrap_or_default());
        let prefix: Key = names.iter().map_while(value).collect();
        if prefix.values.len() != fields.len() {
            return Err(RowError::Within(if names.is_empty() { "none".to_owned() } else { names.join(", ") }));
        }
        if let Some(identity) = &self.identity {
            identity.check_within(fields.len())?;
        }
        self.encode_key_prefix(&prefix).map(KeyRange::of_prefix)
    }

    /// Reads a key, or the leading columns that [`Self::encode_key_prefix`] was given. It is raw
    /// if it has no values that lead back to it.
    pub fn decode_key(&self, key: &[u8]) -> Result<Key, Corrupt> {
        let mut handle = key.strip_prefix(&self.prefix[..]).ok_or(Corrupt("key"))?;
        if let Some(identity) = &self.identity {
            let values =
                identity.decode(handle).filter(|values| self.encode_key_prefix(values).is_ok_and(|again| again == key));
            return Ok(values.unwrap_or_else(|| Key::from_raw(handle)));
        }
        let take = if self.has_int_handle() { key::take_int_handle } else { key::take_datum };
        self.key_columns.iter().map_while(|_| (!handle.is_empty()).then(|| take(&mut handle))).collect()
    }

    /// Every column of the table, in order. Cells of dropped columns are passed over.
    pub fn decode_row(&self, encoded: &[u8]) -> Result<Row, Corrupt> {
        self.decode_columns(encoded, &self.col_ids())
    }

    pub fn col_ids(&self) -> Vec<i64> {
        self.columns.iter().map(|column| column.col_id).collect()
    }

    /// These columns of a row, in this order.
    pub fn decode_columns(&self, encoded: &[u8], col_ids: &[i64]) -> Result<Row, Corrupt> {
        let mut found = vec![None; self.columns.len()];
        cells::for_each(encoded, |col_id, cell| {
            self.position(col_id).into_iter().for_each(|at| found[at] = Some(cell))
        })?;
        let field = |at: usize| Field { column: self.columns[at].name.clone(), value: Some(found[at].into()) };
        Ok(Row { fields: col_ids.iter().filter_map(|&col_id| self.position(col_id)).map(field).collect() })
    }

    pub(crate) fn position(&self, col_id: i64) -> Option<usize> {
        self.columns.binary_search_by_key(&col_id, |column| column.col_id).ok()
    }

    fn has_int_handle(&self) -> bool {
        self.shard_col_ids.is_empty()
            && matches!(self.key_columns[..], [only] if self.columns[only].r#type() == ColumnType::Int)
    }

    /// Encodes the first `count` key columns. `value` gives each by its place in the key, as [`cell_of`] does.
    fn encode_handle<'a>(
        &self,
        count: usize,
        value: impl Fn(usize) -> Option<Option<Cell<'a>>>,
    ) -> Result<Vec<u8>, RowError> {
        let mut encoded = Vec::with_capacity(self.prefix.len() + 16);
        encoded.extend(&self.prefix);
        if let Some(identity) = &self.identity {
            identity.encode(&mut encoded, count, value)?;
            return self.bounded(encoded);
        }
        for (place, column) in self.key_columns().take(count).enumerate() {
            match value(place).flatten() {
                Some(Cell::Int(number)) if self.has_int_handle() => key::push_int_handle(&mut encoded, number),
                Some(Cell::Int(number)) => key::push_int_datum(&mut encoded, number),
                Some(Cell::Text(text)) => key::push_bytes_datum(&mut encoded, text.as_bytes()),
                _ => return Err(RowError::MissingKey(column.name.clone())),
            }
        }
        self.bounded(encoded)
    }

    fn bounded(&self, encoded: Vec<u8>) -> Result<Vec<u8>, RowError> {
        match encoded.len() - self.prefix.len() {
            bytes if bytes > KEY_BYTES_MAX => Err(RowError::KeyTooLarge(bytes)),
            _ => Ok(encoded),
        }
    }

    fn wrong_key_length(&self, key: &Key) -> RowError {
        RowError::KeyLength { columns: self.column_names(&self.identity_col_ids()).join(", "), given: key.values.len() }
    }
}
