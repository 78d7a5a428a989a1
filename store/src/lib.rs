//! Content-addressed blobs for Jinni: disk cache and transfer.
