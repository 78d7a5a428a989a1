//! The Admin service: a host's edits, laid over the attributes that it would otherwise have.

mod edits;
mod report;

use std::{collections::VecDeque, path::PathBuf, sync::Arc, time::Duration};

use jinni_compute::{Adjustment, Compute};
use jinni_net::{Peer, spawn};
use jinni_proto::{
    Attributes, Value, names,
    v1::{ChangeRequest, HostReport, HostState, InspectRequest, admin_server},
};
use jinni_store::Traffic;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};
use tonic::{Request, Response, Status};

pub use self::edits::EditsError;
use self::edits::{Edits, Order};

/// How often a draining host is asked whether it has finished.
const DRAIN_POLL: Duration = Duration::from_millis(100);

/// The Admin service of a node, which refuses every call unless the node is a host.
#[derive(Clone)]
pub(crate) struct Admin(pub Option<Steward>);

/// Keeps one host as its edits say.
#[derive(Clone)]
pub(crate) struct Steward(Arc<Shared>);

struct Shared {
    compute: Compute,
    traffic: Traffic,
    started: Instant,
    /// Held throughout a change, so that the file and the host see changes in one order.
    file: tokio::sync::Mutex<Option<PathBuf>>,
    state: Mutex<State>,
    changed: Notify,
}

struct State {
    edits: Edits,
    is_drained: bool,
    /// The attributes without the edits.
    plain: Attributes,
    history: VecDeque<report::Sample>,
}

impl Steward {
    /// Applies the edits in `file` to a host whose options and facts give it the attributes `plain`.
    /// The host must not be served yet, so that no task starts against them.
    pub fn start(
        file: Option<PathBuf>,
        compute: Compute,
        traffic: Traffic,
        plain: Attributes,
    ) -> Result<Self, EditsError> {
        let edits = file.as_deref().map(|file| Edits::load(file, &plain)).transpose()?;
        let edits = edits.unwrap_or_default();
        for (name, value) in &edits.attributes {
            if let Some(other) = plain.get(name).filter(|other| *other != value) {
                tracing::warn!(
                    "{name} is {value}, not {other}, as `jinni host` has set it; \
                     `jinni host NAME unset {name}` takes that back"
                );
            }
        }
        if edits.order != Order::Work {
            tracing::warn!("this host takes no work until `jinni host NAME resume`");
        }
        let is_edited = edits != Edits::default();
        // A host that has just started has nothing to lose.
        let state = State { edits, is_drained: true, plain, history: VecDeque::new() };
        if is_edited {
            // The host's queue is empty, so this is at its head without waiting.
            futures::FutureExt::now_or_never(tokio::task::unconstrained(
                compute.adjust(state.adjustment()),
            ));
        }
        Ok(Self(Arc::new(Shared {
            compute,
            traffic,
            started: Instant::now(),
            file: file.into(),
            state: state.into(),
            changed: Notify::new(),
        })))
    }

    /// Takes note of what the attributes would be, and returns them as edited.
    pub fn publish(&self, plain: Attributes) -> Attributes {
        let mut state = self.0.state.lock();
        state.plain = plain;
        state.remember_load();
        state.attributes()
    }

    /// Resolves when [`publish`](Self::publish) has something new. Safe to cancel.
    pub async fn changed(&self) {
        self.0.changed.notified().await;
    }

