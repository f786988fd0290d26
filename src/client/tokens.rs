//! The calls about tokens. They need the admin role.

use concord_proto::MESSAGE_BYTES_MAX;
use concord_proto::v1::tokens_client::TokensClient;
use concord_proto::v1::tokens_server::Tokens;
use concord_proto::v1::{CreateTokenRequest, ListTokensRequest, RevokeTokenRequest, Role, TokenInfo};

use super::target::Door;
use super::target::Repeat::{Harmless, OnlyIfNotApplied};
use super::{Client, call};
use crate::Result;

impl Client {
    /// Makes a token, and returns its text. The cluster keeps only a hash, so it cannot be shown again.
    pub async fn create_token(&self, name: &str, role: Role) -> Result<String> {
        let request = CreateTokenRequest { name: name.to_owned(), role: role.into() };
        Ok(call!(self, TokensClient / Tokens::create_token, request, OnlyIfNotApplied).await?.token)
    }

    /// The tokens, by name. The root token is not among them.
    pub async fn tokens(&self) -> Result<Vec<TokenInfo>> {
        Ok(call!(self, TokensClient / Tokens::list_tokens, ListTokensRequest {}, Harmless).await?.tokens)
    }

    /// Ends a token. When this returns, every node that can be reached refuses it.
    pub async fn revoke_token(&self, name: &str) -> Result<()> {
        let request = RevokeTokenRequest { name: name.to_owned() };
        call!(self, TokensClient / Tokens::revoke_token, request, OnlyIfNotApplied).await.map(drop)
    }
}
