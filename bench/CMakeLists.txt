add_subdirectory(floats)
add_subdirectory(media)
add_subdirectory(synth)
