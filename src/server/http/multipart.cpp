#include "server/http/multipart.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "server/http/error.h"

namespace quern::http {
namespace {

constexpr size_t kMostParts = 256;
constexpr size_t kLongestBoundary = 70;
constexpr size_t kLongestHead = 8192;
constexpr std::string_view kNewline = "\r\n";

[[noreturn]] void refuse(std::string_view problem) {
  throw HttpError(400, fmt::format("expected a multipart/form-data body, but {}", problem));
}

// Removes and returns what comes before `separator`, or everything.
std::string_view take_until(std::string_view& text, std::string_view separator) {
  const std::string_view taken = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), taken.size() + separator.size()));
  return taken;
}

// From a header's value such as: form-data; name="file"; filename="a;b.wav".
std::string parameter(std::string_view value, std::string_view wanted) {
  take_until(value, ";");
  while (!value.empty()) {
    const std::string_view name = trimmed(take_until(value, "="));
    const bool quoted = value.starts_with('"');
    if (quoted) value.remove_prefix(1);
    const std::string_view text = take_until(value, quoted ? "\"" : ";");
    if (equal_ignoring_case(name, wanted)) return std::string(quoted ? text : trimmed(text));
    if (quoted) take_until(value, ";");
  }
  return {};
}

std::string boundary_of(const Request& request) {
  const std::string_view type = request.header("content-type").value_or("");
  if (!equal_ignoring_case(trimmed(type.substr(0, type.find(';'))), "multipart/form-data")) {
    refuse(fmt::format("the Content-Type is \"{}\"", type));
  }
  std::string boundary = parameter(type, "boundary");
  if (boundary.empty() || boundary.size() > kLongestBoundary) {
    refuse(fmt::format("the Content-Type has no boundary of 1 to {} bytes", kLongestBoundary));
  }
  return boundary;
}

// `text` runs from the end of one boundary to the start of the next.
FormPart parse_part(std::string_view text) {
  constexpr std::string_view kBlankLine = "\r\n\r\n";
  const size_t head_size = text.substr(0, kLongestHead).find(kBlankLine);
  if (head_size == std::string_view::npos) refuse("a part's headers do not end");
  std::string_view head = text.substr(0, head_size);
  FormPart part{.content = text.substr(head_size + kBlankLine.size())};
  while (!head.empty()) {
    std::string_view line = take_until(head, kNewline);
    if (!equal_ignoring_case(take_until(line, ":"), "content-disposition")) continue;
    part.name = parameter(line, "name");
    part.filename = parameter(line, "filename");
  }
  if (part.name.empty()) refuse("a part has no name");
  return part;
}

}  // namespace

std::vector<FormPart> parse_form(const Request& request) {
  const std::string delimiter = "\r\n--" + boundary_of(request);
  const std::boyer_moore_horspool_searcher searcher(delimiter.begin(), delimiter.end());
  std::string_view rest = request.body;
  const auto take_part = [&] {
    const auto [start, end] = searcher(rest.begin(), rest.end());
    if (start == rest.end()) refuse("it ends before its last boundary");
    const std::string_view part(rest.begin(), start);
    rest = {end, rest.end()};
    return part;
  };

  const std::string_view opening = std::string_view(delimiter).substr(kNewline.size());
  if (rest.starts_with(opening)) {
    rest.remove_prefix(opening.size());
  } else {
    take_part();  // a preamble
  }
  std::vector<FormPart> parts;
  while (!rest.starts_with("--")) {
    if (parts.size() == kMostParts) refuse(fmt::format("it has more than {} parts", kMostParts));
    parts.push_back(parse_part(take_part()));
  }
  return parts;
}

}  // namespace quern::http
