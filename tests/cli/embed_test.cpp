// `embed`, `rerank` and `bench` on the tiny encoders.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <cmath>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "cli/checks.h"
#include "support/files.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Pointwise;
using Vector = std::vector<float>;

constexpr const char* kBert = "tests/fixtures/encoders/bert";
constexpr const char* kGemma = "tests/fixtures/encoders/gemma1";
constexpr const char* kReranker = "tests/fixtures/encoders/reranker";
constexpr int kBertWidth = 64;
constexpr size_t kNpyHeaderBytes = 128;

/// For comparing numbers between batches, which a GPU rounds more coarsely.
Words on_cpu(const char* command) {
  return {command, "--device", "cpu"};
}

std::vector<json> embed(const Words& arguments, const Launch& launch = {}) {
  const Result result = run_quern(on_cpu("embed") + arguments, launch);
  EXPECT_EQ(result.code, 0) << result.err;
  return parse_lines(result.out);
}

Vector vector_of(const Words& arguments) {
  return embed(arguments).at(0).at("embedding");
}

auto is_near(const Vector& expected) {
  return Pointwise(FloatNear(2e-3), expected);
}

/// The row's number in letters, in texts of many lengths.
std::string text_of(int row) {
  std::string text;
  for (const char digit : std::to_string(row)) text += fmt::format("{:c} ", digit - '0' + 'a');
  return text + std::string(row % 7 * 3, '.');
}

class Embed : public ::testing::Test {
 protected:
  std::string corpus(int rows, size_t padding = 0) const {
    const fs::path path = folder_.path() / "corpus.txt";
    std::ofstream file(path);
    for (int row = 0; row < rows; ++row) file << text_of(row) << std::string(padding, ' ') << '\n';
    return path;
  }

  std::string path(const char* name) const { return folder_.path() / name; }

  auto files() const { return std::distance(fs::directory_iterator(folder_.path()), {}); }

  TemporaryFolder folder_;
};

TEST_F(Embed, TakesEachArgumentAsOneText) {
  const Words texts{"[a, b]", "run", "", "-x"};
  const auto rows = embed({kBert, texts[0], texts[1], texts[2], "--", texts[3]});
  const auto piped = embed({kBert, "--file", "-"}, {.input = "[a, b]\nrun\n\n-x"});
  ASSERT_EQ(rows.size(), texts.size());
  ASSERT_EQ(piped.size(), texts.size());
  for (size_t row = 0; row < rows.size(); ++row) {
    EXPECT_EQ(rows[row]["index"], row);
    EXPECT_EQ(piped[row]["line"], row + 1);
    EXPECT_EQ(rows[row]["embedding"], piped[row]["embedding"]);
  }
}

TEST_F(Embed, TaskTitleAndDimensionsReachTheModel) {
  EXPECT_EQ(vector_of({kGemma, "a", "--task", "query"}),
            vector_of({kGemma, "task: search result | query: a"}));
  EXPECT_EQ(vector_of({kGemma, "--file", corpus(1), "--title", "b"}),
            vector_of({kGemma, "title: b | text: " + text_of(0)}));
  const Vector whole = vector_of({kGemma, "a"});
  const float length = std::hypot(whole[0], whole[1]);
  EXPECT_THAT(vector_of({kGemma, "a", "--dim", "2"}),
              is_near({whole[0] / length, whole[1] / length}));
}

