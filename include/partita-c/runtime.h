//===- runtime.h - C API for running compiled programs ------------*- C -*-===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Load a program, create an executable for one of its functions, and run it on
// tensors that you own. A function that can fail returns an error, or null on
// success. Nothing here exits or throws. Handles may be shared among threads,
// and destroyed in any order.

#ifndef PARTITA_C_RUNTIME_H
#define PARTITA_C_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#define PARTITA_RUNTIME_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

//===----------------------------------------------------------------------===//
// Errors
//===----------------------------------------------------------------------===//

typedef struct PartitaError PartitaError;

typedef enum PartitaErrorCode {
  /// An argument does not fit the function, or a kernel refused its data.
  PartitaErrorInvalidArgument = 1,
  /// The program is damaged.
  PartitaErrorInvalidProgram,
  /// This machine lacks a driver, a device or a CPU feature.
  PartitaErrorUnavailable,
  /// Nothing of the caller's has changed, and every handle is still usable.
  PartitaErrorOutOfMemory,
  /// The device or its driver failed.
  PartitaErrorDevice,
  PartitaErrorCancelled,
  /// The process group failed, as it does when another process has ended.
  PartitaErrorProcessGroup,
  /// The program is of another format version; see partitaOriginRead.
  PartitaErrorFormatVersion,
  /// A request can never fit in its engine's context.
  PartitaErrorTooLong,
  /// As many requests are waiting as their engine allows.
  PartitaErrorQueueFull,
} PartitaErrorCode;

PARTITA_RUNTIME_API PartitaErrorCode
partitaErrorGetCode(const PartitaError *error);

/// The text lives as long as the error.
PARTITA_RUNTIME_API const char *
partitaErrorGetMessage(const PartitaError *error);

PARTITA_RUNTIME_API void partitaErrorDestroy(PartitaError *error);

//===----------------------------------------------------------------------===//
// Programs
//===----------------------------------------------------------------------===//

typedef struct PartitaProgram PartitaProgram;

typedef enum PartitaDType {
  PartitaF16,
  PartitaBF16,
  PartitaF32,
  PartitaF64,
  /// One byte, 0 or 1.
  PartitaBool,
  PartitaI8,
  PartitaU8,
  PartitaI16,
  PartitaI32,
  PartitaI64,
  PartitaF8E4M3FN,
  PartitaF8E5M2,
} PartitaDType;

/// In a signature, a size that differs from call to call.
#define PARTITA_DYNAMIC (-1)

/// In a call, the value of a symbol that the runtime should solve for.
#define PARTITA_UNKNOWN INT64_MIN

/// The device of a weight that is kept in host memory.
#define PARTITA_OFFLOADED (-1)

typedef struct PartitaTensorInfo {
  /// Never null. Only weights are sure to have a name.
  const char *name;
  /// PARTITA_DYNAMIC where the size depends on a symbol.
  const int64_t *shape;
  /// The logical devices that use the tensor, ascending.
  const int32_t *users;
  int32_t rank;
  int32_t userCount;
  PartitaDType dtype;
  /// The logical device that holds it, or PARTITA_OFFLOADED.
  int32_t device;
  /// Non-zero for an input or weight that a call writes to.
  int32_t mutated;
  /// A tensor may be shard `splitIndex` of `splitCount` equal ones, cut along
  /// `splitDimension`, which is -1 for a whole tensor or a replica. `shape` is
  /// that of one part, and a call passes each part. For a shard of a weight it
  /// may instead pass the whole weight in host memory; a shard that is not
  /// contiguous in it is copied once.
  int32_t splitDimension, splitIndex, splitCount;
  /// For an input or output, the function's argument or result that it is, or
  /// is a part of. The parts of a weight share their name instead.
  int32_t position;
  /// Non-zero for a weight that is one of the module's globals.
  int32_t isGlobal;
} PartitaTensorInfo;

typedef struct PartitaSymbolInfo {
  const char *name;
  /// Inclusive bounds.
  int64_t lower, upper;
} PartitaSymbolInfo;

typedef struct PartitaSignature {
  const char *name;
  const PartitaTensorInfo *inputs, *outputs, *weights;
  const PartitaSymbolInfo *symbols;
  int32_t inputCount, outputCount, weightCount, symbolCount;
  int32_t deviceCount;
  /// The logical devices that hold or compute anything, ascending.
  const int32_t *usedDevices;
  int32_t usedDeviceCount;
} PartitaSignature;

/// Verifies and copies the contents of a .ptta file. They include native code:
/// load only what you would run.
PARTITA_RUNTIME_API PartitaError *
partitaProgramLoad(const void *data, size_t size, PartitaProgram **program);

