//! Big-endian fields at fixed offsets.
//!
//! Offsets are constants and a MAD's length is checked first, so no access can be out of range.

#[derive(Clone, Copy)]
pub(super) struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    pub fn array<const N: usize>(self, at: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[at + index])
    }

    pub fn u8(self, at: usize) -> u8 {
        self.0[at]
    }

    pub fn u16(self, at: usize) -> u16 {
        u16::from_be_bytes(self.array(at))
    }

    pub fn u24(self, at: usize) -> u32 {
        self.u32(at) >> 8
    }

    pub fn u32(self, at: usize) -> u32 {
        u32::from_be_bytes(self.array(at))
    }

    pub fn u64(self, at: usize) -> u64 {
        u64::from_be_bytes(self.array(at))
    }

    /// The `width` bits of one byte, from bit `lowest` up.
    pub fn bits(self, at: usize, lowest: u8, width: u8) -> u8 {
        self.0[at] >> lowest & ((1 << width) - 1)
    }

    pub fn flag(self, at: usize, bit: u8) -> bool {
        self.bits(at, bit, 1) == 1
    }

    pub fn rest(self, at: usize) -> Vec<u8> {
        self.0[at..].to_vec()
    }
}

/// Writes into bytes that start as zeros.
pub(super) struct Writer<'a>(pub &'a mut [u8]);

impl Writer<'_> {
    /// Writes as much of `bytes` as fits.
    pub fn bytes(&mut self, at: usize, bytes: &[u8]) {
        self.0[at..].iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
    }

    pub fn u8(&mut self, at: usize, value: u8) {
        self.0[at] = value;
    }

    pub fn u16(&mut self, at: usize, value: u16) {
        self.bytes(at, &value.to_be_bytes());
    }

    pub fn u24(&mut self, at: usize, value: u32) {
        self.bytes(at, &value.to_be_bytes()[1..]);
    }

    pub fn u32(&mut self, at: usize, value: u32) {
        self.bytes(at, &value.to_be_bytes());
    }

    pub fn u64(&mut self, at: usize, value: u64) {
        self.bytes(at, &value.to_be_bytes());
    }

    /// Writes `value`, or the largest value that fits, into `width` bits from bit `lowest` up.
    pub fn bits(&mut self, at: usize, lowest: u8, width: u8, value: u8) {
        self.0[at] |= value.min((1 << width) - 1) << lowest;
    }

    pub fn flag(&mut self, at: usize, bit: u8, value: bool) {
        self.bits(at, bit, 1, value.into());
    }
}
