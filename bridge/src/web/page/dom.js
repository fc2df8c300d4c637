// Building the page. Text only ever goes in as text nodes, so nothing from the bench can become markup.

export const $ = (selector) => document.querySelector(selector);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Replaces an element's children, unless they would be made from the same data as before.
export function rebuild(element, data, build) {
  const key = JSON.stringify(data);
  if (element.builtFrom !== key) element.replaceChildren(...build());
  element.builtFrom = key;
}

// Changes a log, and keeps it scrolled to its end if it was there.
export function keepScrolled(log, change) {
  const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 30;
  change();
  if (wasAtEnd) log.scrollTop = log.scrollHeight;
}

export const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

export function number(value, digits = 4) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e6)) return value.toExponential(digits - 2).replace("e+", "e");
  return String(Number(value.toPrecision(digits)));
}

export function duration(seconds) {
  if (seconds === null) return "–";
  const [scale, unit] = seconds < 1e-3 ? [1e6, "µs"] : seconds < 1 ? [1e3, "ms"] : [1, "s"];
  return `${number(seconds * scale, 3)} ${unit}`;
}

// Clears a canvas, and scales it so that its coordinates are CSS pixels.
export function prepareCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  const ctx = canvas.getContext("2d");
  ctx.scale(devicePixelRatio, devicePixelRatio);
  Object.assign(ctx, { font: "11px system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });
  return { ctx, width, height };
}

export function stroke(ctx, points, colour, width = 1, dashes = []) {
  ctx.beginPath();
  for (const [x, y] of points) ctx.lineTo(x, y);
  Object.assign(ctx, { strokeStyle: colour, lineWidth: width });
  ctx.setLineDash(dashes);
  ctx.stroke();
}

// A click handler that leaves out the second click of a double click.
export const once = (act) => (event) => (event.detail > 1 ? event.preventDefault() : act?.());

let toastTimer;
// A message of several lines has a warning or an instruction in it, so it stays until it is clicked or replaced.
export function toast(text, kind) {
  clearTimeout(toastTimer);
  const hide = () => ($("#toast").hidden = true);
  Object.assign($("#toast"), { textContent: text, className: kind, hidden: false, onclick: hide });
  if (!text.includes("\n")) toastTimer = setTimeout(hide, kind === "bad" ? 8000 : 2500);
}
