//! Choosing signals by name.

use flatbridge_models::SignalId;
use flatbridge_models::suggest::nearest;

use super::Layout;

impl Layout {
    /// The signals that `patterns` name, in the order named. A pattern that matches nothing gives a cause and a fix.
    pub fn select(&self, patterns: &[String]) -> Result<Vec<SignalId>, (String, String)> {
        let (mut chosen, mut is_chosen) = (Vec::new(), vec![false; self.signals.len()]);
        for pattern in patterns {
            // A twin's signals would double every list, so they show only when asked for.
            let shows_twins = pattern.to_lowercase().contains(".model");
            let matching = |glob: &str| -> Vec<SignalId> {
                let fits = |id: &SignalId| matches(glob.as_bytes(), self.signals[id.0].name.as_bytes());
                let all = (0..self.signals.len()).map(SignalId);
                all.filter(fits).filter(|&id| shows_twins || !self.is_twins(id)).collect()
            };
            let found = Some(matching(pattern))
                .filter(|found| !found.is_empty())
                .unwrap_or_else(|| matching(&format!("{pattern}.*")));
            if found.is_empty() {
                let fix = nearest(pattern, self.signals.iter().map(|signal| signal.name.as_str()))
                    .map_or("`get *` lists them all".into(), |nearest| format!("did you mean `{nearest}`?"));
                return Err((format!("no signal matches `{pattern}`"), fix));
            }
            chosen.extend(found.into_iter().filter(|id| !std::mem::replace(&mut is_chosen[id.0], true)));
        }
        Ok(chosen)
    }
}

/// Only the latest `*` is ever retried, so no pattern takes long.
fn matches(glob: &[u8], name: &[u8]) -> bool {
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
