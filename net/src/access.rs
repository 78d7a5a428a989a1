//! Which roles may call each method.

use crate::Role::{self, Guest, Member};

/// Each method, and the least role that may call it. A guest may call no method that is missing.
///
/// A service that admits guests must itself keep each to what is its own.
const METHODS: &[(&str, Role)] = &[
    ("/grpc.health.v1.Health/Check", Guest),
    ("/grpc.health.v1.Health/Watch", Guest),
    ("/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", Guest),
    ("/jinni.v1.Admin/Change", Member),
    ("/jinni.v1.Admin/Inspect", Member),
    ("/jinni.v1.Broker/Hosts", Guest),
    ("/jinni.v1.Broker/Run", Guest),
    ("/jinni.v1.Compute/Work", Guest),
    ("/jinni.v1.Detached/Collect", Guest),
    ("/jinni.v1.Detached/Read", Guest),
    ("/jinni.v1.Detached/Release", Guest),
    ("/jinni.v1.Detached/Submit", Guest),
    ("/jinni.v1.Doctor/DialBack", Member),
    ("/jinni.v1.Doctor/Examine", Member),
    ("/jinni.v1.Holds/Hold", Member),
    ("/jinni.v1.Jobs/Cancel", Guest),
    ("/jinni.v1.Jobs/List", Guest),
    ("/jinni.v1.Jobs/Show", Guest),
    ("/jinni.v1.Jobs/Tally", Guest),
    ("/jinni.v1.Lookup/Browse", Guest),
    // A watch has a lease too, and only a lease's owner can renew or cancel it.
    ("/jinni.v1.Lookup/Cancel", Guest),
    ("/jinni.v1.Lookup/Modify", Member),
    ("/jinni.v1.Lookup/Query", Guest),
    ("/jinni.v1.Lookup/Refer", Member),
    ("/jinni.v1.Lookup/Register", Member),
    ("/jinni.v1.Lookup/Renew", Guest),
    ("/jinni.v1.Lookup/Watch", Guest),
    // What it carries is signed.
    (SHARE_REVOCATIONS, Guest),
    ("/jinni.v1.Store/Keep", Guest),
    ("/jinni.v1.Store/Probe", Guest),
    ("/jinni.v1.Store/Read", Guest),
    ("/jinni.v1.Store/Receive", Guest),
];

/// The one method that a revoked user may call, and learn from that it is revoked.
pub(crate) const SHARE_REVOCATIONS: &str = "/jinni.v1.Revocations/Share";

impl Role {
    /// The least role that may call the method with this path, if it is one of Jinni's own.
    pub fn required_for(path: &str) -> Option<Self> {
        METHODS.iter().find(|(method, _)| *method == path).map(|(_, role)| *role)
    }

    /// The services that members publish are for members.
    pub(crate) fn may_call(self, path: &str) -> bool {
        self >= Self::required_for(path).unwrap_or(Member)
    }
}
