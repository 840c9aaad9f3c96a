#include "base/npy_reader.h"

#include <algorithm>
#include <charconv>
#include <string_view>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/numeric.h"

namespace quern {
namespace {

[[noreturn]] void refuse(const MappedFile& file, std::string_view reason) {
  fail(Fault::bad_input, "{} {}", file.path().string(), reason);
}

// What follows a key of the header, which is a Python dictionary.
std::string_view after(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  return header.substr(std::min(header.find_first_not_of(": ", colon), header.size()));
}

std::vector<int64_t> read_shape(const MappedFile& file, std::string_view tuple) {
  std::vector<int64_t> shape;
  for (size_t at = 0; (at = tuple.find_first_not_of("(, ", at)) != std::string_view::npos;) {
    if (tuple[at] == ')') return shape;
    uint32_t extent = 0;
    const auto [stop, error] = std::from_chars(&tuple[at], std::to_address(tuple.end()), extent);
    if (error != std::errc()) break;
    shape.push_back(extent);
    at = stop - tuple.data();
  }
  refuse(file, "is damaged: its header has no shape");
}

int element_bytes(const MappedFile& file, std::string_view header) {
  if (!after(header, "fortran_order").starts_with("False")) {
    refuse(file, "is in Fortran order: save numpy.ascontiguousarray of it");
  }
  for (const int bytes : {2, 4, 8}) {
    if (after(header, "descr").starts_with(fmt::format("'<f{}'", bytes))) return bytes;
  }
  refuse(file, "does not hold little-endian floats: save it as float32");
}

float read_element(const char* element, int bytes) {
  if (bytes == 2) return from_f16(read_as<uint16_t>(element));
  return bytes == 4 ? read_as<float>(element) : static_cast<float>(read_as<double>(element));
}

}  // namespace

// A magic string, two bytes of version, the header's length in 16 or 32 bits, and the header.
NpyArray read_npy(const std::filesystem::path& path, int64_t most_values) {
  const MappedFile file(path);
  std::string_view rest = file.text();
  if (rest.size() < 12 || !rest.starts_with("\x93NUMPY")) refuse(file, "is not a .npy file");
  const bool first_version = rest[6] == 1;
  const size_t length = first_version ? read_as<uint16_t>(&rest[8]) : read_as<uint32_t>(&rest[8]);
  rest.remove_prefix(first_version ? 10 : 12);
  if (length > rest.size()) refuse(file, "is cut short");
  const std::string_view header = rest.substr(0, length);
  rest.remove_prefix(length);

  NpyArray array{.shape = read_shape(file, after(header, "shape"))};
  const int bytes = element_bytes(file, header);
  int64_t count = 1;
  for (const int64_t extent : array.shape) {
    if (extent == 0 || extent > most_values / count) {
      refuse(file, fmt::format("has another size than expected: 1 to {} values", most_values));
    }
    count *= extent;
  }
  if (count * bytes > std::ssize(rest)) refuse(file, "is cut short");
  array.values.resize(count);
  for (int64_t at = 0; at < count; ++at) array.values[at] = read_element(&rest[at * bytes], bytes);
  return array;
}

}  // namespace quern
