// Serves a canned chat answer behind express-rate-limit, under one path for each
// style of header. Each API key has its own count.
//
// Usage: node server.js PORT LIMIT WINDOW_MS
import express from "express";
import { rateLimit } from "express-rate-limit";

const [port, limit, windowMs] = process.argv.slice(2).map(Number);

const answer = {
  object: "chat.completion",
  choices: [{ index: 0, message: { role: "assistant", content: "Yes." }, finish_reason: "stop" }],
  usage: { prompt_tokens: 20, completion_tokens: 2, total_tokens: 22 },
};

const app = express();
for (const style of ["legacy", "draft-6", "draft-7", "draft-8"]) {
  const limiter = rateLimit({
    limit,
    windowMs,
    legacyHeaders: style === "legacy",
    standardHeaders: style !== "legacy" && style,
    keyGenerator: (request) => request.get("Authorization"),
  });
  app.use(`/${style}`, limiter, (_, response) => response.json(answer));
}
app.listen({ host: "127.0.0.1", port, backlog: 4096 }, (error) => {
  if (error) throw error;
});

// The harness holds our input open, so this ends the server even if it is killed.
process.stdin.on("end", () => process.exit()).resume();
