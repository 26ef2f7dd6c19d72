//! Arithmetic on polynomials modulo the CRC's, bit-reflected as in its register: a zero bit
//! through the register multiplies it by x.

pub(super) const POLYNOMIAL: u32 = 0xedb8_8320;
/// The polynomial 1.
pub const ONE: u32 = 1 << 31;

const fn times_x(value: u32) -> u32 {
    (value >> 1) ^ ((value & 1) * POLYNOMIAL)
}

const fn over_x(value: u32) -> u32 {
    let carry = value >> 31;
    (value ^ (carry * POLYNOMIAL)) << 1 | carry
}

/// The product of two polynomials.
pub const fn multiply(mut a: u32, mut b: u32) -> u32 {
    let mut product = 0;
    while b != 0 {
        product ^= (b >> 31) * a;
        (a, b) = (times_x(a), b << 1);
    }
    product
}

/// What `register` becomes as `bytes` zero bytes go through it, or with a negative count are taken
/// back.
pub const fn shift(mut register: u32, bytes: isize) -> u32 {
    let mut bits = 0;
    while bits < 8 * bytes.abs() {
        register = if bytes > 0 { times_x(register) } else { over_x(register) };
        bits += 1;
    }
    register
}
