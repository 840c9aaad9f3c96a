#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

namespace quern {

/// Where PATH has a program. Its relative folders are not searched.
std::optional<std::filesystem::path> find_program(const std::string& name);

/// Keeps a descriptor that a library opened from passing to the programs that this one starts.
void keep_from_subprocesses(int descriptor);

/// Another program, started without a shell, whose output is read as it comes. It is killed if it
/// still runs at destruction.
class Subprocess {
 public:
  /// Standard input: a file or bytes. The program can seek in either.
  using Input = std::variant<std::filesystem::path, std::span<const uint8_t>>;

  struct Outcome {
    bool succeeded = false;
    std::string errors;  // the start of standard error
  };

  Subprocess(const std::filesystem::path& program, std::vector<std::string> arguments,
             const Input& input);
  ~Subprocess();
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;

  /// Gives fewer than `size` bytes only at the end of the output.
  size_t read(void* bytes, size_t size);
  /// Without its line break. Nothing at the end of the output.
  std::optional<std::string> read_line();
  /// Discards the rest of the output and waits for the program to end. Call it once.
  Outcome finish();

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };
  using File = std::unique_ptr<std::FILE, Close>;

  static File open(const Input& input);
  bool wait();

  File output_;
  File errors_;
  int id_ = -1;
};

}  // namespace quern
