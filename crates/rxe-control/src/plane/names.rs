//! The names of devices, and which of them are taken.

use super::Plane;
use crate::Refusal;

/// A device that is to be opened as soon as there is an interface for it. Its name is reserved.
#[derive(Clone)]
pub(super) struct Awaited {
    pub(super) name: String,
    pub(super) netdev: String,
}

impl Plane {
    pub(super) fn choose_name(&self, wanted: Option<&str>) -> Result<String, Refusal> {
        let taken = |name: &str| self.devices.values().any(|device| device.info.name == name);
        match wanted {
            Some(name) if !is_device_name(name) => Err(Refusal::BadName),
            Some(name) if taken(name) => Err(Refusal::NameTaken(name.into())),
            Some(name) => Ok(name.into()),
            None => numbered_names("rxe%d").find(|name| !self.knows(name)).ok_or(Refusal::BadName),
        }
    }

    pub(super) fn knows(&self, name: &str) -> bool {
        self.known().any(|(known, _)| known == name)
    }

    /// The name and interface of each device, open or awaited.
    pub(super) fn known(&self) -> impl Iterator<Item = (&str, &str)> {
        let open = self.devices.values().map(|d| (&*d.info.name, &*d.info.netdev));
        open.chain(self.awaited.iter().map(|awaited| (&*awaited.name, &*awaited.netdev)))
    }
}

/// Whether `name` fits `IBV_SYSFS_NAME_MAX`, and is safe as a file name and a metric's label.
pub fn is_device_name(name: &str) -> bool {
    name.len() < 64
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

/// `pattern` with each number in turn for its `%d`.
pub(super) fn numbered_names(pattern: &str) -> impl Iterator<Item = String> {
    (0_u32..).map(|number| pattern.replacen("%d", &number.to_string(), 1))
}
