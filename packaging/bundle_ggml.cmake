# Runs at installation: copies ggml's modules in `folder` to where `plugin` goes, and the libraries
# in `folder` or `build_folder` that they or the plug-in need.
file(GLOB modules ${folder}/libggml-*.so)
foreach(module ${modules})
  if(IS_SYMLINK ${module})
    list(REMOVE_ITEM modules ${module})
  endif()
endforeach()
file(GET_RUNTIME_DEPENDENCIES MODULES ${plugin} ${modules} RESOLVED_DEPENDENCIES_VAR needed
     UNRESOLVED_DEPENDENCIES_VAR left_to_the_system CONFLICTING_DEPENDENCIES_PREFIX ignored)
get_filename_component(real_folder ${folder} REALPATH)
get_filename_component(real_build_folder ${build_folder} REALPATH)
foreach(library ${needed} ${modules})
  get_filename_component(real_library ${library} REALPATH)
  get_filename_component(name ${library} NAME)
  string(FIND ${real_library} ${real_folder}/ in_folder)
  string(FIND ${real_library} ${real_build_folder}/ in_build)
  # The driver's library must be the system's, and not a toolkit's stub.
  if((in_folder EQUAL 0 OR in_build EQUAL 0) AND NOT name MATCHES "^libcuda\\.so")
    file(INSTALL ${real_library} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/lockstep RENAME ${name})
  endif()
endforeach()
