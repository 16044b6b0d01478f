//===- SessionAPI.cpp - The session's C interface -------------------------===//
//
// Part of Partita, under the Apache License v2.0 with LLVM Exceptions.
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Runtime/Session/Session.h"

using namespace partita::runtime;

struct PartitaSession : Session {
  using Session::Session;
};

PartitaError *partitaProgramLoadFile(const char *path,
                                     PartitaProgram **program) {
  return guard([&] {
    require(program, "program") = nullptr;
    Bytes file = readFile(&require(path, "path"));
    withPlace(path, [&] {
      *program = new PartitaProgram{std::make_shared<Program>(file.view)};
    });
  });
}

PartitaError *partitaParametersLoad(PartitaParameters *parameters,
                                    const char *path) {
  return guard([&] {
    NamedWeights::of(*require(parameters, "parameters").parameters)
        .load(&require(path, "path"));
  });
}

PartitaError *partitaParametersSet(PartitaParameters *parameters,
                                   const char *name,
                                   const PartitaTensor *tensor) {
  return guard([&] {
    Parameters &owner = *require(parameters, "parameters").parameters;
    NamedWeights::of(owner).set(&require(name, "name"),
                                require(tensor, "tensor"));
    owner.invalidate(name);
  });
}

PartitaError *partitaParametersSave(PartitaParameters *parameters,
                                    const PartitaProgram *program,
                                    const char *path) {
  return guard([&] {
    Parameters &owner = *require(parameters, "parameters").parameters;
    NamedWeights::of(owner).save(*require(program, "program").program,
                                 &require(path, "path"),
                                 owner.getDevices().sharesHostMemory());
  });
}

PartitaError *partitaSessionCreate(const PartitaProgram *program,
                                   PartitaParameters *parameters,
                                   const PartitaSessionOptions *options,
                                   PartitaSession **session) {
  return guard([&] {
    require(session, "session") = nullptr;
    *session = new PartitaSession(require(program, "program").program,
                                  require(parameters, "parameters").parameters,
                                  options ? requireSized(options, "options")
                                          : PartitaSessionOptions{});
  });
}

void partitaSessionDestroy(PartitaSession *session) { delete session; }

PartitaError *partitaSessionGetSignature(PartitaSession *session,
                                         const char *function,
                                         const PartitaSignature **signature) {
  return guard([&] {
    require(signature, "signature") = nullptr;
    *signature = &require(session, "session").getEntry(function).signature;
  });
}

PartitaError *partitaSessionInferShapes(PartitaSession *session,
                                        const char *function,
                                        const PartitaCall *call,
                                        int64_t *sizes) {
  return guard([&] {
    require(session, "session")
        .inferShapes(function, requireSized(call, "call"), sizes);
  });
}

PartitaError *partitaSessionRun(PartitaSession *session, const char *function,
                                const PartitaCall *call) {
  return guard([&] {
    require(session, "session").run(function, requireSized(call, "call"));
  });
}

PartitaError *partitaSessionReset(PartitaSession *session) {
  return guard([&] { require(session, "session").reset(); });
}

const PartitaTensorInfo *partitaSessionGetGlobal(const PartitaSession *session,
                                                 int32_t index) {
  return session->getGlobal(index);
}

PartitaError *partitaSessionReadGlobal(PartitaSession *session,
                                       const char *name,
                                       const PartitaTensor *tensor) {
  return guard([&] {
    require(session, "session")
        .readGlobal(&require(name, "name"), require(tensor, "tensor"));
  });
}

PartitaError *partitaSessionWriteGlobal(PartitaSession *session,
                                        const char *name,
                                        const PartitaTensor *tensor) {
  return guard([&] {
    require(session, "session")
        .writeGlobal(&require(name, "name"), require(tensor, "tensor"));
  });
}

PartitaError *partitaSessionGetExecutable(PartitaSession *session,
                                          const char *function,
                                          PartitaExecutable **executable) {
  return guard([&] {
    require(executable, "executable") = nullptr;
    *executable = &require(session, "session").getEntry(function).executable;
  });
}
