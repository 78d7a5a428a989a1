//! The broker: it keeps a proxy for every host that the lookups list, and sends each task to the
//! best one that passes the task's filter.

mod driver;
mod jobs;
mod proxies;
mod scheduler;
mod service;
mod summons;

pub use driver::Standing;
pub use jobs::{JobsService, Keeper};
pub use scheduler::Caller;
// The core, for the simulation and the benchmark.
#[doc(hidden)]
pub use scheduler::{Action, JobKey, Scheduler};
pub use service::Broker;
