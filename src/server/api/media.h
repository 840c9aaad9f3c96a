// The pictures and recordings that a request holds, or points to.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "media/source.h"
#include "server/api/api.h"
#include "server/api/fields.h"

namespace quern::api {

/// Serves one request, whose fetches share the limits on time and bytes. A source is named after
/// its field, and its format is told by its bytes alone.
class MediaReader {
 public:
  explicit MediaReader(const Options& options)
      : options_(options), deadline_(std::chrono::steady_clock::now() + options.fetch_time) {}

  /// A data: URL, or one of the kinds that the options allow.
  MediaSource from_url(const Field& url);
  static MediaSource from_base64(const Field& data);

 private:
  std::string fetch(const Field& url);
  std::string read_file(const Field& url);
  void spend(const Field& url, int64_t bytes);

  const Options& options_;
  std::chrono::steady_clock::time_point deadline_;
  int64_t spent_bytes_ = 0;
};

}  // namespace quern::api
