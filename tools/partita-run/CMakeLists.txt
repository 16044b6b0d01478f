add_library(PartitaTensorFiles STATIC InlineTensor.cpp Npy.cpp)
target_link_libraries(PartitaTensorFiles PUBLIC PartitaToolSupport)

add_executable(partita-run
  Arguments.cpp
  Generation.cpp
  Loading.cpp
  Machine.cpp
  Options.cpp
  Profile.cpp
  ProgramFile.cpp
  Ptxas.cpp
  Reports.cpp
  SavedEngine.cpp
  partita-run.cpp)
target_link_libraries(partita-run PRIVATE PartitaTensorFiles)
