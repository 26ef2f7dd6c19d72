use super::{at, us};
use crate::driving::Spinner;

/// A wait for something that comes `after` so many microseconds. Returns for how many it spun.
fn wait(spinner: &mut Spinner, after: u64) -> u64 {
    spinner.begin(at(0));
    let spun = (0..after).take_while(|&time| spinner.spins(at(time))).count() as u64;
    spinner.end(true);
    spun
}

#[test]
fn a_near_answer_is_always_spun_for() {
    let mut spinner = Spinner::new();
    assert!((0..1000).all(|_| wait(&mut spinner, 30) == 30));
}

#[test]
fn a_far_answer_costs_about_a_microsecond_of_spinning() {
    let mut spinner = Spinner::new();
    let spins: Vec<_> = (0..6400).map(|_| wait(&mut spinner, 500)).collect();
    assert_eq!(spins.iter().max(), Some(&50));
    assert!(spins.iter().sum::<u64>() < 6400);
}

#[test]
fn spinning_outlasts_a_hiccup_and_resumes_after_a_slow_spell() {
    let mut spinner = Spinner::new();
    wait(&mut spinner, 500);
    assert_eq!(wait(&mut spinner, 30), 30);
    (0..1000).for_each(|_| _ = wait(&mut spinner, 500));
    (0..64).for_each(|_| _ = wait(&mut spinner, 30));
    assert!((0..100).all(|_| wait(&mut spinner, 30) == 30));
}

#[test]
fn a_packet_prolongs_a_spin_but_starts_none() {
    let mut spinner = Spinner::new();
    spinner.begin(at(0));
    spinner.heard(at(40));
    assert!(spinner.spins(at(80)) && !spinner.spins(at(90)));
    spinner.heard(at(200));
    assert!(!spinner.spins(at(201)));
}

#[test]
fn a_wait_that_is_kept_awake_tires_and_the_next_is_fresh() {
    let mut spinner = Spinner::new();
    spinner.begin(at(0));
    let tired = [(); 3].map(|()| (spinner.spent(us(45)), spinner.is_tired()).1);
    assert_eq!(tired, [false, false, true]);
    spinner.begin(at(200));
    assert!(!spinner.is_tired());
}
