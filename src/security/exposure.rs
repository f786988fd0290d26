//! Keeping a node that has no TLS off the network.

use std::net::{IpAddr, SocketAddr};

use concord_raft::host_of;

use crate::{Error, NodeConfig, Result};

/// Whether a host is certain to be this machine, with no look-up.
pub(crate) fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

/// What `wanted` resolves to, if the node may listen there. A refused address is thus never bound.
pub(crate) async fn listen_addresses(config: &NodeConfig, wanted: &str) -> Result<Vec<SocketAddr>> {
    let found = tokio::net::lookup_host(wanted).await;
    let addresses: Vec<SocketAddr> =
        found.map_err(|error| Error::invalid(format!("cannot listen on {wanted}: {error}")))?.collect();
    check(config, wanted, &addresses)?;
    Ok(addresses)
}

fn check(config: &NodeConfig, wanted: &str, addresses: &[SocketAddr]) -> Result<()> {
    let listens_outside = addresses.iter().any(|address| !address.ip().to_canonical().is_loopback());
    // Advertising another host says that something forwards the network to this node.
    let is_elsewhere = |host: &str| !is_loopback(host) && Some(host) != host_of(wanted);
    let forwarded = config.advertise.as_deref().filter(|address| host_of(address).is_some_and(is_elsewhere));
    match listens_outside.then_some(wanted).or(forwarded) {
        Some(exposed) if config.tls.is_none() && !config.insecure => Err(Error::invalid(format!(
            "{exposed} is not a loopback address, so anyone who reaches it could read and change everything; \
             make certificates with `concord certs` and give --tls, or on a trusted network give --insecure"
        ))),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_tls() {
        let allows = |config: &NodeConfig, wanted: &str| check(config, wanted, &[wanted.parse().unwrap()]).is_ok();
        let plain = NodeConfig::new("unused");
        let (mut secure, mut insecure, mut forwarded) = (plain.clone(), plain.clone(), plain.clone());
        (secure.tls, insecure.insecure) = (Some("unused".into()), true);
        forwarded.advertise = Some("node.invalid:7700".to_owned());
        for wanted in ["127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(allows(&plain, wanted) && !allows(&forwarded, wanted), "{wanted}");
        }
        for wanted in ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "[::ffff:192.0.2.1]:1", "[2001:db8::1]:1"] {
            assert!(!allows(&plain, wanted) && allows(&secure, wanted) && allows(&insecure, wanted), "{wanted}");
        }
    }
}
