// Signals against bench time, drawn with uPlot, for the dashboard and a run's report alike.
// A signal is { name, unit, type, words, truth, reported, least, most, model }, whose lists go with one list of times.

const COLOURS = 6;
// Signals that differ in size by more than this get an axis each.
const MAX_SIZE_RATIO = 30;
const AXIS_WIDTH = 66;
const LABEL_HEIGHT = 16;
// The least room for a marker's label, and how near the cursor must come to a marker, in pixels.
const [LABEL_WIDTH, REACH] = [64, 8];
const FONT = "11px system-ui, sans-serif";
const UNMARKED = ["command", "refused", "lockstep"];
const MARK_COLOURS = { fault: "bad", check: "bad", model: "bad", swap: "shadow" };

export const KEY = "Solid is the truth, and dashed what the flight computer was told. A band covers the samples between two points. " +
  "Point or tap to read a value. Drag to zoom, Shift-drag to pan, and double-click to go back.";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// With as many digits as it takes to show a difference of `step`.
function format(value, step = Math.abs(value) / 1e3) {
  if (value === 0) return "0";
  const size = Math.abs(value);
  const digits = Math.min(15, Math.max(1, Math.floor(Math.log10(size)) - Math.floor(Math.log10(step) + 1e-9) + 1));
  const rounded = Number(value.toPrecision(digits));
  const isRound = String(rounded).replace(/^-|0+$/g, "").length <= 3;
  return size < 1e-3 || size >= 1e15 || (size >= 1e6 && isRound) ? rounded.toExponential().replace("e+", "e") : String(rounded);
}

const wordsOf = ({ type, words }) => (type === "flag" ? ["false", "true"] : words?.length ? words : null);

function extent(signal) {
  let [least, most] = [Infinity, -Infinity];
  for (const list of [signal.truth, signal.reported, signal.least, signal.most, signal.model]) {
    for (const value of list ?? []) if (value !== null) [least, most] = [Math.min(least, value), Math.max(most, value)];
  }
  return least <= most ? [least, most] : [0, 0];
}

// Splits signals into those that can share an axis. One that has only been zero goes with the one most like it.
export function groupByAxis(signals) {
  const size = new Map(signals.map((signal) => [signal, Math.max(...extent(signal).map(Math.abs))]));
  const stem = ({ name }) => [name.slice(0, name.lastIndexOf(".")), name.slice(name.indexOf("."))];
  const isKin = (one, other) => stem(one).some((part, place) => part === stem(other)[place]);
  const groups = [];
  for (const signal of signals.toSorted((one, other) => size.get(other) - size.get(one))) {
    const fits = (group) => !wordsOf(signal) && !wordsOf(group[0]) && group[0].unit === signal.unit && group.length < COLOURS &&
      (size.get(signal) ? size.get(group[0]) <= MAX_SIZE_RATIO * size.get(signal) : group.some((other) => isKin(signal, other)));
    (groups.find(fits) ?? groups[groups.push([]) - 1]).push(signal);
  }
  const byOrderGiven = (one, other) => signals.indexOf(one) - signals.indexOf(other);
  return groups.map((group) => group.sort(byOrderGiven)).sort((one, other) => byOrderGiven(one[0], other[0]));
}

// "fault 2 ends: wheel_x hang" becomes "wheel_x hang ends", so that a short label still says where.
const labelOf = ({ text }) => text.replace(/^fault \d+ (starts|ends): (\S+ \S+).*/s, "$2 $1").replace(/^`(.*)` has failed.*/s, "failed: $1");

// Markers that have no room for a label each share one, which counts them.
function drawMarks(plot, marks) {
  const { ctx, bbox: { left, top, width, height } } = plot;
  const ratio = uPlot.pxRatio;
  const placed = marks.map((mark) => ({ mark, x: plot.valToPos(mark.time, "x", true) })).filter(({ x }) => x >= left - 1 && x <= left + width + 1);
  const clusters = [];
  ctx.save();
  Object.assign(ctx, { font: FONT.replace("11", 11 * ratio), textAlign: "left", textBaseline: "middle", lineWidth: ratio });
  ctx.setLineDash([2 * ratio, 3 * ratio]);
  for (const { mark, x } of placed) {
    const [tone, start] = [colour(MARK_COLOURS[mark.kind] ?? "warn"), Math.min(x, left + width - LABEL_WIDTH * ratio)];
    if (clusters.length && start - clusters.at(-1).start < LABEL_WIDTH * ratio) clusters.at(-1).count++;
    else clusters.push({ start, x, mark, tone, count: 1 });
    ctx.strokeStyle = tone;
    ctx.beginPath();
    ctx.moveTo(x, top - 3 * ratio);
    ctx.lineTo(x, top + height);
    ctx.stroke();
  }
  let free = 0;
  plot.root.dataset.marks = JSON.stringify(clusters.map(({ start, mark, tone, count }, place) => {
    const end = (clusters[place + 1]?.start ?? left + width) - 6 * ratio;
    const [whole, more] = [labelOf(mark), count > 1 ? ` +${count - 1}` : ""];
    // A label that is too long moves left, as far as the one before it allows, and is then cut.
    const from = Math.max(free, Math.min(start, end - ctx.measureText(whole + more).width));
    let text = whole;
    while (text.length > 2 && ctx.measureText(text + more).width > end - from + 0.5) text = `${text.slice(0, -2)}…`;
    ctx.fillStyle = tone;
    ctx.fillText(text + more, from, top - (LABEL_HEIGHT / 2 + 2) * ratio);
    free = from + ctx.measureText(text + more).width + 6 * ratio;
    return text + more;
  }));
  ctx.restore();
}

