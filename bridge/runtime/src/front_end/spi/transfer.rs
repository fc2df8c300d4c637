//! Following a transfer that the front end has answered: through its plan, to know what the store holds and what each reply
//! was meant to be, and then through the model.

use std::time::Duration;

use flatbridge_engine::{Engine, Framing, Noise, PortId, Served};
use flatbridge_link::plan::{MAX_NODES, Machine, Node, Op, Store};
use flatbridge_models::Frame;
use flatbridge_models::answer_plan::Check;

use super::layout::{StoreLayout, Target};
use super::mirror::Mirror;
use crate::front_end::{Host, WrongByte};

/// A reply as the plan has it.
#[derive(Clone, Copy)]
struct Reply {
    place: u32,
    byte: u8,
    check: Check,
}

/// How a transfer compares with the model. The worst of its bytes counts.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Finding {
    #[default]
    Right,
    Aged,
    Stale(Option<WrongByte>),
}

/// One chip select's side of the bus.
pub struct Follower {
    pub machine: Machine,
    /// The reply that goes out next. A stream keeps it while it is deselected.
    next: Option<Reply>,
    is_present: bool,
    /// Whether the engine has run a part of this transfer.
    is_held: bool,
    /// How many bytes it has run, and those that it has not.
    run_len: usize,
    mosi: Frame,
    miso: Frame,
    replies: heapless::Vec<Reply, { Frame::CAPACITY }>,
    pub finding: Finding,
    /// Whether its replies so far are all such as reading has no effect on.
    pub may_repeat: bool,
    /// Whether it changed the unit though its plan took it for a plain read, as a burst does that runs into a flag.
    pub has_side_effect: bool,
    /// The refresh that will show the last such change.
    pub awaited: u64,
    /// The plan's bytes with fixed noise, before such a read and after it.
    probes: [Vec<u8>; 2],
    /// Whether the plan does not show yet what a command did.
    pub is_behind: bool,
    /// The plan's bytes, as the model has them.
    pub fresh: Vec<u8>,
}

impl Follower {
    pub fn new(target: &Target) -> Self {
        Self {
            machine: Machine::NEW,
            next: None,
            is_present: false,
            is_held: false,
            run_len: 0,
            mosi: Frame::default(),
            miso: Frame::default(),
            replies: heapless::Vec::new(),
            finding: Finding::Right,
            may_repeat: false,
            has_side_effect: false,
            awaited: 0,
            probes: [0; 2].map(|_| target.answers.bytes.clone()),
            is_behind: false,
            fresh: target.answers.bytes.clone(),
        }
    }

    /// A session has begun.
    pub fn reset(&mut self) {
        (self.machine, self.next, self.is_behind, self.awaited) = (Machine::NEW, None, false, 0);
    }

    pub fn select(&mut self, target: &Target, nodes: &[Node; MAX_NODES], mirror: &mut [u8]) {
        let plan = &target.plan;
        (self.is_present, self.finding, self.may_repeat) =
            (mirror.byte(plan.start) == 0, Finding::Right, true);
        self.has_side_effect = false;
        self.next.take_if(|_| !self.is_present);
        if self.next.is_none() && self.is_present {
            let first =
                Reply { place: plan.first_reply, byte: mirror.byte(plan.first_reply), check: Check::Polled };
            self.next = Some(first);
            self.machine.begin(plan, nodes, mirror);
        }
    }

    pub fn is_full(&self) -> bool {
        self.replies.is_full()
    }

    /// Takes one byte each way. Returns the address that it had the plan read in a paged memory, and that memory's table.
    pub fn take(
        &mut self,
        ([mosi, miso], ends_wait): ([u8; 2], bool),
        target: &Target,
        layout: &StoreLayout,
        mirror: &mut [u8],
    ) -> Option<(u32, u32)> {
        if !self.is_present {
            self.keep([mosi, miso], Reply { place: 0, byte: miso, check: Check::Ignored });
            return None;
        }
        let (node, check_of) = (self.machine.node, |node: u8| layout.checks.get(usize::from(node)).copied());
        let place = self.machine.place + u32::from(mosi & self.machine.index_mask);
        let (byte, own) = (mirror.byte(place), &layout.nodes[usize::from(node)]);
        let has_branched = own.branches != 0 && mirror.byte(own.branches + u32::from(mosi)) != 0;
        self.machine.take((mosi, ends_wait), &target.plan, &layout.nodes, mirror);
        // The reply to a command belongs to the step that the command leads to.
        let check =
            check_of(if own.op == Op::Command { self.machine.node } else { node }).unwrap_or(Check::Exact);
        // A command that cuts a wait short goes to the model whole.
        let check = if has_branched && check == Check::Filler { Check::Ignored } else { check };
        match self.next.replace(Reply { place, byte, check }) {
            Some(Reply { check: Check::Filler, .. }) if !has_branched => {}
            Some(reply) => self.keep([mosi, miso], reply),
            None => {}
        }
        own.is_paged.then_some((self.machine.address & own.mask, own.window))
    }

