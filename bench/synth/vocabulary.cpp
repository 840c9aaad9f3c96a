#include "synth/vocabulary.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <functional>
#include <string_view>
#include <unordered_set>
#include <utility>

#include "synth/safetensors_file.h"

namespace quern::synth {
namespace {

using safetensors::JsonObject;

constexpr std::string_view kSpace = "▁";
constexpr std::string_view kLettersByFrequency = "etaoinshrdlcumwfgypbvkjxqz";

constexpr std::string_view kChatTemplate = R"({{- bos_token -}}
{%- for message in messages -%}
  {{- '<|turn>' + message.role | replace('assistant', 'model') + '\n' -}}
  {%- set content = message.content -%}
  {%- set parts = [{'type': 'text', 'text': content}] if content is string else content -%}
  {%- for part in parts -%}
    {{- part.text | trim if part.type == 'text' else '<|' + part.type + '|>' -}}
  {%- endfor -%}
  {{- '<turn|>\n' -}}
{%- endfor -%}
{{- '<|turn>model\n' if add_generation_prompt -}}
)";

constexpr std::string_view kByteLevelSpace = "Ġ";
constexpr std::array<std::string_view, 3> kQwenControls{"<|endoftext|>", "<|im_start|>",
                                                        "<|im_end|>"};
constexpr std::string_view kQwenTemplate = R"({%- for message in messages -%}
  {{- '<|im_start|>' + message.role + '\n' + message.content + '<|im_end|>\n' -}}
{%- endfor -%}
{{- '<|im_start|>assistant\n' if add_generation_prompt -}}
)";
constexpr std::string_view kQwenWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";

struct Vocabulary {
  // The special tokens come first, and then one for each byte. Gemma 4's controls come last.
  static constexpr int kEos = 1;
  static constexpr int kBos = 2;
  static constexpr int kUnknown = 3;
  static constexpr int kFirstByte = 4;
  static constexpr int kFirstText = kFirstByte + 256;

  std::vector<std::string> tokens;  // the likeliest text first, spelled as in JSON
  std::vector<std::pair<std::string, std::string>> merges;
  int first_byte = kFirstByte;
  int first_control = 0;

  bool is_special(int id) const { return id < first_byte || id >= first_control; }
};

struct Fragment {
  std::string text;
  double share = 0;
};

bool is_vowel(char letter) {
  return std::string_view("aeiouAEIOU").find(letter) != std::string_view::npos;
}

// Each letter is an eighth rarer than the one before it, and vowels and consonants tend to
// alternate.
void add_extensions(const Fragment& stem, double least_share, std::vector<Fragment>& fragments) {
  double frequency = 0.125;
  for (const char letter : kLettersByFrequency) {
    const bool alternates = is_vowel(letter) != is_vowel(stem.text.back());
    const Fragment fragment{stem.text + letter, stem.share * frequency * (alternates ? 1.4 : 0.6)};
    frequency *= 0.875;
    if (fragment.share < least_share) continue;
    fragments.push_back(fragment);
    add_extensions(fragment, least_share, fragments);
  }
}

// A fragment is less likely than its stem, so every token can be reached by merging.
std::vector<Fragment> likeliest_fragments(size_t count) {
  std::vector<Fragment> fragments;
  for (double least_share = 1e-3; fragments.size() < count; least_share /= 2) {
    fragments.clear();
    add_extensions({std::string(kSpace), 1}, least_share, fragments);
    for (double share = 0.03; const char letter : kLettersByFrequency) {
      add_extensions({{letter}, share}, least_share, fragments);
      const Fragment capital{std::string(kSpace) + static_cast<char>(std::toupper(letter)),
                             share / 4};
      fragments.push_back(capital);
      add_extensions(capital, least_share, fragments);
      share *= 0.875;
    }
  }
  std::ranges::stable_sort(fragments, std::greater(), &Fragment::share);
  fragments.resize(count);
  return fragments;
}

