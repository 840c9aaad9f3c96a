// The conversation.

import { stream } from "./api.js";
import { Attachments } from "./attachments.js";
import { byId } from "./dom.js";
import { numberIn, settings } from "./settings.js";
import { Turn } from "./turn.js";
import { View } from "./view.js";

let turns = [];

export const chat = new View(byId("chat-view"), {
  output: "text",
  hints: {
    some: "This page talks to your server and to nothing else.",
    none: "No model that chats is ready on this server.",
  },
  isReady: () => chat.prompt !== "" || attachments.items.length > 0,
  onModel: () => attachments.offer(),
  onSubmit: send,
});
const attachments = new Attachments(chat);

// A turn that failed would fail every later one too, so it is left out.
function requestFor(turn) {
  const system = settings.system ? [{ role: "system", content: settings.system }] : [];
  const history = turns
    .filter((earlier) => !earlier.failed)
    .flatMap((earlier) => [earlier.userMessage, earlier.assistantMessage]);
  return {
    model: chat.fields.model.value,
    messages: [...system, ...history, turn.userMessage],
    temperature: numberIn(settings.temperature),
    max_completion_tokens: numberIn(settings.limit),
    reasoning_effort: settings.reasoning || undefined,
    stream_options: { include_usage: true },
  };
}

async function ask(prompt, items) {
  const turn = new Turn(prompt, items, { retry, edit });
  const request = requestFor(turn);
  turns.push(turn);
  chat.feed.append(turn.node);
  const outcome = await chat.run(async (signal) => {
    const chunks = stream("v1/chat/completions", request, signal, (chunk) => Boolean(chunk.usage));
    for await (const chunk of chunks) turn.add(chunk);
  });
  turn.end(outcome);
}

function setDraft(prompt, items) {
  attachments.set(items);
  chat.setPrompt(prompt);
}

function send() {
  ask(chat.prompt, attachments.items);
  setDraft("", []);
}

function takeBackTurn() {
  const turn = turns.pop();
  turn.node.remove();
  return [turn.prompt, turn.attachments];
}

function retry() {
  ask(...takeBackTurn());
}

function edit() {
  setDraft(...takeBackTurn());
}

byId("new-chat").onclick = () => {
  chat.stop();
  turns = [];
  chat.feed.replaceChildren();
  location.hash = "chat";
  chat.focus();
};
