//! Discovery in tower's terms.

use std::{
    collections::HashMap,
    convert::Infallible,
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use futures::{Stream, StreamExt, future::ready, stream::BoxStream};
use jinni_proto::ServiceId;
use tower::discover::Change;

use super::{Endpoint, ServiceEvent, ServiceInfo, Template, endpoint::Trouble};
use crate::{Error, Lookup};

/// The services that match a template, as a [`tower::discover::Discover`].
pub struct Discovered<S>(BoxStream<'static, Change<ServiceId, S>>);

impl Lookup {
    /// An [`Endpoint`] for each matching gRPC service that Jinni serves, for a balancer of your own.
    ///
    /// # Errors
    ///
    /// If the [template](Template#errors) is unsound.
    pub fn discover(&self, template: impl Into<Template>) -> Result<Discovered<Endpoint>, Error> {
        self.endpoints(template.into(), Trouble::default())
    }

    /// A client of your own making for each matching service, such as one that listens by itself.
    /// `connect` is called again when a service's addresses change, and may decline with `None`.
    ///
    /// # Errors
    ///
    /// If the [template](Template#errors) is unsound.
    pub fn discover_with<S: Send + 'static>(
        &self,
        template: impl Into<Template>,
        mut connect: impl FnMut(&ServiceInfo) -> Option<S> + Send + 'static,
    ) -> Result<Discovered<S>, Error> {
        let mut inserted = HashMap::<ServiceId, ServiceInfo>::new();
        let mut translate = move |event| {
            let id = match event {
                ServiceEvent::Removed(id) => id,
                ServiceEvent::Added(info) | ServiceEvent::Changed(info) => {
                    let id = info.id();
                    // A change of attributes must not cost a connection.
                    if inserted.get(&id).is_some_and(|old| old.addresses() == info.addresses()) {
                        return None;
                    }
                    if let Some(service) = connect(&info) {
                        inserted.insert(id, info);
                        return Some(Change::Insert(id, service));
                    }
                    id
                }
            };
            inserted.remove(&id).map(|_| Change::Remove(id))
        };
        Ok(Discovered(self.watch(template)?.filter_map(move |it| ready(translate(it))).boxed()))
    }

    pub(super) fn endpoints(
        &self,
        template: Template,
        trouble: Trouble,
    ) -> Result<Discovered<Endpoint>, Error> {
        let engine = self.engine.clone();
        self.discover_with(template, move |info| Endpoint::new(&engine, info, &trouble))
    }
}

impl<S> Stream for Discovered<S> {
    type Item = Result<Change<ServiceId, S>, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(cx).map(|change| change.map(Ok))
    }
}

impl<S> fmt::Debug for Discovered<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Discovered").finish_non_exhaustive()
    }
}
