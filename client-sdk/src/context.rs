//! What a running task can ask of the grid.

use std::{any::type_name, fmt};

use jinni_proto::{
    limits::INLINE_BYTES,
    v1::{Output, output::Kind},
};
use serde::Serialize;

use crate::{Error, Grid, registry::kind_of, runner::Station};

/// A running task's view of where it is. It is cheap to clone, and may be sent to other threads.
#[derive(Clone)]
pub struct TaskContext {
    pub(crate) station: &'static Station,
    /// The task's id, if anyone listens to it.
    pub(crate) listened: Option<u64>,
}

impl TaskContext {
    /// The name of the host that runs this task.
    pub fn host_name(&self) -> &str {
        &self.station.setup.host_name
    }

    /// The whole grid, to submit children to, with the rights of whoever submitted this task.
    ///
    /// While this task waits for them it gives up its slot. They have its priority and no other
    /// of its options, and those that are unfinished when it ends are cancelled.
    ///
    /// # Panics
    ///
    /// If this runner cannot start its client, for want of threads or descriptors.
    pub fn grid(&self) -> Grid {
        self.station.grid()
    }

    /// Tells listeners what fraction of the work is done, from 0 to 1. With none, it costs nothing.
    pub fn progress(&self, fraction: f64) {
        if let Some(task) = self.listened.filter(|_| !fraction.is_nan()) {
            let data = fraction.clamp(0.0, 1.0).to_le_bytes().to_vec().into();
            self.station.emit(Output { task, kind: Kind::Progress.into(), data, ..<_>::default() });
        }
    }

    /// Sends listeners a value of up to 256 KiB, which they read with
    /// [`Emitted::downcast`](crate::event::Emitted::downcast). With none, it costs nothing.
    ///
    /// # Errors
    ///
    /// [`Error::Encoding`] if anyone listens, and the value is too large or cannot be serialized.
    pub fn emit<T: Serialize>(&self, value: T) -> Result<(), Error> {
        let Some(task) = self.listened else { return Ok(()) };
        let refuse = |message| Error::Encoding { task: type_name::<T>(), message };
        let mut data = Vec::new();
        jinni_codec::encode_into(&value, &mut data).map_err(|cause| refuse(cause.to_string()))?;
        if data.len() > INLINE_BYTES {
            return Err(refuse(format!("an event is over the limit of {INLINE_BYTES} bytes")));
        }
        // A reference serializes as what it refers to.
        let event_type = kind_of(type_name::<T>().trim_start_matches('&'));
        let (kind, data) = (Kind::Event.into(), data.into());
        self.station.emit(Output { task, kind, data, event_type, ..Output::default() });
        Ok(())
    }
}

impl fmt::Debug for TaskContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TaskContext").field("host", &self.host_name()).finish_non_exhaustive()
    }
}
