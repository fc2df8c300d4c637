// One port's frames, decoded.

import { $, keepScrolled, make } from "./dom.js";
import { link } from "./link.js";

const MAX_KEPT = 2000;
// The latest frames, and the latest that match the filter, which may be much older. Each has its number in the order of arrival.
let [recent, matching, count] = [[], [], 0];
// While the list is held: the frames that it had.
let held = null;
let [wanted, port] = [[], null];
let stop = () => {};
let isStale = false;

const matches = ({ text }) => wanted.every((word) => text.toLowerCase().includes(word));
const allKept = () => [...new Set([...matching, ...recent])].sort((one, other) => one.number - other.number);

function add(frame) {
  const keep = (list) => (list.push(frame) > 1.25 * MAX_KEPT ? list.slice(-MAX_KEPT) : list);
  frame.number = ++count;
  recent = keep(recent);
  if (matches(frame)) matching = keep(matching);
  isStale ||= !held;
}

function hold(isWanted) {
  [held, isStale] = [isWanted ? allKept() : null, true];
  $("#hold").setAttribute("aria-pressed", isWanted);
}

function listen() {
  stop();
  if (port !== $("#source").value) {
    [port, recent, matching] = [$("#source").value, [], []];
    hold(false);
  } else if (recent.length) {
    add({ text: "The link was down here, so frames may be missing" });
  }
  if (port) stop = link.start(`dump ${port}`, (message) => message.data && add(message));
}

export function offerPorts(units, ports) {
  const unitCount = (port) => Object.values(units).filter((unit) => [...unit.ports, unit.real_port].includes(port)).length;
  const names = Object.keys(ports).filter(unitCount);
  const before = $("#source").value || names.toSorted((one, other) => unitCount(other) - unitCount(one))[0];
  $("#source").replaceChildren(...names.map((name) => make("option", { selected: name === before }, name)));
  listen();
}

function line({ text, data }) {
  const [, time, arrow, words, bytes] = text.match(/^\s*(\S+) ([<>]) (.*?)(  \[[0-9A-F ]*\])?$/s) ?? [];
  if (!arrow) return make("li", { className: "warn" }, text);
  const className = data.damage ? "bad" : arrow === ">" ? "virtual" : "";
  return make("li", {}, make("time", {}, time), make("span", { className }, `${arrow === ">" ? "→" : "←"} ${words}`), make("span", {}, bytes ?? ""));
}

// Lines that stay are left in place, so that the scroll position and a selection do too.
function show(frames) {
  const [list, lines] = [$("#frames"), frames.map((frame) => (frame.line ??= line(frame)))];
  const shown = new Set(lines);
  for (const old of [...list.children].filter((it) => !shown.has(it))) old.remove();
  let next = list.firstChild;
  for (const it of lines) {
    if (it === next) next = next.nextSibling;
    else list.insertBefore(it, next);
  }
  const total = (held ?? recent).length;
  list.dataset.empty = wanted.length && total ? `None of the last ${total} frames matches the filter` : "Nothing yet";
}

setInterval(() => {
  if (!isStale || document.hidden) return;
  isStale = false;
  keepScrolled($("#frames"), () => show(held?.filter(matches) ?? matching));
}, 300);

$("#source").onchange = listen;
$("#filter").oninput = ({ target }) => {
  wanted = target.value.toLowerCase().split(/\s+/).filter(Boolean);
  [matching, isStale] = [allKept().filter(matches), true];
};
$("#hold").onclick = () => hold(!held);
