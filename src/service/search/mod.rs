//! A search across shards: pin a view of each, sum their statistics, search those same views,
//! merge the hits, and only then fetch the winners' rows. Each node takes all of its shards
//! through a step at once. A search covers every key exactly once, or fails and names a range.

mod local;
mod remote;

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use concord_codec::Table;
use concord_fts::{Query, Statistics, TopHits};
use concord_proto::internal::ShardRoute;
use concord_proto::internal::search_step::Begin;
use concord_proto::v1::{
    Field, FtsMatchExpr, FtsMatchField, FtsQueryInfo, FtsQueryType, Hit, QueryRequest, SearchRequest, SearchResponse,
};
use futures::future::try_join_all;

use self::local::{Found, LocalSearch};
use self::remote::RemoteSearch;
pub(super) use self::remote::serve_steps;
use super::REPLY_BYTES_MAX;
use crate::catalog::{Catalog, Route};
use crate::deadline::Deadline;
use crate::member::{Detours, Member, shard_table};
use crate::{Error, Result};

/// What both forms of request share, besides the query itself.
struct Options<'r> {
    within: &'r [Field],
    count: bool,
    keys_only: bool,
    read: i32,
}

/// A failure, and the shard that it is known to be about.
struct Failure(Option<u64>, Error);

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(None, error.into())
    }
}

enum Steps {
    Local(LocalSearch),
    Remote(Box<RemoteSearch>),
}

/// One node's share of a search.
struct Site<'c> {
    node: u64,
    routes: Vec<&'c ShardRoute>,
}

fn too_large() -> Error {
    Error::invalid(format!("the hits' rows are over {REPLY_BYTES_MAX} bytes; lower the limit, or ask for keys only"))
}

/// Names a search's index and columns by their ids.
fn resolve(table: &Table, request: &SearchRequest) -> Result<FtsQueryInfo> {
    let index = table.index(&request.index)?;
    let mut fields = Vec::new();
    for column in &request.columns {
        let col_id = table.column(&column.name)?.col_id;
        if !index.logical_col_ids().contains(&col_id) {
            let indexed = table.column_names(index.logical_col_ids()).join(", ");
            return Err(Error::invalid(format!(
                "column `{}` is not in index `{}`, which has {indexed}",
                column.name, index.name
            )));
        }
        fields.push(FtsMatchField { col_id, weight: column.weight });
    }
    if fields.is_empty() {
        fields.extend(index.logical_col_ids().iter().map(|&col_id| FtsMatchField { col_id, weight: None }));
    }
    Ok(FtsQueryInfo {
        query_type: if request.no_score { FtsQueryType::NoScore } else { FtsQueryType::WithScore }.into(),
        index_id: Some(index.index_id),
        top_k: request.limit,
        match_expr: Some(FtsMatchExpr { fields, text: request.text.clone(), mode: request.mode }),
        ..FtsQueryInfo::default()
    })
}

impl Member {
    pub(super) async fn search(&self, request: SearchRequest, deadline: Deadline) -> Result<SearchResponse> {
        let options =
            Options { within: &request.within, count: request.count, keys_only: request.keys_only, read: request.read };
        self.search_table(&request.table, |table| resolve(table, &request), options, deadline).await
    }

    pub(super) async fn query(&self, request: QueryRequest, deadline: Deadline) -> Result<SearchResponse> {
        let info = request.info.unwrap_or_default();
        let index_id = Query::validate_info(&info)?;
        let checked = |table: &Table| match table.index_by_id(index_id) {
            Some(_) => Ok(info.clone()),
            None => Err(Error::new(
                crate::ErrorKind::NotFound,
                format!("table `{}` has no index with id {index_id}", table.name),
            )),
        };
        let options =
            Options { within: &request.within, count: request.count, keys_only: request.keys_only, read: request.read };
        self.search_table(&request.table, checked, options, deadline).await
    }

    async fn search_table(
        &self,
        name: &str,
        info: impl Fn(&Table) -> Result<FtsQueryInfo>,
        options: Options<'_>,
        deadline: Deadline,
    ) -> Result<SearchResponse> {
        let (started, info, options, detours) = (Instant::now(), &info, &options, &Detours::default());
        let attempt = |catalog: Arc<Catalog>, table: Arc<Table>| async move {
            let search = Search { member: self, table: &table, options, detours, deadline };
            search.run(&catalog, info(&table)?).await
        };
        let response = self.with_table(name, deadline, attempt).await?;
        Ok(SearchResponse { took_us: started.elapsed().as_micros() as u64, ..response })
    }
}

/// One attempt at a search.
struct Search<'s> {
    member: &'s Member,
    table: &'s Table,
    options: &'s Options<'s>,
    detours: &'s Detours,
    deadline: Deadline,
}

