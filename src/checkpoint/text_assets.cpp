#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "base/text_file.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/container.h"
#include "checkpoint/file_checks.h"
#include "checkpoint/gemma4_layouts.h"
#include "checkpoint/gguf.h"
#include "checkpoint/metal.h"
#include "checkpoint/pipeline_folder.h"

namespace quern {
namespace {

namespace fs = std::filesystem;

// GGUF and Metal files have no list of stop tokens, so these are known by their spelling.
constexpr std::array<std::string_view, 10> kStopSpellings{
    "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>",
    "<|return|>",    "<|call|>",        "<eos>",      "<turn|>",    "<|tool_response>"};
// The last three, by id: Gemma 4's config.json lists two of them at most.
constexpr std::array<TokenId, 3> kGemma4Stops{1, 106, 50};

bool spells_stop(std::string_view token) {
  return std::ranges::find(kStopSpellings, token) != kStopSpellings.end();
}

void add_stop_token(TextAssets& assets, int64_t id) {
  std::vector<TokenId>& stops = assets.stop_tokens;
  if (id < 0 || id > kLargestDimension || std::ranges::find(stops, id) != stops.end()) return;
  stops.push_back(static_cast<TokenId>(id));
}

template <typename Id>
std::vector<TokenId> possible_tokens(const std::vector<Id>& ids) {
  std::vector<TokenId> tokens;
  for (const Id id : ids) {
    if (id >= 0 && id <= kLargestDimension) tokens.push_back(static_cast<TokenId>(id));
  }
  return tokens;
}

struct SamplingKeys {
  std::string_view prefix, temperature, repetition_penalty;
};

SamplingDefaults read_sampling(const Config& config, const SamplingKeys& keys) {
  const auto number = [&](std::string_view name) -> std::optional<float> {
    const std::string key = std::string(keys.prefix).append(name);
    return config.has(key) ? std::optional(static_cast<float>(config.number(key))) : std::nullopt;
  };
  SamplingDefaults sampling{.temperature = number(keys.temperature),
                            .top_p = number("top_p"),
                            .min_p = number("min_p"),
                            .repetition_penalty = number(keys.repetition_penalty)};
  if (const auto top_k = number("top_k")) {  // some publishers write -1 for "off"
    sampling.top_k = static_cast<int>(std::clamp<float>(*top_k, 0, kLargestDimension));
  }
  return sampling;
}

// The loose files of a Hugging Face folder.
class Folder {
 public:
  // gpt-oss's original/ and metal/ rely on the folder above them for what they lack.
  explicit Folder(const fs::path& folder) : places_{folder} {
    const fs::path full = full_path(folder);
    if (full.filename() == "original" || full.filename() == "metal") {
      places_.push_back(full.parent_path());
    }
  }

  VocabularySource vocabulary() const {
    const auto file = find("tokenizer.json");
    if (!file) return word_pieces();
    refuse_stand_in(MappedFile(*file));
    return TokenizerFile{*file};
  }

  // Everything but the vocabulary.
  TextAssets read_settings() const {
    const Config tokenizer = json("tokenizer_config.json");
    const Config generation = json("generation_config.json");
    const Config model = json("config.json");
    TextAssets assets{
        .chat_template = chat_template(tokenizer),
        .bos_token = spelling(tokenizer, "bos_token"),
        .eos_token = spelling(tokenizer, "eos_token"),
        .suppress_tokens = possible_tokens(generation.integers("suppress_tokens")),
        .sampling = read_sampling(generation, {"", "temperature", "repetition_penalty"})};
    // transformers does not sample when the file says nothing about it.
    const SamplingDefaults& advised = assets.sampling;
    const bool samples = advised.temperature || advised.top_k || advised.top_p || advised.min_p ||
                         !find("generation_config.json");
    if (!generation.flag("do_sample", samples)) assets.sampling.temperature = 0;
    for (const Config& config : {generation, model}) {
      for (const int64_t id : config.integers("eos_token_id")) add_stop_token(assets, id);
    }
    add_stop_token(assets, added_token_id(tokenizer, assets.eos_token));
    if (is_gemma4(model)) {
      for (const TokenId id : kGemma4Stops) add_stop_token(assets, id);
      if (assets.bos_token.empty()) assets.bos_token = "<bos>";
      assets.needs_bos = true;
    }
    return assets;
  }

 private:
  std::optional<fs::path> find(std::string_view name) const {
    for (const fs::path& place : places_) {
      if (is_present(place / name)) return place / name;
    }
    return {};
  }

  Config json(std::string_view name) const {
    const auto file = find(name);
    return file ? Config::read(*file) : Config();
  }

  // Other tokenizers write a vocab.txt too, and cut words by rules of their own.
  VocabularySource word_pieces() const {
    const auto file = find("vocab.txt");
    if (!file) return {};
    const Config tokenizer = json("tokenizer_config.json");
    const std::string kind = tokenizer.text("tokenizer_class", "BertTokenizer");
    if (!kind.starts_with("BertTokenizer") || !json("added_tokens.json").keys().empty()) return {};
    refuse_stand_in(MappedFile(*file));
    const bool lowercase = tokenizer.flag("do_lower_case", true);
    BertSettings settings{.lowercase = lowercase,
                          .strip_accents = tokenizer.flag("strip_accents", lowercase),
                          .split_ideographs = tokenizer.flag("tokenize_chinese_chars", true)};
    for (const auto& [key, token] : {std::pair{"unk_token", &settings.unknown},
                                     {"cls_token", &settings.start},
                                     {"sep_token", &settings.separator},
                                     {"pad_token", &settings.padding},
                                     {"mask_token", &settings.mask}}) {
      if (std::string named = spelling(tokenizer, key); !named.empty()) *token = std::move(named);
    }
    return WordPieceFile{*file, std::move(settings)};
  }

