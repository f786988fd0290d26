//! Tantivy, used the plain way. Its queries are parsed beforehand and it returns no keys, which favours it.

use std::ops::Bound;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tantivy::collector::TopDocs;
use tantivy::query::{BooleanQuery, ConstScoreQuery, Query as Parsed, QueryParser, RangeQuery, RegexQuery};
use tantivy::schema::{FAST, Field, INDEXED, Schema, TEXT};
use tantivy::{Index, IndexReader, IndexWriter, ReloadPolicy, Searcher, TantivyDocument, Term};
use tempfile::TempDir;

use super::{Engine, Stage};
use crate::answers::{Found, Run};
use crate::documents;
use crate::queries::{Kind, Query};

const WRITER_BYTES: usize = 2 << 30;
/// In the order of the schema.
const TEXTS: [Field; 2] = [Field::from_field_id(0), Field::from_field_id(1)];
const ID: Field = Field::from_field_id(2);

pub struct Tantivy {
    searcher: Option<Searcher>,
    index: Index,
    _folder: TempDir,
}

pub fn write(index: &Index, file: &Path, stage: Stage) -> Result<()> {
    let mut writer: IndexWriter = index.writer_with_num_threads(1, WRITER_BYTES)?;
    for document in documents::read(file)? {
        let (document, mut indexed) = (document?, TantivyDocument::new());
        for (field, text) in TEXTS.into_iter().zip(document.texts()) {
            indexed.add_text(field, text.unwrap_or_default());
        }
        indexed.add_i64(ID, document.id);
        if stage == Stage::Overwritten {
            writer.delete_term(Term::from_field_i64(ID, document.id));
        }
        writer.add_document(indexed)?;
    }
    writer.commit()?;
    let segments = index.searchable_segment_ids()?;
    if stage == Stage::Loaded && segments.len() > 1 {
        writer.merge(&segments).wait()?;
    }
    Ok(writer.wait_merging_threads()?)
}

impl Tantivy {
    pub fn new() -> Result<Self> {
        let (folder, mut schema) = (TempDir::new()?, Schema::builder());
        schema.add_text_field("title", TEXT);
        schema.add_text_field("body", TEXT);
        schema.add_i64_field("id", INDEXED | FAST);
        Ok(Self { searcher: None, index: Index::create_in_dir(folder.path(), schema.build())?, _folder: folder })
    }

    pub fn index(&self) -> Index {
        self.index.clone()
    }

    fn parse(&self, query: &Query) -> Result<Box<dyn Parsed>> {
        let (mut parser, text) = (QueryParser::for_index(&self.index, TEXTS.to_vec()), &query.text[..]);
        if matches!(query.kind, Kind::AllWords | Kind::Prefix) {
            parser.set_conjunction_by_default();
        }
        let mut clauses: Vec<Box<dyn Parsed>> = Vec::new();
        match query.kind {
            Kind::Phrase => clauses.push(parser.parse_query(&format!("\"{text}\""))?),
            Kind::Prefix => {
                let (start, last) = text.rsplit_once(' ').unwrap_or(("", text));
                if !start.is_empty() {
                    clauses.push(parser.parse_query(start)?);
                }
                let mut prefixes: Vec<Box<dyn Parsed>> = Vec::new();
                for field in TEXTS {
                    prefixes.push(Box::new(RegexQuery::from_pattern(&format!("{last}.*"), field)?));
                }
                clauses.push(Box::new(BooleanQuery::union(prefixes)));
            }
            _ => clauses.push(parser.parse_query(text)?),
        }
        if let Some((first, last)) = query.filter {
            let bound = |id| Bound::Included(Term::from_field_i64(ID, id));
            clauses.push(Box::new(ConstScoreQuery::new(Box::new(RangeQuery::new(bound(first), bound(last))), 0.0)));
        }
        if clauses.len() == 1 {
            return Ok(clauses.remove(0));
        }
        Ok(Box::new(BooleanQuery::intersection(clauses)))
    }
}

impl Engine for Tantivy {
    fn forms(&self, _kind: Kind) -> &'static [&'static str] {
        &["Tantivy"]
    }

    fn open(&mut self) -> Result<()> {
        self.searcher = None;
        let reader: IndexReader = self.index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        self.searcher = Some(reader.searcher());
        // This touches every page, as Concord's check of its files does.
        ensure!(self.index.validate_checksum()?.is_empty(), "Tantivy's files are damaged");
        Ok(())
    }

    fn run(&mut self, queries: &[&Query], _form: &str) -> Result<Vec<Run>> {
        let searcher = self.searcher.as_ref().context("the index is not open")?;
        let parsed = queries.iter().map(|query| self.parse(query)).collect::<Result<Vec<_>>>()?;
        let mut runs = Vec::with_capacity(queries.len());
        for (query, parsed) in queries.iter().zip(&parsed) {
            let started = Instant::now();
            let found = match query.kind.limit() {
                0 => parsed.count(searcher)?,
                limit => searcher.search(&**parsed, &TopDocs::with_limit(limit).order_by_score())?.len(),
            };
            runs.push(Run { time: started.elapsed(), found: Found::Roughly(found as u64) });
        }
        Ok(runs)
    }
}