    fn keep(&mut self, [mosi, miso]: [u8; 2], reply: Reply) {
        self.mosi.put(&[mosi]);
        self.miso.put(&[miso]);
        self.replies.push(reply).ok();
        self.may_repeat &= reply.check != Check::Exact;
    }

    /// Fills one of the probes. Returns that and the unit's signals, in short.
    fn probe(&mut self, index: usize, port: PortId, target: &Target, engine: &mut Engine) -> u32 {
        engine.fill_plan(
            port,
            target.endpoint,
            &target.answers,
            &mut self.probes[index],
            (true, Noise::Fixed),
        );
        let mut digest = crc32fast::Hasher::new();
        digest.update(&self.probes[index]);
        for signal in engine.layout().units[target.endpoint.unit].signals() {
            digest.update(&engine.get(signal).to_le_bytes());
        }
        digest.finalize()
    }

    /// Has the engine run the bytes so far, and compares its replies with the wire's.
    pub fn run(
        &mut self,
        holds: bool,
        (port, target, mirror): (PortId, &Target, &Mirror),
        engine: &mut Engine,
        host: &mut dyn Host,
    ) {
        if self.mosi.is_empty() && (holds || (target.plan.is_stream && !self.is_held)) {
            return;
        }
        let is_plain_read =
            !self.machine.has_changed && self.replies.iter().any(|it| it.check == Check::Ageing);
        let before = is_plain_read.then(|| self.probe(0, port, target, engine));
        let (is_empty, own) = (self.mosi.is_empty(), &mut [0; Frame::CAPACITY][..self.mosi.len()]);
        let served = Served {
            address: target.select.into(),
            written: (*self.mosi).into(),
            read: (*self.miso).into(),
            framing: Framing { resumes: self.is_held, continues: false, holds },
            is_acknowledged: self.is_present,
            stretch: Duration::ZERO,
        };
        // Reading can clear a flag or draw new noise, so the plan to compare with is the one before. A stream's
        // responses show what its commands did.
        if !target.plan.is_stream {
            engine.fill_plan(port, target.endpoint, &target.answers, &mut self.fresh, (true, Noise::Next));
        }
        let is_same = engine.follow(port, served, own, host) || (is_empty && self.is_held);
        self.has_side_effect |= before.is_some_and(|before| before != self.probe(1, port, target, engine));
        let is_judged =
            |reply: &Reply| self.is_present && !matches!(reply.check, Check::Ignored | Check::Filler);
        let bytes = (self.run_len..)
            .zip(self.miso.iter().zip(&*own))
            .map(|(place, (&wire, &model))| WrongByte { place, wire, model });
        let mut differences = self
            .replies
            .iter()
            .zip(bytes)
            .filter(|(reply, it)| it.wire != it.model && is_judged(reply))
            .peekable();
        if matches!(self.finding, Finding::Stale(_)) {
            // The first cause is the one to tell.
        } else if !is_same {
            self.finding = Finding::Stale(None);
        } else if differences.peek().is_some() {
            if target.plan.is_stream {
                engine.fill_plan(
                    port,
                    target.endpoint,
                    &target.answers,
                    &mut self.fresh,
                    (true, Noise::Next),
                );
            }
            // A sample that is partly from before a commit is torn, and not merely old.
            let is_older = |reply: &Reply, wire| wire == mirror.replaced(reply.place).unwrap_or(reply.byte);
            let mut sample =
                self.replies.iter().zip(&*self.miso).filter(|(reply, _)| reply.check == Check::Ageing);
            let is_sample_older = sample.all(|(reply, &wire)| is_older(reply, wire));
            // A read that changes its own answer has taken what the wires did not carry.
            let is_taken = |place: u32| {
                let [before, after] =
                    self.probes.each_ref().map(|it| it.get(place.wrapping_sub(target.plan.start) as usize));
                is_plain_read && before != after
            };
            let is_aged = |(reply, byte): &(&Reply, WrongByte)| {
                let is_old = match reply.check {
                    Check::Polled => byte.wire == reply.byte || is_older(reply, byte.wire),
                    Check::Ageing => {
                        !self.is_behind
                            && !is_taken(reply.place)
                            && (byte.wire == reply.byte || is_sample_older)
                    }
                    Check::Exact | Check::Ignored | Check::Filler => false,
                };
                let fresh = self.fresh.get(reply.place.wrapping_sub(target.plan.start) as usize);
                is_old && fresh == Some(&byte.model)
            };
            self.finding = differences
                .find(|it| !is_aged(it))
                .map_or(Finding::Aged, |(_, byte)| Finding::Stale(Some(byte)));
        }
        self.run_len = if holds { self.run_len + own.len() } else { 0 };
        self.mosi.clear();
        self.miso.clear();
        self.replies.clear();
        self.is_held = holds;
        if !holds {
            self.next.take_if(|_| !target.plan.is_stream);
        }
    }
}
