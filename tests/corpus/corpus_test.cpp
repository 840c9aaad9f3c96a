#include "text/corpus.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <array>
#include <future>

#include "support/errors.h"
#include "support/files.h"
#include "support/texts.h"

namespace quern::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Texts = std::vector<std::string>;
using namespace std::string_literals;

struct Sample {
  std::string name;
  std::string content;
  CorpusOptions options;
};

struct Reading {
  Texts texts;
  std::vector<int64_t> lines;
  Texts notes;
};

Reading read(const Sample& sample) {
  const TemporaryFolder folder;
  InputFile file(folder.write(sample.name, sample.content));
  CorpusReader reader(file, sample.options);
  Reading reading;
  while (auto row = reader.next()) {
    reading.texts.push_back(std::move(row->text));
    reading.lines.push_back(row->line);
  }
  EXPECT_EQ(reader.bytes_read(), file.size());
  reading.notes = reader.notes();
  return reading;
}

TEST(Corpus, OrdinaryFilesGiveTheSameRows) {
  const std::vector<Sample> samples{
      {"a.txt", "café\na, b; c 😀\n"},
      {"no last newline é.txt", "café\na, b; c 😀"},
      {"crlf.txt",
       "\xEF\xBB\xBF"
       "café\r\na, b; c 😀\r\n"},
      {"cr.txt", "café\ra, b; c 😀\r"},
      {"little", utf16(u"café\r\na, b; c 😀")},
      {"big", utf16(u"café\na, b; c 😀\n", true)},
      {"lines.csv", "café\na, b; c 😀\n", {.format = CorpusFormat::lines}},
      {"a.jsonl", "{\"id\": 1, \"text\": \"caf\\u00e9\"}\n\n\"a, b; c \\ud83d\\ude00\"\n"},
      {"piped", "{\"Text\": \"café\"}\r\n{\"TEXT\": 1, \"text\": \"a, b; c 😀\"}"},
      {"piped", "{\"body\": \"café\"}\n{\"body\": \"a, b; c 😀\"}", {.column = "body"}},
      {"a.csv", "id,text\n1,café\n2,\"a, b; c 😀\"\n"},
      {"A.CSV", "\xEF\xBB\xBF\"Text\";id\r\ncafé;1\r\n\r\n\"a, b; c 😀\";2\r\n\r\n"},
      {"a.tsv", "id\t TEXT \tx, y\n1\tcafé\t\n2\ta, b; c 😀\n"},
      {"excel.txt", utf16(u"id\tÉté\r\n1\tcafé\r\n2\ta, b; c 😀\r\n"), {.column = "été"}},
      {"one column.csv", "text\ncafé\na, b; c 😀\n"},
      {"title.csv", "sep=,\nTexts of 2024,,\n\nid,text,\n1,café,\n2, \"a, b; c 😀\" ,,\n"},
      {"wrapped.csv", "text,\"serial\nnumber\"\ncafé,\"1\n\n\"\n\"a, b; c 😀\",2"},
      {"piped", "id| body\n1| café\n2| a, b; c 😀\n", {.column = "Body"}},
  };
  for (const Sample& sample : samples) {
    EXPECT_THAT(read(sample).texts, ElementsAre("café", "a, b; c 😀")) << sample.content;
  }
}

