//! `concord certs`.

use std::path::PathBuf;

use anyhow::Result;
use concord::{CertificateOptions, issue_certificates};
use serde_json::json;

use super::output::{Output, printable};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder for the CA, the root token, and a folder for each host
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// The DNS names or IP addresses at which the nodes are reached
    #[arg(long, required = true, value_delimiter = ',', value_name = "HOST[,…]")]
    hosts: Vec<String>,
    /// How long the nodes' certificates last [default: 365]
    #[arg(long)]
    days: Option<u32>,
    /// Replace the root token
    #[arg(long)]
    new_root_token: bool,
}

impl Arguments {
    pub fn run(self, output: Output) -> Result<()> {
        let mut options = CertificateOptions::default().new_root_token(self.new_root_token);
        if let Some(days) = self.days {
            options = options.days(days);
        }
        let issued = issue_certificates(&self.folder, &self.hosts, options)?;
        let shown = |path: &PathBuf| path.display().to_string();
        let (ca, root_token) = (shown(&issued.ca), issued.root_token.as_ref().map(shown));
        let nodes: Vec<String> = issued.nodes.iter().map(shown).collect();
        output.print(json!({ "ca": ca, "root_token": root_token, "nodes": nodes }), || {
            let mut lines: Vec<String> = nodes.iter().map(|node| format!("for a node:    --tls {node}")).collect();
            lines.push(format!("for clients:   --ca {ca}"));
            lines.extend(root_token.iter().map(|path| format!("for an admin:  --token-file {path}")));
            lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
        })
    }
}
