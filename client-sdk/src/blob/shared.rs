//! A value that many tasks need, sent once to each host and decoded once in each runner.

use std::{
    any::{Any, type_name},
    collections::VecDeque,
    fmt,
    marker::PhantomData,
    sync::Arc,
};

use jinni_proto::BlobId;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Blob, Handles, Packed};
use crate::{Error, Grid, runner::block_on};

/// How many decoded values are kept for later tasks, and how large they may be as serialized. The
/// latest few are kept whatever their size, so that a task's own values do not evict each other.
const KEPT: std::ops::Range<usize> = 4..256;
const KEPT_BYTES: u64 = 256 << 20;

type Decoded = Arc<dyn Any + Send + Sync>;

/// The most recently used come first.
static DECODED: Mutex<VecDeque<(BlobId, Decoded)>> = Mutex::new(VecDeque::new());

/// A handle to a value, from [`Grid::share`]. It travels as a [`Blob`] does.
///
/// ```no_run
/// # use jinni::{Shared, prelude::*};
/// #[jinni::task]
/// async fn look_up(table: Shared<Vec<f64>>, index: usize) -> TaskResult<f64> {
///     Ok(table.get().await?[index])
/// }
///
/// # async fn first(grid: Grid, table: Vec<f64>) -> Result<(), jinni::Error> {
/// let table = grid.share(&table).await?;
/// let some: Vec<_> = grid.map((0..100).map(|it| look_up(table.clone(), it))).try_collect().await?;
/// # Ok(()) }
/// ```
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Shared<T>(Blob, Handles, #[serde(skip)] PhantomData<fn() -> T>);

impl Grid {
    /// Serializes `value` now, and gives a handle to put in any number of tasks.
    ///
    /// # Errors
    ///
    /// [`Error::Blob`] if it cannot be serialized.
    pub fn share<T: Serialize>(
        &self,
        value: &T,
    ) -> impl Future<Output = Result<Shared<T>, Error>> + Send + use<T> {
        let packed = Packed::sealed(value).map_err(|it| unusable::<T>("it cannot be sent", &it));
        let grid = self.clone();
        async move {
            let Packed { bytes, handles } = packed?;
            Ok(Shared(grid.put(bytes).await?, handles, PhantomData))
        }
    }

    /// [`Grid::share`], for code that is not async.
    pub fn share_blocking<T: Serialize>(&self, value: &T) -> Result<Shared<T>, Error> {
        block_on(self.share(value))
    }
}

impl<T: DeserializeOwned + Send + Sync + 'static> Shared<T> {
    /// The value. A process decodes it once, and keeps it for as long as its tasks keep asking.
    ///
    /// # Errors
    ///
    /// [`Error::Blob`] if its bytes are lost, or cannot be decoded.
    pub async fn get(&self) -> Result<Arc<T>, Error> {
        let id = self.0.id();
        if let Some(value) = recall(&mut DECODED.lock(), id) {
            return Ok(value);
        }
        let bytes = self.0.read().await?;
        let value =
            jinni_codec::decode(&bytes).map_err(|it| unusable::<T>("it cannot be read", &it));
        let value: Arc<T> = Arc::new(value?);
        let _evicted = remember(&mut DECODED.lock(), id, value.clone());
        Ok(value)
    }

    /// [`Shared::get`], for code that is not async.
    pub fn get_blocking(&self) -> Result<Arc<T>, Error> {
        block_on(self.get())
    }
}

impl<T> Shared<T> {
    /// The serialized value, to [send](crate::Host::send) ahead of the tasks that need it.
    pub fn blob(&self) -> &Blob {
        &self.0
    }
}

fn recall<T: Send + Sync + 'static>(
    decoded: &mut VecDeque<(BlobId, Decoded)>,
    id: BlobId,
) -> Option<Arc<T>> {
    let place = decoded.iter().position(|(other, value)| *other == id && value.is::<T>())?;
    let entry = decoded.remove(place)?;
    decoded.push_front(entry.clone());
    entry.1.downcast().ok()
}

/// Returns those that must go, whose destructors are users' code.
fn remember(
    decoded: &mut VecDeque<(BlobId, Decoded)>,
    id: BlobId,
    value: Decoded,
) -> impl Sized + use<> {
    decoded.push_front((id, value));
    let totals = decoded.iter().scan(0, |total, (id, _)| {
        *total += id.size;
        Some(*total)
    });
    let fitting = totals.take_while(|total| *total <= KEPT_BYTES).count();
    decoded.split_off(fitting.clamp(KEPT.start, KEPT.end).min(decoded.len()))
}

fn unusable<T>(what: &str, cause: &jinni_codec::Error) -> Error {
    Error::Blob(format!("shared value {}: {what}: {cause}", type_name::<T>()))
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), self.1.clone(), PhantomData)
    }
}

impl<T> fmt::Debug for Shared<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Shared<{}>({:?})", type_name::<T>(), self.0)
    }
}
