//===- Copies.cpp - The driver API: copying and filling -------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Simulator/Api/Nodes.h"
#include "Simulator/Driver/Entry.h"

#include <cstring>

namespace partita::sim {

namespace {

/// One end of a copy, as the caller describes it.
struct End {
  /// As in CUmemorytype.
  enum Kind { Host = 1, Device = 2, Unified = 4 };

  Kind kind;
  uint64_t address;
  /// The context that it must belong to, in a copy between peers.
  Handle context = 0;
  uint64_t pitch = 0;
};

/// What one end turns out to be.
struct Place {
  /// The device, unless it is host memory.
  std::optional<unsigned> device;
  /// Pageable memory is done with when the call returns.
  bool isPageable;
};

struct Copy {
  End to, from;
  uint64_t bytes;
  /// Absent from a synchronous call.
  std::optional<Handle> stream = std::nullopt;
  uint64_t rows = 1;
};

/// CUDA_MEMCPY2D.
struct Copy2D {
  struct Side {
    size_t x, y;
    End::Kind kind;
    uint64_t host, device, array;
    size_t pitch;

    End toEnd() const {
      return {kind, (kind == End::Host ? host : device) + y * pitch + x, 0,
              pitch};
    }
  } from, to;
  size_t bytes, rows;
};

/// CUDA_MEMCPY3D.
struct Copy3D {
  struct Side {
    size_t x, y, z, level;
    End::Kind kind;
    uint64_t host, device, array, reserved;
    size_t pitch, height;
  } from, to;
  size_t bytes, rows, layers;
};

} // namespace

/// `context` is the one that does the work.
static Place resolve(Machine &machine, Handle context, const End &end,
                     uint64_t bytes) {
  unsigned expected =
      machine.getContext(end.context ? end.context : context).device;
  Span span{end.address, end.address + bytes};
  const Region *region = machine.memory.find(span, expected);
  if (!end.address || (!region && (end.kind == End::Device ||
                                   machine.memory.isReserved(end.address))))
    fail(Status::InvalidValue, "the range of ", bytes, " bytes at ",
         Hex{end.address}, " ", machine.memory.explain(span));
  if (!region || (end.kind == End::Host && region->kind == Region::Adopted))
    return {std::nullopt, /*isPageable=*/!region};
  if (!region->belongsToDevice())
    return {std::nullopt, /*isPageable=*/false};
  if (end.kind == End::Host || (end.context && region->device != expected))
    fail(Status::InvalidValue, Hex{end.address}, " is in ", *region, ", not ",
         end.context ? concat("on device ", expected) : "in host memory");
  // The driver finds a way to another device's allocations, but not to these.
  if (region->kind == Region::Virtual && !(region->granted >> expected & 1))
    fail(Status::InvalidValue, "for device ", expected, ", ", Hex{end.address},
         " ", machine.memory.explain(span));
  return {region->device, /*isPageable=*/false};
}

static void runCopy(Machine &machine, Stream &stream, const Copy &copy) {
  if (copy.bytes == 0 || copy.rows == 0)
    return;
  auto getExtent = [&](const End &end) {
    return (copy.rows - 1) * end.pitch + copy.bytes;
  };
  Place to = resolve(machine, stream.context, copy.to, getExtent(copy.to));
  Place from =
      resolve(machine, stream.context, copy.from, getExtent(copy.from));
  auto getRows = [&](const End &end, const Place &place) {
    std::vector<Span> spans;
    for (uint64_t row = 0; row < copy.rows && !place.isPageable; ++row)
      spans.push_back({end.address + row * end.pitch,
                       end.address + row * end.pitch + copy.bytes});
    return SpanSet(std::move(spans));
  };
  Footprint footprint{getRows(copy.from, from), getRows(copy.to, to)};
  if (footprint.reads.findOverlap(footprint.writes))
    fail(Status::InvalidValue, "the source and the destination overlap");

  // A "synchronous" copy from pageable memory returns once its bytes are
  // staged, and one between devices at once; see the API's documentation.
  if (!copy.stream && from.isPageable)
    machine.waitFor(stream.clock);
  machine.submit(stream, "a copy", std::move(footprint));
  if (!copy.stream && (!to.device || (!from.device && !from.isPageable)))
    machine.waitFor(stream.clock);

  bool corrupts = machine.config.peerAccess == PeerAccess::Corrupt &&
                  to.device && from.device && to.device != from.device;
  for (uint64_t row = 0; row < copy.rows; ++row) {
    auto *target =
        reinterpret_cast<uint8_t *>(copy.to.address + row * copy.to.pitch);
    std::memmove(
        target,
        reinterpret_cast<void *>(copy.from.address + row * copy.from.pitch),
        copy.bytes);
    for (uint64_t i = 0; corrupts && i < copy.bytes; ++i)
      target[i] = ~target[i];
  }
}

static Work makeWork(const Copy &copy) {
  return [copy](Machine &machine, Stream &stream) {
    runCopy(machine, stream, copy);
  };
}

static void issueCopy(Machine &machine, const Copy &copy) {
  // A copy that names its contexts cannot be captured.
  if (copy.stream && !copy.to.context)
    machine.issue(*copy.stream,
                  {{Node::Copy, machine.getCurrent()}, makeWork(copy)});
  else
    runCopy(machine, machine.beginWork(copy.stream.value_or(0)), copy);
}

Node makeCopyNode(Machine &machine, const void *description, Handle context) {
  auto [from, to, bytes, rows, layers] =
      required(static_cast<const Copy3D *>(description));
  if (bytes == 0 || rows == 0 || layers == 0)
    fail(Status::InvalidValue, "a node's copy cannot be empty");
  if (rows != 1 || layers != 1)
    fail(Status::NotSupported, "a node can copy only one row");
  auto toEnd = [](const Copy3D::Side &side) -> End {
    if (!std::has_single_bit(unsigned(side.kind)) || side.y || side.z ||
        side.level || side.reserved)
      fail(Status::InvalidValue, "each side must be one row of linear memory");
    return {side.kind,
            (side.kind == End::Host ? side.host : side.device) + side.x};
  };
  Copy copy{toEnd(to), toEnd(from), bytes, /*stream=*/0};
  auto findDevice = [&](const End &end) {
    std::optional<unsigned> device =
        resolve(machine, context, end, copy.bytes).device;
    // Nothing promises that a graph can do without.
    if (device && !(machine.getContext(context).reachable >> *device & 1))
      fail(Status::InvalidValue, "a node's copy needs peer access to device ",
           *device);
    return device;
  };
  return {{Node::Copy, context, findDevice(copy.to), findDevice(copy.from)},
          makeWork(copy)};
}

static Status copy(const char *name, const Copy &copy) {
  return enter(name, [&](Machine &machine) { issueCopy(machine, copy); });
}

static Status copy2D(const char *name, const Copy2D *description,
                     std::optional<Handle> stream) {
  return enter(name, [&](Machine &machine) {
    auto [from, to, bytes, rows] = required(description);
    for (const Copy2D::Side &side : {from, to})
      if (!std::has_single_bit(unsigned(side.kind)) ||
          (rows > 1 && side.pitch < bytes))
        fail(Status::InvalidValue,
             "each side must be linear memory, with a pitch that holds a row");
    issueCopy(machine, {to.toEnd(), from.toEnd(), bytes, stream, rows});
  });
}

template <typename T>
static Status fill(const char *name, uint64_t address, T value, size_t count,
                   Handle handle = 0) {
  auto work = [=](Machine &machine, Stream &stream) {
    if (count == 0)
      return;
    if (address % sizeof(T) || count > SIZE_MAX / sizeof(T))
      fail(Status::InvalidValue, "cannot fill ", count, " elements of ",
           sizeof(T), " bytes at ", Hex{address});
    Span span{address, address + count * sizeof(T)};
    Place place =
        resolve(machine, stream.context, {End::Device, address}, span.size());
    if (place.device &&
        !(machine.getContext(stream.context).reachable >> *place.device & 1))
      fail(Status::InvalidValue, Hex{address}, " ",
           machine.memory.explain(span));
    machine.submit(stream, "a memset", {{}, SpanSet({span})});
    std::fill_n(reinterpret_cast<T *>(address), count, value);
  };
  return enter(name, [&](Machine &machine) {
    machine.issue(handle, {{Node::Other, machine.getCurrent()}, work});
  });
}

extern "C" {

Status cuMemcpy(uint64_t to, uint64_t from, size_t bytes) {
  return copy(__func__, {{End::Unified, to}, {End::Unified, from}, bytes});
}

Status cuMemcpyAsync(uint64_t to, uint64_t from, size_t bytes, Handle stream) {
  return copy(__func__,
              {{End::Unified, to}, {End::Unified, from}, bytes, stream});
}

Status cuMemcpyHtoD_v2(uint64_t to, uint64_t from, size_t bytes) {
  return copy(__func__, {{End::Device, to}, {End::Host, from}, bytes});
}

Status cuMemcpyHtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes,
                            Handle stream) {
  return copy(__func__, {{End::Device, to}, {End::Host, from}, bytes, stream});
}

Status cuMemcpyDtoH_v2(uint64_t to, uint64_t from, size_t bytes) {
  return copy(__func__, {{End::Host, to}, {End::Device, from}, bytes});
}

Status cuMemcpyDtoHAsync_v2(uint64_t to, uint64_t from, size_t bytes,
                            Handle stream) {
  return copy(__func__, {{End::Host, to}, {End::Device, from}, bytes, stream});
}

Status cuMemcpyDtoD_v2(uint64_t to, uint64_t from, size_t bytes) {
  return copy(__func__, {{End::Device, to}, {End::Device, from}, bytes});
}

Status cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes,
                            Handle stream) {
  return copy(__func__,
              {{End::Device, to}, {End::Device, from}, bytes, stream});
}

