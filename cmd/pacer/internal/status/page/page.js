// Polls status.json and draws it. Names come from callers and servers, so they
// enter the page through textContent only.

const POLL_MS = 1000;
const MIN_SPAN_MS = 30_000; // the time axis starts this wide,
const MAX_SPAN_MS = 300_000; // and grows to this
const MAX_CARDS = 50;

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;
const amount = (n) => (Math.abs(n) < 100_000 ? whole(Math.trunc(n) || 0) : compact(n));
const words = (name) => name.replaceAll(/[-_]/g, " ");
const byKey = (a, b) => a.key.localeCompare(b.key);
const byId = (id) => document.getElementById(id);

function duration(ms) {
  for (const [unit, size] of [["h", 3_600_000], ["min", 60_000]]) {
    if (ms >= size * 0.98) return `${compact(ms / size)} ${unit}`;
  }
  return `${Math.ceil(ms / 1000)} s`;
}

// label writes text, and a tone that colours it.
function label(element, text, tone = "") {
  if (element.textContent !== text) element.textContent = text; // keeps a selection alive
  element.dataset.tone = tone;
}

// fill labels the elements that data-field names. A value is text or [text, tone].
function fill(root, fields) {
  for (const element of root.querySelectorAll("[data-field]")) {
    const value = fields[element.dataset.field];
    if (value !== undefined) label(element, ...[value].flat());
  }
}

// List keeps one view for each key, in order, as children of an element.
class List {
  #views = new Map();

  constructor(parent, View) {
    Object.assign(this, { parent, View });
  }

  update(items, now) {
    const views = new Map();
    items.forEach((item, index) => {
      const view = this.#views.get(item.key) ?? new this.View();
      views.set(item.key, view);
      view.update(item, now);
      const occupant = this.parent.children[index] ?? null;
      if (occupant !== view.element) this.parent.insertBefore(view.element, occupant);
    });
    for (const stale of [...this.parent.children].slice(items.length)) stale.remove();
    this.#views = views;
  }
}

const instantiate = (id) => byId(id).content.firstElementChild.cloneNode(true);

// Chart plots one value over time, and marks each rise in a count of 429s.
class Chart {
  element = instantiate("chart");
  #samples = [];

