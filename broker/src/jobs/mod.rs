//! A broker's jobs as people see and manage them.

mod service;

pub use service::JobsService;
