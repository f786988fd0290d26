//! Metadata in the legacy encodings, byte by byte from the field numbers. None of it comes from
//! today's encoder. Each line starts with a tag (field number × 8 + wire type) and, for a message
//! or string, its length.

/// `FullTextIndexDef { index_id: 7, col_id: 3, parser_type: "STANDARD_V1" }`.
pub const DEFINITION: &[u8] = b"\
    \x08\x07\
    \x10\x03\
    \x52\x0bSTANDARD_V1";

/// `FullTextIndexDef { index_id: 7, col_id: 3, col_ids: [3, 2], parser_type: "STANDARD_V1" }`.
pub const TWO_COLUMN_DEFINITION: &[u8] = b"\
    \x08\x07\
    \x10\x03\
    \x1a\x02\x03\x02\
    \x52\x0bSTANDARD_V1";

/// `fts_indexes` (40): `TableIndexId { table_id: 1, index_id: 7 }`.
pub const FTS_INDEXES: &[u8] = b"\xc2\x02\x04\x08\x01\x10\x07";

/// `fts_index_metas` (48): `{ table_id: 1, index_id: 7, col_ids: [3], field_layout: COL_ID_STRING }`.
pub const FTS_INDEX_METAS: &[u8] = b"\x82\x03\x09\x08\x01\x10\x07\x1a\x01\x03\x20\x02";

/// `FtsUpdate { add_tracked_indexes (2): [{ table_id: 1, index_id: 7 }] }`.
pub const ADD_TRACKED_INDEXES: &[u8] = b"\x12\x04\x08\x01\x10\x07";

/// `FtsUpdate { add_tracked_index_metas (11): [{ 1, 7, [3], COL_ID_STRING }] }`.
pub const ADD_TRACKED_INDEX_METAS: &[u8] = b"\x5a\x09\x08\x01\x10\x07\x1a\x01\x03\x20\x02";

/// `FtsUpdate { remove_tracked_indexes (12): [{ table_id: 1, index_id: 7 }] }`.
pub const REMOVE_TRACKED_INDEXES: &[u8] = b"\x62\x04\x08\x01\x10\x07";

/// `FTSQueryInfo { query_type: WithScore, index_id: 7, columns: [{ column_id: 3, tp: VARCHAR }],
/// query_text: "kettle", query_tokenizer: "STANDARD_V1", top_k: 5 }`.
pub const QUERY: &[u8] = b"\
    \x08\x02\
    \x10\x07\
    \x1a\x04\x08\x03\x10\x0f\
    \x2a\x06kettle\
    \x32\x0bSTANDARD_V1\
    \x50\x05";

/// `ShardMeta.descriptor` (1): shard 2 at epoch 1, with keyspace "c" and the keys from "ct" to "cu".
const DESCRIPTOR: &[u8] = b"\x0a\x0f\x08\x02\x10\x01\x1a\x01c\x22\x02ct\x2a\x02cu";

/// `TableSchema`, less its indexes: table 1 at version 1, with the key `id` (1), `title` (2) and `body` (3).
const TABLE: &[u8] = b"\
    \x08\x01\x18\x01\
    \x22\x08\x08\x01\x12\x02id\x18\x02\
    \x22\x0b\x08\x02\x12\x05title\x18\x01\
    \x22\x0a\x08\x03\x12\x04body\x18\x01\
    \x2a\x01\x01";

/// A length-delimited field whose number is below 16 and whose contents are below 128 bytes.
pub fn field(number: u8, contents: &[u8]) -> Vec<u8> {
    assert!(number < 16 && contents.len() < 128);
    [&[number << 3 | 2, contents.len() as u8], contents].concat()
}

/// A `ShardMeta` at `feature_level`, whose table has `definition` in `fulltext_indexes` (10), and then `tracked`.
pub fn shard_meta(feature_level: u8, definition: &[u8], tracked: &[&[u8]]) -> Vec<u8> {
    let table = [TABLE, &field(10, definition)].concat();
    let schemas = [&[0x08, 0x01, 0x10, feature_level][..], &field(3, &table)].concat();
    [DESCRIPTOR, &field(2, &schemas), &tracked.concat()].concat()
}

/// A snapshot's first chunk: a header (1) of format 1, with `meta` (2) and an empty progress (3).
pub fn snapshot_header(meta: &[u8]) -> Vec<u8> {
    field(1, &[b"\x08\x01", &field(2, meta)[..], b"\x1a\x00"].concat())
}
