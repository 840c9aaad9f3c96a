#include "text/tokenizer.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <ctime>
#include <future>

#include "support/errors.h"
#include "support/files.h"
#include "support/texts.h"
#include "tokenizer/fixtures.h"

namespace quern::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using Ids = std::vector<TokenId>;

constexpr EncodeOptions kBare{.add_special = false};
constexpr EncodeOptions kPlain{.add_special = false, .parse_special = false};

std::string decode(const Tokenizer& tokenizer, const Ids& ids) {
  std::string text;
  for (const TokenId id : ids) text += tokenizer.bytes(id);
  return text;
}

Ids encode(const Tokenizer& tokenizer, const std::vector<TextPiece>& pieces) {
  return tokenizer.encode(pieces);
}

TEST(Tokenizer, GivesTheIdsOfItsReferenceLibrary) {
  for (const std::string& style : style_names()) {
    const auto tokenizer = load_style(style);
    for (const auto& [text, ids, plain_ids] : cases_of(style)) {
      EXPECT_EQ(tokenizer->encode(text, {}), ids) << style << ": " << text;
      EXPECT_EQ(tokenizer->encode(text, {.parse_special = false}), plain_ids)
          << style << ": " << text;
    }
  }
}

TEST(Tokenizer, BytesGiveTheTextBack) {
  for (const char* style : {"gpt-2", "gpt-4o", "gguf-llama-bpe", "tiktoken", "gemma", "llama2",
                            "mistral", "prefix-space", "gguf-sentencepiece", "gguf-gemma4"}) {
    const auto tokenizer = load_style(style);
    const std::string text = "the  mill\t\xF0\x9F\x98\x80 caf\xC3\xA9\n\x01<0x41> <s>\xC4\xA0";
    const std::string space = tokenizer->adds_leading_space() ? " " : "";
    EXPECT_EQ(decode(*tokenizer, tokenizer->encode(text, kPlain)), space + text) << style;
  }
}

TEST(Frames, PairsAreJoinedAndCutAsByTheReference) {
  for (const char* style : {"bert", "bert-processing"}) {
    const auto tokenizer = load_style(style);
    ASSERT_THAT(pairs_of(style), Not(IsEmpty()));
    for (const PairCase& pair : pairs_of(style)) {
      SCOPED_TRACE(fmt::format("{}: {} / {} in {}", style, pair.first, pair.second, pair.limit));
      const Ids first = tokenizer->encode(pair.first, kBare);
      const Ids second = tokenizer->encode(pair.second, kBare);
      const FramedTokens framed = tokenizer->frame(first, second, pair.limit);
      EXPECT_EQ(framed.ids, pair.ids);
      EXPECT_EQ(framed.types, pair.types);
      EXPECT_EQ(framed.uncut_size, first.size() + second.size() + 3);
    }
  }
}

TEST(Frames, ACutTextKeepsItsSpecialTokens) {
  const auto tokenizer = load_style("gemma");
  const Ids text{10, 11, 12};
  EXPECT_THAT(tokenizer->frame(text, 5).ids, ElementsAre(1, 10, 11, 12, 2));
  EXPECT_THAT(tokenizer->frame(text, 4).ids, ElementsAre(1, 10, 11, 2));
  EXPECT_EQ(tokenizer->frame(text, 4).uncut_size, 5);
  EXPECT_THAT(error_of([&] { tokenizer->frame(text, 1); }), HasSubstr("leaves no room"));
  EXPECT_THAT(error_of([&] { tokenizer->frame(text, text, 9); }), HasSubstr("join two texts"));
}

TEST(WordPiece, BytesGiveTheWordsBack) {
  for (const char* style : {"bert", "bert-cased-lines", "gguf-bert-cased"}) {
    const auto tokenizer = load_style(style);
    EXPECT_EQ(decode(*tokenizer, tokenizer->encode("the  millstones, turn", {})),
              "[CLS] the millstones , turn[SEP]")
        << style;
  }
}

