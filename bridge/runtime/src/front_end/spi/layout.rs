//! Fitting the answer plans of a port's units into a front end's store.
//!
//! ```text
//! │ small memories, whole │ pages of large ones │ their page tables │ each plan's own bytes │
//! ```
//!
//! Patches go in this order, so a flag changes only after the bytes that it speaks of.

use std::ops::Range;

use flatbridge_engine::{Endpoint, Engine, PortId, UnitId};
use flatbridge_link::pins::CHIP_SELECTS;
use flatbridge_link::plan::{Effect, MAX_NODES, Node, Op, PAGE_LEN, Plan};
use flatbridge_models::SignalId;
use flatbridge_models::answer_plan::{AnswerPlan, Check};

/// A memory up to this size is in the store whole, and takes writes there.
const MAX_WHOLE_LEN: usize = 32 << 10;
/// A blank page, one in use and the next.
const MIN_PAGES: usize = 3;

/// Why a unit cannot be in a front end's answer plan.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlanError {
    NoPlan,
    NoSuchChipSelect,
    /// Another unit has its chip select, as units that are `behind` others may on a desk.
    SharedChipSelect,
    TooManySteps,
    TooLarge,
    /// It is behind a multiplexer, on an I2C bus whose clock may not be stretched.
    NeedsStretching,
}

pub struct Target {
    pub endpoint: Endpoint,
    pub select: u8,
    pub answers: AnswerPlan,
    pub plan: Plan,
    pub busy: Option<SignalId>,
}

/// A model's memory in the store.
pub struct Area {
    pub unit: UnitId,
    pub memory: usize,
    pub size: usize,
    /// Where it is whole. If it is paged, the pages that cache it.
    pub places: Range<usize>,
    pub page_table: Option<usize>,
}

pub struct StoreLayout {
    pub targets: Vec<Target>,
    pub areas: Vec<Area>,
    pub nodes: Box<[Node; MAX_NODES]>,
    /// For each node that is in use.
    pub checks: Vec<Check>,
}

impl StoreLayout {
    pub fn new(engine: &Engine, port: PortId, store_len: usize) -> Result<Self, (UnitId, PlanError)> {
        let mut own = Self {
            targets: Vec::new(),
            areas: Vec::new(),
            nodes: Box::new([Node::IDLE; _]),
            checks: Vec::new(),
        };
        let (layout, mut end) = (engine.layout(), store_len);
        for endpoint in layout.ports[port].endpoints() {
            let (unit, select) = (endpoint.unit, layout.link(endpoint).address.unwrap_or_default());
            let answers = engine.answer_plan(unit).ok_or((unit, PlanError::NoPlan))?;
            if select as usize >= CHIP_SELECTS {
                return Err((unit, PlanError::NoSuchChipSelect));
            } else if own.targets.iter().any(|other| u32::from(other.select) == select) {
                return Err((unit, PlanError::SharedChipSelect));
            }
            let windows = answers
                .steps
                .iter()
                .filter(|step| step.memory.is_none())
                .map(|step| step.node.window + step.node.mask + 1);
            let length = answers.bytes.len().max(windows.max().unwrap_or(0) as usize).next_multiple_of(4);
            end = end.checked_sub(length).filter(|&start| start > 0).ok_or((unit, PlanError::TooLarge))?;
            for step in &answers.steps {
                let (memory, size) = (step.memory, step.node.mask as usize + 1);
                if let Some(memory) = memory.filter(|&memory| own.area(unit, memory).is_none()) {
                    own.areas.push(Area { unit, memory, size, places: 0..0, page_table: None });
                }
            }
            let start = end as u32;
            let plan = Plan {
                is_stream: answers.is_stream,
                start,
                first_reply: start + answers.first_reply,
                prefetch: answers.prefetch.map(|places| places.map(|place| start + place)),
                ..Plan::default()
            };
            let busy = answers.busy.map(|signal| signal.id(layout.units[unit].wiring.first_signal));
            own.targets.push(Target { endpoint, select: select as u8, answers, plan, busy });
        }
        own.place_areas(end)?;
        own.place_nodes()?;
        Ok(own)
    }

    fn area(&self, unit: UnitId, memory: usize) -> Option<&Area> {
        self.areas.iter().find(|area| (area.unit, area.memory) == (unit, memory))
    }

    /// They go below `end`, and the paged ones share what the others leave.
    fn place_areas(&mut self, mut end: usize) -> Result<(), (UnitId, PlanError)> {
        let mut start = 0;
        for area in &mut self.areas {
            if area.size <= MAX_WHOLE_LEN {
                (area.places, start) = (start..start + area.size, start + area.size);
            } else {
                end = end.saturating_sub(area.size / PAGE_LEN);
                area.page_table = Some(end);
            }
            if start > end {
                return Err((area.unit, PlanError::TooLarge));
            }
        }
        let (first_page, paged) =
            (start.div_ceil(PAGE_LEN), self.areas.iter().filter(|it| it.page_table.is_some()).count());
        let share = (end / PAGE_LEN).saturating_sub(first_page) / paged.max(1);
        for (index, area) in self.areas.iter_mut().filter(|area| area.page_table.is_some()).enumerate() {
            let first = first_page + index * share;
            area.places = first * PAGE_LEN..(first + share) * PAGE_LEN;
            if share < MIN_PAGES {
                return Err((area.unit, PlanError::TooLarge));
            }
        }
        Ok(())
    }

    fn place_nodes(&mut self) -> Result<(), (UnitId, PlanError)> {
        for index in 0..self.targets.len() {
            self.targets[index].plan.first_node = self.checks.len() as u8;
            let Target { endpoint, ref answers, plan, .. } = self.targets[index];
            for step in &answers.steps {
                let [reply, window, flag] =
                    [step.node.reply, step.node.window, step.node.flag].map(|it| plan.start + it);
                let [branches, place] = [step.node.branches, step.node.effect.place]
                    .map(|it| if it == 0 { 0 } else { plan.start + it });
                let mut node = Node {
                    reply,
                    window,
                    flag,
                    branches,
                    effect: Effect { place, ..step.node.effect },
                    ..step.node
                };
                if let Some(area) = step.memory.and_then(|memory| self.area(endpoint.unit, memory)) {
                    (node.window, node.is_paged) =
                        (area.page_table.unwrap_or(area.places.start) as u32, area.page_table.is_some());
                    // A page may stand for many blank ones, so only the bridge writes to pages.
                    node.op = if node.is_paged && node.op == Op::Write { Op::Fixed } else { node.op };
                }
                *self.nodes.get_mut(self.checks.len()).ok_or((endpoint.unit, PlanError::TooManySteps))? =
                    node;
                self.checks.push(step.check);
            }
        }
        Ok(())
    }

    /// What the front end cannot answer exactly for a unit.
    pub fn inexact(&self, target: &Target) -> Vec<String> {
        let paged =
            self.areas.iter().filter(|area| area.unit == target.endpoint.unit && area.page_table.is_some());
        let cached = paged.map(|area| {
            format!(
                "a first read of its memory, once more than {} KiB of that is in use",
                (area.places.len() - PAGE_LEN) >> 10
            )
        });
        cached.chain(target.answers.inexact.iter().cloned()).collect()
    }
}
