//! Import jobs from S3, with versioned puts and deletes beside them. Repeating any of these changes
//! nothing, so each is repeated until it is acknowledged, and the table has one right final state.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use concord::Client;
use concord::api::{
    ImportInput, ImportRequest, ImportState, ListImportsRequest, Mutation, Row, SearchRequest, StartImportRequest,
};
use concord_chaos::eventually;
use rand::prelude::*;

use super::history::Clients;
use super::rows::{all_rows, id_of};
use super::s3::S3;
use super::source::{COLUMNS, Change, File, INDEXES, KEYS, Model, Source, TABLE};

pub const IMPORTERS: usize = 2;
const START_TIMEOUT: Duration = Duration::from_secs(4);

struct Job {
    files: Vec<File>,
    inputs: Vec<ImportInput>,
    /// Known once a start is acknowledged.
    id: Option<u64>,
    succeeded: bool,
}

pub struct Import {
    s3: Arc<S3>,
    source: RefCell<Source>,
    /// What is known to be in the table.
    acknowledged: RefCell<Model>,
    /// The first job makes it.
    has_table: Cell<bool>,
    /// The jobs that were under way when the faults ended.
    unfinished: RefCell<Vec<Job>>,
    unacknowledged: RefCell<Vec<(Mutation, [Change; 2])>>,
}

impl Import {
    pub fn new(s3: Arc<S3>) -> Self {
        Self {
            s3,
            source: RefCell::default(),
            acknowledged: RefCell::default(),
            has_table: Cell::new(false),
            unfinished: RefCell::default(),
            unacknowledged: RefCell::default(),
        }
    }

    /// Runs one job after another.
    pub async fn import(&self, clients: &Clients, mut random: StdRng) {
        while clients.pace(2500, &mut random).await {
            let mut job = self.new_job(&mut random);
            while !self.advance(clients, clients.any(&mut random), &mut job).await {
                if !clients.pace(300, &mut random).await {
                    self.unfinished.borrow_mut().push(job);
                    return;
                }
            }
        }
    }

    pub async fn write(&self, clients: &Clients, mut random: StdRng) {
        while clients.pace(300, &mut random).await {
            if !self.has_table.get() {
                continue;
            }
            if self.unacknowledged.borrow().is_empty() {
                let count = random.random_range(1..=5);
                self.unacknowledged
                    .replace((0..count).map(|_| self.source.borrow_mut().mutation(&mut random)).collect());
            }
            self.send_writes(clients, clients.any(&mut random)).await;
        }
    }

    fn new_job(&self, random: &mut StdRng) -> Job {
        let mut job = Job { files: Vec::new(), inputs: Vec::new(), id: None, succeeded: false };
        for _ in 0..random.random_range(1..=2) {
            let (file, bytes) = self.source.borrow_mut().file(random);
            job.inputs.push(ImportInput { name: self.s3.put(&file.word, bytes), staged: None });
            job.files.push(file);
        }
        job
    }

    /// Takes a job as far as it goes now: starts it, asks how it is, searches for its rows. Returns whether it is over.
    async fn advance(&self, clients: &Clients, client: &Client, job: &mut Job) -> bool {
        if job.id.is_none() {
            let request = StartImportRequest { inputs: job.inputs.clone(), ..StartImportRequest::default() };
            let (patient, words) = (client.with_timeout(START_TIMEOUT), job.files.iter().map(|file| &file.word));
            let call = format!("start {:?}", words.collect::<Vec<_>>());
            let start = async { patient.start_import(request).await.map(|started| started.job_id) };
            job.id = clients.call("import", call, start).await.value;
        }
        let Some(job_id) = job.id else { return false };
        self.has_table.set(true);
        if !job.succeeded {
            let show = async { client.get_import(ImportRequest { job_id }).await.map(|job| (job.state(), job.error)) };
            match clients.call("import", format!("show {job_id}"), show).await.value {
                None | Some((ImportState::Running, _)) => return false,
                Some((ImportState::Succeeded, _)) => job.succeeded = true,
                Some((state, error)) => {
                    clients.violation(format!("import job {job_id} ended as {state:?}: {error}"));
                    return true;
                }
            }
            job.files.iter().for_each(|file| self.acknowledged.borrow_mut().apply(&file.changes));
        }
        for file in &job.files {
            for column in 0..COLUMNS.len() {
                if !self.search_for(clients, client, file, column).await {
                    return false;
                }
            }
        }
        true
    }

