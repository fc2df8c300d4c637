//! A running `flatbridge`, of which the rig is the flight software in lockstep.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub fn flatbridge() -> Command {
    Command::new(std::env::var("FLATBRIDGE").expect("FLATBRIDGE names the binary"))
}

pub struct Bridge {
    process: Child,
    lockstep: BufReader<UnixStream>,
    control: BufReader<UnixStream>,
    /// Bench time stands here until the next [`run_to`](Self::run_to).
    pub now: u64,
    rewound: u64,
    pub folder: TempDir,
}

impl Bridge {
    /// `bench` has no `[lockstep]` or `[realtime]` table. `PICO` in it stands for the file `pico` in `folder`.
    pub fn start(folder: TempDir, bench: &str, board: &str) -> Self {
        let [file, run, log] = ["bench.toml", "run", "log"].map(|name| folder.path().join(name));
        let bench = bench.replace("PICO", folder.path().join("pico").to_str().unwrap());
        let tables = "[lockstep]\nwith = [\"flight\"]\npatience = \"600 s\"\n[realtime]\npriority = 0\nlock_memory = false";
        fs::write(&file, format!("{bench}\n{tables}\n")).unwrap();
        let mut command = flatbridge();
        command.arg("run").arg(file).args(["--board", board, "--speed", "max", "--force", "--dir"]).arg(&run);
        let mut process = command.stdout(Stdio::null()).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let mut connect = |name: &str| loop {
            assert!(process.try_wait().unwrap().is_none(), "{}", fs::read_to_string(&log).unwrap());
            match UnixStream::connect(run.join(name)) {
                Ok(socket) => break BufReader::new(socket),
                Err(_) => std::thread::sleep(Duration::from_millis(5)),
            }
        };
        let (lockstep, control) = (connect("lockstep.sock"), connect("control.sock"));
        let mut bridge = Self { process, lockstep, control, now: 0, rewound: 0, folder };
        assert!(bridge.line().starts_with("hello 1 "));
        assert_eq!(bridge.line(), "go 0\n");
        bridge
    }

    /// The run folder.
    pub fn path(&self) -> PathBuf {
        self.folder.path().join("run")
    }

    /// Its standard error so far.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        self.lockstep.read_line(&mut line).unwrap();
        line
    }

    /// Lets it take all that was sent, and run to `time`.
    pub fn run_to(&mut self, time: u64) {
        let bench_time = time - self.rewound;
        self.lockstep.get_mut().write_all(format!("done {bench_time}\n").as_bytes()).unwrap();
        assert_eq!(self.line(), format!("go {bench_time}\n"), "{}", self.log());
        self.now = time;
    }

    /// Restores a checkpoint that was saved at `saved_at`. The rig's own time goes on.
    pub fn restore(&mut self, name: &str, saved_at: u64) {
        self.command(&format!("restore {name} --force"));
        self.lockstep.get_mut().write_all(format!("done {}\n", self.now).as_bytes()).unwrap();
        assert_eq!(self.line(), format!("go {saved_at}\n"), "{}", self.log());
        self.rewound = self.now - saved_at;
    }

    /// The result of a shell command, or its error.
    pub fn try_command(&mut self, command: &str) -> Result<Value, String> {
        self.control.get_mut().write_all(format!("{command}\n").as_bytes()).unwrap();
        let mut data = Value::Null;
        for line in (&mut self.control).lines() {
            let mut message: Value = serde_json::from_str(&line.unwrap()).unwrap();
            match message["error"].as_str() {
                Some(error) => return Err(error.into()),
                None if message.get("done").is_some() => break,
                None => data = message["data"].take(),
            }
        }
        Ok(data)
    }

    pub fn command(&mut self, command: &str) -> Value {
        self.try_command(command).unwrap()
    }

    pub fn get(&mut self, signal: &str) -> f64 {
        let value = &self.command(&format!("get {signal}"))[signal];
        value.as_f64().or(value.as_bool().map(f64::from)).unwrap_or_else(|| panic!("{signal} is {value}"))
    }

    pub fn counter(&mut self, port: &str, name: &str) -> u64 {
        self.command("ports")[port][name].as_u64().unwrap()
    }

    pub fn events(&mut self) -> String {
        self.command("events").to_string()
    }

    /// A transaction on a virtual I2C port. `None` unless it was acknowledged.
    pub fn transact(&mut self, port: &str, address: u8, written: &[u8], to_read: usize) -> Option<Vec<u8>> {
        let mut socket = UnixStream::connect(self.path().join("ports").join(port)).unwrap();
        let lengths = [written.len(), to_read].map(|length| (length as u16).to_le_bytes());
        socket.write_all(&[&[address, 0], lengths.as_flattened(), written].concat()).unwrap();
        let mut reply = vec![0; 3 + to_read];
        socket.read_exact(&mut reply).unwrap();
        (reply[0] == 0).then(|| reply.split_off(3))
    }

    /// Stops it as a user would, after checking that its real-time thread never used the heap.
    pub fn stop(&mut self) {
        assert_eq!(self.command("status")["heap_calls"], 0);
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        assert!(self.process.wait().unwrap().success(), "{}", self.log());
    }

    /// Runs another command of `flatbridge` on a file or folder, and returns its output.
    pub fn tool(name: &str, path: &Path, arguments: &[&str]) -> Vec<u8> {
        let output = flatbridge().arg(name).arg(path).args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        output.stdout
    }

    /// Stops it, and checks that its recording replays exactly.
    pub fn stop_and_replay(&mut self) {
        self.stop();
        let said = String::from_utf8(Self::tool("replay", &self.path(), &[])).unwrap();
        assert!(said.contains("no divergence"), "{said}");
    }
}

impl Drop for Bridge {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the bridge said:\n{}", self.log());
        }
        self.process.kill().ok();
        self.process.wait().ok();
    }
}
