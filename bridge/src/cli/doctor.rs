//! `flatbridge doctor`: whether this machine is fit to run a bench. It changes nothing.

use std::fs;
use std::path::{Path, PathBuf};

use flatbridge_files::text::{say, shell_word};
use flatbridge_runtime::ports::{Options, PortConfig, find_line, find_pwm_channel, inspect_interface};
use rustix::fs::Access;

use super::Failure;
use crate::config::{Bench, Settings};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Ok,
    /// The bench will run, but not as well as it could.
    Warn,
    /// The bench will not run, or not correctly.
    Fail,
}

struct Diagnosis<'a> {
    /// Where /proc and /sys are.
    root: &'a Path,
    findings: Vec<(Verdict, String, String)>,
}

const SERVICE_BENCHES: &str = "/etc/flatbridge";
/// The service sees all but its bench's folder in here as read-only.
const SERVICE_STATE: &str = "/var/lib/flatbridge";

pub fn doctor(Bench { settings, engine }: &Bench) -> Result<(), Failure> {
    let mut diagnosis = Diagnosis { root: Path::new("/"), findings: Vec::new() };
    diagnosis.machine(settings);
    diagnosis.privileges(settings);
    for (unit, file) in
        engine.layout().units.iter().filter_map(|unit| Some((&unit.name, unit.memory_file.as_ref()?)))
    {
        let bench = std::path::absolute(&settings.folder)?.join(&settings.sources.file_name);
        diagnosis.memory_file(unit, &bench, file);
    }
    for port in &settings.ports {
        diagnosis.port(port);
    }
    for (_, front_end) in settings.front_ends_in_use() {
        diagnosis.front_end(&front_end.name, &front_end.device);
    }
    if let Some(device) = &settings.shell.device {
        diagnosis.tty("shell", device);
    }
    for (verdict, finding, fix) in &diagnosis.findings {
        say(&match verdict {
            Verdict::Ok => format!("ok    {finding}"),
            Verdict::Warn => format!("warn  {finding}\n      fix: {fix}"),
            Verdict::Fail => format!("FAIL  {finding}\n      fix: {fix}"),
        });
    }
    match diagnosis.findings.iter().filter(|finding| finding.0 == Verdict::Fail).count() {
        0 => Ok(()),
        failures => Err(Failure::failed(format!("findings that stop this bench from running: {failures}"))),
    }
}

