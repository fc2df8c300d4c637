//! The models that a bench file can name.

use alloc::boxed::Box;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::cards;
use crate::devices::*;
use crate::model::Model;
use crate::plant::{face, ground_station, spacecraft, thermal};
use crate::setup::Setup;

type Build = dyn Fn(&mut Setup) -> UnplacedModel + Send + Sync;

/// A model that is built, but not yet where it will stay. Placing a bench's models one after another puts them side by
/// side on the heap, away from their declarations, so that a tick runs through them with few cache misses.
#[doc(hidden)]
pub struct UnplacedModel(Box<dyn FnMut() -> Option<Box<dyn Model>> + Send>);

impl UnplacedModel {
    /// Moves the model into a new box. The old one is freed only with `self`, or the next model would take its place.
    pub fn place(&mut self) -> Box<dyn Model> {
        (self.0)().expect("a model is placed only once")
    }
}

/// A kind of device.
#[derive(Clone)]
pub struct ModelType {
    name: String,
    summary: String,
    version: u32,
    is_built_in: bool,
    build: Arc<Build>,
}

impl ModelType {
    /// A kind whose units `build` makes.
    pub fn new<M: Model + 'static>(
        name: &str,
        version: u32,
        summary: &str,
        build: impl Fn(&mut Setup) -> M + Send + Sync + 'static,
    ) -> Self {
        let build: Arc<Build> = Arc::new(move |setup| {
            let mut model = Some(build(setup));
            UnplacedModel(Box::new(move || Some(Box::new(model.take()?))))
        });
        Self { name: name.into(), summary: summary.into(), version, is_built_in: false, build }
    }

    /// Its name in a bench file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// One line about it.
    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// Goes up whenever the same inputs would give other bytes, or a field, signal or timer of its state changes.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// Whether it is one of this crate's, and not a user's model that may have the same name.
    #[doc(hidden)]
    pub fn is_built_in(&self) -> bool {
        self.is_built_in
    }

    /// Makes one unit.
    pub fn build(&self, setup: &mut Setup) -> Box<dyn Model> {
        self.build_unplaced(setup).place()
    }

    #[doc(hidden)]
    pub fn build_unplaced(&self, setup: &mut Setup) -> UnplacedModel {
        (self.build)(setup)
    }
}

/// An open set of model types.
#[derive(Clone, Default)]
pub struct Registry(Vec<ModelType>);

impl Registry {
    /// The models in this crate.
    pub fn built_in() -> Self {
        let mut all = Self::default();
        all.add("ads1115", 1, "Four-channel ADC with the registers of the TI ADS1115", ads1115::build);
        all.add("canopen-wheel", 2, "Reaction wheel on CANopen, with OreSat's objects", canopen_wheel::build);
        all.add("coil", 1, "Magnetorquer coil driven by two lines", coil::build);
        all.add("cold-gas-tank", 1, "Tank of cold gas", cold_gas::build_tank);
        all.add("cold-gas-thruster", 1, "Thruster whose valve follows a line", cold_gas::build_thruster);
        all.add("face", 1, "Outside surface: sunlight, heat and solar cells", face::build);
        all.add(
            flight_computer::NAME,
            1,
            "The computer that `exec` runs software on",
            flight_computer::build,
        );
        all.add("ground-station", 1, "A place on the Earth, and the passes over it", ground_station::build);
        all.add("imtq", 2, "Three magnetorquers with the ISIS iMTQ command set", imtq::build);
        all.add("ina226", 1, "Power monitor with the registers of the TI INA226", ina226::build);
        all.add("load-switch", 1, "Power switch with a latching circuit breaker", load_switch::build);
        all.add("nsp-wheel", 2, "Reaction wheel that speaks NSP, as the RW4-12 does", nsp_wheel::build);
        all.add("p31u", 2, "Power system with the P31u command set", p31u::build);
        all.add("pci-1553", 1, "PCI board: a 1553 bus controller", cards::bus_controller::build);
        all.add("pci-memory", 1, "PCI board: non-volatile memory", cards::memory::build);
        all.add("pci-serial", 1, "PCI board: a serial line", cards::serial::build);
        all.add("pci-timer", 1, "PCI board: a 64 Hz interrupt, and the time", cards::timer::build);
        all.add(
            "propulsion-terminal",
            1,
            "1553 terminal that times thrusters' valves",
            propulsion_terminal::build,
        );
        all.add("rm3100", 2, "Magnetometer with the registers of the PNI RM3100", rm3100::build);
        all.add("sd-card", 1, "SD card on SPI, from an image file", sd_card::build);
        all.add("spacecraft", 1, "The built-in plant: a rigid body in orbit", spacecraft::build);
        all.add("st16", 2, "Star tracker that speaks NSP, as the ST-16 does", st16::build);
        all.add("stim300", 2, "Inertial measurement unit that streams STIM300 datagrams", stim300::build);
        all.add("sun-sensor", 1, "Coarse sun sensor: a photodiode's voltage", sun_sensor::build);
        all.add("sx1262", 1, "LoRa radio with the commands of the Semtech SX1262", radio::sx1262::build);
        all.add("sx1276", 1, "LoRa radio with the registers of the Semtech SX1276", radio::sx1276::build);
        all.add(tap::NAME, 1, "Passes the traffic of a real unit that has no model", tap::build);
        all.add("thermal-mass", 1, "A lumped temperature", thermal::build);
        all.add("timing-source", 1, "A 64 Hz interrupt line and a pulse per second", timing_source::build);
        all.add("trxvu", 1, "Transceiver with the ISIS TRXVU command set", radio::trxvu::build);
        all.add("ublox-gnss", 2, "GNSS receiver that speaks NMEA and UBX", ublox_gnss::build);
        all.add("w25q32", 2, "4 MiB NOR flash with the commands of the W25Q32", w25q32::build);
        all.mark_built_in();
        all
    }

    /// Has the models so far count as [built in](ModelType::is_built_in).
    #[doc(hidden)]
    pub fn mark_built_in(&mut self) {
        for model in &mut self.0 {
            model.is_built_in = true;
        }
    }

    /// Adds a model, in place of any that has the same name.
    pub fn add<M: Model + 'static>(
        &mut self,
        name: &str,
        version: u32,
        summary: &str,
        build: impl Fn(&mut Setup) -> M + Send + Sync + 'static,
    ) {
        self.insert(ModelType::new(name, version, summary, build));
    }

    /// The same, for a type that is already made.
    pub fn insert(&mut self, model: ModelType) {
        self.0.retain(|known| known.name != model.name);
        self.0.push(model);
    }

    /// The model with this name, in any case.
    pub fn find(&self, name: &str) -> Option<&ModelType> {
        self.0.iter().find(|model| model.name.eq_ignore_ascii_case(name))
    }

    /// Every model, in the order added.
    pub fn iter(&self) -> impl Iterator<Item = &ModelType> {
        self.0.iter()
    }
}
