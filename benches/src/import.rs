//! Importing the corpus from MinIO beside loading it, and whether memory grows with a file's size.

use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use concord::Source;
use concord::api::ImportState;
use concord::import::{self, Options};
use concord_chaos::{Cluster, Minio};
use concord_codec::tidb::writer::{FileWriter, TextTable};
use tempfile::NamedTempFile;

use crate::cluster::{INDEX, TABLE, create_table, hits_of, request, search_everywhere, watching_memory};
use crate::report::{Report, Target, mebibytes, show};
use crate::workload::{Workload, documents};

const INDEX_ID: i64 = 1;
const COMMIT_TS: u64 = 463_856_467_968_000_001;
/// The large file has the small one's rows this many times.
const COPIES: i64 = 10;

/// The best hits with their scores, and the count.
type Answer = (Vec<(i64, f64)>, Option<u64>);

/// An import file in MinIO.
struct Object {
    url: String,
    rows: u64,
}

/// A fresh cluster that has been given its rows.
struct Filled {
    cluster: Cluster,
    time: Duration,
    /// Of any node.
    memory_peak: u64,
    /// What each node said to the common query, which stopped the clock.
    first_answers: Vec<Answer>,
}

/// The first `rows` of the corpus, `copies` times over, each time with new ids.
async fn upload(minio: &Minio, workload: &Workload, rows: u64, copies: i64) -> Result<Object> {
    let columns = vec!["title".to_owned(), "body".to_owned()];
    let indexes = vec![(INDEX_ID, INDEX.to_owned(), columns.clone())];
    let table = TextTable { table_id: 120, name: TABLE.to_owned(), columns, indexes };
    let (first, last) = workload.ids.first().zip(workload.ids.last()).context("the corpus is empty")?;
    let step = last.wrapping_sub(*first).wrapping_add(1);

    let file = NamedTempFile::new()?;
    let mut writer = FileWriter::new(BufWriter::with_capacity(1 << 20, file.as_file()), &table, COMMIT_TS)?;
    for copy in 0..copies {
        for document in documents(&workload.corpus)?.take(rows as usize) {
            let (_, document) = document?;
            let id = document.id.wrapping_add(step.wrapping_mul(copy));
            writer.push_row(INDEX_ID, id, &[document.title.as_deref(), document.body.as_deref()])?;
        }
    }
    writer.finish()?.flush()?;
    let url = minio.upload(&format!("{rows}x{copies}"), file.path()).await?;
    Ok(Object { url, rows: rows * copies as u64 })
}

impl Filled {
    /// As for any load, the time ends when every node has answered the common query.
    async fn by(cluster: Cluster, workload: &Workload, fill: impl Future<Output = Result<()>>) -> Result<Self> {
        let clients = cluster.nodes.iter().map(|node| node.client()).collect::<Result<Vec<_>>>()?;
        let (common, mut memory_peak, started) = (workload.common_query()?, 0, Instant::now());
        let work = async {
            fill.await?;
            search_everywhere(&clients, common).await
        };
        let found = watching_memory(&cluster, &mut memory_peak, work).await?;
        let time = started.elapsed();
        let first_answers = found.iter().map(|found| Ok((hits_of(found)?, found.total))).collect::<Result<_>>()?;
        Ok(Self { cluster, time, memory_peak, first_answers })
    }

    async fn by_load(binary: &Path, workload: &Workload) -> Result<Self> {
        let cluster = Cluster::start(binary, 3, &[]).await?;
        let client = cluster.client()?;
        create_table(&client).await?;
        let load = async {
            let rows = client.load(TABLE, vec![Source::file(&workload.corpus)?], |_| {}).await?;
            ensure!(rows == workload.rows, "{rows} of {} rows were loaded", workload.rows);
            Ok(())
        };
        Self::by(cluster, workload, load).await
    }

    async fn by_import(binary: &Path, minio: &Minio, object: &Object, workload: &Workload) -> Result<Self> {
        let cluster = Cluster::start_with(binary, 3, &[], minio.environment()).await?;
        let client = cluster.client()?;
        let run = async {
            let job = import::start(&client, std::slice::from_ref(&object.url), &Options::default(), |_| {}).await?;
            let job = import::wait(&client, job.job_id, |_| {}).await?;
            ensure!(job.state() == ImportState::Succeeded, "the import failed: {}", job.error);
            let rows: u64 = job.tasks.iter().map(|task| task.rows).sum();
            ensure!(rows == object.rows, "{rows} of {} rows were imported", object.rows);
            Ok(())
        };
        let filled = Self::by(cluster, workload, run).await?;
        let (time, memory) = (show(filled.time), mebibytes(filled.memory_peak));
        eprintln!("imported {} rows in {time}, with at most {memory:.0} MiB in a node", object.rows);
        Ok(filled)
    }

    /// Asks every query, of the nodes in turn, and stops the cluster.
    async fn into_answers(self, workload: &Workload) -> Result<Vec<Answer>> {
        let clients = self.cluster.nodes.iter().map(|node| node.client()).collect::<Result<Vec<_>>>()?;
        let mut answers = Vec::new();
        for (query, client) in workload.queries.iter().zip(clients.iter().cycle()) {
            let found = client.search(request(&query.text).with_mode(query.kind.mode()).with_count()).await?;
            answers.push((hits_of(&found)?, found.total));
        }
        Ok(answers)
    }
}

pub async fn measure(binary: &Path, minio: &Path, workload: &Workload, report: &mut Report) -> Result<()> {
    let minio = Minio::start(minio).await?;
    compare_with_load(binary, &minio, workload, report).await?;

    let (rows, mut peaks) = (workload.rows.div_ceil(3), Vec::new());
    for copies in [1, COPIES] {
        let object = upload(&minio, workload, rows, copies).await?;
        peaks.push(mebibytes(Filled::by_import(binary, &minio, &object, workload).await?.memory_peak));
    }
    let (small, large) = (peaks[0], peaks[1]);
    let work = format!(
        "anonymous memory of a node, import of {COPIES} × {rows} rows over 1 × ({large:.0} and {small:.0} MiB)"
    );
    report.absolute(&work, large / small, "×", Target::AtMost(1.5));
    Ok(())
}

async fn compare_with_load(binary: &Path, minio: &Minio, workload: &Workload, report: &mut Report) -> Result<()> {
    eprintln!("timing import beside load");
    let object = upload(minio, workload, workload.rows, 1).await?;
    let loaded = Filled::by_load(binary, workload).await?;
    let (load_time, first_answers) = (loaded.time, loaded.first_answers.clone());
    eprintln!("loaded in {}", show(load_time));
    let expected = loaded.into_answers(workload).await?;

    let imported = Filled::by_import(binary, minio, &object, workload).await?;
    ensure!(imported.first_answers == first_answers, "a node did not find all rows when the import ended");
    report.ratio("import from S3 until searchable, three copies", imported.time, Some(("load", load_time)), 1.5);
    let answers = imported.into_answers(workload).await?;
    for ((query, answer), expected) in workload.queries.iter().zip(answers).zip(expected) {
        let (kind, text) = (query.kind, &query.text);
        ensure!(answer == expected, "{kind} of \"{text}\" gave {answer:?} after import, and {expected:?} after load");
    }
    Ok(())
}
