// `quern serve` as a process: its flags, health, metrics, log and signals.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "cli/process.h"
#include "http/client.h"
#include "support/files.h"
#include "support/texts.h"

namespace quern::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;

const std::string kDecoder = "tests/fixtures/models/gemma4-e";
const std::string kEmbedder = "tests/fixtures/encoders/bert-q8.gguf";

Words serve(Words arguments) {
  arguments.insert(arguments.begin(), {"serve", "--port", "0", "--device", "cpu", "--threads", "1",
                                       "--context", "512", "--streams", "4"});
  return arguments;
}

std::string completion(std::string_view fields) {
  return http_request("POST", "/v1/completions",
                      fmt::format(R"({{"ignore_eos": true, {}}})", fields));
}

// Long enough to outlast anything that a test does meanwhile.
std::string long_completion(bool streamed) {
  return completion(
      fmt::format(R"("prompt": [5], "n": 64, "max_tokens": 500, "stream": {})", streamed));
}

struct Serving {
  explicit Serving(const Words& arguments, const Caps& caps = {})
      : terminal(serve(arguments), caps) {
    terminal.read_until("listening on http://127.0.0.1:");
    port = std::stoi(terminal.read_until("\n"));
    await("/health", R"({"status":"ok"})");
  }

  HttpReply ask(std::string_view request) const { return HttpClient(port).ask(request); }
  HttpReply get(std::string_view path) const { return ask(http_request("GET", path)); }

