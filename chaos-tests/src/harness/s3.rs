//! As much of S3 as reading an object needs, on loopback, and able to fail. It checks no signature.

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const BUCKET: &str = "chaos";
const LAST_MODIFIED: &str = "Mon, 01 Jan 2024 00:00:00 GMT";
/// No object is ever replaced, so one tag does for all.
const TAG: &str = "\"1\"";

/// The server ends with the run's runtime.
#[derive(Default)]
pub struct S3 {
    pub address: String,
    /// How many requests in a hundred fail.
    pub failing_percent: AtomicU32,
    /// How many have.
    pub failures: AtomicU64,
    /// By the path of their URL.
    objects: Mutex<HashMap<String, Vec<u8>>>,
}

struct Reply {
    status: &'static str,
    headers: String,
    body: Vec<u8>,
}

impl Reply {
    fn error(status: &'static str, code: &str) -> Self {
        Self { status, headers: String::new(), body: format!("<Error><Code>{code}</Code></Error>").into_bytes() }
    }
}

/// The bytes that a `Range` header asks for, if the object has any of them.
fn parse_range(header: &str, length: usize) -> Option<Range<usize>> {
    let range = match header.strip_prefix("bytes=")?.split_once('-')? {
        ("", count) => length.saturating_sub(count.parse().ok()?)..length,
        (first, "") => first.parse().ok()?..length,
        (first, last) => first.parse().ok()?..length.min(last.parse::<usize>().ok()?.saturating_add(1)),
    };
    (range.start < range.end).then_some(range)
}

impl S3 {
    pub async fn start(host: Ipv4Addr) -> Result<Arc<Self>> {
        let listener = TcpListener::bind((host, 0)).await?;
        let s3 = Arc::new(Self { address: listener.local_addr()?.to_string(), ..Self::default() });
        let server = s3.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(server.clone().serve(stream));
            }
        });
        Ok(s3)
    }

    /// Returns the object's URL. The key must be new.
    pub fn put(&self, key: &str, bytes: Vec<u8>) -> String {
        self.objects().insert(format!("/{BUCKET}/{key}"), bytes);
        format!("s3://{BUCKET}/{key}")
    }

    fn objects(&self) -> MutexGuard<'_, HashMap<String, Vec<u8>>> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Answers one request, and closes the connection.
    async fn serve(self: Arc<Self>, mut stream: TcpStream) -> std::io::Result<()> {
        let (mut lines, mut headers) = (BufReader::new(&mut stream).lines(), HashMap::new());
        let Some(request) = lines.next_line().await? else { return Ok(()) };
        while let Some(line) = lines.next_line().await? {
            let Some((name, value)) = line.split_once(':') else { break };
            headers.insert(name.to_lowercase(), value.trim().to_owned());
        }
        stream.write_all(&self.respond(&request, &headers)).await?;
        stream.shutdown().await
    }

    fn respond(&self, request: &str, headers: &HashMap<String, String>) -> Vec<u8> {
        let mut words = request.split(' ');
        let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let fails = rand::random_range(0..100_u32) < self.failing_percent.load(Ordering::Relaxed);
        let is_cut = fails && method == "GET" && rand::random_bool(0.5);
        self.failures.fetch_add(u64::from(fails), Ordering::Relaxed);
        let Reply { status, headers, body } = match method {
            _ if fails && !is_cut => Reply::error("503 Service Unavailable", "SlowDown"),
            "GET" | "HEAD" => self.read(path, headers),
            _ => Reply::error("405 Method Not Allowed", "MethodNotAllowed"),
        };
        let head = format!("HTTP/1.1 {status}\r\n{headers}Content-Length: {}\r\nConnection: close\r\n\r\n", body.len());
        let sent = match method {
            "HEAD" => 0,
            _ if is_cut => rand::random_range(0..body.len().max(1)),
            _ => body.len(),
        };
        [head.as_bytes(), &body[..sent]].concat()
    }

    fn read(&self, path: &str, request: &HashMap<String, String>) -> Reply {
        let objects = self.objects();
        let Some(object) = objects.get(path) else { return Reply::error("404 Not Found", "NoSuchKey") };
        if request.get("if-match").is_some_and(|tag| tag != TAG) {
            return Reply::error("412 Precondition Failed", "PreconditionFailed");
        }
        let (headers, length) = (format!("ETag: {TAG}\r\nLast-Modified: {LAST_MODIFIED}\r\n"), object.len());
        match request.get("range").map(|header| parse_range(header, length)) {
            None => Reply { status: "200 OK", headers, body: object.clone() },
            Some(None) => Reply::error("416 Range Not Satisfiable", "InvalidRange"),
            Some(Some(range)) => Reply {
                status: "206 Partial Content",
                headers: format!("{headers}Content-Range: bytes {}-{}/{length}\r\n", range.start, range.end - 1),
                body: object[range].to_vec(),
            },
        }
    }
}
