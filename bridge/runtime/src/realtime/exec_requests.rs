//! The loop's part in serving `flatbridge exec`.

use flatbridge_engine::{Command, PortId};
use flatbridge_models::{CanFrame, Time, Wire};

use super::{EXEC, Loop, Ready};
use crate::exec::{Appearance, Notice, Request};

impl Loop {
    pub(super) fn serve_exec(&mut self, ready: Ready, now: Time) {
        let Some(server) = self.outputs.exec.as_mut().filter(|_| ready.has(EXEC)) else { return };
        let (mut bytes, mut has_served) = (heapless::Vec::new(), false);
        for client in server.client_numbers() {
            while self.outputs.exec.as_mut().is_some_and(|server| server.receive(client, &mut bytes)) {
                let request = postcard::from_bytes(&bytes).ok();
                let is_served =
                    request.and_then(|request| self.serve_request(client, request, now)).is_some();
                let Some(server) = &mut self.outputs.exec else { return };
                has_served = true;
                if !is_served {
                    server.hang_up(client);
                }
                if !server.has_whole_request(client) {
                    break;
                }
            }
        }
        // A new client keeps the socket ready, so it can wait for a pass that has no request to answer.
        if let Some(server) = self.outputs.exec.as_mut().filter(|_| !has_served) {
            server.accept(&self.engine);
        }
    }

    /// Returns `None` for a request that makes no sense.
    fn serve_request(&mut self, client: usize, request: Request, now: Time) -> Option<()> {
        let server = self.outputs.exec.as_mut()?;
        let mut answer = Notice::Done;
        match request {
            Request::Listen(port, is_on) => {
                server.appearance(port)?;
                server.listen(client, port, is_on);
                self.outputs.ports[port].health.departures += u64::from(!is_on);
            }
            Request::Bytes(port, bytes) => {
                let is_serial = matches!(server.appearance(port)?, Appearance::Serial { .. });
                (is_serial && (1..=Request::MAX_BYTES).contains(&bytes.len())).then_some(())?;
                let garbled = self.outputs.compare_with_exec(port).and_then(|it| it.garble_input(bytes));
                answer = self.take_traffic(client, port, Wire::Bytes(garbled.as_deref().unwrap_or(bytes)));
            }
            Request::Setting(port, setting) => {
                matches!(server.appearance(port)?, Appearance::Serial { .. }).then_some(())?;
                self.outputs.ports[port].exec_setting = setting;
            }
            Request::Can(port, frame) => {
                let is_can = matches!(server.appearance(port)?, Appearance::Can { .. });
                (is_can && is_possible(&frame)).then_some(())?;
                answer = self.take_traffic(client, port, Wire::Can(&frame));
            }
            Request::Edge { port, is_active } => {
                let Appearance::Line { wiring, .. } = server.appearance(port)? else { return None };
                (!wiring.is_driven_by_bench).then_some(())?;
                self.engine.receive_edge(port, is_active, now, &mut self.outputs);
            }
            Request::Read(signal) => {
                self.engine.layout().signals.get(signal.0)?;
                answer = Notice::Value(self.engine.signals().reported(signal));
            }
            Request::Reboot => {
                let order = Command::Set(server.power_signals?.rebooting, 1.0);
                self.engine.execute(order, &mut self.outputs).ok();
            }
            Request::PowerOff => {
                let order = Command::Set(server.power_signals?.running, 0.0);
                self.engine.execute(order, &mut self.outputs).ok();
            }
            Request::Sync => {}
            Request::TakeTurns => server.take_turns(client),
            Request::Wake => {
                server.wake(client);
                return Some(());
            }
        }
        // What the request has set off at this instant comes before its answer.
        self.engine.advance_within(now, super::EVENTS_PER_PASS, &mut self.outputs);
        self.finish_calls();
        let server = self.outputs.exec.as_mut()?;
        server.watch_power(self.engine.signals());
        server.answer(client, &answer);
        Some(())
    }

    fn take_traffic(&mut self, client: usize, port: PortId, wire: Wire) -> Notice<'static> {
        if !self.engine.wants_input(port) {
            self.outputs.ports[port].health.queue_full += u64::from(matches!(wire, Wire::Can(_)));
            return Notice::Full;
        }
        if let Wire::Can(_) = wire {
            self.outputs.share(port, wire, client);
        }
        self.engine.receive(port, wire, &mut self.outputs);
        Notice::Done
    }
}

fn is_possible(frame: &CanFrame) -> bool {
    let fits = if frame.fd { !frame.remote } else { frame.data.len() <= 8 && !frame.fast_data };
    fits && frame.id >> if frame.extended { 29 } else { 11 } == 0
}
