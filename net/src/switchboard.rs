//! Joins dialers to the listeners that have no socket.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::{io::DuplexStream, sync::mpsc};

const PIPE_BYTES: usize = 1 << 20;
const BACKLOG: usize = 16;

/// The listeners of one embedded grid, by address.
#[derive(Clone, Default)]
pub(crate) struct Switchboard(Arc<Mutex<HashMap<String, mpsc::Sender<DuplexStream>>>>);

impl Switchboard {
    /// The connections that are made to `address` from now on.
    pub fn open(&self, address: String) -> mpsc::Receiver<DuplexStream> {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let mut listeners = self.listeners();
        listeners.retain(|_, listener| !listener.is_closed());
        listeners.insert(address, sender);
        receiver
    }

    pub async fn connect(&self, address: &str) -> io::Result<DuplexStream> {
        let refused = io::ErrorKind::ConnectionRefused;
        let listener = self.listeners().get(address).cloned().ok_or(refused)?;
        let (ours, theirs) = tokio::io::duplex(PIPE_BYTES);
        listener.send(theirs).await.map_err(|_| refused)?;
        Ok(ours)
    }

    fn listeners(&self) -> MutexGuard<'_, HashMap<String, mpsc::Sender<DuplexStream>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
