//! Finds requests that cannot be told apart.

use flatbridge_models::{Direction, Frame};

use super::Compiler;
use crate::device::description::Message;
use crate::device::frame::Framing;
use crate::device::layout::Layout;
use crate::device::slot::{Form, Source};
use crate::text::hex;

/// Overlays the literals and constants of the layout `other` on `base`, to make a frame that may match both.
fn overlay(base: &Frame, (other, others): (&Layout, &Frame)) -> Frame {
    let mut frame = base.clone();
    frame.put(others.get(base.len()..).unwrap_or_default());
    for slot in &other.slots {
        match (&slot.form, &slot.source, slot.place) {
            (Form::Literal(bytes), _, Some(place)) => {
                frame[place / 8..][..bytes.len()].copy_from_slice(bytes)
            }
            (Form::Number(bits), Source::Constant(value), Some(place)) => {
                bits.put(&mut frame, place, slot.raw(*bits, *value))
            }
            _ => {}
        }
    }
    frame
}

impl Compiler<'_> {
    /// Reports requests that overlap. The first match wins, which is intended if that message has a `when` or the later
    /// one is a `fallback`.
    pub(super) fn find_ambiguities(&mut self) {
        let device = &self.scope.description;
        // Where nothing marks the end of a frame, no request may even be a prefix of another.
        let is_unbounded = device.format.framing == Framing::Fixed
            && device.format.length_slot(Direction::ToUnit).is_none()
            && !device.buses.iter().all(|bus| bus.is_clocked());
        let takes_prefix = |message: &Message| {
            is_unbounded || device.buses.iter().any(|&bus| message.acts_at_once(bus) && !message.is_fallback)
        };
        let fits = |message: &Message, layout: &Layout, frame: &[u8]| {
            if takes_prefix(message) { layout.walk(frame, |_, _| {}).is_ok() } else { layout.fits(frame) }
        };
        let requests =
            device.messages.iter().filter_map(|message| Some((message, message.request.as_ref()?)));
        let requests: Vec<_> =
            requests.map(|(message, layout)| (message, layout, layout.write(&|_| 0.0, None))).collect();

        for (place, (later, b, of_b)) in requests.iter().enumerate() {
            let clash = requests[..place].iter().find_map(|(earlier, a, of_a)| {
                // With no data it is the earlier one, as when an EEPROM is given an address to read from.
                let only_adds_data =
                    b.stream().is_some() && !takes_prefix(earlier) && a.length() == Some(of_b.len());
                let is_intended =
                    earlier.guard.is_some() || (later.is_fallback && !earlier.is_fallback) || only_adds_data;
                let differ_in_length = is_unbounded && a.length() != b.length() && !later.is_fallback;
                let frames = [of_a.clone(), of_b.clone(), overlay(of_a, (b, of_b)), overlay(of_b, (a, of_a))];
                let common_frame =
                    frames.into_iter().find(|frame| fits(earlier, a, frame) && fits(later, b, frame));
                Some((earlier, common_frame.filter(|_| !is_intended || differ_in_length)?))
            });
            if let Some((earlier, common_frame)) = clash {
                let body = &common_frame[device.format.header_length(Direction::ToUnit)..];
                let example = if body.is_empty() {
                    String::new()
                } else {
                    format!(", as with {}", hex(&body[..body.len().min(16)]))
                };
                let cause = format!(
                    "a request for `{}` could also be one for `{}`{example}",
                    later.name, earlier.name
                );
                let fix = match earlier.is_fallback {
                    true => format!("move `{}` after the others", earlier.name),
                    false => format!(
                        "give each a fixed field of its own, give `{}` a `when`, or make this one a `fallback`",
                        earlier.name
                    ),
                };
                self.diagnostics.add(later.span.clone(), cause, fix);
            }
        }
    }
}
