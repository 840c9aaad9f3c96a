// Each limit that the docs state for a file, with the system holding the program to little time
// and memory.
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/subprocess.h"
#include "checkpoint/samples.h"
#include "cli/checks.h"
#include "support/texts.h"

namespace quern::testing {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using namespace std::string_literals;

constexpr int64_t kHuge = 50'000'000'000;
const fs::path kPictures = "tests/fixtures/media/pictures";
const std::string kDeep(1'000'000, '[');
const std::string kWide = "[" + repeated("{},", 600'000) + "{}]";

class Limits : public ::testing::Test {
 protected:
  /// A file that starts with `content`, and has a hole up to `size`.
  std::string put(const std::string& name, std::string_view content, int64_t size = 0) const {
    const fs::path file = folder_.write(name, content);
    if (size > 0) fs::resize_file(file, size);
    return file;
  }

  std::string model(const std::string& fixture = "models/gemma4-e") const {
    const fs::path copy = folder_.path() / "model";
    fs::remove_all(copy);
    fs::copy("tests/fixtures/" + fixture, copy, fs::copy_options::recursive);
    return copy;
  }

  std::string model_with(const std::string& name, std::string_view content,
                         int64_t size = 0) const {
    std::string copy = model();
    put("model/" + name, content, size);
    return copy;
  }

  static void refuses(const Words& arguments, const std::string& reason,
                      int64_t memory = 300'000'000) {
    const bool has_device = arguments[0] != "tokenize";
    expect_refusal(arguments + (has_device ? Words{"--device", "cpu", "--threads", "1"} : Words{}),
                   1, reason, {.caps = {.processor_seconds = 5, .memory_bytes = memory}});
  }

  TemporaryFolder folder_;
};

TEST_F(Limits, OfConfigs) {
  for (const char* name : {"config.json", "tokenizer_config.json", "generation_config.json"}) {
    refuses({"run", model_with(name, "{", kHuge), "a"},
            name + " takes 50.0 GB; expected at most 100"s);
    refuses({"run", model_with(name, kDeep), "a"}, name + " nests deeper than 64"s);
    refuses({"run", model_with(name, kWide), "a"}, name + " holds more than 1000000 JSON values"s);
  }
}

// Each whole number of a config in turn becomes the largest that is read.
TEST_F(Limits, OfTheSizesInAConfig) {
  for (const std::string fixture :
       {"models/llama", "models/gpt-oss", "models/gemma4-e", "models/gemma4-experts",
        "encoders/bert", "encoders/gemma1", "encoders/gemma2"}) {
    const std::string copy = model(fixture);
    const json config = json::parse(read_file(copy + "/config.json"));
    const json numbers = config.flatten();
    int refused = 0;
    for (const auto& [place, value] : numbers.items()) {
      if (!value.is_number_integer()) continue;
      json changed = config;
      changed[json::json_pointer(place)] = 1 << 30;
      put("model/config.json", changed.dump());
      const Result result =
          run_quern({"inspect", copy, "--device", "cpu", "--threads", "1", "--context", "64"},
                    {.caps = {.processor_seconds = 5, .memory_bytes = 300'000'000}});
      EXPECT_LE(result.code, 1) << fixture << place;
      EXPECT_THAT(result.err, ::testing::Not(::testing::HasSubstr("the host is out of memory")))
          << fixture << place;
      refused += result.code;
    }
    EXPECT_GE(refused, 5) << fixture;
  }
}

TEST_F(Limits, OfSafetensorsHeaders) {
  const std::string name = "model.safetensors";
  refuses({"inspect", model_with(name, bytes_of(kHuge) + "{")}, "is cut short");
  refuses({"inspect", model_with(name, bytes_of(kHuge / 2) + "{", kHuge)}, "at most 100000000");
  refuses({"inspect", model_with(name, safetensors_file("{" + kDeep, ""))}, "deeper than 64");
  refuses({"inspect", model_with(name, safetensors_file("{" + kWide, ""))}, "JSON values");
}

TEST_F(Limits, OfGgufHeaders) {
  const auto start = [](uint64_t tensors, uint64_t keys) {
    return "GGUF" + bytes_of<uint32_t>(3) + bytes_of(tensors) + bytes_of(keys);
  };
  const auto key = [](char name, uint32_t type) {
    return bytes_of<uint64_t>(1) + name + bytes_of(type);
  };
  const auto array = [&](char name, uint64_t doubles) {
    return key(name, 9) + bytes_of<uint32_t>(12) + bytes_of(doubles);
  };
  for (const auto& [header, reason] : std::vector<std::pair<std::string, std::string>>{
           {start(262'145, 0), "the tensor count is 262145"},
           {start(0, 262'145), "the key count is 262145"},
           {start(0, 1) + key('a', 8) + bytes_of<uint64_t>((1 << 26) + 1), "a string's length"},
           {start(0, 1) + array('a', (1 << 22) + 1), "an array's length"}}) {
    refuses({"inspect", put("m.gguf", header, kHuge)}, reason);
  }
  const std::string file = put("m.gguf", start(0, 26), kHuge);
  {
    std::fstream out(file, std::ios::in | std::ios::out | std::ios::binary);
    out.seekp(24);
    for (char name = 'a'; name <= 'z'; ++name)
      (out << array(name, 1 << 22)).seekp(8 << 22, std::ios::cur);
  }
  refuses({"inspect", file}, "the size of the metadata");
}

TEST_F(Limits, OfVocabularies) {
  const auto with = [&](const std::string& content, int64_t size = 0) {
    return Words{"tokenize", model_with("tokenizer.json", content, size), "a"};
  };
  refuses(with("{", kHuge), "expected at most 256");
  refuses(with(kDeep), "nested more than 32 deep");
  refuses(with("[" + repeated("{},", 1'000'000) + "{}]"), "more than 1000000 values");
  refuses(with(R"({"model": {"vocab": {"a": 4194304}}})"), "below 4194304");
  refuses(with(R"({"model": {"merges": [)" + repeated(R"("a b",)", 4'200'000)), "4194304 merges");
  refuses(
      {"tokenize", folder_.write("list/vocab.txt", repeated("a\n", 4'200'000)).parent_path(), "a"},
      "lines");
}

TEST_F(Limits, OfTemplates) {
  const auto with = [&](const std::string& source, int64_t size = 0) {
    return Words{"run", model_with("chat_template.jinja", source, size), "a"};
  };
  const auto doubling = [](const char* first, const char* next) {
    return fmt::format(
        "{{% set n = namespace(x={}) %}}{{% for _ in range(999) %}}"
        "{{% set n.x = {} %}}{{% endfor %}}",
        first, next);
  };
  refuses(with("a", kHuge), "chat_template.jinja takes 50.0 GB");
  refuses(with("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer");
  refuses(with(repeated("{% if 1 %}", 9999)), "nested");
  refuses(with(repeated("{% for _ in range(999) %}", 4) + repeated("{% endfor %}", 4)),
          "too many steps");
  refuses(with("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}"), "recursion");
  refuses(with(doubling("'a'", "n.x + n.x")), "32 MiB");
  refuses(with(doubling("[1]", "n.x + n.x")), "items");
  refuses(with(doubling("[]", "[n.x]")), "nested");
}

TEST_F(Limits, OfSchemasAndTools) {
  const std::string copy = model();
  const auto schema = [&](const std::string& text) {
    return Words{"run", copy, "a", "--schema", put("schema.json", text)};
  };
  std::string keys = "{";
  for (int key = 0; key < 20'001; ++key) keys += fmt::format(R"("{}":0,)", key);
  json branching;
  for (int i = 0; i < 40; ++i) {
    branching["allOf"].push_back({{"anyOf", {{{"minimum", i}}, {{"maximum", i}}}}});
  }
  for (const auto& [text, reason] :
       {std::pair{kDeep, "deeper than 64"}, {kWide, "JSON values"}, {keys, "20000 keys"}}) {
    refuses(schema(text), reason);
    refuses({"run", copy, "a", "--tools", put("tools.json", text)}, reason);
  }
  refuses(schema(R"({"allOf": [)" + repeated(R"({"minimum": 1},)", 300) + "{}]}"),
          "256 subschemas");
  refuses(schema(R"({"pattern": ")" + std::string(17'000, 'a') + "\"}"), "pattern");
  refuses(schema(R"({"type": "string", "pattern": "^[ab]*a[ab]{30}$"})"), "pattern");
  refuses(schema(branching.dump()), "too large to enforce");
}

TEST_F(Limits, OfTextsAndCorpora) {
  const std::string copy = model();
  refuses({"tokenize", copy, "--file", put("text", "a", kHuge)}, "more than 256");
  refuses({"run", copy, "a", "--schema", put("text", "a", kHuge)}, "more than 256");
  refuses({"tokenize", copy, "--file", "/dev/zero"}, "more than 256", 900'000'000);
  const auto embed = [&](const std::string& file) {
    return Words{"embed", "tests/fixtures/encoders/bert", "--file", file};
  };
  refuses(embed(put("a.txt", "a", kHuge)), "longer than 16");
  refuses(embed(put("a.csv", "text\n\"" + repeated("a\n", 8'100'000))), "not closed within 16");
  refuses(embed(put("a.csv", std::string(1'000'000, ','))), "more than 100000 cells");
  refuses(embed(put("a.jsonl", R"({"a": )" + kDeep)), "deeper than 64");
  refuses(embed(put("a.jsonl", R"({"a": )" + kWide)), "JSON values");
}

TEST_F(Limits, OfMedia) {
  std::string jpeg = read_file(kPictures / "grey.jpg");
  const size_t size = jpeg.find("\xff\xc0") + 5;
  refuses({"inspect", put("a.jpg", jpeg.replace(size, 4, "\xea\x60\xea\x60"))}, "250 million");
  refuses({"inspect", put("a.jpg", jpeg.replace(size, 4, "\x3a\x98\x3a\x98"))}, "cut short");
  std::string scans = read_file(kPictures / "progressive.jpg");
  const size_t scan = scans.find("\xff\xda");
  scans.insert(scan, repeated(scans.substr(scan, scans.find("\xff\xc4", scan) - scan), 9999));
  refuses({"inspect", put("a.jpg", scans)}, "too many scans");
  const std::string wav = read_file("tests/fixtures/media/clips/s16.wav");
  for (const uint32_t rate : {1, 1'000'001}) {
    refuses({"inspect", put("a.wav", std::string(wav).replace(24, 4, bytes_of(rate)))},
            "its rate is");
  }
}

TEST_F(Limits, OfVideoFrames) {
  const auto ffmpeg = find_program("ffmpeg");
  if (!ffmpeg) GTEST_SKIP() << "ffmpeg is not on the PATH";
  const std::string video = folder_.path() / "wide.avi";
  Subprocess maker(
      *ffmpeg, {"-f", "lavfi", "-i", "color=s=8208x8192", "-frames:v", "1", "-c:v", "mjpeg", video},
      fs::path("/dev/null"));
  ASSERT_TRUE(maker.finish().succeeded);
  refuses({"inspect", video}, "8208x8192 exceeds");
}

TEST_F(Limits, OfMediaFromAPipe) {
  const fs::path pipe = folder_.path() / "endless";
  ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
  const auto previous = std::signal(SIGPIPE, SIG_IGN);
  std::thread writer([&] {
    const std::string block(1 << 20, 'a');
    for (std::ofstream out(pipe); out;) out << block;
  });
  refuses({"run", model(), "--image", pipe}, "more than 1.0 GB", 2'000'000'000);
  writer.join();
  std::signal(SIGPIPE, previous);
}

}  // namespace
}  // namespace quern::testing
