//! `concord node`: its log, its start, and stopping on a signal.

use std::io::{IsTerminal, Write, stderr, stdout};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use concord::{Node, NodeConfig};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::environment::path_or_variable;
use super::node_settings::{LogFormat, Settings};
use super::node_sources::Sources;
use super::output::size;

/// Enough to hand over leadership and finish requests. Stopping sooner loses nothing that was acknowledged.
const STOP_TIME_MAX: Duration = Duration::from_secs(15);

const SOURCES_HELP: &str = "A setting such as --flush-size can also be given as CONCORD_FLUSH_SIZE, or as flush-size in \
    the --config file. A flag overrides the variable, and that overrides the file.";

#[derive(clap::Args)]
#[command(after_help = SOURCES_HELP)]
pub struct Arguments {
    /// A TOML file of settings [env: CONCORD_CONFIG]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Check the settings, print them with their origins, and exit
    #[arg(long)]
    print_config: bool,
    #[command(flatten)]
    flags: Sources,
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let file = path_or_variable(arguments.config, "CONCORD_CONFIG");
    let sources = arguments.flags.over_environment_and(file.as_deref())?;
    let settings = sources.settings()?;
    let config = settings.node_config();
    if arguments.print_config {
        let [flush, cache] =
            [config.storage.flush_bytes, config.storage.row_cache_bytes].map(|bytes| size(bytes as u64));
        let derived = format!("# With these, new rows are flushed at {flush}, and {cache} of rows are cached.");
        return Ok(writeln!(stdout(), "{}{derived}", sources.to_toml())?);
    }
    ensure!(settings.data.is_some(), "a node needs a folder: give --data, CONCORD_DATA, or data in the --config file");

    start_log(&settings);
    let result = serve(config).await;
    if let (Err(error), LogFormat::Json) = (&result, settings.log_format) {
        // Whatever collects the log may drop the plain line that follows.
        tracing::error!("{error:#}");
    }
    result
}

fn start_log(settings: &Settings) {
    let log = tracing_subscriber::fmt().with_env_filter(EnvFilter::new(&settings.log)).with_writer(stderr);
    match settings.log_format {
        LogFormat::Text => log.with_ansi(stderr().is_terminal()).with_target(false).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}

struct StopSignals {
    interrupt: Signal,
    terminate: Signal,
}

impl StopSignals {
    fn catch() -> Result<Self> {
        Ok(Self { interrupt: signal(SignalKind::interrupt())?, terminate: signal(SignalKind::terminate())? })
    }

    async fn wait(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => {}
        }
    }
}

async fn serve(config: NodeConfig) -> Result<()> {
    let mut signals = StopSignals::catch()?;
    tracing::info!("starting concord {}", env!("CARGO_PKG_VERSION"));
    let waits_for_init = config.join.is_empty();
    let node = tokio::select! {
        node = Node::start(config) => node?,
        () = signals.wait() => return Ok(()),
    };
    tracing::info!("listening on {}", node.address());
    if waits_for_init && !node.is_member() {
        tracing::info!(
            "this node is empty: found a cluster with `concord cluster init`, or restart it with --join to join one"
        );
    }
    tokio::select! {
        stopped = node.stopped() => return Ok(stopped?),
        () = signals.wait() => {}
    }
    tracing::info!("stopping; a second signal stops at once");
    tokio::select! {
        stopped = node.shut_down() => {
            stopped?;
            tracing::info!("stopped");
        }
        () = signals.wait() => tracing::warn!("stopped at once"),
        () = tokio::time::sleep(STOP_TIME_MAX) => tracing::warn!("stopped after {STOP_TIME_MAX:?}, with work under way"),
    }
    Ok(())
}
