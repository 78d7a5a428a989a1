//! What a job does with each thing that its broker says, and each transfer that ends.

use std::sync::atomic::Ordering;

use jinni_proto::{
    BlobId,
    v1::{
        BlobWanted, Exclusion, Output, Receipt, Requeued, Results, Shortage, Stalled, from_broker,
        to_broker::Frame,
    },
};

use super::Job;
use crate::{
    Error,
    blob::lost,
    client::{
        flow::Flow,
        output::notice,
        session::Session,
        transfer::{Ending, Transferred},
    },
    error::inert,
};

impl Job {
    pub(super) async fn on_frame(&mut self, frame: from_broker::Frame, session: &mut Session) {
        match frame {
            from_broker::Frame::Slots(slots) => self.on_slots(slots),
            from_broker::Frame::Ping(ping) => {
                session.send(Frame::Pong(ping));
                if self.is_root() && self.route.bypass.has_news() {
                    self.route.bypass.bell.notify_one();
                }
            }
            from_broker::Frame::Results(results) => self.on_results(results).await,
            from_broker::Frame::Output(output) => self.on_output(output, session).await,
            from_broker::Frame::BlobWanted(wanted) => _ = self.on_blob_wanted(wanted, session),
            from_broker::Frame::Stalled(stalled) => self.on_stalled(&stalled, session),
            from_broker::Frame::Requeued(Requeued { lane, ids, reason }) => {
                if let Some(flow) = self.touch(lane) {
                    ids.into_iter().for_each(|id| flow.requeued(id, &inert(&reason)));
                }
            }
            from_broker::Frame::Grant(idle) => {
                self.offered.take().inspect(|nest| nest.share(idle as usize));
                self.catch_up(session);
                session.send(Frame::Offer(self.offered.is_some()));
            }
            from_broker::Frame::Excluded(Exclusion { host, reason }) => {
                let name = host.unwrap_or_default().name;
                let message = format!("leaving out {name}: {reason}");
                if self.told.insert((name, reason)) {
                    notice(&message);
                }
            }
        }
    }

    pub(super) fn on_slots(&mut self, slots: u32) {
        self.desk.slots.store(slots as usize, Ordering::Relaxed);
        self.flows.values().for_each(|flow| flow.mailbox.wake());
        self.touched.extend(self.flows.keys());
    }

    async fn on_results(&mut self, results: Results) {
        let lane = results.lane;
        if let (Some(host), Some(flow)) = (self.host, self.flows.get(&lane)) {
            self.route.bypass.note(host, &results, &flow.spec.policy);
        }
        self.printer.finish(lane, &results.outcomes).await;
        self.touched.push(lane);
        let (Some(flow), engine) = (self.flows.get_mut(&lane), &self.engine) else { return };
        flow.receive(&results);
        let Results { outcomes, host, .. } = results;
        let Some(host) = host else { return outcomes.into_iter().for_each(|it| flow.answer(it)) };
        let name = inert(&host.name).into();
        for outcome in outcomes {
            flow.started(outcome.id, &name);
            if outcome.has_blobs() {
                let (host, engine) = (*host.clone(), engine.clone());
                self.transfers.collect(
                    (lane, &flow.closed),
                    host,
                    outcome,
                    engine,
                    flow.spec.policy.command,
                );
            } else {
                flow.answer(outcome);
            }
        }
    }

    async fn on_output(&mut self, mut output: Output, session: &mut Session) {
        let Output { lane, serial, .. } = output;
        let (Some(host), Some(flow)) = (output.host.take(), self.touch(lane)) else { return };
        flow.output(&output, &host);
        if flow.spec.policy.live {
            return flow.overhear(&output, *host);
        }
        let printed = if flow.spec.is_quiet { Ok(()) } else { self.printer.print(output).await };
        match printed {
            Ok(()) => session.send(Frame::Receipt(Receipt {
                lane,
                host: host.id,
                serial,
                fetched: vec![],
            })),
            Err(error) => self.fail_lane(lane, &error, session),
        }
    }

    fn on_blob_wanted(&mut self, wanted: BlobWanted, session: &mut Session) -> Option<()> {
        let BlobWanted { lane, blob, host, task } = wanted;
        let flow = self.flows.get(&lane)?;
        let blob = BlobId::from_wire(blob.as_ref()).ok()?;
        let parcel = match task {
            Some(id) => flow.parcel(id, blob)?,
            None => session.executables.iter().find(|build| build.blob() == blob)?.clone(),
        };
        self.transfers.deliver((lane, &flow.closed), host?, parcel);
        Some(())
    }

    fn on_stalled(&mut self, stalled: &Stalled, session: &mut Session) {
        let Stalled { lane, reason, deadlocked, contended } = stalled;
        let hopeless = match (deadlocked, self.host, self.route.is_embedded) {
            (true, ..) => "they wait for it, so it could never start",
            (_, Some(_), _) if !contended => "the task was sent straight to this one host",
            (.., true) if !contended => "this is an embedded grid, so no other host will come",
            _ => return notice(&format!("waiting: {reason}")),
        };
        self.fail_lane(*lane, &Error::NoHost(format!("{}\n{hopeless}", inert(reason))), session);
    }

    pub(super) fn on_transfer(&mut self, transferred: Transferred, session: &mut Session) {
        let Transferred { lane, host, ending } = transferred;
        let Some(flow) = self.touch(lane) else { return };
        let fault = match ending {
            Ending::Collected(id, value) => {
                let fault = value.as_ref().err().cloned();
                flow.fetched(id, &host.name, value.map_err(|cause| cause.to_string()));
                fault
            }
            Ending::Delivered(blob, Err(jinni_store::Error::Lost(reason))) => {
                let (reason, blob) = (lost(blob, &reason).to_string(), Some(blob.to_wire()));
                return session.send(Frame::Shortage(Shortage {
                    lane,
                    host: host.id,
                    blob,
                    reason,
                }));
            }
            Ending::Delivered(blob, outcome) => outcome.map(|()| flow.delivered(blob)).err(),
        };
        if let Some(fault) = fault.filter(|it| !matches!(it, jinni_store::Error::Lost(_))) {
            let reason = format!("a transfer failed: {fault}");
            session.send(Frame::Exclude(Exclusion { host: Some(host), reason }));
        }
    }

    /// A lane that is about to have news.
    fn touch(&mut self, lane: u64) -> Option<&mut Flow> {
        self.touched.push(lane);
        self.flows.get_mut(&lane)
    }

    fn fail_lane(&mut self, lane: u64, error: &Error, session: &mut Session) {
        self.touch(lane)
            .and_then(|flow| flow.fail(error))
            .into_iter()
            .for_each(|it| session.send(it));
    }
}
