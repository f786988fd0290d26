//! Serde structs as rows. No schema is needed: the table checks what is written, and a row that is
//! read names its columns. They do not pass through JSON, which has no bytes and turns NaN into NULL.

mod read;
mod write;

use std::fmt::{self, Display};

pub use self::read::from_row;
pub use self::write::to_row;

/// A Rust value that is no row, or a row that does not fit a Rust type.
#[derive(Debug, PartialEq)]
pub struct Mismatch {
    column: Option<String>,
    cause: String,
}

impl Mismatch {
    fn new(cause: impl Display) -> Self {
        // Serde quotes the whole of a text that it refuses.
        Self { column: None, cause: format!("{:.300}", cause.to_string()) }
    }

    fn in_column(self, column: &str) -> Self {
        Self { column: Some(column.to_owned()), ..self }
    }
}

impl Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.column {
            Some(column) => write!(f, "column `{column:.80}`: {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl std::error::Error for Mismatch {}

impl serde::ser::Error for Mismatch {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(cause)
    }
}

impl serde::de::Error for Mismatch {
    fn custom<T: Display>(cause: T) -> Self {
        Self::new(cause)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::new("the table lacks it, or it was not selected").in_column(field)
    }
}
