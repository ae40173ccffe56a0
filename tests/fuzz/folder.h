/*
 * A model folder, described in text so that mutations keep its shards well formed. A line "== NAME"
 * starts one of the files that folder.c lists. In a shard, each line after it is one of:
 *
 *     NAME TYPE SIZE...    an array, of values that are valid as codes and as scales
 *     NAME = TEXT          an array of U8 that holds the text
 *     KEY : TEXT           an entry of the metadata
 *
 * Any other file gets its lines as they are.
 */
#ifndef TESTS_FUZZ_FOLDER_H
#define TESTS_FUZZ_FOLDER_H

#include <stddef.h>

/* Replaces what an earlier call wrote there. It skips what it cannot make sense of. */
void write_described_folder(const char *folder, const char *text, size_t size);

#endif
