// The shell's commands, with a history on the arrow keys.

import { $, keepScrolled, make } from "./dom.js";
import { link } from "./link.js";

const MAX_ENTRIES = 500;
const STREAM = /^(watch|dump)\b/i;
const [transcript, input] = [$("#transcript"), $("#prompt").elements.line];
const history = [];
let place = 0;
const running = new Set();
let latest;

function print(text, className = "") {
  keepScrolled(transcript, () => {
    transcript.append(make("div", { className }, text));
    if (transcript.childElementCount > MAX_ENTRIES) transcript.firstChild.remove();
  });
}

function forget(job) {
  running.delete(job);
  if (!running.size && document.activeElement === $("#stop")) input.focus();
  $("#stop").hidden = !running.size;
}

// Ends the running commands that `isChosen` picks, and says so, since a check that is cut short has proved nothing.
function stop(isChosen = () => true) {
  for (const job of [...running].filter(isChosen)) {
    job.end();
    forget(job);
    print(`stopped: ${job.command}`, "warn");
  }
}

function echo(command) {
  latest = { command };
  print(`> ${command}`, "virtual");
  return latest;
}

function show(job, { text, error }) {
  // An answer that comes after a later command names its own.
  const label = job === latest ? "" : `[${job.command}] `;
  if (text !== undefined) print(label + text);
  if (error) print(`${label}error: ${error}`, "bad");
}

link.addEventListener("executed", ({ detail }) => show(echo(detail.command), detail));
$("#stop").onclick = () => stop();
$("#prompt").onsubmit = (event) => {
  event.preventDefault();
  // A stream would bury the next answer. Any other command runs on.
  stop((job) => STREAM.test(job.command));
  const command = input.value.trim();
  if (!command) return;
  [place, input.value, $("#stop").hidden] = [history.push(command), "", false];
  transcript.scrollTop = transcript.scrollHeight;
  const job = echo(command);
  running.add(job);
  job.end = link.start(command, (message) => {
    show(job, message);
    if (message.text === undefined) forget(job);
  });
};
input.onkeydown = (event) => {
  const move = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (event.key === "Escape") stop();
  if (!move) return;
  event.preventDefault();
  place = Math.max(0, Math.min(history.length, place + move));
  input.value = history[place] ?? "";
};
