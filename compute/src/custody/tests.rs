use jinni_proto::v1::Policy;

use super::*;

fn name(epoch: u64) -> LaneName {
    LaneName { epoch, ..LaneName::default() }
}

fn admit(policy: Policy, now: Instant) -> Custody {
    let admit = AdmitLane { policy: Some(policy.into()), name: Some(name(1)), ..<_>::default() };
    Custody::new(&admit, 1, now)
}

#[test]
fn a_brokers_broken_stream_cannot_take_a_lane_back_from_its_new_one() {
    let mut custody = admit(Policy::default(), Instant::now());
    custody.join(7);
    assert!(custody.has_left(&name(1), 6));
    assert!(!custody.has_left(&name(1), 7) && !custody.has_left(&name(1), 8));
    assert!(!custody.has_left(&name(2), 6), "a later broker may have connected earlier");
}
