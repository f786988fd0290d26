//! Keeping out web pages of other origins, which a browser on the node's network would call for.

use std::net::IpAddr;

use concord_raft::host_of;
use http::Method;
use http::header::{HOST, ORIGIN};
use http::request::Parts;

use crate::{Error, NodeConfig, Result};

/// A value that is not text is read as empty, which matches nothing.
fn header<'r>(request: &'r Parts, name: &str) -> Option<&'r str> {
    request.headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// `HOST[:PORT]`, as the caller knows the node.
fn authority(request: &Parts) -> Option<&str> {
    request.uri.authority().map(|authority| authority.as_str()).or_else(|| header(request, HOST.as_str()))
}

/// Refuses what a browser sends for another site, but for following a link to the console.
pub(super) fn check_origin(request: &Parts, has_tls: bool) -> Result<()> {
    let is_own = |origin: &str| {
        // A node without TLS may be behind a proxy that has it.
        let site = origin.strip_prefix("https://").or(origin.strip_prefix("http://").filter(|_| !has_tls));
        site.zip(authority(request)).is_some_and(|(site, own)| site.eq_ignore_ascii_case(own))
    };
    let is_link_to_console = || {
        request.method == Method::GET
            && request.uri.path() == "/"
            && header(request, "sec-fetch-mode") == Some("navigate")
            && header(request, "sec-fetch-dest") == Some("document")
    };
    let is_own_site = matches!(header(request, "sec-fetch-site"), None | Some("same-origin" | "none"));
    if header(request, ORIGIN.as_str()).is_none_or(is_own) && (is_own_site || is_link_to_console()) {
        return Ok(());
    }
    Err(Error::forbidden("a web page of another origin may not call this node; call it from that page's server"))
}

/// A page can point its own DNS name at a node, and then counts as the same origin. TLS stops that,
/// as the certificate is for another name. Without it, the node must know the name.
pub(super) fn check_host(request: &Parts, config: &NodeConfig) -> Result<()> {
    // Every browser names a host.
    let Some(authority) = authority(request) else { return Ok(()) };
    let host = host_of(authority).unwrap_or_else(|| authority.trim_matches(['[', ']']));
    let own = config.listen.iter().chain(&config.advertise).filter_map(|address| host_of(address));
    if host.parse::<IpAddr>().is_ok() || own.chain(["localhost"]).any(|own| own.eq_ignore_ascii_case(host)) {
        return Ok(());
    }
    Err(Error::forbidden(
        "a node without TLS answers HTTP only under an IP address, `localhost`, or its --listen or --advertise name",
    ))
}
