//! Ends the work of revoked users.

use std::convert::Infallible;

use futures::future::join_all;
use jinni_broker::{Broker, Keeper};
use jinni_compute::Compute;
use jinni_net::{Revocations, Revoked};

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
        if let Some(keeper) = &keeper {
            let reason = Revoked.to_string();
            let cancel = |user| keeper.cancel(user, None, &reason);
            // This waits for the disk, and a full one must not hold up the next revocation.
            let recorded = join_all(revocations.users().into_iter().map(cancel));
            let _ = tokio::time::timeout(Revocations::GRACE, recorded).await;
        }
    };
    let mut count = 0;
    loop {
        count = revocations.beyond(count).await;
        sweep().await;
        // A call that was let in earlier can start a job until its connection closes.
        tokio::time::sleep(Revocations::GRACE.mul_f32(1.25)).await;
        sweep().await;
    }
}
