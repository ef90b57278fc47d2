# The simulated card, in the build's folder `card`. A backend needs headers that ggml does not
# install, so it is built only where ggml's source is known.
set(LOCKSTEP_LLAMA_CPP_SOURCE "" CACHE PATH "The source of LOCKSTEP_TEST_GGML, if not beside it")
set(LOCKSTEP_CUDA_HOST "" CACHE PATH "A build of the CUDA backend's host code, from test_cuda.sh")

set(source ${LOCKSTEP_LLAMA_CPP_SOURCE})
if(NOT source)
  set(source ${LOCKSTEP_TEST_GGML}/../source)
endif()
if(NOT TARGET test_plugin OR NOT EXISTS ${source}/ggml/src/ggml-backend-impl.h)
  return()
endif()
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/card)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
include_directories(.)
include_directories(SYSTEM ${source}/ggml/include ${source}/ggml/src)

add_library(card SHARED clock.c host.c in_flight.c memory.c queues.c trace.c)
target_link_libraries(card PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# A server has loaded its own ggml by then, which these names then stand for.
file(GLOB ggml_libraries ${LOCKSTEP_TEST_GGML}/*/libggml.so ${LOCKSTEP_TEST_GGML}/*/libggml-base.so)
add_library(card_watch STATIC draws.c values.c watch.c)
target_link_libraries(card_watch PUBLIC card ${ggml_libraries} m)

add_library(card_light MODULE light/device.c light/rules.c)
target_link_libraries(card_light PRIVATE card_watch)
add_dependencies(test_plugin card_light)

if(LOCKSTEP_CUDA_HOST)
  find_package(CUDAToolkit REQUIRED)
  include_directories(SYSTEM ${CUDAToolkit_INCLUDE_DIRS})
  add_library(mock_cuda SHARED cuda/kernels.c cuda/others.c cuda/runtime.c)
  target_compile_options(mock_cuda PRIVATE -Wno-unused-parameter -Wno-missing-prototypes)
  target_link_libraries(mock_cuda PRIVATE card)

  file(GLOB_RECURSE objects CONFIGURE_DEPENDS ${LOCKSTEP_CUDA_HOST}/ggml/src/ggml-cuda/*.cu.o)
  add_library(cuda_host SHARED ${objects})
  set_target_properties(cuda_host PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(cuda_host PRIVATE mock_cuda ${ggml_libraries} stdc++ m)
  target_link_options(cuda_host PRIVATE LINKER:-z,defs)

  add_library(card_cuda MODULE cuda/backend.c)
  target_link_libraries(card_cuda PRIVATE card_watch cuda_host)
endif()
