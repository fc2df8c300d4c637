//! How a follower joins: it builds its share of the bench from its own files, with the lead's options and at its time.

use std::path::Path;
use std::time::Duration;

use flatbridge_engine::{LEAD, Layout, PortId};
use flatbridge_files::Source;
use flatbridge_files::text::warn;
use flatbridge_models::Registry;
use flatbridge_record::WRITTEN_BY;
use serde::{Deserialize, Serialize};

use super::{Incoming, Message, Network};
use crate::config::{Bench, Fingerprint, Overrides};
use crate::control::BenchInfo;

/// Building a bench can take long, so a follower that has refused does not try again at once.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);

/// Later releases must keep `release` and `session`, so that each can say why it refuses another.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Invitation {
    release: String,
    pub session: u32,
    files: Fingerprint,
    models: u32,
    overrides: Overrides,
    ticks: u64,
    real_ports: Vec<PortId>,
}

/// A checksum of what gives the numbers in a packet their meaning.
fn models(layout: &Layout) -> u32 {
    let signals: Vec<_> = layout.signals.iter().map(|signal| &signal.name).collect();
    let versions: Vec<_> = layout.units.iter().map(|unit| unit.model_version).collect();
    crc32fast::hash(serde_json::json!([signals, versions]).to_string().as_bytes())
}

impl Invitation {
    pub fn new(info: &BenchInfo, session: u32, ticks: u64) -> Self {
        let (sources, settings) = (&info.loaded().sources, &info.settings);
        Self {
            release: WRITTEN_BY.into(),
            session,
            files: Fingerprint::of(sources),
            models: models(&info.layout),
            overrides: Overrides::of(sources).unwrap_or_default(),
            ticks,
            real_ports: settings.ports.ids().filter(|&port| settings.is_real(port)).collect(),
        }
    }
}

/// A board that waits for its lead.
pub struct Follower<'a> {
    pub file: &'a Path,
    pub overrides: &'a Overrides,
    pub registry: &'a Registry,
}

impl Follower<'_> {
    /// Returns the bench of the first invitation that fits. `former` is a run that has ended.
    pub async fn join(
        &self,
        network: &Network,
        incoming: &mut Incoming,
        former: Option<u32>,
    ) -> Option<Bench> {
        let mut said = String::new();
        loop {
            let (LEAD, Message::Invitation(invitation)) = incoming.recv().await? else { continue };
            // Only the newest has the lead's present time.
            if Some(invitation.session) == former || !incoming.is_empty() {
                continue;
            }
            match self.accept(*invitation) {
                Ok(bench) => return Some(bench),
                Err(cause) => {
                    if std::mem::replace(&mut said, cause.clone()) != cause {
                        warn(&format!("warning: this board does not join: {cause}"));
                    }
                    network.outgoing.send(LEAD, &Message::Refusal(cause));
                    tokio::time::sleep(REFUSAL_PAUSE).await;
                }
            }
        }
    }

    /// The files are read each time, so that mending them needs no restart.
    fn accept(&self, invitation: Invitation) -> Result<Bench, String> {
        let Invitation { release, session, files, overrides, ticks, real_ports, .. } = invitation;
        if release != WRITTEN_BY {
            return Err(format!(
                "it runs {WRITTEN_BY}, and the lead runs {release}; install one release on all"
            ));
        }
        let Overrides { board, played_as, .. } = self.overrides.clone();
        let overrides = Overrides { board, played_as, first_tick: Some(ticks), ..overrides };
        let parsed =
            Source::read(self.file).and_then(|source| Bench::parse(&source, &overrides, self.registry));
        let mut bench = parsed.map_err(|error| format!("its files have a mistake:\n{error}"))?;
        let settings = &mut bench.settings;
        let is_news =
            |port: &PortId| settings.ports[*port].backing.device().is_some() && !real_ports.contains(port);
        if let Some(file) = files.difference(&Fingerprint::of(&settings.sources)) {
            return Err(format!("{file} differs from the lead's; copy the lead's to it"));
        } else if models(bench.engine.layout()) != invitation.models {
            return Err("its models differ from the lead's; install one build on all boards".into());
        } else if let Some(port) = settings.ports.ids().find(is_news) {
            let name = &settings.ports[port].name;
            return Err(format!(
                "its port `{name}` is real, and the lead takes it for virtual; name each board's hardware in the file, and not with --board"
            ));
        }
        settings.testbed.iter_mut().for_each(|testbed| testbed.session = session);
        Ok(bench)
    }
}
