//! State that outlasts a task: values kept in a runner, and the hooks that prepare it.

use std::{
    any::{Any, TypeId},
    collections::{BTreeMap, HashMap},
    hash::Hash,
    io,
    panic::AssertUnwindSafe,
    sync::OnceLock,
};

use futures::{FutureExt, future::LocalBoxFuture};
use parking_lot::{Mutex, ReentrantMutex};
use tokio::runtime::Runtime;

use crate::{TaskContext, TaskResult};

/// Every `#[jinni::setup]` function.
#[linkme::distributed_slice]
pub static HOOKS: [Hook];

/// What `#[jinni::setup]` registers.
#[derive(Debug)]
pub struct Hook {
    /// The function's full path.
    pub name: &'static str,
    /// Calls it.
    pub run: fn() -> LocalBoxFuture<'static, TaskResult<()>>,
}

/// Runs the hooks in the order of their paths, since the linker's order is arbitrary.
pub(crate) fn set_up(runtime: &Runtime) -> io::Result<()> {
    let mut hooks: Vec<_> = HOOKS.iter().collect();
    hooks.sort_by_key(|hook| hook.name);
    hooks.into_iter().try_for_each(|Hook { name, run }| {
        match runtime.block_on(AssertUnwindSafe(run()).catch_unwind()) {
            Ok(Ok(())) => Ok(()),
            Ok(Err(cause)) => Err(io::Error::other(format!("{name} failed: {cause:#}"))),
            // The panic's own message is on stderr already.
            Err(_) => Err(io::Error::other(format!("{name} panicked"))),
        }
    })
}

/// One [`Shelf`] for each pair of key type and value type.
static SHELVES: Mutex<BTreeMap<TypeId, Box<dyn Any + Send>>> = Mutex::new(BTreeMap::new());

type Shelf<K, T> = HashMap<K, &'static Place<T>>;

struct Place<T> {
    value: OnceLock<T>,
    /// Reentrant, since a loader that waits for a child may run that child on its own thread.
    loading: ReentrantMutex<()>,
}

impl TaskContext {
    /// This runner's value of type `T`, which the first task to ask makes with `load`.
    ///
    /// It lasts as long as the runner, and is never dropped. If `load` fails, nothing is kept,
    /// and the next task tries again.
    ///
    /// ```
    /// # use jinni::prelude::*;
    /// struct Words(Vec<String>);
    ///
    /// #[jinni::task]
    /// fn is_word(cx: TaskContext, word: String) -> TaskResult<bool> {
    ///     let Words(words) = cx.warm(|| {
    ///         let text = std::fs::read_to_string("/usr/share/dict/words")?;
    ///         Ok(Words(text.lines().map(String::from).collect()))
    ///     })?;
    ///     Ok(words.contains(&word))
    /// }
    /// ```
    pub fn warm<T: Send + Sync + 'static>(
        &self,
        load: impl FnOnce() -> TaskResult<T>,
    ) -> TaskResult<&'static T> {
        self.warm_by((), load)
    }

    /// Like [`warm`](Self::warm), with one value for each key. None is ever evicted.
    pub fn warm_by<K: Hash + Eq + Send + 'static, T: Send + Sync + 'static>(
        &self,
        key: K,
        load: impl FnOnce() -> TaskResult<T>,
    ) -> TaskResult<&'static T> {
        let place = place::<K, T>(key);
        let _turn = place.loading.lock();
        match place.value.get() {
            Some(value) => Ok(value),
            None => load().map(|value| place.value.get_or_init(|| value)),
        }
    }
}

fn place<K: Hash + Eq + Send + 'static, T: Send + Sync + 'static>(key: K) -> &'static Place<T> {
    let mut shelves = SHELVES.lock();
    let shelf = shelves.entry(TypeId::of::<Shelf<K, T>>());
    let shelf = shelf.or_insert_with(|| Box::new(Shelf::<K, T>::new()));
    let shelf: &mut Shelf<K, T> = shelf.downcast_mut().expect("a shelf is filed under its type");
    shelf.entry(key).or_insert_with(|| {
        Box::leak(Box::new(Place { value: OnceLock::new(), loading: ReentrantMutex::new(()) }))
    })
}
