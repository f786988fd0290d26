//! `concord import inspect`.

use std::fs::File;
use std::io::{BufReader, BufWriter, Write, stdout};

use anyhow::{Context, Result, anyhow, bail};
use concord_codec::tidb::{Decoder, Entries, FileError, Header, KV_BYTES_MAX_DEFAULT, RawDoc, TableInfo};
use serde_json::{Map, Value as Json, json};

use super::output::{Output, printable};

/// Prints a line for each document, in the file's order.
pub fn run(file: &str, keyspace: Option<u32>, kv_bytes_max: Option<u64>, output: Output) -> Result<()> {
    let named = |error: FileError| anyhow!("{file}: {error}");
    let opened = File::open(file).with_context(|| format!("cannot read {file}"))?;
    let mut reader = BufReader::with_capacity(256 << 10, opened);
    let header = Header::read(&mut reader).map_err(named)?;
    let mut decoders = Vec::new();
    for index in header.table.search_indexes() {
        decoders.push((index.id, Decoder::new(&header, index.id, keyspace).map_err(named)?));
    }
    if decoders.is_empty() {
        bail!("{file}: at offset 0: the header's table {} has no Fulltext or Hybrid index", header.table.name);
    }
    let mut entries = Entries::new(reader, header.bytes, kv_bytes_max.unwrap_or(KV_BYTES_MAX_DEFAULT));
    let mut out = BufWriter::new(stdout().lock());
    while let Some(entry) = entries.next_entry().map_err(named)? {
        for (index_id, decoder) in &decoders {
            let Some(doc) = decoder.decode(&entry).map_err(named)? else { continue };
            if output.json {
                writeln!(out, "{}", doc_json(*index_id, &doc))?;
            } else {
                writeln!(out, "{}", doc_text(&header.table, *index_id, &doc))?;
            }
            break;
        }
    }
    Ok(out.flush()?)
}

fn rendered(doc: &RawDoc) -> impl Iterator<Item = (i64, Json)> {
    doc.cols.iter().map(|(col_id, datum)| (*col_id, json!(datum.as_ref().map(|datum| datum.render()))))
}

fn doc_json(index_id: i64, doc: &RawDoc) -> Json {
    let cols: Map<String, Json> = rendered(doc).map(|(col_id, value)| (col_id.to_string(), value)).collect();
    json!({ "index_id": index_id, "sharding_key_hex": hex::encode(&doc.handle), "version": doc.version, "cols": cols })
}

fn doc_text(info: &TableInfo, index_id: i64, doc: &RawDoc) -> String {
    let cols = rendered(doc).map(|(col_id, value)| match info.column(col_id) {
        Some(column) => format!("{}={value}", column.name),
        None => format!("{col_id}={value}"),
    });
    let (key, cols) = (hex::encode(&doc.handle), cols.collect::<Vec<_>>().join(" "));
    printable(&format!("index {index_id}  key {key}  version {}  {cols}", doc.version))
}
