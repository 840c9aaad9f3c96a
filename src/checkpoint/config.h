#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace quern {

/// A model's settings under the keys of a Hugging Face config.json, whichever file they came from.
/// A null counts as absent. Errors name the file and the key. Copies are cheap and independent.
class Config {
 public:
  using Value = std::variant<std::nullptr_t, bool, int64_t, double, std::string,
                             std::vector<std::string>, std::vector<int64_t>, Config>;

  Config();
  Config(nlohmann::json values, std::string source);
  static Config empty(std::string source);
  /// `text` must be a JSON object.
  static Config parse(std::string_view text, std::string source);
  static Config read(const std::filesystem::path& file);

  bool has(std::string_view key) const;
  bool has_text(std::string_view key) const;
  bool has_section(std::string_view key) const;
  std::vector<std::string> keys() const;

  /// A whole number from 1 to 2^30.
  int count(std::string_view key, std::optional<int> otherwise = {}) const;
  /// A whole number from 0 to 2^30.
  int index(std::string_view key, std::optional<int> otherwise = {}) const;
  /// A finite number.
  double number(std::string_view key, std::optional<double> otherwise = {}) const;
  bool flag(std::string_view key, bool otherwise) const;
  std::string text(std::string_view key, std::optional<std::string> otherwise = {}) const;
  /// A nested object; an empty one when absent.
  Config section(std::string_view key) const;

  // Lists are empty when absent.
  std::vector<std::string> texts(std::string_view key) const;
  /// A lone number counts as a list of one.
  std::vector<int64_t> integers(std::string_view key) const;
  std::vector<Config> sections(std::string_view key) const;

  void set(std::string_view key, const Value& value);

  /// The file, and the section within it, for messages.
  const std::string& source() const { return source_; }

 private:
  /// Null when the key is absent and not required.
  const nlohmann::json* find(std::string_view key, bool required = false) const;
  int whole_number(std::string_view key, int least, std::optional<int> otherwise) const;
  Config nested(std::string_view key, const nlohmann::json& value) const;
  [[noreturn]] void refuse(std::string_view key, std::string_view expected) const;

  std::shared_ptr<nlohmann::json> values_;
  std::string source_;
};

}  // namespace quern
