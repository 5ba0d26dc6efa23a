// Actors' names are users' text, so everything goes in as text nodes, never as markup.
"use strict";

const POLL_MS = 2000;
const CURVES = {
  episode_return: "Return",
  "eval/return_mean": "Evaluated return",
  "eval/success_rate": "Evaluated success rate",
  "figures/success_rate": "Success rate",
  "real/episode_return": "Return on devices",
  "real/success_rate": "Success rate on devices",
  "figures/progress_mean": "Progress",
  "figures/difficulty_mean": "Difficulty",
  "curriculum/difficulty": "Difficulty of levels",
  "curriculum/uniform_success": "Predicted success on uniform levels",
  "curriculum/score_mean": "Score of levels",
  "algo/rating": "Rating",
  "algo/pool_score": "Score against past policies",
  steps_per_second: "Steps/s",
  policy_lag: "Policy lag",
  "algo/policy_loss": "Policy loss",
  "algo/value_loss": "Value loss",
  "algo/critic_loss": "Critic loss",
  "algo/entropy": "Entropy",
  "algo/kl": "KL",
  "algo/explained_variance": "Explained variance",
};
const PLOT = { left: 44, right: 276, top: 6, bottom: 106, box: "0 0 280 124" };

const shown = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value === null ? "–" : format(value));
};
const whole = shown({ maximumFractionDigits: 0 });
const brief = shown({ notation: "compact", maximumSignificantDigits: 3 });
const percent = shown({ style: "percent", maximumSignificantDigits: 2 });
const figure = (value) => (Math.abs(value) >= 100 ? whole(value) : brief(value));

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.replaceChildren(...children);
  return node;
}
const html = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const show = (id, children, attributes = {}) =>
  fill(document.getElementById(id), attributes, children);

function chart(title, points) {
  const values = points.map(([, value]) => value);
  const [low, high, end] = [Math.min(...values), Math.max(...values), points.at(-1)[0]];
  const x = (steps) => PLOT.left + ((PLOT.right - PLOT.left) * steps) / end;
  const y = (value) => PLOT.bottom - ((PLOT.bottom - PLOT.top) * (value - low)) / (high - low || 1);
  const label = (x, y, text) => svg("text", { x, y, "text-anchor": "end" }, text);
  const rules = [...new Set([low, (low + high) / 2, high])].flatMap((value) => [
    svg("line", { x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value) }),
    label(PLOT.left - 4, y(value) + 3, brief(Math.abs(value) < 1 ? +value.toFixed(4) : value)),
  ]);
  const line = points.map(([steps, value]) => `${x(steps)},${y(value)}`).join(" ");
  return html(
    "figure",
    {},
    html("figcaption", {}, title, html("span", {}, figure(values.at(-1)))),
    svg(
      "svg",
      { viewBox: PLOT.box, role: "img", "aria-label": `${title}, by env steps` },
      ...rules,
      label(PLOT.right, PLOT.bottom + 14, `${brief(end)} steps`),
      svg("polyline", { points: line }),
    ),
  );
}

function showCurves(rows) {
  const charts = Object.entries(CURVES).flatMap(([key, title]) => {
    // Rows repeat the last evaluation, which belongs to the step of the policy that it played.
    const steps = key.startsWith("eval/") ? "eval/env_steps" : "env_steps";
    const known = rows.filter((row) => Number.isFinite(row[key]));
    const points = [...new Map(known.map((row) => [row[steps], row[key]]))];
    return points.length ? [chart(title, points)] : [];
  });
  show("curves", charts);
}

function showTable(id, headings, rows, classes = []) {
  const row = (tag, cells, name = "") =>
    html("tr", { class: name }, ...cells.map((cell) => html(tag, {}, cell)));
  show(id, [row("th", headings), ...rows.map((cells, i) => row("td", cells, classes[i]))]);
}

function showDevices({ actors, real, simulated }) {
  const ms = (seconds) => (seconds === undefined ? "–" : `${brief(1000 * seconds)} ms`);
  const devices = actors.filter((actor) => actor.device && actor.state === "connected");
  showTable(
    "devices",
    ["name", "state", "late", "jitter p99", "round trip", "p99", "spool"],
    devices.map(({ name, late_share, device }) => [
      name,
      device.state,
      percent(late_share),
      ...[device.jitter_p99, device.round_trip_median, device.round_trip_p99].map(ms),
      `${brief((device.spool_bytes ?? 0) / 1e6)} MB`,
    ]),
    devices.map(({ device }) => (device.state === "stopped" ? "lost" : "")),
  );
  showTable(
    "sources",
    ["source", "steps", "episodes", "return", "success"],
    Object.entries({ real, simulated }).map(([name, own]) => [
      name,
      whole(own.steps),
      whole(own.episodes),
      figure(own.episode_return),
      percent(own.success_rate),
    ]),
  );
  document.getElementById("devices").parentNode.hidden = !devices.length;
  document.getElementById("sources").parentNode.hidden = !(devices.length || real.steps);
}

function showStatus(status) {
  const totals = {
    "env steps": whole(status.env_steps),
    "steps/s": whole(status.steps_per_second),
    updates: whole(status.updates),
    return: figure(status.episode_return),
  };
  if ("return_mean" in status.eval) totals.evaluated = figure(status.eval.return_mean);
  const pair = ([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value));
  const counts = (named) => Object.entries(named).map(([name, count]) => [name, whole(count)]);
  document.title = `${status.run} · Onstage`;
  show("run", [status.run]);
  show("totals", Object.entries(totals).map(pair));
  show("bottleneck", [status.bottleneck], { class: "" });
  showTable(
    "actors",
    ["name", "state", "backend", "envs", "steps/s", "busy", "late", "episodes"],
    status.actors.map((actor) => [
      actor.name,
      actor.state,
      actor.backend,
      whole(actor.envs),
      whole(actor.steps_per_second),
      percent(actor.busy_share),
      percent(actor.late_share),
      whole(actor.episodes),
    ]),
    status.actors.map((actor) => actor.state),
  );
  showDevices(status);
  showPopulation(status.population);
  showTable("tables", ["table", "snippets"], counts(status.table_size).sort());
  showTable("shards", ["address", "state"], Object.entries(status.shards));
  document.getElementById("shards").parentNode.hidden = !Object.keys(status.shards).length;
  const levels = status.top_levels;
  const numbers = (level, part) => level?.numbers.map((pair) => pair[part]) ?? [];
  showTable(
    "levels",
    ["score", "difficulty", ...numbers(levels[0], 0), "seed"],
    levels.map((level) => [
      brief(level.score),
      ...[level.difficulty, ...numbers(level, 1)].map((value) => value.toFixed(2)),
      String(level.seed),
    ]),
  );
  document.getElementById("levels").parentNode.hidden = !levels.length;
  showTable("dropped", ["cause", "snippets"], counts(status.dropped_snippets));
}

async function poll() {
  const ask = async (route) => (await fetch(route, { signal: AbortSignal.timeout(10000) })).json();
  try {
    const [status, curves] = await Promise.all([ask("api/status"), ask("api/curves")]);
    showStatus(status);
    showCurves(curves);
  } catch {
    const sentence = "The learner does not answer. This page shows its last report.";
    show("bottleneck", [sentence], { class: "lost" });
  }
  setTimeout(poll, POLL_MS);
}

poll();
