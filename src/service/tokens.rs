//! Making, listing and revoking tokens.

use std::time::Duration;

use concord_proto::internal::catalog_command::Command;
use concord_proto::internal::{DescribeReplicasRequest, TokenRecord};
use concord_proto::v1::tokens_server::Tokens;
use concord_proto::v1::{
    CreateTokenRequest, CreatedToken, Done, ListTokensRequest, RevokeTokenRequest, Role, TokenInfo, TokenList,
};
use concord_raft::Lane;
use futures::future::join_all;

use super::public::{done, service};
use crate::catalog::CATALOG_GROUP;
use crate::deadline::{Deadline, PATIENCE};
use crate::member::Member;
use crate::security::token::{self, Kind};
use crate::{Error, Result};

/// Shorter than a token, so one that is given as a name by mistake is neither stored nor quoted.
const NAME_BYTES_MAX: usize = 64;
/// A node that takes longer to answer counts as cut off.
const ANSWER_TIME: Duration = Duration::from_secs(2);

service!(Tokens, |member, request, deadline| {
    create_token(CreateTokenRequest) -> CreatedToken = member.create_token(request, deadline);
    list_tokens(ListTokensRequest) -> TokenList = member.list_tokens(deadline);
    revoke_token(RevokeTokenRequest) -> Done = done(member.revoke_token(request.name, deadline));
});

fn check_name(name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if name.len() <= NAME_BYTES_MAX
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(is_allowed)
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "a token's name is a letter or digit and then letters, digits, `-`, `_` and `.`, at most {NAME_BYTES_MAX} in all"
    )))
}

impl Member {
    async fn create_token(&self, request: CreateTokenRequest, deadline: Deadline) -> Result<CreatedToken> {
        check_name(&request.name)?;
        if request.role() == Role::Unspecified {
            return Err(Error::invalid("a token needs a role: read, write or admin"));
        }
        let created_seconds = jiff::Timestamp::now().as_second();
        let info = Some(TokenInfo { name: request.name, role: request.role, created_seconds });
        let token = Kind::Named.generate();
        let record = TokenRecord { info: info.clone(), sha256: token::hash(&token).to_vec().into() };
        self.change_catalog(Command::CreateToken(record), deadline).await?;
        Ok(CreatedToken { info, token })
    }

    async fn list_tokens(&self, deadline: Deadline) -> Result<TokenList> {
        let catalog = self.fresh_catalog(deadline).await?;
        let mut tokens: Vec<TokenInfo> = catalog.state.tokens.iter().filter_map(|token| token.info.clone()).collect();
        tokens.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(TokenList { tokens })
    }

    /// Nodes check tokens against their own copies of the catalog, so this waits for each of those.
    async fn revoke_token(&self, name: String, deadline: Deadline) -> Result<()> {
        check_name(&name)?;
        self.change_catalog(Command::RevokeToken(name), deadline).await?;
        let catalog = self.fresh_catalog(deadline).await.map_err(Error::unknown)?;
        let applied = catalog.state.position.as_ref().and_then(|position| position.applied.as_ref());
        let index = applied.map_or(0, |applied| applied.index);
        let others: Vec<u64> = catalog.nodes().map(|node| node.id).filter(|&node| node != self.id()).collect();
        let deadline = deadline.within(PATIENCE);
        let informed = others.into_iter().map(|node| deadline.retry(move || self.check_informed(node, index)));
        join_all(informed).await.into_iter().collect::<Result<()>>().map_err(Error::unknown)
    }

    /// Fails for now if a node answers, and its copy of the catalog is short of `index`.
    async fn check_informed(&self, node: u64, index: u64) -> Result<()> {
        let Ok(mut peer) = self.peer(node, Lane::Control) else { return Ok(()) };
        let answer = Deadline::after(ANSWER_TIME).limit(peer.describe_replicas(DescribeReplicasRequest {})).await;
        let Ok(answer) = answer else {
            tracing::warn!("node {node} does not answer, and learns of a revoked token only when it is back");
            return Ok(());
        };
        let replicas = answer.into_inner().replicas;
        if replicas.iter().any(|replica| replica.group == CATALOG_GROUP && replica.applied_index < index) {
            return Err(Error::unavailable(format!("the token is revoked, but node {node} has not learned that yet")));
        }
        Ok(())
    }
}
