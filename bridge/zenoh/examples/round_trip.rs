//! A bare Zenoh round trip between two processes, for the benchmarks to compare with.
//!
//! `round_trip echo ADDRESS` answers, and `round_trip COUNT ADDRESS` prints the seconds that each trip took.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::json;
use zenoh::Wait;
use zenoh::qos::Priority;

/// As far apart as a bench's ticks, so that the cores sleep as much.
const INTERVAL: Duration = Duration::from_millis(1);

fn main() -> zenoh::Result<()> {
    let [_, count, address] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give `echo` or a count, and an address".into());
    };
    let (is_echo, endpoints) = (count == "echo", [format!("tcp/{address}")]);
    let mut config = json!({
        "listen": {"endpoints": []},
        "scouting": {"multicast": {"enabled": false}, "gossip": {"enabled": false}},
    });
    config[if is_echo { "listen" } else { "connect" }] = json!({"endpoints": endpoints});
    let session = zenoh::open(zenoh::Config::from_json5(&config.to_string())?).wait()?;
    let [outward, inward] = if is_echo { ["pong", "ping"] } else { ["ping", "pong"] };
    let publisher = session.declare_publisher(outward).priority(Priority::RealTime).express(true).wait()?;
    let subscriber = session.declare_subscriber(inward);
    if is_echo {
        let _echo =
            subscriber.callback(move |sample| _ = publisher.put(sample.payload().clone()).wait()).wait()?;
        loop {
            std::thread::park();
        }
    }

    let (sender, arrivals) = mpsc::channel();
    let _pongs = subscriber.callback(move |_| _ = sender.send(Instant::now())).wait()?;
    let mut left: usize = count.parse()?;
    while left > 0 {
        std::thread::sleep(INTERVAL);
        let sent = Instant::now();
        publisher.put([0; 100]).wait()?;
        // The first pings may go before the echo has subscribed.
        if let Ok(arrival) = arrivals.recv_timeout(Duration::from_millis(200)) {
            println!("{}", (arrival - sent).as_secs_f64());
            left -= 1;
        }
    }
    Ok(())
}
