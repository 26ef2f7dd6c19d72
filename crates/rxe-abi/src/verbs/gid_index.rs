//! The source GID's index in an address vector, whose field for it has only 8 bits.
//!
//! A higher index travels in `dlid`, which RoCE does not use, with the table's empty index in the
//! field. So a program that loses `dlid` is refused, and does not send from a wrong address.

use rxe_net::interface::{ESCAPE_INDEX, MAX_GIDS};

use crate::sys::ibv_ah_attr;

impl ibv_ah_attr {
    pub fn source_index(&self) -> usize {
        let wide = usize::from(self.dlid);
        match self.grh.sgid_index {
            ESCAPE_INDEX if (ESCAPE_INDEX.into()..MAX_GIDS).contains(&wide) => wide,
            index => index.into(),
        }
    }

    pub fn with_source_index(mut self, index: usize) -> Self {
        (self.grh.sgid_index, self.dlid) =
            index.try_into().map_or((ESCAPE_INDEX, index as u16), |index| (index, self.dlid));
        self
    }
}

#[test]
fn every_index_survives_an_address_vector() {
    let through = |index| ibv_ah_attr::default().with_source_index(index).source_index();
    assert!((0..MAX_GIDS).all(|index| through(index) == index));
}