TEST_F(Embed, RowsKeepTheirOrderInEveryOutput) {
  constexpr int kRows = 2500;  // several blocks
  const Words command = on_cpu("embed") + Words{kBert, "--file", corpus(kRows), "--threads", "3"};
  const Result printed = run_quern(command);
  EXPECT_THAT(printed.err, ContainsRegex("2500 rows, [0-9]+ tokens in .* tok/s"));
  EXPECT_EQ(run_quern(command + Words{"--out", path("v.jsonl")}).out, "");
  EXPECT_EQ(run_quern(command + Words{"--out", path("v.npy")}).out, "");
  EXPECT_TRUE(read_file(path("v.jsonl")) == printed.out);

  const std::vector<json> rows = parse_lines(printed.out);
  const std::string array = read_file(path("v.npy"));
  ASSERT_EQ(rows.size(), kRows);
  ASSERT_EQ(array.size(), kNpyHeaderBytes + sizeof(float) * kRows * kBertWidth);
  EXPECT_THAT(array.substr(0, kNpyHeaderBytes), HasSubstr("'shape': (2500, 64)"));
  Vector stored(kBertWidth);
  for (int row = 0; row < kRows; ++row) {
    const size_t bytes = sizeof(float) * kBertWidth;
    std::memcpy(stored.data(), &array[kNpyHeaderBytes + row * bytes], bytes);
    ASSERT_EQ(rows[row]["index"], row);
    ASSERT_EQ(rows[row]["line"], row + 1);
    ASSERT_EQ(rows[row]["embedding"].get<Vector>(), stored) << row;
  }
  for (const int row : {0, 511, 512, 1777, kRows - 1}) {
    const auto alone = is_near(vector_of({kBert, text_of(row)}));
    EXPECT_THAT(rows[row]["embedding"].get<Vector>(), alone) << row;
    EXPECT_THAT(rows[row > 0 ? row - 1 : 1]["embedding"].get<Vector>(), Not(alone)) << row;
  }
}

TEST_F(Embed, ReadsAColumnAndSaysWhatItSkipped) {
  const Result result = run_quern(on_cpu("embed") + Words{kBert, "--file", "-", "--column", "body"},
                                  {.input = "Export\r\nid;Body\r\n1;\"a\r\nb\"\r\n2;\r\n"});
  const auto rows = parse_lines(result.out);
  ASSERT_EQ(rows.size(), 2) << result.err;
  EXPECT_THAT(rows[0]["embedding"].get<Vector>(), is_near(vector_of({kBert, "a\nb"})));
  EXPECT_EQ(rows[1]["line"], 5);
  EXPECT_THAT(result.err, AllOf(HasSubstr("line 1 of standard input is no row"),
                                HasSubstr("line 5 of standard input is a row without text")));
}

TEST_F(Embed, AnEmptyCorpusGivesAnEmptyArray) {
  embed({kBert, "--file", corpus(0), "--out", path("v.npy")});
  EXPECT_THAT(read_file(path("v.npy")), HasSubstr("'shape': (0, 64)"));
}

TEST_F(Embed, ALongTextIsRefusedOrCutOnRequest) {
  const std::string file = folder_.write("a.txt", "a\na b c d e f g\na b c d e f g h\n");
  const Words command = on_cpu("embed") + Words{kBert, "--context", "6"};
  expect_refusal(command + Words{"--file", file}, 1,
                 "line 2 of " + file + " has 9 tokens, but the model takes 6");
  expect_refusal(command + Words{"a", "a b c d e"}, 1, "text 2 has 7 tokens");
  const Result cut = run_quern(command + Words{"--file", file, "--truncate"});
  EXPECT_THAT(cut.err, HasSubstr("ends at the limit of 6 tokens (and 1 more)"));
  EXPECT_THAT(parse_lines(cut.out).at(2)["embedding"].get<Vector>(),
              is_near(vector_of({kBert, "a b c d"})));
}

TEST_F(Embed, ABadRowLeavesAnEarlierFileAlone) {
  const std::string file = corpus(2000);
  std::ofstream(file, std::ios::app) << "caf\xE9\n";
  for (const char* name : {"v.npy", "v.jsonl"}) {
    expect_refusal({"embed", kBert, "--file", file, "--out", folder_.write(name, "earlier")}, 1,
                   "line 2001 of " + file + " is not valid UTF-8");
    EXPECT_EQ(read_file(path(name)), "earlier");
  }
  EXPECT_EQ(files(), 3);
}

