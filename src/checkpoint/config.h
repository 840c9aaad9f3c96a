#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace quern {

/// A model's settings under the keys of a Hugging Face config.json, whichever file they came from.
/// A null counts as absent. Errors name the file and the key.
class Config {
 public:
  Config(nlohmann::json values, std::string source);

  bool has(std::string_view key) const;
  /// A whole number from 1 to 2^30.
  int count(std::string_view key, std::optional<int> otherwise = {}) const;
  /// A finite number.
  double number(std::string_view key, std::optional<double> otherwise = {}) const;
  bool flag(std::string_view key, bool otherwise) const;
  std::string text(std::string_view key, std::optional<std::string> otherwise = {}) const;
  /// Empty when absent.
  std::vector<std::string> texts(std::string_view key) const;
  /// A nested object; an empty one when absent.
  Config section(std::string_view key) const;

  /// The file, and the section within it, for messages.
  const std::string& source() const { return source_; }

 private:
  std::shared_ptr<const nlohmann::json> values_;
  std::string source_;
};

}  // namespace quern
