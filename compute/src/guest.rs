//! What a host takes on no guest's word, and keeps from it, on the guest's own stream of work.

use jinni_proto::{
    UserId,
    v1::{FromHost, ToHost, from_host, to_host},
};

/// Replaces all that a request says about its sender with what the sender's credential says.
pub(crate) fn restrain(request: ToHost, user: UserId) -> ToHost {
    use to_host::Frame::{Admit, Cancel, Claim, Close, Pong, Recall, Receipt, Tasks};
    let frame = request.frame.map(|frame| match frame {
        Admit(mut admit) => {
            (admit.user, admit.guest) = (user.to_wire(), true);
            admit.policy.get_or_insert_default().restrain_guest();
            Admit(admit)
        }
        Claim(mut claim) => {
            claim.user = user.to_wire();
            Claim(claim)
        }
        // These reach only the lanes of the same stream.
        Cancel(_) | Close(_) | Pong(_) | Recall(_) | Receipt(_) | Tasks(_) => frame,
    });
    ToHost { frame }
}

/// Leaves out which blobs the host has, since most are other users'.
pub(crate) fn censor(mut reply: FromHost) -> Option<FromHost> {
    match &mut reply.frame {
        Some(from_host::Frame::Stock(_)) => return None,
        Some(from_host::Frame::Welcome(welcome)) => welcome.stock = None,
        _ => {}
    }
    Some(reply)
}

#[cfg(test)]
mod tests {
    use jinni_proto::v1::{AdmitLane, Claim, Policy};

    use super::*;

    #[test]
    fn a_guest_cannot_say_who_it_is_or_go_first() {
        let [guest, member] = [(); 2].map(|()| UserId::random());
        let admit = |user: UserId, guest, priority, start_at_once| {
            let policy = Some(Box::new(Policy { priority, start_at_once, ..<_>::default() }));
            let admit = AdmitLane { user: user.to_wire(), guest, policy, ..<_>::default() };
            ToHost { frame: Some(to_host::Frame::Admit(admit)) }
        };
        assert_eq!(restrain(admit(member, false, 9, true), guest), admit(guest, true, 0, false));
        let claim = |user: UserId| ToHost {
            frame: Some(to_host::Frame::Claim(Claim { user: user.to_wire(), ..<_>::default() })),
        };
        assert_eq!(restrain(claim(member), guest), claim(guest));
    }
}
