#include "option_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HELP_COLUMN 26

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

fp4_layout writable_layout(size_t index)
{
    for (fp4_layout layout = 1; fp4_layout_name(layout); layout++)
        if (fp4_layout_is_writable(layout) && index-- == 0)
            return layout;
    return FP4_LAYOUT_NONE;
}

static const char *layout_name(size_t index)
{
    return fp4_layout_name(writable_layout(index));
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

const option_row option_rows[OPTION_COUNT] = {
    [OPTION_PARAMS] = {.name = "params",
                       .argument = "COUNT",
                       .help = "the model's parameters, such as 70B"},
    [OPTION_GPU] = {.name = "gpu",
                    .argument = "GPU",
                    .help = "one from the built-in table",
                    .choices = gpu_name},
    [OPTION_FLOPS] = {.name = "flops",
                      .argument = "RATE",
                      .help = "your own dense rate, taken for every format"},
    [OPTION_BANDWIDTH] = {.name = "bandwidth",
                          .argument = "RATE",
                          .help = "your own bytes a second"},
    [OPTION_ARCH] = {.name = "arch",
                     .argument = "NAME",
                     .help = "your own architecture",
                     .choices = architecture_name},
    [OPTION_OUTPUTS] = {.name = "outputs",
                        .argument = "COUNT",
                        .help = "of a layer (default: 7168)"},
    [OPTION_K] = {.name = "k",
                  .argument = "NUMBER",
                  .help = "the perplexity estimate's constant (default: 8.25)"},
    [OPTION_FORMAT] = {.name = "format",
                       .argument = "FORMAT",
                       .help = "the block format",
                       .choices = format_name},
    [OPTION_SCALE_RULE] = {.name = "scale-rule",
                           .argument = "RULE",
                           .help = "how a block's scale is chosen",
                           .choices = rule_name},
    [OPTION_IMATRIX] = {.name = "imatrix",
                        .argument = "FILE",
                        .help = "weigh columns by llama.cpp's file, or a calibration"},
    [OPTION_CALIBRATION] = {.name = "calibration",
                            .argument = "FILE",
                            .help = "Hessians, for GPTQ"},
    [OPTION_QUANTIZE_ACTIVATIONS] = {.name = "quantize-activations",
                                     .help = "write input scales too: W4A4, less accurate"},
    [OPTION_WEIGHTS_ONLY] = {.name = "weights-only",
                             .help = "write no input scales: W4A16 (the default)"},
    [OPTION_NO_GPTQ] = {.name = "no-gptq",
                        .help = "use the calibration only for input scales: W4A4"},
    [OPTION_ROTATE] = {.name = "rotate",
                       .argument = "POINTS",
                       .help = "rotate blocks first; needs the libfp4 layout",
                       .choices = points_name},
    [OPTION_FOR] = {.name = "for",
                    .argument = "READER",
                    .help = "the program that must load the output",
                    .choices = reader_name},
    [OPTION_LAYOUT] = {.name = "layout",
                       .argument = "LAYOUT",
                       .help = "how the output stores weights",
                       .choices = layout_name},
    [OPTION_DTYPE] = {.name = "dtype",
                      .argument = "TYPE",
                      .help = "the type of the weights (default: the model's own)",
                      .choices = dtype_name},
    [OPTION_INCLUDE] = {.name = "include",
                        .argument = "PATTERN",
                        .help = "only the linear weights that match"},
    [OPTION_EXCLUDE] = {.name = "exclude",
                        .argument = "PATTERN",
                        .help = "not the weights that match"},
    [OPTION_ALSO] = {.name = "also",
                     .argument = "PATTERN",
                     .help = "any matrix that matches, such as lm_head, as well"},
    [OPTION_MIX] = {.name = "mix",
                    .argument = "PATTERN=FORMAT",
                    .help = "another format for the weights that match"},
    [OPTION_DRY_RUN] = {.name = "dry-run", .help = "print the plan, and write nothing"},
    [OPTION_COPY] = {.name = "copy",
                     .argument = "GLOB",
                     .help = "also copy these files from beside the weights"},
    [OPTION_PART] = {.name = "part",
                     .argument = "I/N",
                     .help = "do the Ith of N shares of the shards, from 1/N to N/N"},
    [OPTION_FORCE] = {.name = "force",
                      .letter = 'f',
                      .help = "replace OUT if fp4 wrote it and it is unchanged"},
    [OPTION_THREADS] = {.name = "threads",
                        .letter = 'j',
                        .argument = "N",
                        .help = "use N threads (default: all cores)"},
    [OPTION_VERBOSE] = {.name = "verbose",
                        .letter = 'v',
                        .help = "list every tensor that is left alone"},
    [OPTION_SUMMARY] = {.name = "summary", .letter = 's', .help = "print only the totals"},
    [OPTION_QUIET] = {.name = "quiet", .letter = 'q', .help = "print no summary and no progress"},
    [OPTION_JSON] = {.name = "json", .help = "report in JSON"},
    [OPTION_HELP] = {.name = "help", .letter = 'h', .help = "print this help"},
};

bool takes_option(const command *c, option_id id)
{
    for (const option_id *own = c->options; *own; own++)
        if (*own == id)
            return true;
    return id == OPTION_JSON || id == OPTION_HELP;
}

void extend_list(text *list, const char *word)
{
    const size_t used = strlen(list->chars);

    snprintf(list->chars + used, sizeof list->chars - used, "%s%s", used ? ", " : "", word);
}

text list_choices(namer *choices)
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

void print_help(const command *c)
{
    printf("Usage: fp4 %s %s [OPTION]...\n%s\nOptions:\n", c->name, c->operands, c->description);
    for (option_id id = 1; id < OPTION_COUNT; id++) {
        const option_row *row = &option_rows[id];

        if (!takes_option(c, id))
            continue;
        int used = row->letter ? printf("  -%c, ", row->letter) : printf("      ");
        used += printf("--%s %s", row->name, row->argument ? row->argument : "");
        if (used > HELP_COLUMN)
            used = printf("\n") - 1;
        printf("%*s%s%s\n", used < HELP_COLUMN ? HELP_COLUMN - used : 2, "", row->help,
               row->choices ? ":" : "");
        if (row->choices)
            print_wrapped(id == OPTION_FORMAT && c->formats ? c->formats
                                                            : list_choices(row->choices).chars);
    }
    if (takes_option(c, OPTION_INCLUDE))
        puts("\nA PATTERN is a glob for a tensor's name or for some of its dotted parts, such as\n"
             "down_proj or 'layers.[0-3]'. Each of those options may be repeated.");
    printf("\nExamples:\n%s", c->examples);
    exit(EXIT_SUCCESS);
}
