#include "synth/file_plan.h"

#include <algorithm>
#include <utility>

#include "base/system.h"
#include "base/threads.h"
#include "base/writable_mapping.h"

namespace quern::synth {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kChunkBytes = 2 << 20;

std::vector<Piece> cut_into_chunks(const FilePlan& file) {
  std::vector<Piece> chunks;
  for (const Piece& piece : file.pieces) {
    const auto* noise = std::get_if<Noise>(&piece.content);
    const int64_t step =
        noise != nullptr ? round_up<int64_t>(kChunkBytes, noise->unit()) : piece.bytes;
    for (int64_t done = 0; done < piece.bytes; done += step) {
      chunks.push_back({piece.content, std::min(step, piece.bytes - done), piece.offset + done});
    }
  }
  return chunks;
}

void require_space(const std::vector<FilePlan>& files) {
  const fs::path folder = fs::absolute(files.front().path).parent_path();
  fs::create_directories(folder);
  auto available = static_cast<int64_t>(fs::space(folder).available);
  int64_t needed = 0;
  for (const FilePlan& file : files) {
    needed += file.size;
    if (fs::is_regular_file(file.path)) available += static_cast<int64_t>(fs::file_size(file.path));
  }
  if (available < needed) {
    fail(Fault::io, "the checkpoint takes {}, but {} has room for {}", format_bytes(needed),
         folder.string(), format_bytes(available));
  }
}

}  // namespace

void FilePlan::append(Piece piece) {
  piece.offset = size;
  size += piece.bytes;
  pieces.push_back(std::move(piece));
}

void FilePlan::append(std::string bytes) {
  const int64_t count = std::ssize(bytes);
  append(Piece{std::move(bytes), count});
}

void write_files(const std::vector<FilePlan>& files, uint64_t seed, int threads) {
  require_space(files);
  uint64_t first_seed = seed << 32;
  for (const FilePlan& file : files) {
    const std::vector<Piece> chunks = cut_into_chunks(file);
    fs::create_directories(fs::absolute(file.path).parent_path());
    const WritableMapping mapping(file.path, file.size);
    parallel_for(threads, std::ssize(chunks), [&](int64_t index, int) {
      const Piece& chunk = chunks[index];
      mapping.fill(chunk.offset, chunk.bytes, [&](std::span<uint8_t> bytes) {
        if (const auto* noise = std::get_if<Noise>(&chunk.content)) {
          noise->fill(bytes, first_seed + index);
        } else {
          std::ranges::copy(std::get<std::string>(chunk.content), bytes.begin());
        }
      });
    });
    first_seed += chunks.size();
  }
}

}  // namespace quern::synth
