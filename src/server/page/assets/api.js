// Requests to the server. Paths are relative, so the page also works under a proxy's prefix.

import { settings } from "./settings.js";

export class ApiError extends Error {
  /** `status` is 0 unless the server answered with an error's own. */
  constructor(message, status = 0) {
    super(message);
    this.status = status;
  }
}

async function request(path, options = {}) {
  const headers = { ...options.headers };
  if (settings.key) headers.Authorization = `Bearer ${settings.key}`;
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new ApiError("The server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered ${response.status}.`;
  throw new ApiError(message, response.status);
}

export const get = async (path) => (await request(path)).json();

async function* linesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  while (true) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = value.split("\n");
    lines[0] = unfinished + lines[0];
    unfinished = lines.pop();
    yield* lines;
  }
}

/** Yields each event of a streamed answer, and fails if that ends before one that `isLast`. */
export async function* stream(path, body, signal, isLast) {
  const response = await request(path, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...body, stream: true }),
    signal,
  });
  let complete = false;
  for await (const line of linesOf(response)) {
    if (!line.startsWith("data: {")) continue;
    const event = JSON.parse(line.slice("data: ".length));
    if (event.error) throw new ApiError(event.error.message);
    complete ||= isLast(event);
    yield event;
  }
  if (!complete) throw new ApiError("The connection broke before the answer ended.");
}
