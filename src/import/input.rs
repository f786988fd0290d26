//! Reading stretches of an import file, wherever it is.

use std::ops::Range;

use bytes::Bytes;
use concord_codec::tidb::{Cause, FileError, Header};
use concord_proto::internal::{InputPiece, ReadInputRequest};
use concord_proto::v1::{ImportInput, StagedFile};
use concord_raft::Lane;

use crate::member::Member;
use crate::s3::{Buckets, Object};
use crate::{Error, Result};

/// Most headers are much shorter.
const FIRST_READ_BYTES: u64 = 64 << 10;

enum Place {
    Staged(StagedFile),
    S3(Object),
}

pub(crate) struct Input<'m> {
    member: &'m Member,
    place: Place,
    pub described: ImportInput,
    pub bytes: u64,
    pub tag: String,
}

impl Member {
    async fn read_staged(&self, file: StagedFile, range: Range<u64>) -> Result<InputPiece> {
        let request = ReadInputRequest { file_id: file.file_id, offset: range.start, bytes: range.end - range.start };
        if file.node_id == self.id() {
            return self.staging.read(request).await;
        }
        let piece = self.peer(file.node_id, Lane::Bulk)?.read_input(request).await;
        Ok(piece.map_err(|status| Error::of_peer(status).repeatable())?.into_inner())
    }
}

impl<'m> Input<'m> {
    pub fn new(member: &'m Member, buckets: &Buckets, described: ImportInput, bytes: u64, tag: String) -> Result<Self> {
        let place = match described.staged {
            Some(file) => Place::Staged(file),
            None => Place::S3(buckets.object(&described.name)?),
        };
        Ok(Self { member, place, described, bytes, tag })
    }

    /// The files that a caller's input stands for, but at most `count_max`.
    pub async fn find(
        member: &'m Member,
        buckets: &Buckets,
        given: &ImportInput,
        count_max: usize,
    ) -> Result<Vec<Self>> {
        if let Some(file) = given.staged {
            let bytes = member.read_staged(file, 0..0).await?.file_bytes;
            return Ok(vec![Self::new(member, buckets, given.clone(), bytes, String::new())?]);
        }
        let objects = buckets.list(&given.name, count_max).await?.into_iter();
        objects
            .map(|object| {
                Self::new(member, buckets, ImportInput { name: object.url, staged: None }, object.bytes, object.tag)
            })
            .collect()
    }

    /// Up to `bytes` from `offset`. Fewer only where the file ends.
    pub async fn read(&self, offset: u64, bytes: u64) -> Result<Bytes> {
        let range = offset..self.bytes.min(offset.saturating_add(bytes));
        let data = match &self.place {
            _ if range.is_empty() => return Ok(Bytes::new()),
            Place::Staged(file) => self.member.read_staged(*file, range.clone()).await?.data,
            Place::S3(object) => object.read(range.clone(), &self.tag).await?,
        };
        if data.len() as u64 != range.end - range.start {
            return Err(Error::conflict(format!("at offset {offset}: the file is not as long as when the job began")));
        }
        Ok(data)
    }

    pub async fn header(&self) -> Result<Header> {
        let mut bytes = FIRST_READ_BYTES;
        loop {
            match Header::read(&mut &self.read(0, bytes).await?[..]) {
                Err(FileError { cause: Cause::CutShort, .. }) if bytes < self.bytes => bytes *= 2,
                read => return read.map_err(Error::invalid),
            }
        }
    }
}
