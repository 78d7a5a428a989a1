//! The #[jinni::task] and #[jinni::main] attributes.
