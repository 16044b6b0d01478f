# The policy knows nothing of programs, so that tests can give it a fake model.
add_library(PartitaScheduling STATIC
  Batch.cpp
  Cache.cpp
  Engine.cpp
  ModelDrafter.cpp
  NgramDrafter.cpp
  Request.cpp
  Sampler.cpp
  Scheduler.cpp)
target_compile_features(PartitaScheduling PUBLIC cxx_std_20)
target_compile_options(PartitaScheduling PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_libraries(PartitaScheduling PUBLIC PartitaBase Threads::Threads)

target_sources(PartitaRuntime PRIVATE EngineAPI.cpp SessionModel.cpp)
target_link_libraries(PartitaRuntime PRIVATE PartitaScheduling)
