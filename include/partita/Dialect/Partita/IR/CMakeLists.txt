partita_tablegen(PartitaAttrs.td
  PartitaDialect.h.inc "-gen-dialect-decls -dialect=partita"
  PartitaDialect.cpp.inc "-gen-dialect-defs -dialect=partita"
  PartitaEnums.h.inc -gen-enum-decls
  PartitaEnums.cpp.inc -gen-enum-defs
  PartitaAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=partita"
  PartitaAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=partita")

partita_tablegen(Interfaces.td
  Interfaces.h.inc -gen-op-interface-decls
  Interfaces.cpp.inc -gen-op-interface-defs)

foreach(family Source Elementwise Shape Index Reduction Layer Quantized
               Sort Grouped Gelu Solve Random Paged Slot)
  partita_tablegen(${family}Ops.td
    ${family}Ops.h.inc -gen-op-decls
    ${family}Ops.cpp.inc -gen-op-defs)
endforeach()

partita_tablegen(DecodeOps.td
  DecodeOps.h.inc -gen-op-decls
  DecodeOps.cpp.inc -gen-op-defs)

partita_tablegen(SamplingOps.td
  SamplingOps.h.inc -gen-op-decls
  SamplingOps.cpp.inc -gen-op-defs)

partita_tablegen(SequenceOps.td
  SequenceInterfaces.h.inc -gen-op-interface-decls
  SequenceInterfaces.cpp.inc -gen-op-interface-defs
  SequenceOps.h.inc -gen-op-decls
  SequenceOps.cpp.inc -gen-op-defs)
