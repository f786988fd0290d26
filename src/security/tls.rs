//! A node's certificate folder, read again whenever it changes, and the TLS settings made from it.
//! Errors name a file and never quote it, as it may hold a key.

use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use concord_raft::{Dialer, host_of};
use rustls::client::danger::ServerCertVerifier;
use rustls::client::{WantsClientCert, WebPkiServerVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, ServerConfig};
use time::OffsetDateTime;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use super::token::Hash;
use crate::{Error, NodeConfig, Result};

pub(super) const CA_FILE: &str = "ca.pem";
pub(super) const CERTIFICATE_FILE: &str = "node.pem";
pub(super) const KEY_FILE: &str = "node.key";
pub(super) const ROOT_HASH_FILE: &str = "root-token.sha256";

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);
const EXPIRY_WARNING_DAYS: i64 = 30;
const EXPIRY_WARNING_INTERVAL: Duration = Duration::from_secs(24 * 3600);

/// Passed to each builder, since a default would be state that an embedding program shares.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| Error::invalid(format!("cannot read {}: {error}", path.display())))
}

fn certificates(name: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let found = found.ok().filter(|found| !found.is_empty());
    found.ok_or_else(|| Error::invalid(format!("{name} is not a whole certificate in PEM form")))
}

fn authorities(name: &str, pem: &[u8]) -> Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(name, pem)? {
        roots.add(certificate).map_err(|error| Error::invalid(format!("{name} has a damaged certificate: {error}")))?;
    }
    Ok(Arc::new(roots))
}

fn client_builder(roots: Arc<RootCertStore>) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    Ok(builder.map_err(Error::internal)?.with_root_certificates(roots))
}

fn for_grpc(mut config: ClientConfig) -> Arc<ClientConfig> {
    config.alpn_protocols = vec![b"h2".to_vec()];
    Arc::new(config)
}

/// For a client, which trusts the CAs in a file and has no certificate of its own.
pub(crate) fn client_dialer(ca: &Path) -> Result<Dialer> {
    let roots = authorities(&ca.display().to_string(), &read(ca)?)?;
    Ok(Dialer::with_tls(Arc::new(ArcSwap::new(for_grpc(client_builder(roots)?.with_no_client_auth())))))
}

/// The files that must fit each other.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct PemFiles {
    pub authorities: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

pub(super) struct Settings {
    incoming: Arc<ServerConfig>,
    outgoing: Arc<ClientConfig>,
    expires: OffsetDateTime,
}

impl PemFiles {
    fn read(folder: &Path) -> Result<Self> {
        let file = |name: &str| read(&folder.join(name));
        Ok(Self { authorities: file(CA_FILE)?, certificate: file(CERTIFICATE_FILE)?, key: file(KEY_FILE)? })
    }

    /// Fails unless other nodes would accept these files from a node at `host`.
    pub fn settings(&self, host: &str) -> Result<Settings> {
        let roots = authorities(CA_FILE, &self.authorities)?;
        let chain = certificates(CERTIFICATE_FILE, &self.certificate)?;
        let key = PrivateKeyDer::from_pem_slice(&self.key)
            .map_err(|_| Error::invalid(format!("{KEY_FILE} is not a whole private key in PEM form")))?;

        let unfit = |error: rustls::Error| {
            Error::invalid(format!(
                "{CERTIFICATE_FILE} does not hold for {host} under {CA_FILE} ({error}); \
                 issue one with `concord certs DIR --hosts {host}`"
            ))
        };
        let name = ServerName::try_from(host).map_err(|_| Error::invalid(format!("`{host}` is not a host name")))?;
        let servers = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider());
        let servers = servers.build().map_err(Error::internal)?;
        servers.verify_server_cert(&chain[0], &chain[1..], &name, &[], UnixTime::now()).map_err(unfit)?;
        let clients = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider());
        let clients = clients.allow_unauthenticated().build().map_err(Error::internal)?;
        clients.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).map_err(unfit)?;
        let (_, parsed) = x509_parser::parse_x509_certificate(&chain[0]).map_err(Error::invalid)?;
        let expires = parsed.validity().not_after.to_datetime();

        let unpaired =
            |error: rustls::Error| Error::invalid(format!("{KEY_FILE} is not the key of {CERTIFICATE_FILE}: {error}"));
        let mut incoming = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .map_err(Error::internal)?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain.clone(), key.clone_key())
            .map_err(unpaired)?;
        incoming.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        // A resumed session would not check the caller's certificate again.
        incoming.session_storage = Arc::new(NoServerSessionStorage {});
        let outgoing = client_builder(roots)?.with_client_auth_cert(chain.clone(), key).map_err(unpaired)?;
        Ok(Settings { incoming: Arc::new(incoming), outgoing: for_grpc(outgoing), expires })
    }
}

