// What all routes share, and the routes that are not for conversations.
#include <cmath>
#include <cstring>
#include <thread>

#include "api/test_server.h"
#include "media/picture.h"
#include "server/api/base64.h"
#include "server/api/fields.h"
#include "server/http/server.h"
#include "support/sounds.h"

namespace quern::testing {
namespace {

const Json kHello = with(chat_of("Hello"), {{"max_tokens", 1}});
const std::string kPicture = "tests/fixtures/models/gemma4-media/wide.png";

Json pointing_at(const std::string& url) {
  return with(kHello,
              chat_of(Json::array({{{"type", "image_url"}, {"image_url", {{"url", url}}}}})));
}
constexpr const char* kUrlParam = "messages[0].content[0].image_url.url";

TEST(Fields, KeepKeyOrderAndNumbersAndDecodeEscapes) {
  const api::Document document(
      R"({"a": 0, "a": {"z": [1.50, -2, null], "b": "\ud83d\ude00\n\u0001\"", "": {}}})");
  EXPECT_EQ(document.root()["a"].json(), R"({"z":[1.50,-2,null],"b":"😀\n\u0001\"","":{}})");
  EXPECT_EQ(document.root()["a"]["z"].items().at(2).name(), "a.z[2]");
  EXPECT_FALSE(document.root()["a"]["z"].items().at(2)["deeper"]);
}

TEST(Base64, RoundTripsAndRefusesOtherText) {
  EXPECT_EQ(api::encode_base64("\xFB\xFF\xFE!"), "+//+IQ==");
  EXPECT_EQ(api::decode_base64("-__-\r\nIQ"), "\xFB\xFF\xFE!");
  for (std::string bytes; bytes.size() < 256; bytes += static_cast<char>(255 - bytes.size())) {
    EXPECT_EQ(api::decode_base64(api::encode_base64(bytes)), bytes);
  }
  for (const char* text : {"A", "AA=A", "AA*A", "é"})
    EXPECT_FALSE(api::decode_base64(text)) << text;
}

