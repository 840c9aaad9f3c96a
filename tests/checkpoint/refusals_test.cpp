// Damaged, foreign and unsupported files get one clear line.
#include <gmock/gmock.h>

#include <cmath>
#include <cstddef>
#include <fstream>
#include <random>

#include "checkpoint/checkpoint.h"
#include "checkpoint/metal.h"
#include "checkpoint/samples.h"
#include "models/registry.h"
#include "support/errors.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;
using Files = std::map<std::string, std::string>;

constexpr uint64_t kHuge = ~uint64_t{0};

std::string refusal(const fs::path& path) {
  return error_of([&] { open_checkpoint(path); });
}

void expect_refusal(const Files& files, const std::string& expected) {
  const TemporaryFolder folder;
  for (const auto& [name, content] : files) folder.write(name, content);
  EXPECT_THAT(refusal(folder.path()),
              AllOf(HasSubstr(expected), HasSubstr(folder.path().string()), Not(HasSubstr("\n"))));
}

template <typename T>
std::string patched(std::string bytes, size_t position, T value) {
  return bytes.replace(position, sizeof(T), bytes_of(value));
}

TEST(Refusals, SayWhatAForeignFileIs) {
  const std::string pickle = std::string("PK\3\4\0\0", 6) + "archive/data.pkl";
  for (const auto& [content, expected] :
       Files{{"", "is empty"},
             {"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"},
             {"\n<!DOCTYPE html><html>", "web page"},
             {pickle, "PyTorch pickle"},
             {"Entry not found\n", R"(16 bytes begin with "Entry not fo")"}}) {
    for (const std::string name : {"model.gguf", "model.bin", "model.safetensors", "model.pth"}) {
      expect_refusal({{name, content}, {"config.json", "{}"}}, expected);
    }
  }
  expect_refusal({{"model.safetensors", ""}, {"config.json", "<html>"}},
                 "config.json is a web page");
}

TEST(Refusals, SayWhatIsMissing) {
  EXPECT_THAT(refusal("no/such/model"), HasSubstr("no/such/model: No such file"));
  EXPECT_THAT(refusal(kModels / "llama/config.json"), HasSubstr("is not a safetensors, GGUF"));
  expect_refusal({{"config.json", "{}"}}, "holds no model");
  expect_refusal({{"model.safetensors", ""}}, "config.json is missing");
  expect_refusal({{"a.gguf", ""}, {"b-00002-of-00002.gguf", ""}},
                 "name one of a.gguf, b-00001-of-00002.gguf");
  for (const fs::path part :
       {"gpt-oss/model-00002-of-00002.safetensors", "gpt-oss-gguf/model-00001-of-00002.gguf"}) {
    const TemporaryFolder folder;
    const fs::path model = copy_fixture(folder, part.parent_path());
    fs::remove(folder.path() / part);
    EXPECT_THAT(refusal(model), HasSubstr(part.string() + " is missing: only 1 of the model's 2"));
  }
}

TEST(Refusals, GiveBothSizesOfAShortFile) {
  for (const fs::path name :
       {"llama/model.safetensors", "llama-k-quants.gguf", "gpt-oss/metal/model.bin"}) {
    const std::string whole = read_file(kModels / name);
    const auto cut_to = [&](size_t size) {
      return Files{{name.filename(), whole.substr(0, size)}, {"config.json", "{}"}};
    };
    expect_refusal(cut_to(whole.size() - 1), fmt::format("it has {} bytes and needs at least {};",
                                                         whole.size() - 1, whole.size()));
    for (const size_t size : {12, 100, 1000, 100000}) expect_refusal(cut_to(size), "is cut short");
  }
}

