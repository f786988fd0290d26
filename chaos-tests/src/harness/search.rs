//! Writes that each carry a unique word. A search must find every row whose write was acknowledged
//! before it began, and never a row that was replaced, deleted or refused by then, or a row twice.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use concord::Client;
use concord::api::{Mutation, Row, SearchRequest, WriteOutcome};
use rand::prelude::*;

use super::history::{Clients, Ending};
use super::rows::id_of;

pub const TABLE: &str = "documents";
pub const INDEX: &str = "content";
pub const WRITERS: i64 = 2;
pub const READERS: usize = 3;
pub const KEYS: i64 = 480;
/// A row also has the word of its group, so one search can ask for all of a group's rows.
const GROUPS: i64 = 12;

/// One attempt to change a row. Each row has one writer, and a later attempt brings a higher
/// version, so one that lands after a later one changes nothing.
struct Write {
    /// `None` deletes the row.
    word: Option<u64>,
    start: Duration,
    end: Duration,
    ending: Ending,
}

#[derive(Debug)]
enum Question {
    Group(i64),
    /// Some of the words that one row has had.
    Words(i64, Vec<u64>),
}

struct Read {
    question: Question,
    start: Duration,
    end: Duration,
    /// Keys, with the unique word of the row that came back.
    hits: Vec<(i64, Option<u64>)>,
    total: Option<u64>,
}

#[derive(Default)]
pub struct Search {
    last_word: Cell<u64>,
    writes: RefCell<BTreeMap<i64, Vec<Write>>>,
    reads: RefCell<Vec<Read>>,
}

fn row(key: i64, word: u64, random: &mut StdRng) -> Row {
    let filler: String = (0..random.random_range(0..12)).map(|_| format!(" f{}", random.random_range(0..20))).collect();
    let title = random.random_bool(0.8).then(|| format!("f{}", random.random_range(0..20)));
    Row::new().with("id", key).with("title", title).with("body", format!("u{word} g{}{filler}", key % GROUPS))
}

fn word_of(row: &Row) -> Option<u64> {
    row.get("body")?.as_text()?.strip_prefix('u')?.split(' ').next()?.parse().ok()
}

impl Search {
    pub async fn write(&self, clients: &Clients, writer: i64, mut random: StdRng) {
        while clients.pace(40, &mut random).await {
            let (count, mut changes, mut mutations) = (random.random_range(1..=8), Vec::new(), Vec::new());
            for key in (writer..KEYS).step_by(WRITERS as usize).choose_multiple(&mut random, count) {
                let word = self.last_word.replace(self.last_word.get() + 1) + 1;
                let put = Mutation::put(row(key, word, &mut random));
                let (change, mutation) = match random.random_range(0..10) {
                    0..2 => ((key, None, true), Mutation::delete(key).source_version(word)),
                    // No row ever has this version.
                    2 => ((key, Some(word), false), put.if_version(u64::MAX)),
                    _ => ((key, Some(word), true), put.source_version(word)),
                };
                changes.push(change);
                mutations.push(mutation);
            }
            let called = clients
                .call("search", format!("write {changes:?}"), clients.any(&mut random).write(TABLE, mutations))
                .await;
            for (number, (key, word, can_apply)) in changes.into_iter().enumerate() {
                let applied =
                    called.value.as_ref().map(|results| results[number].outcome() != WriteOutcome::ConditionFailed);
                if applied.is_some_and(|applied| applied != can_apply) {
                    clients.violation(format!("the condition of write {word:?} to row {key} was judged wrongly"));
                }
                let ending = if can_apply { called.ending } else { Ending::Failed };
                self.writes.borrow_mut().entry(key).or_default().push(Write {
                    word,
                    start: called.start,
                    end: called.end,
                    ending,
                });
            }
        }
    }

    pub async fn read(&self, clients: &Clients, mut random: StdRng) {
        while clients.pace(60, &mut random).await {
            let question = {
                let writes = self.writes.borrow();
                let newest = writes.iter().max_by_key(|(_, writes)| writes.last().map(|write| write.end));
                match newest.filter(|_| random.random_bool(0.5)) {
                    Some((&key, writes)) => {
                        Question::Words(key, writes.iter().rev().filter_map(|write| write.word).take(4).collect())
                    }
                    None => Question::Group(random.random_range(0..GROUPS)),
                }
            };
            self.ask(clients, clients.any(&mut random), question).await;
        }
    }

    /// Searches for every row. Returns whether all searches answered.
    pub async fn read_all(&self, clients: &Clients, client: &Client) -> bool {
        let mut answered = true;
        for group in 0..GROUPS {
            answered &= self.ask(clients, client, Question::Group(group)).await;
        }
        answered
    }

    async fn ask(&self, clients: &Clients, client: &Client, question: Question) -> bool {
        let text = match &question {
            Question::Group(group) => format!("g{group}"),
            Question::Words(_, words) => words.iter().map(|word| format!("u{word} ")).collect(),
        };
        let search = async {
            let found =
                client.search(SearchRequest::new(TABLE, INDEX, &text).with_limit(KEYS as u32).with_count()).await?;
            let rows = found.hits.iter().filter_map(|hit| hit.row.as_ref());
            Ok((rows.map(|row| (id_of(row), word_of(row))).collect(), found.total))
        };
        let called = clients.call("search", format!("search {text}"), search).await;
        let read =
            called.value.map(|(hits, total)| Read { question, start: called.start, end: called.end, hits, total });
        read.map(|read| self.reads.borrow_mut().push(read)).is_some()
    }

    pub fn check(&self, clients: &Clients) {
        let writes = self.writes.borrow();
        for read in &*self.reads.borrow() {
            if let Err(problem) = check_read(read, &writes) {
                clients.violation(format!("the search for {:?} at {:.3?} {problem}", read.question, read.start));
            }
        }
    }
}

/// What a row may have been at some moment of a search: its word, or `None` for no row.
fn possible(writes: &[Write], read: &Read) -> Vec<Option<u64>> {
    let last_certain = writes.iter().rposition(|write| write.ending == Ending::Ok && write.end < read.start);
    let later = writes[last_certain.unwrap_or(0)..]
        .iter()
        .filter(|write| write.ending != Ending::Failed && write.start < read.end);
    later.map(|write| write.word).chain(last_certain.is_none().then_some(None)).collect()
}

fn check_read(read: &Read, writes: &BTreeMap<i64, Vec<Write>>) -> Result<(), String> {
    let mut hits: HashMap<i64, Option<u64>> = read.hits.iter().copied().collect();
    if hits.len() != read.hits.len() || read.total != Some(hits.len() as u64) {
        return Err(format!("found a row twice, or counted {:?}: {:?}", read.total, read.hits));
    }
    let (keys, matches): (Vec<i64>, &dyn Fn(Option<u64>) -> bool) = match &read.question {
        Question::Group(group) => ((*group..KEYS).step_by(GROUPS as usize).collect(), &|word| word.is_some()),
        Question::Words(key, words) => (vec![*key], &|word| word.is_some_and(|word| words.contains(&word))),
    };
    for key in keys {
        let possible = possible(writes.get(&key).map_or(&[], Vec::as_slice), read);
        match hits.remove(&key) {
            Some(word) if !matches(word) || !possible.contains(&word) => {
                return Err(format!("found row {key} as {word:?}, which was one of {possible:?}"));
            }
            None if possible.iter().all(|&word| matches(word)) => {
                return Err(format!("missed row {key}, which was one of {possible:?}"));
            }
            _ => {}
        }
    }
    if hits.is_empty() { Ok(()) } else { Err(format!("found rows that never had those words: {hits:?}")) }
}
