//! Making a cluster's CA, its root token and its nodes' certificates. Everything is made and
//! checked in memory first, so bad input changes no file.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use rustls::pki_types::ServerName;
use time::{Duration, OffsetDateTime};

use super::tls::{CA_FILE, CERTIFICATE_FILE, KEY_FILE, PemFiles, ROOT_HASH_FILE};
use super::token::{self, Kind};
use crate::{Error, Result};

const CA_KEY_FILE: &str = "ca.key";
const ROOT_TOKEN_FILE: &str = "root.token";

const CA_DAYS: u32 = 3650;
const NODE_DAYS_DEFAULT: u32 = 365;
/// A certificate starts this long ago, for machines whose clocks are behind.
const CLOCK_SKEW: Duration = Duration::hours(1);
/// Every node is also these, for a command on its own machine or through a tunnel.
const LOCAL_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

const SECRET_MODE: u32 = 0o600;
const PUBLIC_MODE: u32 = 0o644;
const FOLDER_MODE: u32 = 0o700;

/// Choices for [`issue_certificates`].
#[derive(Clone, Debug)]
pub struct CertificateOptions {
    days: u32,
    new_root_token: bool,
}

impl Default for CertificateOptions {
    fn default() -> Self {
        Self { days: NODE_DAYS_DEFAULT, new_root_token: false }
    }
}

impl CertificateOptions {
    /// How long the nodes' certificates last: 365 days unless set, and at most 3650.
    pub fn days(self, days: u32) -> Self {
        Self { days, ..self }
    }

    /// Whether to replace the root token.
    pub fn new_root_token(self, new_root_token: bool) -> Self {
        Self { new_root_token, ..self }
    }
}

/// Where [`issue_certificates`] has put things.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct IssuedCertificates {
    /// The CA's certificate, which clients need.
    pub ca: PathBuf,
    /// The file with the root token, unless it was removed after an earlier run.
    pub root_token: Option<PathBuf>,
    /// A folder for each host, in the order given, for [`NodeConfig::tls`](crate::NodeConfig::tls()).
    pub nodes: Vec<PathBuf>,
}

/// Issues a certificate for each host name or IP address, into `folder/<host>`. The first call also
/// makes a CA and a root token in `folder`, and later ones keep those, so they renew or add nodes.
pub fn issue_certificates(
    folder: impl AsRef<Path>,
    hosts: &[impl AsRef<str>],
    options: CertificateOptions,
) -> Result<IssuedCertificates> {
    let folder = folder.as_ref();
    let hosts: Vec<&str> = hosts.iter().map(|host| host.as_ref().trim().trim_matches(['[', ']'])).collect();
    check(&hosts, &options)?;
    let found = Authority::read(folder)?;
    let is_new = found.is_none();
    let authority = found.map_or_else(Authority::generate, Ok)?;
    let makes_root = is_new || options.new_root_token;
    let root = if makes_root { Some(Kind::Root.generate()) } else { read_root_token(folder)? };
    let issued = hosts.iter().map(|host| authority.issue(host, options.days)).collect::<Result<Vec<_>>>()?;

    if let Some(root) = root.as_ref().filter(|_| makes_root) {
        replace(folder, ROOT_TOKEN_FILE, format!("{root}\n").as_bytes(), SECRET_MODE)?;
    }
    if is_new {
        replace(folder, CA_KEY_FILE, authority.key.as_bytes(), SECRET_MODE)?;
        replace(folder, CA_FILE, authority.certificates.as_bytes(), PUBLIC_MODE)?;
    }
    let nodes: Vec<PathBuf> = hosts.iter().map(|host| folder.join(host)).collect();
    for (node, files) in nodes.iter().zip(&issued) {
        replace(node, CA_FILE, &files.authorities, PUBLIC_MODE)?;
        replace(node, KEY_FILE, &files.key, SECRET_MODE)?;
        replace(node, CERTIFICATE_FILE, &files.certificate, PUBLIC_MODE)?;
        if let Some(root) = &root {
            replace(node, ROOT_HASH_FILE, format!("{}\n", hex::encode(token::hash(root))).as_bytes(), SECRET_MODE)?;
        }
    }
    Ok(IssuedCertificates { ca: folder.join(CA_FILE), root_token: root.map(|_| folder.join(ROOT_TOKEN_FILE)), nodes })
}

