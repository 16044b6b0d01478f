# The readers of files, which the tools use too.
add_library(PartitaCheckpoints STATIC
  Bytes.cpp
  Checkpoint.cpp
  Part.cpp
  QuantizedWeights.cpp
  Safetensors.cpp
  Suggestion.cpp)
target_compile_features(PartitaCheckpoints PUBLIC cxx_std_20)
target_compile_options(PartitaCheckpoints PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(PartitaCheckpoints PUBLIC PartitaBase)

target_sources(PartitaRuntime PRIVATE
  Boundary.cpp NamedWeights.cpp Session.cpp SessionAPI.cpp Variable.cpp)
target_link_libraries(PartitaRuntime PRIVATE PartitaCheckpoints)
