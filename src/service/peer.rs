//! The services that only other nodes call.

use std::sync::Arc;

use concord_proto::internal::discovery_server::Discovery;
use concord_proto::internal::peer_server::Peer;
use concord_proto::internal::proposal_reply::Reply;
use concord_proto::internal::*;
use concord_proto::v1::{Done, StageFileRequest, StagedFile};
use futures::StreamExt;
use futures::stream::BoxStream;
use tonic::{Request, Response, Status, Streaming};

use super::Service;
use crate::Result;
use crate::deadline::{Deadline, PATIENCE};
use crate::member::{Answer, Member};

type Replied<T> = Result<Response<T>, Status>;

impl Service {
    /// Runs a call, if it is meant for this node of this cluster.
    async fn answer<Q, R, F>(&self, request: Request<Q>, run: impl FnOnce(Arc<Member>, Q, Deadline) -> F) -> Replied<R>
    where
        F: Future<Output = Result<R>>,
    {
        let member = self
            .0
            .member
            .load_full()
            .ok_or_else(|| Status::permission_denied("this node belongs to no cluster yet"))?;
        member.peers().admit(request.metadata())?;
        let deadline = Deadline::of_request(request.metadata());
        Ok(Response::new(self.0.lifetime.serve(run(member, request.into_inner(), deadline)).await?))
    }
}

#[tonic::async_trait]
impl Discovery for Service {
    async fn identify(&self, _: Request<IdentifyRequest>) -> Replied<Identity> {
        Ok(Response::new(self.0.identity()))
    }

    async fn join(&self, request: Request<NodeRecord>) -> Replied<Admission> {
        Ok(Response::new(self.0.lifetime.serve(self.0.admit(request.into_inner(), Deadline::after(PATIENCE))).await?))
    }
}

#[tonic::async_trait]
impl Peer for Service {
    type SearchShardsStream = BoxStream<'static, Result<SearchStepReply, Status>>;
    type FetchFileStream = BoxStream<'static, Result<FileChunk, Status>>;

    async fn propose(&self, request: Request<Proposal>) -> Replied<ProposalReply> {
        self.answer(request, |member, proposal, deadline| async move {
            let (reply, leader) = match member.propose_here(proposal, deadline.within(PATIENCE)).await? {
                Answer::Done(outcome) => (Reply::Outcome(outcome), None),
                Answer::Redirect(leader) => (Reply::Redirect(leader.unwrap_or(0)), leader),
            };
            let redirect_address = leader.and_then(|leader| member.peers().address(leader)).unwrap_or_default();
            Ok(ProposalReply { reply: Some(reply), redirect_address })
        })
        .await
    }

    async fn order(&self, request: Request<ShardOrder>) -> Replied<OrderReply> {
        self.answer(request, |member, order, _| async move { Ok(member.obey_order(order).await?.into()) }).await
    }

    async fn ingest_rows(&self, request: Request<IngestRequest>) -> Replied<OrderReply> {
        self.answer(request, |member, ingest, _| async move { Ok(member.ingest_here(ingest).await?.into()) }).await
    }

    async fn take_backup_step(&self, request: Request<BackupStep>) -> Replied<BackupStepReply> {
        let run = |member: Arc<Member>, request: BackupStep, deadline| async move {
            let step = request.step.ok_or_else(|| crate::Error::invalid("the step is empty"))?;
            member.take_backup_step(step, deadline).await
        };
        self.answer(request, run).await
    }

    async fn attach_index_files(&self, request: Request<AttachRequest>) -> Replied<OrderReply> {
        self.answer(request, |member, attach, _| async move { Ok(member.attach_here(attach).await?.into()) }).await
    }

    async fn stage_row_file(&self, request: Request<RowFileCopy>) -> Replied<Done> {
        self.answer(request, |member, copy, _| async move { member.accept_row_file(copy).await.map(|()| Done {}) })
            .await
    }

    async fn fetch_row_file(&self, request: Request<RowFileCopy>) -> Replied<FileChunk> {
        self.answer(
            request,
            |member, wanted, _| async move { Ok(FileChunk { data: member.read_row_file(wanted).await? }) },
        )
        .await
    }

    async fn stage_input(&self, request: Request<StageFileRequest>) -> Replied<StagedFile> {
        self.answer(request, |member, piece, _| async move { member.stage_input_here(piece).await }).await
    }

    async fn read_input(&self, request: Request<ReadInputRequest>) -> Replied<InputPiece> {
        self.answer(request, |member, read, _| async move { member.staging.read(read).await }).await
    }

    async fn describe_replicas(&self, request: Request<DescribeReplicasRequest>) -> Replied<ReplicaList> {
        // A node that is stopping counts as down, so that it is given no leaders or replicas.
        self.0.lifetime.check_staying()?;
        self.answer(request, |member, _, _| async move { Ok(member.describe_replicas()) }).await
    }

    async fn read_rows(&self, request: Request<ReadRowsRequest>) -> Replied<RowList> {
        self.answer(request, |member, read, deadline| async move { member.read_rows_here(read, deadline).await }).await
    }

    async fn search_shards(&self, request: Request<Streaming<SearchStep>>) -> Replied<Self::SearchShardsStream> {
        self.answer(request, |member, steps, deadline| async move {
            Ok(super::search::serve_steps(member, steps, deadline))
        })
        .await
    }

    async fn describe_table(&self, request: Request<ShardTable>) -> Replied<ShardTableStatus> {
        self.answer(request, |member, at, deadline| async move { member.describe_table_here(at, deadline).await }).await
    }

    async fn await_merge(&self, request: Request<AwaitMergeRequest>) -> Replied<SnapshotHeader> {
        let run = |member: Arc<Member>, request: AwaitMergeRequest, deadline| async move {
            member.await_merge_here(&request.merge.unwrap_or_default(), deadline).await
        };
        self.answer(request, run).await
    }

    async fn check_replica(&self, request: Request<CheckReplicaRequest>) -> Replied<ReplicaCheck> {
        self.answer(request, |member, check, deadline| async move { member.check_replica_here(check, deadline).await })
            .await
    }

    async fn stage_file(&self, request: Request<Streaming<StagedChunk>>) -> Replied<Done> {
        self.answer(request, |member, chunks, _| async move { member.transfers.accept(chunks).await.map(|()| Done {}) })
            .await
    }

    async fn fetch_file(&self, request: Request<FileInfo>) -> Replied<Self::FetchFileStream> {
        self.answer(request, |member, info, _| async move {
            let chunks = member.transfers.read(info).await?.map(|data| Ok(FileChunk { data }));
            Ok(chunks.take_until(member.lifetime.stopping()).boxed())
        })
        .await
    }
}
