//! The calls of the `Backups` service, of which [`crate::backup`] makes backups and restores.

use concord_proto::MESSAGE_BYTES_MAX;
use concord_proto::v1::backups_client::BackupsClient;
use concord_proto::v1::backups_server::Backups;
use concord_proto::v1::{
    BeginRestoreRequest, ChunkData, ChunkList, ChunkRequest, Done, Lease, PinRangeRequest, PinnedRange,
    RestoreIndexesRequest, RestoreRowsRequest, RestoredTables, SendIndexFileRequest, SplitRestoredRequest,
};

use super::target::Door;
use super::target::Repeat::Harmless;
use super::{Client, call};
use crate::Result;

macro_rules! harmless_calls {
    ($($method:ident($input:ty) -> $output:ty;)*) => {
        impl Client {
            $(pub(crate) async fn $method(&self, request: $input) -> Result<$output> {
                call!(self, BackupsClient / Backups::$method, request, Harmless).await
            })*
        }
    };
}

harmless_calls! {
    pin_range(PinRangeRequest) -> PinnedRange;
    list_chunks(ChunkRequest) -> ChunkList;
    read_chunk(ChunkRequest) -> ChunkData;
    release_lease(Lease) -> Done;
    begin_restore(BeginRestoreRequest) -> RestoredTables;
    split_restored(SplitRestoredRequest) -> Done;
    restore_rows(RestoreRowsRequest) -> Done;
    send_index_file(SendIndexFileRequest) -> Lease;
    restore_indexes(RestoreIndexesRequest) -> Done;
    finish_restore(RestoredTables) -> Done;
    abort_restore(RestoredTables) -> Done;
}
