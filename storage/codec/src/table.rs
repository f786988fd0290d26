//! Checking and encoding rows and keys against one table's schema.

use std::ops::Deref;

use concord_proto::v1::value::Kind;
use concord_proto::v1::{Column, ColumnType, Field, Key, Row, TableSchema, Value};

use crate::cells::{self, Cell};
use crate::{Corrupt, KEY_BYTES_MAX, KeyRange, ROW_BYTES_MAX, RowError, json, key, timestamp};

/// The largest size up to which a float holds every integer.
const FLOAT_EXACT_MAX: u64 = 1 << f64::MANTISSA_DIGITS;

/// A schema, ready to encode and decode rows.
#[derive(Debug)]
pub struct Table {
    schema: TableSchema,
    range: KeyRange,
    prefix: Vec<u8>,
    /// Positions in `schema.columns`, in key order.
    key_columns: Vec<usize>,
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
        Self { prefix: key::row_prefix(&range, !schema.shard_col_ids.is_empty()), range, key_columns, schema }
    }

    /// The keys that the table's rows can have.
    pub fn range(&self) -> &KeyRange {
        &self.range
    }

    pub fn key_columns(&self) -> impl ExactSizeIterator<Item = &Column> {
        self.key_columns.iter().map(|&position| &self.columns[position])
    }

    pub fn encode_row(&self, row: &Row) -> Result<EncodedRow, RowError> {
        // The outer option says that the row names the column, and the inner that it is not NULL.
        let mut given: Vec<Option<Option<Cell>>> = vec![None; self.columns.len()];
        let mut text_bytes = 0;
        for field in &row.fields {
            let column = self.column(&field.column)?;
            let position = self.columns.partition_point(|other| other.col_id < column.col_id);
            let cell = coerce(column, field.value.as_ref().unwrap_or(&Value::NULL))?;
            if let Some(Cell::Text(text)) = cell {
                text_bytes += text.len();
            }
            if given[position].replace(cell).is_some() {
                return Err(RowError::RepeatedColumn(column.name.clone()));
            }
        }
        let key = self.encode_handle(self.key_columns.iter().map(|&position| Ok(given[position].flatten())))?;
        let mut encoded = Vec::with_capacity(text_bytes + 12 * row.fields.len());
        for (column, cell) in self.columns.iter().zip(given) {
            if let Some(cell) = cell.flatten() {
                cells::push(&mut encoded, column.col_id, cell);
            }
        }
        if encoded.len() > ROW_BYTES_MAX {
            return Err(RowError::RowTooLarge(encoded.len()));
        }
        Ok(EncodedRow { key, cells: encoded })
    }

    pub fn encode_key(&self, key: &Key) -> Result<Vec<u8>, RowError> {
        if key.values.len() < self.key_columns.len() {
            return Err(self.wrong_key_length(key));
        }
        self.encode_key_prefix(key)
    }

    /// Encodes the leading key columns. The result sorts before every key that starts with them.
    pub fn encode_key_prefix(&self, key: &Key) -> Result<Vec<u8>, RowError> {
        if key.values.len() > self.key_columns.len() {
            return Err(self.wrong_key_length(key));
        }
        self.encode_handle(self.key_columns().zip(&key.values).map(|(column, value)| coerce(column, value)))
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
        self.encode_key_prefix(&prefix).map(KeyRange::of_prefix)
    }

    /// Reads a key, or the leading columns that [`Self::encode_key_prefix`] was given.
    pub fn decode_key(&self, key: &[u8]) -> Result<Key, Corrupt> {
        let mut handle = key.strip_prefix(&self.prefix[..]).ok_or(Corrupt("key"))?;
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

    fn position(&self, col_id: i64) -> Option<usize> {
        self.columns.binary_search_by_key(&col_id, |column| column.col_id).ok()
    }

    fn has_int_handle(&self) -> bool {
        self.shard_col_ids.is_empty()
            && matches!(self.key_columns[..], [only] if self.columns[only].r#type() == ColumnType::Int)
    }

    fn encode_handle<'a>(
        &self,
        values: impl Iterator<Item = Result<Option<Cell<'a>>, RowError>>,
    ) -> Result<Vec<u8>, RowError> {
        let mut encoded = Vec::with_capacity(self.prefix.len() + 16);
        encoded.extend(&self.prefix);
        for (column, value) in self.key_columns().zip(values) {
            match value? {
                Some(Cell::Int(number)) if self.has_int_handle() => key::push_int_handle(&mut encoded, number),
                Some(Cell::Int(number)) => key::push_int_datum(&mut encoded, number),
                Some(Cell::Text(text)) => key::push_text_datum(&mut encoded, text),
                _ => return Err(RowError::MissingKey(column.name.clone())),
            }
        }
        match encoded.len() - self.prefix.len() {
            bytes if bytes > KEY_BYTES_MAX => Err(RowError::KeyTooLarge(bytes)),
            _ => Ok(encoded),
        }
    }

    fn wrong_key_length(&self, key: &Key) -> RowError {
        RowError::KeyLength { columns: self.column_names(&self.identity_col_ids()).join(", "), given: key.values.len() }
    }
}

/// The value as the column's type, where that loses nothing and guesses nothing.
pub(crate) fn coerce<'a>(column: &Column, value: &'a Value) -> Result<Option<Cell<'a>>, RowError> {
    let Some(kind) = &value.kind else { return Ok(None) };
    let cell = match (column.r#type(), kind) {
        (ColumnType::Text, Kind::Text(text)) => Cell::Text(text),
        (ColumnType::Int, &Kind::Int(number)) => Cell::Int(number),
        // Programs that hold every number as a float write 1999 as 1999.0.
        (ColumnType::Int, &Kind::Float(number)) if number.fract() == 0.0 && number.abs() < FLOAT_EXACT_MAX as f64 => {
            Cell::Int(number as i64)
        }
        (ColumnType::Float, &Kind::Float(number)) if number.is_finite() => Cell::Float(number),
        (ColumnType::Float, &Kind::Int(number)) if number.unsigned_abs() <= FLOAT_EXACT_MAX => {
            Cell::Float(number as f64)
        }
        (ColumnType::Bool, &Kind::Bool(truth)) => Cell::Bool(truth),
        (ColumnType::Timestamp, kind) => {
            let microseconds = match kind {
                Kind::Timestamp(microseconds) => timestamp::format(*microseconds).map(|_| *microseconds),
                Kind::Text(text) => timestamp::parse(text),
                _ => None,
            };
            let bad = || RowError::BadTimestamp { column: column.name.clone(), found: json::describe(value) };
            Cell::Timestamp(microseconds.ok_or_else(bad)?)
        }
        (expected, _) => {
            let (column, found) = (column.name.clone(), json::describe(value));
            return Err(RowError::WrongType { column, expected: expected.name(), found });
        }
    };
    Ok(Some(cell))
}
