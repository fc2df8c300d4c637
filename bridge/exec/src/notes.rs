//! What `exec` tells its user about the program, each thing once.

use std::cell::RefCell;
use std::collections::BTreeSet;

use flatbridge_files::text::{printable, warn};
use rustix::io::{Errno, Result};

/// A program that tries every request there is must not fill the screen, or our memory.
const MAX_NOTES: usize = 100;

thread_local! {
    static SAID: RefCell<BTreeSet<String>> = const { RefCell::new(BTreeSet::new()) };
}

pub fn note(text: &str) {
    SAID.with_borrow_mut(|said| {
        if said.len() < MAX_NOTES && said.insert(text.into()) {
            let last = if said.len() == MAX_NOTES { "; no more notes will follow" } else { "" };
            warn(&format!("flatbridge exec: {}{last}", printable(text)));
        }
    });
}

/// Fails a call that real hardware might have carried out.
pub fn unsupported<T>(what: &str, errno: Errno) -> Result<T> {
    note(&format!("{what} is not supported, and fails with: {errno}"));
    Err(errno)
}
