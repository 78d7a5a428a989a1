//! From file to file, on the embedded grid.

mod desk;
mod folders;
mod formats;
mod jobs;
mod peers;
