# The plug-in, lockstep_ggml.so. LOCKSTEP_GGML is ggml's installation prefix or its build folder.
include(CheckCSourceCompiles)

if(LOCKSTEP_GGML)
  set(ggml_root ${LOCKSTEP_GGML})
  set(plugin lockstep_ggml)
  set(plugin_folder ${PROJECT_BINARY_DIR})
else()
  set(ggml_root ${LOCKSTEP_TEST_GGML})
  set(plugin test_plugin)
  set(plugin_folder ${PROJECT_BINARY_DIR}/tests)
endif()

set(oldest_ggml 0.12)
set(newest_ggml 1.0)

if(NOT ggml_root STREQUAL "${searched_for_ggml}")
  foreach(name GGML_LIBRARY GGML_BASE_LIBRARY GGML_INCLUDE_DIR GGML_HAS_PREC_SET_ACC
               GGML_DELTA_NET_COUNTS_SNAPSHOTS)
    unset(${name} CACHE)
  endforeach()
  set(searched_for_ggml "${ggml_root}" CACHE INTERNAL "")
endif()
find_library(GGML_LIBRARY ggml PATHS ${ggml_root} PATH_SUFFIXES lib lib64 bin src
             lib/${CMAKE_LIBRARY_ARCHITECTURE} NO_DEFAULT_PATH)
find_path(GGML_INCLUDE_DIR ggml-backend.h PATHS ${ggml_root}
          PATH_SUFFIXES include ../include ../ggml/include NO_DEFAULT_PATH)
if(NOT GGML_LIBRARY MATCHES "${CMAKE_SHARED_LIBRARY_SUFFIX}$" OR NOT GGML_INCLUDE_DIR)
  message(FATAL_ERROR "${ggml_root} lacks ggml's shared libraries or its headers")
endif()
get_filename_component(ggml_folder ${GGML_LIBRARY} DIRECTORY)
find_library(GGML_BASE_LIBRARY ggml-base PATHS ${ggml_folder} NO_DEFAULT_PATH REQUIRED)

file(GLOB ggml_file "${GGML_BASE_LIBRARY}.*.*.*")
string(REGEX MATCH "([0-9]+\\.[0-9]+)\\.[0-9]+$" ignored "${ggml_file}")
set(ggml_version "${CMAKE_MATCH_1}")
if(ggml_version AND ggml_version VERSION_LESS oldest_ggml)
  message(FATAL_ERROR "ggml ${ggml_version} is too old: use ${oldest_ggml} to ${newest_ggml}")
elseif(NOT ggml_version OR ggml_version VERSION_GREATER newest_ggml)
  message(WARNING "Only ggml ${oldest_ggml} to ${newest_ggml} is known to work: run `make test-gpu`")
endif()

set(CMAKE_REQUIRED_INCLUDES ${GGML_INCLUDE_DIR})
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
check_c_source_compiles("#include <ggml.h>\nint size = sizeof &ggml_prec_set_acc;"
                        GGML_HAS_PREC_SET_ACC)
check_c_source_compiles("#include <ggml.h>\nint size = sizeof ggml_gated_delta_net(0,0,0,0,0,0,0,1);"
                        GGML_DELTA_NET_COUNTS_SNAPSHOTS)

file(GLOB plugin_sources CONFIGURE_DEPENDS *.c)
add_library(${plugin} MODULE ${plugin_sources})
set_target_properties(${plugin} PROPERTIES PREFIX "" OUTPUT_NAME lockstep_ggml C_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${plugin_folder} BUILD_RPATH ${ggml_folder}
                      INSTALL_RPATH ${ggml_folder})
target_include_directories(${plugin} SYSTEM PRIVATE ${GGML_INCLUDE_DIR})
# It takes its own copy of the little that it needs. ggml's folder may hold other builds of the
# core's dependencies, so those are named by their flags, which keeps CMake from ranking them.
add_dependencies(${plugin} lockstep_core)
target_include_directories(${plugin} PRIVATE ${PROJECT_SOURCE_DIR}/src)
set_target_properties(${plugin} PROPERTIES LINK_DEPENDS $<TARGET_FILE:lockstep_core>)
target_link_libraries(${plugin} PRIVATE $<TARGET_FILE:lockstep_core> ${GGML_LIBRARY}
                      ${GGML_BASE_LIBRARY} ${DEPS_LDFLAGS} Threads::Threads m)
target_link_options(${plugin} PRIVATE LINKER:--as-needed)
target_compile_definitions(${plugin} PRIVATE GGML_BACKEND_FOLDER="${ggml_folder}"
  $<$<BOOL:${GGML_HAS_PREC_SET_ACC}>:GGML_HAS_PREC_SET_ACC>
  $<$<BOOL:${GGML_DELTA_NET_COUNTS_SNAPSHOTS}>:GGML_DELTA_NET_COUNTS_SNAPSHOTS>)
if(LOCKSTEP_GGML)
  add_dependencies(lockstep lockstep_ggml)
  install(TARGETS lockstep_ggml DESTINATION lib/lockstep)
endif()
