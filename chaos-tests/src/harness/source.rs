//! The database that the import workload copies: its files and changes, and the table that they add up to.
//! In each column the highest version wins, and a put or a delete covers all columns.

use std::collections::BTreeMap;

use concord::api::{Mutation, Row};
use concord_codec::tidb::writer::{FileWriter, TextTable};
use rand::prelude::*;

pub const TABLE: &str = "imported";
pub const KEYS: i64 = 300;
/// Each column has an index of its own, whose id is one more than the column's place.
pub const COLUMNS: [&str; 2] = ["title", "body"];
pub const INDEXES: [&str; 2] = ["by_title", "by_body"];
const FIRST_VERSION: u64 = 463_856_467_968_000_000;
/// Most rows, with this much in each body, are about three times the nodes' flush size.
const PADDING_BYTES: usize = 500;

/// One column of one row, at one version.
#[derive(Clone, Debug)]
pub struct Change {
    pub key: i64,
    pub column: usize,
    pub version: u64,
    pub text: Option<String>,
    deletes: bool,
}

pub struct File {
    /// In all of its texts, and in no other.
    pub word: String,
    pub changes: Vec<Change>,
}

/// The newest change to each column of each row.
#[derive(Default)]
pub struct Model(BTreeMap<(i64, usize), Change>);

impl Model {
    pub fn apply(&mut self, changes: &[Change]) {
        for change in changes {
            if !self.has_newer(change) {
                self.0.insert((change.key, change.column), change.clone());
            }
        }
    }

    pub fn has_newer(&self, change: &Change) -> bool {
        self.0.get(&(change.key, change.column)).is_some_and(|known| known.version > change.version)
    }

    /// In key order.
    pub fn rows(&self) -> Vec<Row> {
        let row_at = |key: i64| {
            let newest = [0, 1].map(|column| self.0.get(&(key, column)).filter(|change| !change.deletes));
            let texts = newest.map(|change| change.and_then(|change| change.text.clone()));
            newest.iter().any(Option::is_some).then(|| row(key, texts))
        };
        (0..KEYS).filter_map(row_at).collect()
    }
}

fn row(key: i64, [title, body]: [Option<String>; 2]) -> Row {
    Row::new().with("id", key).with(COLUMNS[0], title).with(COLUMNS[1], body)
}

fn text(word: &str, padding: usize, random: &mut StdRng) -> Option<String> {
    let filler: String = (0..random.random_range(1..6)).map(|_| format!(" f{}", random.random_range(0..20))).collect();
    random.random_bool(0.9).then(|| format!("{word}{}{filler}", " ".repeat(padding)))
}

#[derive(Default)]
pub struct Source {
    /// All that was made so far, whether it has arrived or not.
    pub issued: Model,
    made: u64,
}

impl Source {
    /// A version and a word, both new. Versions drift upward, but each may lag by up to `lag` others.
    fn stamp(&mut self, lag: u64, random: &mut StdRng) -> (u64, String) {
        self.made += 1;
        let time = self.made.saturating_sub(if random.random_bool(0.5) { random.random_range(0..=lag) } else { 0 });
        (FIRST_VERSION + (time << 24) + self.made, format!("u{}", self.made))
    }

    /// Entries of both indexes, shuffled. A row may be in one, both or neither.
    pub fn file(&mut self, random: &mut StdRng) -> (File, Vec<u8>) {
        let ((version, word), mut changes) = (self.stamp(100, random), Vec::new());
        let (share, padding) =
            if random.random_bool(0.3) { (0.85, PADDING_BYTES) } else { (random.random_range(0.05..0.6), 0) };
        for (key, column) in (0..KEYS).flat_map(|key| [(key, 0), (key, 1)]) {
            if random.random_bool(share) {
                let text = text(&word, padding * column, random);
                changes.push(Change { key, column, version, text, deletes: false });
            }
        }
        changes.shuffle(random);
        self.issued.apply(&changes);
        let bytes = encode(&changes, version).expect("writing to memory cannot fail");
        (File { word, changes }, bytes)
    }

    /// A put or a delete that carries its version.
    pub fn mutation(&mut self, random: &mut StdRng) -> (Mutation, [Change; 2]) {
        let (version, word) = self.stamp(40, random);
        let (key, deletes) = (random.random_range(0..KEYS), random.random_bool(0.35));
        let texts = [(); 2].map(|()| text(&word, 0, random).filter(|_| !deletes));
        let changes = [0, 1].map(|column: usize| Change { key, column, version, text: texts[column].clone(), deletes });
        self.issued.apply(&changes);
        let mutation = if deletes { Mutation::delete(key) } else { Mutation::put(row(key, texts)) };
        (mutation.source_version(version), changes)
    }
}

fn encode(changes: &[Change], commit_ts: u64) -> std::io::Result<Vec<u8>> {
    let index = |column: usize| (column as i64 + 1, INDEXES[column].to_owned(), vec![COLUMNS[column].to_owned()]);
    let (columns, indexes) = (COLUMNS.map(String::from).to_vec(), vec![index(0), index(1)]);
    let table = TextTable { table_id: 120, name: TABLE.to_owned(), columns, indexes };
    let mut writer = FileWriter::new(Vec::new(), &table, commit_ts)?;
    for change in changes {
        writer.push_row(change.column as i64 + 1, change.key, &[change.text.as_deref()])?;
    }
    writer.finish()
}
