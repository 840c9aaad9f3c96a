#include "checkpoint/config.h"

#include <gmock/gmock.h>

#include "support/errors.h"

namespace quern::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Config parse(const std::string& text) {
  return Config::parse(text, "config.json");
}

TEST(Config, ReadsEachKindOfValue) {
  const Config config = parse(
      "\xef\xbb\xbf"
      R"({"n": 3, "whole": 4.0, "x": 0.5, "on": true, "name": "a[", "names": ["b"], "none": null,
          "ids": [0, -1], "inner": {"n": 0}, "list": [{"n": 5}]})");
  EXPECT_EQ(config.count("n"), 3);
  EXPECT_EQ(config.count("whole"), 4);
  EXPECT_EQ(config.number("x"), 0.5);
  EXPECT_TRUE(config.flag("on", false));
  EXPECT_EQ(config.text("name"), "a[");
  EXPECT_THAT(config.texts("names"), ElementsAre("b"));
  EXPECT_THAT(config.integers("ids"), ElementsAre(0, -1));
  EXPECT_THAT(config.integers("n"), ElementsAre(3));
  EXPECT_EQ(config.section("inner").index("n"), 0);
  EXPECT_EQ(config.sections("list").at(0).count("n"), 5);
  EXPECT_FALSE(config.has("none"));
  EXPECT_EQ(config.section("none").count("n", 7), 7);
}

TEST(Config, ChangesOnlyTheCopyThatIsSet) {
  Config config = parse(R"({"inner": {"n": 1}})");
  const Config before = config;
  Config inner = config.section("inner");
  inner.set("n", 2);
  EXPECT_EQ(config.section("inner").count("n"), 1);
  config.set("inner", inner);
  EXPECT_EQ(config.section("inner").count("n"), 2);
  EXPECT_EQ(before.section("inner").count("n"), 1);
}

TEST(Config, NamesTheFileAndKeyOfABadValue) {
  for (const char* value :
       {"0", "-1", "1.5", "1e30", "18446744073709551615", "\"8\"", "[]", "true"}) {
    const Config config = parse(fmt::format(R"({{"rope": {{"n": {}}}}})", value));
    EXPECT_THAT(error_of([&] { config.section("rope").count("n"); }),
                HasSubstr(R"(config.json: "rope": "n" is )"))
        << value;
  }
  const Config config = parse(R"({"s": "two\nlines", "list": [1.5]})");
  EXPECT_THAT(error_of([&] { config.count("n"); }), HasSubstr(R"(lacks the key "n")"));
  EXPECT_THAT(error_of([&] { config.number("s"); }),
              HasSubstr(R"("two\nlines"; expected a finite)"));
  EXPECT_THAT(error_of([&] { config.flag("s", false); }), HasSubstr("true or false"));
  EXPECT_THAT(error_of([&] { config.section("s"); }), HasSubstr("expected an object"));
  EXPECT_THAT(error_of([&] { config.texts("list"); }), HasSubstr("only strings"));
  EXPECT_THAT(error_of([&] { config.integers("list"); }), HasSubstr("only whole numbers"));
}

TEST(Config, RefusesWhatIsNotAnObject) {
  EXPECT_THAT(error_of([] { parse(R"({"a": 1,)"); }), HasSubstr("not valid JSON at byte 8 of 8"));
  EXPECT_THAT(error_of([] { parse(std::string("{}") + '\0' + "{}"); }), HasSubstr("a zero byte"));
  EXPECT_THAT(error_of([] { parse("[1]"); }), HasSubstr("expected a JSON object"));
  EXPECT_THAT(error_of([] { parse(R"({"a": 1e999})"); }), HasSubstr("too large"));
  EXPECT_THAT(error_of([] { parse(std::string(1 << 20, '[')); }), HasSubstr("nests deeper"));
}

}  // namespace
}  // namespace quern::testing
