// Runs a UF2 file in rp2040js, and is its USB host.
//
// It first prints the device's descriptors as JSON. Then each line of input is bytes in hex for the serial port. For each,
// half a millisecond passes, and it prints the pins that are driven high and the bytes that came back.
"use strict";
const fs = require("fs");
const { ConsoleLogger, GPIOPinState, LogLevel, Simulator } = require("rp2040js");

const FLASH_START = 0x10000000;
const NS_PER_CYCLE = 5;
const MS = 1e6;
const AVAILABLE = 0x400;
const [DEVICE, CONFIGURATION, STRING, ENDPOINT] = [1, 2, 3, 5];
const { rp2040: chip, clock } = new Simulator();
const usb = chip.usbCtrl;

function run(span, isDone = () => false) {
  for (const end = clock.nanos + span; clock.nanos < end && !isDone(); ) {
    clock.tick(chip.core.executeInstruction() * NS_PER_CYCLE);
  }
}

function waitFor(what, isDone) {
  run(100 * MS, isDone);
  if (!isDone()) throw new Error(`no ${what}; the firmware is at ${chip.core.PC.toString(16)}`);
}

// The emulator has no second core. This answers its launch: an echo of each word, and one more after the sixth.
function standInForCore1() {
  const [STATUS, WRITE, READ] = [0x50, 0x54, 0x58];
  const [read, write] = [chip.sio.readUint32.bind(chip.sio), chip.sio.writeUint32.bind(chip.sio)];
  const fifo = [];
  let count = 0;
  chip.sio.readUint32 = (at) => (at === STATUS ? 2 | (fifo.length > 0) : at === READ ? fifo.shift() : read(at));
  chip.sio.writeUint32 = (at, word) => (at === WRITE ? fifo.push(...(++count === 6 ? [word, 1] : [word])) : write(at, word));
}

// The emulator clears an OUT buffer's AVAILABLE bit when it is armed. The chip does so when it is filled.
const armed = new Set();
function setAvailable(endpoint, isAvailable) {
  const at = 0x84 + 8 * endpoint;
  const others = chip.usbDPRAMView.getUint32(at, true) & ~AVAILABLE;
  chip.usbDPRAMView.setUint32(at, others | (isAvailable ? AVAILABLE : 0), true);
  armed[isAvailable ? "add" : "delete"](endpoint);
}
usb.onEndpointRead = (endpoint) => setAvailable(endpoint, true);

function send(endpoint, bytes) {
  waitFor(`room on endpoint ${endpoint}`, () => armed.has(endpoint));
  setAvailable(endpoint, false);
  usb.finishRead(endpoint, bytes);
}

const packets = Array.from({ length: 16 }, () => []);
usb.onEndpointWrite = (endpoint, bytes) => packets[endpoint].push(Buffer.from(bytes));

function control(type, request, value, index, length) {
  usb.sendSetupPacket(Uint8Array.of(type, request, value, value >> 8, index, index >> 8, length, 0));
  waitFor(`reply to request ${request}`, () => packets[0].at(-1)?.length < 64);
  if (length > 0) send(0, Buffer.alloc(0));
  run(MS / 10);
  return Buffer.concat(packets[0].splice(0));
}

function enumerate() {
  const describe = (kind, index) => control(0x80, 6, (kind << 8) | index, kind === STRING ? 0x409 : 0, 255);
  let isEnabled = false;
  usb.onUSBEnabled = () => (isEnabled = true);
  waitFor("USB", () => isEnabled);
  usb.resetDevice();
  run(11 * MS);
  control(0, 5, 1, 0, 0);
  const [device, configuration, bulk] = [describe(DEVICE, 0), describe(CONFIGURATION, 0), []];
  const names = [14, 15, 16].map((at) => describe(STRING, device[at]).toString("utf16le", 2));
  for (let rest = configuration; rest.length > 0; rest = rest.subarray(rest[0])) {
    if (rest[1] === ENDPOINT && rest[3] === 2) bulk[rest[2] >> 7] = rest[2] & 15;
  }
  control(0, 9, 1, 0, 0);
  // Linux raises DTR and RTS as it opens the port.
  control(0x21, 0x22, 3, 0, 0);
  console.log(JSON.stringify({ class: device[4], vendor: device.readUInt16LE(8), product: device.readUInt16LE(10), names }));
  return bulk;
}

const image = fs.readFileSync(process.argv[2]);
for (let at = 0; at < image.length; at += 512) {
  chip.flash.set(image.subarray(at + 32, at + 288), image.readUInt32LE(at + 12) - FLASH_START);
}
chip.logger = new ConsoleLogger(LogLevel.Error);
// Nothing here needs the PIO blocks, which would run on a timer of their own.
chip.pio.forEach((block) => (block.run = () => {}));
[chip.core.SP, chip.core.PC] = [chip.readUint32(FLASH_START + 0x100), chip.readUint32(FLASH_START + 0x104) & ~1];
standInForCore1();
const [toChip, fromChip] = enumerate();

require("readline").createInterface(process.stdin).on("line", (line) => {
  const [bytes, end] = [Buffer.from(line, "hex"), clock.nanos + MS / 2];
  for (let at = 0; at < bytes.length; at += 64) send(toChip, bytes.subarray(at, at + 64));
  run(end - clock.nanos);
  const high = chip.gpio.flatMap((pin, number) => (pin.value === GPIOPinState.High ? [number] : []));
  console.log(JSON.stringify([high, [...Buffer.concat(packets[fromChip].splice(0))]]));
});
