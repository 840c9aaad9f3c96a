# The presets' toolchain file. It selects the compiler and libraries that ./dev installed in .env;
# without that folder, the system's are used.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH checkout)
set(environment "${checkout}/.env")
set(compiler "${environment}/bin/${CMAKE_HOST_SYSTEM_PROCESSOR}-conda-linux-gnu-g++")
if(CMAKE_HOST_APPLE)
  file(GLOB compiler "${environment}/bin/*-apple-darwin*-clang++")
  set(CMAKE_OSX_DEPLOYMENT_TARGET 14.0 CACHE STRING "")
elseif(QUERN_CLANG)
  set(compiler "${environment}/bin/clang-22")
  set(CMAKE_CXX_FLAGS_INIT --driver-mode=g++)
  list(APPEND CMAKE_TRY_COMPILE_PLATFORM_VARIABLES QUERN_CLANG)
endif()

if(EXISTS "${compiler}")
  set(CMAKE_CXX_COMPILER "${compiler}" CACHE FILEPATH "")
  set(CMAKE_CUDA_HOST_COMPILER "${compiler}" CACHE FILEPATH "")
  set(CMAKE_MAKE_PROGRAM "${environment}/bin/ninja" CACHE FILEPATH "")
  set(CMAKE_PREFIX_PATH "${environment}" CACHE PATH "")
  set(Python_EXECUTABLE "${environment}/bin/python" CACHE FILEPATH "")
  # The wrapper script beside it breaks on a path with spaces.
  find_program(PKG_CONFIG_EXECUTABLE NAMES pkg-config.bin pkg-config
               PATHS "${environment}/bin" NO_DEFAULT_PATH)
  # The linker's lists of dependencies break on one too, and every build would link again.
  set(CMAKE_LINK_DEPENDS_USE_LINKER OFF)

  # With these settings nothing in a cache key depends on where the checkout is.
  set(launcher "${environment}/bin/ccache" "base_dir=${checkout}" hash_dir=false
               "compiler_check=%compiler% --version")
  set(CMAKE_CXX_COMPILER_LAUNCHER "${launcher}" CACHE STRING "")
  set(CMAKE_CUDA_COMPILER_LAUNCHER "${launcher}" CACHE STRING "")
endif()
