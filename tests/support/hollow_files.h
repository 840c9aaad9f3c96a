#pragma once

#include <filesystem>
#include <fstream>
#include <vector>

#include "synth/file_plan.h"

namespace quern::testing {

/// Writes a checkpoint's headers only: the weights are holes in the files. Link quern_synth.
inline void write_hollow(const std::vector<synth::FilePlan>& files) {
  for (const synth::FilePlan& file : files) {
    std::filesystem::create_directories(file.path.parent_path());
    std::ofstream out(file.path, std::ios::binary);
    for (const synth::Piece& piece : file.pieces) {
      if (const auto* bytes = std::get_if<std::string>(&piece.content)) {
        out.seekp(piece.offset) << *bytes;
      }
    }
    out.close();
    std::filesystem::resize_file(file.path, file.size);
  }
}

}  // namespace quern::testing