TEST(WordPiece, ADamagedListIsRefused) {
  const TemporaryFolder folder;
  const auto error_for = [&](std::string_view content) {
    return error_of([&] { load_tokenizer(WordPieceFile{folder.write("vocab.txt", content)}); });
  };
  EXPECT_THAT(error_for("[UNK]\n[SEP]\n"), HasSubstr(R"(vocab.txt: the special token "[CLS]")"));
  EXPECT_THAT(error_for("[CLS]\r\n[SEP]"), HasSubstr(R"(the unknown token "[UNK]")"));
  EXPECT_THAT(error_for("[CLS]\n\xFF"), HasSubstr("not valid UTF-8 at byte 6"));
}

TEST(Tokenizer, KnowsItsAddedTokens) {
  for (const char* style : {"gpt-2", "llama2", "gguf-qwen2", "gguf-sentencepiece", "gguf-gemma4"}) {
    SCOPED_TRACE(style);
    const auto tokenizer = load_style(style);
    EXPECT_EQ(tokenizer->find("<s>"), 1);
    EXPECT_EQ(tokenizer->bytes(1), "<s>");
    EXPECT_TRUE(tokenizer->is_special(1));
    const TokenId think = tokenizer->find("<think>").value();
    EXPECT_EQ(tokenizer->bytes(think), "<think>");
    EXPECT_FALSE(tokenizer->is_special(think));
    EXPECT_EQ(tokenizer->find("a"), std::nullopt);
  }
}

TEST(Tokenizer, IdsWithoutTextGiveNothing) {
  const auto ranked = load_style("tiktoken");
  for (const TokenId id : {-1, ranked->size() - 2, ranked->size(), INT32_MAX}) {
    EXPECT_THAT(ranked->bytes(id), IsEmpty()) << id;
  }
  EXPECT_FALSE(ranked->is_special(-1));
  EXPECT_FALSE(ranked->is_special(ranked->size()));
  EXPECT_EQ(ranked->find(""), std::nullopt);
  const auto padded = load_style("gguf-gpt-2");
  EXPECT_THAT(padded->bytes(padded->size() - 1), IsEmpty());
}

TEST(Tokenizer, IsNullWithoutAVocabulary) {
  EXPECT_EQ(load_tokenizer({}), nullptr);
}

TEST(Tokenizer, RefusesInvalidUtf8) {
  const auto tokenizer = load_style("qwen2");
  for (const std::string bad : {"\x80", "\xC3", "\xC3(", "\xC0\xAF", "\xE2\x96", "\xED\xA0\x80",
                                "\xF4\x90\x80\x80", "\xFF"}) {
    EXPECT_THAT(error_of([&] { tokenizer->encode("ab" + bad, {}); }),
                HasSubstr("not valid UTF-8 at byte 2"));
  }
}

TEST(Tokenizer, IsSharedByThreads) {
  const auto tokenizer = load_style("qwen2");
  const auto cases = cases_of("qwen2");
  const auto all_right = [&] {
    return std::ranges::all_of(
        cases, [&](const auto& c) { return tokenizer->encode(c.text, {}) == c.ids; });
  };
  std::vector<std::future<bool>> results(4);
  for (auto& result : results) result = std::async(std::launch::async, all_right);
  for (auto& result : results) EXPECT_TRUE(result.get());
}

TEST(SentencePiece, EqualScoresMergeFromTheLeft) {
  const auto tokenizer = load_tokenizer(GgufVocabulary{.model = "llama",
                                                       .tokens = {"a", "b", "c", "bc", "ab"},
                                                       .scores = {0, 0, 0, -1, -1},
                                                       .add_space_prefix = false});
  EXPECT_THAT(tokenizer->encode("abc", {}), ElementsAre(4, 2));
}

TEST(Pieces, JoinBeforeTheyAreEncoded) {
  for (const char* style : {"qwen2", "llama2", "mistral", "tiktoken", "gguf-sentencepiece"}) {
    const auto tokenizer = load_style(style);
    const std::string text = "the  miller's cafe\xCC\x81 <think>1234";
    for (size_t cut = 0; cut <= text.size(); ++cut) {
      EXPECT_EQ(
          encode(*tokenizer, {{"<s>" + text.substr(0, cut), true}, {text.substr(cut), false}}),
          tokenizer->encode("<s>" + text, kBare))
          << style << " cut at " << cut;
    }
  }
}

