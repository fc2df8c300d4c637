//! Choosing signals by name.

use flatbridge_models::SignalId;
use flatbridge_models::suggest::nearest;

use super::Layout;

impl Layout {
    /// The signals that `patterns` name, in the order named. A pattern that matches nothing gives a cause and a fix.
    pub fn select(&self, patterns: &[String]) -> Result<Vec<SignalId>, (String, String)> {
        let names: Vec<&str> = self.signals.iter().map(|signal| signal.name.as_str()).collect();
        // A twin's signals would double every list, so they show only when asked for.
        let is_shown = |pattern: &str, place| {
            !self.is_twin_signal(SignalId(place)) || pattern.to_lowercase().contains(".model")
        };
        match select_names(&names, patterns, is_shown) {
            Ok(places) => Ok(places.into_iter().map(SignalId).collect()),
            Err((cause, fix)) => Err((cause, fix.unwrap_or("`get *` lists them all".into()))),
        }
    }
}

/// The same among any names. There is a fix only if one of them is near.
pub fn select_names(
    names: &[&str],
    patterns: &[String],
    is_shown: impl Fn(&str, usize) -> bool,
) -> Result<Vec<usize>, (String, Option<String>)> {
    let (mut chosen, mut is_chosen) = (Vec::new(), vec![false; names.len()]);
    for pattern in patterns {
        let matching = |glob: &str| -> Vec<usize> {
            let fits = |&place: &usize| {
                matches(glob.as_bytes(), names[place].as_bytes()) && is_shown(pattern, place)
            };
            (0..names.len()).filter(fits).collect()
        };
        let found = Some(matching(pattern))
            .filter(|found| !found.is_empty())
            .unwrap_or_else(|| matching(&format!("{pattern}.*")));
        if found.is_empty() {
            let fix =
                nearest(pattern, names.iter().copied()).map(|nearest| format!("did you mean `{nearest}`?"));
            return Err((format!("no signal matches `{pattern}`"), fix));
        }
        chosen.extend(found.into_iter().filter(|&place| !std::mem::replace(&mut is_chosen[place], true)));
    }
    Ok(chosen)
}

/// Only the latest `*` is ever retried, so no pattern takes long.
pub fn matches(glob: &[u8], name: &[u8]) -> bool {
    let (mut in_glob, mut in_name, mut retry) = (0, 0, None);
    while in_name < name.len() {
        match (glob.get(in_glob), retry) {
            (Some(b'*'), _) => {
                in_glob += 1;
                retry = Some((in_glob, in_name + 1));
            }
            (Some(&wanted), _) if wanted == b'?' || wanted.eq_ignore_ascii_case(&name[in_name]) => {
                (in_glob, in_name) = (in_glob + 1, in_name + 1);
            }
            (_, Some((after_star, next))) => {
                (in_glob, in_name, retry) = (after_star, next, Some((after_star, next + 1)))
            }
            (_, None) => return false,
        }
    }
    glob[in_glob..].iter().all(|&rest| rest == b'*')
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn globs() {
        for (glob, expected) in [
            ("*", true),
            ("WHEEL_?.speed", true),
            ("*e*d", true),
            ("wheel_x.speed**", true),
            ("wheel_x", false),
            ("*.spee", false),
            ("", false),
        ] {
            assert_eq!(matches(glob.as_bytes(), b"wheel_x.speed"), expected, "{glob}");
        }
    }
}
