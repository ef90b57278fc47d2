# The fuzzer, which scripts/fuzz.sh builds with clang. It is a project of its own, so that it can
# leave out the executors and the engine.
cmake_minimum_required(VERSION 3.18)
project(lockstep_fuzz LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
add_compile_options(-O1 -gline-tables-only -fno-omit-frame-pointer -ffp-contract=off
                    -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
# Unlike gcc, clang does not define the second, by which arenas let overruns be seen.
add_compile_definitions(_GNU_SOURCE __SANITIZE_ADDRESS__)

find_package(PkgConfig REQUIRED)
pkg_check_modules(DEPS REQUIRED IMPORTED_TARGET libpcre2-8 libutf8proc libxxhash nettle
                  libpng libjpeg libwebp libwebpdemux)
find_package(GIF REQUIRED)

get_filename_component(root ../.. ABSOLUTE)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS ${root}/src/*.c)
list(FILTER modules INCLUDE REGEX
     "/src/(base|quant|format|tokenizer|image|ledger|program|model|cache|grammar|sample|jinja|chat)/|/http/message\\.c$")
add_library(parsers STATIC ${modules})
target_include_directories(parsers PUBLIC ${root}/include ${root}/src ${root}/tests)
target_link_libraries(parsers PUBLIC PkgConfig::DEPS GIF::GIF m)

file(GLOB targets CONFIGURE_DEPENDS *.c)
list(FILTER targets EXCLUDE REGEX "/test_[^/]*$")
add_executable(fuzzer ${targets} ${root}/tests/chat/jobs.c ${root}/tests/chat/transcript.c)
target_link_libraries(fuzzer PRIVATE parsers -fsanitize=fuzzer,address,undefined)
