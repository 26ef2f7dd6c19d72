use super::at;
use crate::driving::Vigil;

/// How many of the passes, one in each microsecond of `span`, read the socket and find it empty.
fn reads(vigil: &Vigil, span: std::ops::Range<u64>) -> usize {
    span.map(at).filter(|&now| vigil.is_due(now)).inspect(|&now| vigil.found_empty(now)).count()
}

fn with_rings() -> Vigil {
    let vigil = Vigil::default();
    vigil.set_rings(true);
    vigil
}

#[test]
fn without_rings_every_pass_reads_the_socket() {
    let vigil = with_rings();
    assert!(vigil.take_over(at(0)));
    vigil.set_rings(false);
    assert!(!vigil.take_over(at(0)));
    assert_eq!(reads(&vigil, 0..1000), 1000);
}

#[test]
fn no_pass_reads_a_quiet_socket_while_the_steward_keeps_its_ticks() {
    let vigil = with_rings();
    for tick in (0..20_000).step_by(1000) {
        assert!(vigil.take_over(at(tick)));
        assert_eq!(reads(&vigil, tick..tick + 990), 0);
        vigil.hand_back(at(tick + 990), false);
        assert_eq!(reads(&vigil, tick + 990..tick + 1000), 0);
    }
}

#[test]
fn a_steward_that_gets_no_cpu_does_not_leave_the_socket_unread() {
    let vigil = with_rings();
    assert!(vigil.take_over(at(0)));
    assert_eq!([reads(&vigil, 0..2000), reads(&vigil, 2000..3000)], [0, 4]);
}

#[test]
fn one_packet_puts_the_socket_back_in_every_pass_for_a_while() {
    let vigil = with_rings();
    assert!(vigil.take_over(at(0)));
    vigil.hand_back(at(10), true);
    assert!(!vigil.take_over(at(11)));
    assert_eq!(reads(&vigil, 10..10_010), 10_000);
    assert!(vigil.take_over(at(10_011)));
}
