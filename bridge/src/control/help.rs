//! The list of commands, and `help`.

use flatbridge_files::text::table;
use flatbridge_models::suggest::advice;
use serde::Serialize;

use super::command::Verb;
use super::{Report, ShellError};

pub struct Topic {
    pub verb: Verb,
    pub name: &'static str,
    arguments: &'static str,
    summary: &'static str,
    detail: &'static str,
}

const fn topic(
    verb: Verb,
    name: &'static str,
    arguments: &'static str,
    summary: &'static str,
    detail: &'static str,
) -> Topic {
    Topic { verb, name, arguments, summary, detail }
}

pub const TOPICS: &[Topic] = &[
    topic(Verb::Status, "status", "", "the bench at a glance", ""),
    topic(
        Verb::Top,
        "top",
        "[GLOB...] [--ascii]",
        "all of it on one live screen",
        "The signals that you name are drawn. `--ascii` is for a terminal without UTF-8.",
    ),
    topic(Verb::Signals, "signals", "[GLOB...]", "each signal's unit and meaning", ""),
    topic(Verb::Units, "units", "", "each unit's mode, power and traffic", ""),
    topic(Verb::Ports, "ports", "", "each port's place, traffic and losses", ""),
    topic(
        Verb::Timing,
        "timing",
        "[reset]",
        "lateness, cycle time, latency, overruns",
        "Reply latency is what the bridge adds to the unit's own delay and the wire time.\n\
         `reset` shows the figures and then starts them afresh.",
    ),
    topic(
        Verb::Get,
        "get",
        "GLOB... [--reported]",
        "read signals",
        "`*` and `?` are wild, and a unit or a vector stands for all that is in it.\n\
         `--reported` gives what the flight computer is told, in place of the truth.\n\
         Example: get wheel_*.speed plant.rate",
    ),
    topic(
        Verb::Set,
        "set",
        "SIGNAL VALUE",
        "change a signal",
        "A bare number is in SI units. Example: set plant.rate.x 5 deg/s",
    ),
    topic(
        Verb::Watch,
        "watch",
        "GLOB... [RATE]",
        "follow signals until a key is pressed",
        "RATE is 2 Hz unless given, and at most 100 Hz. `count=N` or `for=TIME` ends it.\n\
         It takes `--reported` as `get` does, and `--compare` for both at once.\n\
         Example: watch plant.rate 10Hz for=5s",
    ),
    topic(
        Verb::History,
        "history",
        "GLOB...",
        "the signals' past, as the dashboard plots it",
        "It is kept only while a dashboard is served. `since=TIME` leaves out the rest.",
    ),
    topic(
        Verb::Dump,
        "dump",
        "PORT|UNIT [raw]",
        "show traffic, decoded, until a key is pressed",
        "`>` is towards the unit and `<` is from it. `raw` shows bytes or CAN frames.\n\
         `count=N` or `for=TIME` ends it. Example: dump wheels count=10",
    ),
    topic(
        Verb::Transfer,
        "transfer",
        "PORT [HEX...]",
        "one SPI or I2C transaction",
        "It writes HEX, then reads `read=N` bytes, at `address=A`. On SPI it shows a byte\n\
         for each one clocked. Example: transfer sensors 24 address=0x20 read=9",
    ),
    topic(
        Verb::Send,
        "send",
        "UNIT.BUFFER HEX|@FILE",
        "put bytes in a unit's buffer",
        "`flatbridge models NAME` lists a model's buffers. A file can be sent only by a\n\
         scenario, or by the bench's own user on the control socket.\n\
         Example: send radio.uplink FF FF 00 00 50 49 4E 47",
    ),
    topic(
        Verb::Swap,
        "swap",
        "UNIT MODE [sync]",
        "who plays it: virtual, real, shadow or off",
        "`sync` also commands the real unit into the model's state.\nExample: swap wheel_x real sync",
    ),
    topic(
        Verb::Shadow,
        "shadow",
        "report|reset UNIT",
        "where a real unit departs from its model",
        "`reset` clears the report, and starts the model from the real unit's state.",
    ),
    topic(
        Verb::Fault,
        "fault",
        "add|list|clear ...",
        "break things on purpose",
        "fault add TARGET KIND [OPTION=VALUE...] | fault list | fault clear ID|all\n\
         fault targets | fault kinds TARGET list what can have a fault, and which\n\
         unit:    dead hang reset brownout overcurrent, and its model's own\n\
         signal:  stuck bias drift scale noise spike dropout          value=\n\
         frame:   drop delay jitter duplicate reorder truncate garbage babble\n\
         \x20                                                   time= length= dir=in\n\
         bit:     flip set clear ber                                  byte= bit= crc=fix\n\
         bus:     stuck-sda stretch nack stuck-miso                   clocks= level=\n\
         port:    cut stuck-high stuck-low glitch\n\
         when:    at=TIME after=TIME when=SIGNAL>VALUE nth=N match=WORD rate=CHANCE\n\
         until:   for=TIME count=N\n\
         `optional` marks a fault that need not fire for a scenario to pass.\n\
         Example: fault add wheel_x drop rate=0.1 for=5s",
    ),
    topic(Verb::Pause, "pause", "", "stop bench time", "On a bench with real ports it needs `--force`."),
    topic(Verb::Resume, "resume", "", "let it go on", ""),
    topic(
        Verb::Step,
        "step",
        "[N]",
        "run N ticks, then pause",
        "N is 1 unless given. On a bench with real ports it needs `--force`.",
    ),
    topic(
        Verb::Speed,
        "speed",
        "FACTOR|max",
        "how fast bench time goes",
        "1 is real time. On a bench with real ports any other needs `--force`.",
    ),
    topic(Verb::Save, "save", "NAME", "write a checkpoint of the whole bench", ""),
    topic(
        Verb::Restore,
        "restore",
        "NAME|PATH",
        "go back to a checkpoint",
        "Bench time goes back too. On a bench with real ports it needs `--force`.",
    ),
    topic(
        Verb::Tune,
        "tune",
        "UNIT.PARAMETER VALUE",
        "change a parameter",
        "Write the value as in the bench file, without its quotes.\nThe file is not changed, and `reload` undoes this.",
    ),
    topic(
        Verb::Reload,
        "reload",
        "",
        "take up edited bench and device files",
        "Ports stay open, and units keep their state.\nA bad file, or a change that needs a restart, changes nothing.",
    ),
    topic(
        Verb::Wait,
        "wait",
        "TIME",
        "let bench time pass",
        "A paused bench runs for that long, and pauses again.",
    ),
    topic(
        Verb::Expect,
        "expect",
        "CONDITION...",
        "fail unless it comes true in time",
        "expect |plant.rate| < 0.1 deg/s within 20 s for 1 s\n\
         expect eps.out0 and wheel_x.speed = 100 +- 5 rpm\n\
         expect (eps.out0 or eps.out1) and wheel_x.speed > wheel_y.speed\n\
         expect frame wheel_x in WRITE_FILE within 1 s\n\
         A paused bench runs until that is decided, and pauses again.",
    ),
    topic(
        Verb::Always,
        "always",
        "CONDITION...",
        "from now on, or `for TIME`, it must hold",
        "always eps.battery.voltage > 7 V\nalways frame wheel_x in every 500 ms",
    ),
    topic(
        Verb::Never,
        "never",
        "CONDITION...",
        "from now on, or `for TIME`, it must not",
        "never |wheel_*.speed| > 5000 rpm\nnever frame wheels damaged for 10 s",
    ),
    topic(
        Verb::Checks,
        "checks",
        "[end|final]",
        "how `always`, `never` and the timing stand",
        "`end` ends them, and fails if one has failed or the timing budget was missed.\n\
         `final [flight] [allow=A,B]` also fails if a fault never fired, or for:\n\
         lost-port silent-host silent-unit flight-exit, and with `flight` silent-flight",
    ),
    topic(Verb::Events, "events", "", "recent swaps, faults and link changes", ""),
    topic(Verb::Help, "help", "[COMMAND]", "this list, or more about one command", ""),
];

