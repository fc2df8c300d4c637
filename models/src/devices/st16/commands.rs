//! What the star tracker does with each request.

use core::ops::Range;
use core::time::Duration;

use super::St16;
use crate::devices::nsp_memory::read_length;
use crate::protocols::nsp::{self, Message};
use crate::protocols::st16::*;
use crate::{Context, Frame, Link};

const BOOTLOADER_BANNER: &[u8] = b"Sinclair Interplanetary Bootloader ST-16 Star Tracker";
const APPLICATION_BANNER: &[u8] = b"Sinclair Interplanetary Supervisor ST-16 Star Tracker";
/// What the EDAC memory holds that is simulated.
const ANALOG_FRAME: Range<usize> = 0x04..0x24;
const RESULT_LENGTH_WORD: Range<usize> = 0x4C..0x50;
const VDD_CORE: f64 = 1.2;
const VDD_MPU: f64 = 1.35;
const VDD_IO: f64 = 1.8;
const VDD_SUPERVISOR: f64 = 3.3;
const VDD_DETECTOR: f64 = 2.8;
/// The most messages in one reply, which must all fit in the outbox.
const MAX_MESSAGES: usize = 64;

impl St16 {
    pub(super) fn serve(&mut self, cx: &mut Context, link: Link, request: &Message) {
        let is_served = match (request.command(), request.data) {
            _ if !cx.get(self.in_application) => false,
            (COMBINATION, &[code, low, high, _]) => {
                self.combine(cx, link, request, code, u16::from_le_bytes([low, high]))
            }
            (READ_RESULT, &[a, b, c, d]) => {
                let [offset, length] = [[a, b], [c, d]].map(|word| usize::from(u16::from_le_bytes(word)));
                self.read_result(cx, link, request, offset..offset + length)
            }
            _ => false,
        };
        if !is_served {
            let mut data = Frame::new();
            let outcome = self.execute(cx, request, &mut data);
            request.conclude(cx, link, outcome.map(|()| &*data));
        }
    }

    /// Carries out a request whose reply is one message, and fills in its data. `None` is a refusal.
    fn execute(&mut self, cx: &mut Context, request: &Message, data: &mut Frame) -> Option<()> {
        let in_application = cx.get(self.in_application);
        match (request.command(), request.data) {
            (nsp::PING, _) => {
                data.put(if in_application { APPLICATION_BANNER } else { BOOTLOADER_BANNER });
                return Some(());
            }
            (nsp::INIT, []) => {}
            (nsp::INIT, start) if start == APPLICATION.to_le_bytes() => {
                cx.set(self.in_application, true);
                data.put(start);
            }
            (nsp::READ_EDAC.., _) if !in_application => return None,
            (GO, &[code]) => {
                self.go(cx, code);
                data.put(&[code]);
            }
            (IMAGE, arguments) => {
                cx.report_unmodelled("a request for an image", None);
                data.put(arguments);
            }
            (nsp::READ_EDAC, &[a, b, ref length @ ..]) => {
                let start = usize::from(u16::from_le_bytes([a, b]));
                self.read_edac(cx, start..start + read_length(length)?, data.put(&[a, b]));
            }
            _ => self.state.memory.serve(cx, request, data)?,
        }
        (data.len() <= self.max_data).then_some(())
    }

    /// Returns how long the result will take.
    fn go(&mut self, cx: &mut Context, code: u8) -> Duration {
        const USUAL: u8 = go::ON | go::LOAD_NAND | go::COMMAND;
        if code & go::ON == 0 {
            self.switch_off(cx);
            return Duration::ZERO;
        }
        if code != USUAL {
            cx.report_unmodelled("part of GO code", Some(code.into()));
        }
        if code & go::TEST != 0 {
            self.self_test(cx);
        } else if code & go::COMMAND != 0 {
            self.expose(cx);
        } else {
            return Duration::ZERO;
        }
        self.solve_time
    }

