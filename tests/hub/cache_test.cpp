// What needs no network: names, the choice of files, and caches that other tools wrote.
#include <string>
#include <vector>

#include "checkpoint/hub/selection.h"
#include "hub/hub_test.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(HubNames, OnlyOwnerAndNameAreAHubName) {
  EXPECT_EQ(hub::parse_model_name("a-b/c_d.1:dir/Q8_0")->repository, "a-b/c_d.1");
  EXPECT_EQ(hub::parse_model_name("a-b/c_d.1:dir/Q8_0")->variant, "dir/Q8_0");
  for (const char* text : {"", "gpt2", "/a", "a/", "a/b/c", "./a", "../a", "a/..", "~/a", "a b/c",
                           "a--b/c", "a/b:", "a/b?c"}) {
    EXPECT_FALSE(hub::parse_model_name(text)) << text;
  }
}

TEST(HubVariants, AreFoundByQuantizationOrFileName) {
  const hub::FileNames files = {"BF16/m-BF16-00001-of-00002.gguf",
                                "BF16/m-BF16-00002-of-00002.gguf",
                                "m-F16.gguf",
                                "m-Q4_K.gguf",
                                "m.Q4_K_M.gguf",
                                "m-UD-Q2_K_XL.gguf",
                                "m_q4_0.gguf",
                                "m-Q8_0.gguf",
                                "draft-Q8_0.gguf",
                                "mmproj-F16.gguf"};
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "m.Q4_K_M.gguf"},
      {"q4_k_m", "m.Q4_K_M.gguf"},
      {"Q4_K", "m-Q4_K.gguf"},
      {"Q4_0", "m_q4_0.gguf"},
      {"F16", "m-F16.gguf"},
      {"BF16", "BF16/m-BF16-00001-of-00002.gguf"},
      {"Q2_K_XL", "m-UD-Q2_K_XL.gguf"},
      {"UD-Q2_K_XL", "m-UD-Q2_K_XL.gguf"},
      {"draft-Q8_0", "draft-Q8_0.gguf"},
      {"m-Q8_0.gguf", "m-Q8_0.gguf"},
      {"Q8_0", "none"},
      {"K_M", "none"}};
  for (const auto& [wanted, file] : cases) {
    const auto variant = hub::find_variant(wanted, files);
    EXPECT_EQ(variant ? variant->parts.front() : "none", file) << wanted;
  }
}

TEST(HubVariants, TheDefaultIsTheOnlyOneOrAUsualOne) {
  EXPECT_EQ(hub::find_variant("", {"model.gguf", "mmproj-model.gguf"})->name, "model");
  EXPECT_EQ(hub::find_variant("", {"m-f16.gguf", "m-q8_0.gguf", "m-q2_k.gguf"})->name, "Q8_0");
  EXPECT_THAT(hub::find_variant("", {"m-q4_0-00001-of-00002.gguf", "m-q4_0.gguf"})->parts,
              ElementsAre("m-q4_0.gguf"));
  EXPECT_THAT(error_of([] { hub::choose_variant({"a/b", ""}, {"m-Q2_K.gguf", "x.gguf"}); }),
              HasSubstr("write a/b:VARIANT with one of Q2_K, x"));
}

class HubCache : public HubTest {
 protected:
  static constexpr char kCommit[] = "0123456789012345678901234567890123456789";

  HubCache() {
    set("HF_HUB_OFFLINE", "True");
    put("refs/main", kCommit);
  }
  void put(const std::string& path, const std::string& content) const {
    home_.write(repository() / path, content);
  }
  // As huggingface_hub stores a file.
  void store(const std::string& name, const std::string& content) const {
    const std::string blob = std::to_string(std::hash<std::string>()(content));
    put("blobs/" + blob, content);
    fs::create_directories(snapshot());
    fs::create_symlink("../../blobs/" + blob, snapshot() / name);
  }
  fs::path snapshot() const { return repository() / "snapshots" / kCommit; }
};

TEST_F(HubCache, APathIsTakenAsItIs) {
  const fs::path file = home_.write("m.gguf", "");
  EXPECT_EQ(locate(file), file);
  EXPECT_EQ(locate("tests/hub"), "tests/hub");
}

TEST_F(HubCache, AMistypedPathIsReportedAsAPath) {
  for (const std::string path :
       {"/no/such/model", "./model", "model", "models/m.gguf", "tests/hbu"}) {
    EXPECT_THAT(refusal(path), HasSubstr(path + ": no such file or folder"));
  }
}

TEST_F(HubCache, EveryShardMustBeThere) {
  store("config.json", "{}");
  store("model.safetensors.index.json",
        R"({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}})");
  store("1.safetensors", "one");
  EXPECT_THAT(refusal("acme/tiny"), AllOf(HasSubstr("not complete"), HasSubstr("HF_HUB_OFFLINE")));
  EXPECT_THAT(list_cached_models(), IsEmpty());
  store("2.safetensors", "two");
  EXPECT_EQ(locate("acme/tiny"), snapshot());
  EXPECT_THAT(list_cached_models(), ElementsAre(Field(&CachedModel::name, "acme/tiny")));
}

TEST_F(HubCache, AnotherToolsListingShowsWhatIsMissing) {
  store("config.json", "{}");
  store("model.safetensors", "weights");
  put(fmt::format("trees/{}.json", kCommit),
      R"({"files": {"README.md": {}, "config.json": {}, "model.safetensors": {},
                    "chat_template.jinja": {}}})");
  EXPECT_THAT(refusal("acme/tiny"), HasSubstr("not complete"));
  store("chat_template.jinja", "hello");
  EXPECT_EQ(locate("acme/tiny"), snapshot());
}

TEST_F(HubCache, IsFoundThroughEachVariable) {
  const auto root_in_use = [] { return refusal("acme/other"); };
  EXPECT_THAT(root_in_use(), HasSubstr((home_.path() / "hub;").string()));
  set("HF_HOME", "");
  set("XDG_CACHE_HOME", home_.path() / "xdg");
  EXPECT_THAT(root_in_use(), HasSubstr("/xdg/huggingface/hub;"));
  set("HF_HUB_CACHE", home_.path() / "direct");
  EXPECT_THAT(root_in_use(), HasSubstr("/direct;"));
}

TEST_F(HubCache, RemovesOneVariantOrAll) {
  store("m-Q4_0.gguf", "four");
  store("m-Q8_0.gguf", "eighteen");
  store("copy-F16.gguf", "four");
  EXPECT_EQ(remove_cached_model("acme/tiny:q8_0"), 8);
  EXPECT_EQ(remove_cached_model("acme/tiny:F16"), 0);  // Its blob is still in use.
  EXPECT_THAT(list_cached_models(), ElementsAre(AllOf(Field(&CachedModel::name, "acme/tiny:Q4_0"),
                                                      Field(&CachedModel::bytes, 4))));
  EXPECT_THAT(error_of([] { remove_cached_model("acme/tiny:Q8_0"); }),
              HasSubstr("not in the cache"));
  EXPECT_THAT(error_of([] { remove_cached_model("acme/.."); }), HasSubstr("not a hub name"));
  EXPECT_EQ(remove_cached_model("acme/tiny"), 4 + 40);
  EXPECT_FALSE(fs::exists(repository()));
}

}  // namespace
}  // namespace quern::testing