TEST(Pieces, SpecialTokensLieWhollyInTrustedText) {
  // The last two look for their special tokens after normalizing.
  for (const char* style :
       {"gpt-2", "tiktoken", "gguf-sentencepiece", "added-flags", "llama2-added-flags"}) {
    SCOPED_TRACE(style);
    const auto tokenizer = load_style(style);
    const auto count = [&](const std::vector<TextPiece>& pieces) {
      return std::ranges::count(encode(*tokenizer, pieces), tokenizer->find("</s>").value());
    };
    EXPECT_EQ(count({{"a </", true}, {"s>", true}}), 1);
    EXPECT_EQ(count({{"a </s>", false}}), 0);
    EXPECT_EQ(count({{"a </", true}, {"s>", false}}), 0);
    EXPECT_EQ(count({{"a <", false}, {"/s>", true}}), 0);
    EXPECT_EQ(count({{"a <", true}, {"/", false}, {"s>", true}}), 0);
    EXPECT_EQ(count({{"e\xCC\x81 e\xCC\x81 </s>", false}, {" </s>", true}, {" </s>", false}}), 1);
  }
}

TEST(Pieces, UntrustedTextCannotHideATrustedToken) {
  const auto tokenizer = load_style("gpt-2");
  ASSERT_TRUE(tokenizer->find("<|end|>x"));
  EXPECT_THAT(encode(*tokenizer, {{"<|end|>", true}, {"x", false}}),
              ElementsAre(tokenizer->find("<|end|>"), tokenizer->encode("x", kBare).at(0)));
}

TEST(Pieces, MergesCannotSpellASpecialToken) {
  const auto tokenizer = load_style("gemma", R"({"model": {"ignore_merges": true,
      "vocab": {"<s": 5000}, "merges": ["< s", "<s >"]}})");
  EXPECT_THAT(tokenizer->encode("<s>", kBare), ElementsAre(1));
  EXPECT_THAT(tokenizer->encode("<s>", kPlain), Not(Contains(1)));
}

std::string repeat(std::string_view unit, size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += unit;
  return text;
}

/// Processor time, which other programs on the machine hardly change.
double seconds_to_encode(const Tokenizer& tokenizer, const std::string& text) {
  const std::clock_t start = std::clock();
  EXPECT_THAT(tokenizer.encode(text, {}), Not(IsEmpty()));
  return static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

TEST(Scaling, LongRunsTakeNearlyLinearTime) {
  constexpr size_t kShort = 1 << 13;
  constexpr int kFactor = 32;
  for (const char* style :
       {"smollm", "added-flags", "tiktoken", "gemma", "gguf-sentencepiece", "bert"}) {
    const auto tokenizer = load_style(style);
    for (const char* unit : {"a", "A", " ", "\n", " \n", "\t", "1", "!", "\xE7\x9F\xB3",
                             "\xCC\x81\xCC\x96", "<|end", "<both> "}) {
      const double brief = seconds_to_encode(*tokenizer, repeat(unit, kShort) + "x");
      const double lengthy = seconds_to_encode(*tokenizer, repeat(unit, kShort * kFactor) + "x");
      // Quadratic time would take another factor of 32.
      EXPECT_LT(lengthy, 8 * kFactor * brief + 0.05) << style << " on " << unit;
    }
  }
}

TEST(Scaling, MegabytesOfOneCharacterComeBackWhole) {
  const auto tokenizer = load_style("gpt-4o");
  for (const char character : {'a', 'A', ' ', '\n', '1'}) {
    const std::string text = std::string(2 << 20, character) + "x";
    EXPECT_TRUE(decode(*tokenizer, tokenizer->encode(text, {})) == text) << character;
  }
}

std::string splitting_at(std::string_view pattern) {
  return fmt::format(R"({{"pre_tokenizer": {{"type": "Split", "behavior": "Removed",
      "pattern": {{"String": null, "Regex": "{}"}}}}}})",
                     pattern);
}

