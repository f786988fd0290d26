//! TiDB's collations, as far as importing needs them: whether a key still holds the text that it was made from.

use super::{ColumnInfo, tp};

pub const BINARY: &str = "binary";

/// What a key holds in place of a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// The bytes.
    Exact,
    /// The bytes less trailing spaces.
    Trimmed,
    /// Weights or another charset, from which we cannot get the text.
    Opaque,
}

const COLLATIONS: [(&str, i32, Class); 16] = [
    (BINARY, 63, Class::Exact),
    ("utf8mb4_0900_bin", 309, Class::Exact),
    ("utf8mb4_bin", 46, Class::Trimmed),
    ("utf8_bin", 83, Class::Trimmed),
    ("latin1_bin", 47, Class::Trimmed),
    ("ascii_bin", 65, Class::Trimmed),
    ("utf8mb4_general_ci", 45, Class::Opaque),
    ("utf8_general_ci", 33, Class::Opaque),
    ("utf8mb4_unicode_ci", 224, Class::Opaque),
    ("utf8_unicode_ci", 192, Class::Opaque),
    ("utf8mb4_0900_ai_ci", 255, Class::Opaque),
    ("gbk_bin", 87, Class::Opaque),
    ("gb18030_bin", 249, Class::Opaque),
    ("gbk_chinese_ci", 28, Class::Opaque),
    ("gb18030_chinese_ci", 248, Class::Opaque),
    ("utf8mb4_zh_pinyin_tidb_as_cs", 2048, Class::Opaque),
];

/// TiDB's id for a collation.
pub fn id(name: &str) -> Option<i32> {
    COLLATIONS.iter().find(|known| known.0 == name).map(|known| known.1)
}

/// An unknown collation is opaque, which is safe: its keys are only copied.
pub fn class(name: &str) -> Class {
    COLLATIONS.iter().find(|known| known.0 == name).map_or(Class::Opaque, |known| known.2)
}

/// Whether TiDB puts something in an index value to make up for what the column's key loses.
pub fn needs_restoring(column: &ColumnInfo) -> bool {
    tp::is_string(column.tp)
        && match class(&column.collation) {
            Class::Exact => false,
            Class::Trimmed => matches!(column.tp, tp::VARCHAR | tp::VAR_STRING),
            Class::Opaque => true,
        }
}

pub(super) fn default_of(charset: &str) -> &'static str {
    match charset {
        "binary" => BINARY,
        "utf8" | "utf8mb3" => "utf8_bin",
        "latin1" => "latin1_bin",
        "ascii" => "ascii_bin",
        "gbk" => "gbk_chinese_ci",
        "gb18030" => "gb18030_chinese_ci",
        _ => "utf8mb4_bin",
    }
}
