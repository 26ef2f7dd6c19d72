use rxe_core::Slot;
use rxe_core::link::Route;

use super::*;

/// Keeps the number of each packet.
#[derive(Default)]
struct Wire {
    numbers: Vec<u32>,
    busy: Option<Slot>,
}

impl Link for Wire {
    fn send(
        &mut self,
        flow: &Flow,
        _: usize,
        write: impl FnOnce(&mut [u8]) -> bool,
    ) -> Result<(), SendError> {
        if self.busy == Some(flow.slot) {
            return Err(SendError::Busy);
        }
        let mut packet = [0; 4];
        self.numbers.extend(write(&mut packet).then(|| u32::from_le_bytes(packet)));
        Ok(())
    }
}

/// Even numbers go to slot 0, and odd ones to slot 1.
fn send(injector: &mut Injector, wire: &mut Wire, number: u32) -> Result<(), SendError> {
    let flow = Flow { route: Route::default(), slot: Slot(number as u16 % 2) };
    injector.send(wire, &flow, 4, |packet| {
        packet.copy_from_slice(&number.to_le_bytes());
        true
    })
}

fn offer(faults: &str, count: u32) -> (Injector, Wire) {
    let (mut injector, mut wire) = (Injector::new(faults.parse().unwrap()), Wire::default());
    (0..count).for_each(|number| send(&mut injector, &mut wire, number).unwrap());
    (injector, wire)
}

#[test]
fn loss_takes_its_share_and_the_seed_decides_which() {
    let (injector, wire) = offer("loss=10%,seed=7", 10_000);
    assert!((900..1100).contains(&injector.injected()));
    assert_eq!(wire.numbers.len() as u64, 10_000 - injector.injected());
    assert!(wire.numbers.is_sorted());
    assert_eq!(offer("loss=10%,seed=7", 10_000).1.numbers, wire.numbers);
    assert_ne!(offer("loss=10%,seed=8", 10_000).1.numbers, wire.numbers);
}

#[test]
fn a_run_meets_the_same_faults_as_its_packets_would_one_by_one() {
    const FAULTS: &str = "loss=2%,duplicate=1%,reorder=1%,seed=7";
    let (mut injector, mut wire) = offer(FAULTS, 0);
    let (mut run, mut singly) = (0..2000, 0);
    loop {
        let spared = injector.spares(run.len());
        wire.numbers.extend(run.by_ref().take(spared));
        injector.passed(spared);
        let Some(number) = run.next() else { break };
        send(&mut injector, &mut wire, number).unwrap();
        singly += 1;
    }
    assert_eq!(wire.numbers, offer(FAULTS, 2000).1.numbers);
    assert!((50..200).contains(&singly), "{singly} packets were taken out of the run");
}

#[test]
fn a_duplicate_follows_its_original() {
    assert_eq!(offer("duplicate=100%", 2).1.numbers, [0, 0, 1, 1]);
}

#[test]
fn a_reordered_packet_goes_behind_the_next_or_leaves_soon_alone() {
    let (mut injector, mut wire) = offer("reorder=100%", 5);
    injector.release(&mut wire, Time(0));
    assert_eq!(wire.numbers, [1, 0, 3, 2]);
    injector.release(&mut wire, injector.next_deadline().unwrap());
    assert_eq!((&wire.numbers[4..], injector.next_deadline()), (&[4][..], None));
}

#[test]
fn delayed_packets_leave_on_time_and_in_order() {
    let (mut injector, mut wire) = offer("delay=2ms", 2);
    injector.release(&mut wire, Time(1_000_000));
    send(&mut injector, &mut wire, 2).unwrap();
    injector.release(&mut wire, Time(2_999_999));
    assert_eq!((wire.numbers.len(), injector.next_deadline()), (0, Some(Time(3_000_000))));
    injector.release(&mut wire, Time(3_000_000));
    assert_eq!(wire.numbers, [0, 1]);
    assert_eq!(injector.next_deadline(), Some(Time(4_999_999)));
}

#[test]
fn delayed_packets_take_bounded_memory() {
    let (mut injector, mut wire) = offer("delay=1s", MAX_WAITING as u32);
    assert_eq!(send(&mut injector, &mut wire, 0), Err(SendError::Busy));
}

#[test]
fn a_busy_flow_keeps_its_delayed_packets_and_lets_others_pass() {
    let (mut injector, mut wire) = offer("delay=1ns", 4);
    injector.release(&mut wire, Time(0));
    wire.busy = Some(Slot(0));
    injector.release(&mut wire, Time(1));
    assert_eq!(injector.next_deadline(), None, "the link's backlog prompts the next try");
    wire.busy = None;
    injector.release(&mut wire, Time(2));
    assert_eq!(wire.numbers, [1, 3, 0, 2]);
}

#[test]
fn faults_survive_being_written_and_read() {
    let faults: Faults =
        "loss=1%, reorder=0.005,duplicate=100%,delay=1.5us,seed=7".parse().unwrap();
    let delay = Duration::from_nanos(1500);
    assert_eq!(faults, Faults { loss: 0.01, reorder: 0.005, duplicate: 1.0, delay, seed: Some(7) });
    for faults in [faults, Faults::default()] {
        assert_eq!(faults.to_string().parse(), Ok(faults));
    }
}

#[test]
fn bad_faults_are_refused_with_advice() {
    for (text, advice) in [
        ("", "NAME=VALUE"),
        ("los=1%", "expected loss, reorder"),
        ("loss=101%", "0% to 100%"),
        ("loss=NaN", "0% to 100%"),
        ("loss=1", "1% or 100%"),
        ("delay=2", "2ms"),
        ("delay=-1s", "2ms"),
        ("delay=11s", "up to 10s"),
        ("seed=x", "whole number"),
        ("loss=1%,loss=2%", "twice"),
    ] {
        let error = text.parse::<Faults>().unwrap_err().to_string();
        assert!(error.contains(advice), "{text}: {error}");
    }
}
