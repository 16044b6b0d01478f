# What ./dev on-sim preloads. Its folder goes on the library path, so that holds
# the driver but not NCCL, of which PyTorch needs more than the simulator has.
set(folder ${PROJECT_BINARY_DIR}/sim/pytorch)

add_library(partita_cudart SHARED
  Devices.cpp
  Memory.cpp
  Runtime.cpp
  Streams.cpp
)
add_dependencies(partita_cudart partita_sim)
target_include_directories(partita_cudart PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_link_libraries(partita_cudart PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(partita_cudart PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
set_target_properties(partita_cudart PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${folder}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)
add_custom_command(TARGET partita_cudart POST_BUILD
  COMMAND ${CMAKE_COMMAND} -E create_symlink ../$<TARGET_FILE_NAME:partita_sim>
          ${folder}/libcuda.so.1)
