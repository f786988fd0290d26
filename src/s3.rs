//! Import files and backups in S3. Endpoint and credentials come from the environment of the process
//! that reads them: the node for an import, and the client for a backup.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;

use crate::{Error, ErrorKind, Result};

const SCHEME: &str = "s3://";
/// A task tries again by itself, and a caller is waiting for a header.
const RETRIES_MAX: usize = 3;
const RETRY_TIME: Duration = Duration::from_secs(5);

/// A client for each bucket that was used, as making one takes a while.
#[derive(Default)]
pub(crate) struct Buckets(Mutex<HashMap<String, Arc<AmazonS3>>>);

pub(crate) struct Object {
    bucket: Arc<AmazonS3>,
    path: Path,
}

/// One version of an object.
pub(crate) struct Listed {
    pub url: String,
    pub bytes: u64,
    pub tag: String,
}

/// What is not known to be lasting is `Unavailable`, and is tried again.
fn failed(error: object_store::Error) -> Error {
    use object_store::Error::{NotFound, PermissionDenied, Precondition, Unauthenticated};
    match error {
        NotFound { .. } => Error::new(ErrorKind::NotFound, "there is no such object"),
        Precondition { .. } => Error::conflict("the object was replaced during the import"),
        PermissionDenied { .. } | Unauthenticated { .. } => Error::conflict(
            "S3 refused the node's credentials; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY there",
        ),
        error => Error::unavailable(without_body(&error.to_string())),
    }
}

/// A reply's body can repeat the credentials, so only its code is kept.
pub(crate) fn without_body(message: &str) -> String {
    let (start, body) = message.split_once('<').unwrap_or((message, ""));
    let code = body.split_once("Code>").and_then(|(_, rest)| rest.split('<').next()).unwrap_or_default();
    format!("{start:.600}{code:.60}")
}

pub(crate) fn is_url(input: &str) -> bool {
    input.starts_with(SCHEME)
}

/// Whether a URL has settings in it, as TiDB's may. It must then not be repeated in a message.
pub(crate) fn has_settings(url: &str) -> bool {
    url.strip_prefix(SCHEME).is_some_and(|rest| rest.contains('?') || split(url).is_err())
}

/// A URL's bucket and key.
fn split(url: &str) -> Result<(&str, &str)> {
    let is_name =
        |bucket: &str| !bucket.is_empty() && bucket.bytes().all(|c| c.is_ascii_alphanumeric() || b"-._".contains(&c));
    let parts = url.strip_prefix(SCHEME).map(|rest| rest.split_once('/').unwrap_or((rest, "")));
    parts
        .filter(|(bucket, _)| is_name(bucket))
        .ok_or_else(|| Error::invalid("an input is a staged file or an s3:// URL"))
}

fn open_bucket(name: &str) -> object_store::Result<AmazonS3> {
    let retry = RetryConfig { max_retries: RETRIES_MAX, retry_timeout: RETRY_TIME, ..RetryConfig::default() };
    AmazonS3Builder::from_env().with_bucket_name(name).with_retry(retry).build()
}

/// The objects below a URL.
pub(crate) fn open_folder(url: &str) -> Result<PrefixStore<AmazonS3>> {
    if has_settings(url) {
        return Err(Error::invalid("write s3://BUCKET/FOLDER, and put settings into AWS_* environment variables"));
    }
    let (name, key) = split(url)?;
    let bucket = open_bucket(name).map_err(|error| Error::conflict(format!("the S3 settings do not work: {error}")))?;
    Ok(PrefixStore::new(bucket, Path::parse(key).map_err(Error::invalid)?))
}

impl Buckets {
    pub fn object(&self, url: &str) -> Result<Object> {
        let (name, key) = split(url)?;
        let path = Path::parse(key).map_err(Error::invalid)?;
        if let Some(bucket) = self.0.lock().get(name) {
            return Ok(Object { bucket: bucket.clone(), path });
        }
        let unfit = |error| Error::conflict(format!("the node's S3 settings do not work: {error}"));
        let bucket = Arc::new(open_bucket(name).map_err(unfit)?);
        self.0.lock().insert(name.to_owned(), bucket.clone());
        Ok(Object { bucket, path })
    }

    /// The object at a URL, or those in the folder if it ends in `/`, but at most `count_max`.
    pub async fn list(&self, url: &str, count_max: usize) -> Result<Vec<Listed>> {
        let (Object { bucket, path }, (name, key)) = (self.object(url)?, split(url)?);
        let mut found = Vec::new();
        if key.is_empty() || key.ends_with('/') {
            let mut objects = bucket.list(Some(&path));
            while let Some(object) = objects.try_next().await.map_err(failed)?.filter(|_| found.len() < count_max) {
                // Consoles mark a folder with an empty object.
                found.extend(Some(object).filter(|object| object.size > 0));
            }
        } else {
            found.push(bucket.head(&path).await.map_err(failed)?);
        }
        if found.is_empty() {
            return Err(Error::new(ErrorKind::NotFound, "the folder has no objects"));
        }
        let listed = found.into_iter().map(|object| Listed {
            url: format!("{SCHEME}{name}/{}", object.location),
            bytes: object.size,
            tag: object.e_tag.unwrap_or_default(),
        });
        Ok(listed.collect())
    }
}

impl Object {
    pub async fn read(&self, range: Range<u64>, tag: &str) -> Result<Bytes> {
        let if_match = (!tag.is_empty()).then(|| tag.to_owned());
        let options = GetOptions { range: Some(range.into()), if_match, ..GetOptions::default() };
        self.bucket.get_opts(&self.path, options).await.map_err(failed)?.bytes().await.map_err(failed)
    }

    /// Removes the object, unless another has taken its name since it had `tag`.
    pub async fn delete(&self, tag: &str) -> Result<()> {
        match self.bucket.head(&self.path).await.map_err(failed) {
            Ok(found) if found.e_tag.as_deref().unwrap_or_default() == tag => {
                self.bucket.delete(&self.path).await.map_err(failed)
            }
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_message_repeats_a_secret() {
        let reply = "400 Bad Request: <?xml?><Error><Code>ExpiredToken</Code><Token-0>hush</Token-0></Error>";
        assert_eq!(without_body(reply), "400 Bad Request: ExpiredToken");
        assert!(has_settings("s3://bucket/key?secret-access-key=hush") && has_settings("s3://key:hush@bucket/key"));
        assert!(!has_settings("s3://bucket/a@b.bin") && !has_settings("what?.bin"));
    }
}
