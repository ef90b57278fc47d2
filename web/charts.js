// charts.js: the live view's two pictures, drawn at the width that they are shown in.
import { count, counted, rate, svg } from "./dom.js";

// The least of 1, 2, 5, 10, 20 and so on that is at least `n`.
function roundUp(n) {
  const power = 10 ** Math.floor(Math.log10(Math.max(n, 1)));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= n);
}

const multiples = (step, last) => Array.from({ length: last + 1 }, (_, index) => index * step);
const short = (n) => (n >= 10000 ? `${n / 1000}k` : count(n));
const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
const gridLine = (x1, y1, x2, y2) => svg("line", { class: "grid", x1, y1, x2, y2 });

export const speedOf = ({ tokens, ms }) => (ms > 0 ? (1000 * tokens) / ms : 0);

// A bar for each second in which there was such work: `kind` is "prompt" or "reply".
export function speedChart(seconds, kind, width) {
  const [left, top, bottom, height] = [44, 8, 112, 132];
  const oldest = Math.max(0, ...seconds.map((second) => second.age_seconds));
  const range = [60, 120, 180, 240, 300].find((n) => n > oldest);
  const busy = seconds.filter((second) => second[kind].tokens > 0);
  const peak = Math.max(0, ...busy.map((second) => speedOf(second[kind])));
  const step = roundUp(Math.max(peak, 10) / 4);
  const ticks = multiples(step, Math.ceil(Math.max(peak, 10) / step));
  const x = (age) => width - ((width - left) * Math.min(age, range)) / range;
  const y = (speed) => bottom - ((bottom - top) * speed) / ticks[ticks.length - 1];
  const bars = busy.map(({ age_seconds: age, [kind]: work }) => {
    const begin = x(age + Math.max(1, Math.round(work.ms / 1000))); // a step may be longer
    const speed = speedOf(work);
    const size = { width: Math.max(x(age) - begin - 1, 1), height: bottom - y(speed) };
    return svg("rect", { class: kind, x: begin, y: y(speed), rx: 1, ...size },
      svg("title", {}, `${rate(speed)} tokens/s, ${age} s ago`));
  });
  return svg("svg", { width, height, role: "img", "aria-label": `At most ${rate(peak)} tokens/s` },
    ticks.map((n) => gridLine(left, y(n), width, y(n))),
    ticks.map((n) => label(left - 6, y(n) + 4, "end", short(n))),
    bars,
    label(left, height - 3, "start", `${range / 60} min ago`),
    label(width, height - 3, "end", "now"));
}

// Gives each conversation a lane. A branch stays in the lane of its child that reaches furthest.
function layOut(branches) {
  const nodes = branches.map((branch) => ({ ...branch, children: [], reach: branch.end }));
  const root = { children: [], reach: 0 };
  for (const node of [...nodes].reverse()) {
    node.above = node.parent === null ? root : nodes[node.parent];
    node.above.children.unshift(node);
    node.above.reach = Math.max(node.above.reach, node.reach);
  }
  let lanes = 0;
  for (const pending = [root]; pending.length > 0;) {
    const node = pending.pop();
    node.lane = lanes;
    lanes += node.children.length === 0 ? 1 : 0;
    pending.push(...node.children.sort((a, b) => b.reach - a.reach).reverse());
  }
  return { nodes, lanes, reach: root.reach };
}

export function treeChart(branches, width) {
  const { nodes, lanes, reach } = layOut(branches);
  const [left, right, top, pitch] = [10, 56, 32, 22];
  const height = top + lanes * pitch - 8;
  const x = (tokens) => left + ((width - left - right) * tokens) / reach;
  const y = (node) => top + node.lane * pitch;
  const step = roundUp(reach / Math.max(2, width / 130));
  const ticks = multiples(step, Math.floor(reach / step));
  const line = (node) => {
    const [begin, end] = [x(node.begin), x(node.end)];
    const bend = Math.min(8, end - begin);
    const forks = node.parent !== null && node.above.lane !== node.lane;
    const start = forks
      ? `M${begin} ${y(node.above)}V${y(node) - bend}q0 ${bend} ${bend} ${bend}`
      : `M${begin} ${y(node)}`;
    const earlier = node.idle_requests > 0
      ? `last used ${counted(node.idle_requests, "request")} ago`
      : "used earlier";
    const use = node.latest ? "used by the latest request" : earlier;
    const look = node.latest ? "branch fresh" : "branch";
    return svg("path", { class: look, d: `${start}H${end}` },
      svg("title", {}, `Tokens ${count(node.begin)} to ${count(node.end)}, ${use}`));
  };
  const checkpoint = (node) =>
    svg("path", { class: "checkpoint", d: `M${x(node.end)} ${y(node) - 6}l6 6l-6 6l-6 -6z` },
      svg("title", {}, `Checkpoint at ${counted(node.end, "token")}`));
  const summary = `${counted(lanes, "conversation")}, the longest of ${counted(reach, "token")}`;
  return svg("svg", { width, height, role: "img", "aria-label": summary },
    ticks.flatMap((n) => [gridLine(x(n), 16, x(n), height), label(x(n), 11, "middle", short(n))]),
    [...nodes].sort((a, b) => a.latest - b.latest).map(line),
    nodes.filter((node) => node.checkpoint).map(checkpoint),
    nodes.filter((node) => node.children.length === 0)
      .map((node) => label(x(node.end) + 10, y(node) + 4, "start", count(node.end))));
}
