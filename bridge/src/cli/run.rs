//! `flatbridge run`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use flatbridge_engine::LEAD;
use flatbridge_files::text::{say, warn};
use flatbridge_models::Registry;
use flatbridge_runtime::realtime::{Pace, Partner, Speed, WhenLost};
use futures_util::FutureExt;
use sd_notify::NotifyState;

use super::{BenchFile, Failure, on_control_thread};
use crate::bridge::{Bridge, any_of, catch_signals};
use crate::config::{Bench, Overrides, TestbedConfig, parse_address, parse_partner};
use crate::control::{Link, check_may_leave_wall_clock, parse_duration};
use crate::testbed::{Follower, Network};
use crate::web::{Web, WebConfig, WebError, parse_listen};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    bench: BenchFile,
    /// The run folder, for the control socket and the virtual ports
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Stop after this much bench time, such as 30s
    #[arg(long = "for", value_name = "TIME", value_parser = parse_duration)]
    limit: Option<Duration>,
    /// How many times faster than real time
    #[arg(long, value_name = "N|max", default_value = "1", value_parser = Speed::parse)]
    speed: Speed,
    /// Start with time standing still, until `resume` or `step`
    #[arg(long)]
    paused: bool,
    /// Take turns with `flight`, `host` or `flight,host`
    #[arg(long, value_name = "WHO", value_delimiter = ',', value_parser = parse_partner)]
    lockstep: Vec<Partner>,
    /// Mirror to a host simulator that listens here, such as 127.0.0.1:5555
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    host: Option<String>,
    /// The seed of all noise, in place of the bench's
    #[arg(long)]
    seed: Option<u64>,
    /// Keep no recording
    #[arg(long)]
    no_record: bool,
    /// Work on a copy of each unit's `file`, in the run folder
    #[arg(long)]
    copy_memories: bool,
    /// In lockstep, go on when the flight software has gone, whatever the bench's `when_lost` says
    #[arg(long)]
    outlive_flight: bool,
    /// Leave the wall clock even though the bench has real ports
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    web: WebOptions,
}

#[derive(clap::Args)]
struct WebOptions {
    /// Serve the dashboard, as any of the next three also does
    #[arg(long)]
    web: bool,
    /// Where, in place of 127.0.0.1:8642. Beyond this machine it needs a token
    #[arg(long, value_name = "ADDRESS", value_parser = parse_listen)]
    web_listen: Option<SocketAddr>,
    /// A file that holds the token
    #[arg(long, value_name = "FILE")]
    web_token_file: Option<PathBuf>,
    /// Let it look, but change nothing
    #[arg(long)]
    web_read_only: bool,
}

impl WebOptions {
    fn applied_to(&self, written: Option<WebConfig>) -> Option<WebConfig> {
        let is_wanted =
            self.web || self.web_listen.is_some() || self.web_token_file.is_some() || self.web_read_only;
        let config = written.or_else(|| is_wanted.then(WebConfig::default))?;
        Some(WebConfig {
            listen: self.web_listen.or(config.listen),
            token_file: self.web_token_file.clone().or(config.token_file),
            is_read_only: self.web_read_only || config.is_read_only,
            hosts: config.hosts,
        })
    }
}

pub fn run(options: Options, registry: &Registry) -> Result<(), Failure> {
    let overrides = Overrides {
        host: options.host.clone(),
        lockstep: options.lockstep.clone(),
        seed: options.seed,
        ..options.bench.overrides()
    };
    let bench = Bench::parse(&options.bench.source()?, &overrides, registry)?;
    let outcome = match bench.settings.testbed.clone().filter(|_| bench.settings.is_follower()) {
        Some(config) => {
            drop(bench);
            follow(
                &options,
                &config,
                &Follower { file: &options.bench.path(), overrides: &overrides, registry },
            )
        }
        None => on_control_thread(run_alone_or_lead(&options, bench)),
    };
    sd_notify::notify(&[NotifyState::Stopping]).ok();
    outcome
}

async fn run_alone_or_lead(options: &Options, mut bench: Bench) -> Result<(), Failure> {
    if let Some(lockstep) = bench.settings.lockstep.as_mut().filter(|_| options.outlive_flight) {
        lockstep.when_lost = WhenLost::Continue;
    }
    let (pace, lockstep) = (Pace::new(options.speed, options.paused), bench.settings.lockstep);
    let needs_force = (!pace.is_real_time() || lockstep.is_some()) && !options.force;
    if needs_force {
        check_may_leave_wall_clock(&bench.settings).map_err(Failure::usage)?;
    }
    if options.speed != Speed::REAL_TIME
        && bench.settings.mirror.as_ref().is_some_and(|mirror| !mirror.is_in_lockstep)
    {
        warn("note: at this speed the host may fall behind; with `--lockstep host` time waits for it");
    }
    let web = options.apply(&mut bench).await?;
    let mut bridge = Bridge::start(bench, options.dir.as_deref(), options.limit, pace).await?;
    if lockstep.is_some() {
        warn(
            "note: in lockstep, time stands still until each partner has joined; `status` says whose turn it is",
        );
    }
    if bridge.handle.boards.is_lead() {
        warn("note: time stands still until every board has joined; `status` says which are missing");
    }
    announce(&bridge, web);
    bridge.ended().await
}

