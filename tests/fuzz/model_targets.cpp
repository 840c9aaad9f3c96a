// An input holds a model's header alone; its weights are a hole in the file.
#include <gtest/gtest.h>

#include <filesystem>
#include <functional>

#include "base/numeric.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/gguf.h"
#include "checkpoint/metal.h"
#include "checkpoint/samples.h"
#include "engine/devices.h"
#include "engine/embedder.h"
#include "engine/score.h"
#include "fuzz/targets.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kLargestFile = 4 << 20;
const fs::path kEncoders = "tests/fixtures/encoders";

fs::path write_hollow(const fs::path& name, std::string_view header, size_t size) {
  static const TemporaryFolder kFolder;
  fs::path file = kFolder.write(name, header);
  fs::resize_file(file, std::max(size, header.size()));
  return file;
}

// The file's size comes first.
fs::path write_sized(const fs::path& name, std::string_view input) {
  if (input.size() < sizeof(uint32_t)) fail(Fault::bad_input, "no size");
  return write_hollow(name, input.substr(sizeof(uint32_t)),
                      read_as<uint32_t>(input.data()) % kLargestFile);
}

std::string sized(const std::string& file, size_t header_size) {
  return bytes_of(static_cast<uint32_t>(file.size())) + file.substr(0, header_size);
}

void run_three_tokens(const Checkpoint& checkpoint, bool runs) {
  const std::vector<TokenId> ids{0, 1, 2};
  const auto backend = [] { return open_backend("cpu", {.threads = 1}); };
  if (is_encoder(checkpoint.config)) {
    EncoderNetwork network = trace_encoder(checkpoint);
    if (!runs) return;
    Embedder embedder(std::move(network), checkpoint.path, backend(), {.total = 8});
    std::vector<float> vector(embedder.dimensions());
    embedder.embed(std::array{embedder.sequence_of(ids)}, vector);
    return;
  }
  Network network = trace_network(checkpoint);
  if (!runs) return;
  Model model(std::move(network), backend(), {.scored_rows = 3, .context = 3});
  EXPECT_LE(score(model, ids).predicted, 2);
}

// Running costs as much as reading several, so only some inputs do.
void use(const Checkpoint& checkpoint, std::string_view input) {
  for (const auto& [name, weight] : checkpoint.tensors) {
    std::vector<float> last_row(weight.columns);
    unpack_row(weight, weight.matrices - 1, weight.rows - 1, last_row);
  }
  trace_towers(checkpoint, senses_of(checkpoint));
  run_three_tokens(checkpoint, std::hash<std::string_view>()(input) % 3 == 0);
}

void read_gguf(std::string_view input) {
  const fs::path file = write_sized("gguf/model.gguf", input);
  if (GgufFile(file).metadata().text("general.architecture") == "clip") {
    const bool unified = input.find("gemma4uv") != std::string_view::npos;
    const auto model = kModels / (unified ? "gemma4-unified-q4.gguf" : "gemma4-e-q4.gguf");
    const Checkpoint checkpoint = open_checkpoint(model, {.mmproj = file});
    trace_towers(checkpoint, senses_of(checkpoint));
    return;
  }
  open_text_assets(file);
  use(open_checkpoint(file), input);
}

Inputs gguf_seeds() {
  constexpr size_t kLongestEntry = 48;  // after a tensor's name
  Inputs seeds;
  for (const fs::path& path :
       {kModels / "llama-k-quants.gguf", kModels / "qwen3-small-blocks.gguf",
        kModels / "gemma4-e-q4.gguf", kModels / "gemma4-experts-q4.gguf",
        kModels / "mmproj-gemma4-e-q8_0.gguf", kModels / "mmproj-gemma4-unified-f16.gguf",
        kEncoders / "bert-q8.gguf", kEncoders / "gemma1-q8.gguf", kEncoders / "gemma2-q8.gguf"}) {
    const std::string file = read_file(path);
    const std::string last = GgufFile(path).weights().back().name;
    seeds.push_back(sized(file, file.rfind(last) + last.size() + kLongestEntry));
  }
  return seeds;
}

// A config, and a header with or without its length.
void read_safetensors_model(std::string_view input) {
  std::string_view header = input;
  const fs::path config = write_hollow("safetensors/config.json", take_part(header), 0);
  const std::string text(header);
  write_hollow("safetensors/model.safetensors",
               text.starts_with('{') ? safetensors_file(text, "") : text, kLargestFile);
  open_text_assets(config.parent_path());
  use(open_checkpoint(config.parent_path()), input);
}

Inputs safetensors_seeds() {
  Inputs seeds;
  for (const fs::path& folder :
       {kModels / "llama", kModels / "qwen3", kModels / "qwen3-mlx", kModels / "gpt-oss/original",
        kModels / "gpt-oss-mlx", kModels / "gemma4-e", kModels / "gemma4-experts-mlx",
        kModels / "gemma4-unified", kEncoders / "bert", kEncoders / "gemma1"}) {
    const std::string file = read_file(folder / "model.safetensors");
    seeds.push_back(read_file(folder / "config.json") + kPartBreak +
                    file.substr(sizeof(uint64_t), read_as<uint64_t>(file.data())));
  }
  return seeds;
}

void read_metal(std::string_view input) {
  const fs::path file = write_sized("bin/model.bin", input);
  open_text_assets(file);
  use(open_checkpoint(file), input);
}

Inputs metal_seeds() {
  const fs::path path = kModels / "gpt-oss/metal/model.bin";
  const MetalHeader header = MetalFile(path).header();
  return {sized(read_file(path), sizeof header + header.special_tokens * sizeof(Uuid) +
                                     header.pattern_bytes + header.token_bytes)};
}

}  // namespace

std::vector<FuzzTarget> model_targets() {
  return {{"gguf", read_gguf, gguf_seeds},
          {"safetensors", read_safetensors_model, safetensors_seeds},
          {"metal", read_metal, metal_seeds}};
}

}  // namespace quern::testing