impl Diagnosis<'_> {
    fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        let bytes = fs::read(self.root.join(path)).ok()?;
        Some(String::from_utf8_lossy(&bytes).replace('\0', " ").trim().into())
    }

    fn list(&self, folder: &str) -> Vec<PathBuf> {
        fs::read_dir(self.root.join(folder))
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect()
    }

    fn pass(&mut self, finding: impl Into<String>) {
        self.findings.push((Verdict::Ok, finding.into(), String::new()));
    }

    fn find(&mut self, verdict: Verdict, finding: impl Into<String>, fix: impl Into<String>) {
        self.findings.push((verdict, finding.into(), fix.into()));
    }

    fn machine(&mut self, settings: &Settings) {
        let board = &settings.board;
        let model = self.read("proc/device-tree/model").unwrap_or("no board with a device tree".into());
        match &board.model {
            Some(expected) if model.starts_with(expected) => self.pass(format!("board: {model}")),
            Some(_) => self.find(
                Verdict::Warn,
                format!("board: the bench is for `{}`, but this is {model}", board.name),
                "choose the profile with --board",
            ),
            None => {}
        }

        if self.read("proc/sys/kernel/version").is_some_and(|version| version.contains("PREEMPT_RT")) {
            self.pass("kernel: PREEMPT_RT");
        } else {
            let fix =
                "boot a real-time kernel, such as Debian's linux-image-rt or Raspberry Pi's kernel8_rt.img";
            self.find(
                Verdict::Warn,
                "kernel: not PREEMPT_RT, so a tick can be tens of milliseconds late",
                fix,
            );
        }

        let policies = self.list("sys/devices/system/cpu/cpufreq");
        let governors: Vec<String> =
            policies.iter().filter_map(|policy| self.read(policy.join("scaling_governor"))).collect();
        match governors.iter().find(|&governor| governor != "performance") {
            Some(governor) => {
                let fix =
                    "echo performance | sudo tee /sys/devices/system/cpu/cpufreq/policy*/scaling_governor";
                self.find(
                    Verdict::Warn,
                    format!("governor: {governor} lets the clock drop between ticks"),
                    fix,
                );
            }
            None => self.pass(if governors.is_empty() {
                "governor: the clock is fixed"
            } else {
                "governor: performance"
            }),
        }

        let is_output = |port: &PortConfig| {
            matches!(&port.options, Options::Gpio(line) if line.is_output)
                && port.backing.own_device().is_some()
        };
        if settings.ports.iter().any(is_output) {
            let persists = |module: &PathBuf| {
                self.read(module.join("parameters/persist_gpio_outputs")).is_some_and(|value| value == "Y")
            };
            if self.list("sys/module").iter().any(persists) {
                let fix = "add dtparam=strict_gpiod to /boot/firmware/config.txt, and reboot";
                self.find(
                    Verdict::Warn,
                    "GPIO release: after a crash, outputs stay driven at their last level",
                    fix,
                );
            } else {
                self.pass("GPIO release: no pin controller keeps outputs driven after a crash");
            }
        }
    }

    /// Requests the real-time privileges on a throwaway thread, to see which are granted.
    fn privileges(&mut self, settings: &Settings) {
        let scheduling = settings.scheduling;
        let missing = std::thread::spawn(move || scheduling.request().missing).join().unwrap_or_default();
        if missing.is_empty() {
            self.pass("privileges: all that the bench asks for");
        }
        for (what, fix) in missing.iter().filter_map(|error| error.split_once(": ")) {
            self.find(Verdict::Warn, format!("privileges: {what} is not granted"), fix);
        }
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn port(&mut self, port: &PortConfig) {
        let Some(device) = port.backing.own_device() else { return };
        let name = &port.name;
        match port.options {
            Options::Can { .. } if !port.is_slcan() => self.can(port, device),
            Options::Can { .. } | Options::Uart { .. } => self.tty(name, device),
            Options::Gpio(_) => self.line(name, device),
            Options::Radio(_) => {}
            Options::Tachometer { .. } => match find_pwm_channel(device) {
                Ok((chip, _)) => {
                    _ = self.device(name, &format!("/sys/class/pwm/pwmchip{chip}/export"), "gpio")
                }
                Err(_) => self.missing(name, &format!("PWM channel {device}")),
            },
            Options::I2cTarget { .. } => {
                let adapter = device.rsplit('/').next().unwrap_or_default();
                self.device(name, &format!("/sys/bus/i2c/devices/{adapter}/new_device"), "i2c");
            }
            Options::I2cController => _ = self.device(name, device, "i2c"),
            Options::SpiTarget(_) | Options::SpiController { .. } | Options::Pci(_) => {
                _ = self.device(name, device, "spi")
            }
        }
    }

    fn front_end(&mut self, name: &str, device: &str) {
        if !Path::new(device).exists() {
            let fix = "plug it in; a new Pico needs `flatbridge front-end flash` first";
            return self.find(Verdict::Fail, format!("{name}: there is no {device}"), fix);
        }
        if self.device(name, device, "dialout") {
            match super::front_end::probe(device) {
                Ok(()) => self.pass(format!("{name}: its firmware answers")),
                Err(error) => self.find(
                    Verdict::Fail,
                    format!("{name}: {error}"),
                    "stop any bridge that has it, or flash it again",
                ),
            }
        }
    }

    fn missing(&mut self, port: &str, device: &str) {
        let fix = "plug it in, or add the boot lines that `flatbridge wiring BENCH` prints and reboot";
        self.find(Verdict::Fail, format!("{port}: there is no {device}"), fix);
    }

    fn forbidden(&mut self, port: &str, device: &str, group: &str) {
        let fix = format!(
            "sudo usermod -aG {group} $USER, and log in again; the package's udev rules give that group the device"
        );
        self.find(Verdict::Fail, format!("{port}: no permission for {device}"), fix);
    }

    fn device(&mut self, port: &str, path: &str, group: &str) -> bool {
        let access = rustix::fs::access(path, Access::WRITE_OK);
        match access {
            Ok(()) => self.pass(format!("{port}: {path} is there and writable")),
            Err(rustix::io::Errno::NOENT) => self.missing(port, path),
            Err(_) => self.forbidden(port, path, group),
        }
        access.is_ok()
    }

    fn line(&mut self, port: &str, device: &str) {
        match find_line(device) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                self.missing(port, &format!("GPIO line {device}"))
            }
            Err(_) => self.forbidden(port, "the GPIO chips", "gpio"),
            Ok((chip, offset)) => {
                match gpiocdev::Chip::from_path(&chip).and_then(|chip| chip.line_info(offset)) {
                    Ok(info) if info.used && info.consumer != "flatbridge" => {
                        self.find(
                            Verdict::Fail,
                            format!("{port}: {device} is in use by `{}`", info.consumer),
                            "stop that user, or move the port",
                        );
                    }
                    _ => self.pass(format!("{port}: {device} is line {offset} of {}", chip.display())),
                }
            }
        }
    }

    fn tty(&mut self, port: &str, device: &str) {
        if self.device(port, device, "dialout") {
            let real = fs::canonicalize(device).unwrap_or_default();
            self.tty_settings(port, &real.file_name().unwrap_or_default().to_string_lossy());
        }
    }

    fn memory_file(&mut self, unit: &str, bench: &Path, file: &str) {
        let path = bench.with_file_name(file);
        let place = if path.exists() { &path } else { path.parent().unwrap_or(&path) };
        let state = Path::new(SERVICE_STATE).join(bench.file_stem().unwrap_or_default());
        let is_service = bench.parent() == Some(Path::new(SERVICE_BENCHES));
        let (finding, fix) = if is_service && !path.starts_with(&state) {
            (
                "the service may not write",
                format!("move it under {}, and give its whole path as `file`", state.display()),
            )
        } else if is_service && place == state {
            // systemd makes that folder when the service first starts.
            return self.pass(format!("{unit}: the service can create {}", path.display()));
        } else if rustix::fs::access(place, rustix::fs::Access::WRITE_OK).is_err() {
            ("this user cannot write", "choose another `file`, or run with --copy-memories".into())
        } else {
            return self.pass(format!("{unit}: {} can be written", path.display()));
        };
        self.find(Verdict::Fail, format!("{unit}: {finding} {}", path.display()), fix);
    }

    fn tty_settings(&mut self, port: &str, tty: &str) {
        let names_it =
            |text: &str| text.split_whitespace().any(|word| word.trim_start_matches("/dev/") == tty);
        // systemd gives agetty `-` for a name, and the terminal as its standard input.
        let is_its_service = |process: &Path| {
            self.read(process.join("cgroup"))
                .is_some_and(|groups| groups.contains(&format!("getty@{tty}.service")))
        };
        let is_getty = |process: &PathBuf| {
            self.read(process.join("cmdline")).is_some_and(|line| {
                line.split(' ').next().is_some_and(|program| program.ends_with("getty"))
                    && (names_it(&line) || is_its_service(process))
            })
        };
        let has_login = self.list("proc").iter().any(is_getty);
        if has_login {
            let fix =
                format!("sudo systemctl mask --now {}", shell_word(&format!("serial-getty@{tty}.service")));
            self.find(Verdict::Fail, format!("{port}: a login console runs on {tty}"), fix);
        }
        if self.read("sys/class/tty/console/active").is_some_and(|consoles| names_it(&consoles)) {
            let fix =
                "remove its console= entry from the kernel command line (cmdline.txt on a Pi), and reboot";
            self.find(Verdict::Fail, format!("{port}: the kernel prints its messages on {tty}"), fix);
        } else if !has_login {
            self.pass(format!("{port}: no console on {tty}"));
        }
        let timer = format!("sys/class/tty/{tty}/device/latency_timer");
        match self.read(&timer).as_deref() {
            None => {}
            Some("0" | "1") => self.pass(format!("{port}: FTDI latency is at its lowest")),
            Some(milliseconds) => {
                let fix = format!(
                    "`flatbridge run` lowers it when it opens the port; to do so now: echo 1 | sudo tee /{timer}"
                );
                self.find(Verdict::Warn, format!("{port}: FTDI latency is {milliseconds} ms"), fix);
            }
        }
    }

    fn can(&mut self, port: &PortConfig, interface: &str) {
        let name = &port.name;
        let Ok(found) = inspect_interface(interface, &port.bus) else {
            return self.missing(name, &format!("CAN interface {interface}"));
        };
        let may_set = rustix::thread::capabilities(None)
            .is_ok_and(|sets| sets.effective.contains(rustix::thread::CapabilitySet::NET_ADMIN));
        let (verdict, problem) = match (found.has_right_rates, found.is_up, found.restarts_by_itself) {
            (true, true, true) => {
                return self.pass(format!(
                    "{name}: {interface} is up, at the right rate, and restarts after bus-off"
                ));
            }
            (false, ..) => (Verdict::Fail, "is not at the bench's bit rate"),
            (_, false, _) => (Verdict::Fail, "is down"),
            _ => (Verdict::Warn, "would stay bus-off for ever"),
        };
        if may_set {
            self.find(
                Verdict::Warn,
                format!("{name}: {interface} {problem}"),
                format!("`flatbridge run` sets it up; to do so now: {}", found.remedy),
            );
        } else {
            self.find(verdict, format!("{name}: {interface} {problem}"), found.remedy);
        }
    }
}

