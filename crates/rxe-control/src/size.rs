//! Sizes as people write them.

/// Reads a whole number of bytes, KiB or MiB, such as `4096`, `64K` or `4 MiB`.
pub fn parse_size(text: &str) -> Option<usize> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = match &*text[digits.len()..].to_ascii_lowercase() {
        "" | "b" => 1,
        "k" | "kb" | "kib" => 1 << 10,
        "m" | "mb" | "mib" => 1 << 20,
        _ => return None,
    };
    digits.trim().parse::<usize>().ok()?.checked_mul(unit)
}