/// Executables made from the program stay valid.
PARTITA_RUNTIME_API void partitaProgramDestroy(PartitaProgram *program);

/// "host" or "cuda". What the getters return lives as long as the program.
PARTITA_RUNTIME_API const char *
partitaProgramGetTarget(const PartitaProgram *program);

PARTITA_RUNTIME_API const char *
partitaProgramGetChip(const PartitaProgram *program);

/// The IR that the program was compiled from.
PARTITA_RUNTIME_API const char *
partitaProgramGetSource(const PartitaProgram *program);

/// Describes the function at `index`, or returns null past the last one.
PARTITA_RUNTIME_API const PartitaSignature *
partitaProgramGetSignature(const PartitaProgram *program, int32_t index);

/// What a program was compiled from, which is enough to compile it again.
typedef struct PartitaOrigin {
  const char *target, *chip, *source;
  /// The compiler's other options, each as "key=value". Version 1 has none.
  const char *const *options;
  int32_t optionCount;
  int32_t formatVersion;
} PartitaOrigin;

/// Reads the contents of a .ptta file of any format version.
PARTITA_RUNTIME_API PartitaError *
partitaOriginRead(const void *data, size_t size, PartitaOrigin **origin);

PARTITA_RUNTIME_API void partitaOriginDestroy(PartitaOrigin *origin);

//===----------------------------------------------------------------------===//
// Devices and parameters
//===----------------------------------------------------------------------===//

/// What the executables of one model share on its logical devices: contexts,
/// channels, and one arena on each (one more for each concurrent call).
typedef struct PartitaDevices PartitaDevices;

/// The source of all that the runtime keeps in a device's memory. Both
/// functions run on a thread that is inside this API. They may destroy handles,
/// but not run an executable.
typedef struct PartitaAllocator {
  void *userData;
  /// Returns memory of a logical device, aligned to 16 bytes, or null if there
  /// is no room. Work that is already queued may still be using it.
  void *(*allocate)(void *userData, int32_t device, int64_t bytes);
  /// Comes once the runtime's work on the memory is done. For a stream that is
  /// being captured it comes at the end of the captured call, and the memory
  /// must stay valid for the graph, as that of PyTorch's graph pools does.
  void (*deallocate)(void *userData, int32_t device, void *data);
} PartitaAllocator;

/// Zero selects the default of every field but the first two.
typedef struct PartitaDevicesOptions {
  /// sizeof(PartitaDevicesOptions), so that the struct can grow.
  size_t structSize;
  /// "host", "cuda" or "sim".
  const char *target;
  /// The GPU of each logical device, which is opened only once it is used.
  /// Default: logical device i is GPU i.
  const int32_t *devices;
  /// The bytes that each logical device may hold; 0 is no limit. That counts
  /// partitaParametersGetBytes, the arena, and a call's inputs and outputs.
  const int64_t *memoryLimits;
  int32_t deviceCount, memoryLimitCount;
  /// The most threads that one host device uses at a time. Default: all.
  int32_t threadsPerDevice;
  /// Copied, and used until all that was made from these devices is destroyed.
  /// Default: malloc, or the CUDA driver.
  const PartitaAllocator *allocator;
} PartitaDevicesOptions;

PARTITA_RUNTIME_API PartitaError *
partitaDevicesCreate(const PartitaDevicesOptions *options,
                     PartitaDevices **devices);

PARTITA_RUNTIME_API void partitaDevicesDestroy(PartitaDevices *devices);

/// The weights of one model, by name. The executables that share it count each
/// weight once, and share its uploads, gathered shards and packed forms. Their
/// calls must pass the same addresses and the same `weightsVersion`.
typedef struct PartitaParameters PartitaParameters;

PARTITA_RUNTIME_API PartitaError *
partitaParametersCreate(PartitaDevices *devices,
                        PartitaParameters **parameters);

PARTITA_RUNTIME_API void
partitaParametersDestroy(PartitaParameters *parameters);

/// Frees what was derived from a weight, or from all if `name` is null. The
/// next call that needs it makes it again, from the weight's new value.
PARTITA_RUNTIME_API void
partitaParametersInvalidate(PartitaParameters *parameters, const char *name);

/// Returns the bytes of weights, packed forms and constants that the live
/// executables keep on a logical device. Each counts from its first call.
PARTITA_RUNTIME_API int64_t
partitaParametersGetBytes(const PartitaParameters *parameters, int32_t device);

//===----------------------------------------------------------------------===//
// Executables
//===----------------------------------------------------------------------===//

/// A function loaded onto devices.
typedef struct PartitaExecutable PartitaExecutable;