  std::string chat_template(const Config& tokenizer) const {
    if (const auto file = find("chat_template.jinja")) {
      const TextFile stored(*file, kLargestTemplate);
      if (!stored.text().empty()) refuse_stand_in(stored.mapped());
      return std::string(stored.text());
    }
    if (tokenizer.has_text("chat_template")) return tokenizer.text("chat_template");
    for (const Config& named : tokenizer.sections("chat_template")) {
      if (named.text("name") == "default") return named.text("template");
    }
    return json("chat_template.json").text("chat_template", "");
  }

  std::string spelling(const Config& tokenizer, std::string_view key) const {
    const Config config = tokenizer.has(key) ? tokenizer : json("special_tokens_map.json");
    return config.has_section(key) ? config.section(key).text("content") : config.text(key, "");
  }

  // -1 when it is not listed.
  static int64_t added_token_id(const Config& tokenizer, const std::string& token) {
    const Config added = tokenizer.section("added_tokens_decoder");
    int64_t id = -1;
    for (const std::string& key : added.keys()) {
      if (added.section(key).text("content") != token) continue;
      std::from_chars(key.data(), key.data() + key.size(), id);
    }
    return id;
  }

  std::vector<fs::path> places_;
};

// Converters write -1 as an unsigned number for a token that the model lacks.
std::optional<TokenId> gguf_token_id(const Config& metadata, std::string_view role, size_t tokens) {
  const std::string key = fmt::format("tokenizer.ggml.{}_token_id", role);
  const double id = metadata.number(key, -1);
  if (id < 0 || id >= static_cast<double>(tokens)) return {};
  return static_cast<TokenId>(id);
}

GgufVocabulary read_gguf_vocabulary(const GgufFile& file) {
  const Config& metadata = file.metadata();
  const auto flag = [&](std::string_view key) {
    return metadata.has(key) ? std::optional(metadata.flag(key, false)) : std::nullopt;
  };
  GgufVocabulary vocabulary{.model = metadata.text("tokenizer.ggml.model", "none"),
                            .pre = metadata.text("tokenizer.ggml.pre", ""),
                            .tokens = file.strings("tokenizer.ggml.tokens"),
                            .scores = file.floats("tokenizer.ggml.scores"),
                            .token_types = file.integers("tokenizer.ggml.token_type"),
                            .merges = file.strings("tokenizer.ggml.merges"),
                            .add_bos = flag("tokenizer.ggml.add_bos_token"),
                            .add_eos = flag("tokenizer.ggml.add_eos_token"),
                            .add_space_prefix = flag("tokenizer.ggml.add_space_prefix")};
  const size_t tokens = vocabulary.tokens.size();
  for (const size_t entries : {vocabulary.scores.size(), vocabulary.token_types.size()}) {
    if (entries != 0 && entries != tokens) {
      fail(Fault::bad_input, "{} has {} tokens but {} token scores or types", metadata.source(),
           tokens, entries);
    }
  }
  vocabulary.bos = gguf_token_id(metadata, "bos", tokens);
  vocabulary.eos = gguf_token_id(metadata, "eos", tokens);
  vocabulary.unknown = gguf_token_id(metadata, "unknown", tokens);
  return vocabulary;
}

TextAssets read_gguf_assets(const fs::path& path) {
  const GgufFile file(gguf_parts(path).front());
  const Config& metadata = file.metadata();
  TextAssets assets{
      .chat_template = metadata.text("tokenizer.chat_template", ""),
      .needs_bos = metadata.text("general.architecture", "") == "gemma4",
      .suppress_tokens = possible_tokens(file.integers("tokenizer.ggml.suppress_tokens")),
      .sampling = read_sampling(metadata, {"general.sampling.", "temp", "penalty_repeat"})};
  GgufVocabulary vocabulary = read_gguf_vocabulary(file);
  const std::vector<std::string>& tokens = vocabulary.tokens;
  if (tokens.empty()) return assets;
  if (vocabulary.bos) assets.bos_token = tokens[*vocabulary.bos];
  if (vocabulary.eos) assets.eos_token = tokens[*vocabulary.eos];
  for (const std::string_view role : {"eos", "eot", "eom"}) {
    add_stop_token(assets, gguf_token_id(metadata, role, tokens.size()).value_or(-1));
  }
  for (int64_t id = 0; id < std::ssize(tokens); ++id) {
    if (spells_stop(tokens[id])) add_stop_token(assets, id);
  }
  assets.vocabulary = std::move(vocabulary);
  return assets;
}

TextAssets read_metal_assets(const Container& container) {
  RankedVocabulary vocabulary = MetalFile(container.path).vocabulary();
  TextAssets assets = Folder(container.folder).read_settings();
  assets.bos_token = "<|startoftext|>";
  assets.eos_token = "<|return|>";
  int64_t id = std::ssize(vocabulary.tokens);
  for (const std::string& token : vocabulary.special_tokens) {
    if (spells_stop(token)) add_stop_token(assets, id);
    ++id;
  }
  assets.vocabulary = std::move(vocabulary);
  return assets;
}

}  // namespace

TextAssets open_text_assets(const fs::path& path) {
  const Container container = find_container(within_pipeline(path, kTokenizerFolder));
  if (container.kind == Container::Kind::gguf) return read_gguf_assets(container.path);
  if (container.kind == Container::Kind::metal) return read_metal_assets(container);
  const Folder folder(container.folder);
  TextAssets assets = folder.read_settings();
  assets.vocabulary = folder.vocabulary();
  return assets;
}

}  // namespace quern
