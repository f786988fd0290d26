//! What a user says about a file, and how its column names become a table's.

use std::path::Path;

/// How a file writes its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// An object on each line
    Jsonl,
    /// An array of objects
    Json,
    /// Fields between commas or another delimiter
    Csv,
    /// Fields between tabs
    Tsv,
}

impl Format {
    /// By a file's extension, or the one before that of its compression.
    pub fn of_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        let mut extensions = name.rsplit('.').skip_while(|last| ["gz", "zst", "xz"].contains(last));
        match extensions.next()? {
            "jsonl" | "ndjson" => Some(Self::Jsonl),
            "json" => Some(Self::Json),
            "csv" => Some(Self::Csv),
            "tsv" | "tab" => Some(Self::Tsv),
            _ => None,
        }
    }
}

/// What a file cannot show by itself. Most files need none of it.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct ReadOptions {
    /// Otherwise it is told from the name and the text
    #[arg(long)]
    pub format: Option<Format>,
    /// Such as windows-1252. Otherwise UTF-8, or what a byte order mark says
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<String>,
    /// Otherwise a comma, tab, semicolon or |, whichever the file has
    #[arg(long, value_name = "CHARACTER")]
    pub delimiter: Option<char>,
    /// Quotes are text like any other
    #[arg(long)]
    pub no_quotes: bool,
    /// The line that names the columns
    #[arg(long, value_name = "NUMBER")]
    pub header_line: Option<u64>,
    /// What stands for NULL, such as \N. Otherwise it is an empty field without quotes
    #[arg(long, value_name = "TEXT")]
    pub null: Option<String>,
    /// Numbers are written as 1.234,5
    #[arg(long, conflicts_with = "decimal_point")]
    pub decimal_comma: bool,
    /// Numbers are written as 1,234.5
    #[arg(long)]
    pub decimal_point: bool,
    /// As for strptime, such as %d/%m/%Y
    #[arg(long, value_name = "FORMAT")]
    pub date_format: Option<String>,
    /// Of times that name none, such as UTC or Europe/Paris
    #[arg(long, value_name = "NAME")]
    pub time_zone: Option<String>,
    /// Leave out these columns of the file
    #[arg(long, value_delimiter = ',', value_name = "NAME[,…]")]
    pub skip_columns: Vec<String>,
}

impl ReadOptions {
    pub(super) fn keeps(&self, column: &str) -> bool {
        let is_it = |skipped: &String| column_name(skipped).to_lowercase() == column_name(column).to_lowercase();
        !self.skip_columns.iter().any(is_it)
    }
}

/// A file's name for a column as a table's: `Unit price ($)` is `Unit_price`.
pub(super) fn column_name(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric() && !"_-.".contains(c)).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").trim_start_matches('-').to_owned()
}
