/* Questions about names. A list of words is one string, with a space between them, or NULL. */
#ifndef FP4_IO_UTIL_NAMES_H
#define FP4_IO_UTIL_NAMES_H

#include <fp4/io/model.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef char fp4_name[FP4_MAX_NAME_BYTES + 1];

bool fp4_starts_with(const char *name, const char *start);
bool fp4_ends_with(const char *name, const char *end);

/* Whether any of the listed words matches the whole name. Each may start or end in a '*'. */
bool fp4_matches_any(const char *name, const char *words);

/* Whether any of the listed words matches any of the name's dotted parts. */
bool fp4_has_part(const char *name, const char *words);

/* Where the first such part ends; 0 if there is none. */
size_t fp4_end_of_part(const char *name, const char *words);

/* The length of "mlp.up_proj" in "mlp.up_proj.weight"; the whole length if it ends otherwise. */
size_t fp4_module_length(const char *name);

/* The length of "mlp." in the same name. */
size_t fp4_parent_length(const char *name);

/* Copies "mlp.up_proj", and returns its last part. */
const char *fp4_module_of(fp4_name module, const char *name);

/* FNV-1a. */
#define FP4_EMPTY_HASH 0xCBF29CE484222325U
void fp4_hash(uint64_t *hash, const void *bytes, size_t size);

#endif
