//! `flatbridge demo`: the example bench, with a flight computer in a second process.
//!
//! The display shows the plant's truth, and the verdict rests on it and not on what the flight computer says.

use std::fs;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use flatbridge_engine::View;
use flatbridge_files::Source;
use flatbridge_files::text::{duration, say, shell_word};
use flatbridge_models::Registry;
use flatbridge_runtime::realtime::{Pace, Partner, Speed, TimeCommand};
use flatbridge_runtime::run_folder::RunFolder;

use super::Failure;
use super::files::EXAMPLE_BENCH;
use crate::bridge::Bridge;
use crate::config::{Bench, Overrides, parse_address};
use crate::control::Handle;
use crate::web::{Web, WebConfig};

const TIME_LIMIT: f64 = 30.0;
/// The tumble counts as stopped once it has stayed under this many °/s for [`SETTLING_TIME`].
const SETTLED_RATE: f64 = 0.05;
const SETTLING_TIME: f64 = 1.0;
const REFRESH: Duration = Duration::from_millis(100);
const HOST_TIMEOUT: Duration = Duration::from_secs(30);
const BAR_WIDTH: f64 = 10.0;

#[derive(clap::Args)]
pub struct Options {
    /// Run in lockstep, as fast as the machine can
    #[arg(long, conflicts_with = "stay")]
    fast: bool,
    /// Take the plant from a host simulator that listens here, such as 127.0.0.1:5555
    #[arg(long, value_name = "ADDRESS", value_parser = parse_address)]
    host: Option<String>,
    /// Keep running after the tumble has stopped, until Ctrl-C
    #[arg(long)]
    stay: bool,
    /// The run folder, which keeps a recording; a temporary one if not given
    #[arg(long)]
    dir: Option<PathBuf>,
}

pub async fn demo(options: Options, registry: &Registry) -> Result<(), Failure> {
    let partners = [Some(Partner::Flight), options.host.as_ref().map(|_| Partner::Host)];
    let lockstep = partners.into_iter().flatten().filter(|_| options.fast).collect();
    let overrides = Overrides { host: options.host, lockstep, ..Overrides::default() };
    let mut bench = Bench::parse(&Source::new("cubesat.toml", EXAMPLE_BENCH), &overrides, registry)?;
    // Every demo begins with all of its units virtual, whatever the last one was left with.
    (bench.settings.is_persistent, bench.settings.keeps_history) = (false, true);
    let temporary = options.dir.is_none();
    if temporary {
        bench.settings.record = None;
    }
    let folder =
        options.dir.map_or_else(|| RunFolder::default_path(&format!("demo-{}", std::process::id())), Ok)?;
    let outcome = run_demo(bench, &folder, options.stay).await;
    if temporary {
        fs::remove_dir_all(&folder).ok();
    }
    outcome
}

async fn run_demo(bench: Bench, folder: &Path, stay: bool) -> Result<(), Failure> {
    let pace = Pace::new(Speed::REAL_TIME, bench.settings.lockstep.is_some());
    let mut bridge = Bridge::start(bench, Some(folder), None, pace).await?;
    say("A cubesat is tumbling. Its power system, IMU and three wheels are played by\n\
         flatbridge. A flight computer, in another process, sees only the ports.\n");
    say(&format!(
        "To look inside while it runs:  flatbridge shell --dir {}",
        shell_word(&bridge.folder.path.to_string_lossy())
    ));

    if let Ok(web) = Web::open(&WebConfig::default()).await {
        let hint = if stay { "" } else { "  (`demo --stay` keeps it up)" };
        say(&format!("Or in a browser:               {}{hint}\n", web.url()));
        tokio::spawn(web.serve(bridge.handle.clone()));
    }

    if let Some(mirror) = &bridge.handle.info.settings.mirror {
        say(&format!("The plant is the host simulator's, at {}.\n", mirror.peer));
    }

    let (bench, mut computer) = (bridge.handle.clone(), FlightComputer::start(&bridge.folder.path, stay)?);
    tokio::select! {
        outcome = follow(&bench, &mut computer) => match outcome {
            // The user may be the cause, and is still looking.
            Err(failure) if stay => _ = say(&format!("\n{}", failure.into_cause())),
            outcome => outcome?,
        },
        ended = bridge.ended() => return ended.and(Err(Failure::failed("\nstopped before the tumble was"))),
    }
    if stay {
        say("\nStill running. Try `set plant.rate.x 10 deg/s` in the shell. Ctrl-C ends it.");
        tokio::select! {
            biased;
            ended = bridge.ended() => ended?,
            failure = computer.wait_for_exit() => return Err(failure),
        }
    }
    Ok(())
}