    /// An imported text must be found unless a newer change was issued, and must not if one was
    /// acknowledged. Returns whether the search answered.
    async fn search_for(&self, clients: &Clients, client: &Client, file: &File, column: usize) -> bool {
        let changes = file.changes.iter().filter(|change| change.column == column && change.text.is_some());
        let mut possible: BTreeMap<i64, &Change> = changes
            .filter(|change| !self.acknowledged.borrow().has_newer(change))
            .map(|change| (change.key, change))
            .collect();
        let request = SearchRequest::new(TABLE, INDEXES[column], &file.word).with_limit(KEYS as u32);
        let cell = |row: Row| {
            let text = row.get(COLUMNS[column]).and_then(|text| text.as_text()).map(str::to_owned);
            (id_of(&row), text)
        };
        let search = async {
            let found = client.search(request).await;
            found.map(|found| found.hits.into_iter().map(|hit| cell(hit.row.unwrap_or_default())).collect::<Vec<_>>())
        };
        let call = format!("search {} {}", INDEXES[column], file.word);
        let called = clients.call("import", call.clone(), search).await;
        let Some(hits) = called.value else { return false };

        let blame = |problem: String| clients.violation(format!("the {call} at {:.3?} {problem}", called.start));
        for (key, text) in hits {
            if possible.remove(&key).is_none_or(|change| change.text != text) {
                blame(format!("found imported row {key} twice, replaced or wrong: {text:?}"));
            }
        }
        let source = self.source.borrow();
        possible.retain(|_, change| !source.issued.has_newer(change));
        if !possible.is_empty() {
            blame(format!("missed imported rows {:?}", possible.keys()));
        }
        true
    }

    /// Returns whether all writes are now acknowledged.
    async fn send_writes(&self, clients: &Clients, client: &Client) -> bool {
        let (mutations, changes): (Vec<Mutation>, Vec<[Change; 2]>) =
            self.unacknowledged.borrow().iter().cloned().unzip();
        if mutations.is_empty() {
            return true;
        }
        let call = format!("write {:?}", changes.iter().map(|[change, _]| change).collect::<Vec<_>>());
        let is_written = clients.call("import", call, client.write(TABLE, mutations)).await.value.is_some();
        if is_written {
            self.acknowledged.borrow_mut().apply(changes.as_flattened());
            self.unacknowledged.borrow_mut().clear();
        }
        is_written
    }

    /// After healing: completes all that was issued, and one more job.
    pub async fn finish(&self, clients: &Clients, client: &Client) -> Result<()> {
        let mut jobs = self.unfinished.take();
        jobs.push(self.new_job(&mut StdRng::seed_from_u64(0)));
        for mut job in jobs {
            let over = async || self.advance(clients, client, &mut job).await.then_some(());
            let waited = eventually("an import job is over, and its rows can be searched", over).await;
            waited.with_context(|| format!("job {:?} of {:?}", job.id, job.inputs))?;
        }
        eventually("a write succeeds", async || self.send_writes(clients, client).await.then_some(())).await?;

        // A start whose outcome was unknown may have made a job that nobody watches.
        let ended = async || {
            let jobs = client.list_imports(ListImportsRequest {}).await.ok()?.jobs;
            jobs.iter().all(|job| job.state() != ImportState::Running).then_some(jobs)
        };
        for job in eventually("no import job runs", ended).await? {
            let state = job.state();
            ensure!(state == ImportState::Succeeded, "import job {} ended as {state:?}: {}", job.job_id, job.error);
        }
        Ok(())
    }

    /// Checks the finished table against the model, and returns its rows.
    pub async fn check_table(&self, client: &Client) -> Result<Vec<Row>> {
        let rows = all_rows(client, TABLE).await?;
        let expected = self.source.borrow().issued.rows();
        for place in 0..rows.len().max(expected.len()) {
            let (found, expected) = (rows.get(place), expected.get(place));
            ensure!(found == expected, "the imported table has {found:?} in place of {expected:?}");
        }
        Ok(rows)
    }
}
