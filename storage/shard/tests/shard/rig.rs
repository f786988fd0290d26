//! A few stores that are given the same log, and an oracle that is given the same rows.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write as _;
use std::sync::Arc;

use concord_codec::key::NATIVE_KEYSPACE;
use concord_codec::{KeyRange, Table};
use concord_fts::{IndexKey, TrackedFtsIndexMeta};
use concord_oracle::Oracle;
use concord_proto::internal::shard_command::Command;
use concord_proto::internal::*;
use concord_proto::v1::*;
use concord_shard::{Job, Prepared, Settings, Shard, SnapshotExport, SnapshotImport, Store};
use prost::Message;
use tempfile::TempDir;

pub const FIRST_SHARD: u64 = 2;
pub const TABLE: i64 = 1;
pub const TITLE: i64 = 2;
pub const BODY: i64 = 3;
pub const NOTES: i64 = 4;
pub const COLUMNS: [(&str, ColumnType); 8] = [
    ("id", ColumnType::Int),
    ("title", ColumnType::Text),
    ("body", ColumnType::Text),
    ("notes", ColumnType::Text),
    ("year", ColumnType::Int),
    ("price", ColumnType::Float),
    ("new", ColumnType::Bool),
    ("seen", ColumnType::Timestamp),
];

pub fn key_of(index_id: i64) -> IndexKey {
    IndexKey { table_id: TABLE, index_id }
}

/// A definition as feature level 2 writes it.
pub fn modern(index_id: i64, col_ids: &[i64]) -> FullTextIndexDef {
    FullTextIndexDef {
        col_ids: col_ids.to_vec(),
        field_layout: FtsFieldLayout::ColIdString.into(),
        ..legacy(index_id, col_ids[0])
    }
}

/// A definition as feature level 1 writes it.
pub fn legacy(index_id: i64, col_id: i64) -> FullTextIndexDef {
    FullTextIndexDef { index_id, col_id, parser_type: "STANDARD_V1".into(), ..Default::default() }
}

pub fn schema(version: u64, fulltext_indexes: Vec<FullTextIndexDef>) -> TableSchema {
    let column =
        |(col_id, (name, kind)): (i64, (&str, ColumnType))| Column { col_id, name: name.into(), r#type: kind.into() };
    let columns = (1..).zip(COLUMNS).map(column).collect();
    TableSchema {
        table_id: TABLE,
        name: "things".into(),
        version,
        columns,
        key_col_ids: vec![1],
        fulltext_indexes,
        ..Default::default()
    }
}

/// A scored `match_expr` request for the ten best rows with any of the words.
pub fn request(index_id: i64, col_ids: &[i64], text: &str) -> FtsQueryInfo {
    let fields = col_ids.iter().map(|&col_id| FtsMatchField { col_id, weight: None }).collect();
    let match_expr = Some(FtsMatchExpr { fields, text: text.into(), ..Default::default() });
    FtsQueryInfo {
        query_type: FtsQueryType::WithScore.into(),
        index_id: Some(index_id),
        match_expr,
        ..Default::default()
    }
}

/// Title, body and notes; `None` deletes the row.
pub type Texts<'t> = Option<[Option<&'t str>; 3]>;

fn text_row(id: i64, [title, body, notes]: [Option<&str>; 3]) -> Row {
    Row::new().with("id", id).with("title", title).with("body", body).with("notes", notes)
}

pub struct Node {
    pub store: Arc<Store>,
    pub folder: TempDir,
}

impl Node {
    pub fn new(settings: &Settings) -> Self {
        let folder = TempDir::new().unwrap();
        Self { store: Arc::new(Store::open(folder.path(), settings.clone(), ()).unwrap()), folder }
    }

    pub fn shard(&self, id: u64) -> Arc<Shard> {
        self.store.find(id).unwrap()
    }

    pub fn restart(self) -> Self {
        let Self { store, folder } = self;
        let settings = store.settings().clone();
        drop(store);
        Self { store: Arc::new(Store::open(folder.path(), settings, ()).unwrap()), folder }
    }

    pub fn file_names(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.folder.path().join("files")).unwrap();
        let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn copy_file(&self, from: &Node, info: &FileInfo) -> concord_shard::FileHold {
        let mut file = self.store.files().create().unwrap();
        file.write_all(from.store.files().get(info).unwrap().bytes()).unwrap();
        file.commit(info).unwrap()
    }

