// The flight computer, its buses and the units on them.

import { $, make, number, rebuild } from "./dom.js";
import { link } from "./link.js";

// With more units than this, each takes one line.
const MAX_ROOMY_UNITS = 14;
const dialog = $("#swap");
let units = {};

function choose(name) {
  const unit = units[name];
  Object.assign(dialog, { unit: name, returnValue: "" });
  dialog.querySelector("h2").textContent = name;
  const traffic = unit.port ? `${unit.frames_in} frames in, ${unit.frames_out} out` : "on no bus, so always the model";
  dialog.querySelector("p").textContent = `${unit.model} · ${traffic}`;
  for (const button of dialog.querySelectorAll("fieldset button")) button.disabled = !unit.port || button.value === unit.mode;
  dialog.showModal();
}
dialog.onclose = () => dialog.returnValue && link.execute(`swap ${dialog.unit} ${dialog.returnValue}`);

function row(port, title, names, isApart) {
  const chip = (name) => make("button", { name, onclick: () => choose(name) });
  const label = make("div", {}, make("b", {}, title), make("small"));
  const behind = (gate) => names.filter((name) => units[name].gate === gate).map(chip);
  const gates = [...new Set(names.map((name) => units[name].gate))].filter(Boolean).sort(new Intl.Collator("en", { numeric: true }).compare);
  const branches = gates.map((gate) => make("div", { className: "gate" }, make("small", {}, `${gate} ▸`), ...behind(gate)));
  return make("div", { port, isApart }, label, make("div", { className: "units" }, ...behind(null), ...branches));
}

function bitRate(rate) {
  return !rate ? "" : rate >= 1e6 ? `${number(rate / 1e6)} M` : `${number(rate / 1e3)} k`;
}

export function showDiagram(latestUnits, ports, faults) {
  units = latestUnits;
  const unitsWhere = (test) => Object.keys(units).filter((name) => test(units[name]));
  const rows = Object.keys(ports).map((port) => {
    const [card] = unitsWhere((unit) => unit.behind.includes(port));
    const real = unitsWhere((unit) => unit.real_port === port);
    const title = card ? `${card} ▸ ${port}` : real.length ? `${port} (real side)` : port;
    return [port, title, [...unitsWhere((unit) => unit.ports.includes(port)), ...real], false];
  });
  const portless = unitsWhere((unit) => !unit.port);
  if (portless.length) rows.push([null, "on no bus", portless, true]);
  $("#diagram").classList.toggle("dense", Object.keys(units).length > MAX_ROOMY_UNITS);
  // The elements stay while their text changes, so that a click or the focus is never lost.
  rebuild($("#diagram"), rows, () => [
    make("div", { className: "computer" }, "Flight computer"),
    make("div", { className: "buses" }, ...rows.map((parts) => row(...parts))),
  ]);

  const active = faults.filter(({ state }) => state === "active").map(({ fault }) => fault.toLowerCase().split(/\s+/));
  // A unit and its port may have one name.
  const faultsOn = (name, isPort) => active
    .filter(([target]) => target.replace(/^port\./, "").split(".")[0] === name?.toLowerCase())
    .map((words) => words[1])
    .filter((kind) => /^(cut|glitch|stuck[-_].*)$/.test(kind) === isPort);
  for (const element of $(".buses").children) {
    const [port, kinds] = [ports[element.port], faultsOn(element.port, true)];
    const isHealthy = !port || ["open", "unused"].includes(port.state);
    element.className = `bus ${element.isApart ? "apart" : ""} ${kinds.length || !isHealthy ? "bad cut" : ""}`;
    if (!port) continue;
    const bad = port.damaged + port.errors;
    const trouble = [!isHealthy && port.state, ...kinds, bad && `${bad} bad`, port.stale && `${port.stale} stale`].filter(Boolean).join(" · ");
    const facts = [`${port.kind} ${bitRate(port.bit_rate)}`, port.load !== null && `${number(100 * port.load, 2)} %`];
    if (port.front_end) facts.push(`${port.front_end.connector}: ${port.front_end.pins}`, "3.3 V");
    element.querySelector("small").title = port.front_end?.limits ?? "";
    const troubleNote = trouble && make("span", { className: "bad" }, `${trouble} · `);
    element.querySelector("small").replaceChildren(troubleNote, facts.filter(Boolean).join(" · "));
  }
  for (const chip of $(".buses").querySelectorAll("button")) {
    const [unit, kinds] = [units[chip.name], faultsOn(chip.name, false)];
    if (unit.failed) kinds.unshift("model failed");
    const isIdle = unit.state !== "running" && !["real", "shadow"].includes(unit.mode);
    chip.className = `unit ${unit.mode} ${isIdle ? "idle" : ""} ${kinds.length ? "faulted" : ""}`;
    const state = isIdle ? unit.state : `${unit.model} · ${unit.power_draw.toFixed(1)} W`;
    chip.title = `${unit.mode} · ${state}`;
    chip.replaceChildren(
      make("b", {}, make("i", {}, unit.mode), chip.name),
      make("small", {}, kinds.length ? make("span", { className: "bad" }, kinds.join(", ")) : state),
    );
  }
}
