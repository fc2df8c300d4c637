//! The model of a CANopen node. It has no physics, so it runs only for a frame, a timer or a `set`.
//!
//! ```text
//! boot ──► pre-operational ◄──NMT──► operational ◄──NMT──► stopped
//!          heartbeat, SDO            and PDOs              heartbeat alone
//! ```

use std::time::Duration;

use flatbridge_models::protocols::canopen::nmt::*;
use flatbridge_models::protocols::canopen::sdo::{Abort, Server};
use flatbridge_models::protocols::canopen::{HEARTBEAT, NMT, SDO_REPLY, SDO_REQUEST, frame, parse};
use flatbridge_models::{Context, Link, Model, Period, Signal, Snapshot, Time, Timer};
use serde::{Deserialize, Serialize};

use super::dictionary::{COMMUNICATION, HEARTBEAT_TIME, NMT_STARTUP};
use super::pdo::Pdos;
use super::store::{Plan, Store, Values};

/// Whether a node with this NMT startup object, or with none, enters operational by itself.
pub fn starts_itself(startup: Option<u64>) -> bool {
    const WAITS_FOR_START: u64 = 1 << 2;
    startup.is_some_and(|bits| bits & WAITS_FOR_START == 0)
}

pub struct Node {
    pub plan: Plan,
    pub link: Link,
    /// In place of what the NMT startup object says.
    pub autostart: Option<bool>,
    pub sdo_timeout: Duration,
    pub network: Signal<u32>,
    pub heartbeat_timer: Timer,
    pub pdo_timer: Timer,
    pub sdo_timer: Timer,
    pub state: State,
}

#[derive(Serialize, Deserialize)]
pub struct State {
    values: Values,
    sdo: Server<Vec<u8>>,
    pdos: Pdos,
    /// What the timers are set to.
    heartbeat_ms: Option<u16>,
    next_pdo: Option<Time>,
}

impl State {
    pub fn new(plan: &Plan) -> Self {
        let max_len = plan.slots.iter().map(|slot| slot.room.len()).fold(size_of::<u64>(), usize::max);
        let (values, sdo, pdos) = (Values::new(plan), Server::new(max_len), Pdos::new(&plan.dictionary));
        Self { values, sdo, pdos, heartbeat_ms: None, next_pdo: None }
    }
}

impl Node {
    fn store<'a, 'c>(&'a mut self, cx: &'a mut Context<'c>) -> Store<'a, 'c> {
        Store { plan: &self.plan, values: &mut self.state.values, cx }
    }

    /// Follows a change of any value, or of the time: sends what is due, and sets the timers.
    fn update(&mut self, cx: &mut Context) {
        let period = self.store(cx).parameter(HEARTBEAT_TIME, 0).unwrap_or(0) as u16;
        match (self.state.heartbeat_ms.replace(period), period) {
            (Some(before), _) if before == period => {}
            (_, 0) => cx.cancel(self.heartbeat_timer),
            _ => cx.every(self.heartbeat_timer, Period::from_duration(Duration::from_millis(period.into()))),
        }
        if cx.get(self.network) != OPERATIONAL {
            return self.state.pdos.reset();
        }
        let State { values, pdos, next_pdo, .. } = &mut self.state;
        let next = pdos.transmit(&mut Store { plan: &self.plan, values, cx }, self.link);
        // Firing early does no harm, and moving a timer is slow.
        if let Some(time) = next.filter(|&time| next_pdo.is_none_or(|set| time < set)) {
            *next_pdo = next;
            cx.after(self.pdo_timer, time - cx.now());
        }
    }

    fn manage(&mut self, cx: &mut Context, command: u8) {
        match (command, state_after(command)) {
            (RESET_NODE, _) => cx.reboot(None),
            (RESET_COMMUNICATION, _) => {
                self.store(cx).reset(COMMUNICATION);
                self.boot(cx);
            }
            (_, Some(state)) => {
                if state == STOPPED {
                    self.state.sdo.reset();
                }
                cx.set(self.network, state);
                self.update(cx);
            }
            _ => {}
        }
    }

    fn serve(&mut self, cx: &mut Context, request: [u8; 8]) {
        let (State { values, sdo, .. }, mut replies) = (&mut self.state, heapless::Vec::<_, 127>::new());
        let store = &mut Store { plan: &self.plan, values, cx };
        let has_written = sdo.serve(request, store, &mut |reply| _ = replies.push(reply));
        for reply in &replies {
            cx.reply(self.link, &frame(SDO_REPLY, self.plan.node, reply));
        }
        if sdo.is_busy() && !self.sdo_timeout.is_zero() {
            cx.after(self.sdo_timer, self.sdo_timeout);
        }
        if has_written {
            self.update(cx);
        }
    }

    fn take_process_data(&mut self, cx: &mut Context, id: u16, data: &[u8]) {
        let State { values, pdos, .. } = &mut self.state;
        let store = &mut Store { plan: &self.plan, values, cx };
        match id == store.records().sync_id() {
            true => pdos.synchronize(store, data.first().copied()),
            false => pdos.receive(store, id, data),
        }
        self.update(cx);
    }
}

impl Model for Node {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        self.halt(cx);
    }

    /// NMT's reset of communication calls this too.
    fn boot(&mut self, cx: &mut Context) {
        self.state.sdo.reset();
        self.state.pdos.reset();
        (self.state.heartbeat_ms, self.state.next_pdo) = (None, None);
        let startup = self.store(cx).parameter(NMT_STARTUP, 0);
        cx.set(self.network, self.autostart.unwrap_or(starts_itself(startup)).into());
        cx.send(self.link, &frame(HEARTBEAT, self.plan.node, &[0]));
        self.update(cx);
    }

    /// The defaults come back here and not in `boot`, so that what is set while the node is off holds when it starts.
    fn halt(&mut self, cx: &mut Context) {
        self.store(cx).reset(0..=u16::MAX);
        cx.set(self.network, 0);
    }

    fn receive(&mut self, cx: &mut Context, _: Link, bytes: &[u8]) {
        match (parse(bytes), cx.get(self.network)) {
            (Some((NMT, 0, &[command, _])), _) => self.manage(cx, command),
            (_, STOPPED) => {}
            (Some((SDO_REQUEST, _, data)), _) => {
                if let Ok(request) = data.try_into() {
                    self.serve(cx, request);
                }
            }
            (Some((function, node, data)), OPERATIONAL) => {
                self.take_process_data(cx, function + u16::from(node), data)
            }
            _ => {}
        }
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        if timer == self.heartbeat_timer {
            let code = heartbeat_code(cx.reported(self.network));
            cx.send(self.link, &frame(HEARTBEAT, self.plan.node, &[code]));
        } else if timer == self.pdo_timer {
            self.state.next_pdo = None;
            self.update(cx);
        } else if self.state.sdo.is_busy() {
            cx.send(self.link, &frame(SDO_REPLY, self.plan.node, &self.state.sdo.abort(Abort::Timeout)));
        }
    }

    fn adopt(&mut self, cx: &mut Context) {
        if cx.is_running() {
            self.update(cx);
        }
    }
}
