//! Truth for a ground system, as CCSDS space packets over UDP, and commands from it. docs/ground.md is the reference.

mod packets;
mod xtce;

use std::io;
use std::net::UdpSocket;
use std::path::PathBuf;
use std::time::Duration;

use flatbridge_files::text::warn;
use flatbridge_models::{Period, SignalId};
use flatbridge_runtime::mirror::{connect, resolve};
use tokio::time::MissedTickBehavior;

use crate::control::{self, CommandKind, Handle, Link};
use crate::token::{Token, TokenError};

pub use packets::{MAX_APID, Telecommand};
use packets::{Outcome, Packer};
pub use xtce::dictionary;

/// A command that takes longer, such as a long `step`, is cancelled so that the next one can run.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(10);

/// The `[ground]` table.
#[derive(Clone)]
pub struct GroundConfig {
    pub peer: String,
    pub commands: Option<String>,
    pub token_file: Option<PathBuf>,
    pub period: Period,
    pub apid: u16,
    pub signals: Vec<SignalId>,
}

#[derive(Debug, thiserror::Error)]
pub enum GroundError {
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error("cannot send telemetry to {peer}: {cause}")]
    Downlink { peer: String, cause: io::Error },
    #[error("cannot listen for ground commands at {address}: {cause}")]
    Uplink { address: String, cause: io::Error },
}

pub struct Ground {
    config: GroundConfig,
    downlink: UdpSocket,
    uplink: Option<tokio::net::UdpSocket>,
    token: Option<Token>,
}

impl Ground {
    pub fn open(config: &GroundConfig) -> Result<Self, GroundError> {
        let listen = |address: &String| {
            let bound = resolve(address).and_then(UdpSocket::bind);
            let socket =
                bound.and_then(|socket| socket.set_nonblocking(true).and_then(|()| socket.try_into()));
            socket.map_err(|cause| GroundError::Uplink { address: address.clone(), cause })
        };
        Ok(Self {
            token: config.token_file.as_deref().map(Token::read).transpose()?,
            downlink: connect(&config.peer, None)
                .map_err(|cause| GroundError::Downlink { peer: config.peer.clone(), cause })?,
            uplink: config.commands.as_ref().map(listen).transpose()?,
            config: config.clone(),
        })
    }

    /// Serves the ground system for as long as the bench runs. Telemetry is paced by the wall clock, not by bench
    /// time.
    pub async fn serve(self, bench: Handle) {
        let packer = Packer::new(&bench.info.layout, &self.config);
        tokio::select! {
            () = self.send_telemetry(&bench.link, &packer) => {}
            () = self.take_commands(&bench, &packer) => {}
        }
    }

    /// Tries twice: while nobody listens, every other send only reports the ICMP error of the one before, and sends
    /// nothing.
    fn send(&self, packet: &[u8]) {
        self.downlink.send(packet).or_else(|_| self.downlink.send(packet)).ok();
    }

    async fn send_telemetry(&self, link: &Link, packer: &Packer) {
        let mut pace = tokio::time::interval(self.config.period.times(1));
        pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            pace.tick().await;
            let Ok(seen) = link.observe().await else { return };
            for packet in packer.telemetry(&seen.view) {
                self.send(&packet);
            }
        }
    }

    async fn take_commands(&self, bench: &Handle, packer: &Packer) {
        let Some(uplink) = &self.uplink else { return std::future::pending().await };
        let (mut buffer, mut has_warned) = ([0; 2048], false);
        loop {
            let Ok(length) = uplink.recv(&mut buffer).await else { continue };
            // A packet with another APID is ignored, since the spacecraft's own commands may share the link.
            let Some(command) = Telecommand::parse(&buffer[..length], self.config.apid) else { continue };
            let (outcome, text) = match command.line(self.token.as_ref()) {
                Ok(line) => execute(bench, line).await,
                Err(cause) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        warn(&format!("warning: a ground command was not run: {cause}"));
                    }
                    (cause.outcome(), cause.to_string())
                }
            };
            self.send(&packer.outcome(bench.link.now(), command.sequence, outcome, &text));
            tokio::task::yield_now().await;
        }
    }
}

async fn execute(bench: &Handle, line: &str) -> (Outcome, String) {
    if let Ok(CommandKind::Stream { .. } | CommandKind::Wait | CommandKind::Check) =
        control::validate(&bench.info.settings, &bench.info.layout, line)
    {
        return (Outcome::Malformed, "a command that streams or waits cannot come from the ground".into());
    }
    match tokio::time::timeout(COMMAND_TIMEOUT, control::run(bench, line, &control::FileAccess::Denied)).await
    {
        Ok(Ok(reply)) => (Outcome::Done, reply.text),
        Ok(Err(error)) => {
            (if error.is_usage() { Outcome::Malformed } else { Outcome::Failed }, error.to_string())
        }
        Err(_) => (Outcome::Failed, "it took too long".into()),
    }
}
