// Numbers, times and Pacer's terms, in words.

const format = (options) => new Intl.NumberFormat("en", options).format;
const whole = format({ maximumFractionDigits: 0 });
const compact = format({ notation: "compact", maximumFractionDigits: 1 });

export const amount = (n = 0) => (n < 1e6 ? whole(Math.trunc(n)) : compact(n));
export const roughly = format({ maximumSignificantDigits: 2 });
export const percent = format({ style: "percent" });
export const alarming = (n) => [amount(n), n > 0 ? "bad" : ""];
export const count = (n, one, many = `${one}s`) => `${amount(n)} ${n === 1 ? one : many}`;
export const plain = (name) => name.replaceAll(/[-_]/g, " ");
export const modelName = (model) => model || "No model named";
export const clock = (time) => new Date(time).toLocaleTimeString();

export function duration(ms) {
  const seconds = Math.max(1, Math.round(ms / 1000));
  if (seconds < 100) return `${seconds}\u00a0s`;
  if (seconds < 100 * 60) return `${Math.round(seconds / 60)}\u00a0min`;
  return `${Math.round(seconds / 360) / 10}\u00a0h`;
}

export const ago = (time, now) => `${duration(now - Date.parse(time))} ago`;

// per says how often a limit renews, given its window in nanoseconds.
export function per(window) {
  const seconds = Math.round(window / 1e9);
  if (window <= 0) return "at once";
  return { 1: "a second", 60: "a minute", 3600: "an hour", 86400: "a day" }[seconds] ?? `every ${duration(window / 1e6)}`;
}

const failures = {
  rate_limited: "rate limit reached",
  daily_limit: "daily quota spent",
  out_of_credit: "no credit",
  too_large: "request too large",
  overloaded: "provider overloaded",
  unavailable: "server error or no connection",
  timeout: "timed out",
  auth: "key refused",
  not_found: "no such model or path",
  bad_request: "request rejected",
  unknown: "unknown failure",
};

export function failureName({ kind, status }) {
  if (kind === "unavailable" && status !== undefined) return status > 0 ? "server error" : "no connection";
  return failures[kind] ?? plain(kind);
}

// tally lists counts by name, the largest first.
export function tally(counts, name) {
  const sorted = Object.entries(counts ?? {}).sort((a, b) => b[1] - a[1]);
  return sorted.map(([key, n]) => `${name(key)} (${amount(n)})`).join(", ");
}

export function limitName({ name, unit, source }) {
  if (source === "inferred") return `the guessed limit on ${plain(unit)}`;
  return source === "declared" ? `your limit on ${name.replace(/^declared /, "")}` : `the limit on ${plain(name)}`;
}

const otherBindings = {
  pause: "a pause after a 429 to end",
  "daily limit": "the daily quota",
  "first answer": "a first answer, which shows the limits",
  "first answer on a new route": "a first answer on a new path",
  "ramp-up": "Pacer to speed up, at the start or after a refusal",
  refusals: "an even pace, after a run of refusals",
  "inferred limit": "a guessed limit",
  concurrency: "a call in flight to end",
  "calls in flight": "a call in flight to end (--max-in-flight)",
  "circuit breaker": "the server to recover",
  "tenant limit": "a tenant's own limit",
  fleet: "the quota shared through Redis",
};

// bindingName says what a scope's calls wait for.
export function bindingName({ binding, limits, isPool }) {
  const limit = limits.find((l) => l.name === binding);
  if (limit) return limitName(limit);
  if (!binding) return "their turn";
  return otherBindings[binding] ?? (isPool ? `the members' limits on ${plain(binding.replace(/^declared /, ""))}` : plain(binding));
}