struct FlightComputer {
    process: Child,
    log: mpsc::Receiver<String>,
}

impl FlightComputer {
    fn start(folder: &Path, keeps_trying: bool) -> io::Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("flight-computer").arg("--dir").arg(folder).stdin(Stdio::null()).stdout(Stdio::piped());
        let mut process = command.args(keeps_trying.then_some("--keep-trying")).spawn()?;
        let (lines, log) = mpsc::channel();
        if let Some(output) = process.stdout.take() {
            std::thread::spawn(move || {
                BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| lines.send(line))
            });
        }
        Ok(Self { process, log })
    }

    async fn wait_for_exit(&mut self) -> Failure {
        loop {
            tokio::time::sleep(REFRESH).await;
            for line in self.log.try_iter() {
                say(&format!("flight computer: {line}"));
            }
            if let Err(failure) = self.check() {
                return failure;
            }
        }
    }

    fn check(&mut self) -> Result<(), Failure> {
        self.process
            .try_wait()?
            .map_or(Ok(()), |status| Err(Failure::failed(format!("the flight computer gave up ({status})"))))
    }
}

impl Drop for FlightComputer {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// The plant's true state, in seconds, °/s, rpm, volts and watts.
struct Sample {
    time: f64,
    rates: [f64; 3],
    wheel_rpm: [f64; 3],
    battery: f64,
    load: f64,
}

impl Sample {
    fn of(bench: &Handle, view: &View) -> Self {
        let get = |name: &str| bench.info.layout.find_signal(name).map_or(f64::NAN, |id| view.truth[id.0]);
        Self {
            time: view.now.seconds(),
            rates: ["x", "y", "z"].map(|axis| get(&format!("plant.rate.{axis}")).to_degrees()),
            wheel_rpm: ["x", "y", "z"].map(|axis| get(&format!("wheel_{axis}.speed")).to_degrees() / 6.0),
            battery: get("eps.battery.voltage"),
            load: get("eps.battery.voltage") * get("eps.system.current"),
        }
    }

    fn tumble(&self) -> f64 {
        self.rates.iter().map(|rate| rate * rate).sum::<f64>().sqrt()
    }

    fn panel(&self) -> Vec<String> {
        let axes =
            ["x", "y", "z"].into_iter().zip(self.rates).zip(self.wheel_rpm).map(|((axis, rate), rpm)| {
                format!(
                    "{axis} {rate:+7.2} deg/s {}  wheel {rpm:+5.0} rpm {}",
                    bar(rate / 20.0),
                    bar(rpm / 3000.0)
                )
            });
        let headline = format!(
            "{:5.1} s   tumble {:5.2} deg/s   battery {:.2} V   load {:.2} W",
            self.time,
            self.tumble(),
            self.battery,
            self.load
        );
        [String::new(), headline].into_iter().chain(axes).collect()
    }