    /// Stages a snapshot of one of `from`'s shards, with its files.
    pub fn receive(&self, from: &Node, shard_id: u64) -> Result<SnapshotImport, concord_shard::Fault> {
        let mut export = SnapshotExport::new(&from.shard(shard_id));
        let mut import =
            SnapshotImport::new(self.store.clone(), self.store.shard(shard_id)?, export.next_chunk()?.unwrap())?;
        while let Some(chunk) = export.next_chunk()? {
            import.add_chunk(chunk)?;
        }
        import.state().levels().files().for_each(|info| drop(self.copy_file(from, &info)));
        Ok(import)
    }
}

pub struct Rig {
    /// The first does the leader's jobs.
    pub nodes: Vec<Node>,
    pub oracle: Oracle<i64>,
    pub rows: BTreeMap<i64, Row>,
    /// The ids that a put or delete has spoken for.
    pub written_whole: BTreeSet<i64>,
    pub table: Table,
    pub term: u64,
    pub feature_level: u32,
    pub log_index: u64,
    last_shard: u64,
}

fn position(term: u64, index: u64) -> Position {
    let membership_log_id = Some(LogId { term: 1, replica: 0, index: 10 });
    Position { applied: Some(LogId { term, replica: 0, index }), membership_log_id, membership: None }
}

impl Rig {
    /// Two replicas of one shard, at feature level 2, with these indexes tracked.
    pub fn with(indexes: Vec<FullTextIndexDef>) -> Self {
        let mut rig = Self::new(2, 2, &Settings::default());
        rig.define(indexes);
        rig
    }

    pub fn new(replicas: usize, feature_level: u32, settings: &Settings) -> Self {
        let keys = KeyRange::of_keyspace(NATIVE_KEYSPACE);
        let (keyspace, start_key, end_key) = (NATIVE_KEYSPACE.into(), keys.start.into(), keys.end.into());
        let descriptor = ShardDescriptor { id: FIRST_SHARD, epoch: 1, keyspace, start_key, end_key };
        let nodes: Vec<Node> = (0..replicas).map(|_| Node::new(settings)).collect();
        nodes.iter().for_each(|node| drop(node.store.found_shard(descriptor.clone(), position(1, 10)).unwrap()));
        let table = Table::new(schema(0, Vec::new()));
        Self {
            nodes,
            oracle: Oracle::default(),
            rows: BTreeMap::new(),
            written_whole: BTreeSet::new(),
            table,
            term: 1,
            feature_level,
            log_index: 10,
            last_shard: FIRST_SHARD,
        }
    }

    /// In key order.
    pub fn shards(&self) -> Vec<ShardDescriptor> {
        let mut shards: Vec<_> =
            self.nodes[0].store.shards().iter().map(|shard| shard.view().state().descriptor().clone()).collect();
        shards.sort_by(|left, right| left.start_key.cmp(&right.start_key));
        shards
    }

    pub fn descriptor(&self, shard_id: u64) -> ShardDescriptor {
        self.nodes[0].shard(shard_id).view().state().descriptor().clone()
    }

    /// What is stored of a shard, which must be the same on every replica.
    pub fn meta(&self, shard_id: u64) -> ShardMeta {
        let meta = |node: &Node| node.shard(shard_id).view().state().encode();
        self.nodes.iter().for_each(|node| assert_eq!(meta(node), meta(&self.nodes[0])));
        meta(&self.nodes[0])
    }

    pub fn tracked(&self, shard_id: u64, index_id: i64) -> Option<TrackedFtsIndexMeta> {
        self.meta(shard_id);
        self.nodes[0].shard(shard_id).view().state().levels().get(key_of(index_id)).map(|index| index.meta().clone())
    }

    pub fn apply(&mut self, shard_id: u64, command: Command) -> Result<Outcome, Refusal> {
        self.apply_bytes(shard_id, ShardCommand { command: Some(command) }.encode_to_vec())
    }

    /// Applies an entry on every replica, all of which must come to the same outcome.
    pub fn apply_bytes(&mut self, shard_id: u64, command: Vec<u8>) -> Result<Outcome, Refusal> {
        self.log_index += 1;
        let apply = |node: &Node| {
            node.store
                .apply(&node.shard(shard_id), position(self.term, self.log_index), Some(command.clone().into()))
                .unwrap()
        };
        let outcomes: Vec<Outcome> = self.nodes.iter().map(apply).collect();
        assert!(outcomes.iter().all(|outcome| *outcome == outcomes[0]), "the replicas disagree: {outcomes:?}");
        outcomes[0].clone().accepted()
    }

