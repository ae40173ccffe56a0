/* Reads a command's options, and prints its help. */
#include "cli.h"

#include <ctype.h>
#include <getopt.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COMMON_KEYS "Jh"
#define SHORT_KEYS  "fjqsvh"
#define MAX_THREADS 1024
#define HELP_COLUMN 26

typedef const char *namer(size_t index); /* NULL past the last */

static const char *format_name(size_t index)
{
    fp4_format format = fp4_format_next(0);

    while (format && index-- > 0)
        format = fp4_format_next(format);
    return format ? fp4_format_describe(format)->name : NULL;
}

static const char *rule_name(size_t index)
{
    return fp4_scale_rule_name((fp4_scale_rule)index);
}

static const char *layout_name(size_t index)
{
    const fp4_layout layout = (fp4_layout)(index + 1);

    return fp4_layout_is_writable(layout) ? fp4_layout_name(layout) : NULL;
}

static const char *reader_name(size_t index)
{
    return fp4_reader_name((fp4_reader)(index + 1));
}

static const char *dtype_name(size_t index)
{
    static const char *const names[] = {[FP4_F32] = "f32", [FP4_BF16] = "bf16", [FP4_F16] = "f16"};

    return index < COUNT_OF(names) ? names[index] : NULL;
}

static const char *points_name(size_t index)
{
    static const char *const names[] = {"16", "32", "64", "128"};

    return index < COUNT_OF(names) ? names[index] : NULL;
}

static const char *gpu_name(size_t index)
{
    return fp4_gpu_at(index) ? fp4_gpu_at(index)->name : NULL;
}

static const char *architecture_name(size_t index)
{
    return fp4_architecture_at(index) ? fp4_architecture_at(index)->name : NULL;
}

typedef struct option_row {
    int key;
    const char *name;
    const char *argument; /* NULL if it takes none */
    const char *help;
    namer *choices;
} option_row;

static const option_row rows[] = {
    {'N', "params", "COUNT", "the model's parameters, such as 70B", NULL},
    {'G', "gpu", "GPU", "one from the built-in table", gpu_name},
    {'O', "flops", "RATE", "your own dense rate, taken for every format", NULL},
    {'W', "bandwidth", "RATE", "your own bytes a second", NULL},
    {'C', "arch", "NAME", "your own architecture", architecture_name},
    {'U', "outputs", "COUNT", "of a layer (default: 7168)", NULL},
    {'K', "k", "NUMBER", "the perplexity estimate's constant (default: 8.25)", NULL},
    {'F', "format", "FORMAT", "the block format", format_name},
    {'R', "scale-rule", "RULE", "how a block's scale is chosen", rule_name},
    {'M', "imatrix", "FILE", "weigh columns by llama.cpp's file, or a calibration", NULL},
    {'H', "calibration", "FILE", "Hessians, for GPTQ", NULL},
    {'a', "quantize-activations", NULL, "write its input scales too: W4A4, less accurate", NULL},
    {'w', "weights-only", NULL, "write no input scales: W4A16 (the default)", NULL},
    {'g', "no-gptq", NULL, "take only input scales from it, for W4A4", NULL},
    {'T', "rotate", "POINTS", "rotate blocks first; needs the libfp4 layout", points_name},
    {'r', "for", "READER", "the program that must load the output", reader_name},
    {'L', "layout", "LAYOUT", "how the output stores weights", layout_name},
    {'D', "dtype", "TYPE", "the type of the weights (default: the model's own)", dtype_name},
    {'I', "include", "PATTERN", "only the linear weights that match", NULL},
    {'X', "exclude", "PATTERN", "not the weights that match", NULL},
    {'A', "also", "PATTERN", "any matrix that matches, such as lm_head, as well", NULL},
    {'m', "mix", "PATTERN=FORMAT", "another format for the weights that match", NULL},
    {'n', "dry-run", NULL, "print the plan, and write nothing", NULL},
    {'Y', "copy", "GLOB", "also copy these files from beside the weights", NULL},
    {'P', "part", "I/N", "do the Ith of N shares of the shards, from 1/N to N/N", NULL},
    {'f', "force", NULL, "replace OUT if fp4 wrote it and it is unchanged", NULL},
    {'j', "threads", "N", "use N threads (default: all cores)", NULL},
    {'v', "verbose", NULL, "list every tensor that is left alone", NULL},
    {'s', "summary", NULL, "print only the totals", NULL},
    {'q', "quiet", NULL, "print no summary and no progress", NULL},
    {'J', "json", NULL, "report in JSON", NULL},
    {'h', "help", NULL, "print this help", NULL},
};

static bool takes(const command *c, int key)
{
    return strchr(c->options, key) || strchr(COMMON_KEYS, key);
}

static void extend_list(text *list, const char *word)
{
    const size_t used = strlen(list->chars);

    snprintf(list->chars + used, sizeof list->chars - used, "%s%s", used ? ", " : "", word);
}

static text list_choices(namer *choices)
{
    text list = {""};

    for (size_t i = 0; choices(i); i++)
        extend_list(&list, choices(i));
    return list;
}

static void print_wrapped(const char *words)
{
    const size_t width = 80 - HELP_COLUMN;

    while (*words) {
        size_t length = strlen(words);
        if (length > width)
            for (length = width; words[length] != ' ';)
                length--;
        printf("%*s%.*s\n", HELP_COLUMN, "", (int)length, words);
        words += length + (words[length] == ' ');
    }
}

