//! Jinni's lookup service, join manager and lookup cache.
