//===- partita-opt.cpp - Runs Partita's passes on MLIR files --------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The driver lives in the core library, so that MLIR is linked only once.
extern "C" int partitaOptMain(int argc, char **argv);

int main(int argc, char **argv) { return partitaOptMain(argc, argv); }
