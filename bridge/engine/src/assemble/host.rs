//! The host link in the assembly: its own signals, and those that cross it.

use flatbridge_models::{SignalId, SignalKind, SignalSpec};

use super::{Assembly, AssemblyError, Place};
use crate::UnitId;
use crate::host::{HostLayout, HostPhase, QuietPolicy};

/// Signals in each direction. The list of their names must fit in one datagram.
pub const MAX_MIRRORED: usize = 300;

/// The signals are patterns, as `get` takes them.
pub struct HostPlan {
    pub outs: Vec<String>,
    pub ins: Vec<String>,
    pub policy: QuietPolicy,
}

impl Assembly<'_> {
    pub(super) fn declare_host(&mut self, policy: QuietPolicy) {
        use SignalKind::{Choice, Integer, Real};
        let mut add = |name: &str, kind, unit, doc| {
            self.declare_signal(SignalSpec::new(&format!("host.{name}"), kind, unit, doc))
        };
        self.layout.host = Some(HostLayout {
            phase: add("state", Choice(HostPhase::NAMES.map(Into::into).into()), "", "Whether it is heard"),
            age: add("age", Real, "s", "Time since its truth last came"),
            time: add("time", Real, "s", "The bench time that this truth describes"),
            figures: [
                add("round_trip", Real, "s", "Wall time from a packet to its answer"),
                add("loss", Real, "", "Share of its recent packets that did not come in order"),
                add("received", Integer, "", "Packets taken"),
                add("lost", Integer, "", "Gaps in their sequence"),
                add("stale", Integer, "", "Duplicates, and packets that came too late"),
                add("rejected", Integer, "", "Malformed packets, and those with an impossible value"),
                add("restarts", Integer, "", "Times that its sequence began again"),
            ],
            policy,
            outs: Vec::new(),
            ins: Vec::new(),
            owners: Vec::new(),
            directions: Vec::new(),
        });
    }

    /// Finds the signals that cross the link. The units must be sorted first.
    pub(super) fn connect_host(&mut self, plan: &HostPlan) {
        let (outs, ins) = (self.select("out", &plan.outs), self.select("in", &plan.ins));
        let layout = &self.layout;
        let spec = |id: SignalId| &layout.signals[id.0];
        let is_internal = |&id: &SignalId| {
            layout.owner(id).is_none() || layout.is_twin_signal(id) || spec(id).failure.is_some()
        };
        let mut error = ins
            .iter()
            .copied()
            .find(is_internal)
            .map(|id| AssemblyError::HostSetsInternalSignal(spec(id).name.clone()));

        let stem = |id: SignalId| spec(id).name.rsplit_once('.').map_or("", |name| name.0);
        let mut directions = Vec::new();
        let mut start = 0;
        for parts in ins.chunk_by(|&a, &b| spec(a).direction_parts > 0 && stem(a) == stem(b)) {
            match spec(parts[0]).direction_parts {
                0 => {}
                count if count == parts.len() => directions.push(start..start + count),
                _ => {
                    error = Some(AssemblyError::HostSetsPartOfDirection(stem(parts[0]).into()));
                }
            }
            start += parts.len();
        }
        let owns_one = |&unit: &UnitId| ins.iter().any(|&id| layout.owner(id) == Some(unit));
        let owners = layout.order.iter().copied().filter(owns_one).collect();

        if let Some(error) = error {
            self.report(Place::Host, "in", error);
        }
        self.layout.host =
            self.layout.host.take().map(|host| HostLayout { outs, ins, owners, directions, ..host });
    }

    fn select(&mut self, key: &str, patterns: &[String]) -> Vec<SignalId> {
        let error = match (patterns.len() <= MAX_MIRRORED).then(|| self.layout.select(patterns)) {
            Some(Ok(chosen)) if chosen.len() <= MAX_MIRRORED => return chosen,
            Some(Err(error)) => AssemblyError::HostPattern(error),
            Some(Ok(_)) | None => AssemblyError::TooManyMirrored,
        };
        self.report(Place::Host, key, error);
        Vec::new()
    }
}