/// Takes part in one run of the lead after another, until a signal comes or a run fails.
fn follow(options: &Options, config: &TestbedConfig, follower: &Follower) -> Result<(), Failure> {
    let leads_options = [
        ("--for", options.limit.is_some()),
        ("--speed", options.speed != Speed::REAL_TIME),
        ("--paused", options.paused),
        ("--lockstep", !options.lockstep.is_empty()),
        ("--host", options.host.is_some()),
        ("--seed", options.seed.is_some()),
        ("--outlive-flight", options.outlive_flight),
    ];
    let lead = &config.boards[LEAD];
    if let Some((option, _)) = leads_options.into_iter().find(|option| option.1) {
        return Err(Failure::usage(format!("this board follows `{lead}`; give {option} there")));
    }
    let mut former = None;
    // Each run has a runtime of its own, whose end drops every task that still holds one of its ports.
    while let Some(session) = on_control_thread(follow_once(options, config, follower, former))? {
        former = Some(session);
    }
    Ok(())
}

/// Returns the lead's run that has ended, or `None` after a signal.
async fn follow_once(
    options: &Options,
    config: &TestbedConfig,
    follower: &Follower<'_>,
    former: Option<u32>,
) -> Result<Option<u32>, Failure> {
    let mut signals = catch_signals()?;
    let (network, mut incoming) = Network::open(config).await?;
    warn(&format!("note: waiting for board `{}` at {}", config.boards[LEAD], config.address));
    sd_notify::notify(&[NotifyState::Ready]).ok();
    let joined = tokio::select! {
        bench = follower.join(&network, &mut incoming, former) => bench,
        () = any_of(&mut signals) => None,
        () = feed_watchdog_while_waiting() => None,
    };
    let Some(mut bench) = joined else {
        network.close().await;
        return Ok(None);
    };
    let (web, session) =
        (options.apply(&mut bench).await?, bench.settings.testbed.as_ref().map(|it| it.session));
    let mut bridge = Bridge::start_follower(bench, options.dir.as_deref(), (network, incoming)).await?;
    announce(&bridge, web);
    bridge.ended().await?;
    Ok(session.filter(|_| !bridge.was_signalled && any_of(&mut signals).now_or_never().is_none()))
}

impl Options {
    /// Gives the bench the options that each board has for itself, and opens its dashboard.
    async fn apply(&self, bench: &mut Bench) -> Result<Option<Web>, Failure> {
        if self.no_record {
            bench.settings.record = None;
        }
        bench.settings.copies_memories = self.copy_memories;
        let web = match self.web.applied_to(bench.settings.web.take()) {
            Some(config) => Some(Web::open(&config).await.map_err(|error| match &error {
                // At boot the address may come a moment later, and systemd does not try again after status 2.
                WebError::Bind { cause, .. } if cause.kind() == std::io::ErrorKind::AddrNotAvailable => {
                    Failure::failed(error)
                }
                _ => Failure::usage(error),
            })?),
            None => None,
        };
        bench.settings.keeps_history = web.is_some();
        Ok(web)
    }
}

fn announce(bridge: &Bridge, web: Option<Web>) {
    say(&format!(
        "ready: bench {} in {}{}",
        bridge.handle.info.settings.name.replace('\n', " "),
        bridge.folder.path.display(),
        web.as_ref().map_or(String::new(), |web| format!(", with its dashboard at {}", web.url()))
    ));
    if let Some(web) = web {
        tokio::spawn(web.serve(bridge.handle.clone()));
    }
    sd_notify::notify(&[NotifyState::Ready]).ok();
    if let Some(timeout) = sd_notify::watchdog_enabled() {
        tokio::spawn(feed_watchdog(bridge.handle.link.clone(), timeout));
    }
}

async fn feed_watchdog_while_waiting() {
    while let Some(timeout) = sd_notify::watchdog_enabled() {
        sd_notify::notify(&[NotifyState::Watchdog]).ok();
        tokio::time::sleep(timeout / 4).await;
    }
    std::future::pending().await
}

/// Feeds systemd's watchdog while ticks advance, or while the bench is off the wall clock. A stuck loop then gets the
/// service restarted, even if the shell still answers.
async fn feed_watchdog(link: Link, timeout: Duration) {
    let mut fed_at_tick = 0;
    while let Ok(seen) = link.observe().await {
        let is_off_the_clock = seen.pace.is_standing() || seen.pace.speed != Speed::REAL_TIME;
        if std::mem::replace(&mut fed_at_tick, seen.view.ticks) != seen.view.ticks || is_off_the_clock {
            sd_notify::notify(&[NotifyState::Watchdog]).ok();
        }
        tokio::time::sleep(timeout / 4).await;
    }
}
