// A route and a body, given to a service in this process. It opens no socket and fetches nothing.
#include "api/test_server.h"
#include "fuzz/targets.h"

namespace quern::testing {
namespace {

constexpr const char* kTranscriptions = "/v1/audio/transcriptions";

TestServer& server() {
  static TestServer server({{{.name = "scripted", .context = 1024},
                             fixture("models/gemma4-e"),
                             fixture("encoders/bert"),
                             fixture("encoders/reranker"),
                             fixture("pictures/z-image")},
                            {.memory = 400'000'000, .streams = 4}});
  return server;
}

const std::vector<std::pair<const char*, const char*>> kRequests = {
    {kChat, R"({"model": "scripted", "max_tokens": 2, "n": 2, "stream": true, "seed": 1,
      "stream_options": {"include_usage": true}, "temperature": 0.5, "top_p": 0.9, "top_k": 3,
      "min_p": 0.1, "stop": ["a"], "logit_bias": {"5": 1}, "logprobs": true, "top_logprobs": 2,
      "presence_penalty": 1, "frequency_penalty": 1, "repetition_penalty": 1.1,
      "reasoning_effort": "low", "chat_template_kwargs": {"mood": "x"}, "messages": [
      {"role": "system", "content": "s"}, {"role": "user", "name": "n", "content": "u"}]})"},
    {kChat, R"({"model": "scripted", "max_completion_tokens": 2, "parallel_tool_calls": false,
      "tools": [{"type": "function", "function": {"name": "f", "strict": true, "parameters": {}}}],
      "tool_choice": {"type": "function", "function": {"name": "f"}}, "messages": [
      {"role": "user", "content": "u"}, {"role": "assistant", "reasoning_content": "r",
      "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}]},
      {"role": "tool", "tool_call_id": "1", "content": "t"}]})"},
    {kChat, R"({"model": "scripted", "max_tokens": 2, "continue_final_message": true,
      "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": {}}},
      "messages": [{"role": "user", "content": [{"type": "text", "text": "u"}]},
      {"role": "assistant", "content": "["}]})"},
    {kCompletions, R"({"model": "scripted", "prompt": [[1, 2], [3]], "echo": true, "logprobs": 2,
      "max_tokens": 1, "ignore_eos": true})"},
    {kResponses, R"({"model": "scripted", "max_output_tokens": 2, "instructions": "i",
      "store": true, "stream": true, "reasoning": {"effort": "low"}, "tool_choice": "required",
      "text": {"format": {"type": "json_object"}}, "include": ["reasoning.encrypted_content"],
      "tools": [{"type": "function", "name": "f", "parameters": {}}], "input": [
      {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "u"}]},
      {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "r"}]},
      {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
      {"type": "function_call_output", "call_id": "1", "output": "t"}]})"},
    {kMessages, R"({"model": "scripted", "max_tokens": 2, "system": [{"type": "text", "text": "s"}],
      "thinking": {"type": "enabled", "budget_tokens": 1}, "stop_sequences": ["a"],
      "tools": [{"name": "f", "input_schema": {}}], "tool_choice": {"type": "any"}, "messages": [
      {"role": "user", "content": "u"}, {"role": "assistant", "content": [
      {"type": "thinking", "thinking": "r", "signature": "YQ=="},
      {"type": "tool_use", "id": "1", "name": "f", "input": {}}]}, {"role": "user", "content": [
      {"type": "tool_result", "tool_use_id": "1", "is_error": true, "content": "t"}]}]})"},
    {"/v1/messages/count_tokens",
     R"({"model": "scripted", "messages": [{"role": "user", "content": "u"}]})"},
    {kEmbeddings, R"({"model": "bert", "input": ["a", "b"], "dimensions": 8,
      "encoding_format": "base64", "truncate": true})"},
    {"/v1/rerank", R"({"model": "reranker", "query": "a", "documents": ["b", {"text": "c"}],
      "top_n": 1, "return_documents": true})"},
    {kImages, R"({"model": "z-image", "prompt": "a", "size": "32x32", "n": 1, "steps": 1,
      "seed": 1, "output_format": "png", "stream": true, "partial_images": 1})"},
    {"/tokenize", R"({"model": "scripted", "content": "é<s>", "with_pieces": true})"},
    {"/detokenize", R"({"model": "scripted", "tokens": [195, 256]})"},
    {"/apply-template", R"({"model": "scripted", "messages": [{"role": "user", "content": "u"}]})"},
    {kTranscriptions, ""}};

// The first byte chooses the route.
void read_request(std::string_view input) {
  const std::string_view route = take_part(input);
  const size_t index = route.empty() ? 0 : static_cast<uint8_t>(route[0] - 'a') % kRequests.size();
  const auto pending =
      server().begin({.method = "POST",
                      .path = kRequests[index].first,
                      .headers = {{"Content-Type", "multipart/form-data; boundary=cut"}},
                      .body = std::string(input)});
  if (!pending->ends_within(std::chrono::milliseconds(30))) return pending->disconnect();
  const Received reply = pending->wait();  // parses all of it
  EXPECT_NE(reply.status, 500) << reply.text;
  if (reply.status != 200) fail(Fault::bad_input, "{}", reply.error());
}

Inputs request_seeds() {
  Inputs seeds;
  const auto add = [&](size_t route, const std::string& body) {
    seeds.push_back(std::string{static_cast<char>('a' + route), kPartBreak} + body);
  };
  for (size_t route = 0; route + 1 < kRequests.size(); ++route) add(route, kRequests[route].second);
  const std::string sound = read_file("tests/fixtures/media/clips/u8.wav");
  const std::string picture = read_file("tests/fixtures/media/pictures/really-png.jpg");
  add(0, with(chat_of({picture_part(picture), audio_part(sound)}),
              {{"model", "gemma4-e"}, {"max_tokens", 1}})
             .dump());
  const std::string field = "--cut\r\nContent-Disposition: form-data; name=";
  add(kRequests.size() - 1, field + "\"model\"\r\n\r\ngemma4-e\r\n" + field +
                                "response_format\r\n\r\ntext\r\n" + field +
                                "\"file\"; filename=\"a\"\r\n\r\n" + sound + "\r\n--cut--\r\n");
  return seeds;
}

}  // namespace

FuzzTarget request_target() {
  return {"request", read_request, request_seeds};
}

}  // namespace quern::testing
