//! The CA and the token with which every client command connects.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use concord::{Client, ClientOptions};

use super::environment::{path_or_variable, read_text, variable};

/// A token is never a flag, as other users can see a command's arguments.
const TOKEN_VARIABLE: &str = "CONCORD_TOKEN";

#[derive(clap::Args)]
pub struct Credentials {
    /// Use TLS, and trust the CA in this file [env: CONCORD_CA]
    #[arg(long, global = true, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Use the token in this file, in place of the one in CONCORD_TOKEN [env: CONCORD_TOKEN_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

/// The errors leave out the path, which may be a token by mistake.
fn read_token(path: &Path) -> Result<String> {
    let file = "the file that --token-file or CONCORD_TOKEN_FILE names";
    let token = read_text(path).with_context(|| format!("cannot read {file}"))?;
    ensure!(!token.trim().is_empty(), "{file} is empty; an admin makes a token with `concord token create`");
    Ok(token)
}

impl Credentials {
    pub fn connect(self, addresses: &str) -> Result<Client> {
        let token = match path_or_variable(self.token_file, "CONCORD_TOKEN_FILE") {
            Some(path) => Some(read_token(&path)?),
            None => variable(TOKEN_VARIABLE).map(|token| token.to_string_lossy().into_owned()),
        };
        let mut options = ClientOptions::default();
        if let Some(ca) = path_or_variable(self.ca, "CONCORD_CA") {
            options = options.ca(ca);
        }
        if let Some(token) = token {
            options = options.token(token);
        }
        Ok(Client::connect_with(addresses, options)?)
    }
}
