#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "chat/toy_vocabulary.h"
#include "support/errors.h"
#include "support/files.h"
#include "text/jinja/from_json.h"
#include "text/jinja/template.h"

namespace quern::jinja {
namespace {

using Json = nlohmann::ordered_json;
using testing::error_of;
using ::testing::HasSubstr;
using testing::read_file;
using ::testing::StartsWith;

Text render_with(std::string_view source, const Json& context = Json::object()) {
  return render(source, from_json(context).dict(), testing::fixture_time());
}

std::string error_in(std::string_view source) {
  return error_of([&] { render_with(source); });
}

std::string repeated(std::string_view text, int count) {
  std::string result;
  for (int i = 0; i < count; ++i) result += text;
  return result;
}

/// As in tests/oracle/chat_templates.py.
std::string digest(std::string_view source, const Json& context) {
  try {
    const Text text = render_with(source, context);
    uint64_t state = 0xCBF29CE484222325;
    for (const unsigned char byte : text.view()) state = (state ^ byte) * 0x100000001B3;
    return fmt::format("{:016x}", state);
  } catch (const Error&) {
    return "refused";
  }
}

TEST(Jinja, RendersAndRefusesWhatJinja2Does) {
  const Json fixture = Json::parse(read_file("tests/fixtures/chat/language.json"));
  ASSERT_FALSE(fixture["rendered"].empty());
  for (const auto& [source, expected] : fixture["rendered"].items()) {
    std::string text;
    const std::string error =
        error_of([&] { text = render_with(source, fixture["context"]).view(); });
    EXPECT_EQ(text, expected.get<std::string>()) << source << "\n" << error;
  }
  for (const std::string source : fixture["refused"]) {
    EXPECT_THAT(error_of([&] { render_with(source, fixture["context"]); }),
                StartsWith("chat template, line 1: "))
        << source;
  }
}

TEST(Jinja, RendersPublishedTemplatesAsJinja2Does) {
  const std::filesystem::path shared = "../shared";
  if (!std::filesystem::exists(shared)) GTEST_SKIP() << "../shared is absent";
  const Json fixture = Json::parse(read_file("tests/fixtures/chat/published.json"));
  ASSERT_FALSE(fixture["digests"].empty());
  for (const auto& [path, digests] : fixture["digests"].items()) {
    const std::string source = read_file(shared / path);
    for (const auto& [name, context] : fixture["contexts"].items()) {
      EXPECT_EQ(digest(source, context), digests.at(name).get<std::string>())
          << path << ", " << name;
    }
  }
}

TEST(Jinja, KeepsTrackOfWhatTheUserWrote) {
  const Json context = {{"u", " aB,é "}, {"d", {{"k", "\"v\n"}}}};
  const std::pair<const char*, const char*> cases[] = {
      {"<{{ u }}{{ u }}>", "<« aB,é  aB,é »>"},
      {"{{ '<' + u ~ '>' }}", "<« aB,é »>"},
      {"{{ ('<' + u + '>')[:3] }}|{{ ('<' + u)[2::-1] }}|{{ u[4] }}", "<« a»|«a »<|«é»"},
      {"{{ (' <' + u) | trim }}", "<« aB,é»"},
      {"{{ ('<' + u).split(',') | join('+') }}", "<« aB»+«é »"},
      {"{{ '+'.join(('<' + u + '>').rsplit()) }}", "<+«aB,é»+>"},
      {"{{ u.replace('B', '<') }}|{{ 'x<'.replace('x', u) }}", "« a»<«,é »|« aB,é »<"},
      {"{{ ('x' + u) | upper }}", "X« AB,É »"},
      {"{{ (u + '>') * 2 }}", "« aB,é »>« aB,é »>"},
      {"{{ d | tojson }}", R"({"«k»": "«\"v\n»"})"},
      {"{{ d }}", R"({'«k»': '«"v\n»'})"},
      {"{{ '<%s>' % u }}{{ '<{}>'.format(u) }}{{ u.format() }}", "<« aB,é »><« aB,é »>« aB,é »"},
      {"{% for c in u[1:3] + '>' %}{{ c }}.{% endfor %}", "«a».«B».>."},
      {"{% macro m() %}<{{ u }}{% endmacro %}{% set x %}{{ m() }}>{% endset %}{{ x }}",
       "<« aB,é »>"},
      {"{{ strftime_now(u) }}", "« aB,é »"},
  };
  for (const auto& [source, expected] : cases) {
    std::string marked;
    for (const TextPiece& piece : render_with(source, context).pieces()) {
      marked += piece.trusted ? piece.text : "«" + piece.text + "»";
    }
    EXPECT_EQ(marked, expected) << source;
  }
}

TEST(Jinja, ErrorsNameTheLineAndTheCause) {
  EXPECT_EQ(error_in("a\n{{ user.name }}"),
            "chat template, line 2: cannot read 'name' of the undefined 'user'");
  EXPECT_EQ(error_in("{% if 1 %}\n\na"),
            "chat template, line 3: expected 'endif', got the end of the template");
  EXPECT_EQ(error_in("{{ raise_exception('Roles must\nalternate') }}"),
            "chat template, line 2: the template refuses this conversation: Roles must alternate");
  EXPECT_THAT(error_in("{{ 1 | wordwrap }}"), HasSubstr("no filter named 'wordwrap'"));
}

TEST(Jinja, StopsTemplatesThatRunAway) {
  const auto looping = [](const std::string& start, const std::string& step, int count) {
    return fmt::format(
        "{{% set ns = namespace(x={}) %}}{{% for _ in range({}) %}}"
        "{{% set ns.x = {} %}}{{% endfor %}}",
        start, count, step);
  };
  const std::pair<std::string, const char*> cases[] = {
      {repeated("{% for _ in range(99999) %}", 3) + repeated("{% endfor %}", 3), "steps"},
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"},
      {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "recursion"},
      {"{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}", "steps"},
      {looping("'a'", "ns.x + ns.x", 99), "32 MiB"},
      {looping("[1]", "ns.x + ns.x", 99), "items"},
      {looping("[]", "[ns.x]", 999), "nested"},
      {looping("[]", "[ns.x].count", 999), "nested"},
      {looping("[]", "[ns.x, ns.x]", 99) + "{{ ns.x == ns.x }}", "steps"},
      {"{% for _ in range(99999) %}{{ 'a' * 9999 }}{% endfor %}", "steps"},
      {"{% set s = 'a' * 9999 %}{% for _ in range(99999) %}{{ s }}{% endfor %}", "32 MiB"},
      {"{{ ('a' * 500000 + 'b') in 'a' * 1000000 }}", "steps"},
      {"{{ 2 ** 64 }}", "64 bits"},
      {"{{ " + repeated("(", 9999) + " }}", "nested"},
      {"{{ " + repeated("not ", 9999) + "1 }}", "nested"},
      {"{{ " + repeated("-", 9999) + "1 }}", "nested"},
      {"{{ a" + repeated(".a", 9999) + " }}", "nested"},
      {"{% for " + repeated("(", 9999) + "a %}", "nested"},
      {repeated("{% if 1 %}", 9999), "nested"},
      {repeated("a", 2 << 20), "limit"},
  };
  for (const auto& [source, expected] : cases) {
    EXPECT_THAT(error_in(source), HasSubstr(expected)) << source.substr(0, 120);
  }
  // A chain of namespaces may be any length, and freeing it must not recurse.
  EXPECT_EQ(render_with(looping("0", "namespace(next=ns.x)", 99999) + "ok").view(), "ok");
  EXPECT_THAT(error_of([] { from_json(Json::parse(repeated("[", 999) + repeated("]", 999))); }),
              HasSubstr("nested"));
}

TEST(Jinja, EveryPrefixOfATemplateRendersOrIsRefused) {
  const Json fixture = Json::parse(read_file("tests/fixtures/chat/language.json"));
  const Value context = from_json(fixture["context"]);
  for (const auto& [source, expected] : fixture["rendered"].items()) {
    for (size_t size = 0; size < source.size(); ++size) {
      const std::string prefix = source.substr(0, size);
      EXPECT_NO_THROW(error_of([&] { render(prefix, context.dict(), {}); })) << prefix;
    }
  }
}

}  // namespace
}  // namespace quern::jinja
