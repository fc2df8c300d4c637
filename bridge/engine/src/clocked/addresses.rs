//! What a front end must know ahead, to acknowledge on an I2C port without asking.

use flatbridge_models::{Nacks, SignalId};

use crate::layout::{Endpoint, Layout};
use crate::state::{Life, Mode};
use crate::{Pass, PortId, UnitId};

/// Each set has a bit for each 7-bit address.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AddressMap {
    /// Whether the bridge drives the port at all.
    pub is_active: bool,
    pub present: u128,
    /// Those whose acknowledgement is not known ahead, and those for which that of a written byte is not either.
    pub ask_address: u128,
    pub ask_bytes: u128,
    pub stuck_sda: Option<StuckSda>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StuckSda {
    /// The fault's id, and how often it has started.
    pub occasion: (u32, u64),
    /// The clock pulses that free it, if any do.
    pub pulses: Option<u16>,
}

impl Layout {
    pub fn address_bits(&self, endpoint: Endpoint) -> u128 {
        let link = self.link(endpoint);
        link.address
            .iter()
            .chain(&link.other_addresses)
            .fold(0, |bits, &address| bits | 1u128.unbounded_shl(address))
    }

    pub fn is_behind_multiplexer(&self, unit: UnitId) -> bool {
        self.units[unit].behind.is_some_and(|gate| gate.is_in_series)
    }

    /// The signals that take a unit off its bus.
    fn switching_signals(&self, unit: UnitId) -> impl Iterator<Item = SignalId> {
        let unit = &self.units[unit];
        let levels = unit.behind.map(|gate| gate.level).into_iter().chain(unit.reset);
        levels.map(|level| level.signal).chain(unit.supply())
    }

    /// The addresses of the units that switch others on this port, as a multiplexer does, and the addresses of those others.
    pub fn switches(&self, port: PortId) -> (u128, u128) {
        let (mut switches, mut switched) = (0, 0);
        for endpoint in self.ports[port].endpoints() {
            for owner in self.switching_signals(endpoint.unit).filter_map(|signal| self.owner(signal)) {
                for switch in self.ports[port].endpoints().filter(|it| it.unit == owner) {
                    switches |= self.address_bits(switch);
                    switched |= self.address_bits(endpoint);
                }
            }
        }
        (switches, switched)
    }
}

impl Pass<'_> {
    pub(crate) fn address_map(&mut self, port: PortId) -> AddressMap {
        if !self.is_connected(port) {
            return AddressMap::default();
        }
        let mut map =
            AddressMap { is_active: true, stuck_sda: self.stuck_sda(port), ..AddressMap::default() };
        for endpoint in self.layout.ports[port].endpoints() {
            let (unit, bits) = (endpoint.unit, self.layout.address_bits(endpoint));
            let address = self.layout.link(endpoint).address.unwrap_or_default();
            let nacks = if self.would_answer(port, endpoint, address) {
                map.present |= bits;
                let own = self.models[unit].target().map_or(Nacks::Never, |target| target.nacks());
                if self.has_handshake_fault(unit) { Nacks::Bytes } else { own }
            } else {
                // Flight software may wait no longer than the boot time, and news of its end would come too late.
                let is_booting =
                    self.state.units[unit].status.life == Life::Booting && self.mode(unit) == Mode::Virtual;
                if is_booting && self.is_reachable(unit) { Nacks::Address } else { Nacks::Never }
            };
            map.ask_address |= if nacks >= Nacks::Address { bits } else { 0 };
            map.ask_bytes |= if nacks == Nacks::Bytes { bits } else { 0 };
        }
        map
    }
}
