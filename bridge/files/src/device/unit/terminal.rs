//! A device file as a 1553 terminal. The status word and the mode codes are the same for all of them.

use flatbridge_models::protocols::mil1553::{Burst, Command, DecodeData, Terminal, words};
use flatbridge_models::{Direction, Frame, Protocol, Vocabulary};

use super::Call;
use crate::device::message_protocol::MessageProtocol;

/// Converts a 1553 command and its data to the frame that the file's messages describe.
fn request(command: Command, data: &[u8]) -> Frame {
    Frame::from(&[command.subaddress(), command.transmits().into()][..]).put(data).clone()
}

pub fn decoder(protocol: MessageProtocol) -> Box<DecodeData> {
    Box::new(move |command, data, fields| {
        let mut reply = Frame::from(&[command.subaddress()][..]);
        let length = protocol
            .candidates(&request(command, &[]), Direction::ToUnit)
            .find_map(|it| it.0.answer.as_ref()?.length());
        reply.put(data).truncate(length.unwrap_or(usize::MAX));
        match command.transmits() {
            true => protocol.decode_reply(&request(command, &[]), &reply, fields),
            false => protocol.decode(&request(command, data), Direction::ToUnit, fields),
        }
    })
}

/// What the [`decoder`] can give.
pub fn vocabulary(protocol: &MessageProtocol) -> Vocabulary {
    let mut known = protocol.vocabulary(Direction::ToUnit).unwrap_or_default();
    known.include(&protocol.vocabulary(Direction::FromUnit).unwrap_or_default());
    known
}

/// The burst for one of the file's requests.
pub fn command(terminal: u8, request: &[u8]) -> Frame {
    let &[subaddress, transmits, ref data @ ..] = request else { return Frame::new() };
    let command = Command::new(terminal, transmits == 1, subaddress, (data.len() / 2).max(1));
    Burst::write(0, [command.0].into_iter().chain(words(data)))
}

impl Call<'_, '_> {
    /// Serves one burst. A controller may ask for fewer words than a message has, but not for more.
    pub fn serve_terminal(&mut self, terminal: &Terminal, frame: &[u8]) {
        let Some(transfer) = terminal.receive(&mut self.state.progress.terminal, self.cx, frame) else {
            return;
        };
        let wanted = if transfer.command.transmits() { 2 * transfer.command.count() } else { 0 };
        let mut reply = self
            .execute(&request(transfer.command, transfer.data))
            .map(|it| it.map_or(Frame::new(), |it| it.0));
        let data = reply.as_mut().and_then(|reply| reply.put(&[0]).get(1..1 + wanted));
        terminal.finish(&mut self.state.progress.terminal, self.cx, transfer, data);
    }
}
