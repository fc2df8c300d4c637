// A run's plots. This follows chart.js in one script.

const { time, plots, events } = JSON.parse(document.querySelector("#data").textContent);
const timeline = Object.assign(new Timeline(), { time, home: [time[0] ?? 0, Math.max(time.at(-1) ?? 0, ...events.map((it) => it.time), (time[0] ?? 0) + 1e-3)] });
timeline.setEvents(events);
timeline.goHome();
for (const figure of document.querySelectorAll("figure")) {
  figure.replaceWith(...groupByAxis(plots[figure.dataset.plot]).map((signals) => element("figure", {}, new Chart(timeline, signals).element)));
}
document.querySelector("#key").textContent = KEY;
document.querySelector("#zoom").append(...timeline.buttons(), element("button", { onclick: () => timeline.goHome() }, "Whole run"));
addEventListener("beforeprint", () => timeline.charts.forEach((chart) => chart.draw(true)));
