#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace quern {

/// An environment variable, unless it is unset or empty.
std::optional<std::string> environment(const char* name);

/// What the host could still give this process, within its container's limit.
int64_t available_host_memory();

/// The most memory that this process has held.
int64_t peak_host_memory();

/// The folder of the program or library that this code is linked into.
std::filesystem::path binary_folder();

/// The address of `symbol` in a shared library, which then stays loaded.
void* load_symbol(const std::filesystem::path& library, const char* symbol);

/// A size for people: "12.1 GB".
std::string format_bytes(int64_t bytes);

}  // namespace quern
