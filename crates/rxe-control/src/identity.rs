//! Who is at the other end of a control socket, and whether to believe it.

use std::{env, fs};

use nix::unistd::{User, geteuid};

/// Names one more user whose daemon a client trusts.
const TRUST_VARIABLE: &str = "RXE_DAEMON_UID";
/// The user that the packaged service runs as.
const SERVICE_USER: &str = "rxe";

/// Whether a client may use a daemon run by `uid`. Anyone can take an abstract socket's name.
pub(crate) fn trusts_daemon(uid: u32) -> bool {
    let is_service = || matches!(User::from_name(SERVICE_USER), Ok(Some(u)) if u.uid == uid.into());
    env::var(TRUST_VARIABLE).is_ok_and(|named| named.trim().parse() == Ok(uid))
        || is_real("uid", uid) && (is_self_or_root(uid) || is_service())
}

pub(crate) fn is_self_or_root(uid: u32) -> bool {
    uid == 0 || uid == geteuid().as_raw()
}

/// Whether an ID of this `kind`, "uid" or "gid", stands for one user or group. The kernel reports
/// all those that have no mapping in our user namespace as the same overflow ID.
pub(crate) fn is_real(kind: &str, id: u32) -> bool {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let overflow = read(format!("/proc/sys/kernel/overflow{kind}")).trim().parse().unwrap_or(65534);
    id != overflow || maps_everyone(&read(format!("/proc/self/{kind}_map")))
}

fn maps_everyone(map: &str) -> bool {
    let lengths =
        map.lines().filter_map(|line| line.split_whitespace().nth(2)?.parse::<u64>().ok());
    lengths.sum::<u64>() >= u32::MAX.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_complete_map_makes_the_overflow_id_a_real_one() {
        assert!(maps_everyone("         0          0 4294967295\n"));
        assert!(!maps_everyone("0 1000 1\n1 100000 65536\n"));
        assert!(!maps_everyone(""));
    }
}
