//! The `jinni` command.

fn main() {}
