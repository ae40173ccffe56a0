/* What the parts of the fp4 program share. It uses only the libraries' public headers. */
#ifndef FP4_CLI_CLI_H
#define FP4_CLI_CLI_H

#include <fp4/io.h>

#include <jansson.h>

#define COUNT_OF(array)    (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

#define EXIT_USAGE 2

/* For advise. What was not given is 0. */
typedef struct hardware_request {
    const fp4_gpu *gpu;
    const fp4_architecture *architecture;
    double parameters;
    double flops;
    double bandwidth;
    double outputs;
    double k;
} hardware_request;

/* The command line. */
typedef struct request {
    const char *in;
    const char *out;
    const char **formats; /* names, ending in NULL */
    fp4_format format;    /* the last of them */
    fp4_layout layout;
    fp4_dtype dtype;
    bool has_dtype;
    bool has_rule;
    bool no_gptq;
    bool json;
    bool quiet;
    bool verbose;
    bool summary;
    int threads; /* 0 for all */
    fp4_model_options options;
    hardware_request hardware;
    fp4_mix *mix;       /* the memory behind options.mix */
    const char **lists; /* the memory behind `formats` and the lists of `options` */
} request;

/* In the order of the help. */
typedef enum option_id {
    OPTION_NONE,
    OPTION_PARAMS,
    OPTION_GPU,
    OPTION_FLOPS,
    OPTION_BANDWIDTH,
    OPTION_ARCH,
    OPTION_OUTPUTS,
    OPTION_K,
    OPTION_FORMAT,
    OPTION_SCALE_RULE,
    OPTION_IMATRIX,
    OPTION_CALIBRATION,
    OPTION_QUANTIZE_ACTIVATIONS,
    OPTION_WEIGHTS_ONLY,
    OPTION_NO_GPTQ,
    OPTION_ROTATE,
    OPTION_FOR,
    OPTION_LAYOUT,
    OPTION_DTYPE,
    OPTION_INCLUDE,
    OPTION_EXCLUDE,
    OPTION_ALSO,
    OPTION_MIX,
    OPTION_DRY_RUN,
    OPTION_COPY,
    OPTION_PART,
    OPTION_FORCE,
    OPTION_THREADS,
    OPTION_VERBOSE,
    OPTION_SUMMARY,
    OPTION_QUIET,
    OPTION_JSON,
    OPTION_HELP,
    OPTION_COUNT
} option_id;

#define OPTIONS(...) ((const option_id[]){__VA_ARGS__, OPTION_NONE})

typedef struct command {
    const char *name;
    const char *summary;
    const char *operands;     /* as the usage line has them: IN, then OUT, or one in [brackets] */
    const option_id *options; /* those that it takes, besides --json and --help */
    const char *formats;      /* the choices of --format that its help lists; NULL for all */
    const char *description;
    const char *examples;
    int (*run)(const request *r); /* returns the exit status */
} command;

extern const command quantize_command;
extern const command dequantize_command;
extern const command convert_command;
extern const command inspect_command;
extern const command compare_command;
extern const command advise_command;
extern const command study_command;

/* options.c. Exits after --help, and on a mistake. */
void parse_request(request *r, const command *c, int argc, char **argv);
void free_request(request *r);
void check_rule(const command *c, fp4_scale_rule rule, fp4_format format);
PRINTF_LIKE(2) _Noreturn void fail_usage(const command *c, const char *format, ...);

/* host.c: threads, signals and the progress bar. */
fp4_parallel_for start_threads(const request *r);
fp4_model_options start_work(const request *r);
fp4_gptq_function *start_gptq(void); /* exits if this build has none */
void show_note(void *context, const char *note);
/* Returns the exit status, after reporting any failure. After a signal it does not return. */
int end_work(fp4_status status, const fp4_io_error *error);

/* print.c */
typedef struct text {
    char chars[4 * FP4_MAX_NAME_BYTES + 1];
} text;

typedef struct label {
    char chars[24];
} label;

text printable(const char *name);
label size_label(double bytes);
label count_label(double count);
PRINTF_LIKE(1) void complain(const char *format, ...);
void *checked(void *allocation); /* exits if it is NULL */

/* Reports a failure, and gives NULL. */
fp4_model *open_model(const char *path);

/* A report in JSON is one object, whose lists are printed an element at a time. */
json_t *json_path(const char *path);
json_t *json_figure(double figure); /* null if it is not finite */
void print_json_start(json_t *members);
void print_json_list(const char *key);
void print_json_element(json_t *element);
void print_json_end(void);

#endif
