//! From reset to `main`: the loader in flash, the vector table and the clocks.

use flatbridge_link::image::{NAME_ADDRESS, NAME_LEN, NAME_MARK};
use rp2040_hal::clocks::{ClocksManager, UsbClock};
use rp2040_hal::fugit::HertzU32;
use rp2040_hal::pac::vreg_and_chip_reset::vreg::VSEL_A;
use rp2040_hal::pac::{self, Interrupt};
use rp2040_hal::pll::common_configs::PLL_USB_48MHZ;
use rp2040_hal::pll::{PLLConfig, setup_pll_blocking};
use rp2040_hal::xosc::setup_xosc_blocking_custom_delay;

use crate::{i2c, lines, supervisor};

pub const CRYSTAL_MHZ: u8 = 12;
/// 200 MHz, for which the RP2040 is rated at 1.15 V.
const SYSTEM_PLL: PLLConfig =
    PLLConfig { vco_freq: HertzU32::MHz(1200), refdiv: 1, post_div1: 6, post_div2: 1 };

/// It reads with the command that every flash chip has. That is slow, but happens only once.
#[unsafe(link_section = ".boot2")]
#[used]
static SECOND_STAGE: [u8; 256] = rp2040_boot2::BOOT_LOADER_GENERIC_03H;

core::arch::global_asm!(
    ".section .loader, \"ax\"",
    ".word stack_top, reset",
    ".ascii \"flatbrdg\", \"pico\"",
    ".space {padding}",
    ".global reset",
    ".thumb_func",
    "reset:",
    "    ldr r0, =program_in_flash",
    "    ldr r1, =program_start",
    "    ldr r2, =program_end",
    "1:  ldm r0!, {{r3}}",
    "    stm r1!, {{r3}}",
    "    cmp r1, r2",
    "    bne 1b",
    "    ldr r2, =bss_end",
    "    movs r3, #0",
    "2:  stm r1!, {{r3}}",
    "    cmp r1, r2",
    "    blo 2b",
    "    ldr r0, =0xE000ED08 @ VTOR",
    "    ldr r1, =program_start",
    "    str r1, [r0]",
    "    ldr r0, ={main}",
    "    bx r0",
    ".ltorg",
    padding = const NAME_LEN - "pico".len(),
    main = sym crate::main,
);

const FIRST_INTERRUPT: usize = 16;

#[unsafe(link_section = ".vectors")]
#[used]
static VECTORS: [extern "C" fn(); FIRST_INTERRUPT + 32] = {
    let mut vectors = [supervisor::on_fault as extern "C" fn(); _];
    vectors[FIRST_INTERRUPT + Interrupt::TIMER_IRQ_0 as usize] = lines::on_edge_due;
    vectors[FIRST_INTERRUPT + Interrupt::TIMER_IRQ_1 as usize] = supervisor::on_link_timeout;
    vectors[FIRST_INTERRUPT + Interrupt::PIO0_IRQ_0 as usize] = lines::on_levels;
    vectors[FIRST_INTERRUPT + Interrupt::PIO1_IRQ_0 as usize] = i2c::on_report::<0>;
    vectors[FIRST_INTERRUPT + Interrupt::PIO1_IRQ_1 as usize] = i2c::on_report::<1>;
    vectors
};

/// The name that `flatbridge front-end flash` put into the image.
pub fn name() -> &'static str {
    // SAFETY: the loader above has these bytes there, and nothing writes to the flash.
    let name = unsafe { &*((NAME_ADDRESS as usize + NAME_MARK.len()) as *const [u8; NAME_LEN]) };
    str::from_utf8(name).unwrap_or_default().trim_end_matches('\0')
}

pub fn start_clocks(
    (clocks, crystal): (pac::CLOCKS, pac::XOSC),
    (system, usb): (pac::PLL_SYS, pac::PLL_USB),
    regulator: &mut pac::VREG_AND_CHIP_RESET,
    resets: &mut pac::RESETS,
) -> Option<UsbClock> {
    // The voltage settles while the crystal starts. Some boards' crystals need much more than the usual millisecond.
    rp2040_hal::vreg::set_voltage(regulator, VSEL_A::VOLTAGE1_15);
    let crystal = setup_xosc_blocking_custom_delay(crystal, HertzU32::MHz(CRYSTAL_MHZ.into()), 64).ok()?;
    let (mut clocks, hertz) = (ClocksManager::new(clocks), crystal.operating_frequency());
    let system = setup_pll_blocking(system, hertz, SYSTEM_PLL, &mut clocks, resets).ok()?;
    let usb = setup_pll_blocking(usb, hertz, PLL_USB_48MHZ, &mut clocks, resets).ok()?;
    clocks.init_default(&crystal, &system, &usb).ok()?;
    Some(clocks.usb_clock)
}
