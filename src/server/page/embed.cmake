# Writes OUTPUT, which defines page_assets() to give the files that ASSETS lists.
foreach(path IN LISTS ASSETS)
  cmake_path(GET path FILENAME name)
  file(READ "${path}" hex HEX)
  string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${hex}")
  string(APPEND entries "      {\"${name}\", \"${bytes}\"sv},\n")
endforeach()

file(WRITE "${OUTPUT}" "#include \"server/page/assets.h\"

std::span<const quern::PageAsset> quern::page_assets() {
  using namespace std::string_view_literals;
  static constexpr PageAsset kAssets[] = {
${entries}  };
  return kAssets;
}
")
