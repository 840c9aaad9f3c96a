#include "api/test_server.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "server/api/base64.h"
#include "server/http/error.h"

namespace quern::testing {
namespace {

class Recorder final : public http::Responder, public Pending {
 public:
  void send(http::Response response) override {
    finish([&] {
      received_.status = response.status;
      received_.content_type = response.content_type;
      for (const http::Header& header : response.headers)
        received_.headers[header.name] = header.value;
      received_.text = response.body;
    });
  }

  void open_stream(Hook keep_alive) override {
    const std::scoped_lock lock(mutex_);
    received_.status = 200;
    keep_alive_ = std::move(keep_alive);
  }

  void send_event(std::string_view name, std::string_view data) override {
    const std::scoped_lock lock(mutex_);
    EXPECT_TRUE(received_.status == 200 && !ended_) << "an event outside a stream: " << data;
    EXPECT_EQ(data.find('\n'), std::string_view::npos);
    received_.names.emplace_back(name);
    data_.emplace_back(data);
  }

  void close_stream() override {
    finish([] {});
  }

  void on_disconnect(Hook hook) override {
    const std::scoped_lock lock(mutex_);
    if (!ended_) on_disconnect_ = std::move(hook);
  }

  void report(http::Work work) override {
    const std::scoped_lock lock(mutex_);
    if (!ended_) received_.work = std::move(work);
  }

  void disconnect() override { run(on_disconnect_); }
  void time_passes() override { run(keep_alive_); }

  bool ends_within(std::chrono::milliseconds patience) override {
    std::unique_lock lock(mutex_);
    return done_.wait_for(lock, patience, [&] { return ended_; });
  }

  Received wait() override {
    if (!ends_within(std::chrono::minutes(5))) throw std::runtime_error("the answer never ended");
    const std::scoped_lock lock(mutex_);
    Received received = received_;
    if (received.content_type == "application/json") received.body = Json::parse(received.text);
    for (const std::string& data : data_) {
      received.events.push_back(data == "[DONE]" ? Json(data) : Json::parse(data));
    }
    return received;
  }

 private:
  template <typename Action>
  void finish(const Action& action) {
    std::pair<Hook, Hook> hooks;  // destroyed after the lock is let go
    const std::scoped_lock lock(mutex_);
    EXPECT_FALSE(std::exchange(ended_, true)) << "the answer ended twice";
    action();
    hooks = {std::exchange(keep_alive_, {}), std::exchange(on_disconnect_, {})};
    done_.notify_all();
  }

  void run(const Hook& hook) {
    std::unique_lock lock(mutex_);
    const Hook copy = hook;
    lock.unlock();
    if (copy) copy();
  }