impl Search<'_> {
    async fn run(&self, catalog: &Catalog, info: FtsQueryInfo) -> Result<SearchResponse> {
        Query::validate_info(&info)?;
        let (scored, limit) = (info.query_type() == FtsQueryType::WithScore, Query::limit_of(&info));
        let range = self.table.range_within(self.options.within)?;
        let sites = self.assign(catalog.routes_in(&range)?);
        let begin = Begin {
            shards: Vec::new(),
            info: Some(info),
            start_key: range.start.into(),
            end_key: range.end.into(),
            count: self.options.count,
            read: self.options.read,
        };

        let begun = try_join_all(sites.iter().map(|site| self.step(site, self.begin(site, &begin)))).await?;
        let (mut steps, shares): (Vec<Steps>, Vec<Statistics>) = begun.into_iter().unzip();
        let sum = |mut sum: Statistics, share| {
            sum.add(&share);
            sum
        };
        let Some(statistics) = shares.into_iter().reduce(sum) else { return Ok(SearchResponse::default()) };

        let score = sites.iter().zip(&mut steps).map(|(site, steps)| self.step(site, steps.score(&statistics)));
        let (mut top, mut total) = (TopHits::new(limit), 0);
        for (number, Found { hits, count }) in try_join_all(score).await?.into_iter().enumerate() {
            hits.into_iter().for_each(|hit| top.offer(hit.score, || (Bytes::from(hit.key), number)));
            total += count;
        }
        let top = top.into_sorted();

        let wanted = |number| {
            top.iter()
                .filter(|hit| hit.key.1 == number && !self.options.keys_only)
                .map(|hit| hit.key.0.clone())
                .collect()
        };
        let fetch = sites
            .iter()
            .zip(&mut steps)
            .enumerate()
            .map(|(number, (site, steps))| self.step(site, steps.fetch(wanted(number))));
        let rows = try_join_all(fetch).await?;
        if rows.iter().flatten().map(Bytes::len).sum::<usize>() > REPLY_BYTES_MAX {
            return Err(too_large());
        }
        let mut rows: Vec<_> = rows.into_iter().map(Vec::into_iter).collect();
        let mut hits = Vec::with_capacity(top.len());
        for hit in &top {
            let (key, site) = &hit.key;
            let row = rows[*site].next().map(|cells| self.table.decode_row(&cells)).transpose()?;
            hits.push(Hit { key: Some(self.table.decode_key(key)?), score: scored.then_some(hit.score), row });
        }
        Ok(SearchResponse { hits, total: self.options.count.then_some(total), took_us: 0 })
    }

    /// Gives each shard to one node, and uses as few nodes as it can.
    fn assign<'c>(&self, routes: &'c [ShardRoute]) -> Vec<Site<'c>> {
        let mut sites: Vec<Site> = Vec::new();
        for route in routes {
            let node = self.detours.choose(self.member, route, |node| sites.iter().any(|site| site.node == node));
            match sites.iter_mut().find(|site| site.node == node) {
                Some(site) => site.routes.push(route),
                None => sites.push(Site { node, routes: vec![route] }),
            }
        }
        sites
    }

    async fn begin(&self, site: &Site<'_>, begin: &Begin) -> Result<(Steps, Statistics), Failure> {
        let begin =
            Begin { shards: site.routes.iter().map(|route| shard_table(route, self.table)).collect(), ..begin.clone() };
        if site.node == self.member.id() {
            let (search, statistics) = LocalSearch::begin(self.member, begin, self.deadline).await?;
            return Ok((Steps::Local(search), statistics));
        }
        let (search, statistics) = Box::pin(RemoteSearch::begin(self.member, site.node, begin, self.deadline)).await?;
        Ok((Steps::Remote(Box::new(search)), statistics))
    }

    async fn step<T>(&self, site: &Site<'_>, step: impl Future<Output = Result<T, Failure>>) -> Result<T> {
        let done =
            self.deadline.limit(async { Ok::<_, Error>(step.await) }).await.unwrap_or_else(|error| Err(error.into()));
        done.map_err(|Failure(shard_id, error)| {
            let route = site.routes.iter().find(|route| Some(route.id()) == shard_id).unwrap_or(&site.routes[0]);
            self.detours.failed(self.member, site.node, self.table, route, error)
        })
    }
}

impl Steps {
    async fn score(&mut self, table: &Statistics) -> Result<Found, Failure> {
        match self {
            Self::Local(search) => search.score(table.clone()).await,
            Self::Remote(search) => search.score(table).await,
        }
    }

    async fn fetch(&mut self, keys: Vec<Bytes>) -> Result<Vec<Bytes>, Failure> {
        match self {
            _ if keys.is_empty() => Ok(Vec::new()),
            Self::Local(search) => search.fetch(keys).await,
            Self::Remote(search) => search.fetch(keys).await,
        }
    }
}
