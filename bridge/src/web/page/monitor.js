// One port's frames, decoded.

import { $, keepScrolled, make } from "./dom.js";
import { link } from "./link.js";

const MAX_KEPT = 2000;
const MAX_SHOWN = 150;
let [frames, held] = [[], null];
let stop = () => {};
let isStale = false;

function listen() {
  stop();
  [frames, held, isStale] = [[], null, true];
  $("#hold").setAttribute("aria-pressed", false);
  if (!$("#source").value) return;
  stop = link.start(`dump ${$("#source").value}`, (message) => {
    if (!message.data) return;
    if (frames.push(message) > 2 * MAX_KEPT) frames = frames.slice(-MAX_KEPT);
    isStale ||= !held;
  });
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

setInterval(() => {
  if (!isStale || document.hidden) return;
  isStale = false;
  const wanted = $("#filter").value.toLowerCase().split(/\s+/);
  const shown = (held ?? frames).filter(({ text }) => wanted.every((word) => text.toLowerCase().includes(word)));
  keepScrolled($("#frames"), () => $("#frames").replaceChildren(...shown.slice(-MAX_SHOWN).map(line)));
}, 300);

$("#source").onchange = listen;
$("#filter").oninput = () => (isStale = true);
$("#hold").onclick = ({ target }) => {
  [held, isStale] = [held ? null : [...frames], true];
  target.setAttribute("aria-pressed", held !== null);
};
