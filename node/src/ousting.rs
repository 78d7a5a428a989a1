//! Ends the work of revoked users.

use std::convert::Infallible;

use futures::future::join_all;
use jinni_broker::{Broker, Keeper};
use jinni_compute::Compute;
use jinni_net::{Revocations, Revoked, spawn};
use tokio_util::task::AbortOnDropHandle;

/// Acts on the list as it is now, and again whenever it grows.
pub(crate) async fn enforce(
    revocations: Revocations,
    broker: Option<Broker>,
    keeper: Option<Keeper>,
    compute: Option<Compute>,
) -> Infallible {
    let sweep = async || {
        for user in revocations.users() {
            if let Some(broker) = &broker {
                broker.cancel(user, None, Revoked.to_string()).await;
            }
        }
        if let Some(compute) = &compute {
            compute.oust().await;
        }
        // This waits for the disk, and a full one must not hold up the next revocation.
        let (keeper, users) = (keeper.clone()?, revocations.users());
        Some(AbortOnDropHandle::new(spawn(async move {
            let reason = Revoked.to_string();
            join_all(users.into_iter().map(|user| keeper.cancel(user, None, &reason))).await;
        })))
    };
    let (mut count, mut _recording) = (0, None);
    loop {
        count = revocations.beyond(count).await;
        _recording = sweep().await;
        // A call that was let in earlier can start a job until its connection closes.
        tokio::time::sleep(Revocations::GRACE.mul_f32(1.25)).await;
        _recording = sweep().await;
    }
}
