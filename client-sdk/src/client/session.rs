//! A job's stream to one broker: one of the grid's, or a private one that knows a single host.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, stream::BoxStream};
use jinni_broker::{Broker, Caller};
use jinni_net::{Connection, Outbox};
use jinni_proto::{
    ServiceId,
    tenure::{CLIENT_LEAVE, PULSE},
    v1::{FromBroker, Start, ToBroker, broker_client::BrokerClient, from_broker, to_broker::Frame},
};
use jinni_store::Parcel;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use tonic::{Code, Status};

use super::route::Route;
use crate::{Error, error::inert};

/// How long the stream to a lost broker stays open.
pub(super) const LINGER: Duration = Duration::from_secs(5);
/// For a broker that has accepted the connection to accept the job.
pub(super) const GREETING_PATIENCE: Duration = Duration::from_secs(2);
/// A program's end waits this long for a broker that has fallen silent.
const PARTING_PATIENCE: Duration = Duration::from_millis(500);

pub(super) struct Session {
    pub broker: Option<ServiceId>,
    pub slots: u32,
    pub executables: Vec<Arc<Parcel>>,
    pub frames: Frames,
    outbox: Outbox<ToBroker>,
    /// Present if the broker is in another process.
    connection: Option<Connection>,
    _private: Option<Broker>,
}

pub(super) struct Frames {
    stream: BoxStream<'static, Result<FromBroker, Status>>,
    has_spoken: Arc<AtomicBool>,
}

impl Frames {
    /// `None` is a later release's frame. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<from_broker::Frame>, Status> {
        let message =
            self.stream.next().await.ok_or_else(|| Status::unavailable("it has stopped"))??;
        self.has_spoken.store(true, Relaxed);
        Ok(message.frame)
    }
}

impl Session {
    /// With `host`, the tasks go straight to it.
    pub async fn open(
        route: &Route,
        host: Option<ServiceId>,
        epoch: u64,
        patience: Duration,
    ) -> Result<Self, Error> {
        route.code().await?;
        let deadline = Instant::now() + patience;
        if let Some(host) = host {
            let begun = timeout_at(deadline, Self::begin(route, Target::Host(host), epoch)).await;
            return begun.ok().and_then(Result::ok).ok_or_else(|| {
                Error::Unreachable(format!("host {} is gone, or takes no tasks", host.short()))
            });
        }
        loop {
            let connection = route.broker(deadline).await?;
            let broker = connection.peer().node.into();
            let greeting = if route.is_embedded { patience } else { GREETING_PATIENCE };
            let status = match timeout(
                greeting,
                Self::begin(route, Target::Broker(connection), epoch),
            )
            .await
            {
                Ok(Ok(session)) => return Ok(session),
                Ok(Err(status)) => status,
                Err(_) => Status::unavailable("it does not answer"),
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

    async fn begin(route: &Route, target: Target, epoch: u64) -> Result<Self, Status> {
        let code = route.code().await.map_err(|error| Status::internal(error.to_string()))?;
        let (mut outbox, outgoing) = Outbox::new();
        let start = Start { program: Some(code.program.clone()), epoch, ..route.start.clone() };
        outbox.send(ToBroker { frame: Some(Frame::Start(start)) });
        let (frames, connection, private) = match target {
            Target::Broker(connection) => {
                let frames = BrokerClient::new(connection.clone()).run(outgoing).await?;
                (frames.into_inner().boxed(), Some(connection), None)
            }
            Target::Host(host) => {
                let courier = route.courier.clone();
                let private = Broker::for_host(&route.discovery, host, move || courier.relay());
                // The host knows a guest by its credential, whatever this says.
                let caller = Caller { user: route.user, is_guest: route.is_guest };
                (private.attach(caller, outgoing.map(Ok)).await?.boxed(), None, Some(private))
            }
        };
        let mut frames = Frames { stream: frames, has_spoken: Arc::default() };
        // Where tasks fail for want of a host, the host must have been found first.
        let needs_slots = private.is_some() || route.is_embedded;
        let slots = loop {
            match frames.next().await? {
                Some(from_broker::Frame::Slots(slots)) if slots > 0 || !needs_slots => break slots,
                _ => {}
            }
        };
        let broker = connection.as_ref().map(|connection| connection.peer().node.into());
        if let Some(connection) = &connection {
            route.relay_through(connection);
        }
        let (connection, executables) =
            (connection.filter(|_| epoch > 0), code.executables.clone());
        Ok(Self { broker, slots, executables, frames, outbox, connection, _private: private })
    }

    /// Resolves once the broker has been silent for a lease, and takes no new connection either.
    /// It counts pulses and not time, so that a client that has been asleep blames nobody.
    pub fn vanishing(&self, route: &Route) -> impl Future<Output = ()> + use<> {
        let (dialer, has_spoken) =
            (route.discovery.dialer().clone(), self.frames.has_spoken.clone());
        let broker = self.connection.as_ref().map(|it| ([it.address().to_owned()], it.peer().node));
        async move {
            let Some((address, node)) = broker else { return std::future::pending().await };
            let mut missed = 0;
            while missed < CLIENT_LEAVE.as_secs() / PULSE.as_secs() {
                let next = Instant::now() + PULSE;
                // After a short cut, an old connection can take seconds longer to recover than a new one.
                let answers = missed > 1
                    && matches!(
                        timeout_at(next, dialer.dial(&address, Some(node))).await,
                        Ok(Ok(_))
                    );
                sleep_until(next).await;
                missed = if has_spoken.swap(false, Relaxed) || answers { 0 } else { missed + 1 };
            }
        }
    }

    /// Ends the stream a while from now, and says nothing more on it.
    pub fn linger(self) {
        tokio::spawn(async move {
            sleep(LINGER).await;
            drop(self);
        });
    }

    /// Ends the stream with this frame, and waits a moment for the broker to have read it.
    pub async fn part_with(mut self, last: Frame) {
        self.send(last);
        drop(self.outbox);
        let _ =
            timeout(PARTING_PATIENCE, async { while self.frames.next().await.is_ok() {} }).await;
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
    if status.code() == Code::Aborted {
        return Some(Error::Aborted(inert(status.message())));
    }
    matches!(
        status.code(),
        FailedPrecondition | InvalidArgument | OutOfRange | PermissionDenied | ResourceExhausted
    )
    .then(|| Error::Refused(inert(status.message())))
}
