//! Jinni's compute service: slots, runner processes and host facts.
