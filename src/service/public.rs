//! The public gRPC services, as calls to a [`Member`].

use std::sync::Arc;

use concord_proto::v1::admin_server::Admin;
use concord_proto::v1::imports_server::Imports;
use concord_proto::v1::rows_server::Rows;
use concord_proto::v1::search_server::Search;
use concord_proto::v1::*;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tonic::{Request, Response, Status};

use super::Service;
use crate::Result;
use crate::deadline::Deadline;
use crate::member::Member;

impl Service {
    pub(super) async fn call<Q, R, F>(
        &self,
        method: &'static str,
        request: Request<Q>,
        run: impl FnOnce(Arc<Member>, Q, Deadline) -> F,
    ) -> Result<Response<R>, Status>
    where
        F: Future<Output = Result<R>>,
    {
        let deadline = Deadline::of_request(request.metadata());
        Ok(Response::new(self.admit(method, |member| run(member, request.into_inner(), deadline)).await?))
    }

    async fn admit<R, F>(&self, method: &'static str, run: impl FnOnce(Arc<Member>) -> F) -> Result<R>
    where
        F: Future<Output = Result<R>>,
    {
        let in_flight = self.0.metrics.requests.begin(method);
        let result = async {
            let member = self.0.serving()?;
            let overloaded = |_| crate::Error::exhausted("the node has too many requests under way; retry later");
            let _budget = member.request_budget.try_acquire().map_err(overloaded)?;
            // Boxed, or each layer around it would hold a copy of a large future.
            self.0.lifetime.serve(Box::pin(run(member.clone()))).await
        }
        .await;
        in_flight.end(result)
    }
}

/// Implements a service by calling, for each method, an expression of the member, the request and the deadline.
macro_rules! service {
    ($service:ident, |$member:ident, $request:ident, $deadline:ident| {
        $($method:ident($input:ty) -> $output:ty = $body:expr;)*
    } $($more:tt)*) => {
        #[tonic::async_trait]
        impl $service for $crate::service::Service {
            $(async fn $method(
                &self,
                request: tonic::Request<$input>,
            ) -> std::result::Result<tonic::Response<$output>, tonic::Status> {
                #[allow(unused_variables)]
                let run = |
                    $member: std::sync::Arc<$crate::member::Member>,
                    $request: $input,
                    $deadline: $crate::deadline::Deadline
                | async move { $body.await };
                self.call(stringify!($method), request, run).await
            })*
            $($more)*
        }
    };
}
pub(super) use service;

pub(super) async fn done(work: impl Future<Output = Result<()>>) -> Result<Done> {
    work.await.map(|()| Done {})
}

service!(Rows, |member, request, deadline| {
    write(WriteRequest) -> WriteResponse = member.write(request, deadline);
    get(GetRequest) -> GetResponse = member.get(request, deadline);
    scan(ScanRequest) -> ScanResponse = member.scan(request, deadline);
    delete_where(DeleteWhereRequest) -> DeleteWhereResponse = member.delete_where(request, deadline);
});

service!(Imports, |member, request, deadline| {
    stage_file(StageFileRequest) -> StagedFile = member.stage_input(request, deadline);
    start_import(StartImportRequest) -> ImportJob = member.start_import(request, deadline);
    get_import(ImportRequest) -> ImportJob = member.get_import(request.job_id, deadline);
    list_imports(ListImportsRequest) -> ListImportsResponse = member.list_imports(deadline);
    cancel_import(ImportRequest) -> ImportJob = member.cancel_import(request.job_id, deadline);
});

service!(Search, |member, request, deadline| {
    search(SearchRequest) -> SearchResponse = member.search(request, deadline);
    query(QueryRequest) -> SearchResponse = member.query(request, deadline);
    analyze(AnalyzeRequest) -> Analysis = async { crate::analyze(&request.parser, &request.text) };
}
    type SearchAllStream = BoxStream<'static, Result<SearchResponse, Status>>;

    async fn search_all(&self, request: Request<SearchRequest>) -> Result<Response<Self::SearchAllStream>, Status> {
        let (service, deadline) = (self.clone(), Deadline::of_request(request.metadata()));
        // A page is read only when the last was taken, so a slow reader holds nothing on the node.
        let pages = stream::try_unfold(Some(request.into_inner()), move |request| {
            let service = service.clone();
            async move {
                let Some(request) = request else { return Ok(None) };
                let page = |member: Arc<Member>| async move { member.search_page(request, deadline).await };
                Ok(Some(service.admit("search_all", page).await?))
            }
        });
        Ok(Response::new(pages.boxed()))
    }
);

service!(Admin, |member, request, deadline| {
    get_cluster_status(ClusterStatusRequest) -> ClusterStatus = member.cluster_status(deadline);
    upgrade_cluster(UpgradeClusterRequest) -> ClusterStatus = member.upgrade(deadline);
    configure_cluster(ClusterSettings) -> ClusterStatus = member.configure(request, deadline);
    remove_node(RemoveNodeRequest) -> Done = done(member.remove_node(request.node, deadline));
    verify_cluster(VerifyClusterRequest) -> Verification = member.verify(deadline);

    split_shard(SplitShardRequest) -> Done = done(member.split_shard(request, deadline));
    merge_shards(MergeShardsRequest) -> Done = done(member.merge_shards(request.left, request.right, deadline));
    move_shard(MoveShardRequest) -> Done = done(member.move_shard(request, deadline));
    transfer_leader(TransferLeaderRequest) -> Done = done(member.hand_over(request.shard, request.to, deadline));
    prepare_load(PrepareLoadRequest) -> Done = done(member.prepare_load(request, deadline));
    flush(TableRequest) -> Done = done(member.tidy(&request.table, false, deadline));
    compact(TableRequest) -> Done = done(member.tidy(&request.table, true, deadline));

    create_table(CreateTableRequest) -> TableSchema = member.create_table(request, deadline);
    alter_table(AlterTableRequest) -> TableSchema = member.alter_table(request, deadline);
    drop_table(TableRequest) -> Done = done(member.drop_table(request, deadline));
    get_table(TableRequest) -> TableSchema = member.get_table(&request.table, deadline);
    list_tables(ListTablesRequest) -> TableList = member.list_tables(deadline);
    create_index(IndexSpec) -> IndexStatus = member.create_index(request, deadline);
    alter_index(IndexSpec) -> IndexStatus = member.alter_index(request, deadline);
    rebuild_index(IndexRequest) -> IndexStatus = member.rebuild_index(request, deadline);
    drop_index(IndexRequest) -> Done = done(member.drop_index(request, deadline));
    get_index(IndexRequest) -> IndexStatus = member.get_index(&request.table, &request.index, deadline);
}
    async fn init_cluster(&self, request: Request<InitClusterRequest>) -> Result<Response<ClusterStatus>, Status> {
        let in_flight = self.0.metrics.requests.begin("init_cluster");
        let founded = async {
        // A caller that hangs up must not leave the founding half done.
        let core = self.0.clone();
        self.0.lifetime.runtime().spawn(async move { core.found_cluster().await }).await.map_err(crate::Error::from)??;
        let deadline = Deadline::of_request(request.metadata()).within(crate::deadline::PATIENCE);
        let status = deadline.retry(|| async { self.0.serving()?.cluster_status(deadline).await }).await;
        status.map_err(crate::Error::unknown)
        };
        Ok(Response::new(in_flight.end(founded.await)?))
    }
);