TEST(Refusals, OfSafetensorsHeaders) {
  const auto entry = [](std::string_view shape, std::string_view offsets) {
    return fmt::format(R"({{"dtype": "F32", "shape": {}, "data_offsets": {}}})", shape, offsets);
  };
  const std::string first = entry("[2]", "[0, 8]");
  for (const auto& [second, expected] :
       Files{{entry("[2]", "[4, 12]"), R"(tensors "a" and "b" overlap)"},
             {entry("[3]", "[8, 16]"), "spans 8 bytes, which is not the size of F32 [3]"},
             {entry("[4611686018427387906]", "[8, 16]"), "not the size"},
             {entry("[-1, -2]", "[8, 16]"), "no valid shape"},
             {entry("[2]", "[16, 8]"), "expected a start and an end"},
             {entry("[2]", "[-8, 0]"), "expected a start and an end"},
             {entry("[2]", "[9223372036854775799, 9223372036854775807]"), "impossible size"},
             {entry("[2]", "[8, 18446744073709551615]"), "only whole numbers"},
             {"7", "expected an object"},
             {"{", "not valid JSON"}}) {
    const std::string header = fmt::format(R"({{"a": {}, "b": {}}})", first, second);
    expect_refusal({{"config.json", "{}"},
                    {"model.safetensors", safetensors_file(header, std::string(16, 0))}},
                   expected);
  }
  const std::string file = safetensors_file(R"({"a": )" + first + "}", std::string(8, 0));
  expect_refusal({{"config.json", "{}"}, {"x.safetensors", file}, {"y.safetensors", file}},
                 R"(tensor "a" is in both)");
}

TEST(Refusals, OfShardsOutsideTheFolder) {
  for (const std::string shard :
       {"../x.safetensors", "a/../../x.safetensors", "/x.safetensors", ""}) {
    expect_refusal({{"config.json", "{}"},
                    {"model.safetensors.index.json", R"({"weight_map": {"a": ")" + shard + "\"}}"}},
                   "expected a file inside the model's folder");
  }
}

TEST(Refusals, NameAnUnsupportedQuantization) {
  const std::string weights = read_file(kModels / "qwen3-mlx/model.safetensors");
  for (const auto& [config, expected] : Files{
           {R"({"quantization_config": {"quant_method": "gptq", "bits": 4}})", R"("gptq" is not)"},
           {R"({"quantization_config": {"quant_method": "fp8"}})", R"("fp8" is not)"},
           {R"({"quantization": {"bits": 4, "mode": "nvfp4"}})", R"("nvfp4" is not)"},
           {R"({"quantization": {"bits": 7}})", "7 bits in groups of 64"},
           {R"({"quantization": {"bits": 4, "group_size": 32}})", "expected U32 [83, 8]"}}) {
    expect_refusal({{"config.json", config}, {"model.safetensors", weights}}, expected);
  }
}

TEST(Refusals, OfGgufHeaders) {
  const auto llama = GgufSample::llama;
  const std::string plain = llama().bytes();
  const std::string array_of_bytes = bytes_of<uint32_t>(0) + bytes_of(kHuge);
  for (const auto& [content, expected] : Files{
           {patched<uint32_t>(plain, 4, 1), "GGUF version 1"},
           {patched(plain, 8, kHuge), "the tensor count is 18446744073709551615"},
           {patched(plain, 16, kHuge), "the key count"},
           {patched(plain, 24, kHuge), "a string's length"},
           {llama().raw("x", 9, array_of_bytes).bytes(), "an array's length"},
           {llama().raw("x", 13, "").bytes(), "value type 13"},
           {llama().number("general.alignment", 24).bytes(), "expected a power of two"},
           {llama().number("split.count", 3).bytes(), "is part 1 of 3 but is named as part 1 of 1"},
           {llama().text("general.architecture", "mamba").tensor("x", {1}, 16, 0).bytes(),
            R"(architecture "mamba" is not supported)"},
           {llama().number("llama.expert_count", 8).bytes(), "llama.expert_count is 8"},
           {llama().number("llama.rope.dimension_count", 8).bytes(), "only 16 is supported"},
           {llama().number("llama.attention.head_count", 0).bytes(), "head_count\" is 0"},
           {llama().tensor("x", {256}, 16, 512).bytes(), R"(tensor "x" has type IQ2_XXS)"},
           {llama().tensor("x", {32}, 4, 512).bytes(), "early Ollama"},
           {llama().tensor("x", {33}, 2, 512).bytes(), "whole Q4_0 blocks"},
           {llama().tensor("x", {0}, 0, 512).bytes(), "is [0]"},
           {llama().tensor("x", {2, 2, 2, 2, 2}, 0, 512).bytes(), "rank is 5"},
           {llama().tensor("x", {1 << 30, 1 << 30, 1 << 30}, 0, 512).bytes(), "impossible size"},
           {llama().tensor("x", {8}, 0, kHuge).bytes(), "impossible size"},
           {llama().tensor("x", {8}, 0, 480).bytes(), "overlap"},
           {llama().tensor("token_embd.weight", {8}, 0, 512).bytes(), "twice"},
           {llama().tensor("blk.0.attn_q.weight", {32, 3}, 0, 512).bytes(),
            "calls for [32, 32]"}}) {
    expect_refusal({{"model.gguf", content}}, expected);
  }
}

