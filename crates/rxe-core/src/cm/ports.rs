//! Who holds which port, and who listens on it.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use super::{Binding, Error, Id};

/// Linux's default range, which keeps clear of the ports that servers usually ask for.
const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

/// The claims on each service ID.
#[derive(Debug, Default)]
pub(super) struct Ports(HashMap<u64, Vec<Claim>>);

#[derive(Debug)]
struct Claim {
    id: Id,
    binding: Binding,
    listening: bool,
}

impl Ports {
    /// Claims a port, and returns the binding with the port filled in.
    pub fn claim(
        &mut self,
        id: Id,
        mut binding: Binding,
        rng: &mut fastrand::Rng,
    ) -> Result<Binding, Error> {
        if binding.address.port() == 0 {
            let start = rng.u16(EPHEMERAL);
            let mut ports = (start..=*EPHEMERAL.end()).chain(*EPHEMERAL.start()..start);
            let free = ports.find(|port| !self.0.contains_key(&binding.space.service(*port)));
            binding.address.set_port(free.ok_or(Error::NoFreePort)?);
        }
        let claims = self.0.entry(binding.service()).or_default();
        let shares = |other: &Claim| binding.reuse && other.binding.reuse && !other.listening;
        if claims.iter().any(|other| binding.overlaps(&other.binding) && !shares(other)) {
            return Err(Error::PortInUse(binding.address.port()));
        }
        claims.reserve_exact(1);
        claims.push(Claim { id, binding, listening: false });
        Ok(binding)
    }

    /// Makes a claim exclusive, and the one that requests find.
    pub fn listen(&mut self, id: Id, binding: &Binding) -> Result<(), Error> {
        let claims = self.0.get_mut(&binding.service()).ok_or(Error::UnknownId)?;
        if claims.iter().any(|other| other.id != id && binding.overlaps(&other.binding)) {
            return Err(Error::PortInUse(binding.address.port()));
        }
        claims.iter_mut().filter(|claim| claim.id == id).for_each(|claim| claim.listening = true);
        Ok(())
    }

    /// Changes a claim's options. Any conflict that this makes shows when one side listens.
    pub fn amend(&mut self, id: Id, binding: &Binding) {
        let claims = self.0.get_mut(&binding.service()).into_iter().flatten();
        claims.filter(|claim| claim.id == id).for_each(|claim| claim.binding = *binding);
    }

    pub fn release(&mut self, id: Id, binding: &Binding) {
        let Some(claims) = self.0.get_mut(&binding.service()) else { return };
        claims.retain(|claim| claim.id != id);
        if claims.is_empty() {
            self.0.remove(&binding.service());
        }
    }

    pub fn is_claimed(&self, service: u64) -> bool {
        self.0.contains_key(&service)
    }

    /// The listener for a request to `address`.
    pub fn listener(&self, service: u64, address: IpAddr) -> Option<Id> {
        let claims = self.0.get(&service)?;
        claims.iter().find(|claim| claim.listening && claim.binding.covers(address)).map(|c| c.id)
    }
}

impl Binding {
    fn service(&self) -> u64 {
        self.space.service(self.address.port())
    }

    fn covers(&self, address: IpAddr) -> bool {
        match self.address.ip().to_canonical() {
            IpAddr::V4(own) if own.is_unspecified() => address.to_canonical().is_ipv4(),
            IpAddr::V6(own) if own.is_unspecified() => address.is_ipv6() || !self.v6_only,
            own => own == address.to_canonical(),
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        self.covers(other.address.ip()) || other.covers(self.address.ip())
    }
}
