#include "capi/boundary.h"

#include <fmt/ranges.h>

#include <array>

#include "engine/service/refusal.h"
#include "text/tokenizer/utf8.h"

namespace quern::capi {
namespace {

// Of a fixed size, so that recording a want of memory needs none.
thread_local std::array<char, 2048> last_error{};

quern_status record(quern_status status, std::string_view message) {
  last_error[message.copy(last_error.data(), last_error.size() - 1)] = '\0';
  return status;
}

quern_status status_of(Fault fault) {
  switch (fault) {
    case Fault::usage: return QUERN_INVALID_ARGUMENT;
    case Fault::bad_input: return QUERN_BAD_INPUT;
    case Fault::unsupported: return QUERN_UNSUPPORTED;
    case Fault::io: return QUERN_IO_ERROR;
    case Fault::out_of_memory: return QUERN_OUT_OF_MEMORY;
    case Fault::context_overflow: return QUERN_CONTEXT_OVERFLOW;
    case Fault::cancelled: return QUERN_CANCELLED;
    case Fault::device: return QUERN_DEVICE_ERROR;
    case Fault::internal: break;
  }
  return QUERN_INTERNAL_ERROR;
}

}  // namespace

quern_status record_failure() noexcept {
  try {
    throw;
  } catch (const StateError& error) {
    return record(QUERN_INVALID_STATE, error.what());
  } catch (const Refusal& refusal) {
    // A model that has been opened is refused for no other reason than these.
    const bool is_full = refusal.reason() == Refusal::Reason::queue_full;
    return record(is_full ? QUERN_OUT_OF_RESOURCES : QUERN_DEVICE_ERROR, refusal.what());
  } catch (const Error& error) {
    return record(status_of(error.fault()), error.what());
  } catch (const std::bad_alloc&) {
    return record(QUERN_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return record(QUERN_INTERNAL_ERROR, error.what());
  } catch (...) {
    return record(QUERN_INTERNAL_ERROR, "an exception of an unknown type was thrown");
  }
}

std::string read_text(quern_string text, std::string_view name) {
  const std::span bytes = elements(text.data, text.length, name);
  std::string own(bytes.begin(), bytes.end());
  if (const auto offset = tokenizer::find_invalid_utf8(own)) {
    fail(Fault::bad_input, "{} is not UTF-8 at byte {}", name, *offset);
  }
  return own;
}

std::optional<std::string> optional_name(const char* name) {
  return name == nullptr ? std::nullopt : std::optional<std::string>(name);
}

std::optional<int> read_choice(const char* given, std::string_view name,
                               std::initializer_list<std::string_view> names) {
  if (given == nullptr) return std::nullopt;
  const auto* found = std::ranges::find(names, given);
  if (found != names.end()) return static_cast<int>(found - names.begin());
  fail(Fault::usage, "{} is {:?}: expected one of {}", name, given,
       fmt::join(std::span(names), ", "));
}

std::optional<int> read_count(int64_t count, std::string_view name, int most) {
  if (count < 0 || count > most)
    fail(Fault::usage, "{} is {}: expected 1 to {}", name, count, most);
  return count == 0 ? std::nullopt : std::optional(static_cast<int>(count));
}

void check_flags(uint32_t flags, uint32_t known) {
  if ((flags & ~known) == 0) return;
  fail(Fault::unsupported, "this call of quern {} knows no flags {:#x}", QUERN_VERSION,
       flags & ~known);
}

size_t stated_size(const void* given, std::string_view name) {
  constexpr size_t kLargest = 4096;
  const size_t size = *static_cast<const size_t*>(given);
  if (size >= sizeof(size) && size <= kLargest && size % sizeof(size) == 0) return size;
  fail(Fault::usage, "the size of {} is {}: set it to the struct's sizeof", name, size);
}

void copy_struct(const void* given, std::span<std::byte> own, std::string_view name) {
  const std::span bytes(static_cast<const std::byte*>(given), stated_size(given, name));
  const size_t known = std::min(bytes.size(), own.size());
  if (std::ranges::any_of(bytes.subspan(known),
                          [](std::byte each) { return each != std::byte{}; })) {
    fail(Fault::unsupported, "{} sets a field that quern {} does not know: update quern", name,
         QUERN_VERSION);
  }
  std::ranges::copy(bytes.first(known), own.begin());
}

}  // namespace quern::capi

const char* quern_last_error() {
  return quern::capi::last_error.data();
}

const char* quern_version() {
  return QUERN_VERSION;
}
