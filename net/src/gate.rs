//! What every call must pass before a service sees it: the caller's protocol and role.

use http::{HeaderMap, HeaderValue};
use jinni_proto::{PROTOCOL, UserId, VERSION};
use tonic::Status;

use crate::{Peer, Role};

const PROTOCOL_HEADER: &str = "jinni-protocol";
const VERSION_HEADER: &str = "jinni-version";
pub(crate) const USER_HEADER: &str = "jinni-user";

pub(crate) fn stamp(headers: &mut HeaderMap, acting_for: Option<UserId>) {
    headers.remove(USER_HEADER);
    if let Some(Ok(user)) = acting_for.map(|user| user.to_string().parse()) {
        headers.insert(USER_HEADER, user);
    }
    headers.insert(PROTOCOL_HEADER, PROTOCOL.into());
    headers.insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
}

/// Returns who the call is from: a member may act for any user, with no more than a member's rights.
///
/// A caller that states no protocol, such as a generic gRPC tool, is taken to speak this one.
pub(crate) fn admit(peer: Peer, headers: &HeaderMap) -> Result<Peer, Status> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    if let Some(theirs) = header(PROTOCOL_HEADER).filter(|it| it.parse() != Ok(PROTOCOL)) {
        return Err(Status::failed_precondition(format!(
            "Jinni {} (protocol {theirs}) cannot work with this node's Jinni {VERSION} (protocol \
             {PROTOCOL}); upgrade the older one",
            header(VERSION_HEADER).unwrap_or("of an unknown version"),
        )));
    }
    if peer.role == Role::Guest {
        return Err(Status::permission_denied(
            "this node cannot confine a guest's work, so it admits no guests; ask the admin for a \
             member's token",
        ));
    }
    match header(USER_HEADER) {
        Some(user) => Ok(Peer { user: user.parse()?, role: Role::Member, ..peer }),
        None => Ok(peer),
    }
}

#[cfg(test)]
mod tests {
    use jinni_proto::NodeId;

    use super::*;

    fn call_from(protocol: &'static str, version: &'static str) -> Result<Peer, Status> {
        let peer = Peer { node: NodeId::random(), user: UserId::random(), role: Role::Member };
        let mut headers = HeaderMap::new();
        headers.insert(PROTOCOL_HEADER, HeaderValue::from_static(protocol));
        headers.insert(VERSION_HEADER, HeaderValue::from_static(version));
        admit(peer, &headers)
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