Status cuMemcpyPeer(uint64_t to, Handle toContext, uint64_t from,
                    Handle fromContext, size_t bytes) {
  return copy(
      __func__,
      {{End::Device, to, toContext}, {End::Device, from, fromContext}, bytes});
}

Status cuMemcpyPeerAsync(uint64_t to, Handle toContext, uint64_t from,
                         Handle fromContext, size_t bytes, Handle stream) {
  return copy(__func__, {{End::Device, to, toContext},
                         {End::Device, from, fromContext},
                         bytes,
                         stream});
}

Status cuMemcpy2D_v2(const void *description) {
  return copy2D(__func__, static_cast<const Copy2D *>(description),
                std::nullopt);
}

Status cuMemcpy2DAsync_v2(const void *description, Handle stream) {
  return copy2D(__func__, static_cast<const Copy2D *>(description), stream);
}

Status cuMemsetD8_v2(uint64_t address, uint8_t value, size_t count) {
  return fill(__func__, address, value, count);
}

Status cuMemsetD16_v2(uint64_t address, uint16_t value, size_t count) {
  return fill(__func__, address, value, count);
}

Status cuMemsetD32_v2(uint64_t address, uint32_t value, size_t count) {
  return fill(__func__, address, value, count);
}

Status cuMemsetD8Async(uint64_t address, uint8_t value, size_t count,
                       Handle stream) {
  return fill(__func__, address, value, count, stream);
}

Status cuMemsetD16Async(uint64_t address, uint16_t value, size_t count,
                        Handle stream) {
  return fill(__func__, address, value, count, stream);
}

Status cuMemsetD32Async(uint64_t address, uint32_t value, size_t count,
                        Handle stream) {
  return fill(__func__, address, value, count, stream);
}

} // extern "C"

PARTITA_SIM_UNVERSIONED(cuMemcpy2D);
PARTITA_SIM_UNVERSIONED(cuMemcpy2DAsync);
PARTITA_SIM_UNVERSIONED(cuMemcpyDtoD);
PARTITA_SIM_UNVERSIONED(cuMemcpyDtoDAsync);
PARTITA_SIM_UNVERSIONED(cuMemcpyDtoH);
PARTITA_SIM_UNVERSIONED(cuMemcpyDtoHAsync);
PARTITA_SIM_UNVERSIONED(cuMemcpyHtoD);
PARTITA_SIM_UNVERSIONED(cuMemcpyHtoDAsync);
PARTITA_SIM_UNVERSIONED(cuMemsetD8);
PARTITA_SIM_UNVERSIONED(cuMemsetD16);
PARTITA_SIM_UNVERSIONED(cuMemsetD32);

} // namespace partita::sim
