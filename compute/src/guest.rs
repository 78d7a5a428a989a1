//! What a host takes on no guest's word: who it is on its own stream of work, and what its runner
//! has left in a folder.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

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

/// Moves the file that a runner has `left`, if it has, to where only the host can write.
///
/// It could be a link to one of the host's own files, or become one after a look. So the look
/// comes after the move.
pub(crate) fn take_file(left: &Path, taken: PathBuf, size: u64) -> io::Result<Option<PathBuf>> {
    match fs::rename(left, &taken) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        moved => moved?,
    }
    let facts = taken.symlink_metadata()?;
    if !facts.is_file() || facts.len() != size {
        return Err(io::Error::other("it is not a plain file of the stated size"));
    }
    Ok(Some(taken))
}

#[cfg(test)]
mod tests {
    use jinni_proto::v1::{AdmitLane, Claim, Policy};

    use super::*;

    #[test]
    fn only_a_plain_file_of_the_stated_size_is_a_result() {
        let folder = tempfile::tempdir().unwrap();
        let [left, taken, secret] = ["left", "taken", "secret"].map(|it| folder.path().join(it));
        let take = |size| take_file(&left, taken.clone(), size);
        assert_eq!(take(6).unwrap(), None);
        // A link is as long as the name in it.
        fs::write(secret, "secret").unwrap();
        std::os::unix::fs::symlink("secret", &left).unwrap();
        assert!(take(6).is_err());
        fs::write(&left, "result").unwrap();
        assert!(take(1).is_err());
        fs::write(&left, "result").unwrap();
        assert_eq!(take(6).unwrap(), Some(taken));
    }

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
