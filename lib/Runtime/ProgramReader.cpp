//===- ProgramReader.cpp - Reads .ptta files ------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/ProgramReader.h"

#include "Runtime/Error.h"
#include "Runtime/Verifier.h"

#include <cstring>
#include <vector>

namespace partita::runtime {

bool looksLikeProgram(std::string_view file) {
  // The rest of the magic is there to be damaged by a change of line endings.
  return file.starts_with(std::string_view(format::magic.data(), 5));
}

static format::Header readHeader(std::string_view file) {
  format::Header header{};
  if (!looksLikeProgram(file))
    failProgram("it does not start as a .ptta file does");
  if (file.size() < sizeof(header))
    failProgram("it ends inside its header");
  std::memcpy(&header, file.data(), sizeof(header));
  if (header.magic != format::magic)
    failProgram("its header is damaged; was it copied as text?");
  return header;
}

/// Checks the payload of `file`, and unpacks it as a `Root` table.
template <typename Root>
static void unpack(std::string_view file,
                   typename Root::NativeTableType &root) {
  format::Header header = readHeader(file);
  std::string_view payload = file.substr(sizeof(header));
  if (payload.size() != header.payloadSize)
    failProgram("it should have ", header.payloadSize,
                " bytes after its header, but has ", payload.size());
  if (payload.size() >= FLATBUFFERS_MAX_BUFFER_SIZE)
    failProgram("it is larger than the limit of 2 GiB");
  if (format::computeChecksum(payload) != header.checksum)
    failProgram("its checksum does not match, so it is damaged");

  // FlatBuffers reads in place, and the caller's bytes may have any alignment.
  std::vector<uint8_t> aligned(payload.begin(), payload.end());
  constexpr unsigned maxDepth = 16;
  flatbuffers::Verifier verifier(aligned.data(), aligned.size(), maxDepth,
                                 /*_max_tables=*/aligned.size() / 4);
  if (!verifier.VerifyBuffer<Root>(nullptr))
    failProgram("its tables are malformed");
  flatbuffers::GetRoot<Root>(aligned.data())->UnPackTo(&root);
}

uint32_t readFormatVersion(std::string_view file) {
  return readHeader(file).version;
}

std::unique_ptr<format::ProgramT> readProgram(std::string_view file) {
  uint32_t version = readFormatVersion(file);
  if (version != format::formatVersion)
    fail(PartitaErrorFormatVersion, "the program has format version ", version,
         ", but this runtime reads ", format::formatVersion,
         "; compile it again with 'partita-compile OLD.ptta -o NEW.ptta'");
  auto program = std::make_unique<format::ProgramT>();
  unpack<format::Program>(file, *program);
  verify(*program);
  return program;
}

format::OriginT readOrigin(std::string_view file) {
  format::OriginT origin;
  unpack<format::Origin>(file, origin);
  if (readFormatVersion(file) == 1)
    origin.options.clear();
  return origin;
}

} // namespace partita::runtime