TEST_F(Embed, CtrlCLeavesAnEarlierFileAlone) {
  const std::string out = folder_.write("v.npy", "earlier");
  // Once while the device works, and once while the input is silent.
  for (const std::string& file : {corpus(500'000), std::string("-")}) {
    Terminal terminal({"embed", kBert, "--file", file, "--format", "lines", "--out", out});
    terminal.read_until("embedded ");
    terminal.type("\x03");
    EXPECT_EQ(terminal.finish(), 128 + SIGINT);
    EXPECT_EQ(read_file(out), "earlier");
    EXPECT_EQ(files(), 2);
  }
}

TEST_F(Embed, StopsQuietlyWhenTheReaderHasGone) {
  const Result result =
      run_quern({"embed", kBert, "--file", corpus(2000)}, {.output_closed = true});
  EXPECT_EQ(result.code, 1);
  EXPECT_EQ(result.err, "");
}

TEST_F(Embed, MemoryStaysFlatAsTheCorpusGrowsTenfold) {
  const auto peak_bytes = [&](int rows) {
    const Result result =
        run_quern(on_cpu("embed") + Words{kBert, "--file", corpus(rows, 200), "--context", "4",
                                          "--truncate", "--threads", "2", "--out", path("v.npy")},
                  {.environment = {"ASAN_OPTIONS=quarantine_size_mb=0"}});
    EXPECT_EQ(result.code, 0) << result.err;
    return result.peak_bytes;
  };
  const int64_t small = peak_bytes(8000);
  // Keeping the texts would take 16 MB more, and keeping the vectors 18 MB.
  EXPECT_LT(peak_bytes(80'000), small + 4'000'000);
}

TEST_F(Embed, GivesAVectorForEachFileOrOneForAll) {
  const std::string model = "tests/fixtures/encoders/gemma2";
  const Words picture{"--image", "tests/fixtures/models/gemma4-media/wide.png"};
  const Words clip{"--audio", "tests/fixtures/models/gemma4-media/clip.wav"};
  const Words all = Words{model, "a mill"} + clip + picture;
  const std::vector<json> rows = embed(all);
  ASSERT_EQ(rows.size(), 3);
  EXPECT_THAT(rows[1].at("embedding").get<Vector>(), is_near(vector_of(Words{model} + clip)));
  EXPECT_THAT(rows[2].at("embedding").get<Vector>(), is_near(vector_of(Words{model} + picture)));
  EXPECT_EQ(embed(all + Words{"--join"}).size(), 1);
  expect_refusal(Words{"embed", kGemma} + picture, 1, "has no vision tower");
}

TEST(Encoders, CanBeInspectedAndVerified) {
  EXPECT_EQ(json_of({"inspect", kBert}).at("dimensions"), kBertWidth);
  EXPECT_EQ(json_of({"inspect", kReranker}).at("output"), "scores");
  EXPECT_EQ(json_of({"verify", kGemma}).at("passed"), true);
}

TEST_F(Embed, RefusesWhatCannotBeRight) {
  const std::string file = folder_.write("a.jsonl", "\"a\"\n");
  expect_refusal({"embed", kBert}, 2, "needs a TEXT");
  expect_refusal({"embed", kBert, "a", "--file", file}, 2, "not both");
  expect_refusal({"embed", kBert, "a", "--column", "b"}, 2, "requires --file");
  expect_refusal({"embed", kBert, "a", "--out", "v.csv"}, 2, ".npy or .jsonl");
  expect_refusal({"embed", kBert, "--file", file, "--out", file}, 2, "the corpus itself");
  expect_refusal({"embed", kBert, "a", "--dim", "65"}, 2, "vectors have 64");
  expect_refusal({"embed", kGemma, "a", "--task", "sing"}, 2, "document, query");
  expect_refusal({"embed", kBert, "--file", path("absent")}, 1, "No such file");
  expect_refusal({"embed", kBert, "a", "--out", path("absent/v.npy")}, 1, "cannot write");
  expect_refusal({"embed", kBert, "caf\xE9"}, 1, "text 1: the text is not valid UTF-8");
  expect_refusal({"embed", kReranker, "a"}, 1, "use `quern rerank`");
  expect_refusal({"embed", "tests/fixtures/models/llama", "a"}, 1, "use `quern run`");
  expect_refusal({"rerank", kReranker, "a"}, 2, "needs a DOCUMENT");
  expect_refusal({"rerank", kReranker, "a", "b", "--file", file}, 2, "not both");
}

TEST(Rerank, SortsDocumentsByTheirOwnScores) {
  const Words documents{"a b", "c", "d e f", "g"};
  const Words command = on_cpu("rerank") + Words{kReranker, "a"};
  const auto ranked = json_lines(command + documents);
  ASSERT_EQ(ranked.size(), documents.size());
  for (size_t place = 0; place < ranked.size(); ++place) {
    const std::string& document = documents.at(ranked[place]["index"]);
    EXPECT_EQ(ranked[place]["text"], document);
    EXPECT_NEAR(ranked[place]["score"], json_of(command + Words{document})["score"], 1e-3);
    EXPECT_TRUE(place == 0 || ranked[place]["score"] < ranked[place - 1]["score"]);
  }
  const Launch table{.input = "text\na b\nc\nd e f\ng\n"};
  const Words from_file = command + Words{"--file", "-", "--format", "csv", "--top", "1"};
  const int best = ranked[0]["index"];
  EXPECT_EQ(json_of(from_file, table)["line"], best + 2);
  EXPECT_EQ(
      run_quern(from_file, table).out,
      fmt::format("{:.6f}\t{}\t{}\n", ranked[0]["score"].get<float>(), best, documents[best]));
}

TEST(Rerank, KeepsADocumentInOneCell) {
  const Result result = run_quern(on_cpu("rerank") + Words{kReranker, "a", "b\tc\r\nd"});
  EXPECT_THAT(result.out, ::testing::EndsWith("\t0\tb c  d\n"));
}

TEST(Rerank, KeepsTheBestAndCountsDocumentsAcrossBlocks) {
  const Words command = on_cpu("rerank") + Words{kReranker, "a", "--context", "7"};
  const auto pair = json_lines(command + Words{"c", "g"});
  Launch corpus;
  for (int index = 0; index < 2100; ++index) {
    corpus.input += pair[index == 7 || index == 2090 ? 0 : 1]["text"].get<std::string>() + "\n";
  }
  const Words from_file = command + Words{"--file", "-", "--top", "2"};
  std::vector<int> best;
  for (const auto& line : json_lines(from_file, corpus)) best.push_back(line["index"]);
  EXPECT_THAT(best, ::testing::UnorderedElementsAre(7, 2090));
  corpus.input += "b c d e\n";
  EXPECT_THAT(run_quern(from_file, corpus).err, HasSubstr("document 2101 has 8 tokens"));
}

TEST(Rerank, CutsALongPairOnlyOnRequest) {
  const Words command{"rerank", kReranker, "a", "b c d e", "--context", "6"};
  expect_refusal(command, 1, "document 1 has 8 tokens, but the model takes 6");
  EXPECT_NEAR(json_of(command + Words{"--truncate"})["score"],
              json_of({"rerank", kReranker, "a", "b c"})["score"], 1e-3);
}

TEST(BenchEmbedder, TimesEachNumberOfTexts) {
  const auto lines = json_lines(
      {"bench", kGemma, "--prompt", "40", "--streams", "1,3", "--runs", "3", "--profile"});
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(lines[1]["streams"], 3);
  EXPECT_EQ(lines[1]["embed_runs_tok_s"].size(), 3);
  EXPECT_NEAR(lines[1]["embed_tok_s"].get<double>() * lines[1]["embed_ms"].get<double>(), 120e3, 1);
  EXPECT_GT(lines[1]["peak_bytes"], 0);
  EXPECT_GT(lines[1]["embed_kernels"].at(0)["seconds"], 0);

  EXPECT_THAT(run_quern({"bench", kBert, "--context", "20", "--runs", "1"}).out,
              HasSubstr("embed, 1 x 20 tokens"));
  expect_refusal({"bench", kBert, "--context", "20", "--prompt", "21"}, 1, "takes 20 tokens");
  expect_refusal({"bench", kBert, "--prompt", "0"}, 2, "nothing to embed");
}

}  // namespace
}  // namespace quern::testing