  update({ kind, fields, value, top, events = 0 }, now) {
    const marked = events > this.#samples.at(-1)?.events;
    const samples = [...this.#samples, { time: now, value, events, marked }].filter((s) => now - s.time <= MAX_SPAN_MS);
    this.#samples = samples;

    const span = Math.min(Math.max(MIN_SPAN_MS, performance.now()), MAX_SPAN_MS); // the same for every chart
    const ceiling = Math.max(1, top, ...samples.map((s) => s.value));
    const x = (s) => Math.max(0, 100 - (100 * (now - s.time)) / span);
    const y = (s) => 100 - (100 * Math.max(0, s.value)) / ceiling;
    const points = samples.map((s) => `${x(s)},${y(s)}`).join(" ");
    const draw = (shape, attribute, text) => this.element.querySelector(shape).setAttribute(attribute, text);
    draw(".line", "points", points);
    draw(".area", "points", `${x(samples[0])},100 ${points} 100,100`);
    draw(".marks", "d", samples.filter((s) => s.marked).map((s) => `M${x(s)} 0V100`).join(""));

    this.element.className = kind;
    fill(this.element, {
      origin: `peak ${amount(Math.max(...samples.map((s) => s.value)))}`,
      span: `${duration(span)} ago`,
      legend: [samples.some((s) => s.marked) ? "dashes mark 429s" : "", "bad"],
      ...fields,
    });
  }
}

function limitChart(limit, binding) {
  const per = limit.window > 0 ? ` per ${duration(limit.window / 1e6).replace(/^1 /, "")}` : "";
  return {
    key: JSON.stringify([limit.source, limit.name]),
    kind: limit.name === binding ? "binding" : "",
    value: limit.level,
    top: limit.limit,
    fields: {
      title: words(limit.name),
      origin: limit.source === "inferred" ? words(limit.unit) : limit.source, // an inferred limit's name lacks its unit
      value: amount(limit.level),
      detail: `left of ${(limit.limit < 10_000 ? whole : compact)(limit.limit)}${per}`,
    },
  };
}

function queueChart({ queued, counts }) {
  return {
    key: "queue",
    kind: "queue",
    value: queued,
    top: 1,
    events: counts.rate_limited,
    fields: { title: "Queue", value: amount(queued), detail: "waiting" },
  };
}

// stateOf says in a few words why a scope's calls wait, if they do.
function stateOf(scope, now) {
  const pause = Date.parse(scope.paused_until) - now;
  if (scope.breaker === "open") return ["Breaker open: the server keeps failing", "bad"];
  if (scope.breaker === "probing") return ["Probing whether the server is back", "bad"];
  if (pause > 0) return [`Paused by the server for ${duration(pause)}`, "bad"];
  if (scope.queued > 0) return [scope.binding ? `Waiting for: ${words(scope.binding)}` : "Waiting", "wait"];
  return scope.in_flight > 0 ? ["Nothing waits", "good"] : ["Idle"];
}

function countFields(counts) {
  const alarming = (n) => [amount(n), n > 0 ? "bad" : ""];
  return {
    sent: amount(counts.sent),
    succeeded: amount(counts.succeeded),
    canceled: amount(counts.canceled),
    retried: amount(counts.retried),
    rate_limited: alarming(counts.rate_limited),
    failed: alarming(counts.failed),
    refused: alarming(counts.refused),
    input_tokens: amount(counts.input_tokens),
    output_tokens: amount(counts.output_tokens),
  };
}

// Card shows one scope.
class Card {
  element = instantiate("scope");
  #charts = new List(this.element.querySelector(".charts"), Chart);

  update(scope, now) {
    const { host, account, model, endpoint } = scope.scope;
    fill(this.element, {
      ...countFields(scope.counts),
      model: model || "Any model",
      where: [host, endpoint, account && `account ${account}`].filter(Boolean).join(" · "),
      state: stateOf(scope, now),
      in_flight: amount(scope.in_flight),
      breaker: [scope.breaker, scope.breaker === "closed" ? "good" : "bad"],
    });
    const limits = (scope.limits ?? []).map((limit) => limitChart(limit, scope.binding)).sort(byKey);
    this.#charts.update([queueChart(scope), ...limits], now);
  }
}

const cards = new List(byId("scopes"), Card);

function render(report) {
  const scopes = (report.scopes ?? []).map((scope) => ({ ...scope, key: JSON.stringify(scope.scope) }));
  const sum = (field) => amount(scopes.reduce((total, scope) => total + scope[field], 0));
  fill(byId("totals"), { ...countFields(report.counts), queued: sum("queued"), in_flight: sum("in_flight") });

  // The busiest are chosen, then put in an order that holds still.
  const shown = scopes.toSorted((a, b) => b.queued - a.queued || b.counts.sent - a.counts.sent).slice(0, MAX_CARDS);
  cards.update(shown.sort(byKey), Date.parse(report.time));

  let note = "";
  if (scopes.length === 0) note = "No recent calls. Point a client's base URL at this address, and its limits appear here.";
  if (scopes.length > shown.length) note = `These are the ${shown.length} busiest of ${whole(scopes.length)} scopes. The JSON has them all.`;
  label(byId("note"), note);
}

async function poll() {
  try {
    const response = await fetch("status.json");
    render(await response.json());
    label(byId("connection"), "Live", "good");
  } catch (error) {
    console.error(error);
    label(byId("connection"), "The proxy does not answer", "bad");
  }
  setTimeout(poll, POLL_MS);
}

poll();
