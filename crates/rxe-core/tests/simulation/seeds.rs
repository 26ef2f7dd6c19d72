//! The model under many seeds, and under properties for each service, MTU and address family.

use std::panic;

use proptest::prelude::*;
use rxe_core::Mtu;
use rxe_core::counters::Counter;
use rxe_core::link::Reach;
use rxe_core::qp::QpKind;

use crate::model::{self, Scenario};
use crate::rig::{Family, Faults, World};

const KINDS: [QpKind; 4] = [QpKind::Rc, QpKind::XrcSend, QpKind::Uc, QpKind::Ud];

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

fn play(scenario: Scenario) -> World {
    let seed = scenario.seed;
    panic::catch_unwind(|| model::check(&scenario)).unwrap_or_else(|_| {
        panic!("{scenario:?}\nreplay: RXE_SEED={seed} cargo test -p rxe-core --test simulation any_seed")
    })
}

fn counts(world: &World) -> Vec<u64> {
    let total = |&counter| (0..world.hosts.len()).map(|host| world.count(host, counter)).sum();
    Counter::ALL.iter().map(total).collect()
}

/// Plays the seeds, and checks that they cause all the `troubles`. `RXE_SEEDS` says how many, and
/// `RXE_SEED` which is the first.
fn play_all(scenario: impl Fn(u64) -> Scenario, troubles: &[Counter]) {
    let first = setting("RXE_SEED");
    let count = setting("RXE_SEEDS").unwrap_or(if first.is_some() { 1 } else { 300 });
    let mut totals = vec![0; Counter::ALL.len()];
    for seed in (first.unwrap_or(0)..).take(count as usize) {
        totals
            .iter_mut()
            .zip(counts(&play(scenario(seed))))
            .for_each(|(total, more)| *total += more);
    }
    for (counter, total) in Counter::ALL.iter().zip(&totals).filter(|(_, total)| **total > 0) {
        println!("{total:>14} {counter}");
    }

    for &trouble in troubles {
        assert!(count < 100 || totals[trouble as usize] > 0, "no seed caused {trouble}");
    }
}

#[test]
fn any_seed_agrees_with_the_model() {
    use Counter::*;
    let troubles = [Probes, Timeouts, ImpliedNaks, Duplicates, RnrNaksSent, AccessErrors, BadIcrc];
    play_all(Scenario::from_seed, &[&troubles[..], &[ResponsesDeferred]].concat());
}

#[test]
fn any_seed_agrees_with_it_through_shared_memory_too() {
    use Counter::*;
    play_all(
        |seed| Scenario::from_seed(seed).with_rings(),
        &[OutOfOrder, RnrNaksSent, AccessErrors],
    );
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        let [first, second] = [seed; 2].map(Scenario::from_seed).map(play);
        assert_eq!((first.now(), counts(&first)), (second.now(), counts(&second)));
    }
}

#[test]
fn every_service_delivers_everything_at_every_mtu_in_both_families_on_both_carriers() {
    for (seed, kind) in (0..).zip(KINDS) {
        for (mtu, family) in Mtu::ALL.into_iter().flat_map(|mtu| Family::BOTH.map(|f| (mtu, f))) {
            let seed = seed << 8 | u64::from(mtu.code()) << 1 | family as u64;
            let scenario = Scenario::transfer(seed, kind, mtu, family, Faults::default());
            model::check(&scenario);
            model::check(&Scenario { reach: Reach::Ring { capacity: 64 << 10 }, ..scenario });
        }
    }
}

fn faults() -> impl Strategy<Value = Faults> {
    (0.0..0.3, 0.0..0.3, 0.0..0.3, 0.0..0.1, 0.0..0.2).prop_map(
        |(loss, duplication, reordering, corruption, busy)| Faults {
            loss,
            duplication,
            reordering,
            corruption,
            busy,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, failure_persistence: None, ..Default::default() })]

    #[test]
    fn reliable_work_has_exact_data_and_completes_once_in_order(
        seed: u64,
        kind in prop::sample::select(&KINDS[..2]),
        mtu in prop::sample::select(&Mtu::ALL[..]),
        family in prop::sample::select(&Family::BOTH[..]),
        faults in faults(),
    ) {
        model::check(&Scenario::transfer(seed, kind, mtu, family, faults));
    }

    #[test]
    fn unreliable_messages_arrive_whole_or_not_at_all(
        seed: u64,
        kind in prop::sample::select(&KINDS[2..]),
        mtu in prop::sample::select(&Mtu::ALL[..]),
        family in prop::sample::select(&Family::BOTH[..]),
        faults in faults(),
    ) {
        model::check(&Scenario::transfer(seed, kind, mtu, family, faults));
    }
}
