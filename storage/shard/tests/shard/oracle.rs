//! The property that everything else rests on: whatever has happened to a table, every search
//! gives the oracle's hits, order, scores and count, to the bit. The oracle ranks every match, so
//! this also shows that pruning changes no top k.
//!
//! `ORACLE_SEEDS=100..400` runs other seeds.

use std::collections::BTreeMap;

use concord_codec::KeyRange;
use concord_proto::v1::{FtsMatchField, FtsQueryInfo, FtsQueryType, MatchMode};
use concord_shard::{Job, Prepared, Settings};
use rand::prelude::*;
use rand::rngs::StdRng;

use crate::rig::*;

const STEPS: usize = 120;
const ODD_WORDS: [&str; 6] = ["Crème", "cre\u{300}me", "ＵＳＢ", "水壶", "ΟΔΟΣ", "x\u{2014}y"];

struct Run {
    rig: Rig,
    random: StdRng,
    ids: i64,
    words: u32,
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
        Self { rig, random, ids, words, under_way: Vec::new(), last_index_id: 2, events: BTreeMap::new() }
    }

    fn note(&mut self, event: &'static str) {
        *self.events.entry(event).or_default() += 1;
    }

    fn word(&mut self) -> String {
        match self.random.random_range(0..40) {
            0 => ODD_WORDS.choose(&mut self.random).unwrap().to_string(),
            // A few words are very common, and most are rare.
            _ => format!("w{}", f64::from(self.words).powf(self.random.random()) as u32),
        }
    }

    fn text(&mut self, words_max: usize) -> Option<String> {
        let words = self.random.random_range(0..=words_max);
        self.random.random_bool(0.85).then(|| (0..words).map(|_| self.word()).collect::<Vec<_>>().join(", "))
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
            rows.push((
                id,
                (!self.random.random_bool(deletes)).then(|| [self.text(3), self.text(words_max), self.text(2)]),
            ));
        }
        let borrowed =
            rows.iter().map(|(id, texts)| (*id, texts.as_ref().map(|texts| texts.each_ref().map(Option::as_deref))));
        self.rig.write(&borrowed.collect::<Vec<_>>());
        if !self.under_way.is_empty() {
            self.note("write during a job");
        }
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

    fn query(&mut self) -> Option<FtsQueryInfo> {
        let index = self.rig.table.fulltext_indexes.choose(&mut self.random)?.clone();
        let words: Vec<String> = (0..*[1, 1, 2, 2, 3, 7].choose(&mut self.random)?).map(|_| self.word()).collect();
        let mut info = request(index.index_id, index.logical_col_ids(), &words.join(" "));
        info.top_k = Some(*[0, 1, 3, 10, 10, 10, 40, 10_000].choose(&mut self.random)?);
        if self.random.random_bool(0.15) {
            info.set_query_type(FtsQueryType::NoScore);
        }
        let expression = info.match_expr.as_mut()?;
        expression.set_mode(*[MatchMode::Any, MatchMode::All].choose(&mut self.random)?);
        expression.fields.shuffle(&mut self.random);
        if self.random.random_bool(0.15) {
            expression.fields.truncate(self.random.random_range(1..=expression.fields.len()));
        }
        if self.random.random_bool(0.25) {
            let weigh = |field: &mut FtsMatchField| {
                field.weight = [0.01, 0.7, 1.0, 2.0, 50.0].choose(&mut self.random).copied()
            };
            expression.fields.iter_mut().for_each(weigh);
        }
        Some(info)
    }

    fn check_searches(&mut self, context: &str) {
        // One replica is searched seldom, so its parts must catch up with many changes at once.
        let node = usize::from(self.random.random_bool(0.2));
        for _ in 0..4 {
            let Some(info) = self.query() else { return };
            let first = self.random.random_range(-5..self.ids);
            let ids = if self.random.random_bool(0.85) { i64::MIN..i64::MAX } else { first..first + self.ids / 3 };
            let range = KeyRange::new(self.rig.key(ids.start), self.rig.key(ids.end));
            let (answer, expected) =
                (self.rig.search_in(node, &info, &range).unwrap(), self.rig.expected(&info, |id| ids.contains(id)));
            assert!(
                answer == expected,
                "{context}, node {node}, ids {ids:?}: {info:?}\n   found {answer:?}\nexpected {expected:?}"
            );
            if expected.1 > expected.0.len() as u64 {
                self.note("search with more matches than hits");
            }
        }
    }

    fn step(&mut self) {
        match self.random.random_range(0..100) {
            0..38 => self.write(),
            38..60 => self.begin_job(),
            60..82 => self.finish_job(),
            82..90 => self.reshape(),
            90..93 => self.change_indexes(),
            93..96 => self.replace_process(false),
            96..98 => self.replace_process(true),
            _ => self.rig.nodes.iter().for_each(|node| {
                node.store.reclaim_space();
                node.store.remove_unused_files().unwrap();
            }),
        }
    }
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
    assert_eq!(events.len(), 11, "something never happened: {events:?}");
}
