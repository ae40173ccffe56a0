/* Reads a command's options and operands. */
#include "option_table.h"

#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_THREADS 1024

/* getopt_long() gives a long option as this plus its id, and a short one as its letter. */
#define LONG_OPTION 256

void fail_usage(const command *c, const char *format, ...)
{
    text message;
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message.chars, sizeof message.chars, format, arguments);
    va_end(arguments);
    complain("%s", message.chars);
    fprintf(stderr, "Try 'fp4 %s%s--help'.\n", c ? c->name : "", c ? " " : "");
    exit(EXIT_USAGE);
}

void check_rule(const command *c, fp4_scale_rule rule, fp4_format format)
{
    text fitting = {""};

    if (fp4_scale_rule_fits(rule, format))
        return;
    for (fp4_scale_rule other = 0; fp4_scale_rule_name(other); other++)
        if (fp4_scale_rule_fits(other, format))
            extend_list(&fitting, fp4_scale_rule_name(other));
    fail_usage(c, "the scale rule %s does not fit %s; choose from %s", fp4_scale_rule_name(rule),
               fp4_format_describe(format)->name, fitting.chars);
}

static size_t choose(const command *c, const option_row *row, const char *value)
{
    for (size_t i = 0; row->choices(i); i++)
        if (strcmp(row->choices(i), value) == 0)
            return i;
    fail_usage(c, "unknown %s '%s'; choose from %s", row->name, value,
               list_choices(row->choices).chars);
}

/* Reads a number from 1 to `limit` that `terminator` follows; 0 if there is none. */
static size_t read_count(const char **at, char terminator, long limit)
{
    char *end;
    const long number = strtol(*at, &end, 10);

    if (*end != terminator || number < 1 || number > limit)
        return 0;
    *at = end + 1;
    return (size_t)number;
}

static void read_part(fp4_model_options *options, const command *c, const char *value)
{
    const char *at = value;
    const size_t part = read_count(&at, '/', INT_MAX);

    options->parts = part ? read_count(&at, '\0', INT_MAX) : 0;
    if (part == 0 || part > options->parts)
        fail_usage(c, "--part takes I/N with I from 1 to N, not '%s'", value);
    options->part = part - 1;
}

static double read_quantity(const command *c, const option_row *row, const char *value)
{
    static const char suffixes[] = "KMBGTP";
    static const double factors[] = {1e3, 1e6, 1e9, 1e9, 1e12, 1e15};
    char *end;
    double number = strtod(value, &end);
    const char *suffix = *end ? strchr(suffixes, toupper((unsigned char)*end)) : NULL;

    if (suffix)
        number *= factors[suffix - suffixes];
    if (end[suffix != NULL] != '\0' || !(number > 0 && number < 1e30))
        fail_usage(c, "--%s takes a positive number, which may end in K, M, B, G, T or P, not '%s'",
                   row->name, value);
    return number;
}

static void append(const char *const *list, const char *value)
{
    const char **end = (const char **)(uintptr_t)list;

    while (*end)
        end++;
    *end = value;
}

static void add_mix(request *r, const command *c, const char *value)
{
    const char *equals = strrchr(value, '=');
    fp4_mix *end = r->mix;

    if (!equals || equals == value)
        fail_usage(c, "--mix takes PATTERN=FORMAT, such as self_attn=fp8_128x128, not '%s'", value);
    while (end->pattern)
        end++;
    choose(c, &option_rows[OPTION_FORMAT], equals + 1);
    fp4_format_from_name(&end->format, equals + 1);
    end->pattern = checked(strndup(value, (size_t)(equals - value)));
}

