//! The flags that several commands share: which rows to read, and how fresh.

use anyhow::{Context, Result};
use concord::api::{Field, Filter, ReadMode, ScanRequest};
use concord::{Client, json};

/// Which rows a command is about.
#[derive(clap::Args)]
pub struct Choice {
    /// Such as "year >= 2000 and (kind in (pot, 'frying pan') or price is null)"
    #[arg(long, value_name = "CONDITION")]
    filter: Option<String>,
    /// Only the rows with this value in a sharding column
    #[arg(long, value_name = "COLUMN=VALUE")]
    within: Vec<String>,
}

impl Choice {
    /// A scan of those rows.
    pub async fn scan(&self, client: &Client, table: &str) -> Result<ScanRequest> {
        let mut request = ScanRequest {
            table: table.to_owned(),
            filter: self.filter.as_ref().map(Filter::text),
            ..Default::default()
        };
        if !self.within.is_empty() {
            let schema = client.table(table).await?;
            for pair in &self.within {
                let (name, value) = pair.split_once('=').context("--within takes COLUMN=VALUE, such as tenant=acme")?;
                let column = schema.column(name)?;
                request
                    .within
                    .push(Field { column: column.name.clone(), value: Some(json::parse_bare(column, value)) });
            }
        }
        Ok(request)
    }
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
pub enum Read {
    /// See every write that was acknowledged before
    #[default]
    Linearizable,
    /// Ask one replica only; may be stale
    Local,
}

impl From<Read> for i32 {
    fn from(read: Read) -> i32 {
        match read {
            Read::Linearizable => ReadMode::Linearizable.into(),
            Read::Local => ReadMode::Local.into(),
        }
    }
}