void add_merges(Vocabulary& vocabulary, int first) {
  const std::vector<std::string>& tokens = vocabulary.tokens;
  const std::unordered_set<std::string> known(tokens.begin(), tokens.end());
  for (int id = first; id < std::ssize(tokens); ++id) {
    for (size_t cut = 1; cut < tokens[id].size(); ++cut) {
      std::pair merge(tokens[id].substr(0, cut), tokens[id].substr(cut));
      if (known.contains(merge.first) && known.contains(merge.second)) {
        vocabulary.merges.push_back(std::move(merge));
      }
    }
  }
}

Vocabulary make_vocabulary(const Architecture& model) {
  const int size =
      model.vocabulary - (model.embeds() ? 0 : static_cast<int>(kGemma4Controls.size()));
  Vocabulary vocabulary{.tokens = {"<pad>", "<eos>", "<bos>", "<unk>"}, .first_control = size};
  std::vector<std::string>& tokens = vocabulary.tokens;
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(fmt::format("<0x{:02X}>", byte));
  tokens.emplace_back(kSpace);
  for (char symbol = '!'; symbol <= '~'; ++symbol) {
    if (symbol != '"' && symbol != '\\') tokens.push_back({symbol});
  }
  for (Fragment& fragment : likeliest_fragments(size - tokens.size())) {
    tokens.push_back(std::move(fragment.text));
  }
  add_merges(vocabulary, Vocabulary::kFirstText);
  for (int id = size; id < model.vocabulary; ++id) {
    tokens.emplace_back(kGemma4Controls[id - size].spelling);
  }
  return vocabulary;
}

// Printable bytes stand for themselves, and the others for the characters from 256 on.
Vocabulary make_byte_level_vocabulary(const Architecture& model) {
  const int size = model.vocabulary - static_cast<int>(kQwenControls.size());
  Vocabulary vocabulary{.first_byte = 0, .first_control = size};
  std::vector<std::string>& tokens = vocabulary.tokens;
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte <= '~') || (byte > 0xa0 && byte != 0xad);
    tokens.push_back(fmt::format("\\u{:04x}", printable ? byte : spare++));
    if (std::isalpha(byte) != 0 && byte < 128) tokens.back() = {static_cast<char>(byte)};
  }
  tokens[' '] = kByteLevelSpace;
  for (const Fragment& fragment : likeliest_fragments(size - tokens.size())) {
    tokens.push_back(replace_start({{kSpace, kByteLevelSpace}}, fragment.text));
  }
  add_merges(vocabulary, 256);
  tokens.insert(tokens.end(), kQwenControls.begin(), kQwenControls.end());
  return vocabulary;
}

// `model` has the settings of the BPE besides its tokens and merges.
JsonObject tokenizer_json(const Vocabulary& vocabulary, JsonObject model) {
  std::vector<std::string> added;
  JsonObject ids;
  for (int id = 0; const std::string& token : vocabulary.tokens) {
    if (vocabulary.is_special(id)) {
      added.push_back(
          fmt::format(R"({{"id": {}, "content": "{}", "special": true, "normalized": false, )"
                      R"("single_word": false, "lstrip": false, "rstrip": false}})",
                      id, token));
    }
    ids.add(token, id++);
  }
  std::vector<std::array<std::string_view, 2>> merges;
  merges.reserve(vocabulary.merges.size());
  for (const auto& [left, right] : vocabulary.merges) merges.push_back({left, right});
  model.add_text("type", "BPE").add("vocab", ids.text()).add("merges", merges);
  return JsonObject()
      .add("added_tokens", fmt::format("[{}]", fmt::join(added, ", ")))
      .add("model", model.text());
}

void add_template(const Order& order, std::string_view source, std::vector<FilePlan>& files) {
  files.push_back({order.out / "chat_template.jinja"});
  files.back().append(std::string(source));
}

}  // namespace