    fn line(&self) -> String {
        let [x, y, z] = self.wheel_rpm;
        format!(
            "{:5.1} s  tumble {:5.2} deg/s  wheels {x:+5.0} {y:+5.0} {z:+5.0} rpm  load {:.2} W",
            self.time,
            self.tumble(),
            self.load
        )
    }
}

/// A bar that grows left or right of its middle, for a value from -1 to 1.
fn bar(value: f64) -> String {
    let filled = "#".repeat((value.abs().min(1.0) * BAR_WIDTH).round() as usize);
    let (left, right, width) =
        if value < 0.0 { (&*filled, "", BAR_WIDTH as usize) } else { ("", &*filled, BAR_WIDTH as usize) };
    format!("{left:.>width$}|{right:.<width$}")
}

async fn follow(bench: &Handle, computer: &mut FlightComputer) -> Result<(), Failure> {
    let (is_live, began) =
        (io::stdout().is_terminal() && bench.info.settings.lockstep.is_none(), Instant::now());
    let first = Sample::of(bench, &bench.link.observe().await?.view);
    let (mut moving_at, mut panel_height, mut next_line_at) = (0.0, 0, 0.0);
    loop {
        let sample = Sample::of(bench, &bench.link.observe().await?.view);
        if panel_height > 0 {
            write!(io::stdout(), "\x1b[{panel_height}F\x1b[J").ok();
        }
        for line in computer.log.try_iter() {
            say(&format!("{:5.1} s  flight computer: {line}", sample.time));
        }
        if is_live {
            let panel = sample.panel();
            panel_height = panel.len();
            // A row that wrapped would throw the next redraw off.
            let columns = rustix::termios::tcgetwinsize(io::stdout())
                .ok()
                .filter(|size| size.ws_col > 0)
                .map_or(80, |size| size.ws_col);
            for row in &panel {
                say(&row[..row.len().min(usize::from(columns) - 1)]);
            }
        } else if sample.time >= next_line_at {
            next_line_at += 1.0;
            say(&sample.line());
        }

        if sample.tumble() >= SETTLED_RATE || sample.tumble().is_nan() {
            moving_at = sample.time;
        }
        if sample.time - moving_at >= SETTLING_TIME {
            return summarize(bench, &first, &sample, moving_at, began.elapsed()).await;
        }
        if sample.time > TIME_LIMIT {
            return Err(Failure::failed(format!(
                "still tumbling at {:.2} deg/s after {TIME_LIMIT} s",
                sample.tumble()
            )));
        }
        if bench.info.settings.lockstep.is_some() {
            // Sampling at fixed bench times gives the same figures on every run.
            step(bench, computer).await?;
        } else {
            computer.check()?;
            tokio::time::sleep(REFRESH).await;
        }
    }
}

async fn step(bench: &Handle, computer: &mut FlightComputer) -> Result<(), Failure> {
    bench
        .link
        .set_pace(TimeCommand::Step { ticks: bench.info.layout.tick.cycles_in(REFRESH), is_hurried: true })
        .await?;
    let began = Instant::now();
    while bench.link.observe().await?.pace.is_stepping {
        computer.check()?;
        if began.elapsed() > HOST_TIMEOUT {
            return Err(Failure::failed("the host does not answer; start it first"));
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

async fn summarize(
    bench: &Handle,
    first: &Sample,
    last: &Sample,
    stopped_at: f64,
    took: Duration,
) -> Result<(), Failure> {
    let (view, timing) = (bench.link.observe().await?.view, bench.timing.figures(&bench.info, false).await?);
    let host = bench.info.layout.find_signal("host.received").map(|id| view.truth[id.0]);
    if host == Some(0.0) {
        return Err(Failure::failed(
            "the host was never heard, so that was the built-in plant; start the host first",
        ));
    }
    let ports = bench.info.layout.ports.iter().zip(&view.ports);
    let traffic: Vec<_> = ports
        .map(|(port, counted)| format!("{} {}", port.name, counted.frames_in + counted.frames_out))
        .collect();
    let damaged: u64 = view.ports.iter().map(|port| port.damaged).sum();
    let [lateness, reply] = [&timing.tick_lateness, &timing.reply_latency]
        .map(|measure| duration(measure.p99.unwrap_or_default()));
    say(&format!(
        "\nconverged: the tumble fell from {:.1} to {:.3} deg/s in {stopped_at:.1} s",
        first.tumble(),
        last.tumble()
    ));
    say(&format!("frames:    {}; {damaged} damaged", traffic.join(", ")));
    if let Some(packets) = host {
        say(&format!("host:      {packets} packets of truth"));
    }
    say(&match bench.info.settings.lockstep {
        Some(_) => format!("timing:    {} ticks in lockstep, in {} of wall time", view.ticks, duration(took)),
        None => format!(
            "timing:    {} ticks, {} overruns; p99 lateness {lateness}, reply {reply}",
            view.ticks, timing.overruns
        ),
    });
    say("next:      flatbridge init mybench");
    Ok(())
}
