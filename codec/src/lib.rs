//! The serde format of Jinni's task arguments and results.
