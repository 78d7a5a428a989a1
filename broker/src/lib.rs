//! Jinni's broker: routes tasks to the best host.