    pub fn set_schema(&mut self, shard_id: u64, table: TableSchema) {
        let schemas =
            Some(SchemaSet { version: table.version, feature_level: self.feature_level, tables: vec![table] });
        self.apply(shard_id, Command::SetSchemas(SetSchemas { epoch: self.descriptor(shard_id).epoch, schemas }))
            .unwrap();
    }

    /// Gives every shard the table with these indexes, and tracks none of the new ones.
    pub fn define_only(&mut self, indexes: Vec<FullTextIndexDef>) {
        self.table = Table::new(schema(self.table.version + 1, indexes));
        self.shards().iter().for_each(|shard| self.set_schema(shard.id, (*self.table).clone()));
    }

    /// Defines and tracks these indexes. They are not built.
    pub fn define(&mut self, indexes: Vec<FullTextIndexDef>) {
        self.define_only(indexes);
        self.run_everywhere(&Job::Track { lost: Vec::new() });
    }

    pub fn key(&self, id: i64) -> Vec<u8> {
        self.table.encode_key(&id.into()).unwrap()
    }

    pub fn row_write(&self, id: i64, texts: Texts) -> RowWrite {
        self.encode(id, texts.map(|texts| text_row(id, texts)).as_ref())
    }

    fn encode(&self, id: i64, row: Option<&Row>) -> RowWrite {
        let cells = row.map(|row| self.table.encode_row(row).unwrap().cells.into());
        RowWrite { key: self.key(id).into(), cells, ..Default::default() }
    }

    pub fn write_command(&self, shard_id: u64, rows: Vec<RowWrite>) -> Write {
        Write {
            epoch: self.descriptor(shard_id).epoch,
            table_id: TABLE,
            schema_version: self.table.version,
            clock: 1000,
            only_if: None,
            rows,
        }
    }

    pub fn write(&mut self, rows: &[(i64, Texts)]) {
        self.change(rows.iter().map(|&(id, texts)| (id, texts.map(|texts| text_row(id, texts)), false)).collect());
    }

    /// Each is a delete, a put or, if marked, an update.
    pub fn change(&mut self, changes: Vec<(i64, Option<Row>, bool)>) {
        let encode = |(id, row, is_update): &(i64, Option<Row>, bool)| {
            let named = row.iter().flat_map(|row| &row.fields).filter(|_| *is_update);
            let updated_col_ids = named.map(|field| self.table.column(&field.column).unwrap().col_id).collect();
            RowWrite { updated_col_ids, ..self.encode(*id, row.as_ref()) }
        };
        let writes: Vec<_> = changes.iter().map(encode).collect();
        for shard in self.shards() {
            let range = concord_shard::range_of(&shard);
            let writes: Vec<_> = writes.iter().filter(|write| range.contains(&write.key)).cloned().collect();
            if !writes.is_empty() {
                self.apply(shard.id, Command::Write(self.write_command(shard.id, writes))).unwrap();
            }
        }
        for (id, row, is_update) in changes {
            if !is_update || self.rows.contains_key(&id) {
                self.expect(id, row, is_update);
            }
        }
    }

    /// Tells the oracle of a change. A `partial` row keeps the columns that it does not name.
    pub fn expect(&mut self, id: i64, row: Option<Row>, partial: bool) {
        let old = self.rows.remove(&id);
        self.oracle.delete(&id);
        if !partial {
            self.written_whole.insert(id);
        }
        let Some(mut row) = row else { return };
        // `get` finds the first of two fields.
        row.fields.extend(old.filter(|_| partial).into_iter().flat_map(|old| old.fields));
        self.oracle.put(id, &["title", "body", "notes"].map(|name| row.get(name).and_then(Value::as_text)));
        self.rows.insert(id, row);
    }

    pub fn put(&mut self, id: i64, title: &str, body: &str) {
        self.write(&[(id, Some([Some(title), Some(body), None]))]);
    }

    pub fn delete(&mut self, id: i64) {
        self.write(&[(id, None)]);
    }

    pub fn prepare(&self, shard_id: u64, job: &Job) -> Option<Prepared> {
        let mut prepared = self.nodes[0].shard(shard_id).prepare(job).unwrap()?;
        prepared.update.leader_term = self.term;
        Some(prepared)
    }

