//! Your own services: publish them under a lease, find them by template, and call them with
//! failover.
//!
//! Everything starts from a [`Lookup`], and needs neither a broker nor `#[jinni::main]`.
//!
//! ```
//! use jinni::services::{Offer, Template};
//!
//! # futures::executor::block_on(async {
//! let lookup = jinni::Grid::local().await?.lookup();
//! let offer = Offer::at("printer", ["printer.example:631"]).attribute("dpi", 1200);
//! let publication = lookup.publish(offer).await?;
//!
//! let sharp = lookup.services(Template::of_type("printer").filter("dpi >= 600")).await?;
//! assert_eq!(sharp[0].id(), publication.id());
//! # Ok::<(), jinni::Error>(()) }).unwrap();
//! ```

mod channel;
mod discover;
mod endpoint;
mod info;
mod offer;
mod publication;
mod replay;
mod template;

use futures::{StreamExt, stream::BoxStream};
use jinni_lookup::{CacheEvent, LookupCache};
pub use jinni_proto::{BadId, ServiceId};

pub use self::{
    channel::Channel,
    discover::Discovered,
    endpoint::Endpoint,
    info::{ServiceEvent, ServiceInfo},
    offer::{GrpcService, Offer},
    publication::Publication,
    template::Template,
};
use crate::{Error, Lookup, runner::block_on};

impl Lookup {
    /// The services that match now, in the order of their ids. A type's name is a template too.
    ///
    /// # Errors
    ///
    /// If the [template](Template#errors) is unsound, or no lookup answers.
    pub async fn services(&self, template: impl Into<Template>) -> Result<Vec<ServiceInfo>, Error> {
        let (cache, route) = (self.follow(template.into())?, self.engine.route.clone());
        let list = async move { route.settle(&cache).await.map(|()| cache.items()) };
        Ok(self.engine.run(list).await?.into_iter().map(ServiceInfo).collect())
    }

    /// [`Lookup::services`], for programs with no async code.
    pub fn services_blocking(
        &self,
        template: impl Into<Template>,
    ) -> Result<Vec<ServiceInfo>, Error> {
        block_on(self.services(template))
    }

    /// Each service that matches now, as added, and then every change. The stream never ends.
    ///
    /// A slow reader skips versions of a service, and still arrives at the current state.
    ///
    /// # Errors
    ///
    /// If the [template](Template#errors) is unsound.
    pub fn watch(
        &self,
        template: impl Into<Template>,
    ) -> Result<BoxStream<'static, ServiceEvent>, Error> {
        let (events, engine) = (self.follow(template.into())?.events(), self.engine.clone());
        let translate = move |event| {
            // The engine's thread feeds the cache.
            let _running = &engine;
            match event {
                CacheEvent::Added(item) => ServiceEvent::Added(ServiceInfo(item)),
                CacheEvent::Changed(item) => ServiceEvent::Changed(ServiceInfo(item)),
                CacheEvent::Removed(id) => ServiceEvent::Removed(id),
            }
        };
        Ok(events.map(translate).boxed())
    }

    fn follow(&self, template: Template) -> Result<LookupCache, Error> {
        let _inside = self.engine.spawner().runtime.enter();
        Ok(LookupCache::start(&self.engine.route.discovery, template.compile()?))
    }
}

fn refused(cause: impl ToString) -> Error {
    Error::Service(cause.to_string())
}
