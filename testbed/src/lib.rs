//! Simulated LANs and benchmarks for Jinni.
