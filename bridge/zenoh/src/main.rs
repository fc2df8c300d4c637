//! Carries what the boards of a testbed say to each other, on Zenoh. It understands none of it.
//!
//! Its standard input is a Unix stream socket to one bridge, which starts it or reaches it through systemd:
//!
//! | From | What |
//! |---|---|
//! | bridge | a line break, with a sequenced-packet socket attached; then its [`Settings`], as a line of JSON |
//! | this | the line `ready`, or else why not |
//! | both | lines of a board's number, a space, and a message to or from that board |
//!
//! On the attached socket, each packet is a board's number in one byte, and then what goes to or comes from that board's
//! loop. Those may be dropped, and go before any line. The program ends when the bridge closes both sockets.

mod settings;

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, recv, recvmsg, send};
use zenoh::pubsub::Publisher;
use zenoh::qos::{CongestionControl, Priority};
use zenoh::{Session, Wait};

use self::settings::{PROTOCOL, Settings};

const MAX_PACKET_LEN: usize = 256 << 10;
/// How long a packet waits for a loop that is behind, before it is dropped.
const DELIVERY_TIMEOUT: Duration = Duration::from_millis(50);

/// For each peer, by its number.
type Publishers = HashMap<usize, Publisher<'static>>;

fn main() -> ExitCode {
    if std::env::args().nth(1).is_some_and(|word| word == "--version") {
        println!("flatbridge-zenoh {}", env!("CARGO_PKG_VERSION"));
        return ExitCode::SUCCESS;
    }
    let Some((stream, packets)) = meet_bridge() else {
        eprintln!(
            "flatbridge-zenoh joins the boards of a testbed. `flatbridge run FILE --as BOARD` starts it by itself."
        );
        return ExitCode::from(2);
    };
    match serve(&stream, packets) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            writeln!(&stream, "{}", error.to_string().replace('\n', " ")).ok();
            ExitCode::FAILURE
        }
    }
}

fn meet_bridge() -> Option<(UnixStream, OwnedFd)> {
    let stream = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().ok()?);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
    let RecvAncillaryMessage::ScmRights(mut attached) = control.drain().next()? else { return None };
    Some((stream, attached.next()?))
}

fn read_settings(line: &str) -> zenoh::Result<Settings> {
    let settings: serde_json::Value = serde_json::from_str(line)?;
    if settings["protocol"] != PROTOCOL {
        return Err("flatbridge and flatbridge-zenoh are of different releases; install both from one".into());
    }
    Ok(serde_json::from_value(settings)?)
}

fn open(settings: &Settings) -> zenoh::Result<Session> {
    let session = zenoh::open(zenoh::Config::from_json5(&settings.to_zenoh().to_string())?).wait();
    session.map_err(|error| {
        // Zenoh ends each cause with the place in its source.
        let text = error.to_string();
        let (cause, address) = (text.split(" at /").next().unwrap_or_default(), &settings.address);
        let fix = "`address` must be the lead's own and free, and the credentials must be in PEM";
        format!("cannot open the testbed's link at {address}: {cause}; {fix}").into()
    })
}

fn serve(stream: &UnixStream, packets: OwnedFd) -> zenoh::Result<()> {
    let mut lines = BufReader::new(stream).lines();
    let settings = read_settings(&lines.next().ok_or("the bridge has gone")??)?;
    let (session, packets) = (open(&settings)?, Arc::new(packets));
    set_socket_timeout(&packets, Timeout::Send, Some(DELIVERY_TIMEOUT))?;
    let publishers = |lane, priority, congestion| -> zenoh::Result<Publishers> {
        let declare = |peer| {
            let publisher = session.declare_publisher(settings.key(settings.here, peer, lane));
            Ok((peer, publisher.priority(priority).congestion_control(congestion).express(true).wait()?))
        };
        settings.peers().map(declare).collect()
    };
    let to_loops = publishers("packets", Priority::RealTime, CongestionControl::Drop)?;
    let to_controls = publishers("lines", Priority::Data, CongestionControl::Block)?;
    writeln!(&*stream, "ready")?;
    subscribe(&session, &settings, &packets, stream)?;

    std::thread::scope(|scope| {
        scope.spawn(|| forward_packets(&packets, &to_loops));
        for line in lines.map_while(Result::ok) {
            let addressed = line
                .split_once(' ')
                .and_then(|(peer, rest)| Some((to_controls.get(&peer.parse().ok()?)?, rest)));
            addressed.map(|(publisher, message)| publisher.put(message).wait());
        }
    });
    session.close().wait()
}

fn subscribe(
    session: &Session,
    settings: &Settings,
    packets: &Arc<OwnedFd>,
    stream: &UnixStream,
) -> zenoh::Result<()> {
    let stream = Arc::new(Mutex::new(stream.try_clone()?));
    for peer in settings.peers() {
        let subscriber = |lane| session.declare_subscriber(settings.key(peer, settings.here, lane));
        let (packets, stream, is_read) = (packets.clone(), stream.clone(), AtomicBool::new(true));
        subscriber("packets")
            .callback(move |sample| {
                // Waiting again and again for a loop that does not read would hold up the lines too.
                let patience = if is_read.load(Relaxed) { SendFlags::empty() } else { SendFlags::DONTWAIT };
                let packet = [&[peer as u8], &*sample.payload().to_bytes()].concat();
                is_read.store(send(&packets, &packet, patience | SendFlags::NOSIGNAL).is_ok(), Relaxed);
            })
            .background()
            .wait()?;
        subscriber("lines")
            .callback(move |sample| {
                // With a line break in its message, a peer could speak as another.
                let message = sample.payload().try_to_string().unwrap_or_default().replace('\n', " ");
                stream
                    .lock()
                    .map(|mut stream| stream.write_all(format!("{peer} {message}\n").as_bytes()))
                    .ok();
            })
            .background()
            .wait()?;
    }
    Ok(())
}

fn forward_packets(packets: &OwnedFd, publishers: &Publishers) {
    let mut buffer = vec![0; MAX_PACKET_LEN];
    while let Ok((length @ 1.., _)) =
        rustix::io::retry_on_intr(|| recv(packets, &mut buffer[..], RecvFlags::empty()))
    {
        publishers.get(&buffer[0].into()).map(|publisher| publisher.put(&buffer[1..length]).wait());
    }
}
