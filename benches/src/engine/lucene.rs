//! Lucene, through `lucene/LucenePeer.java`, which times its own searches.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use super::{Engine, Stage};
use crate::Bench;
use crate::answers::{Found, Run};
use crate::processes::Process;
use crate::queries::{Kind, Query};

const BM25F: &str = "Lucene, BM25F";
const JAVA_OPTIONS: [&str; 5] = [
    "-Xms3g",
    "-Xmx3g",
    "-XX:+UseParallelGC",
    "--add-modules=jdk.incubator.vector",
    "--enable-native-access=ALL-UNNAMED",
];

pub struct Lucene {
    commands: ChildStdin,
    replies: BufReader<ChildStdout>,
    _process: Process,
    _folder: TempDir,
}

impl Lucene {
    pub fn start(bench: &Bench<'_>) -> Result<Self> {
        let found = bench.options.opensearch.as_ref().zip(bench.options.lucene.as_ref());
        let (environment, classes) = found.context("CONCORD_LUCENE is not set; `./dev bench` installs Lucene")?;
        let (folder, mut command) = (TempDir::new()?, Command::new(environment.join("lib/jvm/bin/java")));
        // Sorting the index by id makes its filter fast, and costs it nothing if rows come in that order.
        let order = if bench.workload.ids.is_sorted() { "sorted" } else { "unsorted" };
        command.args(JAVA_OPTIONS).arg("--class-path").arg(classes).arg("LucenePeer").arg(folder.path()).arg(order);
        let mut process = Process::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
        let (commands, replies) = process.0.stdin.take().zip(process.0.stdout.take()).context("Java has no pipes")?;
        Ok(Self { commands, replies: BufReader::new(replies), _process: process, _folder: folder })
    }

    fn send(&mut self, fields: &[&str]) -> Result<()> {
        self.commands.write_all((fields.join("\t") + "\n").as_bytes()).context("Lucene has ended")
    }

    pub fn await_reply(&mut self) -> Result<String> {
        let mut reply = String::new();
        ensure!(self.replies.read_line(&mut reply)? > 0, "Lucene has ended");
        Ok(reply)
    }

    /// It replies when it is done.
    pub fn begin_writing(&mut self, file: &Path, stage: Stage) -> Result<()> {
        self.send(&[if stage == Stage::Loaded { "load" } else { "overwrite" }, &file.to_string_lossy()])
    }
}

impl Engine for Lucene {
    /// For the other kinds, BM25F is several times slower than a score for each column.
    fn forms(&self, kind: Kind) -> &'static [&'static str] {
        if kind == Kind::AllWords { &["Lucene", BM25F] } else { &["Lucene"] }
    }

    fn open(&mut self) -> Result<()> {
        self.send(&["open"])?;
        self.await_reply().map(drop)
    }

    fn run(&mut self, queries: &[&Query], form: &str) -> Result<Vec<Run>> {
        let Some(Query { kind, filter, .. }) = queries.first().copied() else { return Ok(Vec::new()) };
        let mode = match kind {
            Kind::AllWords if form == BM25F => "all-combined",
            Kind::AllWords => "all",
            Kind::Phrase => "phrase",
            Kind::Prefix => "prefix",
            _ => "any",
        };
        let limit = kind.limit().to_string();
        let filter = filter.map(|(first, last)| format!("{first} {last}")).unwrap_or_default();
        let mut fields: Vec<&str> = vec!["search", mode, &limit, &filter];
        fields.extend(queries.iter().map(|query| &query.text[..]));
        self.send(&fields)?;

        let numbers = self.await_reply()?.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>()?;
        ensure!(numbers.len() == 2 * queries.len(), "Lucene did not answer every query");
        let run = |pair: &[u64]| Run { time: Duration::from_nanos(pair[0]), found: Found::Roughly(pair[1]) };
        Ok(numbers.chunks(2).map(run).collect())
    }
}
