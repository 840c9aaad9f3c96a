find_package(ZLIB REQUIRED)

quern_test(media ffmpeg_test.cpp picture_encoding_test.cpp picture_test.cpp sound_test.cpp
  USES quern_media nlohmann_json::nlohmann_json ZLIB::ZLIB)
