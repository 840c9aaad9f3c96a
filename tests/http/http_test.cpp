// The transport, on loopback, with handlers that the tests steer.
#include <gmock/gmock.h>

#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <thread>

#include "base/error.h"
#include "http/client.h"
#include "server/http/multipart.h"
#include "server/http/server.h"
#include "support/errors.h"

namespace quern::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using Answer = std::shared_ptr<http::Responder>;

const std::string kChunked =
    "POST /echo HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n";

template <typename Item>
class Mailbox {
 public:
  void put(Item item) {
    const std::lock_guard lock(mutex_);
    items_.push_back(std::move(item));
    changed_.notify_one();
  }

  Item take() {
    std::unique_lock lock(mutex_);
    if (!changed_.wait_for(lock, 30s, [&] { return !items_.empty(); })) {
      throw std::logic_error("nothing came");
    }
    Item item = std::move(items_.front());
    items_.pop_front();
    return item;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Item> items_;
};

class Http : public ::testing::Test {
 protected:
  Http() {
    http::Router& router = site.router;
    router.post("/echo", [](auto& request, auto& answer) { answer->send({.body = request.body}); });
    router.get("/name/*",
               [](auto& request, auto& answer) { answer->send({.body = request.tail}); });
    router.get("/health", [](auto&, auto& answer) { answer->send({}); }, http::RouteKind::open);
    router.post("/held", [this](auto&, auto& answer) { held.put(answer); });
    router.post("/blocked", [this](auto&, auto& answer) {
      held.put(answer);
      answer->send({.body = gate.take()});
    });
    router.post("/fails/*", [](auto& request, auto& answer) {
      if (request.tail == "late") answer->open_stream({});
      fail(Fault::context_overflow, "too long \xff");
    });
    site.record = [this](const http::Outcome& outcome) { outcomes.put(outcome); };
  }

  ~Http() override { server.drain(); }

  HttpClient& connect() {
    if (!network.joinable()) network = std::jthread([this] { server.run(site); });
    return clients.emplace_back(server.port());
  }

  HttpReply ask(std::string_view request) { return connect().ask(request); }

  Answer hold(HttpClient& client) {
    client.write(http_request("POST", "/held"));
    return held.take();
  }

  Answer open_stream(HttpClient& client, http::Responder::Hook keep_alive = {}) {
    Answer answer = hold(client);
    answer->open_stream(std::move(keep_alive));
    EXPECT_THAT(client.read_head().header("content-type"), StartsWith("text/event-stream"));
    return answer;
  }

  void watch(const Answer& answer) {
    answer->on_disconnect([this] { disconnects.put(true); });
  }

