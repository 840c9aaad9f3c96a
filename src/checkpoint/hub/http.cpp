#include "checkpoint/hub/http.h"

#include <curl/curl.h>

#include <array>
#include <cctype>
#include <charconv>
#include <exception>
#include <filesystem>
#include <memory>

#include "base/error.h"
#include "base/system.h"

namespace quern::hub {
namespace {

constexpr long kConnectSeconds = 15;
constexpr long kStallSeconds = 60;
// Of Alpine and macOS, SUSE, Red Hat and Debian. The last that exists counts.
constexpr std::array kSystemCertificates{"/etc/ssl/cert.pem", "/etc/ssl/ca-bundle.pem",
                                         "/etc/pki/tls/certs/ca-bundle.crt",
                                         "/etc/ssl/certs/ca-certificates.crt"};

// The number that `text` starts with.
std::optional<int64_t> leading_number(std::string_view text) {
  int64_t number = 0;
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), number);
  return parsed.ec == std::errc() && number >= 0 ? std::optional(number) : std::nullopt;
}

// The address in `<address>; rel="next"`.
std::string next_link(const std::string& links) {
  const size_t relation = links.find("rel=\"next\"");
  if (relation == std::string::npos) return {};
  const size_t open = links.rfind('<', relation);
  if (open == std::string::npos) return {};
  return links.substr(open + 1, links.find('>', open) - open - 1);
}

bool is_dropped_connection(CURLcode code) {
  return code == CURLE_PARTIAL_FILE || code == CURLE_RECV_ERROR || code == CURLE_SEND_ERROR ||
         code == CURLE_GOT_NOTHING || code == CURLE_HTTP2 || code == CURLE_HTTP2_STREAM;
}

class Transfer {
 public:
  explicit Transfer(const HttpRequest& request) : request_(request) {
    if (!curl_) fail(Fault::io, "libcurl could not start");
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_USERAGENT, "quern");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_BUFFERSIZE, 512L << 10);
    set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, kStallSeconds);
    set(CURLOPT_FOLLOWLOCATION, 1L);
    set(CURLOPT_MAXREDIRS, 10L);
    set(CURLOPT_PROTOCOLS_STR, request.url.starts_with("https:") ? "https" : "http,https");
    if (!request.token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
    }
    if (request.offset > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.offset).c_str());
    if (request.may_connect) guard_addresses();
    trust_certificates();
  }

  HttpReply run() {
    std::array<char, CURL_ERROR_SIZE> detail{};
    set(CURLOPT_ERRORBUFFER, detail.data());
    set(CURLOPT_WRITEFUNCTION, &Transfer::on_body);
    set(CURLOPT_WRITEDATA, this);
    set(CURLOPT_XFERINFOFUNCTION, &Transfer::on_tick);
    set(CURLOPT_XFERINFODATA, this);
    set(CURLOPT_NOPROGRESS, 0L);
    const CURLcode code = curl_easy_perform(curl_.get());
    set(CURLOPT_ERRORBUFFER, nullptr);
    if (thrown_) std::rethrow_exception(thrown_);

    HttpReply reply{.status = status(),
                    .hub_error = header("X-Error-Code"),
                    .next_page = next_link(header("Link"))};
    if (code != CURLE_OK) {
      reply.failure = detail.front() != '\0' ? detail.data() : curl_easy_strerror(code);
      reply.barred = barred_ && code == CURLE_COULDNT_CONNECT;
      reply.dropped =
          is_dropped_connection(code) || (code == CURLE_OPERATION_TIMEDOUT && reply.status != 0);
    }
    if (const auto wait = leading_number(header("Retry-After"))) reply.retry_after.emplace(*wait);
    return reply;
  }

 private:
  template <typename Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  void guard_addresses() {
    set(CURLOPT_PROXY, "");
    set(CURLOPT_OPENSOCKETFUNCTION, &Transfer::on_socket);
    set(CURLOPT_OPENSOCKETDATA, this);
  }

  void trust_certificates() {
    // libcurl's own file is where it was built, which a package has left.
    for (const char* file : kSystemCertificates) {
      if (std::error_code error; std::filesystem::exists(file, error)) set(CURLOPT_CAINFO, file);
    }
    // libcurl reads the proxy variables by itself, but not these.
    for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}) {
      if (const auto file = environment(variable)) set(CURLOPT_CAINFO, file->c_str());
    }
    if (const auto folder = environment("SSL_CERT_DIR")) set(CURLOPT_CAPATH, folder->c_str());
  }

  int status() const {
    long code = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  // A header of the last answer.
  std::string header(const char* name) const {
    curl_header* found = nullptr;
    const CURLHcode code = curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found);
    return code == CURLHE_OK ? found->value : "";
  }

  int64_t first_byte() const {
    if (status() != 206) return 0;
    const std::string range = header("Content-Range");  // "bytes 100-199/200"
    return leading_number(range.substr(range.find(' ') + 1)).value_or(request_.offset);
  }

  // Exceptions must not unwind through libcurl.
  template <typename Action>
  bool survives(const Action& action) {
    try {
      if (!thrown_) action();
    } catch (...) {
      thrown_ = std::current_exception();
    }
    return !thrown_;
  }

  void receive(std::string_view bytes) {
    if (status() / 100 != 2) return;
    if (!position_) position_ = first_byte();
    request_.receive(*position_, bytes);
    *position_ += std::ssize(bytes);
  }

  static size_t on_body(char* bytes, size_t /*unit*/, size_t count, void* context) {
    auto& self = *static_cast<Transfer*>(context);
    return self.survives([&] { self.receive({bytes, count}); }) ? count : 0;
  }

  static curl_socket_t on_socket(void* context, curlsocktype /*purpose*/, curl_sockaddr* peer) {
    auto& self = *static_cast<Transfer*>(context);
    self.barred_ = !self.request_.may_connect(ip_address_of(peer->addr));
    return self.barred_ ? CURL_SOCKET_BAD
                        : open_socket(peer->family, peer->socktype, peer->protocol);
  }

  static int on_tick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    auto& self = *static_cast<Transfer*>(context);
    return self.survives(self.request_.tick) ? 0 : 1;
  }

  const HttpRequest& request_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
  std::optional<int64_t> position_;
  bool barred_ = false;  // the last address that was tried
  std::exception_ptr thrown_;
};

}  // namespace

HttpReply http_get(const HttpRequest& request) {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  if (kStarted != CURLE_OK) fail(Fault::io, "libcurl: {}", curl_easy_strerror(kStarted));
  return Transfer(request).run();
}

std::string escape_path(std::string_view path) {
  constexpr std::string_view kPlain = "/-._~";
  std::string escaped;
  for (const char c : path) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = (byte < 128 && std::isalnum(byte) != 0) || kPlain.find(c) != kPlain.npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace quern::hub
