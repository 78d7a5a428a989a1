//! A host keeps no work of a revoked user, whichever broker sent it.

use jinni_net::{Revocations, Revoked};
use jinni_proto::{UserId, v1::AdmitLane};

use super::Host;
use crate::litter;

impl Host {
    pub(super) fn check_standing(&self, admit: &AdmitLane) -> Result<(), String> {
        let is_revoked = UserId::from_wire(&admit.user).is_ok_and(|it| self.revoked().contains(it));
        if is_revoked { Err(Revoked.to_string()) } else { Ok(()) }
    }

    /// Lanes that wait for a broker go too, and so do idle runners and set-up folders.
    pub(super) fn oust(&mut self) {
        let revoked = self.revoked().clone();
        let lanes = self.lanes.iter().filter(|(_, lane)| revoked.contains(lane.code.user));
        for key in lanes.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.refuse(key, Revoked.to_string());
        }
        self.runners.retain(|_, runner| !revoked.contains(runner.code.user));
        let setups: Vec<_> = revoked.users().iter().map(|it| self.options.setups(*it)).collect();
        tokio::task::spawn_blocking(move || setups.iter().for_each(|it| litter::remove(it)));
    }

    fn revoked(&self) -> &Revocations {
        self.surroundings.dialer.identity().revocations()
    }
}