  Mailbox<http::Outcome> outcomes;
  Mailbox<Answer> held;
  Mailbox<std::string> gate;
  Mailbox<bool> disconnects;
  http::Site site;
  http::Server server{"127.0.0.1", 0};
  std::jthread network;
  std::list<HttpClient> clients;
};

TEST_F(Http, OneConnectionTakesRequestsInTurnOrPipelined) {
  HttpClient& client = connect();
  const std::string large(3'000'000, 'x');
  const HttpReply first = client.ask(http_request("POST", "/echo?beta=true", large));
  EXPECT_TRUE(first.body == large);
  client.write(http_request("POST", "/echo", "a") + "\r\n" + http_request("GET", "/missing") +
               http_request("GET", "/name/owner%2Fmodel/q%3a4%"));
  const HttpReply second = client.read_reply();
  EXPECT_EQ(second.body, "a");
  EXPECT_EQ(client.read_reply().status, 404);
  EXPECT_EQ(client.read_reply().body, "owner/model/q:4%");
  EXPECT_THAT(first.header("x-request-id"), StartsWith("req_"));
  EXPECT_NE(first.header("x-request-id"), second.header("x-request-id"));
}

TEST_F(Http, AChunkedBodyMayBeSplitAnywhere) {
  const std::string request = kChunked + "3;note=1\r\nabc\r\n2\r\nde\r\n0\r\nTrailer: x\r\n\r\n";
  HttpClient& client = connect();
  for (size_t split = 1; split < request.size(); ++split) {
    client.write(request.substr(0, split));
    std::this_thread::sleep_for(1ms);
    ASSERT_EQ(client.ask(request.substr(split)).body, "abcde") << split;
  }
}

TEST_F(Http, ContinueComesOnlyForABodyThatWillBeTaken) {
  site.limits.body_bytes = 10;
  const std::string head = "POST /echo HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n";
  HttpClient& client = connect();
  EXPECT_EQ(client.ask(head + "Content-Length: 10\r\n\r\n").status, 100);
  EXPECT_EQ(client.ask("0123456789").body, "0123456789");
  const HttpReply refusal = client.ask(head + "Content-Length: 11\r\n\r\n");
  EXPECT_EQ(refusal.status, 413);
  EXPECT_THAT(refusal.body, HasSubstr("10 bytes"));
  EXPECT_THAT(refusal.body, HasSubstr("\"code\":\"request_too_large\""));
}

TEST_F(Http, HeadAndOptionsHaveNoBody) {
  HttpClient& client = connect();
  client.write(http_request("HEAD", "/name/abc"));
  EXPECT_EQ(client.read_head().header("content-length"), "3");
  EXPECT_EQ(client.ask(http_request("OPTIONS", "/name/abc")).header("allow"), "GET, HEAD, OPTIONS");
  EXPECT_EQ(client.ask(http_request("GET", "/echo")).header("allow"), "POST");
}

TEST_F(Http, EveryRefusalIsJsonWithAnId) {
  site.limits.body_bytes = 1000;
  const std::string line = "POST /echo HTTP/1.1\r\nHost: localhost\r\n";
  std::string many_headers;
  while (many_headers.size() < 40'000) many_headers += "a: b\r\n";
  const std::vector<std::pair<std::string, int>> cases = {
      {"\x16\x03\x01 not HTTP\r\n\r\n", 400},
      {"GET /health HTTP/1.1\r\n\r\n", 400},
      {line + "Content-Length: -1\r\n\r\n", 400},
      {line + "Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400},
      {line + "Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n", 400},
      {line + "Transfer-Encoding: gzip\r\n\r\n", 400},
      {kChunked + "1;" + std::string(60'000, 'a'), 400},
      {kChunked + "zz\r\n", 400},
      {http_request("GET", "/missing\xff"), 404},
      {http_request("DELETE", "/echo"), 405},
      {line + "Content-Length: 9000000000000000000\r\n\r\n", 413},
      {http_request("POST", "/echo", std::string(8'000'000, 'x')), 413},  // sent before reading
      {kChunked + "ffffffff\r\n" + std::string(1001, 'x'), 413},
      {http_request("POST", "/echo", "x", "Content-Encoding: gzip\r\n"), 415},
      {line + "a: " + std::string(40'000, 'b'), 431},
      {line + many_headers + "\r\n", 431},
      {kChunked + "0\r\n" + many_headers, 431}};
  for (const auto& [request, status] : cases) {
    SCOPED_TRACE(request.substr(0, 100));
    HttpClient& client = connect();
    EXPECT_TRUE(client.write(request));
    const HttpReply reply = client.read_reply();
    EXPECT_EQ(reply.status, status);
    EXPECT_THAT(reply.body, StartsWith("{\"error\":{\"message\":\""));
    EXPECT_EQ(reply.header("x-request-id"), outcomes.take().id);
  }
}

TEST_F(Http, AHandlersErrorIsInTheClientsDialect) {
  const std::string openai =
      "{\"error\":{\"message\":\"too long \uFFFD\",\"type\":\"invalid_request_error\","
      "\"param\":null,\"code\":\"context_length_exceeded\"}}";
  const HttpReply early = ask(http_request("POST", "/fails/early"));
  EXPECT_EQ(early.status, 400);
  EXPECT_EQ(early.body, openai);
  EXPECT_EQ(ask(http_request("POST", "/fails/late")).body, "data: " + openai + "\n\n");
  EXPECT_THAT(ask(http_request("POST", "/fails/late", "", "anthropic-version: 1\r\n")).body,
              StartsWith("event: error\ndata: {\"type\":\"error\""));
  const HttpReply missing = ask(http_request("POST", "/v1/messages/x"));
  EXPECT_THAT(missing.body, HasSubstr("\"type\":\"not_found_error\""));
  EXPECT_THAT(missing.body, EndsWith("\"request_id\":\"" + missing.header("x-request-id") + "\"}"));
}

TEST_F(Http, AnAnswerThatIsDroppedIsAVisibleFailure) {
  HttpClient& client = connect();
  hold(client);
  const HttpReply reply = client.read_reply();
  EXPECT_EQ(reply.status, 500);
  EXPECT_EQ(reply.header("x-should-retry"), "false");
  open_stream(client);
  EXPECT_THROW(client.read_chunk(), std::runtime_error);
}

TEST_F(Http, EachEventIsFlushedAndTheConnectionIsKept) {
  HttpClient& client = connect();
  const Answer answer = open_stream(client);
  answer->send_event("", "1");
  EXPECT_EQ(client.read_chunk(), "data: 1\n\n");
  answer->send_event("ping", "2");
  EXPECT_EQ(client.read_chunk(), "event: ping\ndata: 2\n\n");
  answer->report({.model = "tiny"});
  answer->close_stream();
  answer->send_event("", "too late");
  EXPECT_EQ(client.read_chunk(), "");
  EXPECT_EQ(outcomes.take().work.value().model, "tiny");
  EXPECT_EQ(client.ask(http_request("POST", "/echo", "next")).body, "next");
}

TEST_F(Http, EventsShareWritesWhenTheReaderIsBehind) {
  HttpClient& client = connect();
  const Answer answer = open_stream(client);
  std::string sent;
  const int events = 20'000;
  for (int event = 0; event < events; ++event) {
    const std::string data = std::to_string(event) + std::string(1000, 'x');
    answer->send_event("", data);
    sent += "data: " + data + "\n\n";
  }
  answer->close_stream();
  std::string received;
  int chunks = 0;
  for (std::string chunk; !(chunk = client.read_chunk()).empty(); ++chunks) received += chunk;
  EXPECT_TRUE(received == sent);
  EXPECT_LT(chunks, events / 2);
}

TEST_F(Http, AnOldClientGetsAStreamWithoutChunks) {
  HttpClient& client = connect();
  client.write("POST /fails/late HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
  EXPECT_EQ(client.read_head().header("connection"), "close");
  EXPECT_THAT(client.read_until_closed(), StartsWith("data: {"));
}

TEST_F(Http, ASilentStreamIsKeptAliveAndNeverTimedOut) {
  site.limits.keep_alive = 200ms;
  site.limits.idle = site.limits.patience = 1s;
  HttpClient& plain = connect();
  const Answer first = open_stream(plain);
  HttpClient& own = connect();
  const Answer second = hold(own);
  second->open_stream([second] { second->send_event("ping", "{}"); });
  own.read_head();
  for (int beat = 0; beat < 6; ++beat) {
    EXPECT_THAT(plain.read_chunk(), StartsWith(": keep-alive\n\n"));
    EXPECT_THAT(own.read_chunk(), StartsWith("event: ping\ndata: {}\n\n"));
  }
}

TEST_F(Http, ADisconnectIsNoticedWithoutAWrite) {
  site.limits.keep_alive = 1h;
  for (const bool streamed : {false, true}) {
    const Answer answer = streamed ? open_stream(connect()) : hold(connect());
    watch(answer);
    clients.clear();
    disconnects.take();
    watch(answer);  // a hook that is set too late still runs
    disconnects.take();
    streamed ? answer->close_stream() : answer->send({});
    EXPECT_EQ(outcomes.take().status, http::kClientGone);
  }
}

TEST_F(Http, HooksThatOwnTheirResponderDoNotLeakIt) {
  {
    const Answer answer = hold(connect());
    answer->open_stream([answer] {});
    answer->on_disconnect([answer] {});
  }
  clients.clear();
  EXPECT_EQ(outcomes.take().status, http::kClientGone);
}

TEST_F(Http, AReaderThatFallsTooFarBehindIsDropped) {
  site.limits.unsent_bytes = 100'000;
  site.limits.patience = 1h;
  const Answer answer = open_stream(connect());
  watch(answer);
  const std::string data(50'000, 'x');
  for (int event = 0; event < 2000; ++event) answer->send_event("", data);
  disconnects.take();
}

TEST_F(Http, AReaderThatStallsIsDropped) {
  site.limits.patience = 500ms;
  const Answer answer = open_stream(connect());
  watch(answer);
  answer->send_event("", std::string(40'000'000, 'x'));
  disconnects.take();
}

TEST_F(Http, IdleAndSlowClientsAreDropped) {
  site.limits.idle = site.limits.patience = 200ms;
  EXPECT_EQ(connect().read_until_closed(), "");
  for (const char* start :
       {"GET /health HTTP/1.1\r\na: ",
        "POST /echo HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999\r\n\r\n"}) {
    HttpClient& client = connect();
    client.write(start);
    int drips = 0;
    for (; drips < 500 && client.write("x"); ++drips) std::this_thread::sleep_for(20ms);
    EXPECT_LT(drips, 500) << start;
  }
}

TEST_F(Http, HealthAnswersWhileEveryWorkerIsBusy) {
  const int requests = 20;
  for (int request = 0; request < requests; ++request) {
    connect().write(http_request("POST", "/blocked"));
  }
  held.take();
  EXPECT_EQ(ask(http_request("GET", "/health")).status, 200);
  clients.pop_back();
  for (int request = 0; request < requests; ++request) gate.put("done");
  for (HttpClient& client : clients) EXPECT_EQ(client.read_reply().body, "done");
}

TEST_F(Http, ConnectionsOverTheLimitAreToldSo) {
  site.limits.connections = 1;
  EXPECT_EQ(ask(http_request("POST", "/echo")).status, 200);
  const HttpReply refusal = ask(http_request("POST", "/echo"));
  EXPECT_EQ(refusal.status, 503);
  EXPECT_EQ(refusal.header("retry-after"), "1");
  EXPECT_EQ(ask(http_request("GET", "/health")).status, 200);
}

TEST_F(Http, BodiesThatAreHeldAreBoundedTogether) {
  site.limits.body_bytes = 1000;
  site.limits.bodies_held = 1;
  const std::string body(600, 'x');
  connect().write(http_request("POST", "/blocked", body));
  held.take();
  EXPECT_EQ(ask(http_request("POST", "/echo", body)).status, 503);
  gate.put("");
  int tries = 0;
  while (ask(http_request("POST", "/echo", body)).status != 200) {
    ASSERT_LT(++tries, 100);
    std::this_thread::sleep_for(20ms);
  }
}

TEST_F(Http, DrainingEndsAnswersAndRefusesNewWork) {
  HttpClient& client = connect();
  const Answer answer = open_stream(client);
  HttpClient& idle = connect();
  server.drain();
  EXPECT_EQ(ask(http_request("POST", "/echo")).status, 503);
  EXPECT_EQ(ask(http_request("GET", "/health")).status, 200);
  answer->send_event("", "last");
  EXPECT_EQ(client.read_chunk(), "data: last\n\n");
  answer->close_stream();
  EXPECT_EQ(client.read_chunk(), "");
  network.join();
  EXPECT_EQ(idle.read_until_closed(), "");
}

TEST_F(Http, DrainingGivesUpAtItsLimit) {
  site.limits.drain = 100ms;
  const Answer answer = hold(connect());
  watch(answer);
  server.drain();
  network.join();
  disconnects.take();
}

TEST_F(Http, APortInUseIsNamed) {
  EXPECT_THAT(error_of([&] { http::Server("127.0.0.1", server.port()); }),
              HasSubstr("port " + std::to_string(server.port())));
}

TEST_F(Http, TheKeyIsNeededExceptForOpenRoutes) {
  site.access.api_key = "sesame";
  const std::vector<std::pair<std::string, int>> cases = {
      {"Authorization: Bearer sesame\r\n", 200},
      {"authorization: bearer sesame\r\n", 200},
      {"Authorization: Bearer other\r\nX-Api-Key: sesame\r\n", 200},
      {"", 401},
      {"Authorization: sesame\r\n", 401},
      {"x-api-key: \r\n", 401},
      {"x-api-key: sesam\r\n", 401},
      {"x-api-key: Sesame\r\n", 401},
      {"x-api-key: sesamesesame\r\n", 401}};
  for (const auto& [header, status] : cases) {
    EXPECT_EQ(ask(http_request("POST", "/echo", "", header)).status, status) << header;
  }
  EXPECT_THAT(ask(http_request("GET", "/missing")).body, HasSubstr("invalid_api_key"));
  EXPECT_EQ(ask(http_request("GET", "/health")).status, 200);
}

TEST_F(Http, ForeignHostsAreRefused) {
  site.access.hosts = {"box.test"};
  const std::vector<std::pair<std::string, int>> cases = {
      {"localhost:1", 200},    {"127.0.0.1:80", 200},   {"[::1]", 200},
      {"[::1]:80", 200},       {"BOX.test:80", 200},    {"other.test", 403},
      {"localhost.test", 403}, {"127.0.0.1.test", 403}, {"192.0.2.1", 403}};
  for (const auto& [host, status] : cases) {
    EXPECT_EQ(ask("GET /health HTTP/1.1\r\nHost: " + host + "\r\n\r\n").status, status) << host;
  }
  const http::Access exposed{.any_address = true};
  EXPECT_NO_THROW(exposed.check_host({.headers = {{"Host", "192.0.2.1:80"}}}));
  EXPECT_THROW(exposed.check_host({.headers = {{"Host", "other.test"}}}), http::HttpError);
}

TEST_F(Http, OnlyAllowedOriginsMayCall) {
  site.access = {.api_key = "sesame", .origins = {"https://app.test"}};
  const auto from = [&](const std::string& origin, const char* method, const char* headers) {
    return ask(http_request(method, "/echo", "", "Origin: " + origin + "\r\n" + headers));
  };
  const char* key = "x-api-key: sesame\r\n";
  EXPECT_EQ(from("http://localhost", "POST", key).status, 200);
  for (const char* origin : {"null", "http://localhost:3000", "http://app.test"}) {
    const HttpReply reply = from(origin, "POST", key);
    EXPECT_EQ(reply.status, 403) << origin;
    EXPECT_EQ(reply.header("access-control-allow-origin"), "");
    EXPECT_EQ(from(origin, "OPTIONS", "").status, 403) << origin;
  }
  const HttpReply preflight =
      from("https://app.test", "OPTIONS", "Access-Control-Request-Headers: x-api-key\r\n");
  EXPECT_EQ(preflight.status, 204);
  EXPECT_EQ(preflight.header("access-control-allow-headers"), "x-api-key");
  // A page must be able to read errors too.
  EXPECT_EQ(from("https://app.test", "POST", "").header("access-control-allow-origin"),
            "https://app.test");
}

http::Request form(const std::string& body,
                   const std::string& type = "Multipart/Form-Data; a=1; boundary=\"b;b\"") {
  return {.headers = {{"Content-Type", type}}, .body = body};
}

const std::string kForm =
    "--b;b\r\nContent-Disposition: form-data; name=model\r\n\r\n\r\n"
    "--b;b\r\nContent-Type: audio/wav\r\n"
    "content-disposition: form-data; filename=\"a; name=x.wav\"; name=\"file\"\r\n\r\n"
    "\r\n\r\n--b;\xff\r\n--b;b--";

TEST(Form, PartsKeepTheirBytes) {
  for (const std::string& body : {kForm, "preamble\r\n" + kForm + "\r\nepilogue"}) {
    const http::Request request = form(body);
    const auto parts = http::parse_form(request);
    ASSERT_EQ(parts.size(), 2U);
    EXPECT_EQ(parts[0].name, "model");
    EXPECT_EQ(parts[0].content, "");
    EXPECT_EQ(parts[1].name, "file");
    EXPECT_EQ(parts[1].filename, "a; name=x.wav");
    EXPECT_EQ(parts[1].content, "\r\n\r\n--b;\xff");
  }
}

TEST(Form, OneThatIsCutOrMalformedIsRefused) {
  std::vector<http::Request> requests = {form(kForm, "application/json"),
                                         form(kForm, "multipart/form-data"),
                                         form("--b;b\r\n\r\nnameless\r\n--b;b--")};
  for (size_t size = 0; size < kForm.size(); ++size)
    requests.push_back(form(kForm.substr(0, size)));
  std::string many;
  for (int part = 0; part < 300; ++part)
    many += "--b;b\r\nContent-Disposition: x; name=a\r\n\r\n\r\n";
  requests.push_back(form(many + "--b;b--"));
  for (const http::Request& request : requests) {
    EXPECT_THROW(http::parse_form(request), http::HttpError) << request.body;
  }
}

}  // namespace
}  // namespace quern::testing
