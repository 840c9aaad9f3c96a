// The routes and a service behind them, in this process and without sockets.
#pragma once

#include <gmock/gmock.h>

#include <chrono>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/scripted_model.h"
#include "engine/service.h"
#include "server/api/api.h"

namespace quern::testing {

using Json = nlohmann::ordered_json;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kChat = "/v1/chat/completions";
constexpr const char* kCompletions = "/v1/completions";
constexpr const char* kResponses = "/v1/responses";
constexpr const char* kMessages = "/v1/messages";
constexpr const char* kEmbeddings = "/v1/embeddings";
constexpr const char* kImages = "/v1/images/generations";

/// Parses JSON.
Json operator""_j(const char* text, size_t size);
/// `base` with the members of `changes`.
Json with(Json base, const Json& changes);
/// Of a user's one message: a string or parts.
Json chat_of(const Json& content);
/// A part that holds the file, under a MIME type that is wrong.
Json picture_part(std::string_view bytes);
Json audio_part(std::string_view bytes);
/// What the scripted model writes to call a function.
std::string call_text(std::string_view name, std::string_view arguments);

/// What a client received.
struct Received {
  int status = 0;
  std::string content_type;
  std::map<std::string, std::string> headers;
  std::string text;  // of a whole reply
  Json body;
  std::vector<std::string> names;  // of a stream's events
  std::vector<Json> events;        // "[DONE]" is a string
  http::Work work;

  std::string error() const { return body.at("error").at("message"); }
  /// The names without repeats in a row.
  std::vector<std::string> outline() const;
  /// The strings at a JSON pointer in the events that have one, joined.
  Json joined(const std::string& pointer) const;
  /// The content of a chat's first choice.
  Json content() const { return body.at("choices").at(0).at("message").at("content"); }
};

/// A request in progress.
class Pending {
 public:
  virtual ~Pending() = default;
  virtual void disconnect() = 0;
  /// Does what the transport does when a stream has been silent.
  virtual void time_passes() = 0;
  virtual bool ends_within(std::chrono::milliseconds patience) = 0;
  virtual Received wait() = 0;
};

struct Hosting {
  /// Without a path, a source is the scripted model.
  std::vector<ModelSource> models{{"scripted"}};
  ServiceOptions service{.streams = 4};
  api::Options api;
};

const Hosting kUncached{.service = {.reuse_cache = false, .streams = 4}};

/// Of tests/fixtures/FOLDER, and named after its last part.
ModelSource fixture(const std::string& folder);
/// The same for a copy, to be changed, in a folder of that name inside `folder`.
ModelSource copy_of(const std::string& name, const TemporaryFolder& folder);

class TestServer {
 public:
  explicit TestServer(Hosting hosting = {});
  ~TestServer();

  Service& service() { return *service_; }
  ScriptedDevice& device() { return device_; }

  /// The next reply is `text`, and then the end of the turn.
  TestServer& say(std::string_view text);
  std::vector<TokenId> tokens_of(std::string_view text) const;

  std::shared_ptr<Pending> begin(http::Request request);
  std::shared_ptr<Pending> begin(const std::string& path, const Json& body);
  Received post(const std::string& path, const Json& body) { return begin(path, body)->wait(); }
  Received stream(const std::string& path, const Json& body);
  Received get(const std::string& path) { return begin({.method = "GET", .path = path})->wait(); }
  Received transcribe(std::string_view file, const std::map<std::string, std::string>& fields = {});
  /// The text that a chat's body puts before the model.
  std::string prompt_of(const Json& chat);
  /// The prompt that reaches the device from any route. The service must not reuse its cache.
  std::string prompt_heard(const std::string& path, const Json& body);

 private:
  TemporaryFolder folder_;
  ScriptedDevice device_;
  std::optional<Service> service_;
  http::Router router_;
};

struct BadRequest {
  Json changes;
  std::string param;
  std::string words;  // of the message
};

/// Each change to `good` must get a 400 in the route's dialect, whether or not it asks to stream.
void expect_refusals(TestServer& server, const std::string& path, const Json& good,
                     const std::vector<BadRequest>& cases);

}  // namespace quern::testing
