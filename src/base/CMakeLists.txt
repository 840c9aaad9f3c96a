quern_library(base
  clock.cpp
  encoding.cpp
  file_lock.cpp
  gpu_drivers.cpp
  input_file.cpp
  json_escape.cpp
  json_shape.cpp
  mapped_file.cpp
  npy_reader.cpp
  npy_writer.cpp
  output_file.cpp
  page_buffer.cpp
  processor.cpp
  resident_memory.cpp
  row_writer.cpp
  sockets.cpp
  subprocess.cpp
  system.cpp
  terminal.cpp
  text_file.cpp
  thread_pool.cpp
  threads.cpp
  weight.cpp
  writable_mapping.cpp
  USES fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

# Every converted weight passes through its loops, which GCC vectorizes only at -O3.
set_source_files_properties(weight.cpp PROPERTIES COMPILE_OPTIONS -O3)
