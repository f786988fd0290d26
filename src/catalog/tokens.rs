//! Catalog commands about tokens. The records are kept in the order of their hashes.

use concord_proto::internal::{CatalogState, Refusal, TokenRecord};
use concord_proto::v1::{Role, TokenInfo};

use super::Catalog;

const TOKENS_MAX: usize = 1000;

fn find(state: &CatalogState, name: &str) -> Option<usize> {
    state.tokens.iter().position(|token| token.info.as_ref().is_some_and(|info| info.name == name))
}

pub(super) fn create(state: &mut CatalogState, token: TokenRecord) -> Result<(), Refusal> {
    let name = token.info.as_ref().map_or("", |info| &info.name[..]);
    if find(state, name).is_some() {
        return Err(Refusal::already_exists(format!("there is a token `{name}`; revoke it, or choose another name")));
    }
    if state.tokens.len() >= TOKENS_MAX {
        return Err(Refusal::conflict(format!("a cluster can have at most {TOKENS_MAX} tokens; revoke some")));
    }
    let place = state.tokens.partition_point(|other| other.sha256 < token.sha256);
    state.tokens.insert(place, token);
    Ok(())
}

pub(super) fn revoke(state: &mut CatalogState, name: &str) -> Result<(), Refusal> {
    let missing = || Refusal::not_found(format!("there is no token `{name}`; `concord token list` shows them"));
    let place = find(state, name).ok_or_else(missing)?;
    state.tokens.remove(place);
    Ok(())
}

impl Catalog {
    /// The role of the token that has this hash.
    pub fn role_of(&self, sha256: &[u8]) -> Option<Role> {
        let place = self.state.tokens.binary_search_by(|token| token.sha256[..].cmp(sha256)).ok()?;
        self.state.tokens[place].info.as_ref().map(TokenInfo::role)
    }
}
