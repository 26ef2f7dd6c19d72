use std::time::Duration;

use super::{at, us};
use crate::Time;
use crate::driving::{Pass, Rest, Stance, Steward, Watch};

const NOTHING: Pass = Pass { received: false, served: false, worked: false, more: false };
const MESSAGE: Pass = Pass { received: true, worked: true, ..NOTHING };
const ONE_SIDED: Pass = Pass { served: true, ..MESSAGE };

/// One wake-up, with a timer due in 300 µs.
fn wake(steward: &mut Steward, stance: Stance, pass: Pass, quiet: Duration) -> Rest {
    let Some(mut shift) = steward.wake(stance, || false) else {
        return Rest { watch: Watch::Standby, timeout: None };
    };
    shift.goes_on(pass, quiet, stance);
    steward.rest(shift, stance, at(300), at(0))
}

/// How many needless wake-ups it takes until it stands by.
fn proof(steward: &mut Steward, stance: Stance) -> usize {
    let mut stands_by = || wake(steward, stance, MESSAGE, us(0)).watch == Watch::Standby;
    (1..1000).find(|_| stands_by()).unwrap()
}

#[test]
fn it_stands_by_for_an_application_that_polls_or_waits() {
    for stance in [Stance::Polling, Stance::Waiting, Stance::Busy] {
        assert_eq!(proof(&mut Steward::default(), stance), 4);
    }
}

#[test]
fn it_never_stands_by_while_one_sided_requests_find_the_application_busy() {
    let mut steward = Steward::default();
    for _ in 0..100 {
        assert_eq!(wake(&mut steward, Stance::Busy, ONE_SIDED, us(0)).watch, Watch::Attentive);
    }
}

#[test]
fn each_time_that_work_is_stranded_it_asks_for_more_proof_up_to_a_limit() {
    let mut steward = Steward::default();
    let proofs = [(); 8].map(|()| {
        let proof = proof(&mut steward, Stance::Polling);
        assert_eq!(wake(&mut steward, Stance::Away, MESSAGE, us(0)).watch, Watch::Attentive);
        proof
    });
    assert_eq!(proofs, [4, 8, 16, 32, 64, 128, 256, 256]);

    proof(&mut steward, Stance::Polling);
    (0..5).for_each(|_| _ = wake(&mut steward, Stance::Polling, NOTHING, us(0)));
    wake(&mut steward, Stance::Away, MESSAGE, us(0));
    assert_eq!(proof(&mut steward, Stance::Polling), 4);
}

#[test]
fn it_keeps_near_timers_only_for_an_application_that_does_not() {
    let timeout = |stance| wake(&mut Steward::default(), stance, NOTHING, us(0)).timeout;
    assert_eq!((timeout(Stance::Away), timeout(Stance::Waiting)), (Some(us(300)), None));
}

#[test]
fn it_sleeps_only_when_the_shard_is_idle_and_the_application_absent() {
    let watch = |stance, quiet| wake(&mut Steward::default(), stance, NOTHING, us(quiet)).watch;
    assert_eq!(watch(Stance::Absent, 1_100), Watch::Asleep);
    assert_eq!(watch(Stance::Absent, 900), Watch::Attentive);
    assert_eq!(watch(Stance::Away, 20_000), Watch::Attentive);
}

#[test]
fn packets_that_are_rarer_than_ticks_start_none() {
    let rest = |gap, passes: &[Pass]| {
        let mut steward = Steward::default();
        let mut shift = steward.wake(Stance::Absent, || false).unwrap();
        for (&pass, quiet) in passes.iter().zip([gap, 1]) {
            shift.goes_on(pass, us(quiet), Stance::Absent);
        }
        steward.rest(shift, Stance::Absent, at(5_000), at(0))
    };
    let (asleep, ticking) = (Watch::Asleep, Watch::Attentive);
    assert_eq!(rest(3_000, &[MESSAGE, NOTHING]), Rest { watch: asleep, timeout: Some(us(5_000)) });
    assert_eq!(rest(300, &[MESSAGE, NOTHING]), Rest { watch: ticking, timeout: None });
    assert_eq!(rest(3_000, &[MESSAGE]).watch, ticking);
}

#[test]
fn it_does_not_sleep_on_what_another_thread_did_after_its_last_pass() {
    let mut steward = Steward::default();
    let mut shift = steward.wake(Stance::Absent, || false).unwrap();
    shift.goes_on(NOTHING, us(20_000), Stance::Absent);
    shift.disturbed();
    assert_eq!(steward.rest(shift, Stance::Absent, Time::NEVER, at(0)).watch, Watch::Attentive);
}

#[test]
fn an_idle_shard_with_no_timer_sleeps_without_end() {
    let mut steward = Steward::default();
    let mut shift = steward.wake(Stance::Absent, || false).unwrap();
    shift.goes_on(NOTHING, us(20_000), Stance::Absent);
    let rest = steward.rest(shift, Stance::Absent, Time::NEVER, at(0));
    assert_eq!(rest, Rest { watch: Watch::Asleep, timeout: None });
}

#[test]
fn it_spins_briefly_between_brisk_requests_but_never_beside_the_application() {
    let mut shift = Steward::default().wake(Stance::Absent, || false).unwrap();
    assert!(shift.goes_on(ONE_SIDED, us(5_000), Stance::Absent));
    assert!(!shift.goes_on(NOTHING, us(1), Stance::Absent));
    assert!(shift.goes_on(ONE_SIDED, us(20), Stance::Absent));
    assert!(shift.goes_on(NOTHING, us(40), Stance::Absent));
    assert!(!shift.goes_on(NOTHING, us(40), Stance::Away));
    assert!(!shift.goes_on(NOTHING, us(60), Stance::Absent));
}
