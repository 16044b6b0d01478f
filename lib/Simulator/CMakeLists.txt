# A stand-in for the CUDA driver, NCCL and cuBLASLt. It needs no LLVM and no
# CUDA toolkit.
add_library(partita_sim SHARED
  Api/Allocation.cpp
  Api/BlasLt.cpp
  Api/ClientWork.cpp
  Api/Contexts.cpp
  Api/Copies.cpp
  Api/Devices.cpp
  Api/Graphs.cpp
  Api/Launches.cpp
  Api/Mappings.cpp
  Api/Modules.cpp
  Api/Names.cpp
  Api/Nccl.cpp
  Api/Pointers.cpp
  Api/Streams.cpp
  BlasLt/Arithmetic.cpp
  BlasLt/Descriptors.cpp
  BlasLt/Matmul.cpp
  Decode/Decoder.cpp
  Decode/KernelBuilder.cpp
  Decode/Module.cpp
  Decode/RegisterAllocator.cpp
  Driver/AddressSpace.cpp
  Driver/Captures.cpp
  Driver/Entry.cpp
  Driver/Graph.cpp
  Driver/Machine.cpp
  Driver/Timeline.cpp
  Driver/VirtualMemory.cpp
  Execution/Access.cpp
  Execution/AsyncCopies.cpp
  Execution/AsyncProducts.cpp
  Execution/Block.cpp
  Execution/GlobalMemory.cpp
  Execution/Launch.cpp
  Execution/RaceDetector.cpp
  Execution/SharedMemory.cpp
  Execution/Warp.cpp
  Extensions.cpp
  Instructions/Atomic.cpp
  Instructions/Bits.cpp
  Instructions/Compare.cpp
  Instructions/Control.cpp
  Instructions/Convert.cpp
  Instructions/Float.cpp
  Instructions/Integer.cpp
  Instructions/Matrix.cpp
  Instructions/Memory.cpp
  Instructions/Move.cpp
  Instructions/Opcodes.cpp
  Instructions/Values.cpp
  Instructions/Warp.cpp
  Instructions/Warpgroup.cpp
  Nccl/Collective.cpp
  Nccl/Network.cpp
  Ptx/Lexer.cpp
  Ptx/Parser.cpp
  Ptx/Type.cpp
  Support/Config.cpp
  Support/SmallFloat.cpp
  Support/Span.cpp
)
find_package(Threads REQUIRED)
target_include_directories(partita_sim PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_link_libraries(partita_sim PRIVATE
  PartitaBase Threads::Threads ${CMAKE_DL_LIBS})
# PTX's integers wrap, and its floats round after every instruction.
target_compile_options(partita_sim PRIVATE
  -fwrapv -ffp-contract=off -fno-math-errno -fno-strict-aliasing
  -fno-semantic-interposition -fvisibility-inlines-hidden
  $<$<CONFIG:Release>:-O2>)
# -Bsymbolic keeps a real driver in the same process from taking our own calls.
target_link_options(partita_sim PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map
  LINKER:-Bsymbolic LINKER:--gc-sections LINKER:-z,nodelete)
set_target_properties(partita_sim PROPERTIES
  CXX_STANDARD 20
  CXX_SCAN_FOR_MODULES OFF
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/sim
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)

find_path(PARTITA_NCCL_INCLUDE_DIR nccl.h HINTS ENV CUDA_HOME /usr/local/cuda
  PATH_SUFFIXES include)
find_path(PARTITA_CUDA_INCLUDE_DIR crt/host_config.h
  HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES include)
if(PARTITA_NCCL_INCLUDE_DIR AND PARTITA_CUDA_INCLUDE_DIR)
  set_source_files_properties(Api/Nccl.cpp PROPERTIES
    COMPILE_DEFINITIONS PARTITA_SIM_HAS_NCCL_HEADER
    COMPILE_OPTIONS "-idirafter${PARTITA_NCCL_INCLUDE_DIR};-idirafter${PARTITA_CUDA_INCLUDE_DIR}")
endif()

# The names under which foreign programs look for the driver and for NCCL.
foreach(name libcuda.so.1 libnccl.so.2)
  add_custom_command(TARGET partita_sim POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:partita_sim>
            ${PROJECT_BINARY_DIR}/sim/${name})
endforeach()

add_subdirectory(Cudart)