/// Whatever else is in the file is passed over, so that spoiling it revokes the token as deleting it does.
fn read_root_hashes(folder: &Path) -> Result<Vec<Hash>> {
    let text = match std::fs::read(folder.join(ROOT_HASH_FILE)) {
        Ok(text) => text,
        Err(error) if error.kind() == NotFound => Vec::new(),
        Err(error) => return Err(Error::invalid(format!("cannot read {ROOT_HASH_FILE}: {error}"))),
    };
    let parse = |word: &[u8]| Hash::try_from(hex::decode(word).ok()?).ok();
    Ok(text.split(u8::is_ascii_whitespace).filter_map(parse).collect())
}

/// A node's current certificate, CAs and root token.
pub(crate) struct NodeTls {
    folder: PathBuf,
    host: String,
    incoming: ArcSwap<ServerConfig>,
    outgoing: Arc<ArcSwap<ClientConfig>>,
    root_hashes: ArcSwap<Vec<Hash>>,
    in_use: parking_lot::Mutex<(PemFiles, OffsetDateTime)>,
}

impl NodeTls {
    /// For a node that others reach at `address`; `None` if it has no certificate folder, or no socket.
    pub fn open(config: &NodeConfig, address: &str) -> Result<Option<Arc<Self>>> {
        let Some(folder) = config.tls.as_ref().filter(|_| config.listen.is_some()) else { return Ok(None) };
        let host = host_of(address).unwrap_or(address);
        let files = PemFiles::read(folder).map_err(|error| error.within("--tls takes one host's folder"))?;
        let in_folder = |error: Error| error.within(folder.display());
        let Settings { incoming, outgoing, expires } = files.settings(host).map_err(in_folder)?;
        Ok(Some(Arc::new(Self {
            folder: folder.clone(),
            host: host.to_owned(),
            incoming: ArcSwap::new(incoming),
            outgoing: Arc::new(ArcSwap::new(outgoing)),
            root_hashes: ArcSwap::from_pointee(read_root_hashes(folder).map_err(in_folder)?),
            in_use: parking_lot::Mutex::new((files, expires)),
        })))
    }

    pub fn dialer(&self) -> Dialer {
        Dialer::with_tls(self.outgoing.clone())
    }

    pub(super) fn incoming(&self) -> Arc<ServerConfig> {
        self.incoming.load_full()
    }

    pub(super) fn is_root(&self, hash: &Hash) -> bool {
        self.root_hashes.load().contains(hash)
    }

    /// Takes up changes of the folder for as long as it runs.
    pub async fn follow_folder(self: Arc<Self>) {
        let (mut was_failing, mut next_warning) = (false, Instant::now());
        loop {
            let expires = self.in_use.lock().1;
            if (expires - OffsetDateTime::now_utc()).whole_days() < EXPIRY_WARNING_DAYS
                && Instant::now() >= next_warning
            {
                tracing::warn!("the node's certificate ends on {}; renew it with `concord certs`", expires.date());
                next_warning = Instant::now() + EXPIRY_WARNING_INTERVAL;
            }
            sleep(RELOAD_INTERVAL).await;
            let tls = self.clone();
            let reloaded = spawn_blocking(move || tls.reload()).await.unwrap_or_else(|error| Err(error.into()));
            if let (Err(error), false) = (&reloaded, was_failing) {
                tracing::warn!("keeping the certificates in use, as {} is not sound: {error}", self.folder.display());
            }
            was_failing = reloaded.is_err();
        }
    }

    /// The two halves are independent, so a bad certificate cannot hold up the root token's revocation.
    fn reload(&self) -> Result<()> {
        let root = read_root_hashes(&self.folder).map(|hashes| self.root_hashes.store(Arc::new(hashes)));
        let files = PemFiles::read(&self.folder)?;
        if self.in_use.lock().0 != files {
            let Settings { incoming, outgoing, expires } = files.settings(&self.host)?;
            self.incoming.store(incoming);
            self.outgoing.store(outgoing);
            *self.in_use.lock() = (files, expires);
            tracing::info!("took up new certificates, valid until {}", expires.date());
        }
        root
    }
}
