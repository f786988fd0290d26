//! Single-row writes from many clients, beside three etcd members that sync their logs as Concord does.

use std::cell::Cell;
use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use concord::Client;
use concord::api::{EveryRow, SearchRequest};
use concord_chaos::eventually;
use futures::future::try_join_all;
use hyper::http::uri::PathAndQuery;
use prost::Message;
use tempfile::TempDir;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

use crate::Bench;
use crate::cluster::{self, TABLE};
use crate::documents::Document;
use crate::network::NODES;
use crate::processes::{Process, free_addresses};
use crate::report::{CONCORD, Figure, Work};

const WRITES: Work = Work("single-row writes, 64 clients", Some(2.0));
const CLIENTS: usize = 64;
const WARM_UP: Duration = Duration::from_secs(1);
/// For each way to spread the clients.
const WRITING_TIME: Duration = Duration::from_secs(6);
const ROWS_READ_BACK: usize = 1000;

/// One client, with a connection of its own to one node.
trait Writer {
    async fn write(&self, row: Document) -> Result<()>;
    async fn has(&self, row: Document) -> Result<bool>;
    async fn rows(&self) -> Result<u64>;
}

impl Writer for Client {
    async fn write(&self, row: Document) -> Result<()> {
        self.put(TABLE, row.into_row()).await?;
        Ok(())
    }

    async fn has(&self, row: Document) -> Result<bool> {
        let stored = self.get(TABLE, row.id).await?.and_then(|stored| stored.row).unwrap_or_default();
        Ok(["title", "body"].map(|column| stored.get(column).and_then(|value| value.as_text())) == row.texts())
    }

    async fn rows(&self) -> Result<u64> {
        let all = SearchRequest { expression: Some(EveryRow {}.into()), ..cluster::request("") };
        self.search(all.with_count()).await?.total.context("a search lacks its count")
    }
}

// These have only the fields of etcd's messages that are used here.
#[derive(Clone, PartialEq, Message)]
struct PutRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct RangeRequest {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    range_end: Vec<u8>,
    #[prost(bool, tag = "9")]
    count_only: bool,
}

#[derive(Clone, PartialEq, Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    kvs: Vec<KeyValue>,
    #[prost(int64, tag = "4")]
    count: i64,
}

#[derive(Clone, PartialEq, Message)]
struct KeyValue {
    #[prost(bytes = "vec", tag = "5")]
    value: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    header: Option<ResponseHeader>,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Clone, PartialEq, Message)]
struct ResponseHeader {
    #[prost(uint64, tag = "2")]
    member_id: u64,
}

impl From<Document> for PutRequest {
    fn from(row: Document) -> Self {
        Self { key: row.id.to_be_bytes().into(), value: row.texts().map(Option::unwrap_or_default).concat().into() }
    }
}

struct EtcdClient(Channel);

impl EtcdClient {
    fn connect(address: &str) -> Result<Self> {
        Ok(Self(Endpoint::from_shared(format!("http://{address}"))?.connect_lazy()))
    }

    async fn call<Q: Message + 'static, R: Message + Default + 'static>(
        &self,
        rpc: &'static str,
        request: Q,
    ) -> Result<R> {
        let (mut grpc, codec) = (Grpc::new(self.0.clone()), ProstCodec::<Q, R>::default());
        grpc.ready().await?;
        Ok(grpc.unary(tonic::Request::new(request), PathAndQuery::from_static(rpc), codec).await?.into_inner())
    }

    async fn range(&self, request: RangeRequest) -> Result<RangeResponse> {
        self.call("/etcdserverpb.KV/Range", request).await
    }
}

impl Writer for EtcdClient {
    async fn write(&self, row: Document) -> Result<()> {
        self.call("/etcdserverpb.KV/Put", PutRequest::from(row)).await
    }

    async fn has(&self, row: Document) -> Result<bool> {
        let PutRequest { key, value } = row.into();
        Ok(self.range(RangeRequest { key, ..RangeRequest::default() }).await?.kvs == [KeyValue { value }])
    }

    async fn rows(&self) -> Result<u64> {
        Ok(self.range(RangeRequest { key: vec![0], range_end: vec![0], count_only: true }).await?.count as u64)
    }
}

struct Members {
    _processes: Vec<Process>,
    addresses: Vec<String>,
    folder: TempDir,
}

