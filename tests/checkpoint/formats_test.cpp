// Well-formed files open, and present the right values.
#include <gmock/gmock.h>

#include <ranges>

#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf.h"
#include "checkpoint/samples.h"
#include "support/errors.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Gives how many tensors had a twin that holds their unpacked values.
int compare_with_unpacked_twins(const Checkpoint& checkpoint) {
  int compared = 0;
  for (const auto& [name, weight] : checkpoint.tensors) {
    if (name.ends_with(".unpacked")) continue;
    const Weight& twin = checkpoint.tensor(name + ".unpacked", {weight.rows, weight.columns});
    EXPECT_EQ(unpack(weight), unpack(twin)) << name;
    ++compared;
  }
  return compared;
}

TEST(Encodings, UnpackExactlyAsTheGgufPackageDoes) {
  Checkpoint checkpoint;
  for (const Weight& weight : GgufFile("tests/fixtures/encodings/blocks.gguf").weights()) {
    EXPECT_EQ(to_string(weight.encoding), weight.name.ends_with(".unpacked") ? "F32" : weight.name);
    checkpoint.tensors[weight.name] = weight;
  }
  EXPECT_EQ(compare_with_unpacked_twins(checkpoint), 15);
}

TEST(Encodings, UnpackExactlyAsMlxDoes) {
  EXPECT_EQ(compare_with_unpacked_twins(open_checkpoint("tests/fixtures/encodings")), 6 * 3 + 1);
}

const std::map<std::string, std::string> kGptOssPaths{
    {"gpt-oss/model-00002-of-00002.safetensors", "safetensors"},
    {"gpt-oss/original", "gpt-oss original"},
    {"gpt-oss/original/model.safetensors", "gpt-oss original"},
    {"gpt-oss/metal", "gpt-oss Metal"},
    {"gpt-oss/metal/model.bin", "gpt-oss Metal"},
    {"gpt-oss-gguf", "GGUF"},
    {"gpt-oss-gguf/model-00002-of-00002.gguf", "GGUF"},
    {"gpt-oss-mlx", "MLX"}};

TEST(GptOss, EveryContainerMapsTheSameTensors) {
  const Checkpoint published = open_checkpoint(kModels / "gpt-oss");
  for (const auto& [path, format] : kGptOssPaths) {
    SCOPED_TRACE(path);
    const Checkpoint other = open_checkpoint(kModels / path);
    EXPECT_EQ(other.format, format);
    EXPECT_EQ(other.tensors.size(), published.tensors.size());
    for (const auto& [name, weight] : published.tensors) {
      const Weight& twin = other.tensor(name, {weight.matrices, weight.rows, weight.columns});
      EXPECT_EQ(twin.name, name);
      EXPECT_TRUE(unpack(twin) == unpack(weight)) << name;
      EXPECT_TRUE(twin.mapped || name.ends_with("_proj.bias")) << name;
    }
  }
}

TEST(GptOss, EveryContainerGivesTheSameSettings) {
  const auto expect_same = [](const Config& actual, const Config& expected) {
    for (const std::string& key : expected.keys()) {
      if (expected.has_section(key) || key == "truncate" || key.ends_with("_type")) continue;
      EXPECT_FLOAT_EQ(actual.number(key), expected.number(key)) << key;
    }
  };
  const Config published = open_checkpoint(kModels / "gpt-oss").config;
  for (const std::string& path : std::views::keys(kGptOssPaths)) {
    SCOPED_TRACE(path);
    const Config config = open_checkpoint(kModels / path).config;
    expect_same(config, published);
    expect_same(config.section("rope_scaling"), published.section("rope_scaling"));
    EXPECT_FALSE(config.section("rope_scaling").flag("truncate", true));
  }
}

TEST(GptOss, OpensAFolderThatHoldsOnlyOneSubfolder) {
  const TemporaryFolder folder;
  fs::copy(kModels / "gpt-oss/metal", folder.path() / "metal");
  EXPECT_EQ(open_checkpoint(folder.path()).format, "gpt-oss Metal");
}

