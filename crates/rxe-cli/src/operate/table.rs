//! Text in columns.

/// Lines up `rows` under `headings`, after an empty line. With no rows there is no table.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(rows).collect();
    if rows.len() == 1 {
        return String::new();
    }
    let widths: [usize; N] =
        std::array::from_fn(|i| rows.iter().map(|row| row[i].chars().count()).max().unwrap_or(0));
    let mut text = String::from("\n");
    for row in &rows {
        let line: String = row.iter().zip(widths).map(|(cell, w)| format!("{cell:w$}  ")).collect();
        text.extend([line.trim_end(), "\n"]);
    }
    text
}
