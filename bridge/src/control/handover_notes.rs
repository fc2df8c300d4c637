//! What the operator must know about the real unit after a swap.

use flatbridge_engine::{Layout, Mode, Outcome, UnitId, View};
use flatbridge_files::text::headed_table;
use flatbridge_models::SignalKind;
use flatbridge_record::describe_outcome;
use flatbridge_runtime::realtime::link::Observation;
use serde::Serialize;

use super::ByName;
use super::signals::shown;

#[derive(Default, Serialize)]
pub struct HandoverNotes {
    differences: ByName<Difference>,
    /// Whether there is evidence for all that the swap was to do to the real unit.
    confirmed: bool,
    /// What became of the safe command or the `sync`, if the swap had one.
    outcome: Option<&'static str>,
    #[serde(skip)]
    pub lines: Vec<String>,
}

#[derive(Serialize)]
struct Difference {
    model: String,
    real: String,
}

pub fn outcome_name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::ReadBack => "read_back",
        Outcome::Acknowledged => "acknowledged",
        Outcome::NoCommand => "no_command",
        Outcome::Sent => "sent",
        Outcome::NotSent => "not_sent",
        Outcome::Unanswered => "unanswered",
        Outcome::Refused => "refused",
        Outcome::Disobeyed => "disobeyed",
    }
}

impl HandoverNotes {
    pub fn new(layout: &Layout, unit: UnitId, before: &View, after: &Observation, sync: bool) -> Self {
        let (was, is) = (before.units[unit], after.view.units[unit]);
        let mut notes = Self { confirmed: true, ..Self::default() };
        if !is.mode.is_real() {
            if was.mode.is_real() || was.is_unconfirmed {
                notes.add_release(layout, unit, after);
            }
            return notes;
        }
        if let Some(outcome) = is.outcome.filter(|_| sync) {
            (notes.confirmed, notes.outcome) = (outcome.is_confirmed(), Some(outcome_name(outcome)));
            notes.lines.push(match outcome {
                Outcome::NoCommand => {
                    "`sync` has nothing to send to this unit, so its state may be anything.".into()
                }
                _ => format!("The real unit {}.", describe_outcome(outcome)),
            });
        } else if !was.mode.is_real() {
            notes.add_differences(layout, unit, before, is.mode);
        }
        if !(was.mode.is_real() || (sync && notes.confirmed)) {
            notes.add_attachment(layout, unit, after);
        }
        notes
    }

    fn add_release(&mut self, layout: &Layout, unit: UnitId, after: &Observation) {
        let (status, Some(real)) = (after.view.units[unit], &layout.units[unit].real) else { return };
        let switch = layout.switch_of(unit);
        let is_switched_off =
            status.is_switched_off && switch.is_some_and(|line| !after.health[line].is_lost);
        self.outcome = status.outcome.map(outcome_name);
        let (confirmed, line) = match status.outcome {
            Some(outcome) if outcome.is_confirmed() => {
                (true, format!("The real unit {}.", describe_outcome(outcome)))
            }
            Some(outcome) if outcome != Outcome::NoCommand => (
                false,
                format!("WARNING: the real unit {}, and may still be running.", describe_outcome(outcome)),
            ),
            _ if is_switched_off => (true, "The real unit's power line is off.".into()),
            _ if switch.is_some() => (
                false,
                "WARNING: the real unit's power line is not being driven off, so it may still be running."
                    .into(),
            ),
            _ => (
                false,
                "The real unit was sent no safe command, and is as the flight computer left it.".into(),
            ),
        };
        self.confirmed = confirmed;
        self.lines.push(line);
        if real.port.is_none() && real.power.is_none() {
            self.lines
                .push("The bridge cannot switch the real unit off: take it off the bus yourself.".into());
        }
    }

    /// Says so if no real unit can be there.
    fn add_attachment(&mut self, layout: &Layout, unit: UnitId, after: &Observation) {
        let (plan, own_port) =
            (&layout.units[unit], layout.units[unit].real.as_ref().and_then(|real| real.port));
        let port = own_port.unwrap_or(plan.links[0].port);
        let (name, health) = (&layout.ports[port].name, after.health[port]);
        let cause = match (own_port, health.clients) {
            _ if health.is_lost => format!("port `{name}` is lost"),
            (Some(_), Some(0)) => format!("nothing is attached to port `{name}`"),
            (None, Some(_)) => format!("it has no `real_port`, and port `{name}` is virtual"),
            _ => return,
        };
        self.confirmed = false;
        self.lines
            .insert(0, format!("WARNING: the model is silent now, and no real unit may answer: {cause}."));
    }

    /// Lists the signals in which the real unit, when it was last heard, differed from its model.
    fn add_differences(&mut self, layout: &Layout, unit: UnitId, view: &View, mode: Mode) {
        let heard: Vec<_> =
            layout.units[unit].signals().filter_map(|id| Some((id, view.observed[id.0]?))).collect();
        let differing = heard.iter().filter_map(|&(id, real)| {
            let (spec, model) = (&layout.signals[id.0], view.truth[id.0]);
            let differs = match spec.kind {
                SignalKind::Real => {
                    spec.settable.is_some()
                        && (model - real).abs() > 0.01 * model.abs().max(real.abs()) + 1e-9
                }
                SignalKind::Integer => false,
                _ => model != real,
            };
            differs.then(|| {
                (spec.name.clone(), Difference { model: shown(spec, model), real: shown(spec, real) })
            })
        });
        self.differences = differing.collect();
        let rows = self.differences.iter().map(|(name, it)| [name.into(), it.model.clone(), it.real.clone()]);
        let state = match (heard.is_empty(), self.differences.0.is_empty()) {
            (true, _) => "The real unit has not been heard yet, so its state may be anything.".into(),
            (false, false) => headed_table(["DIFFERS", "MODEL", "REAL, AS LAST HEARD"], rows),
            (false, true) => {
                return self
                    .lines
                    .push("What was last heard from the real unit agrees with its model.".into());
            }
        };
        let name = &layout.units[unit].name;
        let hint =
            format!("To command it into the model's state, swap with: swap {name} {} sync", mode.name());
        self.lines.extend([state, hint]);
    }
}