fn check(hosts: &[&str], options: &CertificateOptions) -> Result<()> {
    let is_host = |host: &str| {
        (host.parse::<IpAddr>().is_ok() || ServerName::try_from(host).is_ok())
            && ![CA_FILE, CA_KEY_FILE, ROOT_TOKEN_FILE].contains(&host)
    };
    let problem = if hosts.is_empty() {
        "name at least one host".to_owned()
    } else if let Some(host) = hosts.iter().find(|host| !is_host(host)) {
        format!("`{host}` is not a host; give a DNS name or an IP address, with no port")
    } else if !(1..=CA_DAYS).contains(&options.days) {
        format!("a certificate can last from 1 to {CA_DAYS} days, not {}", options.days)
    } else {
        return Ok(());
    };
    Err(Error::invalid(problem))
}

/// A CA, in PEM form. If there are several certificates, the first goes with the key.
struct Authority {
    certificates: String,
    key: String,
}

impl Authority {
    fn read(folder: &Path) -> Result<Option<Self>> {
        match (read_if_there(&folder.join(CA_FILE))?, read_if_there(&folder.join(CA_KEY_FILE))?) {
            (Some(certificates), Some(key)) => Ok(Some(Self { certificates, key })),
            (None, None) => Ok(None),
            _ => Err(Error::conflict(format!(
                "{} has only one of {CA_FILE} and {CA_KEY_FILE}; put the other back, or use an empty folder for a new CA",
                folder.display()
            ))),
        }
    }

    fn generate() -> Result<Self> {
        // A name of its own keeps it apart from its predecessor while nodes trust both.
        let mut params = describe(&format!("Concord CA {:016x}", rand::random::<u64>()), Vec::new(), CA_DAYS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = new_key()?;
        Ok(Self { certificates: params.self_signed(&key).map_err(Error::internal)?.pem(), key: key.serialize_pem() })
    }

    fn issue(&self, host: &str, days: u32) -> Result<PemFiles> {
        // The parser's own message might quote the key.
        let damaged = || Error::invalid(format!("{CA_KEY_FILE} and the first certificate in {CA_FILE} are not a CA"));
        let ca_key = KeyPair::from_pem(&self.key).map_err(|_| damaged())?;
        let issuer = Issuer::from_ca_cert_pem(&self.certificates, ca_key).map_err(|_| damaged())?;

        let names = [host].into_iter().chain(LOCAL_NAMES.into_iter().filter(|name| *name != host));
        let mut params = describe("Concord node", names.map(str::to_owned).collect(), days)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let files = PemFiles {
            authorities: self.certificates.clone().into_bytes(),
            certificate: params.signed_by(&key, &issuer).map_err(Error::internal)?.pem().into_bytes(),
            key: key.serialize_pem().into_bytes(),
        };
        files.settings(host).map_err(|_| damaged())?;
        Ok(files)
    }
}

fn describe(common_name: &str, hosts: Vec<String>, days: u32) -> Result<CertificateParams> {
    let (mut params, now) = (CertificateParams::new(hosts).map_err(Error::invalid)?, OffsetDateTime::now_utc());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = (now - CLOCK_SKEW, now + Duration::days(days.into()));
    Ok(params)
}

/// P-256, which every browser and gRPC library takes.
fn new_key() -> Result<KeyPair> {
    KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(Error::internal)
}

fn read_root_token(folder: &Path) -> Result<Option<String>> {
    let path = folder.join(ROOT_TOKEN_FILE);
    match read_if_there(&path)?.map(|text| text.trim().to_owned()) {
        Some(text) if Kind::of(&text) != Some(Kind::Root) => {
            Err(Error::invalid(format!("{} holds no root token; make one with --new-root-token", path.display())))
        }
        token => Ok(token),
    }
}

fn read_if_there(path: &Path) -> Result<Option<String>> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::invalid(format!("cannot read {}: {error}", path.display()))),
    }
}

/// A running node sees the old file or the new one, which has had its mode from the start.
fn replace(folder: &Path, name: &str, content: &[u8], mode: u32) -> Result<()> {
    let path = folder.join(name);
    let write = || -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(folder)?;
        let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder)?;
        file.write_all(content)?;
        file.as_file().sync_all()?;
        file.persist(&path)?;
        File::open(folder)?.sync_all()
    };
    write().map_err(|error| Error::invalid(format!("cannot write {}: {error}", path.display())))
}
