//! The property that everything else rests on: whatever has happened to a table, every search
//! gives the oracle's hits, order, scores and counts, to the bit. The oracle ranks every match, so
//! this also shows that pruning changes no top k.
//!
//! `ORACLE_SEEDS=100..400` runs other seeds.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use concord_codec::{KeyRange, filter, ordered};
use concord_proto::internal::{Selection, SortKey, Tally};
use concord_proto::v1::{FtsMatchField, FtsQueryInfo, FtsQueryType, Match, MatchMode, Row, Value};
use concord_shard::{Job, Prepared, Settings};
use rand::prelude::*;
use rand::rngs::StdRng;

use crate::asking::asking;
use crate::generating::{Generator, order, truth, value_in};
use crate::rig::*;

const STEPS: usize = 120;
const PAGES_MAX: usize = 4;

struct Run {
    rig: Rig,
    random: StdRng,
    ids: i64,
    make: Generator,
    /// Jobs that have read their view, and whose updates are still to come.
    under_way: Vec<(u64, Prepared)>,
    last_index_id: i64,
    /// How often each thing really happened.
    events: BTreeMap<&'static str, u32>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let settings = Settings {
            flush_bytes: *[20_000, 60_000, 1 << 30].choose(&mut random).unwrap(),
            unindexed_rows_max: *[0, 4, 16, 1000].choose(&mut random).unwrap(),
            file_bytes_max: *[40_000, 1 << 30].choose(&mut random).unwrap(),
            ..Settings::default()
        };
        let (ids, words) = (*[40, 600, 6000].choose(&mut random).unwrap(), *[8, 60, 1500].choose(&mut random).unwrap());
        let mut rig = Rig::new(2, 2, &settings);
        rig.define(if seed.is_multiple_of(4) { vec![] } else { vec![modern(1, &[TITLE, BODY]), legacy(2, BODY)] });
        let make = Generator { random: StdRng::from_rng(&mut random), ids, words };
        Self { rig, random, ids, make, under_way: Vec::new(), last_index_id: 2, events: BTreeMap::new() }
    }

    fn note(&mut self, event: &'static str) {
        *self.events.entry(event).or_default() += 1;
    }

    fn write(&mut self) {
        let count = *[1, 1, 1, 3, 10, 60, 500].choose(&mut self.random).unwrap();
        // Batches differ in length, so that files differ in their average length.
        let (words_max, deletes) =
            (*[2, 8, 40].choose(&mut self.random).unwrap(), *[0.0, 0.1, 0.9].choose(&mut self.random).unwrap());
        let (first, in_order) = (self.random.random_range(-5..self.ids), self.random.random_bool(0.5));
        let mut rows = Vec::new();
        for number in 0..count {
            let id = if in_order { first + number % self.ids } else { self.random.random_range(-5..self.ids) };
            let is_update = self.random.random_bool(0.15);
            let row = self.make.row(id, words_max, if is_update { 0.3 } else { 1.0 });
            rows.push(if self.random.random_bool(deletes) { (id, None, false) } else { (id, Some(row), is_update) });
        }
        self.rig.change(rows);
        if !self.under_way.is_empty() {
            self.note("write during a job");
        }
    }

    /// Either some columns at a version above all, or all columns at one below every write.
    fn import(&mut self) {
        let (count, is_newest) = (*[1, 20, 500].choose(&mut self.random).unwrap(), self.random.random_bool(0.6));
        let brings = |&col_id: &i64| col_id == 1 || !is_newest || self.random.random_bool(0.7);
        let col_ids: Vec<i64> = (1..=COLUMNS.len() as i64).filter(brings).collect();
        let mut rows = BTreeMap::new();
        for _ in 0..count {
            let id = self.random.random_range(-5..self.ids);
            let made = self.make.row(id, 8, 1.0);
            let names = col_ids.iter().map(|&col_id| COLUMNS[col_id as usize - 1].0);
            if is_newest || self.rig.written_whole.contains(&id) || !self.rig.rows.contains_key(&id) {
                rows.insert(id, names.fold(Row::new(), |row, name| row.with(name, value_in(&made, name).clone())));
            }
        }
        self.rig.import(if is_newest { self.rig.log_index << 32 } else { 1 }, &col_ids, &rows);
        for (id, row) in rows {
            if is_newest || !self.rig.written_whole.contains(&id) {
                self.rig.expect(id, Some(row), is_newest);
            }
        }
        self.note("import");
    }

    fn begin_job(&mut self) {
        let shard_id = self.rig.shards().choose(&mut self.random).unwrap().id;
        let view = self.rig.nodes[0].shard(shard_id).view();
        let index = view.state().levels().iter_tracked_indexes().choose(&mut self.random);
        let job = match (self.random.random_range(0..4), index) {
            (0 | 1, Some(index)) if !index.is_built() && self.random.random_bool(0.7) => Job::Build(index.meta().key()),
            (0 | 1, Some(index)) if !index.references().is_empty() => {
                let start = self.random.random_range(0..index.references().len());
                let end = self.random.random_range(start..index.references().len()) + 1;
                Job::Compact { index: index.meta().key(), inputs: index.references()[start..end].to_vec() }
            }
            _ => Job::Flush,
        };
        self.under_way.extend(self.rig.prepare(shard_id, &job).map(|prepared| (shard_id, prepared)));
    }

    fn finish_job(&mut self) {
        use concord_proto::internal::fts_update::Files;
        let Some(place) = (0..self.under_way.len()).choose(&mut self.random) else { return };
        let (shard_id, prepared) = self.under_way.swap_remove(place);
        let kind = match prepared.update.files {
            Some(Files::Flush(_)) => "flush",
            Some(Files::Compaction(_)) => "compaction",
            _ => "build step",
        };
        if self.rig.nodes[0].store.find(shard_id).is_some() {
            let event = self.rig.publish(shard_id, prepared).map_or("refused job", |()| kind);
            self.note(event);
        }
    }

    fn change_indexes(&mut self) {
        let mut indexes = self.rig.table.fulltext_indexes.clone();
        if indexes.len() >= 3 || (!indexes.is_empty() && self.random.random_bool(0.3)) {
            indexes.remove(self.random.random_range(0..indexes.len()));
        } else {
            let mut col_ids = [TITLE, BODY, NOTES];
            col_ids.shuffle(&mut self.random);
            self.last_index_id += 1;
            indexes.push(modern(self.last_index_id, &col_ids[..self.random.random_range(1..=3)]));
        }
        self.rig.define(indexes);
    }

    fn reshape(&mut self) {
        let shards = self.rig.shards();
        if shards.len() < 4 && self.random.random_bool(0.5) {
            if self.rig.split(self.random.random_range(0..self.ids)).is_ok() {
                self.note("split");
            }
        } else if let Some(pair) = shards.windows(2).choose(&mut self.random) {
            let event = self.rig.merge(pair[0].id, pair[1].id).map_or("refused merge", |()| "merge");
            self.note(event);
        }
    }

    fn replace_process(&mut self, moved: bool) {
        let node = self.random.random_range(0..2);
        if node == 0 {
            self.under_way.clear();
        }
        if moved {
            self.rig.move_to_new_node(node)
        } else {
            self.rig.restart(node)
        }
        self.note(if moved { "move" } else { "restart" });
    }

    /// A request, and the same without syntax for the oracle.
    fn query(&mut self) -> Option<(FtsQueryInfo, FtsQueryInfo)> {
        let index = self.rig.table.fulltext_indexes.choose(&mut self.random)?.clone();
        let plain = self.make.plain();
        let mut info = request(index.index_id, index.logical_col_ids(), &plain.text);
        info.top_k = Some(self.make.pick(&[0, 1, 3, 10, 10, 10, 40, 10_000]));
        if self.random.random_bool(0.15) {
            info.set_query_type(FtsQueryType::NoScore);
        }
        let wanted = info.match_expr.as_mut()?;
        wanted.mode = plain.mode;
        wanted.fields.shuffle(&mut self.random);
        if self.random.random_bool(0.15) {
            wanted.fields.truncate(self.random.random_range(1..=wanted.fields.len()));
        }
        if self.random.random_bool(0.25) {
            let weigh = |field: &mut FtsMatchField| field.weight = Some(self.make.pick(&[0.01, 0.7, 1.0, 2.0, 50.0]));
            wanted.fields.iter_mut().for_each(weigh);
        }
        match self.random.random_range(0..10) {
            0..3 => {}
            3..8 => info = asking(info, self.make.expression(0)),
            _ => {
                let typos = self.make.pick(&[0, 0, 1]);
                let (text, meaning) = self.make.boolean(0, typos);
                return Some((
                    asking(info.clone(), Match::new(MatchMode::Boolean, text).with_typos(typos)),
                    asking(info, meaning),
                ));
            }
        }
        Some((info.clone(), info))
    }

    fn columns(&mut self, chance: f64) -> Vec<i64> {
        let count = if self.make.chance(chance) { self.make.pick(&[1, 1, 2, 3]) } else { 0 };
        (0..count).map(|_| self.make.column() as i64 + 1).collect()
    }

    fn value(&self, id: i64, col_id: i64) -> &Value {
        value_in(&self.rig.rows[&id], COLUMNS[col_id as usize - 1].0)
    }

    fn check_search(&mut self, node: usize, context: &str) -> Option<()> {
        let (info, meant) = self.query()?;
        let first = self.random.random_range(-5..self.ids);
        let ids = if self.random.random_bool(0.85) { i64::MIN..i64::MAX } else { first..first + self.ids / 3 };
        let range = KeyRange::new(self.rig.key(ids.start), self.rig.key(ids.end));
        let filter = self.make.chance(0.35).then(|| self.make.filter(0));
        let mut selection = Selection {
            filter: filter.as_ref().map(|filter| filter::bind(&self.rig.table, filter).unwrap()),
            sort: self
                .columns(0.25)
                .into_iter()
                .map(|col_id| SortKey { col_id, descending: self.make.chance(0.5) })
                .collect(),
            key_order: self.make.chance(0.08),
            count: self.make.chance(0.6),
            count_by: self.columns(0.2),
            after: None,
        };

        let mut expected = self.rig.all_expected(&meant, |id| ids.contains(id));
        expected.retain(|(id, _)| filter.as_ref().is_none_or(|filter| truth(filter, &self.rig.rows[id]) == Some(true)));
        if selection.key_order || !selection.sort.is_empty() {
            let by =
                |a: i64, b: i64, by: &SortKey| order(self.value(a, by.col_id), self.value(b, by.col_id), by.descending);
            let sorted =
                |a, b| selection.sort.iter().fold(Ordering::Equal, |so_far, key| so_far.then_with(|| by(a, b, key)));
            expected.sort_by(|a, b| sorted(a.0, b.0).then(a.0.cmp(&b.0)));
        }
        let limit = info.top_k() as usize;
        for page in 0..PAGES_MAX {
            let (hits, mut report) = self.rig.select(node, &info, selection.clone(), &range).unwrap();
            let wanted: Vec<_> = expected.iter().copied().skip(page * limit).take(limit).collect();
            let context =
                || format!("{context}, node {node}, ids {ids:?}, page {page}: {info:?}\n{filter:?}\n{selection:?}");
            assert!(hits == wanted, "{}\n   found {hits:?}\nexpected {wanted:?}", context());
            assert!(!selection.count || report.count == expected.len() as u64, "{}", context());
            for (&col_id, tally) in selection.count_by.iter().zip(&report.tallies) {
                assert_eq!(tallied(tally, col_id), self.tally(&expected, col_id), "{}", context());
            }
            selection.after = Some(report.hits.pop().filter(|_| hits.len() == limit && self.make.chance(0.5))?);
            self.note("next page");
            if self.make.chance(0.03) {
                self.reshape();
            }
        }
        Some(())
    }

    fn tally(&self, hits: &[(i64, f64)], col_id: i64) -> Vec<(Value, u64)> {
        let mut values: Vec<_> = hits.iter().map(|(id, _)| self.value(*id, col_id)).collect();
        values.sort_by(|a, b| order(a, b, false));
        values.chunk_by(|a, b| a == b).map(|equal| (equal[0].clone(), equal.len() as u64)).collect()
    }

    fn check_searches(&mut self, context: &str) {
        // One replica is searched seldom, so its parts must catch up with many changes at once.
        let node = usize::from(self.random.random_bool(0.2));
        (0..4).for_each(|_| _ = self.check_search(node, context));
    }

    fn step(&mut self) {
        match self.random.random_range(0..100) {
            0..30 => self.write(),
            30..38 => self.import(),
            38..60 => self.begin_job(),
            60..82 => self.finish_job(),
            82..90 => self.reshape(),
            90..93 => self.change_indexes(),
            93..96 => self.replace_process(false),
            96..98 => self.replace_process(true),
            _ => self.rig.nodes.iter().for_each(|node| {
                node.store.renew_views();
                node.store.reclaim_space();
                node.store.remove_unused_files().unwrap();
            }),
        }
    }
}

fn tallied(tally: &Tally, col_id: i64) -> Vec<(Value, u64)> {
    let decode = |value: &[u8]| ordered::decode(COLUMNS[col_id as usize - 1].1, value).unwrap();
    let mut counts: Vec<_> =
        tally.entries.iter().map(|entry| (entry.value.as_deref().map_or(Value::NULL, decode), entry.rows)).collect();
    counts.sort_by(|a, b| order(&a.0, &b.0, false));
    counts
}

#[test]
fn every_search_equals_the_oracle() {
    let seeds = std::env::var("ORACLE_SEEDS").unwrap_or("0..24".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut events = BTreeMap::<&str, u32>::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut run = Run::new(seed);
        for step in 0..STEPS {
            run.step();
            run.check_searches(&format!("seed {seed}, step {step}"));
        }
        run.rig.verify();
        run.events.iter().for_each(|(event, count)| *events.entry(event).or_default() += count);
    }
    println!("{events:?}");
    assert_eq!(events.len(), 12, "something never happened: {events:?}");
}
