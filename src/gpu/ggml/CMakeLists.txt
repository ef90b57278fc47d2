# The plug-in, lockstep_ggml.so. LOCKSTEP_GGML is ggml's installation prefix or its build folder.
include(CheckCSourceCompiles)

set(oldest_ggml 0.12)
set(newest_ggml 1.0)

if(NOT LOCKSTEP_GGML STREQUAL "${searched_for_ggml}")
  foreach(name GGML_LIBRARY GGML_BASE_LIBRARY GGML_INCLUDE_DIR GGML_HAS_PREC_SET_ACC
               GGML_DELTA_NET_COUNTS_SNAPSHOTS)
    unset(${name} CACHE)
  endforeach()
  set(searched_for_ggml "${LOCKSTEP_GGML}" CACHE INTERNAL "")
endif()
find_library(GGML_LIBRARY ggml PATHS ${LOCKSTEP_GGML} PATH_SUFFIXES lib lib64 bin src
             lib/${CMAKE_LIBRARY_ARCHITECTURE} NO_DEFAULT_PATH)
find_path(GGML_INCLUDE_DIR ggml-backend.h PATHS ${LOCKSTEP_GGML}
          PATH_SUFFIXES include ../include ../ggml/include NO_DEFAULT_PATH)
if(NOT GGML_LIBRARY MATCHES "${CMAKE_SHARED_LIBRARY_SUFFIX}$" OR NOT GGML_INCLUDE_DIR)
  message(FATAL_ERROR "${LOCKSTEP_GGML} lacks ggml's shared libraries or its headers")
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
add_library(lockstep_ggml MODULE ${plugin_sources})
set_target_properties(lockstep_ggml PROPERTIES PREFIX "" C_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} BUILD_RPATH ${ggml_folder}
                      INSTALL_RPATH ${ggml_folder})
target_include_directories(lockstep_ggml SYSTEM PRIVATE ${GGML_INCLUDE_DIR})
target_link_libraries(lockstep_ggml PRIVATE lockstep_core ${GGML_LIBRARY} ${GGML_BASE_LIBRARY})
target_link_options(lockstep_ggml PRIVATE LINKER:--as-needed)
target_compile_definitions(lockstep_ggml PRIVATE GGML_BACKEND_FOLDER="${ggml_folder}"
  $<$<BOOL:${GGML_HAS_PREC_SET_ACC}>:GGML_HAS_PREC_SET_ACC>
  $<$<BOOL:${GGML_DELTA_NET_COUNTS_SNAPSHOTS}>:GGML_DELTA_NET_COUNTS_SNAPSHOTS>)
install(TARGETS lockstep_ggml DESTINATION lib/lockstep)
