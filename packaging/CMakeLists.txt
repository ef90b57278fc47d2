# What `make install` and `make package` put in place. Every path in it is relative to the prefix,
# so the installed tree can be moved.

# The libraries take from lockstep_core just what the functions of the public header need.
set(header ${PROJECT_SOURCE_DIR}/include/lockstep.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
file(READ ${header} declarations)
string(REGEX MATCHALL "ls_[a-z_]+\\(" roots "${declarations}")
list(TRANSFORM roots REPLACE "(.*)\\(" "-Wl,-u,\\1")

file(CONFIGURE OUTPUT empty.c CONTENT "typedef int nothing;\n")
add_library(lockstep_shared SHARED ${CMAKE_CURRENT_BINARY_DIR}/empty.c)
target_link_libraries(lockstep_shared PRIVATE lockstep_core)
target_link_options(lockstep_shared PRIVATE ${roots} -Wl,--as-needed)
set_target_properties(lockstep_shared PROPERTIES OUTPUT_NAME lockstep VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# One object, so that internal names can be made local, and clash with none of the user's.
add_custom_command(OUTPUT liblockstep.a DEPENDS lockstep_core ${header} VERBATIM
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -o lockstep.o ${roots} $<TARGET_FILE:lockstep_core>
  COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=ls_* lockstep.o
  COMMAND ${CMAKE_AR} rcs liblockstep.a lockstep.o)

add_custom_command(OUTPUT lockstep.1 lockstep.bash _lockstep lockstep.fish DEPENDS lockstep
  COMMAND lockstep manual > lockstep.1
  COMMAND lockstep completions bash > lockstep.bash
  COMMAND lockstep completions zsh > _lockstep
  COMMAND lockstep completions fish > lockstep.fish)
add_custom_target(installable ALL DEPENDS liblockstep.a lockstep.1)
add_dependencies(installable lockstep_shared)
configure_file(lockstep.pc.in lockstep.pc @ONLY)

# The example is built here too, so that it is linted and cannot go stale.
add_executable(generate ${PROJECT_SOURCE_DIR}/examples/generate.c)
target_include_directories(generate PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(generate PRIVATE lockstep_shared)

set(built ${CMAKE_CURRENT_BINARY_DIR})
install(TARGETS lockstep DESTINATION bin)
install(TARGETS lockstep_shared DESTINATION lib)
install(FILES ${built}/liblockstep.a DESTINATION lib)
install(FILES ${built}/lockstep.pc DESTINATION lib/pkgconfig)
install(FILES ${header} DESTINATION include)
install(FILES ${built}/lockstep.1 DESTINATION share/man/man1)
install(FILES ${built}/lockstep.bash DESTINATION share/bash-completion/completions RENAME lockstep)
install(FILES ${built}/_lockstep DESTINATION share/zsh/site-functions)
install(FILES ${built}/lockstep.fish DESTINATION share/fish/vendor_completions.d)
install(FILES ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/LICENSE
              ${PROJECT_SOURCE_DIR}/CHANGELOG.md ${PROJECT_SOURCE_DIR}/CONTRIBUTING.md
        DESTINATION share/doc/lockstep)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs ${PROJECT_SOURCE_DIR}/examples
        DESTINATION share/doc/lockstep)

if(TARGET portable_plugin)
  set(has_portable_plugin ON CACHE INTERNAL "The scripts fetch ggml's headers otherwise")
else()
  unset(has_portable_plugin CACHE)
  file(REMOVE ${PROJECT_BINARY_DIR}/lockstep_ggml-1.so)
endif()

# A ggml that would be deleted with the source goes beside the plug-in. Any other is used in place.
if(TARGET lockstep_ggml)
  get_filename_component(ggml_folder ${GGML_LIBRARY} DIRECTORY)
  string(FIND ${ggml_folder} ${PROJECT_SOURCE_DIR}/ in_source)
  string(FIND ${ggml_folder} ${PROJECT_BINARY_DIR}/ in_build)
  if(in_source EQUAL 0 OR in_build EQUAL 0)
    set_target_properties(lockstep_ggml PROPERTIES INSTALL_RPATH "$ORIGIN"
                          BUILD_WITH_INSTALL_RPATH OFF)
    install(CODE "set(plugin \"$<TARGET_FILE:lockstep_ggml>\")\nset(folder \"${ggml_folder}\")")
    install(CODE "set(build_folder \"${PROJECT_BINARY_DIR}\")")
    install(SCRIPT bundle_ggml.cmake)
  endif()
endif()

set(CPACK_GENERATOR TGZ)
find_program(DPKG_SHLIBDEPS dpkg-shlibdeps)
find_program(FILE_PROGRAM file)
if(DPKG_SHLIBDEPS AND FILE_PROGRAM)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_PACKAGE_CONTACT "The lockstep authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "inference server for language models")
set(CPACK_PACKAGE_DESCRIPTION
    "It replaces llama-server under coding agents, and comes with a C library.")
set(CPACK_PACKAGE_FILE_NAME lockstep-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
