//! `concord token`, and the CA and token that every client command shows.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use concord::api::{Role, TokenInfo};
use concord::{Client, ClientOptions};
use serde_json::json;

use super::environment::{path_or_variable, read_text, variable};
use super::output::{Output, table};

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

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token and print it; it cannot be shown again
    Create {
        name: String,
        /// What it may do; each role includes those before it
        #[arg(long, value_name = "read|write|admin", value_parser = parse_role)]
        role: Role,
    },
    /// List the tokens' names and roles
    List,
    /// End a token
    Revoke { name: String },
}

fn parse_role(word: &str) -> Result<Role> {
    match [Role::Read, Role::Write, Role::Admin].into_iter().find(|role| role.word() == word) {
        Some(role) => Ok(role),
        None => bail!("expected read, write or admin"),
    }
}

fn created(token: &TokenInfo) -> String {
    jiff::Timestamp::from_second(token.created_seconds).unwrap_or_default().to_string()
}

impl Command {
    pub async fn run(self, client: &Client, output: Output) -> Result<()> {
        match self {
            Self::Create { name, role } => {
                let token = client.create_token(&name, role).await?;
                output.print(json!({ "name": name, "role": role.word(), "token": token }), || token.clone())
            }
            Self::List => {
                let tokens = client.tokens().await?;
                let describe = |token: &TokenInfo| json!({ "name": token.name, "role": token.role().word(), "created": created(token) });
                let row = |token: &TokenInfo| vec![token.name.clone(), token.role().word().to_owned(), created(token)];
                let text = || table(["name", "role", "created"], tokens.iter().map(row));
                output.print(tokens.iter().map(describe).collect::<Vec<_>>(), text)
            }
            Self::Revoke { name } => {
                client.revoke_token(&name).await?;
                output.done(format!("token {name} is revoked"))
            }
        }
    }
}