impl Members {
    fn start(bench: &Bench<'_>) -> Result<Self> {
        let binary = bench.options.etcd.as_ref().context("CONCORD_ETCD is not set; `./dev bench` installs etcd")?;
        let (folder, addresses, mut processes) = (TempDir::new()?, free_addresses(2 * NODES)?, Vec::new());
        let url = |place: usize| format!("http://{}", addresses[place]);
        let all: Vec<_> = (0..NODES).map(|member| format!("m{member}={}", url(NODES + member))).collect();
        for member in 0..NODES {
            let (name, clients, peers) = (format!("m{member}"), url(member), url(NODES + member));
            let (log, mut command) = (File::create(folder.path().join(format!("{name}.log")))?, Command::new(binary));
            command.args(["--name", &name, "--data-dir", &name, "--initial-cluster", &all.join(",")]);
            command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
            command.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
            command.args(["--logger", "zap", "--log-level", "error"]).env_clear().current_dir(folder.path());
            processes.push(Process::start(command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log))?);
        }
        Ok(Self { _processes: processes, addresses, folder })
    }

    async fn leader(&self) -> Result<usize> {
        let leader = async || {
            let mut leader = None;
            for (member, address) in self.addresses[..NODES].iter().enumerate() {
                let client = EtcdClient::connect(address).ok()?;
                let asked = client.call::<(), StatusResponse>("/etcdserverpb.Maintenance/Status", ());
                let status = tokio::time::timeout(Duration::from_secs(1), asked).await.ok()?.ok()?;
                if status.header?.member_id == status.leader {
                    leader = Some(member);
                }
            }
            leader
        };
        let log = || fs::read_to_string(self.folder.path().join("m0.log")).unwrap_or_default();
        eventually("etcd has a leader", leader).await.with_context(log)
    }
}

/// The texts of the corpus, over and over, under new ids.
fn row(bench: &Bench<'_>, number: usize) -> Document {
    Document { id: number as i64 + 1, ..bench.workload.document(number % bench.workload.ids.len()) }
}

/// Returns the writes in a second.
async fn write_for(time: Duration, clients: &[impl Writer], bench: &Bench<'_>, written: &Cell<usize>) -> Result<f64> {
    let (before, started) = (written.get(), Instant::now());
    let writers = clients.iter().map(|client| async move {
        while started.elapsed() < time {
            client.write(row(bench, written.replace(written.get() + 1))).await?;
        }
        anyhow::Ok(())
    });
    try_join_all(writers).await?;
    Ok((written.get() - before) as f64 / started.elapsed().as_secs_f64())
}

/// The better of two ways counts: with all clients at the leader, and with a third at each node.
async fn measure<W: Writer>(
    who: &str,
    bench: &Bench<'_>,
    leader: usize,
    connect: impl Fn(usize) -> Result<W>,
) -> Result<()> {
    let written = Cell::new(0);
    for nodes in [1, NODES] {
        let clients =
            (0..CLIENTS).map(|client| connect((leader + client % nodes) % NODES)).collect::<Result<Vec<_>>>()?;
        write_for(WARM_UP, &clients, bench, &written).await?;
        let rate = write_for(WRITING_TIME, &clients, bench, &written).await?;
        bench.report.note(&format!("{who}, with clients at {nodes} of the nodes: {rate:.0} writes a second"));

        let (reader, rows) = (connect((leader + 1) % NODES)?, written.get());
        ensure!(reader.rows().await? == rows as u64, "{who} does not have the {rows} rows that were written");
        for number in (0..rows).step_by(rows.div_ceil(ROWS_READ_BACK).max(1)) {
            ensure!(reader.has(row(bench, number)).await?, "{who} lost or changed row {}", number + 1);
        }
        bench.report.record(who, WRITES, Figure::PerSecond(rate));
    }
    Ok(())
}

pub async fn compare(bench: &Bench<'_>) -> Result<()> {
    let cluster = cluster::start(bench, NODES).await?;
    measure(CONCORD, bench, cluster.leader_of(0).await?, |node| cluster.nodes[node].client()).await?;
    drop(cluster);
    if bench.options.no_peers {
        return Ok(());
    }
    let members = Members::start(bench)?;
    measure("etcd", bench, members.leader().await?, |member| EtcdClient::connect(&members.addresses[member])).await
}
