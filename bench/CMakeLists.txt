add_subdirectory(floats)
add_subdirectory(synth)
