cmake_minimum_required(VERSION 3.18)
project(lockstep VERSION 0.1.0 LANGUAGES C)

option(LOCKSTEP_TESTS "Build the unit tests (needs cmocka and SIMDe)" OFF)
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)
set(LOCKSTEP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
set(LOCKSTEP_GGML "" CACHE PATH "Where ggml is installed or was built; builds the GPU plug-in")
set(LOCKSTEP_TEST_GGML "" CACHE PATH "Likewise, but for a plug-in that only the tests use")
set(LOCKSTEP_GGML_HEADERS "" CACHE PATH "The source or prefix of ggml 1.x; builds a plug-in for any")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2 -g1")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Contraction would let the compiler fuse a multiply and an add in one kernel but not in its twin.
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wstrict-prototypes -Wmissing-prototypes
                    -ffp-contract=off -fno-math-errno)
add_compile_definitions(_GNU_SOURCE LOCKSTEP_VERSION="${PROJECT_VERSION}")
if(LOCKSTEP_WERROR)
  add_compile_options(-Werror)
endif()
if(LOCKSTEP_SANITIZE)
  # At -O2, the instrumented kernels take minutes to compile.
  add_compile_options(-O1 -fsanitize=${LOCKSTEP_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${LOCKSTEP_SANITIZE})
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(DEPS REQUIRED IMPORTED_TARGET
                  libevent libevent_pthreads libcurl libpcre2-8 libutf8proc libxxhash nettle
                  zlib libzstd libedit libpng libjpeg libwebp libwebpdemux)
find_package(GIF 5.1 REQUIRED) # it comes without a file for pkg-config

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.c)
list(FILTER core_sources EXCLUDE REGEX "/src/cli/main\\.c$|/src/exec/ggml/plugin/")
function(embed name folder)
  file(GLOB files CONFIGURE_DEPENDS ${folder}/*)
  add_custom_command(OUTPUT ${name}.c DEPENDS ${files} scripts/embed.cmake
                     COMMAND ${CMAKE_COMMAND} -DFOLDER=${PROJECT_SOURCE_DIR}/${folder} -DNAME=${name}
                             -P ${PROJECT_SOURCE_DIR}/scripts/embed.cmake VERBATIM)
endfunction()
embed(page_files web)
embed(chat_templates templates)
add_library(lockstep_core STATIC ${core_sources} page_files.c chat_templates.c)
# It also goes into the shared library, which exports only what the public header declares.
set_target_properties(lockstep_core PROPERTIES POSITION_INDEPENDENT_CODE ON
                      C_VISIBILITY_PRESET hidden)
target_include_directories(lockstep_core PUBLIC include src)
target_link_libraries(lockstep_core PUBLIC PkgConfig::DEPS GIF::GIF Threads::Threads m
                      ${CMAKE_DL_LIBS})

# Only these folders are built for more than the base instruction set; dispatch guards them.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  file(GLOB avx2_sources CONFIGURE_DEPENDS src/exec/cpu/avx2/*.c)
  file(GLOB avx512_sources CONFIGURE_DEPENDS src/exec/cpu/avx512/*.c src/exec/cpu/amx/*.c)
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512vl -mavx512dq -mavx512vnni)
  set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "${avx2_flags}")
  set_source_files_properties(${avx512_sources} PROPERTIES COMPILE_OPTIONS "${avx512_flags}")
  file(GLOB vnni_sources CONFIGURE_DEPENDS src/exec/cpu/avx_vnni/*.c)
  set_source_files_properties(${vnni_sources} PROPERTIES COMPILE_OPTIONS "${avx2_flags};-mavxvnni")
  add_executable(machine_limits bench/limits.c)
  target_link_libraries(machine_limits PRIVATE lockstep_core)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  file(GLOB neon_sources CONFIGURE_DEPENDS src/exec/cpu/neon/*.c)
  set_source_files_properties(${neon_sources} PROPERTIES COMPILE_OPTIONS -march=armv8.2-a+dotprod)
  set_source_files_properties(src/exec/cpu/i8mm/products.c PROPERTIES COMPILE_OPTIONS
                              -march=armv8.2-a+dotprod+i8mm)
endif()

if(EXISTS ${CMAKE_SOURCE_DIR}/src/cli/main.c)
  add_executable(lockstep src/cli/main.c)
  target_link_libraries(lockstep PRIVATE lockstep_core)
endif()

# It stands between the executor and the pool, so the program itself has no code for recording.
file(GLOB schedule_sources CONFIGURE_DEPENDS bench/schedule/*.c)
add_executable(schedule_replay ${schedule_sources})
target_link_libraries(schedule_replay PRIVATE lockstep_core)
foreach(name pool_create pool_thread_count pool_run forward_run row_ops_run)
  target_link_options(schedule_replay PRIVATE LINKER:--wrap=${name})
endforeach()

if(LOCKSTEP_GGML OR LOCKSTEP_TEST_GGML OR LOCKSTEP_GGML_HEADERS)
  add_subdirectory(src/exec/ggml/plugin)
endif()
if(NOT LOCKSTEP_SANITIZE)
  add_subdirectory(packaging)
endif()
if(LOCKSTEP_TESTS)
  add_subdirectory(tests)
endif()
