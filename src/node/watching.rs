//! Metrics and readiness for a program that embeds a node, and serves them by itself.

use super::Node;
use crate::Result;

impl Node {
    /// The node's metrics in Prometheus's text format, as `/metrics` gives them.
    pub fn metrics(&self) -> String {
        self.core.render_metrics()
    }

    /// The check behind `/readyz`: the node takes requests, and is in touch with a majority. The error says why not.
    pub async fn ready(&self) -> Result<()> {
        self.core.ready().await
    }
}
