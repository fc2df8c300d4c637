// The spacecraft in the inertial frame, and its ground track.

import { $, prepareCanvas, stroke, themeColour } from "./dom.js";
import { link } from "./link.js";

const HALF_SIZES = [0.3, 0.3, 0.48];
const MAX_TRACK_POINTS = 3000;
const DEGREE = Math.PI / 180;
const camera = { around: 0.7, above: 0.45 };
let track = [];

const cross = ([a, b, c], [x, y, z]) => [b * z - c * y, c * x - a * z, a * y - b * x];
const scaled = (vector, factor) => vector.map((part) => part * factor);

function turn([w, ...axis], vector) {
  const twice = scaled(cross(axis, vector), 2);
  return cross(axis, twice).map((part, place) => vector[place] + w * twice[place] + part);
}

// The camera's axes: right, up and towards the viewer.
function seen([x, y, z]) {
  const [cos, sin] = [Math.cos(camera.around), Math.sin(camera.around)];
  const [forward, tilt] = [x * cos + y * sin, camera.above];
  return [y * cos - x * sin, z * Math.cos(tilt) - forward * Math.sin(tilt), forward * Math.cos(tilt) + z * Math.sin(tilt)];
}

function drawAttitude(plant) {
  const { ctx, width, height } = prepareCanvas($("#attitude"));
  const vector = (name, parts = "xyz") => [...parts].map((part) => plant[`plant.${name}.${part}`]);
  const view = (body) => seen(turn(vector("attitude", "wxyz"), body));
  const size = Math.min(width, height) * 0.4;
  const flat = ([right, up]) => [width / 2 + right * size, height / 2 - up * size];
  const along = (axis, length) => [0, 1, 2].map((place) => (place === axis ? length : 0));

  const equator = Array.from({ length: 49 }, (_, step) => [Math.cos((step * Math.PI) / 24), Math.sin((step * Math.PI) / 24), 0]);
  stroke(ctx, equator.map((point) => flat(seen(point))), themeColour("rule"));
  const arrows = [
    ...[0, 1, 2].map((axis) => ["xyz"[axis], along(axis, 1), 0.8, "quiet"]),
    ["Sun", vector("sun"), 1, plant["plant.eclipse"] ? "off" : "warn"],
    ["B", vector("field"), 1, "shadow"],
    ["Earth", vector("nadir"), 1, "real"],
  ].filter(([, direction]) => Math.hypot(...direction) > 0).map(([label, direction, length, colour]) => {
    const toSurface = Math.min(...direction.map((part, axis) => HALF_SIZES[axis] / Math.abs(part)));
    return { label, colour, foot: view(scaled(direction, toSurface)), tip: view(scaled(direction, length / Math.hypot(...direction))) };
  });
  const drawArrow = ({ label, colour, foot, tip }) => {
    stroke(ctx, [flat(foot), flat(tip)], themeColour(colour), colour === "quiet" ? 1 : 2);
    Object.assign(ctx, { fillStyle: themeColour(colour), textAlign: "center" });
    const [x, y] = flat(tip);
    ctx.beginPath();
    ctx.arc(x, y, 2.5, 0, 2 * Math.PI);
    ctx.fill();
    ctx.fillText(label, x, y + (tip[1] > 0 ? -10 : 11));
  };

  arrows.filter(({ tip }) => tip[2] < 0).forEach(drawArrow);
  for (const [axis, side] of [0, 1, 2].flatMap((axis) => [[axis, 1], [axis, -1]])) {
    if (view(along(axis, side))[2] <= 0) continue;
    const corners = [[1, 1], [1, -1], [-1, -1], [-1, 1], [1, 1]].map((signs) =>
      flat(view(HALF_SIZES.map((half, place) => half * (place === axis ? side : signs[(place - axis + 2) % 3])))));
    const light = Math.max(0, side * vector("sun")[axis]) * plant["plant.sunlight"];
    stroke(ctx, corners, themeColour("ink"), 1.5);
    ctx.fillStyle = `hsl(214 52% ${27 + 6 * axis + 34 * light}%)`;
    ctx.fill();
  }
  arrows.filter(({ tip }) => tip[2] >= 0).forEach(drawArrow);
}

function drawTrack(plant) {
  $("#track").hidden = plant["plant.altitude"] === 0;
  if ($("#track").hidden) return void ($("#place").textContent = "not in orbit");
  const [latitude, longitude] = [plant["plant.latitude"] / DEGREE, plant["plant.longitude"] / DEGREE];
  const last = track.at(-1);
  if (last?.time > plant.time) track = [];
  if (!last || Math.hypot(last.latitude - latitude, last.longitude - longitude) > 0.4) {
    track = [...track.slice(-MAX_TRACK_POINTS), { latitude, longitude, time: plant.time }];
  }
  const { ctx, width, height } = prepareCanvas($("#track"));
  const flat = (point) => [((point.longitude + 180) / 360) * width, ((90 - point.latitude) / 180) * height];
  const legs = [[]];
  track.forEach((point, place) => {
    if (Math.abs(point.longitude - track[place - 1]?.longitude) > 90) legs.push([]);
    legs.at(-1).push(flat(point));
  });
  for (const leg of legs) stroke(ctx, leg, themeColour("virtual"), 1.3);
  ctx.beginPath();
  ctx.arc(...flat({ latitude, longitude }), 4, 0, 2 * Math.PI);
  ctx.fillStyle = themeColour(plant["plant.eclipse"] ? "quiet" : "warn");
  ctx.fill();
  const angle = (value, signs) => `${Math.abs(value).toFixed(1)}° ${signs[Number(value < 0)]}`;
  const facts = [angle(latitude, "NS"), angle(longitude, "EW"), `${Math.round(plant["plant.altitude"] / 1e3)} km`];
  $("#place").textContent = [...facts, plant["plant.eclipse"] ? "eclipse" : "sunlit"].join(" · ");
}

link.addEventListener("open", () => {
  const names = ["attitude", "sun", "field", "nadir", "latitude", "longitude", "altitude", "eclipse", "sunlight"];
  link.start(`watch ${names.map((name) => `plant.${name}`).join(" ")} 10Hz`, ({ data }) => {
    if (!data) return;
    drawAttitude(data);
    drawTrack(data);
  });
});

$("#attitude").onpointermove = ({ buttons, movementX, movementY }) => {
  if (!buttons) return;
  camera.around -= movementX / 80;
  camera.above = Math.max(-1.5, Math.min(1.5, camera.above + movementY / 80));
};
