//! The devices that a service's settings ask for, whether or not their interfaces exist yet.

use std::fmt;
use std::str::FromStr;

use super::names::{Awaited, is_device_name};
use super::{MAX_DEVICES, Plane};
use crate::{Escaped, Refusal};

/// A device as a flag or a setting asks for it: `[NAME=]IF`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceSettings {
    /// Its name, or `None` for the first free one of `rxe0`, `rxe1` and so on.
    pub name: Option<String>,
    /// Its interface.
    pub netdev: String,
}

impl DeviceSettings {
    /// Whether a device of that name on that interface is what is asked for.
    pub fn is_met_by(&self, name: &str, netdev: &str) -> bool {
        self.netdev == netdev && self.name.as_ref().is_none_or(|wanted| wanted == name)
    }
}

impl FromStr for DeviceSettings {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, netdev) =
            text.split_once('=').map_or((None, text), |(n, i)| (Some(n.trim()), i));
        let netdev = netdev.trim();
        if name.is_some_and(|name| !is_device_name(name)) {
            return Err(Refusal::BadName.to_string());
        }
        if !(1..16).contains(&netdev.len()) || netdev.contains([' ', ',', '/']) {
            return Err("expected the name of one network interface, such as eth0".into());
        }
        Ok(Self { name: name.map(Into::into), netdev: netdev.into() })
    }
}

impl fmt::Display for DeviceSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.iter().try_for_each(|name| write!(f, "{name}="))?;
        f.write_str(&self.netdev)
    }
}

impl Plane {
    /// Opens the device unless it is there, or awaits its interface.
    pub(super) fn configure(&mut self, wanted: &DeviceSettings) -> Result<(), Refusal> {
        if self.known().any(|(name, netdev)| wanted.is_met_by(name, netdev)) {
            return Ok(());
        }
        for (name, netdev) in self.known() {
            if wanted.name.as_deref() == Some(name) {
                return Err(Refusal::NameTaken(name.into()));
            } else if wanted.netdev == netdev {
                return Err(Refusal::InterfaceTaken { netdev: netdev.into(), device: name.into() });
            }
        }
        if self.known().count() >= MAX_DEVICES {
            return Err(Refusal::limit(MAX_DEVICES, "devices"));
        }
        let name = self.choose_name(wanted.name.as_deref())?;
        match self.add_device(Some(&name), &wanted.netdev) {
            Err(Refusal::UnknownInterface { name: netdev, known }) => {
                let (missing, known) = (Escaped(&netdev), Escaped(&known));
                tracing::warn!(
                    device = %name,
                    "waiting for a network interface '{missing}': so far there is {known}"
                );
                self.awaited.push(Awaited { name, netdev });
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    /// Removes the devices that the `old` settings ask for, and the `new` ones do not.
    pub(super) fn withdraw(&mut self, old: &[DeviceSettings], new: &[DeviceSettings]) {
        let unwanted = self.known().filter(|(name, netdev)| {
            let asks = |all: &[DeviceSettings]| all.iter().any(|d| d.is_met_by(name, netdev));
            asks(old) && !asks(new)
        });
        for name in unwanted.map(|(name, _)| name.to_owned()).collect::<Vec<_>>() {
            _ = self.remove_named(&name);
        }
    }
}
