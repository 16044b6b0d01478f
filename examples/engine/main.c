// Prints the tokens that follow a prompt, as an engine generates them.
//
//   partita save HuggingFaceTB/SmolLM2-135M-Instruct saved
//   stream-tokens saved/model.ptta saved/model-weights.safetensors COUNT
//   TOKEN...

#include <partita-c/engine.h>

#include <stdio.h>
#include <stdlib.h>

static void check(PartitaError *error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", partitaErrorGetMessage(error));
  exit(1);
}

static PartitaEngine *start(const char *programPath, const char *weightsPath) {
  PartitaProgram *program;
  PartitaDevices *devices;
  PartitaParameters *parameters;
  PartitaEngine *engine;
  check(partitaProgramLoadFile(programPath, &program));
  PartitaDevicesOptions options = {sizeof options,
                                   partitaProgramGetTarget(program)};
  check(partitaDevicesCreate(&options, &devices));
  check(partitaParametersCreate(devices, &parameters));
  check(partitaParametersLoad(parameters, weightsPath));
  check(partitaEngineCreate(program, parameters, NULL, &engine));
  partitaParametersDestroy(parameters);
  partitaDevicesDestroy(devices);
  partitaProgramDestroy(program);
  return engine;
}

int main(int argc, char **argv) {
  if (argc < 5) {
    fputs("usage: stream-tokens PROGRAM WEIGHTS COUNT TOKEN...\n", stderr);
    return 2;
  }
  int64_t length = argc - 4, prompt[length];
  for (int64_t index = 0; index < length; ++index)
    prompt[index] = atoll(argv[4 + index]);
  PartitaRequestOptions options;
  partitaRequestOptionsInit(&options);
  options.prompt = prompt;
  options.promptSize = length;
  options.maxNewTokens = atoll(argv[3]);

  PartitaEngine *engine = start(argv[1], argv[2]);
  PartitaRequest *request;
  check(partitaEngineSubmit(engine, &options, 1, &request));
  PartitaProgress progress;
  do {
    int64_t token;
    partitaRequestWait(request, 1, /*milliseconds=*/-1);
    check(partitaRequestRead(request, 1, &token, NULL, &progress));
    if (progress.count)
      printf("%lld\n", (long long)token);
  } while (progress.count);

  partitaRequestDestroy(request);
  partitaEngineDestroy(engine);
  return 0;
}