/// Tensors of one device and one element type, each contiguous.
typedef struct PartitaBucket {
  void *const *data;
  /// The number of elements of each tensor.
  const int64_t *sizes;
  /// With `takesGpuMemory`, the CUstream on which to queue the work.
  void *stream;
  int32_t count;
  PartitaDType dtype;
  /// The logical device.
  int32_t device;
} PartitaBucket;

/// The processes that run a program together, and over which its
/// `place.all_reduce` ops sum. The runtime has no transport of its own.
typedef struct PartitaProcessGroup {
  void *userData;
  /// Replaces each tensor by its sum over the processes. Returns null, or a
  /// message, which fails the call and must last until that returns. A call's
  /// buckets come one at a time and in the program's order, on any thread,
  /// while its kernels go on.
  const char *(*allReduce)(void *userData, const PartitaBucket *bucket);
  /// Non-zero if `allReduce` takes a GPU's memory and queues its work on the
  /// bucket's stream, as NCCL does. Otherwise it gets ordinary memory, and
  /// returns when it is done.
  int32_t takesGpuMemory;
} PartitaProcessGroup;

/// Zero selects the default of every field but the first.
typedef struct PartitaExecutableOptions {
  /// sizeof(PartitaExecutableOptions), so that the struct can grow.
  size_t structSize;
  /// "host", "cuda" or "sim". Default: the program's target.
  const char *target;
  /// Default: the only function, or else "main".
  const char *function;
  /// The GPU of each logical device. Default: logical device i is GPU i.
  const int32_t *devices;
  /// The bytes that each logical device may hold; 0 is no limit.
  const int64_t *memoryLimits;
  int32_t deviceCount, memoryLimitCount;
  /// The most threads that one host device uses at a time. Default: all.
  int32_t threadsPerDevice;
  /// Non-zero times every step, for partitaExecutableWriteTrace.
  int32_t trace;
  /// Copied. Needed only by a program with a `place.all_reduce`.
  const PartitaProcessGroup *processGroup;
  /// Default: its own, on devices of its own. Given parameters, their devices
  /// settle `target`, `devices`, `memoryLimits` and `threadsPerDevice`, which
  /// must be left zero here.
  PartitaParameters *parameters;
} PartitaExecutableOptions;

typedef enum PartitaMemory {
  /// On the device that the signature names, and used in place. For the host
  /// and sim targets this is ordinary memory.
  PartitaMemoryDevice,
  /// Ordinary memory. For a GPU, inputs and outputs are copied in each call,
  /// and weights that are not offloaded are copied once.
  PartitaMemoryHost,
  /// As PartitaMemoryHost, but a mapping of a file, whose pages are dropped
  /// once they have been copied. That loses any write to a private mapping.
  PartitaMemoryMappedFile,
} PartitaMemory;

/// A contiguous, row-major tensor, aligned to its elements.
typedef struct PartitaTensor {
  void *data;
  const int64_t *shape;
  int32_t rank;
  PartitaDType dtype;
  PartitaMemory memory;
} PartitaTensor;

/// The arguments of one call, in the order of the signature. The runtime keeps
/// no pointer into them. No output may overlap another tensor.
typedef struct PartitaCall {
  /// sizeof(PartitaCall), so that the struct can grow.
  size_t structSize;
  const PartitaTensor *inputs, *outputs, *weights;
  /// Null, or a value for each symbol. Those that are PARTITA_UNKNOWN are
  /// solved from the shapes of the inputs.
  const int64_t *symbols;
  /// Null, or a CUstream for each logical device; those of unused devices are
  /// ignored. The call then starts after the work on those streams, and may
  /// return early, with those streams waiting for it. If one is being captured,
  /// the call becomes part of that graph, which the executable must outlive.
  /// Without streams, it returns when its work is done.
  void *const *streams;
  /// What the runtime derives from weights, by repacking frozen ones or copying
  /// them from the host to a GPU, lasts until an address or this changes.
  uint64_t weightsVersion;
  int32_t inputCount, outputCount, weightCount;
} PartitaCall;

/// `options` may be null.
PARTITA_RUNTIME_API PartitaError *
partitaExecutableCreate(const PartitaProgram *program,
                        const PartitaExecutableOptions *options,
                        PartitaExecutable **executable);

/// Waits for queued work. No call may be in progress.
PARTITA_RUNTIME_API void
partitaExecutableDestroy(PartitaExecutable *executable);

/// Lives as long as the executable.
PARTITA_RUNTIME_API const PartitaSignature *
partitaExecutableGetSignature(const PartitaExecutable *executable);

