# In each folder, test_*.c is a cmocka program and *_tool.c is a program that Python tests drive.
# Any other C file is support code that all of them may use.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/tests/card/") # libraries of their own
set(programs ${sources})
set(support ${sources})
list(FILTER programs INCLUDE REGEX "/(test_[^/]*|[^/]*_tool)\\.c$")
list(REMOVE_ITEM support ${programs})

add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC lockstep_core PkgConfig::CMOCKA)

foreach(source ${programs})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test_support)
endforeach()

add_subdirectory(card)

# Their 512-bit vectors are passed without AVX-512, but never cross a file's edge.
set_source_files_properties(exec/cpu/emulated_avx512.c exec/cpu/emulated_amx.c PROPERTIES
                            COMPILE_OPTIONS -Wno-psabi)
target_compile_definitions(test_saved_format PRIVATE
                           GOLDEN_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/cache/tiers/golden")
target_compile_definitions(test_fuzz_corpus PRIVATE TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
