add_executable(quern-media main.cpp)
target_link_libraries(quern-media PRIVATE quern_media)
