// The timing figures, as histograms whose bars each span a doubling. Heights are logarithmic, so that one late tick shows.

import { $, duration, make } from "./dom.js";
import { link } from "./link.js";

const MEASURES = { tick_lateness: "Tick lateness", cycle_time: "Cycle time", reply_latency: "Reply latency" };
const LABELS = { 1: "1 µs", 5: "16 µs", 8: "128 µs", 11: "1 ms", 15: "16 ms" };

export function showTiming(timing, tick) {
  const measure = ([key, title]) => {
    const { p50, p99, max, histogram } = timing[key];
    const bars = histogram.map((count, place) => {
      const [from, to] = [place ? 2 ** (place - 1) / 1e6 : 0, 2 ** place / 1e6];
      const bar = make("div", { className: from >= tick ? "bad" : "virtual", title: `${count} from ${duration(from)} to ${duration(to)}` });
      bar.style.height = `${(100 * Math.log1p(count)) / Math.log1p(Math.max(...histogram, 1))}%`;
      return bar;
    });
    const figures = make("small", {}, `p50 ${duration(p50)} · p99 ${duration(p99)} · max ${duration(max)}`);
    return make("div", { className: "measure" }, make("p", {}, title, figures), make("div", { className: "bars" }, ...bars));
  };
  const labels = timing.cycle_time.histogram.map((_, place) => make("div", {}, make("span", {}, LABELS[place] ?? "")));
  $("#timing").replaceChildren(...Object.entries(MEASURES).map(measure), make("div", { className: "axis" }, ...labels));
}

$("#reset-timing").onclick = () => link.request("timing reset");
