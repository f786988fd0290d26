//! Protobuf messages on a socket, each after its length in four bytes. Both ends say something at
//! least every second, so a silent connection is to a node that is paused or cut off.

use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use concord_proto::MESSAGE_BYTES_MAX;
use futures::{SinkExt, Stream, StreamExt};
use prost::Message;
use tokio::io::{ReadHalf, WriteHalf};
use tokio::time::timeout;
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};
use tonic::Status;

use crate::Socket;
use crate::dialer::{KEEP_ALIVE_INTERVAL, KEEP_ALIVE_TIMEOUT};

/// What is read of a caller before it is known to be a node.
const FIRST_FRAME_BYTES_MAX: usize = 4 << 10;
const SILENCE_MAX: Duration = KEEP_ALIVE_INTERVAL.saturating_add(KEEP_ALIVE_TIMEOUT);

pub(super) struct Reader(FramedRead<ReadHalf<Box<dyn Socket>>, LengthDelimitedCodec>);
pub(super) struct Writer(FramedWrite<WriteHalf<Box<dyn Socket>>, LengthDelimitedCodec>);

pub(super) fn split(socket: Box<dyn Socket>) -> (Reader, Writer) {
    let codec = |bytes_max| LengthDelimitedCodec::builder().max_frame_length(bytes_max).new_codec();
    let (reading, writing) = tokio::io::split(socket);
    (
        Reader(FramedRead::new(reading, codec(FIRST_FRAME_BYTES_MAX))),
        Writer(FramedWrite::new(writing, codec(MESSAGE_BYTES_MAX))),
    )
}

pub(super) fn broken(cause: impl ToString) -> Status {
    Status::unavailable(cause.to_string())
}

fn silent<E>(_: E) -> Status {
    broken("the node has fallen silent")
}

impl Reader {
    pub async fn next<M: Message + Default>(&mut self) -> Result<M, Status> {
        let frame = timeout(SILENCE_MAX, self.0.next()).await.map_err(silent)?;
        let frame = frame.ok_or_else(|| broken("the node closed the link"))?.map_err(broken)?;
        self.0.decoder_mut().set_max_frame_length(MESSAGE_BYTES_MAX);
        M::decode(frame.freeze()).map_err(broken)
    }
}

impl Writer {
    pub async fn send(&mut self, message: impl Message) -> Result<(), Status> {
        let frame = Bytes::from(message.encode_to_vec());
        timeout(SILENCE_MAX, self.0.send(frame)).await.map_err(silent)?.map_err(broken)
    }

    /// Sends an empty message whenever no other has come for a while.
    pub async fn send_all<M: Message + Default>(&mut self, messages: impl Stream<Item = M>) -> Result<(), Status> {
        let mut messages = pin!(messages);
        while let Some(message) = timeout(KEEP_ALIVE_INTERVAL, messages.next()).await.unwrap_or(Some(M::default())) {
            self.send(message).await?;
        }
        Ok(())
    }
}
