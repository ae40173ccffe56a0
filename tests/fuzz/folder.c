#include "folder.h"

#include <jansson.h>

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define MAX_SIZE        300
#define MAX_SHARD_BYTES ((size_t)1 << 17)

static const char *const file_names[] = {
    "model.safetensors", "more.safetensors", "rest.safetensors",     "model.safetensors.index.json",
    "config.json",       "params.json",      "hf_quant_config.json", "model_index.json",
    "README.md"};

typedef struct shard {
    json_t *header;
    size_t size;
    uint8_t data[MAX_SHARD_BYTES];
} shard;

/* Takes over `shape`. Returns where the bytes go, or NULL if the array is left out. */
static uint8_t *add_array(shard *s, const char *name, const char *type, json_t *shape, size_t bytes)
{
    json_t *array = json_pack("{s:s, s:o, s:[II]}", "dtype", type, "shape", shape, "data_offsets",
                              (json_int_t)s->size, (json_int_t)s->size + (json_int_t)bytes);

    if (bytes > MAX_SHARD_BYTES - s->size || json_object_get(s->header, name)) {
        json_decref(array);
        return NULL;
    }
    if (json_object_set_new(s->header, name, array) != 0)
        return NULL;
    s->size += bytes;
    return s->data + s->size - bytes;
}

static void add_values(shard *s, const char *name, const char *type, const char *sizes)
{
    json_t *shape = json_array();
    size_t bytes = strstr(type, "32") ? 4 : 1 + (strstr(type, "16") != NULL);

    for (char *end; bytes <= MAX_SHARD_BYTES; sizes = end) {
        const size_t size = strtoul(sizes, &end, 10) % MAX_SIZE;

        if (end == sizes)
            break;
        json_array_append_new(shape, json_integer((json_int_t)size));
        bytes *= size;
    }

    uint8_t *data = add_array(s, name, type, shape, bytes);
    for (size_t i = 0; data && i < bytes; i++)
        data[i] = (uint8_t)(0x3C + i % 3);
}

static void add_line(shard *s, const char *line)
{
    char name[1100];
    char type[16];
    int length;

    if (sscanf(line, "%1099s %15s%n", name, type, &length) != 2)
        return;

    const char *rest = line + length + (line[length] == ' ');
    const size_t size = strlen(rest);
    if (strcmp(type, ":") == 0) {
        json_object_set_new(json_object_get(s->header, "__metadata__"), name, json_string(rest));
    } else if (strcmp(type, "=") == 0) {
        uint8_t *data = add_array(s, name, "U8", json_pack("[I]", (json_int_t)size), size);
        if (data)
            memcpy(data, rest, size);
    } else {
        add_values(s, name, type, rest);
    }
}

static void write_shard(FILE *file, char *lines)
{
    static shard s;
    char *rest;

    s.header = json_pack("{s:{}}", "__metadata__");
    s.size = 0;
    for (char *line = strtok_r(lines, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        add_line(&s, line);

    char *header = json_dumps(s.header, JSON_COMPACT);
    fwrite(&(uint64_t){strlen(header)}, sizeof(uint64_t), 1, file);
    fputs(header, file);
    fwrite(s.data, 1, s.size, file);
    free(header);
    json_decref(s.header);
}

void write_described_folder(const char *folder, const char *text, size_t size)
{
    char *copy = strndup(text, size);

    mkdir(folder, 0777);
    for (size_t i = 0; i < sizeof file_names / sizeof *file_names; i++) {
        char path[256];
        char title[64];

        snprintf(path, sizeof path, "%s/%s", folder, file_names[i]);
        snprintf(title, sizeof title, "== %s\n", file_names[i]);
        remove(path);

        const char *start = strstr(copy, title);
        if (!start)
            continue;
        start += strlen(title);

        const char *next = strstr(start, "== ");
        char *lines = strndup(start, next ? (size_t)(next - start) : size);
        FILE *file = fopen(path, "wb");
        if (strcmp(strrchr(path, '.'), ".safetensors") == 0)
            write_shard(file, lines);
        else
            fputs(lines, file);
        fclose(file);
        free(lines);
    }
    free(copy);
}
