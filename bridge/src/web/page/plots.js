// The chosen signals, plotted from the bench's own history.

import { Chart, KEY, Timeline, groupByAxis } from "./chart.js";
import { $, toast } from "./dom.js";
import { link } from "./link.js";

const MAX_SIGNALS = 24;
const MAX_DEFAULTS = 12;
// As many as `events` keeps.
const MAX_EVENTS = 256;
const POLL_MS = 250;
// After so many new rows the history is fetched whole, since the bench has thinned it meanwhile.
const MAX_ADDED_ROWS = 400;
const LISTS = ["truth", "reported", "least", "most", "model"];

const timeline = new Timeline();
let [catalogue, chosen, layout] = [{}, [], ""];
// What `history` has given for the chosen signals, and how many rows it had at first.
let [past, wholeRows] = [null, 0];
let isFrozen = false;

export function offerSignals(all) {
  catalogue = all;
  $("#signal-names").replaceChildren(...Object.keys(all).map((value) => new Option("", value)));
  const defaults = Object.keys(all).filter((name) => /^plant\.rate\.|\.speed$/.test(name) && !name.includes(".model.")).slice(0, MAX_DEFAULTS);
  const kept = JSON.parse(localStorage.getItem("plotted") ?? "[]").filter((name) => Object.hasOwn(all, name));
  choose(kept.length ? kept : defaults);
}

export function showMarks(events) {
  if (isFrozen) return;
  const since = events.findLastIndex(({ kind }) => kind === "restore");
  timeline.setEvents(events.slice(Math.max(since, 0)));
  const isCut = since < 0 && events.length >= MAX_EVENTS && events[0].time > timeline.view[0];
  $("#plot-note").textContent = isCut ? `Events before ${events[0].time.toFixed(1)} s are not marked. The recording has them.` : "";
}

function choose(names) {
  [chosen, past] = [[...new Set(names)].slice(0, MAX_SIGNALS), null];
  localStorage.setItem("plotted", JSON.stringify(chosen));
  if (!chosen.length) arrange([]);
}

// Makes new charts only if the signals now fall into other groups, so that the cursor and the focus stay.
function arrange(signals) {
  const groups = groupByAxis(signals);
  const before = layout;
  layout = JSON.stringify(groups.map((group) => group.map(({ name }) => name)));
  if (layout === before) return [...timeline.charts].forEach((chart, place) => (chart.signals = groups[place]));
  for (const chart of timeline.charts) chart.remove();
  const remove = (name) => {
    choose(chosen.filter((other) => other !== name));
    $("#add-signal").glob.focus({ preventScroll: true });
  };
  $("#plots").replaceChildren(...groups.map((group) => new Chart(timeline, group, remove).element));
}

// The last row is the present, which may not be a sample of the history, so newer rows take its place.
function append({ time, signals }) {
  const kept = past.time.length - 1;
  for (const [name, added] of Object.entries(signals)) {
    const known = past.signals[name];
    const listOf = (trace, list) => trace[list] ?? (["least", "most"].includes(list) ? trace.truth : trace.truth.map(() => null));
    const lists = LISTS.filter((list) => list in known || list in added);
    past.signals[name] = Object.fromEntries(lists.map((list) => [list, [...listOf(known, list).slice(0, kept), ...listOf(added, list)]]));
  }
  past.time = [...past.time.slice(0, kept), ...time];
}

function follow() {
  const span = Number($("#window").value);
  const from = Math.max((timeline.time.at(-1) ?? 0) - span, timeline.time[0] ?? 0);
  timeline.home = [from, from + span];
  if (timeline.isZoomed) timeline.draw();
  else timeline.goHome();
}

async function update() {
  const [names, since] = [chosen, past?.time.length < wholeRows + MAX_ADDED_ROWS ? past.time.at(-2) : undefined];
  const { data } = await link.request(`history ${names.join(" ")} ${since === undefined ? "" : `since=${since + 1e-7}`}`);
  if (!data || names !== chosen || (isFrozen && past)) return;
  if (since === undefined) [past, wholeRows] = [data, data.time.length];
  else if (data.restores === past.restores) append(data);
  else return void (past = null);
  timeline.time = past.time;
  arrange(names.map((name) => ({ name, ...catalogue[name], ...past.signals[name] })));
  if (isFrozen) timeline.draw();
  else follow();
}

async function poll() {
  if (link.isOpen && chosen.length && !document.hidden && !(isFrozen && past)) await update();
  setTimeout(poll, POLL_MS);
}

function freeze(isWanted) {
  isFrozen = isWanted;
  $("#freeze").setAttribute("aria-pressed", isFrozen);
  if (!isFrozen) timeline.goHome();
}

timeline.addEventListener("zoom", () => freeze(true));
$("#freeze").onclick = () => freeze(!isFrozen);
$("#freeze").before(...timeline.buttons());
$("#plot-key").textContent = `${KEY} Dotted is a shadowed unit's model.`;
$("#window").onchange = () => {
  timeline.isZoomed = false;
  follow();
};
$("#add-signal").onsubmit = async (event) => {
  event.preventDefault();
  const { data, error } = await link.request(`signals ${event.target.glob.value || "-"}`);
  if (error) return toast(error, "bad");
  if (chosen.length + Object.keys(data).length > MAX_SIGNALS) toast(`At most ${MAX_SIGNALS} signals are plotted`, "warn");
  choose([...chosen, ...Object.keys(data)]);
  event.target.glob.value = "";
};
poll();
