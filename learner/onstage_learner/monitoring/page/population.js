// A population: its members, who copied whom, and each setting over time. It uses page.js's helpers.
"use strict";

const colour = (index) => `m${index % 8}`;
function exact(value) {
  if (value === null) return "–";
  return value && Math.abs(value) < 0.001 ? value.toExponential(1) : String(+value.toPrecision(4));
}

function framed(title, box, end, parts, kind = "") {
  const [, , width, height] = box.split(" ");
  const steps = svg("text", { x: width - 4, y: height - 4, "text-anchor": "end" }, `${brief(end)} steps`);
  const picture = svg("svg", { viewBox: box, role: "img", "aria-label": title }, ...parts, steps);
  return html("figure", { class: kind }, html("figcaption", {}, title), picture);
}

// A lane for each member, coloured by the member whose weights it began from.
function lineage(members, end) {
  const [x, y] = [(steps) => 20 + (550 * steps) / end, (index) => 10 + 22 * index];
  const [origins, from] = [members.map((_, i) => i), members.map(() => 0)];
  const lane = (i, to) =>
    svg("line", { class: colour(origins[i]), x1: x(from[i]), x2: x(to), y1: y(i), y2: y(i), "stroke-width": 4 });
  const swaps = members.flatMap((member, i) => member.swaps.map((swap) => ({ ...swap, i })));
  const [lanes, marks] = [[], []];
  for (const { i, leader, env_steps, changed } of swaps.sort((a, b) => a.env_steps - b.env_steps)) {
    lanes.push(lane(i, env_steps));
    from[i] = env_steps;
    origins[i] = origins[leader] ?? origins[i];
    const [at, kind] = [x(env_steps), colour(origins[i])];
    if (leader !== null) marks.push(svg("line", { class: kind, x1: at - 6, x2: at, y1: y(leader), y2: y(i) }));
    const changes = Object.entries(changed).map(([key, pair]) => `${key} ${pair.map(exact).join(" → ")}`);
    const said = [leader === null ? "kept its weights" : `copied ${leader}`, ...changes].join("\n");
    marks.push(svg("circle", { class: kind, cx: at, cy: y(i), r: 4 }, svg("title", {}, said)));
  }
  lanes.push(...members.map((member, i) => lane(i, member.env_steps)));
  const names = members.map((_, i) => svg("text", { x: 2, y: y(i) + 3 }, String(i)));
  return framed("Lineage", `0 0 580 ${y(members.length) + 4}`, end, [...lanes, ...marks, ...names], "wide");
}

function overTime(title, members, end, read) {
  const lines = members.map(({ history }) =>
    history.map((point) => [point.env_steps, read(point)]).filter(([, value]) => Number.isFinite(value)),
  );
  const values = lines.flat().map(([, value]) => value);
  if (!values.length) return [];
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const scale = title !== "Score" && low > 0 ? Math.log : (value) => value;
  const x = (steps) => PLOT.left + ((PLOT.right - PLOT.left) * steps) / end;
  const y = (value) =>
    PLOT.bottom - ((PLOT.bottom - PLOT.top) * (scale(value) - scale(low))) / (scale(high) - scale(low) || 1);
  const rules = [...new Set([low, high])].flatMap((value) => [
    svg("line", { x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value) }),
    svg("text", { x: PLOT.left - 4, y: y(value) + 3, "text-anchor": "end" }, Math.abs(value) < 0.01 ? value.toExponential(1) : exact(value)),
  ]);
  const drawn = lines.flatMap((points, i) => [
    svg("polyline", { class: colour(i), points: points.map(([s, v]) => `${x(s)},${y(v)}`).join(" ") }),
    ...points.slice(-1).map(([s, v]) => svg("circle", { class: colour(i), cx: x(s), cy: y(v), r: 2 })),
  ]);
  return [framed(title, PLOT.box, end, [...rules, ...drawn])];
}

function showPopulation(members) {
  document.getElementById("population").hidden = !members.length;
  if (!members.length) return;
  const end = Math.max(1, ...members.map((member) => member.env_steps));
  const keys = [...new Set(members.flatMap((member) => Object.keys(member.settings)))];
  show("population", [
    html("figure", { class: "wide" }, html("figcaption", {}, "Members"), html("table", { id: "members" })),
    lineage(members, end),
    ...overTime("Score", members, end, (point) => point.score),
    ...keys.flatMap((key) => overTime(key, members, end, (point) => point.settings[key])),
  ]);
  showTable(
    "members",
    ["member", "steps", "score", ...keys.map((key) => key.replace(/^algo\./, ""))],
    members.map((member) => [
      String(member.policy_idx),
      whole(member.env_steps),
      figure(member.score),
      ...keys.map((key) => exact(member.settings[key] ?? null)),
    ]),
    members.map((_, i) => colour(i)),
  );
}
