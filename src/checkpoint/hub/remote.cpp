#include "checkpoint/hub/remote.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/system.h"
#include "base/text_file.h"
#include "checkpoint/hub/cache.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/hub/json.h"
#include "checkpoint/hub/partial_blob.h"

namespace quern::hub {
namespace {

using std::chrono::milliseconds;

constexpr int kRetries = 5;
constexpr milliseconds kFirstWait{250};
constexpr std::chrono::seconds kLongestWait{60};
constexpr size_t kLargestPage = 64 << 20;
constexpr int kMostPages = 200;

std::string endpoint() {
  std::string url = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  while (url.ends_with('/')) url.pop_back();
  return url;
}

std::string stored_token() try { return read_first_word(token_file()); } catch (const Error&) {
  return {};  // most models need none
}

std::string token() {
  std::string text = environment("HF_TOKEN").value_or("");
  if (text.empty()) text = stored_token();
  std::erase_if(text, [](unsigned char c) { return c <= ' '; });
  return text;
}

[[noreturn]] void refuse_gated(const std::string& repository) {
  fail(Fault::io, "{} is gated: accept its terms at {}/{} and set HF_TOKEN to a token of {}",
       repository, endpoint(), repository,
       token().empty() ? "that account" : "that account (the present one has no access)");
}

// `file` is empty for a question about the repository itself.
[[noreturn]] void refuse(const HttpReply& reply, const std::string& repository,
                         const std::string& file) {
  const std::string subject = file.empty() ? repository : file + " of " + repository;
  if (!reply.failure.empty()) {
    fail(Fault::io, "cannot download {} from {}: {}; check the network and run again to resume",
         subject, endpoint(), reply.failure);
  }
  const bool denied = reply.status == 401 || reply.status == 403;
  if (reply.hub_error == "GatedRepo" || (denied && !file.empty())) refuse_gated(repository);
  // The hub does not tell a missing repository from a private one.
  if (file.empty() && (denied || reply.status == 404)) {
    fail(Fault::io, "{} was not found on {} (HTTP {}); check the spelling, and {}", repository,
         endpoint(), reply.status,
         token().empty() ? "set HF_TOKEN if it is private" : "that HF_TOKEN is valid for it");
  }
  fail(Fault::io, "cannot download {}: {} answered HTTP {}; try again later", subject, endpoint(),
       reply.status);
}

// Spaces out the tries at one request.
class Backoff {
 public:
  /// Waits and gives true if another try is worthwhile. Once a server has answered, even a failure
  /// to connect counts as passing; before that, it most likely means a machine without network.
  bool wait_after(const HttpReply& reply, const std::function<void()>& tick) {
    const bool busy = reply.status == 408 || reply.status == 429 || reply.status >= 500;
    const bool passing = busy || reply.dropped || (answered_ && !reply.failure.empty());
    answered_ = answered_ || reply.status != 0;
    if (!passing || failures_ == kRetries) return false;
    milliseconds left = kFirstWait * (1 << failures_++);
    if (reply.retry_after) left = std::min(*reply.retry_after, kLongestWait);
    for (; left.count() > 0; left -= kFirstWait) {
      tick();
      std::this_thread::sleep_for(kFirstWait);
    }
    return true;
  }
  void reset() { failures_ = 0; }

 private:
  int failures_ = 0;
  bool answered_ = false;
};

struct Page {
  std::string text;
  std::string next;
};

Page fetch_page(const std::string& url, const std::string& repository, const Progress& progress) {
  Page page;
  const auto receive = [&](int64_t, std::string_view bytes) {
    if (page.text.size() > kLargestPage) fail(Fault::io, "{}: the answer is too long", url);
    page.text += bytes;
  };
  const auto tick = [&] {
    if (progress) progress("looking up " + repository, 0, 0);
  };
  const bool own_host = url.starts_with(endpoint() + "/");
  const HttpRequest request{url, own_host ? token() : "", 0, receive, tick};
  for (Backoff backoff;; page.text.clear()) {
    const HttpReply reply = http_get(request);
    page.next = reply.next_page;
    if (reply.ok()) return page;
    if (!backoff.wait_after(reply, tick)) refuse(reply, repository, "");
  }
}

void fetch_remainder(const Revision& revision, const RemoteFile& file, PartialBlob& blob,
                     const Progress& progress) {
  const std::string what = "downloading " + file.path;
  HttpRequest request{
      .url = fmt::format("{}/{}/resolve/{}/{}", endpoint(), revision.repository, revision.commit,
                         escape_path(file.path)),
      .token = token(),
      .receive = [&](int64_t offset, std::string_view bytes) { blob.write(offset, bytes); },
      .tick =
          [&] {
            if (progress) progress(what, blob.size(), file.size);
          }};
  for (Backoff backoff; blob.size() < file.size;) {
    request.offset = blob.size();
    HttpReply reply = http_get(request);
    if (blob.size() == file.size) return request.tick();
    if (reply.ok()) {
      reply.failure = fmt::format("it ended after {} of {} bytes", blob.size(), file.size);
      reply.dropped = true;
    }
    if (blob.size() > request.offset) backoff.reset();
    if (!backoff.wait_after(reply, request.tick)) refuse(reply, revision.repository, file.path);
  }
}

}  // namespace

Revision fetch_revision(const std::string& repository, const Progress& progress) {
  const std::string api = endpoint() + "/api/models/" + repository;
  std::string url = api + "/revision/main";
  Revision revision{repository, parse_commit(fetch_page(url, repository, progress).text, url)};
  url = fmt::format("{}/tree/{}?recursive=true", api, revision.commit);
  for (int pages = 0; !url.empty(); ++pages) {
    if (pages == kMostPages) fail(Fault::unsupported, "{} has too many files to list", repository);
    const Page page = fetch_page(url, repository, progress);
    for (const RemoteFile& file : parse_tree(page.text, url)) revision.files[file.path] = file;
    url = page.next;
  }
  return revision;
}

void fetch_file(const Revision& revision, const RemoteFile& file,
                const std::filesystem::path& partial, const Progress& progress) {
  // The hub lists a gated repository to anyone, but masks its checksums.
  if (file.blob.empty()) refuse_gated(revision.repository);
  // A byte may flip on the way, so a wrong file gets a second chance. A resumed one gets a third.
  for (int fresh_starts = 0; fresh_starts < 2;) {
    PartialBlob blob(partial, file, progress);
    if (blob.size() == 0) ++fresh_starts;
    fetch_remainder(revision, file, blob, progress);
    if (blob.finish()) return;
  }
  fail(Fault::io, "{} of {} does not match its checksum {} and was discarded; try again", file.path,
       revision.repository, file.blob);
}

}  // namespace quern::hub