/// Writes the sizes of all outputs, one shape after another, to `sizes`. Reads
/// only the call's symbols, and the shapes and types of its inputs.
PARTITA_RUNTIME_API PartitaError *
partitaExecutableInferShapes(PartitaExecutable *executable,
                             const PartitaCall *call, int64_t *sizes);

/// After an error nothing is left running, and the outputs are undefined. The
/// inputs and weights that the call writes to are as they were, unless a device
/// or the process group has failed.
PARTITA_RUNTIME_API PartitaError *
partitaExecutableRun(PartitaExecutable *executable, const PartitaCall *call);

/// The same, but a SIGINT that the process handles cancels the call, and
/// reaches its handler afterwards. This is for interpreters, whose own handlers
/// wait for the call to return. It has that effect on one thread at a time.
PARTITA_RUNTIME_API PartitaError *
partitaExecutableRunInterruptibly(PartitaExecutable *executable,
                                  const PartitaCall *call);

/// Between these two, a SIGINT is kept from the process's handler, so that it
/// cannot part a call from the caller's own bookkeeping. It still cancels this
/// thread's interruptible calls. They do not nest: the first release ends it.
PARTITA_RUNTIME_API void partitaInterruptsHold(void);
PARTITA_RUNTIME_API void partitaInterruptsRelease(void);

/// Makes the calls in progress fail before their next kernel. One that has
/// begun to write to its inputs or weights finishes instead. Safe in a signal
/// handler.
PARTITA_RUNTIME_API void partitaExecutableCancel(PartitaExecutable *executable);

//===----------------------------------------------------------------------===//
// Reports
//===----------------------------------------------------------------------===//

typedef enum PartitaStatistic {
  PartitaStatisticKernels,
  /// The weights that a call reads on the device, repacked ones included.
  PartitaStatisticWeightBytes,
  /// The intermediate values.
  PartitaStatisticArenaBytes,
  /// What a memory limit counts: partitaParametersGetBytes, and the call's
  /// arena, inputs and outputs.
  PartitaStatisticPeakBytes,
  /// Copies into the device from another one.
  PartitaStatisticTransfers,
  PartitaStatisticTransferBytes,
  /// Bytes of offloaded weights copied into the device.
  PartitaStatisticOffloadBytes,
  /// The collectives that the device takes part in.
  PartitaStatisticCollectives,
  /// The buckets that the device sums with other processes.
  PartitaStatisticProcessSums,
  /// Bytes of weights copied into the device: offloaded, uploaded or gathered.
  PartitaStatisticStreamedBytes,
} PartitaStatistic;

/// Returns a figure of the last call that succeeded, for one logical device;
/// 0 if there is none.
PARTITA_RUNTIME_API int64_t
partitaExecutableGetStatistic(const PartitaExecutable *executable,
                              int32_t device, PartitaStatistic statistic);

/// Receives a text that lives only until it returns.
typedef void (*PartitaWriter)(const char *text, size_t size, void *userData);

/// Passes `write` a line for each thing that ran another way than planned, with
/// the reason: in the last call that succeeded, or since the executable was
/// created for what a driver or library refused. Usually there are none.
PARTITA_RUNTIME_API PartitaError *
partitaExecutableWriteFallbacks(const PartitaExecutable *executable,
                                PartitaWriter write, void *userData);

/// Passes `write` an SVG picture of the stages, transfers and memory of the
/// last call that succeeded.
PARTITA_RUNTIME_API PartitaError *
partitaExecutableWriteDrawing(const PartitaExecutable *executable,
                              PartitaWriter write, void *userData);

/// Passes `write` a timeline of the last call that succeeded, as JSON that
/// Perfetto opens. On sim, or without the `trace` option, it shows only order.
PARTITA_RUNTIME_API PartitaError *
partitaExecutableWriteTrace(const PartitaExecutable *executable,
                            PartitaWriter write, void *userData);

//===----------------------------------------------------------------------===//
// GPUs
//===----------------------------------------------------------------------===//

typedef struct PartitaGpuInfo {
  char name[128];
  /// As the compiler spells it: "sm_86".
  char chip[16];
  int64_t memoryBytes;
  /// Bit i is set if the driver claims direct access to GPU i.
  uint64_t peers;
  /// The newest CUDA that the driver supports: 13000 for 13.0.
  int32_t driverVersion;
} PartitaGpuInfo;

/// Counts the GPUs of `target`, "cuda" or "sim", and describes the first
/// `capacity` of them. Fails if there is no driver or no GPU.
PARTITA_RUNTIME_API PartitaError *partitaListGpus(const char *target,
                                                  PartitaGpuInfo *gpus,
                                                  int32_t capacity,
                                                  int32_t *count);

#ifdef __cplusplus
}
#endif

#endif // PARTITA_C_RUNTIME_H
