//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::queries::{Kind, Origin};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Part {
    /// One thread, beside plain Tantivy and Lucene
    Engine,
    /// Loading three nodes, and their disk, beside OpenSearch
    Load,
    /// One client's searches of three nodes, beside OpenSearch
    Search,
    /// 32 clients' searches of 1 and of 16 shards, beside OpenSearch
    Throughput,
    /// Searching during writes, and finding a write on another node, beside OpenSearch
    Writes,
    /// From a restart to the first answer, beside OpenSearch
    Restart,
    /// 64 clients' single-row writes, beside etcd
    Etcd,
    /// HTTP, the CLI and the embedded API, beside gRPC
    Transports,
    /// Typos, sorting and the other features, and ranking, beside OpenSearch
    Features,
    /// How long writes stop when nodes are lost
    Failover,
    /// Splitting, many shards, and idle shards
    Shards,
    /// Importing from MinIO, beside both systems' loads
    Import,
    /// Load time and memory at ten times the rows; runs only when it is named
    Scale,
}

impl Part {
    /// The others run on the first set alone.
    pub fn is_for_every_set(self) -> bool {
        matches!(self, Self::Engine | Self::Load | Self::Search)
    }

    /// Whether it needs the oracle's answers to such queries.
    pub fn asks(self, kind: Kind, origin: Origin) -> bool {
        match self {
            Self::Engine => true,
            Self::Search | Self::Throughput | Self::Writes | Self::Shards => kind.is_top_ten(),
            Self::Import | Self::Scale => kind.is_top_ten() && origin != Origin::Published,
            Self::Transports => kind == Kind::AnyWord && origin == Origin::Published,
            Self::Load | Self::Restart | Self::Etcd | Self::Features | Self::Failover => false,
        }
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Set {
    /// The corpus, with its ids as given
    Wiki,
    /// The same rows, with their ids shuffled
    Shuffled,
    /// The entries of Debian's dict-gcide and dict-wn
    Short,
    /// 1,000 rows, spread over the corpus
    Small,
}

impl Set {
    pub fn name(self) -> &'static str {
        ["wiki", "shuffled", "short", "small"][self as usize]
    }
}

/// Times Concord beside plain Tantivy, Lucene, OpenSearch and etcd, and prints Markdown tables.
#[derive(Parser)]
#[command(name = "./dev bench")]
pub struct Options {
    /// JSON Lines with id, title and body; may be xz-compressed
    #[arg(long)]
    pub corpus: PathBuf,
    /// JSON Lines with a query each
    #[arg(long)]
    pub queries: PathBuf,
    /// STEM.jsonl, STEM.queries.jsonl and STEM.qrels.tsv, to judge ranking by [default: cranfield, beside the corpus]
    #[arg(long, value_name = "STEM")]
    pub judged: Option<PathBuf>,
    /// Exit with 1 if a figure misses its target
    #[arg(long)]
    pub check: bool,
    /// Run only these comparisons
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "engine,load,search,throughput,writes,restart,etcd,transports,features,failover,shards,import"
    )]
    pub parts: Vec<Part>,
    /// Engine, load and search run on each of these, and the other parts on the first
    #[arg(long, value_enum, value_delimiter = ',', default_value = "wiki,shuffled,short,small")]
    pub sets: Vec<Set>,
    /// Time Concord alone
    #[arg(long)]
    pub no_peers: bool,
    /// Decides the drawn queries, the shuffled ids and the overwritten rows
    #[arg(long, default_value_t = u64::from(rand::random::<u32>()), hide_default_value = true)]
    pub seed: u64,
    /// The concord binary
    #[arg(long, env = "CONCORD_BINARY", hide = true)]
    pub binary: PathBuf,
    /// A conda environment with OpenSearch and its Java
    #[arg(long, env = "CONCORD_OPENSEARCH", hide = true)]
    pub opensearch: Option<PathBuf>,
    /// The class path of `lucene/LucenePeer.java`
    #[arg(long, env = "CONCORD_LUCENE", hide = true)]
    pub lucene: Option<String>,
    /// The etcd binary
    #[arg(long, env = "CONCORD_ETCD", hide = true)]
    pub etcd: Option<PathBuf>,
    /// The minio binary
    #[arg(long, env = "CONCORD_MINIO", hide = true)]
    pub minio: Option<PathBuf>,
    /// The folder with gcide.index, wn.index and their .dict.dz files
    #[arg(long, env = "CONCORD_DICTIONARIES", hide = true, default_value = "/usr/share/dictd")]
    pub dictionaries: PathBuf,
}
