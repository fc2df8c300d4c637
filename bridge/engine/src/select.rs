//! Choosing signals by name, with `*` and `?`.

use flatbridge_models::SignalId;
use flatbridge_models::suggest::nearest;
use wildmatch::WildMatch;

use super::Layout;

/// A pattern that matches nothing.
#[derive(Debug)]
pub struct NoSuchSignal {
    pub pattern: String,
    /// The name that it most likely stands for.
    pub nearest: Option<String>,
}

impl NoSuchSignal {
    pub fn cause(&self) -> String {
        format!("no signal matches `{}`", self.pattern)
    }

    pub fn fix(&self) -> String {
        self.nearest
            .as_ref()
            .map_or("`get *` lists them all".into(), |name| format!("did you mean `{name}`?"))
    }
}

impl Layout {
    /// The signals that `patterns` name, in the order named.
    pub fn select(&self, patterns: &[String]) -> Result<Vec<SignalId>, NoSuchSignal> {
        let names: Vec<&str> = self.signals.iter().map(|signal| signal.name.as_str()).collect();
        // A twin's signals would double every list, so they show only when asked for.
        let is_shown = |pattern: &str, place| {
            !self.is_twin_signal(SignalId(place)) || pattern.to_lowercase().contains(".model")
        };
        Ok(select_names(&names, patterns, is_shown)?.into_iter().map(SignalId).collect())
    }
}

/// The places of the names that `patterns` match. A pattern that matches none is tried again with `.*` after it.
pub fn select_names(
    names: &[&str],
    patterns: &[String],
    is_shown: impl Fn(&str, usize) -> bool,
) -> Result<Vec<usize>, NoSuchSignal> {
    let (mut chosen, mut is_chosen) = (Vec::new(), vec![false; names.len()]);
    for pattern in patterns {
        let matching = |glob: &str| -> Vec<usize> {
            let glob = WildMatch::new_case_insensitive(glob);
            (0..names.len()).filter(|&place| glob.matches(names[place]) && is_shown(pattern, place)).collect()
        };
        let mut found = matching(pattern);
        if found.is_empty() {
            found = matching(&format!("{pattern}.*"));
        }
        if found.is_empty() {
            let nearest = nearest(pattern, names.iter().copied()).map(String::from);
            return Err(NoSuchSignal { pattern: pattern.clone(), nearest });
        }
        chosen.extend(found.into_iter().filter(|&place| !std::mem::replace(&mut is_chosen[place], true)));
    }
    Ok(chosen)
}

#[cfg(test)]
mod tests {
    use super::select_names;

    #[test]
    fn globs() {
        for (glob, expected) in [
            ("*", true),
            ("WHEEL_?.speed", true),
            ("*e*d", true),
            ("wheel_x.speed**", true),
            ("wheel_x", true),
            ("wheel", false),
            ("*.spee", false),
            ("", false),
        ] {
            assert_eq!(
                select_names(&["wheel_x.speed"], &[glob.into()], |_, _| true).is_ok(),
                expected,
                "{glob}"
            );
        }
    }
}