  void await(std::string_view path, std::string_view text) const {
    std::string body;
    for (int tries = 0; tries < 6000; ++tries) {
      body = get(path).body;
      if (body.find(text) != std::string::npos) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    throw std::logic_error(fmt::format("no {} in {}", text, body));
  }

  Terminal terminal;
  int port = 0;
};

TEST(Serve, ModelsAnswerToTheirNamesAndAliases) {
  const Serving server({kDecoder + "/", kEmbedder, "--alias", "big-*", "--alias", "small=bert-q8"});
  for (const std::string& name : Words{"gemma4-e", kDecoder + "/", "big-one"}) {
    EXPECT_EQ(server.ask(completion(fmt::format(R"("model": "{}", "prompt": "a")", name))).status,
              200);
  }
  const std::string embed = R"({"model": "small", "input": "a"})";
  EXPECT_EQ(server.ask(http_request("POST", "/v1/embeddings", embed)).status, 200);
  EXPECT_EQ(server.ask(completion(R"("model": "other", "prompt": "a")")).status, 404);
  EXPECT_THAT(server.get("/").header("content-type"), HasSubstr("text/html"));
}

TEST(Serve, ARequestIsCountedAndLoggedWithoutItsText) {
  Serving server({kDecoder});
  server.get("/secret");
  const HttpReply reply = server.ask(completion(R"("prompt": [5, 6, 7], "max_tokens": 9)"));
  EXPECT_THAT(server.terminal.read_until(reply.header("x-request-id")), Not(HasSubstr("secret")));
  EXPECT_THAT(server.terminal.read_until("\n"),
              ContainsRegex("^ /v1/completions 200 [0-9.]+s model=gemma4-e prompt=3 cached=0 "
                            "generated=9 "));
  for (const char* line : {
           R"(quern_requests_total{model="gemma4-e",route="/v1/completions",status="200"} 1)",
           R"(quern_requests_total{model="",route="",status="404"} 1)",
           R"(quern_prompt_tokens_total{model="gemma4-e"} 3)",
           R"(quern_generated_tokens_total{model="gemma4-e"} 9)",
           R"(quern_first_token_seconds_count{model="gemma4-e"} 1)",
           R"(quern_per_token_seconds_bucket{model="gemma4-e",le="+Inf"} 8)",
           R"(quern_running{model="gemma4-e"} 0)",
           "# TYPE quern_request_seconds histogram",
       }) {
    server.await("/metrics", line + std::string("\n"));
  }
  EXPECT_THAT(server.get("/status").body, HasSubstr(R"("generated_tokens":9)"));
}

TEST(Serve, ADisconnectCancelsAndFreesEveryPage) {
  const Serving server({kDecoder, "--quiet"});
  int cancelled = 0;
  const auto await = [&](const char* metric, int value) {
    server.await("/metrics", fmt::format("quern_{}{{model=\"gemma4-e\"}} {}\n", metric, value));
  };
  for (const bool streamed : {false, true}) {
    {
      const HttpClient client(server.port);
      client.write(long_completion(streamed));
      await("running", 1);
    }
    await("cancellations_total", ++cancelled);
    await("running", 0);
    await("cache_used_pages", 0);
  }
}

TEST(Serve, AnIdleServerUsesNoProcessor) {
  const Serving server({kDecoder, kEmbedder, "--threads", "3"});
  EXPECT_EQ(server.ask(completion(R"("model": "gemma4-e", "prompt": "a")")).status, 200);
  const std::string embed = R"({"model": "bert-q8", "input": "a"})";
  EXPECT_EQ(server.ask(http_request("POST", "/v1/embeddings", embed)).status, 200);
  std::this_thread::sleep_for(std::chrono::milliseconds(200));  // workers spin briefly after a job
  const double before = server.terminal.processor_seconds();
  ASSERT_GT(before, 0);
  std::this_thread::sleep_for(std::chrono::seconds(1));
  EXPECT_LT(server.terminal.processor_seconds() - before, 0.005);
}

TEST(Serve, SigtermLetsAStreamEnd) {
  Serving server({kDecoder, "--drain", "600"});
  HttpClient client(server.port);
  client.write(completion(R"("prompt": [5], "n": 8, "max_tokens": 500, "stream": true)"));
  client.read_head();
  server.terminal.signal(SIGTERM);
  const std::string events = client.read_until_closed();
  EXPECT_THAT(events, HasSubstr("data: [DONE]"));
  EXPECT_THAT(events, EndsWith("0\r\n\r\n"));
  EXPECT_EQ(server.terminal.finish(), 0);
}

TEST(Serve, ASecondCtrlCStopsAtOnce) {
  Serving server({kDecoder, "--drain", "600"});
  HttpClient unfinished(server.port);
  unfinished.ask(
      "POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
      "Content-Length: 9\r\n\r\n");
  server.terminal.type("\x03");
  server.await("/health", R"({"status":"draining")");
  EXPECT_EQ(server.get("/health").status, 503);
  server.terminal.type("\x03");
  EXPECT_EQ(server.terminal.finish(), 128 + SIGINT);
}

TEST(Serve, TheKeyGuardsAllButHealthAndThePage) {
  const TemporaryFolder folder;
  const Serving server({kDecoder, "--api-key-file", folder.write("key", "\xEF\xBB\xBFsesame\r\n")});
  EXPECT_EQ(server.get("/").status, 200);
  for (const char* path : {"/metrics", "/status", "/v1/models"}) {
    EXPECT_EQ(server.get(path).status, 401) << path;
    EXPECT_EQ(server.ask(http_request("GET", path, "", "x-api-key: sesame\r\n")).status, 200);
  }
}

TEST(Serve, BodiesBeyondTheLimitsAreRefusedWithinCaps) {
  const Serving server({kDecoder, "--quiet"},
                       {.processor_seconds = 10, .memory_bytes = 800'000'000});
  const auto post = [](const std::string& body) { return http_request("POST", "/tokenize", body); };
  const std::string part = "--b\r\nContent-Disposition: form-data; name=a\r\n\r\n\r\n";
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"POST /tokenize HTTP/1.1\r\nHost: localhost\r\nContent-Length: 64000001\r\n\r\n",
       "64000000 bytes"},
      {http_request("GET", "/" + std::string(33'000, 'a')), "32000 bytes"},
      {post(std::string(5'000'000, '[')), "the limit is 128"},
      {post("[" + repeated("0,", 2'000'000) + "0]"), "more than 2000000 JSON values"},
      {http_request("POST", "/v1/audio/transcriptions", repeated(part, 9999) + "--b--",
                    "Content-Type: multipart/form-data; boundary=b\r\n"),
       "256"}};
  for (const auto& [request, reason] : cases) {
    const HttpReply reply = server.ask(request);
    EXPECT_EQ(reply.status / 100, 4) << reason;
    EXPECT_THAT(reply.body, HasSubstr(reason));
  }
  EXPECT_EQ(server.ask(completion(R"("prompt": "a")")).status, 200);
}

TEST(Serve, ADamagedModelStopsTheServerOnlyWhenNoOtherServes) {
  const TemporaryFolder folder;
  const std::string damaged = folder.write("damaged.gguf", read_file(kEmbedder).substr(0, 9000));
  const Serving server({damaged, kDecoder});
  EXPECT_THAT(server.get("/status").body, HasSubstr(R"("id":"damaged","state":"failed")"));
  EXPECT_EQ(server.ask(completion(R"("prompt": "a")")).status, 200);

  const Result alone = run_quern(serve({damaged}));
  EXPECT_EQ(alone.code, 1);
  EXPECT_THAT(alone.err, HasSubstr(damaged));
}

TEST(Serve, BadUsageIsRefusedBeforeListening) {
  const std::vector<std::pair<Words, std::string>> cases = {
      {{}, "MODEL is required"},
      {{kDecoder, "--port", "65536"}, "--port"},
      {{kDecoder, "--api-key", ""}, "--api-key"},
      {{kDecoder, "--alias", "a=other"}, "not among the models"},
      {{kDecoder, "--allow-origin", "localhost:3000"}, "--allow-origin"},
      {{kDecoder, "--allow-files", kEmbedder}, "not a folder"},
      {{kDecoder, kEmbedder, "--mmproj", "x"}, "--mmproj"}};
  for (const auto& [arguments, reason] : cases) {
    const Result result = run_quern(serve(arguments));
    EXPECT_EQ(result.code, 2) << reason;
    EXPECT_EQ(result.out, "");
    EXPECT_THAT(result.err, HasSubstr(reason));
  }
}

}  // namespace
}  // namespace quern::testing
