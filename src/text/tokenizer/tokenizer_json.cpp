// The parts of a Hugging Face tokenizer.json, each turned into steps of a pipeline.
#include <algorithm>
#include <initializer_list>
#include <map>
#include <utility>

#include "base/error.h"
#include "base/text_file.h"
#include "text/tokenizer/json_document.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/word_piece.h"

namespace quern::tokenizer {
namespace {

// Each pre-tokenizer calls the next, so their number is a depth of recursion.
constexpr size_t kMostSteps = 64;
// A template may name a long list of ids any number of times.
constexpr size_t kLongestFrame = 1024;

/// A value that may be absent, and where it is, for messages.
class Field {
 public:
  Field(const nlohmann::json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  explicit operator bool() const { return !value_->is_null(); }

  Field operator[](const std::string& key) const {
    static const nlohmann::json absent;
    expect(value_->is_object(), "an object");
    const auto found = value_->find(key);
    return {found == value_->end() ? absent : *found, path_.empty() ? key : path_ + "." + key};
  }

  std::vector<Field> items() const {
    expect(value_->is_array(), "a list");
    std::vector<Field> items;
    for (const auto& item : *value_)
      items.emplace_back(item, fmt::format("{}[{}]", path_, items.size()));
    return items;
  }

  std::string text() const {
    expect(value_->is_string(), "a string");
    return value_->get<std::string>();
  }

  bool flag(bool otherwise = false) const {
    expect(!*this || value_->is_boolean(), "true or false");
    return *this ? value_->get<bool>() : otherwise;
  }

  TokenId id(std::string_view what = "a token id") const {
    expect(value_->is_number_unsigned() && value_->get<uint64_t>() < kMostTokens, what);
    return value_->get<TokenId>();
  }

  template <typename Value>
  Value one_of(std::initializer_list<std::pair<std::string_view, Value>> choices) const {
    std::string names;
    for (const auto& [name, value] : choices) {
      if (text() == name) return value;
      names += fmt::format("{}{}", names.empty() ? "" : ", ", name);
    }
    refuse(names);
  }

  /// For options that are supported only when they do nothing.
  void require_unset() const {
    const bool empty = value_->is_string() && text().empty();
    if (*this && *value_ != 0 && !empty) refuse("null");
  }

  void expect(bool holds, std::string_view what) const {
    if (holds) return;
    fail(Fault::bad_input, "{} is {}; expected {}", path_.empty() ? "the file" : path_, shown(),
         what);
  }

  [[noreturn]] void refuse(std::string_view supported) const {
    fail(Fault::unsupported, "{} is {}, which is not supported; quern reads {}", path_, shown(),
         supported);
  }

 private:
  std::string shown() const {
    if (!*this) return "missing";
    if (value_->is_structured()) return value_->is_array() ? "a list" : "an object";
    return value_->is_string() ? excerpt(value_->get<std::string>()) : value_->dump();
  }

  const nlohmann::json* value_;
  std::string path_;
};

/// The steps of a part in order, with each Sequence replaced by the steps in its list `key`.
std::vector<Field> steps_of(const Field& part, const std::string& key) {
  if (!part) return {};
  if (part["type"].text() != "Sequence") return {part};
  std::vector<Field> steps;
  for (const Field& item : part[key].items()) {
    for (Field& step : steps_of(item, key)) steps.push_back(std::move(step));
  }
  part[key].expect(steps.size() <= kMostSteps, fmt::format("at most {} steps in it", kMostSteps));
  return steps;
}

Regex read_pattern(const Field& pattern) {
  if (const Field literal = pattern["String"]) return {literal.text(), Regex::Syntax::literal};
  return {pattern["Regex"].text(), Regex::Syntax::oniguruma};
}

void read_bert_normalizer(const Field& step, Pipeline& pipeline) {
  const bool lowercase = step["lowercase"].flag(true);
  const BertSettings settings{.lowercase = lowercase,
                              .strip_accents = step["strip_accents"].flag(lowercase),
                              .split_ideographs = step["handle_chinese_chars"].flag(true)};
  std::ranges::move(bert_normalizers(step["clean_text"].flag(true), settings),
                    std::back_inserter(pipeline.normalizers));
}

void read_normalizer(const Field& step, Pipeline& pipeline) {
  const std::string type = step["type"].text();
  if (type == "NFC") {
    pipeline.normalizers.push_back(nfc());
  } else if (type == "BertNormalizer") {
    read_bert_normalizer(step, pipeline);
  } else if (type == "Prepend") {
    const std::string prefix = step["prepend"].text();
    pipeline.normalizers.push_back(prepend(prefix));
    pipeline.adds_leading_space |= prefix == kSpaceMark || prefix == " ";
  } else if (type == "Replace") {
    const std::string content = step["content"].text();
    pipeline.normalizers.push_back(replace(read_pattern(step["pattern"]), content));
    if (content == kSpaceMark) pipeline.spelling.space_mark = content;
  } else {
    step["type"].refuse("BertNormalizer, NFC, Prepend, Replace and Sequence");
  }
}

Delimiters read_behavior(const Field& behavior) {
  return behavior.one_of<Delimiters>({{"Removed", Delimiters::removed},
                                      {"Isolated", Delimiters::isolated},
                                      {"MergedWithPrevious", Delimiters::merged_with_previous},
                                      {"MergedWithNext", Delimiters::merged_with_next},
                                      {"Contiguous", Delimiters::contiguous}});
}

void read_byte_level(const Field& step, Pipeline& pipeline) {
  step["type"].expect(!pipeline.spelling.byte_level, "it only once");
  if (step["add_prefix_space"].flag()) {
    pipeline.pre_tokenizers.push_back(mark_spaces(" ", Prefix::always));
    pipeline.adds_leading_space = true;
  }
  if (step["use_regex"].flag(true)) pipeline.pre_tokenizers.push_back(split_as_gpt2());
  pipeline.pre_tokenizers.push_back(spell_bytes());
  pipeline.spelling.byte_level = true;
}

void read_metaspace(const Field& step, Pipeline& pipeline) {
  const std::string mark = step["replacement"].text();
  step["replacement"].expect(!mark.empty() && character_at(mark, 0).size == mark.size(),
                             "one character");
  Prefix prefix = step["add_prefix_space"].flag(true) ? Prefix::always : Prefix::never;
  if (const Field scheme = step["prepend_scheme"]) {
    prefix = scheme.one_of<Prefix>(
        {{"never", Prefix::never}, {"first", Prefix::first}, {"always", Prefix::always}});
  }
  pipeline.pre_tokenizers.push_back(mark_spaces(mark, prefix));
  if (step["split"].flag(true)) {
    pipeline.pre_tokenizers.push_back(
        split(Regex(mark, Regex::Syntax::literal), Delimiters::merged_with_next));
  }
  pipeline.spelling.space_mark = mark;
  pipeline.adds_leading_space |= prefix != Prefix::never;
}

void read_pre_tokenizer(const Field& step, Pipeline& pipeline) {
  const std::string type = step["type"].text();
  if (type == "ByteLevel") {
    read_byte_level(step, pipeline);
  } else if (type == "Metaspace") {
    read_metaspace(step, pipeline);
  } else if (type == "Split") {
    pipeline.pre_tokenizers.push_back(split(
        read_pattern(step["pattern"]), read_behavior(step["behavior"]), step["invert"].flag()));
  } else if (type == "BertPreTokenizer") {
    pipeline.pre_tokenizers.push_back(split_as_bert());
  } else if (type == "Digits") {
    pipeline.pre_tokenizers.push_back(split_digits(step["individual_digits"].flag()));
  } else {
    step["type"].refuse("BertPreTokenizer, ByteLevel, Digits, Metaspace, Split and Sequence");
  }
}

/// `parts` must name each of the first `texts` texts once.
Frame read_frame(const Field& parts, const Field& special_tokens, int texts) {
  Frame frame;
  for (const Field& item : parts.items()) {
    if (const Field text = item["Sequence"]) {
      frame.push_back({text["id"].one_of<TokenId>(
                           {{"A", FramePart::kFirstText}, {"B", FramePart::kSecondText}}),
                       text["type_id"].id("a token type")});
      continue;
    }
    const Field token = item["SpecialToken"];
    for (const Field& id : special_tokens[token["id"].text()]["ids"].items()) {
      frame.push_back({id.id(), token["type_id"].id("a token type")});
    }
    parts.expect(frame.size() <= kLongestFrame,
                 fmt::format("at most {} tokens in it", kLongestFrame));
  }
  const auto count = [&](TokenId text) { return std::ranges::count(frame, text, &FramePart::id); };
  parts.expect(count(FramePart::kFirstText) == 1 && count(FramePart::kSecondText) == texts - 1,
               texts == 1 ? "one Sequence in it" : "the Sequences A and B in it");
  return frame;
}

void read_template(const Field& step, Pipeline& pipeline) {
  pipeline.single = read_frame(step["single"], step["special_tokens"], 1);
  if (const Field pair = step["pair"]; pair && !pair.items().empty()) {
    pipeline.pair = read_frame(pair, step["special_tokens"], 2);
  }
}

/// From a pair of a spelling and an id.
TokenId named_id(const Field& token) {
  const std::vector<Field> items = token.items();
  token.expect(items.size() == 2, "a token and its id");
  return items[1].id();
}

void read_post_processor(const Field& step, Pipeline& pipeline) {
  const std::string type = step["type"].text();
  if (type == "ByteLevel") return;  // which moves offsets only
  step["type"].expect(pipeline.single.size() == 1, "only one step that adds tokens");
  if (type == "TemplateProcessing") {
    read_template(step, pipeline);
  } else if (type == "BertProcessing") {
    frame_as_bert(named_id(step["cls"]), named_id(step["sep"]), pipeline);
  } else {
    step["type"].refuse("BertProcessing, ByteLevel, TemplateProcessing and Sequence");
  }
}

/// These undo the steps of encoding, from which a token's bytes already follow.
void check_decoder(const Field& step) {
  const std::string type = step["type"].text();
  for (const std::string_view known :
       {"ByteFallback", "ByteLevel", "Fuse", "Metaspace", "Replace", "Strip", "WordPiece"}) {
    if (type == known) return;
  }
  step["type"].refuse(
      "ByteFallback, ByteLevel, Fuse, Metaspace, Replace, Strip, WordPiece and Sequence");
}

/// As in Hugging Face's library, the "id" fields are not read: a token has its id in the model's
/// vocabulary, or else the next one after that.
void read_added_tokens(const Field& list, const TokenTable& vocab, TokenId next_id,
                       Pipeline& pipeline) {
  std::map<std::string, TokenId> ids;
  for (const Field& item : list.items()) {
    const std::string content = item["content"].text();
    if (content.empty()) continue;
    TokenId& id = ids.try_emplace(content, vocab.find(content)).first->second;
    if (id == kNoToken) id = next_id++;
    AddedToken token{.spelling = content,
                     .id = id,
                     .special = item["special"].flag(),
                     .single_word = item["single_word"].flag(),
                     .lstrip = item["lstrip"].flag(),
                     .rstrip = item["rstrip"].flag()};
    pipeline.added_tokens.push_back(token);
    if (item["normalized"].flag(!token.special)) {
      MarkedText spelling;
      spelling.append(content, true);
      token.spelling = normalize(std::move(spelling), pipeline.normalizers).view();
      pipeline.normalized_tokens.push_back(std::move(token));
    } else {
      pipeline.raw_tokens.push_back(std::move(token));
    }
  }
}

void read_bpe(const Field& model, TokenTable vocab, MergeList merges, Pipeline& pipeline) {
  for (const char* option : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    model[option].require_unset();
  }
  model["vocab"].expect(vocab.size() > 0, "at least one token with its id");
  model["merges"].expect(model["merges"].items().empty(), "a list");
  BpeOptions options{.whole_words = model["ignore_merges"].flag(),
                     .special = pipeline.special_ids(),
                     .byte_tokens = model["byte_fallback"].flag(),
                     .drop_unknown = true,
                     .fuse_unknown = model["fuse_unk"].flag()};
  if (const Field unknown = model["unk_token"]) {
    options.unknown = vocab.find(unknown.text());
    options.drop_unknown = false;
  }
  pipeline.spelling.byte_tokens = options.byte_tokens;
  pipeline.model = make_bpe(std::move(vocab), std::move(merges), std::move(options));
}

void read_word_piece(const Field& model, TokenTable vocab, Pipeline& pipeline) {
  const WordPieceOptions options{
      .unknown = model["unk_token"].text(),
      .continuation = model["continuing_subword_prefix"].text(),
      .longest_word = static_cast<size_t>(model["max_input_chars_per_word"].id("a length"))};
  pipeline.spelling.continuation = options.continuation;
  pipeline.adds_leading_space = true;
  pipeline.model = make_word_piece(std::move(vocab), options);
}

/// Early files name no type, but these keys tell it.
std::string model_type(const Field& model) {
  if (!model["type"] && model["merges"]) return "BPE";
  if (!model["type"] && model["max_input_chars_per_word"]) return "WordPiece";
  return model["type"].text();
}

}  // namespace

Pipeline read_pipeline(const TokenizerFile& file) {
  JsonDocument document = parse_tokenizer_json(TextFile(file.path, kLargestVocabularyFile).text());
  const Field root(document.root, "");
  const Field model = root["model"];
  const std::string type = model_type(model);
  if (type != "BPE" && type != "WordPiece") model["type"].refuse("BPE and WordPiece");

  Pipeline pipeline;
  for (const Field& step : steps_of(root["normalizer"], "normalizers"))
    read_normalizer(step, pipeline);
  for (const Field& step : steps_of(root["pre_tokenizer"], "pretokenizers"))
    read_pre_tokenizer(step, pipeline);
  for (const Field& step : steps_of(root["post_processor"], "processors"))
    read_post_processor(step, pipeline);
  for (const Field& step : steps_of(root["decoder"], "decoders")) check_decoder(step);

  TokenTable vocab(std::move(document.vocab));
  if (const Field added = root["added_tokens"])
    read_added_tokens(added, vocab, document.vocab_entries, pipeline);
  if (type == "BPE") {
    read_bpe(model, std::move(vocab), std::move(document.merges), pipeline);
  } else {
    read_word_piece(model, std::move(vocab), pipeline);
  }
  return pipeline;
}

}  // namespace quern::tokenizer
