//===- Parameters.h - A model's weights, each once ------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef PARTITA_LIB_RUNTIME_PARAMETERS_H
#define PARTITA_LIB_RUNTIME_PARAMETERS_H

#include "Runtime/Devices.h"
#include "Runtime/Forking.h"
#include "Runtime/Shards.h"

#include <atomic>
#include <map>
#include <set>

namespace partita::runtime {

/// Something made from weights: an upload, a gathered shard or a packed weight.
struct Form {
  /// A weight as a call passed it.
  struct Source {
    auto operator<=>(const Source &) const = default;

    std::string name;
    const void *data;
    PartitaMemory memory;
    Shards::Runs runs;
    int64_t bytes;
  };

  /// All that tells one form from another of the same key.
  struct Identity {
    bool operator==(const Identity &) const = default;

    uint64_t version;
    int64_t bytes;
    std::set<Source> sources;
  };

  std::string key;
  Identity identity;
  Memory memory;
};

/// The forms that an executable's calls read. A call holds them while it runs.
struct Binding {
  /// By block; null where there is none.
  std::vector<std::shared_ptr<const Form>> forms;
  /// The blocks that have one.
  std::vector<uint32_t> formedBlocks;
  /// The weights that they came from, each with its block.
  std::vector<std::pair<uint32_t, Form::Source>> sources;
};

/// Counts the weights that a model's executables keep on each device, and holds
/// their forms. Safe to use from any thread.
class Parameters {
  struct Account {
    uint32_t device;
    int64_t bytes = 0;
    /// The tenants that know it, and those of them that have been called.
    unsigned references = 0, claims = 0;
  };
  using Accounts = std::map<std::string, Account>;

public:
  /// Something that an executable keeps on a device. Equal keys count once.
  struct Holding {
    std::string key;
    uint32_t device, block;
  };

  /// As a block's size, leaves its count to the other tenants.
  static constexpr int64_t notHeld = -1;

  /// One executable's part in the parameters.
  class Tenant {
  public:
    Tenant(Parameters &parameters, std::span<const Holding> holdings);
    Tenant(const Tenant &) = delete;
    ~Tenant();

    /// Writes what each device would hold if the tenant's blocks were of these
    /// sizes, and returns whether that is so already.
    bool measure(std::span<const int64_t> blockSizes,
                 std::span<int64_t> totals) const;
    /// Makes it so.
    void claim(std::span<const int64_t> blockSizes);

    /// Returns null before the first call, and once a form has been retired.
    std::shared_ptr<const Binding> getBinding() const;

    /// Held from the first `find` to `publish`, so that no form is made twice.
    auto lockForms() { return std::unique_lock(parameters.formsMutex); }
    /// Returns any tenant's form. If it is out of date, frees it instead.
    std::shared_ptr<const Form> find(const std::string &key,
                                     const Form::Identity &identity);
    void publish(std::shared_ptr<const Binding> latest);

  private:
    friend Parameters;

    Parameters &parameters;
    /// Each with its block.
    std::vector<std::pair<Accounts::iterator, uint32_t>> accounts;
    bool hasClaimed = false;
    std::shared_ptr<const Binding> binding;
    /// Those of the last binding that are still good.
    std::map<std::string, std::shared_ptr<const Form>> forms;
  };

  explicit Parameters(std::shared_ptr<Devices> devices)
      : devices(std::move(devices)),
        formsMutex(this->devices->sharesHostMemory()) {}

  Devices &getDevices() const { return *devices; }

  /// Frees the forms made from a weight, or all if `name` is null.
  void invalidate(const char *name);
  int64_t getBytes(int32_t device) const;
  /// Never 0. While it stays, so does what tenants measure at the same sizes.
  uint64_t getEpoch() const { return epoch; }

private:
  std::shared_ptr<Devices> devices;
  /// Recursive, since an allocator may call back while forms are being made.
  RecursiveMutex formsMutex;
  /// Guards the members below and the tenants' own. It is never held while
  /// memory is allocated or freed, since an allocator may destroy executables.
  mutable Mutex mutex;
  std::vector<Tenant *> tenants;
  Accounts accounts;
  /// By device.
  std::vector<int64_t> totals;
  std::atomic<uint64_t> epoch = 1;

public:
  /// For the session, which keeps the weights that it has loaded here.
  Mutex attachmentMutex;
  std::shared_ptr<void> attachment;
};

} // namespace partita::runtime

#endif // PARTITA_LIB_RUNTIME_PARAMETERS_H
