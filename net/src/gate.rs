//! What every call must pass before a service sees it: the caller's protocol, standing and role.

use http::{HeaderMap, HeaderValue};
use jinni_proto::{NodeId, PROTOCOL, UserId, VERSION};
use tonic::Status;

use crate::{Peer, Revocations, Revoked, Role, access::SHARE_REVOCATIONS};

const PROTOCOL_HEADER: &str = "jinni-protocol";
const VERSION_HEADER: &str = "jinni-version";
pub(crate) const USER_HEADER: &str = "jinni-user";
/// It is part of the user's id, so that nothing can read the one and overlook the other.
const GUEST_PREFIX: &str = "guest:";

pub(crate) fn stamp(headers: &mut HeaderMap, acting_for: Option<(UserId, Role)>) {
    headers.remove(USER_HEADER);
    let prefix = |role| if role == Role::Guest { GUEST_PREFIX } else { "" };
    if let Some(Ok(user)) = acting_for.map(|(user, role)| format!("{}{user}", prefix(role)).parse())
    {
        headers.insert(USER_HEADER, user);
    }
    headers.insert(PROTOCOL_HEADER, PROTOCOL.into());
    headers.insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
}

/// Returns who the call is from: a member may act for any user, with no more than a member's rights.
///
/// A caller that states no protocol, such as a generic gRPC tool, is taken to speak this one.
pub(crate) fn admit(
    peer: Peer,
    path: &str,
    headers: &HeaderMap,
    revocations: &Revocations,
) -> Result<Peer, Status> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    if let Some(theirs) = header(PROTOCOL_HEADER).filter(|it| it.parse() != Ok(PROTOCOL)) {
        return Err(Status::failed_precondition(format!(
            "Jinni {} (protocol {theirs}) cannot work with this node's Jinni {VERSION} (protocol \
             {PROTOCOL}); upgrade the older one",
            header(VERSION_HEADER).unwrap_or("of an unknown version"),
        )));
    }
    let caller = match header(USER_HEADER) {
        Some(user) if peer.role != Role::Guest => on_behalf(peer, user)?,
        _ => peer,
    };
    let is_revoked = revocations.contains(peer.user) || revocations.contains(caller.user);
    if is_revoked && path != SHARE_REVOCATIONS {
        return Err(Revoked.into());
    }
    if !caller.role.may_call(path) {
        return Err(Status::permission_denied(format!(
            "a {} may not call {}; ask the admin for a member's token",
            caller.role,
            path.trim_start_matches('/'),
        )));
    }
    Ok(caller)
}

fn on_behalf(peer: Peer, user: &str) -> Result<Peer, Status> {
    let Some(guest) = user.strip_prefix(GUEST_PREFIX) else {
        return Ok(Peer { user: user.parse()?, role: Role::Member, ..peer });
    };
    // A node owns its leases, and a guest must not pass for the node that speaks for it.
    let node = NodeId::of_key(format!("{} {guest}", peer.node).as_bytes());
    Ok(Peer { node, user: guest.parse()?, role: Role::Guest })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call_from(protocol: &'static str, version: &'static str) -> Result<Peer, Status> {
        let peer = Peer { node: NodeId::random(), user: UserId::random(), role: Role::Member };
        let mut headers = HeaderMap::new();
        headers.insert(PROTOCOL_HEADER, HeaderValue::from_static(protocol));
        headers.insert(VERSION_HEADER, HeaderValue::from_static(version));
        admit(peer, "/", &headers, &Revocations::new(Vec::new().into()))
    }

    #[test]
    fn another_release_with_the_same_protocol_is_admitted() {
        assert!(call_from("1", "0.1.99").is_ok());
    }

    #[test]
    fn another_protocol_is_refused_with_both_versions() {
        let refusal = call_from("2", "7.0.0").unwrap_err();
        assert!(refusal.message().contains("Jinni 7.0.0 (protocol 2)"), "{refusal}");
        assert!(refusal.message().contains(&format!("Jinni {VERSION} (protocol 1)")), "{refusal}");
    }
}
