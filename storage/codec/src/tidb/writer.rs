//! Writes version 1 files, for tests, the chaos harness and the benchmark.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::index_value::OLD_BYTES_MAX;
use super::reader::FILE_VERSION;
use super::row::{LARGE, ROW_FLAG};
use super::{datum, key, tp};

/// A table whose column 1 is `id BIGINT PRIMARY KEY`.
#[derive(Clone, Debug)]
pub struct TextTable {
    pub table_id: i64,
    pub name: String,
    /// LONGTEXT columns, with ids from 2.
    pub columns: Vec<String>,
    /// The id, name and columns of each Fulltext index. All use the standard parser.
    pub indexes: Vec<(i64, String, Vec<String>)>,
}

pub struct FileWriter<W> {
    out: W,
    table_id: i64,
    /// The id and the column ids of each index.
    indexes: Vec<(i64, Vec<i64>)>,
}

impl<W: Write> FileWriter<W> {
    /// Writes the header.
    pub fn new(mut out: W, table: &TextTable, commit_ts: u64) -> io::Result<Self> {
        // The flags are NOT NULL and primary key.
        let mut cols = vec![column_json(0, "id", tp::BIGINT, 3, 20, "binary", "binary")];
        for (position, name) in table.columns.iter().enumerate() {
            cols.push(column_json(position + 1, name, tp::LONGTEXT, 0, -1, "utf8mb4", "utf8mb4_bin"));
        }
        let (mut indexes, mut index_info) = (Vec::new(), Vec::new());
        for (id, name, columns) in &table.indexes {
            let (mut col_ids, mut parts) = (Vec::new(), Vec::new());
            for column in columns {
                let position = table.columns.iter().position(|known| known == column);
                let offset = 1 + position.ok_or_else(|| invalid(format!("there is no column `{column}`")))?;
                col_ids.push(offset as i64 + 1);
                parts.push(json!({"name": name_json(column), "offset": offset, "length": -1}));
            }
            indexes.push((*id, col_ids));
            index_info.push(json!({
                "id": id, "idx_name": name_json(name), "state": 5, "is_unique": false, "is_primary": false,
                "idx_cols": parts, "full_text_index": {"parser_type": "STANDARD_V1"}, "hybrid_index": null,
            }));
        }
        let info = json!({
            "id": table.table_id, "name": name_json(&table.name), "charset": "utf8mb4", "collate": "utf8mb4_bin",
            "pk_is_handle": true, "is_common_handle": false, "common_handle_version": 0, "partition": null,
            "state": 5, "cols": cols, "index_info": index_info,
        });
        out.write_all(&header(&info.to_string(), commit_ts))?;
        Ok(FileWriter { out, table_id: table.table_id, indexes })
    }

    /// `texts` are the values of that index's columns, in its order.
    pub fn push_row(&mut self, index_id: i64, id: i64, texts: &[Option<&str>]) -> io::Result<()> {
        let Some((_, col_ids)) = self.indexes.iter().find(|index| index.0 == index_id && index.1.len() == texts.len())
        else {
            return Err(invalid(format!("there is no index {index_id} of {} columns", texts.len())));
        };
        let cells: Vec<_> =
            col_ids.iter().zip(texts).map(|(col_id, text)| (*col_id, text.map(str::as_bytes))).collect();
        let mut key = index_key(None, self.table_id, index_id, &[]);
        datum::push_int(&mut key, id);
        datum::push_int(&mut key, id);
        self.out.write_all(&entry(&key, &value_v0(&row_v2(&cells))))
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.out.flush()?;
        Ok(self.out)
    }
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, message)
}

fn name_json(name: &str) -> Value {
    json!({"O": name, "L": name.to_lowercase()})
}

fn column_json(offset: usize, name: &str, code: u8, flag: u32, flen: i64, charset: &str, collate: &str) -> Value {
    json!({
        "id": offset + 1, "name": name_json(name), "offset": offset, "state": 5,
        "type": {"Tp": code, "Flag": flag, "Flen": flen, "Decimal": 0, "Charset": charset, "Collate": collate},
    })
}

pub fn header(table_json: &str, commit_ts: u64) -> Vec<u8> {
    let mut out = vec![FILE_VERSION];
    out.extend((table_json.len() as u64).to_be_bytes());
    out.extend_from_slice(table_json.as_bytes());
    out.extend(commit_ts.to_be_bytes());
    out
}

pub fn entry(key: &[u8], value: &[u8]) -> Vec<u8> {
    let (key_length, value_length) = ((key.len() as u64).to_be_bytes(), (value.len() as u64).to_be_bytes());
    [key_length.as_slice(), value_length.as_slice(), key, value].concat()
}

/// A row of encoded cells, given in any order. `None` is NULL.
pub fn row_v2(cells: &[(i64, Option<&[u8]>)]) -> Vec<u8> {
    // Values come before nulls.
    let mut cells = cells.to_vec();
    cells.sort_by_key(|(id, cell)| (cell.is_none(), *id));
    let values: Vec<&[u8]> = cells.iter().filter_map(|(_, cell)| *cell).collect();
    let data_bytes: usize = values.iter().map(|value| value.len()).sum();
    let is_large = data_bytes > usize::from(u16::MAX) || cells.iter().any(|(id, _)| *id > i64::from(u8::MAX));
    let (flags, id_width, end_width) = if is_large { (LARGE, 4, 4) } else { (0, 1, 2) };

    let mut out = Vec::with_capacity(6 + 8 * cells.len() + data_bytes);
    out.extend([ROW_FLAG, flags]);
    out.extend((values.len() as u16).to_le_bytes());
    out.extend(((cells.len() - values.len()) as u16).to_le_bytes());
    for (id, _) in &cells {
        out.extend_from_slice(&id.to_le_bytes()[..id_width]);
    }
    let mut end = 0usize;
    for value in &values {
        end += value.len();
        out.extend_from_slice(&end.to_le_bytes()[..end_width]);
    }
    for value in values {
        out.extend_from_slice(value);
    }
    out
}

/// The value of a non-unique entry with this restore data, unless the table has a common handle of version 1.
pub fn value_v0(row: &[u8]) -> Vec<u8> {
    let padding = OLD_BYTES_MAX.saturating_sub(row.len());
    let mut out = Vec::with_capacity(1 + row.len() + padding);
    out.push(padding as u8);
    out.extend_from_slice(row);
    out.resize(out.len() + padding, 0);
    out
}

/// `rest` is the key's datums and handle.
pub fn index_key(keyspace_id: Option<u32>, table_id: i64, index_id: i64, rest: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(key::PREFIX_BYTES_MAX + rest.len());
    key::push_prefix(&mut out, keyspace_id, table_id, Some(index_id));
    out.extend_from_slice(rest);
    out
}