// The samples that have no neighbour, and so would make no line.
function lonePoints(plot, series) {
  const values = plot.data[series];
  return values.flatMap((value, row) => (value !== null && (values[row - 1] ?? null) === null && (values[row + 1] ?? null) === null ? [row] : []));
}

// The time axis, the cursor and the markers that several charts share.
export class Timeline extends EventTarget {
  charts = new Set();
  time = [];
  marks = [];
  // The span that is shown, and the one that is shown when the user has not zoomed.
  view = [0, 1];
  home = [0, 1];
  isZoomed = false;

  setEvents(events) {
    this.marks = events.filter(({ kind }) => !UNMARKED.includes(kind)).sort((one, other) => one.time - other.time);
  }

  show(from, to) {
    const [first, last] = [Math.min(this.time[0] ?? 0, this.home[0]), Math.max(this.time.at(-1) ?? 0, this.home[1])];
    const span = Math.min(Math.max(to - from, 1e-3), last - first);
    const start = Math.max(first, Math.min(from, last - span));
    [this.view, this.isZoomed] = [[start, start + span], true];
    this.dispatchEvent(new Event("zoom"));
    this.draw();
  }

  goHome() {
    [this.view, this.isZoomed] = [this.home, false];
    this.draw();
  }

  draw() {
    for (const chart of this.charts) chart.draw();
  }

  // Buttons that do what dragging does, for a keyboard or a phone.
  buttons() {
    const move = (before, after) => () => {
      const [from, to] = this.view;
      this.show(from + before * (to - from), to + after * (to - from));
    };
    const all = [["←", "Earlier", move(-0.5, -0.5)], ["+", "Zoom in", move(0.25, -0.25)], ["−", "Zoom out", move(-0.5, 0.5)], ["→", "Later", move(0.5, 0.5)]];
    return all.map(([text, title, onclick]) => element("button", { type: "button", title, ariaLabel: title, onclick }, text));
  }
}

export class Chart {
  #timeline;
  #plot;
  #keys;
  #time = element("time");
  #marks = element("p", { className: "marks" });
  #area = element("div", { className: "area" });
  #observers;
  #isInView = false;

