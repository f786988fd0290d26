//! `concord token`.

use anyhow::{Result, bail};
use concord::Client;
use concord::api::{Role, TokenInfo};
use serde_json::json;

use super::output::{Output, table};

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
