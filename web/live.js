// live.js: the live view. It asks for /live once a second, and only while it is on show.
import { get } from "./api.js";
import { speedChart, speedOf, treeChart } from "./charts.js";
import {
  byId, bytes, count, counted, drafterClass, el, notify, percent, rate, update,
} from "./dom.js";

const PERIOD_MS = 1000;
const USES = {
  weights: "Weights",
  mapped_weights: "Weights, mapped from the file",
  scratch: "Working space",
  context: "Context",
  checkpoints: "Checkpoints",
  ram_tier: "RAM tier",
  disk_buffer: "On its way to the disk",
  disk_tier: "Disk tier",
};
const MISSES = {
  none: () => "The whole prompt was cached",
  nothing_cached: () => "Nothing cached begins this way",
  extends: (at) => `Goes on from a cached prompt at token ${at}`,
  diverges: (at) => `Leaves the cached prompt at token ${at}`,
  no_checkpoint: (at) => `No checkpoint at token ${at}, where it leaves`,
  evicted: (at) => `What followed token ${at} was evicted`,
  reuse_off: () => "The request limits reuse",
};

let timer = 0;
let isAsking = false;

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const empty = (text) => el("p", { class: "empty" }, text);
const share = (part, whole, look) =>
  el("span", { class: look, style: { width: `${whole > 0 ? (100 * part) / whole : 0}%` } });
const tile = (name, figure, note) => el("div", { class: "card tile" },
  el("span", {}, name), el("strong", {}, figure), el("small", {}, note));

function tiles({ speed, totals, running, waiting }) {
  const latest = (kind) => {
    const work = speed.map((second) => second[kind]).filter(({ tokens }) => tokens > 0).slice(-5);
    const all = { tokens: sum(work.map((w) => w.tokens)), ms: sum(work.map((w) => w.ms)) };
    return work.length > 0 ? rate(speedOf(all)) : "–";
  };
  const asked = totals.reused + totals.computed;
  return [
    tile("Generation", latest("reply"), "tokens a second"),
    tile("Prompts", latest("prompt"), "tokens a second"),
    tile("Reused", percent(totals.reused, asked), `of ${counted(asked, "prompt token")}`),
    tile("Running", count(running.length), `${waiting} waiting, ${count(totals.requests)} done`),
  ];
}

function drafter({ name, health, drafted, accepted, depth, faults, cause }) {
  const figure = (text, note) => el("span", {}, el("strong", {}, text), ` ${note}`);
  return el("div", { class: `drafter ${drafterClass(name)}` },
    el("h3", {}, name, el("span", { class: `badge ${health}` }, health)),
    el("div", { class: "meter" }, share(accepted, drafted, "accepted")),
    el("div", { class: "figures" },
      figure(percent(accepted, drafted), `of ${counted(drafted, "draft")} accepted`),
      figure(depth.toFixed(1), "deep")),
    faults > 0 && el("p", { class: "failure" }, `${counted(faults, "fault")}. The last: ${cause}`));
}

function memory(uses) {
  const held = uses.filter(({ use }) => use !== "disk_tier");
  const whole = sum(held.map((use) => use.bytes));
  const row = ({ use, bytes: used, max_bytes: limit }) => el("li", {},
    el("span", { class: `swatch ${use}` }), el("span", {}, USES[use] || use),
    el("span", { class: "amount" }, bytes(used),
      limit > 0 && el("small", {}, ` of ${bytes(limit)}`)));
  return [
    el("div", { class: "meter" }, held.map((use) => share(use.bytes, whole, use.use))),
    el("ul", { class: "uses" }, uses.filter((use) => use.bytes > 0 || use.max_bytes > 0).map(row)),
  ];
}

function cacheNote({ cache_n: reused, prompt_n: computed, ...timings }) {
  const tier = { ram: " (from the RAM tier)", disk: " (from disk)" }[timings.cache_tier] || "";
  const explain = MISSES[timings.cache_miss] || (() => timings.cache_miss);
  return reused + computed > 0 ? explain(count(timings.cache_shared_n)) + tier : "Never started";
}

function requestRow({ route, status, ending, cause, timings: t, ...request }) {
  const { age_seconds: age, prompt_tokens: asked } = request;
  const number = (text) => el("td", { class: "number" }, text);
  const ago = age < 120 ? `${age} s ago` : `${count(age / 60)} min ago`;
  const trouble = status >= 400
    && el("span", { class: "badge resting" }, status === 499 ? "hung up" : String(status));
  return el("tr", {},
    el("td", {}, status ? ago : el("span", { class: "badge well" }, "running")),
    el("td", {}, route, trouble, cause && el("p", { class: "cause" }, cause)),
    number(count(asked)), number(count(t.cache_n)), number(count(t.predicted_n)),
    number(t.predicted_n > 1 ? rate(t.predicted_per_second) : "–"),
    number(percent(t.draft_n_accepted, t.draft_n)),
    el("td", {}, ending),
    el("td", {}, cacheNote(t)));
}

function requests(rows) {
  const head = (name, look = false) => el("th", { class: look, scope: "col" }, name);
  const figures = ["Prompt", "Reused", "Reply", "Tokens/s", "Drafts"];
  return el("table", {},
    el("tr", {}, head("When"), head("Route"),
      figures.map((name) => head(name, "number")), head("Ended by"), head("Cache")),
    rows.map(requestRow));
}

function draw(state) {
  const { tree, drafters } = state;
  const rows = [...state.running, ...state.recent];
  update(byId("tiles"), tiles(state));
  for (const kind of ["reply", "prompt"]) {
    const place = byId(`chart-${kind}`);
    update(place, speedChart(state.speed, kind, place.clientWidth));
  }
  for (const kind of ["drafters", "memory"]) {
    byId(kind).parentElement.hidden = state.own_key_only;
  }
  byId("speed-note").textContent = `tokens a second while working, ${
    state.own_key_only ? "of this key's requests" : "all requests together"}`;
  update(byId("drafters"), drafters.length > 0 ? drafters.map(drafter) : empty("Drafting is off."));
  update(byId("memory"), memory(state.memory));
  byId("tree-summary").textContent = [
    counted(tree.tokens, "token"),
    tree.checkpoints > 0 && `◆ ${counted(tree.checkpoints, "checkpoint")}`,
    tree.omitted > 0 && `${counted(tree.omitted, "older part")} not drawn`,
  ].filter(Boolean).join(", ");
  update(byId("tree"), tree.branches.length > 0
    ? treeChart(tree.branches, byId("tree").clientWidth)
    : empty("Nothing is cached yet."));
  update(byId("requests"), rows.length > 0 ? requests(rows) : empty("No request has come yet."));
}

export async function refreshLive() {
  clearTimeout(timer);
  if (byId("live").hidden || document.hidden) {
    notify("live", "");
  } else if (!isAsking) {
    isAsking = true;
    const state = await get("live")
      .catch((error) => ({ trouble: error.message, status: error.status }));
    isAsking = false;
    timer = state.status === 401 ? 0 : setTimeout(refreshLive, PERIOD_MS);
    notify("live", state.trouble);
    if (state.tree && !byId("live").hidden) {
      draw(state);
    }
  }
}

export function startLive() {
  document.addEventListener("visibilitychange", refreshLive);
}
