// The faults in force, a form that is built from what its target declares, and the events.

import { $, keepScrolled, make, once, rebuild } from "./dom.js";
import { link } from "./link.js";

const CHOICES = { dir: ["out", "in"], crc: ["keep", "fix"] };
const HINTS = { time: "10 ms", rate: "always", for: "until cleared", after: "now", byte: "0", bit: "0 to 7", length: "half" };
const form = $("#add-fault");
const { target, kind } = form.elements;
const optionFields = () => [...$("#fault-options").querySelectorAll("[name]")];
let [kinds, signals] = [[], {}];
let [offeredFor, refusal, isAdding] = [null, "", false];

export function useSignals(all) {
  [signals, offeredFor] = [all, null];
}

// What can have a fault depends on which units are real, so the offer is made again after a swap.
export async function offerTargets(units) {
  const modes = Object.values(units).map(({ mode }) => mode).join();
  if (modes === offeredFor) return;
  offeredFor = modes;
  const { data: names = [] } = await link.request("fault targets");
  $("#fault-targets").replaceChildren(...names.map((value) => make("option", { value })));
  if (document.activeElement !== target) target.value ||= names[0] ?? "";
  target.oninput();
}

target.oninput = async () => {
  const typed = target.value;
  const { data, error } = await link.request(`fault kinds ${typed}`);
  if (typed !== target.value) return;
  [kinds, refusal] = [data ?? [], typed.trim() && error];
  // The reply may come after the user has chosen a kind, and that choice must be kept.
  const chosen = kind.value;
  rebuild(kind, kinds, () => kinds.map((known) => make("option", { selected: known.kind === chosen }, known.kind)));
  const typedOptions = kind.value === chosen ? optionFields() : [];
  kind.onchange();
  for (const field of optionFields()) field.value = typedOptions.find(({ name }) => name === field.name)?.value ?? "";
};

kind.onchange = () => {
  const { about = "", options = [], usual_value: defaultValue } = kinds[kind.selectedIndex] ?? {};
  const common = ["rate", "after", "for"].filter((name) => !options.some((option) => option.name === name));
  const hint = (name) => (name === "value" ? (defaultValue ?? signals[target.value]?.unit) : HINTS[name]) ?? "";
  const field = ({ name, needed = false }) => make("label", {}, name, name in CHOICES
    ? make("select", { name }, ...CHOICES[name].map((word, place) => make("option", { value: place ? word : "" }, word)))
    : make("input", { name, required: needed, placeholder: needed && name === "rate" ? "0.001" : hint(name), autocomplete: "off" }));
  $("#fault-about").textContent = about ? about[0].toUpperCase() + about.slice(1) : refusal || "Name a unit, a port or a signal";
  $("#fault-options").replaceChildren(...[...options, ...common.map((name) => ({ name }))].map(field));
};

form.querySelector("button").onclick = once();
form.onsubmit = async (event) => {
  event.preventDefault();
  if (isAdding) return;
  isAdding = true;
  const given = optionFields().filter(({ value }) => value.trim());
  const options = given.map(({ name, value }) => `${name}=${value.replace(/[\s"]/g, "")}`);
  await link.execute(["fault add", target.value, kind.value, ...options].join(" "));
  isAdding = false;
};
$("#clear-faults").onclick = () => link.execute("fault clear all");

export function showFaults(faults) {
  const live = faults.filter(({ state }) => state !== "done");
  const buttons = () => [...$("#faults").querySelectorAll("button")];
  const focused = buttons().indexOf(document.activeElement);
  rebuild($("#faults"), live.map(({ id, state, fault }) => [id, state, fault]), () => live.map(({ id, state, fault }) => {
    const clear = make("button", { disabled: link.isReadOnly, onclick: once(() => link.execute(`fault clear ${id}`)) }, "Clear");
    return make("li", { className: state === "active" ? "bad" : "warn" }, make("code", {}, fault), make("small"), clear);
  }));
  if (focused >= 0) (buttons()[focused] ?? buttons().at(-1) ?? $("#clear-faults")).focus({ preventScroll: true });
  live.forEach(({ state, fired, obstacle }, place) => {
    $("#faults").children[place].querySelector("small").textContent = obstacle ?? (state === "active" ? `fired ${fired}×` : state);
  });
}

export function showEvents(events) {
  const className = (event) => ({ fault: "bad", swap: "shadow" })[event.kind] ?? "";
  const line = (event) => make("li", {}, make("time", {}, event.time.toFixed(3)), make("span", { className: className(event) }, event.text));
  keepScrolled($("#events"), () => rebuild($("#events"), events, () => events.map(line)));
}