static _Noreturn void print_help(const command *c)
{
    printf("Usage: fp4 %s %s [OPTION]...\n%s\nOptions:\n", c->name, c->operands, c->description);
    for (const option_row *row = rows; row < rows + COUNT_OF(rows); row++) {
        if (!takes(c, row->key))
            continue;
        int used = strchr(SHORT_KEYS, row->key) ? printf("  -%c, ", row->key) : printf("      ");
        used += printf("--%s %s", row->name, row->argument ? row->argument : "");
        if (used > HELP_COLUMN)
            used = printf("\n") - 1;
        printf("%*s%s%s\n", used < HELP_COLUMN ? HELP_COLUMN - used : 2, "", row->help,
               row->choices ? ":" : "");
        if (row->choices)
            print_wrapped(c == &convert_command && row->key == 'F'
                              ? "nvfp4, fp8_128x128, fp8_1x128"
                              : list_choices(row->choices).chars);
    }
    if (takes(c, 'I'))
        puts("\nA PATTERN is a glob for a tensor's name or for some of its dotted parts, such as\n"
             "down_proj or 'layers.[0-3]'. Each of those options may be repeated.");
    printf("\nExamples:\n%s", c->examples);
    exit(EXIT_SUCCESS);
}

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

/* NULL for an option that is not one of advise's numbers. */
static double *quantity_of(hardware_request *h, int key)
{
    static const char keys[] = "NOWUK";
    double *const quantities[] = {&h->parameters, &h->flops, &h->bandwidth, &h->outputs, &h->k};
    const char *found = strchr(keys, key);

    return found ? quantities[found - keys] : NULL;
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
    choose(c, &(option_row){.name = "format", .choices = format_name}, equals + 1);
    fp4_format_from_name(&end->format, equals + 1);
    end->pattern = checked(strndup(value, (size_t)(equals - value)));
}

static void apply(request *r, const command *c, const option_row *row, const char *value)
{
    const size_t choice = row->choices ? choose(c, row, value) : 0;
    double *quantity = quantity_of(&r->hardware, row->key);

    if (quantity)
        *quantity = read_quantity(c, row, value);
    switch (row->key) {
    case 'G':
        r->hardware.gpu = fp4_gpu_at(choice);
        break;
    case 'C':
        r->hardware.architecture = fp4_architecture_at(choice);
        break;
    case 'F':
        fp4_format_from_name(&r->format, value);
        append(r->formats, value);
        break;
    case 'R':
        r->options.scale_rule = (fp4_scale_rule)choice;
        r->has_rule = true;
        break;
    case 'M':
        r->options.statistics.imatrix = value;
        break;
    case 'H':
        r->options.statistics.calibration = value;
        break;
    case 'T':
        r->options.rotation.points = strtoul(value, NULL, 10);
        break;
    case 'L':
        r->layout = (fp4_layout)(choice + 1);
        break;
    case 'D':
        r->dtype = (fp4_dtype)choice;
        r->has_dtype = true;
        break;
    case 'I':
        append(r->options.selection.include, value);
        break;
    case 'X':
        append(r->options.selection.exclude, value);
        break;
    case 'A':
        append(r->options.selection.also, value);
        break;
    case 'r':
        r->options.reader = (fp4_reader)(choice + 1);
        break;
    case 'm':
        add_mix(r, c, value);
        break;
    case 'Y':
        append(r->options.copy, value);
        break;
    case 'P':
        read_part(&r->options, c, value);
        break;
    case 'j':
        r->threads = (int)read_count(&(const char *){value}, '\0', MAX_THREADS);
        if (r->threads == 0)
            fail_usage(c, "--threads takes a number from 1 to %d, not '%s'", MAX_THREADS, value);
        break;
    case 'h':
        print_help(c);
    default:
        r->options.overwrite |= row->key == 'f';
        r->options.statistics.weights_only |= row->key == 'w';
        r->options.statistics.quantize_activations |= row->key == 'a';
        r->options.dry_run |= row->key == 'n';
        r->no_gptq |= row->key == 'g';
        r->verbose |= row->key == 'v';
        r->summary |= row->key == 's';
        r->quiet |= row->key == 'q';
        r->json |= row->key == 'J';
    }
}

static void add_operand(request *r, const command *c, const char *operand)
{
    if (c->operands[0] == '-' || (r->in && (r->out || !strstr(c->operands, "IN OUT"))))
        fail_usage(c, "unexpected operand '%s'", operand);
    *(r->in ? &r->out : &r->in) = operand;
}

static const option_row *find_row(const command *c, int key, const char *argument)
{
    if (key == ':')
        fail_usage(c, "%s needs a value", argument);
    for (const option_row *row = rows; row < rows + COUNT_OF(rows); row++)
        if (row->key == key && takes(c, key))
            return row;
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
    struct option options[COUNT_OF(rows) + 1] = {{0}};
    size_t count = 0;

    *r = (request){.lists = lists, .formats = lists};
    r->options.selection = (fp4_selection){lists + room, lists + 2 * room, lists + 3 * room};
    r->options.mix = r->mix = checked(calloc(room, sizeof *r->mix));
    r->options.copy = lists + 4 * room;
    for (const option_row *row = rows; row < rows + COUNT_OF(rows); row++)
        if (takes(c, row->key))
            options[count++] = (struct option){
                row->name, row->argument ? required_argument : no_argument, NULL, row->key};

    /* The leading '-' hands us operands in order, as key 1, whatever the environment says. */
    for (int key; (key = getopt_long(argc, argv, "-:fj:qsvh", options, NULL)) != -1;) {
        if (key == 1)
            add_operand(r, c, optarg);
        else
            apply(r, c, find_row(c, key, argv[optind - 1]), optarg);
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
