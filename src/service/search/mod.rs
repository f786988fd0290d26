//! A search across shards: pin a view of each, sum their statistics, search those same views,
//! merge the hits, and only then fetch the winners' rows. Each node takes all of its shards
//! through a step at once. A search covers every key exactly once, or fails and names a range.

mod local;
mod plan;
mod remote;
mod slow;

use std::pin::pin;
use std::slice;
use std::sync::Arc;

use bytes::Bytes;
use concord_codec::Table;
use concord_fts::{Findings, Query, Statistics};
use concord_proto::internal::search_step::Begin;
use concord_proto::internal::{FindingsReport, RankedHit, ShardRoute, ShardTable};
use concord_proto::v1::{FtsQueryInfo, Hit, QueryRequest, ReadMode, SearchRequest, SearchResponse};
use futures::future::{Either, select, try_join_all};
use prost::Message;
use tokio_util::task::AbortOnDropHandle;

use self::local::{LocalSearch, pass_barriers, replicas_of};
use self::plan::{Plan, commonest, resolve};
use self::remote::RemoteSearch;
pub(super) use self::remote::serve_steps;
use self::slow::Stopwatch;
use super::REPLY_BYTES_MAX;
use crate::catalog::{Catalog, Route};
use crate::deadline::Deadline;
use crate::member::{Detours, Member, shard_table};
use crate::{Error, ErrorKind, Result};

const STREAMED_HITS_DEFAULT: u32 = 1000;

/// A failure, and the shard that it is known to be about.
struct Failure(Option<u64>, Error);

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(None, error.into())
    }
}

enum Steps {
    Local(Box<LocalSearch>),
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

impl Member {
    pub(super) async fn search(&self, request: SearchRequest, deadline: Deadline) -> Result<SearchResponse> {
        self.search_table(&request, None, false, deadline).await
    }

    /// One page of a stream of all matches, and the request for the next.
    pub(super) async fn search_page(
        &self,
        mut request: SearchRequest,
        deadline: Deadline,
    ) -> Result<(SearchResponse, Option<SearchRequest>)> {
        let mut limit = request.limit.unwrap_or(STREAMED_HITS_DEFAULT).max(1);
        loop {
            request.limit = Some(limit);
            match self.search_table(&request, None, true, deadline).await {
                Err(error) if error == too_large() && limit > 1 => limit = limit.div_ceil(4),
                Err(error) => return Err(error),
                Ok(page) => {
                    let next = request.after_page(&page);
                    return Ok((page, next));
                }
            }
        }
    }

    pub(super) async fn query(&self, request: QueryRequest, deadline: Deadline) -> Result<SearchResponse> {
        let QueryRequest { table, info, count, keys_only, read, within, filter, sort, select, after } = request;
        let info = info.unwrap_or_default();
        Query::validate_info(&info)?;
        let rest =
            SearchRequest { table, count, keys_only, read, within, filter, sort, select, after, ..Default::default() };
        self.search_table(&rest, Some(&info), false, deadline).await
    }

    /// `given` stands in for the index, columns and text of `request`.
    async fn search_table(
        &self,
        request: &SearchRequest,
        given: Option<&FtsQueryInfo>,
        key_order: bool,
        deadline: Deadline,
    ) -> Result<SearchResponse> {
        let stopwatch = Stopwatch::start(self, request, given);
        let (running, detours) = (&stopwatch, &Detours::default());
        let attempt = |catalog: Arc<Catalog>, table: Arc<Table>| async move {
            let info = given.map_or_else(|| resolve(&table, request), |info| check_index(&table, info))?;
            let plan = Plan::new(&table, info, request, key_order)?;
            let routes = catalog.routes_in(&plan.range)?;
            running.note_shards(routes.len());
            Search { member: self, table: &table, plan, request, detours, deadline }.run(routes).await
        };
        let result = self.with_table(&request.table, deadline, attempt).await;
        stopwatch.stop(result)
    }
}

fn check_index(table: &Table, info: &FtsQueryInfo) -> Result<FtsQueryInfo> {
    let missing = || format!("table `{}` has no index with id {}", table.name, info.index_id());
    table.index_by_id(info.index_id()).map(|_| info.clone()).ok_or_else(|| Error::new(ErrorKind::NotFound, missing()))
}

/// One attempt at a search.
struct Search<'s> {
    member: &'s Member,
    table: &'s Table,
    plan: Plan,
    request: &'s SearchRequest,
    detours: &'s Detours,
    deadline: Deadline,
}

