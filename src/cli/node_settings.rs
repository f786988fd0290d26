//! The settings of `concord node`. Each is defined once, as a flag; its key in a file and its
//! environment variable follow from that.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::BoolishValueParser;
use clap::{ArgAction, ValueHint};
use concord::NodeConfig;
use concord_proto::FEATURE_LEVEL_MAX;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

#[derive(clap::Parser)]
pub struct Settings {
    /// The node's data folder. An empty one becomes a new node
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub data: Option<PathBuf>,
    /// Where to serve clients and other nodes
    #[arg(long, default_value = "127.0.0.1:7700", value_name = "HOST:PORT")]
    listen: String,
    /// Where other nodes reach this one, if not at --listen
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Members of the cluster to join
    #[arg(long, value_delimiter = ',', value_name = "HOST:PORT[,…]")]
    join: Vec<String>,
    /// A label, such as a rack or data centre; a shard's replicas are kept in different zones
    #[arg(long, value_name = "NAME")]
    zone: Option<String>,
    /// The folder with the node's certificate; turns on TLS and authentication
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    tls: Option<PathBuf>,
    /// Allow an address that is not loopback without --tls
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "true|false")]
    #[arg(default_value = "false", default_missing_value = "true")]
    #[arg(value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    insecure: bool,
    /// The memory that caches and buffers are sized for; at least 256MiB
    #[arg(long, default_value = "1GiB", value_name = "SIZE", value_parser = super::bytes)]
    memory: u64,
    /// How many bytes of new rows go into one index file [default: a 32nd of --memory, up to 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = super::bytes)]
    flush_size: Option<u64>,
    /// How much of each Raft log to keep for replicas that fall behind
    #[arg(long, default_value = "64MiB", value_name = "SIZE", value_parser = super::bytes)]
    log_retention: u64,
    /// Refuse new rows while less disk than this is free [default: 1GiB, or 5% of a smaller disk]
    #[arg(long, value_name = "SIZE", value_parser = super::bytes)]
    disk_reserve: Option<u64>,
    /// Tell clients to retry later while this many requests are under way
    #[arg(long, default_value = "4096", value_name = "COUNT")]
    requests_max: usize,
    /// The highest feature level that this node supports
    #[arg(long, default_value_t = FEATURE_LEVEL_MAX, value_name = "LEVEL")]
    feature_level: u32,
    /// Log each search that takes this long, or "off"
    #[arg(long, default_value = "1s", value_name = "DURATION", value_parser = duration_or_off)]
    slow_query: Duration,
    /// What to log: a level, and levels for some modules
    #[arg(long, default_value = "info,openraft=off,tantivy=warn", value_name = "FILTER", value_parser = log_filter)]
    pub log: String,
    /// How to write the log, which goes to standard error
    #[arg(long, value_enum, default_value = "text", value_name = "FORMAT")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

impl Settings {
    pub fn node_config(&self) -> NodeConfig {
        let mut config = NodeConfig::new(self.data.clone().unwrap_or_default())
            .listen(self.listen.as_str())
            .insecure(self.insecure)
            .slow_query(self.slow_query)
            .memory_bytes(self.memory);
        let join = self.join.iter().map(|address| address.trim().to_owned());
        config.join = join.filter(|address| !address.is_empty()).collect();
        config.advertise = self.advertise.clone();
        config.zone = self.zone.clone().unwrap_or_default();
        config.tls = self.tls.clone();
        config.feature_level = self.feature_level;
        config.log_retention_bytes = self.log_retention;
        config.disk_reserve_bytes = self.disk_reserve;
        config.requests_max = self.requests_max;
        if let Some(bytes) = self.flush_size {
            let storage = &mut config.storage;
            storage.flush_bytes = usize::try_from(bytes).unwrap_or(usize::MAX);
            storage.delta_bytes_max = storage.delta_bytes_max.max(storage.flush_bytes.saturating_mul(2));
        }
        config
    }
}

/// Any number but 0 needs a unit, as 500 could be seconds or milliseconds.
fn duration_or_off(text: &str) -> Result<Duration> {
    match text.trim().to_ascii_lowercase().as_str() {
        "off" => Ok(Duration::MAX),
        "0" => Ok(Duration::ZERO),
        text => {
            let signed = text.parse::<jiff::SignedDuration>().ok();
            signed
                .and_then(|signed| Duration::try_from(signed).ok())
                .context("expected a duration with its unit, such as 250ms or 2s, or \"off\"")
        }
    }
}

fn log_filter(text: &str) -> Result<String> {
    let parts: Vec<&str> = text.split(',').map(str::trim).collect();
    // A misspelt level would pass for the name of a module, and silence the log.
    let is_clear = |part: &&str| part.contains('=') || (!part.is_empty() && part.parse::<LevelFilter>().is_ok());
    let filter = parts.join(",");
    ensure!(
        parts.iter().all(is_clear) && EnvFilter::try_new(&filter).is_ok(),
        "expected a level (off, error, warn, info, debug or trace) or MODULE=LEVEL, such as warn,concord=debug"
    );
    Ok(filter)
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::*;

    #[test]
    fn the_defaults_are_those_of_an_embedded_node() {
        let config = Settings::parse_from(["node", "--data", "here"]).node_config();
        assert_eq!(format!("{config:?}"), format!("{:?}", NodeConfig::new("here").listen("127.0.0.1:7700")));
    }

    #[test]
    fn a_flush_size_overrides_its_share_of_the_budget() {
        let storage =
            Settings::parse_from(["node", "--flush-size", "32MiB", "--memory", "256MiB"]).node_config().storage;
        assert_eq!(
            (storage.flush_bytes, storage.delta_bytes_max, storage.row_cache_bytes),
            (32 << 20, 64 << 20, 32 << 20)
        );
    }

    #[test]
    fn durations_are_read_as_people_write_them() {
        for (text, milliseconds) in [("250ms", 250), ("1.5s", 1500), ("2 Seconds", 2000), ("1m 30s", 90_000), ("0", 0)]
        {
            assert_eq!(duration_or_off(text).unwrap(), Duration::from_millis(milliseconds), "{text}");
        }
        assert!(["500", "-1s", "soon", ""].iter().all(|text| duration_or_off(text).is_err()));
    }

    #[test]
    fn the_reference_and_the_example_have_every_setting() {
        let (reference, example) =
            (include_str!("../../docs/reference.md"), include_str!("../../packaging/concord.toml"));
        let concord = crate::cli::Arguments::command();
        for name in concord.find_subcommand("node").unwrap().get_arguments().filter_map(clap::Arg::get_long) {
            assert!([" ", "`"].iter().any(|end| reference.contains(&format!("\n| `--{name}{end}"))), "{name}");
        }
        for name in Settings::command().get_arguments().filter_map(clap::Arg::get_long) {
            assert!(["\n", "\n#"].iter().any(|start| example.contains(&format!("{start}{name} = "))), "{name}");
        }
    }
}
