//! Asking all of a grid's brokers at once.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::future::{self, join_all};
use jinni_lookup::Item;
use jinni_net::Connection;
use jinni_proto::ServiceId;
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::Status;

use crate::{Error, client::Route, error::inert};

const PATIENCE: Duration = Duration::from_secs(2);

/// A broker that gave no answer, so that its jobs are not known.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the broker on {broker} gave no answer: {reason}")]
#[non_exhaustive]
pub struct Unanswered {
    /// Its name.
    pub broker: String,
    /// What went wrong.
    pub reason: String,
}

impl From<Unanswered> for Error {
    fn from(unanswered: Unanswered) -> Self {
        Self::Unreachable(unanswered.to_string())
    }
}

pub(super) struct Survey<T> {
    pub answers: Vec<(Arc<Item>, T)>,
    pub unanswered: Vec<Unanswered>,
}

/// Used on the engine's thread.
pub(super) struct Brokers {
    pub route: Arc<Route>,
    connections: Mutex<HashMap<ServiceId, Connection>>,
}

impl Brokers {
    pub fn new(route: Arc<Route>) -> Self {
        Self { route, connections: Mutex::default() }
    }

    pub async fn listed(&self) -> Result<Vec<Arc<Item>>, Error> {
        self.route.settle(&self.route.brokers).await?;
        let mut items = self.route.brokers.items();
        items.sort_by_cached_key(|item| (item.name(), item.id));
        self.connections.lock().retain(|id, _| items.iter().any(|item| item.id == *id));
        Ok(items)
    }

    pub async fn ask_all<T, F: Future<Output = Result<T, Status>>>(
        &self,
        ask: impl Fn(Connection) -> F,
    ) -> Result<Survey<T>, Error> {
        let items = self.listed().await?;
        let answers = join_all(items.iter().map(|item| self.ask(item, &ask))).await;
        let mut survey = Survey { answers: Vec::new(), unanswered: Vec::new() };
        for (item, answer) in items.into_iter().zip(answers) {
            match answer {
                Ok(answer) => survey.answers.push((item, answer)),
                Err(unanswered) => survey.unanswered.push(unanswered),
            }
        }
        Ok(survey)
    }

    pub async fn ask<T, F: Future<Output = Result<T, Status>>>(
        &self,
        broker: &Item,
        ask: impl FnOnce(Connection) -> F,
    ) -> Result<T, Unanswered> {
        let asked = async { ask(self.connect(broker).await?).await };
        let reason = match timeout(PATIENCE, asked).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(status)) => inert(status.message()),
            Err(_) => format!("it was silent for {} s", PATIENCE.as_secs()),
        };
        self.hang_up(broker.id);
        Err(Unanswered { broker: broker.name(), reason })
    }

    /// A connection, for a call that may take longer than [`Self::ask`] allows.
    pub async fn reach(&self, broker: &Item) -> Result<Connection, Unanswered> {
        self.ask(broker, future::ok).await
    }

    pub fn hang_up(&self, broker: ServiceId) {
        self.connections.lock().remove(&broker);
    }

    async fn connect(&self, broker: &Item) -> Result<Connection, Status> {
        let kept = self.connections.lock().get(&broker.id).filter(|it| !it.is_closed()).cloned();
        if let Some(connection) = kept {
            return Ok(connection);
        }
        let dialled = self.route.discovery.dialer().dial(&broker.addresses, Some(broker.id.into()));
        let connection = dialled.await.map_err(|cause| Status::unavailable(cause.to_string()))?;
        self.connections.lock().insert(broker.id, connection.clone());
        Ok(connection)
    }
}