impl Topic {
    pub fn find(name: &str) -> Result<&'static Self, ShellError> {
        TOPICS.iter().find(|topic| topic.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            ShellError::UnknownCommand {
                name: name.into(),
                advice: advice(name, TOPICS.iter().map(|topic| topic.name)),
            }
        })
    }

    pub fn usage(&self) -> String {
        format!("{} {}", self.name, self.arguments).trim_end().into()
    }
}

#[derive(Serialize)]
pub struct TopicEntry {
    command: &'static str,
    usage: String,
    summary: &'static str,
    #[serde(skip)]
    detail: &'static str,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Help {
    All(Vec<TopicEntry>),
    One(TopicEntry),
}

impl Report for Help {
    fn text(&self) -> String {
        match self {
            Self::All(topics) => {
                table(topics.iter().map(|topic| [topic.usage.clone(), topic.summary.into()]))
            }
            Self::One(topic) => {
                format!("{}: {}\n{}", topic.usage, topic.summary, topic.detail).trim_end().into()
            }
        }
    }
}

pub fn help(name: Option<&str>) -> Result<Help, ShellError> {
    let entry = |topic: &Topic| TopicEntry {
        command: topic.name,
        usage: topic.usage(),
        summary: topic.summary,
        detail: topic.detail,
    };
    Ok(match name {
        Some(name) => Help::One(entry(Topic::find(name)?)),
        None => Help::All(TOPICS.iter().map(entry).collect()),
    })
}
