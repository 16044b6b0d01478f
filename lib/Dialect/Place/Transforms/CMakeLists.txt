add_partita_library(PartitaPlaceTransforms
  CheckMap.cpp
  DeviceMap.cpp
  DeviceMapJson.cpp
  Interleave.cpp
  Locate.cpp
  Microbatch.cpp
  Partition.cpp
  Parts.cpp
  Propagate.cpp
  Shard.cpp
  SourceSplits.cpp
  Splits.cpp
  LINK_LIBS PartitaOptions PartitaTransforms)
