#include "server/api/media.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/input_file.h"
#include "checkpoint/hub/http.h"
#include "server/api/base64.h"
#include "server/http/message.h"

namespace quern::api {
namespace {

namespace fs = std::filesystem;

constexpr bool kCanFetch = QUERN_DOWNLOADS;
constexpr std::string_view kFileScheme = "file://";

bool has_prefix(std::string_view url, std::string_view prefix) {
  return http::equal_ignoring_case(url.substr(0, prefix.size()), prefix);
}

MediaSource recognized(const Field& field, std::string bytes) {
  MediaSource source(field.name(), std::move(bytes));
  field.blame([&] { source.format(); });
  return source;
}

std::string decoded(const Field& field, std::string_view text) {
  std::optional<std::string> bytes = decode_base64(text);
  if (!bytes) field.refuse("is not valid base64");
  return std::move(*bytes);
}

std::string bytes_of_data_url(const Field& url) {
  const std::string_view text = url.text();
  const size_t comma = text.find(',');
  if (comma == std::string_view::npos || !text.substr(0, comma).ends_with(";base64")) {
    url.expected("data:TYPE;base64,DATA");
  }
  return decoded(url, text.substr(comma + 1));
}

/// Links are followed first, so none leads out of the folder. `path` must be canonical.
bool lies_in(const fs::path& path, const fs::path& folder) {
  std::error_code error;
  const fs::path root = fs::canonical(folder, error);
  return !error && std::ranges::mismatch(root, path).in1 == root.end();
}

}  // namespace

MediaSource MediaReader::from_url(const Field& url) {
  const std::string_view text = url.text();
  if (has_prefix(text, "data:")) return recognized(url, bytes_of_data_url(url));
  if (has_prefix(text, kFileScheme)) return recognized(url, read_file(url));
  if (has_prefix(text, "http://") || has_prefix(text, "https://")) {
    return recognized(url, fetch(url));
  }
  url.expected("a data: URL");
}

MediaSource MediaReader::from_base64(const Field& data) {
  const std::string_view text = data.text();
  return recognized(data,
                    has_prefix(text, "data:") ? bytes_of_data_url(data) : decoded(data, text));
}

std::string MediaReader::fetch(const Field& url) {
  if (options_.urls == UrlReach::nowhere) {
    url.refuse(
        "is a remote URL, and fetching is off: send a data: URL, or start the server with "
        "--allow-urls");
  }
  if constexpr (kCanFetch) {
    std::string bytes;
    const auto receive = [&](int64_t /*offset*/, std::string_view piece) {
      spend(url, std::ssize(piece));
      bytes += piece;
    };
    const auto tick = [&] {
      if (std::chrono::steady_clock::now() < deadline_) return;
      url.refuse(fmt::format("was not fetched within {} ms", options_.fetch_time.count()));
    };
    hub::HttpRequest request{.url = std::string(url.text()), .receive = receive, .tick = tick};
    if (options_.urls == UrlReach::public_hosts) request.may_connect = is_public;
    const hub::HttpReply reply = hub::http_get(request);
    if (reply.ok()) return bytes;
    if (reply.barred) {
      url.refuse(
          "leads to a private or local address: send a data: URL, or start the server with "
          "--allow-private-urls");
    }
    url.refuse("could not be fetched: " +
               (reply.failure.empty() ? fmt::format("status {}", reply.status) : reply.failure));
  }
  url.refuse("is a remote URL, but this quern was built with QUERN_DOWNLOADS=OFF");
}

std::string MediaReader::read_file(const Field& url) {
  if (options_.allow_files.empty()) {
    url.refuse(
        "names a file on the server, and reading those is off: send a data: URL, or start the "
        "server with --allow-files FOLDER");
  }
  std::error_code error;
  const fs::path path = fs::canonical(http::path_of(url.text().substr(kFileScheme.size())), error);
  const auto holds_it = [&](const fs::path& folder) { return lies_in(path, folder); };
  // One answer for all, so that it does not tell what exists elsewhere.
  if (error || !std::ranges::any_of(options_.allow_files, holds_it) ||
      !fs::is_regular_file(path, error)) {
    url.refuse("is not a file in a folder that --allow-files names");
  }
  try {
    InputFile file(path.string());
    spend(url, file.size());
    std::string bytes(file.size(), '\0');
    bytes.resize(file.read(bytes));
    return bytes;
  } catch (const Error& failure) {
    throw FieldError(Fault::bad_input, url.name(), failure.what());
  }
}

void MediaReader::spend(const Field& url, int64_t bytes) {
  spent_bytes_ += bytes;
  if (spent_bytes_ <= options_.fetch_bytes) return;
  url.refuse(fmt::format("is too large: the URLs of one request may bring {} bytes together",
                         options_.fetch_bytes));
}

}  // namespace quern::api
