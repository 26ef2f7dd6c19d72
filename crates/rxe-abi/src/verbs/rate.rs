//! Conversions between `enum ibv_rate`, multiples of 2.5 Gb/s, and Mb/s.

use std::ffi::c_int;

const FIRST_RATE: c_int = 2;
const IBV_RATE_MAX: c_int = 0;
const NONE: c_int = -1;

const MULTIPLES: &[c_int] = &[
    1, 4, 12, 2, 8, 16, 24, 32, 48, NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE, 11, 20, 160,
    240, 320, 480,
];
const MBPS: &[c_int] = &[
    2500, 10000, 30000, 5000, 20000, 40000, 60000, 80000, 120000, 14062, 56250, 112500, 168750,
    25781, 103125, 206250, 309375, 28125, 53125, 425000, 637500, 850000, 1275000,
];

fn from_rate(table: &[c_int], rate: c_int) -> c_int {
    (FIRST_RATE..).zip(table).find(|&(known, _)| known == rate).map_or(NONE, |(_, &value)| value)
}

fn to_rate(table: &[c_int], value: c_int) -> c_int {
    let found = (FIRST_RATE..).zip(table).find(|&(_, &known)| known == value && known != NONE);
    found.map_or(IBV_RATE_MAX, |(rate, _)| rate)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_rate_to_mult(rate: c_int) -> c_int {
    from_rate(MULTIPLES, rate)
}

#[unsafe(no_mangle)]
extern "C" fn mult_to_ibv_rate(multiple: c_int) -> c_int {
    to_rate(MULTIPLES, multiple)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_rate_to_mbps(rate: c_int) -> c_int {
    from_rate(MBPS, rate)
}

#[unsafe(no_mangle)]
extern "C" fn mbps_to_ibv_rate(mbps: c_int) -> c_int {
    to_rate(MBPS, mbps)
}

#[test]
fn rates_convert_both_ways_and_unknown_ones_do_not() {
    assert_eq!((ibv_rate_to_mult(3), mult_to_ibv_rate(4)), (4, 3));
    assert_eq!((ibv_rate_to_mbps(24), mbps_to_ibv_rate(1275000)), (1275000, 24));
    assert_eq!((ibv_rate_to_mult(0), ibv_rate_to_mult(11), ibv_rate_to_mbps(25)), (-1, -1, -1));
    assert_eq!((mult_to_ibv_rate(-1), mbps_to_ibv_rate(7)), (0, 0));
}