  // `onRemove` makes each signal's name a button.
  constructor(timeline, signals, onRemove) {
    [this.#timeline, this.signals] = [timeline, signals];
    this.#keys = signals.map(({ name }, place) => {
      const label = onRemove ? element("button", { type: "button", title: "Remove", onclick: () => onRemove(name) }, name) : name;
      const key = element("span", { className: "key" }, label, element("samp"));
      key.style.setProperty("--tone", `var(--s${place % COLOURS})`);
      return key;
    });
    const className = `chart ${wordsOf(signals[0])?.length <= 2 ? "low" : ""}`;
    this.element = element("div", { className }, element("div", { className: "keys" }, this.#time, ...this.#keys), this.#area, this.#marks);
    // A report may have hundreds of charts, so only those in view are drawn.
    this.#observers = [
      new IntersectionObserver((entries) => (this.#isInView = entries.at(-1).isIntersecting) && this.draw(), { rootMargin: "300px" }),
      new ResizeObserver(() => this.draw()),
    ];
    for (const observer of this.#observers) observer.observe(this.#area);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
    timeline.charts.add(this);
  }

  remove() {
    for (const observer of this.#observers) observer.disconnect();
    this.#timeline.charts.delete(this);
    this.#plot?.destroy();
    this.#isInView = false;
  }

  draw(isForced = false) {
    if (!(this.#isInView || isForced) || !this.#area.clientWidth) return;
    const { time, view: [min, max] } = this.#timeline;
    const nothing = time.map(() => null);
    const data = [time, ...this.signals.flatMap((it) => [it.most, it.least, it.model, it.reported, it.truth].map((list) => list ?? nothing))];
    const size = { width: this.#area.clientWidth, height: this.#area.clientHeight };
    this.#plot ??= this.#create(size, data);
    this.#plot.batch((plot) => {
      if (plot.width !== size.width || plot.height !== size.height) plot.setSize(size);
      plot.setData(data, false);
      plot.setScale("x", { min, max });
    });
    this.#read();
  }

  #create(size, data) {
    const words = wordsOf(this.signals[0]);
    const paths = words || this.signals[0].type === "count" ? uPlot.paths.stepped({ align: 1 }) : undefined;
    const tone = (place) => () => colour(`s${place % COLOURS}`);
    const line = (place, width, dash) => ({ stroke: tone(place), width, dash, paths, pxAlign: 0, points: { show: false, filter: lonePoints, size: 5, fill: tone(place) } });
    const edge = { stroke: "transparent", paths, points: { show: false } };
    const axis = { font: FONT, stroke: () => colour("quiet"), grid: { stroke: () => colour("rule"), width: 1 }, ticks: { show: false }, gap: 3 };
    const range = (_, least, most) => {
      const padding = (most - least) * 0.08 || Math.abs(most) * 0.05 || 1;
      return words ? [-0.3, words.length - 0.7] : least === null ? [0, 1] : [least - Math.max(padding, Math.abs(most) * 1e-13), most + padding];
    };
    const levels = words
      ? { splits: () => words.map((_, place) => place), filter: (_, splits) => splits, values: () => words }
      : { space: 26, values: (_, splits, __, ___, step) => splits.map((value) => (Math.abs(value) < step / 1e3 ? "0" : format(value, step / 10))) };
    const plot = new uPlot({
      ...size,
      padding: [LABEL_HEIGHT + 2, 22, 0, 0],
      legend: { show: false },
      scales: { x: { time: false }, y: { range } },
      axes: [
        { ...axis, size: 20, space: 70, values: (_, splits, __, ___, step) => splits.map((time) => `${Number(time.toFixed(step < 1 ? 6 : 0))} s`) },
        { ...axis, ...levels, size: (_, labels) => Math.max(AXIS_WIDTH, 8 + 6.6 * Math.max(0, ...(labels ?? []).map((label) => label.length))) },
      ],
      series: [{}, ...this.signals.flatMap((_, place) => [edge, edge, line(place, 1.5, [1, 3]), line(place, 1, [4, 3]), line(place, 1.6)].map((it) => ({ ...it })))],
      bands: this.signals.map((_, place) => ({ series: [5 * place + 1, 5 * place + 2], fill: () => `${tone(place)()}30` })),
      cursor: {
        y: false,
        sync: { key: "time", filters: { pub: (type) => ["mousemove", "mouseleave"].includes(type) } },
        points: { show: false },
        drag: { setScale: false },
        bind: {
          dblclick: () => () => this.#timeline.goHome(),
          mousedown: (it, _, select) => (event) => (event.shiftKey ? this.#pan(it, event) : event.button === 0 && select(event)),
        },
      },
      hooks: { draw: [(it) => drawMarks(it, this.#timeline.marks)], setCursor: [() => this.#read()], setSelect: [(it) => this.#zoom(it)] },
    }, data, this.#area);
    return plot;
  }

  #zoom(plot) {
    const { left, width } = plot.select;
    plot.setSelect({ width: 0 }, false);
    if (width > 4) this.#timeline.show(plot.posToVal(left, "x"), plot.posToVal(left + width, "x"));
  }

  #pan(plot, { clientX }) {
    const [[from, to], dragging] = [this.#timeline.view, new AbortController()];
    addEventListener("mousemove", (event) => {
      const shift = ((clientX - event.clientX) / plot.over.clientWidth) * (to - from);
      this.#timeline.show(from + shift, to + shift);
    }, { signal: dragging.signal });
    addEventListener("mouseup", () => dragging.abort(), { once: true });
  }

  // Shows the sample under the cursor, or else the last one in view.
  #read() {
    const [plot, { time, view, marks }] = [this.#plot, this.#timeline];
    const isPointing = plot?.cursor.left >= 0;
    const wanted = isPointing ? plot.posToVal(plot.cursor.left, "x") : view[1];
    let row = Math.max(0, time.findLastIndex((it) => it <= wanted));
    if (isPointing && time[row + 1] - wanted < wanted - time[row]) row++;
    this.#time.textContent = time.length ? `${time[row].toFixed(3)} s` : "";
    this.signals.forEach((signal, place) => {
      const [least, most] = extent(signal);
      const show = (value) => wordsOf(signal)?.[value] ??
        `${Number.isInteger(value) ? format(value, 1) : format(value, Math.min(Math.abs(value), most - least || Infinity) / 1e3)} ${signal.unit}`.trim();
      const others = [["reported", signal.reported?.[row]], ["model", signal.model?.[row]]].filter(([, value]) => (value ?? null) !== null);
      const truth = signal.truth?.[row] ?? null;
      this.#keys[place].lastChild.textContent = truth === null ? "–" : [show(truth), ...others.map(([name, value]) => `${name} ${show(value)}`)].join(", ");
    });
    const near = isPointing ? marks.filter((mark) => Math.abs(plot.valToPos(mark.time, "x") - plot.cursor.left) <= REACH) : [];
    const lines = near.slice(0, 4).map((mark) => `${mark.time.toFixed(3)} s  ${mark.text}`);
    this.#marks.textContent = [...lines, ...(near.length > 4 ? [`and ${near.length - 4} more; zoom in`] : [])].join("\n");
    this.#marks.hidden = !near.length || !this.#area.matches(":hover");
  }
}