    /// `DATA_LOSS` means that the change is in effect, and is not stored.
    async fn change(self, change: ChangeRequest, caller: Peer) -> Result<(), Status> {
        let file = self.0.file.lock().await;
        let is_order = change.set.is_empty() && change.unset.is_empty();
        let (edits, before) = {
            let state = self.0.state.lock();
            (state.edits.changed(change, &state.plain), state.edits.order)
        };
        let edits = edits.map_err(|refusal| Status::invalid_argument(refusal.to_string()))?;
        let mut outcome = Ok(());
        if let Some(path) = file.clone() {
            let copy = edits.clone();
            let stored = tokio::task::spawn_blocking(move || copy.store(&path)).await;
            if let Err(cause) = stored.map_err(std::io::Error::from).flatten() {
                // A failing disk is just when a host must be taken out of work.
                if !is_order {
                    let refusal =
                        format!("it cannot store the change, and has not made it: {cause}");
                    return Err(Status::aborted(refusal));
                }
                let warning =
                    format!("it cannot store the change, so a restart will undo it: {cause}");
                outcome = Err(Status::data_loss(warning));
            }
        }
        let starts_draining = edits.order == Order::Drain && before != Order::Drain;
        let (adjustment, summary) = {
            let mut state = self.0.state.lock();
            state.edits = edits;
            state.is_drained &= !starts_draining;
            (state.adjustment(), state.summary())
        };
        self.0.compute.adjust(adjustment).await;
        self.0.changed.notify_one();
        tracing::info!("user {} has changed this host: {summary}", caller.user.short());
        if starts_draining {
            spawn(watch_draining(Arc::downgrade(&self.0)));
        }
        outcome
    }
}

/// Ends when the host has drained, has been told otherwise, or has stopped.
async fn watch_draining(shared: std::sync::Weak<Shared>) -> Option<()> {
    loop {
        let alive = shared.upgrade()?;
        // No change may come between the survey and its verdict.
        let turn = alive.file.lock().await;
        (alive.state.lock().state() == HostState::Draining).then_some(())?;
        if !alive.compute.survey().await.idle.is_zero() {
            alive.state.lock().is_drained = true;
            alive.changed.notify_one();
            return Some(());
        }
        drop(turn);
        drop(alive);
        tokio::time::sleep(DRAIN_POLL).await;
    }
}

impl State {
    fn state(&self) -> HostState {
        match self.edits.order {
            Order::Work => HostState::Active,
            Order::Pause => HostState::Paused,
            Order::Drain if self.is_drained => HostState::Drained,
            Order::Drain => HostState::Draining,
        }
    }

    fn attributes(&self) -> Attributes {
        let mut attributes = self.plain.clone();
        attributes.extend(self.edits.attributes.clone());
        match self.state() {
            HostState::Active => attributes.remove(names::HOST_STATE),
            state => attributes.insert(names::HOST_STATE.into(), state.word().into()),
        };
        attributes
    }

    fn slots(&self) -> u32 {
        let slots = self.edits.attributes.get(names::SLOTS).or(self.plain.get(names::SLOTS));
        slots.and_then(Value::as_number).unwrap_or(0.0) as u32
    }

    fn adjustment(&self) -> Adjustment {
        let is_paused = self.edits.order != Order::Work;
        Adjustment { slots: self.slots(), attributes: self.attributes(), is_paused }
    }

    fn summary(&self) -> String {
        let edits = self.edits.attributes.iter().map(|(name, value)| format!(", {name}={value}"));
        format!("{}{}", self.state().word(), edits.collect::<String>())
    }
}

impl Admin {
    fn steward(&self) -> Result<&Steward, Status> {
        self.0.as_ref().ok_or_else(|| Status::unimplemented("this node is not a host"))
    }
}

#[tonic::async_trait]
impl admin_server::Admin for Admin {
    async fn inspect(
        &self,
        request: Request<InspectRequest>,
    ) -> Result<Response<HostReport>, Status> {
        Ok(Response::new(self.steward()?.report(request.get_ref().in_full).await))
    }

    async fn change(
        &self,
        request: Request<ChangeRequest>,
    ) -> Result<Response<HostReport>, Status> {
        let (caller, steward) = (Peer::of(&request)?, self.steward()?);
        // A caller that hangs up must not leave a change stored and not in effect.
        let change = tokio::spawn(steward.clone().change(request.into_inner(), caller));
        change.await.map_err(|_| Status::unavailable("the host is stopping"))??;
        Ok(Response::new(steward.report(true).await))
    }
}