  std::mutex mutex_;
  std::condition_variable done_;
  bool ended_ = false;
  Received received_;
  std::vector<std::string> data_;
  Hook keep_alive_;
  Hook on_disconnect_;
};

void expect_refusal(const Received& reply, bool anthropic, const BadRequest& bad) {
  ASSERT_EQ(reply.status, 400) << reply.text;
  const Json& error = reply.body.at("error");
  EXPECT_EQ(error.at("type"), "invalid_request_error");
  EXPECT_THAT(reply.error(), HasSubstr(bad.words));
  if (anthropic) {
    EXPECT_EQ(reply.body.at("type"), "error");
    EXPECT_THAT(reply.error(), HasSubstr(bad.param));
  } else {
    EXPECT_EQ(error.at("param"), bad.param);
    EXPECT_TRUE(error.contains("code"));
  }
}

}  // namespace

Json operator""_j(const char* text, size_t size) {
  return Json::parse(text, text + size);
}

Json with(Json base, const Json& changes) {
  base.update(changes);
  return base;
}

Json chat_of(const Json& content) {
  return {{"messages", Json::array({{{"role", "user"}, {"content", content}}})}};
}

Json picture_part(std::string_view bytes) {
  return {{"type", "image_url"},
          {"image_url", {{"url", "data:text/plain;base64," + api::encode_base64(bytes)}}}};
}

Json audio_part(std::string_view bytes) {
  return {{"type", "input_audio"},
          {"input_audio", {{"data", api::encode_base64(bytes)}, {"format", "mp3"}}}};
}

std::string call_text(std::string_view name, std::string_view arguments) {
  return fmt::format("<tool_call>\n{{\"name\": \"{}\", \"arguments\": {}}}\n</tool_call>", name,
                     arguments);
}

std::vector<std::string> Received::outline() const {
  std::vector<std::string> kinds;
  std::ranges::unique_copy(names, std::back_inserter(kinds));
  return kinds;
}

Json Received::joined(const std::string& pointer) const {
  const Json::json_pointer place(pointer);
  std::string whole;
  for (const Json& event : events) {
    if (event.contains(place) && event[place].is_string()) whole += event[place];
  }
  return whole;
}

ModelSource fixture(const std::string& folder) {
  const auto path = std::filesystem::path("tests/fixtures") / folder;
  return {.name = path.filename(), .path = path, .image_tokens = 40};
}

ModelSource copy_of(const std::string& name, const TemporaryFolder& folder) {
  const ModelSource model = fixture(name);
  std::filesystem::copy(model.path, folder.path() / model.name,
                        std::filesystem::copy_options::recursive);
  return {.name = "copy of " + model.name, .path = folder.path() / model.name};
}

TestServer::TestServer(Hosting hosting) {
  for (ModelSource& model : hosting.models) {
    if (model.path.empty()) model.path = write_scripted_model(folder_);
  }
  hosting.service.open_backend = [this](const ModelSource&) { return device_.backend(); };
  service_.emplace(std::move(hosting.models), std::move(hosting.service));
  service_->wait_until_loaded();
  api::add_api_routes(router_, *service_, std::move(hosting.api));
}

TestServer::~TestServer() {
  device_.release();
}

std::vector<TokenId> TestServer::tokens_of(std::string_view text) const {
  const Tokenizer& tokenizer = service_->tokenizer("");
  if (!tokenizer.find("<|im_end|>")) return tokenizer.encode(text, {.add_special = false});
  // Byte by byte where there is no tag, since a script need not be valid UTF-8.
  std::vector<TokenId> tokens;
  while (!text.empty()) {
    const std::string_view tag = text.substr(0, text.find('>') + 1);
    const std::optional<TokenId> token = tag.empty() ? std::nullopt : tokenizer.find(tag);
    tokens.push_back(token.value_or(static_cast<uint8_t>(text.front())));
    text.remove_prefix(token ? tag.size() : 1);
  }
  return tokens;
}

TestServer& TestServer::say(std::string_view text) {
  std::vector<TokenId> script = tokens_of(text);
  const Tokenizer& tokenizer = service_->tokenizer("");
  const std::optional<TokenId> end = tokenizer.find("<|im_end|>");
  script.push_back(end ? *end : tokenizer.find("<turn|>").value());
  device_.say(std::move(script));
  return *this;
}

std::shared_ptr<Pending> TestServer::begin(http::Request request) {
  const auto recorder = std::make_shared<Recorder>();
  request.id = "req_1";
  const http::Route* route = router_.find(request);
  if (route == nullptr) throw std::runtime_error("no route for " + request.path);
  try {
    route->handler(request, recorder);
  } catch (const std::exception&) {
    recorder->send(http::error_response(http::to_http_error(std::current_exception()), request));
  }
  return recorder;
}

std::shared_ptr<Pending> TestServer::begin(const std::string& path, const Json& body) {
  return begin({.method = "POST", .path = path, .body = body.dump()});
}

Received TestServer::stream(const std::string& path, const Json& body) {
  return post(path, with(body, {{"stream", true}}));
}

Received TestServer::transcribe(std::string_view file,
                                const std::map<std::string, std::string>& fields) {
  std::string body;
  const auto add = [&](std::string_view name, std::string_view content) {
    body += fmt::format("--cut\r\nContent-Disposition: form-data; name=\"{}\"\r\n\r\n{}\r\n", name,
                        content);
  };
  for (const auto& [name, value] : fields) add(name, value);
  if (!file.empty()) add("file", file);
  return begin({.method = "POST",
                .path = "/v1/audio/transcriptions",
                .headers = {{"Content-Type", "multipart/form-data; boundary=cut"}},
                .body = body + "--cut--\r\n"})
      ->wait();
}

std::string TestServer::prompt_of(const Json& chat) {
  const Received reply = post("/apply-template", chat);
  return reply.body.value("prompt", reply.text);
}

std::string TestServer::prompt_heard(const std::string& path, const Json& body) {
  const Received reply = say("").post(path, body);
  return reply.status == 200 ? service_->detokenize("", device_.heard()) : reply.text;
}

void expect_refusals(TestServer& server, const std::string& path, const Json& good,
                     const std::vector<BadRequest>& cases) {
  for (const BadRequest& bad : cases) {
    SCOPED_TRACE(bad.changes.dump().substr(0, 200));
    const Json body = with(good, bad.changes);
    expect_refusal(server.post(path, body), path == kMessages, bad);
    if (!body.contains("stream")) expect_refusal(server.stream(path, body), path == kMessages, bad);
  }
}

}  // namespace quern::testing
