/* A small model folder, and what tests ask about outputs. */
#ifndef TESTS_MODELS_H
#define TESTS_MODELS_H

#include "support/files.h"

#define SHARD_1 "model-00001-of-00003.safetensors"
#define SHARD_2 "model-00002-of-00003.safetensors"
#define SHARD_3 "model-00003-of-00003.safetensors"
#define INDEX   "model.safetensors.index.json"

/* What an output of that model holds, as assert_listing() wants it. */
#define OUTPUT_LISTING                                                                             \
    ".fp4-manifest config.json " SHARD_1 " " SHARD_2 " " SHARD_3 " " INDEX " tokenizer.json"

/* Writes the folder "in". Its q, k and v lie in different shards, and v has the largest value. */
void write_sharded_model(void);

/* `expected` has the names in the order of their bytes, with spaces between them. */
void assert_listing(const char *folder, const char *expected);

/* An observer's `note`, which appends lines to `notes`. */
extern char notes[4096];
void keep_note(void *context, const char *note);

#endif
