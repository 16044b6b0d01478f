//===- Ptxas.cpp - Asks NVIDIA's assembler --------------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "partita-run/Ptxas.h"

#include "Base/Ptxas.h"
#include "common/Files.h"
#include "common/Tool.h"

#include <cstdio>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace partita::tools {

std::optional<std::string> findPtxas() {
  return partita_base::findPtxas(reinterpret_cast<void *>(partitaProgramLoad));
}

std::optional<std::string> runPtxas(const std::string &ptxas,
                                    std::vector<std::string> arguments,
                                    std::string_view input) {
  using File = std::unique_ptr<FILE, int (*)(FILE *)>;
  File source(std::tmpfile(), std::fclose), log(std::tmpfile(), std::fclose);
  if (!source || !log ||
      std::fwrite(input.data(), 1, input.size(), source.get()) != input.size())
    return std::nullopt;
  std::rewind(source.get());

  arguments.insert(arguments.begin(), ptxas);
  std::vector<char *> pointers;
  for (std::string &argument : arguments)
    pointers.push_back(argument.data());
  pointers.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, fileno(source.get()),
                                   STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(log.get()), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, fileno(log.get()), STDERR_FILENO);
  pid_t child = 0;
  int status = posix_spawn(&child, ptxas.c_str(), &actions, nullptr,
                           pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (status != 0 || waitpid(child, &status, 0) != child || status != 0)
    return std::nullopt;
  return std::string(readFile(concat("/dev/fd/", fileno(log.get()))).view);
}

} // namespace partita::tools
