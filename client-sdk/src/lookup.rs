//! A grid's lookups, for programs that need no broker.

use std::{fmt, sync::Arc};

use crate::{
    Error, Grid, GridOptions, Host,
    client::{Client, Engine, Spec},
    runner::block_on,
};

/// A connection to a grid's lookups. It finds [hosts](crate::host) and
/// [services](crate::services), and works on a grid that has no broker.
#[derive(Clone)]
pub struct Lookup {
    pub(crate) engine: Arc<Engine>,
    /// How tasks sent to its hosts are run.
    pub(crate) spec: Spec,
}

impl Lookup {
    /// Finds the grid as [`Grid::connect`] does.
    ///
    /// # Errors
    ///
    /// [`Error::Unreachable`] if no lookup answers within three seconds. [`Error::Setup`] if the
    /// state folder or its token is unusable.
    pub async fn connect() -> Result<Self, Error> {
        Self::open(GridOptions::default()).await
    }

    /// [`Lookup::connect`], with options.
    pub async fn open(options: GridOptions) -> Result<Self, Error> {
        Ok(Self { engine: Engine::start(options).await?, spec: Spec::default() })
    }

    /// [`Lookup::connect`], for programs with no async code.
    pub fn connect_blocking() -> Result<Self, Error> {
        block_on(Self::connect())
    }

    /// Proxies for the listed hosts that pass `filter`, by name. An empty filter passes all.
    ///
    /// # Errors
    ///
    /// [`Error::Filter`] if it is malformed, [`Error::Unreachable`] if no lookup answers, and
    /// [`Error::MissingMain`].
    pub async fn hosts(&self, filter: &str) -> Result<Vec<Host>, Error> {
        let route = self.engine.route.clone();
        let listed = self.engine.run(async move { route.listed_hosts().await }).await?;
        Grid::new(&Client::lazy(self.engine.clone(), 0), self.spec.clone())
            .on(filter)?
            .proxies(listed)
    }

    /// [`Lookup::hosts`], for programs with no async code.
    pub fn hosts_blocking(&self, filter: &str) -> Result<Vec<Host>, Error> {
        block_on(self.hosts(filter))
    }
}

impl fmt::Debug for Lookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lookup").finish_non_exhaustive()
    }
}
