// Copies a program, and compiles it again if it is of another format version.
// The arguments are further options, which version 1 did not record:
//
//   migrate freeze=true < old.ptta > new.ptta

#include <partita-c/compiler.h>
#include <partita-c/runtime.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void migrate(const char *bytes, size_t size, char **extra, int count) {
  PartitaOrigin *origin;
  PartitaError *error = partitaOriginRead(bytes, size, &origin);
  if (error)
    fail(partitaErrorGetMessage(error));

  // A host program is compiled for this CPU, whichever it was compiled for.
  int isHost = strcmp(origin->target, "host") == 0, used = 0;
  char chip[64];
  snprintf(chip, sizeof chip, "chip=%s", isHost ? "native" : origin->chip);
  const char *options[2 + origin->optionCount + count];
  options[used++] = isHost ? "target=host" : "target=cuda";
  options[used++] = chip;
  for (int index = 0; index < origin->optionCount; ++index)
    options[used++] = origin->options[index];
  for (int index = 0; index < count; ++index)
    options[used++] = extra[index];

  PartitaCompilation *compilation =
      partitaCompile(origin->source, strlen(origin->source), "source", options,
                     used, NULL, NULL);
  const void *program = partitaCompilationGetProgram(compilation, &size);
  if (!program)
    fail(partitaCompilationGetError(compilation));
  fwrite(program, 1, size, stdout);
  partitaCompilationDestroy(compilation);
  partitaOriginDestroy(origin);
}

int main(int argc, char **argv) {
  long size = fseek(stdin, 0, SEEK_END) == 0 ? ftell(stdin) : -1;
  char *bytes = size < 0 ? NULL : malloc(size + 1);
  if (!bytes || fseek(stdin, 0, SEEK_SET) != 0)
    fail("usage: migrate [KEY=VALUE]... < OLD > NEW");
  size_t length = fread(bytes, 1, size, stdin);

  PartitaProgram *program;
  PartitaError *error = partitaProgramLoad(bytes, length, &program);
  if (!error)
    fwrite(bytes, 1, length, stdout);
  else if (partitaErrorGetCode(error) == PartitaErrorFormatVersion)
    migrate(bytes, length, argv + 1, argc - 1);
  else
    fail(partitaErrorGetMessage(error));
  partitaErrorDestroy(error);
  partitaProgramDestroy(program);
  free(bytes);
  return fflush(stdout) != 0 || ferror(stdout);
}
