//! The steps of a search on another node, over one stream. Its views stay pinned while the stream
//! is open, and dropping the stream cancels whatever that node is doing for it.

use std::sync::Arc;

use bytes::Bytes;
use concord_fts::Statistics;
use concord_proto::internal::search_step::{Begin, Keys, Step};
use concord_proto::internal::{FindingsReport, SearchStatistics, SearchStep, SearchStepReply};
use concord_proto::v1::Hit;
use concord_raft::{Lane, Outgoing};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Request, Status, Streaming};

use super::Failure;
use super::local::LocalSearch;
use crate::deadline::Deadline;
use crate::member::Member;
use crate::{Error, Result};

const SHARD_HEADER: &str = "concord-shard";

fn to_wire(Statistics { rows, column_tokens, token_rows }: Statistics) -> SearchStatistics {
    SearchStatistics { rows, column_tokens, token_rows }
}

fn from_wire(SearchStatistics { rows, column_tokens, token_rows }: SearchStatistics) -> Statistics {
    Statistics { rows, column_tokens, token_rows }
}

fn to_status(Failure(shard_id, error): Failure) -> Status {
    let mut status = Status::from(error);
    shard_id.into_iter().for_each(|shard_id| drop(status.metadata_mut().insert(SHARD_HEADER, shard_id.into())));
    status
}

fn from_status(status: Status) -> Failure {
    Failure(status.metadata().get(SHARD_HEADER).and_then(|id| id.to_str().ok()?.parse().ok()), Error::of_peer(status))
}

pub(super) struct RemoteSearch {
    /// Holds one step at most, as each waits for its reply.
    steps: mpsc::UnboundedSender<Step>,
    replies: Streaming<SearchStepReply>,
}

impl RemoteSearch {
    pub async fn begin(
        member: &Member,
        node: u64,
        begin: Begin,
        deadline: Deadline,
    ) -> Result<(Self, Statistics), Failure> {
        let (steps, later) = mpsc::unbounded_channel();
        let all = stream::iter([Step::Begin(begin)]).chain(UnboundedReceiverStream::new(later));
        let mut request = Request::new(Outgoing::new(all.map(|step| SearchStep { step: Some(step) })));
        request.set_timeout(deadline.remaining());
        let replies = member.peer(node, Lane::Log)?.search_shards(request).await.map_err(from_status)?.into_inner();
        let mut search = Self { steps, replies };
        let statistics = search.reply().await?.statistics.unwrap_or_default();
        Ok((search, from_wire(statistics)))
    }

    pub async fn find(&mut self, table: &Statistics) -> Result<FindingsReport, Failure> {
        drop(self.steps.send(Step::ScoreWith(to_wire(table.clone()))));
        Ok(self.reply().await?.findings.unwrap_or_default())
    }

    pub async fn fetch(&mut self, keys: Vec<Bytes>) -> Result<Vec<Hit>, Failure> {
        drop(self.steps.send(Step::Fetch(Keys { keys })));
        Ok(self.reply().await?.hits)
    }

    async fn reply(&mut self) -> Result<SearchStepReply, Failure> {
        Ok(self
            .replies
            .message()
            .await
            .map_err(from_status)?
            .ok_or_else(|| Error::unavailable("the node ended the search"))?)
    }
}

/// The other end of a [`RemoteSearch`].
pub(in crate::service) fn serve_steps(
    member: Arc<Member>,
    steps: Streaming<SearchStep>,
    deadline: Deadline,
) -> BoxStream<'static, Result<SearchStepReply, Status>> {
    let stopping = member.lifetime.stopping();
    let replies = stream::try_unfold((member, steps, None), move |(member, mut steps, mut search)| async move {
        let Some(step) = steps.message().await? else { return Ok(None) };
        let reply =
            deadline.limit(async { Ok::<_, Error>(take_step(&member, &mut search, step, deadline).await) }).await?;
        Ok(Some((reply.map_err(to_status)?, (member, steps, search))))
    });
    replies.take_until(stopping).boxed()
}

async fn take_step(
    member: &Member,
    search: &mut Option<LocalSearch>,
    step: SearchStep,
    deadline: Deadline,
) -> Result<SearchStepReply, Failure> {
    let mut reply = SearchStepReply::default();
    match (step.step, search.as_mut()) {
        (Some(Step::Begin(begin)), None) => {
            let (begun, statistics) = LocalSearch::begin(member, begin, deadline).await?;
            (*search, reply.statistics) = (Some(begun), Some(to_wire(statistics)));
        }
        (Some(Step::ScoreWith(table)), Some(search)) => reply.findings = Some(search.find(from_wire(table)).await?),
        (Some(Step::Fetch(wanted)), Some(search)) => reply.hits = search.fetch(wanted.keys).await?,
        _ => return Err(Error::invalid("the steps of the search are out of order").into()),
    }
    Ok(reply)
}
