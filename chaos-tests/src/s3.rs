//! The S3 settings of the processes that we start. They are always complete and on loopback: a node
//! that lacked credentials would ask the cloud's metadata address for them.

use std::process::Command;

pub const ACCESS_KEY: &str = "concord-tests";
pub const REGION: &str = "us-east-1";

/// Points a node at the S3 server on `address`, a loopback `HOST:PORT`.
pub fn s3_environment(address: &str, secret_key: &str) -> Vec<(String, String)> {
    let endpoint = format!("http://{address}");
    let settings = [
        ("AWS_ACCESS_KEY_ID", ACCESS_KEY),
        ("AWS_SECRET_ACCESS_KEY", secret_key),
        ("AWS_REGION", REGION),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_ENDPOINT", endpoint.as_str()),
    ];
    settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
}

/// Replaces inherited S3 settings and proxies with settings that lead only to `address`, one of our own.
pub fn confine(command: &mut Command, address: &str) {
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("AWS_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.envs(s3_environment(address, "unused"));
}