impl Search<'_> {
    async fn run(&self, routes: &[ShardRoute]) -> Result<SearchResponse> {
        let (sites, mut read) = (self.assign(routes), self.request.read());
        if let ([site], ReadMode::Linearizable) = (&sites[..], read)
            && site.node == self.member.id()
        {
            if let Some(response) = self.run_during_barriers(site).await? {
                return Ok(response);
            }
            read = ReadMode::Local;
        }
        Box::pin(self.run_at(&sites, read)).await
    }

    /// Passes the barriers of a search that stays on this node. If the node would only wait for them, it
    /// searches meanwhile. That answer stands unless they tell of a write that it may have missed.
    async fn run_during_barriers(&self, site: &Site<'_>) -> Result<Option<SearchResponse>> {
        let failed = |failure| self.failed(site, failure);
        let replicas = replicas_of(self.member, &self.shards_of(site)).map_err(failed)?;
        let would_idle = replicas.iter().all(|(_, replica)| replica.group.barrier_would_only_wait());
        let barriers = pass_barriers(&replicas, ReadMode::Linearizable, self.deadline);
        if !would_idle {
            return barriers.await.map(|_| None).map_err(failed);
        }
        // Other reads will wait for these barriers, and must not wait for this search too.
        let barriers = AbortOnDropHandle::new(tokio::spawn(barriers));
        let barriers = pin!(self.step(site, async { barriers.await? }));
        // Lets them leave.
        tokio::task::yield_now().await;
        match select(barriers, Box::pin(self.run_at(slice::from_ref(site), ReadMode::Local))).await {
            Either::Left((had_all, searching)) if had_all.clone()? => searching.await.map(Some),
            Either::Left(_) => Ok(None),
            Either::Right((response, barriers)) => barriers.await?.then_some(response).transpose(),
        }
    }

    async fn run_at(&self, sites: &[Site<'_>], read: ReadMode) -> Result<SearchResponse> {
        let begun = try_join_all(sites.iter().map(|site| self.step(site, self.begin(site, read)))).await?;
        let (mut steps, shares): (Vec<Steps>, Vec<Statistics>) = begun.into_iter().unzip();
        let sum = |mut sum: Statistics, share| {
            sum.add(&share);
            sum
        };
        let Some(statistics) = shares.into_iter().reduce(sum) else { return Ok(SearchResponse::default()) };

        let find = sites.iter().zip(&mut steps).map(|(site, steps)| self.step(site, steps.find(&statistics)));
        let FindingsReport { hits: ranked, count, tallies } = self.merge(try_join_all(find).await?)?;
        let counts = self.request.count_by.iter().zip(tallies).map(|(by, tally)| commonest(self.table, by, tally));
        let is_all = self.request.count && self.request.after.is_empty() && count == ranked.len() as u64;
        Ok(SearchResponse {
            counts: counts.collect::<Result<_>>()?,
            hits: self.present(&ranked, sites, &mut steps).await?,
            total: self.request.count.then_some(count),
            next: ranked
                .last()
                .filter(|_| ranked.len() == self.plan.limit() && !is_all)
                .map(|last| self.plan.cursor(last)),
            took_us: 0,
        })
    }

    fn merge(&self, mut reports: Vec<FindingsReport>) -> Result<FindingsReport> {
        if reports.len() == 1 {
            return Ok(reports.remove(0));
        }
        let mut findings = Findings::new(self.plan.limit(), &self.plan.selection);
        reports.iter().try_for_each(|report| findings.add_report(report))?;
        Ok(findings.into_report())
    }

    /// Has each hit shown by the node that found it.
    async fn present(&self, ranked: &[RankedHit], sites: &[Site<'_>], steps: &mut [Steps]) -> Result<Vec<Hit>> {
        let holds = |site: &Site, key: &Bytes| {
            let next = site.routes.partition_point(|route| route.described().end_key <= *key);
            site.routes.get(next).is_some_and(|route| route.described().start_key <= *key)
        };
        let keys = || ranked.iter().map(|hit| &hit.key).filter(|_| self.plan.needs_rows());
        let fetch = sites.iter().zip(steps).map(|(site, steps)| {
            self.step(site, steps.fetch(keys().filter(|key| holds(site, key)).cloned().collect()))
        });
        let shown = try_join_all(fetch).await?;
        if shown.len() > 1 && shown.iter().flatten().map(Hit::encoded_len).sum::<usize>() > REPLY_BYTES_MAX {
            return Err(too_large());
        }
        let mut shown: Vec<_> = shown.into_iter().map(Vec::into_iter).collect();
        let complete = |RankedHit { score, key, .. }: &RankedHit| {
            let hit =
                sites.iter().position(|site| holds(site, key)).and_then(|site| shown[site].next()).unwrap_or_default();
            let score = if self.plan.is_ranked() { Some(*score) } else { hit.score };
            Ok(Hit { key: Some(self.table.decode_key(key)?), score, ..hit })
        };
        ranked.iter().map(complete).collect()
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

    fn shards_of(&self, site: &Site<'_>) -> Vec<ShardTable> {
        site.routes.iter().map(|route| shard_table(route, self.table)).collect()
    }

    async fn begin(&self, site: &Site<'_>, read: ReadMode) -> Result<(Steps, Statistics), Failure> {
        let begin = Begin { shards: self.shards_of(site), ..self.plan.begin(read.into()) };
        if site.node == self.member.id() {
            let (search, statistics) = LocalSearch::begin(self.member, begin, self.deadline).await?;
            return Ok((Steps::Local(Box::new(search)), statistics));
        }
        let (search, statistics) = Box::pin(RemoteSearch::begin(self.member, site.node, begin, self.deadline)).await?;
        Ok((Steps::Remote(Box::new(search)), statistics))
    }

    async fn step<T>(&self, site: &Site<'_>, step: impl Future<Output = Result<T, Failure>>) -> Result<T> {
        let done =
            self.deadline.limit(async { Ok::<_, Error>(step.await) }).await.unwrap_or_else(|error| Err(error.into()));
        done.map_err(|failure| self.failed(site, failure))
    }

    fn failed(&self, site: &Site<'_>, Failure(shard_id, error): Failure) -> Error {
        let route = site.routes.iter().find(|route| Some(route.id()) == shard_id).unwrap_or(&site.routes[0]);
        self.detours.failed(self.member, site.node, self.table, route, error)
    }
}

impl Steps {
    async fn find(&mut self, table: &Statistics) -> Result<FindingsReport, Failure> {
        match self {
            Self::Local(search) => search.find(table.clone()).await,
            Self::Remote(search) => search.find(table).await,
        }
    }

    async fn fetch(&mut self, keys: Vec<Bytes>) -> Result<Vec<Hit>, Failure> {
        match self {
            _ if keys.is_empty() => Ok(Vec::new()),
            Self::Local(search) => search.fetch(keys).await,
            Self::Remote(search) => search.fetch(keys).await,
        }
    }
}
