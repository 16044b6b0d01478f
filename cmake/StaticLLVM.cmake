# Distributions' static MLIR and lld archives name the shared libLLVM as their
# dependency. This points them at LLVM's own archives, so that an installation
# needs no LLVM on its machine.

llvm_map_components_to_libnames(llvm_archives
  core support supportlsp analysis bitreader bitwriter irreader linker passes lto dtlto
  option frontendopenmp debuginfodwarf native NVPTX)
add_library(PartitaStaticLLVM INTERFACE)
# A compiler that embeds ours links LLVM in the way that its MLIR does.
set(embedded_llvm ${llvm_archives})
if(LLVM_LINK_LLVM_DYLIB)
  set(embedded_llvm LLVM)
endif()
target_link_libraries(PartitaStaticLLVM INTERFACE
  "$<BUILD_INTERFACE:${llvm_archives}>" "$<INSTALL_INTERFACE:${embedded_llvm}>")

foreach(library IN LISTS MLIR_EXPORTED_TARGETS ITEMS lldCommon lldELF)
  get_target_property(dependencies ${library} INTERFACE_LINK_LIBRARIES)
  if("LLVM" IN_LIST dependencies)
    list(TRANSFORM dependencies REPLACE "^LLVM$" PartitaStaticLLVM)
    set_target_properties(${library} PROPERTIES
      INTERFACE_LINK_LIBRARIES "${dependencies}")
  endif()
endforeach()

# With zstd linked in, the library needs only what every Linux has.
if(TARGET zstd::libzstd_static)
  foreach(library LLVMSupport lldELF)
    get_target_property(dependencies ${library} INTERFACE_LINK_LIBRARIES)
    list(TRANSFORM dependencies REPLACE libzstd_shared libzstd_static)
    set_target_properties(${library} PROPERTIES
      INTERFACE_LINK_LIBRARIES "${dependencies}")
  endforeach()
endif()

# Polly is packaged apart. Only link-time optimisation, which we never ask of
# lld, would call its getPollyPluginInfo().
set_target_properties(LLVMExtensions PROPERTIES
  INTERFACE_LINK_LIBRARIES LLVMSupport)
set(initialisers "void _Z18getPollyPluginInfov(void) { __builtin_trap(); }\n")

# lld initialises every back end of LLVM. Empty initialisers for those that we
# never use keep their code out of the library.
set(unused_targets ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM unused_targets ${LLVM_NATIVE_ARCH} NVPTX)
foreach(target IN LISTS unused_targets)
  foreach(part Target TargetInfo TargetMC AsmPrinter AsmParser)
    string(APPEND initialisers "void LLVMInitialize${target}${part}(void) {}\n")
  endforeach()
endforeach()
set(PARTITA_UNUSED_TARGETS_SOURCE ${PROJECT_BINARY_DIR}/UnusedTargets.c)
file(CONFIGURE OUTPUT ${PARTITA_UNUSED_TARGETS_SOURCE} CONTENT "${initialisers}")