void describe_vocabulary(const Architecture& model, gguf::Metadata& metadata) {
  constexpr int kNormal = 1;
  constexpr int kControl = 3;
  constexpr int kByte = 6;
  const Vocabulary vocabulary = make_vocabulary(model);
  const bool ranked = model.family != Family::embedding_gemma;
  std::vector<int> types(model.vocabulary, kNormal);
  for (int id = 0; id < model.vocabulary; ++id) {
    if (id < Vocabulary::kFirstText) types[id] = kByte;
    if (vocabulary.is_special(id)) types[id] = kControl;
  }
  metadata.add("tokenizer.ggml.model", ranked ? "gemma4" : "llama");
  metadata.add("tokenizer.ggml.tokens", vocabulary.tokens);
  metadata.add("tokenizer.ggml.token_type", types);
  if (ranked) {
    std::vector<std::string> merges;
    merges.reserve(vocabulary.merges.size());
    for (const auto& [left, right] : vocabulary.merges) {
      merges.push_back(fmt::format("{} {}", left, right));
    }
    metadata.add("tokenizer.ggml.merges", merges);
  } else {
    std::vector<float> scores(model.vocabulary);
    for (int id = 0; id < model.vocabulary; ++id) scores[id] = static_cast<float>(-id);
    metadata.add("tokenizer.ggml.scores", scores);
  }
  metadata.add("tokenizer.ggml.bos_token_id", Vocabulary::kBos);
  metadata.add("tokenizer.ggml.eos_token_id", Vocabulary::kEos);
  metadata.add("tokenizer.ggml.unknown_token_id", Vocabulary::kUnknown);
  metadata.add_flag("tokenizer.ggml.add_bos_token", true);
  metadata.add_flag("tokenizer.ggml.add_eos_token", model.embeds());
  metadata.add_flag("tokenizer.ggml.add_space_prefix", false);
  if (!model.embeds()) metadata.add("tokenizer.chat_template", kChatTemplate);
}

void add_tokenizer_files(const Order& order, std::vector<FilePlan>& files) {
  JsonObject tokenizer =
      tokenizer_json(make_vocabulary(order.model),
                     JsonObject().add_text("unk_token", "<unk>").add("byte_fallback", true));
  tokenizer.add("normalizer", R"({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})");
  if (order.model.embeds()) {
    tokenizer.add(
        "post_processor",
        fmt::format(R"({{"type": "BertProcessing", "cls": ["<bos>", {}], "sep": ["<eos>", {}]}})",
                    Vocabulary::kBos, Vocabulary::kEos));
  } else {
    tokenizer.add("decoder", R"({"type": "Sequence", "decoders": [{"type": "Replace", "pattern": )"
                             R"({"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, )"
                             R"({"type": "Fuse"}]})");
    add_template(order, kChatTemplate, files);
  }
  files.push_back(safetensors::plan_text(order.out / "tokenizer.json", tokenizer));
}

void add_byte_level_tokenizer(const Order& order, std::vector<FilePlan>& files) {
  constexpr std::string_view kBytes =
      R"({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, )"
      R"("use_regex": false})";
  const std::string words = fmt::format(
      R"({{"type": "Split", "pattern": {{"Regex": {:?}}}, "behavior": "Isolated", "invert": false}})",
      kQwenWords);
  JsonObject tokenizer = tokenizer_json(make_byte_level_vocabulary(order.model), {});
  tokenizer.add("normalizer", R"({"type": "NFC"})")
      .add("pre_tokenizer",
           fmt::format(R"({{"type": "Sequence", "pretokenizers": [{}, {}]}})", words, kBytes))
      .add("decoder", kBytes);
  files.push_back(safetensors::plan_text(order.out / "tokenizer.json", tokenizer));
  files.push_back(safetensors::plan_text(order.out / "tokenizer_config.json",
                                         JsonObject()
                                             .add_text("tokenizer_class", "Qwen2Tokenizer")
                                             .add_text("pad_token", kQwenControls.front())
                                             .add_text("eos_token", kQwenControls.back())));
  add_template(order, kQwenTemplate, files);
}

}  // namespace quern::synth
