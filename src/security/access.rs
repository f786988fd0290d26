//! What each call needs, and whether a request's token has it.

use std::time::Duration;

use concord_proto::v1::Role;
use http::HeaderMap;
use http::header::AUTHORIZATION;

use super::token::{self, Hash, Kind};
use crate::deadline::Deadline;
use crate::node::Core;
use crate::{Error, Result};

/// How long a node waits for the catalog to say whether a token is new.
const LOOKUP_TIME: Duration = Duration::from_secs(2);

/// What a caller must show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Open,
    Read,
    Write,
    Admin,
    /// A node's certificate. No token will do.
    Node,
}

/// For a path such as `/concord.v1.Rows/Write`. What is not listed is for admins.
pub(crate) fn access_of(rpc: &str) -> Access {
    match rpc.strip_prefix('/').and_then(|rpc| rpc.split_once('/')).unwrap_or_default() {
        ("concord.v1.Search", "Search" | "SearchAll" | "Query" | "Analyze")
        | ("concord.v1.Rows", "Get" | "Scan")
        | ("concord.v1.Admin", "GetTable" | "ListTables" | "GetIndex" | "GetClusterStatus") => Access::Read,
        ("concord.v1.Rows", "Write" | "DeleteWhere") | ("concord.v1.Admin", "PrepareLoad") => Access::Write,
        (service, _) if service.starts_with("concord.internal.") => Access::Node,
        (service, _) if service.starts_with("grpc.reflection.") => Access::Read,
        ("grpc.health.v1.Health", _) => Access::Open,
        _ => Access::Admin,
    }
}

fn bearer(headers: &HeaderMap) -> Result<&str> {
    let missing = "this node needs a token; set CONCORD_TOKEN, or send the header `authorization: Bearer TOKEN`";
    let value = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let shown = value.and_then(|value| value.split_once(' '));
    let token = shown.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    token.ok_or_else(|| Error::unauthenticated(missing))
}

impl Core {
    /// Checks the token in `authorization: Bearer …`. A node without TLS lets everybody in.
    pub async fn authorize(&self, headers: &HeaderMap, needs: Access) -> Result<()> {
        self.check_token(headers, needs).await.inspect_err(|error| self.metrics.requests.count_refusal(error))
    }

    async fn check_token(&self, headers: &HeaderMap, needs: Access) -> Result<()> {
        let Some(tls) = &self.tls else { return Ok(()) };
        let needed = match needs {
            Access::Open => return Ok(()),
            Access::Read => Role::Read,
            Access::Write => Role::Write,
            Access::Admin => Role::Admin,
            Access::Node => return Err(Error::forbidden("this is only for the nodes of the cluster")),
        };
        let shown = bearer(headers)?;
        let role = match Kind::of(shown) {
            Some(Kind::Root) => tls.is_root(&token::hash(shown)).then_some(Role::Admin),
            Some(Kind::Named) => self.role_of(&token::hash(shown)).await?,
            None => None,
        };
        match role {
            Some(role) if role >= needed => Ok(()),
            Some(role) => Err(Error::forbidden(format!(
                "this needs a token with the role {}, and this one has {}",
                needed.word(),
                role.word()
            ))),
            None => Err(Error::unauthenticated(
                "the token is wrong or was revoked; an admin makes one with `concord token create`",
            )),
        }
    }

    /// A token that this node does not know may have been made a moment ago, through another.
    async fn role_of(&self, hash: &Hash) -> Result<Option<Role>> {
        let member = self.member.load_full().map_or_else(|| self.serving(), Ok)?;
        if let Some(role) = member.catalog().role_of(hash) {
            return Ok(Some(role));
        }
        let fresh = member.fresh_catalog(Deadline::after(LOOKUP_TIME));
        let catalog = self.lifetime.serve(fresh).await;
        Ok(catalog.map_err(|error| error.repeatable().within("the token cannot be checked now"))?.role_of(hash))
    }
}
