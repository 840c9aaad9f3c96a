// What every function of the C API does at its edge: it counts references, checks and copies its
// arguments, and turns exceptions into statuses.
#pragma once

#include <quern/quern.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace quern::capi {

/// The base of every handle. It starts with one reference.
struct Counted {
  std::atomic<int64_t> references = 1;
};

template <typename Object>
Object* retain(Object* object) {
  if (object != nullptr) ++object->references;
  return object;
}

template <typename Object>
void release(Object* object) {
  if (object != nullptr && --object->references == 0) delete object;
}

/// Keeps another handle alive.
template <typename Object>
std::shared_ptr<Object> share(Object& object) {
  return {retain(&object), release<Object>};
}

/// A call that would be right at another time.
class StateError : public Error {
 public:
  explicit StateError(const std::string& message) : Error(Fault::usage, message) {}
};

/// Keeps the message of the exception that is being handled, and gives its status.
quern_status record_failure() noexcept;

template <typename Action>
quern_status guarded(const Action& action) noexcept try {
  action();
  return QUERN_OK;
} catch (...) {
  return record_failure();
}

template <typename Object>
Object& required(Object* pointer, std::string_view name) {
  if (pointer == nullptr) fail(Fault::usage, "{} is NULL", name);
  return *pointer;
}

template <typename Element>
std::span<Element> elements(Element* first, size_t count, std::string_view name) {
  return count == 0 ? std::span<Element>() : std::span(&required(first, name), count);
}

/// Fails unless it is UTF-8.
std::string read_text(quern_string text, std::string_view name);
std::optional<std::string> optional_name(const char* name);
/// The place of `given` among `names`, or nothing if it is NULL.
std::optional<int> read_choice(const char* given, std::string_view name,
                               std::initializer_list<std::string_view> names);
/// Nothing for 0, which stands for the default.
std::optional<int> read_count(int64_t count, std::string_view name, int most);
void check_flags(uint32_t flags, uint32_t known);

inline quern_string string_of(const std::string& text) {
  return {text.c_str(), text.size()};
}

/// The size that a caller's struct states, once it has proved plausible.
size_t stated_size(const void* given, std::string_view name);
void copy_struct(const void* given, std::span<std::byte> own, std::string_view name);

/// A caller's struct, from a release of any age. NULL gives all the defaults.
template <typename Struct>
Struct read_struct(const Struct* given, std::string_view name) {
  Struct own{};
  if (given != nullptr) copy_struct(given, std::as_writable_bytes(std::span(&own, 1)), name);
  return own;
}

/// The caller's elements lie as far apart as the first one says that it is large.
template <typename Struct>
std::vector<Struct> read_structs(const Struct* first, size_t count, std::string_view name) {
  std::vector<Struct> list;
  const size_t stride = count == 0 ? 0 : stated_size(&required(first, name), name);
  for (size_t index = 0; index < count; ++index) {
    const auto* given =
        reinterpret_cast<const Struct*>(reinterpret_cast<const char*>(first) + index * stride);
    if (given->size != stride)
      fail(Fault::usage, "{}[{}] differs in size from the first", name, index);
    list.push_back(read_struct(given, name));
  }
  return list;
}

/// Fills as much of a caller's struct as it has. Fields from a later release become zero.
template <typename Struct>
void write_struct(Struct own, Struct* given, std::string_view name) {
  own.size = stated_size(&required(given, name), name);
  std::memset(given, 0, own.size);
  std::memcpy(given, &own, std::min(own.size, sizeof(Struct)));
}

}  // namespace quern::capi
