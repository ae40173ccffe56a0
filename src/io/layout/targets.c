#include "io/layout/targets.h"

#include "io/arch/roles.h"
#include "io/arch/stacks.h"

#define ANY_WRAPPERS "re:(model\\.|language_model\\.)*"

/*
 * Readers rename the block that holds the experts, and ask for projections by names of their own.
 */
#define ANY_EXPERT "(\\w+\\.)?experts\\.\\d+\\.(w\\d|\\w+_proj)"

/* transformers drops this part from the names of some towers. */
#define OPTIONAL_PART "vision_model."

typedef struct pattern {
    char text[8 * sizeof(fp4_name)];
    size_t length;
} pattern;

static void add_text(pattern *p, const char *text)
{
    p->length += (size_t)snprintf(p->text + p->length, sizeof p->text - p->length, "%s", text);
}

static void add_escaped(pattern *p, const char *name, size_t length)
{
    for (const char *at = name; at < name + length; at++) {
        if (at > name && at[-1] == '.' && at + strlen(OPTIONAL_PART) <= name + length &&
            fp4_starts_with(at, OPTIONAL_PART)) {
            add_text(p, "(vision_model\\.)?");
            at += strlen(OPTIONAL_PART) - 1;
        } else {
            add_text(p, strchr(".^$*+?()[]{}|\\", *at) ? (char[]){'\\', *at, 0} : (char[]){*at, 0});
        }
    }
}

/*
 * Modules that differ only in their layer's number share an expression. `layers` maps the text of
 * one, with a line break in place of that number, to the set of its numbers.
 */
static json_t *add_pattern(json_t *layers, const char *base, const char *module, bool is_experts)
{
    const char *name = fp4_skip_wrappers(module);
    pattern p = {"", 0};
    fp4_module_path split;
    char number[24] = "";

    if (*base && fp4_starts_with(module, base)) {
        add_text(&p, "(");
        add_escaped(&p, base, strlen(base));
        add_text(&p, ")?");
        name = module + strlen(base);
    }
    fp4_split_at_layer(&split, name);
    if (split.layer != SIZE_MAX) {
        add_escaped(&p, name, split.stack_length + (split.stack_length > 0));
        add_text(&p, *split.rest ? "\n\\." : "\n");
        snprintf(number, sizeof number, "%zu", split.layer);
    }

    /* A block of experts that lies deeper in its layer keeps all but the last part of its name. */
    size_t kept = strlen(split.rest);
    for (int parts = 0; is_experts && parts < 2 && kept > 0; parts++)
        for (kept--; kept > 0 && split.rest[kept - 1] != '.';)
            kept--;
    add_escaped(&p, split.rest, kept);
    add_text(&p, is_experts ? ANY_EXPERT : "");

    if (!json_object_get(layers, p.text))
        layers = fp4_json_set(layers, p.text, json_object());
    if (json_object_set_new(json_object_get(layers, p.text), number, json_null()) == 0)
        return layers;
    json_decref(layers);
    return NULL;
}

static json_t *join_numbers(const char *text, json_t *numbers)
{
    const char *gap = strrchr(text, '\n');
    json_t *joined = json_stringn(text, gap ? (size_t)(gap - text) : strlen(text));
    const char *separator = "(";

    for (void *at = json_object_iter(numbers); gap && at && joined; separator = "|") {
        const char *number = json_object_iter_key(at);
        at = json_object_iter_next(numbers, at);

        json_t *longer = json_sprintf("%s%s%s%s%s", json_string_value(joined), separator, number,
                                      at ? "" : ")", at ? "" : gap + 1);
        json_decref(joined);
        joined = longer;
    }
    return joined;
}

/*
 * transformers warns of each target that matches nothing, so all readers' names make a single one.
 */
static json_t *join_patterns(json_t *layers)
{
    json_t *joined = json_string(ANY_WRAPPERS);
    const char *separator = "(";

    for (void *at = json_object_iter(layers); at && joined; separator = "|") {
        json_t *own = join_numbers(json_object_iter_key(at), json_object_iter_value(at));
        at = json_object_iter_next(layers, at);

        json_t *longer = own ? json_sprintf("%s%s%s%s", json_string_value(joined), separator,
                                            json_string_value(own), at ? "" : ")$")
                             : NULL;
        json_decref(own);
        json_decref(joined);
        joined = longer;
    }
    return joined;
}

/* vLLM translates an expression only if it starts with the literal name. */
static json_t *literal_experts(const char *module)
{
    pattern p = {"re:", strlen("re:")};

    add_escaped(&p, module, strlen(module));
    add_text(&p, "\\.\\d+\\.(w\\d|\\w+_proj)$");
    return json_string(p.text);
}

typedef struct lister {
    json_t *list;
    json_t *layers;
    fp4_name base; /* see fp4_find_base_prefix() */
} lister;

static void add_module(lister *l, const fp4_family *family, const char *module, bool is_experts)
{
    json_t *names = fp4_add_module_names(json_object(), family, module);

    for (void *at = json_object_iter(names); at; at = json_object_iter_next(names, at)) {
        const char *name = json_object_iter_key(at);

        l->layers = add_pattern(l->layers, l->base, name, is_experts);
        /* vLLM takes a name without a dot for a part of a class's name too. */
        if (strcmp(name, module) == 0 &&
            (is_experts || strchr(name, '.') || strcmp(name, FP4_USUAL_HEAD) == 0))
            l->list =
                fp4_json_append(l->list, is_experts ? literal_experts(name) : json_string(name));
    }
    if (!names)
        l->list = fp4_json_append(l->list, NULL);
    json_decref(names);
}

json_t *fp4_list_targets(const fp4_checkpoint *checkpoint, fp4_weight_test *is_listed,
                         const void *context)
{
    lister l = {json_array(), json_object(), ""};

    fp4_find_base_prefix(l.base, checkpoint->model);
    for (const fp4_weight *weight = checkpoint->weights; weight; weight = weight->next) {
        fp4_name module;

        if (is_listed(weight, context) && fp4_config_module(module, weight))
            add_module(&l, checkpoint->model->family, module, fp4_is_routed(NULL, weight));
    }
    if (json_object_size(l.layers) > 0)
        l.list = fp4_json_append(l.list, join_patterns(l.layers));
    if (!l.layers)
        l.list = fp4_json_append(l.list, NULL);
    json_decref(l.layers);
    return l.list;
}
