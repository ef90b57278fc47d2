# Runs at installation: copies the libraries in `folder` that `plugin` needs to where it goes.
file(GET_RUNTIME_DEPENDENCIES MODULES ${plugin} RESOLVED_DEPENDENCIES_VAR needed
     UNRESOLVED_DEPENDENCIES_VAR left_to_the_system CONFLICTING_DEPENDENCIES_PREFIX ignored)
get_filename_component(real_folder ${folder} REALPATH)
foreach(library ${needed})
  get_filename_component(real_library ${library} REALPATH)
  get_filename_component(name ${library} NAME)
  string(FIND ${real_library} ${real_folder}/ place)
  if(place EQUAL 0)
    file(INSTALL ${real_library} DESTINATION ${CMAKE_INSTALL_PREFIX}/lib/lockstep RENAME ${name})
  endif()
endforeach()