TEST(Gguf, SuppliesWhatTheFileLeavesOut) {
  const TemporaryFolder folder;
  folder.write("mmproj-F16.gguf", "not the model");
  folder.write("model.gguf", GgufSample::llama().real("llama.rope.scale_linear", 2).bytes());
  const Config config = open_checkpoint(folder.path()).config;
  EXPECT_EQ(config.count("vocab_size"), 4);
  EXPECT_EQ(config.count("head_dim"), 16);
  EXPECT_EQ(config.count("num_key_value_heads"), 2);
  EXPECT_EQ(config.number("rope_theta"), 10000);
  EXPECT_TRUE(config.flag("tie_word_embeddings", false));
  EXPECT_EQ(config.section("rope_scaling").text("rope_type"), "linear");
  EXPECT_EQ(config.section("rope_scaling").number("factor"), 2);
}

TEST(Gguf, IsKnownByItsContent) {
  const TemporaryFolder folder;
  EXPECT_EQ(open_checkpoint(folder.write("sha256-0f3a", GgufSample::llama().bytes())).format,
            "GGUF");
}

TEST(Safetensors, FollowsTheLinksOfAHubCache) {
  const TemporaryFolder folder;
  fs::create_directory(folder.path() / "snapshot");
  int blobs = 0;
  for (const auto& entry : fs::directory_iterator(kModels / "llama")) {
    const fs::path blob = folder.write(std::to_string(++blobs), read_file(entry.path()));
    fs::create_symlink(".." / blob.filename(),
                       folder.path() / "snapshot" / entry.path().filename());
  }
  EXPECT_TRUE(open_checkpoint(folder.path() / "snapshot").has("lm_head.weight"));
  EXPECT_TRUE(open_checkpoint(folder.path() / "snapshot/model.safetensors").has("lm_head.weight"));
}

TEST(Safetensors, PrefersALoneFileToAStaleIndex) {
  const TemporaryFolder folder;
  const fs::path model = copy_fixture(folder, "llama");
  folder.write("llama/model.safetensors.index.json",
               R"({"weight_map": {"a": "gone.safetensors"}})");
  EXPECT_TRUE(open_checkpoint(model).has("lm_head.weight"));
}

TEST(Safetensors, ReadsABareModelWithUnalignedAndUnusualTensors) {
  const TemporaryFolder folder;
  folder.write("config.json", "\xef\xbb\xbf{}");
  folder.write("weights.safetensors", safetensors_file(R"({"__metadata__": {"format": "pt"},
      "flag": {"dtype": "BOOL", "shape": [1], "data_offsets": [0, 1]},
      "nothing": {"dtype": "F32", "shape": [0, 4], "data_offsets": [1, 1]},
      "embed_tokens.weight": {"dtype": "F32", "shape": [1, 2], "data_offsets": [1, 9]}})",
                                                       "\1" + bytes_of(1.5F) + bytes_of(-2.0F)));
  const Checkpoint checkpoint = open_checkpoint(folder.path());
  EXPECT_THAT(unpack(checkpoint.tensor("model.embed_tokens.weight", {1, 2})), ElementsAre(1.5, -2));
  EXPECT_THAT(error_of([&] { checkpoint.tensor("flag", {1}); }), HasSubstr(R"("BOOL" [1])"));
  EXPECT_THAT(error_of([&] { checkpoint.tensor("other", {1}); }), HasSubstr("lacks tensor"));
  EXPECT_THAT(error_of([&] { checkpoint.tensor("model.embed_tokens.weight", {2, 1}); }),
              HasSubstr("is [2]; its config calls for [2, 1]"));
}

TEST(Safetensors, AWeightKeepsEachShardOfItsPlanesMapped) {
  const TemporaryFolder folder;
  folder.write("config.json", "{}");
  folder.write("a.safetensors",
               safetensors_file(R"({"w_blocks": {"dtype": "U8", "shape": [1, 1, 16],
                                    "data_offsets": [0, 16]}})",
                                std::string(16, '\x22')));
  folder.write("b.safetensors", safetensors_file(R"({"w_scales": {"dtype": "U8", "shape": [1, 1],
                                    "data_offsets": [0, 1]}})",
                                                 "\x80"));
  const Weight weight = open_checkpoint(folder.path()).tensor("w", {32});
  EXPECT_EQ(unpack(weight), std::vector(32, 2.0F));
}

}  // namespace
}  // namespace quern::testing
