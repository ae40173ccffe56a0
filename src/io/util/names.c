#include "io/util/names.h"

#include <stdio.h>
#include <string.h>

bool fp4_starts_with(const char *name, const char *start)
{
    return strncmp(name, start, strlen(start)) == 0;
}

bool fp4_ends_with(const char *name, const char *end)
{
    const size_t length = strlen(name);

    return length >= strlen(end) && strcmp(name + length - strlen(end), end) == 0;
}

static bool matches(const char *name, size_t name_length, const char *word, size_t length)
{
    const bool open_start = word[0] == '*';
    const bool open_end = length > 1 && word[length - 1] == '*';

    word += open_start;
    length -= (size_t)open_start + open_end;
    if (length > name_length || (!open_start && !open_end && length != name_length))
        return false;

    const size_t slack = name_length - length;
    for (size_t at = open_end ? 0 : slack; at <= (open_start ? slack : 0); at++)
        if (length == 0 || (name[at] == word[0] && memcmp(name + at, word, length) == 0))
            return true;
    return false;
}

static bool matches_any(const char *name, size_t name_length, const char *words)
{
    while (words && *words) {
        const size_t length = strcspn(words, " ");
        if (length > 0 && matches(name, name_length, words, length))
            return true;
        words += length + (words[length] == ' ');
    }
    return false;
}

bool fp4_matches_any(const char *name, const char *words)
{
    return matches_any(name, strlen(name), words);
}

size_t fp4_end_of_part(const char *name, const char *words)
{
    for (const char *part = name; *part; part += *part == '.') {
        const size_t length = strcspn(part, ".");

        if (matches_any(part, length, words))
            return (size_t)(part - name) + length;
        part += length;
    }
    return 0;
}

bool fp4_has_part(const char *name, const char *words)
{
    return fp4_end_of_part(name, words) > 0;
}

size_t fp4_module_length(const char *name)
{
    return strlen(name) - (fp4_ends_with(name, ".weight") ? strlen(".weight") : 0);
}

size_t fp4_parent_length(const char *name)
{
    size_t length = fp4_module_length(name);

    while (length > 0 && name[length - 1] != '.')
        length--;
    return length;
}

const char *fp4_module_of(fp4_name module, const char *name)
{
    snprintf(module, sizeof(fp4_name), "%.*s", (int)fp4_module_length(name), name);
    return module + fp4_parent_length(name);
}

void fp4_hash(uint64_t *hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        *hash = (*hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3U;
}