/// Findings that need a real board, tested on copies of its /proc and /sys files.
#[cfg(test)]
mod tests {
    use flatbridge_models::Registry;

    use super::*;
    use flatbridge_files::Source;

    fn fixes_for(name: &str, files: &[(&str, &str)]) -> Vec<String> {
        let root = std::env::temp_dir().join(format!("flatbridge-doctor-{name}-{}", std::process::id()));
        for (path, text) in files {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
        let text =
            "[bench]\nboard = 'rpi4'\n[ports.line]\nkind = 'gpio'\ndirection = 'out'\nconnector = 'gpio_a'";
        let bench =
            Bench::parse(&Source::new("bench.toml", text), &Default::default(), &Registry::built_in())
                .unwrap();
        let mut diagnosis = Diagnosis { root: &root, findings: Vec::new() };
        diagnosis.machine(&bench.settings);
        diagnosis.tty_settings("wheels", "ttyAMA0");
        fs::remove_dir_all(&root).unwrap();
        diagnosis
            .findings
            .into_iter()
            .filter(|finding| finding.0 != Verdict::Ok)
            .map(|finding| finding.2)
            .collect()
    }

    #[test]
    fn a_stock_board_gets_a_fix_for_each_finding() {
        let files = [
            ("proc/device-tree/model", "Raspberry Pi 5 Model B Rev 1.0\0"),
            ("proc/sys/kernel/version", "#1 SMP PREEMPT Debian"),
            ("sys/devices/system/cpu/cpufreq/policy0/scaling_governor", "ondemand\n"),
            ("sys/module/pinctrl_rp1/parameters/persist_gpio_outputs", "Y\n"),
            ("proc/612/cmdline", "/sbin/agetty\0--keep-baud\0ttyAMA0\0vt220\0"),
            ("sys/class/tty/console/active", "tty1 ttyAMA0\n"),
        ];
        let fixes = fixes_for("stock", &files);
        let expected =
            ["--board", "kernel8_rt", "performance", "strict_gpiod", "serial-getty@ttyAMA0", "console="];
        assert_eq!(fixes.len(), expected.len());
        assert!(fixes.iter().zip(expected).all(|(fix, part)| fix.contains(part)), "{fixes:?}");
    }

    #[test]
    fn systemds_login_console_is_found() {
        let files = [
            ("proc/612/cmdline", "/sbin/agetty\0--keep-baud\0-\0vt220\0"),
            (
                "proc/612/cgroup",
                "0::/system.slice/system-serial\\x2dgetty.slice/serial-getty@ttyAMA0.service\n",
            ),
        ];
        assert!(fixes_for("systemd", &files).iter().any(|fix| fix.contains("serial-getty@ttyAMA0")));
    }

    #[test]
    fn the_service_cannot_keep_a_flash_beside_its_bench() {
        let mut diagnosis = Diagnosis { root: Path::new("/"), findings: Vec::new() };
        diagnosis.memory_file("flash", &Path::new(SERVICE_BENCHES).join("a.toml"), "flash.bin");
        assert_eq!(diagnosis.findings[0].1, "flash: the service may not write /etc/flatbridge/flash.bin");
    }

    #[test]
    fn a_tuned_board_gets_none() {
        let files = [
            ("proc/device-tree/model", "Raspberry Pi 4 Model B Rev 1.5\0"),
            ("proc/sys/kernel/version", "#1 SMP PREEMPT_RT Debian"),
            ("sys/devices/system/cpu/cpufreq/policy0/scaling_governor", "performance\n"),
            ("sys/module/pinctrl_bcm2835/parameters/persist_gpio_outputs", "N\n"),
            ("proc/612/cmdline", "/sbin/agetty\0ttyAMA10\0"),
            ("sys/class/tty/console/active", "tty1\n"),
        ];
        assert_eq!(fixes_for("tuned", &files), [""; 0]);
    }
}
