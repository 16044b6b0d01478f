// Continues a prompt greedily. The model keeps its cache in globals, and its
// @prefill and @decode take 1 x length tokens and give f32 logits.
//
//   partita-compile out/model.mlir -o model.ptta
//   generate model.ptta out/model.safetensors COUNT TOKEN...

#include <partita-c/session.h>

#include <stdio.h>
#include <stdlib.h>

static void check(PartitaError *error) {
  if (!error)
    return;
  fprintf(stderr, "%s\n", partitaErrorGetMessage(error));
  exit(1);
}

static int64_t predict(PartitaSession *session, const char *function,
                       int64_t *tokens, int64_t length) {
  int64_t shape[] = {1, length}, sizes[3], best = 0;
  PartitaTensor input = {tokens, shape, 2, PartitaI64, PartitaMemoryHost};
  PartitaTensor output = {NULL, sizes, 3, PartitaF32, PartitaMemoryHost};
  PartitaCall call = {sizeof call, .inputs = &input, .inputCount = 1,
                      .outputs = &output, .outputCount = 1};
  check(partitaSessionInferShapes(session, function, &call, sizes));
  float *logits = output.data = malloc(sizes[1] * sizes[2] * sizeof(float));
  check(partitaSessionRun(session, function, &call));
  const float *last = logits + (sizes[1] - 1) * sizes[2];
  for (int64_t token = 1; token < sizes[2]; ++token)
    best = last[token] > last[best] ? token : best;
  free(logits);
  return best;
}

int main(int argc, char **argv) {
  if (argc < 5)
    return fputs("usage: generate PROGRAM WEIGHTS COUNT TOKEN...\n", stderr), 2;
  PartitaProgram *program;
  PartitaDevices *devices;
  PartitaParameters *parameters;
  PartitaSession *session;
  check(partitaProgramLoadFile(argv[1], &program));
  PartitaDevicesOptions options = {sizeof options,
                                   partitaProgramGetTarget(program)};
  check(partitaDevicesCreate(&options, &devices));
  check(partitaParametersCreate(devices, &parameters));
  check(partitaParametersLoad(parameters, argv[2]));
  check(partitaSessionCreate(program, parameters, NULL, &session));

  int64_t length = argc - 4, tokens[length];
  for (int64_t index = 0; index < length; ++index)
    tokens[index] = atoll(argv[4 + index]);
  for (int step = 0; step < atoi(argv[3]); ++step, length = 1) {
    tokens[0] = predict(session, step ? "decode" : "prefill", tokens, length);
    printf("%lld\n", (long long)tokens[0]);
  }

  partitaSessionDestroy(session);
  partitaParametersDestroy(parameters);
  partitaDevicesDestroy(devices);
  partitaProgramDestroy(program);
  return 0;
}
