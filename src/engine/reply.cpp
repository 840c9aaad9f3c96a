#include "engine/reply.h"

#include "base/stopwatch.h"
#include "text/stop_strings.h"

namespace quern {

double Reply::prefill_rate() const {
  return tokens.empty() ? 0 : (prompt_tokens - cached_tokens) / prefill_seconds;
}

double Reply::decode_rate() const {
  return tokens.size() < 2 ? 0 : static_cast<double>(tokens.size() - 1) / decode_seconds;
}

Request request_for(const Prompt& prompt, const ReplyOptions& options) {
  return {.prompt = prompt.tokens,
          .max_tokens = options.max_tokens,
          .stop_tokens = prompt.stop_tokens,
          .suppress_tokens = prompt.suppress_tokens,
          .sampling = options.sampling,
          .media = prompt.media};
}

Reply generate_reply(Generator& generator, const Prompt& prompt, const ReplyOptions& options,
                     const ReplyListener& listener) {
  Reply reply{.prompt_tokens = static_cast<int>(prompt.tokens.size())};
  StopStrings stops(options.stop_strings);
  std::optional<Finish> finish;
  const auto deliver = [&](const ReplyDelta& delta) {
    reply.reasoning += delta.reasoning;
    reply.answer += delta.answer;
    for (const ToolCallDelta& call : delta.tool_calls) append(reply.tool_calls, call);
    if (delta.malformed_call) reply.malformed_calls.push_back(*delta.malformed_call);
    reply.awaits_results |= delta.awaits_results;
    if (stops.stopped()) finish = Finish::stop;
    if (!listener(delta) && !finish) finish = Finish::cancelled;
  };

  const Stopwatch stopwatch;
  const RequestId request = generator.add(request_for(prompt, options));
  while (!finish) {
    ReplyDelta delta;
    for (const Event& event : generator.step()) {
      if (event.error) throw Error(*event.error);
      if (reply.tokens.empty()) reply.prefill_seconds = stopwatch.seconds();
      reply.decode_seconds = stopwatch.seconds() - reply.prefill_seconds;
      reply.tokens.push_back(event.token);
      reply.cached_tokens = event.cached_tokens;
      finish = event.finish;
      delta = prompt.parser->push(event.token);
    }
    delta.answer = stops.push(delta.answer);
    deliver(delta);
  }
  generator.cancel(request);

  if (!stops.stopped()) {
    ReplyDelta rest = prompt.parser->finish();
    rest.answer = stops.push(rest.answer);
    rest.answer += stops.finish();
    deliver(rest);
  }
  reply.finish = *finish;
  return reply;
}

}  // namespace quern
