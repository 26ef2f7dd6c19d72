//! What another adapter offers.

use serde::{Deserialize, Serialize};

macro_rules! limits {
    ($($variant:ident $name:literal,)*) => {
        /// A limit or a set of capabilities that `ibv_devinfo -v` prints.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Limit {
            $(#[doc = concat!("`", $name, "`.")] $variant,)*
        }

        impl Limit {
            /// Every one.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// What `ibv_devinfo` calls it.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }
    };
}

limits! {
    MrSize "max_mr_size", Qps "max_qp", QpDepth "max_qp_wr", Capabilities "device_cap_flags",
    Sges "max_sge", ReadSges "max_sge_rd", Cqs "max_cq", CqEntries "max_cqe", Mrs "max_mr",
    Pds "max_pd", PeerReads "max_qp_rd_atom", AllPeerReads "max_res_rd_atom",
    Reads "max_qp_init_rd_atom", Atomics "atomic_cap", Mws "max_mw", Groups "max_mcast_grp",
    GroupMembers "max_mcast_qp_attach", Memberships "max_total_mcast_qp_attach", Ahs "max_ah",
    Srqs "max_srq", SrqDepth "max_srq_wr", SrqSges "max_srq_sge", Odp "general_odp_caps",
    RcOdp "rc_odp_caps", UcOdp "uc_odp_caps", UdOdp "ud_odp_caps", XrcOdp "xrc_odp_caps",
    DeviceMemory "maximum available device memory", Vectors "num_comp_vectors",
    MaxMtu "max_mtu", ActiveMtu "active_mtu", MessageSize "max_msg_sz",
}

impl Limit {
    /// Whether its value is a set of bits, and not an amount.
    pub const fn is_set(self) -> bool {
        use Limit::*;
        matches!(self, Capabilities | Odp | RcOdp | UcOdp | UdOdp | XrcOdp)
    }

    /// What two adapters with these values both offer.
    pub fn common(self, a: u64, b: u64) -> u64 {
        if self.is_set() { a & b } else { a.min(b) }
    }
}

/// A value for every [`Limit`]. MTUs are in bytes. The default limits nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits([u64; Limit::ALL.len()]);

impl Limits {
    /// One value.
    pub fn get(&self, limit: Limit) -> u64 {
        self.0[limit as usize]
    }

    /// Takes away what an adapter with this value does not offer.
    pub fn lower(&mut self, limit: Limit, value: u64) {
        self.0[limit as usize] = limit.common(self.get(limit), value);
    }

    /// Says why not, if `wanted` is more than the adapter offers.
    pub fn admit(&self, limit: Limit, what: &str, wanted: u64) -> Result<(), String> {
        let (name, offered) = (limit.name(), self.get(limit));
        match limit.common(offered, wanted) == wanted {
            true => Ok(()),
            false if limit.is_set() => Err(format!("{name} of --limits does not offer {what}")),
            false => Err(format!("{what} is {wanted}, but {name} of --limits is {offered}")),
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self([u64::MAX; Limit::ALL.len()])
    }
}
