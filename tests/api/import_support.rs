//! Making import files, and importing them.

use std::path::Path;

use concord::api::*;
use concord::import::{self, Options};
use concord::{Client, Node, NodeConfig};
use concord_codec::tidb::writer::{FileWriter, TextTable};
use serde_json::{Value as Json, json};
use tempfile::TempDir;

use crate::support::*;

/// A time in 2020, so that any plain write is newer.
pub const COMMIT_TS: u64 = 1_600_000_000_000 << 18;

const WORDS: [&str; 7] = ["copper", "kettle", "iron", "pan", "lid", "spoon", "oven"];

pub fn title(id: i64) -> Option<String> {
    (id % 5 != 0).then(|| format!("{} shelf{}", WORDS[id.rem_euclid(7) as usize], id.rem_euclid(3)))
}

pub fn body(id: i64) -> String {
    let words = (0..1 + id.rem_euclid(9)).map(|place| WORDS[(id + place * place).rem_euclid(7) as usize]);
    format!("{} item{}", words.collect::<Vec<_>>().join(" "), id.abs())
}

/// The row that [`file_bytes`] has for this id.
pub fn row(id: i64) -> Row {
    Row::new().with("id", id).with("title", title(id)).with("body", body(id))
}

pub fn rows(ids: impl IntoIterator<Item = i64>) -> Vec<Row> {
    ids.into_iter().map(row).collect()
}

/// TiDB's table `docs`, with the columns and the index of `notes`.
pub fn docs() -> TextTable {
    let columns = vec!["title".to_owned(), "body".to_owned()];
    TextTable { table_id: 118, name: "docs".into(), indexes: vec![(1, "words".into(), columns.clone())], columns }
}

pub fn file_bytes(ids: impl IntoIterator<Item = i64>) -> Vec<u8> {
    let mut writer = FileWriter::new(Vec::new(), &docs(), COMMIT_TS).unwrap();
    for id in ids {
        writer.push_row(1, id, &[title(id).as_deref(), Some(body(id).as_str())]).unwrap();
    }
    writer.finish().unwrap()
}

/// The header's JSON for `parts(id BIGINT, body TEXT)`. `index` has what makes index 1, on `body`, of its kind.
pub fn parts_json(pk_is_handle: bool, partition: Json, index: Json) -> String {
    let column = |id: i64, text: &str, tp: u8, flag: u32, charset: &str, collation: &str| {
        let kind = json!({
            "Tp": tp, "Flag": flag, "Flen": 20, "Decimal": 0, "Charset": charset, "Collate": collation, "Elems": null,
        });
        json!({ "id": id, "name": { "O": text, "L": text }, "offset": id - 1, "type": kind, "state": 5 })
    };
    let id = column(1, "id", 8, if pk_is_handle { 3 } else { 0 }, "binary", "binary");
    let mut info = json!({
        "id": 1, "idx_name": { "O": "words", "L": "words" }, "state": 5, "is_unique": false, "is_primary": false,
        "idx_cols": [body_column()],
    });
    info.as_object_mut().unwrap().extend(index.as_object().unwrap().clone());
    let table = json!({
        "id": 130, "name": { "O": "parts", "L": "parts" }, "charset": "utf8mb4", "collate": "utf8mb4_bin",
        "pk_is_handle": pk_is_handle, "is_common_handle": false, "common_handle_version": 0, "partition": partition,
        "cols": [id, column(2, "body", 252, 0, "utf8mb4", "utf8mb4_bin")], "index_info": [info],
    });
    table.to_string()
}

pub fn body_column() -> Json {
    json!({ "name": { "O": "body", "L": "body" }, "offset": 1, "length": -1 })
}

/// A folder of import files.
pub struct Files(TempDir);

impl Files {
    pub fn empty() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn folder(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    /// Writes a file, and returns its path.
    pub fn add(&self, name: &str, bytes: &[u8]) -> String {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, bytes).unwrap();
        path.to_str().unwrap().to_owned()
    }
}

/// Settings with which a few hundred rows are several chunks.
pub fn small_chunks(folder: &Path) -> NodeConfig {
    let mut config = NodeConfig::new(folder);
    config.storage.flush_bytes = 8 << 10;
    config
}

pub async fn chunking_node() -> (Node, TempDir) {
    let folder = TempDir::new().unwrap();
    (founded(small_chunks(folder.path())).await, folder)
}

pub fn named(table: &str) -> Options {
    Options { table: Some(table.to_owned()), ..Options::default() }
}

/// Runs a job to its end, whatever that is.
pub async fn run(client: &Client, inputs: &[&str], options: &Options) -> concord::Result<ImportJob> {
    let inputs: Vec<String> = inputs.iter().map(|input| input.to_string()).collect();
    let job = import::start(client, &inputs, options, |_| {}).await?;
    import::wait(client, job.job_id, |_| {}).await
}

pub async fn imported(client: &Client, inputs: &[&str], options: &Options) -> ImportJob {
    let job = run(client, inputs, options).await.unwrap();
    assert_eq!(job.state(), ImportState::Succeeded, "{}", job.error);
    job
}

pub async fn put_all(client: &Client, table: &str, rows: Vec<Row>) {
    client.write(table, rows.into_iter().map(Mutation::put).collect()).await.unwrap();
}

/// Checks that an index of two tables gives the same hits, scores and rows.
pub async fn assert_same_answers(client: &Client, table: &str, written: &str, index: &str) {
    let queries = [
        ("kettle", MatchMode::Any),
        ("copper lid shelf1 item17", MatchMode::Any),
        ("iron pan", MatchMode::All),
        ("copper kettle", MatchMode::Phrase),
        ("item1", MatchMode::Prefix),
    ];
    let mut hits = 0;
    for (text, mode) in queries {
        let request = |name: &str| SearchRequest::new(name, index, text).with_mode(mode).with_limit(200).with_count();
        let found = client.search(request(table)).await.unwrap();
        let wanted = client.search(request(written)).await.unwrap();
        hits += wanted.hits.len();
        assert_eq!((found.total, found.hits), (wanted.total, wanted.hits), "{table}: {text}");
    }
    assert!(hits > 0);
}

pub async fn assert_sound(client: &Client) {
    assert_eq!(client.verify_cluster().await.unwrap().problems, Vec::<String>::new());
}
