find_package(ZLIB REQUIRED)
find_program(PARTITA_FLATC flatc REQUIRED)
find_path(PARTITA_FLATBUFFERS_INCLUDE_DIR flatbuffers/flatbuffers.h REQUIRED)

add_custom_command(OUTPUT Program_generated.h
  COMMAND ${PARTITA_FLATC} --cpp --scoped-enums --gen-object-api
          --cpp-std c++17 ${CMAKE_CURRENT_SOURCE_DIR}/Program.fbs
  DEPENDS Program.fbs)

# The file format, shared by the compiler and the runtime.
add_library(PartitaProgramFormat STATIC Container.cpp Program_generated.h)
target_include_directories(PartitaProgramFormat PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/lib>
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/lib>
  $<BUILD_INTERFACE:${PARTITA_FLATBUFFERS_INCLUDE_DIR}>)
target_link_libraries(PartitaProgramFormat PRIVATE ZLIB::ZLIB)

# The runtime and the tools that drive it use no LLVM, and so may use C++20 and
# exceptions.
add_library(PartitaProgramReader STATIC ProgramReader.cpp Verifier.cpp)
target_compile_features(PartitaProgramReader PUBLIC cxx_std_20)
target_link_libraries(PartitaProgramReader PUBLIC PartitaProgramFormat)

find_package(Threads REQUIRED)
add_library(PartitaRuntime SHARED
  Arenas.cpp
  CAPI.cpp
  Devices.cpp
  Drawing.cpp
  Executable.cpp
  ExprValues.cpp
  Forking.cpp
  Function.cpp
  Interruption.cpp
  Parameters.cpp
  Plan.cpp
  Shapes.cpp
  Shards.cpp
  Trace.cpp
  Weights.cpp
  Channels/ProcessChannel.cpp
  Cuda/Activations.cpp
  Cuda/Api.cpp
  Cuda/BlasLt.cpp
  Cuda/CallerCapture.cpp
  Cuda/CudaChannels.cpp
  Cuda/CudaDriver.cpp
  Cuda/CudaPlatform.cpp
  Cuda/CudaRunner.cpp
  Cuda/Gpu.cpp
  Cuda/GpuInfo.cpp
  Cuda/Graph.cpp
  Cuda/LibraryCalls.cpp
  Cuda/MatmulRoutine.cpp
  Cuda/Nccl.cpp
  Cuda/PeerAccess.cpp
  Cuda/PinnedRoute.cpp
  Cuda/Product.cpp
  Cuda/Replay.cpp
  Cuda/ReplayCache.cpp
  Cuda/Settings.cpp
  Cuda/Staging.cpp
  Cuda/StepWork.cpp
  Cuda/Transfers.cpp
  Host/Cpu.cpp
  Host/HostPlatform.cpp
  Host/HostRunner.cpp
  Host/KernelLibrary.cpp
  Host/ThreadPool.cpp)
target_compile_options(PartitaRuntime PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_libraries(PartitaRuntime PRIVATE
  PartitaProgramReader Threads::Threads ${CMAKE_DL_LIBS})
# The pool's threads outlive any dlclose, so the code must too.
target_link_options(PartitaRuntime PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map
  LINKER:--gc-sections,-z,nodelete)

add_subdirectory(Engine)
add_subdirectory(Session)
