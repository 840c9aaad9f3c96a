#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "chat/toy_vocabulary.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/texts.h"
#include "text/jinja/from_json.h"
#include "text/jinja/template.h"

namespace quern::jinja {
namespace {

using Json = nlohmann::ordered_json;
using testing::error_of;
using ::testing::HasSubstr;
using testing::read_file;
using testing::repeated;
using ::testing::StartsWith;

Text render_with(std::string_view source, const Json& context = Json::object()) {
  return render(source, from_json(context).dict(), testing::fixture_time());
}

std::string error_in(std::string_view source) {
  return error_of([&] { render_with(source); });
}

std::string digest(std::string_view source, const Json& context) {
  try {
    return testing::digest(render_with(source, context).view());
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

TEST(Jinja, RefusesWhatWouldNotBeUtf8) {
  EXPECT_THAT(error_in("{{ '\\ud83d' }}"), HasSubstr("malformed escape"));
  EXPECT_THAT(error_in("{{ strftime_now('é\\0') }}"), HasSubstr("zero byte"));
}

/// A template that applies `step` to ns.x `count` times.
std::string looping(std::string_view start, std::string_view step, int count) {
  return fmt::format(
      "{{% set ns = namespace(x={}) %}}{{% for _ in range({}) %}}"
      "{{% set ns.x = {} %}}{{% endfor %}}",
      start, count, step);
}

/// A small budget keeps these tests short under sanitizers.
std::string error_within_budget(std::string_view source, const Json& context = Json::object()) {
  return error_of([&] { render(source, from_json(context).dict(), {}, 100'000); });
}

TEST(Jinja, StopsTemplatesThatRunOn) {
  const std::string cases[] = {
      repeated("{% for _ in range(999) %}", 4) + repeated("{% endfor %}", 4),
      "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(60) }}",
      looping("[]", "[ns.x, ns.x]", 99) + "{{ ns.x == ns.x }}",
      looping("[]", "[ns.x, ns.x]", 99) + "{{ ns.x | tojson }}",
      "{{ 'a' * 10 ** 18 }}",
      "{{ 1 ** (10 ** 18) }}",
      "{{ ('a' * 5000 + 'b') in 'a' * 10000 }}",
  };
  for (const std::string& source : cases) {
    EXPECT_THAT(error_within_budget(source), HasSubstr("too many steps")) << source;
  }
  EXPECT_THAT(error_in(looping("'a' * 999 * 999", "ns.x ~ ''", 9999)), HasSubstr("too many steps"));
}

TEST(Jinja, ALongConversationMayTakeQuadraticWork) {
  const std::string pairs =
      repeated("{% for m in messages %}", 2) + "{{ m }}" + repeated("{% endfor %}", 2);
  EXPECT_THAT(error_within_budget("{% set messages = [0] * 200 %}" + pairs), HasSubstr("steps"));
  EXPECT_EQ(error_within_budget(pairs, {{"messages", std::vector(200, 0)}}), "(no error)");
}

TEST(Jinja, BoundsDepthAndSize) {
  const std::pair<std::string, const char*> cases[] = {
      {"{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"},
      {"{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "recursion"},
      {looping("'a'", "ns.x + ns.x", 99), "32 MiB"},
      {looping("[1]", "ns.x + ns.x", 99), "items"},
      {looping("[]", "[ns.x]", 999), "nested"},
      {looping("[]", "[ns.x].count", 999), "nested"},
      {"{% set s = 'a' * 9999 %}{% for _ in range(9999) %}{{ s }}{% endfor %}", "32 MiB"},
      {"{{ 2 ** 64 }}", "64 bits"},
      {"{{ " + repeated("(", 9999) + " }}", "nested"},
      {"{{ " + repeated("not ", 9999) + "1 }}", "nested"},
      {"{{ " + repeated("-", 9999) + "1 }}", "nested"},
      {"{{ a" + repeated(".a", 9999) + " }}", "nested"},
      {"{% for " + repeated("(", 9999) + "a %}", "nested"},
      {repeated("{% if 1 %}", 9999), "nested"},
      {std::string(2 << 20, 'a'), "limit"},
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
