#include "io/model/naming.h"

bool fp4_part_name(fp4_name name, const char *weight, const fp4_naming *naming, fp4_part part,
                   size_t alternative, fp4_format format)
{
    const char *ending = naming->endings[part];
    const char *dot = "";
    int kept = (int)strlen(weight);

    while (ending && alternative-- > 0)
        ending = strchr(ending, ' ') ? strchr(ending, ' ') + 1 : NULL;
    if (!ending)
        return false;
    if (*ending == '^') {
        ending++;
        if (fp4_ends_with(weight, "weight"))
            kept -= (int)strlen("weight");
        else
            dot = ".";
    }

    const char *last_dot = strrchr(weight, '.');
    const int parent = naming->marks_leaf && last_dot ? (int)(last_dot - weight) + 1 : 0;
    const int before = (int)strcspn(ending, "% ");
    const bool has_format = ending[before] == '%';
    const char *after = ending + before + has_format;

    return snprintf(name, sizeof(fp4_name), "%.*s%s%.*s%s%.*s%s%.*s", parent, weight,
                    naming->marks_leaf ? "_" : "", kept - parent, weight + parent, dot, before,
                    ending, has_format ? fp4_format_describe(format)->name : "",
                    (int)strcspn(after, " "), after) < (int)sizeof(fp4_name);
}

static bool has_type_of_codes(const fp4_array *array, fp4_code_array codes)
{
    static const fp4_type types[] = {[FP4_NIBBLES_IN_U8] = FP4_TYPE_U8,
                                     [FP4_NIBBLES_IN_I8] = FP4_TYPE_I8,
                                     [FP4_CODES_IN_E4M3] = FP4_TYPE_E4M3,
                                     [FP4_CODES_IN_WORDS] = FP4_TYPE_U32,
                                     [FP4_CODES_IN_BLOCKS] = FP4_TYPE_U8};

    if (codes == FP4_CODES_IN_GGML)
        return fp4_format_of_type(array->type) != 0;
    return array->type == types[codes] && array->rank >= (codes == FP4_CODES_IN_BLOCKS ? 3 : 2) &&
           array->file->container == FP4_SAFETENSORS;
}

bool fp4_name_from_codes(fp4_name weight, const fp4_array *codes, const fp4_naming *naming)
{
    const char *ending = naming->endings[FP4_CODES];

    if (!has_type_of_codes(codes, naming->codes) || !fp4_ends_with(codes->name, ending))
        return false;
    snprintf(weight, sizeof(fp4_name), "%.*s", (int)(strlen(codes->name) - strlen(ending)),
             codes->name);
    if (!naming->marks_leaf)
        return true;

    char *leaf = strrchr(weight, '.') ? strrchr(weight, '.') + 1 : weight;
    if (*leaf != '_')
        return false;
    memmove(leaf, leaf + 1, strlen(leaf));
    return true;
}
