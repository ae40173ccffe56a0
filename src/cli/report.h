/* Tells what quantize, dequantize or convert has done, or would do. */
#ifndef FP4_CLI_REPORT_H
#define FP4_CLI_REPORT_H

#include "cli.h"

typedef struct decision {
    const fp4_entry *entry;
    const char *skipped;
    fp4_decision plan;
} decision;

typedef struct outcome {
    const request *request;
    const char *verb;   /* in the past tense */
    const char *dtype;  /* when dequantizing; otherwise NULL */
    const char *method; /* when quantizing; otherwise NULL */
    decision *decisions;
    size_t count;
    double input_bytes;
    fp4_written written;
    json_t *notes;
} outcome;

void report_in_json(const outcome *o);
void report_in_words(const outcome *o);

#endif