    /// Stages a job's files on the other replicas, and applies its update.
    pub fn publish(&mut self, shard_id: u64, prepared: Prepared) -> Result<(), Refusal> {
        for (node, info) in self.nodes[1..].iter().flat_map(|node| prepared.files.iter().map(move |info| (node, info)))
        {
            let _hold = node.copy_file(&self.nodes[0], info);
            node.store.files().pin(info.id, shard_id, prepared.update.leader_term);
        }
        self.apply(shard_id, Command::FtsUpdate(prepared.update.clone())).map(drop)
    }

    /// Repeats a job on every shard until there is nothing left of it.
    pub fn run_everywhere(&mut self, job: &Job) {
        for shard in self.shards() {
            while let Some(prepared) = self.prepare(shard.id, job) {
                self.publish(shard.id, prepared).unwrap();
            }
        }
    }

    pub fn flush(&mut self) {
        self.run_everywhere(&Job::Flush);
    }

    pub fn build(&mut self, index_id: i64) {
        self.run_everywhere(&Job::Build(key_of(index_id)));
    }

    pub fn whole_compaction(&self, shard_id: u64, index_id: i64) -> Option<Job> {
        Job::compact_whole(self.nodes[0].shard(shard_id).view().state().levels().get(key_of(index_id))?)
    }

    pub fn compact(&mut self, shard_id: u64, index_id: i64) {
        let prepared = self.prepare(shard_id, &self.whole_compaction(shard_id, index_id).unwrap()).unwrap();
        self.publish(shard_id, prepared).unwrap();
    }

    pub fn restart(&mut self, node: usize) {
        let restarted = self.nodes.remove(node).restart();
        self.nodes.insert(node, restarted);
    }

    /// Replaces a replica of every shard with a new one, made from snapshots.
    pub fn move_to_new_node(&mut self, node: usize) {
        let new = Node::new(self.nodes[0].store.settings());
        self.shards().iter().for_each(|shard| new.receive(&self.nodes[0], shard.id).unwrap().install().unwrap());
        self.nodes[node] = new;
    }

    /// Returns the id of the shard that starts at `id`.
    pub fn split(&mut self, id: i64) -> Result<u64, Refusal> {
        let key = self.key(id);
        let parent = self.shards().into_iter().find(|shard| concord_shard::range_of(shard).contains(&key)).unwrap();
        self.last_shard += 1;
        let split = Split {
            epoch: parent.epoch,
            key: key.into(),
            child_id: self.last_shard,
            membership_index: 10,
            child_position: Some(position(1, 10)),
        };
        self.apply(parent.id, Command::Split(split)).map(|outcome| outcome.created_id)
    }

    pub fn attempt(&self, left: u64, right: u64) -> Merge {
        let (target, source) = (Some(self.descriptor(left)), Some(self.descriptor(right)));
        Merge {
            attempt: self.log_index,
            target,
            source,
            target_membership_index: 10,
            source_membership_index: 10,
            aborted: false,
        }
    }

    /// Begins a merge and freezes its source. Returns the attempt, and the command that commits it.
    pub fn freeze(&mut self, left: u64, right: u64) -> (Merge, Command) {
        let merge = self.attempt(left, right);
        self.apply(left, Command::BeginMerge(merge.clone())).unwrap();
        self.apply(right, Command::Freeze(merge.clone())).unwrap();
        let source = self.nodes[0].shard(right).view().header();
        let commit = CommitMerge { attempt: merge.attempt, source_meta: source.meta, source_progress: source.progress };
        (merge, Command::CommitMerge(commit))
    }

    pub fn abort(&mut self, left: u64, right: u64, merge: Merge) {
        self.apply(left, Command::AbortMerge(merge.clone())).unwrap();
        self.apply(right, Command::Thaw(merge.clone())).unwrap();
        self.apply(left, Command::FinishMerge(merge)).unwrap();
    }

    pub fn merge(&mut self, left: u64, right: u64) -> Result<(), Refusal> {
        let (merge, commit) = self.freeze(left, right);
        self.apply(left, commit).map(drop).inspect_err(|_| self.abort(left, right, merge))
    }

    /// Checks that the replicas have the same rows and metadata, and indexes that fit them.
    pub fn verify(&mut self) {
        for shard in self.shards() {
            self.apply(shard.id, Command::Checkpoint(7)).unwrap();
            let checks: Vec<_> =
                self.nodes.iter().map(|node| node.shard(shard.id).check(7).unwrap().unwrap()).collect();
            assert!(checks.iter().all(|check| check.problems.is_empty() && *check == checks[0]), "{checks:?}");
        }
    }
}
