//! What a client needs for a cluster that has TLS.

use std::fmt;
use std::path::PathBuf;

use concord_raft::{Dialer, host_of};
use tonic::metadata::AsciiMetadataValue;

use crate::security::{client_dialer, is_loopback};
use crate::{Error, Result};

/// For [`Client::connect_with`](crate::Client::connect_with). The default has no TLS and no token.
#[derive(Clone, Default)]
pub struct ClientOptions {
    ca: Option<PathBuf>,
    token: Option<String>,
}

impl ClientOptions {
    /// Uses TLS, and trusts only the CAs in this PEM file, such as the `ca.pem` of `concord certs`.
    pub fn ca(self, path: impl Into<PathBuf>) -> Self {
        Self { ca: Some(path.into()), ..self }
    }

    /// Shows this token in every call. White space around it, such as a file's last line break, is dropped.
    pub fn token(self, text: impl Into<String>) -> Self {
        Self { token: Some(text.into()), ..self }
    }

    pub(super) fn dialer(&self) -> Result<Dialer> {
        self.ca.as_deref().map_or_else(|| Ok(Dialer::default()), client_dialer)
    }

    /// The `authorization` header, if it is safe to send to all of these.
    pub(super) fn authorization(&self, addresses: &[&str]) -> Result<Option<AsciiMetadataValue>> {
        let Some(token) = &self.token else { return Ok(None) };
        let remote = addresses.iter().find(|address| !host_of(address).is_some_and(is_loopback));
        if let Some(address) = remote.filter(|_| self.ca.is_none()) {
            return Err(Error::invalid(format!(
                "the token would go to {address} in clear text; give the cluster's ca.pem with --ca or CONCORD_CA"
            )));
        }
        let header = format!("Bearer {}", token.trim()).parse::<AsciiMetadataValue>();
        let mut header = header.map_err(|_| Error::invalid("a token is one line, as `concord token create` prints"))?;
        header.set_sensitive(true);
        Ok(Some(header))
    }
}

impl fmt::Debug for ClientOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClientOptions").field("ca", &self.ca).field("has_token", &self.token.is_some()).finish()
    }
}
