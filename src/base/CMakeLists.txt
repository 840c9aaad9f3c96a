quern_library(base
  clock.cpp
  encoding.cpp
  file_lock.cpp
  input_file.cpp
  json_shape.cpp
  mapped_file.cpp
  npy_writer.cpp
  output_file.cpp
  page_buffer.cpp
  subprocess.cpp
  system.cpp
  terminal.cpp
  thread_pool.cpp
  threads.cpp
  weight.cpp
  writable_mapping.cpp
  USES fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
