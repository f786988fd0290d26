//! `concord recover`.

use std::path::PathBuf;

use anyhow::Result;
use concord::recovery::{Fate, Plan, Survivor};

use super::output::{Output, list, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// The data folder of a surviving node, which must be stopped
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// With several survivors, first write each one's report to a new file
    #[arg(long, value_name = "FILE", conflicts_with_all = ["reports", "give_up_nodes"])]
    write_report: Option<PathBuf>,
    /// The reports of all survivors. Without them, this node is taken for the only one
    #[arg(long, num_args = 1.., value_name = "FILE")]
    reports: Vec<PathBuf>,
    /// Carry out the plan, and remove these nodes for good. Without this, the plan is only printed
    #[arg(long, value_delimiter = ',', value_name = "NODE[,…]")]
    give_up_nodes: Vec<u64>,
    /// Go on with empty shards in place of those that have no surviving replica
    #[arg(long, requires = "give_up_nodes")]
    empty_lost_shards: bool,
}

impl Arguments {
    pub fn run(self, output: Output) -> Result<()> {
        let survivor = Survivor::open(&self.data)?;
        let node = survivor.node();
        if let Some(file) = &self.write_report {
            survivor.write_report(file)?;
            return output.done(format!("wrote the report of node {node} to {}", file.display()));
        }
        let mut plan = survivor.plan(&self.reports)?;
        if !self.give_up_nodes.is_empty() {
            survivor.apply(&plan, &self.give_up_nodes, self.empty_lost_shards)?;
            plan.done_here = true;
        }
        output.print(serde_json::to_value(&plan)?, || describe(&plan, node))
    }
}

fn describe(plan: &Plan, node: u64) -> String {
    if plan.lost_nodes.is_empty() {
        return "No node is lost, so there is nothing to recover.".to_owned();
    }
    let mut lines = vec![
        format!("Survivors: {}", list(&plan.survivors)),
        format!("Lost nodes, removed for good: {}", list(&plan.lost_nodes)),
        format!("Catalog: from node {}; the latest changes of schemas and tokens may be lost", plan.catalog_node),
    ];
    if !plan.tables_from_shards.is_empty() {
        lines.push(format!("Tables whose definition is taken from shards: {}", list(&plan.tables_from_shards)));
    }
    if !plan.failed_imports.is_empty() {
        lines.push(format!("Import jobs that fail, and must be started again: {}", list(&plan.failed_imports)));
    }
    for shard in &plan.shards {
        let fate = match shard.fate {
            Fate::Whole => "has every acknowledged write",
            Fate::MayLackWrites => "may lack its latest writes",
            Fate::Outdated => "LACKS the writes since a later split or merge",
            Fate::Lost => "has NO SURVIVING REPLICA, and all its rows are lost",
        };
        lines.push(format!("{}: {fate}; becomes shard {} on node {}", shard.name(), shard.id, list(&shard.nodes)));
    }
    lines.extend([String::new(), next_step(plan, node)]);
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}

fn next_step(plan: &Plan, node: u64) -> String {
    if plan.done_here {
        return format!("Node {node} is recovered. Once every survivor is, start them all, and then add new nodes.");
    }
    let empties = if plan.shards.iter().any(|shard| shard.fate == Fate::Lost) { " --empty-lost-shards" } else { "" };
    format!(
        "Nothing was changed. If those nodes can never come back, repeat this on each survivor with \
         --give-up-nodes {}{empties}",
        list(&plan.lost_nodes)
    )
}
