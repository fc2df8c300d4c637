// Polls the bench's reports, and hands them to the panels.

import "./attitude.js";
import "./console.js";
import { showDiagram } from "./diagram.js";
import { $, make, number, rebuild } from "./dom.js";
import { offerTargets, showEvents, showFaults, useSignals } from "./faults.js";
import { link } from "./link.js";
import { offerPorts } from "./monitor.js";
import { offerSignals, showMarks } from "./plots.js";
import { showTiming } from "./timing.js";

const POLL_MS = 500;
let [isPaused, speed] = [false, null];

function showLamps(lamps, place = $("#lamps")) {
  rebuild(place, lamps, () => lamps.filter(Boolean).map(([text, className]) => make("span", { className }, text)));
}

function showStatus(status) {
  const count = (amount, noun) => `${amount} ${noun}${amount === 1 ? "" : "s"}`;
  isPaused = status.paused;
  $("#name").textContent = status.bench;
  document.title = `${status.bench} · flatbridge`;
  $("#clock").textContent = `${status.time.toFixed(isPaused ? 3 : 1)} s`;
  $("#pause").textContent = isPaused ? "Resume" : "Pause";
  const isOffered = [...$("#speed").options].some(({ value }) => value === String(status.speed));
  if (!isOffered) $("#speed").append(make("option", { value: status.speed }, `${status.speed} ×`));
  // Only a change is shown, so that a list which the user has opened is left alone.
  if (status.speed !== speed) $("#speed").value = speed = status.speed;
  showLamps([
    isPaused && ["paused", "warn"],
    status.waiting_for && status.ticks === 0 && [`waiting for the ${status.waiting_for}`, "warn"],
    [`${number(status.tick_rate)} Hz · ${count(status.overruns, "overrun")}`, status.overruns ? "warn" : "good"],
    status.faults_active && [count(status.faults_active, "fault"), "bad"],
    status.real.length && [`${status.real.length} real`, "real"],
    status.host && [`host ${status.host}`, status.host === "connected" ? "good" : "warn"],
    status.recording && !status.recording.problem && ["recording", ""],
    ...Object.entries(status.testbed?.boards ?? {}).map(([name, { state }]) => [
      `${name} ${state}`,
      state === "connected" ? "good" : "bad",
    ]),
    [`board ${status.board}`, ""],
  ]);
  const alarms = [
    ...Object.values(status.testbed?.boards ?? {}).flatMap((board) => board.alarms),
    ...status.conflicts.map((unit) => `Two responders have been heard as ${unit}`),
    ...status.unconfirmed.map((unit) => `The real ${unit} has not confirmed the bridge's command, and may be running`),
    ...status.silent.map((unit) => `The real ${unit} is silent`),
    ...status.failed_models.map((unit) => `The model of ${unit} has failed`),
    ...status.ports_lost.map((port) => `Port ${port} is lost`),
    ...(status.recording?.problem ? [`Not recording: ${status.recording.problem}`] : []),
  ];
  rebuild($("#alarms"), alarms, () => alarms.map((text) => make("p", {}, text)));
}

// Resolves to the data of each command, or to null if one failed, as all do when the link is down.
async function requestAll(...commands) {
  const replies = await Promise.all(commands.map((command) => link.request(command)));
  return replies.some((reply) => reply.error) ? null : replies.map((reply) => reply.data);
}

async function poll() {
  const answers = await requestAll("status", "units", "ports", "timing", "fault list", "events");
  setTimeout(poll, POLL_MS);
  if (!answers) return;
  const [status, units, ports, timing, faults, events] = answers;
  showStatus(status);
  showDiagram(units, ports, faults);
  showTiming(timing, 1 / status.tick_rate);
  offerTargets(units);
  showFaults(faults);
  showEvents(events);
  showMarks(events);
}

link.addEventListener("open", async () => {
  document.body.classList.remove("offline");
  showLamps([link.isReadOnly && ["read-only", ""]], $("#link-lamps"));
  for (const controls of document.querySelectorAll(".changes")) controls.disabled = link.isReadOnly;
  const answers = await requestAll("signals", "units", "ports");
  if (!answers) return;
  const [signals, units, ports] = answers;
  offerSignals(signals);
  useSignals(signals);
  offerPorts(units, ports);
});
link.addEventListener("close", () => {
  document.body.classList.add("offline");
  showLamps([]);
  showLamps([["no link; trying again", "bad"], link.isReadOnly && ["read-only", ""]], $("#link-lamps"));
});

$("#pause").onclick = () => link.execute(isPaused ? "resume" : "pause");
$("#step").onclick = () => link.execute("step");
$("#speed").onchange = ({ target }) => link.execute(`speed ${target.value}`).then(() => (speed = null));
link.connect();
link.addEventListener("open", poll, { once: true });
