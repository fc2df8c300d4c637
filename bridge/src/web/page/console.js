// The shell's commands, with a history on the arrow keys.

import { $, keepScrolled, make } from "./dom.js";
import { link } from "./link.js";

const MAX_ENTRIES = 500;
const [transcript, input] = [$("#transcript"), $("#prompt").elements.line];
const history = [];
let place = 0;
let end = () => {};

function print(text, className = "") {
  keepScrolled(transcript, () => {
    transcript.append(make("div", { className }, text));
    if (transcript.childElementCount > MAX_ENTRIES) transcript.firstChild.remove();
  });
}

function stop() {
  end();
  $("#stop").hidden = true;
}

$("#stop").onclick = stop;
$("#prompt").onsubmit = (event) => {
  event.preventDefault();
  stop();
  const command = input.value.trim();
  if (!command) return;
  [place, input.value, $("#stop").hidden] = [history.push(command), "", false];
  transcript.scrollTop = transcript.scrollHeight;
  print(`> ${command}`, "virtual");
  end = link.start(command, ({ text, error }) => {
    if (text !== undefined) return print(text);
    if (error) print(`error: ${error}`, "bad");
    $("#stop").hidden = true;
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
