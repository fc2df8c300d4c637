//! `flatbridge ctl` and `flatbridge shell`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use flatbridge_files::text::say;
use flatbridge_runtime::run_folder;

use super::Failure;
use crate::control::LEAVE_TOP;
use crate::control::client::Client;

#[derive(clap::Args)]
pub struct Options {
    /// The bench's run folder, if more than one is running
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Print a line of JSON for each result
    #[arg(long)]
    json: bool,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

fn connect(folder: Option<&Path>) -> Result<Client, Failure> {
    run_folder::connect(folder).map(|(stream, _)| Client::new(stream)).map_err(Failure::failed)
}

pub fn ctl(Options { mut dir, mut json, command }: Options) -> Result<(), Failure> {
    // `--json` and `--dir` are accepted after the command too, where clap does not look for them.
    let (mut words, mut given) = (Vec::new(), command.into_iter());
    while let Some(word) = given.next() {
        match word.as_str() {
            "--json" => json = true,
            "--dir" => dir = given.next().map(PathBuf::from),
            _ if word.starts_with("--dir=") => dir = Some(word["--dir=".len()..].into()),
            // Quoting keeps `for=5 s` one word. A whole command in one argument stays unquoted, so that it is split.
            _ if word.split(' ').next().is_some_and(|first| first.contains('=')) => {
                words.push(format!("\"{word}\""))
            }
            _ => words.push(word),
        }
    }
    let line = Some(words.join(" ")).filter(|line| !line.trim().is_empty()).unwrap_or("help".into());
    Ok(connect(dir.as_deref())?
        .run(&line, |reply| say(&if json { ascii_json(&reply.data) } else { reply.text }))?)
}

/// JSON that is safe on a terminal and still parses to the same value.
pub fn ascii_json(value: &serde_json::Value) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7F) => char::from(byte).into(),
        _ => format!("\\u{unit:04x}"),
    };
    value.to_string().encode_utf16().map(escape).collect()
}

/// With a script on standard input, it runs each line and stops at the first that fails.
pub fn shell(folder: Option<&Path>) -> Result<(), Failure> {
    let mut client = connect(folder)?;
    if io::stdin().is_terminal() {
        return Ok(client.interact("")?);
    }
    for line in io::stdin().lines() {
        for command in line?.trim_start_matches('\u{feff}').split('\r').map(str::trim) {
            match command {
                "exit" | "quit" => return Ok(()),
                _ if command.is_empty() || command.starts_with('#') => {}
                _ => client.run(command, |reply| say(&reply.text))?,
            }
        }
    }
    Ok(())
}

#[derive(clap::Args)]
pub struct TopOptions {
    /// The bench's run folder, if more than one is running
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Draw with plain characters, for a terminal without UTF-8
    #[arg(long)]
    ascii: bool,
    /// The signals to draw, as `get` takes them
    signals: Vec<String>,
}

/// With no terminal it prints one screen.
pub fn top(TopOptions { dir, ascii, signals }: TopOptions) -> Result<(), Failure> {
    let command = format!("top {} {}", signals.join(" "), if ascii { "--ascii" } else { "" });
    let (mut client, is_live) =
        (connect(dir.as_deref())?, io::stdin().is_terminal() && io::stdout().is_terminal());
    client.run(&command, |reply| is_live || say(&reply.text))?;
    if is_live {
        client.interact(&command)?;
        // The bench may have stopped before it could put the screen back.
        print!("{LEAVE_TOP}");
    }
    Ok(())
}
