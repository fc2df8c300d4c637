//! The built-in kinds of fault, by the names that users type.
//!
//! A new kind needs a variant and a row of [`KINDS`]. The compiler then asks for its arm in `fault_syntax`.

/// A kind of fault, grouped by what it acts on.
#[derive(Clone, Copy, PartialEq)]
pub enum FaultKind {
    Unit(OnUnit),
    Frame(OnFrame),
    Signal(OnSignal),
    Port(OnPort),
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnUnit {
    Dead,
    Hang,
    Reset,
    Brownout,
    Overcurrent,
    StuckSda,
    StuckMiso,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnFrame {
    Drop,
    Delay,
    Jitter,
    Duplicate,
    Reorder,
    Truncate,
    Garbage,
    Babble,
    Flip,
    Set,
    Clear,
    BitErrors,
    Stretch,
    Nack,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnSignal {
    Stuck,
    Bias,
    Drift,
    Scale,
    Noise,
    Spike,
    Dropout,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnPort {
    Cut,
    StuckHigh,
    StuckLow,
    Glitch,
}

pub struct KindSpec {
    pub kind: FaultKind,
    pub name: &'static str,
    /// The options that it takes. A `?` marks one that may be left out.
    pub options: &'static str,
    pub about: &'static str,
}

const fn spec(kind: FaultKind, name: &'static str, options: &'static str, about: &'static str) -> KindSpec {
    KindSpec { kind, name, options, about }
}

/// In the order in which `fault kinds` lists them.
pub const KINDS: &[KindSpec] = {
    use FaultKind::*;

    &[
        spec(Unit(OnUnit::Dead), "dead", "", "it has no power"),
        spec(Unit(OnUnit::Hang), "hang", "", "it hears and says nothing"),
        spec(Unit(OnUnit::Reset), "reset", "", "it reboots"),
        spec(Unit(OnUnit::Brownout), "brownout", "time?", "it loses power for a moment"),
        spec(Unit(OnUnit::Overcurrent), "overcurrent", "value?", "it draws more watts"),
        spec(Unit(OnUnit::StuckSda), "stuck-sda", "clocks?", "it holds the I2C data line low"),
        spec(Unit(OnUnit::StuckMiso), "stuck-miso", "level?", "it holds the SPI data line"),
        spec(Frame(OnFrame::Drop), "drop", "dir?", "frames are lost"),
        spec(Frame(OnFrame::Delay), "delay", "time dir?", "frames come late"),
        spec(Frame(OnFrame::Jitter), "jitter", "time dir?", "frames come up to that much later"),
        spec(Frame(OnFrame::Duplicate), "duplicate", "dir?", "frames come twice"),
        spec(Frame(OnFrame::Reorder), "reorder", "time? dir?", "a frame comes after the next"),
        spec(Frame(OnFrame::Truncate), "truncate", "length? dir?", "frames are cut short"),
        spec(Frame(OnFrame::Garbage), "garbage", "dir?", "frames turn into noise"),
        spec(Frame(OnFrame::Babble), "babble", "time? dir?", "the latest frame is repeated"),
        spec(Frame(OnFrame::Flip), "flip", "byte bit crc? dir?", "a bit is inverted"),
        spec(Frame(OnFrame::Set), "set", "byte bit crc? dir?", "a bit is set"),
        spec(Frame(OnFrame::Clear), "clear", "byte bit crc? dir?", "a bit is cleared"),
        spec(Frame(OnFrame::BitErrors), "ber", "rate crc? dir?", "each bit may be inverted"),
        spec(Frame(OnFrame::Stretch), "stretch", "time", "it holds the I2C clock low for that long"),
        spec(Frame(OnFrame::Nack), "nack", "byte?", "it refuses a byte of an I2C write"),
        spec(Signal(OnSignal::Stuck), "stuck", "value?", "the reading stays put"),
        spec(Signal(OnSignal::Bias), "bias", "value", "the reading is off by that much"),
        spec(Signal(OnSignal::Drift), "drift", "value", "the reading drifts that much in a second"),
        spec(Signal(OnSignal::Scale), "scale", "value", "the reading is multiplied"),
        spec(Signal(OnSignal::Noise), "noise", "value", "the reading has noise on top"),
        spec(Signal(OnSignal::Spike), "spike", "value", "one reading is off by that much"),
        spec(Signal(OnSignal::Dropout), "dropout", "", "the reading is zero"),
        spec(Port(OnPort::Cut), "cut", "", "nothing crosses it"),
        spec(Port(OnPort::StuckHigh), "stuck-high", "", "the line is held high"),
        spec(Port(OnPort::StuckLow), "stuck-low", "", "the line is held low"),
        spec(Port(OnPort::Glitch), "glitch", "time?", "the line is inverted for a moment"),
    ]
};

pub fn find(name: &str) -> Option<&'static KindSpec> {
    KINDS.iter().find(|spec| spec.name == name)
}

pub fn names<'a>(is_wanted: fn(FaultKind) -> bool) -> impl Iterator<Item = &'a str> {
    KINDS.iter().filter(move |spec| is_wanted(spec.kind)).map(|spec| spec.name)
}

/// A value for each option that the kind needs, with which to try whether a target can have it.
pub fn example_options(name: &str) -> String {
    let needed =
        find(name).map_or("", |spec| spec.options).split_whitespace().filter(|option| !option.ends_with('?'));
    let example = |option| format!("{option}={} ", if matches!(option, "value" | "time") { 2 } else { 1 });
    needed.map(example).collect()
}

pub fn is_port_fault(name: &str) -> bool {
    find(name).is_some_and(|spec| matches!(spec.kind, FaultKind::Port(_)))
}
