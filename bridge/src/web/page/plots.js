// Signals against bench time, with a strip for each unit of measure.

import { $, make, number, prepareCanvas, stroke, toast, themeColour } from "./dom.js";
import { link } from "./link.js";

const MAX_SIGNALS = 24;
const MAX_SAMPLES = 6000;
const COLOURS = 6;
const MARGIN = { left: 58, right: 8, top: 6, bottom: 18 };
// How each version of a signal is drawn, in the order drawn.
const VERSIONS = {
  reported: { width: 1, dashes: [4, 3], key: "╌ as reported" },
  model: { width: 1.5, dashes: [1, 3], key: "┈ the model" },
  real: { width: 4, dashes: [], alpha: 0.3, key: "▬ the real unit" },
  truth: { width: 1.6, dashes: [] },
};
const MARKED = { fault: "bad", swap: "shadow", failover: "warn" };

let [signals, chosen, samples, marks, strips] = [{}, [], [], [], []];
let stop = () => {};
let isStale = false;

export function offerSignals(all) {
  signals = all;
  $("#signal-names").replaceChildren(...Object.keys(all).map((value) => make("option", { value })));
  const defaults = Object.keys(all).filter((name) => /^plant\.rate\.|\.speed$/.test(name)).slice(0, 2 * COLOURS);
  const kept = JSON.parse(localStorage.getItem("plotted") ?? "[]").filter((name) => Object.hasOwn(all, name));
  samples = [];
  choose(kept.length ? kept : defaults);
}

export function showMarks(events) {
  marks = events.filter(({ kind }) => kind in MARKED);
  isStale = true;
}

function choose(names) {
  chosen = [...new Set(names)].slice(0, MAX_SIGNALS);
  localStorage.setItem("plotted", JSON.stringify(chosen));
  const measures = [...new Set(chosen.map((name) => signals[name].unit))];
  // The plant's signals get their own strips, since a wheel's speed would flatten the body's rate.
  const groups = measures.flatMap((unit) =>
    [true, false].map((isPlant) => chosen.filter((name) => signals[name].unit === unit && name.startsWith("plant.") === isPlant)),
  );
  strips = groups.filter((group) => group.length).map((group) => {
    const keys = group.map((name, place) => {
      const key = make("button", { title: "Remove", onclick: () => choose(chosen.filter((it) => it !== name)) }, name, make("samp"));
      key.style.setProperty("--tone", `var(--s${place % COLOURS})`);
      return key;
    });
    return { names: group, keys, note: make("small"), canvas: make("canvas") };
  });
  $("#plots").replaceChildren(...strips.map(({ keys, note, canvas }) =>
    make("div", { className: "strip" }, make("div", { className: "keys" }, ...keys, note), canvas)));
  stop();
  if (chosen.length) stop = link.start(`watch ${chosen.join(" ")} --compare 20Hz`, ({ data }) => data && addSample(data));
}

function addSample(sample) {
  // Time stands still in a pause, and goes back at a restore.
  while (samples.length && samples.at(-1).time >= sample.time) samples.pop();
  samples.push(sample);
  if (samples.length > MAX_SAMPLES) samples = samples.filter((_, place) => place % 2 || place > MAX_SAMPLES / 2);
  isStale = true;
}

function ticks(least, most, wanted) {
  const rough = (most - least) / wanted;
  const step = [1, 2, 5, 10].map((size) => size * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough);
  const first = Math.ceil(least / step);
  return Array.from({ length: Math.floor(most / step) - first + 1 || 0 }, (_, place) => (first + place) * step);
}

function drawStrip({ names, keys, note, canvas }, shown, from, to) {
  const { ctx, width, height } = prepareCanvas(canvas);
  const lines = names.flatMap((name, place) => Object.keys(VERSIONS).map((version) => {
    const present = shown.filter((sample) => Number.isFinite(sample[name]?.[version]));
    const differs = version !== "reported" || present.some((sample) => sample[name].reported !== sample[name].truth);
    return { place, version, points: differs ? present.map((sample) => [sample.time, sample[name][version]]) : [] };
  })).filter(({ points }) => points.length);
  if (!lines.length) return;

  let [least, most] = [Infinity, -Infinity];
  for (const [, value] of lines.flatMap(({ points }) => points)) [least, most] = [Math.min(least, value), Math.max(most, value)];
  const padding = Math.max((most - least) * 0.08, Math.abs(most) * 1e-6) || 1;
  [least, most] = [least - padding, most + padding];
  const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
  const x = (time) => MARGIN.left + ((time - from) / (to - from)) * (right - MARGIN.left);
  const y = (value) => bottom - ((value - least) / (most - least)) * (bottom - MARGIN.top);

  Object.assign(ctx, { fillStyle: themeColour("quiet"), textAlign: "right" });
  for (const value of ticks(least, most, height / 36)) {
    stroke(ctx, [[MARGIN.left, y(value)], [right, y(value)]], themeColour("rule"));
    ctx.fillText(number(value, 5), MARGIN.left - 6, y(value));
  }
  ctx.textAlign = "center";
  for (const time of ticks(from, to, width / 90)) ctx.fillText(`${number(time, 6)} s`, Math.min(x(time), right - 12), bottom + 11);
  ctx.textAlign = "left";
  marks.filter(({ time }) => time >= from && time <= to).forEach(({ time, kind, text }, place) => {
    stroke(ctx, [[x(time), MARGIN.top], [x(time), bottom]], themeColour(MARKED[kind]), 1, [2, 3]);
    ctx.fillStyle = themeColour(MARKED[kind]);
    ctx.fillText(text.split(":")[0].slice(0, 24), x(time) + 4, MARGIN.top + 6 + 12 * (place % 3));
  });
  for (const { place, version, points } of lines) {
    const { width: thickness, dashes, alpha = 1 } = VERSIONS[version];
    ctx.globalAlpha = alpha;
    stroke(ctx, points.map(([time, value]) => [x(time), y(value)]), themeColour(`s${place % COLOURS}`), thickness, dashes);
  }

  names.forEach((name, place) => {
    const [value, { words, unit }] = [shown.at(-1)[name]?.truth, signals[name]];
    keys[place].lastChild.textContent = Number.isFinite(value) ? (words?.[value] ?? `${number(value)} ${unit}`) : "";
  });
  note.textContent = [...new Set(lines.map(({ version }) => VERSIONS[version].key).filter(Boolean))].join("   ");
}

setInterval(() => {
  if (!isStale || !samples.length || document.hidden) return;
  isStale = false;
  const span = Number($("#window").value);
  const from = Math.max(samples.at(-1).time - span, samples[0].time);
  const shown = samples.filter(({ time }) => time >= from);
  for (const strip of strips) drawStrip(strip, shown, from, from + span);
}, 200);

$("#add-signal").onsubmit = async (event) => {
  event.preventDefault();
  const { data, error } = await link.request(`signals ${event.target.glob.value || "-"}`);
  if (error) return toast(error, "bad");
  if (chosen.length + Object.keys(data).length > MAX_SIGNALS) toast(`At most ${MAX_SIGNALS} signals are plotted`, "warn");
  choose([...chosen, ...Object.keys(data)]);
  event.target.glob.value = "";
};