TEST(Scaling, ARepeatedGroupOutgrowsTheRegexStack) {
  const auto tokenizer = load_style("gemma", splitting_at("(?:a|bc)+"));
  EXPECT_EQ(tokenizer->encode(repeat("abc", 300'000) + "e", kBare), tokenizer->encode("e", kBare));
}

TEST(Scaling, UnboundedBacktrackingIsAnError) {
  const auto tokenizer = load_style("gemma", splitting_at("(a|aa)+$"));
  EXPECT_THAT(error_of([&] { tokenizer->encode(std::string(80, 'a') + "e", {}); }),
              HasSubstr("cannot be matched on this text"));
}

/// A patch that makes `part` a Sequence, whose list `key` holds `step` so many times.
std::string sequence_of(std::string_view part, std::string_view key, const std::string& step,
                        size_t times) {
  return fmt::format(R"({{"{}": {{"type": "Sequence", "{}": [{}{}]}}}})", part, key,
                     repeated(step + ",", times - 1), step);
}

TEST(Scaling, ANormalizerCannotMultiplyATextWithoutBound) {
  const std::string doubling =
      R"({"type": "Replace", "pattern": {"String": "q"}, "content": "qq"})";
  const auto tokenizer =
      load_style("gemma", sequence_of("normalizer", "normalizers", doubling, 60));
  EXPECT_THAT(error_of([&] { tokenizer->encode("q", {}); }), HasSubstr("16 times as long"));
}

TEST(Scaling, AHugeWordPieceIsRefused) {
  const std::string patch = R"({"model": {"vocab": {")" + repeated("q", 1025) + R"(": 9000}}})";
  EXPECT_THAT(error_of([&] { load_style("bert", patch); }), HasSubstr("longer than 1024 bytes"));
}

TEST(BadTokenizerJson, IsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> patches{
      {R"({"model": {"type": "WordLevel"}})",
       R"(model.type is "WordLevel", which is not supported)"},
      {R"({"model": {"type": "WordPiece"}})", "model.continuing_subword_prefix is missing"},
      {R"({"model": {"type": "Unigram", "vocab": [["a", -1.5]]}})", R"(model.type is "Unigram")"},
      {R"({"model": null})", "model is missing"},
      {R"({"model": {"vocab": null}})", "model.vocab is missing"},
      {R"({"model": {"merges": null}})", "model.merges is missing"},
      {R"({"model": {"dropout": 0.1}})", "model.dropout is 0.1"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "model.end_of_word_suffix"},
      {R"({"model": {"ignore_merges": "yes"}})",
       R"(ignore_merges is "yes"; expected true or false)"},
      {R"({"model": {"vocab": {"zz": -1}}})", R"(model.vocab gives "zz" the id)"},
      {R"({"model": {"vocab": {"zz": 4000000000}}})", "expected a whole number below"},
      {R"({"model": {"vocab": {"zz": [1]}}})", "expected a whole number below"},
      {R"({"model": {"vocab": {"zz": 1}}})", "gives the id 1 to both"},
      {R"({"model": {"merges": ["a b c"]}})", R"(merge 0 is "a b c")"},
      {R"({"model": {"merges": [["t", "h"], ["a"]]}})", "model.merges[1] is neither"},
      {R"({"model": {"merges": [["a", ["b"]]]}})", "model.merges[0] is neither"},
      {R"({"model": {"merges": [7]}})", "model.merges[0] is neither"},
      {R"({"model": {"merges": ["a zz"]}})", R"(needs the token "zz")"},
      {R"({"model": {"merges": ["e <unk>"], "vocab": {"e<unk>": 5000}}})",
       "from a byte token or the unknown"},
      {R"({"normalizer": {"type": "Precompiled"}})", R"(normalizer.type is "Precompiled")"},
      {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Whitespace"}]}})",
       R"(pre_tokenizer.pretokenizers[0].type is "Whitespace")"},
      {R"({"pre_tokenizer": {"behavior": "Doubled"}})", R"(pre_tokenizer.behavior is "Doubled")"},
      {R"({"pre_tokenizer": {"type": "Metaspace", "replacement": ""}})", "expected one character"},
      {R"({"post_processor": {"type": "BertProcessing"}})", "is missing; expected a list"},
      {R"({"post_processor": {"single": []}})", "expected one Sequence"},
      {R"({"post_processor": {"special_tokens": {"<s>": {"ids": [99999]}}}})", "token 99999"},
      {R"({"post_processor": {"special_tokens": {"<s>": {"ids": [18446744073709551615]}}}})",
       "expected a token id"},
      {R"({"post_processor": {"special_tokens": {"<s>": {"ids": [)" + repeated("1,", 2000) +
           "1]}}}}",
       "at most 1024 tokens"},
      {sequence_of("pre_tokenizer", "pretokenizers", R"({"type": "BertPreTokenizer"})", 65),
       "at most 64 steps"},
      {R"({"decoder": {"type": "CTC"}})", R"(decoder.type is "CTC")"},
      {R"({"added_tokens": [{"id": 3}]})", "added_tokens[0].content is missing"},
      {splitting_at("(a"), "does not compile"},
      {splitting_at("[a-z&&b]"), "uses &&"},
      {splitting_at("[a[b]]"), "uses a class inside a class"},
      {splitting_at("a{1,3}+"), "uses }+"},
      {splitting_at(R"(\\h)"), R"(uses \h)"},
  };
  for (const auto& row : patches) {
    const std::string message = error_of([&] { load_style("gemma", row.first); });
    EXPECT_THAT(message, HasSubstr("tokenizer.json: "));
    EXPECT_THAT(message, HasSubstr(row.second));
  }
}

TEST(BadTokenizerJson, DamageIsRefused) {
  const TemporaryFolder folder;
  const auto error_for = [&](std::string_view content) {
    return error_of(
        [&] { load_tokenizer(TokenizerFile{folder.write("tokenizer.json", content)}); });
  };
  const std::string whole = read_file("tests/fixtures/tokenizers/space-marked.json");
  for (size_t size = 0; size < whole.size(); size = whole.find(',', size + 500)) {
    EXPECT_THAT(error_for(whole.substr(0, size)), HasSubstr("not valid JSON")) << size;
  }
  EXPECT_THAT(error_for("{\"\xFF\": 1}"), HasSubstr("not valid JSON"));
  EXPECT_THAT(error_for("[]"), HasSubstr("the file is a list; expected an object"));
  EXPECT_THAT(error_for(std::string(1 << 20, '[')), HasSubstr("nested more than"));
  EXPECT_THAT(error_of([&] { load_tokenizer(TokenizerFile{folder.path() / "absent.json"}); }),
              HasSubstr("absent.json"));
}

TEST(BadVocabulary, IsRefusedByName) {
  using Gguf = GgufVocabulary;
  const std::vector<std::pair<VocabularySource, std::string>> sources{
      {Gguf{.model = "t5"}, R"(tokenizer.ggml.model is "t5")"},
      {Gguf{.model = "gpt2", .pre = "falcon"}, R"(tokenizer.ggml.pre is "falcon")"},
      {Gguf{.model = "gpt2"}, "tokens is empty"},
      {Gguf{.model = "gpt2", .tokens = {"a", "\xC3"}}, "token 1 is not valid UTF-8"},
      {Gguf{.model = "gpt2", .tokens = {"a"}, .token_types = {1, 1}}, "2 entries for 1 tokens"},
      {Gguf{.model = "gpt2", .tokens = {"a"}, .merges = {"a a"}}, R"(needs the token "aa")"},
      {Gguf{.model = "gpt2", .tokens = {"a"}, .add_bos = true}, "bos_token_id is missing"},
      {Gguf{.model = "gpt2", .tokens = {"a"}, .eos = 1, .add_eos = true}, "only 1 tokens"},
      {Gguf{.model = "llama", .tokens = {"a"}}, "scores has 0 entries"},
      {Gguf{.model = "llama", .tokens = {"a"}, .scores = {NAN}}, "holds a NaN"},
      {Gguf{.model = "llama", .tokens = {"a"}, .scores = {0}, .unknown = 5},
       "unknown_token_id is 5"},
      {RankedVocabulary{.pattern = "."}, "no tokens"},
      {RankedVocabulary{.tokens = {"a"}}, "no pattern"},
      {RankedVocabulary{.pattern = "\xFF", .tokens = {"a"}}, "does not compile"},
  };
  for (const auto& row : sources) {
    EXPECT_THAT(error_of([&] { load_tokenizer(row.first); }), HasSubstr(row.second));
  }
}

TEST(BadVocabulary, AMissingByteIsAnErrorWhenItIsMet) {
  const auto tokenizer = load_tokenizer(RankedVocabulary{.pattern = ".", .tokens = {"a"}});
  EXPECT_THAT(tokenizer->encode("aa", {}), ElementsAre(0, 0));
  EXPECT_THAT(error_of([&] { tokenizer->encode("ab", {}); }), HasSubstr(R"(no token for "b")"));
}

}  // namespace
}  // namespace quern::testing
