#include <csignal>
#include <future>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/file_lock.h"
#include "checkpoint/hub/http.h"
#include "cli/process.h"
#include "hub/hub_test.h"
#include "hub/mock_hub.h"
#include "support/texts.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr char kModel[] = "acme/tiny";
constexpr char kWeights[] = "model.safetensors";
constexpr char kLlamaConfig[] = R"({"model_type": "llama"})";  // the program checks the family

auto from(size_t offset) {
  return Field(&Request::offset, offset);
}

auto authorized_as(const std::string& value) {
  return Field(&Request::authorization, value);
}

auto always(const Response& fixed) {
  return [fixed](const Request&, Response& response) { response = fixed; };
}

std::set<std::string> names_in(const fs::path& folder) {
  std::set<std::string> names;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_directory()) names.insert(entry.path().lexically_relative(folder));
  }
  return names;
}

class HubDownload : public HubTest {
 protected:
  HubDownload() {
    for (int i = 0; weights_.size() < 100'000; ++i) weights_ += std::to_string(i);
    hub_.files = {{"config.json", "{}"},
                  {"tokenizer.json", "vocabulary"},
                  {"tokenizer_config.json", "settings"},
                  {kWeights, weights_}};
    set("HF_ENDPOINT", hub_.url() + "/");
  }

  void expect_weights() const { EXPECT_TRUE(read_file(locate(kModel) / kWeights) == weights_); }
  fs::path blob() const { return repository() / "blobs" / hub_.blob(kWeights); }
  void leave_partial(const std::string& content) const {
    home_.write(blob() += ".incomplete", content);
  }

  MockHub hub_;
  std::string weights_;
};

TEST_F(HubDownload, WritesTheStandardLayoutWithOnlyTheFilesNeeded) {
  for (const char* unneeded :
       {"README.md", "pytorch_model.bin", "consolidated.safetensors", "original/config.json",
        "original/model.safetensors", "metal/model.bin", "onnx/model.onnx", "m-Q8_0.gguf"}) {
    hub_.files[unneeded] = unneeded;
  }
  const fs::path folder = locate(kModel);
  EXPECT_EQ(folder, repository() / "snapshots" / hub_.commit);
  EXPECT_THAT(names_in(folder),
              ElementsAre("config.json", kWeights, "tokenizer.json", "tokenizer_config.json"));
  EXPECT_EQ(read_file(repository() / "refs/main"), hub_.commit);
  // `git hash-object` of "{}".
  EXPECT_EQ(fs::read_symlink(folder / "config.json"),
            "../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b");
  EXPECT_THAT(names_in(repository() / "blobs"), SizeIs(4));
  expect_weights();
}

TEST_F(HubDownload, FollowsTheShardIndexUnlessItIsStale) {
  hub_.files["model.safetensors.index.json"] = R"({"weight_map": {"w": "part #1.safetensors"}})";
  EXPECT_TRUE(fs::exists(locate(kModel) / kWeights));
  remove_cached_model(kModel);
  hub_.files["part #1.safetensors"] = "shard";
  EXPECT_EQ(read_file(locate(kModel) / "part #1.safetensors"), "shard");
  EXPECT_THAT(hub_.requests(kWeights), SizeIs(1));
}

TEST_F(HubDownload, CompletesAPartlyCachedModelAndThenNeedsNoNetwork) {
  EXPECT_FALSE(fs::exists(locate(kModel, Need::vocabulary) / kWeights));
  expect_weights();
  EXPECT_THAT(hub_.requests("tokenizer.json"), SizeIs(1));
  const size_t requests = hub_.requests().size();
  expect_weights();
  fs::remove_all(repository() / ".quern");  // As if another tool had fetched it.
  expect_weights();
  EXPECT_THAT(hub_.requests(), SizeIs(requests));
}

TEST_F(HubDownload, FetchesEveryPartOfOneGgufVariant) {
  hub_.files = {{"Q8_0/m-Q8_0-00001-of-00002.gguf", "first"},
                {"Q8_0/m-Q8_0-00002-of-00002.gguf", "second"},
                {"m-Q4_K_M.gguf", "small"}};
  const fs::path first = locate("acme/tiny:q8_0");
  EXPECT_EQ(read_file(first), "first");
  EXPECT_THAT(names_in(first.parent_path().parent_path()), SizeIs(2));
  EXPECT_THAT(refusal("acme/tiny:Q5_0"), HasSubstr("one of Q8_0, Q4_K_M"));

  hub_.commit.assign(40, 'b');
  EXPECT_EQ(read_file(locate(kModel)), "small");
  EXPECT_THAT(list_cached_models(), ElementsAre(Field(&CachedModel::name, "acme/tiny:Q8_0"),
                                                Field(&CachedModel::name, "acme/tiny:Q4_K_M")));
}

TEST_F(HubDownload, FetchesOneMmprojWithAGgufAndRemovesItWithTheLast) {
  hub_.files = {{"Q8_0/m-Q8_0.gguf", "large"},
                {"m-Q4_0.gguf", "small"},
                {"mmproj-F32.gguf", "wide"},
                {"mmproj-BF16.gguf", "towers"}};
  const fs::path folder = locate(kModel, Need::vocabulary).parent_path();
  EXPECT_THAT(names_in(folder), ElementsAre("m-Q4_0.gguf"));
  set("HF_HUB_OFFLINE", "1");
  EXPECT_EQ(locate(kModel), folder / "m-Q4_0.gguf");
  set("HF_HUB_OFFLINE", "0");
  locate(kModel);
  EXPECT_THAT(names_in(folder), ElementsAre("m-Q4_0.gguf", "mmproj-BF16.gguf"));
  EXPECT_THAT(list_cached_models(), ElementsAre(Field(&CachedModel::bytes, 5 + 6)));
  const size_t requests = hub_.requests().size();
  locate(kModel);
  EXPECT_THAT(hub_.requests(), SizeIs(requests));

  locate("acme/tiny:Q8_0");
  EXPECT_THAT(hub_.requests("mmproj-BF16.gguf"), SizeIs(1));
  EXPECT_EQ(remove_cached_model("acme/tiny:Q4_0"), 5);
  EXPECT_EQ(remove_cached_model("acme/tiny:Q8_0"), 5 + 6);
}

TEST_F(HubDownload, FetchesTheProcessorsSettings) {
  hub_.files["processor_config.json"] = "{}";
  EXPECT_THAT(names_in(locate(kModel)), ::testing::Contains("processor_config.json"));
}

TEST_F(HubDownload, FetchesTheModulesOfSentenceTransformers) {
  const std::set<std::string> needed{
      "modules.json",          "sentence_bert_config.json", "config_sentence_transformers.json",
      "1_Pooling/config.json", "2_Dense/config.json",       "2_Dense/model.safetensors"};
  for (const std::string& name : needed) hub_.files[name] = name;
  hub_.files["2_Dense/pytorch_model.bin"] = hub_.files["onnx/config.json"] = "unneeded";
  const std::set<std::string> fetched = names_in(locate(kModel));
  EXPECT_THAT(fetched, ::testing::IsSupersetOf(needed));
  EXPECT_THAT(fetched, SizeIs(needed.size() + 4));
}

TEST_F(HubDownload, PullUpdatesOnlyOnceTheNewCommitIsWhole) {
  const fs::path earlier = locate(kModel);
  hub_.commit.assign(40, 'b');
  hub_.files[kWeights] = "retrained";
  hub_.faults[kWeights] = always({.status = 404});
  EXPECT_THAT(error_of([] { pull_model(kModel, {}); }), HasSubstr("HTTP 404"));
  EXPECT_EQ(locate(kModel), earlier);
  hub_.faults.clear();
  pull_model(kModel, {});
  EXPECT_EQ(read_file(locate(kModel) / kWeights), "retrained");
  EXPECT_THAT(hub_.requests("tokenizer.json"), SizeIs(1));
}

TEST_F(HubDownload, ARefusedConfigCostsNoWeights) {
  const auto check = [](const fs::path& config) {
    fail(Fault::unsupported, "refused {}", read_file(config));
  };
  EXPECT_EQ(error_of([&] { locate_model(kModel, Need::model, {}, check); }), "refused {}");
  EXPECT_THAT(hub_.requests(kWeights), IsEmpty());
}

TEST_F(HubDownload, ResumesAfterDroppedConnections) {
  hub_.faults[kWeights] = [](const Request&, Response& response) { response.cut_after = 40'000; };
  expect_weights();
  EXPECT_THAT(hub_.requests(kWeights), ElementsAre(from(0), from(40'000), from(80'000)));
}

TEST_F(HubDownload, ResumesAfterBeingCancelled) {
  hub_.faults[kWeights] = [](const Request&, Response& response) { response.cut_after = 60'000; };
  const auto cancel = [&](std::string_view, int64_t done, int64_t total) {
    if (total == std::ssize(weights_) && done == 60'000) fail(Fault::cancelled, "stop");
  };
  EXPECT_EQ(error_of([&] { locate_model(kModel, Need::model, cancel); }), "stop");
  EXPECT_FALSE(fs::exists(blob()));
  expect_weights();
  EXPECT_THAT(hub_.requests(kWeights), ElementsAre(from(0), from(60'000)));
}

TEST_F(HubDownload, ResumesFromAServerThatIgnoresRanges) {
  leave_partial(weights_.substr(0, 777));
  hub_.faults[kWeights] = always({.body = weights_});
  expect_weights();
  EXPECT_THAT(hub_.requests(kWeights), ElementsAre(from(777)));
}

TEST_F(HubDownload, StartsAgainWhenTheEarlierPartWasWrong) {
  for (const std::string& partial : {std::string("wrong"), weights_ + "too long"}) {
    leave_partial(partial);
    expect_weights();
    remove_cached_model(kModel);
  }
  EXPECT_THAT(hub_.requests(kWeights), ElementsAre(from(5), from(0), from(0)));
}

TEST_F(HubDownload, KeepsNothingThatFailsItsChecksum) {
  for (const std::string file : {"config.json", kWeights}) {
    hub_.faults = {{file, [](const Request&, Response& response) { response.body[1] = '!'; }}};
    EXPECT_THAT(refusal(kModel), AllOf(HasSubstr(file), HasSubstr("checksum")));
    EXPECT_THAT(names_in(repository() / "blobs"), Each(::testing::Not(HasSubstr(hub_.blob(file)))));
  }
  hub_.faults = {{kWeights, always({.body = weights_ + "more"})}};
  EXPECT_THAT(refusal(kModel), HasSubstr("the server sent bytes"));
}

TEST_F(HubDownload, FetchesAFileAgainWhenAByteHasFlipped) {
  hub_.faults[kWeights] = [first = true](const Request&, Response& response) mutable {
    if (std::exchange(first, false)) response.body[50'000] ^= 4;
  };
  expect_weights();
  EXPECT_THAT(hub_.requests(kWeights), ElementsAre(from(0), from(0)));
}

TEST_F(HubDownload, ResumesAfterAKill) {
  hub_.files["config.json"] = kLlamaConfig;
  std::promise<void> resuming;
  hub_.faults[kWeights] = [&, seen = 0](const Request&, Response& response) mutable {
    if (++seen == 1) response.cut_after = 60'000;
    if (seen != 2) return;
    response = {503, "", "Retry-After: 60\r\n"};
    resuming.set_value();
  };
  Terminal pull({"pull", kModel});
  ASSERT_EQ(resuming.get_future().wait_for(std::chrono::minutes(1)), std::future_status::ready);
  pull.signal(SIGKILL);
  EXPECT_EQ(pull.finish(), 128 + SIGKILL);
  EXPECT_THAT(list_cached_models(), IsEmpty());
  expect_weights();
  // What the killed program still held in its buffer is fetched again.
  EXPECT_GT(hub_.requests(kWeights).back().offset, 40'000);
}

TEST_F(HubDownload, ResumesAfterTheDiskHasFilled) {
  hub_.files["config.json"] = kLlamaConfig;
  const Result full = run_quern({"pull", kModel}, {.caps = {.file_bytes = 70'000}});
  EXPECT_EQ(full.code, 1);
  EXPECT_THAT(full.err, HasSubstr("cannot write " + blob().string()));
  EXPECT_THAT(list_cached_models(), IsEmpty());
  expect_weights();
  EXPECT_THAT(hub_.requests(kWeights), ElementsAre(from(0), from(70'000)));
}

TEST_F(HubDownload, RetriesABusyServerButNotForEver) {
  const auto busy_twice = [](int status) {
    return [status, left = 2](const Request&, Response& response) mutable {
      if (left-- > 0) response = {status, "busy", "Retry-After: 0\r\n"};
    };
  };
  hub_.faults = {{"/revision/", busy_twice(429)}, {kWeights, busy_twice(503)}};
  expect_weights();
  hub_.faults = {{"/revision/", always({500, "", "Retry-After: 0\r\n"})}};
  EXPECT_THAT(error_of([] { pull_model(kModel, {}); }), HasSubstr("HTTP 500"));
  EXPECT_THAT(hub_.requests("/revision/main"), SizeIs(3 + 6));
}

TEST_F(HubDownload, WaitsForAnotherDownloadOfTheSameFile) {
  std::optional<FileLock> other;
  other.emplace(home_.path() / "hub/.locks/models--acme--tiny" / (hub_.blob(kWeights) + ".lock"));
  ASSERT_TRUE(other->try_lock());
  locate_model(kModel, Need::model, [&](std::string_view what, int64_t, int64_t) {
    if (!what.starts_with("waiting")) return;
    home_.write(blob(), weights_);
    other.reset();
  });
  expect_weights();
  EXPECT_THAT(hub_.requests(kWeights), IsEmpty());
}

TEST_F(HubDownload, SeveralPullsAtOnceFetchEachFileOnce) {
  std::vector<std::future<fs::path>> pulls(4);
  for (auto& pull : pulls)
    pull = std::async(std::launch::async, [] { return pull_model(kModel, {}); });
  for (auto& pull : pulls) EXPECT_TRUE(read_file(pull.get() / kWeights) == weights_);
  EXPECT_THAT(hub_.requests(kWeights), SizeIs(1));
}

TEST_F(HubDownload, ChecksForDiskSpaceFirst) {
  hub_.faults["/tree/"] = [&](const Request&, Response& response) {
    const std::string size = fmt::format("\"size\": {}", weights_.size());
    response.body.insert(response.body.find(size) + size.size(), 10, '0');
  };
  EXPECT_THAT(refusal(kModel), AllOf(HasSubstr("needs 1000000.0 GB"), HasSubstr("free")));
  EXPECT_THAT(hub_.requests(kWeights), IsEmpty());
}

TEST_F(HubDownload, TheTokenGoesToTheHubAlone) {
  MockHub storage;
  storage.files = hub_.files;
  hub_.faults[kWeights] = [&](const Request& request, Response& response) {
    response = {302, "moved", "Location: " + storage.url() + request.target + "\r\n"};
  };
  hub_.faults["/tree/"] = [&](const Request& request, Response& response) {
    response.headers = "Link: <" + storage.url() + request.target + ">; rel=\"next\"\r\n";
  };
  home_.write("token", utf16(u"from-file\r\n"));
  leave_partial(weights_.substr(0, 9));
  expect_weights();
  EXPECT_THAT(hub_.requests(), Each(authorized_as("Bearer from-file")));
  EXPECT_THAT(storage.requests(),
              ElementsAre(authorized_as(""), AllOf(authorized_as(""), from(9))));
  set("HF_TOKEN", "from-variable");
  pull_model(kModel, {});
  EXPECT_THAT(hub_.requests().back(), authorized_as("Bearer from-variable"));
}

TEST_F(HubDownload, GoesThroughTheProxy) {
  const MockHub bypassed;
  set("HF_ENDPOINT", bypassed.url());
  set("http_proxy", hub_.url());
  expect_weights();
  EXPECT_THAT(bypassed.requests(), IsEmpty());
}

TEST_F(HubDownload, AGuardJudgesEachConnectionAndNoProxyHidesOne) {
  const MockHub proxy;
  const MockHub elsewhere;
  set("http_proxy", proxy.url());
  hub_.faults["/moved"] = [&](const Request&, Response& response) {
    response = {302, "moved", "Location: " + elsewhere.url() + "/there\r\n"};
  };
  std::vector<std::vector<int>> judged;
  const auto only_the_first = [&](IpAddress address) {
    judged.emplace_back(address.begin(), address.end());
    return judged.size() == 1;
  };
  EXPECT_TRUE(
      hub::http_get({.url = hub_.url() + "/moved", .tick = [] {}, .may_connect = only_the_first})
          .barred);
  EXPECT_THAT(judged, AllOf(SizeIs(2), Each(ElementsAre(127, 0, 0, 1))));
  EXPECT_THAT(hub_.requests(), SizeIs(1));
  EXPECT_THAT(elsewhere.requests(), IsEmpty());
  EXPECT_THAT(proxy.requests(), IsEmpty());
}

TEST_F(HubDownload, NamesFromTheHubCannotLeaveTheCache) {
  const std::vector<std::string> names = {"../../m-Q4_0.gguf", "a/../../m-Q4_0.gguf",
                                          "a\\m-Q4_0.gguf", home_.path() / "m-Q4_0.gguf"};
  for (const std::string& name : names) {
    hub_.files = {{name, "x"}};
    EXPECT_THAT(refusal(kModel), HasSubstr("outside the repository")) << name;
  }
  hub_.commit = "../..";
  EXPECT_THAT(refusal(kModel), HasSubstr("did not answer as a Hugging Face hub"));
  EXPECT_THAT(names_in(home_.path()), IsEmpty());
}

TEST_F(HubDownload, SaysWhyAModelCannotBeHad) {
  EXPECT_THAT(refusal("acme/other"), HasSubstr("acme/other was not found"));
  EXPECT_THAT(refusal("tests/hbu"), HasSubstr("tests/hbu: no such file or folder"));
  EXPECT_THAT(refusal("acme/tiny:Q8_0"), HasSubstr("has no GGUF files"));
  hub_.faults = {{"/resolve/", always({401, "", "X-Error-Code: GatedRepo\r\n"})}};
  EXPECT_THAT(refusal(kModel), AllOf(HasSubstr("is gated"), HasSubstr("HF_TOKEN")));
  hub_.faults = {{"/api/", always({.body = "<html>Sign in to this network</html>"})}};
  EXPECT_THAT(refusal(kModel), HasSubstr("check HF_ENDPOINT"));
  hub_.faults.clear();
  hub_.files = {{"config.json", "{}"}, {"pytorch_model.bin", "pickle"}};
  EXPECT_THAT(refusal(kModel), HasSubstr("neither config.json with safetensors nor a GGUF"));

  const size_t requests = hub_.requests().size();
  set("HF_HUB_OFFLINE", "1");
  EXPECT_THAT(refusal(kModel), HasSubstr("unset HF_HUB_OFFLINE"));
  EXPECT_THAT(error_of([] { pull_model(kModel, {}); }), HasSubstr("HF_HUB_OFFLINE"));
  EXPECT_THAT(hub_.requests(), SizeIs(requests));
}

class HubPictures : public HubDownload {
 protected:
  HubPictures() {
    hub_.files = {{"model_index.json", R"({"_class_name": "ZImagePipeline"})"},
                  {"transformer/diffusion_pytorch_model.safetensors.index.json",
                   R"({"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}})"}};
    for (const char* file : {"scheduler/scheduler_config.json", "text_encoder/config.json",
                             "text_encoder/model.safetensors", "tokenizer/tokenizer.json",
                             "tokenizer/tokenizer_config.json", "transformer/config.json",
                             "transformer/one.safetensors", "transformer/two.safetensors",
                             "vae/config.json", "vae/diffusion_pytorch_model.safetensors"}) {
      hub_.files[file] = file;
    }
  }

  void offer(std::initializer_list<std::string> files) {
    for (const std::string& file : files) hub_.files[file] = file;
  }
};

TEST_F(HubPictures, TakesOnlyThePipelinesFolders) {
  std::set<std::string> needed;
  for (const auto& [file, content] : hub_.files) needed.insert(file);
  offer({"README.md", "assets/gallery.png", "whole.safetensors", "whole-Q8_0.gguf",
         "transformer/other.safetensors", "vae/diffusion_pytorch_model.fp16.safetensors"});
  const fs::path folder = locate(kModel);
  EXPECT_EQ(names_in(folder), needed);
  const size_t requests = hub_.requests().size();
  EXPECT_EQ(locate(kModel), folder);
  EXPECT_THAT(hub_.requests(), SizeIs(requests));
  EXPECT_THAT(list_cached_models(), ElementsAre(Field(&CachedModel::path, folder)));

  fs::remove(folder / "transformer/two.safetensors");
  EXPECT_THAT(list_cached_models(), IsEmpty());
  EXPECT_EQ(names_in(locate(kModel)), needed);
}

TEST_F(HubPictures, TakesOnePartAlone) {
  EXPECT_THAT(names_in(locate(kModel, Need::vae)),
              ElementsAre("model_index.json", "vae/config.json",
                          "vae/diffusion_pytorch_model.safetensors"));
  EXPECT_THAT(names_in(locate(kModel, Need::vocabulary)), SizeIs(5));
  EXPECT_THAT(names_in(locate(kModel, Need::text_encoder)), SizeIs(7));
  EXPECT_THAT(list_cached_models(), IsEmpty());
}

TEST_F(HubPictures, RefusesAnotherPipelineBeforeItsWeights) {
  hub_.files["model_index.json"] = R"({"_class_name": "ZImageOmniPipeline"})";
  EXPECT_THAT(refusal(kModel), HasSubstr("ZImageOmniPipeline"));
  EXPECT_THAT(hub_.requests(".safetensors"), IsEmpty());
}

TEST_F(HubPictures, AreRefusedBeforeAnyDownloadWhereACheckpointIsNeeded) {
  EXPECT_THAT(error_of([] { locate(kModel, Need::checkpoint); }), HasSubstr("`quern image`"));
  EXPECT_THAT(hub_.requests(".safetensors"), IsEmpty());
}

TEST_F(HubPictures, ChoosesAmongSingleFiles) {
  hub_.files.clear();
  offer({"z_image_turbo-Q4_K_M.gguf", "z_image_turbo-Q8_0.gguf"});
  EXPECT_THAT(names_in(locate("acme/tiny:Q8_0").parent_path()),
              ElementsAre("z_image_turbo-Q8_0.gguf"));

  hub_.files.clear();
  offer({"split_files/diffusion_models/z_image_turbo_bf16.safetensors",
         "split_files/diffusion_models/z_image_turbo_fp8.safetensors",
         "split_files/loras/style.safetensors", "split_files/text_encoders/qwen_3_4b.safetensors",
         "split_files/vae/ae.safetensors"});
  hub_.commit = std::string(40, 'b');
  const fs::path model = pull_model(kModel, {});
  EXPECT_EQ(model.filename(), "z_image_turbo_bf16.safetensors");
  EXPECT_THAT(names_in(model.parent_path().parent_path()), SizeIs(3));
  EXPECT_EQ(locate("acme/tiny:fp8").filename(), "z_image_turbo_fp8.safetensors");
  EXPECT_EQ(locate("acme/tiny:style", Need::lora).filename(), "style.safetensors");
  EXPECT_THAT(error_of([] { locate(kModel, Need::lora); }), HasSubstr("acme/tiny:FILE"));
}

}  // namespace
}  // namespace quern::testing
