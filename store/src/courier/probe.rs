//! Timing the path to another node, with rounds of filler that double until the time tells.

use std::time::{Duration, Instant};

use bytes::Bytes;
use jinni_net::Outbox;
use jinni_proto::v1::{HostRef, ProbeRequest, store_client::StoreClient};
use tokio::time::{sleep, timeout};
use tonic::{Code, Status};

use super::Courier;
use crate::{
    Error,
    meter::{is_slower, mbit},
};

const PART_BYTES: usize = 64 << 10;
/// In parts. All the rounds together are under 4 MiB.
const ROUNDS: [usize; 7] = [0, 1, 2, 4, 8, 16, 32];
/// A link may let a burst through, so the round that counts is the second that lasts this long.
const TELLING: Duration = Duration::from_millis(15);
const BUSY_PAUSE: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(10);

impl Courier {
    /// Measures the rate to `host`, in Mbit/s, and tells `host` of it.
    pub async fn probe(&self, host: &HostRef) -> Result<f64, Error> {
        let patiently = async {
            loop {
                match self.probe_once(host).await {
                    Err(busy) if busy.code() == Code::Aborted => sleep(BUSY_PAUSE).await,
                    outcome => return Ok(outcome?),
                }
            }
        };
        timeout(PATIENCE, patiently).await.map_err(|_| Error::Host("it does not answer".into()))?
    }

    /// The rate to `host`, in Mbit/s: the lower of its link's and this machine's. It is measured
    /// only if one of those is not known well enough yet.
    pub async fn bandwidth_mbit(&self, host: &HostRef) -> Result<f64, Error> {
        // The lock also keeps probes from sharing this machine's link.
        let mut own = self.0.own_mbit.lock().await;
        let (least, is_exact) = own.unwrap_or_default();
        let theirs = host.bandwidth_mbit;
        // A path near to the far end's own rate says only that this end is no slower.
        if theirs > 0.0 && (is_exact || !is_slower(least, theirs)) {
            return Ok(if is_exact { least.min(theirs) } else { theirs });
        }
        let path = self.probe(host).await?;
        *own =
            Some((least.max(path), is_slower(path.max(least), theirs) && !is_slower(path, least)));
        Ok(path)
    }

    async fn probe_once(&self, host: &HostRef) -> Result<f64, Status> {
        let (mut requests, outgoing) = Outbox::new();
        let mut client = StoreClient::new(self.connect(host, self.relay()).await?);
        let mut replies = client.probe(outgoing).await?.into_inner();
        let filler = Bytes::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(PART_BYTES));
        let (mut latency, mut rates, mut telling) = (Duration::ZERO, [0.0; 2], 0);
        for parts in ROUNDS {
            let started = Instant::now();
            for _ in 0..parts {
                requests.send(ProbeRequest { filler: filler.clone(), ..ProbeRequest::default() });
            }
            requests.send(ProbeRequest { last: true, ..ProbeRequest::default() });
            replies.message().await?.ok_or_else(Error::broken_off)?;
            let took = started.elapsed();
            if parts == 0 {
                latency = took;
                continue;
            }
            // A busy machine can make the first round look far longer than the way there and back.
            let flowing = took - latency.min(took / 20);
            rates = [rates[1], mbit((parts * PART_BYTES) as u64, flowing)];
            telling += usize::from(flowing >= TELLING);
            if telling >= 2 && parts >= 4 && rates[1] < 1.25 * rates[0] {
                break;
            }
        }
        let rate = rates[1];
        requests.send(ProbeRequest { mbit: rate, ..ProbeRequest::default() });
        drop(requests);
        replies.message().await?;
        Ok(rate)
    }
}
