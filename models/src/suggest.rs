//! Turning a wrong name into advice.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

const MAX_NAME_LEN: usize = 80;
const MAX_LISTED: usize = 24;

/// "did you mean ...?" if one of `known` is near `typed`, or else the list to choose from.
pub fn advice<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(typed, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there is none to choose from: add one".into(),
        None if known.len() > MAX_LISTED => format!("use one of: {}, ...", known[..MAX_LISTED].join(", ")),
        None => format!("use one of: {}", known.join(", ")),
    }
}

/// The known name that `typed` most likely stands for.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if typed.len() > MAX_NAME_LEN {
        return None;
    }
    let typed = typed.to_lowercase();
    let score = |name: &str| {
        let name = name.to_lowercase();
        let edits = edit_distance(typed.as_bytes(), name.as_bytes());
        let overlaps = typed.len().min(name.len()) > 2 && (name.contains(&typed) || typed.contains(&name));
        (edits <= (name.len().max(typed.len()) / 3).max(1) || overlaps).then_some(edits)
    };
    known.into_iter().filter_map(|name| Some((score(name)?, name))).min_by_key(|hit| hit.0).map(|hit| hit.1)
}

/// The optimal string alignment distance: edits between two words, where swapping neighbours counts as one.
/// strsim has it too, but needs `std`.
fn edit_distance(a: &[u8], b: &[u8]) -> usize {
    let mut rows: Vec<Vec<usize>> = (0..=a.len()).map(|i| (i..=i + b.len()).collect()).collect();
    for i in 1..=a.len() {
        for j in 1..=b.len() {
            let replace = rows[i - 1][j - 1] + usize::from(a[i - 1] != b[j - 1]);
            let mut best = replace.min(rows[i - 1][j] + 1).min(rows[i][j - 1] + 1);
            if i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1] {
                best = best.min(rows[i - 2][j - 2] + 1);
            }
            rows[i][j] = best;
        }
    }
    rows[a.len()][b.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_typos_and_parts_but_not_strangers() {
        let known = ["baud", "nsp-wheel", "stim300"];
        assert_eq!(nearest("buad", known), Some("baud"));
        assert_eq!(nearest("baudrate", known), Some("baud"));
        assert_eq!(nearest("Wheel", known), Some("nsp-wheel"));
        assert_eq!(advice("radio", known), "use one of: baud, nsp-wheel, stim300");
    }
}
