// reply.js: an assistant's message: how chunks build it, and how it looks.
//
// `content` and `reasoning` each have marks, [begin, end, drafter], for the text that was drafted.
import { count, counted, drafterClass, el, percent, rate, update } from "./dom.js";
import { markdown } from "./markdown.js";
import { settings } from "./store.js";

export const emptyReply = () =>
  ({ role: "assistant", content: "", reasoning: "", marks: { content: [], reasoning: [] } });

function extend(reply, field, text, drafter) {
  const begin = reply[field].length;
  const last = reply.marks[field].slice(-1)[0];
  reply[field] += text;
  if (last && last[1] === begin && last[2] === drafter) {
    last[1] += text.length;
  } else if (drafter && text) {
    reply.marks[field].push([begin, begin + text.length, drafter]);
  }
}

export function addChunk(reply, chunk) {
  const { delta = {}, finish_reason: finish } = (chunk.choices || [])[0] || {};
  const drafter = (chunk.drafters || []).slice(-1)[0];
  extend(reply, "reasoning", delta.reasoning_content || "", drafter);
  extend(reply, "content", delta.content || "", drafter);
  reply.progress = chunk.prompt_progress || reply.progress;
  reply.timings = chunk.timings || reply.timings;
  reply.finish = finish || reply.finish;
}

// Pieces come in the order of the source, so one pass over the marks serves them all.
function painter(marks) {
  let next = 0;
  return ({ text, at }) => {
    const nodes = [];
    let done = 0;
    for (; next < marks.length && marks[next][0] < at + text.length; next++) {
      const [begin, end, drafter] = marks[next];
      if (end > at) {
        const from = Math.max(begin - at, 0);
        const look = { class: `drafted ${drafterClass(drafter)}`, title: drafter };
        nodes.push(text.slice(done, from), el("span", look, text.slice(from, end - at)));
        done = end - at;
      }
      if (end > at + text.length) {
        break;
      }
    }
    return [...nodes, text.slice(done)];
  };
}

const rendered = (reply, field) =>
  markdown(reply[field], painter(settings.colour ? reply.marks[field] : []));

function progressOf({ progress }) {
  if (!progress) {
    return [el("progress", { "aria-label": "Waiting" }), el("span", {}, "Waiting for the model")];
  }
  const { total, cache, processed, image } = progress;
  if (image) {
    return [
      el("progress", { "aria-label": "Image", value: image }),
      el("span", {}, "Looking at an image"),
    ];
  }
  return [
    el("progress", { "aria-label": "Prompt", max: total, value: processed }),
    el("span", {}, `Reading the prompt: ${count(processed)} of ${counted(total, "token")}, `
      + `${count(cache)} reused`),
  ];
}

function factsOf(reply) {
  const t = reply.timings;
  const marks = settings.colour ? [...reply.marks.reasoning, ...reply.marks.content] : [];
  const drafters = [...new Set(marks.map((mark) => mark[2]))];
  const ending = { length: "cut off at the token limit", stopped: "stopped" }[reply.finish];
  return [
    t && t.predicted_n > 1 && el("strong", {}, `${rate(t.predicted_per_second)} tokens/s`),
    t && el("span", {}, counted(t.predicted_n, "token")),
    t && el("span", {},
      `${count(t.cache_n)} of ${count(t.cache_n + t.prompt_n)} prompt tokens reused`),
    t && t.draft_n > 0
      && el("span", {}, `${percent(t.draft_n_accepted, t.draft_n)} of drafts accepted`),
    ending && el("span", {}, ending),
    reply.dropped && el("span", { class: "failure" }, `The model did not get: ${reply.dropped}`),
    ...drafters.map((name) => el("span", { class: `drafted ${drafterClass(name)}` }, name)),
  ];
}

// The element, and a function that brings it up to date.
export function replyView(reply) {
  const label = el("summary");
  const thoughts = el("div", { class: "prose" });
  const reasoning = el("details", { class: "reasoning" }, label, thoughts);
  const answer = el("div", { class: "prose answer" });
  const failure = el("p", { class: "failure", role: "alert" });
  const facts = el("div", { class: "facts" });
  const draw = (isRunning) => {
    const hasBegun = reply.content || reply.reasoning;
    reasoning.hidden = !reply.reasoning.trim();
    label.textContent = isRunning && !reply.content ? "Thinking…" : "Reasoning";
    update(thoughts, rendered(reply, "reasoning"));
    update(answer, rendered(reply, "content"));
    failure.hidden = !reply.error;
    failure.textContent = reply.error || "";
    update(facts, isRunning && !hasBegun ? progressOf(reply) : factsOf(reply));
  };
  return { element: el("div", {}, reasoning, answer, failure, facts), draw };
}