TEST(Corpus, EveryLineOfPlainTextIsARow) {
  const Reading reading = read({"a.txt", "{\"text\": 1}\n\n b\rc \n\n"});
  EXPECT_THAT(reading.texts, ElementsAre("{\"text\": 1}", "", " b\rc ", ""));
  EXPECT_THAT(reading.lines, ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(reading.notes, ElementsAre(HasSubstr("is a row without text (and 1 more)")));
  EXPECT_THAT(read({"a.txt", ""}).texts, IsEmpty());
  EXPECT_THAT(read({"a.txt", utf16(u"")}).texts, IsEmpty());
}

TEST(Corpus, ATableKeepsItsEmptyCellsAndQuotedBreaks) {
  const Reading reading =
      read({"a.csv",
            "id,text\r\n1,\"a\r\n\r\n\"\"b\"\"\"\r\n\r\n2,\r\n,\r\n3,5\" nail\r\n4,\"Hi\" I said"});
  EXPECT_THAT(reading.texts, ElementsAre("a\n\n\"b\"", "", "", "5\" nail", "\"Hi\" I said"));
  EXPECT_THAT(reading.lines, ElementsAre(2, 6, 7, 8, 9));
  EXPECT_THAT(reading.notes, ElementsAre(HasSubstr("line 5 of"), HasSubstr("line 6 of")));
}

// Folding its case would take minutes.
TEST(Corpus, AColumnsNameMayBeAnyRunOfCombiningMarks) {
  const std::string name = "a" + repeated("\u0301\u0316", 500'000);
  EXPECT_THAT(read({"a.csv", name + ",Text\n1,b\n"}).texts, ElementsAre("b"));
}

TEST(Corpus, BlocksMayEndAnywhere) {
  constexpr size_t kRows = 30'000;
  for (size_t shift = 0; shift < 6; ++shift) {
    Texts expected(kRows, "😀");
    expected.front().insert(0, shift, 'a');
    std::u16string wide(shift, 'a');
    for (size_t row = 0; row < kRows; ++row) wide += u"😀\r\n";
    EXPECT_TRUE(read({"a", utf16(wide)}).texts == expected) << shift;
    EXPECT_TRUE(read({"a", repeated("a", shift) + repeated("😀\r\n", kRows)}).texts == expected)
        << shift;
  }
}

TEST(Corpus, BadFilesAreRefusedWithTheirLineAndCause) {
  struct Refusal {
    Sample sample;
    int line;
    std::string cause;
  };
  const std::vector<Refusal> refusals{
      {{"a.txt", "a\ncaf\xE9\n"}, 2, "not valid UTF-8 at its byte 4 (0xE9)"},
      {{"a.txt", "a\0\n\0"s}, 1, "UTF-16 without a byte-order mark"},
      {{"a.txt", utf16(u"a\nb"s + char16_t{0xD800} + u"c")}, 2, "not valid UTF-16"},
      {{"a.txt", utf16(u"a\n") + "b"}, 2, "not valid UTF-16"},
      {{"a.txt", "a\n" + repeated("0123456789", 1'600'001)}, 2, "longer than 16.0 MB"},
      {{"a.jsonl", "\"a\"\n{\"text\": \"b\n"}, 2, "not valid JSON"},
      {{"a.jsonl", "{\"text\": \"\\ud800\"}"}, 1, "not valid JSON"},
      {{"a.jsonl", "{\"text\": 1e999}"}, 1, "too large"},
      {{"a.jsonl", "\n{\"id\": 1, \"body\": 2}"}, 2, R"(--column (it has "body", "id"))"},
      {{"a.jsonl", "{\"text\": null}"}, 1, "has null in place of a text"},
      {{"a.jsonl", "{\"text\": " + repeated("[", 200'000) + repeated("]", 200'000) + "}"},
       1,
       "deeper than 64 levels"},
      {{"a.jsonl", "{\"text\": []}"}, 1, "array"},
      {{"a.jsonl", R"({"Text": "a", "TEXT": "b"})"}, 1, "twice"},
      {{"a.json", "[\n\"a\"]"}, 1, "begins a JSON array"},
      {{"a.csv", "text,text\na,b\n"}, 1, "twice"},
      {{"a.csv", "id,text\n1,a\n2,b, c\n"}, 3, "has 3 cells, but the header has 2"},
      {{"a.csv", "text,id\na\nb,1\n"}, 2, "has 1 cell, but the header has 2"},
      {{"a.csv", "id,text\n1,\"a\n2,b\n"}, 2, "never closed"},
      {{"a.csv", "id,text\n1,\"a\n2,\"b\"\n"}, 2, "ends inside a cell on line 3"},
      {{"a.csv", "text\n\"" + repeated("123456789\n", 1'600'009)}, 2, "not closed within 16.0 MB"},
      {{"a.csv", "id,text\n" + repeated(",", 200'000)}, 2, "more than 100000 cells"},
      // A cell of data is no header.
      {{"a.csv", "Title\nkind;body\ntext;a\nimage;b\n"}, 0, R"(--column (it has "kind", "body"))"},
      {{"a.csv", "\n"}, 0, "is empty; expected a header"},
      {{"a", "a", {CorpusFormat::lines, "text"}}, 0, "--column does not go with"},
  };
  for (const Refusal& refusal : refusals) {
    const std::string message = error_of([&] { read(refusal.sample); });
    EXPECT_THAT(message, HasSubstr(refusal.cause));
    EXPECT_EQ(message.starts_with(fmt::format("line {} of ", refusal.line)), refusal.line > 0)
        << message;
  }
}

TEST(InputFile, NamesWhatItCannotRead) {
  const TemporaryFolder folder;
  std::array<char, 1> byte{};
  EXPECT_THAT(error_of([&] { InputFile(folder.path() / "absent").read(byte); }),
              HasSubstr("absent: No such file"));
  EXPECT_THAT(error_of([&] { InputFile(folder.path()).read(byte); }), HasSubstr("Is a directory"));
}

TEST(InputFile, CancellingEndsTheWaitOnASilentPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  InputFile file(fmt::format("/dev/fd/{}", ends[0]));
  std::array<char, 1> byte{};
  auto message = std::async(std::launch::async, [&] { return error_of([&] { file.read(byte); }); });
  EXPECT_EQ(message.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout);
  file.cancel();
  EXPECT_THAT(message.get(), HasSubstr("cancelled"));
  for (const int end : ends) ::close(end);
}

}  // namespace
}  // namespace quern::testing
