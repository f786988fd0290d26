//! MySQL's codes for column types. BLOB, BINARY and VARBINARY are string types with collation `binary`.

pub const TINYINT: u8 = 1;
pub const SMALLINT: u8 = 2;
pub const INT: u8 = 3;
pub const FLOAT: u8 = 4;
pub const DOUBLE: u8 = 5;
pub const NULL: u8 = 6;
pub const TIMESTAMP: u8 = 7;
pub const BIGINT: u8 = 8;
pub const MEDIUMINT: u8 = 9;
pub const DATE: u8 = 10;
pub const TIME: u8 = 11;
pub const DATETIME: u8 = 12;
pub const YEAR: u8 = 13;
pub const VARCHAR: u8 = 15;
pub const BIT: u8 = 16;
pub const VECTOR: u8 = 225;
pub const JSON: u8 = 245;
pub const DECIMAL: u8 = 246;
pub const ENUM: u8 = 247;
pub const SET: u8 = 248;
pub const TINYTEXT: u8 = 249;
pub const MEDIUMTEXT: u8 = 250;
pub const LONGTEXT: u8 = 251;
pub const TEXT: u8 = 252;
pub const VAR_STRING: u8 = 253;
pub const CHAR: u8 = 254;
pub const GEOMETRY: u8 = 255;

pub fn is_string(tp: u8) -> bool {
    matches!(tp, VARCHAR | TINYTEXT..=CHAR)
}

pub fn is_integer(tp: u8) -> bool {
    matches!(tp, TINYINT | SMALLINT | MEDIUMINT | INT | BIGINT)
}