TEST(Bodies, ThatAreNotJsonOrTooDeepAreRefused) {
  TestServer server;
  std::string many = R"({"a":[)";
  for (size_t i = 0; i < api::Document::kMostValues; ++i) many += "0,";
  const std::pair<std::string, const char*> cases[] = {
      {"", "not JSON"},
      {std::string("{}") + '\0' + "{}", "a zero byte"},
      {R"({"a": 1,})", "at byte 9"},
      {"{\"a\": \"\xFF\"}", "UTF-8"},
      {R"({"a": "\ud83d"})", "surrogate"},
      {R"({"a": 1e999})", "overflow"},
      {"[]", "must be a JSON object"},
      {std::string(100'000, '['), "nested 100000 deep, but the limit is 128"},
      {many + "0]}", "2000000"}};
  for (const auto& [body, words] : cases) {
    const Received reply = server.begin({.method = "POST", .path = kChat, .body = body})->wait();
    EXPECT_EQ(reply.status, 400);
    EXPECT_THAT(reply.error(), HasSubstr(words));
  }
}

TEST(Statuses, TellAClientWhetherToTryAgain) {
  TestServer server({.service = {.streams = 1, .queue = 1}});
  const Received unknown = server.post(kChat, with(kHello, {{"model", "gpt"}}));
  EXPECT_EQ(unknown.status, 404);
  EXPECT_EQ(unknown.body["error"]["code"], "model_not_found");
  EXPECT_THAT(unknown.error(), HasSubstr("scripted"));
  expect_refusals(server, kEmbeddings, {{"input", "a"}},
                  {{{{"model", "scripted"}}, "model", "embed"}});

  server.device().hold_after(0);
  const auto running = server.begin(kChat, kHello);
  const auto queued = server.begin(kChat, kHello);
  const Received full = server.stream(kChat, kHello);
  EXPECT_EQ(full.status, 429);
  EXPECT_TRUE(full.headers.contains("Retry-After"));
  server.service().drain();
  EXPECT_EQ(server.post(kMessages, kHello).body["error"]["type"], "overloaded_error");
  server.device().release();
  EXPECT_EQ(queued->wait().status, 200);
}

TEST(Models, AreListedAndFoundByNamesWithSlashes) {
  TestServer server({{{.name = "acme/tiny", .aliases = {"claude-*"}, .context = 512},
                      fixture("encoders/bert"),
                      fixture("models/gemma4-e")}});
  const Json list = server.get("/v1/models").body;
  EXPECT_EQ(list.at("object"), "list");
  const Json& models = list.at("data");
  ASSERT_EQ(models.size(), 3);
  EXPECT_EQ(models[0].at("context_length"), 512);
  EXPECT_EQ(models[1].at("output_modalities")[0], "embedding");
  EXPECT_EQ(models[2].at("input_modalities"), R"(["text", "image", "video", "audio"])"_j);
  EXPECT_EQ(server.get("/v1/models/acme/tiny").body, models[0]);
  EXPECT_EQ(server.get("/v1/models/acme").status, 404);
  EXPECT_EQ(server.post(kMessages, with(kHello, {{"model", "claude-x"}})).body.at("model"),
            "acme/tiny");
}

TEST(Tokens, GoToIdsAndBack) {
  TestServer server;
  const auto tokens = [&](const Json& changes) {
    return server.post("/tokenize", with({{"content", "é<s>"}}, changes)).body.at("tokens");
  };
  EXPECT_EQ(tokens(Json::object()), "[195, 169, 256]"_j);
  EXPECT_EQ(tokens({{"parse_special", false}}), "[195, 169, 60, 115, 62]"_j);
  EXPECT_EQ(tokens({{"with_pieces", true}}), R"([{"id": 195, "piece": [195]},
    {"id": 169, "piece": [169]}, {"id": 256, "piece": "<s>"}])"_j);
  EXPECT_EQ(server.post("/detokenize", {{"tokens", {195, 169, 256, 195}}}).body.at("content"),
            "é<s>\uFFFD");
  EXPECT_EQ(server.post("/detokenize", {{"tokens", {9999}}}).status, 400);
}

TEST(Media, UrlsAndFilesAreOffUnlessEnabled) {
  TestServer server;
  expect_refusals(server, kChat, kHello,
                  {
                      {pointing_at("HTTPS://pictures.invalid/a.png"), kUrlParam, "--allow-urls"},
                      {pointing_at("file://" + std::filesystem::absolute(kPicture).string()),
                       kUrlParam, "--allow-files"},
                      {pointing_at(kPicture), kUrlParam, "expected a data: URL"},
                      {pointing_at("data:image/png,abc"), kUrlParam, "base64"},
                      {pointing_at("data:image/png;base64,a*"), kUrlParam, "not valid base64"},
                      {chat_of(std::vector(129, picture_part(read_file(kPicture)))),
                       "messages[0].content[128].image_url.url", "128"},
                  });
  const Received blind =
      server.post(kChat, chat_of(Json::array({picture_part(read_file(kPicture))})));
  EXPECT_EQ(blind.status, 400) << blind.text;
}

TEST(Media, FilesAreReadOnlyInsideTheirFolders) {
  const TemporaryFolder folder;
  const std::string picture = read_file(kPicture);
  folder.write("open/a b.png", picture);
  folder.write("open/large.png", picture + std::string(20'000, '\0'));
  std::filesystem::create_symlink(folder.write("opener/b.png", picture),
                                  folder.path() / "open/link");
  TestServer server({.models = {fixture("models/gemma4-e")},
                     .api = {.allow_files = {folder.path() / "open/"}, .fetch_bytes = 20'000}});
  const auto at = [&](const char* path) {
    return pointing_at("file://" + (folder.path() / path).string());
  };
  EXPECT_EQ(server.post(kChat, at("open/a%20b.png")).status, 200);
  std::vector<BadRequest> cases{{at("open/large.png"), kUrlParam, "20000 bytes"}};
  for (const char* path :
       {"opener/b.png", "open/../opener/b.png", "open/link", "open/no", "open"}) {
    cases.push_back({at(path), kUrlParam, "is not a file in a folder"});
  }
  expect_refusals(server, kChat, kHello, cases);
}

/// Serves a picture, a large one and silence on a loopback port of its own.
class PictureHost {
 public:
  PictureHost() {
    http::Site site;
    site.router.get(
        "/*",
        [this](const http::Request& request, const auto& responder) {
          const std::string picture = read_file(kPicture);
          if (request.tail == "picture") return responder->send({.body = picture});
          if (request.tail == "large") return responder->send({.body = picture + picture});
          if (request.tail != "silence") return responder->send({.status = 404});
          unanswered_ = responder;
        },
        http::RouteKind::open);
    thread_ = std::thread([this, site]() mutable { server_.run(std::move(site)); });
  }

  ~PictureHost() {
    server_.drain();
    thread_.join();
  }

  std::string url() const { return server_.url(); }

 private:
  http::Server server_{"127.0.0.1", 0};
  std::shared_ptr<http::Responder> unanswered_;
  std::thread thread_;
};

TEST(Media, FetchesReachOnlyPublicHostsUnlessAllowed) {
  if (QUERN_DOWNLOADS == 0) GTEST_SKIP() << "built without libcurl";
  const PictureHost host;
  TestServer server({.api = {.urls = api::UrlReach::public_hosts}});
  const std::string port = host.url().substr(host.url().rfind(':'));
  for (const std::string name : {"127.0.0.1", "localhost", "0x7f.1", "[::ffff:127.0.0.1]"}) {
    expect_refusals(server, kChat, kHello,
                    {{pointing_at(fmt::format("http://{}{}/picture", name, port)), kUrlParam,
                      "--allow-private-urls"}});
  }
}

TEST(Media, FetchesAreBoundedInSizeAndTime) {
  if (QUERN_DOWNLOADS == 0) GTEST_SKIP() << "built without libcurl";
  const PictureHost host;
  TestServer server({.models = {fixture("models/gemma4-e")},
                     .api = {.urls = api::UrlReach::anywhere,
                             .fetch_bytes = 20'000,
                             .fetch_time = std::chrono::seconds(2)}});
  EXPECT_EQ(server.post(kChat, pointing_at(host.url() + "/picture")).status, 200);
  EXPECT_THAT(server.post(kChat, pointing_at(host.url() + "/large")).error(),
              HasSubstr("20000 bytes"));
  EXPECT_THAT(server.post(kChat, pointing_at(host.url() + "/gone")).error(),
              HasSubstr("status 404"));
  EXPECT_THAT(server.post(kChat, pointing_at(host.url() + "/silence")).error(),
              HasSubstr("2000 ms"));
}

TEST(Embeddings, AreUnitVectorsInEitherEncoding) {
  TestServer server({{fixture("encoders/gemma2")}});
  const auto vector_of = [&](const Json& changes) {
    const Json reply = server.post(kEmbeddings, with({{"input", {"a cat", "rain"}}}, changes)).body;
    EXPECT_EQ(reply.at("data").at(1).at("index"), 1);
    EXPECT_GT(reply.at("usage").at("total_tokens"), 2);
    return reply["data"][1].at("embedding");
  };
  const std::vector<float> whole = vector_of(Json::object());
  const std::string bytes =
      api::decode_base64(vector_of({{"encoding_format", "base64"}}).get<std::string>()).value();
  ASSERT_EQ(bytes.size(), whole.size() * sizeof(float));
  EXPECT_EQ(std::memcmp(bytes.data(), whole.data(), bytes.size()), 0);
  const std::vector<float> cut = vector_of({{"dimensions", 2}});
  EXPECT_NEAR(std::hypot(cut.at(0), cut.at(1)), 1, 1e-5);
  EXPECT_NEAR(cut[0] / cut[1], whole[0] / whole[1], 1e-3);
  EXPECT_NE(vector_of({{"prompt_name", "query"}}), Json(whole));

  const Json ids =
      server.post("/tokenize", {{"content", "rain"}, {"add_special", true}}).body["tokens"];
  EXPECT_EQ(server.post(kEmbeddings, {{"input", ids}}).body.at("data"),
            server.post(kEmbeddings, {{"input", "rain"}}).body.at("data"));
  expect_refusals(server, kEmbeddings, {{"input", "a"}},
                  {
                      {{{"input", ""}}, "input", "empty"},
                      {{{"input", Json::array()}}, "input", "empty"},
                      {{{"input", {"a", ""}}}, "input[1]", "empty"},
                      {{{"input", std::vector<std::string>(2049, "a")}}, "input", "2048"},
                      {{{"dimensions", 9999}}, "dimensions", "9999"},
                      {{{"prompt_name", "poem"}}, "prompt_name", "query"},
                      {{{"encoding_format", "int8"}}, "encoding_format", "base64"},
                  });
}

TEST(Rerank, GivesTheBestFirst) {
  TestServer server({{fixture("encoders/reranker")}});
  const Json request = R"({"query": "cats", "documents": ["a dog", {"text": "a cat"}, "rain"]})"_j;
  const Json results = server.post("/v1/rerank", request).body.at("results");
  ASSERT_EQ(results.size(), 3);
  const std::vector<std::string> texts{"a dog", "a cat", "rain"};
  for (const Json& result : results)
    EXPECT_EQ(result["document"]["text"], texts.at(result["index"]));
  EXPECT_GT(results[0].at("relevance_score"), results[1].at("relevance_score"));
  EXPECT_GT(results[1].at("relevance_score"), results[2].at("relevance_score"));
  Json best = results[0];
  best.erase("document");
  EXPECT_EQ(server.post("/rerank", with(request, {{"top_n", 1}, {"return_documents", false}}))
                .body.at("results"),
            Json::array({best}));
}

MediaSource source_of(const std::string& base64) {
  return {"the picture", api::decode_base64(base64).value()};
}

TEST(Images, ComeInEachFormatWholeOrStreamed) {
  TestServer server({{fixture("pictures/z-image")}});
  const Json request = R"({"prompt": "a mill", "size": "64x32", "steps": 4, "seed": 7})"_j;
  const Json pair = server.post(kImages, with(request, {{"n", 2}})).body.at("data");
  const std::string first = pair.at(0).at("b64_json");
  EXPECT_EQ(decode_picture(source_of(first)).size, (PictureSize{64, 32}));
  EXPECT_THAT(api::decode_base64(first).value(), ::testing::HasSubstr("Seed: 7"));
  EXPECT_NE(pair.at(1).at("b64_json"), first);
  EXPECT_EQ(server.post(kImages, with(request, {{"seed", 8}})).body["data"][0], pair[1]);
  EXPECT_EQ(
      server.post(kImages, with(request, {{"response_format", "url"}})).body["data"][0]["url"],
      "data:image/png;base64," + first);
  const Json webp = server.post(kImages, with(request, {{"output_format", "webp"}})).body;
  EXPECT_EQ(source_of(webp["data"][0]["b64_json"]).format().codec, Codec::webp);

  const Received stream = server.stream(kImages, with(request, {{"partial_images", 2}}));
  ASSERT_THAT(stream.names,
              ElementsAre("image_generation.partial_image", "image_generation.partial_image",
                          "image_generation.completed"));
  EXPECT_EQ(stream.events[1].at("partial_image_index"), 1);
  EXPECT_EQ(stream.events[2].at("b64_json"), first);

  const auto steps_at = [&](const char* quality) {
    const Json changes = {{"steps", nullptr}, {"quality", quality}, {"progress", true}};
    return server.stream(kImages, with(request, changes)).events.at(0).at("steps");
  };
  EXPECT_LT(steps_at("low"), steps_at("auto"));
  expect_refusals(server, kImages, request,
                  {
                      {{{"size", "65x32"}}, "size", "64x32"},
                      {{{"size", "64"}}, "size", "WIDTHxHEIGHT"},
                      {{{"prompt", nullptr}}, "prompt", "missing"},
                      {{{"output_format", "gif"}}, "output_format", "png"},
                      {{{"background", "transparent"}}, "background", "opaque"},
                  });
}

TEST(Transcriptions, ComeInEachFormatWholeOrStreamed) {
  TestServer server({{fixture("models/gemma4-e")}});
  const std::string clip = wav_of_bursts(1.5);
  const Json plain = server.say("one two").transcribe(clip, {{"temperature", "0.0"}}).body;
  EXPECT_EQ(plain.at("text"), "one two");
  EXPECT_GT(plain.at("usage").at("input_tokens"), 37);
  EXPECT_EQ(server.say("one two").transcribe(clip, {{"response_format", "text"}}).text, "one two");
  const Json verbose =
      server.say("eins")
          .transcribe(clip, {{"response_format", "verbose_json"}, {"language", "de"}})
          .body;
  EXPECT_EQ(verbose.at("language"), "de");
  EXPECT_EQ(verbose.at("duration"), 1.5);

  const Received stream = server.say("one two").transcribe(clip, {{"stream", "true"}});
  EXPECT_THAT(stream.outline(), ElementsAre("transcript.text.delta", "transcript.text.done"));
  EXPECT_EQ(stream.joined("/delta"), "one two");
  EXPECT_EQ(stream.joined("/text"), "one two");

  const auto param_of = [](const Received& reply) { return reply.body.at("error").at("param"); };
  EXPECT_EQ(param_of(server.transcribe(clip, {{"response_format", "srt"}})), "response_format");
  EXPECT_EQ(param_of(server.transcribe(clip, {{"timestamp_granularities[]", "word"}})),
            "timestamp_granularities");
  EXPECT_EQ(param_of(server.transcribe(clip, {{"temperature", "warm"}})), "temperature");
  EXPECT_EQ(param_of(server.transcribe("")), "file");
  EXPECT_EQ(param_of(server.transcribe(read_file(kPicture))), "file");
}

TEST(Transcriptions, OfALongRecordingAreNotCutShort) {
  const TemporaryFolder folder;
  const ModelSource model = copy_of("models/gemma4-e", folder);
  Json config = Json::parse(read_file(model.path / "config.json"));
  config["text_config"]["max_position_embeddings"] = 2048;  // room for a clip of 30 s
  folder.write("gemma4-e/config.json", config.dump());
  const Json reply = TestServer({{model}})
                         .transcribe(wav_of_bursts(34), {{"response_format", "verbose_json"}})
                         .body;
  EXPECT_EQ(reply.at("duration"), 34);
}

}  // namespace
}  // namespace quern::testing