static void apply(request *r, const command *c, option_id id, const char *value)
{
    const option_row *row = &option_rows[id];
    const size_t choice = row->choices ? choose(c, row, value) : 0;
    double *const quantities[OPTION_COUNT] = {
        [OPTION_PARAMS] = &r->hardware.parameters,
        [OPTION_FLOPS] = &r->hardware.flops,
        [OPTION_BANDWIDTH] = &r->hardware.bandwidth,
        [OPTION_OUTPUTS] = &r->hardware.outputs,
        [OPTION_K] = &r->hardware.k,
    };
    bool *const flags[OPTION_COUNT] = {
        [OPTION_FORCE] = &r->options.overwrite,
        [OPTION_WEIGHTS_ONLY] = &r->options.statistics.weights_only,
        [OPTION_QUANTIZE_ACTIVATIONS] = &r->options.statistics.quantize_activations,
        [OPTION_DRY_RUN] = &r->options.dry_run,
        [OPTION_NO_GPTQ] = &r->no_gptq,
        [OPTION_VERBOSE] = &r->verbose,
        [OPTION_SUMMARY] = &r->summary,
        [OPTION_QUIET] = &r->quiet,
        [OPTION_JSON] = &r->json,
    };

    if (quantities[id])
        *quantities[id] = read_quantity(c, row, value);
    if (flags[id])
        *flags[id] = true;
    switch (id) {
    case OPTION_GPU:
        r->hardware.gpu = fp4_gpu_at(choice);
        break;
    case OPTION_ARCH:
        r->hardware.architecture = fp4_architecture_at(choice);
        break;
    case OPTION_FORMAT:
        fp4_format_from_name(&r->format, value);
        append(r->formats, value);
        break;
    case OPTION_SCALE_RULE:
        r->options.scale_rule = (fp4_scale_rule)choice;
        r->has_rule = true;
        break;
    case OPTION_IMATRIX:
        r->options.statistics.imatrix = value;
        break;
    case OPTION_CALIBRATION:
        r->options.statistics.calibration = value;
        break;
    case OPTION_ROTATE:
        r->options.rotation.points = strtoul(value, NULL, 10);
        break;
    case OPTION_LAYOUT:
        r->layout = writable_layout(choice);
        break;
    case OPTION_DTYPE:
        r->dtype = (fp4_dtype)choice;
        r->has_dtype = true;
        break;
    case OPTION_INCLUDE:
        append(r->options.selection.include, value);
        break;
    case OPTION_EXCLUDE:
        append(r->options.selection.exclude, value);
        break;
    case OPTION_ALSO:
        append(r->options.selection.also, value);
        break;
    case OPTION_FOR:
        r->options.reader = (fp4_reader)(choice + 1);
        break;
    case OPTION_MIX:
        add_mix(r, c, value);
        break;
    case OPTION_COPY:
        append(r->options.copy, value);
        break;
    case OPTION_PART:
        read_part(&r->options, c, value);
        break;
    case OPTION_THREADS:
        r->threads = (int)read_count(&(const char *){value}, '\0', MAX_THREADS);
        if (r->threads == 0)
            fail_usage(c, "--threads takes a number from 1 to %d, not '%s'", MAX_THREADS, value);
        break;
    case OPTION_HELP:
        print_help(c);
    default:
        break;
    }
}

static void add_operand(request *r, const command *c, const char *operand)
{
    if (c->operands[0] == '-' || (r->in && (r->out || !strstr(c->operands, "IN OUT"))))
        fail_usage(c, "unexpected operand '%s'", operand);
    *(r->in ? &r->out : &r->in) = operand;
}

static option_id find_option(const command *c, int key, const char *argument)
{
    if (key == ':')
        fail_usage(c, "%s needs a value", argument);
    for (option_id id = 1; id < OPTION_COUNT; id++)
        if ((key == LONG_OPTION + (int)id || key == option_rows[id].letter) && takes_option(c, id))
            return id;
    if (key != '?')
        fail_usage(c, "%s has no option -%c", c->name, key);
    if (optopt && !strstr(argument, "--"))
        fail_usage(c, "%s has no option -%c", c->name, optopt);
    fail_usage(c, "%s has no option %s", c->name, argument);
}

void parse_request(request *r, const command *c, int argc, char **argv)
{
    const size_t room = (size_t)argc;
    const char **lists = checked(calloc(5 * room, sizeof *lists));
    struct option options[OPTION_COUNT] = {{0}};
    size_t count = 0;

    *r = (request){.lists = lists, .formats = lists};
    r->options.selection = (fp4_selection){lists + room, lists + 2 * room, lists + 3 * room};
    r->options.mix = r->mix = checked(calloc(room, sizeof *r->mix));
    r->options.copy = lists + 4 * room;
    for (option_id id = 1; id < OPTION_COUNT; id++)
        if (takes_option(c, id))
            options[count++] = (struct option){
                .name = option_rows[id].name,
                .has_arg = option_rows[id].argument ? required_argument : no_argument,
                .val = LONG_OPTION + (int)id};

    /* The leading '-' hands us operands in order, as key 1, whatever the environment says. */
    for (int key; (key = getopt_long(argc, argv, "-:fj:qsvh", options, NULL)) != -1;) {
        if (key == 1)
            add_operand(r, c, optarg);
        else
            apply(r, c, find_option(c, key, argv[optind - 1]), optarg);
    }
    while (optind < argc)
        add_operand(r, c, argv[optind++]);
    if (strstr(c->operands, r->in ? "IN OUT" : "IN") && !r->out && !(r->in && r->options.dry_run))
        fail_usage(c, "%s is missing", r->in ? "OUT" : "IN");
}

void free_request(request *r)
{
    for (const fp4_mix *mix = r->mix; mix->pattern; mix++)
        free((void *)(uintptr_t)mix->pattern);
    free(r->mix);
    free(r->lists);
}
