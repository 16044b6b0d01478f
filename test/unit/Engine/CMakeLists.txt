add_partita_unittest(PartitaEngineTests
  EngineTest.cpp
  FakeModel.cpp
  SchedulerTest.cpp
  LINK_LIBS PartitaScheduling)
