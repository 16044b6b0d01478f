//===- Parameters.cpp - A model's weights, each once ----------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Parameters.h"

#include <algorithm>
#include <utility>

namespace partita::runtime {

/// What to drop once the mutex has been unlocked; so declared before the lock.
using Retired = std::vector<std::shared_ptr<const void>>;

Parameters::Tenant::Tenant(Parameters &parameters,
                           std::span<const Holding> holdings)
    : parameters(parameters) {
  std::set<std::string_view> seen;
  std::lock_guard lock(parameters.mutex);
  for (const auto &[key, device, block] : holdings) {
    if (!seen.insert(key).second)
      continue;
    if (device >= parameters.totals.size())
      parameters.totals.resize(device + 1);
    auto account = parameters.accounts.try_emplace(key, Account{device}).first;
    accounts.emplace_back(account, block);
    ++account->second.references;
  }
  parameters.tenants.push_back(this);
}

Parameters::Tenant::~Tenant() {
  std::lock_guard lock(parameters.mutex);
  std::erase(parameters.tenants, this);
  ++parameters.epoch;
  for (auto [entry, block] : accounts) {
    Account &account = entry->second;
    if (hasClaimed && --account.claims == 0)
      parameters.totals[account.device] -= std::exchange(account.bytes, 0);
    if (--account.references == 0)
      parameters.accounts.erase(entry);
  }
}

bool Parameters::Tenant::measure(std::span<const int64_t> blockSizes,
                                 std::span<int64_t> totals) const {
  std::lock_guard lock(parameters.mutex);
  for (size_t device = 0; device < totals.size(); ++device)
    totals[device] =
        device < parameters.totals.size() ? parameters.totals[device] : 0;
  bool isCurrent = hasClaimed;
  for (auto [entry, block] : accounts) {
    if (int64_t growth = blockSizes[block] - entry->second.bytes;
        growth && blockSizes[block] != notHeld) {
      totals[entry->second.device] += growth;
      isCurrent = false;
    }
  }
  return isCurrent;
}

void Parameters::Tenant::claim(std::span<const int64_t> blockSizes) {
  std::lock_guard lock(parameters.mutex);
  for (auto [entry, block] : accounts) {
    Account &account = entry->second;
    if (blockSizes[block] != notHeld)
      parameters.totals[account.device] +=
          blockSizes[block] - std::exchange(account.bytes, blockSizes[block]);
    account.claims += !hasClaimed;
  }
  hasClaimed = true;
  ++parameters.epoch;
}

std::shared_ptr<const Binding> Parameters::Tenant::getBinding() const {
  std::lock_guard lock(parameters.mutex);
  return binding;
}

std::shared_ptr<const Form>
Parameters::Tenant::find(const std::string &key,
                         const Form::Identity &identity) {
  Retired retired;
  std::lock_guard lock(parameters.mutex);
  for (Tenant *tenant : parameters.tenants) {
    auto found = tenant->forms.find(key);
    if (found == tenant->forms.end())
      continue;
    if (found->second->identity == identity)
      return found->second;
    retired.insert(retired.end(), {found->second, std::move(tenant->binding)});
    tenant->forms.erase(found);
  }
  return nullptr;
}

void Parameters::Tenant::publish(std::shared_ptr<const Binding> latest) {
  std::map<std::string, std::shared_ptr<const Form>> byKey;
  for (uint32_t block : latest->formedBlocks)
    byKey.emplace(latest->forms[block]->key, latest->forms[block]);
  std::lock_guard lock(parameters.mutex);
  binding.swap(latest);
  forms.swap(byKey);
}

void Parameters::invalidate(const char *name) {
  auto isNamed = [&](const Form::Source &source) {
    return source.name == name;
  };
  std::lock_guard making(formsMutex);
  Retired retired;
  std::lock_guard lock(mutex);
  for (Tenant *tenant : tenants) {
    std::erase_if(tenant->forms, [&](const auto &entry) {
      if (name && std::ranges::none_of(entry.second->identity.sources, isNamed))
        return false;
      retired.insert(retired.end(), {entry.second, std::move(tenant->binding)});
      return true;
    });
  }
}

int64_t Parameters::getBytes(int32_t device) const {
  std::lock_guard lock(mutex);
  return static_cast<size_t>(device) < totals.size() ? totals[device] : 0;
}

} // namespace partita::runtime
