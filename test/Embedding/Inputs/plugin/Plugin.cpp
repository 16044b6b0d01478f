// A dialect of any ops, and a pass that turns its `flip` into `partita.neg`.

#include "mlir/IR/PatternMatch.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Tools/Plugins/DialectPlugin.h"
#include "partita/Dialect/Partita/IR/Partita.h"

using namespace mlir;

namespace {
struct OutsideDialect final : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(OutsideDialect)

  static StringRef getDialectNamespace() { return "outside"; }
  explicit OutsideDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<OutsideDialect>()) {
    allowUnknownOperations();
  }
};

struct Lower final : PassWrapper<Lower, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Lower)

  StringRef getArgument() const override { return "outside-lower"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<partita::PartitaDialect>();
  }
  void runOnOperation() override {
    getOperation().walk([](Operation *op) {
      if (op->getName().getStringRef() == "outside.flip")
        IRRewriter(op).replaceOpWithNewOp<partita::NegOp>(
            op, op->getResultTypes(), op->getOperands());
    });
  }
};
} // namespace

extern "C" DialectPluginLibraryInfo mlirGetDialectPluginInfo() {
  return {
      MLIR_PLUGIN_API_VERSION, "Outside", "1",
      [](DialectRegistry *registry) { registry->insert<OutsideDialect>(); }};
}

extern "C" PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Outside", "1",
          [] { PassRegistration<Lower>(); }};
}
