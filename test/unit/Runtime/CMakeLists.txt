add_library(PartitaTestKernels MODULE TestKernels.cpp)
set_target_properties(PartitaTestKernels PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_partita_unittest(PartitaRuntimeTests
  BlasLtTest.cpp
  CaptureTest.cpp
  CudaTest.cpp
  ExecutionTest.cpp
  GraphTest.cpp
  Harness.cpp
  HostTest.cpp
  ParametersTest.cpp
  ProcessSumTest.cpp
  ProgramBuilder.cpp
  ProgramTest.cpp
  TensorParallelTest.cpp
  LINK_LIBS PartitaProgramReader PartitaRuntime ${CMAKE_DL_LIBS})
target_compile_definitions(PartitaRuntimeTests PRIVATE
  PARTITA_TEST_KERNELS="$<TARGET_FILE:PartitaTestKernels>")
add_dependencies(PartitaRuntimeTests PartitaTestKernels partita_sim)
