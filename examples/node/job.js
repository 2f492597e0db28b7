// Makes many calls at once with the official SDKs. Nothing here knows about Pacer:
//
//   pacer exec -- node job.js --calls 100 --stream openai anthropic
import { parseArgs } from "node:util";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const { values: options, positionals: providers } = parseArgs({
  allowPositionals: true,
  options: { calls: { type: "string", default: "10" }, stream: { type: "boolean", default: false } },
});

// The proxy does the retrying, so any 429 that gets this far fails the job.
const clientOptions = { maxRetries: 0 };

// Each returns a function from messages to the text of the answer.
const connect = {
  openai() {
    const { completions } = new OpenAI(clientOptions).chat;
    return async (messages) => {
      const request = { model: "gpt-4o-mini", max_completion_tokens: 64, messages };
      const answer = options.stream
        ? await completions.stream({ ...request, stream_options: { include_usage: true } }).finalChatCompletion()
        : await completions.create(request);
      return answer.choices[0].message.content;
    };
  },
  anthropic() {
    const client = new Anthropic(clientOptions);
    return async (messages) => {
      const request = { model: "claude-haiku-4-5", max_tokens: 64, messages };
      const answer = options.stream ? await client.messages.stream(request).finalMessage() : await client.messages.create(request);
      return answer.content[0].text;
    };
  },
};

const calls = providers.flatMap((provider) => {
  const ask = connect[provider]();
  return Array.from({ length: Number(options.calls) }, (_, i) => ask([{ role: "user", content: `Describe the number ${process.pid + i}.` }]));
});

let answers = 0;
for (const result of await Promise.allSettled(calls)) {
  if (result.status === "rejected") {
    console.error(result.reason.message);
    process.exitCode = 1;
  } else if (result.value) {
    answers++;
  }
}
console.log(`${answers} answers`);
