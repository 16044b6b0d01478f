//===- partita-worker.cpp - The program that compilations run in ----------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

extern "C" int partitaWorkerMain();

int main() { return partitaWorkerMain(); }
