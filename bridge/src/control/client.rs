//! The other end of the control socket, for `ctl` and `shell`.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags};
use rustix::termios::{self, OptionalActions};

use super::socket::{Message, TERMINAL};
use super::{Reply, ShellError};

pub struct Client(BufReader<UnixStream>);

impl Client {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    /// Runs a command and passes on each reply, until it ends or `take` returns false.
    pub fn run(&mut self, command: &str, mut take: impl FnMut(Reply) -> bool) -> Result<(), ShellError> {
        if command.split_whitespace().next() == Some(TERMINAL) {
            return Err(ShellError::usage("`terminal` is not a command; try `flatbridge shell`"));
        }
        // A failed write is ignored: the bench may have sent an error before it closed the socket.
        self.0.get_mut().write_all((command.replace(['\r', '\n'], " ") + "\n").as_bytes()).ok();
        for line in (&mut self.0).lines().map_while(Result::ok) {
            match serde_json::from_str(&line) {
                Ok(Message::Reply(reply)) => {
                    if !take(reply) {
                        return Ok(());
                    }
                }
                Ok(Message::Refused(error)) => return Err(error),
                Ok(Message::Done { .. }) => return Ok(()),
                Err(_) => break,
            }
        }
        Err(ShellError::Stopped)
    }

    /// Joins this process's terminal to a session, or to one command, until that ends or the bench stops.
    pub fn interact(self, command: &str) -> io::Result<()> {
        let mut socket = self.0.into_inner();
        socket.write_all(format!("{TERMINAL} {}\n", command.replace(['\r', '\n'], " ")).as_bytes())?;
        let saved = termios::tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        let outcome = relay(&socket);
        // Discards pending input, so that a late answer to `top`'s size query does not reach the next program.
        termios::tcsetattr(io::stdin(), OptionalActions::Flush, &saved)?;
        outcome
    }
}

fn relay(socket: &UnixStream) -> io::Result<()> {
    let (keyboard, mut buffer) = (io::stdin(), [0; 4096]);
    loop {
        let sources = [socket.as_fd(), keyboard.as_fd()];
        let mut waits = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut waits, None))?;
        let is_output = !waits[0].revents().is_empty();
        let Ok(length @ 1..) = rustix::io::read(sources[usize::from(!is_output)], &mut buffer) else {
            return Ok(());
        };
        let sink: &mut dyn Write = if is_output { &mut io::stdout() } else { &mut &*socket };
        sink.write_all(&buffer[..length])?;
        sink.flush()?;
    }
}
