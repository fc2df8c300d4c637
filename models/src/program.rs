//! A model that leaves some of its work to a program in another process.
//!
//! The program keeps nothing between calls. Each call carries the unit's signals and state, and each answer is an input
//! of the engine. docs/model-protocol.md has the packets.

#![allow(missing_docs)]

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Context;

pub const PROTOCOL: u64 = 1;
pub const MAX_ANSWER_LEN: usize = 16 << 10;

/// One of a program's handlers, by a hash of its name, so that a waiting call outlasts an edit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandlerId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Invocation {
    pub handler: HandlerId,
    /// Whether it serves a request, which later ones must then wait behind.
    pub is_request: bool,
    /// How long its reply may take on top of the unit's reply delay.
    pub work: Duration,
}

pub struct ProgramSpec {
    /// As the bench file names it.
    pub file: String,
    /// The device file that the program gave, by which a changed program is noticed.
    pub description: String,
    pub interface: Interface,
    pub handlers: Vec<HandlerId>,
    pub takes_requests: bool,
    pub max_call_len: usize,
    /// The wall time that one call may take.
    pub timeout: Duration,
}

/// What a program is told when it starts.
#[derive(Serialize)]
pub struct Interface {
    pub params: BTreeMap<String, ParamValue>,
    pub signals: Vec<Item>,
    /// The first signal of each vector, and how many it has.
    pub vectors: BTreeMap<String, (usize, usize)>,
    pub handlers: Vec<HandlerSpec>,
}

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum ParamValue {
    Number(f64),
    Numbers(Vec<f64>),
    Text(String),
}

/// A signal, or a field of a request.
#[derive(Serialize)]
pub struct Item {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub words: Vec<String>,
    pub writable: bool,
}

#[derive(Serialize)]
pub struct HandlerSpec {
    pub name: String,
    pub fields: Vec<Item>,
    pub replies: bool,
    /// The most bytes that its reply takes from the program, if it takes any.
    pub room: Option<usize>,
    pub timer: bool,
}

/// The model's side of the calls.
pub trait Delegator {
    /// Adds all of the call but its serial number to `packet`, which has room for it.
    fn write_call(&self, cx: &Context, handler: HandlerId, frame: &[u8], packet: &mut Vec<u8>);

    /// Carries out an answer's actions. An error says why the unit has failed.
    fn take_answer<'a>(
        &mut self,
        cx: &mut Context,
        handler: HandlerId,
        frame: &[u8],
        actions: &'a [u8],
    ) -> Result<(), &'a str>;

    /// On I2C: a repeated start is about to end the write, so the request can act before the read begins.
    fn end_write(&mut self, cx: &mut Context);

    /// On SPI: whether a later byte of the open transfer may still complete a request that the program answers.
    fn may_call(&self) -> bool;
}
