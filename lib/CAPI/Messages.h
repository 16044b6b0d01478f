//===- Messages.h - What passes to the worker and back --------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_CAPI_MESSAGES_H
#define PARTITA_LIB_CAPI_MESSAGES_H

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace mlir::partita {

/// A message is a file of fields. Each has its size, its tag, its bytes and a
/// null. Nothing here allocates, so a caller that is short of memory survives.
enum class Tag : uint64_t {
  // A request.
  Name,
  Option,
  /// The source, tagged with what to do with it.
  Compile,
  Plan,
  // A reply. A place comes before its diagnostic.
  Place,
  Error,
  Warning,
  /// A warning with `PartitaDiagnosticUnknownKey`.
  UnknownKey,
  Remark,
  /// One of these ends it.
  Program,
  Map,
  Invalid,
  DoesNotFit,
  BadOption,
  Aborted,
};

struct Field {
  Tag tag;
  std::string_view bytes;
};

struct FieldHeader {
  uint64_t size;
  Tag tag;
};

inline bool writeAll(int file, const void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count =
        write(file, static_cast<const char *>(data) + done, size - done);
    if (count < 0 && errno != EINTR)
      return false;
    done += count < 0 ? 0 : count;
  }
  return true;
}

/// Each field is padded to this, so that a program can be read where it is.
constexpr size_t kFieldAlignment = sizeof(FieldHeader);

inline size_t getPadding(size_t size) {
  return kFieldAlignment - size % kFieldAlignment;
}

inline bool writeField(int file, Tag tag, std::string_view bytes) {
  FieldHeader header = {bytes.size(), tag};
  constexpr char nulls[kFieldAlignment] = {};
  return writeAll(file, &header, sizeof(header)) &&
         writeAll(file, bytes.data(), bytes.size()) &&
         writeAll(file, nulls, getPadding(bytes.size()));
}

class FieldReader {
public:
  explicit FieldReader(std::string_view message) : rest(message) {}

  /// The next field, if its writer lived to finish it.
  std::optional<Field> next() {
    FieldHeader header = {};
    if (rest.size() < sizeof(header))
      return std::nullopt;
    std::memcpy(&header, rest.data(), sizeof(header));
    std::string_view body = rest.substr(sizeof(header));
    size_t padded = header.size + getPadding(header.size);
    if (body.size() < padded)
      return std::nullopt;
    rest = body.substr(padded);
    return Field{header.tag, body.substr(0, header.size)};
  }

private:
  std::string_view rest;
};

/// A message in memory. Its fields live as long as it does.
class Message {
public:
  Message() = default;
  Message(const Message &) = delete;
  ~Message() {
    if (size)
      munmap(data, size);
  }

  bool map(int file) {
    struct stat status = {};
    if (fstat(file, &status) != 0)
      return false;
    if (status.st_size == 0)
      return true;
    data = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file, 0);
    if (data == MAP_FAILED)
      return false;
    size = status.st_size;
    return true;
  }

  FieldReader getFields() const {
    return FieldReader({static_cast<const char *>(data), size});
  }

private:
  void *data = nullptr;
  size_t size = 0;
};

} // namespace mlir::partita

#endif // PARTITA_LIB_CAPI_MESSAGES_H
