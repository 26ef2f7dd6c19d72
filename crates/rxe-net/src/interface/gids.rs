//! Which address has which index in a device's GID table.

use std::net::IpAddr;

use rxe_core::Gid;

/// The most entries that a GID table has. Further addresses are left out.
pub const MAX_GIDS: usize = 1024;

/// The table for an interface that now has `addresses`, given the table that it had.
///
/// Index 0 is the link-local address, or else repeats another, and index 1 is an IPv4 address if
/// there is one. Apart from that an address keeps its index, and a removal leaves a hole.
pub fn assign_gids(previous: &[Option<Gid>], addresses: &[IpAddr]) -> Vec<Option<Gid>> {
    let link_local = addresses
        .iter()
        .find(|address| matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local()))
        .map(|&address| Gid::from(address));
    let mut others: Vec<Gid> = addresses.iter().map(|&address| address.into()).collect();
    others.retain(|&gid| Some(gid) != link_local);
    others.sort_by_key(|gid| !gid.is_ipv4());

    let mut table: Vec<_> = previous.iter().map(|e| e.filter(|gid| others.contains(gid))).collect();
    table.resize(table.len().max(2), None);
    table[0] = None;
    if let Some(&ipv4) = others.first().filter(|gid| gid.is_ipv4())
        && !table[1].is_some_and(Gid::is_ipv4)
    {
        table.iter_mut().filter(|entry| **entry == Some(ipv4)).for_each(|entry| *entry = None);
        table[1] = Some(ipv4);
    }
    for gid in others {
        if table.contains(&Some(gid)) {
            continue;
        }
        match table[1..].iter_mut().find(|entry| entry.is_none()) {
            Some(hole) => *hole = Some(gid),
            None => table.push(Some(gid)),
        }
    }
    table[0] = link_local.or_else(|| table.iter().flatten().next().copied());
    table.truncate(MAX_GIDS);
    while table.last() == Some(&None) {
        table.pop();
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The table after the interface has had each list of addresses in turn.
    fn after(history: &[&str]) -> String {
        let table = history.iter().fold(Vec::new(), |table, addresses| {
            let addresses: Vec<_> = addresses.split_whitespace().flat_map(str::parse).collect();
            assign_gids(&table, &addresses)
        });
        let show = |entry: &Option<Gid>| entry.map_or("-".into(), |gid| gid.to_string());
        table.iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn link_local_comes_first_and_ipv4_second() {
        assert_eq!(after(&["fd00::1 fe80::1 10.0.0.1"]), "fe80::1 10.0.0.1 fd00::1");
    }

    #[test]
    fn index_zero_repeats_another_address_until_there_is_a_link_local_one() {
        assert_eq!(after(&["127.0.0.1 ::1"]), "127.0.0.1 127.0.0.1 ::1");
        assert_eq!(after(&["10.0.0.1", "10.0.0.1 fe80::1"]), "fe80::1 10.0.0.1");
    }

    #[test]
    fn a_removal_leaves_a_hole_that_the_next_address_fills() {
        let history = ["fe80::1 10.0.0.1 fd00::1 fd00::2", "fe80::1 10.0.0.1 fd00::2"];
        assert_eq!(after(&history), "fe80::1 10.0.0.1 - fd00::2");
        let later = [history[0], history[1], "fe80::1 10.0.0.1 fd00::2 fd00::3"];
        assert_eq!(after(&later), "fe80::1 10.0.0.1 fd00::3 fd00::2");
    }

    #[test]
    fn index_one_is_ipv4_whenever_the_interface_has_such_an_address() {
        let late = ["fe80::1 fd00::1", "fe80::1 fd00::1 10.0.0.1"];
        assert_eq!(after(&late), "fe80::1 10.0.0.1 fd00::1");
        assert_eq!(after(&["10.0.0.1 10.0.0.2", "10.0.0.2"]), "10.0.0.2 10.0.0.2");
    }

    #[test]
    fn an_interface_without_addresses_has_no_gids() {
        assert_eq!(after(&["10.0.0.1 fe80::1", ""]), "");
    }
}
