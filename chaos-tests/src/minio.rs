//! A real MinIO on loopback, with one bucket in a temporary folder.

use std::fs::{self, File};
use std::io::Read;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path as ObjectPath;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, WriteMultipart};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::eventually;
use crate::s3::{ACCESS_KEY, REGION, s3_environment};

const BUCKET: &str = "imports";
const PORT: u16 = 9000;
const PART_BYTES: usize = 16 << 20;
const PARTS_IN_FLIGHT: usize = 2;

/// Dropping it kills the process.
pub struct Minio {
    pub secret_key: String,
    address: String,
    store: AmazonS3,
    child: Child,
    folder: TempDir,
}

impl Minio {
    /// Starts the binary that `CONCORD_MINIO` names, if that is set.
    pub async fn from_environment() -> Result<Option<Self>> {
        match std::env::var_os("CONCORD_MINIO").filter(|binary| !binary.is_empty()) {
            Some(binary) => Self::start(Path::new(&binary)).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn start(binary: &Path) -> Result<Self> {
        // As a cluster does, it takes a loopback address of its own.
        let host = Ipv4Addr::new(127, rand::random_range(1..=254), rand::random(), rand::random_range(1..=254));
        let (address, secret_key) = (format!("{host}:{PORT}"), format!("{:032x}", rand::random::<u128>()));
        let endpoint = format!("http://{address}");
        let store = AmazonS3Builder::new()
            .with_endpoint(&endpoint)
            .with_allow_http(true)
            // Naming a proxy, and excluding the server from it, turns off any that the environment names.
            .with_proxy_url(&endpoint)
            .with_proxy_excludes(host.to_string())
            .with_region(REGION)
            .with_bucket_name(BUCKET)
            .with_access_key_id(ACCESS_KEY)
            .with_secret_access_key(&secret_key)
            .with_unsigned_payload(true)
            .build()?;

        let folder = TempDir::new()?;
        let (data, log) = (folder.path().join("data"), File::create(folder.path().join("log"))?);
        fs::create_dir_all(data.join(BUCKET))?;
        let settings = [
            ("MINIO_ROOT_USER", ACCESS_KEY),
            ("MINIO_ROOT_PASSWORD", secret_key.as_str()),
            ("MINIO_BROWSER", "off"),
            ("MINIO_UPDATE", "off"),
            ("MINIO_CALLHOME_ENABLE", "off"),
            // Accepts a folder on the root drive, and sets less memory aside.
            ("MINIO_CI_CD", "on"),
        ];
        let mut command = Command::new(binary);
        command.args(["server", "--quiet", "--address", &address, "--certs-dir"]);
        command.arg(folder.path().join("certs")).arg(data).env_clear().envs(settings).env("HOME", folder.path());
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = command.spawn().with_context(|| format!("starting {}", binary.display()))?;

        let mut minio = Self { secret_key, address, store, child, folder };
        let started = async || match minio.child.try_wait() {
            Ok(None) => check_health(&minio.address).await.ok().map(|()| true),
            _ => Some(false),
        };
        let is_up = eventually("MinIO is healthy", started).await.unwrap_or(false);
        ensure!(is_up, "MinIO did not start: {}", fs::read_to_string(minio.folder.path().join("log"))?);
        Ok(minio)
    }

    /// What a node needs to reach it.
    pub fn environment(&self) -> Vec<(String, String)> {
        s3_environment(&self.address, &self.secret_key)
    }

    pub fn url(&self, key: &str) -> String {
        format!("s3://{BUCKET}/{key}")
    }

    /// Returns the object's URL.
    pub async fn put(&self, key: &str, bytes: Vec<u8>) -> Result<String> {
        self.store.put(&ObjectPath::from(key), bytes.into()).await?;
        Ok(self.url(key))
    }

    /// Sends a file, in parts if it is large. Returns the object's URL.
    pub async fn upload(&self, key: &str, path: &Path) -> Result<String> {
        if fs::metadata(path)?.len() <= PART_BYTES as u64 {
            return self.put(key, fs::read(path)?).await;
        }
        let upload = self.store.put_multipart(&ObjectPath::from(key)).await?;
        let mut parts = WriteMultipart::new_with_chunk_size(upload, PART_BYTES);
        let (mut file, mut buffer) = (File::open(path)?, vec![0; PART_BYTES]);
        while let count @ 1.. = file.read(&mut buffer)? {
            parts.wait_for_capacity(PARTS_IN_FLIGHT).await?;
            parts.write(&buffer[..count]);
        }
        parts.finish().await?;
        Ok(self.url(key))
    }

    /// The keys of all objects, in order.
    pub async fn keys(&self) -> Result<Vec<String>> {
        let objects: Vec<ObjectMeta> = self.store.list(None).try_collect().await?;
        let mut keys: Vec<String> = objects.iter().map(|object| object.location.to_string()).collect();
        keys.sort();
        Ok(keys)
    }
}

/// Unlike `live` and `ready`, this URL fails until the drive can be written.
async fn check_health(address: &str) -> Result<()> {
    let (mut stream, mut status) = (TcpStream::connect(address).await?, [0; 12]);
    stream.write_all(format!("GET /minio/health/cluster HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).await?;
    stream.read_exact(&mut status).await?;
    ensure!(status.ends_with(b" 200"), "MinIO is not healthy");
    Ok(())
}

impl Drop for Minio {
    fn drop(&mut self) {
        drop(self.child.kill());
        drop(self.child.wait());
    }
}
