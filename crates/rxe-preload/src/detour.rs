//! Recognises the paths that lead into the view, or through it. Any other may come from a signal
//! handler, and costs a few comparisons.

use std::ffi::{CStr, c_char};

/// A path, from the last point at which it enters or leaves the view.
pub struct Detour<'a> {
    /// The real directory at that point, with its final slash.
    pub parent: &'static [u8],
    /// What follows, with the final NUL.
    pub rest: &'a [u8],
    pub end: End,
}

/// Where a path ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    /// In the view's part of `/sys`.
    Attribute,
    /// At one of the view's links, which lead to real things, or beyond.
    Link,
    /// It has left again by `..`.
    Outside,
}

const CLASSES: &[u8] = b"/sys/class/";
const NODES: &[u8] = b"/dev/";

impl<'a> Detour<'a> {
    /// The way of `path`, if it leads through a name in `/sys/class` or `/dev` that `is_ours`.
    ///
    /// # Safety
    ///
    /// `path` must be null or a C string.
    pub unsafe fn of(path: *const c_char, is_ours: fn(&[u8]) -> bool) -> Option<Self> {
        // SAFETY: the caller's promise.
        let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?;
        let (mut at, mut rest) = (&b"/"[..], path.to_bytes_with_nul().strip_prefix(b"/")?);
        let mut detour = None;
        // Only these directories are known not to be links, so that `..` undoes a name.
        while let Some((name, after)) = first_name(rest) {
            (at, rest) = match (at, name) {
                (b"/", b"sys") | (CLASSES, b"..") => (&b"/sys/"[..], after),
                (b"/", b"dev") => (NODES, after),
                (b"/sys/", b"class") => (CLASSES, after),
                (_, b"..") => (&b"/"[..], after),
                (CLASSES | NODES, _) if is_ours(name) => match follow(after) {
                    Ok(end) => {
                        let rest = &rest[rest.len() - after.len() - name.len()..];
                        let end = if at == NODES { End::Link } else { end };
                        return Some(Self { parent: at, rest, end });
                    }
                    Err(rest) => {
                        detour = Some(Self { parent: at, rest, end: End::Outside });
                        (at, rest)
                    }
                },
                (CLASSES, _) if first_name(after).is_some_and(|(next, _)| next == b"..") => {
                    (at, first_name(after)?.1)
                }
                _ => break,
            };
        }
        detour
    }
}

/// Follows a path from one of the view's top directories. The error is what is left of it, if it
/// climbs out.
fn follow(mut rest: &[u8]) -> Result<End, &[u8]> {
    let (mut depth, mut previous) = (0_usize, &b""[..]);
    while let Some((name, after)) = first_name(rest) {
        depth = match name {
            b".." => depth.checked_sub(1).ok_or(after)?,
            _ if (depth, previous) == (3, b"net") => return Ok(End::Link),
            _ => depth + 1,
        };
        (previous, rest) = (name, after);
    }
    Ok(End::Attribute)
}

/// The first name that is not `.`, and what follows it.
fn first_name(mut path: &[u8]) -> Option<(&[u8], &[u8])> {
    loop {
        match path.split_at(path.iter().position(|byte| matches!(byte, b'/' | 0))?) {
            ([] | [b'.'], after) => path = &after[1..],
            found => return Some(found),
        }
    }
}