    /// Abandons a result that is not ready.
    fn switch_off(&mut self, cx: &mut Context) {
        if self.ready_result(cx).is_empty() {
            self.state.result.clear();
        }
        cx.cancel(self.solved_timer);
        cx.draw(0.0);
    }

    fn self_test(&mut self, cx: &mut Context) {
        self.state.result = [0; SELF_TEST_LENGTH].into();
        let frame = self.analog_frame(cx);
        for offset in SELF_TEST_FRAMES {
            self.store(offset, frame.as_flattened());
        }
        self.start_working(cx);
    }

    fn analog_frame(&self, cx: &Context) -> [[u8; 4]; 8] {
        let (current, celsius) =
            (cx.get(self.power_draw) / self.voltage, cx.reported(self.temperature.signal));
        [current, self.voltage, VDD_CORE, VDD_MPU, VDD_IO, celsius, VDD_SUPERVISOR, VDD_DETECTOR]
            .map(|value| (value as f32).to_le_bytes())
    }

    fn ready_result(&self, cx: &Context) -> &[u8] {
        if cx.now() >= self.state.result_ready_at { &self.state.result } else { &[] }
    }

    fn read_edac(&self, cx: &mut Context, addresses: Range<usize>, data: &mut Frame) {
        let (frame, length) = (self.analog_frame(cx), (self.ready_result(cx).len() as u32).to_le_bytes());
        let mut is_simulated = true;
        for address in addresses {
            data.put(&[if ANALOG_FRAME.contains(&address) {
                frame.as_flattened()[address - ANALOG_FRAME.start]
            } else if RESULT_LENGTH_WORD.contains(&address) {
                length[address - RESULT_LENGTH_WORD.start]
            } else {
                is_simulated = false;
                self.state.memory.edac(address as u16).unwrap_or_default()
            }]);
        }
        if !is_simulated {
            cx.report_unmodelled("the EDAC memory", None);
        }
    }

    /// Returns false to refuse.
    fn read_result(&self, cx: &mut Context, link: Link, request: &Message, part: Range<usize>) -> bool {
        if self.ready_result(cx).is_empty()
            || part.end > FULL_RESULT_LENGTH
            || !self.fits_in_reply(part.len())
        {
            return false;
        }
        self.send_result(cx, link, request, part.start, part, Duration::ZERO);
        true
    }

    /// Returns false to refuse.
    fn combine(&mut self, cx: &mut Context, link: Link, request: &Message, code: u8, mask: u16) -> bool {
        let parts = PARTS.into_iter().enumerate().filter(move |(bit, _)| mask >> bit & 1 == 1);
        let offsets = parts.flat_map(|(_, part)| part);
        if !self.fits_in_reply(offsets.clone().count()) {
            return false;
        }
        let work = self.go(cx, code);
        self.send_result(cx, link, request, 0, offsets, work);
        true
    }

    fn fits_in_reply(&self, length: usize) -> bool {
        length <= MAX_MESSAGES * (self.max_data - 2)
    }

    /// Sends these bytes of the result in as many messages as they need. Each begins with its position, from `position` up.
    fn send_result(
        &self,
        cx: &mut Context,
        link: Link,
        request: &Message,
        mut position: usize,
        offsets: impl Iterator<Item = usize> + Clone,
        work: Duration,
    ) {
        if !request.polls() {
            return;
        }
        if offsets.clone().any(|offset| offset >= at::HARDWARE_TELEMETRY) {
            cx.report_unmodelled("a request for the telemetry in a result", None);
        }
        let mut bytes =
            offsets.map(|offset| self.state.result.get(offset).copied().unwrap_or_default()).peekable();
        loop {
            let mut data = Frame::from(&(position as u16).to_le_bytes()[..]);
            for byte in bytes.by_ref().take(self.max_data - 2) {
                data.put(&[byte]);
                position += 1;
            }
            let is_final = bytes.peek().is_none();
            cx.reply_later(link, &request.reply_part(Some(&data), is_final), work);
            if is_final {
                return;
            }
        }
    }
}
