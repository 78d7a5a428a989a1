//! Sizes that both ends of a connection rely on.

/// The largest gRPC message.
pub const MESSAGE_BYTES: usize = 4 << 20;
/// The largest argument or result that travels inside the task stream. Larger ones are blobs.
pub const INLINE_BYTES: usize = 256 << 10;
/// The longest error or panic message; the rest is cut.
pub const FAILURE_BYTES: usize = 16 << 10;
/// The largest blob, argument, result or program.
pub const BLOB_BYTES: u64 = 64 << 30;
/// The most blob handles in one task or one output.
pub const HANDLES: usize = 16_384;
/// How much of a lane's output and results a host sends ahead of the client, for each slot.
pub const CREDIT_BYTES: usize = 4 << 20;
/// How many of one lane's tasks a broker is asked to hold, and how many of their bytes.
pub const LANE_CREDIT_TASKS: usize = 1 << 16;
/// See [`LANE_CREDIT_TASKS`].
pub const LANE_CREDIT_BYTES: usize = 64 << 20;
/// How often a task's large result may be lost on its way from the host.
pub const LOSSES: u8 = 3;
/// The longest attribute name.
pub const ATTRIBUTE_NAME_BYTES: usize = 64;
/// The longest attribute value; for a list, all its entries together.
pub const ATTRIBUTE_VALUE_BYTES: usize = 1024;
/// The most attributes on one service.
pub const ATTRIBUTES: usize = 128;
/// The most slots on one host.
pub const SLOTS: u32 = 4096;
/// The most addresses on one service.
pub const ADDRESSES: usize = 32;
/// The most task ids in one message.
pub const IDS_PER_MESSAGE: usize = MESSAGE_BYTES / 16;
/// The largest description of a program, or policy of a lane.
pub const LANE_BYTES: usize = 1 << 20;
/// The longest filter expression.
pub const FILTER_BYTES: usize = 4096;