TEST(Refusals, OfMetalHeaders) {
  const std::string file = read_file(kModels / "gpt-oss/metal/model.bin");
  for (const auto& [content, expected] :
       Files{{patched(file, offsetof(MetalHeader, layout), 0), "unknown version or layout"},
             {patched(file, offsetof(MetalHeader, layers), -1), "layer count is 4294967295"},
             {patched(file, offsetof(MetalHeader, hidden), 48), "a multiple of 32"},
             {patched(file, offsetof(MetalHeader, head), 128), "head size is 128"},
             {patched(file, offsetof(MetalHeader, experts), 7), "is cut short"},
             {patched(file, offsetof(MetalHeader, experts), 4), "but its header accounts for"},
             {patched(file, offsetof(MetalHeader, inverse_factor), NAN), "scale is nan"}}) {
    expect_refusal({{"model.bin", content}}, expected);
  }
}

TEST(Refusals, OfAConfigThatContradictsFusedTensors) {
  const fs::path original = kModels / "gpt-oss/original";
  for (const std::string key : {"\"head_dim\": ", "\"intermediate_size\": "}) {
    std::string config = read_file(original / "config.json");
    config.insert(config.find(key) + key.size(), "1");
    expect_refusal(
        {{"config.json", config}, {"model.safetensors", read_file(original / "model.safetensors")}},
        "outputs; the config calls for");
  }
}

// Either outcome is right. A crash or any other exception is not.
bool opens_and_reads(const fs::path& path) {
  try {
    open_text_assets(path);
    const Checkpoint checkpoint = open_checkpoint(path);
    for (const auto& [name, weight] : checkpoint.tensors) {
      std::vector<float> last_row(weight.columns);
      unpack_row(weight, weight.matrices - 1, weight.rows - 1, last_row);
    }
    trace_network(checkpoint);
    return true;
  } catch (const Error&) {
    return false;
  }
}

TEST(Refusals, RandomDamageToAHeaderNeverCrashes) {
  constexpr int kTrials = 300;
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): the same damage on every run
  for (const auto& [name, header_size] :
       std::map<fs::path, int>{{"gpt-oss/metal/model.bin", 500},
                               {"gpt-oss/original/model.safetensors", 3000},
                               {"gpt-oss-gguf/model-00001-of-00002.gguf", 2200},
                               {"gemma4-dense/config.json", 1500},
                               {"gemma4-e-q4.gguf", 2400},
                               {"llama-k-quants.gguf", 2400},
                               {"qwen3-mlx/config.json", 1000},
                               {"qwen3-mlx/model.safetensors", 5000}}) {
    const TemporaryFolder folder;
    copy_fixture(folder, *name.begin());
    const fs::path path = folder.path() / name;
    const std::string header = read_file(path).substr(0, header_size);
    int opened = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      std::string damaged = header;
      damaged[random() % header.size()] ^= static_cast<char>(1 << random() % 8);
      std::fstream(path, std::ios::in | std::ios::out | std::ios::binary) << damaged;
      opened += opens_and_reads(path.parent_path()) ? 1 : 0;
    }
    EXPECT_GT(opened, 0) << name;
    EXPECT_LT(opened, kTrials) << name;
  }
}

}  // namespace
}  // namespace quern::testing
