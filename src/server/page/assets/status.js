// The panel with the server's speed and memory.

import { byId, element } from "./dom.js";
import { bytes, count, rate } from "./format.js";

const HEALTH = { ok: "Ready", loading: "Loading", draining: "Shutting down", failed: "Failed" };
const speeds = new Array(40).fill(0);
let previous = null;

const total = (status, name) => status.models.reduce((sum, model) => sum + model[name], 0);

function terms(pairs) {
  return pairs.flatMap(([name, value]) => [element("dt", {}, [name]), element("dd", {}, [value])]);
}

function showSpeed(speed) {
  speeds.push(speed);
  speeds.shift();
  const top = Math.max(...speeds, 1);
  const line = speeds.map(
    (each, i) => `${(100 * i) / (speeds.length - 1)},${29 - (27 * each) / top}`,
  );
  byId("speed").textContent = rate(speed);
  byId("speed-in-short").textContent = speed ? `${rate(speed)} tok/s` : "";
  byId("speed-line").setAttribute("points", line.join(" "));
  byId("speed-area").setAttribute("points", `0,30 ${line.join(" ")} 100,30`);
}

function modelDetails(model) {
  if (model.state === "failed") return [element("p", { className: "problem" }, [model.error])];
  const bar = (label, value) => element("progress", { value, "aria-label": label });
  if (model.state === "loading") {
    const share = ["Loading", `${count(100 * model.progress)}%`];
    return [element("dl", {}, terms([share])), bar("Loading", model.progress)];
  }
  const device = element("p", { className: "facts", title: model.device }, [model.device]);
  const memory = ["Reserved", bytes(model.memory_bytes)];
  if (!model.cache_bytes) return [device, element("dl", {}, terms([memory]))];
  const cache = ["Cache", `${bytes(model.cache_used_bytes)} of ${bytes(model.cache_bytes)}`];
  const used = bar("Cache in use", model.cache_used_bytes / model.cache_bytes);
  return [device, element("dl", {}, terms([memory, cache])), used];
}

function modelCard(model) {
  const name = element("h3", { title: model.id }, [model.id.split("/").pop()]);
  return element("li", {}, [name, ...modelDetails(model)]);
}

function showHealth(state, text) {
  byId("health").dataset.state = state;
  byId("health").textContent = text;
}

/** Takes an answer of /status. Its counts are totals, so the speed is how they have grown. */
export function showStatus(status) {
  const now = { time: performance.now(), tokens: total(status, "generated_tokens") };
  const grown = previous ? Math.max(now.tokens - previous.tokens, 0) : 0;
  showSpeed(grown && (1000 * grown) / (now.time - previous.time));
  previous = now;
  showHealth(status.status, HEALTH[status.status] ?? status.status);
  const totals = [
    ["Running", count(total(status, "running"))],
    ["Queued", count(total(status, "queued"))],
    ["Host memory in use", bytes(status.host_memory_bytes)],
  ];
  byId("totals").replaceChildren(...terms(totals));
  byId("models").replaceChildren(...status.models.map(modelCard));
}

export function showNoStatus(reason) {
  previous = null;
  showSpeed(0);
  showHealth("failed", reason);
}
