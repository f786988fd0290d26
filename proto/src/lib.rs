//! Concord's protocol: the public API in [`v1`], and in [`internal`] what nodes send to each
//! other and keep on disk. The other modules add constructors and accessors to generated types.

mod expressions;
mod newer;
mod outcome;
mod requests;
mod rows;
mod schema;
mod short;
mod tokens;

pub use newer::Newer;

/// The public API.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("concord.v1");
}

/// Messages between nodes, and stored records.
#[allow(clippy::large_enum_variant)]
pub mod internal {
    tonic::include_proto!("concord.internal");
}

/// The files of [`v1`] with their comments, as an encoded `FileDescriptorSet`.
pub const PUBLIC_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/public.pb"));
/// The same for [`v1`] and [`internal`] together.
pub const ALL_DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/all.pb"));

/// The largest gRPC message that a node or client takes. It leaves room above the limits on
/// batches and replies, so that those give their own, clearer errors.
pub const MESSAGE_BYTES_MAX: usize = 96 << 20;

/// The feature level that writes only legacy metadata and `LegacyBody` indexes.
pub const FEATURE_LEVEL_LEGACY: u32 = 1;
/// The feature level that brought multi-column indexes and their layout metadata.
pub const FEATURE_LEVEL_MULTI_COLUMN: u32 = 2;
/// The highest feature level that this build supports.
pub const FEATURE_LEVEL_MAX: u32 = FEATURE_LEVEL_MULTI_COLUMN;
