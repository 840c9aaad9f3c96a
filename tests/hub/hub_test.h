#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <string>

#include "checkpoint/hub.h"
#include "support/errors.h"
#include "support/files.h"

namespace quern::testing {

/// Gives a test an empty cache, and none of the user's hub settings.
class HubTest : public ::testing::Test {
 protected:
  HubTest() {
    for (const char* variable :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE",
          "XDG_CACHE_HOME", "http_proxy", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"}) {
      ::unsetenv(variable);
    }
    set("HF_HOME", home_.path());
  }

  static void set(const char* variable, const std::string& value) {
    ::setenv(variable, value.c_str(), 1);
  }
  static std::filesystem::path locate(const std::string& model, Need need = Need::model) {
    return locate_model(model, need, {});
  }
  static std::string refusal(const std::string& model) {
    return error_of([&] { locate(model); });
  }
  /// The cache's folder for acme/tiny.
  std::filesystem::path repository() const { return home_.path() / "hub/models--acme--tiny"; }

  TemporaryFolder home_;
};

}  // namespace quern::testing
