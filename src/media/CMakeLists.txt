find_package(Eigen3 REQUIRED NO_MODULE)
find_package(GIF REQUIRED)
pkg_check_modules(codecs REQUIRED IMPORTED_TARGET
  libexif libjpeg libmpg123 libpng libturbojpeg libwebp libwebpdemux sndfile soxr zlib)

quern_library(media
  codecs/ffmpeg.cpp
  codecs/ffmpeg_sound.cpp
  codecs/gif.cpp
  codecs/jpeg.cpp
  codecs/jpeg_writer.cpp
  codecs/mp3.cpp
  codecs/pictures.cpp
  codecs/png.cpp
  codecs/png_writer.cpp
  codecs/sndfile.cpp
  codecs/webp.cpp
  codecs/webp_writer.cpp
  formats.cpp
  mel.cpp
  pauses.cpp
  picture.cpp
  picture_encoding.cpp
  resize.cpp
  sound.cpp
  source.cpp
  video.cpp
  USES quern_base)
target_link_libraries(quern_media PRIVATE Eigen3::Eigen GIF::GIF PkgConfig::codecs)
# Below -O3, GCC does not vectorize loops of unknown length.
set_source_files_properties(codecs/png_writer.cpp resize.cpp PROPERTIES COMPILE_OPTIONS -O3)
