//! A job's stream to one broker: one of the grid's, or a private one that knows a single host.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use jinni_broker::Broker;
use jinni_net::{Connection, Outbox};
use jinni_proto::{
    ServiceId,
    v1::{
        FromBroker, HostRef, ToBroker, broker_client::BrokerClient, from_broker, to_broker::Frame,
    },
};
use jinni_store::Parcel;
use tokio::time::{Instant, timeout_at};
use tonic::{Code, Status};

use super::{route::Route, transfer::Transfers};
use crate::{Error, error::inert};

pub(super) struct Session {
    pub broker: Option<ServiceId>,
    pub slots: u32,
    pub executable: Option<Arc<Parcel>>,
    pub transfers: Transfers,
    pub frames: Frames,
    outbox: Outbox<ToBroker>,
    _private: Option<Broker>,
}

pub(super) struct Frames(BoxStream<'static, Result<FromBroker, Status>>);

impl Frames {
    /// `None` is a later release's frame. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<from_broker::Frame>, Status> {
        Ok(self.0.next().await.ok_or_else(|| Status::unavailable("it has stopped"))??.frame)
    }
}

impl Session {
    /// With `host`, the tasks go straight to it.
    pub async fn open(
        route: &Route,
        host: Option<ServiceId>,
        patience: Duration,
    ) -> Result<Self, Error> {
        let deadline = Instant::now() + patience;
        route.code().await?;
        if let Some(host) = host {
            let begun = timeout_at(deadline, Self::begin(route, Target::Host(host))).await;
            return begun.ok().and_then(Result::ok).ok_or_else(|| {
                Error::Unreachable(format!("host {} is gone, or takes no tasks", host.short()))
            });
        }
        loop {
            let connection = route.broker(deadline).await?;
            let broker = connection.peer().node.into();
            let status = match Self::begin(route, Target::Broker(connection)).await {
                Ok(session) => return Ok(session),
                Err(status) => status,
            };
            if let Some(error) = refusal(&status) {
                return Err(error);
            }
            if Instant::now() >= deadline {
                return Err(Error::Unreachable(format!("the broker failed: {}", status.message())));
            }
            route.brokers.set_aside(broker);
        }
    }

    async fn begin(route: &Route, target: Target) -> Result<Self, Status> {
        let code = route.code().await.map_err(|error| Status::internal(error.to_string()))?;
        let (mut outbox, outgoing) = Outbox::new();
        outbox.send(ToBroker { frame: Some(Frame::Start(code.program.clone())) });
        let (frames, connection, private) = match target {
            Target::Broker(connection) => {
                let frames = BrokerClient::new(connection.clone()).run(outgoing).await?;
                (frames.into_inner().boxed(), Some(connection), None)
            }
            Target::Host(host) => {
                let private = Broker::for_host(&route.discovery, host);
                (private.attach(route.user, outgoing.map(Ok)).await?.boxed(), None, Some(private))
            }
        };
        let mut frames = Frames(frames);
        // Where tasks fail for want of a host, the host must have been found first.
        let needs_slots = private.is_some() || route.is_embedded;
        let slots = loop {
            match frames.next().await? {
                Some(from_broker::Frame::Slots(slots)) if slots > 0 || !needs_slots => break slots,
                _ => {}
            }
        };
        let broker = connection.as_ref().map(|connection| connection.peer().node.into());
        if let Some(connection) = connection {
            let (id, addresses) =
                (connection.peer().node.to_wire(), vec![connection.address().into()]);
            route.courier.set_relay(HostRef { id, addresses, ..HostRef::default() });
        }
        let (transfers, executable) =
            (Transfers::new(route.courier.clone()), code.executable.clone());
        Ok(Self { broker, slots, executable, transfers, frames, outbox, _private: private })
    }

    pub fn send(&mut self, frame: Frame) {
        self.outbox.send(ToBroker { frame: Some(frame) });
    }
}

enum Target {
    Broker(Connection),
    Host(ServiceId),
}

/// The error, if another broker would say the same.
pub(super) fn refusal(status: &Status) -> Option<Error> {
    use Code::{
        FailedPrecondition, InvalidArgument, OutOfRange, PermissionDenied, ResourceExhausted,
    };
    matches!(
        status.code(),
        FailedPrecondition | InvalidArgument | OutOfRange | PermissionDenied | ResourceExhausted
    )
    .then(|| Error::Refused(inert(status.message())))
}
