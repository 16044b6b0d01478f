//===- Nesting.cpp - Limits on nesting ------------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Support/Nesting.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Twine.h"

using namespace mlir;
using llvm::createStringError;
using llvm::Error;
using llvm::is_contained;

constexpr int kMaxDepth = 256, kMaxAttributeDepth = 1024;
constexpr int64_t kMaxParts = 1'000'000;

Error partita::checkNesting(StringRef text) {
  int depth = 0;
  bool inString = false;
  for (size_t at = 0; at < text.size(); ++at) {
    StringRef rest = text.drop_front(at);
    if (inString) {
      inString = rest.front() != '"';
      at += rest.front() == '\\';
    } else if (rest.front() == '"') {
      inString = true;
    } else if (rest.starts_with("//")) {
      at += std::min(rest.find('\n'), rest.size());
    } else if (is_contained({"->", "<=", ">="}, rest.take_front(2))) {
      ++at;
    } else if (StringRef(")]}>").contains(rest.front())) {
      depth = std::max(depth - 1, 0);
    } else if (StringRef("([{<").contains(rest.front()) &&
               ++depth > kMaxDepth) {
      return createStringError(
          "line " + Twine(text.take_front(at).count('\n') + 1) +
          " is nested more than " + Twine(kMaxDepth) + " deep");
    }
  }
  return Error::success();
}

namespace {
/// Measures IR as the trees that it would be without sharing.
class Measurer {
public:
  /// What is wrong with `op`, which `depth` others enclose; empty if nothing.
  std::string check(Operation *op, int depth);

private:
  struct Extent {
    int depth = 1;
    int64_t parts = 1;

    bool isTooDeep() const { return depth > kMaxAttributeDepth; }
    bool isTooLarge() const { return parts > kMaxParts; }
  };

  template <typename Element>
  Extent measure(Element element, int depth);

  DenseMap<const void *, Extent> measured;
};
} // namespace

template <typename Element>
Measurer::Extent Measurer::measure(Element element, int depth) {
  if (depth > kMaxAttributeDepth)
    return {depth};
  if (auto known = measured.find(element.getAsOpaquePointer());
      known != measured.end())
    return known->second;
  Extent extent;
  auto add = [&](auto child) {
    if (extent.isTooDeep() || extent.isTooLarge())
      return;
    Extent inner = measure(child, depth + 1);
    extent = {std::max(extent.depth, inner.depth + 1),
              extent.parts + inner.parts};
  };
  element.walkImmediateSubElements(add, add);
  return measured[element.getAsOpaquePointer()] = extent;
}

std::string Measurer::check(Operation *op, int depth) {
  auto describe = [&](const Twine &problem) {
    return ("a '" + op->getName().getStringRef() + "' " + problem).str();
  };
  if (depth > kMaxDepth)
    return describe("is nested more than " + Twine(kMaxDepth) + " deep");
  std::string problem;
  auto check = [&](StringRef what, auto element) {
    Extent extent = problem.empty() ? measure(element, 1) : Extent();
    if (extent.isTooDeep())
      problem = describe("has " + what + " nested more than " +
                         Twine(kMaxAttributeDepth) + " deep");
    else if (extent.isTooLarge())
      problem = describe("has " + what + " of more than " + Twine(kMaxParts) +
                         " parts");
  };
  check("a location", Attribute(LocationAttr(op->getLoc())));
  for (NamedAttribute attribute : op->getAttrDictionary())
    check("an attribute", attribute.getValue());
  for (Type type : op->getResultTypes())
    check("a type", type);
  for (Region &region : op->getRegions())
    for (Block &block : region) {
      for (BlockArgument argument : block.getArguments()) {
        check("a location", Attribute(LocationAttr(argument.getLoc())));
        check("a type", argument.getType());
      }
      for (Operation &inner : block)
        if (problem.empty())
          problem = this->check(&inner, depth + 1);
    }
  return problem;
}

Error partita::checkNesting(Operation *root) {
  std::string problem = Measurer().check(root, 0);
  return problem.empty() ? Error::success() : createStringError(problem);
}
