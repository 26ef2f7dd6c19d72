use super::at;
use crate::driving::{Post, Presence, Stance, Watch};

const LONE: Post = Post { earlier: 0, signaled: true };

/// Whether each of `count` posts at that time may wait, with the steward standing by.
fn holds(presence: &Presence, time: u64, count: usize) -> Vec<bool> {
    (0..count).map(|_| presence.may_hold(LONE, Watch::Standby, || at(time))).collect()
}

/// A wait that runs a pass and ends at once.
fn wait(presence: &Presence, time: u64) {
    let seat = presence.take_seat(at(time), at(time + 10_000)).unwrap();
    presence.taken(at(time));
    presence.rise(seat, at(time));
}

#[test]
fn a_poller_that_walks_away_is_first_busy_then_away_then_absent() {
    let presence = Presence::default();
    assert_eq!(presence.stance(at(0)), Stance::Absent);
    presence.polled(at(0), true);
    assert_eq!(presence.stance(at(10)), Stance::Polling);
    presence.polled(at(20), false);
    let stances = [30, 500, 5000].map(|time| presence.stance(at(time)));
    assert_eq!(stances, [Stance::Busy, Stance::Away, Stance::Absent]);
}

#[test]
fn the_poll_after_arming_is_not_taken_for_polling() {
    let presence = Presence::default();
    assert!(presence.armed(at(0)));
    presence.polled(at(1), true);
    assert_eq!(presence.stance(at(2)), Stance::Away);
}

#[test]
fn an_event_loop_is_trusted_to_come_back_until_it_sleeps_without_the_socket() {
    let presence = Presence::default();
    wait(&presence, 0);
    assert!(!presence.armed(at(10)) && presence.will_wait());
    assert_eq!(presence.stance(at(20)), Stance::Busy);
    presence.dismissed();
    assert!(presence.armed(at(30)) && !presence.will_wait());
}

#[test]
fn a_long_turn_runs_the_protocol_in_its_polls() {
    let presence = Presence::default();
    wait(&presence, 0);
    assert!(!presence.armed(at(100)) && presence.will_wait());
    assert!(!presence.armed(at(400)) && !presence.will_wait());
}

#[test]
fn a_turn_that_serves_many_connections_is_still_a_turn() {
    let presence = Presence::default();
    wait(&presence, 0);
    assert!((1..100).all(|connection| !presence.armed(at(connection * 100))));
    assert_eq!(presence.stance(at(9_950)), Stance::Busy);
}

#[test]
fn a_program_that_waited_once_and_now_blocks_elsewhere_is_found_out() {
    let (pausing, restless) = (Presence::default(), Presence::default());
    wait(&pausing, 0);
    assert!(pausing.armed(at(3_000)) && pausing.armed(at(3_100)));
    wait(&restless, 0);
    assert_eq!((1..200).find(|ms| restless.armed(at(ms * 1000))), Some(100));
}

#[test]
fn a_seat_that_is_never_given_back_runs_out() {
    let presence = Presence::default();
    presence.take_seat(at(0), at(10_000)).unwrap();
    assert_eq!(presence.stance(at(9_000)), Stance::Waiting);
    assert_eq!(presence.stance(at(10_000)), Stance::Absent);
}

#[test]
fn a_throng_of_sleepers_is_left_to_the_steward_for_a_while() {
    let presence = Presence::default();
    let sit = |time| presence.take_seat(at(time), at(time + 10_000));
    let seats = [sit(0).unwrap(), sit(1).unwrap()];
    assert_eq!(sit(2), None);
    assert_eq!(presence.stance(at(3)), Stance::Away);
    seats.into_iter().for_each(|seat| presence.rise(seat, at(4)));
    assert!(presence.armed(at(5)));
    assert_eq!(sit(6), None);
    assert!(sit(10_002).is_some());
}

#[test]
fn a_lone_post_leaves_at_once_and_those_after_it_together() {
    let presence = Presence::default();
    presence.polled(at(0), true);
    assert_eq!(holds(&presence, 1, 3), [false, true, true]);
    presence.polled(at(2), true);
    assert_eq!(holds(&presence, 3, 1), [false]);
}

#[test]
fn after_a_turn_of_many_replies_even_the_first_waits() {
    let presence = Presence::default();
    wait(&presence, 0);
    holds(&presence, 1, 20);
    wait(&presence, 100);
    assert_eq!(holds(&presence, 101, 1), [true]);
}

#[test]
fn a_slow_event_loop_holds_no_reply() {
    let presence = Presence::default();
    wait(&presence, 0);
    assert_eq!(holds(&presence, 10, 5), [false, false, false, true, true]);
    assert_eq!(holds(&presence, 300, 1), [false]);
}

#[test]
fn no_post_waits_for_a_thread_that_sleeps() {
    let presence = Presence::default();
    presence.take_seat(at(0), at(10_000)).unwrap();
    presence.taken(at(0));
    assert_eq!(holds(&presence, 1, 8), [false; 8]);
}

#[test]
fn nobody_holds_a_post_for_an_application_that_is_not_driving_unless_an_ack_will_come() {
    let presence = Presence::default();
    let held = |earlier, watch| presence.may_hold(Post { earlier, ..LONE }, watch, || at(0));
    assert!(!held(3, Watch::Attentive) && held(100, Watch::Attentive));
    assert!(!held(100, Watch::Asleep));
}

#[test]
fn a_burst_ends_at_a_rare_signal_or_when_it_is_long() {
    let presence = Presence::default();
    let held =
        |signaled| presence.may_hold(Post { earlier: 1, signaled }, Watch::Standby, || at(0));
    assert!((0..99).all(|_| held(false)) && !held(true));
    assert_eq!((0..128).filter(|_| !held(true)).count(), 1);
}
